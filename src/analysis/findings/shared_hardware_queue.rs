//! An operation waited behind another stream's in the hardware queue that they share. With the fix there are as many
//! queues as CUDA allows.

use super::{Case, Cause, Diagnosis, Finding, costs_a_hundredth};
use crate::analysis::explain::CriticalPath;
use crate::execution::{Because, Execution, Shared, Wait};
use crate::model::{Rewrite, Settings, Task, WorkIndex};

pub struct SharedHardwareQueue;

impl Diagnosis for SharedHardwareQueue {
    fn explains_hold(&self, _: &Execution, _: WorkIndex, wait: Wait) -> bool {
        wait.because == Because::Shared(Shared::HardwareQueue)
    }

    fn matters(&self, case: &Case, finding: &Finding, _: &CriticalPath) -> bool {
        costs_a_hundredth(case, finding)
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(MoreQueues(case)))
    }
}

struct MoreQueues<'a>(Case<'a>);

impl Rewrite for MoreQueues<'_> {
    fn work(&self, work: WorkIndex, task: &mut Task) {
        if self.0.cause_of_hold(work) == Some(Cause::SharedHardwareQueue) {
            let holder = self.0.start(work).wait.map(|wait| wait.on);
            task.follows.iter_mut().for_each(|followed| _ = followed.take_if(|followed| Some(*followed) == holder));
            task.latency = task.latency.min(self.0.usual(self.0.operation(work).call).gap);
        }
    }

    fn settings(&self, settings: &mut Settings) {
        settings.hardware_queues = Some(Settings::MOST_HARDWARE_QUEUES);
    }
}
