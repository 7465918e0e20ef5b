//! The tabs, and moving in those that are lists. A list's current row is the timeline's selection, and the reverse.

use std::ops::Range;

use super::View;
use super::ranks::RankCell;
use super::summary::{Column, Summary};
use super::tree::TreeChoices;
use crate::timeline::{LaneRef, Position, Sequence};
use crate::trace::{CallId, Correlation, Interval, SpanRef};
use crate::tui::background::Latest;
use crate::tui::keys::Way;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Why,
    Details,
    Findings,
    GpuTrace,
    ApiTrace,
    Summary,
    Tree,
    Source,
    Diff,
    Output,
    Ranks,
}

/// Where the up and down keys go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    Timeline,
    List,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PanelSize {
    #[default]
    Normal,
    Large,
    Hidden,
}

/// A column, and whether its order is reversed.
type Order = (Column, bool);

#[derive(Debug, Default)]
pub struct Panel {
    pub tab: Tab,
    pub focus: Focus,
    pub size: PanelSize,
    /// Lines scrolled away: from the top of a text, or from the bottom of the output.
    pub scroll: usize,
    pub finding: usize,
    /// Counts from 1; 0 before any was chosen.
    pub source_line: u32,
    pub order: Order,
    pub summary: Latest<(u64, Option<Interval>), Summary>,
    pub tree: TreeChoices,
    pub cell: RankCell,
    /// As last drawn: the columns of each tab's name.
    pub drawn_tabs: Vec<(Range<u16>, Tab)>,
    /// As last drawn: screen rows, each with the move in the list that leads to it.
    pub drawn_rows: Vec<(u16, i64)>,
}

impl Panel {
    pub(super) fn scroll_by(&mut self, lines: i64) {
        self.scroll = self.scroll.saturating_add_signed(lines as isize);
    }

    pub(super) fn cycle_size(&mut self) {
        self.size = match self.size {
            PanelSize::Normal => PanelSize::Large,
            PanelSize::Large => PanelSize::Hidden,
            PanelSize::Hidden => PanelSize::Normal,
        };
        if self.size == PanelSize::Hidden {
            self.focus = Focus::Timeline;
        }
    }
}

pub(super) fn moved(place: usize, by: i64, count: usize) -> usize {
    place.saturating_add_signed(by as isize).min(count.saturating_sub(1))
}

impl View {
    pub fn tabs(&self) -> Vec<Tab> {
        let document = &self.pane().document;
        let optional = [
            (Tab::Tree, document.has_stacks),
            (Tab::Source, document.trace.run.is_some() || document.has_lines),
            (Tab::Diff, self.has_diff()),
            (Tab::Output, self.output.is_some()),
            (Tab::Ranks, document.has_ranks),
        ];
        let always = [Tab::Why, Tab::Details, Tab::Findings, Tab::GpuTrace, Tab::ApiTrace, Tab::Summary];
        always.into_iter().chain(optional.into_iter().filter(|(_, exists)| *exists).map(|(tab, _)| tab)).collect()
    }

    pub(super) fn next_tab(&mut self, way: Way) {
        let tabs = self.tabs();
        let place = tabs.iter().position(|&tab| tab == self.panel.tab).unwrap_or(0) as i64;
        self.open_tab(tabs[(place + way.sign()).rem_euclid(tabs.len() as i64) as usize]);
    }

    pub(super) fn open_tab(&mut self, tab: Tab) {
        (self.panel.tab, self.panel.scroll) = (tab, 0);
        self.read_source_again();
        self.panel.focus = if matches!(tab, Tab::Why | Tab::Details) { Focus::Timeline } else { Focus::List };
        if self.panel.size == PanelSize::Hidden {
            self.panel.size = PanelSize::Normal;
        }
    }

