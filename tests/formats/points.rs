//! Chrome JSON's events of no length: forward-backward arrows, memory events and counters.

use cuwhy::format::{self, ReadOptions};
use cuwhy::trace::{Counter, DeviceId, Kind, Moment, Place, Trace};

use crate::{data, document, event, launch, read, readings};

fn arrow(phase: char, id: u32, (pid, tid): (i64, i64), time: i64) -> String {
    format!(r#"{{"ph":"{phase}","id":{id},"pid":{pid},"tid":{tid},"ts":{time},"cat":"fwdbwd","name":"fwdbwd"}}"#)
}

/// A forward operator at `start`, and its backward one 10 µs later on another thread, in PyTorch's order.
fn step(pid: i64, start: i64) -> String {
    let backward = [event("cpu_op", "MmBackward0", (pid, -2), start + 10, 5, ""), arrow('f', 1, (pid, -2), start + 10)];
    let forward = [event("cpu_op", "aten::mm", (pid, 1), start, 5, ""), arrow('s', 1, (pid, 1), start)];
    [backward, forward].concat().join(",")
}

/// The operators at the two ends of each link.
fn linked(trace: &Trace) -> Vec<[(u32, &str, i64); 2]> {
    let operator = |at: Moment, thread| {
        let tracks = trace.tracks_of(at.process).filter(|(_, track)| track.key.place == Place::Thread(thread));
        let mut spans = tracks.flat_map(|(id, _)| trace.spans_of(id)).map(|(_, span)| span);
        let span = spans.find(|span| span.time.start == at.time && trace.label(span).kind == Kind::Operator);
        (at.process.0, trace.name(&span.expect("a link's end is an operator's start")), at.time.0)
    };
    let links = trace.tables.links.iter();
    links.map(|it| [operator(it.forward, it.forward_thread), operator(it.backward, it.backward_thread)]).collect()
}

#[test]
fn every_arrow_of_a_real_trace_links_a_forward_operator_to_a_backward_one() {
    let bytes = std::fs::read(data("train.json.gz")).unwrap();
    let trace = format::read_bytes(bytes, ReadOptions { skip_arguments: true }).unwrap();
    let links = linked(&trace);
    assert_eq!(links.len(), 573);
    assert!(links.iter().all(|[forward, backward]| forward.1.starts_with("aten::") && backward.1.contains("Backward")));
    assert_eq!(links.iter().filter(|[from, to]| (from.1, to.1) == ("aten::addmm", "AddmmBackward0")).count(), 36);
}

#[test]
fn arrows_of_one_number_stay_in_their_process_and_window_through_a_merge() {
    let file = |base: i64, events: &[String]| read(document(&format!(r#""baseTimeNanoseconds":{base},"#), events));
    let unpaired = arrow('f', 2, (7, -2), 110);
    let first = file(5_000_000, &[step(7, 100), step(8, 103), step(7, 200), unpaired]);
    let pair = |process, time| [(process, "aten::mm", time), (process, "MmBackward0", time + 10_000)];
    assert_eq!(linked(&first), [pair(0, 0), pair(0, 100_000), pair(1, 3000)]);
    assert!(first.meta.warnings.is_empty());

    let merged = format::merge(vec![("b".into(), file(4_000_000, &[step(9, 100)])), ("a".into(), first)]).unwrap();
    assert_eq!(linked(&merged), [pair(0, 0), pair(1, 1_000_000), pair(1, 1_100_000), pair(2, 1_003_000)]);
}

#[test]
fn memory_events_give_each_gpus_totals() {
    let memory = |time: i64, kind: i64, device: i64, totals: &str| {
        let arguments = format!(r#"{{{totals}"Bytes": 512, "Device Id": {device}, "Device Type": {kind}}}"#);
        format!(r#"{{"ph":"i","s":"t","name":"[memory]","pid":7,"tid":7,"ts":{time},"args":{arguments}}}"#)
    };
    let totals = r#""Total Reserved": 5993660416, "Total Allocated": 1024, "#;
    let events = [
        launch("k", (7, 7), 1, 10, 12),
        memory(14, 1, 1, totals),
        memory(11, 1, 0, r#""Total Reserved": -1, "Total Allocated": 0, "#),
        memory(12, 0, -1, totals),
        memory(13, 1, 0, ""),
    ];
    let trace = read(document(r#""baseTimeNanoseconds":1000,"#, &events));
    let expected = [
        (0, 1000, Counter::TensorMemory(DeviceId(0)), 0.0),
        (0, 4000, Counter::DeviceMemory(DeviceId(1)), 5_993_660_416.0),
        (0, 4000, Counter::TensorMemory(DeviceId(1)), 1024.0),
    ];
    assert_eq!((readings(&trace), trace.meta.warnings.len()), (expected.to_vec(), 0));
}

#[test]
fn each_series_is_a_counter_and_a_bad_one_costs_only_itself() {
    let counter = |head: &str, arguments: &str| format!(r#"{{"ph":"C",{head},"args":{{{arguments}}}}}"#);
    let events = [
        launch("k", (7, 7), 1, 10, 12),
        counter(r#""name":"cache","pid":7,"ts":1"#, r#""hits":3,"misses":nan,"rate":"-2.5e-1""#),
        counter(r#""name":"queue","id":"a","pid":7,"ts":2"#, r#""value":4"#),
        counter(r#""name":"power","pid":0,"ts":3"#, r#""power":300"#),
        counter(r#""name":"power","pid":"GPU 1","ts":4"#, r#""power":250"#),
        counter(r#""name":"untimed","pid":7"#, r#""value":1"#),
    ];
    let trace = read(document("", &events));
    let expected = [
        (1000, "cache hits", 3.0),
        (1000, "cache rate", -0.25),
        (2000, "queue (a)", 4.0),
        (3000, "power (pid 0)", 300.0),
        (4000, "power (GPU 1)", 250.0),
    ];
    assert_eq!(readings(&trace), expected.map(|(time, name, value)| (0, time, Counter::Named(name.into()), value)));
    assert_eq!((trace.meta.processes.len(), trace.wall().0), (1, 7000));
    assert_eq!(trace.meta.warnings, ["skipped 2 damaged events"]);
}

#[test]
fn counters_keep_their_names_across_the_chunks_of_a_long_file() {
    let name = |time: i64| format!("c{} s{}", time / 700, time % 7);
    let counter = |time: i64| {
        format!(r#"{{"ph":"C","name":"c{}","pid":7,"ts":{time},"args":{{"s{}":{time}}}}}"#, time / 700, time % 7)
    };
    let events: Vec<_> = (0..30_000).map(counter).chain([launch("k", (7, 7), 1, 10, 12)]).collect();
    let expected = (0..30_000).map(|time| (0, time * 1000, Counter::Named(name(time)), time as f64));
    assert!(readings(&read(document("", &events))).into_iter().eq(expected));
}
