//! The values of the rows that sum up a device's streams.

use super::document::Document;
use crate::timeline::{Coarse, LaneRef, Owner, Viewport, busy_times};
use crate::trace::{Layer, ProcessId};

/// A device with more lanes than this gets coarse counters, with this many operations to a bucket.
const FEW_LANES: usize = 16;
const BUCKET_OPERATIONS: usize = 64;
/// Each bucket asks each lane, so very many lanes get fewer buckets: this many questions for each operation.
const QUESTIONS_AN_OPERATION: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Counter {
    Running,
    Queued,
    Copying,
}

pub(super) type CoarseCounters = Vec<((ProcessId, Owner), [Coarse; 3])>;

impl Counter {
    /// The mean in each column. `lanes` are all of one device's that add to it.
    pub fn means(self, document: &Document, lanes: &[LaneRef], viewport: &Viewport) -> Vec<f64> {
        let device = lanes
            .first()
            .map(|lane| document.trace.track(lane.track).key)
            .map(|key| (key.process, Owner::of(key.place)));
        let coarse = document.coarse.iter().find(|(known, _)| Some(*known) == device);
        coarse
            .and_then(|(_, counters)| counters[self as usize].means(viewport))
            .unwrap_or_else(|| self.exact_means(document, lanes, viewport))
    }

    fn exact_means(self, document: &Document, lanes: &[LaneRef], viewport: &Viewport) -> Vec<f64> {
        match self {
            Self::Queued => document.queues.depths(&document.trace, lanes, viewport),
            Self::Copying => document.throughput.rates(&document.trace, lanes, viewport),
            Self::Running => {
                let mut running = vec![0.0; viewport.columns];
                for times in lanes.iter().map(|lane| busy_times(lane.get(&document.trace), viewport)) {
                    running.iter_mut().zip(times).for_each(|(sum, busy)| *sum += busy.share_of(viewport.cell));
                }
                running
            }
        }
    }
}

pub(super) fn coarse_counters(document: &Document) -> CoarseCounters {
    let devices = document.groups.iter().filter(|group| matches!(group.owner, Owner::Device(_)));
    let with_many_lanes = devices.filter_map(|group| {
        let lanes: Vec<LaneRef> =
            group.rows.iter().filter(|row| row.layer == Layer::Work).map(|row| row.lane).collect();
        let operations: usize = lanes.iter().map(|lane| lane.get(&document.trace).len()).sum();
        let buckets = operations / BUCKET_OPERATIONS.max(lanes.len() / QUESTIONS_AN_OPERATION) + 1;
        let coarse = |counter: Counter| {
            Coarse::new(document.extent, buckets, |viewport| counter.exact_means(document, &lanes, viewport))
        };
        let counters = || [Counter::Running, Counter::Queued, Counter::Copying].map(coarse);
        (lanes.len() > FEW_LANES).then(|| ((group.process, group.owner), counters()))
    });
    with_many_lanes.collect()
}
