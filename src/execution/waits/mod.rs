//! What each call and operation last waited for, going by CUDA's rules, and so which of its time was its own.

mod ahead;
mod usual;

use rayon::prelude::*;

use self::ahead::Ahead;
pub use self::usual::Usual;
use super::blocking::Why;
use super::joined::{HostCall, Joined, Part};
use super::ordering::Ordering;
use super::sparse::Sparse;
use super::streams::Streams;
use super::threads::Threads;
use super::tolerances::CLOCK_SLACK;
use super::{Because, Evidence, Start, Wait};
use crate::model::{Call, CallIndex, Rule, WorkIndex};
use crate::trace::{Direction, Nanos};

/// Only calls that may have waited have one. Any other is taken to submit its work just before that starts.
#[derive(Debug, Clone, Copy)]
pub struct CallWait {
    pub issue: Nanos,
    pub resume: Nanos,
    pub released_by: Option<WorkIndex>,
    /// It returned with the work that it is said to wait for still pending, so it can't have asked for that.
    pub is_contradicted: bool,
    /// It couldn't submit its work before it resumed.
    was_kept_out: bool,
}

/// What the rules put ahead of an operation and ended last, in eight bytes.
#[derive(Debug, Clone, Copy)]
struct Last {
    on: WorkIndex,
    rule: Rule,
    evidence: Evidence,
}

#[derive(Debug, Clone)]
pub struct Waits {
    /// By part.
    pub usual: Vec<Usual>,
    calls: Sparse<CallIndex, CallWait>,
    last_ahead: Vec<Option<Last>>,
    /// Where that is a barrier of the legacy stream: the latest end of what is ahead for any other reason.
    without_barrier: Sparse<WorkIndex, Nanos>,
}

impl Waits {
    pub fn of(joined: &Joined, threads: &Threads, streams: &Streams, ordering: &Ordering) -> Self {
        let (ahead, deepest_queues) = rayon::join(
            || Ahead::of(joined, streams, ordering),
            || joined.parts.iter().map(|part| usual::deepest_queue(joined, ordering, part)).collect::<Vec<_>>(),
        );
        let parts = joined.parts.par_iter().zip(deepest_queues).map(|(part, deepest_queue)| {
            let usual = Usual::of(joined, ordering, part, &ahead.last, deepest_queue);
            (usual, Timer { joined, threads, ordering, ahead: &ahead, usual }.calls(part))
        });
        let (usual, calls): (Vec<_>, Vec<_>) = parts.unzip();
        let calls = calls.into_iter().flatten().collect();
        Self { usual, calls, last_ahead: ahead.last, without_barrier: ahead.without_barrier }
    }

    #[inline]
    pub fn of_call(&self, call: CallIndex) -> Option<&CallWait> {
        self.calls.get(call)
    }

    #[inline(always)]
    pub fn issue(&self, joined: &Joined, index: CallIndex) -> Nanos {
        let call = joined.call(index);
        match (self.of_call(index), call.first_operation()) {
            (Some(wait), _) => wait.issue,
            (None, Some(first)) => issue_by(joined, call, &self.usual[joined.part_of_work(first)], call.time.end),
            (None, None) => call.time.end,
        }
    }

    pub fn behind_barriers(&self) -> impl Iterator<Item = WorkIndex> {
        let ahead = (0..).map(WorkIndex).zip(&self.last_ahead);
        ahead.filter(|(_, last)| last.is_some_and(|last| last.rule == Rule::LegacyBarrier)).map(|(work, _)| work)
    }

    /// Whether any operation waited last for an edge that was inferred.
    pub fn has_inferred_edges(&self) -> bool {
        self.last_ahead.iter().flatten().any(|last| last.evidence == Evidence::Inferred)
    }

    /// By the rules alone.
    #[inline(always)]
    pub fn start(&self, joined: &Joined, work: WorkIndex) -> Start {
        let (operation, usual) = (joined.operation(work), &self.usual[joined.part_of_work(work)]);
        let (call, start) = (joined.call(operation.call), operation.time.start);
        let submitted = match self.of_call(operation.call) {
            Some(wait) if wait.was_kept_out => wait.resume.min(start),
            Some(wait) => wait.issue,
            None => issue_by(joined, call, usual, call.time.end),
        };
        let launched = submitted + usual.submit;
        let last = self.last_ahead[work.index()].map(|last| (last, joined.operation(last.on).time.end));
        let Some((Last { on, rule, evidence }, ready)) = last.filter(|&(_, end)| end > launched) else {
            return Start { wait: None, ready: launched, held_for: Nanos::ZERO, delay: start - launched };
        };
        let held_for = match rule {
            Rule::LegacyBarrier => ready - self.without_barrier.get(work).map_or(launched, |&end| end.max(launched)),
            _ => Nanos::ZERO,
        };
        Start { wait: Some(Wait { on, because: Because::Rule(rule), evidence }), ready, held_for, delay: start - ready }
    }
}

