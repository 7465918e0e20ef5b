//! An operation waited behind another stream's in the hardware queue that they share. With the fix there are as many
//! queues as CUDA allows.

use super::{Case, Cause, Diagnosis};
use crate::execution::{Because, Execution, Shared, Wait};
use crate::model::{Rewrite, Settings, Task, WorkIndex};

pub struct SharedHardwareQueue;

impl Diagnosis for SharedHardwareQueue {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Shared(Shared::HardwareQueue)
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(MoreQueues(case)))
    }
}

struct MoreQueues<'a>(Case<'a>);

impl Rewrite for MoreQueues<'_> {
    fn work(&self, work: WorkIndex, task: &mut Task) {
        if self.0.cause_of_hold(work) == Some(Cause::SharedHardwareQueue) {
            self.0.release(work, task);
        }
    }

    fn settings(&self, settings: &mut Settings) {
        settings.hardware_queues = Some(Settings::MOST_HARDWARE_QUEUES);
    }
}
