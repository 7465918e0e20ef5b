//! What exports show of the tables and of where spans came from.

use std::collections::BTreeMap;

use cuwhy::analysis::sites::{By, Key, groups};
use cuwhy::format::{chrome, csv, native};
use cuwhy::report::export::origins;
use cuwhy::trace::*;
use serde_json::Value;

use crate::{document, event, launch, open, read, written};

fn exported(trace: &Trace) -> Vec<u8> {
    let mut bytes = Vec::new();
    chrome::write_with(trace, &origins(trace), &mut bytes).unwrap();
    bytes
}

fn events(json: &[u8], category: &str) -> Vec<Value> {
    let file: Value = serde_json::from_slice(json).unwrap();
    file["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == category).cloned().collect()
}

/// A module's forward and backward pass with a kernel each, the memory in use, a counter, and two sampled threads.
fn training() -> Trace {
    let point = |rest: &str| format!(r#"{{"pid":7,{rest}}}"#);
    let events = [
        event("python_function", "train.py(3): =step", (7, 1), 10, 20, ""),
        event("python_function", "nn.Module: Linear_0", (7, 1), 11, 9, ""),
        event("cpu_op", "aten::mm", (7, 1), 12, 5, ""),
        launch("forward", (7, 1), 1, 13, 15),
        event("cpu_op", "MmBackward0", (7, 2), 40, 5, ""),
        launch("backward", (7, 2), 2, 41, 43),
        point(r#""ph":"s","cat":"fwdbwd","id":1,"tid":1,"ts":12"#),
        point(r#""ph":"f","cat":"fwdbwd","id":1,"tid":2,"ts":40"#),
        point(r#""ph":"i","name":"[memory]","ts":14,"args":{"Total Allocated":512,"Device Id":0,"Device Type":1}"#),
        point(r#""ph":"C","name":"\"loss\"","ts":2,"args":{"value":0.25}"#),
    ];
    let (mut trace, mut sites) = (read(document(r#""baseTimeNanoseconds":1000,"#, &events)), SiteInterner::default());
    for (thread, start, stack, state) in [
        (1, 0, "main load", ThreadState::Running),
        (9, 1, "poll", ThreadState::Unknown),
        (1, 2, "main load", ThreadState::Asleep),
        (1, 4, "main step", ThreadState::Running),
        (1, 8, "main step", ThreadState::Running),
    ] {
        let push = |caller, name| Some(sites.push(&mut trace.tables, caller, Frame::parse(name)));
        let (stack, start) =
            (stack.split(' ').fold(None, push), Moment { process: ProcessId(0), time: Nanos(start * 1000) });
        trace.tables.samples.push(Sample { start, length: Nanos(2000), thread: ThreadId(thread), stack, state });
    }
    trace
}

#[test]
fn every_table_reads_back_once_however_often_it_is_exported() {
    for trace in [training(), open("train.json.gz")] {
        let copy = read(exported(&trace));
        for copy in [read(exported(&copy)), read(written(native::write, &copy)), copy] {
            assert_eq!((&copy.tables, &copy.meta.warnings), (&trace.tables, &trace.meta.warnings));
            assert_eq!((copy.span_count(), copy.meta.processes.len()), (trace.span_count(), 1));
        }
    }
}

#[test]
fn samples_are_flames_on_rows_that_say_so() {
    let json = exported(&training());
    let file: Value = serde_json::from_slice(&json).unwrap();
    let titles = file["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "thread_name");
    let titles: BTreeMap<_, _> = titles.map(|it| (it["tid"].as_u64(), it["args"]["name"].as_str().unwrap())).collect();
    let bar = |it: &Value| format!("{} {} {} {}", titles[&it["tid"].as_u64()], it["name"], it["ts"], it["dur"]);
    let expected = [
        r#"thread 1 sampled (estimates) "main" 0.0 6.0"#,
        r#"thread 1 sampled (estimates) "load" 0.0 4.0"#,
        r#"thread 1 sampled (estimates) "[asleep]" 2.0 2.0"#,
        r#"thread 1 sampled (estimates) "step" 4.0 2.0"#,
        r#"thread 1 sampled (estimates) "main" 8.0 2.0"#,
        r#"thread 1 sampled (estimates) "step" 8.0 2.0"#,
        r#"thread 9 sampled (estimates) "poll" 1.0 2.0"#,
    ];
    assert_eq!(events(&json, "sampled").iter().map(bar).collect::<Vec<_>>(), expected);
}

#[test]
fn counters_arrows_and_origins_are_there_for_a_viewer() {
    let json = exported(&training());
    let [counters, kernels, arrows, operators] = ["counter", "kernel", "fwdbwd", "cpu_op"].map(|it| events(&json, it));
    let shown = counters.iter().map(|it| format!("{} {} {} {}", it["ph"], it["name"], it["ts"], it["args"]));
    assert!(shown.eq([r#""C" "\"loss\"" 0.0 {"value":0.25}"#, r#""C" "tensor memory" 4.0 {"bytes":512.0}"#]));
    assert_eq!(counters[1]["pid"], kernels[0]["pid"]);

    let places = |events: &[Value]| Vec::from_iter(events.iter().map(|it| [it["tid"].clone(), it["ts"].clone()]));
    assert_eq!(places(&arrows), places(&operators));
    assert!(events(&json, "ac2g").iter().all(|launch| launch["id"] != arrows[0]["id"]));

    let origin = |it: &Value| ["from line", "from operator", "from module"].map(|key| it["args"][key].clone());
    for work in [kernels, events(&json, "cuda_runtime")] {
        let expected = ["aten::mm", "MmBackward0"].map(|operator| ["=step (train.py:3)", operator, "Linear_0"]);
        assert_eq!(work.iter().map(origin).collect::<Vec<_>>(), expected);
    }
    let again = String::from_utf8(exported(&read(json))).unwrap();
    assert_eq!(again.matches("from module").count(), 4);
}

fn sheet(trace: &Trace) -> Vec<BTreeMap<String, String>> {
    let mut bytes = Vec::new();
    csv::write_with(trace, &origins(trace), &mut bytes).unwrap();
    ::csv::Reader::from_reader(&bytes[..]).deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_sheet_adds_up_by_operator_as_the_report_does_and_runs_no_formula() {
    let trace = open("train.json.gz");
    let mut totals = BTreeMap::<String, i64>::new();
    for row in sheet(&trace).iter().filter(|row| matches!(&*row["kind"], "kernel" | "memcpy" | "memset")) {
        *totals.entry(row["operator"].clone()).or_default() += row["duration_ns"].parse::<i64>().unwrap();
    }
    let groups = groups(&trace, By::Operator).into_iter().filter(|group| group.cost.operations > 0);
    let name = |key| if let Key::Operator(name) = key { name } else { String::new() };
    assert_eq!(totals, groups.map(|group| (name(group.key), group.cost.gpu.0)).collect());
    assert!(totals.len() > 10);

    let backward = sheet(&training()).pop().unwrap();
    assert_eq!(
        ["name", "line", "module"].map(|key| &backward[key][..]),
        ["backward", "'=step (train.py:3)", "Linear_0"]
    );
    assert!(sheet(&open("v1-scenario.cuwhy")).iter().any(|row| row["kind"] == "kernel" && row["line"].contains(':')));
}
