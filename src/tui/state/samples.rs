//! Moves among the bars of sampled code.

use super::View;
use crate::timeline::{Viewport, mains};
use crate::trace::{Interval, Nanos};
use crate::tui::flame::Bar;
use crate::tui::keys::Way;

impl View {
    /// The bar that is drawn at an instant in the current line, if that shows samples.
    pub(super) fn bar_at(&self, instant: Nanos) -> Option<Bar> {
        let pane = self.pane();
        let (flame, row) = pane.outline.flame_row()?;
        let column = Viewport::fit(pane.in_trace(self.column_at(instant)), 1);
        Some(Bar { flame, row, index: mains(pane.document.flames[flame].lane(row), &column)[0]? })
    }

    /// Folding swaps a thread's rows of samples for others, and the selection moves to one that is drawn.
    pub(super) fn keep_bar_in_current_line(&mut self) {
        let pane = self.pane();
        if pane.sampled.is_some_and(|bar| pane.outline.flame_row() != Some((bar.flame, bar.row))) {
            self.pane_mut().sampled = self.bar_at(self.anchor());
        }
    }

    /// Selects the next bar that way, or with `by_column` the longest of those that start in the same column as that.
    pub(super) fn step_in_samples(&mut self, way: Way, by_column: bool) {
        let pane = self.pane();
        let Some((flame, row)) = pane.outline.flame_row() else { return };
        let from = pane.in_trace(pane.selected_time().unwrap_or(Interval::new(self.anchor(), self.anchor())));
        let lane = pane.document.flames[flame].lane(row);
        let started = |instant: Nanos| lane.starts().partition_point(|&start| start < instant);
        let (ahead, next) = match way {
            Way::Back => (0..started(from.start), started(from.start).wrapping_sub(1)),
            Way::Forward => (started(from.end)..lane.len(), started(from.end)),
        };
        let Some(&start) = lane.starts().get(next) else { return };
        let column = pane.in_trace(self.column_at(start - pane.origin));
        let in_column = ahead.start.max(started(column.start))..ahead.end.min(started(column.end));
        let index = if by_column { lane.longest(in_column) } else { Some(next) };
        if let Some(bar) = index.map(|index| Bar { flame, row, index }) {
            let cursor = self.bring_in(pane.on_screen(pane.document.bar_time(bar)));
            self.set_selection(None, Some(bar), cursor);
        }
    }
}
