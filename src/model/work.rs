//! What runs on a GPU, and what it needs in order to run.

use super::WorkIndex;
use crate::trace::{Bytes, DeviceId, Direction, Kind, Label, Memory, Nanos, Shape, Transfer};

/// One operation as a program submits it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Task {
    pub work: Work,
    pub occupancy: Occupancy,
    /// From its turn to its start, beyond the machine's usual latencies. It occupies nothing meanwhile.
    pub latency: Nanos,
    /// Work on other streams that must end first, where a trace shows the order and not the event behind it.
    pub follows: [Option<WorkIndex>; 2],
    /// Whether other work `follows` this, or a call awaits it. The engine keeps track of no other work by its index.
    pub is_followed: bool,
}

impl Task {
    pub fn modelled(work: Work) -> Self {
        Self { work, occupancy: Occupancy::Modelled, latency: Nanos::ZERO, follows: [None; 2], is_followed: false }
    }
}

/// What an operation keeps from other streams while it runs.
///
/// A measured duration already includes staging and every wave of blocks, so measured work occupies one thing for the
/// whole of its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occupancy {
    /// The engine works it out from the blocks or the bytes, and the device's profile.
    Modelled,
    Nothing,
    CopyEngine,
    Multiprocessors(Share),
    /// Nothing, but its time counts only from when every kernel of this collective has started.
    Meeting(MeetingIndex),
}

/// A position in `Machine::meeting_sizes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MeetingIndex(pub u32);

/// How much of a device a measured kernel fills.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// In parts of [`Share::WHOLE`], at least one.
    pub parts: u16,
    /// How many times over it fills them, at least once.
    pub waves: u8,
}

impl Share {
    pub const WHOLE: u16 = 256;
}

/// Times are for an otherwise idle device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Kernel(Kernel),
    Copy(Copy),
    Memset { memory: Memory, bytes: Bytes, time: Nanos },
    HostFunction { time: Nanos },
}

impl Work {
    /// An operation of a trace, with no duration yet. Host memory of unknown kind counts as pinned, which blames nothing.
    pub fn of_label(label: &Label) -> Self {
        let time = Nanos::ZERO;
        match (label.kind, label.shape) {
            (Kind::Copy, shape) => {
                let Transfer { direction, bytes, from, to, .. } =
                    if let Shape::Copy(transfer) = shape { transfer } else { Transfer::default() };
                let side = |on_host: bool, memory| match (on_host, memory) {
                    (true, Memory::Pageable) => Memory::Pageable,
                    (true, _) => Memory::Pinned,
                    (false, _) => Memory::Device,
                };
                Self::Copy(Copy {
                    from: side(matches!(direction, Direction::HostToDevice | Direction::HostToHost), from),
                    to: side(matches!(direction, Direction::DeviceToHost | Direction::HostToHost), to),
                    peer: None,
                    bytes: bytes.unwrap_or(Bytes(0)),
                    transfer: time,
                    staging: time,
                })
            }
            (Kind::Memset, Shape::Memset { bytes, memory }) => {
                Self::Memset { memory, bytes: bytes.unwrap_or(Bytes(0)), time }
            }
            (Kind::HostFunction, _) => Self::HostFunction { time },
            _ => Self::Kernel(Kernel { blocks: 1, threads: 1, block_time: time }),
        }
    }

    /// The same work on pinned memory, where it used pageable memory.
    pub fn pinned(mut self) -> Self {
        if let Self::Copy(Copy { from, to, staging, .. }) = &mut self {
            *staging = Nanos::ZERO;
            [from, to].into_iter().filter(|end| **end == Memory::Pageable).for_each(|end| *end = Memory::Pinned);
        }
        self
    }

    /// How long it runs: one block of a kernel, or a copy on its engine.
    #[inline]
    pub fn time(mut self) -> Nanos {
        *self.time_mut()
    }

    #[inline]
    pub fn time_mut(&mut self) -> &mut Nanos {
        match self {
            Self::Kernel(Kernel { block_time: time, .. })
            | Self::Copy(Copy { transfer: time, .. })
            | Self::Memset { time, .. }
            | Self::HostFunction { time } => time,
        }
    }

    pub fn resource(&self) -> Option<Resource> {
        match *self {
            Self::Kernel(_) => Some(Resource::Multiprocessors),
            Self::Copy(copy) => Resource::of_copy(copy.direction()),
            Self::Memset { memory, .. } => Some(Resource::of_memset(memory)),
            Self::HostFunction { .. } => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub blocks: u64,
    pub threads: u32,
    /// How long each block runs.
    pub block_time: Nanos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Copy {
    pub from: Memory,
    pub to: Memory,
    /// The other device of a copy between two.
    pub peer: Option<DeviceId>,
    pub bytes: Bytes,
    /// Time on the engine that moves the bytes.
    pub transfer: Nanos,
    /// Time that the calling thread spends between pageable memory and the driver's pinned buffers.
    pub staging: Nanos,
}

impl Copy {
    pub fn direction(&self) -> Direction {
        Direction::between(self.from, self.to, self.peer.is_some())
    }

    pub fn is_staged(&self) -> bool {
        is_staged(self.from, self.to)
    }
}

/// Whether a copy goes through the driver's pinned buffers.
pub fn is_staged(from: Memory, to: Memory) -> bool {
    [from, to].contains(&Memory::Pageable) && Direction::between(from, to, false) != Direction::HostToHost
}

/// What operations on one device compete for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Multiprocessors,
    UploadEngine,
    DownloadEngine,
}

impl Resource {
    /// A copy inside a device is a kernel of the driver's, and waits for room like any other.
    pub fn of_copy(direction: Direction) -> Option<Self> {
        match direction {
            Direction::HostToDevice => Some(Self::UploadEngine),
            Direction::DeviceToHost | Direction::PeerToPeer => Some(Self::DownloadEngine),
            Direction::DeviceToDevice | Direction::Unknown => Some(Self::Multiprocessors),
            Direction::HostToHost => None,
        }
    }

    pub fn of_memset(memory: Memory) -> Self {
        if memory == Memory::Pinned { Self::DownloadEngine } else { Self::Multiprocessors }
    }
}
