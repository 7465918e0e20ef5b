//! The explorer: a timeline in the terminal, with tabs that explain it.
//!
//! [`App`] turns events into state and state into a buffer, and knows nothing of the terminal. `state` holds what the
//! keys change, `panels` draws it, and `terminal` connects both to the real thing.

mod app;
mod background;
mod costs;
mod counter;
mod document;
mod experiment;
mod flame;
pub mod keys;
mod loading;
mod longest_blocked;
mod output;
mod panels;
mod paths;
mod prompt;
mod series;
mod source_file;
mod state;
mod terminal;
mod theme;

use std::io;

pub use app::{App, Effect};
pub use background::Background;
use crossbeam_channel::Receiver;
pub use document::Document;
pub(crate) use terminal::give_terminal_back;
pub use theme::{Colors, Theme};

use crate::input::Input;
use crate::trace::{Observer, Trace};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Quit,
    /// SIGHUP also stands for a terminal that went away with no signal.
    Signal(i32),
}

impl Ending {
    /// What a shell would report.
    pub fn status(self) -> u8 {
        match self {
            Self::Quit => 0,
            Self::Signal(number) => 128 + number as u8,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There was never anything to show.
    #[error("{0}")]
    Load(String),
    /// It was still being written when the explorer closed.
    #[error("{0}")]
    Export(String),
    #[error("can't use the terminal: {0}")]
    Terminal(#[from] io::Error),
    #[error("the explorer stopped after an internal error")]
    Crashed,
}

pub fn explore(input: Input) -> Result<Ending, Error> {
    run(|app| app.open(input))
}

/// Opens a picker. The chosen scenario runs with the settings of `template`.
pub fn gallery(template: Input) -> Result<Ending, Error> {
    run(|app| app.open_gallery(template))
}

/// Two timelines on one scale.
pub fn compare([first, second]: [Trace; 2]) -> Result<Ending, Error> {
    let (first, second) = rayon::join(|| Document::new(first), || Document::new(second));
    run(|app| app.show(first, Some(second)))
}

/// Follows a source as it runs, with a program's output in a tab. Quitting cancels the observer and nothing else.
pub fn live(
    title: String,
    load: impl FnOnce(Observer) -> Result<Trace, String> + Send + 'static,
    output: Receiver<Vec<u8>>,
) -> Result<Ending, Error> {
    run(|app| app.open_live(title, load, Some(output)))
}

fn run(open: impl FnOnce(&mut App)) -> Result<Ending, Error> {
    let (background, wakes) = Background::threaded();
    let mut app = App::new(Theme::from_environment(|name| std::env::var(name).ok()), background);
    open(&mut app);
    // What loads or fails at once shouldn't flash a progress screen first.
    let _ = wakes.recv_timeout(std::time::Duration::from_millis(25));
    app.absorb();
    let ending = match app.fatal_error() {
        Some(failure) => Err(Error::Load(failure)),
        None => terminal::run(&mut app, &wakes),
    };
    app.close().and(ending)
}
