//! The program asked to wait for the GPU with more work still to launch: a sync, a loop of queries, or the read of a
//! value. With the fix, those are gone.

use super::blocking_copy::Purpose;
use super::{BlockingCopy, Case, Cause, Diagnosis, Instance};
use crate::execution::{Evidence, Execution};
use crate::model::{CallIndex, Invocation, Rewrite, Task, WorkIndex};
use crate::trace::{Mode, Nanos};

pub struct ExplicitSync;

/// The last sync is how a program learns that it is done, and one that waited for unrecorded work promises nothing.
pub(super) fn is_avoidable(execution: &Execution, sync: CallIndex) -> bool {
    execution.has_work_after(sync) && execution.unexplained(sync) == Nanos::ZERO
}

impl Diagnosis for ExplicitSync {
    fn claims(&self, execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> bool {
        match pair {
            Some(pair) => pair.purpose == Purpose::ReadsValue && is_avoidable(execution, pair.sync),
            None => execution.is_sync(call) && is_avoidable(execution, call),
        }
    }

    /// Reading a value costs a round trip even on an idle GPU, and blocks as soon as the host gets ahead.
    fn instances(&self, case: &Case, cause: Cause, found: &mut dyn FnMut(Instance)) {
        let read = |call| case.copy_completed_by(call).map(|_| Instance::of_call(call, Nanos::ZERO, Evidence::Stated));
        case.claimed(cause).filter_map(|call| case.claimed_wait(call).or_else(|| read(call))).for_each(found);
    }

    fn rewrite<'a>(&self, case: Case<'a>, one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(NoSyncs { case, one_off }))
    }
}

struct NoSyncs<'a> {
    case: Case<'a>,
    one_off: bool,
}

impl Rewrite for NoSyncs<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        match self.case.is_fixed(call, Cause::ExplicitSync, self.one_off) {
            true if self.case.is_sync(call) => invocation.remove(),
            // The read that an `.item()` makes goes with its sync.
            true => {
                invocation.call.set_mode(Mode::Async);
                invocation.make_brief(Nanos::ZERO);
            }
            false => {}
        }
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        if self.case.is_fixed(self.case.operation(work).call, Cause::ExplicitSync, self.one_off) {
            task.work = task.work.pinned();
        }
    }
}
