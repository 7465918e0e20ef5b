//! `cuwhy view`, which is also what `cuwhy` does with no command.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::Outcome;
use super::console::Console;
use super::input::InputOptions;
use super::load::load;
use super::report::ReportOptions;
use crate::tui;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A scenario file, a built-in scenario's name, or trace files and folders; none opens the gallery
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    options: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let mut input = arguments.options.input(arguments.inputs)?;
    let has_screen = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let ending = match (has_screen, input.paths.is_empty()) {
        (true, true) => tui::gallery(input)?,
        (true, false) => {
            // A pipe's writer may be slow to start. Wait for it while Ctrl-C still works.
            input.is_scenario();
            tui::explore(input)?
        }
        (false, true) => anyhow::bail!("the gallery needs a terminal; name an INPUT, such as one from `cuwhy list`"),
        (false, false) => {
            input.reading.skip_arguments = true;
            return ReportOptions::default().print(&load(&input)?, Console::Stdout);
        }
    };
    Ok(Outcome::Status(ending.status()))
}
