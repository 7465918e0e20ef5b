//! Which submissions hold the host, and until when. Measured on an H100; docs/blocking.md has the table.

use super::{NodeIndex, Occupancy, Settings, Task, Work};
use crate::trace::{Bytes, Direction, Memory, Mode};

/// How much of a stream's pageable uploads the driver takes in without waiting for that stream.
const STAGING_CAPACITY: Bytes = Bytes::mib(2);

/// What a call waits for before it returns. It blocks only if that is still pending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hold<Node = NodeIndex> {
    pub node: Node,
    pub release: Release,
    pub reason: Reason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The operation has ended.
    Ended,
    /// Its bytes are in the driver's pinned buffers. Those are few, so a large copy still waits for its stream.
    Staged,
    /// Everything ahead of the operation has ended, and then its bytes were staged. The last may still be in flight.
    StagedInTurn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    StreamSync,
    EventSync,
    DeviceSync,
    /// Freeing or unpinning memory waits for every stream.
    Free,
    /// A plain copy or memset that touches host memory.
    PlainCopy,
    PageableCopy,
    HostToHostCopy,
    ResultToHost,
    LaunchBlocking,
}

impl Work {
    /// Whether submitting this holds the host.
    #[inline]
    pub fn hold(&self, mode: Mode, settings: Settings) -> Option<(Release, Reason)> {
        match (self, mode) {
            (_, Mode::ReturnsResult) => Some((Release::Ended, Reason::ResultToHost)),
            (Work::Kernel(_), _) => settings.launch_blocking.then_some((Release::Ended, Reason::LaunchBlocking)),
            (Work::Memset { memory: Memory::Pinned, .. }, Mode::Plain) => Some((Release::Ended, Reason::PlainCopy)),
            (Work::Memset { .. } | Work::HostFunction { .. }, _) => None,
            (Work::Copy(copy), _) => match (copy.direction(), mode, copy.from, copy.to) {
                (Direction::DeviceToDevice | Direction::PeerToPeer, ..) => None,
                (Direction::HostToDevice, Mode::Plain, Memory::Pageable, _) => {
                    Some((Release::StagedInTurn, Reason::PlainCopy))
                }
                (_, Mode::Plain, ..) => Some((Release::Ended, Reason::PlainCopy)),
                (Direction::HostToHost, ..) => Some((Release::Ended, Reason::HostToHostCopy)),
                (_, _, Memory::Pageable, _) => Some((Release::Staged, Reason::PageableCopy)),
                (_, _, _, Memory::Pageable) => Some((Release::Ended, Reason::PageableCopy)),
                _ => None,
            },
        }
    }

    /// Work that takes as long, on memory that the GPU reaches directly, so that it holds no asynchronous call.
    pub fn direct(self) -> Self {
        match self.pinned() {
            pinned if pinned.hold(Mode::Async, Settings::default()).is_none() => pinned,
            _ => Self::Memset { memory: Memory::Device, bytes: Bytes(0), time: self.time() },
        }
    }
}

impl Task {
    /// The same for a task. A measured upload has no staging to simulate: one that fits the driver's buffers doesn't
    /// wait at all, and any other is held to its end.
    #[inline]
    pub fn hold(&self, mode: Mode, settings: Settings) -> Option<(Release, Reason)> {
        let (release, reason) = self.work.hold(mode, settings)?;
        match (self.occupancy, release, self.work) {
            (Occupancy::Modelled, ..) => Some((release, reason)),
            (_, Release::Staged, Work::Copy(copy)) if copy.bytes <= STAGING_CAPACITY => None,
            _ => Some((Release::Ended, reason)),
        }
    }
}
