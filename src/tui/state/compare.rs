//! A second timeline under the first: another trace, the run before, or a prediction.

use std::sync::Arc;

use super::{Pane, Tab, View};
use crate::analysis::diff::{self, Row, Subject};
use crate::trace::{Label, Layer, Nanos, SpanRef, without_serial};
use crate::tui::background::{Later, Latest};
use crate::tui::document::Document;
use crate::tui::keys::Action;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Second {
    Other,
    RunBefore,
    /// With the fix that was replayed.
    Predicted(String),
}

#[derive(Debug, Default)]
pub struct Comparison {
    pub prediction: Option<(String, Later<Option<Arc<Document>>>)>,
    /// The Diff tab's current row.
    pub row: usize,
    diff: Latest<[u64; 2], diff::Comparison>,
    /// The selection's pair, asked by the two documents' ids and the span.
    pair: Latest<(u64, u64, SpanRef), Option<SpanRef>>,
}

impl View {
    pub fn show_second(&mut self, document: Arc<Document>, second: Second) {
        self.hide_second();
        let mut pane = Pane::new(document);
        if matches!(second, Second::Predicted(_)) {
            pane.origin = self.panes[0].origin;
        }
        self.panes.push(pane);
        if !matches!(second, Second::Predicted(_)) && self.panel.tab == Tab::Why {
            self.panel.tab = Tab::Diff;
        }
        self.second = Some(second);
        self.reframe();
    }

    pub fn hide_second(&mut self) {
        (self.second, self.active) = (None, 0);
        self.panes.truncate(1);
        self.reframe();
    }

    /// The two traces as a diff takes them: the older or the real one first.
    fn compared(&self) -> Option<[&Arc<Document>; 2]> {
        let [first, second] = [&self.panes[0].document, &self.panes.get(1)?.document];
        Some(if self.second == Some(Second::RunBefore) { [second, first] } else { [first, second] })
    }

    pub(super) fn has_diff(&self) -> bool {
        matches!(self.second, Some(Second::Other | Second::RunBefore))
    }

    /// The comparison and all its rows; `None` while it is worked out.
    pub fn diff(&self) -> Option<(&diff::Comparison, Vec<&Row>)> {
        let diff = self.comparison.diff.get().filter(|_| !self.is_live)?;
        let per_sample =
            diff.wall_rows().into_iter().chain(&diff.blocked).chain(&diff.rows).chain(&diff.code).chain(&diff.overlap);
        Some((diff, per_sample.chain(diff.job_rows()).collect()))
    }

    /// Gives the first span of the row reached, from the other pane if this one has none.
    pub(super) fn move_in_diff(&mut self, moved: impl Fn(usize, usize) -> usize) -> Option<SpanRef> {
        let rows = self.diff()?.1;
        let place = moved(self.comparison.row, rows.len());
        let subject = rows[place].subject.clone();
        self.comparison.row = place;
        let Subject::Spans(kind, name) = subject else { return None };
        let first_in = |pane: usize| {
            let trace = &self.panes[pane].document.trace;
            let is_it = |label: &Label| {
                label.kind == kind && without_serial(trace.labels.name(label.name)) == without_serial(&name)
            };
            let wanted: Vec<bool> = trace.labels.iter().map(|(_, label)| is_it(label)).collect();
            let lanes = self.panes[pane].document.lanes_where(|key| key.layer == Layer::of(kind));
            let firsts = lanes
                .into_iter()
                .filter_map(|at| Some(at.span(at.get(trace).labels().iter().position(|label| wanted[label.index()])?)));
            Some((pane, firsts.min_by_key(|&span| trace.span(span).time.start)?))
        };
        let (pane, span) = first_in(self.active).or_else(|| first_in(1 - self.active))?;
        self.activate(pane);
        Some(span)
    }

