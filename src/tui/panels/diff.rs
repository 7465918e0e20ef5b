//! The Diff tab: what changed between the two timelines.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::canvas::{Canvas, Prose, first_shown, inset};
use super::table::{DrawnRows, Heading, Table};
use crate::analysis::diff::{Row, Subject, Verdict};
use crate::report::diff::Cells;
use crate::tui::state::View;
use crate::tui::theme::Role;

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View) -> DrawnRows {
    let Some((diff, rows)) = view.diff() else {
        canvas.text(inset(area), "Comparing…", Role::Faint);
        return Vec::new();
    };
    let mut prose = Prose::new(canvas, area);
    prose.paragraph(&crate::report::diff::headline(diff), Role::Strong);
    diff.notes.iter().for_each(|note| prose.paragraph(&note.to_string(), Role::Warning));
    let words = Rect { height: prose.lines.len().min(usize::from(area.height) / 2) as u16, ..area };
    canvas.page(words, &prose.lines, 0);
    let area = Rect { y: words.bottom(), height: area.height - words.height, ..area };

    let name = format!("Per {}", diff.basis);
    let headings = [
        ("A", 8, 1),
        ("B", 8, 1),
        ("Change", 9, 4),
        ("Ratio", 6, 2),
        ("Interval", 0, 6),
        ("Verdict", 7, 3),
        ("Count", 0, 7),
        ("Kind", 7, 5),
        (&name, 0, 0),
    ];
    let headings = headings.map(|(title, least_width, dispensability)| Heading {
        title: title.to_owned(),
        least_width,
        dispensability,
    });
    let (current, room) = (view.comparison.row.min(rows.len() - 1), usize::from(area.height) - 1);
    let first = first_shown(current, rows.len(), room);
    canvas.scroll_hints(area, first, rows.len().saturating_sub(first + room));
    let rows = rows.iter().skip(first).take(room).map(|row| cells(canvas, row)).collect();
    Table { headings: headings.into(), rows, current: (current - first) as i64 }.draw(canvas, area, view)
}

fn cells(canvas: &Canvas, row: &Row) -> Vec<Span<'static>> {
    let Cells { count, times: [a, b], delta, ratio, interval } = Cells::of(row);
    let role = match row.change.verdict {
        // More overlap is neither good nor bad by itself, and neither is more time in one stretch.
        _ if matches!(row.subject, Subject::Overlap(_) | Subject::Stretch(_)) => Role::Faint,
        Verdict::Slower => Role::Bad,
        Verdict::Faster => Role::Good,
        _ => Role::Faint,
    };
    let lead = match row.subject {
        Subject::Blocked(_) => "blocked: ",
        Subject::Job | Subject::Stretch(_) => "per run: ",
        _ => "",
    };
    vec![
        canvas.span(a, Role::Plain),
        canvas.span(b, Role::Plain),
        canvas.span(delta, Role::Plain),
        canvas.span(ratio, Role::Plain),
        canvas.span(interval, Role::Faint),
        canvas.span(row.verdict_name(), role),
        canvas.span(count, Role::Faint),
        canvas.span(row.subject.kind_name(), Role::Faint),
        canvas.span(format!("{lead}{}", row.subject.title()), Role::Plain),
    ]
}
