//! The operation graph, and the ordering rules that build it one call at a time.
//!
//! Edges only point back, so an operation's index is a topological order. Edges that others imply are left out:
//! a barrier takes only the streams used since the last one, which keeps the graph linear in the number of calls.

use std::ops::Range;

use super::blocking::hold_of;
use super::program::index_type;
use super::{Call, CallIndex, Copy, EventIndex, GraphNode, Hold, Program, Reason, Release, StreamIndex};
use super::{Work, WorkIndex};
use crate::trace::{DeviceId, Mode, StreamKind};

index_type!(OperationIndex);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Work(WorkIndex),
    /// An entry in a stream that takes no time: an event record, an event wait, the edge of a CUDA graph.
    Marker,
    /// In no stream. It ends when all that it follows has, which gives a sync one thing to wait for.
    Join,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operation {
    pub call: CallIndex,
    /// `None` for a join.
    pub stream: Option<StreamIndex>,
    pub role: Role,
    edges_end: u32,
}

/// Why an operation can't start before another ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    StreamOrder,
    /// Between the legacy stream and a blocking stream, either way.
    LegacyBarrier,
    Event,
    /// Inside a CUDA graph, or between two launches of one.
    GraphOrder,
    /// A plain copy between devices is ordered against all work on both.
    PeerCopy,
    /// Into the join of a device sync or a free.
    DeviceWide,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub from: OperationIndex,
    pub rule: Rule,
}

#[derive(Debug, Clone, Copy, Default)]
struct StreamState {
    tail: Option<OperationIndex>,
    /// Whether the stream is in its device's `since_legacy` and `since_join` lists.
    since_legacy: bool,
    since_join: bool,
}

#[derive(Debug, Clone, Default)]
struct DeviceState {
    legacy_tail: Option<OperationIndex>,
    /// The last join of the legacy stream and the blocking ones, until the legacy stream's next entry follows it.
    legacy_join: Option<OperationIndex>,
    since_legacy: Vec<StreamIndex>,
    device_join: Option<OperationIndex>,
    since_join: Vec<StreamIndex>,
    peer_copy: Option<OperationIndex>,
}

#[derive(Debug, Clone)]
pub struct Graph {
    operations: Vec<Operation>,
    edges: Vec<Edge>,
    streams: Vec<StreamState>,
    devices: Vec<DeviceState>,
    records: Vec<Option<OperationIndex>>,
    /// Launches of one CUDA graph run in turn, whatever their streams.
    graph_launches: Vec<Option<OperationIndex>>,
}

impl Graph {
    pub fn new(program: &Program) -> Self {
        Self {
            operations: Vec::with_capacity(program.calls.len()),
            edges: Vec::with_capacity(program.calls.len()),
            streams: vec![StreamState::default(); program.streams.len()],
            devices: vec![DeviceState::default(); program.device_count()],
            records: Vec::new(),
            graph_launches: vec![None; program.graphs.len()],
        }
    }

    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    pub fn operation(&self, operation: OperationIndex) -> &Operation {
        &self.operations[operation.index()]
    }

    /// What must end before this operation starts.
    pub fn edges(&self, operation: OperationIndex) -> &[Edge] {
        let start = operation.index().checked_sub(1).map_or(0, |before| self.operations[before].edges_end);
        &self.edges[start as usize..self.operation(operation).edges_end as usize]
    }

    /// The operations added since there were `count`: those of the calls issued since.
    pub fn since(&self, count: usize) -> impl Iterator<Item = OperationIndex> + use<> {
        (count as u32..self.operations.len() as u32).map(OperationIndex)
    }

    /// The event's latest record.
    pub fn record_of(&self, event: EventIndex) -> Option<OperationIndex> {
        self.records.get(event.index()).copied().flatten()
    }

