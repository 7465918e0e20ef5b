//! Arguments and exit codes. Each command has a file, with its arguments and its `run`.

mod calibrate;
mod check;
mod console;
mod diff;
mod doctor;
mod explain;
mod export;
mod input;
mod list;
mod load;
mod manual;
mod memory;
mod record;
mod report;
mod selection;
mod sweep;
mod view;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use self::memory::Allocator;
use crate::runner::cuda;
use crate::trace::Cancelled;

const EXIT_CODES: &str = "Exit codes: 0 fine; 1 a failed gate, expectation or check; 2 bad usage, bad input, a CUDA \
    error or too little memory; 3 a gate or expectation that can't be decided.";

#[derive(Debug, Parser)]
#[command(version, about, after_help = EXIT_CODES, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    view: view::Arguments,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Open the explorer; with output piped, print the report
    #[command(visible_alias = "run")]
    View(view::Arguments),
    /// Print a summary and a text timeline, or nvprof's tables
    Report(report::Arguments),
    /// Say why time was lost, and what a fix would save
    Explain(explain::Arguments),
    /// Write a trace as .cuwhy, Chrome JSON, CSV or SVG
    Export(export::Arguments),
    /// Compare two inputs; can gate CI
    Diff(diff::Arguments),
    /// Run a scenario over several values of its parameters
    Sweep(sweep::Arguments),
    /// Trace any CUDA program
    Record(record::Arguments),
    /// Find a scenario's errors and hazards without running it
    Check(check::Arguments),
    /// List the built-in scenarios
    List(list::Arguments),
    /// Measure this GPU into a simulator profile
    Calibrate(calibrate::Arguments),
    /// Say what was found on this machine
    Doctor(doctor::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page; `cuwhy man | man -l -` shows it
    Man,
    #[command(name = cuda::WORKER_COMMAND, hide = true)]
    GpuWorker,
}

/// How a command that ran to its end came out. Bad usage and bad input are errors instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Fine,
    /// A gate, an expectation or a check failed.
    Failed,
    /// A gate can't decide.
    Undecided,
    /// The status of a recorded program, passed on.
    Status(u8),
}

const BAD_INPUT: u8 = 2;
const INTERRUPTED: u8 = 130;

pub fn run() -> ExitCode {
    let Cli { command, view } = Cli::parse();
    // The worker's timings must not be disturbed, and its parent reports its death.
    if !matches!(command, Some(Command::GpuWorker)) {
        memory::guard();
    }
    let outcome = dispatch(command.unwrap_or(Command::View(view)));
    // The explorer takes another thread's running out for a crash, which must not be the last word.
    memory::yield_if_run_out();
    ExitCode::from(match outcome {
        Ok(Outcome::Fine) => 0,
        Ok(Outcome::Failed) => 1,
        Ok(Outcome::Undecided) => 3,
        Ok(Outcome::Status(status)) => status,
        Err(error) if has_cause(&error, io::ErrorKind::BrokenPipe) => 0,
        Err(error) if has_cause(&error, io::ErrorKind::OutOfMemory) => memory::run_out(),
        Err(error) if error.chain().any(|cause| cause.is::<Cancelled>()) => INTERRUPTED,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            BAD_INPUT
        }
    })
}

fn dispatch(command: Command) -> anyhow::Result<Outcome> {
    match command {
        Command::View(arguments) => view::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Sweep(arguments) => sweep::run(arguments),
        Command::Record(arguments) => record::run(arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::List(arguments) => list::run(arguments),
        Command::Calibrate(arguments) => calibrate::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man(),
        Command::GpuWorker => Ok(cuda::serve().map(|()| Outcome::Fine)?),
    }
}

fn has_cause(error: &anyhow::Error, kind: io::ErrorKind) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| cause.kind() == kind)
}
