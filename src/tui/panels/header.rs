//! The top line: what this is, where its numbers come from, and the two that matter most.

use ratatui::layout::Rect;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, inset};
use super::loading::progress_text;
use crate::analysis::overlap::Host;
use crate::report::{counted, cut};
use crate::trace::{Nanos, Source, Verdict, percent};
use crate::tui::App;
use crate::tui::document::Document;
use crate::tui::state::Framing;
use crate::tui::theme::Role;

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App) {
    let rest = canvas.text(inset(area), "cuwhy  ", Role::Key);
    let Some(view) = &app.view else {
        let title = app.experiment.as_ref().map_or("Pick a scenario to run", |experiment| &experiment.title);
        canvas.text(rest, title, Role::Strong);
        return;
    };
    let document = &view.pane().document;
    let status = match app.experiment.as_ref().and_then(|experiment| experiment.load.as_ref()) {
        Some(_) if view.is_live && view.camera.framing == Framing::Free => {
            canvas.span("live; G follows", Role::Warning).into()
        }
        Some(_) if view.is_live => canvas.span("live", Role::Good).into(),
        Some(load) => canvas.span(progress_text(load), Role::Warning).into(),
        None => figures(canvas, document),
    };
    match &app.experiment {
        Some(experiment) if document.trace.meta.title.is_empty() && document.lanes.is_empty() => {
            let rest = canvas.line_at_right(rest, &status);
            canvas.text(rest, &experiment.title, Role::Strong);
        }
        _ => describe(canvas, rest, document, &status),
    }
}

pub fn figures(canvas: &Canvas, document: &Document) -> Line<'static> {
    let mut line = figure(canvas, document, "overlap ", document.split.both());
    line.extend(blocked(canvas, document));
    line
}

pub fn blocked(canvas: &Canvas, document: &Document) -> Line<'static> {
    figure(canvas, document, "  blocked ", document.split.host(Host::Blocked))
}

fn figure(canvas: &Canvas, document: &Document, name: &'static str, time: Nanos) -> Line<'static> {
    let share = percent(time.share_of(document.split.wall()));
    Line::from(vec![canvas.span(name, Role::Faint), canvas.span(share, Role::Strong)])
}

/// The source always shows. The device goes first when there is no room, then the status, then part of the title.
pub fn describe(canvas: &mut Canvas, area: Rect, document: &Document, status: &Line) {
    let meta = &document.trace.meta;
    let source_role = if meta.source == Source::Simulated { Role::Warning } else { Role::Plain };
    let mut facts = Line::from(vec![
        canvas.span(meta.source.to_string(), source_role),
        canvas.span(format!(" · {}", document.split.wall()), Role::Plain),
    ]);
    let checks = document.trace.run.iter().flat_map(|run| &run.checks);
    let with = |verdict| checks.clone().filter(|check| check.verdict == verdict).count();
    for (count, noun, role) in [
        (with(Verdict::Failed), "failed check", Role::Bad),
        (with(Verdict::Hazard), "hazard", Role::Bad),
        (meta.warnings.len(), "warning", Role::Warning),
    ] {
        facts.extend((count > 0).then(|| canvas.span(format!(" · {}", counted(count as u64, noun)), role)));
    }
    let has_room = usize::from(area.width) >= meta.title.width().min(12) + facts.width() + status.width() + 4;
    let area = if has_room { canvas.line_at_right(area, status) } else { area };
    let room = usize::from(area.width).saturating_sub(facts.width() + 4);
    let rest = canvas.text(area, &format!("{}  ", cut(&meta.title, room)), Role::Strong);
    let names: Vec<_> = meta.device_names().into_iter().map(|name| name.trim_start_matches("NVIDIA ")).collect();
    let device = Some(format!("{} · ", names.join(", ")))
        .filter(|text| !names.is_empty() && meta.title.width() + text.width() <= room);
    let rest = canvas.text(rest, &device.unwrap_or_default(), Role::Faint);
    canvas.line(rest, &facts);
}
