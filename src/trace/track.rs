//! Spans, and the tracks that say where they happened.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::{ArgumentsId, Interval, Kind, LabelId, Lane, Nanos};

/// Ties a call to the GPU work that it launched. Unique among one process's calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Correlation(pub NonZeroU32);

impl Correlation {
    /// Profilers write 0 for "none".
    pub fn new(id: u32) -> Option<Self> {
        NonZeroU32::new(id).map(Self)
    }

    pub fn get(self) -> u32 {
        self.0.get()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub time: Interval,
    pub label: LabelId,
    pub correlation: Option<Correlation>,
    pub arguments: Option<ArgumentsId>,
}

impl Span {
    pub fn new(time: Interval, label: LabelId) -> Self {
        Self { time, label, correlation: None, arguments: None }
    }

    #[inline]
    pub fn shifted(self, by: Nanos) -> Self {
        Self { time: Interval::new(self.time.start + by, self.time.end + by), ..self }
    }
}

/// An index into `Meta::processes`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ThreadId(pub u64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceId(pub u32);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    pub device: DeviceId,
    pub number: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    Thread(ThreadId),
    Stream(StreamId),
}

/// Kinds of span that nest among themselves, outermost first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Layer {
    Ranges,
    PythonFrames,
    Operators,
    /// On a thread, calls and host work. On a stream, kernels, copies and memsets, and nothing else.
    Work,
    Notes,
}

impl Layer {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Range => Self::Ranges,
            Kind::PythonFrame => Self::PythonFrames,
            Kind::Operator => Self::Operators,
            Kind::Call | Kind::HostWork | Kind::Kernel | Kind::Copy | Kind::Memset => Self::Work,
            Kind::HostFunction | Kind::Sync | Kind::Overhead | Kind::Unrecorded => Self::Notes,
            Kind::Migration | Kind::PageFault => Self::Notes,
        }
    }
}

/// A stream belongs to the process that launched its work, whatever its file calls the GPU's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TrackKey {
    pub process: ProcessId,
    pub place: Place,
    pub layer: Layer,
}

impl TrackKey {
    pub fn new(process: ProcessId, place: Place, kind: Kind) -> Self {
        Self { process, place, layer: Layer::of(kind) }
    }

    /// The stream, if this track holds GPU operations.
    pub fn operations_of(self) -> Option<StreamId> {
        match (self.place, self.layer) {
            (Place::Stream(stream), Layer::Work) => Some(stream),
            _ => None,
        }
    }

    /// The thread, if this track holds calls and host work.
    pub fn calls_of(self) -> Option<ThreadId> {
        match (self.place, self.layer) {
            (Place::Thread(thread), Layer::Work) => Some(thread),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrackId(pub u32);

impl TrackId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanRef {
    pub track: TrackId,
    pub lane: u32,
    pub index: u32,
}

#[derive(Debug, Clone)]
pub struct Track {
    pub key: TrackKey,
    lanes: Vec<Lane>,
}

impl Track {
    /// For lanes that were packed before. There must be one at least, and none may be empty.
    pub fn from_lanes(key: TrackKey, lanes: Vec<Lane>) -> Self {
        debug_assert!(!lanes.is_empty() && !lanes.iter().any(Lane::is_empty));
        Self { key, lanes }
    }

    pub(super) fn pack(key: TrackKey, mut spans: Vec<Span>, may_add_lane: impl Fn() -> bool) -> Option<Self> {
        let outer_first = |span: &Span| (span.time.start, Reverse(span.time.end));
        if !spans.is_sorted_by_key(outer_first) {
            spans.sort_by_key(outer_first);
        }
        if spans.windows(2).all(|pair| pair[0].time.end <= pair[1].time.start) {
            return may_add_lane().then(|| Self { key, lanes: vec![spans.into_iter().collect()] });
        }
        let (mut lanes, mut packer) = (Vec::<Lane>::new(), LanePacker::default());
        for span in spans {
            let lane = packer.lane_for(span.time);
            if lane == lanes.len() {
                lanes.push(may_add_lane().then(Lane::default)?);
            }
            lanes[lane].push(span);
        }
        lanes.iter_mut().for_each(Lane::shrink_to_fit);
        Some(Self { key, lanes })
    }

    /// The same spans, each with the label that `label_of` gives it, which must belong in this layer.
    pub fn relabelled(mut self, mut label_of: impl FnMut(Span) -> LabelId) -> Self {
        self.lanes.iter_mut().for_each(|lane| lane.relabel(&mut label_of));
        self
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    pub fn span_count(&self) -> usize {
        self.lanes.iter().map(Lane::len).sum()
    }
}

/// Gives each span the first lane that is free at its start, so a nested span's lane is its depth.
///
/// It keeps heaps, since a scan of the lanes would be quadratic in the depth of nesting.
#[derive(Debug, Default)]
pub struct LanePacker {
    busy: BinaryHeap<Reverse<(Nanos, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl LanePacker {
    /// Spans must come in order of their start, and the outer of two that start together first.
    pub fn lane_for(&mut self, time: Interval) -> usize {
        while let Some(&Reverse((end, lane))) = self.busy.peek()
            && end <= time.start
        {
            self.busy.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self.free.pop().map_or(self.busy.len(), |Reverse(lane)| lane);
        self.busy.push(Reverse((time.end, lane)));
        lane
    }
}