/// When a call with work submitted it: no later than `latest`, and early enough for that work's start.
#[inline]
fn issue_by(joined: &Joined, call: &HostCall, usual: &Usual, latest: Nanos) -> Nanos {
    let start = joined.operations[call.operations.start as usize].time.start;
    (start - usual.submit - usual.gap).min(latest).min(call.time.end).max(call.time.start)
}

/// Works out the times of one part's calls.
struct Timer<'a> {
    joined: &'a Joined,
    threads: &'a Threads,
    ordering: &'a Ordering,
    ahead: &'a Ahead,
    usual: Usual,
}

impl Timer<'_> {
    fn calls(&self, part: &Part) -> Vec<(CallIndex, CallWait)> {
        let joined = self.joined;
        let may_have_waited = |&call: &CallIndex| {
            self.ordering.request(call).is_some() || joined.blocked.has(call) || joined.effect(call).is_sync()
        };
        let is_kept_out = |call| matches!(joined.why(call), Some(Why::QueueFull | Why::FreeLock));
        let mut ends = Vec::new();
        if joined.blocked_calls(part).any(is_kept_out) {
            ends = part.operations().collect();
            ends.par_sort_by_key(|&work| joined.operation(work).time.end);
        }
        part.calls().filter(may_have_waited).map(|call| (call, self.call(call, &ends))).collect()
    }

    /// `by_end` has the part's operations, if any call of it was kept out.
    fn call(&self, index: CallIndex, by_end: &[WorkIndex]) -> CallWait {
        let (joined, call) = (self.joined, self.joined.call(index));
        let (time, why, request) = (call.time, joined.why(index), self.ordering.request(index));
        let hold = self.ahead.holds.get(index).copied();
        let is_contradicted = hold == Some(None);
        let is_locked_out = request.is_some_and(|request| request.is_locked_out);
        let was_kept_out = why == Some(Why::QueueFull) || is_locked_out;
        let model_call = if is_contradicted { Call::Host } else { self.ordering.call(joined, index) };
        let issue = match (call.first_operation(), model_call) {
            (Some(first), _) => {
                let work = joined.meaning(first);
                let was_queued =
                    self.ahead.last[first.index()].is_some_and(|last| joined.operation(last.on).time.end > time.start);
                let stages_first = work.is_pageable() && work.way() == Some(Direction::HostToDevice);
                let waits_inside =
                    self.ordering.holds(index) && (was_queued || (work.way().is_some() && !stages_first));
                issue_by(
                    joined,
                    call,
                    &self.usual,
                    if waits_inside || was_kept_out { time.start + self.usual.launch } else { time.end },
                )
            }
            (None, Call::Host) if !joined.effect(index).is_sync() && why != Some(Why::Polling) => time.end,
            (None, Call::EventRecord { .. } | Call::StreamWaitEvent { .. } | Call::Spawn { .. }) if !was_kept_out => {
                time.end
            }
            (None, _) => time.start,
        };
        let end_of = |work: WorkIndex| joined.operation(work).time.end;
        let released_by = match why {
            Some(Why::QueueFull | Why::FreeLock) => self.room_maker(call, by_end),
            _ => hold.flatten().filter(|&last| end_of(last) > issue),
        };
        let resume = match (model_call, why) {
            (Call::Join { thread }, _) => joined.call(self.threads.last_call(thread)).time.end.max(issue),
            (_, Some(Why::QueueFull)) => time.end,
            (_, Some(Why::FreeLock)) if !is_locked_out => issue,
            _ => released_by.map_or(issue, |last| end_of(last).max(issue)),
        };
        CallWait { issue, resume, released_by, is_contradicted, was_kept_out }
    }

    /// A call that found its queue full or the driver locked was let in by the last operation to end before it returned.
    fn room_maker(&self, call: &HostCall, by_end: &[WorkIndex]) -> Option<WorkIndex> {
        const SEARCHED: usize = 16;
        let end = |work: WorkIndex| self.joined.operation(work).time.end;
        let ended = by_end[..by_end.partition_point(|&work| end(work) <= call.time.end + CLOCK_SLACK)].iter().rev();
        let mut inside = ended.copied().take_while(|&work| end(work) > call.time.start).take(SEARCHED);
        inside.find(|work| work.0 < call.operations.start)
    }
}
