//! The steps of a loop: those that the program marked, or else the repeats in its sequence of GPU work.

use std::ops::Range;

use rayon::prelude::*;

use super::joined::{Joined, Part};
use super::marks::{Marks, PROFILER_STEP};
use super::records::Records;
use super::repeats::repeats;
use super::windows::Windows;
use crate::trace::{Interval, LabelId, Nanos, ProcessId, Span, Trace};

/// A first step that takes this many times as long as the usual one is a warm-up.
const WARM_UP: i64 = 3;
/// Start-up and shut-down are set apart only if the rest is no more than this share of the run.
const MOSTLY_STEADY: f64 = 0.9;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub process: ProcessId,
    /// Counts from 1 in its process.
    pub number: usize,
    pub known_by: KnownBy,
    /// Up to the end of its GPU work or its host time, whichever is later, from the same point of the step before.
    /// So steps don't overlap, however far the host runs ahead.
    pub time: Interval,
    /// From its first call to its last, or as it was marked.
    pub host: Interval,
    pub warm_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KnownBy {
    /// The program's own range, which has this label.
    Mark(LabelId),
    /// One of the ranges that a selection kept.
    Selection,
    /// The sequence of GPU work repeats.
    Repetition,
}

#[derive(Debug, Clone, Default)]
pub struct Steps {
    steps: Vec<Step>,
    /// The run without its start-up and shut-down, where those are a tenth of it or more.
    pub steady: Option<Interval>,
    /// By part: when its start-up is over. `None` where it has none to speak of.
    steady_from: Vec<Option<Nanos>>,
}

impl Steps {
    pub(super) fn of(records: &Records, windows: &Windows, joined: &Joined) -> Self {
        let (trace, marks) = (records.trace, Marks::named(records.trace, PROFILER_STEP));
        let is_selection =
            trace.meta.kept.as_ref().is_some_and(|kept| kept.range.is_some()) && windows.covered.len() > 1;
        let processes: Vec<&[Part]> = joined.parts.chunk_by(|a, b| a.process == b.process).collect();
        let found = processes.into_par_iter().map(|parts| {
            let process = parts[0].process;
            let mut steps: Vec<Step> = if is_selection {
                windows.covered.iter().map(|&time| Step::new(process, KnownBy::Selection, time, time)).collect()
            } else {
                let marks = marks.among(process, |track| records.lanes(track).map(|lane| lane.spans));
                parts.iter().flat_map(|part| of_part(trace, joined, part, &marks)).collect()
            };
            steps.iter_mut().zip(1..).for_each(|(step, number)| step.number = number);
            let usual = usual_step(&steps);
            steps
                .iter_mut()
                .take_while(|step| step.time.duration() / WARM_UP > usual)
                .for_each(|step| step.warm_up = true);
            let has_start_up = windows.covered.len() == 1 && trace.run.is_none();
            let steady: Vec<_> =
                parts.iter().map(|part| has_start_up.then(|| steady_stretch(joined, part, &steps))).collect();
            (steps, steady)
        });
        let (steps, stretches): (Vec<_>, Vec<_>) = found.unzip();
        let stretches = stretches.concat();
        let steady = stretches.iter().flatten().copied().reduce(Interval::hull).filter(|steady| {
            steady.duration() > Nanos::ZERO && steady.duration().share_of(windows.wall()) <= MOSTLY_STEADY
        });
        Self { steps: steps.concat(), steady, steady_from: stretches.iter().map(|it| it.map(|it| it.start)).collect() }
    }

    /// Process after process, each in time order.
    pub fn all(&self) -> &[Step] {
        &self.steps
    }

    pub fn of_process(&self, process: ProcessId) -> &[Step] {
        let before = self.steps.partition_point(|step| step.process < process);
        &self.steps[before..self.steps.partition_point(|step| step.process <= process)]
    }

    pub fn steady_from(&self, part: usize) -> Option<Nanos> {
        self.steady_from[part]
    }
}

impl Step {
    fn new(process: ProcessId, known_by: KnownBy, time: Interval, host: Interval) -> Self {
        Self { process, number: 0, known_by, time, host, warm_up: false }
    }

