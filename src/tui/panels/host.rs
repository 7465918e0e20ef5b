//! What the host was doing: in a gap, or in a bar of sampled code.

use ratatui::text::Line;

use super::canvas::{Canvas, Prose};
use super::flame::look;
use super::tree::adding_up;
use crate::report::cut;
use crate::timeline::instant_label;
use crate::trace::{Nanos, ThreadState, percent};
use crate::tui::document::Document;
use crate::tui::flame::Bar;
use crate::tui::state::{Pane, Part, Stretch, View};
use crate::tui::theme::Role;

/// Samples come about a millisecond apart, so a shorter stretch may have had none of its own.
const SHORTEST_SAMPLED: Nanos = Nanos::millis(2);
/// Parts under these shares of the stretch are left out, for its own thread and for others.
const LEAST_SHARES: [f64; 2] = [0.03, 0.25];
const MOST_PARTS: usize = 4;
const MOST_THREADS: usize = 3;

pub fn bar_title(canvas: &Canvas, document: &Document, bar: Bar) -> Line<'static> {
    let flame = &document.flames[bar.flame];
    let name = match flame.path(bar.row, bar.index) {
        Some(path) => &document.paths.name(path).title,
        None => look(flame.state(bar.index)).2,
    };
    let thread = document.trace.meta.process(flame.process).thread_name(flame.thread);
    Line::from(vec![
        canvas.span(format!("{}  ", cut(name, 60)), Role::Strong),
        canvas.span(format!("sampled · about {}", document.bar_time(bar).duration()), Role::Plain),
        canvas.span(format!(" · {thread}"), Role::Faint),
    ])
}

pub fn bar_details(prose: &mut Prose, pane: &Pane, bar: Bar) {
    let (document, time) = (&pane.document, pane.on_screen(pane.document.bar_time(bar)));
    let [start, end] = [time.start, time.end].map(|instant| instant_label(instant, Nanos::micros(100)));
    prose.field("time", &format!("about {start} to {end}"));
    prose.field("timing", "estimated from samples, so shorter code may have run in between");
    for (depth, path) in document.paths.outwards(document.flames[bar.flame].path(bar.row, bar.index)).enumerate() {
        prose.field(if depth == 0 { "stack" } else { "" }, &document.paths.name(path).title);
    }
}

pub fn describe(prose: &mut Prose, view: &View, stretch: Stretch) {
    let (document, length) = (&view.pane().document, stretch.time.duration());
    let Some(activities) = view.activities(stretch) else {
        return prose.paragraph(adding_up(view), Role::Faint);
    };
    let mut told = 0;
    for activity in activities {
        let is_own = activity.sampled_thread.is_none_or(|thread| Some(thread) == stretch.thread);
        let matters = |part: &&Part| {
            part.time.share_of(length) >= LEAST_SHARES[usize::from(!is_own)]
                && (is_own || part.state != ThreadState::Asleep)
        };
        let mut parts: Vec<&Part> = activity.parts.iter().filter(matters).take(MOST_PARTS).collect();
        // Code that is spread over many lines still has a largest.
        parts.extend(activity.parts.first().filter(|_| is_own && parts.is_empty()));
        if parts.is_empty() || told == MOST_THREADS || (!is_own && view.pane().sampled.is_some()) {
            continue;
        }
        told += 1;
        let thread = activity.sampled_thread.map(|it| document.trace.meta.process(stretch.process).thread_name(it));
        let is_short = thread.is_some() && length < SHORTEST_SAMPLED;
        let heading = match thread {
            Some(thread) if is_short => format!("Too short for samples to tell. Around then, {thread} was in:"),
            Some(thread) => format!("By its samples, {thread} was in:"),
            None => "The threads that call CUDA were in:".to_owned(),
        };
        prose.paragraph(&heading, Role::Faint);
        let share = |time: Nanos| if is_short { String::new() } else { percent(time.share_of(length)) };
        for part in parts {
            let unnamed = if activity.sampled_thread.is_some() { "code with no stack" } else { "calls with no stack" };
            let mut text = part.title.as_deref().unwrap_or(unnamed).to_owned();
            if !matches!(part.state, ThreadState::Unknown | ThreadState::Running) {
                text += &format!(", {}", look(part.state).2);
            }
            let inside = part.inside.iter().take(2).filter(|(time, _)| time.share_of(part.time) >= 0.1);
            for (lead, (time, title)) in [" › ", ", "].into_iter().zip(inside) {
                let share = if *time == part.time { String::new() } else { share(*time) };
                text += format!("{lead}{} {share}", cut(title, 50)).trim_end();
            }
            prose.hanging(&format!("{:>5} ", share(part.time)), Role::Strong, &text, Role::Plain);
        }
    }
    if told == 0 {
        prose.paragraph("The trace doesn't say what the host was doing.", Role::Faint);
    }
}