    /// Replays the fix of the current finding, or of the selected span's, or else all fixes.
    pub(super) fn toggle_prediction(&mut self) {
        if self.second == Some(Second::Other) {
            return self.tell("There is no room for a third timeline. Open one of the two alone.");
        }
        let shown = self.second.clone();
        self.hide_second();
        if !self.is_explained_for(Action::Predict) {
            return;
        }
        let pane = &self.panes[0];
        let Some((later, explanation)) = pane.explanation.clone().zip(pane.explanation()) else { return };
        if !explanation.is_reproduced() {
            return self.tell("A replay doesn't reproduce this run, so nothing is predicted.");
        }
        let of_selection = |span| {
            explanation
                .findings
                .iter()
                .position(|finding| finding.cause.has_fix() && finding.spans.contains(pane.document.trace.id_of(span)))
        };
        let finding = match self.panel.tab {
            Tab::Findings => Some(self.panel.finding).filter(|&current| current < explanation.findings.len()),
            _ => pane.selected.and_then(of_selection),
        };
        let fix = finding
            .map_or("with all fixes".to_owned(), |index| format!("without: {}", explanation.findings[index].cause));
        if matches!(shown, Some(Second::Predicted(was)) if was == fix || self.panel.tab != Tab::Findings) {
            return;
        }
        let document = Arc::clone(&pane.document);
        let predict = move || Some(Arc::new(document.with_prediction(later.get()?.predict(&document.trace, finding)?)));
        self.comparison.prediction = Some((fix, self.background.spawn(predict)));
    }

    pub(super) fn absorb_comparison(&mut self) {
        if let Some((fix, prediction)) =
            self.comparison.prediction.take_if(|(_, prediction)| prediction.get().is_some())
        {
            match prediction.get().cloned().flatten() {
                Some(document) => self.show_second(document, Second::Predicted(fix)),
                None => self.tell("There is no fix to replay for this."),
            }
        }
        if let (Some(span), Some(other)) = (self.pane().selected, self.panes.get(1 - self.active)) {
            let (own, other) = (Arc::clone(&self.pane().document), Arc::clone(&other.document));
            let question = (own.id, other.id, span);
            self.comparison
                .pair
                .ask(question, |_| self.background.spawn(move || diff::counterpart(&own.trace, span, &other.trace)));
        }
        if let Some(documents) =
            self.compared().filter(|_| self.has_diff() && !self.is_live).map(|pair| pair.map(Arc::clone))
        {
            let ids = documents.each_ref().map(|document| document.id);
            let compare = move || {
                diff::Comparison::of(documents.each_ref().map(|document| std::slice::from_ref(&document.trace)))
            };
            self.comparison.diff.ask(ids, |_| self.background.spawn(compare));
        }
        // A run has no source until it ends.
        let comes_back = self.is_live && self.panel.tab == Tab::Source;
        if !self.tabs().contains(&self.panel.tab) && !comes_back {
            self.open_tab(Tab::Why);
        }
    }

    /// The span of the other pane that matches the selection.
    pub fn pair(&self) -> Option<(&Pane, SpanRef)> {
        self.pane().selected?;
        Some((self.panes.get(1 - self.active)?, (*self.comparison.pair.get()?)?))
    }

    /// Like `pair`, but says why there is none, or takes the action up again once it is found.
    fn pair_for(&mut self, action: Action) -> Option<SpanRef> {
        match (self.pair(), self.pane().selected) {
            (Some((_, pair)), _) => return Some(pair),
            _ if self.second.is_none() => {
                self.tell("There is one timeline. C adds the run before, and i a prediction.")
            }
            (_, None) => self.tell("Select a span first."),
            _ if self.comparison.pair.get().is_none() => self.deferred = Some(action),
            _ => self.tell("The other timeline has no such span."),
        }
        None
    }

    pub(super) fn jump_to_pair(&mut self) {
        if let Some(pair) = self.pair_for(Action::JumpToPair) {
            self.activate(1 - self.active);
            self.select(pair);
        }
    }

    /// Moves the second timeline so that the selection and its pair start together; back again if they already do.
    pub(super) fn align(&mut self) {
        let mut shift = Nanos::ZERO;
        if self.second.is_none() || self.pane().selected.is_some() {
            let Some((pair, own)) = self.pair_for(Action::Align).zip(self.pane().selected) else { return };
            let [first, second] = if self.active == 0 { [own, pair] } else { [pair, own] };
            shift = self.panes[1].time_of(second).start - self.panes[0].time_of(first).start;
        }
        let at_start = if matches!(self.second, Some(Second::Predicted(_))) {
            self.panes[0].origin
        } else {
            self.panes[1].document.extent.start
        };
        self.panes[1].origin = if shift == Nanos::ZERO { at_start } else { self.panes[1].origin + shift };
        self.tell(if shift == Nanos::ZERO { "Aligned at the start." } else { "Aligned at the selection." });
        self.reframe();
        self.pane().selected.into_iter().for_each(|span| self.select(span));
    }
}
