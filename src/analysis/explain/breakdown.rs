//! How each GPU's time divides: compute, communication, copies and idle time, whole and by step.

use serde::Serialize;

use super::part::{Operation, Part, Traits};
use super::{Lifted, Step};
use crate::analysis::blocking::LONG_CALL;
use crate::trace::{Action, DeviceId, Interval, Kind, Nanos, Process, ProcessId, Trace};

/// Every instant counts once, under the first of compute, communication and copy that is running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Shares {
    #[serde(rename = "compute_ns")]
    pub compute: Nanos,
    /// Communication with no compute beside it.
    #[serde(rename = "exposed_communication_ns")]
    pub exposed_communication: Nanos,
    /// Part of `compute`.
    #[serde(rename = "overlapped_communication_ns")]
    pub overlapped_communication: Nanos,
    #[serde(rename = "copy_ns")]
    pub copy: Nanos,
    /// The device may have been running work that the trace lacks, such as a graph's kernels.
    #[serde(rename = "unrecorded_ns")]
    pub unrecorded: Nanos,
    #[serde(rename = "idle_ns")]
    pub idle: Idle,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Idle {
    /// The next operation wasn't launched yet.
    pub host: Nanos,
    /// The same, just after a call had held the host until the device ran dry.
    pub after_sync: Nanos,
    /// It was launched, and on its way.
    pub latency: Nanos,
    /// It waited for another device.
    pub other_device: Nanos,
    pub unknown: Nanos,
    /// Before the first operation's launch, and after the last one's end.
    pub no_work: Nanos,
}

impl Idle {
    pub fn by_reason(&self) -> [(&'static str, Nanos); 6] {
        [
            ("waiting for the host", self.host),
            ("waiting for the host after a sync", self.after_sync),
            ("start latency", self.latency),
            ("waiting for another GPU", self.other_device),
            ("unknown", self.unknown),
            ("before and after all work", self.no_work),
        ]
    }

    pub fn total(&self) -> Nanos {
        self.by_reason().iter().map(|&(_, time)| time).sum()
    }
}

impl Shares {
    pub fn total(&self) -> Nanos {
        self.compute + self.exposed_communication + self.copy + self.unrecorded + self.idle.total()
    }

    /// Ranks finish together, so the one that the others wait for is the one that itself waits least.
    fn own_time(&self) -> Nanos {
        self.total() - self.exposed_communication - self.idle.other_device - self.idle.no_work
    }

    fn add(&mut self, state: State, time: Nanos) {
        *match state {
            State::Compute => &mut self.compute,
            State::Both => {
                self.overlapped_communication += time;
                &mut self.compute
            }
            State::Communication => &mut self.exposed_communication,
            State::Copy => &mut self.copy,
            State::Unrecorded => &mut self.unrecorded,
            State::Host => &mut self.idle.host,
            State::AfterSync => &mut self.idle.after_sync,
            State::Latency => &mut self.idle.latency,
            State::OtherDevice => &mut self.idle.other_device,
            State::Unknown => &mut self.idle.unknown,
            State::NoWork => &mut self.idle.no_work,
        } += time;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Compute,
    Both,
    Communication,
    Copy,
    Unrecorded,
    Host,
    AfterSync,
    Latency,
    OtherDevice,
    Unknown,
    NoWork,
}

/// One process's use of one GPU.
#[derive(Debug, Clone)]
pub struct Rank {
    pub process: ProcessId,
    pub device: DeviceId,
    /// Such as "rank 3" or "GPU 0".
    pub name: String,
    /// Over the steady stretch, where there is one.
    pub whole: Shares,
    /// One for each of its process's steps.
    pub steps: Vec<Shares>,
}

#[derive(Debug, Clone, Default)]
pub struct Breakdown {
    pub ranks: Vec<Rank>,
}

impl Breakdown {
    pub(super) fn of(trace: &Trace, lifted: &Lifted) -> Self {
        let counted = lifted.steady.as_ref().map_or(&lifted.kept[..], std::slice::from_ref);
        let mut ranks: Vec<Rank> = Vec::new();
        let has_processes =
            lifted.parts.first().map(|part| part.process) != lifted.parts.last().map(|part| part.process);
        for parts in lifted.parts.chunk_by(|a, b| a.process == b.process) {
            let process = parts[0].process;
            let steps = lifted.steps_of(process);
            let mut devices: Vec<DeviceId> = parts.iter().flat_map(|part| part.devices.iter().copied()).collect();
            devices.sort();
            devices.dedup();
            for &device in &devices {
                let name = match (trace.meta.process(process), has_processes) {
                    (Process { rank: Some(rank), .. }, _) if devices.len() == 1 => format!("rank {rank}"),
                    (info, true) => format!("pid {} GPU {}", info.pid.unwrap_or(process.0.into()), device.0),
                    (_, false) => format!("GPU {}", device.0),
                };
                let rank = Rank {
                    process,
                    device,
                    name,
                    whole: Shares::default(),
                    steps: vec![Shares::default(); steps.len()],
                };
                let mut sweep = Sweep { rank, counted, steps, step: 0, now: Nanos::ZERO, end: Nanos::ZERO };
                parts.iter().for_each(|part| sweep.part(trace, part, &lifted.traits));
                let missed = lifted.steady_wall() - sweep.rank.whole.total();
                sweep.rank.whole.idle.no_work += missed;
                ranks.push(sweep.rank);
            }
        }
        ranks.retain(|rank| rank.whole.total() > rank.whole.idle.no_work);
        Self { ranks }
    }

