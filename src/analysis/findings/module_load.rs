//! Code was loaded, mostly in a kernel's first launch. The call may return at once, while the kernel waits for every
//! other stream. With the fix, loading happens before the run.

use super::{Case, Cause, Diagnosis, Finding, Instance};
use crate::execution::{Because, Execution, Shared, Wait, Why};
use crate::model::{CallIndex, Invocation, Rewrite, Task, WorkIndex};
use crate::trace::Nanos;

pub struct ModuleLoad;

impl Diagnosis for ModuleLoad {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Shared(Shared::Loading)
    }

    fn instances(&self, case: &Case, _: Cause, found: &mut dyn FnMut(Instance)) {
        for waited in case.blocked_by(Why::ModuleLoad) {
            found(Instance { time: waited.time.max(case.loading.time(waited.call)), ..waited });
        }
        case.holds(Cause::ModuleLoad).for_each(&mut *found);
        for call in case.loading.calls().filter(|&call| case.why(call).is_none() && !case.episodes().taken.has(call)) {
            case.loading
                .of_call(call)
                .into_iter()
                .for_each(|(time, evidence)| found(Instance::of_call(call, time, evidence)));
        }
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn is_one_off(&self, _: &Case, _: &Instance) -> bool {
        true
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(Preloaded(case)))
    }
}

struct Preloaded<'a>(Case<'a>);

impl Rewrite for Preloaded<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        invocation.own = (invocation.own - self.0.loading.time(call)).max(Nanos::ZERO);
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        if self.0.cause_of_hold(work) == Some(Cause::ModuleLoad) {
            self.0.release(work, task);
        }
    }
}
