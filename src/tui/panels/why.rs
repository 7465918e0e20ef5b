//! The Why tab: what the selection waited for; with none, what bounds the run or the area.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, Prose};
use super::counters::Overlap;
use super::details::{chain, queued, work_launched};
use super::findings::headline_of;
use super::host;
use crate::analysis::overlap::{Gpu, Host, Split};
use crate::report::explain::{basis, check_in_words, headline, why};
use crate::report::{counted, cut};
use crate::timeline::{Class, Viewport};
use crate::trace::{Check, Interval, Nanos, Place, Source, SpanRef, Verdict, percent};
use crate::tui::document::Document;
use crate::tui::series::Series;
use crate::tui::state::{Content, Gap, Pane, View};
use crate::tui::theme::Role;

/// Gives the scroll that was possible.
pub fn draw(canvas: &mut Canvas, area: Rect, view: &View, scroll: usize) -> usize {
    let (pane, mut prose) = (view.pane(), Prose::new(canvas, area));
    let current = pane.outline.lines.get(pane.outline.current).map(|line| &line.content);
    if let Some(area) = view.measures.area {
        about_area(canvas, &mut prose, pane, area);
    } else if let Some(span) = pane.selected {
        about_span(canvas, &mut prose, view, span);
    } else if let Some((bar, stretch)) = pane.sampled.zip(view.stretch()) {
        prose.lines.push(host::bar_title(canvas, &pane.document, bar));
        host::describe(&mut prose, view, stretch);
    } else if let Some(gap) = view.gap() {
        about_gap(canvas, &mut prose, view, gap);
    } else if let (Some(&Content::Series(series)), Some(cursor)) = (current, view.cursor) {
        about_series(&mut prose, &pane.document.series[series], pane.in_trace(view.column_at(cursor)));
    } else {
        about_run(canvas, &mut prose, view);
    }
    canvas.page(area, &prose.lines, scroll)
}

fn about_gap(canvas: &Canvas, prose: &mut Prose, view: &View, gap: Gap) {
    match view.stretch() {
        Some(stretch) => {
            prose.paragraph(&format!("A gap of {}.", gap.time.duration()), Role::Strong);
            host::describe(prose, view, stretch);
            prose.paragraph("It was ended by:", Role::Faint);
        }
        None => prose.paragraph(&format!("A gap of {}, ended by:", gap.time.duration()), Role::Strong),
    }
    about_span(canvas, prose, view, gap.ended_by);
}

fn about_series(prose: &mut Prose, series: &Series, column: Interval) {
    let in_words = |peak: Option<f64>| peak.map_or("not known".to_owned(), |value| series.in_words(value));
    prose.paragraph(&series.title, Role::Strong);
    prose.field("this column", &in_words(series.levels.peaks(&Viewport::fit(column, 1))[0]));
    prose.field("whole run", &in_words(series.levels.peak()));
    prose.paragraph("Each is the highest reading.", Role::Faint);
}

pub fn title(canvas: &Canvas, document: &Document, span: SpanRef) -> Line<'static> {
    let (class, duration) = (document.class(span), document.time(span).duration());
    let line = document
        .line_of(span)
        .zip(document.trace.run.as_ref())
        .map(|(line, run)| format!(" · {}:{line}", run.path.rsplit('/').next().unwrap_or_default()));
    Line::from(vec![
        canvas.span(format!("{}  ", cut(document.caption_of(span), 60)), Role::Strong),
        Span::styled(class.name(), canvas.theme.class_text(class)),
        canvas.span(format!(" · {}{duration}", if class == Class::Bound { "at most " } else { "" }), Role::Plain),
        canvas.span(format!(" · {}{}", document.place_of(span), line.unwrap_or_default()), Role::Faint),
    ])
}

