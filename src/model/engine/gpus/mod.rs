//! Nodes on their devices: each waits for its edges and its hardware queue, then for the resource that runs it.

mod meetings;
mod transfers;

use std::collections::VecDeque;

use foldhash::HashMap;

use super::agenda::{Agenda, Event};
use super::in_flight::{Demand, InFlight, NOT_YET, Progress, Waiter};
use super::link::{Link, Way};
use super::multiprocessors::{Multiprocessors, Wave};
use super::pool::Pool;
use super::staging::Pipeline;
use super::{Log, Machine};
use crate::model::{
    Entry, Kernel, Latencies, MeetingIndex, NodeIndex, Nodes, Occupancy, Profile, Resource, Rule, StreamIndex, Task,
    ThreadIndex, Work, WorkIndex, Workload,
};
use crate::trace::{Interval, Nanos};

/// Entries leave in order, so one that waits for an edge holds up every stream that shares the queue.
#[derive(Debug, Clone, Default)]
struct Queue {
    last: Option<NodeIndex>,
    /// One stream's entries are in order already.
    is_shared: bool,
    /// Negative once entries that never block have overfilled it.
    room: i64,
    waiting_for_room: Vec<ThreadIndex>,
    /// The ends of entries that were settled at once, and so have no event to give their room back. In order.
    settled_ends: VecDeque<Nanos>,
}

#[derive(Debug, Clone)]
struct StreamState {
    device: usize,
    queue: usize,
    /// Its work is measured, and no other stream uses its device, so that work competes for nothing.
    has_no_rival: bool,
    priority: i32,
    submit: Nanos,
    /// The bytes of uploads that are staged and not yet sent, and the uploads that wait for room to be staged.
    staged: u64,
    short_of_room: Vec<NodeIndex>,
}

#[derive(Debug)]
struct Device {
    /// For modelled kernels, and so only with a profile.
    multiprocessors: Option<Multiprocessors>,
    pool: Pool,
    link: Link,
}

pub struct Gpus<'a, L> {
    pub agenda: Agenda,
    pub nodes: InFlight,
    pub log: &'a mut L,
    profile: Option<&'a Profile>,
    latencies: Latencies,
    /// No node delays another by more than this after its end.
    longest_gap: Nanos,
    devices: Vec<Device>,
    streams: Vec<StreamState>,
    queues: Vec<Queue>,
    /// The edges into the node that is added next.
    edges: Vec<NodeIndex>,
    /// Nodes that were just settled, whose waiters haven't heard yet.
    settled: Vec<NodeIndex>,
    /// The work in flight that edges or calls name.
    followed: HashMap<WorkIndex, NodeIndex>,
    waves: Vec<Option<Wave>>,
    free_waves: Vec<u32>,
    pipelines: HashMap<NodeIndex, Pipeline>,
    /// One thread of the driver's runs every host function.
    host_functions_end: Nanos,
    meeting_sizes: &'a [u32],
    /// The kernels that wait for other ranks.
    arrived: HashMap<MeetingIndex, Vec<NodeIndex>>,
}

/// A graph's copy has no calling thread to stage it.
#[inline]
fn demand_of(task: &Task, has_thread: bool) -> Demand {
    let link = |resource| match resource {
        Some(Resource::UploadEngine) => Demand::Link(Way::Up),
        Some(Resource::DownloadEngine) => Demand::Link(Way::Down),
        // The driver's own kernel for a memset or a copy inside the device.
        Some(Resource::Multiprocessors) => Demand::Blocks { blocks: 1, threads: 32 },
        None => Demand::Own,
    };
    match (task.occupancy, task.work) {
        (Occupancy::Nothing, _) => Demand::Own,
        (Occupancy::Meeting(meeting), _) => Demand::Meeting(meeting),
        (Occupancy::Multiprocessors(share), _) => Demand::Share(share),
        (Occupancy::Modelled, Work::Kernel(Kernel { blocks, threads, .. })) => Demand::Blocks { blocks, threads },
        (Occupancy::Modelled, Work::HostFunction { .. }) => Demand::CallbackThread,
        (Occupancy::Modelled, Work::Copy(copy)) if copy.is_staged() && has_thread => Demand::Staged,
        (Occupancy::Modelled | Occupancy::CopyEngine, work) => link(work.resource()),
    }
}

