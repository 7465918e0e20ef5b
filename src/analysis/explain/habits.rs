//! Says which habit each call is an instance of. Whether a habit is blamed is for the timings to say.

use foldhash::{HashMap, HashSet};

use super::Cause;
use super::infer::mode_of;
use super::origin::{enclosing, layer_of};
use super::part::{CallAt, HostCall, Order, Part, Traits};
use crate::analysis::blocking::{Evidence, Why};
use crate::model::Reason;
use crate::trace::{
    Action, Bytes, Direction, Interval, Kind, Layer, Mode, Nanos, ProcessId, SpanRef, StreamKind, Trace,
};

/// Up to this size a copy is about a value, and how fast it moves doesn't matter.
pub const SMALL_COPY: Bytes = Bytes::kib(64);

pub fn find_habits(trace: &Trace, part: &mut Part, traits: &[Traits], loads: &[Load]) {
    let mut previous: Vec<Option<CallAt>> = vec![None; part.chains as usize];
    for at in 0..part.calls.len() as u32 {
        let call = part.call(at);
        let before = previous[call.chain as usize].replace(at);
        let mut habit = habit_of(part, at, traits);
        if let Some(copy) = before.filter(|&copy| completes(trace, part, traits, part.call(copy), call))
            && let Some(work) = part.sole_work(part.call(copy), traits)
        {
            let shared = match (work.bytes() <= SMALL_COPY, work.way()) {
                (true, Some(Direction::DeviceToHost)) => Cause::ExplicitSync,
                (false, _) if work.is_pageable() => Cause::PageableCopy,
                _ => Cause::SyncCopy,
            };
            habit = habit.map(|_| shared);
            part.calls[copy as usize].habit = habit.or((shared == Cause::PageableCopy).then_some(shared));
            part.calls[at as usize].completes_copy = true;
        }
        part.calls[at as usize].habit = habit;
    }
    find_loading(trace, part, loads);
    if trace.run.is_some() && part.last_host_work > 0 {
        find_needed_copies(trace, part, traits);
    }
}

/// Only a scenario says when the host touches a buffer. An access that was already a race stays one.
fn find_needed_copies(trace: &Trace, part: &mut Part, traits: &[Traits]) {
    let mut last_copies = HashMap::<(String, Direction), CallAt>::default();
    for at in 0..part.calls.len() as u32 {
        let call = part.call(at);
        let Some(span) = call.span.map(|span| trace.span(span)) else { continue };
        let argument = |name| Some(trace.arguments.get(span.arguments?).get(name)?.as_str()?.to_owned());
        if let Some(way) = part.sole_work(call, traits).and_then(Traits::way) {
            let buffer = argument(if way == Direction::DeviceToHost { "to" } else { "from" });
            last_copies.extend(buffer.map(|buffer| ((buffer, way), at)));
        } else if trace.label(&span).kind == Kind::HostWork
            && let Some(buffer) = argument("buffer")
        {
            let last = |way| last_copies.get(&(buffer.clone(), way)).copied();
            let upload = last(Direction::HostToDevice).filter(|_| trace.name(&span) == "host write");
            let had_ended = |&copy: &CallAt| part.operations_of(part.call(copy))[0].time.end <= call.time.start;
            part.calls[at as usize].needs_copy = last(Direction::DeviceToHost).max(upload).filter(had_ended);
        }
    }
}

fn habit_of(part: &Part, at: CallAt, traits: &[Traits]) -> Option<Cause> {
    let call = part.call(at);
    // The last wait is how a program learns that it is done.
    let if_avoidable = |cause| part.has_work_after(at).then_some(cause);
    let work = part.sole_work(call, traits);
    match (call.blocked.map(|(why, _)| why), call.action) {
        _ if call.is_sync() => if_avoidable(Cause::ExplicitSync).filter(|_| call.unexplained() == Nanos::ZERO),
        (Some(Why::FreeLock), _) => Some(Cause::ImplicitSync),
        (_, Action::Free) => if_avoidable(Cause::ImplicitSync),
        (Some(Why::Rule(Reason::LaunchBlocking | Reason::ResultToHost | Reason::HostToHostCopy)), _) => {
            if_avoidable(Cause::ImplicitSync)
        }
        (Some(Why::Rule(Reason::PageableCopy)), _) => Some(Cause::PageableCopy),
        _ if mode_of(call) == Some(Mode::Plain) && call.holds && part.has_work_after(at) => Some(Cause::SyncCopy),
        _ => work.filter(|work| work.is_pageable()).map(|_| Cause::PageableCopy),
    }
}

