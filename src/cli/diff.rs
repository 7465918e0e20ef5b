//! `cuwhy diff`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::value_parser;
use rayon::prelude::*;

use super::Outcome;
use super::console::Console;
use super::input::{InputOptions, assignment};
use super::load::with_progress;
use crate::analysis::diff::{Comparison, Decision, Gate, Ruling};
use crate::input::Input;
use crate::report::diff::{Diff, write_json, write_markdown, write_text};
use crate::runner::Backend;
use crate::trace::{Observer, Selection, Source, Trace, printable};
use crate::tui;

/// Runs of each of two scenarios on a GPU: the fewest that show the noise between runs.
const INTERLEAVED_RUNS: u32 = 3;
/// An undecided gate gets more runs, up to this many.
const MOST_RUNS: u32 = 6;

#[derive(Debug, clap::Args)]
#[command(override_usage = "cuwhy diff [OPTIONS] A B\n       cuwhy diff [OPTIONS] A... --vs B...")]
pub struct Arguments {
    /// The baseline and what to compare with it: scenarios or traces. With --vs, the baseline's runs
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The runs of side B, each a trace file or a folder of ranks
    #[arg(long, value_name = "INPUT", num_args = 1..)]
    vs: Vec<PathBuf>,
    /// Exit with 1 if B is surely slower by more than this, such as 5%, and with 3 if that can't be decided
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_hyphen_values = true)]
    fail_if_slower: Option<f64>,
    /// Print one JSON object
    #[arg(long, group = "output")]
    json: bool,
    /// Print Markdown
    #[arg(long, group = "output")]
    markdown: bool,
    /// Open both timelines in the explorer
    #[arg(long, group = "output", conflicts_with = "fail_if_slower")]
    explore: bool,
    /// List every row, not only the largest changes
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    options: InputOptions,
    /// As --set, for A alone
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = "Scenarios")]
    set_a: Vec<(String, String)>,
    /// As --set, for B alone
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = "Scenarios")]
    set_b: Vec<(String, String)>,
    /// Processes to run a scenario in [default: 3 against a scenario, 1 against a file; up to 6 for a gate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), help_heading = "Scenarios")]
    runs: Option<u32>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    ensure!(!arguments.explore || io::stdout().is_terminal(), "--explore needs a terminal");
    let mut inputs = arguments.sides()?;
    // The job is judged on whole traces, so they are loaded whole and cut afterwards.
    super::memory::advise(
        "`diff` reads whole traces, so first keep a part of each with `cuwhy export` and its --from and --to",
    );
    let [selection, _] = inputs.each_mut().map(|input| std::mem::take(&mut input.selection));
    let accepts_simulation = inputs[0].running.backend == Backend::Sim;
    let gate = arguments.fail_if_slower.map(|limit| Gate { limit, accepts_simulation });
    let Compared { traces, mut comparison, decision } =
        with_progress(|observer| compare(&inputs, &selection, arguments.runs, gate, &observer))?;
    if arguments.explore {
        return Ok(Outcome::Status(tui::compare(traces.map(median_run))?.status()));
    }

    // Two files of one name are often told apart only by their folders.
    comparison.sides.iter_mut().zip(&inputs).for_each(|(side, input)| side.title = title(input));
    let diff = Diff { comparison: &comparison, decision: decision.as_ref(), all_rows: arguments.all };
    Console::Stdout.print(|out| match (arguments.json, arguments.markdown) {
        (true, _) => write_json(diff, out),
        (_, true) => write_markdown(diff, out),
        _ => write_text(diff, Console::Stdout.page(), out),
    })?;
    Ok(match decision.map(|decision| decision.ruling) {
        None | Some(Ruling::Passed) => Outcome::Fine,
        Some(Ruling::Failed) => Outcome::Failed,
        Some(Ruling::Undecided) => Outcome::Undecided,
    })
}

impl Arguments {
    /// A side is one scenario, or one path for each of its runs.
    fn sides(&self) -> anyhow::Result<[Input; 2]> {
        let (a, b) = match (&self.inputs[..], &self.vs[..]) {
            ([_, _], []) => self.inputs.split_at(1),
            ([_], []) => bail!("`diff` compares two inputs: cuwhy diff A B"),
            (_, []) => bail!("put --vs between the runs of A and those of B: cuwhy diff A1 A2 --vs B1 B2"),
            sides => sides,
        };
        let side = |paths: &[PathBuf], own: &[(String, String)], flag: &str| {
            let mut input = self.options.input(paths.to_vec())?;
            let is_among_others = paths.len() > 1 && paths.iter().any(|path| Input::new(path).is_scenario());
            ensure!(!is_among_others, "a scenario is a whole side; --runs says how often it runs");
            ensure!(own.is_empty() || input.is_scenario(), "{flag} needs a scenario, and {} is not", title(&input));
            input.parameters.extend_from_slice(own);
            input.reading.skip_arguments = !self.explore;
            input.running.uninstrumented.get_or_insert(0);
            // Find a mistake in B before A has had the GPU.
            if input.is_scenario() {
                input.plan()?;
            }
            Ok(input)
        };
        let sides = [side(a, &self.set_a, "--set-a")?, side(b, &self.set_b, "--set-b")?];
        let sets_nothing = !self.options.scenario.parameters.is_empty() && !sides.iter().any(Input::is_scenario);
        ensure!(!sets_nothing, "--set needs a scenario, and both sides are traces");
        Ok(sides)
    }
}

