//! Whether a step could be captured as one CUDA graph.

use super::{Case, Cause};
use crate::analysis::explain::{HostCode, Origin, Origins};
use crate::model::CallIndex;
use crate::trace::{Effect, Nanos};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Obstacles {
    /// Without steps, nothing is known of what one graph would hold.
    pub has_steps: bool,
    /// The calls between a step's launches that a capture refuses: syncs, frees, and copies that wait. Most first.
    pub calls: Vec<Origin>,
    /// The steps differ in their kernels or in their sizes, and a graph always replays the same.
    pub steps_differ: bool,
}

pub fn obstacles(case: &Case) -> Obstacles {
    let host_code = HostCode::new(case.trace, &case.damage, case.stacks);
    let (mut origins, mut found) = (Origins::new(&host_code), Obstacles::default());
    for part in &case.parts {
        let steps = case.steps.steady_of(part.process).iter().filter(|step| part.time.encloses(step.host));
        let (mut first_work, mut count, mut unlike) = (None::<&[_]>, 0, 0);
        let mut from = part.calls.start;
        for step in steps {
            from = case.call_soon_after(part, from, step.host.start);
            let own = (from..case.call_soon_after(part, from, step.host.end)).map(CallIndex);
            // What comes before the first kernel or after the last can stay outside the graph.
            let mut kernels =
                own.filter(|&call| case.effect(call) == Effect::Launch && !case.call(call).operations.is_empty());
            let Some((first, last)) = kernels.next().zip(kernels.next_back()) else { continue };
            for call in (first.0..last.0).map(CallIndex).filter(|&call| is_refused(case, call)) {
                origins.add(case.call(call), 1, Nanos(1));
            }
            let work =
                &case.operations[case.call(first).operations.start as usize..case.call(last).operations.end as usize];
            let usual = *first_work.get_or_insert(work);
            let is_alike = usual.len() == work.len() && usual.iter().zip(work).all(|(a, b)| a.label == b.label);
            (count, unlike) = (count + 1, unlike + usize::from(!is_alike));
        }
        (found.has_steps, found.steps_differ) =
            (found.has_steps || count > 0, found.steps_differ || unlike * 4 > count);
    }
    Obstacles { calls: origins.finish(), ..found }
}

/// A copy and the sync that completes it count as that sync.
fn is_refused(case: &Case, call: CallIndex) -> bool {
    let is_copy_that_waits =
        matches!(case.claim(call), Some(Cause::PageableCopy | Cause::SyncCopy)) && case.blocking_copy(call).is_none();
    case.is_sync(call) || case.effect(call) == Effect::Free || is_copy_that_waits
}
