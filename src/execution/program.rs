//! An execution as a program for the engine, and replays of it.
//!
//! The program keeps what was each call's and operation's own: host time, duration and start latency. It keeps no wait.
//! The engine works those out again from the rules and from what streams share. Every process and window is part of
//! the one program, with threads, streams and devices of its own. Only collectives make one wait for another.

use std::ops::Range;

use super::Execution;
use super::contention::InReplays;
use super::evidence::Evidence;
use super::tolerances::QUEUE_DEPTH;
use crate::model::{
    self, Call, CallIndex, DeviceSpec, GraphIndex, GraphNode, Invocation, Log, Machine, NodeIndex, Occupancy, Program,
    Rewrite, Rewritten, Settings, Stream, StreamIndex, Task, ThreadIndex, WorkIndex, Workload,
};
use crate::trace::{Interval, Nanos};

impl Workload for Execution {
    fn streams(&self) -> &[Stream] {
        &self.streams.specs
    }

    /// None are needed: launch blocking is already in each call's mode, and each stream has its own hardware queue.
    fn settings(&self) -> Settings {
        Settings::default()
    }

    #[inline(always)]
    fn task(&self, work: WorkIndex) -> Task {
        let (time, part) = (self.operation(work).time, self.part_of_work(work));
        let mut task = self.ordering.task(self, work);
        let ready = match self.contention.held(work).filter(|held| held.in_replays != InReplays::KeepsDelay) {
            Some(held) => {
                task.follows[1] = (held.in_replays == InReplays::Follows).then_some(held.wait.on);
                self.operation(held.wait.on).time.end
            }
            None => self.waits.start(self, work).ready,
        };
        // Work that began before its turn, as a kernel can, keeps its end.
        let (latency, start) = ((time.start - ready).max(Nanos::ZERO), time.start.max(ready));
        let (start, occupancy) = match self.collectives.arrivals.get(work) {
            Some(arrival) => (start.max(time.start + arrival.wait), Occupancy::Meeting(arrival.meeting)),
            None => (start, self.contention.occupancy(part, work)),
        };
        *task.work.time_mut() = (time.end - start - self.contention.lost_to_duplex(part, work)).max(Nanos::ZERO);
        task.is_followed |= self.contention.is_followed(work);
        Task { latency, occupancy, ..task }
    }

    fn graph(&self, graph: GraphIndex) -> impl Iterator<Item = GraphNode> {
        self.ordering.graph(self, graph)
    }

    fn device_count(&self) -> usize {
        self.devices.len()
    }
}

impl Program for Execution {
    fn first_calls(&self) -> impl Iterator<Item = Option<CallIndex>> {
        self.threads.all().map(|thread| self.threads.first_call(thread))
    }

    fn spawned_threads(&self) -> impl Iterator<Item = ThreadIndex> {
        self.threads.all().filter(|&thread| self.threads.thread(thread).started_by.is_some())
    }

    /// Parts that no collective ties together run in turn, which keeps less in flight.
    fn group_ends(&self) -> impl Iterator<Item = ThreadIndex> {
        let first = if self.collectives.meetings.is_empty() { 0 } else { self.parts.len() - 1 };
        (first..self.parts.len()).filter_map(|part| Some(ThreadIndex(self.threads.of_part(part).last()?.0 + 1)))
    }

    #[inline]
    fn next_call(&self, thread: ThreadIndex, call: CallIndex) -> Option<CallIndex> {
        self.threads.next_on(thread, call)
    }

    #[inline(always)]
    fn invocation(&self, thread: ThreadIndex, index: CallIndex) -> Invocation {
        let (time, issue) = (self.call(index).time, self.issue(index));
        let since = match self.threads.previous_on(thread, index) {
            Some(previous) => self.call(previous).time.end,
            None => self.threads.thread(thread).started_by.map_or(self.zero(), |start| self.issue(start)),
        };
        let resume = self.waits.of_call(index).map_or(issue, |wait| wait.resume);
        Invocation {
            call: self.model_call(index),
            before: time.start - since,
            own: issue - time.start,
            after: time.end - resume,
        }
    }
}

impl Execution {
    /// What the call asked of the rules.
    #[inline(always)]
    pub fn model_call(&self, call: CallIndex) -> Call {
        match self.waits.of_call(call) {
            Some(wait) if wait.is_contradicted => Call::Host,
            _ => self.ordering.call(self, call),
        }
    }

    /// The time on the trace's clock at which a replay's starts.
    pub fn zero(&self) -> Nanos {
        self.windows.joined.first().map_or(Nanos::ZERO, |window| window.start)
    }

