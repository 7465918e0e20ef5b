//! Keeps part of a trace: the ranges of one name, or a window of time.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{
    ArgumentsId, CallId, Gap, Interval, Kept, Kind, Label, Layer, Moment, Nanos, Place, ProcessId, Shape, Span, Trace,
    TraceBuilder, TrackKey, Transfer, names_range, printable,
};

const MOST_NAMES_SUGGESTED: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub range: Option<String>,
    /// From the first span's start.
    pub from: Option<Nanos>,
    pub to: Option<Nanos>,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("no range is named \"{name}\"; the nearest names are {}", nearest.join(", "))]
    UnknownRange { name: String, nearest: Vec<String> },
    #[error("no range is named \"{0}\": this trace has no NVTX ranges or annotations. --from and --to select by time")]
    NoRanges(String),
    #[error("--from ({from}) must come before --to ({to})")]
    Backwards { from: Nanos, to: Nanos },
    #[error("the window holds nothing: the trace is {length} long, and --from and --to count from its first span")]
    EmptyWindow { length: Nanos },
}

impl Selection {
    /// With both a range and a window, keeps what the window holds of the ranges.
    pub fn apply(&self, mut trace: Trace) -> Result<Trace, SelectionError> {
        if let Some((from, to)) = self.from.zip(self.to).filter(|(from, to)| from >= to) {
            return Err(SelectionError::Backwards { from, to });
        }
        let mut run = trace.run.take();
        let whole = trace.extent().unwrap_or_default();
        if let Some(name) = &self.range {
            trace = keep_ranges(&trace, name)?;
        }
        if self.from.is_some() || self.to.is_some() {
            let at = |time: Nanos| whole.start + time.min(whole.duration());
            let window = Interval::new(self.from.map_or(whole.start, at), self.to.map_or(whole.end, at));
            trace = keep_window(&trace, window).ok_or(SelectionError::EmptyWindow { length: whole.duration() })?;
        }
        if let Some(run) = &mut run {
            // A window near the end may miss a shorter pass, which then holds nothing.
            let emptied = |pass: Trace| self.apply(pass).unwrap_or_default();
            run.other_passes = std::mem::take(&mut run.other_passes).into_iter().map(emptied).collect();
        }
        trace.run = run;
        Ok(trace)
    }
}

/// Sorted intervals that lie apart.
fn joined(intervals: Vec<Interval>) -> Vec<Interval> {
    Kept::new(None, intervals).intervals
}

/// The one that holds an instant. An interval of no length holds its own.
fn holding(intervals: &[Interval], instant: Nanos) -> Option<Interval> {
    let found = *intervals[..intervals.partition_point(|interval| interval.start <= instant)].last()?;
    (instant < found.end || instant == found.start).then_some(found)
}

/// When each thread was inside a range of the name.
struct Ranges {
    of_thread: BTreeMap<(ProcessId, Place), Vec<Interval>>,
    of_process: BTreeMap<ProcessId, Vec<Interval>>,
}

impl Ranges {
    /// Older PyTorch and plain traces don't tell annotations from operators, so those are tried next.
    fn find(trace: &Trace, name: &str) -> Option<Self> {
        let is_named: Vec<_> = trace.labels.names().map(|known| names_range(name, known)).collect();
        let in_layer = |layer: Layer| {
            let mut of_thread = BTreeMap::new();
            for (id, track) in trace.tracks_with_ids() {
                if track.key.layer == layer && matches!(track.key.place, Place::Thread(_)) {
                    let named = trace.spans_of(id).filter(|(_, span)| is_named[trace.label(span).name.0 as usize]);
                    let times = joined(named.map(|(_, span)| span.time).collect());
                    of_thread.extend((!times.is_empty()).then_some(((track.key.process, track.key.place), times)));
                }
            }
            (!of_thread.is_empty()).then_some(of_thread)
        };
        let of_thread = [Layer::Ranges, Layer::Operators, Layer::PythonFrames].into_iter().find_map(in_layer)?;
        let mut of_process: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((process, _), times) in &of_thread {
            of_process.entry(*process).or_default().extend(times);
        }
        Some(Self { of_thread, of_process: of_process.into_iter().map(|(id, times)| (id, joined(times))).collect() })
    }

    /// A thread that never opens such a range works for those that do, as autograd's threads work for `backward()`.
    fn of(&self, key: TrackKey) -> &[Interval] {
        let own = self.of_thread.get(&(key.process, key.place));
        own.or(self.of_process.get(&key.process)).map_or(&[], Vec::as_slice)
    }
}

fn unknown_range(trace: &Trace, name: &str) -> SelectionError {
    let ranges = trace.labels.iter().filter(|(_, label)| label.kind == Kind::Range);
    let mut known: Vec<_> = ranges.map(|(_, label)| trace.labels.name(label.name)).collect();
    known.sort_by_cached_key(|known| (strsim::levenshtein(&name.to_lowercase(), &known.to_lowercase()), *known));
    known.dedup();
    let quoted = |known: &&str| format!("\"{}\"", printable(known));
    let (name, nearest) = (printable(name).into_owned(), known.iter().take(MOST_NAMES_SUGGESTED).map(quoted).collect());
    if known.is_empty() { SelectionError::NoRanges(name) } else { SelectionError::UnknownRange { name, nearest } }
}

