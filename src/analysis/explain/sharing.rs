//! What operations on different streams compete for: multiprocessors, copy engines and hardware queues.
//!
//! A trace gives durations, not demands. So an operation takes room in a replay only where that agrees with what it
//! was seen to run beside, and a late start is put down to whatever let go of the device just before it.

use super::Cause;
use super::infer::mode_of;
use super::part::{LONGEST_LATENCY, Operation, OperationAt, Part, Room, Traits, Wait};
use crate::analysis::blocking::{CLOCK_SLACK, Evidence};
use crate::model::{Profile, Rule, Settings};
use crate::trace::{Bytes, Certainty, DeviceId, Direction, Mode, Nanos, Shape, Trace};

/// A start later than this may have been held by something.
const SUSPICIOUS_DELAY: Nanos = Nanos::micros(8);
/// How many neighbours in time are considered, so that the cost per operation is bounded.
const NEIGHBOURS: usize = 64;
/// Replays split a kernel into no more waves than this.
const MOST_WAVES: u64 = 4;

pub fn share(trace: &Trace, part: &mut Part, traits: &[Traits]) {
    for device in (0..part.devices.len() as u32).map(DeviceId) {
        let on_device = |at: &OperationAt| part.device_of(part.operation(*at).stream) == device;
        let mut by_start: Vec<OperationAt> = (0..part.operations.len() as u32).filter(on_device).collect();
        let streams = part.streams.iter().filter(|stream| stream.model.device == device).count();
        if streams == 1 {
            continue;
        }
        by_start.sort_by_key(|&at| part.operation(at).time.start);
        let info = trace.meta.process(part.process).devices.get(&part.devices[device.0 as usize]);
        let usual = Profile::h100();
        let size = Size {
            multiprocessors: info.and_then(|info| info.multiprocessors).unwrap_or(usual.multiprocessors).max(1),
            threads: info.and_then(|info| info.threads_per_multiprocessor).unwrap_or(usual.threads_per_multiprocessor),
        };
        let demands: Vec<Demand> = by_start.iter().map(|&at| size.demand(trace, part.operation(at), traits)).collect();
        share_copy_engines(trace, part, traits, &by_start);
        share_multiprocessors(part, &by_start, &demands);
        let queues = Settings::of(&trace.meta.settings).hardware_queues.unwrap_or(usual.hardware_queues);
        let shares_queues = streams > queues as usize;
        find_holders(part, traits, &by_start, &demands, shares_queues);
    }
    measure_duplex(part, traits);
    if part.devices.len() > 1 {
        find_holders_on_other_devices(part, traits);
    }
}

#[derive(Debug, Clone, Copy)]
struct Size {
    multiprocessors: u32,
    threads: u32,
}

#[derive(Debug, Clone, Copy)]
struct Demand {
    /// The share of the device that a kernel's blocks take at once; `None` where its shape is unknown.
    fill: Option<f32>,
    room: Room,
}

impl Size {
    /// The room is scaled to the built-in profile's device, which replays run on.
    fn demand(self, trace: &Trace, operation: &Operation, traits: &[Traits]) -> Demand {
        const REGISTERS: u64 = 65536;
        const SHARED_MEMORY_PER_THREAD: u64 = 114;
        let work = &traits[operation.label.index()];
        let product = |sides: [u32; 3]| sides.iter().fold(1u64, |all, &side| all.saturating_mul(side.into()));
        let shape = match trace.labels.get(operation.label).shape {
            Shape::Kernel(shape) if product(shape.grid) > 0 && product(shape.block) > 0 => shape,
            _ => return Demand { fill: (!work.is_kernel).then_some(0.0), room: Room::Nothing },
        };
        let (blocks, threads) = (product(shape.grid), product(shape.block).min(1024).next_multiple_of(32));
        let shared = [shape.static_shared, shape.dynamic_shared].into_iter().flatten();
        let shared = shared.fold(0u64, |all, bytes| all.saturating_add(bytes.0));
        let limits = [
            u64::from(self.threads) / threads,
            REGISTERS / (u64::from(shape.registers.unwrap_or(0)) * threads).max(1),
            u64::from(self.threads) * SHARED_MEMORY_PER_THREAD / shared.max(1),
        ];
        let each = limits.into_iter().fold(32, u64::min).max(1);
        let capacity = each * u64::from(self.multiprocessors);
        let fill = (blocks as f32 / capacity as f32).min(1.0);
        let usual = Profile::h100();
        // Whole multiprocessors' halves: coarse, but the engine places them in a few steps.
        let (threads, places) = (usual.threads_per_multiprocessor / 2, usual.multiprocessors * 2);
        let waves = blocks.div_ceil(capacity).min(MOST_WAVES) as u16;
        let blocks = (fill * places as f32).round() as u32;
        // A collective's duration is mostly waiting, and others run beside it.
        let room = if work.is_communication || blocks == 0 {
            Room::Nothing
        } else {
            Room::Multiprocessors { blocks, threads: threads as u16, waves }
        };
        Demand { fill: Some(fill), room }
    }
}

