//! One line's reads, or its writes, of one buffer: for each byte, the last. That is enough to find races, since if an
//! earlier access on a line is unordered against something, so is a later one.

use std::collections::BTreeMap;
use std::ops::Range;

use super::shadow::Touch;
use crate::scenario::Region;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stretch {
    pub bytes: Range<u64>,
    pub touch: Touch,
}

/// A stretch that came or went.
pub enum Change {
    Added(Range<u64>),
    Removed(Range<u64>),
}

#[derive(Debug, Default)]
pub struct Trail {
    /// The last range found to hold no access past this count, which spares a run of like accesses the search.
    clear: Option<(Range<u64>, u32)>,
    /// By start: the end, and who touched that stretch last.
    stretches: BTreeMap<u64, (u64, Touch)>,
}

impl Trail {
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// From the last to the first.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Stretch> {
        let before_end = self.stretches.range(..range.end).rev();
        let stretches = before_end.map(|(&start, &(end, touch))| Stretch { bytes: start..end, touch });
        stretches.take_while(move |stretch| stretch.bytes.end > range.start)
    }

    /// Up to `most` accesses to the region that come after the first `known` of this line. One may come twice.
    pub fn unordered(&mut self, region: &Region, known: u32, most: usize) -> Vec<Stretch> {
        let hull = region.hull();
        let is_clear =
            |(range, count): &(Range<u64>, u32)| *count <= known && range.start <= hull.start && hull.end <= range.end;
        if self.clear.as_ref().is_some_and(is_clear) {
            return Vec::new();
        }
        let touched = region.pieces().flat_map(|piece| self.overlapping(piece));
        let found: Vec<_> = touched.filter(|old| old.touch.stamp.count > known).take(most).collect();
        if found.is_empty() && region.piece_count() == 1 {
            self.clear = Some((hull, known));
        }
        found
    }

    /// False if it was gone already.
    pub fn remove(&mut self, stretch: &Stretch) -> bool {
        self.stretches.remove(&stretch.bytes.start).is_some()
    }

    /// The line's latest access takes these bytes over.
    pub fn cover(&mut self, Stretch { bytes, touch }: Stretch, mut tell: impl FnMut(Change)) {
        self.clear.take_if(|(range, _)| range.start < bytes.end && bytes.start < range.end);
        if let Some(same) = self.stretches.get_mut(&bytes.start).filter(|(end, _)| *end == bytes.end) {
            same.1 = touch;
            return;
        }
        while let Some(old) = { self.overlapping(bytes.clone()).next() } {
            self.remove(&old);
            tell(Change::Removed(old.bytes.clone()));
            for rest in [old.bytes.start..bytes.start, bytes.end..old.bytes.end] {
                self.insert(rest, old.touch, &mut tell);
            }
        }
        self.insert(bytes, touch, &mut tell);
    }

    /// The same for an access that may be older than some here, which keep their bytes.
    pub fn cover_older(&mut self, stretch: Stretch, mut tell: impl FnMut(Change)) {
        let is_newer = |other: &Stretch| other.touch.stamp.count > stretch.touch.stamp.count;
        let newer: Vec<_> = self.overlapping(stretch.bytes.clone()).filter(is_newer).collect();
        std::iter::once(stretch).chain(newer).for_each(|stretch| self.cover(stretch, &mut tell));
    }

    fn insert(&mut self, bytes: Range<u64>, touch: Touch, tell: &mut impl FnMut(Change)) {
        if !bytes.is_empty() {
            self.stretches.insert(bytes.start, (bytes.end, touch));
            tell(Change::Added(bytes));
        }
    }
}