    /// The lanes of the GPU trace or of the API trace, whichever tab is open.
    pub fn listed_lanes(&self) -> Vec<LaneRef> {
        let on_gpu = self.panel.tab == Tab::GpuTrace;
        self.pane()
            .document
            .lanes_where(|key| if on_gpu { key.operations_of().is_some() } else { key.calls_of().is_some() })
    }

    pub fn listing<'a>(&'a self, lanes: &'a [LaneRef]) -> Sequence<'a> {
        Sequence { trace: &self.pane().document.trace, lanes, only: self.pane().filter.get() }
    }

    /// The row that stands for the selection: itself, its other side, or the nearest in time.
    pub fn listed_row(&self, listing: &Sequence) -> Option<SpanRef> {
        let pane = self.pane();
        let own = pane.selected.iter().chain(&pane.linked).copied().find(|&span| listing.contains(span));
        own.or_else(|| listing.after(self.position())).or_else(|| listing.before(self.position()))
    }

    /// Moves in a list and selects the span of the row reached; scrolls any other tab.
    pub(super) fn move_in_list(&mut self, by: i64) {
        if let Some(span) = self.reach_row(by).filter(|_| !self.lists_code()) {
            self.select(span);
        }
    }

    /// Such a list is about the selection, so moving in it must leave that alone.
    fn lists_code(&self) -> bool {
        self.panel.tab == Tab::Tree || self.shows_program()
    }

    fn reach_row(&mut self, by: i64) -> Option<SpanRef> {
        match self.panel.tab {
            Tab::Why | Tab::Details | Tab::Output => {
                self.panel.scroll_by(if self.panel.tab == Tab::Output { -by } else { by });
                None
            }
            Tab::Findings => self.move_in_findings(by),
            Tab::GpuTrace | Tab::ApiTrace => {
                let lanes = self.listed_lanes();
                let listing = self.listing(&lanes);
                let step = |&row: &SpanRef| {
                    if by < 0 { listing.before(Position::At(row)) } else { listing.after(Position::At(row)) }
                };
                std::iter::successors(self.listed_row(&listing), step).take(by.unsigned_abs() as usize + 1).last()
            }
            Tab::Summary => self.summary().and_then(|(entries, place)| {
                let place = place.map_or(moved(0, by - 1, entries.len()), |place| moved(place, by, entries.len()));
                entries.get(place)?.longest
            }),
            Tab::Tree => self.move_in_tree(by),
            Tab::Ranks => self.move_in_ranks(by, 0),
            Tab::Source if self.shows_program() => self.move_in_program(by),
            Tab::Source => self.move_in_source(by),
            Tab::Diff => self.move_in_diff(|place, count| moved(place, by, count)),
        }
    }

    /// Gives the finding's longest span.
    fn move_in_findings(&mut self, by: i64) -> Option<SpanRef> {
        let pane = &self.panes[self.active];
        let findings = &pane.explanation()?.findings;
        self.panel.finding = moved(self.panel.finding, by, findings.len());
        findings.get(self.panel.finding)?.longest.map(|span| pane.document.trace.locate(span))
    }

    /// Gives the first span of the line's first step.
    fn move_in_source(&mut self, by: i64) -> Option<SpanRef> {
        let trace = &self.panes[self.active].document.trace;
        let run = trace.run.as_ref()?;
        self.panel.source_line =
            moved(self.panel.source_line.saturating_sub(1) as usize, by, run.source.lines().count()) as u32 + 1;
        let step = run.step_lines.iter().position(|&line| line == self.panel.source_line)?;
        let process = trace.tracks().first()?.key.process;
        trace.correlated(CallId { process, correlation: Correlation::new(step as u32 + 1)? }).next()
    }

    pub(super) fn enter_list_row(&mut self) {
        match self.reach_row(0) {
            Some(span) => self.select(span),
            None if self.lists_code() => return self.tell("This row has no call or GPU work."),
            None => {}
        }
        self.panel.focus = Focus::Timeline;
        self.pane().selected.into_iter().for_each(|span| self.show(span));
    }
}
