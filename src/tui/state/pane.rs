//! One trace on screen: its lines, its selection, and what has been worked out about it.

use std::sync::Arc;

use super::outline::Outline;
use super::search::Hits;
use super::sites::Attribution;
use crate::analysis::explain::Explanation;
use crate::analysis::overlap::Gpu;
use crate::timeline::{LaneRef, Viewport};
use crate::trace::{Interval, Nanos, SpanRef};
use crate::tui::background::Later;
use crate::tui::document::Document;
use crate::tui::flame::Bar;

#[derive(Debug)]
pub struct Pane {
    pub document: Arc<Document>,
    /// The trace's time that the screen calls 0.
    pub origin: Nanos,
    pub outline: Outline,
    pub selected: Option<SpanRef>,
    /// The selection where that is sampled code, which is no span.
    pub sampled: Option<Bar>,
    /// The other side of the selection, in time order.
    pub linked: Vec<SpanRef>,
    /// The same and its peers in a collective, by lane and index, for drawing.
    pub lit: Vec<SpanRef>,
    pub explanation: Option<Later<Explanation>>,
    pub(super) attribution: Attribution,
    pub search: Hits,
    pub filter: Hits,
    /// The GPU's busy share in each column of the overview, and the viewport that it is for.
    pub overview: Option<(Viewport, Vec<f64>)>,
    /// The room that the outline was last compacted for.
    pub(super) compacted_for: Option<usize>,
    /// The filter that the outline was last built with.
    pub(super) filtered_by: Option<String>,
}

impl Pane {
    pub fn new(document: Arc<Document>) -> Self {
        let mut outline = Outline::default();
        outline.rebuild(&document, None);
        Self {
            origin: document.extent.start,
            document,
            outline,
            selected: None,
            sampled: None,
            linked: Vec::new(),
            lit: Vec::new(),
            explanation: None,
            attribution: Attribution::default(),
            search: Hits::default(),
            filter: Hits::default(),
            overview: None,
            compacted_for: None,
            filtered_by: None,
        }
    }

    /// Keeps the folds, the pins and, if the new trace has the same span in the same place, the selection.
    pub(super) fn replace(&mut self, document: Arc<Document>) {
        if document.id == self.document.id {
            return;
        }
        let old = std::mem::replace(self, Self::new(document));
        self.outline = old.outline;
        self.outline.rebuild(&self.document, None);
        let trace = &self.document.trace;
        self.select(old.selected.and_then(|was| {
            let (track, content) = trace.tracks_with_ids().find(|(_, track)| track.key == old.document.key(was))?;
            let label = *content.lanes().get(was.lane as usize)?.labels().get(was.index as usize)?;
            let old_name = old.document.trace.name(&old.document.trace.span(was));
            (trace.labels.name(trace.labels.get(label).name) == old_name).then_some(SpanRef { track, ..was })
        }));
    }

    pub fn on_screen(&self, time: Interval) -> Interval {
        Interval::new(time.start - self.origin, time.end - self.origin)
    }

    pub fn in_trace(&self, time: Interval) -> Interval {
        Interval::new(time.start + self.origin, time.end + self.origin)
    }

    /// The screen's viewport on this trace's clock.
    pub fn viewport(&self, screen: &Viewport) -> Viewport {
        Viewport { start: screen.start + self.origin, ..*screen }
    }

    pub fn time_of(&self, span: SpanRef) -> Interval {
        self.on_screen(self.document.time(span))
    }

    pub fn selected_time(&self) -> Option<Interval> {
        let of_bar = self.sampled.map(|bar| self.on_screen(self.document.bar_time(bar)));
        of_bar.or(self.selected.map(|span| self.time_of(span)))
    }

    pub fn explanation(&self) -> Option<&Explanation> {
        self.explanation.as_ref()?.get()
    }

    pub(super) fn select(&mut self, span: Option<SpanRef>) {
        (self.selected, self.sampled) = (span, None);
        self.linked = span.map(|span| self.document.linked(span)).unwrap_or_default();
        self.light();
    }

    /// A collective's other ranks are known only once the causes are.
    pub(super) fn light(&mut self) {
        let peers = self.explanation().zip(self.selected).map(|(it, span)| it.peers_of(&self.document.trace, span));
        self.lit = [self.linked.clone(), peers.unwrap_or_default()].concat();
        self.lit.sort();
    }

    pub(super) fn edit_outline(&mut self, edit: impl FnOnce(&mut Outline)) {
        edit(&mut self.outline);
        self.outline.rebuild(&self.document, self.filter.get());
        self.outline.scroll_to_current();
    }

    /// Makes the span's line the current one, unfolding what hides it.
    pub(super) fn reveal(&mut self, span: SpanRef) {
        if !self.outline.move_to(LaneRef::of(span)) {
            let key = self.document.key(span);
            self.edit_outline(|outline| outline.unfold(key, span.lane));
            self.outline.move_to(LaneRef::of(span));
        }
    }

    pub(super) fn prepare_overview(&mut self, screen: Viewport) {
        let viewport = self.viewport(&screen);
        if self.overview.as_ref().is_some_and(|(made_for, _)| *made_for == viewport) {
            return;
        }
        let mut processes: Vec<_> = self
            .document
            .trace
            .tracks()
            .iter()
            .map(|track| track.key)
            .filter(|key| key.operations_of().is_some())
            .map(|key| key.process)
            .collect();
        processes.dedup();
        let mut shares = vec![0.0; viewport.columns];
        for &process in &processes {
            for (share, split) in shares.iter_mut().zip(self.document.splits(process, &viewport.edges())) {
                *share += (split.wall() - split.gpu(Gpu::Idle)).share_of(viewport.cell) / processes.len() as f64;
            }
        }
        self.overview = Some((viewport, shares));
    }
}
