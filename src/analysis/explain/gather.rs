//! Joins a process's calls with the operations that they launched.

use std::ops::Range;

use foldhash::HashMap;

use super::habits::Load;
use super::origin::layer_of;
use super::part::{CallAt, HostCall, Operation, Order, Part, Room, Stream, Wait};
use super::threads::joins;
use crate::analysis::blocking::{Blocking, LONG_CALL, gallop};
use crate::model::{self, StreamIndex};
use crate::trace::{
    Action, CallId, Correlation, DeviceId, Interval, Kind, Layer, Nanos, Place, ProcessId, Relation, Span, SpanRef,
    StreamId, StreamKind, Trace, TrackId,
};

/// `None` if the process has no GPU work in the window.
pub fn gather(
    trace: &Trace,
    blocking: &Blocking,
    actions: &[Action],
    loads: &[Load],
    process: ProcessId,
    window: Interval,
) -> Option<Part> {
    let mut part = Part { process, window, host_end: window.start, ..Part::default() };
    let mut streams = StreamTable { trace, process, found: HashMap::default() };
    let mut launched = Vec::new();
    let mut threads = Vec::new();
    for (id, track) in trace.tracks_of(process) {
        match (track.key.place, track.key.layer) {
            (Place::Stream(stream), Layer::Work | Layer::Notes) => {
                let mut index = None;
                for (at, span) in spans_in(trace, id, window).filter(|(_, span)| is_work(trace, span)) {
                    let stream = *index.get_or_insert_with(|| streams.index(&mut part, stream));
                    let Some(time) = own_time(trace, id, &span) else { continue };
                    launched.push(Launched { correlation: span.correlation, start: time.start, span: at, stream });
                }
            }
            (Place::Thread(_), layer) if layer != Layer::Notes => {
                let lasts = track.lanes().iter().filter_map(|lane| Some(lane.time(lane.touching(window).next_back()?)));
                part.host_end = lasts.map(|time| time.end.min(window.end)).fold(part.host_end, Nanos::max);
                threads.extend((layer == Layer::Work).then_some(id));
            }
            _ => {}
        }
    }
    if launched.is_empty() {
        return None;
    }
    launched.sort_unstable_by_key(|work| (work.correlation, work.start, work.span));
    let mut unclaimed = Unclaimed::new(&launched);
    part.calls.reserve(launched.len() + launched.len() / 8);
    for &thread in &threads {
        add_calls(trace, blocking, actions, thread, &mut part, &mut unclaimed);
    }
    drop_captured_launches(trace, actions, &threads, &mut part);
    let joins = joins(trace, &part);
    part.host_end = joins.iter().map(|join| join.time.end.min(window.end)).fold(part.host_end, Nanos::max);
    part.calls.extend(joins);
    if !part.calls.is_sorted_by_key(|call| call.time.start) {
        part.calls.sort_by_key(|call| call.time.start);
    }
    add_loads(trace, loads, &mut part);
    part.skew = skew(&part.calls, &launched);
    launched.iter_mut().for_each(|work| work.start += part.skew);
    add_stand_ins(trace, &mut part, &launched);
    part.operations.reserve(launched.len());
    for (at, call) in (0..).zip(&mut part.calls) {
        let own = &launched[call.operations.start as usize..call.operations.end as usize];
        call.operations = part.operations.len() as u32..(part.operations.len() + own.len()) as u32;
        part.operations.extend(own.iter().map(|work| work.operation(trace, part.skew, at)));
        call.order = own.first().map_or(Order::Nothing, |first| Order::Submit(first.stream));
    }
    if !trace.dependencies.is_empty() {
        apply_relations(trace, &mut part, &mut streams);
    }
    Some(part)
}

pub fn spans_in(trace: &Trace, track: TrackId, window: Interval) -> impl Iterator<Item = (SpanRef, Span)> {
    // A span of no length may lie at the very end.
    let window = Interval::new(window.start, window.end + Nanos(1));
    (0..).zip(trace.track(track).lanes()).flat_map(move |(lane, spans)| {
        spans.touching(window).map(move |index| (SpanRef { track, lane, index: index as u32 }, spans.span(index)))
    })
}

/// An unrecorded stretch, such as a graph that was traced whole, holds its stream like any operation.
fn is_work(trace: &Trace, span: &Span) -> bool {
    let kind = trace.label(span).kind;
    kind.is_gpu_operation() || kind == Kind::HostFunction || kind == Kind::Unrecorded
}

