//! A stream sat idle while the host was inside launch calls. With the fix, that time is gone, as it is in a CUDA graph.

use super::{Case, Cause, Diagnosis, Finding, Instance};
use crate::analysis::explain::CriticalPath;
use crate::execution::Evidence;
use crate::execution::tolerances::LONGEST_LATENCY;
use crate::model::{CallIndex, Invocation, Rewrite, Task, WorkIndex};
use crate::trace::{Effect, Nanos};

/// Fewer launches than this are not worth a graph, whose own launch costs as much as several.
const FEWEST_LAUNCHES: usize = 8;

pub struct LaunchBound;

/// A steady launch that isn't already a graph's.
#[inline]
fn could_be_graphed(case: &Case, index: CallIndex) -> bool {
    let call = case.call(index);
    call.span.is_some()
        && case.effect(index) == Effect::Launch
        && !call.operations.is_empty()
        && !case.is_one_off(index)
}

impl Diagnosis for LaunchBound {
    fn instances_on_path(&self, case: &Case, path: &CriticalPath, found: &mut dyn FnMut(Instance)) {
        let is_on_path = |&call: &CallIndex| case.call(call).span.is_some_and(|span| path.spans.contains(span));
        let launches = (0..case.calls.len() as u32).map(CallIndex).filter(is_on_path);
        for call in launches.filter(|&call| could_be_graphed(case, call) && case.why(call).is_none()) {
            found(Instance::of_call(call, case.call(call).time.duration() - case.loading.time(call), Evidence::Stated));
        }
    }

    fn matters(&self, case: &Case, finding: &Finding, path: &CriticalPath) -> bool {
        finding.count >= FEWEST_LAUNCHES && path.time_of(Cause::LaunchBound) >= case.steady_wall() / 100
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(Graphed(case)))
    }
}

struct Graphed<'a>(Case<'a>);

impl Rewrite for Graphed<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        if could_be_graphed(&self.0, call) {
            invocation.own = invocation.own.min(self.0.loading.time(call));
            invocation.after = invocation.after.min(Nanos::ZERO);
        }
    }

    /// Work that waited only for its launch now finds itself queued.
    fn work(&self, work: WorkIndex, task: &mut Task) {
        let gap = self.0.waits.usual[self.0.part_of_work(work)].gap;
        if gap < task.latency && task.latency <= LONGEST_LATENCY && self.0.start(work).wait.is_none() {
            task.latency = gap;
        }
    }
}
