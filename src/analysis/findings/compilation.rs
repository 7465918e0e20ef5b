//! Code was compiled after the warm-up, mostly for inputs of a new shape. With the fix, that doesn't recur.

use foldhash::{HashMap, HashSet};

use super::{Case, Cause, Detail, Diagnosis, Episode, Finding, Host, IsTaken, Source};
use crate::execution::Role;
use crate::trace::Shape;

pub struct Compilation;

impl Diagnosis for Compilation {
    fn episodes(&self, host: &Host, _: IsTaken) -> Vec<Episode> {
        host.inside(Role::Compiler, |_, entry, _| Source::Inside(entry))
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        finding.detail = Detail::Recompiled { sizes_change: sizes_change(case) };
    }
}

/// Whether some kernel or copy keeps coming with new sizes, as far as grids and byte counts show.
fn sizes_change(case: &Case) -> bool {
    let mut sizes = HashMap::<_, HashSet<Shape>>::default();
    let operations = (0..case.parts.len()).flat_map(|part| case.steady_operations(part));
    let own = operations.map(|work| case.operation(work)).filter(|it| case.claim(it.call) != Some(Cause::Compilation));
    own.map(|operation| (case.call(operation.call).label, case.trace.labels.get(operation.label))).any(
        |(call, work)| {
            let seen = sizes.entry((case.trace.labels.get(call).site, work.name)).or_default();
            seen.insert(work.shape);
            seen.len() >= 3
        },
    )
}
