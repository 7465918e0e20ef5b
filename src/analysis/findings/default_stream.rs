//! Work on the legacy stream and on blocking streams waited for each other. With the fix, the legacy stream's work moves
//! to the stream of its neighbours.

use super::sync_copy::is_plain_and_holds;
use super::{Case, Cause, Diagnosis, Finding, Instance, neighbours};
use crate::execution::{Because, Execution, Sparse, Wait};
use crate::model::{CallIndex, Invocation, Rewrite, Rule, StreamIndex, WorkIndex};
use crate::trace::StreamKind;

pub struct DefaultStream;

impl Diagnosis for DefaultStream {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Rule(Rule::LegacyBarrier)
    }

    /// Of the two sides of a barrier, the one to change is on the legacy stream.
    fn instances(&self, case: &Case, cause: Cause, found: &mut dyn FnMut(Instance)) {
        for instance in case.holds(cause) {
            let held =
                instance.operation.filter(|&work| case.streams.kind(case.operation(work).stream) != StreamKind::Legacy);
            let barrier = held.and_then(|work| case.start(work).wait).map(|wait| case.operation(wait.on).call);
            found(Instance { call: barrier.unwrap_or(instance.call), ..instance });
        }
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        // A plain copy has no stream to choose.
        let is_moved = |call| case.claim(call) != Some(Cause::SyncCopy) && !is_plain_and_holds(&case, call);
        Some(Box::new(Move(neighbours::streams_for(&case, is_moved))))
    }
}

struct Move(Sparse<CallIndex, StreamIndex>);

impl Rewrite for Move {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        if let Some((&moved, stream)) = self.0.get(call).zip(invocation.call.stream_mut()) {
            *stream = moved;
        }
    }
}