impl<L: Log> Nodes for Gpus<'_, L> {
    type Id = NodeIndex;

    #[inline]
    fn follow(&mut self, earlier: NodeIndex, _: Rule) {
        self.edges.push(earlier);
    }

    #[inline(always)]
    fn add(&mut self, entry: Entry) -> NodeIndex {
        let now = self.agenda.now();
        let in_stream = |stream: StreamIndex| Progress {
            stream,
            ready: now + self.streams[stream.index()].submit,
            is_queued: !matches!(entry, Entry::GraphNode(..)),
            ..Progress::JOIN
        };
        let progress = match entry {
            Entry::Work(stream, work, task) | Entry::GraphNode(stream, work, task) => Progress {
                work,
                demand: match self.streams[stream.index()].has_no_rival {
                    true if !matches!(task.occupancy, Occupancy::Meeting(_)) => Demand::Own,
                    _ => demand_of(task, matches!(entry, Entry::Work(..))),
                },
                time: task.work.time(),
                latency: task.latency,
                is_kernel: matches!(task.work, Work::Kernel(_)),
                is_followed: task.is_followed,
                ..in_stream(stream)
            },
            Entry::Marker(stream) => in_stream(stream),
            Entry::Join => Progress { ready: now, ..Progress::JOIN },
        };
        let node = self.nodes.push(progress, now - self.longest_gap);
        if progress.is_followed {
            self.followed.insert(progress.work, node);
        }
        while let Some(earlier) = self.edges.pop() {
            match self.nodes.get(earlier).map(|earlier| earlier.end) {
                Some(NOT_YET) => {
                    self.nodes[node].pending += 1;
                    self.nodes.wait_for(earlier, Waiter::Node(node));
                }
                Some(_) => self.delay_after(earlier, node),
                None => {}
            }
        }
        if progress.is_queued {
            self.join_queue(node, progress.stream);
        }
        match self.nodes[node] {
            Progress { pending: 0, .. } if self.can_settle(node) => self.settle(node),
            Progress { pending: 0, .. } if matches!(entry, Entry::Join) => self.dispatch(node),
            Progress { pending: 0, .. } => self.schedule(node),
            _ => {}
        }
        node
    }

    fn of_work(&self, work: WorkIndex) -> Option<NodeIndex> {
        self.followed.get(&work).copied()
    }
}

impl<'a, L: Log> Gpus<'a, L> {
    pub fn new(workload: &impl Workload, machine: &Machine<'a>, log: &'a mut L) -> Self {
        let has_priorities = workload.streams().iter().any(|stream| stream.priority != 0);
        let devices = machine.devices.iter().map(|spec| Device {
            multiprocessors: machine.profile.map(|profile| Multiprocessors::new(profile, has_priorities)),
            pool: Pool::default(),
            link: Link::new(spec.duplex),
        });
        // A device's streams take its queues in turn.
        let (mut queues, mut queues_of) = (Vec::new(), vec![(0, Vec::new()); machine.devices.len()]);
        let mut streams_on = vec![0; machine.devices.len()];
        workload.streams().iter().for_each(|stream| streams_on[stream.device.0 as usize] += 1);
        let setting = workload.settings().hardware_queues;
        let streams = workload.streams().iter().map(|stream| {
            let device = stream.device.0 as usize;
            let (spec, (created, own)) = (&machine.devices[device], &mut queues_of[device]);
            let turn = *created % setting.unwrap_or(spec.hardware_queues).max(1) as usize;
            *created += 1;
            if turn == own.len() {
                own.push(queues.len());
                queues.push(Queue { room: spec.queue_depth.into(), ..Queue::default() });
            } else {
                queues[own[turn]].is_shared = true;
            }
            let (queue, priority, submit) = (own[turn], stream.priority, spec.submit);
            StreamState {
                device,
                queue,
                has_no_rival: machine.profile.is_none() && streams_on[device] == 1,
                priority,
                submit,
                staged: 0,
                short_of_room: Vec::new(),
            }
        });
        let latencies = machine.profile.map(|profile| profile.latencies).unwrap_or_default();
        let Latencies { next_kernel, handover, graph_node, host_function, .. } = latencies;
        Self {
            agenda: Agenda::default(),
            nodes: InFlight::new(),
            log,
            profile: machine.profile,
            latencies,
            longest_gap: next_kernel.max(handover).max(graph_node).max(host_function),
            devices: devices.collect(),
            streams: streams.collect(),
            queues,
            edges: Vec::new(),
            settled: Vec::new(),
            followed: HashMap::default(),
            waves: Vec::new(),
            free_waves: Vec::new(),
            pipelines: HashMap::default(),
            host_functions_end: Nanos::ZERO,
            meeting_sizes: machine.meeting_sizes,
            arrived: HashMap::default(),
        }
    }

