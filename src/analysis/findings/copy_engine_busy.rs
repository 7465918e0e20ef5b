//! A copy waited for the copy engine, which another stream's copy had.

use super::{Case, Diagnosis, Finding, costs_a_hundredth};
use crate::analysis::explain::CriticalPath;
use crate::execution::{Because, Execution, Shared, Wait};
use crate::model::WorkIndex;

pub struct CopyEngineBusy;

impl Diagnosis for CopyEngineBusy {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Shared(Shared::CopyEngine)
    }

    fn matters(&self, case: &Case, finding: &Finding, _: &CriticalPath) -> bool {
        costs_a_hundredth(case, finding)
    }
}
