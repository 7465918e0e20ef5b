//! Finds a program's main loop in its sequence of launches, each of which is known only by a symbol.
//!
//! Steps seldom repeat exactly: shapes change, and some steps log or evaluate. So no pattern is matched. Instead, two
//! launches that follow each other once in every step are a *landmark*, and the loop is cut at a fixed distance from it.
//! Nested loops have landmarks at several spacings, and the widest that is a loop of its own is taken.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

/// A loop is the main one if it has this share of the run.
const LEAST_SHARE: f64 = 0.5;
/// Fewer launches of one kernel in a row are not yet a loop.
const FEWEST_SINGLE_LAUNCHES: usize = 8;
/// Landmarks are many and mostly alike, so only the likeliest few kinds are looked into.
const MOST_KINDS: usize = 256;
/// A median needs no more gaps than this.
const GAPS_SAMPLED: usize = 255;

/// Where each step starts, and where the last ends. Empty without a loop. `share` says how much of the run a range of
/// launches is.
pub fn boundaries(symbols: &[u32], share: impl Fn(Range<usize>) -> f64) -> Vec<usize> {
    let places = Places::of_pairs(symbols);
    let landmarks = places.iter().filter_map(|places| Landmark::at(places, symbols.len()));
    let mut kinds = HashMap::<_, Landmark>::default();
    for landmark in landmarks {
        // Of those alike, the last in the step is nearest to its end.
        let kind = kinds.entry((landmark.spacing, landmark.places.len())).or_insert(landmark);
        *kind = if landmark.last() > kind.last() { landmark } else { *kind };
    }
    let mut likely: Vec<(f64, Landmark)> = kinds.into_values().map(|it| (share(it.extent()), it)).collect();
    likely.retain(|&(share, _)| share >= LEAST_SHARE / 2.0);
    likely.sort_by(|a, b| b.0.total_cmp(&a.0).then((b.1.last(), b.1.spacing).cmp(&(a.1.last(), a.1.spacing))));
    likely.truncate(MOST_KINDS);
    likely.retain(|(_, landmark)| landmark.has_steps_alike(symbols, 0.6));
    let Some(&(_, main)) = likely.first().filter(|&&(share, _)| share >= LEAST_SHARE) else { return Vec::new() };

    let mut nested: Vec<Landmark> = likely.into_iter().map(|(_, it)| it).filter(|it| it.spans_most_of(main)).collect();
    nested.sort_by_key(|it| std::cmp::Reverse(it.spacing));
    let levels = nested.chunk_by(|wider, next| next.spacing * 10 >= wider.spacing * 9);
    let levels = levels.filter_map(|level| level.iter().copied().max_by_key(|it| (it.places.len(), it.last())));
    let levels: Vec<Landmark> = levels.collect();
    let outermost = levels.windows(2).find(|pair| pair[0].is_a_loop_around(pair[1], symbols)).map(|pair| pair[0]);
    outermost.or(levels.last().copied()).map(|landmark| landmark.boundaries(symbols)).unwrap_or_default()
}

/// For each pair of neighbours, the positions of its second launch.
struct Places {
    positions: Vec<u32>,
    ends: Vec<u32>,
}

impl Places {
    fn of_pairs(symbols: &[u32]) -> Self {
        let (mut ids, mut ends) = (HashMap::default(), Vec::<u32>::new());
        let mut id_of = |pair: &[u32]| {
            let next = ids.len();
            *ids.entry([pair[0], pair[1]]).or_insert(next)
        };
        for id in symbols.windows(2).map(&mut id_of) {
            ends.resize(ends.len().max(id + 1), 0);
            ends[id] += 1;
        }
        let mut total = 0;
        ends.iter_mut().for_each(|count| (*count, total) = (total, total + *count));
        let mut positions = vec![0; total as usize];
        for (position, id) in (1..).zip(symbols.windows(2).map(id_of)) {
            positions[ends[id] as usize] = position;
            ends[id] += 1;
        }
        Self { positions, ends }
    }

    fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.positions[start as usize..end as usize])
    }
}

