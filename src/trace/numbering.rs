//! One number for each span of a trace, so that a table can name a span in four bytes and a set can in one bit.

use std::num::NonZeroU32;

use fixedbitset::FixedBitSet;

use super::{Interval, LabelId, Lane, SpanRef, Trace, Track, TrackId};

/// Ids rise through a lane, then from lane to lane and from track to track, as [`SpanRef`]s do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanId(NonZeroU32);

impl SpanId {
    #[inline]
    fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// The id of a later span of the same lane.
    #[inline]
    pub fn plus(self, spans: usize) -> Self {
        Self::at(self.index() + spans)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Numbering {
    /// For each lane of the trace, its first span's index, and where the lane is.
    firsts: Vec<u32>,
    lanes: Vec<(TrackId, u32)>,
    /// By track, the position of its first lane in those two.
    first_lanes: Vec<u32>,
    count: usize,
}

impl Numbering {
    pub fn of(tracks: &[Track]) -> Self {
        let mut numbering = Self::default();
        for (id, track) in (0..).map(TrackId).zip(tracks) {
            numbering.first_lanes.push(numbering.lanes.len() as u32);
            for (number, lane) in (0..).zip(track.lanes()) {
                numbering.firsts.push(numbering.count as u32);
                numbering.lanes.push((id, number));
                numbering.count += lane.len();
            }
        }
        numbering
    }

    pub fn span_count(&self) -> usize {
        self.count
    }

    /// A lane's position among all the trace's lanes.
    #[inline]
    pub fn position(&self, track: TrackId, lane: u32) -> usize {
        (self.first_lanes[track.index()] + lane) as usize
    }
}

impl Trace {
    #[inline]
    pub fn id_of(&self, at: SpanRef) -> SpanId {
        SpanId::at((self.numbering.firsts[self.numbering.position(at.track, at.lane)] + at.index) as usize)
    }

    #[inline]
    pub fn locate(&self, id: SpanId) -> SpanRef {
        let position = self.numbering.firsts.partition_point(|&first| first as usize <= id.index()) - 1;
        let (track, lane) = self.numbering.lanes[position];
        SpanRef { track, lane, index: id.index() as u32 - self.numbering.firsts[position] }
    }

    #[inline]
    pub fn time_and_label(&self, id: SpanId) -> (Interval, LabelId) {
        let at = self.locate(id);
        let (lane, index) = (&self.track(at.track).lanes()[at.lane as usize], at.index as usize);
        (lane.time(index), lane.labels()[index])
    }

    /// A track's lanes, each with the id of its first span.
    pub fn numbered_lanes(&self, track: TrackId) -> impl Iterator<Item = (SpanId, &Lane)> + Clone {
        let lanes = (0..).zip(self.track(track).lanes());
        lanes.map(move |(lane, spans)| (self.id_of(SpanRef { track, lane, index: 0 }), spans))
    }
}

/// Some of one trace's spans.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SpanSet(FixedBitSet);

impl SpanSet {
    /// Returns whether it was there already.
    #[inline]
    pub fn insert(&mut self, id: SpanId) -> bool {
        if id.index() >= self.0.len() {
            self.0.grow((id.index() + 1).next_power_of_two());
        }
        self.0.put(id.index())
    }

    #[inline]
    pub fn contains(&self, id: SpanId) -> bool {
        self.0.contains(id.index())
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    /// The positions of those among `count` spans of a lane, from `first` on, that are in the set.
    pub fn among(&self, first: SpanId, count: usize) -> impl Iterator<Item = usize> {
        const BITS: usize = usize::BITS as usize;
        let (start, end) = (first.index(), (first.index() + count).min(self.0.len()));
        let words = (start / BITS..end.div_ceil(BITS)).filter(|&word| self.0.as_slice()[word] != 0);
        let indices = words.flat_map(move |word| (word * BITS).max(start)..((word + 1) * BITS).min(end));
        indices.filter(|&index| self.0[index]).map(move |index| index - start)
    }
}

impl FromIterator<SpanId> for SpanSet {
    fn from_iter<I: IntoIterator<Item = SpanId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| _ = set.insert(id));
        set
    }
}
