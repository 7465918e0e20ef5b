//! Walks the chain of host time, GPU work and waits that leads up to an instant, backwards.
//!
//! Each move goes to an earlier time or to an operation or call not yet visited, so the walk ends whatever the records
//! say.

use crate::analysis::findings::{Case, Cause, launch_gap};
use crate::execution::tolerances::LONGEST_WAKE;
use crate::execution::{Evidence, Part};
use crate::model::{Call, CallIndex, ThreadIndex, WorkIndex};
use crate::trace::{Interval, Kind, LabelId, Nanos, SpanId};

/// How many rows back a hand-over is looked for.
const SEARCHED: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Operation(WorkIndex),
    /// In the call or after it, on its thread.
    Call(CallIndex),
}

#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub time: Interval,
    pub cause: Cause,
    pub spent: Spent,
    /// It is the host's time between calls.
    pub is_host_code: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spent {
    /// In this call or operation.
    In(SpanId, LabelId),
    /// On its thread or stream, outside any.
    Beside(SpanId),
    Nowhere,
}

pub struct Walk<'a, F> {
    case: Case<'a>,
    part: &'a Part,
    start: Nanos,
    now: Nanos,
    /// Since when, and why, the operation just left was kept waiting though its own stream was ready.
    held_by: Option<(Nanos, Cause)>,
    reach: Reach,
    see: F,
}

/// Where a walk goes from a collective that waited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    OwnRank,
    /// To the rank that came last.
    WholeJob,
}

impl<'a, F: FnMut(Segment)> Walk<'a, F> {
    /// Shows `see` the segments from `from`, at the end of `window`, back to the window's start.
    pub fn run(case: Case<'a>, part: &'a Part, from: Position, window: Interval, reach: Reach, see: F) {
        let mut walk = Self { case, part, start: window.start, now: window.end, held_by: None, reach, see };
        let mut position = Some(from);
        // Contradictory records can point in a circle.
        let mut moves_left = 2 * (case.calls.len() + case.operations.len());
        while let Some(here) = position.filter(|_| walk.now > window.start && moves_left > 0) {
            moves_left -= 1;
            position = match here {
                Position::Operation(work) => walk.through_operation(work),
                Position::Call(call) => walk.through_call(call),
            };
        }
        walk.back_to(window.start, Spent::Nowhere, Cause::Unknown);
    }

    #[inline]
    fn back_to(&mut self, time: Nanos, spent: Spent, cause: Cause) {
        self.show(time, spent, cause, false);
    }

    #[inline]
    fn show(&mut self, since: Nanos, spent: Spent, cause: Cause, is_host_code: bool) {
        let start = since.max(self.start);
        if start < self.now {
            (self.see)(Segment { time: Interval::new(start, self.now), cause, spent, is_host_code });
            self.now = start;
        }
    }

    /// As `back_to`, for a thread's own time. What no episode has is put down to `rest`.
    #[inline]
    fn back_on_host(&mut self, thread: ThreadIndex, time: Nanos, spent: Spent, rest: Cause) {
        let is_host_code = !matches!(spent, Spent::In(..));
        for (cause, episode) in
            self.case.episodes().during(thread, Interval::new(time.min(self.now), self.now)).iter().rev()
        {
            self.show(episode.time.end, spent, rest, is_host_code);
            self.show(episode.time.start.max(time), spent, *cause, is_host_code);
        }
        self.show(time, spent, rest, is_host_code);
    }

    #[inline]
    fn through_operation(&mut self, work: WorkIndex) -> Option<Position> {
        let case = self.case;
        let (operation, start, transfer) = (case.operation(work), case.start(work), case.cause_of_work(work));
        let (inside, beside) = (Spent::In(operation.span, operation.label), Spent::Beside(operation.span));
        if let Some((since, cause)) = self.held_by.take() {
            self.back_to(since.max(operation.time.start), inside, cause);
        }
        if let Some(last) = case.collectives.awaited_by(work).filter(|_| self.reach == Reach::WholeJob) {
            let wait = case.collectives.arrivals.get(work).map_or(Nanos::ZERO, |arrival| arrival.wait);
            self.back_to(operation.time.start + wait, inside, Cause::GpuBound);
            self.part = &case.execution.parts[case.part_of_work(last)];
            return Some(Position::Operation(last));
        }
        if let Some((cause, time)) = case.slowed(work).filter(|_| transfer.is_none()) {
            self.back_to(operation.time.end - time, inside, cause);
        }
        match case.meaning(work).is_hole() {
            true => self.back_to(operation.time.start, beside, Cause::Unknown),
            false => self.back_to(operation.time.start, inside, transfer.unwrap_or(Cause::GpuBound)),
        }
        let delay = if start.unexplained() > Nanos::ZERO { Cause::Unknown } else { Cause::Latency };
        self.back_to(start.ready, beside, transfer.unwrap_or(delay));
        self.held_by = case.cause_of_hold(work).map(|cause| (start.ready - start.held_for, cause));
        if let Some(wait) = start.wait {
            return Some(Position::Operation(wait.on));
        }
        if self.part.host.is_none() {
            return self.past_unknown_launch(work);
        }
        let submit = case.waits.usual[case.part_of_work(work)].submit;
        self.back_to(case.issue(operation.call).max(start.ready - submit), beside, Cause::Latency);
        Some(Position::Call(operation.call))
    }

