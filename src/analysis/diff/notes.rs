//! What makes two sides unfit to gate on, and what else a reader should know of them.

use std::collections::BTreeSet;

use super::windows::gpu_extent;
use super::{Basis, Comparison, Job, Stretch, is_simulated, mean_time};
use crate::trace::{Gap, Kind, Layer, Nanos, ProcessId, Selection, Shape, Trace, Verdict};

/// Why no gate can decide on two sides, however many samples they have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mismatch {
    /// Some runs are simulated and some real.
    Simulation,
    Gpus([Vec<String>; 2]),
    StoppedEarly,
    Empty,
    /// Only some traces have any.
    GpuWork,
    /// How many have GPU work.
    Processes([usize; 2]),
    /// It is in only some runs.
    Rank(u32),
    /// The traces were cut down to different ones.
    Ranges,
    PartMissing,
    /// A selection's window sets both wall times.
    Window,
}

/// What a reader should know before trusting the figures. A `side` is 0 for A.
#[derive(Debug, Clone, PartialEq)]
pub enum Note {
    Unlike(Mismatch),
    FewSamples(Basis),
    OneRunEach,
    /// What a selection left out of the samples.
    LeftOut {
        by_window: bool,
        times: [Nanos; 2],
    },
    PartOfRun,
    /// B's job was scaled to A's number of steps.
    Scaled {
        steps: [f64; 2],
    },
    StepsFromLoop,
    StepsFromRanges(String),
    SlowestProcess,
    Tools([String; 2]),
    Drivers([String; 2]),
    Timings,
    UnknownGpu {
        side: usize,
    },
    /// A trace's own warning, or a scenario's failed check with its line.
    Warning {
        side: usize,
        line: Option<u32>,
        message: String,
    },
}

fn all(sides: [&[Trace]; 2]) -> impl Iterator<Item = &Trace> {
    sides.into_iter().flatten()
}

/// Two runs' answers to a question, if those that have one don't all agree.
fn disagreement<'a, T: PartialEq>(sides: [&'a [Trace]; 2], ask: impl Fn(&'a Trace) -> Option<T>) -> Option<[T; 2]> {
    let mut answers = all(sides).filter_map(ask);
    let first = answers.next()?;
    let other = answers.find(|answer| *answer != first)?;
    Some([first, other])
}

/// The rank of each process with GPU work, in order.
fn workers(trace: &Trace) -> Vec<Option<u32>> {
    let processes = (0..).map(ProcessId).zip(&trace.meta.processes);
    let working = processes.filter(|&(id, _)| gpu_extent(trace, id).is_some());
    let mut ranks: Vec<_> = working.map(|(_, process)| process.rank).collect();
    ranks.sort_unstable();
    ranks
}

/// Two runs' ranks, if they aren't the same ones. A lone process is the same whether or not it says its rank.
fn unlike_ranks(sides: [&[Trace]; 2]) -> Option<Mismatch> {
    if let Some(counts) = disagreement(sides, |trace| Some(workers(trace).len())) {
        return Some(Mismatch::Processes(counts));
    }
    let [one, other] = disagreement(sides, |trace| workers(trace).into_iter().collect::<Option<BTreeSet<u32>>>())?;
    one.symmetric_difference(&other).next().copied().map(Mismatch::Rank)
}

/// Time that a trace lacks in the middle still passes on its clock, and is judged. What it lacks at its end is not.
pub(super) fn may_have_lost_time(sides: [&[Trace]; 2], job: &Job) -> bool {
    let has_lost_time = |trace: &Trace, process: ProcessId| {
        let notes = trace.tracks_of(process).filter(|(_, track)| track.key.layer == Layer::Notes);
        let notes = notes.flat_map(|(track, _)| trace.spans_of(track)).map(|(_, span)| span);
        let mut unrecorded = notes.filter(|span| {
            trace.label(span).kind == Kind::Unrecorded && trace.label(span).shape != Shape::Gap(Gap::WholeGraph)
        });
        if trace.meta.warnings.is_empty() {
            // Work that was launched and has no record is known to have ended only if recorded work follows it.
            let end = gpu_extent(trace, process).unwrap_or_default().end;
            unrecorded.any(|span| span.correlation.is_some() && span.time.end >= end)
        } else {
            unrecorded.next().is_some() || job.steps[0] != job.steps[1]
        }
    };
    all(sides)
        .any(|trace| (0..trace.meta.processes.len() as u32).any(|process| has_lost_time(trace, ProcessId(process))))
}

