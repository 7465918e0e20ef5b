//! A whole trace, lifted: its parts and its steps, before anything is replayed.

use rayon::prelude::*;

use super::findings::instances;
use super::lower::{Fix, lower};
use super::part::{Part, Traits};
use super::{Cause, Step, gather, habits, infer, observe, sharing, steps, threads};
use crate::analysis::blocking::Blocking;
use crate::analysis::marks::{Marks, PROFILER_STEP, names_a_step};
use crate::trace::{Action, Interval, Layer, Mode, Nanos, ProcessId, SpanRef, Trace};

#[derive(Debug, Clone)]
pub struct Lifted {
    /// The trace's extent, or the stretches that a selection kept.
    pub(super) kept: Vec<Interval>,
    /// The same, with stretches that run on into each other joined. Each is replayed by itself.
    pub(super) windows: Vec<Interval>,
    /// By process, then window.
    pub(super) parts: Vec<Part>,
    pub(super) traits: Vec<Traits>,
    steps: Vec<Step>,
    /// The run without its start-up and shut-down, where those are a tenth of it or more.
    pub steady: Option<Interval>,
}

impl Lifted {
    pub fn of(trace: &Trace) -> Self {
        Self::with(trace, &Blocking::of(trace))
    }

    /// For a caller that already has the blocked calls.
    pub fn with(trace: &Trace, blocking: &Blocking) -> Self {
        let kept =
            trace.meta.kept.as_ref().map_or_else(|| Vec::from_iter(trace.extent()), |kept| kept.intervals.clone());
        let (actions, traits) = (trace.labels.actions(), Traits::of_labels(trace));

        let windows = join_steps(trace, &actions, &kept);
        let mut processes: Vec<ProcessId> = trace.tracks().iter().map(|track| track.key.process).collect();
        processes.dedup();
        let loads = habits::noted_loads(trace, &processes);
        let places = loads.par_iter().flat_map(|owner| windows.par_iter().map(move |&window| (owner, window)));
        let parts = places.filter_map(|((process, loads), window)| {
            let mut part = gather::gather(trace, blocking, &actions, loads, *process, window)?;
            threads::form_chains(trace, &mut part);
            infer::infer(&mut part, &traits);
            observe::observe(&mut part, &traits);
            sharing::share(trace, &mut part, &traits);
            habits::find_habits(trace, &mut part, &traits, loads);
            Some(part)
        });
        let mut parts: Vec<Part> = parts.collect();
        let (mut steps, mut steady, marks) = (Vec::new(), None, Marks::named(trace, PROFILER_STEP));
        for parts in parts.chunk_by_mut(|a, b| a.process == b.process) {
            let found = steps::find_steps(trace, parts, &marks);
            if let ([part], [_], None) = (parts, &kept[..], &trace.run) {
                let own = steps::steady_stretch(part, &found);
                habits::mark_one_offs(part, own.start);
                steady = Some(steady.map_or(own, |others| own.hull(others)));
            }
            steps.extend(found);
        }
        let steady = steady.filter(|steady| {
            steady.duration() > Nanos::ZERO && steady.duration().share_of(windows[0].duration()) <= 0.9
        });
        Self { kept, windows, parts, traits, steps, steady }
    }

    /// The length of the steady stretch, or else the wall time.
    pub fn steady_wall(&self) -> Nanos {
        self.steady.map_or_else(|| self.wall(), Interval::duration)
    }

    pub fn wall(&self) -> Nanos {
        self.kept.iter().map(|stretch| stretch.duration()).sum()
    }

