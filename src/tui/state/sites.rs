//! Where the selection comes from, and what is worked out from the trace's stacks. Nothing here starts until it is
//! asked for, since the stacks of an imported trace take about as much memory again as its spans.

use std::sync::Arc;

use super::gap::{Activity, Stretch};
use super::questions::EXPLAINED_ON_SELECTING;
use super::{Pane, Tab, View};
use crate::analysis::sites::Sites;
use crate::trace::{Frame, Interval, Kind, SpanRef};
use crate::tui::background::{Later, Latest};
use crate::tui::costs::{CallTree, Costs, LineCosts, TreeShape};
use crate::tui::flame::Bar;
use crate::tui::paths::SourceLine;
use crate::tui::source_file::{SourceFile, Unusable};

/// Of one trace.
#[derive(Debug, Default)]
pub struct Attribution {
    sites: Option<Later<Arc<Sites>>>,
    pub(super) costs: Latest<Interval, Arc<Costs>>,
    pub(super) tree: Latest<(Interval, TreeShape), CallTree>,
    /// Of an area, or of the whole trace.
    pub(super) lines: Latest<Option<Interval>, LineCosts>,
    pub(super) file: Latest<Arc<str>, Result<SourceFile, Unusable>>,
    pub(super) activity: Latest<Stretch, Vec<Activity>>,
    /// The Source tab's current line.
    pub(super) line: Option<SourceLine>,
    /// The selection that `line` last followed.
    followed: (Option<SpanRef>, Option<Bar>),
}

impl Pane {
    pub fn sites(&self) -> Option<&Arc<Sites>> {
        self.attribution.sites.as_ref()?.get()
    }

    /// The user's line that the selection comes from.
    pub fn selected_line(&self) -> Option<SourceLine> {
        let (document, trace) = (&self.document, &self.document.trace);
        if let Some(bar) = self.sampled {
            return document.paths.line(document.flames[bar.flame].path(bar.row, bar.index)?).cloned();
        }
        let (at, sites) = (self.selected?, self.sites()?);
        let span = trace.span(at);
        let stack = match trace.label(&span).kind {
            Kind::PythonFrame => return SourceLine::of(&Frame::of_python_span(trace.name(&span))),
            Kind::Operator => sites.stack_of(trace, *self.linked.first()?),
            _ => sites.stack_of(trace, at),
        };
        SourceLine::of(&sites.place(stack?)?.own?)
    }
}

impl View {
    pub(super) fn absorb_sites(&mut self) {
        let pane = self.pane();
        let is_pointed_at = self.cursor.is_some() && pane.document.trace.span_count() <= EXPLAINED_ON_SELECTING;
        let is_in_gap = self.panel.tab == Tab::Why && self.gap().is_some();
        if is_pointed_at || is_in_gap || matches!(self.panel.tab, Tab::Tree | Tab::Source) {
            self.find_sites();
        }
        let pane = self.pane_mut();
        let selection = (pane.selected, pane.sampled);
        if pane.attribution.followed != selection && pane.sites().is_some() {
            pane.attribution.followed = selection;
            pane.attribution.line = pane.selected_line().or(pane.attribution.line.take());
        }
        self.absorb_tree();
        self.absorb_program();
        self.absorb_activity();
    }

    /// Starts on them unless that has begun, or the trace is still growing.
    pub(super) fn find_sites(&mut self) {
        let pane = &mut self.panes[self.active];
        if pane.document.has_stacks && pane.attribution.sites.is_none() && !self.is_live {
            let document = Arc::clone(&pane.document);
            pane.attribution.sites = Some(self.background.spawn(move || Arc::new(Sites::of(&document.trace))));
        }
    }
}
