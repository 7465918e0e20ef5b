//! Which cause has each call and each delay.

use std::ops::Deref;

use fixedbitset::FixedBitSet;
use foldhash::HashSet;

use super::blocking_copy::{self, BlockingCopy};
use super::episodes::Episodes;
use super::excerpt::Excerpt;
use super::excess::Excess;
use super::{Cause, Instance, Library, Slowed};
use crate::analysis::explain::{HostCode, Stacks};
use crate::execution::{Execution, Sparse, Why};
use crate::model::{CallIndex, Task, WorkIndex};
use crate::trace::{Effect, Interval, Kind, Nanos, SpanRef, Trace};

#[derive(Debug, Clone, Copy)]
struct Verdict {
    /// The cause whose fix would change the call.
    claim: Option<Cause>,
    /// The cause that its time counts under.
    time: Cause,
}

#[derive(Debug, Clone)]
pub struct Blame {
    blocking_copies: Sparse<CallIndex, BlockingCopy>,
    /// For every call but launches that didn't block, and calls that order nothing.
    calls: Sparse<CallIndex, Verdict>,
    holds: Sparse<WorkIndex, Cause>,
    slowed: Sparse<WorkIndex, (Cause, Slowed)>,
    episodes: Episodes,
    library: Library,
    excerpt: Option<Excerpt>,
    excess: Excess,
    /// Calls in start-up or shut-down, of a kind that never recurs in the steady stretch, such as the uploads of a model's weights.
    one_offs: FixedBitSet,
}

impl Blame {
    pub fn of(execution: &Execution, host_code: &HostCode) -> Self {
        let trace = host_code.trace;
        let calls = || {
            let episodes = Episodes::of(execution, host_code);
            let is_notable = |&call: &CallIndex| {
                !matches!(execution.effect(call), Effect::Launch | Effect::GraphLaunch | Effect::Other)
                    || execution.why(call).is_some()
                    || episodes.taken.has(call)
            };
            let notable: Vec<_> = (0..execution.calls.len() as u32).map(CallIndex).filter(is_notable).collect();
            let blocking_copies = blocking_copy::find(trace, execution, &notable);
            let verdicts = notable.iter().map(|&call| match episodes.taken.get(call) {
                Some(&cause) => (call, Verdict { claim: Some(cause), time: cause }),
                None if guards_memory(execution, &episodes, call) => {
                    (call, Verdict { claim: None, time: Cause::Latency })
                }
                None => (call, verdict(execution, call, blocking_copies.get(call).copied())),
            });
            let calls: Sparse<_, _> = verdicts.collect();
            (one_offs(execution, &calls, &blocking_copies), calls, blocking_copies, episodes)
        };
        let hold = |work: WorkIndex| {
            let start = execution.start(work);
            let wait = start.wait.filter(|_| start.held_for > Nanos::ZERO)?;
            Some((work, Cause::all().find(|cause| cause.diagnosis().explains_hold(execution, work, wait))?))
        };
        let slowed = |cause: Cause| {
            let found =
                (0..execution.parts.len()).flat_map(move |part| cause.diagnosis().slowed(trace, execution, part));
            found.map(move |slowed| (slowed.work, (cause, slowed)))
        };
        let operations =
            || (execution.held_operations().filter_map(hold).collect(), Cause::all().flat_map(slowed).collect());
        let ((one_offs, calls, blocking_copies, episodes), (holds, slowed)) = rayon::join(calls, operations);
        Self {
            blocking_copies,
            calls,
            holds,
            slowed,
            episodes,
            library: Library::of(trace),
            excerpt: Excerpt::of(execution),
            excess: Excess::of(trace, execution),
            one_offs,
        }
    }
}

/// Whether the host goes on from a sync to touch managed memory. Without the sync, that would be a race.
fn guards_memory(execution: &Execution, episodes: &Episodes, call: CallIndex) -> bool {
    execution.is_sync(call)
        && execution.threads.next(call).is_some_and(|next| {
            let (from, until) = (execution.call(call).time.end, execution.call(next).time.start);
            let after = episodes.during(execution.threads.of_call(call), Interval::new(from.min(until), until));
            after.iter().any(|&(cause, _)| cause == Cause::PageFaults)
        })
}

