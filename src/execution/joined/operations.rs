//! Finds a part's operations, and lays them out in the order of their calls.

use std::ops::Range;

use rayon::prelude::*;

use foldhash::HashMap;

use super::{Builder, Device, Operation, Part, Stream, closed};
use crate::execution::records::LaneView;
use crate::model::{CallIndex, StreamIndex, WorkIndex};
use crate::trace::{
    Certainty, DeviceId, Direction, Effect, Interval, Kind, LabelId, Layer, Nanos, Place, SpanId, StreamId, TrackId,
};

#[derive(Debug, Clone, Copy)]
pub struct Work {
    pub time: Interval,
    pub span: SpanId,
    pub label: LabelId,
    pub call: Option<SpanId>,
}

/// One stream's operations in a part. Work is read from its lanes each time, since a copy could take gigabytes.
pub struct Found<'a> {
    pub stream: StreamIndex,
    lanes: Vec<(LaneView<'a>, Range<usize>)>,
    /// Host functions, and stretches that stand for unrecorded work.
    notes: Vec<Work>,
    /// Calls outside it belong to another part.
    window: Option<Interval>,
    pub lacks_calls: bool,
}

/// The part's streams and devices, numbered as they are met.
#[derive(Default)]
pub struct StreamTable(HashMap<StreamId, StreamIndex>);

impl<'a> Builder<'a> {
    pub(super) fn stream_index(&mut self, part: &mut Part, streams: &mut StreamTable, id: StreamId) -> StreamIndex {
        *streams.0.entry(id).or_insert_with(|| {
            let info = self.records.trace.meta.process(part.process).streams.get(&id);
            let device = self.device_index(part, id.device);
            let (part_index, stated_kind) = (self.joined.parts.len() as u32, info.and_then(|info| info.kind));
            self.joined.used_streams.push(Stream { id, part: part_index, device, stated_kind });
            part.streams.end += 1;
            StreamIndex(part.streams.end - 1)
        })
    }

    pub(super) fn device_index(&mut self, part: &mut Part, id: DeviceId) -> DeviceId {
        let devices = &mut self.joined.devices;
        DeviceId(part.devices.clone().find(|&known| devices[known as usize].id == id).unwrap_or_else(|| {
            devices.push(Device { id, operations: 0..0 });
            part.devices.end += 1;
            part.devices.end - 1
        }))
    }

    /// In the same order each time.
    #[inline]
    pub(super) fn visit(&self, found: &Found, mut see: impl FnMut(Work)) {
        for (lane, inside) in &found.lanes {
            for index in inside.clone() {
                let call = self.call_in_window(found, lane.calls[index]);
                see(Work {
                    time: lane.spans.time(index),
                    span: lane.id(index),
                    label: lane.spans.labels()[index],
                    call,
                });
            }
        }
        found.notes.iter().copied().for_each(see);
    }

    #[inline]
    fn call_in_window(&self, found: &Found, call: Option<SpanId>) -> Option<SpanId> {
        call.filter(|&call| {
            found.window.is_none_or(|window| window.contains(self.records.trace.time_and_label(call).0.start))
        })
    }

