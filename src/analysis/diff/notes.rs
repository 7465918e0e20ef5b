//! What makes two sides unfit to gate on, and what else a reader should know of them.

use std::collections::BTreeSet;

use super::{Basis, Comparison, FEWEST_SAMPLES, is_simulated, times};
use crate::trace::{Nanos, Trace, Verdict, printable};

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

/// A clause that completes "No gate can decide: ".
pub(super) fn mismatch(sides: [&[Trace]; 2], basis: &Basis, is_identical: bool) -> Option<String> {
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

pub(super) fn notes(comparison: &Comparison, traces: [&[Trace]; 2]) -> Vec<String> {
    let Comparison { basis, sides, wall, .. } = comparison;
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
    let [least, most] = comparison.mean_ratios;
    if wall.change.interval.is_some_and(|[low, high]| comparison.means_object() || most < low || high < least) {
        let [least, most] = [least, most].map(times);
        notes.push(format!("The samples are uneven. By means, B takes {least} to {most} as long as A."));
    }
    match basis {
        Basis::LoopStep => notes.push("Steps were found from the order of GPU work; other time is not judged.".into()),
        Basis::Range(name) if traces[0][0].meta.kept.is_none() => {
            notes.push(format!("The ranges named \"{name}\" were taken for steps; other time is not judged."));
        }
        _ => {}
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
        if !basis.is_whole() && runs.iter().any(|run| run.meta.processes.len() > 1) {
            notes.push(format!("{letter} has several processes. A sample is the mean of those that take the step."));
        }
        let checks = runs.iter().flat_map(|trace| &trace.run).flat_map(|run| &run.checks);
        let faults = checks.filter(|check| matches!(check.verdict, Verdict::Failed | Verdict::Hazard));
        let warnings = runs.iter().flat_map(|run| &run.meta.warnings).map(|warning| format!("{letter}: {warning}"));
        let faults = faults.map(|check| format!("{letter}, line {}: {}", check.line, check.message));
        notes.extend(warnings.chain(faults).collect::<BTreeSet<_>>());
    }
    notes.iter().map(|note| printable(note).into_owned()).collect()
}
