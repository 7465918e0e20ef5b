//! The Summary tab: a row for each name, with a histogram of its durations.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::canvas::{Canvas, first_shown, inset, low_level};
use super::table::{DrawnRows, Heading, Table};
use crate::timeline::Class;
use crate::trace::{Kind, Nanos, percent, printable};
use crate::tui::state::{BINS, Column, Entry, View};
use crate::tui::theme::Role;

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View) -> DrawnRows {
    let Some((entries, current)) = view.summary() else {
        canvas.text(inset(area), "Counting…", Role::Faint);
        return Vec::new();
    };
    let name = view.measures.area.map_or("Name".to_owned(), |area| format!("Name (in {})", area.duration()));
    let (sorted_by, is_reversed) = view.panel.order;
    let heading = |(title, column, least_width, dispensability): (&str, Option<Column>, usize, usize)| {
        let arrow = if (sorted_by == Column::Name) == is_reversed { "▾" } else { "▴" };
        let is_sorted = column == Some(sorted_by);
        Heading {
            title: format!("{}{title}", if is_sorted { arrow } else { "" }),
            least_width,
            dispensability: if is_sorted { 0 } else { dispensability },
        }
    };
    let headings = [
        ("Type", None, 4, 5),
        ("Share", None, 0, 4),
        ("Time", Some(Column::Time), 7, 1),
        ("Count", Some(Column::Count), 6, 2),
        ("Mean", Some(Column::Mean), 7, 3),
        ("Min", Some(Column::Min), 7, 7),
        ("Histogram", None, BINS, 2),
        ("Max", Some(Column::Max), 7, 6),
        (&name, Some(Column::Name), 0, 0),
    ];
    let room = usize::from(area.height) - 1;
    let first = first_shown(current.unwrap_or(0), entries.len(), room);
    let rows = entries.iter().skip(first).take(room).map(|entry| cells(canvas, view, entry)).collect();
    canvas.scroll_hints(area, first, entries.len().saturating_sub(first + room));
    let current = current.map_or(-1, |current| (current - first) as i64);
    Table { headings: headings.map(heading).into(), rows, current }.draw(canvas, area, view)
}

fn cells(canvas: &Canvas, view: &View, entry: &Entry) -> Vec<Span<'static>> {
    let (document, durations) = (&view.pane().document, entry.durations);
    let labels = &document.trace.labels;
    let style = canvas.theme.class_text(Class::of(labels.get(entry.label)));
    let tallest = entry.histogram.into_iter().max().unwrap_or(0);
    let sort = match entry.kind {
        Kind::Call => "API",
        kind if kind.is_gpu_operation() => "GPU",
        _ => "host",
    };
    let bins = entry.histogram.iter().filter(|_| durations.min < durations.max);
    // Ranges, frames and operators nest, so their times are no shares of a whole.
    let is_part = entry.kind.is_gpu_operation() || matches!(entry.kind, Kind::Call | Kind::HostWork);
    let time = |time: Nanos| format!("{}{time}", entry.certainty.sign());
    vec![
        canvas.span(sort, Role::Faint),
        canvas.span(if is_part { percent(entry.share) } else { String::new() }, Role::Plain),
        canvas.span(time(durations.total), Role::Plain),
        canvas.span(durations.count.to_string(), Role::Plain),
        canvas.span(time(durations.mean()), Role::Plain),
        canvas.span(time(durations.min), Role::Faint),
        Span::styled(bins.map(|&count| low_level(count as f64 / tallest as f64)).collect::<String>(), style),
        canvas.span(time(durations.max), Role::Faint),
        Span::styled(printable(&entry.title).into_owned(), style),
    ]
}