fn about_span(canvas: &Canvas, prose: &mut Prose, view: &View, span: SpanRef) {
    let (pane, document) = (view.pane(), &view.pane().document);
    prose.lines.push(title(canvas, document, span));
    let is_on_gpu = matches!(document.key(span).place, Place::Stream(_));
    let linked = if pane.selected == Some(span) { pane.linked.clone() } else { document.linked(span) };
    match linked.first() {
        Some(&call) if is_on_gpu => {
            let chain =
                chain(document, [call].into_iter().chain(document.enclosing(call)), prose.width.saturating_sub(3));
            prose.hanging("by ", Role::Faint, &chain, Role::Plain);
        }
        _ => {
            let chain = chain(document, document.enclosing(span).into_iter(), prose.width.saturating_sub(3));
            (!chain.is_empty()).then(|| prose.hanging("in ", Role::Faint, &chain, Role::Plain));
        }
    }
    if let Some((other, pair)) = view.pair() {
        let (own, theirs) = (pane.time_of(span), other.time_of(pair));
        let shift = theirs.start - own.start;
        let when = match shift.0 {
            0 => "at the same time".to_owned(),
            1.. => format!("{shift} later"),
            _ => format!("{} earlier", Nanos::ZERO - shift),
        };
        prose.paragraph(
            &format!("Its pair in the other timeline takes {} and starts {when}.", theirs.duration()),
            Role::Warning,
        );
    }
    let reasons = pane.explanation().map(|explanation| why(&document.trace, explanation, span));
    for reason in reasons.iter().flatten() {
        // A list of waits that would wrap reads better with a line for each.
        match reason.contains(" · ") && reason.width() > prose.width {
            true => {
                prose.lines.extend(reason.split(" · ").map(|part| canvas.span(format!("  {part}"), Role::Plain).into()))
            }
            false => prose.paragraph(reason, Role::Plain),
        }
    }
    match linked[..] {
        [call, ..] if is_on_gpu && reasons.as_ref().is_none_or(Vec::is_empty) => {
            prose.paragraph(&format!("It was {}.", queued(document, call, span)), Role::Plain)
        }
        [_, ..] if !is_on_gpu => {
            prose.hanging("launched ", Role::Faint, &work_launched(document, span, &linked), Role::Plain)
        }
        _ => {}
    }
    let checks = document
        .trace
        .run
        .iter()
        .flat_map(|run| &run.checks)
        .filter(|check| Some(check.line) == document.line_of(span));
    checks.for_each(|check| {
        prose.hanging(verdict(check.verdict).0, verdict(check.verdict).1, &check.message, Role::Plain)
    });
    if reasons.is_none() {
        prose.paragraph(waiting(view), Role::Faint);
    }
}

pub fn waiting(view: &View) -> &'static str {
    match view.pane().explanation {
        _ if view.is_live => "Causes are worked out when the run ends.",
        Some(_) => "Working out the causes…",
        None => "This trace is large. Open Findings to work out its causes.",
    }
}

pub fn verdict(verdict: Verdict) -> (&'static str, Role) {
    match verdict {
        Verdict::Passed => ("passed: ", Role::Good),
        Verdict::Failed => ("failed: ", Role::Bad),
        Verdict::Undecided => ("undecided: ", Role::Warning),
        Verdict::Hazard => ("hazard: ", Role::Bad),
        Verdict::Note => ("note: ", Role::Faint),
    }
}

fn about_area(canvas: &Canvas, prose: &mut Prose, pane: &Pane, area: Interval) {
    let (document, time) = (&pane.document, pane.in_trace(area));
    let lanes = document.lanes_where(|key| key.operations_of().is_some());
    let operations: usize = lanes.iter().map(|lane| lane.get(&document.trace).touching(time).len()).sum();
    let facts = format!("  from {} · {}", area.start, counted(operations as u64, "GPU operation"));
    prose.lines.push(
        vec![canvas.span(format!("Area of {}", area.duration()), Role::Strong), canvas.span(facts, Role::Faint)].into(),
    );
    let edges: Vec<Nanos> = document.covered(time).flat_map(|part| [part.start, part.end]).collect();
    let processes = document.processes();
    for &process in &processes {
        (processes.len() > 1).then(|| prose.paragraph(&document.process_title(process), Role::Key));
        describe_split(canvas, prose, document, document.splits(process, &edges).into_iter().step_by(2).sum());
    }
}

