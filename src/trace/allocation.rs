//! The memory that calls got from CUDA, or gave back.

use serde::{Deserialize, Serialize};

use super::tables::{Reference, Row};
use super::{Bytes, CallId, Memory};

/// A call can have several, as one that loads a module does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub call: CallId,
    pub memory: Memory,
    pub bytes: Bytes,
    pub is_free: bool,
}

impl Row for Allocation {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Call(&mut self.call)].into_iter()
    }

    fn call(&self) -> Option<CallId> {
        Some(self.call)
    }
}
