//! Cuts runs into samples. Every run of a comparison is cut in the same way.

use std::fmt;

use foldhash::HashMap;
use rayon::prelude::*;

use super::FEWEST_SAMPLES;
use crate::analysis::blocking::Blocking;
use crate::analysis::explain::{Cause, Lifted};
use crate::analysis::marks::{Marks, PROFILER_STEP};
use crate::analysis::summary::{Durations, by_label};
use crate::trace::{
    Correlation, Interval, Lane, Layer, Nanos, Place, ProcessId, Span, SpanRef, Trace, Track, printable, without_serial,
};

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
    pub(super) fn common_to(passes: &[&Pass]) -> Self {
        let mark = passes[0].mark.filter(|&mark| passes.iter().all(|pass| pass.mark == Some(mark)));
        let loops = || passes.iter().map(|pass| pass.detected.first().map_or(0, |steps| steps.windows.len()));
        let (fewest, most) = (loops().min().unwrap_or(0), loops().max().unwrap_or(0));
        match mark {
            Some(PROFILER_STEP) => Self::ProfilerStep,
            Some(range) => Self::Range(range.to_owned()),
            _ if passes.iter().any(|pass| pass.trace.run.is_some()) => Self::Pass,
            _ if passes.iter().any(|pass| pass.range().is_some()) => Self::Whole,

            // Twice the steps may be the same work in smaller pieces, and then a step says nothing of the whole.
            _ if fewest > 0 && most - fewest <= most / 20 => Self::LoopStep,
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

/// One sample's share of a process.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    /// Up to the end of its GPU work, from the same point of the window before or from its own start, if later.
    pub time: Interval,
    /// When its calls were made. That is long before `time`, where the host runs ahead.
    pub host: Interval,
}

/// One process's windows, in order. They don't overlap.
#[derive(Debug, Clone)]
pub(super) struct Steps {
    pub process: ProcessId,
    pub windows: Vec<Window>,
}

/// A trace, and the ways in which it can be cut.
pub(super) struct Pass<'a> {
    pub trace: &'a Trace,
    pub blocking: Blocking,
    /// As `Lifted::blocked_with_causes` gives them. The rest of what was lifted is far larger, and is let go.
    pub causes: Vec<(SpanRef, Cause, Nanos)>,
    /// The name of the ranges in `marked`: those selected, else the profiler's steps, else the program's own.
    mark: Option<&'a str>,
    marked: Vec<Steps>,
    detected: Vec<Steps>,
}

impl<'a> Pass<'a> {
    pub(super) fn of_runs(runs: &'a [Trace]) -> Vec<Vec<Self>> {
        runs.par_iter().map(|run| passes_of(run).into_par_iter().map(Self::new).collect()).collect()
    }

    fn new(trace: &'a Trace) -> Self {
        let blocking = Blocking::of(trace);
        let lifted = Lifted::with(trace, &blocking);
        let (causes, detected) = (lifted.blocked_with_causes(), fullest(detected_steps(&lifted)));
        drop(lifted);
        let mut pass = Self { trace, blocking, causes, detected, mark: None, marked: Vec::new() };
        let cut_by = |name| Some((Some(name), marked_by(trace, name))).filter(|(_, marked)| !marked.is_empty());
        let own_steps = || cut_by(repeating_range(trace)?).filter(|(_, marked)| fills_the_run(trace, &marked[0]));
        let found = match pass.range() {
            Some(range) => cut_by(range),
            None if trace.run.is_some() => None,
            None => cut_by(PROFILER_STEP).or_else(own_steps),
        };
        (pass.mark, pass.marked) = found.unwrap_or_default();
        pass
    }

    fn range(&self) -> Option<&'a str> {
        self.trace.meta.kept.as_ref()?.range.as_deref()
    }

    /// Empty where the whole trace is one sample. Otherwise each process has as many windows as the others.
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

/// The ranks of a job take their steps together. A process with far fewer is a launcher or a loader.
fn fullest(mut processes: Vec<Steps>) -> Vec<Steps> {
    let most = processes.iter().map(|steps| steps.windows.len()).max().unwrap_or(0);
    processes.retain(|steps| steps.windows.len() * 2 > most);
    let shared = processes.iter().map(|steps| steps.windows.len()).min().unwrap_or(0);
    processes.iter_mut().for_each(|steps| steps.windows.truncate(shared));
    processes
}

fn detected_steps(lifted: &Lifted) -> Vec<Steps> {
    let processes = lifted.steps().chunk_by(|a, b| a.process == b.process).filter(|steps| steps[0].is_detected);
    let processes = processes.map(|steps| {
        // A step is known by its launches. The calls after its last launch, such as a sync, belong to it too.
        let ends = steps[1..].iter().map(|next| next.host.start).chain(steps.last().map(|last| last.time.end));
        let windows = steps.iter().zip(ends);
        let windows = windows.map(|(step, end)| Window { time: step.time, host: Interval::new(step.host.start, end) });
        Steps { process: steps[0].process, windows: windows.collect() }
    });
    processes.collect()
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
    let processes = trace.tracks().chunk_by(|a, b| a.key.process == b.key.process);
    let marked = processes.map(|tracks| (tracks, marks.of(tracks[0].key.process))).filter(|(_, own)| !own.is_empty());
    fullest(marked.map(|(tracks, own)| windows_of(tracks, &own)).collect())
}

/// The tracks and the marks are those of one process.
fn windows_of(tracks: &[Track], marks: &[Span]) -> Steps {
    let lanes = |keep: fn(&Track) -> bool| tracks.iter().filter(move |track| keep(track)).flat_map(Track::lanes);
    let marks: Vec<Interval> = marks.iter().map(|mark| mark.time).collect();
    let mut mark_of = HashMap::<Correlation, usize>::default();
    for lane in lanes(|track| track.key.calls_of().is_some()) {
        for (index, &mark) in marks.iter().enumerate() {
            let calls = lane.touching(mark).map(|call| lane.span(call)).filter(|call| mark.contains(call.time.start));
            mark_of.extend(calls.filter_map(|call| Some((call.correlation?, index))));
        }
    }
    let mut ends: Vec<Nanos> = marks.iter().map(|mark| mark.end).collect();
    let on_streams = |track: &Track| matches!(track.key.place, Place::Stream(_)) && track.key.layer >= Layer::Work;
    for Span { time, correlation, .. } in lanes(on_streams).flat_map(|lane| lane.iter()) {
        if let Some(&mark) = correlation.and_then(|id| mark_of.get(&id)) {
            ends[mark] = ends[mark].max(time.end);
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
    Steps { process: tracks[0].key.process, windows }
}
