//! The steps of the program's loop, marked or not, and the steady stretch: the run without start-up and shut-down.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use super::joined::{Joined, Part};
use super::launches::{Launches, SiteKey};
use super::marks::{Marks, PROFILER_STEP};
use super::records::Records;
use super::windows::Windows;
use crate::model::CallIndex;
use crate::trace::{Interval, LabelId, Nanos, ProcessId, Span};

/// First steps that take this many times as long as the usual one are a warm-up.
const WARM_UP: i64 = 3;
/// Libraries load in a program's first step, and optimisers and graph captures set up in the next two. Where steps
/// aren't marked, the trace likely has those, so less slowness shows it.
const FIRST_STEPS: (usize, f64) = (3, 1.5);
/// Without a loop, start-up and shut-down are set apart only if the rest is no more than this share of the run.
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
    /// The program's launches repeat.
    Repetition,
}

/// One part's steady stretch.
#[derive(Debug, Clone)]
pub struct Steady {
    pub time: Interval,
    /// The host can be far ahead of `time`.
    pub calls: Range<u32>,
    pub operations: Range<u32>,
    /// It starts where a warm-up step's work ends.
    pub follows_step: bool,
    /// It is made of whole steps, and of nothing else.
    pub is_loop: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Steps {
    steps: Vec<Step>,
    /// The loop without its warm-up. Without a loop: from the first launch on, if that leaves out a tenth of the run.
    pub steady: Option<Interval>,
    /// By part. Empty for a trace that has no start-up to speak of: a scenario's, or one of several windows.
    of_parts: Vec<Steady>,
    /// By call: it is the first launch of a step.
    openers: FixedBitSet,
}

impl Steps {
    pub(super) fn of(records: &Records, windows: &Windows, joined: &Joined) -> Self {
        let (trace, marks) = (records.trace, Marks::named(records.trace, PROFILER_STEP));
        let is_selection =
            trace.meta.kept.as_ref().is_some_and(|kept| kept.range.is_some()) && windows.covered.len() > 1;
        let (has_start_up, sites) = (windows.covered.len() == 1 && trace.run.is_none(), SiteKey::of_all(&trace.tables));
        let processes: Vec<&[Part]> = joined.parts.chunk_by(|a, b| a.process == b.process).collect();
        let found = processes.into_par_iter().map(|parts| {
            let process = parts[0].process;
            let launches: Vec<_> = parts.iter().map(|part| Launches::of(trace, joined, &sites, part)).collect();
            let mut steps: Vec<Step> = if is_selection {
                windows.covered.iter().map(|&time| Step::new(process, KnownBy::Selection, time, time)).collect()
            } else {
                let marks = marks.among(process, |track| records.lanes(track).map(|lane| lane.spans));
                parts
                    .iter()
                    .zip(&launches)
                    .flat_map(|(part, launches)| of_part(joined, part, launches, &marks))
                    .collect()
            };
            // The same work done once more after a long pause, such as for a checkpoint, is part of shut-down.
            let last_tenth = steps.len() - steps.len() / 10;
            steps.truncate(
                steps[last_tenth..].iter().position(dwarfs_middle(&steps)).map_or(steps.len(), |at| last_tenth + at),
            );
            steps.iter_mut().zip(1..).for_each(|(step, number)| step.number = number);
            let warm_ups = warm_ups(&steps);
            steps[..warm_ups].iter_mut().for_each(|step| step.warm_up = true);
            let steady = has_start_up.then(|| {
                let whole_loop = loop_alone(joined, &parts[0], &launches[0], &steps, warm_ups);
                whole_loop.unwrap_or_else(|| from_first_work(joined, &parts[0], &steps))
            });
            (steps, steady)
        });
        let (steps, of_parts): (Vec<_>, Vec<_>) = found.unzip();
        let of_parts: Vec<Steady> = of_parts.into_iter().flatten().collect();
        let steady = of_parts.iter().map(|steady| steady.time).reduce(Interval::hull).filter(|steady| {
            let is_set_apart =
                of_parts.iter().all(|it| it.is_loop) || steady.duration().share_of(windows.wall()) <= MOSTLY_STEADY;
            steady.duration() > Nanos::ZERO && is_set_apart
        });
        let steps = steps.into_iter().reduce(|mut all, mut more| {
            all.append(&mut more);
            all
        });
        let steps = steps.unwrap_or_default();
        let mut openers = FixedBitSet::with_capacity(joined.calls.len());
        for part in &joined.parts {
            let own = &steps
                [steps.partition_point(|it: &Step| (it.process, it.host.end) < (part.process, part.time.start))..];
            let mut from = part.calls.start;
            for step in own.iter().take_while(|step| step.process == part.process && step.host.start <= part.time.end) {
                from = joined.call_soon_after(part, from, step.host.start);
                let mut calls = (from..part.calls.end).map(CallIndex);
                let first = calls.find(|&call| !joined.call(call).operations.is_empty());
                first.inspect(|call| openers.insert(call.index()));
            }
        }
        Self { steps, steady, of_parts, openers }
    }

    /// Process after process, each in time order.
    pub fn all(&self) -> &[Step] {
        &self.steps
    }

    pub fn of_process(&self, process: ProcessId) -> &[Step] {
        let before = self.steps.partition_point(|step| step.process < process);
        &self.steps[before..self.steps.partition_point(|step| step.process <= process)]
    }

    /// Without its warm-up.
    pub fn steady_of(&self, process: ProcessId) -> &[Step] {
        let all = self.of_process(process);
        &all[all.partition_point(|step| step.warm_up)..]
    }

    #[inline]
    pub fn opens_a_step(&self, call: CallIndex) -> bool {
        self.openers.contains(call.index())
    }

