//! The first stage: a trace's records as they must have been, on one clock.
//!
//! Real traces have a repeated id here, a wrapped duration there, and a GPU clock that is off throughout. Each such
//! record is corrected from the records around it, so that it costs only itself, and is counted. The trace itself is
//! never changed: tracks that need it are copied, and every span keeps its id.

mod clocks;
mod fit;
mod ids;
mod stream_order;
mod unwrap;
mod wrapped;

use std::cmp::Reverse;

use foldhash::HashMap;
use rayon::prelude::*;

use self::fit::Clock;
pub use self::unwrap::without_wrapped_durations;
pub use self::wrapped::may_have_wrapped;
use super::meaning::Meanings;
use super::tolerances::{LONG_CALL, LONGEST_LATENCY};
use crate::trace::{
    Correlation, DeviceId, Interval, Kind, Lane, LanePacker, Layer, Nanos, Place, ProcessId, Source, Span, SpanId,
    SpanSet, Trace, TrackId,
};

/// What had to be corrected.
#[derive(Debug, Clone, Default)]
pub struct Damage {
    /// Calls that bore another's correlation id, and operations whose id named the wrong call, or no call.
    pub wrong_ids: usize,
    /// Spans whose duration had wrapped around, or ran over the work after them.
    pub wrong_durations: usize,
    /// Operations that lay out of their stream's order, or before their own launch.
    pub wrong_starts: usize,
    /// What was added to GPU times, where that is furthest from zero.
    pub clock_shift: Nanos,
    /// The spans whose times can't be believed.
    pub spans: SpanSet,
}

impl Damage {
    pub fn count(&self) -> usize {
        self.wrong_ids + self.wrong_durations + self.wrong_starts
    }
}

/// A lane of corrected spans.
#[derive(Debug, Clone, Copy)]
pub struct LaneView<'a> {
    pub spans: &'a Lane,
    /// For a stream's work and notes, each span's call.
    pub calls: &'a [Option<SpanId>],
    ids: Ids<'a>,
}

#[derive(Debug, Clone, Copy)]
enum Ids<'a> {
    From(SpanId),
    Listed(&'a [SpanId]),
}

impl LaneView<'_> {
    #[inline]
    pub fn id(&self, index: usize) -> SpanId {
        match self.ids {
            Ids::From(first) => first.plus(index),
            Ids::Listed(ids) => ids[index],
        }
    }
}

#[derive(Debug, Default)]
struct CopiedLane {
    spans: Lane,
    calls: Vec<Option<SpanId>>,
    ids: Vec<SpanId>,
}

/// What is wrong with one process's records, whatever its clocks.
#[derive(Debug, Default)]
struct Faults {
    durations: HashMap<SpanId, Nanos>,
    /// The true ids of calls, and the work that those give to another call than the trace's join does.
    ids: HashMap<SpanId, Option<Correlation>>,
    rejoined: HashMap<SpanId, SpanId>,
    /// The true calls of operations whose own ids are wrong.
    calls: HashMap<SpanId, Option<SpanId>>,
    /// Operations that lie in the wrong place.
    misplaced: SpanSet,
    /// The tracks that have any of those.
    tracks: Vec<TrackId>,
}

impl Faults {
    fn is_sound(&self, id: SpanId) -> bool {
        self.tracks.is_empty()
            || !(self.misplaced.contains(id)
                || self.durations.contains_key(&id)
                || self.ids.contains_key(&id)
                || self.rejoined.contains_key(&id)
                || self.calls.contains_key(&id))
    }

    fn mark(&mut self, track: TrackId) {
        if !self.tracks.contains(&track) {
            self.tracks.push(track);
        }
    }

    /// The call of an operation, by its id.
    #[inline]
    fn joined(&self, work: SpanId, stated: Option<SpanId>) -> Option<SpanId> {
        if self.rejoined.is_empty() { stated } else { self.rejoined.get(&work).copied().or(stated) }
    }

    #[inline]
    fn time(&self, id: SpanId, stated: Interval) -> Interval {
        match self.durations.is_empty() {
            true => stated,
            false => self.durations.get(&id).map_or(stated, |&time| Interval::new(stated.start, stated.start + time)),
        }
    }
}