#[derive(Debug, Clone, Copy)]
struct Landmark<'a> {
    /// At least two. The first and the last gap are of the usual size.
    places: &'a [u32],
    /// The usual number of launches from one to the next.
    spacing: usize,
    launches: usize,
}

fn gaps(places: &[u32]) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone {
    places.windows(2).map(|pair| (pair[1] - pair[0]) as usize)
}

fn median(gaps: impl ExactSizeIterator<Item = usize>) -> Option<usize> {
    let stride = (gaps.len() / GAPS_SAMPLED) | 1;
    let mut sample: Vec<usize> = gaps.step_by(stride).collect();
    sample.sort_unstable();
    sample.get(sample.len().checked_sub(1)? / 2).copied()
}

impl<'a> Landmark<'a> {
    fn at(places: &'a [u32], launches: usize) -> Option<Self> {
        let spacing = median(gaps(places))?;
        let is_usual = |gap: usize| 3 * gap >= 2 * spacing && 2 * gap <= 3 * spacing;
        let places = &places[gaps(places).position(is_usual)?..gaps(places).rposition(is_usual)? + 2];
        let usual = gaps(places).filter(|&gap| is_usual(gap)).count();
        let is_regular =
            4 * usual >= 3 * (places.len() - 1) && (spacing > 1 || places.len() + 1 >= FEWEST_SINGLE_LAUNCHES);
        is_regular.then_some(Self { places, spacing, launches })
    }

    fn last(self) -> usize {
        self.places[self.places.len() - 1] as usize
    }

    /// The launches of its loop, give or take a step.
    fn extent(self) -> Range<usize> {
        let first = self.places[0] as usize;
        let before = (self.spacing / 2).max(self.spacing.saturating_sub(self.launches - self.last())).min(first);
        first - before..(self.last() + self.spacing - before).clamp(self.last() + 1, self.launches)
    }

    fn spans_most_of(self, other: Self) -> bool {
        let (own, other) = (self.extent(), other.extent());
        own.end.min(other.end).saturating_sub(own.start.max(other.start)) * 3 >= other.len() * 2
    }

    /// Something rare that happens to be evenly spaced is no landmark. Two steps prove little, so they must be equal.
    fn has_steps_alike(self, symbols: &[u32], least: f64) -> bool {
        let step = |index: usize| &symbols[self.places[index] as usize..self.places[index + 1] as usize];
        if let &[first, second] = self.places {
            let (first, second) = (first as usize, second as usize);
            let ahead = symbols[first..second].iter().zip(&symbols[second..]).take_while(|(a, b)| a == b).count();
            let behind = symbols[..first].iter().rev().zip(symbols[..second].iter().rev()).take_while(|(a, b)| a == b);
            return ahead + behind.count() >= self.spacing;
        }
        let pairs = self.places.len() - 2;
        let tried = [pairs / 4, pairs / 2, pairs * 3 / 4];
        tried.into_iter().filter(|&index| likeness(step(index), step(index + 1)) >= least).count() >= 2
    }

    /// Whether its steps do something of their own around those of `inner`. If not, it only marks every so many of
    /// those: a value is logged, or the batches' shapes have come round again.
    fn is_a_loop_around(self, inner: Self, symbols: &[u32]) -> bool {
        let middle = (self.places.len() - 2) / 2;
        let [from, to] = [middle, middle + 1].map(|index| inner.places.partition_point(|&at| at < self.places[index]));
        let inside = gaps(&inner.places[from.min(inner.places.len() - 1)..inner.places.len().min(to + 1)]);
        let odd: Vec<usize> = inside.clone().map(|gap| gap.abs_diff(inner.spacing)).filter(|&by| by > 0).collect();
        let oddest = odd.iter().max().map_or(0.0, |&by| by as f64 / inner.spacing as f64);
        oddest > 0.15 || (oddest >= 0.05 && odd.len() <= 2 && inside.len() >= 4) || !inner.has_steps_alike(symbols, 0.8)
    }

