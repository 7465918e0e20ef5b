//! The calls that matter to order or to a fix, each with the operations that it launched.
//!
//! Rows lie part by part. In a part, calls are in order of their start, and operations in the order of their calls.
//! Every operation has a call: one whose launch wasn't recorded gets a stand-in with no span. Other calls, such as
//! getters, are host time like any other.

mod calls;
mod operations;
mod stand_ins;

use std::ops::Range;

use self::calls::Slots;
use super::blocking::{Blocked, Blocking, Why};
use super::meaning::{Meaning, Meanings};
use super::records::{Records, TrueIds};
use super::sparse::Sparse;
use super::windows::Windows;
use crate::model::{CallIndex, StreamIndex, WorkIndex};
use crate::trace::{
    DeviceId, Effect, Interval, LabelId, Layer, Nanos, Place, ProcessId, Relation, SpanId, StreamId, StreamKind, gallop,
};

/// One process in one window, if it has GPU work there.
#[derive(Debug, Clone)]
pub struct Part {
    pub process: ProcessId,
    /// A position in `Windows::joined`, and that window's time.
    pub window: usize,
    pub time: Interval,
    /// From the first to the last span on its threads. `None` where the trace has no host rows for it.
    pub host: Option<Interval>,
    pub calls: Range<u32>,
    pub operations: Range<u32>,
    pub streams: Range<u32>,
    pub devices: Range<u32>,
    /// When the driver says that it was loading code. Sorted and apart.
    pub loads: Vec<Interval>,
    /// When it was capturing a stream into a graph, in order.
    pub captures: Vec<Interval>,
    /// The end of the last of its spans.
    pub end: Nanos,
}

impl Part {
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = CallIndex> + ExactSizeIterator + Clone + use<> {
        self.calls.clone().map(CallIndex)
    }

    pub fn operations(&self) -> impl DoubleEndedIterator<Item = WorkIndex> + ExactSizeIterator + Clone + use<> {
        self.operations.clone().map(WorkIndex)
    }

    pub fn streams(&self) -> impl Iterator<Item = StreamIndex> + Clone + use<> {
        self.streams.clone().map(StreamIndex)
    }

    pub fn host_end(&self) -> Nanos {
        self.host.map_or(self.time.start, |host| host.end)
    }
}

#[derive(Debug, Clone)]
pub struct HostCall {
    pub time: Interval,
    /// `None` for a stand-in, which has its operation's label.
    pub span: Option<SpanId>,
    pub label: LabelId,
    pub operations: Range<u32>,
}

impl HostCall {
    #[inline]
    pub fn operations(&self) -> impl DoubleEndedIterator<Item = WorkIndex> + ExactSizeIterator + Clone + use<> {
        self.operations.clone().map(WorkIndex)
    }

    #[inline]
    pub fn first_operation(&self) -> Option<WorkIndex> {
        self.operations().next()
    }