    /// Adds the call's operations after those of every call issued before it, and says what it waits for.
    /// For a query, the hold is that of the matching sync, and the caller must not wait on it.
    pub fn issue(&mut self, program: &Program, call: CallIndex) -> Option<Hold> {
        let until_ended = |reason| move |operation| Hold { operation, release: Release::Ended, reason };
        match program.call(call) {
            Call::Submit { stream, work, mode } => {
                let operation = match (program.work(work), mode) {
                    (Work::Copy(Copy { peer: Some(peer), .. }), Mode::Plain) => {
                        self.plain_peer_copy(program, call, stream, work, *peer)
                    }
                    _ => self.enqueue(program, call, stream, Role::Work(work)),
                };
                let (release, reason) = hold_of(program.work(work), mode, program.settings)?;
                Some(Hold { operation, release, reason })
            }
            Call::GraphLaunch { stream, graph } => {
                self.follow(self.graph_launches[graph.index()], Rule::GraphOrder);
                let last = self.launch_graph(program, call, stream, &program.graphs[graph.index()]);
                self.graph_launches[graph.index()] = Some(last);
                program.settings.launch_blocking.then_some(last).map(until_ended(Reason::LaunchBlocking))
            }
            Call::Mark { stream } => {
                self.enqueue(program, call, stream, Role::Marker);
                None
            }
            Call::EventRecord { event, stream } => {
                if self.records.len() <= event.index() {
                    self.records.resize(event.index() + 1, None);
                }
                self.records[event.index()] = Some(self.enqueue(program, call, stream, Role::Marker));
                None
            }
            Call::StreamWaitEvent { event, stream } => {
                // CUDA treats an event that was never recorded as complete.
                self.follow(Some(self.record_of(event)?), Rule::Event);
                self.enqueue(program, call, stream, Role::Marker);
                None
            }
            Call::EventSynchronize { event } | Call::EventQuery { event } => {
                self.record_of(event).map(until_ended(Reason::EventSync))
            }
            Call::StreamSynchronize { stream } | Call::StreamQuery { stream } => {
                let pending = match program.stream(stream).kind {
                    StreamKind::Legacy => Some(self.join_legacy(call, program.stream(stream).device)),
                    _ => self.streams[stream.index()].tail,
                };
                pending.map(until_ended(Reason::StreamSync))
            }
            Call::DeviceSynchronize { device } => self.join_device(call, device).map(until_ended(Reason::DeviceSync)),
            Call::Free { device } => self.join_device(call, device).map(until_ended(Reason::Free)),
            Call::Spawn { .. } | Call::Join { .. } | Call::Host => None,
        }
    }

    /// Adds an edge into the operation that is added next.
    fn follow(&mut self, from: Option<OperationIndex>, rule: Rule) {
        self.edges.extend(from.map(|from| Edge { from, rule }));
    }

    fn add(&mut self, call: CallIndex, stream: Option<StreamIndex>, role: Role) -> OperationIndex {
        self.operations.push(Operation { call, stream, role, edges_end: self.edges.len() as u32 });
        OperationIndex(self.operations.len() as u32 - 1)
    }

    fn enqueue(&mut self, program: &Program, call: CallIndex, stream: StreamIndex, role: Role) -> OperationIndex {
        let (device, kind) = (program.stream(stream).device.0 as usize, program.stream(stream).kind);
        let tail = self.streams[stream.index()].tail;
        // A barrier older than the stream's tail is already behind that tail.
        let newer_than_tail = |barrier: Option<OperationIndex>| barrier.filter(|&barrier| Some(barrier) > tail);
        self.follow(tail, Rule::StreamOrder);
        self.follow(newer_than_tail(self.devices[device].peer_copy), Rule::PeerCopy);
        match kind {
            StreamKind::Legacy => self.follow_blocking_streams(device),
            StreamKind::Blocking | StreamKind::PerThread => {
                self.follow(newer_than_tail(self.devices[device].legacy_tail), Rule::LegacyBarrier);
            }
            StreamKind::NonBlocking => {}
        }
        let operation = self.add(call, Some(stream), role);
        let (state, device) = (&mut self.streams[stream.index()], &mut self.devices[device]);
        state.tail = Some(operation);
        if kind == StreamKind::Legacy {
            device.legacy_tail = Some(operation);
        } else if kind != StreamKind::NonBlocking && !std::mem::replace(&mut state.since_legacy, true) {
            device.since_legacy.push(stream);
        }
        if !std::mem::replace(&mut state.since_join, true) {
            device.since_join.push(stream);
        }
        operation
    }

