//! A plain copy waited for the legacy stream and every blocking one, and they for it. With the fix it is asynchronous,
//! on the stream of the work that uses it.

use super::blocking_copy::Purpose;
use super::explicit_sync::is_avoidable;
use super::{BlockingCopy, Case, Cause, Diagnosis, Finding, Instance, neighbours, pageable_copy};
use crate::execution::{Because, Execution, Sparse, Wait, Why};
use crate::model::{CallIndex, Invocation, Reason, Rewrite, Rule, StreamIndex, WorkIndex};
use crate::trace::{Direction, Mode};

pub struct SyncCopy;

pub(super) fn is_plain_and_holds(execution: &Execution, call: CallIndex) -> bool {
    execution.effect(call).mode() == Some(Mode::Plain) && execution.ordering.holds(call)
}

impl Diagnosis for SyncCopy {
    fn claims(&self, execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> bool {
        match pair {
            Some(pair) => pair.purpose == Purpose::Other && is_avoidable(execution, pair.sync),
            None => {
                is_plain_and_holds(execution, call)
                    && execution.why(call) != Some(Why::Rule(Reason::PageableCopy))
                    && execution.has_work_after(call)
            }
        }
    }

    /// A barrier around a plain copy is that copy's doing.
    fn explains_hold(&self, execution: &Execution, work: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Rule(Rule::LegacyBarrier)
            && [work, wait.on].into_iter().any(|side| is_plain_and_holds(execution, execution.operation(side).call))
    }

    /// The work that a copy holds up isn't counted again. A pageable one is this cause's only until its turn comes.
    fn instances(&self, case: &Case, cause: Cause, found: &mut dyn FnMut(Instance)) {
        for instance in case.blocked_claims(cause) {
            let start = case.call(instance.call).time.start;
            found(Instance {
                time: pageable_copy::turn_of(case, instance.call).map_or(instance.time, |turn| turn - start),
                ..instance
            });
        }
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn describe(&self, _: &Case, finding: &mut Finding) {
        finding.circumstances.stops_waiting = true;
    }

    fn rewrite<'a>(&self, case: Case<'a>, one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        let moves = neighbours::streams_for(case.execution, |call| case.is_fixed(call, Cause::SyncCopy, one_off));
        Some(Box::new(MakeAsync { case, one_off, moves }))
    }
}

struct MakeAsync<'a> {
    case: Case<'a>,
    one_off: bool,
    moves: Sparse<CallIndex, StreamIndex>,
}

impl Rewrite for MakeAsync<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        if !self.case.is_fixed(call, Cause::SyncCopy, self.one_off) {
            return;
        }
        if self.case.is_sync(call) {
            return invocation.remove();
        }
        invocation.call.set_mode(Mode::Async);
        if let Some((stream, &moved)) = invocation.call.stream_mut().zip(self.moves.get(call)) {
            *stream = moved;
        }
        // The thread still has to stage pageable memory.
        let stages = self.case.sole_work(call).is_some_and(|work| {
            work.is_pageable() && (!work.is_small() || work.way() == Some(Direction::DeviceToHost))
        });
        if !stages {
            invocation.make_brief(self.case.usual(call).launch);
        }
    }
}
