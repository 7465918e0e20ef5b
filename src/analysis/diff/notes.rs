//! What makes two sides unfit to gate on, and what else a reader should know of them.

use std::collections::BTreeSet;

use super::windows::gpu_extent;
use super::{Basis, Comparison, FEWEST_SAMPLES, Job, Stretch, is_simulated, mean_time, times};
use crate::trace::{Gap, Kind, Layer, Nanos, ProcessId, Selection, Shape, Trace, Verdict, printable};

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
fn unlike_ranks(sides: [&[Trace]; 2]) -> Option<String> {
    if let Some([one, other]) = disagreement(sides, |trace| Some(workers(trace).len())) {
        return Some(format!("the processes with GPU work differ in number, {one} against {other}"));
    }
    let [one, other] = disagreement(sides, |trace| workers(trace).into_iter().collect::<Option<BTreeSet<u32>>>())?;
    Some(format!("rank {} is in one run and not in another", one.symmetric_difference(&other).next()?))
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

/// A clause that completes "No gate can decide: ". `whole` are the traces before any selection.
pub(super) fn mismatch(
    sides: [&[Trace]; 2],
    whole: [&[Trace]; 2],
    basis: &Basis,
    is_identical: bool,
) -> Option<String> {
    let has_gpu_work = |trace: &Trace| trace.tracks().iter().any(|track| track.key.operations_of().is_some());
    let devices =
        |trace: &Trace| Some(Vec::from_iter(trace.meta.device_names()).join(" and ")).filter(|names| !names.is_empty());
    let range = |trace: &Trace| Some(trace.meta.kept.as_ref().and_then(|kept| kept.range.clone()));
    let is_incomplete = |trace: &Trace| trace.run.as_ref().is_some_and(|run| run.failure.is_some());
    let is_window = |trace: &Trace| trace.meta.kept.as_ref().is_some_and(|kept| kept.range.is_none());
    let wall = |trace: &Trace| Some(trace.wall());
    let clause = if disagreement(sides, |trace| Some(is_simulated(trace))).is_some() {
        "simulated times are compared with real ones".to_owned()
    } else if let Some([one, other]) = disagreement(sides, devices) {
        format!("the GPUs differ, {one} against {other}")
    } else if all(sides).any(is_incomplete) {
        "a run stopped early".to_owned()
    } else if all(sides).any(|trace| trace.wall() == Nanos::ZERO) {
        "a trace is empty".to_owned()
    } else if disagreement(sides, |trace| Some(has_gpu_work(trace))).is_some() {
        "one trace has GPU work on record and another has none".to_owned()
    } else if let Some(clause) = unlike_ranks(whole) {
        clause
    } else if disagreement(sides, range).is_some() {
        "the traces were not cut down to the same ranges".to_owned()
    } else if basis.is_whole() && !is_identical && all(sides).any(|trace| !trace.meta.warnings.is_empty()) {
        "part of a trace is missing, so its length says little".to_owned()
    } else if basis.is_whole() && !is_identical && all(sides).all(is_window) && disagreement(sides, wall).is_none() {
        "the window of --from and --to sets both wall times".to_owned()
    } else {
        return None;
    };
    Some(printable(&clause).into_owned())
}

/// What a selection left out of the samples, and how that changed.
fn left_out(job: &Job, kept: [&[Trace]; 2], (whole, selection): ([&[Trace]; 2], &Selection)) -> String {
    let is_window = selection.from.or(selection.to).is_some();
    let [a, b] = [0, 1].map(|side| match is_window || job.basis.is_whole() {
        true => mean_time(whole[side].iter().zip(kept[side]).map(|(whole, kept)| whole.wall() - kept.wall())),
        false => {
            [Stretch::Before, Stretch::BetweenSteps, Stretch::After].map(|it| job.times_in(it)[side]).into_iter().sum()
        }
    });
    let option = if is_window { "The window" } else { "--range" };
    let ratio = if a > Nanos::ZERO && b > Nanos::ZERO { format!(" ({})", times(b.share_of(a))) } else { String::new() };
    format!("{option} leaves out {b} of B's run against {a} of A's{ratio}. The whole job includes that time.")
}

pub(super) fn notes(
    comparison: &Comparison,
    traces: [&[Trace]; 2],
    selected_from: Option<([&[Trace]; 2], &Selection)>,
) -> Vec<String> {
    let Comparison { basis, sides, wall, job, .. } = comparison;
    let mut notes = Vec::from_iter(comparison.mismatch.iter().map(|clause| format!("Not like for like: {clause}.")));
    let is_noisy = !comparison.is_identical && !all(traces).all(is_simulated);
    if is_noisy && wall.change.interval.is_none() {
        let how = match basis {
            Basis::Pass => "raise --repeat",
            Basis::Whole => "name a range that repeats with --range",
            _ => "record more steps",
        };
        notes.push(format!("For {FEWEST_SAMPLES} samples a side, {how}, or give several files with --vs."));
    } else if is_noisy && sides.iter().all(|side| side.walls.len() == 1) {
        notes
            .push("With one run a side, the noise between runs is assumed. Several files with --vs measure it.".into());
    }
    notes.extend(selected_from.map(|selected_from| left_out(job, traces, selected_from)));
    if all(selected_from.map_or(traces, |(whole, _)| whole)).any(|trace| trace.meta.kept.is_some()) {
        notes.push("A trace holds only part of its run. What came before and after that part is unknown.".into());
    }
    if job.is_scaled() {
        let [a, b] = job.steps.map(f64::round);
        notes.push(format!("A has {a} steps and B has {b}. The whole job is B's time with as many as A."));
    }
    match basis {
        Basis::LoopStep => notes.push("Steps were found from the order of GPU work.".into()),
        Basis::Range(name) if traces[0][0].meta.kept.is_none() => {
            notes.push(format!("The ranges named \"{name}\" were taken for steps."));
        }
        _ => {}
    }
    if !basis.is_whole() && all(traces).any(|trace| workers(trace).len() > 1) {
        notes.push("Wall times are those of the slowest process. The other rows are means over the processes.".into());
    }
    if let Some([one, other]) = disagreement(traces, |trace| trace.meta.producer.as_ref()) {
        notes.push(format!("Different tools took the timings, at different costs: {one} and {other}."));
    }
    if let Some([one, other]) = disagreement(traces, |trace| trace.meta.driver.as_ref()) {
        notes.push(format!("The drivers differ: CUDA {one} and {other}."));
    }
    let measured = |trace: &Trace| trace.run.as_ref().filter(|_| !is_simulated(trace)).map(|run| run.timing);
    if disagreement(traces, measured).is_some() {
        notes.push("The runs differ in --timing, which has a cost of its own.".into());
    }
    for ((letter, runs), side) in ["A", "B"].into_iter().zip(traces).zip(sides) {
        if side.devices.is_empty() && is_noisy {
            notes.push(format!("{letter} doesn't say which GPU it ran on."));
        }
        let checks = runs.iter().flat_map(|trace| &trace.run).flat_map(|run| &run.checks);
        let faults = checks.filter(|check| matches!(check.verdict, Verdict::Failed | Verdict::Hazard));
        let warnings = runs.iter().flat_map(|run| &run.meta.warnings).map(|warning| format!("{letter}: {warning}"));
        let faults = faults.map(|check| format!("{letter}, line {}: {}", check.line, check.message));
        notes.extend(warnings.chain(faults).collect::<BTreeSet<_>>());
    }
    notes.iter().map(|note| printable(note).into_owned()).collect()
}
