//! An asynchronous copy shared a stream with work that it could have run beside. With the fix it has its own stream.

use super::aside::{self, SetAside};
use super::{Case, Cause, Diagnosis, Slowed};
use crate::execution::Execution;
use crate::model::Rewrite;
use crate::trace::{Memory, Trace};

/// Copies overlap with other pieces of the job, so there must be several.
const FEWEST_COPIES: usize = 4;

pub struct SerialCopy;

impl Diagnosis for SerialCopy {
    fn slowed(&self, _: &Trace, execution: &Execution, part: usize) -> Vec<Slowed> {
        let found =
            aside::in_line(execution, part, |work| work.host_memory == Some(Memory::Pinned) && !work.is_small());
        if found.len() >= FEWEST_COPIES { found } else { Vec::new() }
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(SetAside::of(case, Cause::SerialCopy)))
    }
}
