//! The Details tab: everything that the trace holds about the selection, or about itself.

use ratatui::layout::Rect;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, Prose, rate};
use super::host;
use super::why::title;
use crate::analysis::sites::Sites;
use crate::report::{counted, cut};
use crate::timeline::instant_label;
use crate::trace::{
    Api, Bytes, Certainty, Frame, Kind, Label, Layer, Memory, Nanos, Place, Position, ReadResult, Shape, SpanRef,
    StackId, Trace,
};
use crate::tui::document::Document;
use crate::tui::state::{Pane, Tab, View};

/// No more frames or enclosing spans than this are listed.
const DEEPEST: usize = 200;

/// Gives the scroll that was possible.
pub fn draw(canvas: &mut Canvas, area: Rect, view: &View, scroll: usize) -> usize {
    let (pane, mut prose) = (view.pane(), Prose::new(canvas, area));
    match (pane.selected, pane.sampled) {
        (Some(span), _) => {
            prose.lines.extend((view.panel.tab == Tab::Details).then(|| title(canvas, &pane.document, span)));
            about_span(&mut prose, pane, span);
        }
        (_, Some(bar)) => {
            prose.lines.extend((view.panel.tab == Tab::Details).then(|| host::bar_title(canvas, &pane.document, bar)));
            host::bar_details(&mut prose, pane, bar);
        }
        _ => about_trace(&mut prose, &pane.document.trace),
    }
    canvas.page(area, &prose.lines, scroll)
}

/// Spans from the innermost out, as "aten::mm ‹ aten::linear ‹ step". Where they don't all fit, Python frames go first,
/// then those in the middle.
pub fn chain(document: &Document, spans: impl Iterator<Item = SpanRef>, width: usize) -> String {
    let mut links: Vec<(Kind, String)> = spans
        .map(|span| (document.trace.label(&document.trace.span(span)).kind, cut(document.caption_of(span), 40)))
        .collect();
    links.dedup();
    let length = |links: &[(Kind, String)]| links.iter().map(|(_, name)| name.width() + 3).sum::<usize>();
    if length(&links) > width + 3 && links.iter().any(|(kind, _)| matches!(kind, Kind::Operator | Kind::Range)) {
        links.retain(|(kind, _)| *kind != Kind::PythonFrame);
    }
    let mut gap = None;
    while length(&links) + 4 * usize::from(gap.is_some()) > width + 3 && links.len() > 3 {
        gap = Some(links.len() - 2);
        links.remove(links.len() - 2);
    }
    let mut names: Vec<&str> = links.iter().map(|(_, name)| &**name).collect();
    gap.into_iter().for_each(|place| names.insert(place, "…"));
    names.join(" ‹ ")
}

fn certainty_of(document: &Document, span: SpanRef) -> Certainty {
    document.trace.label(&document.trace.span(span)).certainty
}

pub fn queued(document: &Document, call: SpanRef, operation: SpanRef) -> String {
    let certainty = certainty_of(document, operation);
    match document.time(operation).start - document.time(call).end {
        _ if certainty != Certainty::Exact => "start not measured".to_owned(),
        wait @ Nanos(1..) => format!("queued for {wait}"),
        _ => "started before its call returned".to_owned(),
    }
}

pub fn work_launched(document: &Document, span: SpanRef, work: &[SpanRef]) -> String {
    let total: Nanos = work.iter().map(|&operation| document.time(operation).duration()).sum();
    let certainty = work.iter().map(|&operation| certainty_of(document, operation)).max().unwrap_or_default();
    let total = format!("{}{total}", certainty.sign());
    let is_call = document.key(span).calls_of().is_some();
    match *work {
        [only] if is_call => format!("{} ({total}), {}", document.caption_of(only), queued(document, span, only)),
        [only] => format!("{} ({total})", document.caption_of(only)),
        [first, ..] if is_call => {
            format!(
                "{}, {total} in all; the first {}",
                counted(work.len() as u64, "operation"),
                queued(document, span, first)
            )
        }
        _ => format!("{}, {total} in all", counted(work.len() as u64, "operation")),
    }
}