    fn follow_blocking_streams(&mut self, device: usize) {
        let earlier = self.devices[device].legacy_join.take();
        self.follow(earlier, Rule::LegacyBarrier);
        while let Some(stream) = self.devices[device].since_legacy.pop() {
            self.streams[stream.index()].since_legacy = false;
            self.follow(self.streams[stream.index()].tail, Rule::LegacyBarrier);
        }
    }

    fn join_legacy(&mut self, call: CallIndex, device: DeviceId) -> OperationIndex {
        let device = device.0 as usize;
        self.follow(self.devices[device].legacy_tail, Rule::StreamOrder);
        self.follow_blocking_streams(device);
        let join = self.add(call, None, Role::Join);
        *self.devices[device].legacy_join.insert(join)
    }

    /// `None` for a device that has no stream, and so no work.
    fn join_device(&mut self, call: CallIndex, device: DeviceId) -> Option<OperationIndex> {
        let device = device.0 as usize;
        let earlier = self.devices.get(device)?.device_join;
        self.follow(earlier, Rule::DeviceWide);
        self.follow(self.devices[device].peer_copy.filter(|&copy| Some(copy) > earlier), Rule::PeerCopy);
        while let Some(stream) = self.devices[device].since_join.pop() {
            self.streams[stream.index()].since_join = false;
            self.follow(self.streams[stream.index()].tail, Rule::DeviceWide);
        }
        self.devices[device].device_join = Some(self.add(call, None, Role::Join));
        self.devices[device].device_join
    }

    /// From NVIDIA's documentation of `cudaMemcpyPeer`; not measured.
    fn plain_peer_copy(
        &mut self,
        program: &Program,
        call: CallIndex,
        stream: StreamIndex,
        work: WorkIndex,
        peer: DeviceId,
    ) -> OperationIndex {
        let both = [program.stream(stream).device, peer];
        for join in both.map(|device| self.join_device(call, device)) {
            self.follow(join, Rule::PeerCopy);
        }
        let copy = self.enqueue(program, call, stream, Role::Work(work));
        for device in both {
            if let Some(state) = self.devices.get_mut(device.0 as usize) {
                state.peer_copy = Some(copy);
            }
        }
        copy
    }

    /// A marker, the nodes, and a marker that ends after them all, which is returned.
    fn launch_graph(
        &mut self,
        program: &Program,
        call: CallIndex,
        stream: StreamIndex,
        nodes: &[GraphNode],
    ) -> OperationIndex {
        let entry = self.enqueue(program, call, stream, Role::Marker);
        let indices: Range<u32> = entry.0 + 1..entry.0 + 1 + nodes.len() as u32;
        let mut is_last = vec![true; nodes.len()];
        for node in nodes {
            self.follow(node.after.is_empty().then_some(entry), Rule::GraphOrder);
            for &earlier in &node.after {
                is_last[earlier as usize] = false;
                self.follow(Some(OperationIndex(indices.start + earlier)), Rule::GraphOrder);
            }
            self.add(call, Some(stream), Role::Work(node.work));
        }
        for (node, _) in indices.zip(is_last).filter(|(_, is_last)| *is_last) {
            self.follow(Some(OperationIndex(node)), Rule::GraphOrder);
        }
        self.enqueue(program, call, stream, Role::Marker)
    }
}
