//! What threads were seen doing now and then, and which forward operator each backward one belongs to.

use serde::{Deserialize, Serialize};

use super::tables::{Moment, Reference, Row};
use super::{Interval, Nanos, StackId, ThreadId};

/// A damaged file can state any length, and this keeps a sum of times in range.
const LONGEST_SAMPLE: Nanos = Nanos::seconds(365 * 24 * 3600);

/// A thread was found with one stack and in one state, once or several times running. It is taken to have stayed so for
/// `length`, which is an estimate: unlike a span, a sample has no measured start or end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub start: Moment,
    pub length: Nanos,
    pub thread: ThreadId,
    pub stack: Option<StackId>,
    pub state: ThreadState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ThreadState {
    Unknown,
    Running,
    Asleep,
    WaitingForInterpreterLock,
    CollectingGarbage,
}

impl Sample {
    pub fn time(&self) -> Interval {
        Interval::new(self.start.time, self.start.time + self.length.clamp(Nanos::ZERO, LONGEST_SAMPLE))
    }
}

impl Row for Sample {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Moment(&mut self.start)].into_iter().chain(self.stack.as_mut().map(Reference::Stack))
    }

    fn moment(&self) -> Option<Moment> {
        Some(self.start)
    }
}

/// The operator that starts at `backward` computes the gradient of the one that starts at `forward`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub backward: Moment,
    pub backward_thread: ThreadId,
    pub forward: Moment,
    pub forward_thread: ThreadId,
}

impl Row for Link {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [&mut self.backward, &mut self.forward].map(Reference::Moment).into_iter()
    }

    fn moment(&self) -> Option<Moment> {
        Some(self.backward)
    }
}
