//! Picks out a part's calls, and puts them in order of their start.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::operations::StreamTable;
use super::{Builder, HostCall, Part, closed};
use crate::execution::blocking::Why;
use crate::execution::records::{LaneView, Records};
use crate::model::CallIndex;
use crate::trace::{
    CallId, Captures, Effect, Interval, Kept, Kind, Layer, Nanos, Place, ProcessId, Relation, SpanId, Trace, TrackId,
    in_start_order,
};

/// One number for each span of the trace, used twice to save memory: first a call's count of operations, then its row.
#[derive(Default)]
pub struct Slots {
    numbers: Vec<u32>,
    any_span: Option<SpanId>,
}

impl Slots {
    const BLOCKED: u32 = 1 << 31;

    pub fn new(trace: &Trace) -> Self {
        Self { numbers: vec![0; trace.span_count()], any_span: trace.spans().next().map(|(at, _)| trace.id_of(at)) }
    }

    pub fn any_span(&self) -> SpanId {
        self.any_span.expect("a part has spans")
    }

    #[inline]
    pub fn count_operation(&mut self, call: SpanId) {
        self.numbers[call.index()] += 1;
    }

    #[inline]
    pub fn count(&self, call: SpanId) -> u32 {
        self.numbers[call.index()] & !Self::BLOCKED
    }

    #[inline]
    pub fn row(&self, call: SpanId) -> Option<CallIndex> {
        self.numbers[call.index()].checked_sub(1).map(CallIndex)
    }
}

/// The driver's notes that it was loading code, sorted and apart.
pub struct NotesOfLoads {
    by_process: BTreeMap<ProcessId, Vec<(SpanId, Interval)>>,
    /// PyTorch files them under no thread or process, so where only one process makes calls, all are its own.
    sole_caller: Option<ProcessId>,
}

impl NotesOfLoads {
    pub fn of(&self, process: ProcessId) -> &[(SpanId, Interval)] {
        self.by_process
            .get(&self.sole_caller.filter(|&sole| sole == process).unwrap_or(process))
            .map_or(&[], Vec::as_slice)
    }
}

pub fn notes_of_loads(records: &Records) -> NotesOfLoads {
    let trace = records.trace;
    let mut callers =
        trace.tracks().iter().filter(|track| track.key.calls_of().is_some()).map(|track| track.key.process);
    let sole_caller = callers.next().filter(|&first| callers.all(|other| other == first));
    let mut by_process = BTreeMap::<_, Vec<_>>::new();
    for (id, track) in trace.tracks_with_ids().filter(|(_, track)| track.key.layer == Layer::Notes) {
        for lane in records.lanes(id) {
            let loads =
                (0..lane.spans.len()).filter(|&index| records.meanings[lane.spans.labels()[index]].notes_loading);
            let own = by_process.entry(sole_caller.unwrap_or(track.key.process)).or_default();
            own.extend(loads.map(|index| (lane.id(index), lane.spans.time(index))));
        }
    }
    for loads in by_process.values_mut() {
        loads.sort_by_key(|(_, time)| time.start);
        loads.dedup_by(|later, earlier| later.1.start < earlier.1.end);
    }
    NotesOfLoads { by_process, sole_caller }
}

