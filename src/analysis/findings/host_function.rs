//! A stream's work waited for a callback. With the fix, the callback runs on a stream of its own, beside that work.

use super::aside::{self, SetAside};
use super::{Case, Cause, Diagnosis, Slowed};
use crate::execution::Execution;
use crate::model::Rewrite;
use crate::trace::{Kind, Trace};

pub struct HostFunction;

impl Diagnosis for HostFunction {
    fn slowed(&self, _: &Trace, execution: &Execution, part: usize) -> Vec<Slowed> {
        aside::in_line(execution, part, |work| work.kind == Kind::HostFunction)
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(SetAside::of(case, Cause::HostFunction)))
    }
}
