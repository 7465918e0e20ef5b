//! The trace: what every source fills and every view reads.
//!
//! A trace is a list of tracks. A track holds one layer of one host thread or GPU stream, in as many lanes as its
//! spans need not to overlap. Tracks are never empty, and are sorted by process, place and layer.

mod action;
mod arguments;
mod builder;
mod dependency;
mod gpu;
mod label;
mod lane;
mod meta;
mod name;
mod observer;
mod order;
mod percent;
mod run;
mod search;
mod selection;
mod spreadsheet;
mod text;
mod track;
mod transfer;
mod units;

pub use action::{Action, Mode};
pub use arguments::{Arguments, ArgumentsId};
pub use builder::{TraceBuilder, TrackSlot};
pub use dependency::{CallId, Dependency, Relation};
pub use gpu::{GpuId, GpuUuid, Gpus};
pub use label::{
    Api, Certainty, Direction, Kind, Label, LabelId, Labels, LaunchShape, Memory, NameId, Shape, Transfer,
};
pub use lane::{Coverage, Lane};
pub use meta::{DeviceInfo, Kept, Meta, Process, Source, StreamInfo, StreamKind};
pub use name::{caption, names_range, short_name, without_serial};
pub use observer::{Cancelled, Observer, Update};
pub use order::in_start_order;
pub use percent::percent;
pub use run::{Check, ReadResult, Run, Timing, Verdict};
pub use search::partition_points;
pub use selection::{Selection, SelectionError};
pub use spreadsheet::spreadsheet_text;
pub use text::{PrintableJson, printable};
pub use track::{
    Correlation, DeviceId, Layer, Place, ProcessId, Span, SpanRef, StreamId, ThreadId, Track, TrackId, TrackKey,
};
pub use units::{Bytes, Interval, Nanos, UnitError};

#[derive(Debug, Clone, Default)]
pub struct Trace {
    pub meta: Meta,
    pub labels: Labels,
    pub arguments: Arguments,
    /// What the source said about events and syncs, sorted by call.
    pub dependencies: Vec<Dependency>,
    /// Present when the trace is a pass of a scenario.
    pub run: Option<Run>,
    tracks: Vec<Track>,
}

impl Trace {
    pub fn tracks(&self) -> &[Track] {
        &self.tracks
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
        self.tracks.iter().map(Track::span_count).sum()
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

    /// The call with this id and everything that it caused. For joining a whole trace, build a map instead.
    pub fn correlated(&self, call: CallId) -> impl Iterator<Item = SpanRef> {
        self.tracks_of(call.process).flat_map(move |(track, content)| {
            (0..).zip(content.lanes()).flat_map(move |(lane, spans)| {
                spans.correlated(call.correlation).map(move |index| SpanRef { track, lane, index: index as u32 })
            })
        })
    }

    pub fn relation(&self, call: CallId) -> Option<&Relation> {
        let found = self.dependencies.binary_search_by_key(&call, |dependency| dependency.call).ok()?;
        Some(&self.dependencies[found].relation)
    }
}