impl Builder<'_> {
    pub(super) fn add_calls(&mut self, part: &mut Part, notes: &[(SpanId, Interval)], streams: &mut StreamTable) {
        let (trace, first) = (self.records.trace, part.calls.start as usize);
        let threads = trace.tracks_of(part.process).filter(|(_, track)| track.key.calls_of().is_some());
        let threads: Vec<TrackId> = threads.map(|(id, _)| id).collect();
        let waits = threads.iter().filter_map(|&thread| self.blocking.waits(thread));
        let blocked: Vec<_> =
            waits.flat_map(|waits| waits.lane().touching(part.time).map(|at| waits.get(at))).collect();
        blocked.iter().for_each(|blocked| self.slots.numbers[blocked.call.index()] |= Slots::BLOCKED);

        let (mut merged, mut capturing) = (Vec::new(), Vec::new());
        threads.iter().for_each(|&thread| self.add_thread(part, thread, &mut merged, &mut capturing));
        self.add_joins(part);
        if !capturing.is_empty() {
            let captures = Captures::new(capturing);
            part.captures = captures.whole().collect();
            self.drop_captured_launches(first, captures);
        }
        self.sort_calls(first);
        let notes = &notes[notes.partition_point(|(_, time)| time.start < part.time.start)..];
        self.add_loads(part, &notes[..notes.partition_point(|(_, time)| time.end <= part.time.end)]);

        part.calls.end = self.joined.calls.len() as u32;
        for (row, call) in (part.calls.start..).zip(&mut self.joined.calls[first..]) {
            let span = call.span.expect("stand-ins still have their operations' spans");
            call.operations = part.operations.end..part.operations.end;
            part.operations.end += self.slots.count(span);
            self.slots.numbers[span.index()] = row + 1;
            call.span.take_if(|_| self.records.meanings[call.label].is_work());
        }
        merged.into_iter().for_each(|(inner, outer): (SpanId, SpanId)| {
            self.slots.numbers[inner.index()] = self.slots.numbers[outer.index()]
        });
        self.blocked.extend(blocked.into_iter().filter_map(|blocked| Some((self.slots.row(blocked.call)?, blocked))));
        self.add_relations(part, streams);
    }

    fn sort_calls(&mut self, first: usize) {
        let calls = &mut self.joined.calls[first..];
        if !calls.is_sorted_by_key(|call| call.time.start) {
            calls.par_sort_by_key(|call| call.time.start);
        }
    }

    /// `merged` gets each driver call that became part of the runtime call around it, with that call. `capturing` gets
    /// the calls that begin and end stream captures.
    fn add_thread(
        &mut self,
        part: &mut Part,
        thread: TrackId,
        merged: &mut Vec<(SpanId, SpanId)>,
        capturing: &mut Vec<(Nanos, Effect)>,
    ) {
        let (records, window, first) = (self.records, closed(part.time), self.joined.calls.len());
        let lanes: Vec<LaneView> = records.lanes(thread).collect();
        let mut add = |lane: &LaneView, index: usize| {
            let (id, label) = (lane.id(index), lane.spans.labels()[index]);
            let (meaning, slot, mut time) =
                (&records.meanings[label], self.slots.numbers[id.index()], lane.spans.time(index));
            match meaning.effect {
                Effect::BeginCapture | Effect::EndCapture if slot == 0 => {
                    return capturing.push((time.start, meaning.effect));
                }
                Effect::Other | Effect::Query if slot == 0 && meaning.kind == Kind::Call => return,
                Effect::Query => {
                    let polling = self.blocking.of_call(records.trace, records.trace.locate(id));
                    time = polling.filter(|blocked| blocked.why == Why::Polling).map_or(time, |blocked| blocked.time);
                }
                _ => {}
            }
            let outer = self.joined.calls[first..]
                .last()
                .filter(|outer| time.start < outer.time.end && outer.time.encloses(time));
            match outer.and_then(|outer| outer.span) {
                Some(outer) if self.slots.count(id) == 0 || self.slots.count(outer) == 0 => {
                    self.slots.numbers[outer.index()] += self.slots.count(id);
                    merged.push((id, outer));
                    part.loads.extend((meaning.effect == Effect::LoadModule).then_some(time));
                }
                _ => self.joined.calls.push(HostCall { time, span: Some(id), label, operations: 0..0 }),
            }
        };
        match &lanes[..] {
            [only] => only.spans.touching(window).for_each(|index| add(only, index)),
            _ => in_start_order(lanes.iter().map(|lane| (lane.spans, lane.spans.touching(window))))
                .for_each(|(lane, index)| add(&lanes[lane], index)),
        }
    }

    /// A scenario's joins lie among the notes, since they are neither calls nor work.
    fn add_joins(&mut self, part: &mut Part) {
        let trace = self.records.trace;
        let notes = trace.tracks_of(part.process).filter(|(_, track)| {
            trace.run.is_some() && track.key.layer == Layer::Notes && matches!(track.key.place, Place::Thread(_))
        });
        for lane in notes.flat_map(|(track, _)| self.records.lanes(track)) {
            for (index, span) in lane.spans.touching(closed(part.time)).map(|index| (index, lane.spans.span(index))) {
                let call = span.correlation.map(|correlation| CallId { process: part.process, correlation });
                if let Some(Relation::JoinsThread { .. }) = call.and_then(|call| trace.relation(call)) {
                    let time = Interval::new(span.time.start, span.time.end.min(part.time.end));
                    part.host = Some(part.host.map_or(time, |host| host.hull(time)));
                    self.joined.calls.push(HostCall {
                        time: span.time,
                        span: Some(lane.id(index)),
                        label: span.label,
                        operations: 0..0,
                    });
                }
            }
        }
    }

    /// A launch into a stream capture only adds a node to a graph, so it is host time and no work of it is missing.
    fn drop_captured_launches(&mut self, first: usize, captures: Captures) {
        let is_captured = |call: &mut HostCall| {
            matches!(self.records.meanings[call.label].effect, Effect::Launch | Effect::GraphLaunch)
                && call.span.is_some_and(|span| self.slots.numbers[span.index()] == 0)
                && captures.is_open_at(call.time.start)
        };
        self.joined.calls.extract_if(first.., is_captured).for_each(drop);
    }

    /// Libraries load code through calls that profilers don't list. The driver's note of such a load stands in for one.
    fn add_loads(&mut self, part: &mut Part, notes: &[(SpanId, Interval)]) {
        let (first, count) = (part.calls.start as usize, self.joined.calls.len());
        for &(note, time) in notes {
            let calls = &self.joined.calls[first..count];
            let started = calls.partition_point(|call| call.time.start < time.end);
            if calls[..started].last().is_none_or(|call| call.time.end <= time.start) {
                let label = self.records.trace.time_and_label(note).1;
                self.joined.calls.push(HostCall { time, span: Some(note), label, operations: 0..0 });
            } else {
                part.loads.push(time);
            }
        }
        if self.joined.calls.len() > count {
            self.sort_calls(first);
        }
        part.loads = Kept::new(None, std::mem::take(&mut part.loads)).intervals;
    }

    /// Also numbers the streams and devices that only syncs and events name.
    fn add_relations(&mut self, part: &mut Part, streams: &mut StreamTable) {
        let trace = self.records.trace;
        for index in part.calls().filter(|_| !trace.tables.dependencies.is_empty()) {
            let call = self.joined.call(index);
            let next =
                self.joined.calls.get(index.index() + 1).map_or(part.operations.end, |next| next.operations.start);
            let Some(span) = call.span.filter(|_| next == call.operations.start) else { continue };
            let Some(correlation) = self.records.ids.of(trace, span) else { continue };
            let Some(&relation) = trace.relation(CallId { process: part.process, correlation }) else { continue };
            for stream in relation.streams() {
                self.stream_index(part, streams, stream);
            }
            if let Relation::SyncsDevice { device } = relation {
                self.device_index(part, device);
            }
            self.relations.push((index, relation));
        }
    }
}
