//! Writes a part as a program, with fixes applied, and replays it.
//!
//! A program keeps what was each call's and operation's own: host time, duration and start latency. It keeps no wait.
//! The engine works those out again from the rules and the shared resources.

use std::ops::Range;

use super::Cause;
use super::habits::SMALL_COPY;
use super::infer::{holds, mode_of};
use super::part::{CallAt, HostCall, Operation, Order, Part, Room, Traits, Wait};
use super::sharing::engine_shares;
use crate::model::{
    Call, CallIndex, Copy, EventIndex, GraphIndex, GraphNode, Kernel, Profile, Program, Rule, Schedule, Settings,
    StreamIndex, ThreadIndex, TimedCall, Work, WorkIndex, simulate,
};
use crate::trace::{Action, Direction, Memory, Mode, Nanos, StreamKind};

/// A free or an allocation that takes longer is setting up a context or a library, which a pool wouldn't spare.
const LONGEST_ALLOCATION: Nanos = Nanos::millis(50);

/// A rewrite of the program. The default changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Fix {
    /// Each cause to take away, and whether that is its one-off instances or its steady ones.
    pub causes: Vec<(Cause, bool)>,
    /// Bytes per nanosecond up and down between pinned memory and the device. Without them, copies get no faster.
    pub pinned_rates: Option<[f64; 2]>,
    /// By `LabelId`, what each operation's duration is multiplied by. Empty for no change.
    pub scales: Vec<f64>,
}

impl Fix {
    fn removes(&self, cause: Cause, call: &HostCall) -> bool {
        self.causes.contains(&(cause, call.one_off))
    }

    /// A fix may take away the wait that made a copy safe to use, so the use gets one of its own.
    fn keeps_waiting_for(&self, call: &HostCall) -> Option<CallAt> {
        call.needs_copy.filter(|_| !self.causes.is_empty() || !self.scales.is_empty())
    }

    fn removes_all(&self, cause: Cause) -> bool {
        self.causes.iter().any(|&(removed, _)| removed == cause)
    }
}

/// Where one of the part's calls went.
#[derive(Debug, Clone)]
pub struct Place {
    pub calls: Range<u32>,
    /// The others stand for inferred edges and for latency.
    pub main: CallIndex,
    /// Its own time on the host before it is issued, and after it resumes.
    pub before: Nanos,
    pub after: Nanos,
    pub is_gone: bool,
}

/// The first works have the indices of the part's operations.
#[derive(Debug, Clone)]
pub struct Lowered {
    pub program: Program,
    /// By operation: how much of its work's time is the latency before its start.
    pub leads: Vec<Nanos>,
}

/// Fills `places`, if given, with where each call went.
pub fn lower(part: &Part, traits: &[Traits], fix: &Fix, mut places: Option<&mut Vec<Place>>) -> Lowered {
    let mut lowering = Lowering {
        part,
        traits,
        fix,
        is_followed: vec![false; part.calls.len()],
        moves: moved_streams(part, traits, fix),
        pooled: pooled_calls(part, fix),
        program: Program::default(),
        leads: Vec::with_capacity(part.operations.len()),
    };
    for call in &part.calls {
        let synced = if let Order::SyncEvent(source) = call.order { Some(source) } else { None };
        [call.follows, call.behind, synced, fix.keeps_waiting_for(call)]
            .into_iter()
            .flatten()
            .for_each(|at| lowering.is_followed[at as usize] = true);
    }
    lowering.program.streams = part.streams.iter().map(|stream| stream.model).collect();
    // Which streams shared a queue isn't recorded. Where it showed, `HostCall::behind` keeps the order.
    let most_queues =
        if fix.removes_all(Cause::SharedHardwareQueue) { Settings::MOST_HARDWARE_QUEUES } else { u32::MAX };
    lowering.program.settings.hardware_queues = Some(most_queues.min(part.streams.len() as u32));
    lowering.program.works.reserve(part.operations.len());
    part.operations.iter().for_each(|operation| lowering.add_work(operation));

    let mut chains =
        vec![Chain { calls: Vec::new(), resumed: part.window.start, owed: Nanos::ZERO }; part.chains as usize];
    chains[0].calls.reserve(part.calls.len() + 1);
    for call in &part.calls {
        if let Order::Spawn(first) = call.order {
            chains[part.call(first).chain as usize].resumed = call.issue;
        }
    }
    for (at, call) in (0..).zip(&part.calls) {
        let place = lowering.add_call(at, &mut chains[call.chain as usize]);
        if let Some(places) = &mut places {
            places.push(place);
        }
    }
    // A thread that something waits for ends only when its last call has returned.
    let mut ends = vec![part.window.start; chains.len()];
    part.calls.iter().for_each(|call| ends[call.chain as usize] = call.time.end);
    ends[part.call(part.closing).chain as usize] = part.host_end;
    for (chain, end) in chains.iter_mut().zip(ends) {
        let host = chain.spend(end);
        chain.calls.push(TimedCall { call: Call::Host, host });
    }
    let Lowering { mut program, leads, .. } = lowering;
    for mut chain in chains {
        let first = program.calls.len() as u32;
        program.threads.push(first..first + chain.calls.len() as u32);
        if first == 0 { program.calls = chain.calls } else { program.calls.append(&mut chain.calls) }
    }
    for (place, call) in places.into_iter().flatten().zip(&part.calls).filter(|(_, call)| call.chain > 0) {
        let first = program.threads[call.chain as usize].start;
        (place.calls, place.main) =
            (place.calls.start + first..place.calls.end + first, CallIndex(place.main.0 + first));
    }
    Lowered { program, leads }
}

