//! The bottom line: a prompt, a notice, or the keys that are of most use now.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use super::canvas::{Canvas, inset, skip};
use crate::report::{counted, cut};
use crate::trace::printable;
use crate::tui::App;
use crate::tui::keys::Way::{Back, Forward};
use crate::tui::keys::{Action, key_of};
use crate::tui::prompt::{Prompt, Purpose};
use crate::tui::state::{Focus, Notice, Second, Tab, View};
use crate::tui::theme::Role;

type Hint = (&'static [Action], &'static str);

const ROWS: &[Action] = &[Action::Row(Back), Action::Row(Forward)];
const SIDEWAYS: &[Action] = &[Action::Step(Back), Action::Step(Forward)];

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App) {
    let status = app.view.as_ref().map(|view| status(canvas, view, app.prompt.is_some())).unwrap_or_default();
    let area = canvas.line_at_right(inset(area), &status);
    match (&app.prompt, &app.notice) {
        (Some(prompt), _) => draw_prompt(canvas, area, prompt),
        (_, Some(Notice::Done(text))) => drop(canvas.text(area, text, Role::Plain)),
        (_, Some(Notice::Problem(text))) => drop(canvas.text(area, text, Role::Bad)),
        _ if app.view.as_ref().is_some_and(|view| view.deferred.is_some() || view.comparison.prediction.is_some()) => {
            canvas.text(area, "Working it out…", Role::Warning);
        }
        _ => draw_hints(canvas, area, app),
    }
}

fn status(canvas: &Canvas, view: &View, is_typing: bool) -> Line<'static> {
    let mut parts = Vec::new();
    if let Some(search) = &view.search {
        let count = match (view.hits(), view.pane().selected) {
            (None, _) => "counting…".to_owned(),
            (Some(hits), Some(span)) if hits.contains(span) => {
                format!("{} of {}", hits.rank(view.position()) + 1, hits.count())
            }
            (Some(hits), _) => counted(hits.count() as u64, "hit"),
        };
        parts.push(if is_typing { count } else { format!("/{} {count}", cut(search, 16)) });
    }
    parts.extend(view.filter.as_ref().map(|filter| format!("&{}", cut(filter, 16))));
    parts.extend(view.lights_critical_path.then(|| "critical path".to_owned()));
    parts.iter().map(|part| canvas.span(format!("  {part}"), Role::Warning)).collect()
}

fn draw_prompt(canvas: &mut Canvas, area: Rect, prompt: &Prompt) {
    let (title, advice) = match prompt.purpose {
        Purpose::Search => ("Search: ", "a regex"),
        Purpose::Filter => ("Filter: ", "a regex; empty shows all"),
        Purpose::GoTo => ("Go to: ", "a time, such as 1.5 ms"),
        Purpose::Parameter => ("Set: ", "Tab: next parameter  Ctrl-W: erase the value"),
        Purpose::Export => ("Export to: ", "Tab: next format"),
    };
    let rest = canvas.text(area, title, Role::Key);
    let text = printable(&prompt.text);
    let excess = (text.chars().count() + 1).saturating_sub(rest.width.into());
    let rest = canvas.text(rest, &text.chars().skip(excess).collect::<String>(), Role::Plain);
    let rest = canvas.write(rest, " ", Style::new().reversed());
    canvas.text(skip(rest, 2), advice, Role::Faint);
}

