//! One process's calls and GPU operations over one stretch of time, joined, with what each waited for.
//!
//! Calls are in order of their start, and operations in the order of their calls. Every operation has a call: one
//! whose launch wasn't recorded gets a stand-in with no span.

use std::ops::Range;

use super::Cause;
use crate::analysis::blocking::{Evidence, Why};
use crate::model::{self, Rule, StreamIndex, Work};
use crate::trace::{
    Action, Bytes, Correlation, DeviceId, Direction, Interval, Kind, Label, LabelId, Memory, Nanos, ProcessId, Shape,
    SpanRef, StreamId, Trace,
};

/// A position in `Part::calls`.
pub type CallAt = u32;
/// A position in `Part::operations`.
pub type OperationAt = u32;

/// A sync that returns later than this after the last recorded work waited for something that the trace lacks.
pub const LONGEST_WAKE: Nanos = Nanos::micros(200);
/// An operation that starts later than this after it could have was held by something.
pub const LONGEST_LATENCY: Nanos = Nanos::micros(30);

#[derive(Debug, Clone, Default)]
pub struct Part {
    pub process: ProcessId,
    pub window: Interval,
    /// The end of the last span on any of its threads.
    pub host_end: Nanos,
    pub streams: Vec<Stream>,
    /// By the dense ids that `Stream::model` uses.
    pub devices: Vec<DeviceId>,
    pub calls: Vec<HostCall>,
    pub operations: Vec<Operation>,
    /// Threads that take turns, as PyTorch's forward and backward threads do, form one chain.
    pub chains: u32,
    /// The source says where threads start and are joined. Then each is a chain, and the run waits for all of them.
    pub knows_threads: bool,
    /// The last call on a chain that gives the GPU work. What the host does after that follows it.
    pub closing: CallAt,
    /// Only scenarios say when the host works.
    pub last_host_work: CallAt,
    pub pace: Pace,
    /// What was added to GPU times so that work doesn't start before its launch.
    pub skew: Nanos,
}

/// What the trace shows of its machine.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    /// A launch's usual time on the host.
    pub call: Nanos,
    /// From a queued operation's turn to its start.
    pub gap: Nanos,
    /// How much longer than `gap` a start takes after a launch on an idle stream.
    pub submit: Nanos,
    /// The share of its rate that a copy keeps while another runs the other way.
    pub duplex: f64,
    pub deepest_queue: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Stream {
    pub id: StreamId,
    pub model: model::Stream,
    /// The source doesn't say what kind of stream it is.
    pub kind_is_guessed: bool,
}

/// What a call asks of the ordering rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Nothing,
    Submit(StreamIndex),
    Record(StreamIndex),
    /// The `CallAt` is the event's record.
    WaitEvent(StreamIndex, CallAt),
    /// The `CallAt` is the event's record or, where that is unknown, the launch that it followed.
    SyncEvent(CallAt),
    SyncStream(StreamIndex),
    SyncDevice(DeviceId),
    Free(DeviceId),
    /// The `CallAt` is the first call of the thread that starts.
    Spawn(CallAt),
    /// The `CallAt` is the last call of the thread that is joined.
    Join(CallAt),
}

#[derive(Debug, Clone)]
pub struct HostCall {
    pub span: Option<SpanRef>,
    pub label: LabelId,
    pub correlation: Option<Correlation>,
    pub time: Interval,
    pub action: Action,
    pub chain: u32,
    pub operations: Range<OperationAt>,
    pub order: Order,
    /// What `order` waits for was worked out from timings.
    pub order_is_guessed: bool,
    /// Whether submitting its work holds the host until that has ended.
    pub holds: bool,
    /// A launch on another stream that its work likely follows through an event.
    pub follows: Option<CallAt>,
    /// A launch whose work had what its own needed. Replays keep the two in that order.
    pub behind: Option<CallAt>,
    /// For a scenario's read or write of host memory: the copy that had to end first. No fix may overtake it.
    pub needs_copy: Option<CallAt>,
    /// Stream waits so far whose event the source doesn't identify.
    pub loose_waits: u32,
    pub blocked: Option<(Why, Evidence)>,
    pub blocked_for: Nanos,
    /// When it handed over its work or began to wait.
    pub issue: Nanos,
    /// When the wait was over; `issue` if there was none.
    pub resume: Nanos,
    pub released_by: Option<OperationAt>,
    /// The habit that it is an instance of, whether or not it blocked this time.
    pub habit: Option<Cause>,
    /// A sync that only completes the copy before it, as in PyTorch's `.cuda()`.
    pub completes_copy: bool,
    /// Time spent loading code, in the call or since the last one.
    pub loading: Nanos,
    pub loading_evidence: Evidence,
    /// The habit is met only before the steady steps.
    pub one_off: bool,
}