impl Lowered {
    pub fn replay(&self, part: &Part) -> Schedule {
        let mut profile = Profile::h100().clone();
        let latencies = &mut profile.latencies;
        for own in [&mut latencies.next_kernel, &mut latencies.handover, &mut latencies.graph_node] {
            *own = Nanos::ZERO;
        }
        (latencies.wake, latencies.host_function, latencies.submit) = (Nanos::ZERO, Nanos::ZERO, part.pace.submit);
        profile.rates.duplex = part.pace.duplex;
        // Inferred edges and latencies take entries that the real queue didn't hold.
        let entries_per_call = self.program.calls.len() as f64 / part.calls.len() as f64;
        profile.queue_depth =
            (f64::from(profile.queue_depth.max(part.pace.deepest_queue)) * entries_per_call).ceil() as u32;
        simulate(&self.program, &profile)
    }

    /// When the replay ends, on the trace's clock. A thread that isn't known to be waited for counts only if it closes.
    pub fn end(&self, part: &Part, schedule: &Schedule) -> Nanos {
        let closing = part.call(part.closing).chain;
        let awaited = (0..).zip(&self.program.threads).filter(|&(chain, _)| part.knows_threads || chain == closing);
        let host_end =
            awaited.map(|(_, calls)| schedule.calls[calls.end as usize - 1].end).fold(Nanos::ZERO, Nanos::max);
        part.window.start + schedule.operations.iter().map(|time| time.end).fold(host_end, Nanos::max)
    }
}

/// One thread of the program.
#[derive(Debug, Clone)]
struct Chain {
    calls: Vec<TimedCall>,
    /// On the trace's clock: up to when its host time is accounted for.
    resumed: Nanos,
    /// Host time that is still to be left out.
    owed: Nanos,
}

impl Chain {
    /// The host time from where it last resumed until then.
    fn spend(&mut self, until: Nanos) -> Nanos {
        let left = until - self.resumed - self.owed;
        (self.resumed, self.owed) = (until, (Nanos::ZERO - left).max(Nanos::ZERO));
        left.max(Nanos::ZERO)
    }

    fn push(&mut self, call: Call) {
        self.calls.push(TimedCall { call, host: Nanos::ZERO });
    }
}

struct Lowering<'a> {
    part: &'a Part,
    traits: &'a [Traits],
    fix: &'a Fix,
    /// By call: whether another's work follows its own through an inferred edge.
    is_followed: Vec<bool>,
    /// By call, the stream that a fix moves it to. Empty if it moves none.
    moves: Vec<Option<StreamIndex>>,
    /// The calls among which a pool replaces frees and allocations.
    pooled: Range<CallAt>,
    program: Program,
    leads: Vec<Nanos>,
}

