//! The Tree tab: stacks from the outermost frame in, or from the innermost out, each row with its cost.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

use super::canvas::{Canvas, first_shown, inset};
use super::table::{DrawnRows, Heading, Table};
use crate::timeline::Class;
use crate::trace::{Nanos, percent};
use crate::tui::costs::Measure;
use crate::tui::paths::Origin;
use crate::tui::state::{Scope, TreeRow, TreeRows, View};
use crate::tui::theme::{Role, Theme};

/// On a narrower screen, names get the room of the columns that say least.
const ALL_COLUMNS: u16 = 110;

pub fn style_of(theme: &Theme, origin: Origin) -> Style {
    match origin {
        Origin::User => theme.text(Role::Strong),
        Origin::Library => theme.text(Role::Faint),
        Origin::Module => theme.text(Role::Plain).patch(theme.class_text(Class::Range)),
        Origin::Operator => theme.text(Role::Plain).patch(theme.class_text(Class::Call)),
    }
}

pub fn time_or_blank(time: Nanos) -> String {
    if time == Nanos::ZERO { String::new() } else { time.to_string() }
}

pub fn adding_up(view: &View) -> &'static str {
    if view.is_live { "This is added up when the run ends." } else { "Counting…" }
}

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View) -> DrawnRows {
    let Some(TreeRows { tree, rows, current }) = view.tree_rows() else {
        canvas.text(inset(area), adding_up(view), Role::Faint);
        return Vec::new();
    };
    let (shape, (scope, window), document) = (tree.shape, view.tree_scope(), &view.pane().document);
    let length: Nanos = document.covered(window).map(|part| part.duration()).sum();
    let scope = match scope {
        Scope::Area => "in the area",
        Scope::Selection => "during the selection",
        Scope::InView => "in view",
    };
    if rows.is_empty() {
        canvas.text(inset(area), &format!("No GPU work, calls or named code {scope}."), Role::Faint);
        return Vec::new();
    }
    let is_sorted_by = |measure| {
        shape.measure == measure
            || (shape.measure == Measure::GpuAndIdle && matches!(measure, Measure::Gpu | Measure::Idle))
    };
    let is_wide = area.width >= ALL_COLUMNS;
    let measures =
        [(Measure::Gpu, "GPU"), (Measure::Host, "Host"), (Measure::Blocked, "Blocked"), (Measure::Idle, "GPU idle")];
    let measures: Vec<_> = measures
        .into_iter()
        .filter(|&(measure, _)| is_wide || measure != Measure::Blocked || is_sorted_by(measure))
        .collect();
    let heading = |title: String, least_width, dispensability| Heading { title, least_width, dispensability };
    let mut headings = Vec::new();
    headings.extend(["Ops", "Of GPU"].into_iter().filter(|_| is_wide).map(|title| heading(title.to_owned(), 6, 2)));
    for &(measure, title) in &measures {
        let arrow = if is_sorted_by(measure) { ["▾", "▴"][usize::from(shape.is_reversed)] } else { "" };
        headings.push(heading(format!("{arrow}{title}"), 7, usize::from(arrow.is_empty())));
    }
    let way = if shape.is_bottom_up { "Bottom-up" } else { "Top-down" };
    let whose = if document.processes().len() > 1 { ", all processes" } else { "" };
    headings.push(heading(format!("{way}, {scope} ({length}){whose}"), 0, 0));

    let room = usize::from(area.height) - 1;
    let first = first_shown(current, rows.len(), room);
    let shown = &rows[first..rows.len().min(first + room)];
    // Deep rows would have no room for their names, so the rows in sight move left together.
    let most_indent = usize::from(area.width) / 6;
    let deepest = shown.iter().map(|row| row.depth).max().unwrap_or(0);
    let shift = deepest.saturating_sub(most_indent).min(shown.iter().map(|row| row.depth).min().unwrap_or(0));
    let cells = |&TreeRow { node, depth, is_open }: &TreeRow| {
        let cost = node.tally.cost;
        let share = percent(cost.gpu.share_of(tree.nodes[0].tally.cost.gpu));
        let counts = [cost.operations.to_string(), share].into_iter().filter(|_| is_wide);
        let mut cells: Vec<Span> =
            counts.map(|text| canvas.span(if cost.operations > 0 { &text } else { "" }, Role::Faint)).collect();
        cells.extend(measures.iter().map(|(measure, _)| canvas.span(time_or_blank(measure.of(cost)), Role::Plain)));
        let mark = if node.children.is_empty() { ' ' } else { ['▸', '▾'][usize::from(is_open)] };
        let (title, origin) = tree.name(node).map_or(("(no stack)", Origin::Library), |it| (&it.title, it.origin));
        let text = format!("{:indent$}{mark} {title}", "", indent = depth - shift);
        cells.push(Span::styled(text, style_of(&canvas.theme, origin)));
        cells
    };
    let table = Table { headings, rows: shown.iter().map(cells).collect(), current: current as i64 - first as i64 };
    canvas.scroll_hints(area, first, rows.len().saturating_sub(first + room));
    table.draw(canvas, area, view)
}