struct Compared {
    traces: [Vec<Trace>; 2],
    comparison: Comparison,
    decision: Option<Decision>,
}

fn compare(
    inputs: &[Input; 2],
    selection: &Selection,
    runs: Option<u32>,
    gate: Option<Gate>,
    observer: &Observer,
) -> anyhow::Result<Compared> {
    // Files are read side by side, and one bar can follow only one of them.
    let b_observer = if inputs[0].is_scenario() { observer.clone() } else { observer.silent() };
    let (a, b) = rayon::join(|| read_runs(&inputs[0], observer), || read_runs(&inputs[1], &b_observer));
    let mut traces = [a?, b?];
    let selects = selection.range.is_some() || selection.from.or(selection.to).is_some();
    let mut kept = [Vec::new(), Vec::new()];
    let mut running: Vec<usize> = (0..2).filter(|&side| inputs[side].is_scenario()).collect();
    let fewest = runs.unwrap_or(if running.len() == 2 { INTERLEAVED_RUNS } else { 1 });
    let mut round = 0;
    loop {
        for &side in &running {
            observer.progress("running", round.into(), Some(fewest.max(round + 1).into()));
            traces[side].push(run_scenario(&inputs[side])?);
        }
        for (traces, kept) in traces.iter().zip(&mut kept).filter(|_| selects) {
            let new: Vec<_> = traces[kept.len()..].par_iter().map(|trace| selection.apply(trace.clone())).collect();
            kept.extend(new.into_iter().collect::<Result<Vec<_>, _>>()?);
        }
        round += 1;
        // A B B A, so that a drift in the machine's speed touches both alike. One simulated run is exact.
        running.reverse();
        running.retain(|&side| traces[side][0].meta.source != Source::Simulated);
        if round < fewest && !running.is_empty() {
            continue;
        }
        let comparison = match selects {
            true => Comparison::of_selection([&kept[0], &kept[1]], [&traces[0], &traces[1]], selection),
            false => Comparison::of([&traces[0], &traces[1]]),
        };
        let decision = gate.map(|gate| gate.decide(&comparison));
        let wants_more = decision.as_ref().is_some_and(|decision| decision.wants_more_runs);
        if !wants_more || running.is_empty() || round >= runs.unwrap_or(MOST_RUNS) {
            return Ok(Compared { traces: if selects { kept } else { traces }, comparison, decision });
        }
    }
}

/// Nothing for a scenario.
fn read_runs(side: &Input, observer: &Observer) -> anyhow::Result<Vec<Trace>> {
    let paths = if side.is_scenario() { &[] } else { &side.paths[..] };
    let read = |(index, path): (usize, &PathBuf)| {
        let observer = if index == 0 { observer.clone() } else { observer.silent() };
        Input { paths: vec![path.clone()], ..side.clone() }.load(observer)
    };
    let runs: Vec<_> = paths.par_iter().enumerate().map(read).collect();
    Ok(runs.into_iter().collect::<Result<_, _>>()?)
}

/// A run that stops early has no wall time to compare.
pub(super) fn run_scenario(input: &Input) -> anyhow::Result<Trace> {
    let trace = input.load(Observer::default())?;
    match trace.run.as_ref().and_then(|run| run.failure.as_ref()) {
        Some(failure) => bail!("{failure}"),
        None => Ok(trace),
    }
}

fn median_run(mut runs: Vec<Trace>) -> Trace {
    runs.sort_by_key(Trace::wall);
    runs.swap_remove(runs.len() / 2)
}

fn title(side: &Input) -> String {
    let first = printable(&side.paths[0].to_string_lossy()).into_owned();
    if side.paths.len() == 1 { first } else { format!("{first} and {} more", side.paths.len() - 1) }
}

/// A share. Without its sign, only a whole number is taken: 0.05 and 1.05 could each mean 5%.
pub(super) fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = match text.trim().strip_suffix('%') {
        Some(number) => number.trim().parse::<f64>().ok(),
        None => text.trim().parse::<u32>().ok().map(f64::from),
    };
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage of 0 or more, such as 5% or 2.5%")
}
