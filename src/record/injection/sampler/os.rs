//! What Linux says of a thread.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::super::system;
use super::unwind::Registers;

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, seconds_and_nanos: &mut [i64; 2]) -> i32;
    pub fn syscall(number: i64, ...) -> i64;
}

/// Nanoseconds that the thread has run for. `None` once it has ended.
pub fn processor_time(thread: u32) -> Option<u64> {
    /// The kernel's own encoding, which `pthread_getcpuclockid` uses too.
    const OF_THREAD_BY_SCHEDULER: i32 = 6;
    let mut time = [0; 2];
    let status = clock_gettime(!(thread as i32) << 3 | OF_THREAD_BY_SCHEDULER, &mut time);
    (status == 0).then(|| time[0] as u64 * 1_000_000_000 + time[1] as u64)
}

/// Under gVisor a thread's time moves in steps of 10 ms, so it can't show that the thread stood still.
pub fn has_exact_clocks() -> bool {
    let own = || processor_time(system::thread_id());
    (0..8).filter(|_| own() < own()).count() > 4
}

/// Gives this thread an empty table of descriptors of its own, from Linux 5.9 on. Files that it opens after that can't
/// take a number that the program counts on, be closed by the program, or be inherited by its children.
pub fn leave_the_programs_files() -> bool {
    const SYS_CLOSE_RANGE: i64 = 436;
    const CLOSE_RANGE_UNSHARE: u64 = 2;
    // SAFETY: with that flag only the new table is affected, and this thread owns no file yet.
    unsafe { syscall(SYS_CLOSE_RANGE, 0u64, u64::from(u32::MAX), CLOSE_RANGE_UNSHARE) == 0 }
}

#[derive(Debug, Clone, Copy)]
pub enum Scheduling {
    Unknown,
    /// On a processor, or waiting for one.
    Runnable,
    Asleep {
        /// The address of the lock or condition that it waits on.
        futex: Option<usize>,
        registers: Registers,
    },
}

pub struct OsThread(Option<File>);

impl OsThread {
    pub fn new(id: u32, may_open_files: bool) -> Self {
        Self(may_open_files.then(|| File::open(format!("/proc/self/task/{id}/syscall")).ok()).flatten())
    }

    pub fn scheduling(&self) -> Scheduling {
        let mut line = [0; 256];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut line, 0).ok()).unwrap_or(0);
        str::from_utf8(&line[..length]).ok().and_then(parse).unwrap_or(Scheduling::Unknown)
    }
}

/// `running`; or a system call's number and arguments, or -1 for none, and then the stack and instruction pointers.
fn parse(line: &str) -> Option<Scheduling> {
    const SYS_FUTEX: &str = if cfg!(target_arch = "x86_64") { "202" } else { "98" };
    let address = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        ["running"] => Some(Scheduling::Runnable),
        [call, ref arguments @ .., stack, instruction] => Some(Scheduling::Asleep {
            futex: arguments.first().filter(|_| call == SYS_FUTEX).and_then(|first| address(first)),
            registers: Registers { instruction: address(instruction)?, stack: address(stack)?, frame: None },
        }),
        _ => None,
    }
}
