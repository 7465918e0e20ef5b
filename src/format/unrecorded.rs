//! Marks the time that a file says nothing about, so that it never reads as idle.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::stopped::LEAST_EVIDENCE;
use crate::trace::{
    CallId, Captures, Correlation, Effect, Interval, Kept, Kind, Layer, Nanos, Place, ProcessId, Shape, Span, StreamId,
    TraceBuilder,
};

/// A GPU operation that the file lists with no time: its stream, and its call's id.
pub type Untimed = ((ProcessId, Place), Correlation);

/// Which calls must have work on record. Each takes in those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubted {
    Nothing,
    Graphs,
    Launches,
    AllWork,
}

impl Doubted {
    fn includes(self, effect: Effect) -> bool {
        match effect {
            Effect::GraphLaunch => self >= Self::Graphs,
            Effect::Launch => self >= Self::Launches,
            Effect::Copy(_) | Effect::Memset(_) => self >= Self::AllWork,
            _ => false,
        }
    }
}

/// A doubted call with no work on record launched some that ran at an unknown time, on an unknown stream.
/// The GPU is unrecorded until the process's next sync has returned.
///
/// Says whether the record of the GPU stops early: a process waited for its last launches, yet their work is missing.
pub fn mark_missing_work(builder: &mut TraceBuilder, doubted: Doubted, untimed: &[Untimed]) -> bool {
    let effects = builder.labels.effects();
    if !effects.iter().any(|&effect| doubted.includes(effect)) {
        return false;
    }
    let (mut launches, mut syncs, mut captures) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let mut ran: HashSet<_> =
        untimed.iter().map(|&((process, _), correlation)| CallId { process, correlation }).collect();
    for (key, spans) in builder.tracks() {
        let call_id = |span: &Span| Some(CallId { process: key.process, correlation: span.correlation? });
        match (key.place, key.layer) {
            (Place::Stream(_), Layer::Work | Layer::Notes) => ran.extend(spans.iter().filter_map(call_id)),
            (Place::Thread(_), Layer::Work) => {
                for span in spans {
                    let (start, effect) = ((key.process, span.time.start), effects[span.label.index()]);
                    match effect {
                        Effect::BeginCapture | Effect::EndCapture => {
                            captures.entry(key.process).or_default().push((span.time.start, effect))
                        }
                        _ if effect.is_sync() => syncs.push((start, span.time.end)),
                        _ if doubted.includes(effect) => launches.extend(call_id(span).map(|id| (start, id))),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    let captures: BTreeMap<_, _> =
        captures.into_iter().map(|(process, calls)| (process, Captures::new(calls))).collect();
    let mut last_on_record = BTreeMap::new();
    launches.retain(|&((process, start), id)| {
        let has_run = ran.contains(&id);
        if has_run {
            last_on_record.entry(process).and_modify(|last| *last = start.max(*last)).or_insert(start);
        }
        !has_run && !captures.get(&process).is_some_and(|captures| captures.is_open_at(start))
    });
    if launches.is_empty() {
        return false;
    }
    launches.sort_unstable();
    syncs.sort_unstable();
    let last_end = extent(builder).end;
    let mut marks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut awaited_at_the_end = 0;
    for (index, &((process, start), id)) in launches.iter().enumerate() {
        let sync = syncs.get(syncs.partition_point(|&(sync, _)| sync < (process, start)));
        let sync = sync.filter(|((own, _), _)| *own == process);
        let is_at_the_end = last_on_record.get(&process).is_some_and(|&last| last < start);
        awaited_at_the_end += usize::from(sync.is_some() && is_at_the_end);
        let synced = sync.map_or(last_end, |&(_, end)| end);
        let next = launches.get(index + 1).filter(|(_, next)| next.process == process);
        let end = next.map_or(synced, |&((_, next), _)| synced.min(next));
        marks.entry(process).or_default().push((Interval::new(start, end), Some(id.correlation)));
    }
    mark_gpus(builder, "Launched work, not recorded", marks);
    awaited_at_the_end >= LEAST_EVIDENCE
}

/// Nothing is known of a process's calls from the time that they stop, nor of a stream once its known work has ended.
pub fn mark_after_stops(builder: &mut TraceBuilder, stops: &BTreeMap<ProcessId, Nanos>) {
    if stops.is_empty() {
        return;
    }
    let mut known_until = BTreeMap::new();
    for (key, spans) in builder.tracks() {
        let Some(&stop) = stops.get(&key.process) else { continue };
        let counts = |span: &&Span| key.layer == Layer::Work || builder.labels.get(span.label).kind == Kind::Unrecorded;
        if let Some(last) = spans.iter().filter(counts).map(|span| span.time.end).max() {
            let known = known_until.entry((key.process, key.place)).or_insert(stop);
            *known = last.max(*known);
        }
    }
    mark_rest(builder, known_until);
}

/// Marks each thread or stream from its time to the end of the trace.
fn mark_rest(builder: &mut TraceBuilder, known_until: impl IntoIterator<Item = ((ProcessId, Place), Nanos)>) {
    let (end, label) = (extent(builder).end, builder.labels.add(NOT_IN_THE_FILE, Kind::Unrecorded, Shape::None));
    for ((process, place), last) in known_until.into_iter().filter(|&(_, last)| last < end) {
        builder.add(process, place, Span::new(Interval::new(last, end), label));
    }
}

/// Some versions of PyTorch's profiler record only a few of a graph's nodes. A whole GPU doesn't stand still for long
/// while a graph that has been launched is still to run.
pub fn mark_holes_in_graphs(builder: &mut TraceBuilder) {
    const LONGEST_PAUSE: Nanos = Nanos::micros(200);
    let effects = builder.labels.effects();
    if !effects.contains(&Effect::GraphLaunch) {
        return;
    }
    // A recording can have ten million operations, so each names its track by an index.
    let (mut launched_at, mut work, mut keys) = (HashMap::default(), Vec::new(), Vec::new());
    for (key, spans) in builder.tracks().filter(|(key, _)| key.layer == Layer::Work) {
        match key.place {
            Place::Stream(stream) => {
                let (gpu, track) = ((key.process, stream.device), keys.len() as u32);
                work.extend(spans.iter().map(|span| (gpu, span.time, span.correlation, track)));
                keys.push(key);
            }
            Place::Thread(_) => {
                let graphs = spans.iter().filter(|call| effects[call.label.index()] == Effect::GraphLaunch);
                launched_at.extend(graphs.filter_map(|call| Some(((key.process, call.correlation?), call.time.end))));
            }
        }
    }
    work.sort_unstable();
    let label = builder.labels.add("Part of a graph, not recorded", Kind::Unrecorded, Shape::None);
    for on_one_gpu in work.chunk_by(|a, b| a.0 == b.0) {
        let mut busy_until = Nanos(i64::MIN);
        for &(_, time, correlation, track) in on_one_gpu {
            let key = keys[track as usize];
            let launched = correlation.and_then(|id| launched_at.get(&(key.process, id)));
            let hole = launched.map(|&launched| Interval::new(busy_until.max(launched), time.start));
            if let Some(hole) = hole.filter(|hole| hole.duration() > LONGEST_PAUSE) {
                builder.add(key.process, key.place, Span { correlation, ..Span::new(hole, label) });
            }
            busy_until = busy_until.max(time.end);
        }
    }
}

/// A cut may have taken calls along with their work, and whole streams. So the GPU is unknown from the earliest
/// point at which a thread's calls stop, or from the start of a thread that has none.
pub fn mark_work_of_lost_calls(builder: &mut TraceBuilder, header_names_gpu: bool) {
    let shows_cuda = builder.tracks().any(|(key, spans)| key.layer == Layer::Work && !spans.is_empty());
    if !header_names_gpu && !shows_cuda {
        return;
    }
    let mut calls_known_until = BTreeMap::new();
    for (key, spans) in builder.tracks().filter(|(key, _)| matches!(key.place, Place::Thread(_))) {
        let Some(time) = spans.iter().map(|span| span.time).reduce(Interval::hull) else { continue };
        if key.layer == Layer::Work {
            calls_known_until.insert((key.process, key.place), time.end);
        } else if key.layer == Layer::Operators {
            calls_known_until.entry((key.process, key.place)).or_insert(time.start);
        }
    }
    let (end, mut marks) = (extent(builder).end, BTreeMap::new());
    for ((process, _), start) in calls_known_until {
        let mark = marks.entry(process).or_insert_with(|| vec![(Interval::new(start, end), None)]);
        mark[0].0.start = mark[0].0.start.min(start);
    }
    mark_gpus(builder, NOT_IN_THE_FILE, marks);
}

const NOT_IN_THE_FILE: &str = "not in the file";

/// Sorted stretches that don't overlap, each with the call that it stands for.
type Marks = Vec<(Interval, Option<Correlation>)>;

/// A process's marks go on its first stream, in the gaps between what is there, since a stream does one thing at a time.
fn mark_gpus(builder: &mut TraceBuilder, name: &str, marks: BTreeMap<ProcessId, Marks>) {
    let label = builder.labels.add(name, Kind::Unrecorded, Shape::None);
    let mut first_streams: BTreeMap<ProcessId, (Place, Vec<Interval>)> = BTreeMap::new();
    for layer in [Layer::Work, Layer::Notes] {
        let tracks = builder.tracks().filter(|(key, _)| key.layer == layer && matches!(key.place, Place::Stream(_)));
        for (key, spans) in tracks {
            let (place, taken) = first_streams.entry(key.process).or_insert((key.place, Vec::new()));
            if *place == key.place {
                let work = spans.iter().filter(|span| builder.labels.get(span.label).kind != Kind::Sync);
                taken.extend(work.map(|span| span.time));
            }
        }
    }
    for (process, marks) in marks {
        let (place, taken) = first_streams.remove(&process).unwrap_or((Place::Stream(StreamId::default()), Vec::new()));
        let taken = Kept::new(None, taken).intervals;
        for (time, correlation) in marks {
            let later = &taken[taken.partition_point(|taken| taken.end <= time.start)..];
            let inside = later.iter().copied().take_while(|taken| taken.start < time.end);
            let mut start = time.start;
            for taken in inside.chain([Interval::new(time.end, time.end)]) {
                if start < taken.start {
                    builder.add(
                        process,
                        place,
                        Span { correlation, ..Span::new(Interval::new(start, taken.start), label) },
                    );
                }
                start = taken.end;
            }
        }
    }
}

fn extent(builder: &TraceBuilder) -> Interval {
    builder.tracks().flat_map(|(_, spans)| spans).map(|span| span.time).reduce(Interval::hull).unwrap_or_default()
}

/// For a file that stops early. PyTorch writes all operators first and the GPU's work last, so a cut leaves rows
/// that end at different times: each is unknown from its last work to the end of the trace.
pub fn mark_ends(builder: &mut TraceBuilder) {
    let mut last_known = BTreeMap::new();
    for (key, spans) in builder.tracks() {
        let Some(last) = spans.iter().map(|span| span.time.end).max() else { continue };
        if key.layer != Layer::Notes {
            let known = (key.layer == Layer::Work, last);
            let entry = last_known.entry((key.process, key.place)).or_insert(known);
            *entry = known.max(*entry);
        }
    }
    mark_rest(builder, last_known.into_iter().map(|(place, (_, last))| (place, last)));
}

/// A stream runs its work in the order of the calls. So an operation with no time ran after its own call and the
/// operation before it, and before the one after it.
pub fn mark_untimed(builder: &mut TraceBuilder, operations: &[Untimed]) {
    if operations.is_empty() {
        return;
    }
    let whole = extent(builder);
    let (mut calls, mut timed) = (BTreeMap::new(), BTreeMap::new());
    for (key, spans) in builder.tracks().filter(|(key, _)| key.layer == Layer::Work) {
        for (id, time) in spans.iter().filter_map(|span| Some((span.correlation?, span.time))) {
            match key.place {
                Place::Thread(_) => calls.insert((key.process, id), time),
                Place::Stream(_) => timed.insert(((key.process, key.place), id), time),
            };
        }
    }
    let mut gaps: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &operation @ (home, id) in operations {
        let before = timed.range(..operation).next_back().filter(|((other, _), _)| *other == home);
        let after = timed.range(operation..).next().filter(|((other, _), _)| *other == home);
        let called = calls.get(&(home.0, id)).map_or(whole.start, |call| call.start);
        let start = before.map_or(called, |(_, time)| time.end.max(called));
        let end = after.map_or(whole.end, |(_, time)| time.start);
        gaps.entry(home).or_default().extend((start < end).then_some(Interval::new(start, end)));
    }
    let label = builder.labels.add("work with no time in the file", Kind::Unrecorded, Shape::None);
    for ((process, place), gaps) in gaps {
        Kept::new(None, gaps)
            .intervals
            .into_iter()
            .for_each(|time| builder.add(process, place, Span::new(time, label)));
    }
}
