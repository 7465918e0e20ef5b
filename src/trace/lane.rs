//! A row of sorted spans that don't overlap, stored as columns of under 25 bytes a span (29 with arguments).
//!
//! Durations are kept as a running total, so the exact busy time of any window is one subtraction. Marking a cell
//! busy whenever a span touches it would be cheaper, and would paint a 5% busy stretch like a full one.

use std::ops::Range;

use super::{ArgumentsId, Correlation, Interval, LabelId, Nanos, Span};

/// Entries of one index level that an entry of the next level stands for.
const FAN_OUT: usize = 32;
/// Spans that share one lowest and highest correlation id.
const CORRELATION_BLOCK: usize = 256;

/// What a window of a lane holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Coverage {
    /// Indices of the spans that touch the window.
    pub spans: Range<usize>,
    /// Their time inside it.
    pub busy: Nanos,
}

#[derive(Debug, Clone, Default)]
pub struct Lane {
    starts: Vec<Nanos>,
    /// Sum of the durations up to and including each span.
    totals: Vec<Nanos>,
    labels: Vec<LabelId>,
    correlations: Vec<Option<Correlation>>,
    /// Stops after the last span that has any.
    arguments: Vec<Option<ArgumentsId>>,
    /// `longest[k][i]` is the longest span of the i-th full block of `FAN_OUT^(k + 1)` spans.
    longest: Vec<Vec<u32>>,
    correlation_bounds: Vec<(u32, u32)>,
}

impl Lane {
    pub fn with_capacity(count: usize) -> Self {
        Self {
            starts: Vec::with_capacity(count),
            totals: Vec::with_capacity(count),
            labels: Vec::with_capacity(count),
            correlations: Vec::with_capacity(count),
            ..Self::default()
        }
    }

    /// Appends a span, which must not start before the last one ends, nor end before it starts.
    #[inline]
    pub fn push(&mut self, span: Span) {
        debug_assert!(span.time.start <= span.time.end);
        debug_assert!(self.extent().is_none_or(|extent| extent.end <= span.time.start));
        let index = self.len();
        self.starts.push(span.time.start);
        self.totals.push(self.total_before(index) + span.time.duration());
        self.labels.push(span.label);
        self.correlations.push(span.correlation);
        if span.arguments.is_some() {
            self.arguments.resize(index, None);
            self.arguments.push(span.arguments);
        }
        if index.is_multiple_of(CORRELATION_BLOCK) {
            self.correlation_bounds.push((u32::MAX, 0));
        }
        if let Some(id) = span.correlation {
            let (lowest, highest) = &mut self.correlation_bounds[index / CORRELATION_BLOCK];
            (*lowest, *highest) = (id.get().min(*lowest), id.get().max(*highest));
        }
        if self.len().is_multiple_of(FAN_OUT) {
            self.index_full_blocks();
        }
    }

    fn index_full_blocks(&mut self) {
        let (mut level, mut entries) = (0, self.len());
        while entries.is_multiple_of(FAN_OUT) {
            let longest = self.longest_of(level, entries - FAN_OUT..entries, None).expect("a full block");
            if self.longest.len() == level {
                self.longest.push(Vec::new());
            }
            self.longest[level].push(longest as u32);
            (level, entries) = (level + 1, entries / FAN_OUT);
        }
    }

