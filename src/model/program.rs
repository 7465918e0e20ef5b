//! What the host asks of CUDA, reduced to what decides order and time.
//!
//! A program is a trait, not a list, because a real one can have ten million calls. A trace's program is read from the
//! tables that describe it, and a rewritten one from the original, so neither is ever stored.

use smallvec::SmallVec;

use super::{Settings, Task, Work};
use crate::trace::{DeviceId, Effect, Mode, Nanos, StreamKind, index_type};

index_type!(CallIndex, StreamIndex, EventIndex, ThreadIndex, WorkIndex, GraphIndex);

/// The GPU's side of a program: what its calls refer to.
pub trait Workload {
    /// In the order they were created, which decides their hardware queues. Device ids count up from 0.
    fn streams(&self) -> &[Stream];

    fn settings(&self) -> Settings;

    fn task(&self, work: WorkIndex) -> Task;

    /// Each node comes after those that it follows.
    fn graph(&self, graph: GraphIndex) -> impl Iterator<Item = GraphNode>;

    fn stream(&self, stream: StreamIndex) -> &Stream {
        &self.streams()[stream.index()]
    }

    fn device_count(&self) -> usize {
        self.streams().iter().map(|stream| stream.device.0 as usize + 1).max().unwrap_or(0)
    }
}

pub trait Program: Workload {
    /// Each thread's first call, if it has any.
    fn first_calls(&self) -> impl Iterator<Item = Option<CallIndex>>;

    /// The threads that a call starts. The others start at time zero.
    fn spawned_threads(&self) -> impl Iterator<Item = ThreadIndex>;

    /// Where each group of threads ends, in order. Groups share no stream, device or event, so they can run in turn,
    /// which keeps few events pending. All start at time zero.
    fn group_ends(&self) -> impl Iterator<Item = ThreadIndex> {
        [ThreadIndex(self.first_calls().count() as u32)].into_iter()
    }

    /// The call that `thread` makes after `call`.
    fn next_call(&self, thread: ThreadIndex, call: CallIndex) -> Option<CallIndex>;

    fn invocation(&self, thread: ThreadIndex, call: CallIndex) -> Invocation;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stream {
    pub device: DeviceId,
    pub kind: StreamKind,
    /// Lower runs first.
    pub priority: i32,
}

/// A call and the host time around it. None of these times is waiting: the rules add that.
///
/// Measured times can be negative, where two clocks disagree. The thread then makes up for it out of its next ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Invocation {
    pub call: Call,
    /// Host code since the thread's last call.
    pub before: Nanos,
    /// Inside the call, until it submits its work or begins to wait.
    pub own: Nanos,
    /// Inside the call, from then or from the end of its wait until it returns.
    pub after: Nanos,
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
    /// A traced call that launched several operations. Unlike a CUDA graph, they are launched only this once.
    SubmitSeveral {
        stream: StreamIndex,
        graph: GraphIndex,
        mode: Mode,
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
    /// Waits for one operation, where a trace doesn't say through which event.
    Await {
        work: WorkIndex,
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
    /// `Malloc`, `MallocHost` or `HostRegister`.
    Allocate {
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
    /// Orders nothing and waits for nothing: host work, or a getter.
    Host,
}

impl Call {
    /// Its row in the table of the API.
    pub fn effect(self, workload: &impl Workload) -> Effect {
        match self {
            Self::Submit { work, mode, .. } => match workload.task(work).work {
                Work::Kernel(_) => Effect::Launch,
                Work::Copy(_) => Effect::Copy(mode),
                Work::Memset { .. } => Effect::Memset(mode),
                Work::HostFunction { .. } => Effect::HostFunction,
            },
            Self::GraphLaunch { .. } | Self::SubmitSeveral { .. } => Effect::GraphLaunch,
            Self::Mark { .. } => Effect::StreamOrderedMemory,
            Self::EventRecord { .. } => Effect::EventRecord,
            Self::StreamWaitEvent { .. } => Effect::StreamWaitEvent,
            Self::EventSynchronize { .. } | Self::Await { .. } => Effect::EventSync,
            Self::StreamSynchronize { .. } => Effect::StreamSync,
            Self::EventQuery { .. } | Self::StreamQuery { .. } => Effect::Query,
            Self::DeviceSynchronize { .. } => Effect::DeviceSync,
            Self::Allocate { .. } => Effect::Allocate,
            Self::Free { .. } => Effect::Free,
            Self::Spawn { .. } | Self::Join { .. } | Self::Host => Effect::Other,
        }
    }

    #[inline]
    pub fn stream(mut self) -> Option<StreamIndex> {
        self.stream_mut().copied()
    }

    #[inline]
    pub fn stream_mut(&mut self) -> Option<&mut StreamIndex> {
        match self {
            Self::Submit { stream, .. }
            | Self::GraphLaunch { stream, .. }
            | Self::SubmitSeveral { stream, .. }
            | Self::Mark { stream }
            | Self::EventRecord { stream, .. }
            | Self::StreamWaitEvent { stream, .. }
            | Self::StreamSynchronize { stream }
            | Self::StreamQuery { stream } => Some(stream),
            _ => None,
        }
    }

    /// The device that it names, or whose stream it names.
    pub fn device(self, workload: &impl Workload) -> Option<DeviceId> {
        match self {
            Self::DeviceSynchronize { device } | Self::Allocate { device } | Self::Free { device } => Some(device),
            _ => self.stream().map(|stream| workload.stream(stream).device),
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

    /// Changes the form in which it submits its work, if it submits any.
    pub fn set_mode(&mut self, to: Mode) {
        if let Self::Submit { mode, .. } | Self::SubmitSeveral { mode, .. } = self {
            *mode = to;
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GraphNode {
    pub work: WorkIndex,
    /// Earlier nodes of the same graph that must end first.
    pub after: SmallVec<[u32; 4]>,
}
