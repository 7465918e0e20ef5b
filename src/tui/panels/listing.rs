//! The GPU trace and the API trace, in nvprof's columns, around the selection.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::canvas::{Canvas, inset};
use super::table::{DrawnRows, Heading, Table};
use crate::report::nvprof;
use crate::timeline::{Class, Position};
use crate::trace::SpanRef;
use crate::tui::state::{Tab, View};
use crate::tui::theme::Role;

/// nvprof's columns, the most useful first, each with its usual width.
const BY_USE: [(&str, usize); 9] = [
    ("Start", 8),
    ("Duration", 8),
    ("Stream", 0),
    ("Grid Size", 13),
    ("Size", 8),
    ("Block Size", 10),
    ("Throughput", 0),
    ("SrcMemType", 0),
    ("DstMemType", 0),
];

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View) -> DrawnRows {
    let (pane, lanes) = (view.pane(), view.listed_lanes());
    let (document, listing) = (&pane.document, view.listing(&lanes));
    let Some(current) = view.listed_row(&listing) else {
        canvas.text(inset(area), "Nothing to list.", Role::Faint);
        return Vec::new();
    };
    let room = usize::from(area.height).saturating_sub(2);
    let walk = |step: &dyn Fn(Position) -> Option<SpanRef>, most| {
        std::iter::successors(Some(current), |&span| step(Position::At(span))).skip(1).take(most).collect::<Vec<_>>()
    };
    let after = walk(&|position| listing.after(position), room);
    let before = walk(&|position| listing.before(position), (room / 2).max(room - after.len()));

    let kind = if view.panel.tab == Tab::GpuTrace { nvprof::View::Gpu } else { nvprof::View::Api };
    let format = nvprof::Rows::new(&document.trace, kind, pane.origin);
    let heading = |title: &str| {
        let rank = BY_USE.iter().position(|(known, _)| *known == title);
        Heading {
            title: title.trim_end_matches('*').to_owned(),
            least_width: rank.map_or(0, |rank| BY_USE[rank].1),
            dispensability: rank.unwrap_or(BY_USE.len()),
        }
    };
    let row = |&span: &SpanRef| {
        let mut cells: Vec<Span> =
            format.cells(span).into_iter().map(|text| canvas.span(text.trim(), Role::Plain)).collect();
        let class = document.class(span);
        let note = match class {
            Class::Blocked => " (blocked)",
            Class::Inferred(_) => " (inferred)",
            Class::Bound => " (bound)",
            _ => "",
        };
        cells.pop();
        cells.push(Span::styled(format!("{}{note}", document.caption_of(span)), canvas.theme.class_text(class)));
        cells
    };
    let rows = before.iter().rev().chain([&current]).chain(&after).take(room + 1).map(row).collect();
    Table { headings: format.headers().into_iter().map(heading).collect(), rows, current: before.len() as i64 }
        .draw(canvas, area, view)
}