    #[inline]
    pub fn sole_operation(&self) -> Option<WorkIndex> {
        self.first_operation().filter(|_| self.operations.len() == 1)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Operation {
    pub time: Interval,
    pub span: SpanId,
    pub label: LabelId,
    pub call: CallIndex,
    pub stream: StreamIndex,
}

/// A stream as one part uses it.
#[derive(Debug, Clone, Copy)]
pub struct Stream {
    pub id: StreamId,
    pub part: u32,
    /// A position in `Joined::devices`, which is how the model numbers devices.
    pub device: DeviceId,
    pub stated_kind: Option<StreamKind>,
}

/// A GPU as one part uses it.
#[derive(Debug, Clone)]
pub struct Device {
    pub id: DeviceId,
    /// Its stretch of `Joined::by_start`.
    operations: Range<u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Joined {
    pub meanings: Meanings,
    pub(super) ids: TrueIds,
    /// By process, then window.
    pub parts: Vec<Part>,
    pub calls: Vec<HostCall>,
    pub operations: Vec<Operation>,
    pub used_streams: Vec<Stream>,
    pub devices: Vec<Device>,
    by_start: Vec<WorkIndex>,
    pub(super) blocked: Sparse<CallIndex, Blocked>,
    /// What the source says of the streams, events and threads that a call concerns.
    pub relations: Sparse<CallIndex, Relation>,
}

/// The tables while they are filled, a part at a time.
struct Builder<'a> {
    records: &'a Records<'a>,
    blocking: &'a Blocking,
    joined: Joined,
    slots: Slots,
    blocked: Vec<(CallIndex, Blocked)>,
    relations: Vec<(CallIndex, Relation)>,
    has_several_windows: bool,
}

impl Joined {
    pub(super) fn of(records: &Records, blocking: &Blocking, windows: &Windows) -> Self {
        let trace = records.trace;
        let count = |on_host: bool| {
            let tracks = trace.tracks().iter().filter(|track| track.key.layer >= Layer::Work);
            tracks
                .filter(|track| matches!(track.key.place, Place::Thread(_)) == on_host)
                .map(|track| track.span_count())
                .sum()
        };
        let joined = Self {
            calls: Vec::with_capacity(usize::max(count(true), count(false))),
            operations: Vec::with_capacity(count(false)),
            by_start: Vec::with_capacity(count(false)),
            ids: records.ids.clone(),
            ..Self::default()
        };
        let mut builder = Builder {
            records,
            blocking,
            joined,
            slots: Slots::new(trace),
            blocked: Vec::new(),
            relations: Vec::new(),
            has_several_windows: windows.joined.len() > 1,
        };
        let notes = calls::notes_of_loads(records);
        for process in trace.processes_with_spans() {
            let notes = notes.of(process);
            windows
                .joined
                .iter()
                .enumerate()
                .for_each(|(window, &time)| builder.add_part(process, window, time, notes));
        }
        let Builder { joined, blocked, relations, .. } = builder;
        Self {
            meanings: records.meanings.clone(),
            blocked: Sparse::new(blocked),
            relations: Sparse::new(relations),
            ..joined
        }
    }

    #[inline]
    pub fn call(&self, call: CallIndex) -> &HostCall {
        &self.calls[call.index()]
    }

    #[inline]
    pub fn operation(&self, work: WorkIndex) -> &Operation {
        &self.operations[work.index()]
    }

    #[inline]
    pub fn meaning(&self, work: WorkIndex) -> &Meaning {
        &self.meanings[self.operation(work).label]
    }

    #[inline]
    pub fn effect(&self, call: CallIndex) -> Effect {
        let call = self.call(call);
        if call.span.is_some() { self.meanings[call.label].effect } else { Effect::Launch }
    }

    /// The part's first call that starts at this time or later, or else the end of its calls.
    pub fn call_at(&self, part: &Part, time: Nanos) -> u32 {
        let calls = &self.calls[part.calls.start as usize..part.calls.end as usize];
        part.calls.start + calls.partition_point(|call| call.time.start < time) as u32
    }

    /// As `call_at`, for an answer that is `from` or soon after. A long loop's steps are each a few calls from the last.
    #[inline]
    pub fn call_soon_after(&self, part: &Part, from: u32, time: Nanos) -> u32 {
        from + gallop(&self.calls[from as usize..part.calls.end as usize], |call| call.time.start < time) as u32
    }

    /// The part's calls that start in this time.
    pub fn calls_during(&self, part: &Part, time: Interval) -> impl DoubleEndedIterator<Item = CallIndex> + use<> {
        (self.call_at(part, time.start)..self.call_at(part, time.end)).map(CallIndex)
    }

    /// Why the call blocked, if it did.
    #[inline]
    pub fn why(&self, call: CallIndex) -> Option<Why> {
        self.blocked.get(call).map(|blocked| blocked.why)
    }

    /// The part's calls that blocked, in order.
    pub fn blocked_calls(&self, part: &Part) -> impl Iterator<Item = CallIndex> {
        self.blocked.within(&part.calls).iter().map(|&(call, _)| call)
    }

    /// What the call's work means, if that is one operation.
    #[inline]
    pub fn sole_work(&self, call: CallIndex) -> Option<&Meaning> {
        Some(self.meaning(self.call(call).sole_operation()?))
    }

    /// The call's operation that ends last.
    #[inline]
    pub fn last_operation(&self, call: CallIndex) -> Option<WorkIndex> {
        self.call(call).operations().max_by_key(|&work| self.operation(work).time.end)
    }

    #[inline]
    pub fn used_stream(&self, stream: StreamIndex) -> &Stream {
        &self.used_streams[stream.index()]
    }

    #[inline]
    pub fn device_of(&self, work: WorkIndex) -> DeviceId {
        self.used_stream(self.operation(work).stream).device
    }

    /// A position in `parts`.
    #[inline]
    pub fn part_of_work(&self, work: WorkIndex) -> usize {
        self.used_stream(self.operation(work).stream).part as usize
    }

    #[inline]
    pub fn part_of(&self, call: CallIndex) -> usize {
        self.parts.partition_point(|part| part.calls.end <= call.0)
    }

    /// One device's operations, in order of their start.
    pub fn by_start(&self, device: DeviceId) -> &[WorkIndex] {
        let operations = &self.devices[device.0 as usize].operations;
        &self.by_start[operations.start as usize..operations.end as usize]
    }
}

impl Builder<'_> {
    fn add_part(&mut self, process: ProcessId, window: usize, time: Interval, notes: &[(SpanId, Interval)]) {
        let position = |rows: usize| rows as u32..rows as u32;
        let joined = &self.joined;
        let mut part = Part {
            process,
            window,
            time,
            host: None,
            calls: position(joined.calls.len()),
            operations: position(joined.operations.len()),
            streams: position(joined.used_streams.len()),
            devices: position(joined.devices.len()),
            loads: Vec::new(),
            captures: Vec::new(),
            end: time.start,
        };
        let mut streams = operations::StreamTable::default();
        let found = self.find_operations(&mut part, &mut streams);
        if found.is_empty() {
            return;
        }
        part.host = self.host_time(&part);
        self.add_stand_ins(&part, &found);
        self.add_calls(&mut part, notes, &mut streams);
        self.add_operations(&mut part, &found);
        self.joined.parts.push(part);
    }

    fn host_time(&self, part: &Part) -> Option<Interval> {
        let tracks = self.records.trace.tracks_of(part.process);
        let tracks =
            tracks.filter(|(_, track)| matches!(track.key.place, Place::Thread(_)) && track.key.layer != Layer::Notes);
        let hulls = tracks.flat_map(|(track, _)| self.records.lanes(track)).filter_map(|lane| {
            let inside = lane.spans.touching(part.time);
            (!inside.is_empty()).then(|| lane.spans.time(inside.start).hull(lane.spans.time(inside.end - 1)))
        });
        let hull = hulls.reduce(Interval::hull)?;
        Some(Interval::new(hull.start.max(part.time.start), hull.end.min(part.time.end)))
    }
}

/// The window, and the instant at its end, where a span of no length may lie.
fn closed(window: Interval) -> Interval {
    Interval::new(window.start, window.end + Nanos(1))
}
