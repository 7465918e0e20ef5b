//! The recorded program as a child process. Signals reach it once, as if cuwhy weren't there.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

use crossbeam_channel::Receiver;
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::Pid;
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use super::stand_in::StandIn;

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub struct Program {
    child: Child,
    reaped: Arc<OnceLock<ExitStatus>>,
    signals: Receiver<c_int>,
    witness: Option<Witness>,
}

pub struct Diverted {
    pub output: Receiver<Vec<u8>>,
    /// Our end of the terminal that the program writes to.
    pub terminal: Arc<File>,
}

impl Program {
    /// From here on, cuwhy outlives the signals that it forwards, so that it can save what was recorded.
    pub fn start(mut command: Command) -> io::Result<Self> {
        // A signal that is ignored, as under nohup, must stay so for the program to inherit that.
        let mut caught = Signals::new(FORWARDED.into_iter().filter(|&signal| !is_ignored(signal)).chain([SIGCHLD]))?;
        // Bounded, so that passing a signal on allocates nothing.
        let (sender, signals) = crossbeam_channel::bounded(1024);
        thread::spawn(move || caught.forever().try_for_each(|signal| sender.send(signal)));
        // First, or a signal to the group just after the program starts would reach the program twice.
        let witness = Witness::start();
        Ok(Self { child: command.spawn()?, reaped: Arc::default(), signals, witness })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits a while for the program to end, and forwards signals meanwhile.
    pub fn wait(&mut self, patience: Duration) -> io::Result<Option<ExitStatus>> {
        let signal = self.signals.recv_timeout(patience).ok().filter(|&signal| signal != SIGCHLD);
        let status = self.try_wait()?;
        if let (Some(signal), None) = (signal, status) {
            self.forward(signal);
        }
        Ok(status)
    }

    fn forward(&mut self, signal: c_int) {
        let reached_group = self.witness.take().is_some_and(|witness| witness.got(signal));
        self.witness = Witness::start();
        let pid = self.pid() as libc::pid_t;
        // SAFETY: these take only numbers, and the child keeps its id until it is waited for.
        unsafe {
            if !reached_group || libc::getpgid(pid) != libc::getpgrp() {
                libc::kill(pid, signal);
            }
        }
    }

    pub fn wait_to_the_end(&mut self) -> io::Result<ExitStatus> {
        let mut status = self.try_wait()?;
        loop {
            match status {
                Some(status) => return Ok(status),
                None => status = self.wait(Duration::from_secs(1))?,
            }
        }
    }

    /// Waits for another child of cuwhy's. A signal is still the program's while that runs, and then ends the other.
    pub fn wait_for_other(&mut self, mut other: Child) -> io::Result<ExitStatus> {
        // One that came before was meant for the program, even if that has ended since.
        while !self.signals.is_empty() {
            self.wait(Duration::ZERO)?;
        }
        loop {
            if let Some(status) = other.try_wait()? {
                return Ok(status);
            }
            match self.signals.recv_timeout(Duration::from_secs(1)) {
                Ok(SIGCHLD) | Err(_) => {}
                Ok(signal) if self.try_wait()?.is_none() => self.forward(signal),
                Ok(_) => other.kill()?,
            }
        }
    }

    /// `terminal` is the program's, if its output is diverted.
    pub fn stand_in(&self, terminal: Option<Arc<File>>) -> StandIn {
        StandIn {
            pid: Pid::from_child(&self.child),
            reaped: Arc::clone(&self.reaped),
            signals: self.signals.clone(),
            terminal,
        }
    }

    fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?.inspect(|&status| _ = self.reaped.set(status)))
    }

    /// If the program has ended, an abort in `work` instead prints `last_words` and exits with the program's status, or
    /// with `failure` if that is 0.
    pub fn keep_status_through<T>(&mut self, last_words: String, failure: u8, work: impl FnOnce() -> T) -> T {
        let guard = self.stand_in(None).exit_code().and_then(|code| {
            let leave = move || {
                let _ = rustix::io::write(rustix::stdio::stderr(), last_words.as_bytes());
                low_level::exit(if code == 0 { failure } else { code }.into())
            };
            // SAFETY: the handler makes only bare system calls.
            unsafe { low_level::register(libc::SIGABRT, leave) }.ok()
        });
        let result = work();
        guard.map(low_level::unregister);
        result
    }

    /// Returns the exit code to pass on. If a signal ended the program, the same signal ends cuwhy here: shells and
    /// launchers tell that from an exit.
    pub fn pass_on(status: ExitStatus) -> u8 {
        let Some(signal) = status.signal() else { return status.code().unwrap_or_default() as u8 };
        // SAFETY: these take only numbers. A core of cuwhy would replace the program's.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        128 + signal as u8
    }

    /// Sends the command's output to a channel. It goes through a terminal, or the program would hold it back.
    pub fn divert_output(command: &mut Command) -> io::Result<Diverted> {
        let (mut ours, mut theirs) = (0, 0);
        // SAFETY: openpty fills in two new descriptors, which nothing else owns.
        let (ours, theirs) = unsafe {
            if libc::openpty(&mut ours, &mut theirs, ptr::null_mut(), ptr::null(), ptr::null()) != 0 {
                return Err(io::Error::last_os_error());
            }
            (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
        };
        // Clones close on exec, as the originals would not.
        let terminal = Arc::new(ours.try_clone()?);
        let mut reader = Arc::clone(&terminal);
        command.stdout(theirs.try_clone()?).stderr(theirs.try_clone()?);
        let (sender, output) = crossbeam_channel::bounded(256);
        thread::spawn(move || {
            let mut chunk = [0; 1 << 14];
            while let Ok(length @ 1..) = reader.read(&mut chunk)
                && sender.send(chunk[..length].to_vec()).is_ok()
            {}
        });
        Ok(Diverted { output, terminal })
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, sigaction only fills in the current one, which is plain data.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// An idle member of cuwhy's process group that blocks every signal.
///
/// Ctrl-C, `timeout` and job launchers signal the whole group, program included, and forwarding that would deliver
/// it twice, cutting short the program's own clean-up. A signal doesn't say whom else it went to, but one that went
/// to the group stays pending here.
struct Witness(Child);

impl Witness {
    fn start() -> Option<Self> {
        let mut idle = Command::new("cat");
        idle.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: both calls are async-signal-safe, and a signal set is plain data.
        unsafe {
            idle.pre_exec(|| {
                let mut all = mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
                Ok(())
            });
        }
        idle.spawn().ok().map(Self)
    }

    fn got(&self, signal: c_int) -> bool {
        // Some launchers signal a job's processes one by one.
        thread::sleep(Duration::from_millis(20));
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let pending =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
        pending.is_some_and(|pending| pending >> (signal - 1) & 1 == 1)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
