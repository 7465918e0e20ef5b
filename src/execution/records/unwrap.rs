//! Mends wrapped durations in the trace itself. Unlike other bad records, one of them swamps every total and the wall
//! time, so views that read no execution need it mended too.

use super::{Faults, wrapped};
use crate::execution::meaning::Meanings;
use crate::trace::{Interval, Kept, Span, Trace, TraceBuilder};

/// The same trace if it has none. Otherwise it gains a warning that counts them.
pub fn without_wrapped_durations(trace: Trace) -> Trace {
    if trace.run.is_some() || !trace.tracks().iter().flat_map(|track| track.lanes()).any(wrapped::has_long_span) {
        return trace;
    }
    let (meanings, mut faults) = (Meanings::of(&trace.labels), Faults::default());
    for process in trace.processes_with_spans() {
        wrapped::find(&trace, &meanings, process, &mut faults);
    }
    if faults.durations.is_empty() {
        return trace;
    }
    let mut builder = TraceBuilder::new(trace.meta.clone());
    (builder.labels, builder.arguments) = (trace.labels.clone(), trace.arguments.clone());
    builder.tables = trace.tables.clone();
    let mut times = Vec::new();
    for (at, span) in trace.spans() {
        let (slot, time) = (builder.slot(trace.track(at.track).key), faults.time(trace.id_of(at), span.time));
        builder.push(slot, Span { time, ..span });
        times.extend(trace.meta.kept.is_some().then_some(time));
    }
    if let Some(kept) = &mut builder.meta.kept {
        shorten(kept, &times);
    }
    let count = faults.durations.len();
    builder
        .meta
        .warnings
        .push(format!("durations that had wrapped around a 32-bit counter, and were corrected: {count}"));
    builder.finish()
}

/// A stretch that a wrapped span drew out now ends with its last span.
fn shorten(kept: &mut Kept, times: &[Interval]) {
    let mut ends: Vec<_> = kept.intervals.iter().map(|stretch| stretch.start).collect();
    for time in times {
        let stretch = kept.intervals.partition_point(|stretch| stretch.start <= time.start).saturating_sub(1);
        ends[stretch] = ends[stretch].max(time.end);
    }
    kept.intervals.iter_mut().zip(ends).for_each(|(stretch, end)| stretch.end = stretch.end.min(end));
}
