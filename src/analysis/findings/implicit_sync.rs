//! A call waited for the GPU although that isn't its purpose: a free, a cuBLAS result, a copy between host buffers, a
//! launch under `CUDA_LAUNCH_BLOCKING`, or any call that another thread's free locked out.
//!
//! With the fix they don't wait. Frees of memory that the loop then gets again are `allocation`'s.

use super::{BlockingCopy, Case, Cause, Diagnosis, Finding};
use crate::execution::{Execution, Why};
use crate::model::{Call, CallIndex, Invocation, Reason, Rewrite, Task, WorkIndex};
use crate::trace::{Effect, Mode};

pub struct ImplicitSync;

impl Diagnosis for ImplicitSync {
    fn claims(&self, execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> bool {
        let why = execution.why(call);
        let waits_unasked = execution.effect(call) == Effect::Free
            || matches!(why, Some(Why::Rule(Reason::LaunchBlocking | Reason::ResultToHost | Reason::HostToHostCopy)));
        // The last wait is how a program learns that it is done.
        pair.is_none() && (why == Some(Why::FreeLock) || (waits_unasked && execution.has_work_after(call)))
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn rewrite<'a>(&self, case: Case<'a>, one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(DoNotWait { case, one_off }))
    }
}

struct DoNotWait<'a> {
    case: Case<'a>,
    one_off: bool,
}

impl Rewrite for DoNotWait<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        match self.case.effect(call) {
            _ if !self.case.is_fixed(call, Cause::ImplicitSync, self.one_off) => {}
            Effect::Free => invocation.call = Call::Host,
            _ => {
                invocation.call.set_mode(Mode::Async);
                invocation.make_brief(self.case.usual(call).launch);
            }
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
