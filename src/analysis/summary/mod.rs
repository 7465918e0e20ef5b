//! Counts and sums: of a whole trace, and by name.

mod ranges;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
pub use ranges::{RangeTotal, by_range};
use rayon::prelude::*;
use serde::Serialize;

use crate::trace::{
    GpuId, Gpus, Interval, Kind, LabelId, Lane, NameId, Nanos, Shape, Trace, Track, Transfer, in_start_order,
};

/// The count, sum and extremes of some durations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Durations {
    pub count: u64,
    pub total: Nanos,
    pub min: Nanos,
    pub max: Nanos,
}

impl Default for Durations {
    fn default() -> Self {
        Self { count: 0, total: Nanos::ZERO, min: Nanos::MAX, max: Nanos::ZERO }
    }
}

impl Durations {
    #[inline]
    pub fn add(&mut self, duration: Nanos) {
        self.merge(Self { count: 1, total: duration, min: duration, max: duration });
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total = Nanos(self.total.0.saturating_add(other.total.0));
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    /// Cut to whole nanoseconds.
    pub fn mean(&self) -> Nanos {
        self.total / self.count.max(1) as i64
    }
}

/// Every span of one name and kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NameTotal {
    pub name: NameId,
    pub kind: Kind,
    /// One of the labels that were counted.
    pub label: LabelId,
    pub durations: Durations,
}

/// Totals by name over the tracks that `keep` accepts, the largest first.
///
/// With a window, the spans that touch it count, each for its time inside it.
pub fn by_name(trace: &Trace, window: Option<Interval>, keep: impl Fn(&Track) -> bool) -> Vec<NameTotal> {
    let mut totals: HashMap<(NameId, Kind), NameTotal> = HashMap::default();
    for (label, durations) in by_label(trace, window, keep) {
        let (name, kind) = (trace.labels.get(label).name, trace.labels.get(label).kind);
        let total = NameTotal { name, kind, label, durations: Durations::default() };
        totals.entry((name, kind)).or_insert(total).durations.merge(durations);
    }
    let mut totals: Vec<_> = totals.into_values().collect();
    let rest = |total: &NameTotal| (trace.labels.name(total.name), total.kind);
    totals.par_sort_unstable_by(|a, b| b.durations.total.cmp(&a.durations.total).then_with(|| rest(a).cmp(&rest(b))));
    totals
}

/// As [`by_name`], with each shape and certainty apart, in order of id.
pub fn by_label(
    trace: &Trace,
    window: Option<Interval>,
    keep: impl Fn(&Track) -> bool,
) -> impl Iterator<Item = (LabelId, Durations)> {
    let mut table = vec![Durations::default(); trace.labels.iter().len()];
    for lane in trace.tracks().iter().filter(|track| keep(track)).flat_map(Track::lanes) {
        let labels = lane.labels();
        match window {
            None => (0..lane.len()).for_each(|index| table[labels[index].index()].add(lane.duration(index))),
            Some(window) => lane.touching(window).for_each(|index| {
                let inside = lane.time(index).intersection(window).map_or(Nanos::ZERO, Interval::duration);
                table[labels[index].index()].add(inside);
            }),
        }
    }
    for (durations, (_, label)) in table.iter_mut().zip(trace.labels.iter()) {
        // Every copy of a batch counts. Only the whole was timed, so the shortest is taken as an even share of it.
        if let Shape::Copy(Transfer { batch: Some(copies @ 1..), .. }) = label.shape {
            (durations.count, durations.min) = (durations.count * u64::from(copies), durations.min / copies.into());
        }
    }
    (0..).map(LabelId).zip(table).filter(|(_, durations)| durations.count > 0)
}

/// Whether a track holds GPU operations, or calls and host work.
pub fn holds_work(track: &Track) -> bool {
    track.key.operations_of().is_some() || track.key.calls_of().is_some()
}

/// The figures of `report --json`, under its keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    #[serde(rename = "wall_ns")]
    pub wall: Nanos,
    pub spans: usize,
    pub kernels: u64,
    pub memcpys: u64,
    pub memsets: u64,
    pub api_calls: u64,
    pub devices: usize,
    pub streams: usize,
    #[serde(rename = "kernel_ns")]
    pub kernel_time: Nanos,
    /// The union of operations on each device, summed over devices.
    #[serde(rename = "gpu_busy_ns")]
    pub gpu_busy: Nanos,
}

impl Totals {
    pub fn of(trace: &Trace) -> Self {
        Self::from_labels(trace, &by_label(trace, None, holds_work).collect::<Vec<_>>())
    }

    /// For a caller that already has `by_label(trace, None, holds_work)`.
    pub fn from_labels(trace: &Trace, labels: &[(LabelId, Durations)]) -> Self {
        let of_kind = |kind| {
            labels.iter().filter(move |(id, _)| trace.labels.get(*id).kind == kind).map(|(_, durations)| durations)
        };
        let count = |kind| of_kind(kind).map(|durations| durations.count).sum();
        let gpus = Gpus::of(trace);
        let mut devices: BTreeMap<GpuId, (BTreeSet<_>, Vec<&Lane>)> = BTreeMap::new();
        for track in trace.tracks() {
            let Some(stream) = track.key.operations_of() else { continue };
            let (streams, lanes) = devices.entry(gpus.get(track.key.process, stream.device)).or_default();
            streams.insert((trace.meta.process(track.key.process).rank, stream.number));
            lanes.extend(track.lanes());
        }
        Self {
            wall: trace.wall(),
            spans: trace.span_count(),
            kernels: count(Kind::Kernel),
            memcpys: count(Kind::Copy),
            memsets: count(Kind::Memset),
            api_calls: count(Kind::Call),
            devices: devices.len(),
            streams: devices.values().map(|(streams, _)| streams.len()).sum(),
            kernel_time: of_kind(Kind::Kernel).map(|durations| durations.total).sum(),
            gpu_busy: devices.values().map(|(_, lanes)| union_length(lanes)).sum(),
        }
    }
}

fn union_length(lanes: &[&Lane]) -> Nanos {
    if let [lane] = lanes {
        return lane.total_before(lane.len());
    }
    let (mut length, mut covered_to) = (Nanos::ZERO, Nanos(i64::MIN));
    for (lane, index) in in_start_order(lanes.iter().map(|lane| lane.whole())) {
        let time = lanes[lane].time(index);
        if time.end > covered_to {
            length += time.end - time.start.max(covered_to);
            covered_to = time.end;
        }
    }
    length
}