fn about_span(prose: &mut Prose, pane: &Pane, at: SpanRef) {
    let (document, trace) = (&pane.document, &pane.document.trace);
    let (span, time) = (trace.span(at), pane.time_of(at));
    let [start, end] = [time.start, time.end].map(|instant| instant_label(instant, Nanos(1)));
    prose.field("time", &format!("{start} to {end} ({})", instant_label(time.duration(), Nanos(1))));
    trace.label(&span).certainty.caveat().into_iter().for_each(|caveat| prose.field("timing", caveat));
    let is_on_gpu = matches!(document.key(at).place, Place::Stream(_));
    let call = pane.linked.first().copied().filter(|_| is_on_gpu);
    let mut enclosing = document.enclosing(call.unwrap_or(at));
    let found = pane.sites().and_then(|sites| Some((sites, sites.stack_of(trace, at)?)));
    found.into_iter().for_each(|(sites, stack)| about_site(prose, trace, sites, stack, &enclosing));
    about_shape(prose, trace, trace.label(&span), time.duration());
    match call {
        Some(call) => {
            prose.field("launched by", &format!("{}, {}", document.caption_of(call), queued(document, call, at)))
        }
        None if !pane.linked.is_empty() => prose.field("launched", &work_launched(document, at, &pane.linked)),
        None => {}
    }
    for (_, result) in trace.run.iter().flat_map(|run| &run.reads).filter(|(step, _)| Some(*step) == span.correlation) {
        let found = match result {
            ReadResult::Differing(0) => "the value asked for".to_owned(),
            ReadResult::Differing(count) => format!("another value in {}", counted(*count, "element")),
            ReadResult::BeforeData => "the data hadn't arrived (simulated)".to_owned(),
            ReadResult::AfterData => "the data had arrived (simulated)".to_owned(),
            ReadResult::Ready => "ready".to_owned(),
            ReadResult::NotReady => "not ready".to_owned(),
        };
        prose.field("found", &found);
    }
    if trace.name(&span) != document.caption_of(at) {
        prose.field("full name", trace.name(&span));
    }
    let site = trace.label(&span).site;
    // A stack of operators alone would only repeat the spans that it was made from.
    let stack: Vec<&Frame> = match found.filter(|&(sites, stack)| sites.place(stack).is_some()) {
        Some((sites, stack)) => sites.frames(stack).take(DEEPEST).collect(),
        None => site.into_iter().flat_map(|site| trace.tables.frames_of(site)).take(DEEPEST).collect(),
    };
    enclosing.retain(|&outer| stack.is_empty() || document.key(outer).layer != Layer::PythonFrames);
    for (depth, outer) in enclosing.into_iter().take(DEEPEST).enumerate() {
        let outer = trace.span(outer);
        prose.field(
            if depth == 0 { "inside" } else { "" },
            &format!("{} ({})", trace.name(&outer), outer.time.duration()),
        );
    }
    let id_name = if trace.run.is_some() { "step" } else { "correlation" };
    span.correlation.into_iter().for_each(|id| prose.field(id_name, &id.get().to_string()));
    for (depth, frame) in stack.into_iter().enumerate() {
        prose.field(if depth == 0 { "stack" } else { "" }, &frame.to_string());
    }
    let arguments = span.arguments.into_iter().flat_map(|id| trace.arguments.get(id));
    for (name, value) in arguments.filter(|(name, _)| name != id_name || span.correlation.is_none()) {
        match value {
            Value::String(text) => prose.field(&name, &text),
            // Exports to JSON repeat the site in words, for other tools.
            Value::Array(_) if name == "stack" && site.is_some() => {}
            other => prose.field(&name, &other.to_string()),
        }
    }
}

fn about_site(prose: &mut Prose, trace: &Trace, sites: &Sites, stack: StackId, enclosing: &[SpanRef]) {
    if let Some(place) = sites.place(stack) {
        let is_rough = place.own.as_ref().is_some_and(|own| matches!(own.position, Position::PythonFunction(_)));
        prose.field("place", &format!("{place}{}", if is_rough { "; lines are where functions start" } else { "" }));
    }
    if let Some(operator) = sites.operator(stack) {
        // PyTorch's profiler gives shapes as an argument of the operator's span.
        let span = enclosing.iter().map(|&at| trace.span(at)).find(|span| trace.name(span) == operator.function);
        let arguments = span.filter(|_| operator.file.is_empty()).and_then(|span| span.arguments);
        let shapes =
            arguments.into_iter().flat_map(|id| trace.arguments.get(id)).find(|(name, _)| name == "Input Dims");
        prose.field("operator", &format!("{operator}{}", shapes.map(|(_, it)| format!(" {it}")).unwrap_or_default()));
    }
    sites.module_path(stack).iter().for_each(|module| prose.field("module", module));
}

