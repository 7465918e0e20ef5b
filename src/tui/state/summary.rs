//! The summary tab's figures: totals and a histogram for each name, over the area or the whole trace.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Tab, View};
use crate::analysis::summary::{self, Durations};
use crate::trace::{Certainty, Interval, Kind, LabelId, Layer, Nanos, Place, SpanRef, Track, without_serial};
use crate::tui::document::Document;

pub const BINS: usize = 12;

#[derive(Debug)]
pub struct Summary {
    entries: Vec<Entry>,
    place_of_label: Vec<Option<usize>>,
}

#[derive(Debug)]
pub struct Entry {
    pub title: String,
    pub kind: Kind,
    /// One of those that it counts.
    pub label: LabelId,
    /// Of the least certain among them.
    pub certainty: Certainty,
    pub durations: Durations,
    /// Of the time of all spans of its sort: GPU work, calls, or everything else.
    pub share: f64,
    /// Counts in even steps from the shortest duration to the longest.
    pub histogram: [u64; BINS],
    pub longest: Option<SpanRef>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Column {
    #[default]
    Time,
    Count,
    Mean,
    Min,
    Max,
    Name,
}

impl Column {
    pub const ALL: [Self; 6] = [Self::Time, Self::Count, Self::Mean, Self::Min, Self::Max, Self::Name];
}

/// GPU work, then calls, then the rest. Their times don't compare, since each runs inside or beside the others.
fn sort_of(kind: Kind) -> usize {
    if kind.is_gpu_operation() { 0 } else { 1 + usize::from(Layer::of(kind) != Layer::Work) }
}

/// A range that is projected onto a stream would be counted twice.
fn counts(track: &Track) -> bool {
    matches!(track.key.place, Place::Thread(_)) || track.key.layer == Layer::Work
}

/// Copies of all sizes count as one, and so do ranges that differ only in a serial number.
fn name_of(document: &Document, id: LabelId) -> &str {
    let label = document.trace.labels.get(id);
    match label.kind {
        Kind::Range => without_serial(document.caption(id)),
        _ => document.trace.labels.name(label.name),
    }
}

fn summarize(document: &Document, window: Option<Interval>) -> Summary {
    let trace = &document.trace;
    let mut entries: IndexMap<(Kind, &str), Entry> = IndexMap::new();
    let (mut place_of_label, mut sums) = (vec![None; trace.labels.iter().len()], [Nanos::ZERO; 3]);
    for (label, durations) in summary::by_label(trace, window, counts) {
        let (kind, name) = (trace.labels.get(label).kind, name_of(document, label));
        let entry = entries.entry((kind, name));
        place_of_label[label.index()] = Some(entry.index());
        let title =
            || if matches!(kind, Kind::Kernel | Kind::PythonFrame) { document.caption(label) } else { name }.to_owned();
        let empty = || Entry {
            title: title(),
            kind,
            label,
            certainty: Certainty::Exact,
            durations: Durations::default(),
            share: 0.0,
            histogram: [0; BINS],
            longest: None,
        };
        let entry = entry.or_insert_with(empty);
        entry.durations.merge(durations);
        entry.certainty = entry.certainty.max(trace.labels.get(label).certainty);
        sums[sort_of(kind)] += durations.total;
    }
    let mut entries: Vec<Entry> = entries.into_values().collect();
    entries.iter_mut().for_each(|entry| entry.share = entry.durations.total.share_of(sums[sort_of(entry.kind)]));
    for (track, content) in trace.tracks_with_ids().filter(|(_, track)| counts(track)) {
        for (lane, spans) in (0..).zip(content.lanes()) {
            for index in window.map_or(0..spans.len(), |window| spans.touching(window)) {
                let Some(entry) = place_of_label[spans.labels()[index].index()].map(|place| &mut entries[place]) else {
                    continue;
                };
                let time = spans.time(index);
                let duration =
                    window.map_or(Some(time), |window| time.intersection(window)).unwrap_or_default().duration();
                let (min, max) = (entry.durations.min, entry.durations.max);
                entry.histogram[(((duration - min).share_of(max - min) * BINS as f64) as usize).min(BINS - 1)] += 1;
                if duration == max {
                    entry.longest.get_or_insert(SpanRef { track, lane, index: index as u32 });
                }
            }
        }
    }
    Summary { entries, place_of_label }
}

fn sort(entries: &mut [&Entry], (column, is_reversed): (Column, bool)) {
    let figure = |entry: &Entry| match (column, entry.durations) {
        (Column::Time, durations) => durations.total.0,
        (Column::Count, durations) => durations.count as i64,
        (Column::Mean, durations) => durations.mean().0,
        (Column::Min, durations) => durations.min.0,
        (Column::Max, durations) => durations.max.0,
        (Column::Name, _) => 0,
    };
    entries.sort_unstable_by(|a, b| {
        let order = (figure(b), &a.title, a.label).cmp(&(figure(a), &b.title, b.label));
        sort_of(a.kind).cmp(&sort_of(b.kind)).then(if is_reversed { order.reverse() } else { order })
    });
}

impl View {
    pub(super) fn absorb_summary(&mut self) {
        if self.panel.tab != Tab::Summary {
            return;
        }
        let pane = &self.panes[self.active];
        let window = self.measures.area.map(|area| pane.in_trace(area));
        self.panel.summary.ask((pane.document.id, window), |_| {
            let document = Arc::clone(&pane.document);
            self.background.spawn(move || summarize(&document, window))
        });
    }

    /// The entries that pass the filter, and the place of the selection's among them. `None` while they are counted.
    pub fn summary(&self) -> Option<(Vec<&Entry>, Option<usize>)> {
        let (pane, summary) = (self.pane(), self.panel.summary.get()?);
        let passes = |entry: &&Entry| pane.filter.get().is_none_or(|filter| filter.has(entry.label));
        let mut entries: Vec<&Entry> = summary.entries.iter().filter(passes).collect();
        sort(&mut entries, self.panel.order);
        let own = pane.selected.and_then(|span| summary.place_of_label[pane.document.trace.span(span).label.index()]);
        let place = own.and_then(|own| entries.iter().position(|entry| entry.label == summary.entries[own].label));
        Some((entries, place))
    }

    pub(super) fn sort_summary(&mut self, only_reverse: bool) {
        let (column, is_reversed) = self.panel.order;
        match self.panel.tab {
            Tab::Summary if only_reverse => self.panel.order = (column, !is_reversed),
            Tab::Summary => self.panel.order = (Column::ALL[(column as usize + 1) % Column::ALL.len()], false),
            _ => self.open_tab(Tab::Summary),
        }
    }
}
