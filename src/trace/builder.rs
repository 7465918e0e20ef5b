//! Takes spans in any order and packs them into a trace.

use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rayon::prelude::*;

use super::numbering::Numbering;
use super::{Arguments, Labels, Meta, Place, ProcessId, Span, Tables, Trace, Track, TrackKey};

/// A builder's handle on a track, to save a look-up per span.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TrackSlot(usize);

#[derive(Debug, Clone, Default)]
pub struct TraceBuilder {
    pub meta: Meta,
    pub labels: Labels,
    pub arguments: Arguments,
    pub tables: Tables,
    tracks: IndexMap<TrackKey, Vec<Span>, RandomState>,
}

impl TraceBuilder {
    pub fn new(meta: Meta) -> Self {
        Self { meta, ..Self::default() }
    }

    /// Adds a span to the layer that its label's kind belongs in. It must not end before it starts.
    pub fn add(&mut self, process: ProcessId, place: Place, span: Span) {
        let slot = self.slot(TrackKey::new(process, place, self.labels.get(span.label).kind));
        self.push(slot, span);
    }

    pub fn slot(&mut self, key: TrackKey) -> TrackSlot {
        let entry = self.tracks.entry(key);
        let slot = TrackSlot(entry.index());
        entry.or_default();
        slot
    }

    #[inline]
    pub fn push(&mut self, slot: TrackSlot, span: Span) {
        self.tracks[slot.0].push(span);
    }

    /// The spans so far, in the order that they came.
    pub fn tracks(&self) -> impl Iterator<Item = (TrackKey, &[Span])> {
        self.tracks.iter().map(|(key, spans)| (*key, &spans[..]))
    }

    pub fn finish(self) -> Trace {
        self.finish_with(Vec::new())
    }

    /// Finishes with tracks that are packed already. No two tracks may have one key.
    pub fn finish_with(self, tracks: Vec<Track>) -> Trace {
        self.pack(tracks, usize::MAX).expect("no limit")
    }

    /// `None` as soon as the spans need more lanes than this in all.
    pub fn finish_within(self, most_lanes: usize) -> Option<Trace> {
        self.pack(Vec::new(), most_lanes)
    }

    fn pack(mut self, mut tracks: Vec<Track>, most_lanes: usize) -> Option<Trace> {
        let lanes = AtomicUsize::new(0);
        let may_add_lane = || lanes.fetch_add(1, Ordering::Relaxed) < most_lanes;
        let filled: Vec<_> = self.tracks.into_iter().filter(|(_, spans)| !spans.is_empty()).collect();
        let packed = filled.into_par_iter().with_max_len(1).map(|(key, spans)| Track::pack(key, spans, may_add_lane));
        tracks.append(&mut packed.collect::<Option<_>>()?);
        tracks.sort_by_key(|track| track.key);
        self.tables.sort();
        let Self { meta, labels, arguments, tables, .. } = self;
        let numbering = Numbering::of(&tracks);
        Some(Trace { meta, labels, arguments, tables, run: None, tracks, numbering, join: Default::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Interval, Kind, Nanos, Shape, ThreadId};

    #[test]
    fn a_nested_spans_lane_is_its_depth_whatever_the_order_of_arrival() {
        let mut builder = TraceBuilder::default();
        let label = builder.labels.add("range", Kind::Range, Shape::None);
        for (start, end) in [(12, 13), (0, 4), (10, 20), (0, 10), (4, 10), (5, 6)] {
            let span = Span::new(Interval::new(Nanos(start), Nanos(end)), label);
            builder.add(ProcessId(0), Place::Thread(ThreadId(1)), span);
        }
        let trace = builder.finish();
        let placed: Vec<_> = trace.spans().map(|(at, span)| (at.lane, span.time.start.0)).collect();
        assert_eq!(placed, [(0, 0), (0, 10), (1, 0), (1, 4), (1, 12), (2, 5)]);
    }
}
