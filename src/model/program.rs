//! What the host asks of CUDA, reduced to what decides order and time.

use std::ops::Range;

use super::Settings;
use crate::trace::{Bytes, DeviceId, Direction, Memory, Mode, Nanos, StreamKind};

/// Declares a typed position in a table.
macro_rules! index_type {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
pub(crate) use index_type;

index_type!(CallIndex, StreamIndex, EventIndex, ThreadIndex, WorkIndex, GraphIndex);

#[derive(Debug, Clone, Default)]
pub struct Program {
    /// In the order they were created, which decides their hardware queues.
    pub streams: Vec<Stream>,
    /// Calls may share an entry.
    pub works: Vec<Work>,
    /// The nodes of each CUDA graph.
    pub graphs: Vec<Vec<GraphNode>>,
    pub calls: Vec<TimedCall>,
    /// Each thread's stretch of `calls`. A thread that no call spawns starts at time zero.
    pub threads: Vec<Range<u32>>,
    pub settings: Settings,
}

impl Program {
    pub fn add_work(&mut self, work: Work) -> WorkIndex {
        self.works.push(work);
        WorkIndex(self.works.len() as u32 - 1)
    }

    pub fn call(&self, call: CallIndex) -> Call {
        self.calls[call.index()].call
    }

    pub fn work(&self, work: WorkIndex) -> &Work {
        &self.works[work.index()]
    }

    pub fn stream(&self, stream: StreamIndex) -> &Stream {
        &self.streams[stream.index()]
    }

    pub fn thread_of(&self, call: CallIndex) -> ThreadIndex {
        ThreadIndex(self.threads.partition_point(|calls| calls.end <= call.0) as u32)
    }

    /// Device ids index tables, so they count up from 0.
    pub fn device_count(&self) -> usize {
        self.streams.iter().map(|stream| stream.device.0 as usize + 1).max().unwrap_or(0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stream {
    pub device: DeviceId,
    pub kind: StreamKind,
    /// Lower runs first.
    pub priority: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimedCall {
    pub call: Call,
    /// The call's own time on the host, spent before its work is submitted and before any wait.
    pub host: Nanos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    /// A kernel launch, copy, memset or host function.
    Submit {
        stream: StreamIndex,
        work: WorkIndex,
        mode: Mode,
    },
    GraphLaunch {
        stream: StreamIndex,
        graph: GraphIndex,
    },
    /// Takes a place in the stream and does nothing there, as `MallocAsync` and `FreeAsync` do.
    Mark {
        stream: StreamIndex,
    },
    EventRecord {
        event: EventIndex,
        stream: StreamIndex,
    },
    StreamWaitEvent {
        event: EventIndex,
        stream: StreamIndex,
    },
    EventSynchronize {
        event: EventIndex,
    },
    StreamSynchronize {
        stream: StreamIndex,
    },
    /// Asks whether the matching sync would return at once.
    EventQuery {
        event: EventIndex,
    },
    StreamQuery {
        stream: StreamIndex,
    },
    DeviceSynchronize {
        device: DeviceId,
    },
    /// `Free`, `FreeHost` or `HostUnregister`.
    Free {
        device: DeviceId,
    },
    Spawn {
        thread: ThreadIndex,
    },
    Join {
        thread: ThreadIndex,
    },
    /// Orders nothing: host work, `Malloc`, a getter.
    Host,
}

impl Call {
    pub fn stream(self) -> Option<StreamIndex> {
        match self {
            Self::Submit { stream, .. }
            | Self::GraphLaunch { stream, .. }
            | Self::Mark { stream }
            | Self::EventRecord { stream, .. }
            | Self::StreamWaitEvent { stream, .. }
            | Self::StreamSynchronize { stream }
            | Self::StreamQuery { stream } => Some(stream),
            _ => None,
        }
    }

    pub fn event(self) -> Option<EventIndex> {
        match self {
            Self::EventRecord { event, .. }
            | Self::StreamWaitEvent { event, .. }
            | Self::EventSynchronize { event }
            | Self::EventQuery { event } => Some(event),
            _ => None,
        }
    }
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
    /// 0 for a kernel that is to take no room on the multiprocessors.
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GraphNode {
    pub work: WorkIndex,
    /// Earlier nodes of the same graph that must end first.
    pub after: Vec<u32>,
}
