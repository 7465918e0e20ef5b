//! `cuwhy report`, and the report flags that other commands share.

use std::io::{self, Write};
use std::path::PathBuf;

use super::Outcome;
use super::console::Console;
use super::input::{InputOptions, is_input};
use super::load::load;
use crate::analysis::sites::By;
use crate::format::write_whole;
use crate::report::nvprof::{self, Listing, Style, Units, View};
use crate::report::{self, Page};
use crate::trace::{Trace, Verdict};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A scenario file, a built-in scenario's name, or trace files and folders
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    options: InputOptions,
}

/// Which report to print. The default is the text report.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct ReportOptions {
    /// Print one JSON object
    #[arg(long, help_heading = "Report", conflicts_with_all = NVPROF_FLAGS, conflicts_with = "csv")]
    json: bool,
    /// Group GPU and host time; also with --csv or --json
    #[arg(long, value_name = "GROUP", help_heading = "Report", conflicts_with_all = NVPROF_FLAGS)]
    by: Option<By>,
    /// Print nvprof's summary of GPU work and calls
    #[arg(long, help_heading = "Report")]
    print_summary: bool,
    /// Print nvprof's summary of GPU work
    #[arg(long, help_heading = "Report")]
    print_gpu_summary: bool,
    /// Print nvprof's summary of calls
    #[arg(long, help_heading = "Report")]
    print_api_summary: bool,
    /// Print a row for each kernel, copy and memset
    #[arg(long, help_heading = "Report")]
    print_gpu_trace: bool,
    /// Print a row for each call; with --print-gpu-trace, in one table
    #[arg(long, help_heading = "Report")]
    print_api_trace: bool,
    /// Print each GPU operation's call time, time queued and run time
    #[arg(long, help_heading = "Report")]
    print_launch_trace: bool,
    /// Print a summary of each NVTX range or annotation
    #[arg(long, help_heading = "Report")]
    print_range_summary: bool,
    /// Print tables as CSV; alone, nvprof's summary
    #[arg(long, help_heading = "Report")]
    csv: bool,
    /// The tables' unit of time: s, ms, us, ns, col (one for each column) or auto
    #[arg(short, long, alias = "normalized-time-unit", value_name = "UNIT", help_heading = "Report")]
    unit: Option<Units>,
    /// Write the report to this file
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    log_file: Option<PathBuf>,
}

#[rustfmt::skip]
const NVPROF_FLAGS: [&str; 8] = [
    "print_summary", "print_gpu_summary", "print_api_summary", "print_gpu_trace", "print_api_trace",
    "print_launch_trace", "print_range_summary", "unit",
];

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    arguments.report.spare(&arguments.inputs)?;
    let mut input = arguments.options.input(arguments.inputs)?;
    input.reading.skip_arguments = true;
    arguments.report.print(&load(&input)?, Console::Stdout)
}

impl ReportOptions {
    /// Prints the report and says how the scenario's checks came out. A run that stopped early is an error, after
    /// the report of its spans so far.
    pub fn print(&self, trace: &Trace, console: Console) -> anyhow::Result<Outcome> {
        let console = match self.log_file.as_deref() {
            None => console,
            // nvprof's names for the two.
            Some(path) if path == "%1" || path == "-" => Console::Stdout,
            Some(path) if path == "%2" => Console::Stderr,
            Some(path) => {
                write_whole(path, |out| self.write(trace, Page::default(), out))?;
                return outcome(trace);
            }
        };
        console.print(|mut out| self.write(trace, console.page(), &mut out))?;
        outcome(trace)
    }

    /// Whether this is the text report, which is for people rather than for a parser.
    pub fn is_default(&self) -> bool {
        !self.json && self.by.is_none() && self.listings().is_empty()
    }

    /// Refuses a `--log-file` that would replace one of these files.
    pub fn spare(&self, files: &[PathBuf]) -> anyhow::Result<()> {
        let Some(log) = &self.log_file else { return Ok(()) };
        anyhow::ensure!(
            !is_input(log, files)?,
            "--log-file would replace {log:?}, which is an input; name another file"
        );
        Ok(())
    }

    fn write(&self, trace: &Trace, page: Page, out: &mut dyn Write) -> io::Result<()> {
        let listings = self.listings();
        if let Some(by) = self.by {
            match (self.json, self.csv) {
                (true, _) => report::groups::write_json(trace, by, out),
                (_, true) => report::groups::write_csv(trace, by, out),
                _ => report::groups::write_text(trace, by, page, out),
            }
        } else if self.json {
            report::json::write(trace, out)
        } else if listings.is_empty() {
            report::text::write(trace, page, out)
        } else {
            nvprof::write(trace, &listings, Style { csv: self.csv, units: self.unit.unwrap_or_default() }, out)
        }
    }

    fn listings(&self) -> Vec<Listing> {
        let view = |gpu, api| match (gpu, api) {
            (true, true) => Some(View::Both),
            (true, false) => Some(View::Gpu),
            (false, true) => Some(View::Api),
            (false, false) => None,
        };
        let summary = view(self.print_summary || self.print_gpu_summary, self.print_summary || self.print_api_summary);
        let asked = [
            summary.map(Listing::Summary),
            view(self.print_gpu_trace, self.print_api_trace).map(Listing::Trace),
            self.print_launch_trace.then_some(Listing::Launches),
            self.print_range_summary.then_some(Listing::Ranges),
        ];
        let asked: Vec<_> = asked.into_iter().flatten().collect();
        if asked.is_empty() && (self.csv || self.unit.is_some()) { vec![Listing::Summary(View::Both)] } else { asked }
    }
}

fn outcome(trace: &Trace) -> anyhow::Result<Outcome> {
    let Some(run) = &trace.run else { return Ok(Outcome::Fine) };
    if let Some(failure) = &run.failure {
        anyhow::bail!("{failure}");
    }
    let any = |verdict| run.checks.iter().any(|check| check.verdict == verdict);
    Ok(match (any(Verdict::Failed), any(Verdict::Undecided)) {
        (true, _) => Outcome::Failed,
        (false, true) => Outcome::Undecided,
        (false, false) => Outcome::Fine,
    })
}