    /// `None` with a single rank.
    pub fn slowest(&self) -> Option<&Rank> {
        self.ranks.iter().max_by_key(|rank| rank.whole.own_time()).filter(|_| self.ranks.len() > 1)
    }

    /// Whether the slowest rank is behind another by a hundredth of the time, and so by more than chance.
    pub fn has_straggler(&self) -> bool {
        self.slowest().is_some_and(|Rank { whole: slowest, .. }| {
            self.ranks.iter().any(|rank| slowest.own_time() - rank.whole.own_time() > slowest.total() / 100)
        })
    }

    pub fn slowest_in_step(&self, step: usize) -> Option<&Rank> {
        let ranks = self.ranks.iter().filter(|rank| step < rank.steps.len());
        ranks.max_by_key(|rank| rank.steps[step].own_time()).filter(|_| self.ranks.len() > 1)
    }
}

/// Moves through time, giving each stretch to the whole and to its step.
struct Sweep<'a> {
    rank: Rank,
    steps: &'a [Step],
    /// The stretches that the whole is of.
    counted: &'a [Interval],
    step: usize,
    now: Nanos,
    end: Nanos,
}

impl Sweep<'_> {
    fn advance(&mut self, until: Nanos, state: State) {
        let time = Interval::new(self.now, until.min(self.end));
        if time.end <= time.start {
            return;
        }
        self.now = time.end;
        self.rank.whole.add(state, time.clipped(self.counted).map(Interval::duration).sum());
        while let Some(step) = self.steps.get(self.step) {
            if let Some(inside) = step.time.intersection(time) {
                self.rank.steps[self.step].add(state, inside.duration());
            }
            if step.time.end > time.end {
                break;
            }
            self.step += 1;
        }
    }

    fn part(&mut self, trace: &Trace, part: &Part, traits: &[Traits]) {
        (self.now, self.end) = (part.window.start, part.window.end);
        let device = self.rank.device;
        let is_here = |work: &Operation| part.streams[work.stream.index()].id.device == device;
        let mut by_start: Vec<&Operation> = part.operations.iter().filter(|work| is_here(work)).collect();
        by_start.sort_by_key(|work| work.time.start);
        let waits: Vec<Interval> =
            part.calls.iter().filter(|call| call.blocked.is_some()).map(|call| call.time).collect();
        let untraced =
            part.calls.iter().filter(|call| call.action == Action::GraphLaunch && call.operations.is_empty());
        let untraced: Vec<Nanos> = untraced.map(|call| call.time.start).collect();
        // Until when compute, communication, copies and untraced graphs are known to run.
        let mut busy = [self.now; 4];
        let mut last_launch = part.window.start;
        for (position, next) in by_start.into_iter().map(Some).chain([None]).enumerate() {
            let until = next.map_or(self.end, |next| next.time.start);
            self.run(busy, until);
            let launched = next.map_or(self.end, |next| part.call(next.call).issue);
            if let Some(&graph) =
                untraced.get(untraced.partition_point(|&graph| graph < last_launch)).filter(|&&graph| graph < launched)
            {
                self.advance(graph, State::Host);
                self.advance(until, State::Unrecorded);
            }
            let Some(next) = next else { return self.advance(self.end, State::NoWork) };
            if self.now < until {
                let wait = waits[..waits.partition_point(|wait| wait.start <= self.now)].last();
                let unlaunched = match part.call(next.call).span {
                    _ if position == 0 => State::NoWork,
                    None => State::Unknown,
                    _ if wait.is_some_and(|wait| wait.end + LONG_CALL >= self.now) => State::AfterSync,
                    _ => State::Host,
                };
                self.advance(launched.min(until), unlaunched);
                if next.wait.on().is_some_and(|other| !is_here(part.operation(other))) {
                    self.advance(next.ready.min(until), State::OtherDevice);
                }
                let is_staged = traits[next.label.index()].is_pageable();
                let delay = match part.call(next.call).action {
                    _ if next.unexplained() == Nanos::ZERO || is_staged => State::Latency,
                    // Some profilers trace a graph's copies and miss its kernels.
                    Action::GraphLaunch => State::Unrecorded,
                    _ => State::Unknown,
                };
                self.advance(until, delay);
            }
            last_launch = last_launch.max(launched);
            let class = match trace.labels.get(next.label).kind {
                Kind::Kernel => usize::from(traits[next.label.index()].is_communication),
                Kind::Copy | Kind::Memset => 2,
                Kind::Unrecorded => 3,
                _ => continue,
            };
            busy[class] = busy[class].max(next.time.end);
        }
    }

    fn run(&mut self, [compute, communication, copy, unrecorded]: [Nanos; 4], until: Nanos) {
        self.advance(compute.min(communication).min(until), State::Both);
        self.advance(compute.min(until), State::Compute);
        self.advance(communication.min(until), State::Communication);
        self.advance(copy.min(until), State::Copy);
        self.advance(unrecorded.min(until), State::Unrecorded);
    }
}