fn verdict(execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> Verdict {
    let claim = Cause::all().find(|cause| cause.diagnosis().claims(execution, call, pair));
    let explained = Cause::all().find(|&cause| cause.diagnosis().explains_call(execution, call, claim == Some(cause)));
    let time = match explained {
        _ if execution.unexplained(call) > Nanos::ZERO => Cause::Unknown,
        Some(cause) => cause,
        None if execution.why(call).is_some() && !execution.is_launch(call) => Cause::Latency,
        None => own_time(execution, call),
    };
    Verdict { claim, time }
}

#[inline]
fn own_time(execution: &Execution, call: CallIndex) -> Cause {
    if execution.is_launch(call) { Cause::LaunchBound } else { Cause::HostBound }
}

fn one_offs(
    execution: &Execution,
    calls: &Sparse<CallIndex, Verdict>,
    pairs: &Sparse<CallIndex, BlockingCopy>,
) -> FixedBitSet {
    let mut one_offs = FixedBitSet::new();
    let kind = |call: CallIndex| {
        let call = execution.call(call);
        (call.label, call.first_operation().map(|work| execution.operation(work).label))
    };
    // A sync that completes a copy goes with that copy.
    let leader = |call: CallIndex| pairs.get(call).map_or(call, |pair| pair.copy);
    let is_claimed = |call: CallIndex| calls.get(call).is_some_and(|verdict| verdict.claim.is_some());
    for (index, part) in execution.parts.iter().enumerate() {
        let Some(steady) = execution.steps.of_part(index) else { continue };
        let is_early = |&call: &CallIndex| match steady.follows_step {
            true => call.0 < steady.calls.start,
            false => execution.call(call).time.start < steady.time.start,
        };
        let later = (steady.calls.end..part.calls.end).map(CallIndex);
        let claimed = calls.within(&part.calls).iter().map(|&(call, _)| call).filter(|&call| is_claimed(call));
        let mut recurring: HashSet<_> = claimed
            .filter(|call| !is_early(call) && call.0 < steady.calls.end && leader(*call) == *call)
            .map(kind)
            .collect();
        // A program that times its loop syncs once in it, after a warm-up.
        let mut syncs =
            calls.within(&steady.calls).iter().filter(|&&(call, _)| execution.effect(call) == Effect::DeviceSync);
        if let (Some(&(only, _)), None, true) = (syncs.next(), syncs.next(), steady.is_loop) {
            one_offs.grow_and_insert(only.index());
            recurring.remove(&kind(only));
        }
        for call in part.calls().take_while(is_early).chain(later) {
            let leader = leader(call);
            // A copy that opens the steady stretch belongs to it.
            let opens_it = !steady.follows_step
                && is_claimed(leader)
                && execution.call(leader).time.contains(steady.time.start - Nanos(1));
            if !opens_it && !recurring.contains(&kind(leader)) {
                one_offs.grow_and_insert(call.index());
            }
        }
    }
    one_offs
}

/// Everything that a diagnosis may look at.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub trace: &'a Trace,
    pub execution: &'a Execution,
    pub blame: &'a Blame,
    pub stacks: Option<&'a Stacks>,
}

impl Deref for Case<'_> {
    type Target = Execution;

    #[inline]
    fn deref(&self) -> &Execution {
        self.execution
    }
}