    /// Also counts each call's operations. The streams come in order, so one device's lie together.
    pub(super) fn find_operations(&mut self, part: &mut Part, streams: &mut StreamTable) -> Vec<Found<'a>> {
        let (records, window) = (self.records, closed(part.time));
        let tracks: Vec<_> = records.trace.tracks_of(part.process).collect();
        let (mut all, mut notes) = (Vec::new(), Vec::new());
        for tracks in tracks.chunk_by(|a, b| a.1.key.place == b.1.key.place) {
            let Place::Stream(stream) = tracks[0].1.key.place else { continue };
            let layer = |layer| tracks.iter().find(|(_, track)| track.key.layer == layer).map(|&(id, _)| id);
            let inside = |track: Option<TrackId>| {
                let lanes = track.into_iter().flat_map(|track| records.lanes(track));
                lanes.map(|lane| (lane, lane.spans.touching(window))).filter(|(_, inside)| !inside.is_empty()).collect()
            };
            let (lanes, mut noted): (Vec<_>, Vec<_>) = (inside(layer(Layer::Work)), inside(layer(Layer::Notes)));
            noted.retain(|(lane, inside)| {
                lane.spans.labels()[inside.clone()].iter().any(|&it| records.meanings[it].is_work())
            });
            if !lanes.is_empty() || !noted.is_empty() {
                let (stream, window) =
                    (self.stream_index(part, streams, stream), self.has_several_windows.then_some(window));
                all.push(Found { stream, lanes, notes: Vec::new(), window, lacks_calls: false });
                notes.push(noted);
            }
        }
        let mut slots = std::mem::take(&mut self.slots);
        for found in &mut all {
            let mut lacks_calls = false;
            self.visit(found, |work| match work.call {
                Some(call) => slots.count_operation(call),
                None => lacks_calls = true,
            });
            found.lacks_calls = lacks_calls;
        }
        self.slots = slots;
        all.iter_mut().zip(notes).for_each(|(found, lanes)| self.add_notes(found, lanes, part.time));
        if all.iter().all(|found| found.lanes.is_empty() && found.notes.is_empty()) {
            self.joined.used_streams.truncate(part.streams.start as usize);
            self.joined.devices.truncate(part.devices.start as usize);
            all.clear();
        }
        all
    }

    fn add_notes(&mut self, found: &mut Found, lanes: Vec<(LaneView, Range<usize>)>, window: Interval) {
        let meanings = &self.records.meanings;
        for (lane, index) in lanes.into_iter().flat_map(|(lane, inside)| inside.map(move |index| (lane, index))) {
            let (span, call) = (lane.spans.span(index), self.call_in_window(found, lane.calls[index]));
            let mut time = span.time;
            match (meanings[span.label].kind, call) {
                (Kind::HostFunction, _) => {}
                // A reader marks a launch whose work is missing. The mark is void if that work has since turned up
                // under a wrong id.
                (Kind::Unrecorded, Some(call)) => {
                    let effect = meanings[self.records.trace.time_and_label(call).1].effect;
                    if matches!(effect, Effect::Launch | Effect::Copy(_) | Effect::Memset(_))
                        && self.slots.count(call) > 0
                    {
                        continue;
                    }
                }
                // A stretch marked as incomplete may cover work that was recorded after all. Only the rest is unknown.
                (Kind::Unrecorded, None) => {
                    let lasts = found
                        .lanes
                        .iter()
                        .filter_map(|(lane, _)| Some(lane.spans.time(lane.spans.touching(time).next_back()?)));
                    time.start =
                        lasts.map(|last| last.end).filter(|_| span.correlation.is_none()).fold(time.start, Nanos::max);
                    if span.correlation.is_none() && meanings[span.label].is_hole() {
                        time = Interval::new(time.start.max(window.start), time.end.min(window.end));
                    }
                    if time.start >= time.end {
                        continue;
                    }
                }
                _ => continue,
            }
            call.into_iter().for_each(|call| self.slots.count_operation(call));
            found.lacks_calls |= call.is_none();
            found.notes.push(Work { time, span: lane.id(index), label: span.label, call });
        }
    }

    /// Each call's range of operations is empty and in the right place, and grows as they are put there.
    pub(super) fn add_operations(&mut self, part: &mut Part, found: &[Found]) {
        let mut joined = std::mem::take(&mut self.joined);
        let (time, call, stream) = (part.time, CallIndex(0), StreamIndex(0));
        let blank = Operation { time, span: self.slots.any_span(), label: LabelId(0), call, stream };
        joined.operations.resize(part.operations.end as usize, blank);
        part.end = part.host_end();
        for found in found {
            let first = joined.by_start.len() as u32;
            self.visit(found, |Work { time, span, label, call }| {
                let call = self.slots.row(call.unwrap_or(span)).expect("a call or a stand-in for each operation");
                let place = &mut joined.calls[call.index()].operations.end;
                joined.operations[*place as usize] = Operation { time, span, label, call, stream: found.stream };
                joined.by_start.push(WorkIndex(*place));
                *place += 1;
                part.end = part.end.max(time.end);
            });
            let on_device = &mut joined.devices[joined.used_streams[found.stream.index()].device.0 as usize].operations;
            *on_device = if Range::is_empty(on_device) { first } else { on_device.start }..joined.by_start.len() as u32;
        }
        for call in joined.calls[part.calls.start as usize..].iter().filter(|call| call.operations.len() > 1) {
            joined.operations[call.operations.start as usize..call.operations.end as usize]
                .sort_by_key(|work| (work.time.start, work.span));
        }
        let is_one_device = part.devices.len() == 1;
        let (operations, by_start) = (&mut joined.operations, &mut joined.by_start);
        for device in &joined.devices[part.devices.start as usize..] {
            let by_start = &mut by_start[device.operations.start as usize..device.operations.end as usize];
            if !is_one_device {
                // Sorting a call's operations has moved those of a call that spans several devices.
                let is_here = |work: &WorkIndex| {
                    joined.used_streams[operations[work.index()].stream.index()].id.device == device.id
                };
                by_start.iter_mut().zip(part.operations().filter(is_here)).for_each(|(slot, work)| *slot = work);
            }
            by_start.par_sort_by_key(|work| operations[work.index()].time.start);
            if self.narrow_bounds(operations, by_start) {
                by_start.sort_by_key(|work| operations[work.index()].time.start);
            }
        }
        self.joined = joined;
    }

    /// A copy that was timed between two events includes its wait for the copy engine. Returns whether any had one.
    fn narrow_bounds(&self, operations: &mut [Operation], by_start: &[WorkIndex]) -> bool {
        let (mut engine_ends, mut has_narrowed) = ([Nanos(i64::MIN); 2], false);
        for work in by_start.iter().filter(|_| self.records.trace.run.is_some()) {
            let (meaning, time) =
                (&self.records.meanings[operations[work.index()].label], &mut operations[work.index()].time);
            let Some(way) = meaning.way() else { continue };
            let busy_until = &mut engine_ends[usize::from(way == Direction::DeviceToHost)];
            if meaning.certainty == Certainty::Bound && (time.start..time.end).contains(busy_until) {
                (time.start, has_narrowed) = (*busy_until, true);
            }
            *busy_until = time.end.max(*busy_until);
        }
        has_narrowed
    }
}
