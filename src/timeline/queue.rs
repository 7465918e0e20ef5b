//! Work that is launched but still queued: from the end of its call to its start on the GPU.

use super::grid::per_lane;
use super::sums::Sums;
use super::{LaneRef, Viewport};
use crate::trace::{Lane, Nanos, Trace};

#[derive(Debug, Clone)]
struct Queue {
    /// Nanoseconds that each operation waited. A float is exact up to 16 ms and has no limit, in 4 bytes.
    waits: Vec<f32>,
    wait_sums: Sums,
    launch_sums: Sums,
}

fn launch(lane: &Lane, waits: &[f32], index: usize) -> Nanos {
    lane.starts()[index] - Nanos(waits[index] as i64)
}

impl Queue {
    fn new(trace: &Trace, at: LaneRef) -> Option<Self> {
        let (lane, calls) = (at.get(trace), trace.calls_of_lane(at.track, at.lane));
        let (mut waits, mut next_launch) = (vec![0.0; lane.len()], Nanos::MAX);
        for (index, span) in lane.iter().enumerate().rev() {
            let call_end = calls[index].map(|call| trace.time_and_label(call).0.end);
            // A stream runs in order, so an operation was in the queue no later than the one after it.
            next_launch = next_launch.min(span.time.start).min(call_end.unwrap_or(Nanos::MAX));
            waits[index] = (span.time.start - next_launch).0 as f32;
        }
        waits.iter().find(|&&wait| wait > 0.0)?;
        let launch_sums = Sums::new(lane.len(), |index| launch(lane, &waits, index).0);
        Some(Self { launch_sums, wait_sums: Sums::new(lane.len(), |index| waits[index] as i64), waits })
    }

    /// How long, in all, the operations from `first` on have been waiting at an instant by which none has started.
    fn waiting_at(&self, lane: &Lane, first: usize, instant: Nanos) -> i64 {
        const SHORT_QUEUE: usize = 16;
        let launch = |index| launch(lane, &self.waits, index);
        let is_queued = |index: usize| index < lane.len() && launch(index) < instant;
        if !is_queued(first) || !is_queued(first + SHORT_QUEUE) {
            return (first..)
                .take_while(|&index| is_queued(index))
                .map(|index| (instant - launch(index)).0)
                .fold(0, i64::wrapping_add);
        }
        // Doubling and then halving finds the far end without touching the rest of the lane.
        let (mut last, mut stride) = (first + SHORT_QUEUE, SHORT_QUEUE);
        while is_queued(last + stride) {
            (last, stride) = (last + stride, 2 * stride);
        }
        while stride > 1 {
            stride /= 2;
            last += if is_queued(last + stride) { stride } else { 0 };
        }
        let sums = self.launch_sums.before(&[first, last + 1], |index| launch(index).0);
        ((last + 1 - first) as i64).wrapping_mul(instant.0).wrapping_sub(sums[1].wrapping_sub(sums[0]))
    }
}

/// Every method takes the trace that it was made from.
#[derive(Debug, Clone, Default)]
pub struct Queues(Vec<Vec<Option<Queue>>>);

impl Queues {
    pub fn new(trace: &Trace) -> Self {
        trace.prepare_join();
        Self(per_lane(trace, |at| trace.track(at.track).key.operations_of().and_then(|_| Queue::new(trace, at))))
    }

    fn queue(&self, at: LaneRef) -> Option<&Queue> {
        self.0[at.track.index()][at.lane as usize].as_ref()
    }

    pub fn has_waits(&self, at: LaneRef) -> bool {
        self.queue(at).is_some()
    }

    /// When a lane's span joined its queue; its start, if it never waited. An idle cell has queued work when the
    /// next span, `cell.spans.end`, was launched before the cell's end.
    pub fn launched(&self, trace: &Trace, at: LaneRef, index: usize) -> Option<Nanos> {
        let lane = at.get(trace);
        let start = *lane.starts().get(index)?;
        Some(self.queue(at).map_or(start, |queue| launch(lane, &queue.waits, index)))
    }

    /// The mean number of operations queued on these lanes, in each column.
    pub fn depths(&self, trace: &Trace, lanes: &[LaneRef], viewport: &Viewport) -> Vec<f64> {
        let edges = viewport.edges();
        let mut waited = vec![0i64; edges.len()];
        for (lane, queue) in lanes.iter().filter_map(|&at| Some((at.get(trace), self.queue(at)?))) {
            let started = lane.started_before(&edges);
            let finished_waits = queue.wait_sums.before(&started, |index| queue.waits[index] as i64);
            for (edge, waited) in waited.iter_mut().enumerate() {
                *waited = waited.wrapping_add(finished_waits[edge]).wrapping_add(queue.waiting_at(
                    lane,
                    started[edge],
                    edges[edge],
                ));
            }
        }
        waited.windows(2).map(|pair| Nanos(pair[1].wrapping_sub(pair[0])).share_of(viewport.cell)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::rows;
    use crate::timeline::testing::{random_trace, random_viewport};
    use crate::trace::ProcessId;
    use crate::trace::{CallId, Interval};

    #[test]
    fn depths_agree_with_the_waits_between_calls_and_their_work() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..8 {
            let trace = random_trace(&mut random);
            let (queues, viewport) = (Queues::new(&trace), random_viewport(&mut random, &trace));
            let lanes: Vec<LaneRef> = rows(&trace).iter().flat_map(|group| &group.rows).map(|row| row.lane).collect();
            let operations = trace.spans().filter(|(_, span)| trace.label(span).kind.is_gpu_operation());
            let waits: Vec<Interval> = operations
                .map(|(_, span)| {
                    let call = CallId { process: ProcessId(0), correlation: span.correlation.unwrap() };
                    Interval::new(trace.span(trace.correlated(call).next().unwrap()).time.end, span.time.start)
                })
                .collect();
            for (column, depth) in queues.depths(&trace, &lanes, &viewport).into_iter().enumerate() {
                let waited: Nanos = waits
                    .iter()
                    .filter_map(|wait| wait.intersection(viewport.time_of(column)))
                    .map(Interval::duration)
                    .sum();
                assert!((depth - waited.share_of(viewport.cell)).abs() < 1e-9);
            }
        }
    }
}