fn share_copy_engines(trace: &Trace, part: &mut Part, traits: &[Traits], by_start: &[OperationAt]) {
    let mut running: [Option<OperationAt>; 2] = [None; 2];
    for &at in by_start {
        // A graph's nodes keep their own order and times.
        let Some(way) = part.sole_work(part.call(part.operation(at).call), traits).and_then(Traits::way) else {
            continue;
        };
        let side = usize::from(way == Direction::DeviceToHost);
        let mut time = part.operation(at).time;
        if let Some(before) = running[side].map(|before| part.operation(before).time) {
            // A span between two events includes the wait for the engine.
            if trace.labels.get(part.operation(at).label).certainty == Certainty::Bound && before.end < time.end {
                time.start = time.start.max(before.end);
                part.operations[at as usize].time = time;
            }
            if before.end > time.start + Nanos::micros(2) {
                continue;
            }
        }
        running[side] = Some(at);
        part.operations[at as usize].room = Room::CopyEngine(way);
        if let Some(opposite) = running[1 - side] {
            let both = part.operation(opposite).time.intersection(time).map_or(Nanos::ZERO, |both| both.duration());
            [at, opposite].into_iter().for_each(|at| part.operations[at as usize].duplex_time += both);
        }
    }
}

/// Copies that ran alone give each way's rate; the others show how much of it is lost to a copy the other way.
fn measure_duplex(part: &mut Part, traits: &[Traits]) {
    let large = |way| {
        part.operations.iter().filter(move |copy| {
            let work = &traits[copy.label.index()];
            copy.room == Room::CopyEngine(way) && !work.is_pageable() && work.bytes() >= Bytes::mib(1)
        })
    };
    let (mut lost, mut together) = (0.0, 0.0);
    for way in [Direction::HostToDevice, Direction::DeviceToHost] {
        let bytes = |copy: &Operation| traits[copy.label.index()].bytes().0 as f64;
        let alone = large(way).filter(|copy| copy.duplex_time <= copy.time.duration() / 20);
        let (time, moved) =
            alone.fold((0.0, 0.0), |(time, moved), copy| (time + copy.time.duration().as_f64(), moved + bytes(copy)));
        for copy in large(way).filter(|copy| moved > 0.0 && copy.duplex_time > copy.time.duration() / 20) {
            lost += copy.time.duration().as_f64() - bytes(copy) * time / moved;
            together += copy.duplex_time.as_f64();
        }
    }
    if together > 0.0 {
        part.pace.duplex = (1.0 - lost / together).clamp(0.5, 1.0);
    }
}

fn share_multiprocessors(part: &mut Part, by_start: &[OperationAt], demands: &[Demand]) {
    let mut running: Vec<(Nanos, f32)> = Vec::new();
    for (&at, demand) in by_start.iter().zip(demands).filter(|(_, demand)| demand.room != Room::Nothing) {
        let operation = &mut part.operations[at as usize];
        // A kernel's first blocks start as the last of the one before are leaving.
        running.retain(|&(end, _)| end > operation.time.start + Nanos::micros(3));
        let fill = demand.fill.unwrap_or(0.0);
        if running.iter().map(|(_, fill)| fill).sum::<f32>() + fill <= 1.0 {
            running.push((operation.time.end, fill));
            operation.room = demand.room;
        }
    }
}

/// Looks for what held each operation that started late.
fn find_holders(part: &mut Part, traits: &[Traits], by_start: &[OperationAt], demands: &[Demand], shares_queues: bool) {
    // Positions in `by_start` of operations that may still be running, or have just ended.
    let mut near: Vec<usize> = Vec::new();
    for (position, &at) in by_start.iter().enumerate() {
        let late = part.operation(at).clone();
        near.retain(|&other| part.operation(by_start[other]).time.end + LONGEST_LATENCY > late.time.start);
        if late.time.start - late.ready > SUSPICIOUS_DELAY && part.call(late.call).operations.start == at {
            let others = near.iter().map(|&other| (by_start[other], demands[other])).filter(|&(other, _)| {
                let other = part.operation(other);
                other.stream != late.stream && other.time.end > late.ready + Nanos::micros(2)
            });
            let others: Vec<_> = others.collect();
            if let Some(wait) = holder(part, traits, &late, demands[position], &others, shares_queues) {
                put_behind(part, at, wait);
            }
        }
        if near.len() == NEIGHBOURS {
            near.remove(0);
        }
        near.push(position);
    }
}

