//! The search, which dims all but its hits, and the filter, which also drops rows that have none.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};

use super::View;
use crate::timeline::{Matches, Position, Sequence};
use crate::trace::Nanos;
use crate::tui::background::Latest;
use crate::tui::document::Document;
use crate::tui::keys::{Action, Way};

pub type Hits = Latest<String, Matches>;

/// Case matters only if the pattern has a capital. Names are full of brackets, so a pattern also matches as plain
/// text, whether or not it is a valid regex.
fn find(pattern: &str, document: &Document) -> Matches {
    let ignores_case = !pattern.contains(char::is_uppercase);
    let compile = |pattern: &str| RegexBuilder::new(pattern).case_insensitive(ignores_case).build().ok();
    let regexes: Vec<Regex> = [compile(pattern), compile(&regex::escape(pattern))].into_iter().flatten().collect();
    let is_hit = |text: &str| regexes.iter().any(|regex| regex.is_match(text));
    let labels = &document.trace.labels;
    let names: Vec<bool> = labels.names().map(is_hit).collect();
    let picked = labels.iter().map(|(id, label)| names[label.name.0 as usize] || is_hit(document.caption(id)));
    Matches::new(&document.trace, picked.collect())
}

impl View {
    pub(super) fn absorb_patterns(&mut self) {
        for pane in &mut self.panes {
            for (pattern, hits) in [(&self.search, &mut pane.search), (&self.filter, &mut pane.filter)] {
                let Some(pattern) = pattern else {
                    *hits = Hits::default();
                    continue;
                };
                hits.ask(pattern.clone(), |_| {
                    let (pattern, document) = (pattern.clone(), Arc::clone(&pane.document));
                    self.background.spawn(move || find(&pattern, &document))
                });
            }
            if pane.filtered_by != self.filter && (self.filter.is_none() || pane.filter.get().is_some()) {
                (pane.filtered_by, pane.compacted_for) = (self.filter.clone(), None);
                pane.outline.rebuild(&pane.document, pane.filter.get());
            }
        }
    }

    /// `None` while they are being counted.
    pub fn hits(&self) -> Option<Sequence<'_>> {
        let pane = self.pane();
        Some(Sequence { trace: &pane.document.trace, lanes: &pane.document.lanes, only: Some(pane.search.get()?) })
    }

    /// The selection, or else the left edge of the screen.
    pub fn position(&self) -> Position {
        let pane = self.pane();
        pane.selected.map_or(Position::Before(self.camera.viewport.start + pane.origin), Position::At)
    }

    pub(super) fn next_hit(&mut self, way: Way) {
        if self.search.is_none() {
            return self.tell("Search with / first.");
        }
        let Some(hits) = self.hits() else {
            self.deferred = Some(Action::Hit(way));
            return;
        };
        let (here, extent) = (self.position(), self.pane().document.extent);
        let found = match way {
            Way::Forward => hits.after(here).or_else(|| hits.after(Position::Before(extent.start))),
            Way::Back => hits.before(here).or_else(|| hits.before(Position::Before(Nanos::MAX))),
        };
        found.into_iter().for_each(|span| self.select(span));
    }
}
