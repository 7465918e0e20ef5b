//! The gap at the cursor, and what the host was doing in it or in a selected bar of samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Tab, View};
use crate::analysis::sites::Sites;
use crate::trace::{Interval, Nanos, Place, ProcessId, SpanRef, ThreadId, ThreadState};
use crate::tui::document::Document;
use crate::tui::paths::{Libraries, PathId, Paths};

/// An idle stretch of a stream, or one between a thread's calls.
#[derive(Debug, Clone, Copy)]
pub struct Gap {
    pub time: Interval,
    pub ended_by: SpanRef,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stretch {
    pub process: ProcessId,
    /// The one that was selected, or that ended the gap.
    pub thread: Option<ThreadId>,
    pub time: Interval,
}

/// What one sampled thread did, or else what spans say of all threads that call CUDA.
#[derive(Debug)]
pub struct Activity {
    pub sampled_thread: Option<ThreadId>,
    /// The longest first.
    pub parts: Vec<Part>,
}

#[derive(Debug)]
pub struct Part {
    pub time: Nanos,
    /// The user's line, or else the innermost function. `None` where there is no stack.
    pub title: Option<String>,
    pub state: ThreadState,
    /// The innermost functions under that line, the longest first.
    pub inside: Vec<(Nanos, String)>,
}

impl View {
    pub fn gap(&self) -> Option<Gap> {
        let pane = self.pane();
        let cursor = self.cursor.filter(|_| pane.selected.is_none())? + pane.origin;
        let (at, document) = (pane.outline.lane()?, &pane.document);
        let key = document.trace.track(at.track).key;
        let is_between_calls = key.calls_of().is_some() && at.lane == 0 && document.has_stacks;
        let lane = Some(at.get(&document.trace)).filter(|_| is_between_calls || key.operations_of().is_some())?;
        let next = lane.starts().partition_point(|&start| start <= cursor);
        let start = next.checked_sub(1).map_or(document.extent.start, |last| lane.time(last).end);
        let gap = Interval::new(start, *lane.starts().get(next)?);
        // What a selection left out is no part of a gap.
        let time = document.covered(gap).last().filter(|known| known.contains(cursor))?;
        Some(Gap { time, ended_by: at.span(next) })
    }

    /// The selected bar of samples, or the gap at the cursor if the trace can say anything of it.
    pub fn stretch(&self) -> Option<Stretch> {
        let document = &self.pane().document;
        if let Some(bar) = self.pane().sampled {
            let flame = &document.flames[bar.flame];
            return Some(Stretch { process: flame.process, thread: Some(flame.thread), time: document.bar_time(bar) });
        }
        let Gap { time, ended_by } = self.gap().filter(|_| document.has_stacks)?;
        let key = document.key(ended_by);
        let thread = match key.place {
            Place::Thread(thread) => Some(thread),
            Place::Stream(_) => document.trace.call_of(ended_by).and_then(|call| document.key(call).calls_of()),
        };
        Some(Stretch { process: key.process, thread, time })
    }

    pub(super) fn absorb_activity(&mut self) {
        let Some(stretch) = self.stretch().filter(|_| self.panel.tab == Tab::Why) else { return };
        let pane = &mut self.panes[self.active];
        let (document, sites) = (Arc::clone(&pane.document), pane.sites().cloned());
        if document.is_sampled(stretch.process) {
            pane.attribution.activity.ask(stretch, |_| self.background.spawn(move || sampled(&document, stretch)));
        } else if let Some(sites) = sites {
            let measure = move || vec![measured(&document, &sites, stretch)];
            pane.attribution.activity.ask(stretch, |_| self.background.spawn(measure));
        }
    }

    /// Of `stretch`, with its own thread first. `None` while it is worked out.
    pub fn activities(&self, stretch: Stretch) -> Option<&[Activity]> {
        self.pane().attribution.activity.get_for(&stretch).map(Vec::as_slice)
    }
}

fn sampled(document: &Document, stretch: Stretch) -> Vec<Activity> {
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    for sample in document.trace.tables.samples_of(stretch.process) {
        if let Some(time) = sample.time().intersection(stretch.time) {
            let seen = (document.paths.of_stack(sample.stack), sample.state, time.duration());
            threads.entry(sample.thread).or_default().push(seen);
        }
    }
    let activity = |(thread, seen)| Activity { sampled_thread: Some(thread), parts: parts(&document.paths, seen) };
    let mut activities: Vec<Activity> = threads.into_iter().map(activity).collect();
    activities.sort_by_key(|activity| activity.sampled_thread != stretch.thread);
    activities
}

fn measured(document: &Document, sites: &Sites, stretch: Stretch) -> Activity {
    let paths = Paths::of(sites.tables(), Libraries::Folded);
    let mut seen = Vec::new();
    sites.visit(&document.trace, &document.blocking, stretch.time, |item| {
        if item.process == stretch.process && item.cost.host > Nanos::ZERO {
            seen.push((paths.of_stack(item.stack), ThreadState::Unknown, item.cost.host));
        }
    });
    Activity { sampled_thread: None, parts: parts(&paths, seen) }
}

fn parts(paths: &Paths, seen: Vec<(Option<PathId>, ThreadState, Nanos)>) -> Vec<Part> {
    let title = |path: PathId| &paths.name(path).title;
    let mut lines = BTreeMap::<_, (Nanos, BTreeMap<&String, Nanos>)>::new();
    for (path, state, time) in seen {
        let line = path.map(|path| paths.own(path).unwrap_or(path));
        let (total, inside) = lines.entry((line.map(title), state)).or_default();
        *total += time;
        if let Some(innermost) = path.filter(|_| path != line) {
            *inside.entry(title(innermost)).or_default() += time;
        }
    }
    let mut parts = Vec::new();
    for ((title, state), (time, inside)) in lines {
        let mut inside: Vec<_> = inside.into_iter().map(|(title, time)| (time, title.clone())).collect();
        inside.sort_by_key(|&(time, _)| Reverse(time));
        parts.push(Part { time, title: title.cloned(), state, inside });
    }
    parts.sort_by_key(|part| Reverse(part.time));
    parts
}
