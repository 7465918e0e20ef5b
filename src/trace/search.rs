//! Searches that beat a plain binary search: many at once, and one that starts near its answer.
//!
//! A screen asks the same question at each of its columns. One search in a large lane waits for memory at nearly every step. Taking all searches one step at a time lets the
//! processor have many of those reads under way together.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::{Lane, Nanos};

/// For each query, the first index of its range at which `is_before(query, index)` fails, or the range's end.
pub fn partition_points(
    ranges: impl IntoIterator<Item = Range<usize>>,
    is_before: impl Fn(usize, usize) -> bool,
) -> Vec<usize> {
    let (mut bases, mut sizes): (Vec<usize>, Vec<usize>) =
        ranges.into_iter().map(|range| (range.start, range.len())).unzip();
    let steps = sizes.iter().max().map_or(0, |longest| usize::BITS - longest.leading_zeros());
    for _ in 0..steps {
        for (query, (base, size)) in bases.iter_mut().zip(&mut sizes).enumerate() {
            if *size > 0 {
                let half = *size / 2;
                *base += select_unpredictable(is_before(query, *base + half), *size - half, 0);
                *size = half;
            }
        }
    }
    bases
}

/// `partition_point` for an answer that is likely near the front.
#[inline]
pub fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let mut reach = 1;
    while items.get(reach).is_some_and(&is_before) {
        reach *= 2;
    }
    reach / 2 + items[reach / 2..items.len().min(reach)].partition_point(is_before)
}

impl Lane {
    /// How many spans start no later than `instant`, searching outwards from an earlier answer.
    #[inline]
    pub fn started_by(&self, instant: Nanos, near: usize) -> usize {
        let (starts, mut from, mut stride) = (self.starts(), near, 1);
        while from > 0 && starts[from - 1] > instant {
            (from, stride) = (from.saturating_sub(stride), stride * 2);
        }
        from + gallop(&starts[from..], |&start| start <= instant)
    }

    /// How many spans start before each of these instants, which must be sorted.
    pub fn started_before(&self, instants: &[Nanos]) -> Vec<usize> {
        let (Some(first), Some(last)) = (instants.first(), instants.last()) else { return Vec::new() };
        let starts = self.starts();
        let between = starts.partition_point(|start| start < first)..starts.partition_point(|start| start < last);
        if between.len() <= 2 * instants.len() {
            let mut index = between.start;
            let walk = |instant: &Nanos| {
                index += starts[index..between.end].iter().take_while(|start| *start < instant).count();
                index
            };
            return instants.iter().map(walk).collect();
        }
        // A few of the instants go first, and fence in the search for the rest.
        const STRIDE: usize = 8;
        let posts = instants.iter().step_by(STRIDE).map(|_| between.clone());
        let mut fence = partition_points(posts, |post, index| starts[index] < instants[post * STRIDE]);
        fence.push(between.end);
        let ranges = (0..instants.len()).map(|query| fence[query / STRIDE]..fence[query.div_ceil(STRIDE)]);
        partition_points(ranges, |query, index| starts[index] < instants[query])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_at_once_agree_with_searches_one_by_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<u8> = (0..300).map(|_| random.u8(..)).collect();
        values.sort();
        let queries: Vec<(Range<usize>, u8)> = (0..2000)
            .map(|_| random.usize(0..=300))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|start| (start..random.usize(start..=300), random.u8(..)))
            .collect();
        let found = partition_points(queries.iter().map(|(range, _)| range.clone()), |query, index| {
            values[index] < queries[query].1
        });
        for ((range, limit), found) in queries.iter().zip(found) {
            assert_eq!(found, range.start + values[range.clone()].partition_point(|value| value < limit));
        }
    }
}
