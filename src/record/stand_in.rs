//! Sees the recorded program to its end when cuwhy has run out of memory. Nothing here allocates.

use std::ffi::c_int;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

const PAUSE: Duration = Duration::from_millis(10);
/// More reads than a terminal's buffer can fill. A child that outlives the program may write for ever.
const LAST_READS: usize = 256;

pub struct StandIn {
    pub(super) pid: Pid,
    pub(super) reaped: Arc<OnceLock<ExitStatus>>,
    pub(super) signals: Receiver<c_int>,
    pub(super) terminal: Option<Arc<File>>,
}

impl StandIn {
    /// Passes on signals and output, and returns the program's status as a shell would give it.
    pub fn wait(&self) -> u8 {
        loop {
            if let Some(code) = self.exit_code() {
                (0..LAST_READS).find(|_| self.pass_on_output().is_none());
                return code;
            }
            // The keyboard's signals reach the program anyway.
            let is_ours_alone = |signal: &Signal| ![Signal::CHILD, Signal::INT, Signal::QUIT].contains(signal);
            for signal in self.signals.try_iter().filter_map(Signal::from_named_raw).filter(is_ours_alone) {
                let _ = kill_process(self.pid, signal);
            }
            if self.pass_on_output().is_none() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// `None` while the program runs.
    pub(super) fn exit_code(&self) -> Option<u8> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let (code, signal) = match self.reaped.get() {
            Some(status) => (status.code(), status.signal()),
            None => waitid(WaitId::Pid(self.pid), peek).ok()?.map(|it| (it.exit_status(), it.terminating_signal()))?,
        };
        code.or(signal.map(|signal| 128 + signal)).map(|code| code as u8)
    }

    /// `None` if there was none. A program whose terminal nobody reads would stop at its next write.
    fn pass_on_output(&self) -> Option<()> {
        let mut terminal = self.terminal.as_deref()?;
        let patience = Timespec::try_from(PAUSE).ok()?;
        poll(&mut [PollFd::new(terminal, PollFlags::IN)], Some(&patience)).ok().filter(|&ready| ready > 0)?;
        let mut chunk = [0; 4096];
        let length = terminal.read(&mut chunk).ok().filter(|&length| length > 0)?;
        // Not through `io::stdout`, whose lock a stopped thread may hold.
        let _ = rustix::io::write(rustix::stdio::stdout(), &chunk[..length]);
        Some(())
    }
}
