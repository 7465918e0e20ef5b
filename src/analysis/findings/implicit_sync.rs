//! A call waited for the GPU although that isn't its purpose: a free, a cuBLAS result, a copy between host buffers, a
//! launch under `CUDA_LAUNCH_BLOCKING`, or any call that another thread's free locked out.
//!
//! With the fix they don't wait. Where several frees did, the memory is reused, so the loop's frees and allocations go.

use std::ops::Range;

use super::{BlockingCopy, Case, Cause, Diagnosis};
use crate::execution::{Execution, Why};
use crate::model::{Call, CallIndex, Invocation, Reason, Rewrite, Task, WorkIndex};
use crate::trace::{Effect, Mode, Nanos};

/// A free or an allocation that takes longer is setting up a context or a library, which a pool wouldn't spare.
const LONGEST_ALLOCATION: Nanos = Nanos::millis(50);

pub struct ImplicitSync;

impl Diagnosis for ImplicitSync {
    fn claims(&self, execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> bool {
        let why = execution.why(call);
        let waits_unasked = execution.effect(call) == Effect::Free
            || matches!(why, Some(Why::Rule(Reason::LaunchBlocking | Reason::ResultToHost | Reason::HostToHostCopy)));
        // The last wait is how a program learns that it is done.
        pair.is_none() && (why == Some(Why::FreeLock) || (waits_unasked && execution.has_work_after(call)))
    }

    fn rewrite<'a>(&self, case: Case<'a>, one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        let pooled = |(index, part)| {
            let is_free = |&call: &CallIndex| {
                case.effect(call) == Effect::Free && case.is_fixed(call, Cause::ImplicitSync, one_off)
            };
            // One free that waited shows no reuse.
            let mut frees = case.blocked_calls(part).filter(is_free);
            frees.next().zip(frees.next()).map_or(0..0, |(first, _)| first.0..case.threads.last_launch(index).0)
        };
        Some(Box::new(DoNotWait { case, one_off, pooled: case.parts.iter().enumerate().map(pooled).collect() }))
    }
}

struct DoNotWait<'a> {
    case: Case<'a>,
    one_off: bool,
    /// By part: the calls among which a pool replaces frees and allocations.
    pooled: Vec<Range<u32>>,
}

impl Rewrite for DoNotWait<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        let is_fixed = self.case.is_fixed(call, Cause::ImplicitSync, self.one_off);
        let is_pooled = |invocation: &Invocation| {
            self.pooled[self.case.part_of(call)].contains(&call.0)
                && invocation.own + invocation.after < LONGEST_ALLOCATION
        };
        match (self.case.effect(call), is_fixed) {
            (Effect::Free, true) | (Effect::Allocate, _) if is_pooled(invocation) => invocation.remove(),
            (Effect::Free, true) => invocation.call = Call::Host,
            (_, true) => {
                invocation.call.set_mode(Mode::Async);
                invocation.make_brief(self.case.usual(call).launch);
            }
            (_, false) => {}
        }
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        let call = self.case.operation(work).call;
        if self.case.is_fixed(call, Cause::ImplicitSync, self.one_off)
            && self.case.why(call) == Some(Why::Rule(Reason::HostToHostCopy))
        {
            task.work = task.work.direct();
        }
    }
}