impl Lowering<'_> {
    fn pins(&self, call: &HostCall) -> bool {
        self.fix.removes(Cause::PageableCopy, call)
            && (call.habit == Some(Cause::PageableCopy) || mode_of(call) == Some(Mode::Plain))
            && self.part.sole_work(call, self.traits).is_some_and(Traits::is_pageable)
    }

    /// Staged copies from several threads can overlap, but once pinned they take turns.
    fn room_of(&self, operation: &Operation) -> Room {
        let way = self.traits[operation.label.index()].way().filter(|_| self.pins(self.part.call(operation.call)));
        way.map_or(operation.room, Room::CopyEngine)
    }

    fn gets_own_queue(&self, operation: &Operation) -> bool {
        matches!(operation.wait, Wait::Resource(_, cause @ Cause::SharedHardwareQueue) if self.fix.removes_all(cause))
    }

    fn add_work(&mut self, operation: &Operation) {
        let (part, work) = (self.part, &self.traits[operation.label.index()]);
        let (call, pace) = (part.call(operation.call), part.pace);
        let ready = match operation.wait {
            Wait::Resource(holder, _) | Wait::Rule(holder, ..) if call.behind == Some(part.operation(holder).call) => {
                part.operation(holder).time.end
            }
            Wait::Resource(holder, _) if engine_shares(operation, part.operation(holder)) => {
                part.operation(holder).time.end
            }
            // Nothing in the program would hold it, so it keeps the delay.
            Wait::Resource(..) => operation.ready - operation.held_for,
            Wait::Rule(_, Rule::Event | Rule::PeerCopy, _) => operation.ready - operation.held_for,
            _ => operation.ready,
        };
        let mut lead = operation.time.start - ready;
        let mut time = operation.time.duration() - Nanos::rounded(operation.duplex_time.as_f64() * (1.0 - pace.duplex));
        let is_graphed = self.fix.removes_all(Cause::LaunchBound) && operation.wait == Wait::Launch;
        if self.pins(call) || self.gets_own_queue(operation) || (is_graphed && operation.unexplained() == Nanos::ZERO) {
            lead = lead.min(pace.gap);
        }
        if let Some(rates) = self.fix.pinned_rates.filter(|_| self.pins(call)) {
            let rate = rates[usize::from(work.way() == Some(Direction::DeviceToHost))];
            time = time.min(Profile::h100().time_to_move(work.bytes(), rate));
        }
        if let Some(scale) = self.fix.scales.get(operation.label.index()) {
            time = Nanos::rounded(time.as_f64() * scale);
        }
        self.leads.push(lead.max(Nanos::ZERO));
        // Latency must not be spent holding what others need, so there it becomes work of its own.
        let room = if call.operations.len() == 1 { self.room_of(operation) } else { Room::Nothing };
        let time = (time + if room == Room::Nothing { lead } else { lead.min(Nanos::ZERO) }).max(Nanos::ZERO);
        self.program.works.push(match (room, work.work) {
            (Room::CopyEngine(_), Work::Copy(copy)) => {
                // Its duration already includes any staging.
                let pin = |memory| if memory == Memory::Pageable { Memory::Pinned } else { memory };
                Work::Copy(Copy { from: pin(copy.from), to: pin(copy.to), transfer: time, ..copy })
            }
            (Room::Multiprocessors { blocks, threads, waves }, _) => Work::Kernel(Kernel {
                blocks: u64::from(blocks) * u64::from(waves),
                threads: threads.into(),
                block_time: time / i64::from(waves),
            }),
            _ => roomless(time),
        });
    }

    fn add_call(&mut self, at: CallAt, chain: &mut Chain) -> Place {
        let call = self.part.call(at);
        let (before, after) = (call.issue - call.time.start, call.time.end - call.resume);
        let mut change = Change { order: call.order, holds: call.holds, before, after, is_gone: false };
        if !self.fix.causes.is_empty() {
            self.apply_fix(at, &mut change);
        }
        if let Some(copy) = self.fix.keeps_waiting_for(call) {
            let host = chain.spend(call.time.start);
            chain.calls.push(TimedCall { call: Call::EventSynchronize { event: EventIndex(copy) }, host });
        }
        chain.owed += (before - change.before).min((call.issue - chain.resumed).max(Nanos::ZERO));
        let host = chain.spend(call.issue);
        (chain.resumed, chain.owed) = (call.resume, chain.owed + after - change.after);

        let first = chain.calls.len();
        let mut main = first;
        let event = EventIndex;
        let moved_to = self.moves.get(at as usize).copied().flatten();
        let moved = |stream| moved_to.unwrap_or(stream);
        match change.order {
            Order::Submit(stream) => {
                let stream = moved(stream);
                let behind = call.behind.filter(|_| !self.gets_own_queue(self.part.operation(call.operations.start)));
                for source in [call.follows, behind].into_iter().flatten() {
                    chain.push(Call::StreamWaitEvent { event: event(source), stream });
                }
                let lead = self.leads[call.operations.start as usize];
                if lead > Nanos::ZERO
                    && matches!(self.part.operations_of(call), [only] if self.room_of(only) != Room::Nothing)
                {
                    chain.push(Call::Submit { stream, work: self.program.add_work(roomless(lead)), mode: Mode::Async });
                    self.leads[call.operations.start as usize] = Nanos::ZERO;
                }
                main = chain.calls.len();
                if call.operations.len() == 1 {
                    let mode = if change.holds { Mode::ReturnsResult } else { Mode::Async };
                    chain.push(Call::Submit { stream, work: WorkIndex(call.operations.start), mode });
                } else {
                    chain.push(Call::GraphLaunch { stream, graph: GraphIndex(self.program.graphs.len() as u32) });
                    self.program.graphs.push(graph_of(self.part, call));
                    if change.holds {
                        chain.push(Call::StreamSynchronize { stream });
                    }
                }
                if self.is_followed[at as usize] {
                    chain.push(Call::EventRecord { event: event(at), stream });
                }
            }
            Order::Nothing => chain.push(Call::Host),
            Order::Record(stream) => chain.push(Call::EventRecord { event: event(at), stream: moved(stream) }),
            Order::WaitEvent(stream, record) => {
                chain.push(Call::StreamWaitEvent { event: event(record), stream: moved(stream) });
            }
            Order::SyncEvent(record) => chain.push(Call::EventSynchronize { event: event(record) }),
            Order::SyncStream(stream) => chain.push(Call::StreamSynchronize { stream }),
            Order::SyncDevice(device) => chain.push(Call::DeviceSynchronize { device }),
            // Not `Call::Free`, which would lock out other threads: the calls that really were keep that time.
            Order::Free(device) => chain.push(Call::DeviceSynchronize { device }),
            Order::Spawn(first) => chain.push(Call::Spawn { thread: ThreadIndex(self.part.call(first).chain) }),
            Order::Join(last) => chain.push(Call::Join { thread: ThreadIndex(self.part.call(last).chain) }),
        }
        chain.calls[first].host = host;
        let Change { before, after, is_gone, .. } = change;
        Place { calls: first as u32..chain.calls.len() as u32, main: CallIndex(main as u32), before, after, is_gone }
    }

    fn apply_fix(&self, at: CallAt, change: &mut Change) {
        let (part, fix, call) = (self.part, self.fix, self.part.call(at));
        let work = part.sole_work(call, self.traits);
        let is_pooled = self.pooled.contains(&at) && change.before + change.after < LONGEST_ALLOCATION;
        let pins = self.pins(call);
        if pins {
            change.make_brief(part.pace.call);
            let is_needed = work.and_then(Traits::way) == Some(Direction::DeviceToHost) && !part.has_work_after(at);
            change.holds &= mode_of(call) == Some(Mode::Plain) || is_needed;
        }
        match call.habit.filter(|&habit| fix.removes(habit, call)) {
            Some(_) if call.is_sync() => change.remove(),
            Some(_) if call.action == Action::Free && is_pooled => change.remove(),
            Some(_) if call.action == Action::Free => change.order = Order::Nothing,
            // The read that an `.item()` makes goes with its sync.
            Some(Cause::ExplicitSync) => {
                change.holds = false;
                change.make_brief(Nanos::ZERO);
            }
            Some(Cause::SyncCopy) => {
                change.holds &= !pins && work.is_some_and(|work| holds(work, Mode::Async));
                if !change.holds && work.is_none_or(|work| pins || !work.is_pageable() || work.bytes() <= SMALL_COPY) {
                    change.make_brief(part.pace.call);
                }
            }
            Some(Cause::ImplicitSync | Cause::PageableCopy) if !pins => {
                change.holds = false;
                change.make_brief(part.pace.call);
            }
            _ if call.action == Action::Allocate && is_pooled => change.remove(),
            _ => {}
        }
        let loading = call.loading.min(change.before);
        if fix.removes_all(Cause::LaunchBound) && call.could_be_graphed() {
            change.before = loading;
            change.after = change.after.min(Nanos::ZERO);
        }
        if fix.removes_all(Cause::ModuleLoad) {
            change.before -= loading;
        }
    }
}

