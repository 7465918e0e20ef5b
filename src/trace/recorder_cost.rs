//! What the recorder measured of its own work in the program's threads.

use serde::{Deserialize, Serialize};

use super::tables::{Moment, Reference, Row};
use super::{Nanos, ThreadId};

/// Covers the time since the thread's row before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecorderCost {
    pub until: Moment,
    pub thread: ThreadId,
    pub reading_sites: Nanos,
    /// How many of PyTorch's operators went through the recorder's hooks.
    pub operators: u64,
}

impl Row for RecorderCost {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Moment(&mut self.until)].into_iter()
    }

    fn moment(&self) -> Option<Moment> {
        Some(self.until)
    }
}
