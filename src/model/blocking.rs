//! Which submissions hold the host, and until when. Measured on an H100; docs/blocking.md has the table.

use super::{Call, OperationIndex, Program, Settings, Work};
use crate::trace::{DeviceId, Direction, Memory, Mode};

/// What a call waits for before it returns. It blocks only if that is still pending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hold {
    pub operation: OperationIndex,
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

/// Whether submitting `work` holds the host.
pub(super) fn hold_of(work: &Work, mode: Mode, settings: Settings) -> Option<(Release, Reason)> {
    match (work, mode) {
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

/// The device whose lock the call needs. A free holds that lock while it waits, so it stalls other threads too.
/// Copies and queries were measured to get by without it.
pub(super) fn needs_lock_of(program: &Program, call: Call) -> Option<DeviceId> {
    match call {
        Call::Submit { work, .. } if matches!(program.work(work), Work::Copy(_)) => None,
        Call::Submit { stream, .. } | Call::GraphLaunch { stream, .. } | Call::EventRecord { stream, .. } => {
            Some(program.stream(stream).device)
        }
        _ => None,
    }
}
