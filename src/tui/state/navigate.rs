//! Named moves of the selection and the camera.

use super::{Focus, View};
use crate::timeline::{LaneRef, Viewport};
use crate::trace::{Interval, Nanos, SpanRef};
use crate::tui::flame::Bar;
use crate::tui::keys::Way;

impl View {
    /// The cursor, or the middle of the screen when the cursor is off it.
    pub(super) fn anchor(&self) -> Nanos {
        let window = self.camera.viewport.window();
        self.cursor.filter(|&cursor| window.contains(cursor)).unwrap_or(window.start + window.duration() / 2)
    }

    /// The whole column in which an instant lies, on screen or not.
    pub fn column_at(&self, instant: Nanos) -> Interval {
        let viewport = &self.camera.viewport;
        viewport.panned((instant - viewport.start).0.div_euclid(viewport.cell.0)).time_of(0)
    }

    pub(super) fn zoom(&mut self, factor: f64) {
        self.camera.zoom(factor, self.anchor());
    }

    pub(super) fn fit(&mut self) {
        match self.measures.area.or(self.pane().selected_time()) {
            Some(time) => self.camera.frame(time, 0.8),
            None => self.camera.fit_all(),
        }
    }

    pub fn go_to(&mut self, instant: Nanos) {
        if instant > self.camera.bounds.end {
            return self.tell(format!("The trace ends at {}.", self.camera.bounds.end));
        }
        self.camera.bring_in(Interval::new(instant, instant));
        self.point_at(instant, 0);
    }

    /// Selects a span and pans to it if it is out of sight.
    pub(super) fn select(&mut self, span: SpanRef) {
        self.pane_mut().reveal(span);
        let cursor = self.bring_in(self.pane().time_of(span));
        self.set_selection(Some(span), None, cursor);
    }

    /// Gives the middle of the part that is then in sight.
    pub(super) fn bring_in(&mut self, time: Interval) -> Nanos {
        self.camera.bring_in(time);
        let visible = time.intersection(self.camera.viewport.window()).unwrap_or(time);
        visible.start + visible.duration() / 2
    }

    /// Selects a span and zooms so that it and its surroundings can be read.
    pub(super) fn show(&mut self, span: SpanRef) {
        let (time, viewport) = (self.pane().time_of(span), self.camera.viewport);
        if !viewport.window().encloses(time) || viewport.columns_of(time).len() < viewport.columns / 8 {
            self.camera.frame(time, 0.5);
        }
        self.select(span);
    }

    /// Selects a span, keeping the near end of the one before it in sight.
    pub(super) fn jump_to(&mut self, span: SpanRef) {
        let time = self.pane().time_of(span);
        if let Some(from) =
            self.pane().selected.map(|from| self.pane().time_of(from)).filter(|_| !self.camera.shows(time))
        {
            let nearest = time.start.clamp(from.start, from.end);
            let both = time.hull(Interval::new(nearest, nearest));
            let share = both.duration().share_of(self.camera.viewport.window().duration());
            self.camera.frame(both, share.clamp(f64::MIN_POSITIVE, 0.7));
        }
        self.select(span);
    }

    pub(super) fn set_selection(&mut self, span: Option<SpanRef>, sampled: Option<Bar>, cursor: Nanos) {
        self.cursor = Some(cursor);
        self.pane_mut().select(span);
        self.pane_mut().sampled = sampled;
        self.grow_area();
        self.panel.scroll = 0;
        if let Some(line) = span.and_then(|span| self.pane().document.line_of(span)) {
            self.panel.source_line = line;
        }
    }

    /// Puts the cursor at an instant, and selects the current line's span there or within `reach` columns.
    pub(super) fn point_at(&mut self, instant: Nanos, reach: i64) {
        let (pane, cell) = (self.pane(), self.camera.viewport.cell);
        let column = pane.in_trace(self.column_at(instant));
        let found = pane.outline.lane().and_then(|at| {
            let lane = at.get(&pane.document.trace);
            let around = |reach: i64| {
                lane.longest(lane.touching(Interval::new(column.start - cell * reach, column.end + cell * reach)))
            };
            let own = pane.document.cells(at, &Viewport::fit(column, 1))[0].main.map(|(index, _)| index);
            own.or_else(|| (1..=reach).find_map(around)).map(|index| at.span(index))
        });
        self.set_selection(found, self.bar_at(instant), instant);
    }