/// A stretch marked as incomplete may cover work that was recorded after all. Only the rest of it stands for work.
fn own_time(trace: &Trace, track: TrackId, span: &Span) -> Option<Interval> {
    if trace.label(span).kind != Kind::Unrecorded || span.correlation.is_some() {
        return Some(span.time);
    }
    let lanes = layer_of(trace, track, Layer::Work).map_or(&[][..], |work| trace.track(work).lanes());
    let recorded = lanes.iter().filter_map(|lane| Some(lane.time(lane.touching(span.time).next_back()?).end));
    Some(Interval::new(recorded.fold(span.time.start, Nanos::max), span.time.end)).filter(|rest| rest.start < rest.end)
}

/// An operation that is yet to find its call.
struct Launched {
    correlation: Option<Correlation>,
    start: Nanos,
    span: SpanRef,
    stream: StreamIndex,
}

impl Launched {
    fn operation(&self, trace: &Trace, skew: Nanos, call: CallAt) -> Operation {
        let span = trace.span(self.span);
        Operation {
            span: self.span,
            label: span.label,
            time: Interval::new(self.start, span.time.end + skew),
            call,
            stream: self.stream,
            wait: Wait::Launch,
            ready: self.start,
            held_for: Nanos::ZERO,
            room: Room::Nothing,
            duplex_time: Nanos::ZERO,
        }
    }
}

/// Hands each id's operations to the first call that asks. Ids are nearly dense and a thread's rise, so a table in
/// their order is read almost in sequence, where a hash table would wait for memory at every call.
struct Unclaimed<'a> {
    /// Sorted by id.
    launched: &'a [Launched],
    is_claimed: Vec<bool>,
    lowest: u32,
    block: u32,
    /// For each block of ids from `lowest` on, where its operations start.
    starts: Vec<u32>,
}

impl<'a> Unclaimed<'a> {
    fn new(launched: &'a [Launched]) -> Self {
        let ids = || (0..).zip(launched).filter_map(|(index, work)| Some((index, work.correlation?.get())));
        let lowest = ids().next().map_or(0, |(_, id)| id);
        let highest = launched.last().and_then(|work| work.correlation).map_or(0, Correlation::get);
        let (block, mut starts) = (1 + (highest - lowest) / launched.len() as u32, Vec::new());
        ids().for_each(|(index, id)| starts.resize(((id - lowest) / block) as usize + 1, index));
        Self { launched, is_claimed: vec![false; launched.len()], lowest, block, starts }
    }

    fn claim(&mut self, id: Correlation) -> Option<Range<u32>> {
        let near = *self.starts.get((id.get().checked_sub(self.lowest)? / self.block) as usize)? as usize;
        let first = near + gallop(&self.launched[near..], |work| work.correlation < Some(id));
        let count = gallop(&self.launched[first..], |work| work.correlation == Some(id));
        let is_new = count > 0 && !std::mem::replace(&mut self.is_claimed[first], true);
        is_new.then_some(first as u32..(first + count) as u32)
    }
}

/// Adds the calls that matter to order or to a fix. The rest is host time like any other.
fn add_calls(
    trace: &Trace,
    blocking: &Blocking,
    actions: &[Action],
    thread: TrackId,
    part: &mut Part,
    unclaimed: &mut Unclaimed,
) {
    let first = part.calls.len();
    let mut polling = Polling::default();
    for (at, span) in spans_in(trace, thread, part.window) {
        let action = actions[span.label.index()];
        if action != Action::Other {
            part.calls.extend(polling.meet(at, &span, action));
        }
        let own = span.correlation.and_then(|id| unclaimed.claim(id));
        let orders_nothing =
            matches!(action, Action::Other | Action::Query | Action::BeginCapture | Action::EndCapture);
        if own.is_none() && orders_nothing && trace.label(&span).kind == Kind::Call {
            continue;
        }
        let mut call = HostCall::new(Some(at), span.label, span.time, action);
        call.correlation = span.correlation;
        call.operations = own.unwrap_or(0..0);
        part.calls.push(call);
    }
    part.calls.extend(polling.finish());
    let calls = &mut part.calls[first..];
    if let Some(waits) = blocking.waits(thread) {
        for blocked in waits.lane().touching(part.window).map(|position| waits.get(position)) {
            if let Ok(found) = calls.binary_search_by_key(&Some(blocked.call), |call| call.span) {
                calls[found].blocked = Some((blocked.why, blocked.evidence));
                calls[found].blocked_for = blocked.time.duration();
            }
        }
    }
    if trace.track(thread).lanes().len() > 1 {
        let mut calls = part.calls.split_off(first);
        calls.sort_by_key(|call| call.time.start);
        // A driver call inside a runtime call is the same call.
        calls.dedup_by(|inner, outer| {
            let is_inside = outer.time.encloses(inner.time) && inner.time.start < outer.time.end;
            if !is_inside || !(inner.operations.is_empty() || outer.operations.is_empty()) {
                return false;
            }
            if inner.action == Action::LoadModule {
                outer.loading += inner.time.duration();
            }
            if outer.operations.is_empty() {
                outer.operations = inner.operations.clone();
            }
            if outer.blocked.is_none() {
                (outer.blocked, outer.blocked_for) = (inner.blocked, inner.blocked_for);
            }
            true
        });
        part.calls.append(&mut calls);
    }
}

