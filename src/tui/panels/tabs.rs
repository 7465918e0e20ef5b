//! The bar of tabs, and the open one below it.

use ratatui::layout::Rect;

use super::canvas::{Canvas, inset, keep, row, skip};
use super::{details, diff, findings, listing, program, ranks, source, summary, tree, why};
use crate::tui::state::{Tab, View};
use crate::tui::theme::Role;

/// From this width on, the Why tab has the details beside it.
const TWO_PANELS: u16 = 150;

/// In full, and for ever narrower screens.
fn names(tab: Tab) -> [&'static str; 3] {
    match tab {
        Tab::Why => ["Why"; 3],
        Tab::Details => ["Details"; 3],
        Tab::Findings => ["Findings"; 3],
        Tab::GpuTrace => ["GPU trace", "GPU", "GPU"],
        Tab::ApiTrace => ["API trace", "API", "API"],
        Tab::Summary => ["Summary", "Summary", "Sum"],
        Tab::Tree => ["Tree"; 3],
        Tab::Source => ["Source"; 3],
        Tab::Diff => ["Diff"; 3],
        Tab::Ranks => ["Ranks"; 3],
        Tab::Output => ["Output"; 3],
    }
}

pub fn draw(canvas: &mut Canvas, view: &mut View) {
    draw_bar(canvas, view);
    let area = view.regions.panel;
    view.panel.drawn_rows.clear();
    if area.is_empty() {
        return;
    }
    let scroll = view.panel.scroll;
    match view.panel.tab {
        Tab::Why if area.width >= TWO_PANELS => {
            let (left, right) = (keep(area, usize::from(area.width) / 2), skip(area, usize::from(area.width) / 2));
            canvas.fill(keep(right, 1), '│', canvas.theme.text(Role::Rule));
            view.panel.scroll =
                why::draw(canvas, left, view, scroll).max(details::draw(canvas, skip(right, 1), view, scroll));
        }
        Tab::Why => view.panel.scroll = why::draw(canvas, area, view, scroll),
        Tab::Details => view.panel.scroll = details::draw(canvas, area, view, scroll),
        Tab::Findings => (view.panel.drawn_rows, view.panel.scroll) = findings::draw(canvas, area, view),
        Tab::GpuTrace | Tab::ApiTrace => view.panel.drawn_rows = listing::draw(canvas, area, view),
        Tab::Summary => view.panel.drawn_rows = summary::draw(canvas, area, view),
        Tab::Tree => view.panel.drawn_rows = tree::draw(canvas, area, view),
        Tab::Source if view.shows_program() => view.panel.drawn_rows = program::draw(canvas, area, view),
        Tab::Source => view.panel.drawn_rows = source::draw(canvas, area, view),
        Tab::Diff => view.panel.drawn_rows = diff::draw(canvas, area, view),
        Tab::Ranks => view.panel.drawn_rows = ranks::draw(canvas, area, view),
        Tab::Output => view.panel.scroll = draw_output(canvas, area, view),
    }
}

fn draw_bar(canvas: &mut Canvas, view: &mut View) {
    let (area, tabs) = (view.regions.tabs, view.tabs());
    canvas.fill(area, '─', canvas.theme.text(Role::Rule));
    let fits =
        |form: usize| tabs.iter().map(|&tab| names(tab)[form].len() + 4).sum::<usize>() < usize::from(area.width);
    let (form, mut rest) = ((0..3).find(|&form| fits(form)), skip(area, 1));
    view.panel.drawn_tabs.clear();
    for (number, &tab) in (1..).zip(&tabs) {
        let (start, is_open) = (rest, tab == view.panel.tab);
        let name = form.or(is_open.then_some(1)).map(|form| format!("{} ", names(tab)[form])).unwrap_or_default();
        rest = canvas.text(rest, &format!(" {number} "), Role::Key);
        rest = canvas.text(rest, &name, Role::Plain);
        if is_open {
            canvas.buffer.set_style(keep(start, usize::from(rest.x - start.x)), canvas.theme.focus().bold());
        }
        view.panel.drawn_tabs.push((start.x..rest.x, tab));
    }
}

/// Follows the newest lines until it is scrolled back. Gives the scroll that was possible.
fn draw_output(canvas: &mut Canvas, area: Rect, view: &View) -> usize {
    let Some(output) = &view.output else { return 0 };
    let above = output.line_count().saturating_sub(area.height.into());
    let back = view.panel.scroll.min(above);
    for (index, line) in output.lines(above - back, area.height.into()).iter().enumerate() {
        canvas.text(inset(row(area, index)), line, Role::Plain);
    }
    canvas.scroll_hints(area, above - back, back);
    back
}