    /// With no host rows, nothing says why the GPU was idle. The path goes on from the work that ended last.
    fn past_unknown_launch(&mut self, work: WorkIndex) -> Option<Position> {
        let case = self.case;
        let (by_start, start) = (case.by_start(case.device_of(work)), case.operation(work).time.start);
        let earlier = by_start[..by_start.partition_point(|&other| case.operation(other).time.start < start)].iter();
        let last = *earlier.rev().take(SEARCHED).max_by_key(|&&other| case.operation(other).time.end)?;
        self.back_to(case.operation(last).time.end, Spent::Nowhere, Cause::Unknown);
        Some(Position::Operation(last))
    }

    #[inline]
    fn through_call(&mut self, index: CallIndex) -> Option<Position> {
        let case = self.case;
        let (call, own, on) = (case.call(index), case.cause_of_call(index), case.threads.of_call(index));
        let inside = call.span.map_or(Spent::Nowhere, |span| Spent::In(span, call.label));
        if let Some(wait) = case.waits.of_call(index) {
            // If the walk came from this call's own work, it skips the call's wait, unless that delayed the submission.
            let was_locked_out = case.why(index) == Some(crate::execution::Why::FreeLock);
            if let Some(last) = wait.released_by.filter(|_| self.now > wait.issue || was_locked_out) {
                self.back_on_host(on, case.operation(last).time.end, inside, own);
                return Some(Position::Operation(last));
            }
            if let Call::Join { thread } = case.model_call(index)
                && wait.resume > wait.issue
            {
                self.back_to(wait.resume, inside, own);
                return Some(Position::Call(case.threads.last_call(thread)));
            }
        }
        self.back_on_host(on, call.time.start + case.loading.time(index), inside, own);
        self.back_on_host(on, call.time.start, inside, Cause::ModuleLoad);

        let previous = case.threads.previous_on(on, index);
        let next = self.hand_over_to(index, previous).or(previous);
        // Before a process's first span, its file says nothing.
        let since = next.map_or(self.part.host.map_or(self.now, |host| host.start), |next| case.call(next).time.end);
        // A stand-in and the driver's note of a load are on no thread.
        let on_thread = |call: CallIndex| {
            case.call(call).span.filter(|_| case.meanings[case.call(call).label].kind != Kind::Overhead)
        };
        let thread = (self.part.calls.start..=index.0).rev().take(8).find_map(|call| on_thread(CallIndex(call)));
        let is_alone =
            next.is_none() && case.parts.first().map(|it| it.process) == case.parts.last().map(|it| it.process);
        let beside = thread.map_or(Spent::Nowhere, Spent::Beside);
        if let Some((end, work)) = self.slept_through(index, since) {
            self.back_on_host(on, end, beside, Cause::HostBound);
            return Some(Position::Operation(work));
        }
        let rest = if launch_gap(&case, on, index) > Nanos::ZERO { Cause::LaunchBound } else { Cause::HostBound };
        self.back_on_host(on, if is_alone { self.start } else { since }, beside, rest);
        next.map(Position::Call)
    }

    /// A kernel of the call's thread that ended between `since` and the call, and that the host slept through.
    #[inline]
    fn slept_through(&self, call: CallIndex, since: Nanos) -> Option<(Nanos, WorkIndex)> {
        let (case, all) = (self.case, &self.case.slept_through);
        let earlier = all[..all.partition_point(|&(end, _)| end <= self.now)].iter().rev().take(SEARCHED);
        let is_own = |work| case.threads.of_call(case.operation(work).call) == case.threads.of_call(call);
        earlier.take_while(|&&(end, _)| end > since).find(|&&(_, work)| is_own(work)).copied()
    }

    /// Another thread's call that this one follows at once, because a thread starts or is joined. Other hand-overs
    /// can't be told from chance.
    #[inline]
    fn hand_over_to(&self, index: CallIndex, previous: Option<CallIndex>) -> Option<CallIndex> {
        let (case, threads) = (self.case, &self.case.threads);
        if threads.evidence == Evidence::Stated {
            return threads.thread(threads.of_call(index)).started_by.filter(|_| previous.is_none());
        }
        let start = case.call(index).time.start;
        // Calls of other threads lie between this one and the one before it on its own.
        let others = previous.map_or(self.part.calls.start, |previous| previous.0 + 1)..index.0;
        let soon =
            previous.map_or(LONGEST_WAKE, |previous| LONGEST_WAKE.min((start - case.call(previous).time.end) / 4));
        others.rev().take(SEARCHED).map(CallIndex).find(|&other| {
            (start - soon..=start).contains(&case.call(other).time.end)
                && (previous.is_none() || threads.next(other).is_none())
        })
    }
}
