//! A launch waited for room in its hardware queue. The host was far ahead of the GPU, so nothing was lost.

use super::{Case, Cause, Diagnosis, Finding, Instance};
use crate::execution::{Execution, Why};
use crate::model::CallIndex;

pub struct QueueFull;

impl Diagnosis for QueueFull {
    fn explains_call(&self, execution: &Execution, call: CallIndex, _: bool) -> bool {
        execution.why(call) == Some(Why::QueueFull)
    }

    fn instances(&self, case: &Case, _: Cause, found: &mut dyn FnMut(Instance)) {
        case.blocked_by(Why::QueueFull).for_each(found);
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn is_one_off(&self, _: &Case, _: &Instance) -> bool {
        false
    }
}