/// A plain copy between devices, or an event that the source doesn't identify, can hold work on another device.
fn find_holders_on_other_devices(part: &mut Part, traits: &[Traits]) {
    let mut ends: Vec<_> = (0..).zip(&part.operations).map(|(at, operation)| (operation.time.end, at)).collect();
    ends.sort_unstable();
    for at in 0..part.operations.len() as u32 {
        let late = part.operation(at);
        if late.unexplained() == Nanos::ZERO || late.held_for > Nanos::ZERO {
            continue;
        }
        let is_plain_peer_copy = |work: &Operation| {
            traits[work.label.index()].is_peer_copy && mode_of(part.call(work.call)) == Some(Mode::Plain)
        };
        let ended = ends[..ends.partition_point(|&(end, _)| end <= late.time.start + CLOCK_SLACK)].iter().rev();
        let mut ended = ended.take_while(|&&(end, _)| end + LONGEST_LATENCY > late.time.start).take(NEIGHBOURS);
        let wait = ended.find_map(|&(_, other)| {
            let holder = part.operation(other);
            let rule = if is_plain_peer_copy(late) || is_plain_peer_copy(holder) {
                Some(Rule::PeerCopy)
            } else {
                (part.call(holder.call).loose_waits < part.call(late.call).loose_waits).then_some(Rule::Event)
            };
            let is_elsewhere = holder.call < late.call && part.device_of(holder.stream) != part.device_of(late.stream);
            rule.filter(|_| is_elsewhere).map(|rule| Wait::Rule(other, rule, Evidence::Likely))
        });
        if let Some(wait) = wait {
            put_behind(part, at, wait);
        }
    }
}

fn holder(
    part: &Part,
    traits: &[Traits],
    late: &Operation,
    demand: Demand,
    others: &[(OperationAt, Demand)],
    shares_queues: bool,
) -> Option<Wait> {
    let work = |operation: &Operation| &traits[operation.label.index()];
    let just_ended = |test: &dyn Fn(&Operation) -> bool| {
        let ended = others.iter().map(|&(at, _)| at).filter(|&at| {
            part.operation(at).time.end <= late.time.start + Nanos::micros(3) && test(part.operation(at))
        });
        ended.max_by_key(|&at| part.operation(at).time.end)
    };
    let way = work(late).way();
    if let Some(copy) = just_ended(&|other| way.is_some() && work(other).way() == way) {
        return Some(Wait::Resource(copy, Cause::CopyEngineBusy));
    }
    let loose_waits = |operation: &Operation| part.call(operation.call).loose_waits;
    if let Some(source) = just_ended(&|other| loose_waits(other) < loose_waits(late)) {
        return Some(Wait::Rule(source, Rule::Event, Evidence::Likely));
    }
    let kernels = others.iter().filter(|&&(at, _)| {
        work(part.operation(at)).is_kernel && part.operation(at).time.start + Nanos::micros(3) < late.time.start
    });
    let fill: f32 = kernels.clone().map(|(_, demand)| demand.fill.unwrap_or(1.0)).sum();
    if way.is_none() && fill + demand.fill.unwrap_or(0.0) >= 0.95 {
        let widest =
            || kernels.max_by(|a, b| a.1.fill.unwrap_or(1.0).total_cmp(&b.1.fill.unwrap_or(1.0))).map(|it| it.0);
        if let Some(kernel) = just_ended(&|other| work(other).is_kernel).or_else(|| widest().filter(|_| fill >= 0.95)) {
            return Some(Wait::Resource(kernel, Cause::DeviceFull));
        }
    }
    if let Some(ahead) = just_ended(&|other| shares_queues && other.call < late.call) {
        return Some(Wait::Resource(ahead, Cause::SharedHardwareQueue));
    }
    // Some devices have one copy engine for both ways.
    let opposite =
        just_ended(&|other| way.is_some() && work(other).way().is_some() && other.duplex_time == Nanos::ZERO);
    opposite
        .filter(|_| late.time.start - late.ready > LONGEST_LATENCY)
        .map(|copy| Wait::Resource(copy, Cause::CopyEngineBusy))
}

fn put_behind(part: &mut Part, at: OperationAt, wait: Wait) {
    let Some(holder) = wait.on().map(|holder| part.operation(holder).clone()) else { return };
    let late = &mut part.operations[at as usize];
    let ready = holder.time.end.min(late.time.start);
    (late.held_for, late.ready, late.wait) = (ready - late.ready, ready, wait);
    if holder.call < late.call && holder.time.end <= late.time.end {
        let call = late.call as usize;
        if part.last_of(part.call(holder.call)) == wait.on() {
            part.calls[call].behind = Some(holder.call);
        }
    }
}

/// Whether the engine will itself keep `late` waiting for `holder`. A near tie could go either way.
pub fn engine_shares(late: &Operation, holder: &Operation) -> bool {
    let places = Profile::h100().multiprocessors * 2;
    match (late.wait, late.room, holder.room) {
        _ if holder.time.start + SUSPICIOUS_DELAY > late.ready - late.held_for => false,
        (Wait::Resource(_, Cause::CopyEngineBusy), Room::CopyEngine(way), Room::CopyEngine(other)) => way == other,
        (Wait::Resource(_, Cause::DeviceFull), Room::Multiprocessors { .. }, Room::Multiprocessors { blocks, .. }) => {
            blocks >= places
        }
        _ => false,
    }
}
