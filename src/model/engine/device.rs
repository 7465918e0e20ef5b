//! Operations: each waits for its edges and its hardware queue, then for the resource that runs it.

use super::link::{Link, Way};
use super::multiprocessors::Multiprocessors;
use super::{Engine, Event, Waiter};
use crate::model::{Call, Kernel, OperationIndex, Profile, Program, Resource, Role, StreamIndex, ThreadIndex, Work};
use crate::trace::{Interval, Nanos};

const NOT_YET: Nanos = Nanos::MAX;

#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The earliest it may be dispatched, given what has ended so far.
    ready: Nanos,
    /// Edges not yet ended, the entry ahead of it in its queue, and waves in flight: whichever apply by then.
    pending: u32,
    pub followers: Option<u32>,
    next_in_queue: Option<OperationIndex>,
    dispatched: bool,
    ended: bool,
    all_blocks_placed: bool,
}

/// Entries leave in order, so one that waits for an edge holds up every stream that shares the queue.
#[derive(Debug, Clone, Default)]
struct Queue {
    last: Option<OperationIndex>,
    entries: u32,
    waiting_for_room: Vec<ThreadIndex>,
}

#[derive(Debug)]
pub struct Device {
    queues: Vec<Queue>,
    multiprocessors: Multiprocessors,
    link: Link,
}

impl Device {
    pub fn all(program: &Program, profile: &Profile) -> Vec<Self> {
        let has_priorities = program.streams.iter().any(|stream| stream.priority != 0);
        let device = |_| Self {
            queues: vec![Queue::default(); queue_count(program, profile) as usize],
            multiprocessors: Multiprocessors::new(profile, has_priorities),
            link: Link::new(profile.rates.duplex),
        };
        (0..program.device_count()).map(device).collect()
    }
}

fn queue_count(program: &Program, profile: &Profile) -> u32 {
    program.settings.hardware_queues.unwrap_or(profile.hardware_queues).max(1)
}

/// A device's streams take its queues in turn.
pub fn assign_queues(program: &Program, profile: &Profile) -> Vec<u32> {
    let mut created = vec![0; program.device_count()];
    let streams = program.streams.iter().map(|stream| {
        created[stream.device.0 as usize] += 1;
        (created[stream.device.0 as usize] - 1) % queue_count(program, profile)
    });
    streams.collect()
}

/// What an operation needs, and for how long.
enum Demand {
    Multiprocessors(Kernel),
    Link(Way, Nanos),
    CallbackThread(Nanos),
    /// Nothing that others need.
    Own(Nanos),
}

fn demand_of(work: &Work) -> Demand {
    let time = match *work {
        Work::Kernel(Kernel { blocks: 0, block_time: time, .. }) => return Demand::Own(time),
        Work::HostFunction { time } => return Demand::CallbackThread(time),
        Work::Kernel(kernel) => return Demand::Multiprocessors(kernel),
        Work::Memset { time, .. } => time,
        Work::Copy(copy) => copy.transfer,
    };
    match work.resource() {
        Some(Resource::Multiprocessors) => Demand::Multiprocessors(Kernel { blocks: 1, threads: 32, block_time: time }),
        Some(Resource::UploadEngine) => Demand::Link(Way::Up, time),
        Some(Resource::DownloadEngine) => Demand::Link(Way::Down, time),
        None => Demand::Own(time),
    }
}

