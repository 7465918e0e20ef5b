//! What a trace means: the program that all its processes ran, when each part of it really happened, and why each call
//! and operation waited.
//!
//! An [`Execution`] is built once and never changed. It is lifted from the trace in stages. Each stage reads the tables
//! before it and returns its own, so their order is the order of their arguments:
//!
//! | Stage | Its table says |
//! |---|---|
//! | `records` | What each record must have been, on one clock |
//! | `blocking` | Which calls blocked |
//! | `windows` | Which stretches of time the trace covers |
//! | `joined` | Each call that matters, with its operations |
//! | `threads` | Which calls follow each other on the host |
//! | `streams` | What kind each stream is |
//! | `ordering` | What each call asked of CUDA's ordering rules |
//! | `waits` | What each call and operation last waited for, by those rules |
//! | `contention` | What operations competed for, where no rule held them |
//! | `loading` | Which calls loaded code |
//! | `collectives` | Which kernels on different ranks are one collective, and who came last |
//! | `steps` | The turns of the program's loop |
//!
//! Views that need only the blocked calls stop at [`Blocking`]. `program` then presents the tables to the engine.

mod blocking;
mod collectives;
mod contention;
mod evidence;
mod joined;
mod launches;
mod loading;
mod loops;
mod marks;
mod meaning;
mod ordering;
mod program;
mod records;
mod sparse;
mod steps;
mod streams;
mod threads;
pub mod tolerances;
mod waits;
mod windows;

use std::ops::{Deref, Range};

pub use self::blocking::{Blocked, Blocking, Sleep, Waits as ThreadWaits, Why};
use self::collectives::Collectives;
use self::contention::Contention;
pub use self::contention::Shared;
pub use self::evidence::Evidence;
pub use self::joined::{HostCall, Joined, Part};
use self::loading::Loading;
pub use self::marks::{Marks, PROFILER_STEP, names_a_step};
pub use self::meaning::Meaning;
use self::ordering::Ordering;
pub use self::program::Replay;
use self::records::Records;
pub use self::records::may_have_wrapped;
pub use self::records::{Damage, without_wrapped_durations};
pub use self::sparse::Sparse;
pub use self::steps::{KnownBy, Step, Steps};
use self::streams::Streams;
use self::threads::Threads;
use self::waits::{Usual, Waits};
use self::windows::Windows;
use crate::model::{CallIndex, Profile, Rule, WorkIndex};
pub use crate::names::{Role, is_users};
use crate::trace::{CallId, Effect, Interval, Nanos, Trace};

#[derive(Debug, Clone)]
pub struct Execution {
    pub damage: Damage,
    pub windows: Windows,
    joined: Joined,
    pub threads: Threads,
    pub streams: Streams,
    pub ordering: Ordering,
    pub waits: Waits,
    pub contention: Contention,
    pub loading: Loading,
    pub collectives: Collectives,
    pub steps: Steps,
    /// The kernels that threads slept through outside CUDA, each with its end. Sorted by that.
    pub slept_through: Vec<(Nanos, WorkIndex)>,
    /// Those sleeps, thread after thread.
    pub sleeps: Vec<Sleep>,
}

/// The calls and operations are what every other table is about.
impl Deref for Execution {
    type Target = Joined;

    #[inline]
    fn deref(&self) -> &Joined {
        &self.joined
    }
}

/// The last thing that an operation waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait {
    pub on: WorkIndex,
    pub because: Because,
    pub evidence: Evidence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Because {
    Rule(Rule),
    /// The other operation had something that streams share.
    Shared(Shared),
}

/// How an operation came to start when it did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Start {
    /// `None` if it waited only for its launch.
    pub wait: Option<Wait>,
    /// When that wait was over.
    pub ready: Nanos,
    /// How much of the wait was down to a barrier of the legacy stream, or to something that no rule accounts for.
    pub held_for: Nanos,
    /// From `ready` to the start.
    pub delay: Nanos,
}