impl HostCall {
    pub fn new(span: Option<SpanRef>, label: LabelId, time: Interval, action: Action) -> Self {
        Self {
            span,
            label,
            correlation: None,
            time,
            action,
            chain: 0,
            operations: 0..0,
            order: Order::Nothing,
            order_is_guessed: false,
            holds: false,
            follows: None,
            behind: None,
            needs_copy: None,
            loose_waits: 0,
            blocked: None,
            blocked_for: Nanos::ZERO,
            issue: time.end,
            resume: time.end,
            released_by: None,
            habit: None,
            completes_copy: false,
            loading: Nanos::ZERO,
            loading_evidence: Evidence::Seen,
            one_off: false,
        }
    }

    pub fn is_sync(&self) -> bool {
        self.action.is_sync() || self.is_polling()
    }

    /// A run of queries that went on until some work had ended.
    pub fn is_polling(&self) -> bool {
        self.action == Action::Query && self.blocked.is_some()
    }

    pub fn is_launch(&self) -> bool {
        matches!(self.action, Action::Launch | Action::GraphLaunch) && self.span.is_some()
    }

    /// A steady launch that isn't already a graph's.
    pub fn could_be_graphed(&self) -> bool {
        self.is_launch() && self.action != Action::GraphLaunch && !self.operations.is_empty() && !self.one_off
    }

    pub fn found_queue_full(&self) -> bool {
        matches!(self.blocked, Some((Why::QueueFull, _)))
    }

    pub fn was_locked_out(&self) -> bool {
        matches!(self.blocked, Some((Why::FreeLock, _)))
    }

    /// The part of a sync that no recorded work accounts for, if that is more than waking up takes.
    pub fn unexplained(&self) -> Nanos {
        let rest = self.time.end - self.resume;
        if self.is_sync() && rest > LONGEST_WAKE.max((self.resume - self.time.start) / 4) { rest } else { Nanos::ZERO }
    }
}

/// The last thing that an operation waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Launch,
    Rule(OperationAt, Rule, Evidence),
    /// That operation had the multiprocessors, the copy engine or the hardware queue.
    Resource(OperationAt, Cause),
}

impl Wait {
    pub fn on(self) -> Option<OperationAt> {
        match self {
            Self::Launch => None,
            Self::Rule(operation, ..) | Self::Resource(operation, _) => Some(operation),
        }
    }
}

/// What an operation shares with others in a replay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Nothing,
    CopyEngine(Direction),
    Multiprocessors { blocks: u32, threads: u16, waves: u16 },
}

#[derive(Debug, Clone)]
pub struct Operation {
    pub span: SpanRef,
    pub label: LabelId,
    pub time: Interval,
    pub call: CallAt,
    pub stream: StreamIndex,
    pub wait: Wait,
    /// When `wait` was over. What is left until the start is latency, or unexplained.
    pub ready: Nanos,
    /// How much of the wait was down to a barrier of the legacy stream, or to a shared resource.
    pub held_for: Nanos,
    pub room: Room,
    /// For a copy, how long another ran the other way.
    pub duplex_time: Nanos,
}

impl Operation {
    /// The delay before its start that nothing in the trace accounts for.
    pub fn unexplained(&self) -> Nanos {
        Some(self.time.start - self.ready).filter(|&delay| delay > LONGEST_LATENCY).unwrap_or_default()
    }
}

