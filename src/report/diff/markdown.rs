//! A comparison in GitHub's Markdown, for a job's summary or a comment.

use std::io::{self, Write};

use super::{Cells, Diff, LETTERS, Section, gate_lead, titles};
use crate::analysis::diff::{Row, Subject, Verdict};
use crate::report::cut;
use crate::trace::printable;

const LONGEST_NAME: usize = 200;

pub fn write(diff: Diff, out: &mut dyn Write) -> io::Result<()> {
    let comparison = diff.comparison;
    writeln!(out, "{}\n", text(&super::headline(comparison)))?;
    if let Some(decision) = diff.decision {
        writeln!(out, "**{}** {}.\n", gate_lead(decision), text(&decision.reason.to_string()))?;
    }
    for (index, (letter, side)) in LETTERS.into_iter().zip(&comparison.sides).enumerate() {
        writeln!(out, "- **{letter}**: {} · {}", text(&side.title), text(&diff.about(index)))?;
    }
    diff.leading_tables().try_for_each(|(title, rows)| write_table(out, &title, &rows))?;
    let sections = diff.sections();
    for Section { title, rows, rest } in &sections {
        write_table(out, title, rows)?;
        rest.iter().try_for_each(|rest| writeln!(out, "\n{rest}."))?;
    }
    let notes = diff.notes(&sections);
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.into_iter().try_for_each(|note| writeln!(out, "- {}", text(&note)))
}

fn write_table(out: &mut dyn Write, title: &str, rows: &[&Row]) -> io::Result<()> {
    writeln!(out, "\n| {} | Count | A | B | Change | B / A | 95% interval | Verdict |", text(title))?;
    writeln!(out, "|:--|--:|--:|--:|--:|--:|--:|:--|")?;
    for (row, name) in rows.iter().zip(titles(rows)) {
        let Cells { count, times: [a, b], delta, ratio, interval } = Cells::of(row);
        let cells = [cut(&name, LONGEST_NAME), count, a, b, delta, ratio, interval].map(|cell| text(&cell));
        let is_quiet = matches!(row.subject, Subject::Stretch(_))
            || matches!(row.change.verdict, Verdict::Same | Verdict::Inconclusive);
        let strong = if is_quiet { "" } else { "**" };
        writeln!(out, "| {} | {strong}{}{strong} |", cells.join(" | "), row.verdict_name())?;
    }
    Ok(())
}

/// Text that stays text: no emphasis, link, image, HTML, formula or end of a cell.
fn text(raw: &str) -> String {
    let mut escaped = String::with_capacity(raw.len());
    let raw = printable(raw);
    for (at, character) in raw.char_indices() {
        if "\\`*_[]<>|~&$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
        // Forges find mentions, issue numbers, emoji and addresses after escapes are gone. A word joiner hides them.
        let (before, after) = raw.split_at(at);
        let starts_word = after[character.len_utf8()..].starts_with(|next: char| !next.is_whitespace() && next != ':');
        let is_sign = "@#".contains(character) || (character == ':' && !before.ends_with(':'));
        if starts_word && (is_sign || (character == 'w' && after.starts_with("w.") && before.ends_with("ww"))) {
            escaped.push_str("&#8288;");
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn names_stay_text() {
        assert_eq!(text("ns::add<float*>|[x](y)\n`"), "ns::add\\<float\\*\\>\\|\\[x\\](y) \\`");
        assert_eq!(text("@all #12 http://a www.b"), "@&#8288;all #&#8288;12 http:&#8288;//a www&#8288;.b");
    }
}