/// `whole` are the traces before any selection.
pub(super) fn mismatch(
    sides: [&[Trace]; 2],
    whole: [&[Trace]; 2],
    basis: &Basis,
    is_identical: bool,
) -> Option<Mismatch> {
    let has_gpu_work = |trace: &Trace| trace.tracks().iter().any(|track| track.key.operations_of().is_some());
    let devices = |trace: &Trace| {
        Some(Vec::from_iter(trace.meta.device_names().into_iter().map(str::to_owned))).filter(|names| !names.is_empty())
    };
    let range = |trace: &Trace| Some(trace.meta.kept.as_ref().and_then(|kept| kept.range.clone()));
    let is_incomplete = |trace: &Trace| trace.run.as_ref().is_some_and(|run| run.failure.is_some());
    let is_window = |trace: &Trace| trace.meta.kept.as_ref().is_some_and(|kept| kept.range.is_none() && !kept.is_files);
    let wall = |trace: &Trace| Some(trace.wall());
    let mismatch = if disagreement(sides, |trace| Some(is_simulated(trace))).is_some() {
        Mismatch::Simulation
    } else if let Some(names) = disagreement(sides, devices) {
        Mismatch::Gpus(names)
    } else if all(sides).any(is_incomplete) {
        Mismatch::StoppedEarly
    } else if all(sides).any(|trace| trace.wall() == Nanos::ZERO) {
        Mismatch::Empty
    } else if disagreement(sides, |trace| Some(has_gpu_work(trace))).is_some() {
        Mismatch::GpuWork
    } else if let Some(mismatch) = unlike_ranks(whole) {
        mismatch
    } else if disagreement(sides, range).is_some() {
        Mismatch::Ranges
    } else if basis.is_whole() && !is_identical && all(sides).any(|trace| !trace.meta.warnings.is_empty()) {
        Mismatch::PartMissing
    } else if basis.is_whole() && !is_identical && all(sides).all(is_window) && disagreement(sides, wall).is_none() {
        Mismatch::Window
    } else {
        return None;
    };
    Some(mismatch)
}

fn left_out(job: &Job, kept: [&[Trace]; 2], (whole, selection): ([&[Trace]; 2], &Selection)) -> Note {
    let is_window = selection.from.or(selection.to).is_some();
    let times = [0, 1].map(|side| match is_window || job.basis.is_whole() {
        true => mean_time(whole[side].iter().zip(kept[side]).map(|(whole, kept)| whole.wall() - kept.wall())),
        false => {
            [Stretch::Before, Stretch::BetweenSteps, Stretch::After].map(|it| job.times_in(it)[side]).into_iter().sum()
        }
    });
    Note::LeftOut { by_window: is_window, times }
}

pub(super) fn notes(
    comparison: &Comparison,
    traces: [&[Trace]; 2],
    selected_from: Option<([&[Trace]; 2], &Selection)>,
) -> Vec<Note> {
    let Comparison { basis, sides, wall, job, .. } = comparison;
    let is_noisy = !comparison.is_identical && !all(traces).all(is_simulated);
    let measured = |trace: &Trace| trace.run.as_ref().filter(|_| !is_simulated(trace)).map(|run| run.timing);
    let whole = selected_from.map_or(traces, |(whole, _)| whole);
    let notes = [
        comparison.mismatch.clone().map(Note::Unlike),
        match wall.change.interval {
            None => is_noisy.then(|| Note::FewSamples(basis.clone())),
            Some(_) => (is_noisy && sides.iter().all(|side| side.walls.len() == 1)).then_some(Note::OneRunEach),
        },
        selected_from.map(|selected_from| left_out(job, traces, selected_from)),
        all(whole).any(|trace| trace.meta.kept.as_ref().is_some_and(|kept| !kept.is_files)).then_some(Note::PartOfRun),
        job.is_scaled().then(|| Note::Scaled { steps: job.steps.map(f64::round) }),
        match basis {
            Basis::LoopStep => Some(Note::StepsFromLoop),
            Basis::Range(name) if traces[0][0].meta.kept.as_ref().is_none_or(|kept| kept.is_files) => {
                Some(Note::StepsFromRanges(name.clone()))
            }
            _ => None,
        },
        (!basis.is_whole() && all(traces).any(|trace| workers(trace).len() > 1)).then_some(Note::SlowestProcess),
        disagreement(traces, |trace| trace.meta.producer.clone()).map(Note::Tools),
        disagreement(traces, |trace| trace.meta.driver.clone()).map(Note::Drivers),
        disagreement(traces, measured).map(|_| Note::Timings),
    ];
    let mut notes: Vec<Note> = notes.into_iter().flatten().collect();
    for (side, runs) in traces.into_iter().enumerate() {
        notes.extend((sides[side].devices.is_empty() && is_noisy).then_some(Note::UnknownGpu { side }));
        let checks = runs.iter().flat_map(|trace| &trace.run).flat_map(|run| &run.checks);
        let faults = checks.filter(|check| matches!(check.verdict, Verdict::Failed | Verdict::Hazard));
        let warnings = runs.iter().flat_map(|run| &run.meta.warnings).map(|warning| (None, warning));
        let distinct: BTreeSet<_> = warnings.chain(faults.map(|check| (Some(check.line), &check.message))).collect();
        notes.extend(distinct.into_iter().map(|(line, message)| Note::Warning {
            side,
            line,
            message: message.clone(),
        }));
    }
    notes
}