impl Engine<'_> {
    pub(super) fn has_ended(&self, operation: OperationIndex) -> bool {
        self.progress[operation.index()].ended
    }

    fn stream_of(&self, operation: OperationIndex) -> StreamIndex {
        self.schedule.graph.operation(operation).stream.expect("work is in a stream")
    }

    fn device_of(&self, operation: OperationIndex) -> usize {
        self.program.stream(self.stream_of(operation)).device.0 as usize
    }

    fn queue(&mut self, stream: StreamIndex) -> &mut Queue {
        let device = self.program.stream(stream).device;
        &mut self.devices[device.0 as usize].queues[self.queue_of[stream.index()] as usize]
    }

    fn is_graph_node(&self, operation: OperationIndex) -> bool {
        let operation = self.schedule.graph.operation(operation);
        matches!((operation.role, self.program.call(operation.call)), (Role::Work(_), Call::GraphLaunch { .. }))
    }

    /// The stream in whose hardware queue the operation takes an entry.
    fn queued_in(&self, operation: OperationIndex) -> Option<StreamIndex> {
        self.schedule.graph.operation(operation).stream.filter(|_| !self.is_graph_node(operation))
    }

    /// Returns whether the queue is full; if so, the thread's call is retried once it isn't.
    pub(super) fn wait_for_room(&mut self, stream: StreamIndex, thread: ThreadIndex) -> bool {
        let depth = self.profile.queue_depth;
        let queue = self.queue(stream);
        let is_full = queue.entries >= depth;
        if is_full {
            queue.waiting_for_room.push(thread);
        }
        is_full
    }

    pub(super) fn submit(&mut self, operation: OperationIndex) {
        let is_join = self.schedule.graph.operation(operation).role == Role::Join;
        let ready = self.now + if is_join { Nanos::ZERO } else { self.profile.latencies.submit };
        self.progress.push(Progress { ready, ..Progress::default() });
        self.schedule.operations.push(Interval::new(NOT_YET, NOT_YET));
        for edge in 0..self.schedule.graph.edges(operation).len() {
            let earlier = self.schedule.graph.edges(operation)[edge].from;
            if self.has_ended(earlier) {
                self.delay_after(earlier, operation);
            } else {
                self.progress[operation.index()].pending += 1;
                self.follow(earlier, Waiter::Operation(operation));
            }
        }
        if let Some(stream) = self.queued_in(operation) {
            let queue = self.queue(stream);
            queue.entries += 1;
            if let Some(ahead) = queue.last.replace(operation)
                && !self.progress[ahead.index()].dispatched
            {
                self.progress[ahead.index()].next_in_queue = Some(operation);
                self.progress[operation.index()].pending += 1;
            }
        }
        match self.progress[operation.index()] {
            Progress { pending: 0, .. } if is_join => self.dispatch(operation),
            Progress { pending: 0, ready, .. } => self.at(ready, Event::Dispatch(operation)),
            _ => {}
        }
    }

    /// The time from one operation's end to the start of one that follows it.
    fn gap(&self, earlier: OperationIndex, later: OperationIndex) -> Nanos {
        let latencies = &self.profile.latencies;
        let graph = &self.schedule.graph;
        let is_kernel = |role| matches!(role, Role::Work(work) if matches!(self.program.work(work), Work::Kernel(_)));
        let (before, after) = (graph.operation(earlier), graph.operation(later));
        match after.role {
            Role::Marker | Role::Join => Nanos::ZERO,
            Role::Work(work) if matches!(self.program.work(work), Work::HostFunction { .. }) => latencies.host_function,
            _ if self.is_graph_node(later) => latencies.graph_node,
            _ if before.stream == after.stream && is_kernel(before.role) && is_kernel(after.role) => {
                latencies.next_kernel
            }
            _ => latencies.handover,
        }
    }

    fn delay_after(&mut self, earlier: OperationIndex, later: OperationIndex) {
        let allowed = self.schedule.operations[earlier.index()].end + self.gap(earlier, later);
        let ready = &mut self.progress[later.index()].ready;
        *ready = allowed.max(*ready);
    }

    fn clear_one_wait(&mut self, operation: OperationIndex) {
        let progress = &mut self.progress[operation.index()];
        progress.pending -= 1;
        if let Progress { pending: 0, ready, .. } = *progress {
            self.at(ready, Event::Dispatch(operation));
        }
    }

    pub(super) fn dispatch(&mut self, operation: OperationIndex) {
        self.progress[operation.index()].dispatched = true;
        if let Some(next) = self.progress[operation.index()].next_in_queue {
            self.clear_one_wait(next);
        }
        let Role::Work(work) = self.schedule.graph.operation(operation).role else {
            self.mark_started(operation);
            return self.end_operation(operation);
        };
        if let Some(pipeline) = self.pipelines.get_mut(&operation) {
            pipeline.has_turn = true;
            return self.advance_pipeline(operation);
        }
        match demand_of(self.program.work(work)) {
            Demand::Multiprocessors(kernel) => {
                let (device, priority) =
                    (self.device_of(operation), self.program.stream(self.stream_of(operation)).priority);
                self.devices[device].multiprocessors.admit(self.profile, operation, kernel, priority);
                self.start_waves(device);
            }
            Demand::Link(way, time) => self.transfer(operation, way, time),
            Demand::CallbackThread(time) => {
                let start = self.now.max(self.host_functions_end);
                (self.schedule.operations[operation.index()].start, self.host_functions_end) = (start, start + time);
                self.at(start + time, Event::Ends(operation));
            }
            Demand::Own(time) => {
                self.mark_started(operation);
                self.after(time, Event::Ends(operation));
            }
        }
    }

    fn mark_started(&mut self, operation: OperationIndex) {
        let start = &mut self.schedule.operations[operation.index()].start;
        *start = self.now.min(*start);
    }

    fn start_waves(&mut self, device: usize) {
        while let Some((wave, is_last)) = self.devices[device].multiprocessors.next_wave() {
            let (operation, time) = (wave.operation, wave.time);
            self.mark_started(operation);
            self.progress[operation.index()].pending += 1;
            self.progress[operation.index()].all_blocks_placed = is_last;
            let place = self.free_waves.pop().unwrap_or_else(|| {
                self.waves.push(None);
                self.waves.len() as u32 - 1
            });
            self.waves[place as usize] = Some(wave);
            self.after(time, Event::WaveEnds(place));
        }
    }

    pub(super) fn end_wave(&mut self, place: u32) {
        let wave = self.waves[place as usize].take().expect("a wave in flight");
        self.free_waves.push(place);
        let device = self.device_of(wave.operation);
        self.devices[device].multiprocessors.end_wave(&wave);
        let progress = &mut self.progress[wave.operation.index()];
        progress.pending -= 1;
        if progress.pending == 0 && progress.all_blocks_placed {
            self.devices[device].multiprocessors.end_kernel();
            self.end_operation(wave.operation);
        }
        self.start_waves(device);
    }

    fn transfer(&mut self, operation: OperationIndex, way: Way, time: Nanos) {
        let device = self.device_of(operation);
        if self.devices[device].link.admit(self.now, way, operation, time) {
            self.mark_started(operation);
            self.await_transfer(device);
        }
    }

    fn await_transfer(&mut self, device: usize) {
        if let Some((end, _)) = self.devices[device].link.next_end() {
            self.at(end, Event::TransferEnds(device as u32));
        }
    }

    pub(super) fn end_transfer(&mut self, device: u32) {
        let link = &mut self.devices[device as usize].link;
        // The event is stale if a transfer the other way has since changed the rate.
        let Some((_, way)) = link.next_end().filter(|&(end, _)| end <= self.now) else { return };
        let (ended, started) = link.end(self.now, way);
        if let Some(started) = started {
            self.mark_started(started);
        }
        self.await_transfer(device as usize);
        let stream = self.stream_of(ended);
        let Some(pipeline) = self.pipelines.get_mut(&ended) else { return self.end_operation(ended) };
        let (staged, short_of_room) = &mut self.staged[stream.index()];
        *staged -= pipeline.room_for_piece;
        let others = std::mem::take(short_of_room).into_iter().filter(|&other| other != ended);
        if pipeline.end_on_engine() {
            self.end_operation(ended);
        }
        [ended].into_iter().chain(others).for_each(|operation| self.advance_pipeline(operation));
    }

    pub(super) fn advance_pipeline(&mut self, operation: OperationIndex) {
        let stream = self.stream_of(operation);
        let Some(pipeline) = self.pipelines.get_mut(&operation) else { return };
        let (staged, short_of_room) = &mut self.staged[stream.index()];
        // The copy whose turn it is never waits for room that later ones have taken.
        let room = self.profile.staging_piece.0 * u64::from(self.profile.staging_buffers);
        let has_room = pipeline.has_turn || *staged + pipeline.room_for_piece <= room;
        short_of_room.extend((!has_room).then_some(operation));
        let way = if pipeline.is_upload { Way::Up } else { Way::Down };
        let (on_host, on_engine) = (has_room.then(|| pipeline.start_on_host()).flatten(), pipeline.start_on_engine());
        *staged += on_host.map_or(0, |_| pipeline.room_for_piece);
        if pipeline.is_done() {
            self.pipelines.remove(&operation);
        }
        if let Some(time) = on_host {
            self.after(time, Event::PieceStaged(operation));
        }
        if let Some(time) = on_engine {
            self.transfer(operation, way, time);
        }
    }

    pub(super) fn end_operation(&mut self, operation: OperationIndex) {
        self.schedule.operations[operation.index()].end = self.now;
        self.progress[operation.index()].ended = true;
        if let Some(stream) = self.queued_in(operation) {
            let queue = self.queue(stream);
            queue.entries -= 1;
            if let Some(thread) = queue.waiting_for_room.pop() {
                self.after(Nanos::ZERO, Event::CallIssues(thread));
            }
        }
        while let Some(waiter) = self.pop_follower(operation) {
            match waiter {
                Waiter::Operation(later) => {
                    self.delay_after(operation, later);
                    self.clear_one_wait(later);
                }
                Waiter::Thread(thread) => self.after(self.profile.latencies.wake, Event::CallReturns(thread)),
            }
        }
    }
}
