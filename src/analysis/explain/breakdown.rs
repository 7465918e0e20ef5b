//! How each GPU's time divides: compute, communication, copies and idle time, whole and by step.

use serde::Serialize;

use super::{Communication, Detail, Finding};
use crate::execution::tolerances::LONG_CALL;
use crate::execution::{Execution, Part, Step};
use crate::trace::{DeviceId, Effect, GpuId, Gpus, Interval, Kind, Nanos, Process, ProcessId, Trace};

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
    pub fn total(&self) -> Nanos {
        [self.host, self.after_sync, self.latency, self.other_device, self.unknown, self.no_work].into_iter().sum()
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
    pub name: RankName,
    /// Over the steady stretch, where there is one.
    pub whole: Shares,
    /// One for each of its process's steps.
    pub steps: Vec<Shares>,
}

/// The least that tells a rank from the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RankName {
    Rank(u32),
    ProcessAndGpu(u64, GpuId),
    Gpu(GpuId),
}

#[derive(Debug, Clone, Default)]
pub struct Breakdown {
    pub ranks: Vec<Rank>,
    slowest: Option<usize>,
}

impl Breakdown {
    pub(super) fn of(trace: &Trace, execution: &Execution) -> Self {
        let counted = execution.steps.steady.as_ref().map_or(&execution.windows.covered[..], std::slice::from_ref);
        let processes: Vec<&[Part]> = execution.parts.chunk_by(|a, b| a.process == b.process).collect();
        let (mut ranks, gpus) = (Vec::<Rank>::new(), Gpus::of(trace));
        for parts in &processes {
            let (process, mut uses) = (parts[0].process, Vec::new());
            for part in *parts {
                uses.extend(
                    part.devices.clone().map(|device| (execution.devices[device as usize].id, part, DeviceId(device))),
                );
            }
            uses.sort_by_key(|&(device, ..)| device);
            let devices: Vec<_> = uses.chunk_by(|a, b| a.0 == b.0).collect();
            for uses in &devices {
                let (device, steps) = (uses[0].0, execution.steps.of_process(process));
                let name = match trace.meta.process(process) {
                    Process { rank: Some(rank), .. } if devices.len() == 1 => RankName::Rank(*rank),
                    info if processes.len() > 1 => {
                        RankName::ProcessAndGpu(info.pid.unwrap_or(process.0.into()), gpus.get(process, device))
                    }
                    _ => RankName::Gpu(gpus.get(process, device)),
                };
                let rank = Rank {
                    process,
                    device,
                    name,
                    whole: Shares::default(),
                    steps: vec![Shares::default(); steps.len()],
                };
                let mut sweep = Sweep { rank, counted, steps, now: Nanos::ZERO, end: Nanos::ZERO };
                uses.iter().for_each(|&(_, part, device)| sweep.part(execution, part, device));
                sweep.rank.whole.idle.no_work += execution.steady_wall() - sweep.rank.whole.total();
                ranks.push(sweep.rank);
            }
        }
        ranks.retain(|rank| rank.whole.total() > rank.whole.idle.no_work);
        Self { ranks, slowest: None }
    }

    /// Collectives show whom the others waited for. Without any, it is the rank that is busy longest, if that is by a
    /// hundredth of the time, and so by more than chance.
    pub(super) fn name_slowest(&mut self, execution: &Execution, findings: &[Finding], communication: &Communication) {
        let own_time = |&rank: &usize| self.ranks[rank].whole.own_time();
        let late =
            findings.iter().find_map(|it| if let Detail::Late { slowest, .. } = it.detail { slowest } else { None });
        self.slowest = match &execution.collectives {
            collectives if collectives.lacks_ranks => None,
            collectives if collectives.meetings.is_empty() => {
                (0..self.ranks.len()).max_by_key(own_time).filter(|slowest| {
                    (0..self.ranks.len())
                        .any(|rank| own_time(slowest) - own_time(&rank) > execution.steady_wall() / 100)
                })
            }
            _ => communication
                .nearly_always_last(execution.steady_wall() / 100)
                .or(late)
                .and_then(|process| self.ranks.iter().position(|rank| rank.process == process)),
        };
    }

    /// `None` for one rank, even ranks, ranks that take turns, and a job that isn't all there.
    pub fn slowest(&self) -> Option<&Rank> {
        self.slowest.map(|rank| &self.ranks[rank])
    }

    pub fn of_process(&self, process: ProcessId) -> Option<&Rank> {
        self.ranks.iter().find(|rank| rank.process == process)
    }

