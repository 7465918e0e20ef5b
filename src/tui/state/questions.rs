//! Moves that follow causes: the longest waits, what each waited for, and the critical path.

use std::sync::Arc;

use super::{Focus, Tab, View};
use crate::analysis::explain::Explanation;
use crate::tui::keys::{Action, Way};
use crate::tui::longest_blocked::LongestBlocked;

/// Working out causes takes some five times the trace's own memory. Up to this many spans it starts at once.
const EXPLAINED_UNASKED: usize = 800_000;
/// Up to this many it starts with the first selection; beyond, only with a key or a tab that needs it.
pub(super) const EXPLAINED_ON_SELECTING: usize = 10_000_000;

impl View {
    pub(super) fn absorb_explanation(&mut self) {
        let most = if self.pane().selected.is_some() { EXPLAINED_ON_SELECTING } else { EXPLAINED_UNASKED };
        if matches!(self.panel.tab, Tab::Findings | Tab::Ranks)
            || self.lights_critical_path
            || self.pane().document.trace.span_count() <= most
        {
            self.explain();
        }
        if self.pane().document.has_ranks {
            self.pane_mut().light();
        }
        // Another run may have fewer findings.
        if let Some(count) = self.pane().explanation().map(|explanation| explanation.findings.len()) {
            self.panel.finding = self.panel.finding.min(count.saturating_sub(1));
        }
    }

    /// Starts the analysis unless it has started, or the trace is still growing.
    pub(super) fn explain(&mut self) {
        if self.pane().explanation.is_none() && !self.is_live {
            let document = Arc::clone(&self.pane().document);
            self.pane_mut().explanation = Some(self.background.spawn(move || {
                let explanation = Explanation::of(&document.trace);
                explanation.prepare_for_questions(&document.trace);
                explanation
            }));
        }
    }

    /// Whether the analysis is there. If not, the action is taken up again when it is.
    pub(super) fn is_explained_for(&mut self, action: Action) -> bool {
        self.explain();
        self.deferred = self.pane().explanation().is_none().then_some(action);
        self.deferred.is_none()
    }

    /// From the selected blocked call to the next shorter or longer one; from anywhere else, to the longest.
    pub(super) fn longest_blocked(&mut self, way: Way) {
        let LongestBlocked { calls, count } = &self.pane().document.longest_blocked;
        let index = match (way, calls.iter().position(|&call| Some(call) == self.pane().selected)) {
            (_, None) => 0,
            (Way::Back, Some(own)) => own.saturating_sub(1),
            (_, Some(own)) => (own + 1).min(calls.len() - 1),
        };
        let Some(&found) = calls.get(index) else { return self.tell("No call blocked.") };
        let (rank, count) = (index + 1, *count);
        self.show(found);
        self.panel.focus = Focus::Timeline;
        self.tell(format!("Blocked call {rank} of {count}, longest first. [ goes to what it waited for."));
    }

    pub(super) fn follow_causes(&mut self, action: Action) {
        let Some(span) = self.pane().selected else {
            return self.tell("Select a span first; b finds the longest blocked call.");
        };
        if !self.is_explained_for(action) {
            return;
        }
        let trace = &self.pane().document.trace;
        let (found, nothing) = match self.pane().explanation() {
            Some(explanation) if action == Action::Cause => {
                (explanation.cause_of(trace, span), "It waited for nothing that the trace shows.")
            }
            explanation => {
                (explanation.and_then(|it| it.effect_of(trace, span)), "Nothing that the trace shows waited for it.")
            }
        };
        match found {
            Some(found) => self.jump_to(found),
            None => self.tell(nothing),
        }
    }
}
