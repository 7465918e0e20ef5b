//! The spans of several lanes in one order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use super::{Lane, Nanos, SpanRef, Trace, Track};

impl Trace {
    /// The spans of the tracks that `keep` accepts, by start.
    pub fn spans_by_start(&self, keep: impl Fn(&Track) -> bool) -> impl Iterator<Item = SpanRef> {
        let tracks = self.tracks_with_ids().filter(|(_, track)| keep(track));
        let (places, lanes): (Vec<_>, Vec<_>) = tracks
            .flat_map(|(id, track)| (0..).zip(track.lanes()).map(move |(number, lane)| ((id, number), lane)))
            .unzip();
        in_start_order(lanes.into_iter().map(Lane::whole)).map(move |(position, index)| {
            let (track, lane) = places[position];
            SpanRef { track, lane, index: index as u32 }
        })
    }
}

/// Merges stretches of lanes: each span as its lane's position and its index there. Earlier lanes go first among equal starts.
pub fn in_start_order<'a>(
    lanes: impl IntoIterator<Item = (&'a Lane, Range<usize>)>,
) -> impl Iterator<Item = (usize, usize)> {
    let (starts, firsts): (Vec<&[Nanos]>, Vec<usize>) =
        lanes.into_iter().map(|(lane, spans)| (&lane.starts()[..spans.end], spans.start)).unzip();
    let firsts = starts
        .iter()
        .zip(firsts)
        .enumerate()
        .filter_map(|(lane, (starts, first))| Some(Reverse((*starts.get(first)?, lane, first))));
    let mut heads: BinaryHeap<_> = firsts.collect();
    std::iter::from_fn(move || {
        let mut head = heads.peek_mut()?;
        let Reverse((_, lane, index)) = *head;
        match starts[lane].get(index + 1) {
            Some(&start) => *head = Reverse((start, lane, index + 1)),
            None => drop(PeekMut::pop(head)),
        }
        Some((lane, index))
    })
}
