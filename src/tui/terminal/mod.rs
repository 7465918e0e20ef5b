//! The real terminal: taking it over, giving it back, and the loop that feeds the explorer.

mod events;
mod screen;
mod session;
mod system;

use std::io;
use std::path::Path;
use std::process::Command;

use crossbeam_channel::{Receiver, select_biased};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGTSTP};

use super::{App, Effect, Ending, Error};
use events::{Input, Keyboard, SignalWatch};
use screen::Screen;
use session::Session;
pub use session::give_terminal_back;
use system::Wait;

/// A terminal that has gone away is an ending, and no error.
pub(super) fn run(app: &mut App, wakes: &Receiver<()>) -> Result<Ending, Error> {
    match draw_and_listen(app, wakes) {
        Err(Error::Terminal(_)) if system::has_hung_up(io::stdout(), Wait::Not) => Ok(Ending::Signal(SIGHUP)),
        ending => ending,
    }
}

/// Draws after each batch of events, and sleeps in between: an idle explorer writes nothing and takes no CPU.
fn draw_and_listen(app: &mut App, wakes: &Receiver<()>) -> Result<Ending, Error> {
    let signals = SignalWatch::start()?;
    let session = Session::start()?;
    let mut screen = Screen::blank()?;
    if app.theme.asks_for_background {
        events::ask_for_background()?;
    }
    let keyboard = Keyboard::start()?;
    loop {
        if !session::is_held() {
            return Err(Error::Crashed);
        }
        app.absorb();
        if let Some(failure) = app.fatal_error() {
            return Err(Error::Load(failure));
        }
        screen.draw(|buffer| app.draw(buffer))?;
        select_biased! {
            recv(signals.received) -> signal => match signal {
                Ok(SIGTSTP) => suspend(&session, &mut screen)?,
                // Something else stopped us, and the shell has had the terminal since.
                Ok(SIGCONT) => lend(&session, &mut screen, || ())?,
                Ok(signal) => return Ok(Ending::Signal(signal)),
                Err(_) => return Err(Error::Crashed),
            },
            recv(keyboard.batches) -> batch => {
                for input in batch.map_err(|_| Error::Crashed)?? {
                    let effect = match input {
                        Input::Event(event) => app.handle(&event),
                        Input::Background { is_light } => {
                            app.theme.is_light = is_light;
                            None
                        }
                    };
                    match effect {
                        None => {}
                        Some(Effect::Quit) => return Ok(Ending::Quit),
                        Some(Effect::Suspend) => suspend(&session, &mut screen)?,
                        Some(Effect::Redraw) => screen = Screen::blank()?,
                        Some(Effect::Edit { file, line }) => {
                            if let Err(problem) = lend(&session, &mut screen, || edit(&file, line))? {
                                app.warn(problem);
                            }
                            app.edited();
                        }
                    }
                }
                keyboard.read_on();
            },
            recv(wakes) -> _ => {},
        }
    }
}

fn lend<T>(session: &Session, screen: &mut Screen, borrower: impl FnOnce() -> T) -> io::Result<T> {
    let result = session.lend(borrower)?;
    *screen = Screen::blank()?;
    Ok(result)
}

fn suspend(session: &Session, screen: &mut Screen) -> io::Result<()> {
    lend(session, screen, || signal_hook::low_level::emulate_default_handler(SIGTSTP))?
}

fn edit(file: &Path, line: u32) -> Result<(), String> {
    let named =
        ["VISUAL", "EDITOR"].into_iter().filter_map(|name| std::env::var(name).ok()).find(|name| !name.is_empty());
    let editor = named.unwrap_or_else(|| "vi".to_owned());
    let words = shlex::split(&editor).unwrap_or_default();
    let (program, options) = words.split_first().ok_or(format!("can't read $EDITOR: {editor}"))?;
    // An absolute path can't be taken for an option.
    let file = std::path::absolute(file).map_err(|error| error.to_string())?;
    let mut command = Command::new(program);
    command.args(options);
    let place = format!("{}:{line}", file.display());
    match Path::new(program).file_name().and_then(|name| name.to_str()) {
        Some("code" | "codium" | "cursor") => command.args(["--goto", &place]),
        Some("hx" | "subl" | "zed") => command.arg(place),
        _ => command.arg(format!("+{line}")).arg(file),
    };
    command.status().map(drop).map_err(|error| format!("can't run {program}: {error}; set $EDITOR"))
}
