//! Who touched each byte of each buffer, and which of those accesses a new one races with.
//!
//! Where a thousand streams race on one range, the racing pairs are a thousand times as many as the accesses, and
//! listing them would take that much longer. So accesses that are known to race are kept apart, and a new one is paired
//! with only a few of those. It is paired with all of the rest that it races with, which then move over.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::clocks::Stamp;
use super::trail::{Change, Stretch, Trail};
use super::vector::VectorClock;
use crate::model::CallIndex;
use crate::scenario::{Access, ActionIndex, BufferIndex, Region};

/// Of the reads that are known to race, and again of the writes. docs/scenarios.md gives this number.
const MOST_KNOWN_RIVALS: usize = 4;
/// Asking a trail costs about as much as looking at one stretch in the index. So few trails need no index.
const FEW_TRAILS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Touch {
    pub step: CallIndex,
    /// The step's own, or that of a node of the graph that it launches.
    pub action: ActionIndex,
    pub access: Access,
    pub stamp: Stamp,
    pub watch: Watch,
}

/// Stands for the names of a step that expectations about hazards ask for. A later access on a line hides an earlier
/// one only if they have the same, so that a race is found for every name that has one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Watch(pub u32);

/// Says which trails touch a range, so that streams that share a buffer piece by piece are not all asked each time.
#[derive(Debug, Default)]
struct Index {
    /// By the logarithm of a stretch's length, its start and its trail: its end.
    ends: BTreeMap<(u32, u64, usize), u64>,
    /// A bit for each logarithm that was ever among them.
    scales: u64,
}

impl Index {
    fn update(&mut self, trail: usize, change: Change) {
        let (Change::Added(bytes) | Change::Removed(bytes)) = &change;
        let key = ((bytes.end - bytes.start).ilog2(), bytes.start, trail);
        self.scales |= 1 << key.0;
        match change {
            Change::Added(bytes) => self.ends.insert(key, bytes.end),
            Change::Removed(_) => self.ends.remove(&key),
        };
    }

    /// `None` if that takes a look at more than `most` stretches.
    fn trails_touching(&self, bytes: Range<u64>, most: usize) -> Option<Vec<usize>> {
        let scales = (0..u64::BITS - self.scales.leading_zeros()).filter(|scale| self.scales >> scale & 1 == 1);
        let mut near = scales.flat_map(|scale| {
            self.ends.range((scale, bytes.start.saturating_sub(2 << scale), 0)..(scale, bytes.end, 0))
        });
        let touching = near.by_ref().take(most).filter(|&(_, &end)| end > bytes.start);
        let mut trails: Vec<_> = touching.map(|(&(.., trail), _)| trail).collect();
        trails.sort_unstable();
        trails.dedup();
        near.next().is_none().then_some(trails)
    }
}

/// Some of one buffer's reads, or of its writes.
#[derive(Debug, Default)]
struct Accesses {
    trails: Vec<Trail>,
    /// By trail: no access in it is later than this. An empty one has a count of 0.
    latest: Vec<Stamp>,
    trail_of: HashMap<(u32, Watch), usize>,
    index: Index,
}

impl Accesses {
    fn add(&mut self, stretch: Stretch) {
        let Stamp { line, count } = stretch.touch.stamp;
        let trail = *self.trail_of.entry((line, stretch.touch.watch)).or_insert_with(|| {
            self.trails.push(Trail::default());
            self.latest.push(Stamp { line, count: 0 });
            self.trails.len() - 1
        });
        let tell = |change| self.index.update(trail, change);
        if count < self.latest[trail].count {
            self.trails[trail].cover_older(stretch, tell);
        } else {
            self.latest[trail].count = count;
            self.trails[trail].cover(stretch, tell);
        }
    }

    /// Calls `ask` with each trail that may hold an access to the region that the clock doesn't know of, and how many
    /// of that trail's line it knows. Stops when that returns false.
    fn search(&mut self, region: &Region, clock: &VectorClock, mut ask: impl FnMut(&mut Self, usize, u32) -> bool) {
        let count = self.trails.len();
        let near = (count > FEW_TRAILS).then(|| self.index.trails_touching(region.hull(), count / 16 + 4)).flatten();
        let visit = |trail: usize| {
            let Stamp { line, count } = self.latest[trail];
            count <= clock.get(line) || ask(self, trail, clock.get(line))
        };
        match near {
            Some(trails) => trails.into_iter().all(visit),
            None => (0..count).all(visit),
        };
    }

    /// One from each of a few lines.
    fn some_unordered(&mut self, region: &Region, clock: &VectorClock) -> Vec<Stretch> {
        let mut found = Vec::new();
        self.search(region, clock, |this, trail, known| {
            found.extend(this.trails[trail].unordered(region, known, 1));
            found.len() < MOST_KNOWN_RIVALS
        });
        found
    }

    fn take_unordered(&mut self, region: &Region, clock: &VectorClock) -> Vec<Stretch> {
        let mut found = Vec::new();
        self.search(region, clock, |this, trail, known| {
            for stretch in this.trails[trail].unordered(region, known, usize::MAX) {
                if this.trails[trail].remove(&stretch) {
                    this.index.update(trail, Change::Removed(stretch.bytes.clone()));
                    found.push(stretch);
                }
            }
            if this.trails[trail].is_empty() {
                this.latest[trail].count = 0;
            }
            true
        });
        found
    }
}

/// One buffer's reads, or its writes.
#[derive(Debug, Default)]
struct History {
    racing: Accesses,
    rest: Accesses,
}

#[derive(Debug, Default)]
pub struct Shadow {
    histories: HashMap<(BufferIndex, Access), History>,
}

impl Shadow {
    /// Notes an access, and returns earlier ones that it conflicts with and isn't ordered after: some, if there are any.
    pub fn add(&mut self, region: &Region, touch: Touch, clock: &VectorClock) -> Vec<Touch> {
        let mut rivals = Vec::new();
        for other in
            [Access::Read, Access::Write].into_iter().filter(|&other| [other, touch.access] != [Access::Read; 2])
        {
            let Some(History { racing, rest }) = self.histories.get_mut(&(region.buffer, other)) else { continue };
            rivals.extend(racing.some_unordered(region, clock).iter().map(|stretch| stretch.touch));
            for stretch in rest.take_unordered(region, clock) {
                rivals.push(stretch.touch);
                racing.add(stretch);
            }
        }
        rivals.dedup();
        let History { racing, rest } = self.histories.entry((region.buffer, touch.access)).or_default();
        let own = if rivals.is_empty() { rest } else { racing };
        region.pieces().for_each(|bytes| own.add(Stretch { bytes, touch }));
        rivals
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Plan, SourceFile};

    #[test]
    fn a_crowd_of_racing_streams_gives_each_access_a_few_rivals() {
        let plan = Plan::new(
            SourceFile::new("test.ron", r#"(buffers: {"x": Device("4 KiB")}, steps: [DeviceSynchronize])"#),
            &[],
        );
        let (whole, clock, mut shadow) =
            (plan.unwrap().whole(BufferIndex(0)), VectorClock::zero(500), Shadow::default());
        let rivals = |line: u32| {
            let access = if line < 100 { Access::Read } else { Access::Write };
            let (step, stamp) = (CallIndex(line), Stamp { line, count: 1 });
            shadow.add(&whole, Touch { step, action: ActionIndex(0), access, stamp, watch: Watch(0) }, &clock).len()
        };
        let counts: Vec<_> = (0..500).map(rivals).collect();
        assert_eq!((counts[99], counts[100], counts[499]), (0, 100, 2 * MOST_KNOWN_RIVALS));
    }
}
