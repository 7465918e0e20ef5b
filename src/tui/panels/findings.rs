//! The Findings tab: a line for each cause, and below them the current one's remedy, places and assumption.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::canvas::{Canvas, Prose, first_shown, inset, row};
use super::table::{DrawnRows, current_row_style};
use super::why::waiting;
use crate::analysis::explain::{Explanation, Finding};
use crate::execution::Evidence;
use crate::report::counted;
use crate::report::explain::{assumption, at_least, basis, headline, remedy, saving_in_words};
use crate::trace::Nanos;
use crate::tui::state::View;
use crate::tui::theme::Role;

pub fn headline_of(canvas: &Canvas, explanation: &Explanation, finding: &Finding) -> Line<'static> {
    let saving = match saving_in_words(explanation, finding) {
        None => canvas.span("no saving predicted", Role::Faint),
        _ if finding.likely_saving() == Some(Nanos::ZERO) => canvas.span("fixing it alone saves nothing", Role::Faint),
        Some((time, share)) => canvas.span(format!("a fix saves {time} ({share}, simulated)"), Role::Good),
    };
    let likely = if finding.evidence == Evidence::Inferred { ", likely" } else { "" };
    let once = if finding.one_off { ", at start-up" } else { "" };
    Line::from(vec![
        canvas.span(format!("{}{likely}{once}: ", finding.cause), Role::Strong),
        saving,
        canvas.span(format!(" · {}, {}", counted(finding.count as u64, "time"), finding.blocked), Role::Faint),
    ])
}

/// Gives the rows of the list, and the scroll that was possible in the text below it.
pub fn draw(canvas: &mut Canvas, area: Rect, view: &View) -> (DrawnRows, usize) {
    let Some(explanation) = view.pane().explanation() else {
        canvas.text(inset(area), waiting(view), Role::Faint);
        return Default::default();
    };
    let findings = &explanation.findings;
    let current = view.panel.finding;
    let list = Rect { height: findings.len().min(usize::from(area.height / 2).max(1)) as u16, ..area };
    let first = first_shown(current, findings.len(), list.height.into());
    let mut drawn = Vec::new();
    for (index, finding) in findings.iter().enumerate().skip(first).take(list.height.into()) {
        let line = inset(row(list, index - first));
        canvas.line(line, &headline_of(canvas, explanation, finding));
        if index == current {
            canvas.buffer.set_style(line, current_row_style(canvas, view));
        }
        drawn.push((line.y, index as i64 - current as i64));
    }
    canvas.scroll_hints(list, first, findings.len().saturating_sub(first + usize::from(list.height)));

    let mut prose = Prose::new(canvas, area);
    prose.lines.extend((area.height > 10).then(Line::default));
    match findings.get(current) {
        Some(finding) => {
            prose.hanging("fix      ", Role::Faint, &remedy(explanation, finding), Role::Plain);
            for (rank, origin) in finding.origins.iter().take(5).enumerate() {
                let times = origin.times().map(|count| counted(count as u64, "time") + ", ").unwrap_or_default();
                let place = format!("{} ({times}{})", origin.location, origin.time);
                prose.hanging(if rank == 0 { "where    " } else { "         " }, Role::Faint, &place, Role::Plain);
            }
            assumption(finding)
                .iter()
                .for_each(|assumes| prose.hanging("assumes  ", Role::Faint, assumes, Role::Plain));
        }
        None => prose.paragraph(&format!("No findings. {}", headline(explanation)), Role::Plain),
    }
    basis(explanation).iter().for_each(|basis| prose.paragraph(basis, Role::Faint));
    if let Some(all @ Nanos(1..)) = explanation.saving_of_all {
        let (at_least, wall) = (at_least(explanation), explanation.wall);
        prose.paragraph(&format!("All fixes together save {at_least}{all} of {wall} (simulated)."), Role::Good);
    }
    explanation
        .caveats
        .iter()
        .for_each(|caveat| prose.hanging("caveat   ", Role::Faint, &caveat.to_string(), Role::Faint));
    let below = Rect { y: list.bottom(), height: area.height - list.height, ..area };
    (drawn, canvas.page(below, &prose.lines, view.panel.scroll))
}