    pub(super) fn move_rows(&mut self, by: i64) {
        let (outline, is_first_move) = (&self.pane().outline, self.cursor.is_none());
        let (current, last) = (outline.current, outline.lines.len().saturating_sub(1));
        let (pane, line) = match (by, self.active) {
            _ if is_first_move => (self.active, current),
            (..=-1, 1) if current == 0 => (0, self.panes[0].outline.lines.len().saturating_sub(1)),
            (1.., 0) if current == last && self.panes.len() > 1 => (1, 0),
            _ => (self.active, current.saturating_add_signed(by as isize).min(last)),
        };
        self.activate(pane);
        self.pane_mut().outline.current = line;
        self.pane_mut().outline.scroll_to_current();
        self.point_at(self.anchor(), self.camera.viewport.columns as i64 / 2);
    }

    pub(super) fn activate(&mut self, pane: usize) {
        if pane != self.active {
            self.pane_mut().select(None);
            self.active = pane;
        }
    }

    pub(super) fn move_cursor(&mut self, way: Way) {
        if self.camera.viewport.column_of(self.anchor() + self.camera.viewport.cell * way.sign()).is_none() {
            self.camera.pan(way.sign());
        }
        let window = self.camera.viewport.window();
        self.point_at(
            (self.anchor() + self.camera.viewport.cell * way.sign()).clamp(window.start, window.end - Nanos(1)),
            0,
        );
    }

    /// The current line's span just after or before the selection, or else the cursor.
    fn beside(&self, way: Way) -> Option<SpanRef> {
        let pane = self.pane();
        let at = pane.outline.lane()?;
        let lane = at.get(&pane.document.trace);
        let (before, after) = match pane.selected.filter(|&span| LaneRef::of(span) == at) {
            Some(span) => (span.index as usize, span.index as usize + 1),
            None => {
                let started = lane.starts().partition_point(|&start| start < self.anchor() + pane.origin);
                (started, started)
            }
        };
        let index =
            if way == Way::Back { before.checked_sub(1)? } else { Some(after).filter(|&after| after < lane.len())? };
        Some(at.span(index))
    }

    pub(super) fn neighbour(&mut self, way: Way) {
        match self.beside(way) {
            _ if self.pane().outline.flame_row().is_some() => self.step_in_samples(way, false),
            Some(span) => self.select(span),
            None if self.pane().selected.is_none() => self.move_rows(0),
            None => {}
        }
    }

    /// Passes over spans that share the selection's column, and takes the longest of the next column that has any.
    pub(super) fn step(&mut self, way: Way) {
        let pane = self.pane();
        if pane.outline.flame_row().is_some() {
            return self.step_in_samples(way, true);
        }
        let Some(at) = pane.outline.lane() else { return self.move_cursor(way) };
        let Some(from) = pane.selected.filter(|&span| LaneRef::of(span) == at) else { return self.neighbour(way) };
        let lane = at.get(&pane.document.trace);
        let starting_with = |index: usize| {
            let column = pane.in_trace(self.column_at(lane.starts()[index] - pane.origin));
            lane.starts().partition_point(|&start| start < column.start)
                ..lane.starts().partition_point(|&start| start < column.end)
        };
        let own = starting_with(from.index as usize);
        let next =
            if way == Way::Back { own.start.checked_sub(1) } else { Some(own.end).filter(|&next| next < lane.len()) };
        match next.and_then(|next| lane.longest(starting_with(next))) {
            Some(index) => self.select(at.span(index)),
            None => self.neighbour(way),
        }
    }

    pub(super) fn jump_across(&mut self) {
        self.panel.focus = Focus::Timeline;
        match (self.pane().selected, self.pane().linked.first()) {
            (_, Some(&other)) => self.jump_to(other),
            (Some(_), None) => {
                self.tell("Nothing on the other side belongs to this span. [ goes to what it waited for.")
            }
            (None, None) => self.move_rows(0),
        }
    }
}
