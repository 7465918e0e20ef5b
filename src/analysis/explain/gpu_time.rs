//! What the GPU's time in the steady stretch went to.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::analysis::findings::Case;
use crate::analysis::sites::{KernelClass, SourcePlace, class_of, line_alone};
use crate::model::WorkIndex;
use crate::trace::Nanos;

/// Most time first. Operations that overlap each count in full.
#[derive(Debug, Clone, Default)]
pub struct GpuTime {
    pub total: Nanos,
    pub by_class: Vec<(KernelClass, Nanos)>,
    /// Work with no known place is left out.
    pub by_line: Vec<(SourcePlace, Nanos)>,
}

impl GpuTime {
    pub(super) fn of(case: Case) -> Self {
        let (trace, sites) = (case.trace, case.stacks.map(|stacks| &stacks.sites));
        let stack_of = |work: WorkIndex| sites?.stack_of(trace, trace.locate(case.operation(work).span));
        let mut by_label = vec![Nanos::ZERO; trace.labels.iter().len()];
        // Where labels name their sites, one operation stands for all that have its label and its call's.
        let (mut alike, mut by_stack) = (HashMap::default(), HashMap::<_, Nanos>::default());
        let operations = (0..case.parts.len()).flat_map(|part| case.steady_operations(part));
        for work in operations.filter(|&work| case.meaning(work).kind.is_gpu_operation()) {
            let operation = case.operation(work);
            by_label[operation.label.index()] += operation.time.duration();
            let stack = match sites {
                None => continue,
                Some(_) if trace.tables.sites.is_empty() => stack_of(work),
                Some(_) => {
                    *alike.entry([operation.label, case.call(operation.call).label]).or_insert_with(|| stack_of(work))
                }
            };
            *by_stack.entry(stack).or_default() += operation.time.duration();
        }
        let used = trace.labels.iter().zip(&by_label).filter(|(_, time)| **time > Nanos::ZERO);
        let lines = by_stack.into_iter().filter_map(|(stack, time)| Some((line_alone(sites?.place(stack?)?), time)));
        Self {
            total: by_label.iter().copied().sum(),
            by_class: added_up(used.map(|((label, _), &time)| (class_of(trace, label), time))),
            by_line: added_up(lines),
        }
    }
}

fn added_up<Key: Ord>(times: impl Iterator<Item = (Key, Nanos)>) -> Vec<(Key, Nanos)> {
    let mut totals = BTreeMap::<Key, Nanos>::new();
    times.for_each(|(key, time)| *totals.entry(key).or_default() += time);
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
    totals
}