    /// For the next group of threads, once nothing is pending.
    pub fn start_over(&mut self) {
        self.nodes.forget_all();
        (self.agenda, self.host_functions_end) = (Agenda::default(), Nanos::ZERO);
    }

    fn profile(&self) -> &'a Profile {
        self.profile.expect("modelled work runs on a machine with a profile")
    }

    #[inline]
    fn device_of(&self, node: NodeIndex) -> usize {
        self.streams[self.nodes[node].stream.index()].device
    }

    #[inline]
    fn queue(&mut self, stream: StreamIndex) -> &mut Queue {
        &mut self.queues[self.streams[stream.index()].queue]
    }

    #[inline]
    pub fn is_full(&mut self, stream: StreamIndex) -> bool {
        let (now, queue) = (self.agenda.now(), self.queue(stream));
        while queue.room <= 0 && queue.settled_ends.pop_front_if(|end| *end <= now).is_some() {
            queue.room += 1;
        }
        queue.room <= 0
    }

    pub fn wait_for_room(&mut self, stream: StreamIndex, thread: ThreadIndex) {
        match self.queue(stream).settled_ends.front() {
            Some(&end) => self.agenda.at(end, Event::CallIssues(thread)),
            None => self.queue(stream).waiting_for_room.push(thread),
        }
    }

    #[inline]
    pub fn has_ended(&self, node: NodeIndex) -> bool {
        self.nodes.get(node).is_none_or(|progress| progress.end <= self.agenda.now())
    }

    /// The thread's call resumes when the node has ended.
    pub fn wait_for_end(&mut self, node: NodeIndex, thread: ThreadIndex) {
        match self.nodes[node].end {
            NOT_YET => self.nodes.wait_for(node, Waiter::Thread(thread)),
            end => self.agenda.at(end, Event::CallResumes(thread)),
        }
    }

    #[inline(always)]
    fn can_settle(&self, node: NodeIndex) -> bool {
        let Progress { demand, is_followed, is_queued, stream, .. } = self.nodes[node];
        matches!(demand, Demand::Own | Demand::Nothing)
            && !is_followed
            && self.profile.is_none()
            && !(is_queued && self.queues[self.streams[stream.index()].queue].is_shared)
    }

    /// Most measured work competes for nothing, and follows only work whose end is known. So its own end is known at
    /// once, and it needs no event at all.
    #[inline(always)]
    fn settle(&mut self, node: NodeIndex) {
        let progress = &mut self.nodes[node];
        let start = self.agenda.now().max(progress.ready + progress.latency);
        let time = Interval::new(start, start + progress.time);
        (progress.start, progress.end) = (time.start, time.end);
        let Progress { demand, stream, work, is_queued, .. } = *progress;
        self.log.ended(node, (demand != Demand::Nothing).then_some((stream, work)), time);
        if is_queued {
            self.queue(stream).settled_ends.push_back(time.end);
        }
    }

    #[inline]
    fn join_queue(&mut self, node: NodeIndex, stream: StreamIndex) {
        let queue = self.queue(stream);
        queue.room -= 1;
        if queue.is_shared
            && let Some(ahead) = queue.last.replace(node)
            && self.nodes.get(ahead).is_some_and(|ahead| !ahead.is_dispatched)
        {
            self.nodes[ahead].next_in_queue = Some(node);
            self.nodes[node].pending += 1;
        }
    }

    /// The time from one node's end to the start of one that follows it.
    #[inline]
    fn gap(&self, earlier: &Progress, later: &Progress) -> Nanos {
        match later.demand {
            Demand::Nothing => Nanos::ZERO,
            Demand::CallbackThread => self.latencies.host_function,
            _ if !later.is_queued => self.latencies.graph_node,
            _ if earlier.is_kernel && later.is_kernel && earlier.stream == later.stream => self.latencies.next_kernel,
            _ => self.latencies.handover,
        }
    }

    #[inline]
    fn delay_after(&mut self, earlier: NodeIndex, later: NodeIndex) {
        let allowed = self.nodes[earlier].end + self.gap(&self.nodes[earlier], &self.nodes[later]);
        let ready = &mut self.nodes[later].ready;
        *ready = allowed.max(*ready);
    }

    #[inline]
    fn clear_one_wait(&mut self, node: NodeIndex) {
        let progress = &mut self.nodes[node];
        progress.pending -= 1;
        if progress.pending == 0 {
            self.schedule(node);
        }
    }

    /// Work that competes for nothing needs no event for its start.
    #[inline(always)]
    fn schedule(&mut self, node: NodeIndex) {
        let progress = &mut self.nodes[node];
        let start = self.agenda.now().max(progress.ready + progress.latency);
        let (time, event) = match progress.demand {
            Demand::Own if !self.queues[self.streams[progress.stream.index()].queue].is_shared => {
                progress.start = start;
                (start + progress.time, Event::Ends(node))
            }
            _ => (start, Event::Dispatch(node)),
        };
        self.agenda.at(time, event);
    }

    #[inline]
    pub fn dispatch(&mut self, node: NodeIndex) {
        let progress = &mut self.nodes[node];
        progress.is_dispatched = true;
        let Progress { demand, time, stream, next_in_queue, .. } = *progress;
        if let Some(next) = next_in_queue {
            self.clear_one_wait(next);
        }
        let StreamState { device, priority, .. } = self.streams[stream.index()];
        match demand {
            Demand::Nothing => {
                self.mark_started(node);
                self.end_node(node);
            }
            Demand::Own => {
                self.mark_started(node);
                self.agenda.after(time, Event::Ends(node));
            }
            Demand::Share(share) => {
                self.devices[device].pool.admit(node, share, time);
                self.start_parts(device);
            }
            Demand::Blocks { blocks, threads } => {
                let (profile, kernel) = (self.profile(), self.nodes[node].kernel(blocks, threads));
                self.multiprocessors(device).admit(profile, node, kernel, priority);
                self.start_waves(device);
            }
            Demand::Meeting(meeting) => self.arrive(node, meeting),
            Demand::Link(way) => self.transfer(node, way, time),
            Demand::Staged => {
                self.pipelines.get_mut(&node).expect("a staged copy holds its call").has_turn = true;
                self.advance_pipeline(node);
            }
            Demand::CallbackThread => {
                let start = self.agenda.now().max(self.host_functions_end);
                (self.nodes[node].start, self.host_functions_end) = (start, start + time);
                self.agenda.at(start + time, Event::Ends(node));
            }
        }
    }

    #[inline]
    fn mark_started(&mut self, node: NodeIndex) {
        let start = &mut self.nodes[node].start;
        *start = self.agenda.now().min(*start);
    }

    #[inline]
    fn begin_wave(&mut self, node: NodeIndex, is_last: bool) {
        self.mark_started(node);
        let progress = &mut self.nodes[node];
        (progress.pending, progress.has_all_blocks_placed) = (progress.pending + 1, is_last);
    }

    /// Returns whether that was the kernel's last.
    #[inline]
    fn finish_wave(&mut self, node: NodeIndex) -> bool {
        let progress = &mut self.nodes[node];
        progress.pending -= 1;
        progress.pending == 0 && progress.has_all_blocks_placed
    }

    #[inline]
    fn start_parts(&mut self, device: usize) {
        while let Some(placed) = self.devices[device].pool.place_next() {
            self.begin_wave(placed.node, placed.is_last);
            self.agenda.after(placed.time, Event::PartsEnd(placed.node, placed.parts));
        }
    }

    #[inline]
    pub fn end_parts(&mut self, node: NodeIndex, parts: u16) {
        let device = self.device_of(node);
        self.devices[device].pool.give_back(parts);
        if self.finish_wave(node) {
            self.end_node(node);
        }
        self.start_parts(device);
    }

    fn multiprocessors(&mut self, device: usize) -> &mut Multiprocessors {
        self.devices[device].multiprocessors.as_mut().expect("modelled work runs on a machine with a profile")
    }

    fn start_waves(&mut self, device: usize) {
        while let Some((wave, is_last)) = self.multiprocessors(device).next_wave() {
            let time = wave.time;
            self.begin_wave(wave.node, is_last);
            let place = self.free_waves.pop().unwrap_or_else(|| {
                self.waves.push(None);
                self.waves.len() as u32 - 1
            });
            self.waves[place as usize] = Some(wave);
            self.agenda.after(time, Event::WaveEnds(place));
        }
    }

    pub fn end_wave(&mut self, place: u32) {
        let wave = self.waves[place as usize].take().expect("a wave in flight");
        self.free_waves.push(place);
        let device = self.device_of(wave.node);
        self.multiprocessors(device).end_wave(&wave);
        if self.finish_wave(wave.node) {
            self.multiprocessors(device).end_kernel();
            self.end_node(wave.node);
        }
        self.start_waves(device);
    }

    #[inline]
    pub fn end_node(&mut self, node: NodeIndex) {
        let progress = &mut self.nodes[node];
        progress.end = self.agenda.now();
        let Progress { start, end, demand, stream, work, is_queued, is_followed, .. } = *progress;
        if is_followed {
            self.followed.remove(&work);
        }
        self.log.ended(node, (demand != Demand::Nothing).then_some((stream, work)), Interval::new(start, end));
        if is_queued {
            let queue = self.queue(stream);
            queue.room += 1;
            if let Some(thread) = queue.waiting_for_room.pop() {
                self.agenda.after(Nanos::ZERO, Event::CallIssues(thread));
            }
        }
        let mut next = Some(node);
        while let Some(ended) = next {
            self.release_waiters(ended);
            next = self.settled.pop();
        }
    }

    /// The node's end is known, though it may lie ahead. Settling what follows it at once runs through one stream's work
    /// in one go, which with many ranks is far kinder to the processor's cache than their events in order of time.
    #[inline]
    fn release_waiters(&mut self, node: NodeIndex) {
        while let Some(waiter) = self.nodes.pop_waiter(node) {
            let later = match waiter {
                Waiter::Node(later) => later,
                Waiter::Thread(thread) => {
                    self.agenda.at(self.nodes[node].end + self.latencies.wake, Event::CallResumes(thread));
                    continue;
                }
            };
            self.delay_after(node, later);
            let Progress { pending, is_queued, stream, .. } = self.nodes[later];
            if pending == 1 && self.can_settle(later) && (!is_queued || self.queue(stream).waiting_for_room.is_empty())
            {
                self.nodes[later].pending = 0;
                self.settle(later);
                self.settled.push(later);
            } else {
                self.clear_one_wait(later);
            }
        }
    }
}
