//! Cuts runs into steps. Every run of a comparison is cut in the same way.

use std::fmt;

use foldhash::HashMap;

use super::FEWEST_SAMPLES;
use super::code::CodeTimes;
use crate::analysis::explain::HostCode;
use crate::analysis::findings::{Blame, Case, Cause};
use crate::analysis::summary::{Durations, by_label};
use crate::execution::{Blocking, Execution, Marks, PROFILER_STEP};
use crate::model::Profile;
use crate::trace::{
    Interval, Kind, Lane, Layer, Nanos, Place, ProcessId, Span, SpanRef, Trace, Track, printable, without_serial,
};

/// A first step that takes this many times the usual one is a warm-up.
const WARM_UP_FACTOR: f64 = 1.2;
/// Libraries load in the first step, and optimisers and graph captures set up in the next two.
const MOST_WARM_UPS: usize = 3;

/// Two steps do the same work if the smaller has this share of the larger's GPU time.
const EQUAL_WORK: f64 = 0.85;

/// What a sample is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Basis {
    Pass,
    Range(String),
    ProfilerStep,
    LoopStep,
    Whole,
}

impl Basis {
    fn common_to(passes: &[&Pass]) -> Self {
        let mark = passes[0].mark.filter(|&mark| passes.iter().all(|pass| pass.mark == Some(mark)));
        let loops = || passes.iter().map(|pass| most_steps(&pass.detected));
        let (fewest, most) = (loops().min().unwrap_or(0), loops().max().unwrap_or(0));
        match mark {
            Some(PROFILER_STEP) => Self::ProfilerStep,
            Some(range) => Self::Range(range.to_owned()),
            _ if passes.iter().any(|pass| pass.trace.run.is_some()) => Self::Pass,
            _ if passes.iter().any(|pass| pass.range().is_some()) => Self::Whole,
            // Twice the steps may be the same work in smaller pieces, and then a step says nothing of the whole.
            _ if fewest > 0 && (are_about_as_many(fewest, most) || have_equal_work(passes)) => Self::LoopStep,
            _ => Self::Whole,
        }
    }

    /// Its name in JSON.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Range(_) => "range",
            Self::ProfilerStep => "profiler_step",
            Self::LoopStep => "loop_step",
            Self::Whole => "whole",
        }
    }

    /// Whether a sample is a whole trace.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Pass | Self::Whole)
    }
}

/// A loop's first step may differ too much to be found, however few steps there are.
fn are_about_as_many(one: usize, other: usize) -> bool {
    one.abs_diff(other) <= (one.max(other) / 20).max(usize::from(one.min(other) >= 2 * FEWEST_SAMPLES))
}

/// A change can hide where an inner loop ends, so that one run's steps are only parts of another's. Where they make up
/// as many steps of as much work, they are joined into those.
pub(super) fn join_parts_of_steps<'a, 't: 'a>(passes: impl Iterator<Item = &'a mut Pass<'t>>) {
    let mut passes: Vec<&mut Pass> = passes.collect();
    let coarsest = passes.iter().map(|pass| (most_steps(&pass.detected), pass.work_in_step)).min();
    let Some((steps, work)) = coarsest.filter(|&(steps, _)| steps > 0) else { return };
    for pass in &mut passes {
        let (own, parts) = (most_steps(&pass.detected), (most_steps(&pass.detected) + steps / 2) / steps);
        let joined_work = pass.work_in_step * parts as i64;
        if parts > 1
            && are_about_as_many(own / parts, steps)
            && joined_work.min(work).share_of(joined_work.max(work)) >= EQUAL_WORK
        {
            pass.work_in_step = joined_work;
            for Steps { windows, .. } in &mut pass.detected {
                let whole = |all: &[Window]| Window {
                    time: all[0].time.hull(all[all.len() - 1].time),
                    host: all[0].host.hull(all[all.len() - 1].host),
                };
                *windows = windows.rchunks(parts).rev().map(whole).collect();
            }
        }
    }
}

/// Whether a step gives the GPU about as much to do in every run.
fn have_equal_work(passes: &[&Pass]) -> bool {
    let times = || passes.iter().map(|pass| pass.work_in_step);
    times().min().zip(times().max()).is_some_and(|(least, most)| least.share_of(most) >= EQUAL_WORK)
}

