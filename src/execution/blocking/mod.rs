//! Which calls blocked: returned only after GPU work that was pending at their entry, or their own copy, had ended.
//!
//! The table of the API says what a call may wait for, and the timings decide whether it did. This is the only place
//! that decides, so every view agrees. Every report needs the answer, so it is found without building a row for each
//! call: suspects are picked from two columns, and met with the streams in small batches.

mod judge;
mod sleeps;
mod suspects;

use rayon::prelude::*;

use self::judge::Judge;
pub use self::sleeps::Sleep;
use super::Evidence;
use super::records::Records;
use crate::model::Reason;
use crate::trace::{Interval, Lane, Nanos, SpanId, SpanRef, Trace, TrackId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Why {
    Rule(Reason),
    /// A query was called in a loop until some work had ended.
    Polling,
    QueueFull,
    /// Loading code waits for the device to drain.
    ModuleLoad,
    /// Another thread's free held the driver's lock while it waited.
    FreeLock,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocked {
    /// For polling, the first query.
    pub call: SpanId,
    /// The whole call, except for one that has much to do after its wait, such as a free. For polling, the whole loop.
    pub time: Interval,
    pub why: Why,
    pub evidence: Evidence,
}

/// One thread's blocked calls.
#[derive(Debug, Clone)]
pub struct Waits {
    track: TrackId,
    lane: Lane,
    calls: Vec<(SpanId, Why, Evidence)>,
}

impl Waits {
    /// The blocked stretches, with their calls' labels. `Lane::coverage` gives a window's exact blocked time.
    pub fn lane(&self) -> &Lane {
        &self.lane
    }

    /// `position` indexes `lane()`.
    pub fn get(&self, position: usize) -> Blocked {
        let (call, why, evidence) = self.calls[position];
        Blocked { call, time: self.lane.time(position), why, evidence }
    }

    fn iter(&self) -> impl Iterator<Item = Blocked> {
        (0..self.calls.len()).map(|position| self.get(position))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Blocking {
    /// Sorted by track. Threads that never blocked have no entry.
    threads: Vec<Waits>,
    /// Waits outside any call. Sorted by track, and then by time.
    sleeps: Vec<Sleep>,
}

impl Blocking {
    pub fn of(trace: &Trace) -> Self {
        Self::of_records(&Records::of(trace))
    }

    pub(super) fn of_records(records: &Records) -> Self {
        let threads = records.trace.processes_with_spans().into_par_iter().flat_map(|process| {
            let judge = Judge::new(records, process);
            let threads = records.trace.tracks_of(process).filter(|(_, track)| track.key.calls_of().is_some());
            let threads: Vec<_> = threads.map(|(id, _)| id).collect();
            threads.into_par_iter().map(move |id| judge.thread(id)).filter(|waits| !waits.calls.is_empty())
        });
        let sleeps =
            records.trace.processes_with_spans().into_iter().flat_map(|process| sleeps::find(records, process));
        Self { threads: threads.collect(), sleeps: sleeps.collect() }
    }

    /// The sleeps outside CUDA that were likely waits for the GPU.
    pub fn sleeps(&self) -> &[Sleep] {
        &self.sleeps
    }

    /// The waits of a thread's track of calls, if it has any.
    pub fn waits(&self, track: TrackId) -> Option<&Waits> {
        self.threads.binary_search_by_key(&track, |waits| waits.track).ok().map(|found| &self.threads[found])
    }

    /// How much of the window the track's thread spent blocked.
    pub fn blocked_in(&self, track: TrackId, window: Interval) -> Nanos {
        let later = &self.sleeps[self.sleeps.partition_point(|it| (it.thread, it.time.end) <= (track, window.start))..];
        let sleeps = later.iter().take_while(|sleep| sleep.thread == track && sleep.time.start < window.end);
        let asleep: Nanos = sleeps.filter_map(|sleep| sleep.time.intersection(window)).map(Interval::duration).sum();
        let in_calls = self.waits(track).map_or(Nanos::ZERO, |waits| waits.lane.coverage(window).busy);
        // A sleep's edges are estimates, and may reach into a call.
        if asleep == Nanos::ZERO { in_calls } else { (in_calls + asleep).min(window.duration()) }
    }

    /// The call's own wait, or the loop of queries that it is part of.
    pub fn of_call(&self, trace: &Trace, call: SpanRef) -> Option<Blocked> {
        let (waits, start) = (self.waits(call.track)?, trace.span(call).time.start);
        let blocked = waits.get(waits.lane.starts().partition_point(|&began| began <= start).checked_sub(1)?);
        let is_polled = blocked.why == Why::Polling && blocked.time.contains(start);
        (blocked.call == trace.id_of(call) || is_polled).then_some(blocked)
    }

    /// Thread after thread, each in time order.
    pub fn iter(&self) -> impl Iterator<Item = Blocked> {
        self.threads.iter().flat_map(Waits::iter)
    }

    /// Summed over threads.
    pub fn total(&self) -> Nanos {
        self.threads.iter().map(|waits| waits.lane.total_before(waits.lane.len())).sum()
    }
}
