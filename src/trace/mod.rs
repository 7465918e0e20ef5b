//! The trace: what every source fills and every view reads.
//!
//! A trace is a list of tracks. A track holds one layer of one host thread or GPU stream, in as many lanes as its
//! spans need not to overlap. Tracks are never empty, and are sorted by process, place and layer.

mod access;
mod allocation;
mod api;
mod arguments;
mod builder;
mod captures;
mod collective;
mod counter;
mod dependency;
mod gpu;
mod index;
mod join;
mod label;
mod lane;
mod meta;
mod name;
mod numbering;
mod observer;
mod order;
mod percent;
mod recorder_cost;
mod run;
mod sample;
mod search;
mod selection;
mod site;
mod spreadsheet;
pub mod tables;
mod text;
mod track;
mod transfer;
mod units;

use std::sync::OnceLock;

pub use access::{Access, Buffer, BufferId, Use};
pub use allocation::Allocation;
pub use api::{Awaits, Behaviour, Effect, Lock, Mode};
pub use arguments::{Arguments, ArgumentsId};
pub use builder::{TraceBuilder, TrackSlot};
pub use captures::Captures;
pub use collective::{Collective, Group, Pattern};
pub use counter::{Counter, CounterId, Reading};
pub use dependency::{CallId, Dependency, Relation};
pub use gpu::{GpuId, GpuUuid, Gpus, PcieLink};
pub(crate) use index::index_type;
pub use label::{
    Api, Certainty, Direction, Gap, Kind, Label, LabelId, Labels, LaunchShape, Memory, NameId, Shape, Transfer,
};
pub use lane::{Coverage, Lane};
pub use meta::{DeviceInfo, Kept, Meta, Process, Source, StreamInfo, StreamKind};
pub use name::{caption, names_range, short_name, without_serial};
pub use numbering::{SpanId, SpanSet};
pub use observer::{Cancelled, Observer, Update};
pub use order::in_start_order;
pub use percent::percent;
pub use recorder_cost::RecorderCost;
pub use run::{Check, ReadResult, Run, Timing, Verdict};
pub use sample::{Link, Sample, ThreadState};
pub use search::{gallop, partition_points};
pub use selection::{Selection, SelectionError};
pub use site::{Frame, FrameId, Position, Site, SiteId, SiteInterner, Stack, StackId};
pub use spreadsheet::spreadsheet_text;
pub use tables::{Moment, Tables};
pub use text::{PrintableJson, printable};
pub use track::{
    Correlation, DeviceId, LanePacker, Layer, Place, ProcessId, Span, SpanRef, StreamId, ThreadId, Track, TrackId,
    TrackKey,
};
pub use units::{Bytes, Interval, Nanos, UnitError};

#[derive(Debug, Clone, Default)]
pub struct Trace {
    pub meta: Meta,
    pub labels: Labels,
    pub arguments: Arguments,
    pub tables: Tables,
    /// Present when the trace is a pass of a scenario.
    pub run: Option<Run>,
    tracks: Vec<Track>,
    numbering: numbering::Numbering,
    join: OnceLock<join::Join>,
}

impl Trace {
    pub fn tracks(&self) -> &[Track] {
        &self.tracks
    }

    pub fn into_tracks(self) -> Vec<Track> {
        self.tracks
    }

    pub fn track(&self, id: TrackId) -> &Track {
        &self.tracks[id.index()]
    }

    pub fn tracks_with_ids(&self) -> impl Iterator<Item = (TrackId, &Track)> {
        (0..).map(TrackId).zip(&self.tracks)
    }

    /// The tracks of one process.
    pub fn tracks_of(&self, process: ProcessId) -> impl Iterator<Item = (TrackId, &Track)> + Clone {
        let first = self.tracks.partition_point(|track| track.key.process < process);
        (first as u32..).map(TrackId).zip(&self.tracks[first..]).take_while(move |(_, it)| it.key.process == process)
    }

    pub fn processes_with_spans(&self) -> Vec<ProcessId> {
        let mut processes: Vec<ProcessId> = self.tracks.iter().map(|track| track.key.process).collect();
        processes.dedup();
        processes
    }

    /// Another layer of the same thread or stream.
    #[inline]
    pub fn layer_of(&self, track: TrackId, layer: Layer) -> Option<TrackId> {
        // A place's tracks lie together, in the order of their layers.
        let key = TrackKey { layer, ..self.track(track).key };
        let near = track.0.saturating_sub(Layer::Notes as u32)
            ..(track.0 + Layer::Notes as u32 + 1).min(self.tracks.len() as u32);
        near.map(TrackId).find(|&id| self.track(id).key == key)
    }

    pub fn span(&self, at: SpanRef) -> Span {
        self.track(at.track).lanes()[at.lane as usize].span(at.index as usize)
    }

    /// The spans of one track, lane after lane.
    pub fn spans_of(&self, track: TrackId) -> impl Iterator<Item = (SpanRef, Span)> {
        (0..).zip(self.track(track).lanes()).flat_map(move |(lane, spans)| {
            (0..).zip(spans.iter()).map(move |(index, span)| (SpanRef { track, lane, index }, span))
        })
    }

    /// Every span, track after track; not in time order.
    pub fn spans(&self) -> impl Iterator<Item = (SpanRef, Span)> {
        self.tracks_with_ids().flat_map(|(id, _)| self.spans_of(id))
    }

    pub fn span_count(&self) -> usize {
        self.numbering.span_count()
    }

    pub fn label(&self, span: &Span) -> &Label {
        self.labels.get(span.label)
    }

    pub fn name(&self, span: &Span) -> &str {
        self.labels.name(self.label(span).name)
    }

    /// First start to last end, or `None` with no spans.
    pub fn extent(&self) -> Option<Interval> {
        self.tracks.iter().flat_map(Track::lanes).filter_map(Lane::extent).reduce(Interval::hull)
    }

    /// The extent's length; after a selection, the sum of what was kept.
    pub fn wall(&self) -> Nanos {
        match &self.meta.kept {
            Some(kept) => kept.wall(),
            None => self.extent().map_or(Nanos::ZERO, Interval::duration),
        }
    }

    /// Every span with this id. `call_of` and `work_of` say which of them belong together.
    pub fn correlated(&self, call: CallId) -> impl Iterator<Item = SpanRef> {
        self.tracks_of(call.process).flat_map(move |(track, content)| {
            (0..).zip(content.lanes()).flat_map(move |(lane, spans)| {
                spans.correlated(call.correlation).map(move |index| SpanRef { track, lane, index: index as u32 })
            })
        })
    }

    pub fn relation(&self, call: CallId) -> Option<&Relation> {
        tables::about(&self.tables.dependencies, call).map(|dependency| &dependency.relation)
    }

    /// What the source says of this kernel of the process.
    pub fn collective(&self, process: ProcessId, kernel: &Span) -> Option<&Collective> {
        tables::about(&self.tables.collectives, CallId { process, correlation: kernel.correlation? })
    }

    pub fn access(&self, call: CallId) -> Option<&Access> {
        tables::about(&self.tables.accesses, call)
    }
}
