//! The GPU waited while the host launched its work piece by piece. With the fix, the work is a CUDA graph: the launches
//! cost nothing, and nor does the framework's code between them. Syncs stay, and so does what other causes explain.

use foldhash::HashSet;

use super::{Case, Detail, Diagnosis, Finding, Instance, Library};
use crate::analysis::explain::CriticalPath;
use crate::execution::tolerances::{LONG_CALL, LONGEST_LATENCY, LONGEST_LAUNCH_GAP, LONGEST_WAKE};
use crate::execution::{Evidence, Meaning};
use crate::model::{CallIndex, Invocation, Rewrite, Task, ThreadIndex, WorkIndex};
use crate::trace::{Effect, Interval, Nanos};

/// Fewer launches than this are not worth a graph, whose own launch costs as much as several.
const FEWEST_LAUNCHES: usize = 8;

pub struct LaunchBound;

/// A steady call that gives the GPU work without waiting, and isn't already a graph's launch.
#[inline]
fn could_be_graphed(case: &Case, index: CallIndex) -> bool {
    let call = case.call(index);
    let is_capturable = match case.effect(index) {
        Effect::Launch => case.claim(index).is_none(),
        Effect::Copy(_) | Effect::Memset(_) => {
            case.trace.run.is_none() && case.claim(index).is_none() && case.why(index).is_none()
        }
        _ => false,
    };
    is_capturable && call.span.is_some() && !call.operations.is_empty() && !case.is_one_off(index)
}

/// The host's time before a call that is the framework's way to a launch, which a graph skips. A longer gap, or one
/// between steps, is the program's own work.
#[inline]
pub fn launch_gap(case: &Case, thread: ThreadIndex, call: CallIndex) -> Nanos {
    let Some(previous) = case.threads.previous_on(thread, call) else { return Nanos::ZERO };
    let (since, until) = (case.call(previous).time.end, case.call(call).time.start);
    if since >= until || case.library() == Library::Scenario || !could_be_graphed(case, call) {
        return Nanos::ZERO;
    }
    let gap = until - since - case.episodes().time_in(thread, Interval::new(since, until), |_| true);
    let is_in_framework = || case.library() != Library::Cuda && !case.steps.opens_a_step(call);
    if gap <= LONG_CALL || (gap <= LONGEST_LAUNCH_GAP && is_in_framework()) { gap } else { Nanos::ZERO }
}

impl Diagnosis for LaunchBound {
    fn instances_on_path(&self, case: &Case, path: &CriticalPath, found: &mut dyn FnMut(Instance)) {
        for thread in case.threads.all() {
            let steady = case.steady_calls(case.threads.thread(thread).part);
            let is_on_path = |&call: &CallIndex| case.call(call).span.is_some_and(|span| path.spans.contains(span));
            let launches = case.threads.calls(thread).filter(|call| steady.contains(&call.0)).filter(is_on_path);
            for call in launches.filter(|&call| could_be_graphed(case, call) && case.why(call).is_none()) {
                let time = case.call(call).time.duration() - case.loading.time(call) + launch_gap(case, thread, call);
                found(Instance::of_call(call, time, Evidence::Stated));
            }
        }
    }

    fn matters(&self, case: &Case, finding: &Finding) -> bool {
        finding.count >= FEWEST_LAUNCHES && finding.on_path >= case.steady_wall() / 100
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        finding.detail = Detail::Graph(super::capture::obstacles(case));
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(Graphed(case, stray_holes(&case))))
    }
}

/// A launch whose kernel's record is lost leaves a hole until the next sync. Where that is rare, and no call waited for
/// long, its length is the host's doing, and must not keep the graph from ending sooner.
fn stray_holes(case: &Case) -> HashSet<WorkIndex> {
    let has_any = case.meanings.iter().any(Meaning::is_hole);
    let all = (0..case.operations.len() as u32).map(WorkIndex).take_while(|_| has_any);
    let mut holes: HashSet<_> =
        all.filter(|&it| case.meaning(it).is_hole() && could_be_graphed(case, case.operation(it).call)).collect();
    for call in case.parts.iter().flat_map(|part| case.blocked_calls(part)).take_while(|_| has_any) {
        case.released_by(call)
            .filter(|_| case.call(call).time.duration() > LONGEST_WAKE)
            .inspect(|hole| _ = holes.remove(hole));
    }
    if holes.len() * 100 <= case.operations.len() { holes } else { HashSet::default() }
}

struct Graphed<'a>(Case<'a>, HashSet<WorkIndex>);

impl Rewrite for Graphed<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        let case = &self.0;
        if could_be_graphed(case, call) {
            invocation.before -=
                launch_gap(case, case.threads.of_call(call), call).min(invocation.before.max(Nanos::ZERO));
            invocation.own = invocation.own.min(case.loading.time(call));
            invocation.after = invocation.after.min(Nanos::ZERO);
        }
    }

    /// Work that waited only for its launch now finds itself queued.
    fn work(&self, work: WorkIndex, task: &mut Task) {
        let gap = self.0.waits.usual[self.0.part_of_work(work)].gap;
        if gap < task.latency && task.latency <= LONGEST_LATENCY && self.0.start(work).wait.is_none() {
            task.latency = gap;
        }
        if !self.1.is_empty() && self.1.contains(&work) {
            *task.work.time_mut() = gap;
        }
    }
}