    /// A loop is left at the end of a step, so that is where the launches after the last landmark stop repeating.
    fn boundaries(self, symbols: &[u32]) -> Vec<usize> {
        let (earlier, last) = (self.places[self.places.len() - 2] as usize, self.last());
        let rest = symbols[earlier..last].iter().zip(&symbols[last..]).take_while(|(a, b)| a == b).count();
        let nexts = self.places[1..].iter().map(|&next| next as usize).chain([symbols.len()]);
        let ends = self.places.iter().zip(nexts).map(|(&place, next)| (place as usize + rest).min(next));
        let mut boundaries: Vec<usize> = ends.collect();
        let usual = &symbols[boundaries[0]..boundaries[1]];
        let known: HashSet<u32> = usual.iter().copied().collect();
        // The first landmark has a step of its own, and one more before it may lack the landmark.
        for least in [0.0, 0.8] {
            let before = boundaries[0].saturating_sub(self.spacing)..boundaries[0];
            let start = before.clone().find(|&at| known.contains(&symbols[at]));
            if let Some(start) = start.filter(|&start| likeness(&symbols[start..before.end], usual) >= least) {
                boundaries.insert(0, start);
            }
        }
        boundaries
    }
}

/// The share of the longer one's launches that the other has too, in any order.
fn likeness(one: &[u32], other: &[u32]) -> f64 {
    let mut unmatched = HashMap::<u32, usize>::default();
    one.iter().for_each(|&symbol| *unmatched.entry(symbol).or_default() += 1);
    let is_matched =
        |symbol: &&u32| unmatched.get_mut(symbol).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    other.iter().filter(is_matched).count() as f64 / one.len().max(other.len()) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(symbols: &[u32]) -> Vec<&[u32]> {
        let found = boundaries(symbols, |range| range.len() as f64 / symbols.len() as f64);
        found.windows(2).map(|pair| &symbols[pair[0]..pair[1]]).collect()
    }

    #[test]
    fn the_outer_loop_is_found_past_start_up_and_inner_loops() {
        let step = [&[1][..], &[2, 3].repeat(6), &[4], &[5, 6].repeat(6), &[7]].concat();
        assert_eq!(steps(&[&[9, 9, 8][..], &step.repeat(12), &[10]].concat()), vec![&step[..]; 12]);
        let request = [&[1, 2][..], &(10..30).collect::<Vec<_>>().repeat(32)].concat();
        assert_eq!(steps(&request.repeat(5)), vec![&request[..]; 5]);
    }

    #[test]
    fn logging_and_batches_that_come_round_again_make_no_outer_loop() {
        let step = |variant: u32| [&(0..20).collect::<Vec<_>>()[..], &[100 + variant], &[20, 21, 22]].concat();
        let cycling: Vec<u32> = (0..24).flat_map(|number| step(number % 4)).collect();
        let logging = [step(0).repeat(10), vec![99]].concat().repeat(4);
        assert_eq!([steps(&cycling).len(), steps(&logging).len()], [24, 40]);
    }

    #[test]
    fn one_kernel_over_and_over_is_a_loop_and_no_pattern_is_none() {
        assert_eq!(steps(&[&[7, 8][..], &[1; 100]].concat()), vec![&[1][..]; 100]);
        assert!(steps(&[1; 3]).is_empty() && steps(&(0..100).collect::<Vec<_>>()).is_empty() && steps(&[]).is_empty());
    }

    #[test]
    fn steps_are_counted_right_however_their_kernels_vary() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, length) = (random.usize(6..40), random.u32(30..90));
            let mut symbols: Vec<u32> = (0..random.usize(..60)).map(|_| random.u32(1000..2000)).collect();
            for _ in 0..count {
                for launch in 0..length {
                    // Every seventh kernel depends on the batch's shape, and may take a second launch.
                    let launches = if launch % 7 == 3 { random.usize(1..3) } else { 0 };
                    symbols.extend((0..launches).map(|_| random.u32(200..900)).chain([launch]));
                }
            }
            assert_eq!(steps(&symbols).len(), count, "seed {seed}");
        }
    }
}
