//! What crossterm doesn't offer: noticing a hang-up, and acting on a crash. The explorer's only unsafe code is here.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

/// The terminal that crossterm reads keys from and makes raw.
pub(super) fn keyboard() -> io::Result<OwnedFd> {
    if io::stdin().is_terminal() {
        io::stdin().as_fd().try_clone_to_owned()
    } else {
        File::open("/dev/tty").map(OwnedFd::from)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Wait<'a> {
    Not,
    /// On the terminal, or on this.
    ForInput(BorrowedFd<'a>),
    ForHangUp,
}

/// Whether the terminal's other end has closed, as when an SSH connection drops. Only the session's leader is sure to
/// get SIGHUP for that.
pub(super) fn has_hung_up(terminal: impl AsFd, wait: Wait) -> bool {
    // `poll` passes over a negative descriptor.
    let (events, other, timeout) = match wait {
        Wait::Not => (0, -1, 0),
        Wait::ForInput(other) => (libc::POLLIN, other.as_raw_fd(), -1),
        Wait::ForHangUp => (0, -1, -1),
    };
    let mut watched = [terminal.as_fd().as_raw_fd(), other].map(|fd| libc::pollfd { fd, events, revents: 0 });
    // SAFETY: it is given two valid entries.
    while unsafe { libc::poll(watched.as_mut_ptr(), 2, timeout) } < 0
        && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    {}
    watched[0].revents & (libc::POLLHUP | libc::POLLERR) != 0
}

const CRASHES: [c_int; 5] = [libc::SIGABRT, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

struct CrashHook {
    last_act: fn(c_int),
    /// For each of `CRASHES`. Rust's own handler is among them, and names a stack overflow.
    earlier: [libc::sigaction; CRASHES.len()],
}

static HOOK: OnceLock<CrashHook> = OnceLock::new();

/// Has `last_act` run before a crash ends the process. Only the first call counts. It runs in a signal handler, so it
/// must neither allocate nor lock.
pub(super) fn before_a_crash(last_act: fn(c_int)) {
    HOOK.get_or_init(|| {
        // SAFETY: all zeros is a valid `sigaction`, and the handler makes only calls that are safe in one.
        let earlier = CRASHES.map(|signal| unsafe {
            let [mut ours, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
            ours.sa_sigaction = on_crash as *const () as usize;
            // A thread whose stack is full can run a handler only on its spare stack.
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &ours, &mut earlier);
            earlier
        });
        CrashHook { last_act, earlier }
    });
}

extern "C" fn on_crash(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let hook = HOOK.get().zip(CRASHES.iter().position(|&crash| crash == signal));
    hook.inspect(|(hook, _)| (hook.last_act)(signal));
    // SAFETY: the kernel passes a valid `info`, and both calls are allowed in a handler.
    unsafe {
        match hook {
            // The faulting instruction runs again on return, and then meets the earlier handler.
            Some((hook, index)) if (*info).si_code > 0 => {
                libc::sigaction(signal, &hook.earlier[index], std::ptr::null_mut())
            }
            _ => libc::raise(signal),
        };
    }
}
