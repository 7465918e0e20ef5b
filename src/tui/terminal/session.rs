//! Takes the terminal, and gives it back on a quit, a panic, a signal, a suspend or a crash.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::event::EnableBracketedPaste;
use crossterm::terminal::{self, EnterAlternateScreen};
use crossterm::{cursor, execute, style};
use rustix::stdio::{stderr, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use signal_hook::consts::SIGABRT;

use super::system;

static IS_HELD: AtomicBool = AtomicBool::new(false);
/// The keyboard as the shell left it. crossterm keeps its own copy behind a lock, which a crash can't take.
static FIRST_MODES: OnceLock<(OwnedFd, Termios)> = OnceLock::new();

/// Clicks, drags and the wheel. crossterm's own command also asks for every move, which would cost a frame each.
const REPORT_MOUSE: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
/// Plain text, no bracketed paste, no mouse reports, the shell's own screen, and a cursor.
const GIVE_BACK: &[u8] = b"\x1b[0m\x1b[?2004l\x1b[?1006l\x1b[?1002l\x1b[?1000l\x1b[?1049l\x1b[?25h";

pub(super) struct Session;

impl Session {
    pub fn start() -> io::Result<Self> {
        let keyboard = system::keyboard()?;
        let modes = tcgetattr(&keyboard)?;
        if FIRST_MODES.set((keyboard, modes)).is_ok() {
            system::before_a_crash(restore_in_a_crash);
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        }
        // The theme obeys NO_COLOR. If crossterm did too, it would reset reverse video along with each colour.
        style::force_color_output(true);
        let session = Self;
        take()?;
        Ok(session)
    }

    pub fn lend<T>(&self, borrower: impl FnOnce() -> T) -> io::Result<T> {
        restore();
        let result = borrower();
        take()?;
        Ok(result)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        restore();
    }
}

/// False while it is lent, and after a panic on any thread.
pub(super) fn is_held() -> bool {
    IS_HELD.load(Ordering::SeqCst)
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_HELD.store(true, Ordering::SeqCst);
    execute!(io::stdout(), EnterAlternateScreen, style::Print(REPORT_MOUSE), EnableBracketedPaste, cursor::Hide)
}

/// Errors are dropped: the terminal may be gone, and each step is worth trying alone.
fn restore() {
    if IS_HELD.swap(false, Ordering::SeqCst) {
        let mut out = io::stdout().lock();
        let _ = out.write_all(GIVE_BACK).and_then(|()| out.flush());
        let _ = terminal::disable_raw_mode();
    }
}

/// The same with bare system calls, which neither allocate nor lock. Returns whether the terminal was held.
pub fn give_terminal_back() -> bool {
    let held = FIRST_MODES.get().filter(|_| IS_HELD.swap(false, Ordering::SeqCst));
    if let Some((keyboard, modes)) = held {
        let _ = rustix::io::write(stdout(), GIVE_BACK);
        let _ = tcsetattr(keyboard, OptionalActions::Now, modes);
    }
    held.is_some()
}

fn restore_in_a_crash(signal: i32) {
    // Rust gave its reason on the explorer's screen, which is gone now.
    if give_terminal_back() && signal == SIGABRT {
        let _ = rustix::io::write(stderr(), b"error: the explorer was aborted; it may have run out of memory\n");
    }
}