    /// Process after process, each in time order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn steps_of(&self, process: ProcessId) -> &[Step] {
        let before = self.steps.partition_point(|step| step.process < process);
        &self.steps[before..self.steps.partition_point(|step| step.process <= process)]
    }

    /// Each call that blocked in a process with GPU work, and for how long.
    pub fn blocked_calls(&self) -> impl Iterator<Item = (SpanRef, Nanos)> {
        let blocked = self.parts.iter().flat_map(|part| &part.calls).filter(|call| call.blocked.is_some());
        blocked.filter_map(|call| Some((call.span?, call.blocked_for)))
    }

    /// The host's blocked time, call by call. A call with two causes comes twice, and a wait with no work after it
    /// counts as `Cause::GpuBound`.
    pub fn blocked_with_causes(&self) -> Vec<(SpanRef, Cause, Nanos)> {
        let mut found = Vec::new();
        for part in &self.parts {
            instances(part, &self.traits, |instance| {
                let call = part.call(instance.call);
                let span = call.span.filter(|_| call.blocked.is_some() && instance.operation.is_none());
                found.extend(span.map(|span| (span, instance.cause, instance.time.min(call.blocked_for))));
            });
        }
        found
    }

    /// For each window, the part that ends last in it.
    pub(super) fn last_parts(&self) -> Vec<Option<&Part>> {
        let mut lasts: Vec<Option<&Part>> = vec![None; self.windows.len()];
        for part in &self.parts {
            let last = &mut lasts[self.window_of(part)];
            *last = last.filter(|last| last.end() >= part.end()).or(Some(part));
        }
        lasts
    }

    pub(super) fn window_of(&self, part: &Part) -> usize {
        self.windows.partition_point(|window| window.start < part.window.start)
    }

    /// The wall time of a replay.
    pub(super) fn replay(&self, fix: &Fix) -> Nanos {
        self.wall() + self.lengthening(fix).into_iter().sum()
    }

    /// By window, how much later a replay ends. Time after a window's last part has ended stays as it was.
    pub(super) fn lengthening(&self, fix: &Fix) -> Vec<Nanos> {
        let ends = self.parts.par_iter().map(|part| {
            let lowered = lower(part, &self.traits, fix, None);
            (self.window_of(part), part.end(), lowered.end(part, &lowered.replay(part)))
        });
        let mut latest = vec![None; self.windows.len()];
        for (window, real, replayed) in ends.collect::<Vec<_>>() {
            let (last_real, last_replayed) = latest[window].unwrap_or((real, replayed));
            latest[window] = Some((real.max(last_real), replayed.max(last_replayed)));
        }
        latest.into_iter().map(|ends| ends.map_or(Nanos::ZERO, |(real, replayed)| replayed - real)).collect()
    }
}

/// A range that ends in a bare sync is a timed pass, and stands alone. One that is a profiler's step, or ends by
/// reading a value, runs on into the next if that follows at once: its last wait has more work after it.
fn join_steps(trace: &Trace, actions: &[Action], kept: &[Interval]) -> Vec<Interval> {
    let range = trace.meta.kept.as_ref().and_then(|kept| kept.range.as_deref());
    let is_step = range.is_some_and(names_a_step);
    let ends_with_read = |stretch: Interval| {
        let threads = trace.tracks().iter().filter(|track| track.key.calls_of().is_some());
        threads.map(|track| &track.lanes()[0]).any(|calls| {
            let backwards = calls.touching(stretch).rev().map(|index| actions[calls.labels()[index].index()]);
            let mut backwards = backwards.filter(|&action| action != Action::Other);
            backwards.next() == Some(Action::StreamSync) && backwards.next() == Some(Action::Copy(Mode::Async))
        })
    };
    let is_framework = trace.tracks().iter().any(|track| track.key.layer == Layer::Operators);
    let mut windows = kept[..kept.len().min(1)].to_vec();
    for pair in kept.windows(2) {
        let follows_at_once = pair[1].start - pair[0].end < pair[0].duration() / 20;
        match windows.last_mut() {
            Some(last) if follows_at_once && (is_step || (is_framework && ends_with_read(pair[0]))) => {
                last.end = pair[1].end
            }
            _ => windows.push(pair[1]),
        }
    }
    windows
}