fn hints(app: &App) -> Vec<Hint> {
    let view = match &app.view {
        _ if app.help.is_some() => return vec![(ROWS, "scroll"), (&[Action::Escape], "close")],
        None if app.experiment.is_none() => return vec![(ROWS, "choose"), (&[Action::Enter], "run")],
        None => return vec![(&[Action::Escape], "cancel")],
        Some(view) => view,
    };
    let experiment = app.experiment.as_ref();
    let reruns = experiment.is_some_and(|experiment| experiment.is_scenario);
    let (in_list, has_selection) = (view.panel.focus == Focus::List, view.pane().selected.is_some());
    let in_tree = in_list && view.panel.tab == Tab::Tree;
    let has_parameters = view.pane().document.trace.run.as_ref().is_some_and(|run| !run.parameters.is_empty());
    let candidates: [(bool, Hint); 28] = [
        (view.measures.anchor.is_some(), (&[Action::Area], "end the area")),
        (view.measures.area.is_some(), (&[Action::Mark], "mark")),
        (view.search.is_some(), (&[Action::Hit(Forward), Action::Hit(Back)], "hits")),
        (in_list, (ROWS, "row")),
        (in_list && view.panel.tab == Tab::Ranks, (SIDEWAYS, "step")),
        (in_tree, (SIDEWAYS, "fold")),
        (in_tree, (&[Action::Tree], "turn over")),
        (in_tree, (&[Action::FoldGroup], "libraries")),
        (in_list && view.shows_program(), (SIDEWAYS, "by cost")),
        (in_list && view.shows_program(), (&[Action::Edit], "edit")),
        (in_list, (&[Action::Enter], "show")),
        (in_tree || (in_list && view.panel.tab == Tab::Summary), (&[Action::Sort], "sort")),
        (in_list && view.panel.tab == Tab::Findings, (&[Action::Predict], "if fixed")),
        (in_list, (&[Action::Escape], "timeline")),
        (view.second.is_some() && has_selection, (&[Action::Align], "align")),
        (view.second.is_some() && has_selection, (&[Action::JumpToPair], "pair")),
        (true, (&[Action::ZoomIn, Action::ZoomOut], "zoom")),
        (true, (&[Action::Pan(Back), Action::Pan(Forward)], "pan")),
        (
            !has_selection && !in_list,
            (&[Action::Step(Back), Action::Step(Forward), Action::Row(Back), Action::Row(Forward)], "select"),
        ),
        (has_selection, (&[Action::Cause, Action::Effect], "cause/effect")),
        (has_selection, (&[Action::JumpAcross], "call/GPU")),
        (has_selection || view.measures.area.is_some(), (&[Action::Fit], "fit")),
        (true, (&[Action::LongestBlocked(Forward)], "longest block")),
        (experiment.is_some_and(|it| it.before_that.is_some()), (&[Action::CompareWithLast], "compare")),
        (true, (&[Action::Search], "search")),
        (view.second != Some(Second::Other), (&[Action::Predict], "if fixed")),
        (reruns, (&[Action::Rerun], "rerun")),
        (reruns && has_parameters, (&[Action::SetParameter], "parameter")),
    ];
    let mut hints: Vec<Hint> = Vec::new();
    for (applies, hint) in candidates {
        hints.extend(Some(hint).filter(|hint| applies && !hints.contains(hint)));
    }
    hints
}

fn draw_hints(canvas: &mut Canvas, area: Rect, app: &App) {
    let line = |canvas: &Canvas, (actions, does): Hint| {
        let keys: String = actions.iter().map(|&action| key_of(action)).collect();
        Line::from(vec![canvas.span(keys, Role::Key), canvas.span(format!(" {does}  "), Role::Faint)])
    };
    let quit = if app.gallery.is_some() && app.experiment.is_some() { "back" } else { "quit" };
    let always: Line = [(&[Action::Help][..], "help"), (&[Action::Quit], quit)]
        .into_iter()
        .flat_map(|hint| line(canvas, hint))
        .collect();
    let mut always = if app.help.is_some() { Line::default() } else { always };
    let mut rest = area;
    for hint in hints(app) {
        let hint = line(canvas, hint);
        if hint.width() + always.width() <= usize::from(rest.width) + 2 {
            rest = canvas.line(rest, &hint);
        }
    }
    // The last hint's margin needs no room.
    always.spans.last_mut().into_iter().for_each(|last| last.content = last.content.trim_end().to_owned().into());
    canvas.line(rest, &always);
}