/// The calls whose correlation ids are wrong, each with its own if that is known.
#[derive(Debug, Clone, Default)]
pub struct TrueIds(HashMap<SpanId, Option<Correlation>>);

impl TrueIds {
    pub fn of(&self, trace: &Trace, call: SpanId) -> Option<Correlation> {
        self.0.get(&call).copied().unwrap_or_else(|| trace.span(trace.locate(call)).correlation)
    }
}

pub struct Records<'a> {
    pub trace: &'a Trace,
    pub meanings: Meanings,
    pub damage: Damage,
    pub ids: TrueIds,
    pub has_notes_of_full_queues: bool,
    copied: HashMap<TrackId, Vec<CopiedLane>>,
}

impl<'a> Records<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let (meanings, _) = rayon::join(|| Meanings::of(&trace.labels), || trace.prepare_join());
        let has_notes_of_full_queues = meanings.iter().any(|meaning| meaning.notes_full_queue);
        let (damage, ids, copied) = Default::default();
        let mut records = Self { trace, meanings, damage, ids, has_notes_of_full_queues, copied };
        // cuwhy timed or simulated these itself, and knows the order of every step.
        if trace.run.is_some() || trace.meta.source == Source::Simulated {
            return records;
        }
        let corrected: Vec<_> =
            trace.processes_with_spans().into_par_iter().map(|process| records.correct(process)).collect();
        for Corrected { faults, shift, tracks } in corrected {
            let damage = &mut records.damage;
            damage.wrong_ids += faults.calls.len() + faults.ids.len();
            records.ids.0.extend(&faults.ids);
            damage.wrong_durations += faults.durations.len();
            damage.clock_shift = std::cmp::max_by_key(damage.clock_shift, shift, |shift| shift.0.abs());
            faults.durations.keys().for_each(|&id| _ = damage.spans.insert(id));
            for (track, lanes, moved) in tracks {
                damage.wrong_starts += moved.len();
                moved.into_iter().for_each(|id| _ = damage.spans.insert(id));
                records.copied.insert(track, lanes);
            }
        }
        records
    }

    pub fn is_corrected(&self) -> bool {
        !self.copied.is_empty()
    }

    pub fn lanes(&self, track: TrackId) -> impl Iterator<Item = LaneView<'_>> + Clone {
        let copied = self.copied.get(&track);
        let stated = (0..).zip(self.trace.numbered_lanes(track)).take(if copied.is_some() { 0 } else { usize::MAX });
        let stated = stated.map(move |(lane, (first, spans))| LaneView {
            spans,
            calls: self.trace.calls_of_lane(track, lane),
            ids: Ids::From(first),
        });
        let copied = copied.into_iter().flatten();
        stated.chain(copied.map(|lane| LaneView {
            spans: &lane.spans,
            calls: &lane.calls,
            ids: Ids::Listed(&lane.ids),
        }))
    }

    fn correct(&self, process: ProcessId) -> Corrected {
        let (trace, mut faults) = (self.trace, Faults::default());
        wrapped::find(trace, &self.meanings, process, &mut faults);
        ids::find(trace, &self.meanings, process, &mut faults);
        let starts_early = stream_order::find(trace, &self.meanings, process, &mut faults);
        let clocks = clocks::estimate(trace, &self.meanings, process, &faults);
        let clock_of = |device: DeviceId| clocks.iter().find(|(known, _)| *known == device).map(|(_, clock)| clock);
        let tracks: Vec<_> = trace.tracks_of(process).collect();
        let tracks = tracks.into_par_iter().filter_map(|(id, track)| {
            let clock = if let Place::Stream(stream) = track.key.place { clock_of(stream.device) } else { None };
            let is_wrong = clock.is_some() || faults.tracks.contains(&id) || starts_early.contains(&id);
            is_wrong.then(|| self.copy(id, clock, &faults))
        });
        let tracks = tracks.collect();
        let shift = clocks.iter().map(|(_, clock)| clock.furthest()).max_by_key(|shift| shift.0.abs());
        Corrected { faults, shift: shift.unwrap_or_default(), tracks }
    }

    /// Also gives the operations that it moved.
    fn copy(&self, track: TrackId, clock: Option<&Clock>, faults: &Faults) -> (TrackId, Vec<CopiedLane>, Vec<SpanId>) {
        let trace = self.trace;
        let mut spans = Vec::with_capacity(trace.track(track).span_count());
        for (lane, (first, stated)) in (0..).zip(trace.numbered_lanes(track)) {
            let calls = trace.calls_of_lane(track, lane);
            spans.extend(stated.iter().enumerate().map(|(index, span)| {
                let id = first.plus(index);
                let time = faults.time(id, span.time);
                let time = clock.map_or(time, |clock| clock.corrected(time));
                let correlation = faults.ids.get(&id).copied().unwrap_or(span.correlation);
                let call = faults.joined(id, calls.get(index).copied().flatten());
                Copied {
                    id,
                    span: Span { time, correlation, ..span },
                    call: faults.calls.get(&id).copied().unwrap_or(call),
                }
            }));
        }
        let is_work = trace.track(track).key.layer == Layer::Work;
        let moved = if is_work { self.put_in_place(&mut spans, faults) } else { Vec::new() };
        spans.sort_by_key(|copied| (copied.span.time.start, Reverse(copied.span.time.end)));
        let (mut lanes, mut packer) = (Vec::<CopiedLane>::new(), LanePacker::default());
        for Copied { id, span, call } in spans {
            let lane = packer.lane_for(span.time);
            lanes.resize_with(lanes.len().max(lane + 1), CopiedLane::default);
            lanes[lane].spans.push(Span { arguments: None, ..span });
            lanes[lane].calls.push(call);
            lanes[lane].ids.push(id);
        }
        (track, lanes, moved)
    }

    /// Moves each operation that is out of its stream's order, or well before its launch, to the earliest time that both
    /// allow. It keeps its duration, as far as the next operation leaves room.
    fn put_in_place(&self, spans: &mut [Copied], faults: &Faults) -> Vec<SpanId> {
        let launch = |work: &Copied| {
            let call = work.call.filter(|_| !self.meanings[work.span.label].is_host_copy)?;
            Some(faults.time(call, self.trace.time_and_label(call).0))
        };
        let is_wrong = |work: &Copied| {
            launch(work)
                .is_some_and(|call| faults.misplaced.contains(work.id) || work.span.time.start + LONG_CALL < call.start)
        };
        if !spans.iter().any(is_wrong) {
            return Vec::new();
        }
        spans.sort_by_cached_key(|work| (launch(work).map(|call| call.start), work.span.time.start));
        let launched = spans.partition_point(|work| launch(work).is_none());
        let spans = &mut spans[launched..];
        let (mut moved, mut free_from, mut next_sound) = (Vec::new(), Nanos(i64::MIN), 0);
        for index in 0..spans.len() {
            if let Some(call) = launch(&spans[index]).filter(|_| is_wrong(&spans[index])) {
                next_sound = next_sound.max(index + 1);
                next_sound += spans[next_sound..].iter().take_while(|later| is_wrong(later)).count();
                let limit = spans.get(next_sound).map_or(Nanos::MAX, |next| next.span.time.start).max(call.start);
                let duration = spans[index].span.time.duration();
                // A copy's call that lasted longer than the copy was waiting for it.
                let is_copy = self.meanings[spans[index].span.label].kind == Kind::Copy;
                let has_waited = is_copy && call.duration() > duration.max(LONGEST_LATENCY);
                let start = if has_waited { call.end - duration } else { call.end };
                let start = start.min(limit - duration).max(free_from).clamp(call.start, limit);
                spans[index].span.time = Interval::new(start, (start + duration).min(limit));
                moved.push(spans[index].id);
            }
            free_from = free_from.max(spans[index].span.time.end);
        }
        moved
    }
}

struct Corrected {
    faults: Faults,
    shift: Nanos,
    tracks: Vec<(TrackId, Vec<CopiedLane>, Vec<SpanId>)>,
}

#[derive(Clone, Copy)]
struct Copied {
    id: SpanId,
    span: Span,
    call: Option<SpanId>,
}