fn about_shape(prose: &mut Prose, trace: &Trace, label: &Label, duration: Nanos) {
    let or_more = match label.certainty {
        Certainty::Exact => "",
        Certainty::Inferred => " or so",
        Certainty::Bound => " or more",
    };
    let memory = |memory: Memory| format!("{memory:?}").to_lowercase();
    let size = |prose: &mut Prose, bytes: Option<Bytes>| match bytes {
        Some(bytes) if duration > Nanos::ZERO => {
            prose.field("size", &format!("{bytes} at {}{or_more}", rate(bytes.0 as f64 * 1e9 / duration.as_f64())))
        }
        _ => bytes.into_iter().for_each(|bytes| prose.field("size", &bytes.to_string())),
    };
    match label.shape {
        Shape::None | Shape::Gap(_) | Shape::Call { api: Api::Runtime, driver_call: None } => {}
        Shape::Call { driver_call: Some(name), .. } => prose.field("driver call", trace.labels.name(name)),
        Shape::Call { api: Api::Driver, .. } => prose.field("API", "driver"),
        Shape::Kernel(launch) => {
            let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x}×{y}×{z}"));
            prose.field("launch", &format!("grid {grid}, block {block}"));
            let uses = [
                launch.registers.map(|count| format!("{count} registers")),
                launch.static_shared.map(|bytes| format!("{bytes} static shared")),
                launch.dynamic_shared.map(|bytes| format!("{bytes} dynamic shared")),
            ];
            let uses: Vec<String> = uses.into_iter().flatten().collect();
            (!uses.is_empty()).then(|| prose.field("uses", &uses.join(", ")));
        }
        Shape::Copy(copy) => {
            size(prose, copy.bytes);
            prose.field("memory", &format!("from {} to {}", memory(copy.from), memory(copy.to)));
        }
        Shape::Memset { bytes, memory: kind } => {
            size(prose, bytes);
            prose.field("memory", &memory(kind));
        }
    }
}

fn about_trace(prose: &mut Prose, trace: &Trace) {
    let meta = &trace.meta;
    let producer = meta.producer.as_ref().map(|producer| format!(", by {producer}")).unwrap_or_default();
    prose.field("source", &format!("{}{producer}", meta.source));
    prose.field("spans", &trace.span_count().to_string());
    meta.device_names().into_iter().for_each(|name| prose.field("GPU", name));
    meta.driver.iter().for_each(|driver| prose.field("CUDA", driver));
    meta.settings.iter().for_each(|(name, value)| prose.field("setting", &format!("{name}={value}")));
    meta.kept.iter().filter_map(|kept| kept.range.as_ref()).for_each(|range| prose.field("range", range));
    if let Some(run) = &trace.run {
        run.parameters.iter().for_each(|(name, value)| prose.field("parameter", &format!("{name}={value}")));
        if let Some((fastest, slowest)) =
            run.pass_walls.iter().min().zip(run.pass_walls.iter().max()).filter(|_| run.pass_walls.len() > 1)
        {
            prose.field("passes", &format!("the median of {}, from {fastest} to {slowest}", run.pass_walls.len()));
        }
        run.timing.description().into_iter().for_each(|timing| prose.field("timing", timing));
        run.measuring_overhead()
            .into_iter()
            .for_each(|change| prose.field("measuring", &format!("changed the wall time by {:+.1}%", 100.0 * change)));
        run.clock_uncertainty.into_iter().for_each(|error| prose.field("clocks", &format!("agree within {error}")));
        run.profile.iter().for_each(|profile| prose.field("profile", profile));
    }
    meta.warnings.iter().for_each(|warning| prose.field("warning", warning));
}