/// A launch into a stream capture only adds a node to a graph, so it is host time and no work of it is missing. Any
/// thread may make one: PyTorch captures a backward pass on a thread of its own.
fn drop_captured_launches(trace: &Trace, actions: &[Action], threads: &[TrackId], part: &mut Part) {
    let starts_of = |wanted: Action| {
        let lanes = threads.iter().filter(|_| actions.contains(&wanted)).flat_map(|&id| trace.track(id).lanes());
        let calls = lanes.flat_map(|lane| lane.labels().iter().zip(lane.starts()));
        let mut starts: Vec<Nanos> =
            calls.filter(|(label, _)| actions[label.index()] == wanted).map(|(_, &start)| start).collect();
        starts.sort_unstable();
        starts
    };
    let (begins, ends) = (starts_of(Action::BeginCapture), starts_of(Action::EndCapture));
    let count_until = |starts: &[Nanos], time| starts.partition_point(|&start| start <= time);
    let open_at_start = count_until(&ends, begins.first().copied().unwrap_or(Nanos::MAX));
    let is_capturing = |time| open_at_start + count_until(&begins, time) > count_until(&ends, time);
    part.calls.retain(|call| !(call.is_launch() && call.operations.is_empty() && is_capturing(call.time.start)));
}

/// Libraries load code through calls that profilers don't list. Such a load stands in for its call.
fn add_loads(trace: &Trace, loads: &[Load], part: &mut Part) {
    let inside = loads[loads.partition_point(|load| load.time.start < part.window.start)..]
        .iter()
        .take_while(|load| load.time.end <= part.window.end);
    let is_between_calls = |load: &&Load| {
        let started = part.calls.partition_point(|call| call.time.start < load.time.end);
        part.calls[..started].last().is_none_or(|call| call.time.end <= load.time.start)
    };
    let call = |load: &Load| HostCall::new(Some(load.note), trace.span(load.note).label, load.time, Action::LoadModule);
    let calls: Vec<_> = inside.filter(is_between_calls).map(call).collect();
    if !calls.is_empty() {
        part.calls.extend(calls);
        part.calls.sort_by_key(|call| call.time.start);
    }
}

/// A run of queries. A long one is a sync written by hand, and becomes one call with the span of its last query.
#[derive(Default)]
struct Polling {
    queries: u32,
    call: Option<HostCall>,
}

impl Polling {
    const FEWEST_QUERIES: u32 = 32;

    /// Returns the run that this call ends, if any.
    fn meet(&mut self, at: SpanRef, span: &Span, action: Action) -> Option<HostCall> {
        let goes_on =
            self.call.as_ref().is_some_and(|run| (run.time.end..run.time.end + LONG_CALL).contains(&span.time.start));
        let ended = if action == Action::Query && goes_on { None } else { self.finish() };
        if action == Action::Query {
            let time = self.call.as_ref().map_or(span.time, |run| run.time.hull(span.time));
            (self.queries, self.call) = (self.queries + 1, Some(HostCall::new(Some(at), span.label, time, action)));
        }
        ended
    }

    fn finish(&mut self) -> Option<HostCall> {
        let queries = std::mem::take(&mut self.queries);
        self.call.take().filter(|_| queries >= Self::FEWEST_QUERIES)
    }
}

/// How much too early the GPU's clock reads. A few stray records don't count.
fn skew(calls: &[HostCall], launched: &[Launched]) -> Nanos {
    let launches = calls.iter().filter(|call| !call.operations.is_empty());
    let early = launches.map(|call| call.time.start - launched[call.operations.start as usize].start);
    let mut early: Vec<Nanos> = early.filter(|&by| by > Nanos::ZERO).collect();
    early.sort_unstable();
    if early.len() < 3 { Nanos::ZERO } else { early[early.len() * 9 / 10 - 1] }
}