impl<'a> Case<'a> {
    #[inline]
    pub fn episodes(&self) -> &'a Episodes {
        &self.blame.episodes
    }

    /// `None` unless the run is very long.
    #[inline]
    pub(super) fn excerpt(&self) -> Option<&'a Excerpt> {
        self.blame.excerpt.as_ref()
    }

    pub(super) fn excess(&self) -> &'a Excess {
        &self.blame.excess
    }

    #[inline]
    pub fn library(&self) -> Library {
        self.blame.library
    }

    #[inline]
    pub fn slowed(&self, work: WorkIndex) -> Option<(Cause, Nanos)> {
        self.blame.slowed.get(work).map(|(cause, slowed)| (*cause, slowed.time))
    }

    pub(super) fn slowed_by(&self, cause: Cause) -> impl Iterator<Item = Instance> {
        self.blame.slowed.rows().iter().filter(move |(_, (own, _))| *own == cause).map(|&(work, (_, slowed))| {
            Instance {
                call: self.operation(work).call,
                operation: Some(work),
                time: slowed.time,
                evidence: slowed.evidence,
            }
        })
    }

    /// Changes an operation's task so that it no longer waits for what held it.
    pub(super) fn release(&self, work: WorkIndex, task: &mut Task) {
        let holder = self.start(work).wait.map(|wait| wait.on);
        task.follows.iter_mut().for_each(|followed| _ = followed.take_if(|followed| Some(*followed) == holder));
        task.latency = task.latency.min(self.usual(self.operation(work).call).gap);
    }

    #[inline]
    pub fn claim(&self, call: CallIndex) -> Option<Cause> {
        self.blame.calls.get(call)?.claim
    }

    #[inline]
    pub fn is_one_off(&self, call: CallIndex) -> bool {
        self.blame.one_offs.contains(call.index())
    }

    /// Whether the fix of that cause, for its one-off instances or its steady ones, changes the call.
    #[inline]
    pub(super) fn is_fixed(&self, call: CallIndex, cause: Cause, one_off: bool) -> bool {
        self.claim(call) == Some(cause) && self.is_one_off(call) == one_off
    }

    pub(super) fn blocking_copy(&self, call: CallIndex) -> Option<BlockingCopy> {
        self.blame.blocking_copies.get(call).copied()
    }

    /// The copy that a sync only completes, as in PyTorch's `.cuda()`.
    pub fn copy_completed_by(&self, sync: CallIndex) -> Option<CallIndex> {
        self.blocking_copy(sync).filter(|pair| pair.sync == sync).map(|pair| pair.copy)
    }

    /// What the time in a call counts under.
    #[inline]
    pub fn cause_of_call(&self, call: CallIndex) -> Cause {
        self.blame.calls.get(call).map_or_else(|| own_time(self, call), |verdict| verdict.time)
    }

    /// What an operation's time, and the delay before it, count under, if that isn't GPU work and latency.
    #[inline]
    pub fn cause_of_work(&self, work: WorkIndex) -> Option<Cause> {
        if let Some(&cause) = self.episodes().taken.get(self.operation(work).call) {
            return Some(cause);
        }
        let meaning = Some(self.meaning(work)).filter(|meaning| meaning.kind != Kind::Kernel)?;
        Cause::all().find(|cause| cause.diagnosis().explains_transfer(self, work, meaning))
    }

    /// What `Start::held_for` counts under.
    #[inline]
    pub fn cause_of_hold(&self, work: WorkIndex) -> Option<Cause> {
        self.blame.holds.get(work).copied()
    }

    pub(super) fn claimed(&self, cause: Cause) -> impl Iterator<Item = CallIndex> {
        self.blame.calls.rows().iter().filter(move |(_, verdict)| verdict.claim == Some(cause)).map(|&(call, _)| call)
    }

    /// The call's wait, unless that was for room in its queue or for loading, which are causes of their own.
    pub(super) fn claimed_wait(&self, call: CallIndex) -> Option<Instance> {
        let blocked = self.blocked(call).filter(|blocked| !matches!(blocked.why, Why::QueueFull | Why::ModuleLoad))?;
        Some(Instance::of_call(call, blocked.time.duration(), blocked.evidence))
    }

    pub(super) fn blocked_claims(&self, cause: Cause) -> impl Iterator<Item = Instance> {
        self.claimed(cause).filter(|&call| !self.episodes().taken.has(call)).filter_map(|call| self.claimed_wait(call))
    }

    pub(super) fn blocked_by(&self, why: Why) -> impl Iterator<Item = Instance> {
        let calls = self.parts.iter().flat_map(|part| self.blocked_calls(part));
        calls.filter_map(move |call| {
            let blocked = self.blocked(call).filter(|blocked| blocked.why == why)?;
            Some(Instance::of_call(call, blocked.time.duration(), blocked.evidence))
        })
    }

    pub(super) fn holds(&self, cause: Cause) -> impl Iterator<Item = Instance> {
        self.blame.holds.rows().iter().filter(move |&&(_, held_by)| held_by == cause).filter_map(|&(work, _)| {
            let (start, call) = (self.start(work), self.operation(work).call);
            Some(Instance { call, operation: Some(work), time: start.held_for, evidence: start.wait?.evidence })
        })
    }

    /// The host's blocked time, call by call. A call with two causes comes twice, and a wait with no work after it
    /// counts as `Cause::GpuBound`.
    pub fn blocked_time(&self) -> Vec<(SpanRef, Cause, Nanos)> {
        let (mut found, mut explained) = (Vec::new(), FixedBitSet::new());
        let mut add = |call: CallIndex, cause, time: Nanos| {
            let blocked = self
                .blocked(call)
                .map(|blocked| (self.trace.locate(blocked.call), cause, time.min(blocked.time.duration())));
            found.extend(blocked);
        };
        let taken = &self.episodes().taken;
        for &(call, cause) in taken.rows() {
            explained.grow_and_insert(call.index());
            add(call, cause, Nanos::MAX);
        }
        for cause in Cause::all() {
            cause.diagnosis().instances(self, cause, &mut |instance| {
                if instance.operation.is_none() && !taken.has(instance.call) {
                    explained.grow_and_insert(instance.call.index());
                    add(instance.call, cause, instance.time);
                }
            });
        }
        for call in
            self.parts.iter().flat_map(|part| self.blocked_calls(part)).filter(|call| !explained.contains(call.index()))
        {
            add(call, if self.unexplained(call) > Nanos::ZERO { Cause::Unknown } else { Cause::GpuBound }, Nanos::MAX);
        }
        found.sort_by_key(|&(call, ..)| call);
        found
    }
}
