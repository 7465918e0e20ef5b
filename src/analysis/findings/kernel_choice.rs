//! Much of the GPU's time went to kernels that are known to be slow choices. A switch mends each, so nothing is replayed.

use foldhash::HashMap;

use super::{Case, Detail, Diagnosis, Finding, Slowed};
use crate::execution::{Evidence, Execution, Role};
use crate::trace::{Kind, Trace};

pub struct KernelChoice;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlowChoice {
    Fp32WithoutTensorCores,
    MisalignedSizes,
}

fn choice_of(name: &str) -> Option<SlowChoice> {
    let known = [
        (Role::Fp32WithoutTensorCores, SlowChoice::Fp32WithoutTensorCores),
        (Role::MisalignedProduct, SlowChoice::MisalignedSizes),
    ];
    known.into_iter().find(|(role, _)| role.fits(name)).map(|(_, choice)| choice)
}

impl Diagnosis for KernelChoice {
    fn slowed(&self, trace: &Trace, execution: &Execution, part: usize) -> Vec<Slowed> {
        let mut known = HashMap::default();
        let labels = trace.labels.iter().map(|(_, label)| {
            label.kind == Kind::Kernel
                && *known.entry(label.name).or_insert_with(|| choice_of(trace.labels.name(label.name)).is_some())
        });
        let is_slow: Vec<bool> = labels.collect();
        let has_any = is_slow.contains(&true);
        let operations = execution.steady_operations(part).take_while(|_| has_any);
        let slow = operations.filter(|&work| is_slow[execution.operation(work).label.index()]);
        slow.map(|work| Slowed { work, time: execution.operation(work).time.duration(), evidence: Evidence::Stated })
            .collect()
    }

    /// Faster kernels help only where the GPU is what the run waits for.
    fn matters(&self, case: &Case, finding: &Finding) -> bool {
        finding.on_path >= case.steady_wall() / 10
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let name = finding.longest.map(|span| case.trace.name(&case.trace.span(case.trace.locate(span))));
        finding.detail = name.and_then(choice_of).map_or(Detail::None, Detail::Choice);
    }
}