/// Gives each operation with no recorded launch a call of no length, as late as the rest of the trace allows.
fn add_stand_ins(trace: &Trace, part: &mut Part, launched: &[Launched]) {
    if part.calls.iter().map(|call| call.operations.len()).sum::<usize>() == launched.len() {
        return;
    }
    let mut launched_at = vec![None; launched.len()];
    for call in &part.calls {
        call.operations.clone().for_each(|index| launched_at[index as usize] = Some(call.time.start));
    }
    let waits: Vec<Interval> = part.calls.iter().filter(|call| call.blocked.is_some()).map(|call| call.time).collect();
    let mut by_start: Vec<u32> = (0..launched.len() as u32).collect();
    by_start.sort_by_key(|&index| launched[index as usize].start);
    let mut next_launch = vec![Nanos::MAX; part.streams.len()];
    let mut last_launch = vec![Nanos(i64::MIN); part.streams.len()];
    for (work, time) in launched.iter().zip(&launched_at) {
        last_launch[work.stream.index()] = time.unwrap_or(Nanos(i64::MIN)).max(last_launch[work.stream.index()]);
    }
    let mut stand_ins = Vec::new();
    for index in by_start.into_iter().rev() {
        let operation = &launched[index as usize];
        let latest = &mut next_launch[operation.stream.index()];
        if let Some(time) = launched_at[index as usize] {
            *latest = time;
            continue;
        }
        // What was lost after the stream's last launch may have been launched as soon as records began to go missing.
        let marked = trace.span(operation.span).time.start + part.skew;
        *latest = operation.start.min(marked.max(last_launch[operation.stream.index()] + Nanos(1))).min(*latest);
        if let Some(wait) = waits[..waits.partition_point(|wait| wait.start < *latest)].last() {
            *latest = if wait.contains(*latest) { wait.start } else { *latest };
        }
        let call =
            HostCall::new(None, trace.span(operation.span).label, Interval::new(*latest, *latest), Action::Launch);
        stand_ins.push(HostCall { operations: index..index + 1, ..call });
    }
    stand_ins.reverse();
    stand_ins.append(&mut part.calls);
    stand_ins.sort_by_key(|call| call.time.start);
    part.calls = stand_ins;
}

/// Sets the order of each call whose streams and events the source names.
fn apply_relations(trace: &Trace, part: &mut Part, streams: &mut StreamTable) {
    let mut records = HashMap::default();
    for at in 0..part.calls.len() {
        let call = &part.calls[at];
        let Some(correlation) = call.correlation.filter(|_| call.operations.is_empty()) else { continue };
        let action = call.action;
        if action == Action::EventRecord {
            records.insert(correlation, at as u32);
        }
        let Some(&relation) = trace.relation(CallId { process: part.process, correlation }) else { continue };
        let mut record_of = |part: &mut Part, record: Option<Correlation>, recorded_in: Option<StreamId>| {
            let record = *records.get(&record?)?;
            if part.call(record).order == Order::Nothing {
                part.calls[record as usize].order = Order::Record(streams.index(part, recorded_in?));
            }
            Some(record)
        };
        let order = match (action, relation) {
            (Action::EventRecord, Relation::RecordsEvent { stream }) => {
                Some(Order::Record(streams.index(part, stream)))
            }
            (Action::StreamWaitEvent, Relation::StreamWaits { stream, record, recorded_in }) => {
                record_of(part, record, recorded_in).map(|record| Order::WaitEvent(streams.index(part, stream), record))
            }
            (Action::EventSync, Relation::SyncsEvent { record, recorded_in }) => {
                record_of(part, record, recorded_in).map(Order::SyncEvent)
            }
            (Action::StreamSync, Relation::SyncsStream { stream }) => {
                Some(Order::SyncStream(streams.index(part, stream)))
            }
            (Action::DeviceSync, Relation::SyncsDevice { device }) => Some(Order::SyncDevice(dense(part, device))),
            _ => None,
        };
        part.calls[at].order = order.unwrap_or(Order::Nothing);
    }
}

struct StreamTable<'a> {
    trace: &'a Trace,
    process: ProcessId,
    found: HashMap<StreamId, StreamIndex>,
}

impl StreamTable<'_> {
    fn index(&mut self, part: &mut Part, id: StreamId) -> StreamIndex {
        *self.found.entry(id).or_insert_with(|| {
            let kind = self.trace.meta.process(self.process).streams.get(&id).and_then(|info| info.kind);
            let device = dense(part, id.device);
            // The order that priorities gave is kept through `HostCall::behind`.
            let model = model::Stream { device, kind: kind.unwrap_or(StreamKind::NonBlocking), priority: 0 };
            part.streams.push(Stream { id, model, kind_is_guessed: kind.is_none() });
            StreamIndex(part.streams.len() as u32 - 1)
        })
    }
}

fn dense(part: &mut Part, device: DeviceId) -> DeviceId {
    let known = part.devices.iter().position(|&known| known == device);
    DeviceId(known.unwrap_or_else(|| {
        part.devices.push(device);
        part.devices.len() - 1
    }) as u32)
}