    pub fn slowest_in_step(&self, step: usize) -> Option<&Rank> {
        let ranks = self.ranks.iter().filter(|rank| step < rank.steps.len());
        ranks.max_by_key(|rank| rank.steps[step].own_time()).filter(|_| self.ranks.len() > 1)
    }
}

/// Moves through time, giving each stretch to the whole and to its step.
struct Sweep<'a> {
    rank: Rank,
    /// The steps, and the stretches that the whole is of, less those that are past.
    steps: &'a [Step],
    counted: &'a [Interval],
    now: Nanos,
    end: Nanos,
}

impl Sweep<'_> {
    #[inline]
    fn advance(&mut self, until: Nanos, state: State) {
        let time = Interval::new(self.now, until.min(self.end));
        if time.end <= time.start {
            return;
        }
        self.now = time.end;
        while let [stretch, later @ ..] = self.counted {
            self.rank.whole.add(state, stretch.intersection(time).map_or(Nanos::ZERO, Interval::duration));
            if stretch.end > time.end {
                break;
            }
            self.counted = later;
        }
        while let [step, later @ ..] = self.steps {
            self.rank.steps[step.number - 1]
                .add(state, step.time.intersection(time).map_or(Nanos::ZERO, Interval::duration));
            if step.time.end > time.end {
                break;
            }
            self.steps = later;
        }
    }

    /// `device` is as the execution numbers them.
    fn part(&mut self, execution: &Execution, part: &Part, device: DeviceId) {
        (self.now, self.end) = (part.time.start, part.time.end);
        let waits: Vec<Interval> = execution.blocked_calls(part).map(|call| execution.call(call).time).collect();
        let untraced = part.calls().filter(|&call| {
            execution.call(call).operations.is_empty() && execution.effect(call) == Effect::GraphLaunch
        });
        let untraced: Vec<Nanos> = untraced.map(|call| execution.call(call).time.start).collect();
        // Until when compute, communication, copies and untraced graphs are known to run.
        let mut busy = [self.now; 4];
        let mut last_launch = part.time.start;
        for (position, work) in execution.by_start(device).iter().copied().map(Some).chain([None]).enumerate() {
            let next = work.map(|work| execution.operation(work));
            let until = next.map_or(self.end, |next| next.time.start);
            self.run(busy, until);
            let launched = || next.map_or(part.time.end, |next| execution.issue(next.call));
            if !untraced.is_empty() {
                let first_since = untraced.get(untraced.partition_point(|&graph| graph < last_launch));
                if let Some(&graph) = first_since.filter(|&&graph| graph < launched()) {
                    self.advance(graph, State::Host);
                    self.advance(until, State::Unrecorded);
                }
                last_launch = last_launch.max(launched());
            }
            let Some((work, next)) = work.zip(next) else { return self.advance(self.end, State::NoWork) };
            let meaning = execution.meaning(work);
            if self.now < until {
                let (start, launched) = (execution.start(work), launched().min(until));
                if self.now < launched {
                    let wait = waits[..waits.partition_point(|wait| wait.start <= self.now)].last();
                    let unlaunched = match execution.call(next.call).span {
                        _ if position == 0 => State::NoWork,
                        None => State::Unknown,
                        _ if wait.is_some_and(|wait| wait.end + LONG_CALL >= self.now) => State::AfterSync,
                        _ => State::Host,
                    };
                    self.advance(launched, unlaunched);
                }
                if start.wait.is_some_and(|wait| execution.device_of(wait.on) != device) {
                    self.advance(start.ready.min(until), State::OtherDevice);
                }
                let delay = match execution.effect(next.call) {
                    _ if start.unexplained() == Nanos::ZERO || meaning.is_pageable() => State::Latency,
                    // Some profilers trace a graph's copies and miss its kernels.
                    Effect::GraphLaunch => State::Unrecorded,
                    _ => State::Unknown,
                };
                self.advance(until, delay);
            }
            let class = match meaning.kind {
                Kind::Kernel => usize::from(meaning.is_communication),
                Kind::Copy | Kind::Memset => 2,
                Kind::Unrecorded => 3,
                _ => continue,
            };
            busy[class] = busy[class].max(next.time.end);
        }
    }

    #[inline]
    fn run(&mut self, [compute, communication, copy, unrecorded]: [Nanos; 4], until: Nanos) {
        self.advance(compute.min(communication).min(until), State::Both);
        self.advance(compute.min(until), State::Compute);
        self.advance(communication.min(until), State::Communication);
        self.advance(copy.min(until), State::Copy);
        self.advance(unrecorded.min(until), State::Unrecorded);
    }
}
