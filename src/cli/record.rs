//! `cuwhy record`. Its own words go to stderr, and the program's exit status is its exit status.

mod live;
mod save;
mod watch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use super::Outcome;
use super::console::Console;
use super::report::ReportOptions;
use crate::analysis::explain::Explanation;
use crate::record::{Captures, FileName, Options, Program, RecordError, Scope, Session};
use crate::report;
use crate::trace::{Bytes, Nanos, Observer, Trace, UnitError};
use save::Destination;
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
    let destination = Destination::new(title_of(&arguments.command), arguments.output.clone(), arguments.force)?;
    if let Some(folder) = &arguments.from_captures {
        let mut captures = Captures::new(folder);
        captures.read()?;
        let saved = destination.save(captures.into_decoders())?.ok_or(RecordError::NoCaptures(folder.clone()))?;
        summarise(&arguments.report, &saved)?;
        return Ok(Outcome::Fine);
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
    let output = arguments.live.then(|| live::prepare(&mut command)).transpose()?;
    let mut program = Program::start(command).with_context(|| format!("can't run {:?}", arguments.command[0]))?;

    let mut record = |observer, say: &mut dyn FnMut(String)| {
        let decoders = Watcher::new(&mut program, &session, &options).watch(observer, say)?;
        destination.save(decoders)
    };
    let saved = match output {
        Some(output) => live::show(destination.title(), output, record),
        None => record(Observer::default(), &mut say),
    };
    if saved.is_err() || arguments.keep_captures {
        session.keep_folder();
        let folder = session.folder().display();
        say(format!("the raw captures stay; `cuwhy record --from-captures {folder}` saves them"));
    }
    drop(session);
    program.release_signals_if_ended();
    let reported = saved.and_then(|saved| saved.map_or(Ok(()), |saved| summarise(&arguments.report, &saved)));
    reported.as_ref().err().inspect(|error| say(format!("error: {error:#}")));

    let status = program.wait_to_the_end()?;
    drop(program);
    Ok(Outcome::Status(match Program::pass_on(status) {
        0 if reported.is_err() => super::BAD_INPUT,
        code => code,
    }))
}

/// A closed stderr is no reason to lose the recording.
fn say(message: String) {
    let _ = writeln!(io::stderr(), "cuwhy: {message}");
}

/// Every process's trace as one, and the files that they went to.
struct Saved {
    trace: Trace,
    files: Vec<PathBuf>,
}

fn summarise(options: &ReportOptions, Saved { trace, files }: &Saved) -> anyhow::Result<()> {
    let shown: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let quoted = shlex::try_join(shown.iter().map(|file| &**file))?;
    let saved = format!("saved {}; open with `cuwhy view {quoted}`", shown.join(", "));
    let printed = options.spare(files).and_then(|()| {
        let explain = || options.is_default().then(|| Explanation::of(trace));
        let (printed, explanation) = rayon::join(|| options.print(trace, Console::Stderr), explain);
        if let Some(explanation) = explanation {
            let mut text = b"\n".to_vec();
            report::explain::write_brief(&explanation, Console::Stderr.page(), &mut text)?;
            text.push(b'\n');
            let _ = io::stderr().write_all(&text);
        }
        printed.map(drop)
    });
    say(crate::trace::printable(&saved).into_owned());
    printed
}

/// A Python script's name, or else the program's. The other arguments may hold secrets, and are not kept.
fn title_of(command: &[OsString]) -> String {
    let paths = || command.iter().map(Path::new);
    let script = paths().find(|path| path.extension().is_some_and(|extension| extension == "py"));
    let name = script.and_then(Path::file_stem).or_else(|| paths().next()?.file_name());
    name.map_or("recording".into(), |name| name.to_string_lossy().into_owned())
}