fn keep_ranges(trace: &Trace, name: &str) -> Result<Trace, SelectionError> {
    let ranges = Ranges::find(trace, name).ok_or_else(|| unknown_range(trace, name))?;
    let spans_on = |on_host: bool| {
        let tracks = trace.tracks_with_ids().filter(move |(_, it)| matches!(it.key.place, Place::Thread(_)) == on_host);
        tracks.flat_map(|(id, track)| {
            let times = ranges.of(track.key);
            trace.spans_of(id).map(move |(at, span)| (at, track.key, times, span, trace.label(&span).kind))
        })
    };

    let mut kept = Vec::new();
    for (_, key, times, span, kind) in spans_on(true) {
        let range = holding(times, span.time.start);
        match (range, kind) {
            // What encloses a range, and merely starts with it, isn't in it.
            (Some(range), Kind::Range | Kind::Operator)
                if span.time.start == range.start && span.time.end > range.end => {}
            (Some(range), _) => {
                kept.push((key, Span { time: Interval::new(span.time.start, span.time.end.min(range.end)), ..span }));
            }
            (None, Kind::Range | Kind::Operator) => {}
            // The stack that a range was opened in, or a wait on another thread that was under way.
            (None, _) => {
                kept.extend(span.time.clipped(times).map(|time| (key, Span { time, correlation: None, ..span })))
            }
        }
    }

    let mut intervals: Vec<_> = ranges.of_process.values().flatten().copied().collect();
    let mut others = Vec::new();
    for (at, key, times, span, kind) in spans_on(false) {
        // Work whose call the source doesn't have goes by its own time.
        let launched_in =
            trace.call_of(at).map(|call| holding(ranges.of(trace.track(call.track).key), trace.span(call).time.start));
        match launched_in.unwrap_or_else(|| holding(times, span.time.start)).filter(|_| kind != Kind::Range) {
            Some(range) => {
                intervals.push(range.hull(span.time));
                kept.push((key, span));
            }
            None => others.push((key, span, kind)),
        }
    }
    let intervals = joined(intervals);

    let mut left_out: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (key, span, kind) in others.into_iter().filter(|(key, ..)| ranges.of_process.contains_key(&key.process)) {
        if kind == Kind::Range && holding(&intervals, span.time.start).is_some_and(|it| it.encloses(span.time)) {
            kept.push((key, span));
        } else if kind.is_gpu_operation() || kind == Kind::Unrecorded {
            left_out.entry((key.process, key.place)).or_default().extend(span.time.clipped(&intervals));
        }
    }
    let mut builder = rebuilt(trace, kept.into_iter(), Kept::new(Some(name.to_owned()), intervals));
    builder.labels = trace.labels.clone();
    // The GPU wasn't idle while it ran work that was launched elsewhere.
    let label = builder.labels.add(Gap::LeftOut.name(), Kind::Unrecorded, Shape::Gap(Gap::LeftOut));
    for ((process, place), times) in left_out {
        joined(times).into_iter().for_each(|time| builder.add(process, place, Span::new(time, label)));
    }
    Ok(builder.finish())
}

/// Spans that cross an edge are cut there. `None` if the window misses the trace.
fn keep_window(trace: &Trace, window: Interval) -> Option<Trace> {
    let earlier = trace.meta.kept.clone().unwrap_or_else(|| Kept::new(None, vec![window]));
    let intervals: Vec<_> = window.clipped(&earlier.intervals).collect();
    if intervals.is_empty() {
        return None;
    }
    let mut labels = trace.labels.clone();
    let lanes = trace.tracks().iter().flat_map(|track| track.lanes().iter().map(|lane| (track.key, lane)));
    let spans = lanes.flat_map(|(key, lane)| lane.touching(window).map(move |index| (key, lane.span(index))));
    let cut = spans.map(|(key, span)| {
        let time = Interval::new(span.time.start.max(window.start), span.time.end.min(window.end));
        let label = match time == span.time {
            true => span.label,
            false => labels.intern(part_of(*trace.label(&span), time.duration().share_of(span.time.duration()))),
        };
        (key, Span { time, label, ..span })
    });
    let mut builder = rebuilt(trace, cut, Kept::new(earlier.range, intervals));
    builder.labels = labels;
    Some(builder.finish())
}

/// With all its bytes, a copy or memset that is cut short would seem faster than it was.
fn part_of(mut label: Label, share: f64) -> Label {
    if let Shape::Copy(Transfer { bytes: Some(bytes), .. }) | Shape::Memset { bytes: Some(bytes), .. } =
        &mut label.shape
    {
        bytes.0 = (bytes.0 as f64 * share).round() as u64;
    }
    label
}

/// A builder with these spans, and only the arguments and rows that belong to them. It has no labels yet.
fn rebuilt(trace: &Trace, spans: impl Iterator<Item = (TrackKey, Span)>, kept: Kept) -> TraceBuilder {
    let mut builder = TraceBuilder::new(trace.meta.clone());
    let named = trace.tables.named_calls();
    let (mut new_ids, mut calls) = (HashMap::<ArgumentsId, _>::default(), HashSet::default());
    for (key, mut span) in spans {
        span.arguments = span.arguments.and_then(|id| {
            *new_ids.entry(id).or_insert_with(|| Some(builder.arguments.push(trace.arguments.text(id)?)))
        });
        let call = span.correlation.map(|correlation| CallId { process: key.process, correlation });
        calls.extend(call.filter(|call| named.contains(call)));
        let slot = builder.slot(key);
        builder.push(slot, span);
    }
    let moment = |moment: Moment| holding(&kept.intervals, moment.time).map(|_| moment);
    builder
        .tables
        .append(&trace.tables, |call| calls.contains(&call).then_some(call), moment)
        .expect("a trace's tables agree");
    builder.meta.kept = Some(kept);
    builder
}
