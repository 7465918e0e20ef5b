//! Chrome JSON from each producer, with the flaws that they write.

use cuwhy::analysis::overlap::{self, Gpu};
use cuwhy::format::limits;
use cuwhy::internals::execution::Blocking;
use cuwhy::trace::{
    Bytes, CallId, Correlation, Direction, Interval, Memory, Nanos, Place, ProcessId, Relation, Shape, StreamId,
};

use super::*;

fn kernel(name: &str, start: i64) -> String {
    event("kernel", name, (0, 7), start, 5, r#""device":0,"stream":7"#)
}

fn kernel_names(trace: &Trace) -> Vec<&str> {
    of_kind(trace, Kind::Kernel).into_iter().map(|(name, ..)| name).collect()
}

#[test]
fn awkward_files_give_their_kernels_and_warn_only_of_losses() {
    for (name, kernels, wall, warnings) in [
        ("base_time_last", 1, 5000, 0),
        ("control_byte", 1, 14_000, 0),
        ("cut_short", 1, 5000, 1),
        ("epoch_precision", 2, 210, 0),
        ("not_utf8", 1, 14_000, 0),
        ("open_array", 1, 5000, 0),
        ("overlap_on_one_stream", 2, 9000, 0),
        ("sync_row", 1, 30_000, 0),
        ("text_pid", 0, 2000, 0),
        ("untimed_kernel", 1, 5000, 1),
        ("windows_paths", 1, 14_000, 0),
    ] {
        let trace = open(&format!("awkward/{name}.json"));
        let found = (kernel_names(&trace).len(), trace.wall().0, trace.meta.warnings.len());
        assert_eq!(found, (kernels, wall, warnings), "{name}");
    }
    assert_eq!(of_kind(&open("awkward/windows_paths.json"), Kind::PythonFrame)[0].0, r"C:\work\utils\net.py(3): f");
    assert_eq!(open("awkward/base_time_last.json").meta.epoch, Some(Nanos(1_700_000_000_000_010_500)));
}

#[test]
fn pytorch_and_jax_captures_have_their_totals_and_shapes() {
    for (name, counts, kernel_time, first_upload) in [
        ("train.json.gz", [810, 48, 51], 7_544_138, Bytes::mib(4)),
        ("jax.trace.json.gz", [30, 20, 0], 154_082, Bytes::mib(2)),
    ] {
        let trace = open(name);
        assert_eq!([Kind::Kernel, Kind::Copy, Kind::Memset].map(|kind| of_kind(&trace, kind).len()), counts);
        let total: i64 = of_kind(&trace, Kind::Kernel).iter().map(|(_, start, end)| end - start).sum();
        assert_eq!((total, trace.meta.processes.len(), trace.meta.warnings.len()), (kernel_time, 1, 0));
        let copies = trace.spans().map(|(_, span)| span).filter(|span| trace.label(span).kind == Kind::Copy);
        let first = copies.min_by_key(|span| span.time).unwrap();
        let Shape::Copy(copy) = trace.label(&first).shape else { panic!("{name}") };
        assert_eq!(
            (copy.direction, copy.from, copy.bytes),
            (Direction::HostToDevice, Memory::Pinned, Some(first_upload))
        );
        assert!(!trace.arguments.get(first.arguments.unwrap()).is_empty());
        let call = CallId { process: ProcessId(0), correlation: first.correlation.unwrap() };
        assert_eq!(trace.correlated(call).count(), 2);
    }
}

#[test]
fn the_same_events_read_the_same_however_they_are_saved() {
    let events = [kernel("a", 10), kernel("b", 20)];
    let whole = document("", &events);
    let pretty = serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(&whole).unwrap()).unwrap();
    for bytes in [
        format!("\u{feff}{}", pretty.replace('\n', "\r\n")).into_bytes(),
        events.join("\n").into_bytes(),
        format!("[{}]", events.join(",")).into_bytes(),
        document(r#""traceName":"C:\dir\","note":"a "b" c","#, &events).into_bytes(),
        [gzip(&whole.as_bytes()[..99]), gzip(&whole.as_bytes()[99..])].concat(),
        gzip(&zstd::encode_all(whole.as_bytes(), 1).unwrap()),
    ] {
        let trace = read(bytes.clone());
        let found = (of_kind(&trace, Kind::Kernel), &trace.meta.warnings[..]);
        assert_eq!(found, (vec![("a", 10_000, 15_000), ("b", 20_000, 25_000)], &[][..]), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_damaged_event_costs_only_itself_wherever_it_stands() {
    for damaged in [
        r#"{"ph":"X","name":"no closing quote"#,
        r#"{"ph":"X","name":"no brace","ts":1,"dur":1"#,
        r#"{"ph":"X","name":"open list","args":{"a":[1"#,
        r#"{"ph":"X","ts":"#,
        r#"{"ph":"X","ts":1,"dur":-4}"#,
        r#"{"ph":"X","ts":-40,"dur":4}"#,
        r#"{"ph":"X","ts":1,"dur":1e30}"#,
        r#"{"ph":"X","ts":null,"dur":1}"#,
        r#"{"name":"no phase"}"#,
        "\0\0\0 junk",
        r#"], "block": [1, 1]}}"#,
    ] {
        for position in 0..3 {
            let mut events = vec![kernel("a", 10), kernel("b", 20)];
            events.insert(position, damaged.to_owned());
            let trace = read(document("", &events));
            let found = (kernel_names(&trace), trace.wall().0, trace.meta.warnings.len());
            assert_eq!(found, (vec!["a", "b"], 15_000, 1), "{damaged} at {position}");
        }
    }
}

#[test]
fn raw_quotes_and_bare_words_are_kept_as_text() {
    let name = r#"<module "m", 2>"#;
    let trace = read(document("", &[event("kernel", name, (0, 7), 1, 5, r#""rate": inf, "dir": "C:\", "n": 3"#)]));
    assert_eq!((kernel_names(&trace), trace.meta.warnings.len()), (vec![name], 0));
    let arguments = trace.arguments.text(trace.spans().next().unwrap().1.arguments.unwrap());
    assert_eq!(arguments.unwrap(), r#"{"rate":"inf","dir":"C:\\","n":3}"#);
}

#[test]
fn a_cut_file_keeps_what_came_before_and_the_rest_is_not_idle() {
    let mut events = vec![event("cpu_op", "step", (9, 9), 1, 90_000, "")];
    events.extend((1..8000).map(|index| kernel("k", 10 * index)));
    let whole = document("", &events).into_bytes();
    for packed in [whole.clone(), gzip(&whole), zstd::encode_all(&whole[..], 1).unwrap()] {
        let trace = read(&packed[..packed.len() * 3 / 4]);
        let kernels = of_kind(&trace, Kind::Kernel);
        assert!((3000..7999).contains(&kernels.len()));
        assert!(matches!(&trace.meta.warnings[..], [warning] if warning.contains("cut off")));
        let unknown = of_kind(&trace, Kind::Unrecorded);
        assert_eq!(unknown.last().unwrap(), &("not in the file", kernels.last().unwrap().2, 90_001_000));
    }
}

#[test]
fn wherever_a_file_is_cut_no_time_in_which_the_gpu_worked_reads_as_idle() {
    let on_stream_8 = |launch: String| launch.replace(r#""stream":7"#, r#""stream":8"#);
    let mut events =
        vec![event("cpu_op", "forward", (9, 9), 1, 99, ""), event("cpu_op", "backward", (9, 10), 30, 70, "")];
    events.extend([launch("a", (9, 9), 1, 10, 12), on_stream_8(launch("b", (9, 9), 2, 20, 22))]);
    events.extend([launch("d", (9, 9), 4, 70, 72), on_stream_8(launch("c", (9, 10), 3, 40, 42))]);
    let whole = document(r#""deviceProperties":[{"id":0}],"#, &events);
    let after_operators = whole.find("cuda_runtime").unwrap();
    for cut in (after_operators..whole.len()).step_by(20) {
        let trace = read(&whole[..cut]);
        for start in [12, 22, 42, 72] {
            let kernel = Interval::new(Nanos::micros(start), Nanos::micros(start + 5));
            assert_eq!(overlap::within(&trace, &Blocking::of(&trace), kernel).gpu(Gpu::Idle), Nanos::ZERO, "at {cut}");
        }
    }
}

#[test]
fn a_launch_with_no_kernel_is_unrecorded_until_the_next_sync_unless_a_graph_captured_it() {
    let call = |name, id: i64| event("cuda_runtime", name, (9, 9), 10 * id, 4, &format!(r#""correlation":{id}"#));
    let mut events =
        vec![call("cudaLaunchKernel", 1), launch("kept", (9, 9), 2, 20, 22), call("cudaDeviceSynchronize", 3)];
    events.extend([call("cudaStreamBeginCapture", 4), call("cudaLaunchKernel", 5), call("cudaStreamEndCapture", 6)]);
    let trace = read(document("", &events));
    let name = "Launched work, not recorded";
    assert_eq!(of_kind(&trace, Kind::Unrecorded), [(name, 10_000, 22_000), (name, 27_000, 34_000)]);
    assert_eq!(read(written(format::chrome::write, &trace)).span_count(), trace.span_count());
}

#[test]
fn a_long_pause_before_a_launched_graphs_node_is_unrecorded_and_one_before_its_launch_is_not() {
    let graph = launch("first", (9, 9), 2, 1000, 1005).replace("cudaLaunchKernel", "cudaGraphLaunch");
    let last = event("kernel", "last", (0, 7), 3000, 5, r#""device":0,"stream":7,"correlation":2"#);
    let trace = read(document("", &[launch("before", (9, 9), 1, 10, 12), graph, last]));
    assert_eq!(of_kind(&trace, Kind::Unrecorded), [("Part of a graph, not recorded", 1_010_000, 3_000_000)]);
}

#[test]
fn more_spans_open_at_once_than_there_may_be_rows_are_refused() {
    let all_open = r#"{"ph":"X","ts":1,"dur":1},"#.repeat(limits::ROWS + 1);
    assert!(matches!(try_read(format!("[{all_open}")), Err(Problem::TooManyRows)));
}

#[test]
fn the_gap_where_an_untimed_kernel_ran_is_not_idle() {
    let lost = launch("lost", (9, 9), 2, 20, 77).replace(r#""ts":77,"dur":5"#, r#""ts":0,"dur":0"#);
    let trace = read(document("", &[launch("a", (9, 9), 1, 10, 12), lost, launch("b", (9, 9), 3, 30, 90)]));
    assert_eq!((kernel_names(&trace), trace.wall().0), (vec!["a", "b"], 85_000));
    assert_eq!(of_kind(&trace, Kind::Unrecorded), [("work with no time in the file", 20_000, 90_000)]);
}

#[test]
fn what_is_no_trace_or_is_past_a_limit_is_refused_by_name() {
    let deep = format!(r#"[{{"ph":"X","args":{}"#, "[".repeat(limits::NESTING + 1));
    let long = [br#"[{"ph":"X","name":""#, &vec![b'x'; limits::EVENT_BYTES + (1 << 20)][..]].concat();
    for (bytes, words) in [
        (Vec::new(), "empty"),
        (b" \n".to_vec(), "empty"),
        (b"hello".to_vec(), "not a trace"),
        (br#"{"a":[1,2]}"#.to_vec(), "no trace events"),
        (br#"[{"a":1}]"#.to_vec(), "no trace events"),
        (b"<?xml version".to_vec(), "XML"),
        (br#"{"traceEvents":[{"ph":"#.to_vec(), "cut off"),
        (deep.into_bytes(), "nests"),
        (long, "longer than"),
    ] {
        let message = try_read(bytes).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    let zeros = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap();
    let bomb = [zstd::encode_all(&b"\x89CUWHY\r\n"[..], 1).unwrap(), zeros.repeat(300)].concat();
    assert!(matches!(try_read(bomb), Err(Problem::TooLarge(_))));
}

#[test]
fn begins_and_ends_pair_by_thread_or_by_id() {
    let edge = |phase: char, name: &str, tid: u32, at: u32, rest: &str| {
        format!(r#"{{"ph":"{phase}","name":"{name}","pid":1,"tid":{tid},"ts":{at}{rest}}}"#)
    };
    let events = [
        edge('E', "", 1, 9, r#","args":{"b":2}"#),
        edge('B', "outer", 1, 1, r#","args":{"a":1}"#),
        edge('B', "inner", 1, 2, ""),
        edge('B', "never ends", 2, 2, ""),
        edge('E', "", 1, 3, ""),
        edge('b', "request", 1, 4, r#","id":"0x1""#),
        edge('e', "request", 2, 6, r#","id":"0x1""#),
    ];
    let trace = read(document("", &events));
    assert_eq!(of_kind(&trace, Kind::Operator), [("outer", 1000, 9000), ("inner", 2000, 3000)]);
    assert_eq!(of_kind(&trace, Kind::Range), [("request", 4000, 6000)]);
    assert_eq!(trace.meta.warnings, ["skipped 1 span with no begin or no end"]);
    let arguments = trace.spans().find_map(|(_, span)| trace.arguments.text(span.arguments?));
    assert_eq!(arguments.unwrap(), r#"{"a":1,"b":2}"#);
}

#[test]
fn sync_records_become_dependencies_but_a_query_does_not() {
    let call = |name, id: i64| event("cuda_runtime", name, (9, 9), id, 1, &format!(r#""correlation":{id}"#));
    let sync = |name, id: i64, stream: i64| {
        let waits = r#""wait_on_stream":7,"wait_on_cuda_event_record_corr_id":1"#;
        event("cuda_sync", name, (0, stream), id, 1, &format!(r#""stream":{stream},"correlation":{id},{waits}"#))
    };
    let calls = [call("cudaEventRecord", 1), call("cudaStreamWaitEvent", 2), call("cudaEventQuery", 3)];
    let trace =
        read(document("", &[&calls[..], &[sync("Stream Wait Event", 2, 20), sync("Event Sync", 3, -1)]].concat()));
    let stream = |number| StreamId { number, ..StreamId::default() };
    let waits = Relation::StreamWaits { stream: stream(20), record: Correlation::new(1), recorded_in: Some(stream(7)) };
    let relations: Vec<_> = trace.tables.dependencies.iter().map(|dependency| dependency.relation).collect();
    assert_eq!(relations, [Relation::RecordsEvent { stream: stream(7) }, waits]);
    assert_eq!(trace.tracks().iter().filter(|track| matches!(track.key.place, Place::Stream(_))).count(), 1);
}

#[test]
fn in_a_merged_file_each_gpu_belongs_to_the_process_that_launched_its_work() {
    let second = launch("second", (200, 200), 1, 50, 60).replace(r#""pid":0"#, r#""pid":1"#);
    let trace = read(document("", &[second, launch("first", (100, 100), 1, 10, 20)]));
    let owner = |name| {
        let (at, _) = trace.spans().find(|(_, span)| trace.name(span) == name).unwrap();
        trace.meta.process(trace.track(at.track).key.process).pid
    };
    assert_eq!([owner("first"), owner("second")], [Some(100), Some(200)]);
}
