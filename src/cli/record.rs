//! `cuwhy record`. Its own words go to stderr, and the program's exit status is its exit status.

mod live;
mod save;
mod summary;
mod watch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow, ensure};

use super::report::ReportOptions;
use super::{BAD_INPUT, Outcome, memory};
use crate::record::{Captures, FileName, Options, Program, RecordError, Scope, Session};
use crate::trace::{Bytes, Nanos, Observer, UnitError, printable};
use save::{Destination, Saved};
use watch::Watcher;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present = "from_captures")]
    command: Vec<OsString>,
    /// Where to save; %p is the process id, %h the host, %q{VAR} a variable [default: named after the program]
    #[arg(short, long, value_name = "FILE", alias = "export-profile")]
    output: Option<FileName>,
    /// Replace the output if it exists
    #[arg(short, long, alias = "force-overwrite")]
    force: bool,
    /// Open the explorer while the program runs
    #[arg(long)]
    live: bool,
    /// With off, record only from cudaProfilerStart to cudaProfilerStop
    #[arg(long, value_name = "on|off", default_value = "on", hide_possible_values = true)]
    profile_from_start: Switch,
    /// Start recording this long after the launch, as in 30s; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = time)]
    delay: Option<Nanos>,
    /// Stop recording after this long; the program goes on
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Nanos>,
    /// Stop recording a process once its raw capture is this large
    #[arg(long, value_name = "SIZE", default_value_t = Options::default().size_limit)]
    size_limit: Bytes,
    /// Leave the folder of raw captures in place
    #[arg(long)]
    keep_captures: bool,
    /// Run nothing, and save the captures that an earlier recording left in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["command", "live"])]
    from_captures: Option<PathBuf>,
    /// Run nothing, and print the summary of these saved files
    #[arg(long, hide = true)]
    summarise: Vec<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

fn time(text: &str) -> Result<Nanos, UnitError> {
    format!("{text} s").parse().or_else(|_| text.parse())
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    ensure!(arguments.duration != Some(Nanos::ZERO), "a --duration of 0 would record nothing");
    let title = title_of(&arguments.command);
    if !arguments.summarise.is_empty() {
        return summary::print(title, &arguments.summarise, &arguments.report).map(|()| Outcome::Fine);
    }
    let destination = Destination::new(title.clone(), arguments.output.clone(), arguments.force)?;
    if let Some(folder) = &arguments.from_captures {
        memory::advise("the captures stay, and can be saved where there is more");
        let mut captures = Captures::new(folder);
        captures.read()?;
        let saved = destination.save(captures.into_vec())?.ok_or(RecordError::NoCaptures(folder.clone()))?;
        say_saved(&saved);
        arguments.report.spare(&saved.files)?;
        return summary::print(title, &saved.readable, &arguments.report).map(|()| Outcome::Fine);
    }

    let options = Options {
        on_request: arguments.profile_from_start == Switch::Off,
        delay: arguments.delay.unwrap_or_default(),
        duration: arguments.duration,
        size_limit: arguments.size_limit,
        variables: arguments.output.iter().flat_map(FileName::variables).cloned().collect(),
        scope: Scope::Everything,
    };
    let mut session = Session::new(&options)?;
    let mut command = Command::new(&arguments.command[0]);
    session.inject(command.args(&arguments.command[1..]));
    let diverted = arguments.live.then(|| live::prepare(&mut command)).transpose()?;
    let mut program = Program::start(command).with_context(|| format!("can't run {:?}", arguments.command[0]))?;

    let how_to_save =
        format!("the raw captures stay; `cuwhy record --from-captures {}` saves them", session.folder().display());
    // From here on nothing may end cuwhy early, or the program's status would be lost.
    let (output, terminal) = diverted.map(|diverted| (diverted.output, diverted.terminal)).unzip();
    let stand_in = program.stand_in(terminal.clone());
    memory::end_with(format!("cuwhy: error: out of memory; {how_to_save}\n"), move || match stand_in.wait() {
        0 => BAD_INPUT,
        code => code,
    });
    let mut record = |observer, say: &mut dyn FnMut(String)| {
        let record = || {
            let captures = Watcher::new(&mut program, &session, &options).watch(observer, say)?;
            let last_words = format!("cuwhy: error: saving was aborted; {how_to_save}\n");
            let saved = program.keep_status_through(last_words, BAD_INPUT, || destination.save(captures))?;
            if let Some(saved) = &saved {
                let message = format!("cuwhy: out of memory; {}, and --from and --to\n", where_saved(saved));
                let stand_in = program.stand_in(terminal.clone());
                memory::end_with(message, move || stand_in.wait());
            }
            Ok(saved)
        };
        panic::catch_unwind(AssertUnwindSafe(record))
            .unwrap_or_else(|_| Err(anyhow!("a fault in cuwhy; please report it")))
    };
    let saved = match output {
        Some(output) => live::show(&title, output, record),
        None => record(Observer::default(), &mut say),
    };
    let is_lost = saved.is_err();
    let saved = saved.inspect_err(say_error).ok().flatten().inspect(say_saved);
    if is_lost || arguments.keep_captures {
        session.keep_folder();
        say(how_to_save);
    }
    drop(session);
    if let Some(saved) = saved {
        let printed = arguments.report.spare(&saved.files).and_then(|()| summary::print_apart(&saved, &mut program));
        printed.unwrap_or_else(|error| say_error(&error));
    }

    let status = program.wait_to_the_end()?;
    drop(program);
    Ok(Outcome::Status(match Program::pass_on(status) {
        0 if is_lost => BAD_INPUT,
        code => code,
    }))
}

/// A closed stderr is no reason to lose the recording.
fn say(message: String) {
    let _ = writeln!(io::stderr(), "cuwhy: {message}");
}

fn say_error(error: &anyhow::Error) {
    say(format!("error: {error:#}"));
}

fn say_saved(saved: &Saved) {
    say(where_saved(saved));
}

fn where_saved(saved: &Saved) -> String {
    let shown: Vec<_> = saved.files.iter().map(|file| file.to_string_lossy()).collect();
    let quoted = shlex::try_join(shown.iter().map(|file| &**file)).expect("a path holds no NUL");
    printable(&format!("saved {}; open with `cuwhy view {quoted}`", shown.join(", "))).into_owned()
}

/// A Python script's name, or else the program's. The other arguments may hold secrets, and are not kept.
fn title_of(command: &[OsString]) -> String {
    let paths = || command.iter().map(Path::new);
    let script = paths().find(|path| path.extension().is_some_and(|extension| extension == "py"));
    let name = script.and_then(Path::file_stem).or_else(|| paths().next()?.file_name());
    name.map_or("recording".into(), |name| name.to_string_lossy().into_owned())
}
