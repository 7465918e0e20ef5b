//! The Ranks tab: ranks by steps, each cell as high as the share of the step for which all others waited for that rank.

use ratatui::layout::Rect;

use super::canvas::{Canvas, first_shown, inset, keep, level, row, skip};
use super::table::{DrawnRows, current_row_style};
use super::why::waiting;
use crate::report::explain::{rank_name, step_name};
use crate::trace::percent;
use crate::tui::state::View;
use crate::tui::theme::Role;

const NAME_WIDTH: usize = 11;
const WIDEST_CELL: usize = 4;

pub fn draw(canvas: &mut Canvas, area: Rect, view: &mut View) -> DrawnRows {
    let (area, ranks) = (inset(area), view.ranks());
    let Some(explanation) = view.pane().explanation().filter(|_| !ranks.is_empty()) else {
        let why =
            if view.pane().explanation().is_some() { "No collective was matched across ranks." } else { waiting(view) };
        canvas.text(area, why, Role::Faint);
        return Vec::new();
    };
    let (cell, room) = (&view.panel.cell, usize::from(area.width).saturating_sub(NAME_WIDTH));
    let (current, steps) = (cell.rank.min(ranks.len() - 1), ranks.iter().map(|it| it.steps.len()).max().unwrap_or(1));
    let width = (room / steps.max(1)).clamp(1, WIDEST_CELL);
    let first_step = first_shown(cell.step, steps, room / width);
    let list = Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area };
    let (first, mut drawn) = (first_shown(current, ranks.len(), list.height.into()), Vec::new());
    for (index, rank) in ranks.iter().enumerate().skip(first).take(list.height.into()) {
        let line = row(list, index - first);
        canvas.text(keep(line, NAME_WIDTH - 1), &rank_name(explanation, rank.process), Role::Plain);
        for (step, own) in rank.steps.iter().enumerate().skip(first_step).take(room / width) {
            let place = keep(skip(line, NAME_WIDTH + (step - first_step) * width), width.saturating_sub(1).max(1));
            let (glyph, role) = match own.kept_waiting.share_of(own.length) {
                ..0.01 => ('·', Role::Faint),
                share @ ..0.1 => (level(share), Role::Warning),
                share => (level(share), Role::Bad),
            };
            canvas.fill(place, glyph, canvas.theme.text(role));
            if (index, step) == (current, cell.step) {
                canvas.buffer.set_style(place, current_row_style(canvas, view));
            }
        }
        drawn.push((line.y, index as i64 - current as i64));
    }
    canvas.scroll_hints(list, first, ranks.len().saturating_sub(first + usize::from(list.height)));
    if let Some(own) = ranks[current].steps.get(cell.step) {
        let step = explanation.steps_of(ranks[current].process).get(cell.step);
        let step = step.map_or_else(|| "the run".to_owned(), |step| step_name(&view.pane().document.trace, step));
        let (name, share) = (rank_name(explanation, ranks[current].process), own.kept_waiting.share_of(own.length));
        let text = format!("{name}, {step}: last by {} ({}), waited {}", own.kept_waiting, percent(share), own.waited);
        canvas.text(row(area, 0), &text, Role::Strong);
    }
    view.panel.cell.drawn = (area.x + NAME_WIDTH as u16, first_step, width);
    drawn
}
