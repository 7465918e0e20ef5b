//! The overlap split: every instant is host and GPU both working, only the host, only the GPU, or neither.
//!
//! The host works while any of its threads works. A thread works inside a call, host work or an operator, unless it is
//! in a blocked call. Ranges and Python frames are no evidence of work, since they also cover sleeping.

mod split;
mod sweep;

use rayon::prelude::*;
pub use split::{Gpu, Host, Split};
use sweep::{Sweep, hull};

use crate::execution::Blocking;
use crate::trace::{Interval, Nanos, ProcessId, Source, Trace, partition_points};

/// Spans that one task reads, few enough for its lists to stay in the cache.
const TASK_SPANS: usize = 8192;
/// A task searches every lane, so with many lanes it takes this many spans for each.
const SPANS_A_LANE: usize = 32;
/// Spans between an index's running totals: 80 bytes for each so many.
const CHECKPOINT_SPANS: usize = 64;

/// The split of the whole trace. It adds up to [`Trace::wall`].
pub fn whole(trace: &Trace, blocking: &Blocking) -> Split {
    match &trace.meta.kept {
        Some(kept) => within_each(trace, blocking, &kept.intervals),
        None => within(trace, blocking, trace.extent().unwrap_or_default()),
    }
}

/// The split of one window, in time that grows with the spans in it.
pub fn within(trace: &Trace, blocking: &Blocking, window: Interval) -> Split {
    within_each(trace, blocking, &[window])
}

/// The splits of sorted windows that lie apart, summed.
pub fn within_each(trace: &Trace, blocking: &Blocking, windows: &[Interval]) -> Split {
    let sweep = Sweep { trace, blocking, process: None };
    let cuts = sweep.cuts(hull(windows), TASK_SPANS);
    let pieces = windows.iter().flat_map(|window| {
        let later = &cuts[cuts.partition_point(|&cut| cut <= window.start).saturating_sub(1)..];
        let reaching = later.windows(2).take_while(|pair| pair[0] < window.end);
        reaching.filter_map(|pair| window.intersection(Interval::new(pair[0], pair[1])))
    });
    measure(&sweep, &pieces.collect::<Vec<_>>()).into_iter().sum()
}

/// The split between each of these sorted instants and the next. For many frames of one trace, use an [`Index`].
pub fn columns(trace: &Trace, blocking: &Blocking, edges: &[Nanos]) -> Vec<Split> {
    between(&Sweep { trace, blocking, process: None }, edges)
}

fn between(sweep: &Sweep, edges: &[Nanos]) -> Vec<Split> {
    let windows: Vec<Interval> = edges.windows(2).map(|pair| Interval::new(pair[0], pair[1])).collect();
    measure(sweep, &windows)
}

/// On every core.
fn measure(sweep: &Sweep, windows: &[Interval]) -> Vec<Split> {
    let (lanes, spans) = sweep.size(hull(windows));
    let tasks = 1 + spans / TASK_SPANS.max(SPANS_A_LANE * lanes);
    windows.par_chunks(windows.len().div_ceil(tasks).max(1)).flat_map_iter(|windows| sweep.measure(windows)).collect()
}

/// What to call [`Host::Uncovered`] time. Only a scenario's spans account for all that its threads do.
pub fn uncovered_name(trace: &Trace) -> &'static str {
    if trace.run.is_some() || trace.meta.source == Source::Simulated { "idle" } else { "outside CUDA" }
}

/// Running totals that give the exact split of any window after reading a few spans at each of its ends.
#[derive(Debug, Clone)]
pub struct Index {
    process: Option<ProcessId>,
    checkpoints: Vec<Nanos>,
    /// The split from the first checkpoint to each.
    totals: Vec<Split>,
}

impl Index {
    /// For one process, or for all as one.
    pub fn new(trace: &Trace, blocking: &Blocking, process: Option<ProcessId>) -> Self {
        let sweep = Sweep { trace, blocking, process };
        let mut checkpoints = sweep.cuts(trace.extent().unwrap_or_default(), CHECKPOINT_SPANS);
        let mut totals = between(&sweep, &checkpoints);
        totals.reserve_exact(1);
        totals.insert(0, Split::default());
        for index in 1..totals.len() {
            totals[index] = totals[index - 1] + totals[index];
        }
        checkpoints.shrink_to_fit();
        totals.shrink_to_fit();
        Self { process, checkpoints, totals }
    }

    /// Moves each of these sorted instants to the nearest checkpoint, if that is within `tolerance`.
    pub fn snapped(&self, edges: &[Nanos], tolerance: Nanos) -> Vec<Nanos> {
        let nearest = |(&edge, passed): (&Nanos, usize)| {
            let around = self.checkpoints[passed.saturating_sub(1)..].iter().take(2).copied();
            around
                .min_by_key(|&near| (near - edge).0.abs())
                .filter(|&near| (near - edge).0.abs() <= tolerance.0)
                .unwrap_or(edge)
        };
        edges.iter().zip(self.passed(edges)).map(nearest).collect()
    }

    /// How many checkpoints lie at or before each instant.
    fn passed(&self, edges: &[Nanos]) -> Vec<usize> {
        partition_points(edges.iter().map(|_| 0..self.checkpoints.len()), |edge, index| {
            self.checkpoints[index] <= edges[edge]
        })
    }

    /// The split between each of these sorted instants and the next. Time outside the trace counts as nothing.
    pub fn columns(&self, trace: &Trace, blocking: &Blocking, edges: &[Nanos]) -> Vec<Split> {
        let (first, last) = (self.checkpoints[0], self.checkpoints[self.checkpoints.len() - 1]);
        let edges: Vec<Nanos> = edges.iter().map(|&edge| edge.clamp(first, last)).collect();
        let passed = self.passed(&edges);
        // An edge is measured from the edge before it if they share a checkpoint, or else from the nearer checkpoint.
        let follows = |edge: usize| edge > 0 && passed.get(edge) == Some(&passed[edge - 1]);
        let window = |edge: usize| {
            let before = Interval::new(self.checkpoints[passed[edge] - 1], edges[edge]);
            match self.checkpoints.get(passed[edge]).map(|&next| Interval::new(edges[edge], next)) {
                _ if follows(edge) => Interval::new(edges[edge - 1], edges[edge]),
                Some(after) if after.duration() < before.duration() && !follows(edge + 1) => after,
                _ => before,
            }
        };
        let windows: Vec<Interval> = (0..edges.len()).map(window).collect();
        let mut totals = Sweep { trace, blocking, process: self.process }.measure(&windows);
        for edge in 0..totals.len() {
            totals[edge] = match windows[edge].end > edges[edge] {
                true => self.totals[passed[edge]] - totals[edge],
                false if follows(edge) => totals[edge - 1] + totals[edge],
                false => self.totals[passed[edge] - 1] + totals[edge],
            };
        }
        totals.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

#[cfg(test)]
mod tests;
