//! Code was loaded, mostly in a kernel's first launch. With the fix, that happens before the run.

use super::{Case, Cause, Diagnosis, Instance};
use crate::execution::Why;
use crate::model::{CallIndex, Invocation, Rewrite};
use crate::trace::Nanos;

pub struct ModuleLoad;

impl Diagnosis for ModuleLoad {
    fn instances(&self, case: &Case, _: Cause, found: &mut dyn FnMut(Instance)) {
        for waited in case.blocked_by(Why::ModuleLoad) {
            found(Instance { time: waited.time.max(case.loading.time(waited.call)), ..waited });
        }
        for call in case.loading.calls().filter(|&call| case.why(call).is_none()) {
            case.loading
                .of_call(call)
                .into_iter()
                .for_each(|(time, evidence)| found(Instance::of_call(call, time, evidence)));
        }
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
}
