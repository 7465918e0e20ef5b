//! A copy waited for the copy engine, which another stream's copy had.

use super::Diagnosis;
use crate::execution::{Because, Execution, Shared, Wait};
use crate::model::WorkIndex;

pub struct CopyEngineBusy;

impl Diagnosis for CopyEngineBusy {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Shared(Shared::CopyEngine)
    }
}
