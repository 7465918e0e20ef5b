//! The ordering rules: which earlier entries of the streams each call's entries follow, and what the call waits for.
//!
//! The rules keep only the latest node of each stream and event. What a node is, and whether the rest are kept, is up
//! to the [`Nodes`] that they are given. Edges that others imply are left out: a barrier takes only the streams used
//! since the last one, which keeps the number of edges linear in the number of calls.

use super::{Call, Copy, EventIndex, GraphIndex, Hold, Reason, Release, Settings, StreamIndex, Task, Work};
use super::{WorkIndex, Workload};
use crate::trace::{DeviceId, Mode, StreamKind};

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
    /// One of [`Task::follows`].
    Observed,
}

#[derive(Debug, Clone, Copy)]
pub enum Entry<'a> {
    /// Work that takes an entry in its stream's hardware queue.
    Work(StreamIndex, WorkIndex, &'a Task),
    /// Work that lies between the two markers of its graph, and takes no entry of its own.
    GraphNode(StreamIndex, WorkIndex, &'a Task),
    /// Takes no time: an event record, an event wait, the edge of a CUDA graph.
    Marker(StreamIndex),
    /// In no stream. It ends when all that it follows has, which gives a sync one thing to wait for.
    Join,
}

/// Receives what the rules build.
pub trait Nodes {
    /// A node that is added later must compare greater.
    type Id: std::marker::Copy + PartialOrd;

    /// Adds an edge into the node that is added next.
    fn follow(&mut self, earlier: Self::Id, rule: Rule);

    fn add(&mut self, entry: Entry) -> Self::Id;

    /// The node of measured work that has been submitted, if it may still matter.
    fn of_work(&self, work: WorkIndex) -> Option<Self::Id>;
}

#[derive(Debug, Clone, Copy)]
struct StreamState<Id> {
    device: usize,
    kind: StreamKind,
    tail: Option<Id>,
    /// Whether the stream is in its device's `since_legacy` and `since_join` lists.
    since_legacy: bool,
    since_join: bool,
}

#[derive(Debug, Clone)]
struct DeviceState<Id> {
    legacy_tail: Option<Id>,
    /// The last join of the legacy stream and the blocking ones, until the legacy stream's next entry follows it.
    legacy_join: Option<Id>,
    since_legacy: Vec<StreamIndex>,
    device_join: Option<Id>,
    since_join: Vec<StreamIndex>,
    peer_copy: Option<Id>,
}

#[derive(Debug, Clone)]
pub struct Ordering<Id> {
    settings: Settings,
    streams: Vec<StreamState<Id>>,
    devices: Vec<DeviceState<Id>>,
    records: Vec<Option<Id>>,
    /// Launches of one CUDA graph run in turn, whatever their streams.
    graph_launches: Vec<Option<Id>>,
}

fn slot<Id>(slots: &mut Vec<Option<Id>>, index: usize) -> &mut Option<Id> {
    if slots.len() <= index {
        slots.resize_with(index + 1, || None);
    }
    &mut slots[index]
}

#[inline]
fn follow<N: Nodes>(nodes: &mut N, earlier: Option<N::Id>, rule: Rule) {
    if let Some(earlier) = earlier {
        nodes.follow(earlier, rule);
    }
}

#[inline]
fn follow_observed(nodes: &mut impl Nodes, task: &Task) {
    for work in task.follows.into_iter().flatten() {
        let earlier = nodes.of_work(work);
        follow(nodes, earlier, Rule::Observed);
    }
}

impl<Id: std::marker::Copy + PartialOrd> Ordering<Id> {
    pub fn new(workload: &impl Workload) -> Self {
        let stream = |stream: &super::Stream| StreamState {
            device: stream.device.0 as usize,
            kind: stream.kind,
            tail: None,
            since_legacy: false,
            since_join: false,
        };
        let device = DeviceState {
            legacy_tail: None,
            legacy_join: None,
            since_legacy: Vec::new(),
            device_join: None,
            since_join: Vec::new(),
            peer_copy: None,
        };
        Self {
            settings: workload.settings(),
            streams: workload.streams().iter().map(stream).collect(),
            devices: vec![device; workload.device_count()],
            records: Vec::new(),
            graph_launches: Vec::new(),
        }
    }

    /// The event's latest record.
    pub fn record_of(&self, event: EventIndex) -> Option<Id> {
        self.records.get(event.index()).copied().flatten()
    }

    /// Adds the call's nodes after those of every call issued before it, and says what it waits for.
    /// For a query, the hold is that of the matching sync, and the caller must not wait on it.
    #[inline(always)]
    pub fn issue(&mut self, nodes: &mut impl Nodes<Id = Id>, workload: &impl Workload, call: Call) -> Option<Hold<Id>> {
        let Call::Submit { stream, work, mode } = call else { return self.issue_other(nodes, workload, call) };
        let task = workload.task(work);
        let entry = Entry::Work(stream, work, &task);
        let node = match (task.work, mode) {
            (Work::Copy(Copy { peer: Some(peer), .. }), Mode::Plain) => {
                self.plain_peer_copy(nodes, stream, entry, peer)
            }
            _ => {
                follow_observed(nodes, &task);
                self.enqueue(nodes, stream, entry)
            }
        };
        let (release, reason) = task.hold(mode, self.settings)?;
        Some(Hold { node, release, reason })
    }

    fn issue_other(
        &mut self,
        nodes: &mut impl Nodes<Id = Id>,
        workload: &impl Workload,
        call: Call,
    ) -> Option<Hold<Id>> {
        let (awaited, reason) = match call {
            Call::GraphLaunch { stream, graph } => {
                follow(nodes, *slot(&mut self.graph_launches, graph.index()), Rule::GraphOrder);
                let last = self.launch_graph(nodes, workload, stream, graph);
                self.graph_launches[graph.index()] = Some(last);
                (self.settings.launch_blocking.then_some(last), Reason::LaunchBlocking)
            }
            Call::SubmitSeveral { stream, graph, mode } => {
                let last = self.launch_graph(nodes, workload, stream, graph);
                ((mode == Mode::ReturnsResult).then_some(last), Reason::ResultToHost)
            }
            Call::Mark { stream } => {
                self.enqueue(nodes, stream, Entry::Marker(stream));
                return None;
            }
            Call::EventRecord { event, stream } => {
                *slot(&mut self.records, event.index()) = Some(self.enqueue(nodes, stream, Entry::Marker(stream)));
                return None;
            }
            Call::StreamWaitEvent { event, stream } => {
                // CUDA treats an event that was never recorded as complete.
                nodes.follow(self.record_of(event)?, Rule::Event);
                self.enqueue(nodes, stream, Entry::Marker(stream));
                return None;
            }
            Call::EventSynchronize { event } | Call::EventQuery { event } => (self.record_of(event), Reason::EventSync),
            Call::Await { work } => (nodes.of_work(work), Reason::EventSync),
            Call::StreamSynchronize { stream } | Call::StreamQuery { stream } => match self.streams[stream.index()] {
                StreamState { kind: StreamKind::Legacy, device, .. } => {
                    (Some(self.join_legacy(nodes, device)), Reason::StreamSync)
                }
                StreamState { tail, .. } => (tail, Reason::StreamSync),
            },
            Call::DeviceSynchronize { device } => (self.join_device(nodes, device.0 as usize), Reason::DeviceSync),
            Call::Free { device } => (self.join_device(nodes, device.0 as usize), Reason::Free),
            Call::Submit { .. } | Call::Allocate { .. } | Call::Spawn { .. } | Call::Join { .. } | Call::Host => {
                return None;
            }
        };
        Some(Hold { node: awaited?, release: Release::Ended, reason })
    }

    #[inline]
    fn enqueue(&mut self, nodes: &mut impl Nodes<Id = Id>, stream: StreamIndex, entry: Entry) -> Id {
        let StreamState { device, kind, tail, .. } = self.streams[stream.index()];
        // A barrier older than the stream's tail is already behind that tail.
        let newer_than_tail = |barrier: Option<Id>| barrier.filter(|&barrier| Some(barrier) > tail);
        follow(nodes, tail, Rule::StreamOrder);
        follow(nodes, newer_than_tail(self.devices[device].peer_copy), Rule::PeerCopy);
        match kind {
            StreamKind::Legacy => self.follow_blocking_streams(nodes, device),
            StreamKind::Blocking | StreamKind::PerThread => {
                follow(nodes, newer_than_tail(self.devices[device].legacy_tail), Rule::LegacyBarrier);
            }
            StreamKind::NonBlocking => {}
        }
        let node = nodes.add(entry);
        let (state, device) = (&mut self.streams[stream.index()], &mut self.devices[device]);
        state.tail = Some(node);
        if kind == StreamKind::Legacy {
            device.legacy_tail = Some(node);
        } else if kind != StreamKind::NonBlocking && !std::mem::replace(&mut state.since_legacy, true) {
            device.since_legacy.push(stream);
        }
        if !std::mem::replace(&mut state.since_join, true) {
            device.since_join.push(stream);
        }
        node
    }

    #[inline]
    fn follow_blocking_streams(&mut self, nodes: &mut impl Nodes<Id = Id>, device: usize) {
        follow(nodes, self.devices[device].legacy_join.take(), Rule::LegacyBarrier);
        while let Some(stream) = self.devices[device].since_legacy.pop() {
            self.streams[stream.index()].since_legacy = false;
            follow(nodes, self.streams[stream.index()].tail, Rule::LegacyBarrier);
        }
    }

    fn join_legacy(&mut self, nodes: &mut impl Nodes<Id = Id>, device: usize) -> Id {
        follow(nodes, self.devices[device].legacy_tail, Rule::StreamOrder);
        self.follow_blocking_streams(nodes, device);
        *self.devices[device].legacy_join.insert(nodes.add(Entry::Join))
    }

    /// `None` for a device that has no stream, and so no work.
    fn join_device(&mut self, nodes: &mut impl Nodes<Id = Id>, device: usize) -> Option<Id> {
        let earlier = self.devices.get(device)?.device_join;
        follow(nodes, earlier, Rule::DeviceWide);
        follow(nodes, self.devices[device].peer_copy.filter(|&copy| Some(copy) > earlier), Rule::PeerCopy);
        while let Some(stream) = self.devices[device].since_join.pop() {
            self.streams[stream.index()].since_join = false;
            follow(nodes, self.streams[stream.index()].tail, Rule::DeviceWide);
        }
        Some(*self.devices[device].device_join.insert(nodes.add(Entry::Join)))
    }

    /// From NVIDIA's documentation of `cudaMemcpyPeer`; not measured.
    fn plain_peer_copy(
        &mut self,
        nodes: &mut impl Nodes<Id = Id>,
        stream: StreamIndex,
        copy: Entry,
        peer: DeviceId,
    ) -> Id {
        let both = [self.streams[stream.index()].device, peer.0 as usize];
        for join in both.map(|device| self.join_device(nodes, device)) {
            follow(nodes, join, Rule::PeerCopy);
        }
        let copy = self.enqueue(nodes, stream, copy);
        for device in both {
            if let Some(state) = self.devices.get_mut(device) {
                state.peer_copy = Some(copy);
            }
        }
        copy
    }

    /// A marker, the graph's nodes, and a marker that ends after them all, which is returned.
    fn launch_graph(
        &mut self,
        nodes: &mut impl Nodes<Id = Id>,
        workload: &impl Workload,
        stream: StreamIndex,
        graph: GraphIndex,
    ) -> Id {
        let entry = self.enqueue(nodes, stream, Entry::Marker(stream));
        // Each node, and whether no other follows it.
        let mut added: Vec<(Id, bool)> = Vec::new();
        for node in workload.graph(graph) {
            follow(nodes, node.after.is_empty().then_some(entry), Rule::GraphOrder);
            for &earlier in &node.after {
                added[earlier as usize].1 = false;
                nodes.follow(added[earlier as usize].0, Rule::GraphOrder);
            }
            let task = workload.task(node.work);
            follow_observed(nodes, &task);
            added.push((nodes.add(Entry::GraphNode(stream, node.work, &task)), true));
        }
        for (node, _) in added.into_iter().filter(|&(_, is_last)| is_last) {
            nodes.follow(node, Rule::GraphOrder);
        }
        self.enqueue(nodes, stream, Entry::Marker(stream))
    }
}