    fn run<'l, L: Log>(&self, program: &Rewritten<Self>, log: &'l mut L) -> Ends<'l, L> {
        let devices = self.parts.iter().zip(&self.waits.usual).enumerate().flat_map(|(index, (part, usual))| {
            let spec = DeviceSpec {
                // Which streams shared a queue isn't recorded. Where it showed, `contention` keeps the order.
                hardware_queues: u32::MAX,
                queue_depth: usual.deepest_queue.max(QUEUE_DEPTH),
                duplex: self.contention.duplex(index),
                submit: usual.submit,
            };
            std::iter::repeat_n(spec, part.devices.len())
        });
        let meetings = self.collectives.meetings.iter();
        let sizes: Vec<u32> = meetings.map(|meeting| self.collectives.kernels(meeting).len() as u32).collect();
        let machine = Machine { devices: devices.collect(), profile: None, meeting_sizes: &sizes };
        let parts = (0..self.parts.len()).map(|part| PartEnds::new(self, part)).collect();
        let mut ends = Ends { parts, current: 0, threads: vec![NEVER; self.threads.all().len()], log };
        model::run(program, &machine, &mut ends);
        ends
    }

    fn steady_in(&self, parts: &[PartEnds]) -> Option<Nanos> {
        (0..).zip(parts).filter_map(|(part, ends)| ends.steady(self.steps.of_part(part)?.follows_step)).max()
    }

    /// Runs each part as far as its call in `ends`. The `wall` is when the last work ends.
    pub fn replay_until<'a>(&'a self, rewrites: Vec<Box<dyn Rewrite + 'a>>, ends: &[u32]) -> Replay {
        let mut program = Rewritten::new(self, rewrites);
        program.ends = self.threads.all().map(|thread| CallIndex(ends[self.threads.thread(thread).part])).collect();
        let parts = self.run(&program, &mut Deaf).parts;
        let wall = parts.iter().flat_map(|part| part.ends).fold(Nanos::ZERO, Nanos::max);
        Replay { wall, steady: self.steady_in(&parts).unwrap_or(wall), lengthening: Vec::new() }
    }

    /// Runs the program with these rewrites. `log` hears times on the replay's clock.
    pub fn replay_with<'a>(&'a self, rewrites: Vec<Box<dyn Rewrite + 'a>>, log: &mut impl Log) -> Replay {
        let ends = self.run(&Rewritten::new(self, rewrites), log);
        // By window: the last end of any part, as it was and as it is replayed.
        let mut latest = vec![None; self.windows.joined.len()];
        for (index, part) in self.parts.iter().enumerate() {
            let closing = self.threads.of_call(self.threads.closing_call(index));
            // Without recorded joins, only the thread with the last call decides the end.
            let awaited =
                self.threads.of_part(index).filter(|&it| it == closing || self.threads.evidence == Evidence::Stated);
            let on_host = awaited.map(|thread| {
                let rest = part.host_end() - self.call(self.threads.last_call(thread)).time.end;
                ends.threads[thread.index()] + if thread == closing { rest } else { Nanos::ZERO }
            });
            let replayed = ends.parts[index].ends.into_iter().chain(on_host).fold(NEVER, Nanos::max);
            let (last_real, last_replayed) = latest[part.window].unwrap_or((part.end, NEVER));
            latest[part.window] = Some((part.end.max(last_real), (replayed + self.zero()).max(last_replayed)));
        }
        let later = latest.into_iter().map(|ends| ends.map_or(Nanos::ZERO, |(real, replayed)| replayed - real));
        let lengthening: Vec<Nanos> = later.collect();
        let wall = self.wall() + lengthening.iter().copied().sum();
        Replay {
            wall,
            steady: self.steady_in(&ends.parts).filter(|_| self.steps.steady.is_some()).unwrap_or(wall),
            lengthening,
        }
    }

    pub fn replay<'a>(&'a self, rewrites: Vec<Box<dyn Rewrite + 'a>>) -> Replay {
        self.replay_with(rewrites, &mut Deaf)
    }
}

#[derive(Debug, Clone)]
pub struct Replay {
    /// Time after a window's last part has ended stays as it was.
    pub wall: Nanos,
    /// How long the steady stretch's GPU work takes, or else `wall`. Only its change from another replay counts.
    pub steady: Nanos,
    /// By window, how much later it ends than it did.
    pub lengthening: Vec<Nanos>,
}

struct Deaf;

impl Log for Deaf {}

const NEVER: Nanos = Nanos(i64::MIN / 2);

struct PartEnds {
    operations: Range<u32>,
    steady: Range<u32>,
    /// Of the work before the steady stretch, in it and after it.
    ends: [Nanos; 3],
    first_steady_start: Nanos,
}

impl PartEnds {
    fn new(execution: &Execution, part: usize) -> Self {
        let operations = execution.parts[part].operations.clone();
        let steady = execution.steady_work(part);
        Self { operations, steady, ends: [NEVER; 3], first_steady_start: Nanos::MAX }
    }

    fn steady(&self, follows_step: bool) -> Option<Nanos> {
        let [before, inside, _] = self.ends;
        (inside > NEVER).then(|| inside - if follows_step { before } else { self.first_steady_start })
    }
}

struct Ends<'a, L> {
    parts: Vec<PartEnds>,
    /// That of the last work to end.
    current: usize,
    threads: Vec<Nanos>,
    log: &'a mut L,
}

impl<L: Log> Log for Ends<'_, L> {
    #[inline]
    fn returned(&mut self, call: CallIndex, time: Interval) {
        self.log.returned(call, time);
    }

    #[inline]
    fn ended(&mut self, node: NodeIndex, work: Option<(StreamIndex, WorkIndex)>, time: Interval) {
        if let Some((_, WorkIndex(work))) = work {
            if !self.parts[self.current].operations.contains(&work) {
                self.current = self.parts.partition_point(|part| part.operations.end <= work);
            }
            let part = &mut self.parts[self.current];
            let stretch = usize::from(work >= part.steady.start) + usize::from(work >= part.steady.end);
            part.ends[stretch] = part.ends[stretch].max(time.end);
            if stretch == 1 {
                part.first_steady_start = part.first_steady_start.min(time.start);
            }
        }
        self.log.ended(node, work, time);
    }

    fn finished(&mut self, thread: ThreadIndex, time: Nanos) {
        self.threads[thread.index()] = time;
    }
}