impl Start {
    /// The delay, if it is too long to be latency.
    #[inline]
    pub fn unexplained(&self) -> Nanos {
        if self.delay > tolerances::LONGEST_LATENCY { self.delay } else { Nanos::ZERO }
    }
}

fn slept_through(joined: &Joined, sleeps: &[Sleep]) -> Vec<(Nanos, WorkIndex)> {
    let awaited: foldhash::HashSet<_> = sleeps.iter().map(|sleep| sleep.awaited).collect();
    let all = (0..).map(WorkIndex).zip(&joined.operations).take_while(|_| !awaited.is_empty());
    let mut found: Vec<_> =
        all.filter(|(_, it)| awaited.contains(&it.span)).map(|(work, it)| (it.time.end, work)).collect();
    found.sort_by_key(|&(end, _)| end);
    found
}

impl Execution {
    /// `profile` describes the trace's GPU, for what the trace itself doesn't show.
    pub fn of(trace: &Trace, profile: Option<&Profile>) -> Self {
        Self::with_blocking(trace, profile).0
    }

    /// For a caller that wants the blocked calls of every thread too, whether or not it has GPU work.
    pub fn with_blocking(trace: &Trace, profile: Option<&Profile>) -> (Self, Blocking) {
        let records = Records::of(trace);
        let (blocking, windows) = rayon::join(|| Blocking::of_records(&records), || Windows::of(&records));
        let joined = Joined::of(&records, &blocking, &windows);
        let timing = || {
            let (threads, streams) = rayon::join(|| Threads::of(trace, &joined), || Streams::of(&joined));
            let ordering = Ordering::of(trace, &joined, &threads);
            let waits = Waits::of(&joined, &threads, &streams, &ordering);
            let (contention, loading) = rayon::join(
                || Contention::of(trace, profile, &joined, &ordering, &waits),
                || Loading::of(trace, &joined, &waits),
            );
            (threads, streams, ordering, waits, contention, loading)
        };
        let ((threads, streams, ordering, waits, contention, loading), (steps, collectives)) =
            rayon::join(timing, || (Steps::of(&records, &windows, &joined), Collectives::of(trace, &joined)));
        let (damage, slept_through) = (records.damage, slept_through(&joined, blocking.sleeps()));
        (
            Self {
                damage,
                windows,
                joined,
                threads,
                streams,
                ordering,
                waits,
                contention,
                loading,
                collectives,
                steps,
                slept_through,
                sleeps: blocking.sleeps().to_vec(),
            },
            blocking,
        )
    }

    /// The time that the trace covers.
    pub fn wall(&self) -> Nanos {
        self.windows.wall()
    }

    /// The length of the steady stretch, or else the wall time.
    pub fn steady_wall(&self) -> Nanos {
        self.steps.steady.map_or_else(|| self.wall(), Interval::duration)
    }

    /// The part's calls that belong to its steady stretch.
    pub fn steady_calls(&self, part: usize) -> Range<u32> {
        self.steps.of_part(part).map_or(&self.parts[part].calls, |steady| &steady.calls).clone()
    }

    /// The operations of those calls.
    pub fn steady_work(&self, part: usize) -> Range<u32> {
        self.steps.of_part(part).map_or(&self.parts[part].operations, |steady| &steady.operations).clone()
    }

    pub fn steady_operations(&self, part: usize) -> impl Iterator<Item = WorkIndex> + Clone + use<> {
        self.steady_work(part).map(WorkIndex)
    }

    /// When the host made those calls, with the time that leads up to the first.
    pub fn steady_host_time(&self, part: usize) -> Interval {
        let (calls, all) = (self.steady_calls(part), &self.parts[part]);
        let Some(steady) = self.steps.of_part(part).filter(|_| !calls.is_empty()) else { return all.time };
        let start = self.call(CallIndex(calls.start - u32::from(steady.follows_step))).time;
        let start = if steady.follows_step { start.end } else { start.start.min(steady.time.start) };
        let last = self.call(CallIndex(calls.end - 1)).time.end;
        Interval::new(start, if calls.end < all.calls.end { last } else { last.max(steady.time.end) }.max(start))
    }