/// Reads after "per".
impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass => f.pad("pass"),
            Self::Range(name) => write!(f, "\"{}\" range", printable(name)),
            Self::ProfilerStep => f.pad("profiler step"),
            Self::LoopStep => f.pad("loop step"),
            Self::Whole => f.pad("trace"),
        }
    }
}

/// How all the runs of a comparison are cut.
pub(super) struct Cut {
    pub basis: Basis,
    /// The most that any run has, so that the same steps are compared.
    warm_ups: usize,
}

impl Cut {
    pub(super) fn common_to(sides: &[Vec<Vec<&Pass>>; 2]) -> Self {
        let passes: Vec<&Pass> = sides.iter().flatten().flatten().copied().collect();
        let basis = Basis::common_to(&passes);
        // A scenario has had a whole pass to warm up.
        let is_warm = passes.iter().any(|pass| pass.trace.run.is_some());
        let warm_ups = passes.iter().flat_map(|pass| pass.steps(&basis)).map(|steps| warm_ups(&steps.windows));
        Self { warm_ups: warm_ups.max().filter(|_| !is_warm).unwrap_or(0), basis }
    }

    /// Without the warm-up, which is never more than a third of the steps.
    pub(super) fn steady<'a>(&self, windows: &'a [Window]) -> &'a [Window] {
        &windows[self.warm_ups.min(windows.len() / 3)..]
    }
}

/// The first steps, up to the last slow one. They are left out of the mean step, but not out of the job.
fn warm_ups(windows: &[Window]) -> usize {
    let usual = Nanos::median(windows.iter().map(|window| window.time.duration())).unwrap_or_default();
    let is_slow = |window: &Window| window.time.duration().as_f64() > WARM_UP_FACTOR * usual.as_f64();
    windows.iter().take(MOST_WARM_UPS).rposition(is_slow).map_or(0, |last| last + 1)
}

/// One sample's share of a process.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    /// Up to the end of its GPU work, from the same point of the window before or from its own start, if later.
    pub time: Interval,
    /// When its calls were made. That is long before `time`, where the host runs ahead.
    pub host: Interval,
}

/// One process's windows, in order. They don't overlap, and there is at least one.
#[derive(Debug, Clone)]
pub(super) struct Steps {
    pub process: ProcessId,
    pub windows: Vec<Window>,
}

impl Steps {
    pub(super) fn extent(&self) -> Interval {
        self.windows[0].time.hull(self.windows[self.windows.len() - 1].time)
    }
}

/// A trace, and the ways in which it can be cut.
pub(super) struct Pass<'a> {
    pub trace: &'a Trace,
    /// The name of the ranges in `marked`: those selected, else the profiler's steps, else the program's own.
    mark: Option<&'a str>,
    marked: Vec<Steps>,
    detected: Vec<Steps>,
    /// The GPU time of one of those.
    work_in_step: Nanos,
}

/// Where a pass's host waited.
pub(super) struct Waits {
    pub blocking: Blocking,
    /// As `Case::blocked_time` gives them. The rest of the execution is far larger, and is let go.
    pub causes: Vec<(SpanRef, Cause, Nanos)>,
    /// On the GPU, and on the host.
    pub code: [CodeTimes; 2],
}

impl<'a> Pass<'a> {
    /// `is_window` says that `--from` or `--to` cut the trace, which its ranges can't tell.
    pub(super) fn with_waits(trace: &'a Trace, is_window: bool) -> (Self, Waits) {
        let (execution, blocking) = Execution::with_blocking(trace, Profile::built_in_for(&trace.meta));
        // Blocked time is in calls, so the stacks of the code between them aren't needed.
        let blame = Blame::of(&execution, &HostCode::new(trace, &execution.damage, None));
        let causes = Case { trace, execution: &execution, blame: &blame, stacks: None }.blocked_time();
        let detected = of_workers(trace, detected_steps(&execution));
        let work_in_step = work_in_step(&execution);
        drop(execution);
        let mut pass = Self { detected, work_in_step, ..Self::whole(trace) };
        let cut_by = |name| Some((Some(name), marked_by(trace, name))).filter(|(_, marked)| !marked.is_empty());
        let own_steps = || cut_by(repeating_range(trace)?).filter(|(_, marked)| fills_the_run(trace, &marked[0]));
        let found = match pass.range() {
            Some(range) => cut_by(range),
            None if trace.run.is_some() => None,
            None => cut_by(PROFILER_STEP).or_else(own_steps),
        };
        (pass.mark, pass.marked) = found.unwrap_or_default();
        if is_window || trace.meta.kept.as_ref().is_some_and(|kept| kept.range.is_none() && !kept.is_files) {
            pass.drop_cut_steps();
        }
        (pass, Waits { code: CodeTimes::of(trace, &blocking), blocking, causes })
    }

