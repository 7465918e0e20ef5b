//! What the keys and the mouse change once a trace is on screen.
//!
//! Times here count from each pane's origin, so that two traces share one camera and a rerun keeps the view.

mod camera;
mod compare;
mod gap;
mod layout;
mod lists;
mod measure;
mod mouse;
mod navigate;
mod outline;
mod pane;
mod program;
mod questions;
mod ranks;
mod samples;
mod search;
mod sites;
mod summary;
mod tree;

use std::sync::Arc;

pub(super) use camera::{Camera, Framing};
pub(super) use compare::Second;
pub(super) use gap::{Gap, Part, Stretch};
pub(super) use layout::{PaneRegions, Regions};
pub(super) use lists::{Focus, Panel, Tab};
pub(super) use measure::Measures;
pub(super) use outline::{Content, Line};
pub(super) use pane::Pane;
pub(super) use program::Program;
pub(super) use summary::{BINS, Column, Entry};
pub(super) use tree::{Scope, TreeRow, TreeRows};

use super::background::Background;
use super::document::Document;
use super::keys::Action;
use super::output::Output;
use crate::trace::{Interval, Nanos};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Notice {
    Done(String),
    Problem(String),
}

#[derive(Debug)]
pub(super) struct View {
    /// One, or two with `second` saying what the other is.
    pub panes: Vec<Pane>,
    pub second: Option<Second>,
    pub active: usize,
    pub camera: Camera,
    /// Zooming keeps it still, and moving between rows selects what is under it.
    pub cursor: Option<Nanos>,
    pub measures: Measures,
    /// Patterns, never empty.
    pub search: Option<String>,
    pub filter: Option<String>,
    pub lights_critical_path: bool,
    pub panel: Panel,
    pub regions: Regions,
    pub output: Option<Output>,
    pub comparison: compare::Comparison,
    /// Whether the first pane's trace is still growing.
    pub is_live: bool,
    pub notice: Option<Notice>,
    /// A key whose answer is still being worked out. Any other key drops it.
    pub deferred: Option<Action>,
    pointer: mouse::Pointer,
    background: Background,
}

impl View {
    pub fn new(document: Arc<Document>, background: Background) -> Self {
        let mut view = Self {
            panes: vec![Pane::new(document)],
            second: None,
            active: 0,
            camera: Camera::default(),
            cursor: None,
            measures: Measures::default(),
            search: None,
            filter: None,
            lights_critical_path: false,
            panel: Panel::default(),
            regions: Regions::default(),
            output: None,
            comparison: compare::Comparison::default(),
            is_live: false,
            notice: None,
            deferred: None,
            pointer: mouse::Pointer::default(),
            background,
        };
        view.reframe();
        view
    }

    pub fn pane(&self) -> &Pane {
        &self.panes[self.active]
    }

    fn pane_mut(&mut self) -> &mut Pane {
        &mut self.panes[self.active]
    }

    pub fn follow_output(&mut self, output: Output) {
        (self.output, self.panel.tab, self.is_live) = (Some(output), Tab::Output, true);
    }

    /// Shows a newer state of the first pane's trace, or another run of it, in the same view.
    pub fn replace(&mut self, document: Arc<Document>, is_live: bool) {
        if matches!(self.second, Some(Second::Predicted(_))) {
            self.hide_second();
        }
        self.comparison.prediction = None;
        self.is_live = is_live;
        self.panes[0].replace(document);
        self.reframe();
    }

    /// Tells the camera where the traces are.
    fn reframe(&mut self) {
        let hull = |part: fn(&Document) -> Interval| {
            self.panes
                .iter()
                .map(|pane| pane.on_screen(part(&pane.document)))
                .reduce(Interval::hull)
                .unwrap_or_default()
        };
        self.camera.reframe(hull(|document| document.extent), hull(|document| document.opening), self.is_live);
    }

    pub fn absorb(&mut self) {
        self.absorb_answers();
        if let Some(action) = self.deferred.take() {
            self.act(action);
            self.absorb_answers();
        }
    }

