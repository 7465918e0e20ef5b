//! The threads that wait for keys, for signals and for a hang-up.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::{Handle, Signals};

use super::session;
use super::system::{self, Wait};

#[derive(Debug, PartialEq)]
pub(super) enum Input {
    Event(Event),
    Background { is_light: bool },
}

/// Reads one batch, then waits until it has been handled. So it never takes keys meant for an editor or the shell.
pub(super) struct Keyboard {
    pub batches: Receiver<io::Result<Vec<Input>>>,
    handled: Sender<()>,
}

impl Keyboard {
    pub fn start() -> io::Result<Self> {
        let (terminal, (resizes, on_resize)) = (system::keyboard()?, UnixStream::pair()?);
        resizes.set_nonblocking(true)?;
        let watch = signal_hook::low_level::pipe::register(SIGWINCH, on_resize)?;
        let ((send, batches), (handled, turns)) = (bounded(1), bounded(1));
        thread::spawn(move || {
            let mut reply = BackgroundReply::default();
            while send.send(read_batch(&terminal, &resizes, &mut reply)).is_ok() && turns.recv().is_ok() {}
            signal_hook::low_level::unregister(watch);
        });
        Ok(Self { batches, handled })
    }

    pub fn read_on(&self) {
        let _ = self.handled.send(());
    }
}

/// crossterm spins for good on a terminal that has hung up, so the waiting is done here, and it is only asked to parse.
/// A resize ends the wait too: crossterm misses a key that it finds together with one.
fn read_batch(terminal: &OwnedFd, mut resizes: &UnixStream, reply: &mut BackgroundReply) -> io::Result<Vec<Input>> {
    let has_event = |wait: Wait, patience| match system::has_hung_up(terminal, wait) {
        true => Err(io::Error::from(rustix::io::Errno::IO)),
        false => event::poll(patience),
    };
    let mut batch = Vec::new();
    while batch.len() < 256 {
        if has_event(Wait::Not, Duration::ZERO)? {
            batch.extend(reply.sift(event::read()?));
        } else if batch.is_empty() {
            // crossterm can leave the end of a long burst unread until the next key. With no patience, that would spin.
            has_event(Wait::ForInput(resizes.as_fd()), Duration::from_millis(20))?;
            let _ = resizes.read(&mut [0; 64]);
        } else {
            break;
        }
    }
    Ok(batch)
}

/// The answer comes among the keys. Waiting for it would delay the first frame by a round trip, or by a timeout on a
/// terminal that never answers, and would swallow what was typed meanwhile.
pub(super) fn ask_for_background() -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(b"\x1b]11;?\x1b\\")?;
    out.flush()
}

/// crossterm reads `ESC ] 11;rgb:RRRR/GGGG/BBBB` as Alt-] and then a key for each character.
#[derive(Debug, Default)]
struct BackgroundReply(Option<String>);

impl BackgroundReply {
    fn sift(&mut self, event: Event) -> Option<Input> {
        let Event::Key(key) = event else { return Some(Input::Event(event)) };
        match (self.0.take(), key.code, key.modifiers) {
            (_, KeyCode::Char(']'), KeyModifiers::ALT) => self.0 = Some(String::new()),
            (Some(text), KeyCode::Char('\\'), KeyModifiers::ALT)
            | (Some(text), KeyCode::Char('g'), KeyModifiers::CONTROL) => {
                return Some(Input::Background { is_light: is_light(&text)? });
            }
            (Some(text), KeyCode::Char(next), _) if next.is_ascii_hexdigit() || ";:/rg".contains(next) => {
                self.0 = Some(format!("{text}{next}"));
            }
            _ => return Some(Input::Event(event)),
        }
        None
    }
}

fn is_light(reply: &str) -> Option<bool> {
    let channels = reply.split_once(':')?.1.split('/');
    let level =
        |digits: &str| Some(f64::from(u16::from_str_radix(digits, 16).ok()?) / (16f64.powi(digits.len() as i32) - 1.0));
    let brightness: Option<f64> =
        channels.zip([0.3, 0.59, 0.11]).map(|(digits, weight)| Some(level(digits)? * weight)).sum();
    Some(brightness? > 0.5)
}

/// A terminal that hangs up counts as SIGHUP, whether or not that is sent.
pub(super) struct SignalWatch {
    pub received: Receiver<i32>,
    handle: Handle,
}

impl SignalWatch {
    pub fn start() -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
        let (handle, (send, received)) = (signals.handle(), unbounded());
        let hang_up = send.clone();
        thread::spawn(move || system::has_hung_up(io::stdout(), Wait::ForHangUp).then(|| hang_up.send(SIGHUP)));
        thread::spawn(move || {
            for signal in &mut signals {
                match signal {
                    // While an editor has the terminal, its Ctrl-Z stops us too, and its Ctrl-C is its own.
                    SIGTSTP if !session::is_held() => drop(signal_hook::low_level::emulate_default_handler(signal)),
                    SIGINT | SIGQUIT | SIGCONT if !session::is_held() => {}
                    _ => drop(send.send(signal)),
                }
            }
        });
        Ok(Self { received, handle })
    }
}

impl Drop for SignalWatch {
    fn drop(&mut self) {
        self.handle.close();
    }
}