/// From the first free that waited to the last launch. Empty unless several did, since one shows no reuse.
fn pooled_calls(part: &Part, fix: &Fix) -> Range<CallAt> {
    if !fix.removes_all(Cause::ImplicitSync) {
        return 0..0;
    }
    let waited = |call: &HostCall| {
        call.action == Action::Free
            && call.blocked.is_some()
            && call.habit.is_some()
            && fix.removes(Cause::ImplicitSync, call)
    };
    let mut frees = (0..).zip(&part.calls).filter(|(_, call)| waited(call));
    match (frees.next(), frees.next(), part.operations.last()) {
        (Some((first, _)), Some(_), Some(last)) => first..last.call,
        _ => 0..0,
    }
}

fn roomless(time: Nanos) -> Work {
    Work::Kernel(Kernel { blocks: 0, threads: 0, block_time: time })
}

/// What a fix makes of one call.
struct Change {
    order: Order,
    holds: bool,
    before: Nanos,
    after: Nanos,
    is_gone: bool,
}

impl Change {
    fn make_brief(&mut self, longest: Nanos) {
        (self.before, self.after) = (self.before.min(longest), Nanos::ZERO);
    }

    fn remove(&mut self) {
        (self.order, self.is_gone) = (Order::Nothing, true);
        self.make_brief(Nanos::ZERO);
    }
}

