//! One function gives the terminal back, whether on quit, panic, a signal or a suspend.

use std::io;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, style};

static IS_HELD: AtomicBool = AtomicBool::new(false);

/// Clicks, drags and the wheel. crossterm's own command also asks for every move, which would cost a frame each.
const REPORT_MOUSE: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";

pub(super) struct Session;

impl Session {
    pub fn start() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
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
        let plain = style::SetAttribute(style::Attribute::Reset);
        let _ = execute!(
            io::stdout(),
            plain,
            DisableBracketedPaste,
            DisableMouseCapture,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}