    /// Must follow every change before it is drawn, or an answer about one trace would be read against another.
    fn absorb_answers(&mut self) {
        self.absorb_patterns();
        self.absorb_comparison();
        self.absorb_explanation();
        self.absorb_summary();
        self.keep_bar_in_current_line();
        self.absorb_sites();
    }

    pub fn act(&mut self, action: Action) {
        self.deferred = None;
        let in_list = self.panel.focus == Focus::List;
        if self.panel.tab == Tab::Tree && self.act_in_tree(action) {
            return;
        }
        match action {
            Action::ZoomIn => self.zoom(Camera::ZOOM_STEP),
            Action::ZoomOut => self.zoom(1.0 / Camera::ZOOM_STEP),
            Action::Pan(way) => self.camera.pan(way.sign() * (self.camera.viewport.columns as i64 / 6).max(1)),
            Action::Fit => self.fit(),
            Action::FitAll => self.camera.fit_all(),
            Action::UndoZoom => self.camera.undo(),
            Action::Follow => self.camera.follow(),
            Action::Row(way) if in_list => self.move_in_list(way.sign()),
            Action::Page(way) if in_list => {
                self.move_in_list(way.sign() * i64::from(self.regions.panel.height.saturating_sub(2).max(1)))
            }
            Action::Row(way) => self.move_rows(way.sign()),
            Action::Page(way) => self.move_rows(way.sign() * self.pane().outline.room.max(1) as i64),
            Action::Step(way) if in_list && self.shows_program() => self.step_by_cost(way),
            Action::Step(way) if in_list && self.panel.tab == Tab::Ranks => {
                self.move_in_ranks(0, way.sign()).into_iter().for_each(|span| self.select(span))
            }
            Action::Step(way) => self.step(way),
            Action::Neighbour(way) => self.neighbour(way),
            Action::MoveCursor(way) => self.move_cursor(way),
            Action::Enter if in_list => self.enter_list_row(),
            Action::JumpAcross | Action::Enter => self.jump_across(),
            Action::LongestBlocked(way) => self.longest_blocked(way),
            Action::Cause | Action::Effect => self.follow_causes(action),
            Action::CriticalPath => self.lights_critical_path = !self.lights_critical_path,
            Action::Predict => self.toggle_prediction(),
            Action::Hit(way) => self.next_hit(way),
            Action::Area => self.toggle_area(),
            Action::Mark => self.toggle_mark(),
            Action::NextMark => self.next_mark(),
            Action::ClearMarks => self.measures.marks.clear(),
            Action::FoldTrack => self.pane_mut().edit_outline(|outline| outline.toggle_nearest_fold()),
            Action::FoldGroup => self.pane_mut().edit_outline(|outline| outline.toggle_group_fold()),
            Action::Pin => self.pane_mut().edit_outline(|outline| outline.toggle_pin()),
            Action::NextTab(way) => self.next_tab(way),
            Action::Tab(position) => self.tabs().get(position).into_iter().for_each(|&tab| self.open_tab(tab)),
            Action::ScrollPanel(way) if self.panel.tab == Tab::Findings => self.panel.scroll_by(way.sign()),
            Action::ScrollPanel(way) => self.move_in_list(way.sign()),
            Action::PanelSize => self.panel.cycle_size(),
            Action::Sort => self.sort_summary(false),
            Action::ReverseSort => self.sort_summary(true),
            Action::Tree => self.open_tree(),
            Action::Align => self.align(),
            Action::JumpToPair => self.jump_to_pair(),
            Action::Escape => self.escape(),
            _ => {}
        }
    }

    /// Undoes one thing, the most recent sort first.
    fn escape(&mut self) {
        if self.panel.focus == Focus::List {
            self.panel.focus = Focus::Timeline;
        } else if self.measures.area.is_some() {
            (self.measures.area, self.measures.anchor) = (None, None);
        } else if self.search.take().is_some() {
        } else if self.cursor.take().is_some() {
            self.pane_mut().select(None);
        } else if self.filter.take().is_none() {
            self.lights_critical_path = false;
            if self.second != Some(Second::Other) {
                self.hide_second();
            }
        }
    }

    fn tell(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice::Done(text.into()));
    }
}