    pub(super) fn relabel(&mut self, mut label_of: impl FnMut(Span) -> LabelId) {
        for index in 0..self.len() {
            self.labels[index] = label_of(self.span(index));
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.starts.shrink_to_fit();
        self.totals.shrink_to_fit();
        self.labels.shrink_to_fit();
        self.correlations.shrink_to_fit();
        self.arguments.shrink_to_fit();
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    #[inline]
    pub fn time(&self, index: usize) -> Interval {
        Interval::new(self.starts[index], self.starts[index] + self.duration(index))
    }

    #[inline]
    pub fn duration(&self, index: usize) -> Nanos {
        self.totals[index] - self.total_before(index)
    }

    /// Sum of the durations of the spans before `index`, which may be `len()`.
    #[inline]
    pub fn total_before(&self, index: usize) -> Nanos {
        index.checked_sub(1).map_or(Nanos::ZERO, |last| self.totals[last])
    }

    #[inline]
    pub fn span(&self, index: usize) -> Span {
        Span {
            time: self.time(index),
            label: self.labels[index],
            correlation: self.correlations[index],
            arguments: self.arguments.get(index).copied().flatten(),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Span> + ExactSizeIterator + Clone {
        (0..self.len()).map(|index| self.span(index))
    }

    /// The lane, with the range of all its spans.
    pub fn whole(&self) -> (&Self, Range<usize>) {
        (self, 0..self.len())
    }

    pub fn starts(&self) -> &[Nanos] {
        &self.starts
    }

    pub fn labels(&self) -> &[LabelId] {
        &self.labels
    }

    pub fn correlations(&self) -> &[Option<Correlation>] {
        &self.correlations
    }

    pub fn extent(&self) -> Option<Interval> {
        Some(Interval::new(*self.starts.first()?, self.time(self.len() - 1).end))
    }

    /// The spans that start in the window or reach into it. A span of no length touches the window it starts in.
    pub fn touching(&self, window: Interval) -> Range<usize> {
        let started_before = self.starts.partition_point(|&start| start < window.start);
        let reaches_in = started_before > 0 && self.time(started_before - 1).end > window.start;
        let end = started_before + self.starts[started_before..].partition_point(|&start| start < window.end);
        started_before - usize::from(reaches_in)..end
    }

    pub fn coverage(&self, window: Interval) -> Coverage {
        let spans = self.touching(window);
        if spans.is_empty() {
            return Coverage { spans, busy: Nanos::ZERO };
        }
        let cut_from_first = (window.start - self.starts[spans.start]).max(Nanos::ZERO);
        let cut_from_last = (self.time(spans.end - 1).end - window.end).max(Nanos::ZERO);
        let busy = self.total_before(spans.end) - self.total_before(spans.start) - cut_from_first - cut_from_last;
        Coverage { spans, busy }
    }

    /// The longest of these spans; the earliest among equals.
    pub fn longest(&self, spans: Range<usize>) -> Option<usize> {
        let (mut level, mut entries, mut best) = (0, spans, None);
        loop {
            let blocks = entries.start.div_ceil(FAN_OUT)..entries.end / FAN_OUT;
            if blocks.is_empty() {
                return self.longest_of(level, entries, best);
            }
            best = self.longest_of(level, entries.start..blocks.start * FAN_OUT, best);
            best = self.longest_of(level, blocks.end * FAN_OUT..entries.end, best);
            (level, entries) = (level + 1, blocks);
        }
    }

    /// Level 0 is the spans themselves.
    fn longest_of(&self, level: usize, entries: Range<usize>, best: Option<usize>) -> Option<usize> {
        let spans = entries.map(|entry| if level == 0 { entry } else { self.longest[level - 1][entry] as usize });
        spans.chain(best).max_by_key(|&span| (self.duration(span), std::cmp::Reverse(span)))
    }

    /// Indices of the spans with this id. Ids mostly rise with time, so few blocks are read.
    pub fn correlated(&self, id: Correlation) -> impl Iterator<Item = usize> {
        let blocks = self.correlation_bounds.iter().enumerate();
        blocks
            .filter(move |(_, (lowest, highest))| (*lowest..=*highest).contains(&id.get()))
            .flat_map(|(block, _)| block * CORRELATION_BLOCK..self.len().min((block + 1) * CORRELATION_BLOCK))
            .filter(move |&index| self.correlations[index] == Some(id))
    }
}

impl FromIterator<Span> for Lane {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let spans = spans.into_iter();
        let mut lane = Self::with_capacity(spans.size_hint().0);
        spans.for_each(|span| lane.push(span));
        lane.shrink_to_fit();
        lane
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_spans(random: &mut fastrand::Rng) -> Vec<Span> {
        let mut now = Nanos(random.i64(-50..50));
        let count = random.choice([0, 1, 31, 32, 33, 1024, 2500]).unwrap();
        (0..count)
            .map(|index| {
                let start = now + Nanos(random.i64(0..4));
                now = start + Nanos(random.choice([0, 1, 5, random.clone().i64(0..300)]).unwrap());
                let correlation = Correlation::new(index / 2 + random.u32(0..3));
                Span { correlation, ..Span::new(Interval::new(start, now), LabelId(index)) }
            })
            .collect()
    }

    #[test]
    fn range_queries_agree_with_a_linear_scan() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let spans = random_spans(&mut random);
            let lane: Lane = spans.iter().copied().collect();
            assert!(lane.iter().eq(spans.iter().copied()));
            let last = lane.extent().map_or(10, |extent| extent.end.0.abs() + 10);
            for _ in 0..50 {
                let start = Nanos(random.i64(-60..last));
                let widest = random.choice([5, last]).unwrap();
                let window = Interval::new(start, start + Nanos(random.i64(1..=widest)));
                let inside = |index: usize| spans[index].time.intersection(window);
                let touching: Vec<usize> = (0..spans.len())
                    .filter(|&index| window.contains(spans[index].time.start) || inside(index).is_some())
                    .collect();
                let coverage = lane.coverage(window);
                assert!(coverage.spans.clone().eq(touching.iter().copied()), "seed {seed}");
                assert_eq!(coverage.busy, (0..spans.len()).filter_map(inside).map(Interval::duration).sum());
                let longest = touching.iter().rev().copied().max_by_key(|&index| spans[index].time.duration());
                assert_eq!(lane.longest(coverage.spans), longest, "seed {seed}");

                let id = Correlation::new(random.u32(1..1300));
                let scanned = (0..spans.len()).filter(|&index| spans[index].correlation == id);
                assert!(lane.correlated(id.unwrap()).eq(scanned));
            }
        }
    }
}
