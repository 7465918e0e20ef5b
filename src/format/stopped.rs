//! Notices that a profiler stopped recording CUDA while the program went on using it.
//!
//! PyTorch records operators itself and CUDA through CUPTI. When CUPTI's buffers are full, calls and GPU work stop,
//! operators go on, and nothing in the file says so. A program that ends with work on the CPU has that shape too, and
//! its operators have the same names. What differs is that here the same sequence goes on, less its launches.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::trace::{
    Effect, Interval, Kept, LabelId, Layer, Mode, Nanos, Place, ProcessId, Span, TraceBuilder, without_serial,
};

/// Fewer missing launches than this can be chance.
pub const LEAST_EVIDENCE: usize = 3;

#[derive(Default)]
struct Thread<'a> {
    calls: &'a [Span],
    operators: &'a [Span],
    ranges: &'a [Span],
}

/// Each process whose calls stop early, with the end of its last call.
pub fn calls_stop(builder: &TraceBuilder) -> BTreeMap<ProcessId, Nanos> {
    let mut processes: BTreeMap<ProcessId, BTreeMap<Place, Thread>> = BTreeMap::new();
    for (key, spans) in builder.tracks().filter(|(key, _)| matches!(key.place, Place::Thread(_))) {
        let thread = processes.entry(key.process).or_default().entry(key.place).or_default();
        match key.layer {
            Layer::Work => thread.calls = spans,
            Layer::Operators => thread.operators = spans,
            Layer::Ranges => thread.ranges = spans,
            Layer::PythonFrames | Layer::Notes => {}
        }
    }
    let effects = builder.labels.effects();
    let stop = |(process, threads): (ProcessId, BTreeMap<Place, Thread>)| {
        Some((process, stop_of(builder, &effects, &Vec::from_iter(threads.into_values()))?))
    };
    processes.into_iter().filter_map(stop).collect()
}

fn stop_of(builder: &TraceBuilder, effects: &[Effect], threads: &[Thread]) -> Option<Nanos> {
    let calls = || threads.iter().flat_map(|thread| thread.calls);
    let stop = calls().map(|call| call.time.end).max()?;
    let silent: Vec<_> = threads.iter().flat_map(|thread| silent_operators(thread, effects, stop)).collect();
    if silent.len() < LEAST_EVIDENCE {
        return None;
    }
    // A program that is done with the GPU waits for it. After such a wait, only another round of a loop is evidence.
    let last = |is_such: fn(Effect) -> bool| {
        calls().filter(|call| is_such(effects[call.label.index()])).map(|call| call.time.start).max()
    };
    let has_waited = last(|effect| effect.is_sync() || effect == Effect::Copy(Mode::Plain)) >= last(starts_work);
    if !has_waited {
        return Some(stop);
    }
    let rounds = later_rounds(builder, threads, stop);
    let is_in_a_round = |&&start: &&Nanos| {
        rounds.get(rounds.partition_point(|round| round.end < start)).is_some_and(|round| round.start <= start)
    };
    (silent.iter().filter(is_in_a_round).count() >= LEAST_EVIDENCE).then_some(stop)
}

fn starts_work(effect: Effect) -> bool {
    matches!(effect, Effect::Launch | Effect::GraphLaunch | Effect::Copy(_) | Effect::Memset(_))
}

/// The starts of the operators after `stop` that, with the same operator before them, had always started GPU work.
fn silent_operators(thread: &Thread, effects: &[Effect], stop: Nanos) -> Vec<Nanos> {
    if thread.calls.is_empty() || thread.operators.iter().all(|operator| operator.time.start < stop) {
        return Vec::new();
    }
    let launches = thread.calls.iter().filter(|call| starts_work(effects[call.label.index()]));
    let mut launches: Vec<_> = launches.map(|call| call.time.start).collect();
    launches.sort_unstable();
    let mut operators: Vec<_> = thread.operators.iter().map(|operator| (operator.time, operator.label)).collect();
    operators.sort_unstable_by_key(|(time, _)| (time.start, Reverse(time.end)));

    let mut always_launches: HashMap<[LabelId; 2], bool> = HashMap::default();
    let mut silent = Vec::new();
    for &[(_, before), (time, label)] in operators.array_windows() {
        if time.start >= stop {
            silent.extend((always_launches.get(&[before, label]) == Some(&true)).then_some(time.start));
        } else if time.end <= stop {
            let next_launch = launches.get(launches.partition_point(|&launch| launch < time.start));
            *always_launches.entry([before, label]).or_insert(true) &= next_launch.is_some_and(|&at| at <= time.end);
        }
    }
    silent
}

/// The time in ranges that start after `stop` and have the name of an earlier one, sorted and apart.
fn later_rounds(builder: &TraceBuilder, threads: &[Thread], stop: Nanos) -> Vec<Interval> {
    let name = |range: &Span| without_serial(builder.labels.name(builder.labels.get(range.label).name));
    let ranges = || threads.iter().flat_map(|thread| thread.ranges);
    let earlier: HashSet<_> = ranges().filter(|range| range.time.start < stop).map(name).collect();
    let later = ranges().filter(|range| range.time.start >= stop && earlier.contains(&name(range)));
    Kept::new(None, later.map(|range| range.time).collect()).intervals
}