    pub(super) fn whole(trace: &'a Trace) -> Self {
        Self { trace, mark: None, marked: Vec::new(), detected: Vec::new(), work_in_step: Nanos::ZERO }
    }

    pub(super) fn marked_by(trace: &'a Trace, range: &'a str) -> Self {
        let marked = marked_by(trace, range);
        Self { mark: (!marked.is_empty()).then_some(range), marked, ..Self::whole(trace) }
    }

    /// A step that an edge of the window cuts is too short, and would pull the mean down.
    fn drop_cut_steps(&mut self) {
        let edges = self.trace.extent().unwrap_or_default();
        for processes in [&mut self.marked, &mut self.detected] {
            for steps in processes.iter_mut() {
                steps.windows.retain(|window| edges.start < window.host.start && window.time.end < edges.end);
            }
            processes.retain(|steps| !steps.windows.is_empty());
        }
        self.mark = self.mark.filter(|_| !self.marked.is_empty());
    }

    /// The wall time of each of a run's passes. An export to JSON keeps them all, but only one pass's spans.
    pub(super) fn walls(passes: &[&Self]) -> Vec<Nanos> {
        match passes {
            [Self { trace: Trace { run: Some(run), meta, .. }, .. }]
                if meta.kept.is_none() && !run.pass_walls.is_empty() =>
            {
                run.pass_walls.clone()
            }
            _ => passes.iter().map(|pass| pass.trace.wall()).collect(),
        }
    }

    fn range(&self) -> Option<&'a str> {
        self.trace.meta.kept.as_ref()?.range.as_deref()
    }

    /// Empty where the whole trace is one sample.
    pub(super) fn steps(&self, basis: &Basis) -> &[Steps] {
        match basis {
            Basis::Pass | Basis::Whole => &[],
            Basis::Range(_) | Basis::ProfilerStep => &self.marked,
            Basis::LoopStep => &self.detected,
        }
    }
}

/// A run's timed passes, in the order that they ran.
pub(super) fn passes_of(trace: &Trace) -> Vec<&Trace> {
    let Some(run) = &trace.run else { return vec![trace] };
    let others = run.other_passes.iter().filter(|pass| pass.meta.kept.is_some() == trace.meta.kept.is_some());
    let mut passes: Vec<&Trace> = others.collect();
    passes.insert(run.shown_pass.min(passes.len()), trace);
    passes
}

/// From a process's first GPU work to its last, recorded or not.
pub(super) fn gpu_extent(trace: &Trace, process: ProcessId) -> Option<Interval> {
    let tracks = trace.tracks_of(process).map(|(_, track)| track);
    let on_streams = tracks.filter(|track| matches!(track.key.place, Place::Stream(_)));
    let lanes = |layer| on_streams.clone().filter(move |track| track.key.layer == layer).flat_map(Track::lanes);
    let unrecorded = lanes(Layer::Notes).flat_map(Lane::iter).filter(|span| trace.label(span).kind == Kind::Unrecorded);
    lanes(Layer::Work).filter_map(Lane::extent).chain(unrecorded.map(|span| span.time)).reduce(Interval::hull)
}

fn most_steps(processes: &[Steps]) -> usize {
    processes.iter().map(|steps| steps.windows.len()).max().unwrap_or(0)
}

/// A process with far fewer steps than the others is a launcher or a loader, unless it is a rank that fell behind.
fn of_workers(trace: &Trace, mut processes: Vec<Steps>) -> Vec<Steps> {
    let most = most_steps(&processes);
    let is_rank = |process| trace.meta.process(process).rank.is_some() && gpu_extent(trace, process).is_some();
    processes.retain(|steps| steps.windows.len() * 2 > most || is_rank(steps.process));
    processes
}