    /// The call's wait, no surer than what is known of what it waited for.
    #[inline]
    pub fn blocked(&self, call: CallIndex) -> Option<Blocked> {
        let blocked = self.joined.blocked.get(call)?;
        Some(Blocked { evidence: blocked.evidence.and(self.ordering.evidence(call)), ..*blocked })
    }

    /// When the call handed over its work, or began to wait.
    #[inline]
    pub fn issue(&self, call: CallIndex) -> Nanos {
        self.waits.issue(&self.joined, call)
    }

    /// When the call's wait was over; its issue if there was none.
    #[inline]
    pub fn resume(&self, call: CallIndex) -> Nanos {
        self.waits.of_call(call).map_or_else(|| self.issue(call), |wait| wait.resume)
    }

    /// The operation whose end let the call go on.
    #[inline]
    pub fn released_by(&self, call: CallIndex) -> Option<WorkIndex> {
        self.waits.of_call(call)?.released_by
    }

    /// A sync, or a loop of queries that stands for one.
    pub fn is_sync(&self, call: CallIndex) -> bool {
        self.effect(call).is_sync() || self.why(call) == Some(Why::Polling)
    }

    /// A recorded launch of a kernel or a graph.
    #[inline]
    pub fn is_launch(&self, call: CallIndex) -> bool {
        self.call(call).span.is_some() && matches!(self.effect(call), Effect::Launch | Effect::GraphLaunch)
    }

    /// Whether the program has more to do after the call. Host work after its last sync is taken to need that sync.
    pub fn has_work_after(&self, call: CallIndex) -> bool {
        let part = self.part_of(call);
        self.threads.last_launch(part) > call || (self.threads.last_host_work(part) > Some(call) && !self.is_sync(call))
    }

    /// A scenario's name for the pageable memory that the call copies.
    pub fn buffer_of<'t>(&self, trace: &'t Trace, call: CallIndex) -> Option<&'t str> {
        let at = trace.locate(self.call(call).span.filter(|_| self.sole_work(call).is_some_and(Meaning::is_pageable))?);
        let call = CallId { process: trace.track(at.track).key.process, correlation: trace.span(at).correlation? };
        trace.access(call).map(|access| &*trace.tables.buffers[access.buffer.index()].name)
    }

    pub fn usual(&self, call: CallIndex) -> &Usual {
        &self.waits.usual[self.part_of(call)]
    }

    /// The operations that a barrier of the legacy stream, or something that no rule accounts for, may have held.
    pub fn held_operations(&self) -> impl Iterator<Item = WorkIndex> {
        self.waits.behind_barriers().chain(self.contention.all_held())
    }

    /// The part of a sync that no recorded work accounts for, if that is more than waking up takes.
    #[inline]
    pub fn unexplained(&self, call: CallIndex) -> Nanos {
        let Some(wait) = self.waits.of_call(call).filter(|_| self.is_sync(call)) else { return Nanos::ZERO };
        let time = self.call(call).time;
        let rest = time.end - wait.resume;
        if rest > tolerances::LONGEST_WAKE.max((wait.resume - time.start) / 4) { rest } else { Nanos::ZERO }
    }

    #[inline]
    pub fn start(&self, work: WorkIndex) -> Start {
        let by_rules = self.waits.start(&self.joined, work);
        let Some(held) = self.contention.held(work) else { return by_rules };
        let start = self.operation(work).time.start;
        let ready = self.operation(held.wait.on).time.end.min(start);
        Start { wait: Some(held.wait), ready, held_for: ready - by_rules.ready, delay: start - ready }
    }
}