/// What is known of every operation with one label.
#[derive(Debug, Clone, Copy)]
pub struct Traits {
    pub work: Work,
    pub is_kernel: bool,
    /// It stands for work that the trace lacks.
    pub is_unrecorded: bool,
    /// It stands for work that a selection left out.
    pub is_left_out: bool,
    /// Its kernels are unrecorded, but its start and end were measured.
    pub is_whole_graph: bool,
    pub is_peer_copy: bool,
    pub is_communication: bool,
    /// The source says so, where `work` only assumes it.
    pub is_known_pinned: bool,
}

impl Traits {
    /// By `LabelId`.
    pub fn of_labels(trace: &Trace) -> Vec<Self> {
        let traits = trace.labels.iter().map(|(_, label)| {
            let is_kernel = label.kind == Kind::Kernel;
            let name = trace.labels.name(label.name);
            let function = name.split(['<', '(']).next().unwrap_or(name);
            let libraries = ["nccl", "rccl", "nvshmem", "cross_device_reduce", "deep_ep::"];
            let is_communication = is_kernel && libraries.iter().any(|library| function.contains(library));
            let is_known_pinned =
                matches!(label.shape, Shape::Copy(copy) if [copy.from, copy.to].contains(&Memory::Pinned));
            let is_peer_copy = matches!(label.shape, Shape::Copy(copy) if copy.direction == Direction::PeerToPeer);
            Self {
                is_left_out: label.kind == Kind::Unrecorded && trace.meta.kept.is_some(),
                is_unrecorded: label.kind == Kind::Unrecorded,
                is_whole_graph: label.kind == Kind::Unrecorded && name == Label::WHOLE_GRAPH,
                is_peer_copy,
                work: Work::of_label(label, Nanos::ZERO),
                is_kernel,
                is_communication,
                is_known_pinned,
            }
        });
        traits.collect()
    }

    /// The direction of a copy between host and device.
    pub fn way(&self) -> Option<Direction> {
        let Work::Copy(copy) = self.work else { return None };
        Some(copy.direction()).filter(|way| matches!(way, Direction::HostToDevice | Direction::DeviceToHost))
    }

    pub fn is_pageable(&self) -> bool {
        self.way().is_some()
            && matches!(self.work, Work::Copy(copy) if [copy.from, copy.to].contains(&Memory::Pageable))
    }

    pub fn bytes(&self) -> Bytes {
        if let Work::Copy(copy) = self.work { copy.bytes } else { Bytes(0) }
    }
}

impl Part {
    pub fn call(&self, at: CallAt) -> &HostCall {
        &self.calls[at as usize]
    }

    pub fn operation(&self, at: OperationAt) -> &Operation {
        &self.operations[at as usize]
    }

    pub fn operations_of(&self, call: &HostCall) -> &[Operation] {
        &self.operations[call.operations.start as usize..call.operations.end as usize]
    }

    /// The call's work that ends last.
    pub fn last_of(&self, call: &HostCall) -> Option<OperationAt> {
        call.operations.clone().max_by_key(|&at| self.operation(at).time.end)
    }

    /// The traits of the call's work, if that is one operation.
    pub fn sole_work<'a>(&self, call: &HostCall, traits: &'a [Traits]) -> Option<&'a Traits> {
        let [only] = self.operations_of(call) else { return None };
        Some(&traits[only.label.index()])
    }

    pub fn device_of(&self, stream: StreamIndex) -> DeviceId {
        self.streams[stream.index()].model.device
    }

    /// Whether the program has more to do after the call. Host work after its last sync is taken to need that sync.
    pub fn has_work_after(&self, at: CallAt) -> bool {
        self.operations.last().is_some_and(|last| last.call > at)
            || (self.last_host_work > at && !self.call(at).is_sync())
    }

    pub fn end(&self) -> Nanos {
        self.operations.iter().map(|operation| operation.time.end).fold(self.host_end, Nanos::max)
    }
}