/// A graph's edges aren't recorded: each node is taken to follow the last one that ended before it started.
fn graph_of(part: &Part, call: &HostCall) -> Vec<GraphNode> {
    const BRANCHES: usize = 32;
    let nodes = part.operations_of(call);
    let follow = |(index, node): (usize, &Operation)| {
        let earlier = (index.saturating_sub(BRANCHES)..index).filter(|&other| nodes[other].time.end <= node.time.start);
        let after = earlier.max_by_key(|&other| nodes[other].time.end).map(|other| other as u32);
        GraphNode { work: WorkIndex(call.operations.start + index as u32), after: after.into_iter().collect() }
    };
    nodes.iter().enumerate().map(follow).collect()
}

/// Where a fix sends work from the legacy stream: inputs to the stream of the work after them, results to that of the
/// work before, and a kernel to the stream that just uploaded for it.
fn moved_streams(part: &Part, traits: &[Traits], fix: &Fix) -> Vec<Option<StreamIndex>> {
    if !fix.removes_all(Cause::SyncCopy) && !fix.removes_all(Cause::DefaultStream) {
        return Vec::new();
    }
    let kind = |stream: StreamIndex| part.streams[stream.index()].model.kind;
    let neighbour = |call: &HostCall| match call.order {
        Order::Submit(stream) if matches!(kind(stream), StreamKind::Blocking | StreamKind::PerThread) => Some(stream),
        _ => None,
    };
    let mut nearest = vec![None; part.chains as usize];
    let mut moves = vec![None; part.calls.len()];
    for (call, next) in part.calls.iter().zip(&mut moves).rev() {
        *next = nearest[call.chain as usize];
        nearest[call.chain as usize] = neighbour(call).or(*next);
    }
    let mut before: Vec<Option<(StreamIndex, bool)>> = vec![None; part.chains as usize];
    for (call, moved) in part.calls.iter().zip(&mut moves) {
        let work = part.sole_work(call, traits);
        let (next, before) = (moved.take(), &mut before[call.chain as usize]);
        let is_result = work.and_then(Traits::way) == Some(Direction::DeviceToHost);
        *before = neighbour(call).map(|stream| (stream, is_result)).or(*before);
        let (Order::Submit(stream) | Order::Record(stream) | Order::WaitEvent(stream, _)) = call.order else {
            continue;
        };
        let is_moved = match (call.habit, mode_of(call)) {
            (Some(Cause::SyncCopy), _) => fix.removes(Cause::SyncCopy, call),
            (_, Some(Mode::Plain)) if call.holds => false,
            _ => fix.removes_all(Cause::DefaultStream),
        };
        if is_moved && kind(stream) == StreamKind::Legacy {
            let is_input = !is_result && work.is_some_and(|work| !work.is_kernel);
            let looks_ahead = is_input || (!is_result && before.is_some_and(|(_, was_result)| was_result));
            let previous = before.map(|(stream, _)| stream);
            let chosen = if looks_ahead { next.or(previous) } else { previous.or(next) };
            *moved = chosen.filter(|&to| part.device_of(to) == part.device_of(stream));
        }
    }
    moves
}