fn detected_steps(execution: &Execution) -> Vec<Steps> {
    let processes =
        execution.steps.all().chunk_by(|a, b| a.process == b.process).filter(|steps| steps[0].is_detected());
    let processes = processes.map(|steps| {
        // A step is known by its launches. The calls after its last launch, such as a sync, belong to it too.
        let ends = steps[1..].iter().map(|next| next.host.start).chain(steps.last().map(|last| last.time.end));
        let windows = steps.iter().zip(ends);
        let windows = windows.map(|(step, end)| Window { time: step.time, host: Interval::new(step.host.start, end) });
        Steps { process: steps[0].process, windows: windows.collect() }
    });
    processes.collect()
}

/// The median of a few steps from all over the run.
fn work_in_step(execution: &Execution) -> Nanos {
    const STEPS_SAMPLED: usize = 15;
    let steps = execution.steps.all();
    let times = steps.iter().step_by((steps.len() / STEPS_SAMPLED) | 1).filter_map(|step| {
        let part = execution.parts.iter().find(|part| part.process == step.process && part.time.encloses(step.host))?;
        let calls = execution.calls_during(part, step.host).map(|call| execution.call(call));
        Some(calls.flat_map(|call| call.operations()).map(|work| execution.operation(work).time.duration()).sum())
    });
    Nanos::median(times).unwrap_or_default()
}

/// The name of the host's ranges that repeat and take the most time.
fn repeating_range(trace: &Trace) -> Option<&str> {
    let is_ranges = |track: &Track| matches!((track.key.place, track.key.layer), (Place::Thread(_), Layer::Ranges));
    let mut names = HashMap::<&str, Durations>::default();
    for (label, durations) in by_label(trace, None, is_ranges) {
        names.entry(without_serial(trace.labels.name(trace.labels.get(label).name))).or_default().merge(durations);
    }
    let repeating = names.into_iter().filter(|(_, durations)| durations.count >= FEWEST_SAMPLES as u64);
    repeating.max_by_key(|&(name, durations)| (durations.total, name)).map(|(name, _)| name)
}

/// Whether ranges follow each other closely and hold most of the GPU's work, as steps do and phases of a step don't.
fn fills_the_run(trace: &Trace, Steps { process, windows }: &Steps) -> bool {
    let (first, last) = (windows[0], windows[windows.len() - 1]);
    let inside: Nanos = windows.iter().map(|window| window.host.duration()).sum();
    let tracks = trace.tracks().iter().filter(|track| track.key.process == *process);
    let lanes = || tracks.clone().filter(|track| track.key.operations_of().is_some()).flat_map(Track::lanes);
    let held: usize = lanes().map(|lane| lane.touching(first.time.hull(last.time)).len()).sum();
    inside.share_of(first.host.hull(last.host).duration()) >= 0.95
        && held * 4 >= lanes().map(Lane::len).sum::<usize>() * 3
}

fn marked_by(trace: &Trace, name: &str) -> Vec<Steps> {
    let marks = Marks::named(trace, name);
    let marked = trace.processes_with_spans().into_iter().map(|process| (process, marks.of(process)));
    of_workers(
        trace,
        marked.filter(|(_, own)| !own.is_empty()).map(|(process, own)| windows_of(trace, process, &own)).collect(),
    )
}

/// A step lasts until the work that was launched in its mark has ended. The marks are in order.
fn windows_of(trace: &Trace, process: ProcessId, marks: &[Span]) -> Steps {
    let marks: Vec<Interval> = marks.iter().map(|mark| mark.time).collect();
    let mut ends: Vec<Nanos> = marks.iter().map(|mark| mark.end).collect();
    for (id, track) in trace.tracks_of(process) {
        for (number, lane) in (0..).zip(track.lanes()) {
            for (index, call) in trace.calls_of_lane(id, number).iter().enumerate() {
                let Some(launched) = call.map(|call| trace.time_and_label(call).0.start) else { continue };
                let latest = marks.partition_point(|mark| mark.start <= launched).checked_sub(1);
                if let Some(mark) = latest.filter(|&mark| marks[mark].contains(launched)) {
                    ends[mark] = ends[mark].max(lane.time(index).end);
                }
            }
        }
    }

    let mut windows: Vec<Window> = Vec::with_capacity(marks.len());
    for (mark, end) in marks.into_iter().zip(ends) {
        let start = windows.last().map_or(mark.start, |last| last.time.end.max(mark.start));
        if let Some(last) = windows.last_mut() {
            last.host.end = last.host.end.min(mark.start);
        }
        windows.push(Window { time: Interval::new(start, end.max(start)), host: mark });
    }
    Steps { process, windows }
}