    pub fn of_part(&self, part: usize) -> Option<&Steady> {
        self.of_parts.get(part)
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

/// Whether a step that was found is so much longer than any in the middle of the loop that it is no step at all.
fn dwarfs_middle(steps: &[Step]) -> impl Fn(&Step) -> bool + use<> {
    let middle = &steps[steps.len() / 10..steps.len() - steps.len() / 10];
    let longest = middle.iter().map(|step| step.time.duration()).max().unwrap_or_default();
    move |step| step.is_detected() && step.time.duration() / 10 > longest
}

fn warm_ups(steps: &[Step]) -> usize {
    let usual = usual_step(steps);
    let mut first = steps.iter().take(FIRST_STEPS.0.min(steps.len() / 2));
    let is_slow = |step: &Step| step.is_detected() && step.time.duration().share_of(usual) > FIRST_STEPS.1;
    let known = first.rposition(is_slow).map_or(0, |last| last + 1);
    // Where the steps are turns of an inner loop, start-up reaches further.
    let known = known.max(steps[..steps.len() / 10].iter().rposition(dwarfs_middle(steps)).map_or(0, |last| last + 1));
    known + steps[known..].iter().take_while(|step| step.time.duration() / WARM_UP > usual).count()
}

/// `marks` are those of the part's whole process.
fn of_part(joined: &Joined, part: &Part, launches: &Launches, marks: &[Span]) -> Vec<Step> {
    let mut previous_end = None;
    let mut step = |known_by, host: Interval, calls: Range<u32>| {
        let launched = calls.flat_map(|call| joined.call(CallIndex(call)).operations());
        let start = previous_end
            .map_or(host.start, |end| if known_by == KnownBy::Repetition { end } else { host.start.max(end) });
        let end = launched.map(|work| joined.operation(work).time.end).fold(host.end.max(start), Nanos::max);
        previous_end = Some(end);
        Step::new(part.process, known_by, Interval::new(start, end), host)
    };
    if marks.is_empty() {
        let found = launches.steps().into_iter().map(|[first, last]| {
            step(KnownBy::Repetition, joined.call(first).time.hull(joined.call(last).time), first.0..last.0 + 1)
        });
        return found.collect();
    }
    let inside = marks[marks.partition_point(|mark| mark.time.end < part.time.start)..].iter();
    let marked = inside.take_while(|mark| mark.time.start <= part.time.end).map(|mark| {
        let [first, end] = [mark.time.start, mark.time.end].map(|time| joined.call_at(part, time));
        step(KnownBy::Mark(mark.label), mark.time, first..end)
    });
    marked.collect()
}

impl Steady {
    fn new(joined: &Joined, part: &Part, time: Interval, calls: Range<u32>) -> Self {
        let first_operation = |call: u32| match call < part.calls.end {
            true => joined.call(CallIndex(call)).operations.start,
            false => part.operations.end,
        };
        let operations = first_operation(calls.start)..first_operation(calls.end);
        Self { time, calls, operations, follows_step: false, is_loop: false }
    }
}

/// The steady steps of a loop that was found, unless work outside it is a good part of the run.
fn loop_alone(joined: &Joined, part: &Part, launches: &Launches, steps: &[Step], warm_ups: usize) -> Option<Steady> {
    let [first, .., last] = steps.get(warm_ups..).filter(|_| steps.iter().all(Step::is_detected))? else { return None };
    let (time, after) = (first.time.hull(last.time), |step: &Step| joined.call_at(part, step.host.end));
    let before = part.calls.start..joined.call_at(part, steps[0].host.start);
    let outside = launches.busy_in(before.clone()) + launches.busy_in(after(last)..part.calls.end);
    let calls = steps[..warm_ups].last().map_or(before.end, after)..after(last);
    let steady = Steady { follows_step: warm_ups > 0, is_loop: true, ..Steady::new(joined, part, time, calls) };
    (outside * 2 < time.duration()).then_some(steady)
}

/// From the first step that is no warm-up, or from the first launch, to the end of the last step or GPU work.
fn from_first_work(joined: &Joined, part: &Part, steps: &[Step]) -> Steady {
    let operations = &joined.operations[part.operations.start as usize..part.operations.end as usize];
    let work_end = operations.iter().map(|work| work.time.end).max().unwrap_or(part.time.end);
    let end = steps.last().map_or(work_end, |last| last.time.end.max(work_end)).min(part.time.end);
    let launch = joined.call(operations[0].call).time;
    let first_launch = operations[0].time.start.clamp(launch.start, launch.end);
    let first_step = steps.iter().find(|step| !step.warm_up).filter(|_| steps.len() > 1);
    // Work before the first step that is brief, or keeps the GPU as busy as the steps do, is more of the run.
    let follows_start_up = |step: &&Step| {
        let busy = |time: Interval| {
            let inside = operations.iter().filter_map(|work| work.time.intersection(time));
            inside.map(Interval::duration).sum::<Nanos>().share_of(time.duration())
        };
        let (before, rest) = (Interval::new(first_launch, step.time.start), Interval::new(step.time.start, end));
        step.time.start <= first_launch
            || (before.duration() / WARM_UP > usual_step(steps) && busy(before) * 2.0 < busy(rest))
    };
    let (start, first_call) = match first_step.filter(follows_start_up) {
        Some(step) => (step.time.start, joined.call_at(part, step.host.start.min(step.time.start))),
        None => (first_launch, operations[0].call.0),
    };
    let time = Interval::new(start.clamp(part.time.start.min(end), end), end);
    Steady::new(joined, part, time, first_call..part.calls.end)
}