/// PyTorch and its like spell a blocking copy as an async copy and a stream sync. The two are one habit, with one fix.
fn completes(trace: &Trace, part: &Part, traits: &[Traits], copy: &HostCall, sync: &HostCall) -> bool {
    let (Some(copied), Some(synced), Order::Submit(stream)) = (copy.span, sync.span, copy.order) else { return false };
    let is_pair = copy.action == Action::Copy(Mode::Async) && sync.order == Order::SyncStream(stream);
    let Some(work) = part.sole_work(copy, traits).filter(|work| is_pair && work.way().is_some()) else { return false };
    if copied.track != synced.track || trace.run.is_some() {
        return false;
    }
    match layer_of(trace, copied.track, Layer::Operators) {
        Some(operators) => {
            let innermost = enclosing(trace, operators, copy.time).last();
            innermost.is_some_and(|operator| operator.time.encloses(sync.time))
        }
        // With no operators to go by, only on the default stream, where frameworks work.
        None => {
            part.streams[stream.index()].model.kind == StreamKind::Legacy
                && sync.time.start - copy.time.end < Nanos::micros(30)
                && (work.is_pageable() || work.way() == Some(Direction::HostToDevice) || work.bytes() <= SMALL_COPY)
        }
    }
}

/// A stretch in which the driver says that it was loading code.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub note: SpanRef,
    pub time: Interval,
}

/// Each process's loads, sorted and apart. PyTorch files them under no thread or process, so where only one process
/// makes calls, all are its own.
pub fn noted_loads(trace: &Trace, processes: &[ProcessId]) -> Vec<(ProcessId, Vec<Load>)> {
    let is_load: Vec<bool> = (trace.labels.iter())
        .map(|(_, label)| {
            label.kind == Kind::Overhead && trace.labels.name(label.name).to_ascii_lowercase().contains("loading")
        })
        .collect();
    let callers = trace.tracks().iter().filter(|track| track.key.calls_of().is_some());
    let callers: HashSet<ProcessId> = callers.map(|track| track.key.process).collect();
    let of_process = |process: &ProcessId| {
        let is_alone = callers.iter().all(|caller| caller == process);
        let owners = if is_alone { processes } else { std::slice::from_ref(process) };
        let tracks = owners.iter().flat_map(|&owner| trace.tracks_of(owner));
        let notes = tracks.filter(|(_, track)| track.key.layer == Layer::Notes).flat_map(|(id, _)| trace.spans_of(id));
        let notes = notes.filter(|(_, span)| is_load[span.label.index()]);
        let mut loads: Vec<_> = notes.map(|(note, span)| Load { note, time: span.time }).collect();
        loads.sort_by_key(|load| load.time.start);
        loads.dedup_by(|later, earlier| later.time.start < earlier.time.end);
        (*process, loads)
    };
    processes.iter().map(of_process).collect()
}

/// Loading is lazy, so it mostly hides in a kernel's first launch.
fn find_loading(trace: &Trace, part: &mut Part, loads: &[Load]) {
    let slow = Nanos::micros(100).max(part.pace.call * 20);
    let mut seen = HashSet::default();
    // In a later stretch of a selection, a kernel's first launch may have been left out.
    let first_kept = trace.meta.kept.as_ref().and_then(|kept| kept.intervals.first());
    let may_guess = trace.run.is_none() && first_kept.is_none_or(|first| first.start == part.window.start);
    // A profiler that starts inside a running program spends the first launch on itself.
    let mut is_first = trace.tracks_of(part.process).any(|(_, track)| track.key.layer == Layer::Operators);
    for at in 0..part.calls.len() {
        let call = &part.calls[at];
        let own = call.issue - call.time.start;
        let mut loading = (call.loading, Evidence::Seen);
        if call.action == Action::LoadModule {
            loading.0 = own;
        } else if let ([kernel], Action::Launch) = (part.operations_of(call), call.action) {
            let is_new = may_guess && seen.insert(trace.labels.get(kernel.label).name);
            let next_load = loads.get(loads.partition_point(|load| load.time.end <= call.time.start));
            let is_noted = loading.0 > Nanos::ZERO || next_load.is_some_and(|load| load.time.start < call.time.end);
            let is_suspect = is_new && own >= slow && !is_first && call.blocked.is_none();
            if is_noted || is_suspect {
                loading = (own - part.pace.call, if is_noted { Evidence::Seen } else { Evidence::Likely });
            }
        }
        is_first &= call.operations.is_empty();
        let call = &mut part.calls[at];
        (call.loading, call.loading_evidence) = (loading.0.clamp(Nanos::ZERO, own), loading.1);
    }
}

/// Marks the calls before `steady_from` that have no like after it, such as the uploads of a model's weights.
pub fn mark_one_offs(part: &mut Part, steady_from: Nanos) {
    let kind = |part: &Part, call: &HostCall| (call.label, part.operations_of(call).first().map(|work| work.label));
    let steady = part.calls.partition_point(|call| call.time.start < steady_from);
    let habits = part.calls[steady..].iter().filter(|call| call.habit.is_some() && !call.completes_copy);
    let recurring: HashSet<_> = habits.map(|call| kind(part, call)).collect();
    let mut previous = vec![false; part.chains as usize];
    for at in 0..steady {
        let call = &part.calls[at];
        let one_off = &mut previous[call.chain as usize];
        if !call.completes_copy {
            // A copy that opens the steady stretch belongs to it.
            *one_off = !recurring.contains(&kind(part, call)) && (call.habit.is_none() || call.time.end < steady_from);
        }
        part.calls[at].one_off = *one_off;
    }
}
