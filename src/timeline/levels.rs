//! A quantity that holds each value until its next reading, with its peak in any column in O(log n).
//!
//! A mean would be cheaper, and would hide the brief peak that makes a program run out of memory.

use std::ops::Range;

use super::Viewport;
use crate::trace::{Nanos, partition_points};

const UNKNOWN: f64 = f64::NEG_INFINITY;

#[derive(Debug, Clone)]
pub struct Levels {
    starts: Vec<Nanos>,
    /// A binary tree in an array. Its second half is the values, and entry `i` is the higher of `2i` and `2i + 1`.
    peaks: Vec<f64>,
}

impl Levels {
    /// At each of `ends` the trace stops covering time, so nothing is known from there to the next reading.
    pub fn new(readings: impl Iterator<Item = (Nanos, f64)>, ends: &[Nanos]) -> Self {
        let covered = readings.filter(|(time, _)| Some(time) <= ends.last());
        let known = covered.map(|(time, value)| (time, if value.is_finite() { value } else { UNKNOWN }));
        let mut steps: Vec<_> = known.chain(ends.iter().map(|&end| (end, UNKNOWN))).collect();
        steps.sort_by_key(|&(time, _)| time);
        let mut peaks = vec![UNKNOWN; steps.len()];
        peaks.extend(steps.iter().map(|&(_, value)| value));
        (1..steps.len()).rev().for_each(|entry| peaks[entry] = peaks[2 * entry].max(peaks[2 * entry + 1]));
        Self { starts: steps.iter().map(|&(time, _)| time).collect(), peaks }
    }

    /// The highest value in each column, where any is known.
    pub fn peaks(&self, viewport: &Viewport) -> Vec<Option<f64>> {
        let edges = viewport.edges();
        let everywhere = edges.iter().map(|_| 0..self.starts.len());
        let started = partition_points(everywhere, |edge, step| self.starts[step] < edges[edge]);
        let peak = |column: usize| {
            let holds_over = self.starts.get(started[column]) != Some(&edges[column]);
            self.highest(started[column].saturating_sub(usize::from(holds_over))..started[column + 1])
        };
        (0..viewport.columns).map(peak).collect()
    }

    /// The highest value of the whole trace.
    pub fn peak(&self) -> Option<f64> {
        self.highest(0..self.starts.len())
    }

    fn highest(&self, steps: Range<usize>) -> Option<f64> {
        let (mut from, mut to) = (steps.start + self.starts.len(), steps.end + self.starts.len());
        let mut highest = UNKNOWN;
        while from < to {
            highest = highest.max(self.peaks[from]).max(self.peaks[to - 1]);
            (from, to) = (from.div_ceil(2), to / 2);
        }
        highest.is_finite().then_some(highest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peaks_agree_with_a_scan_of_each_nanosecond() {
        let mut random = fastrand::Rng::with_seed(5);
        for count in [0, 1, 2, 3, 37, 256, 700] {
            let mut now = 0;
            let mut reading = |_| {
                now += random.i64(1..6);
                (Nanos(2 * now), f64::from(random.i32(-50..1000)))
            };
            let readings: Vec<_> = (0..count).map(&mut reading).collect();
            let ends = [Nanos(now | 1), Nanos(2 * now + 9)];
            let at = |instant: Nanos| {
                let &(since, value) = readings.iter().rfind(|&&(time, _)| time <= instant)?;
                (!ends.iter().any(|end| (since..=instant).contains(end))).then_some(value)
            };
            let levels = Levels::new(readings.iter().copied(), &ends);
            for cell in [1, 7, 90] {
                let viewport = Viewport { start: Nanos(random.i64(-20..=now)), cell: Nanos(cell), columns: 50 };
                for (column, peak) in levels.peaks(&viewport).into_iter().enumerate() {
                    let time = viewport.time_of(column);
                    assert_eq!(peak, (time.start.0..time.end.0).map(Nanos).filter_map(at).reduce(f64::max));
                }
            }
        }
    }
}
