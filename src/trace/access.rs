//! The host memory that a call touches, where the source tells. So far only scenarios do.

use serde::{Deserialize, Serialize};

use super::tables::{Reference, Row};
use super::{CallId, Direction, index_type};

index_type!(BufferId);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Use {
    Read,
    Write,
}

impl Use {
    /// What an upload or a download does to the memory on the host's side.
    pub fn by_copy(direction: Direction) -> Option<Self> {
        match direction {
            Direction::HostToDevice => Some(Self::Read),
            Direction::DeviceToHost => Some(Self::Write),
            _ => None,
        }
    }
}

/// By the host itself, or by the copy that the call submits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub call: CallId,
    pub buffer: BufferId,
    pub used: Use,
}

impl Row for Buffer {}

impl Row for Access {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Call(&mut self.call), Reference::Buffer(&mut self.buffer)].into_iter()
    }

    fn call(&self) -> Option<CallId> {
        Some(self.call)
    }
}
