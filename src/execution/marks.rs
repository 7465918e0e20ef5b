//! The ranges with which a program marks its steps or passes.

use std::cmp::Reverse;

use crate::trace::{Lane, Layer, Place, ProcessId, Span, Trace, TrackId, names_range};

/// PyTorch's name for a step, without its number.
pub const PROFILER_STEP: &str = "ProfilerStep";

pub fn names_a_step(name: &str) -> bool {
    names_range(PROFILER_STEP, name)
}

/// The host's spans of one name.
pub struct Marks<'a> {
    trace: &'a Trace,
    /// By `LabelId`.
    is_mark: Vec<bool>,
    has_any: bool,
}

impl<'a> Marks<'a> {
    pub fn named(trace: &'a Trace, name: &str) -> Self {
        let names = trace.labels.iter().map(|(_, label)| trace.labels.name(label.name));
        let is_mark: Vec<bool> = names.map(|found| names_range(name, found)).collect();
        Self { trace, has_any: is_mark.contains(&true), is_mark }
    }

    /// In order of start. One that lies inside another is part of it.
    pub fn of(&self, process: ProcessId) -> Vec<Span> {
        self.among(process, |track| self.trace.track(track).lanes())
    }

    pub(super) fn among<'l, L: IntoIterator<Item = &'l Lane>>(
        &self,
        process: ProcessId,
        lanes: impl Fn(TrackId) -> L,
    ) -> Vec<Span> {
        // Early PyTorch filed its step marks as operators, and `--range` may name those or Python frames.
        let tracks = self.trace.tracks_of(process).filter(|(_, track)| {
            self.has_any && matches!(track.key.place, Place::Thread(_)) && track.key.layer < Layer::Work
        });
        let marks = tracks.flat_map(|(track, _)| lanes(track)).flat_map(|lane| {
            let found = lane.labels().iter().enumerate().filter(|(_, label)| self.is_mark[label.index()]);
            found.map(|(index, _)| lane.span(index))
        });
        let mut marks: Vec<Span> = marks.collect();
        marks.sort_by_key(|mark| (mark.time.start, Reverse(mark.time.end)));
        marks.dedup_by(|inner, outer| outer.time.encloses(inner.time));
        marks
    }
}