    /// The program doesn't mark it.
    pub fn is_detected(&self) -> bool {
        self.known_by == KnownBy::Repetition
    }
}

fn usual_step(steps: &[Step]) -> Nanos {
    Nanos::median(steps.iter().map(|step| step.time.duration())).unwrap_or_default()
}

/// `marks` are those of the part's whole process.
fn of_part(trace: &Trace, joined: &Joined, part: &Part, marks: &[Span]) -> Vec<Step> {
    let calls = &joined.calls[part.calls.start as usize..part.calls.end as usize];
    let call_at = |time| calls.partition_point(|call| call.time.start < time);
    let inside = &marks[marks.partition_point(|mark| mark.time.end < part.time.start)..];
    let marked = inside.iter().take_while(|mark| mark.time.start <= part.time.end);
    let marked =
        marked.map(|mark| (KnownBy::Mark(mark.label), mark.time, call_at(mark.time.start)..call_at(mark.time.end)));
    let on_host = if marks.is_empty() { detected(trace, joined, part) } else { marked.collect() };
    let mut previous_end = None;
    let steps = on_host.into_iter().map(|(known_by, host, own): (KnownBy, Interval, Range<usize>)| {
        let launched = calls[own].iter().flat_map(|call| call.operations()).map(|work| joined.operation(work).time.end);
        let start = previous_end
            .map_or(host.start, |end| if known_by == KnownBy::Repetition { end } else { host.start.max(end) });
        let end = launched.fold(host.end.max(start), Nanos::max);
        previous_end = Some(end);
        Step::new(part.process, known_by, Interval::new(start, end), host)
    });
    steps.collect()
}

/// Each one's time on the host, and its calls, counting from the part's first.
fn detected(trace: &Trace, joined: &Joined, part: &Part) -> Vec<(KnownBy, Interval, Range<usize>)> {
    let calls = &joined.calls[part.calls.start as usize..part.calls.end as usize];
    // By name, since shapes may change from step to step.
    let names =
        calls.iter().filter_map(|call| Some(trace.labels.get(joined.operation(call.first_operation()?).label).name.0));
    let repeats = repeats(&names.collect::<Vec<_>>());
    let mut launches = (0..calls.len()).filter(|&at| !calls[at].operations.is_empty()).enumerate();
    let steps = repeats.into_iter().filter_map(|repeat| {
        let mut call_of = |launch| launches.find(|&(number, _)| number == launch).map(|(_, at)| at);
        let (first, last) = (call_of(repeat.start)?, call_of(repeat.end - 1)?);
        Some((KnownBy::Repetition, calls[first].time.hull(calls[last].time), first..last + 1))
    });
    steps.collect()
}

/// From the first step that is no warm-up, or from the first launch, to the end of the last step or GPU work.
fn steady_stretch(joined: &Joined, part: &Part, steps: &[Step]) -> Interval {
    let operations = &joined.operations[part.operations.start as usize..part.operations.end as usize];
    let work_end = operations.iter().map(|work| work.time.end).max().unwrap_or(part.time.end);
    let end = steps.last().map_or(work_end, |last| last.time.end.max(work_end)).min(part.time.end);
    let launch = joined.call(operations[0].call).time;
    let first_launch = operations[0].time.start.clamp(launch.start, launch.end);
    let first_step = steps.iter().find(|step| !step.warm_up).filter(|_| steps.len() > 1).map(|step| step.time.start);
    // Work before the first step that is brief, or keeps the GPU as busy as the steps do, is more of the run.
    let is_start_up = |&start: &Nanos| {
        let busy = |time: Interval| {
            let inside = operations.iter().filter_map(|work| work.time.intersection(time));
            inside.map(Interval::duration).sum::<Nanos>().share_of(time.duration())
        };
        let before = Interval::new(first_launch, start);
        start <= first_launch
            || (before.duration() / WARM_UP > usual_step(steps) && busy(before) * 2.0 < busy(Interval::new(start, end)))
    };
    Interval::new(first_step.filter(is_start_up).unwrap_or(first_launch).clamp(part.time.start.min(end), end), end)
}