fn about_run(canvas: &Canvas, prose: &mut Prose, view: &View) {
    let (pane, trace) = (view.pane(), &view.pane().document.trace);
    match pane.explanation() {
        Some(explanation) => {
            prose.paragraph(&headline(explanation), Role::Strong);
            let fixes = explanation.findings.iter().filter(|it| explanation.is_worthwhile(it));
            prose.lines.extend(fixes.take(2).map(|finding| headline_of(canvas, explanation, finding)));
            if let Some(basis) = basis(explanation) {
                prose.paragraph(&format!("{basis} Shares below are of the whole run."), Role::Faint);
            }
        }
        None => prose.paragraph(waiting(view), Role::Faint),
    }
    let checks = trace.run.iter().flat_map(|run| &run.checks);
    let (calm, alarming): (Vec<_>, Vec<_>) =
        checks.partition(|check| matches!(check.verdict, Verdict::Passed | Verdict::Note));
    let list = |prose: &mut Prose, checks: Vec<&Check>| {
        for check in checks.into_iter().take(50) {
            let (lead, role) = verdict(check.verdict);
            prose.hanging(lead, role, &check_in_words(check), Role::Plain);
        }
    };
    list(prose, alarming);
    let assumption = trace.meta.producer.iter().filter(|_| trace.meta.source == Source::Simulated);
    assumption.for_each(|assumption| prose.hanging("simulated: ", Role::Warning, assumption, Role::Plain));
    trace.meta.warnings.iter().for_each(|warning| prose.hanging("warning: ", Role::Warning, warning, Role::Plain));
    describe_split(canvas, prose, &pane.document, pane.document.split);
    list(prose, calm);
    let caveats = pane.explanation().into_iter().flat_map(|explanation| &explanation.caveats);
    caveats.for_each(|caveat| prose.hanging("caveat: ", Role::Faint, &caveat.to_string(), Role::Faint));
}

/// The four ways, which double as the overlap row's legend.
fn describe_split(canvas: &Canvas, prose: &mut Prose, document: &Document, split: Split) {
    let share = |time: Nanos| percent(time.share_of(split.wall()));
    let host_during = |gpus: &[Gpu]| {
        let parts = [(Host::Blocked, "blocked"), (Host::Uncovered, document.uncovered_name)];
        let parts = parts.map(|(host, name)| (gpus.iter().map(|&gpu| split.time(host, gpu)).sum::<Nanos>(), name));
        let parts: Vec<String> = parts
            .iter()
            .filter(|(time, _)| time.share_of(split.wall()) > 0.005)
            .map(|&(time, name)| format!("{name} {}", share(time)))
            .collect();
        if parts.is_empty() { String::new() } else { format!("host {}", parts.join(", ")) }
    };
    let rows = [
        (split.both(), String::new()),
        (split.host_only(), String::new()),
        (split.gpu_only(), host_during(&[Gpu::Working, Gpu::Unproven])),
        (split.neither(), host_during(&[Gpu::Idle])),
        (split.gpu(Gpu::Unproven), "of the above: only bounds or unrecorded work".to_owned()),
    ];
    for (state, (time, note)) in Overlap::ALL
        .into_iter()
        .zip(rows)
        .filter(|(state, (time, _))| *state != Overlap::Unproven || *time > Nanos::ZERO)
    {
        let (glyph, style) = state.look(&canvas.theme);
        let length = (time.share_of(split.wall()) * 16.0).ceil() as usize;
        prose.lines.push(Line::from(vec![
            canvas.span(format!("{:<9} {:>4} {time:>8} ", state.name(), share(time)), Role::Plain),
            Span::styled(glyph.to_string().repeat(length), style),
            canvas.span(format!("{:pad$}{note}", "", pad = 17usize.saturating_sub(length)), Role::Faint),
        ]));
    }
}
