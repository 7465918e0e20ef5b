//! An operation waited for multiprocessors that other streams' kernels had.

use super::Diagnosis;
use crate::execution::{Because, Execution, Shared, Wait};
use crate::model::WorkIndex;

pub struct DeviceFull;

impl Diagnosis for DeviceFull {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Shared(Shared::Multiprocessors)
    }
}
