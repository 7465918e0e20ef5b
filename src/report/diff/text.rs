//! A comparison for a terminal or a log.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Cells, Diff, LETTERS, Section, gate_lead, titles};
use crate::analysis::diff::{Row, Ruling, Subject, Verdict};
use crate::report::text::Sheet;
use crate::report::text::names::told_apart;
use crate::report::{Ink, Page, fit};

/// From this width on, every row has its change and its interval.
const WIDE: usize = 110;
const VERDICT_WIDTH: usize = "  inconclusive".len();

pub fn write(diff: Diff, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let (comparison, mut sheet) = (diff.comparison, Sheet { page, out });
    sheet.paragraph((Ink::Plain, ""), Ink::Strong, &super::headline(comparison))?;
    sheet.line(&[])?;
    for (index, (letter, side)) in LETTERS.into_iter().zip(&comparison.sides).enumerate() {
        sheet.paragraph((Ink::Strong, &format!("{letter}  ")), Ink::Plain, &side.title)?;
        sheet.paragraph((Ink::Plain, "   "), Ink::Faint, &diff.about(index))?;
    }

    for (title, rows) in diff.leading_tables() {
        write_table(&mut sheet, &title, &rows)?;
    }
    let sections = diff.sections();
    for Section { title, rows, rest } in &sections {
        write_table(&mut sheet, title, rows)?;
        rest.iter().try_for_each(|rest| sheet.paragraph((Ink::Plain, "  "), Ink::Faint, rest))?;
    }

    let notes = diff.notes(&sections);
    if !notes.is_empty() {
        sheet.section("Notes", None)?;
    }
    notes.into_iter().try_for_each(|note| sheet.item(Ink::Yellow, "·", &note))?;
    if let Some(decision) = diff.decision {
        let ink = match decision.ruling {
            Ruling::Passed => Ink::Green,
            Ruling::Failed => Ink::Red,
            Ruling::Undecided => Ink::Yellow,
        };
        sheet.line(&[])?;
        sheet.paragraph((Ink::Plain, ""), ink, &format!("{} {}.", gate_lead(decision), decision.reason))?;
    }
    Ok(())
}

fn write_table(sheet: &mut Sheet, title: &str, rows: &[&Row]) -> io::Result<()> {
    let is_wide = sheet.page.width >= WIDE;
    let cells: Vec<Cells> = rows.iter().map(|row| Cells::of(row)).collect();
    let has_counts = rows.iter().any(|row| row.counts.is_some());
    let count_head = if has_counts { "count" } else { "" };
    let count_width = cells.iter().map(|cells| cells.count.width()).fold(count_head.len(), usize::max) + 1;
    let figures = |[count, a, b, delta, ratio, interval]: [&str; 6]| match is_wide {
        true => format!("{count:>count_width$}{a:>9}{b:>9}{delta:>10}{ratio:>8}{interval:>14}"),
        false => format!("{count:>count_width$}{a:>9}{b:>9}{ratio:>8}"),
    };
    let heads = figures([count_head, "A", "B", "change", "B / A", "95% interval"]);
    let name_width = sheet.page.width.saturating_sub(2 + heads.width() + VERDICT_WIDTH);
    sheet.line(&[])?;
    sheet.line(&[(Ink::Strong, &fit(title, name_width + 2)), (Ink::Faint, &heads)])?;
    let names = titles(rows);
    for (at, (row, Cells { count, times: [a, b], delta, ratio, interval })) in rows.iter().zip(&cells).enumerate() {
        // Only names that are in view together need telling apart.
        let in_view = &names[at.saturating_sub(16)..names.len().min(at + 16)];
        sheet.line(&[
            (Ink::Plain, "  "),
            (Ink::Plain, &fit(&told_apart(&names[at], in_view, name_width), name_width)),
            (Ink::Plain, &figures([count, a, b, delta, ratio, interval])),
            (Ink::Plain, "  "),
            (verdict_ink(row), row.verdict_name()),
        ])?;
        if !is_wide && !interval.is_empty() && matches!(row.subject, Subject::Wall | Subject::Period | Subject::Job) {
            let (text, width) = (format!("95% interval {interval}"), sheet.page.width - VERDICT_WIDTH);
            sheet.line(&[(Ink::Faint, &format!("{text:>width$}"))])?;
        }
    }
    Ok(())
}

fn verdict_ink(row: &Row) -> Ink {
    match (&row.subject, row.change.verdict) {
        (Subject::Stretch(_), _) | (_, Verdict::Same | Verdict::Inconclusive) => Ink::Faint,
        (Subject::Overlap(_), _) => Ink::Plain,
        (_, Verdict::Slower) => Ink::Red,
        (_, Verdict::Faster) => Ink::Green,
        (_, Verdict::Added | Verdict::Removed) => Ink::Yellow,
    }
}
