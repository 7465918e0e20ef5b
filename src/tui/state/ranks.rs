//! Moving in the Ranks tab. Its current cell is a rank and a step, and selects that step's weightiest collective.

use super::View;
use super::lists::moved;
use crate::analysis::explain::RankSteps;
use crate::trace::SpanRef;

#[derive(Debug, Default)]
pub struct RankCell {
    pub rank: usize,
    pub step: usize,
    /// As last drawn: the screen column of the first step in sight, that step, and the width of each.
    pub drawn: (u16, usize, usize),
}

impl RankCell {
    pub(super) fn point_at(&mut self, x: u16) {
        let (left, first, width) = self.drawn;
        self.step = x.checked_sub(left).map_or(self.step, |x| first + usize::from(x) / width.max(1));
    }
}

impl View {
    pub fn ranks(&self) -> &[RankSteps] {
        self.pane().explanation().map_or(&[], |explanation| &explanation.communication.ranks)
    }

    pub(super) fn move_in_ranks(&mut self, ranks: i64, steps: i64) -> Option<SpanRef> {
        let rank = moved(self.panel.cell.rank, ranks, self.ranks().len());
        let own = &self.ranks().get(rank)?.steps;
        let step = moved(self.panel.cell.step, steps, own.len());
        let kernel = own.get(step).and_then(|cell| cell.kernel);
        (self.panel.cell.rank, self.panel.cell.step) = (rank, step);
        kernel.map(|(_, span)| self.pane().document.trace.locate(span))
    }
}
