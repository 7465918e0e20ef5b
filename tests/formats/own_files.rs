//! What we write reads back, today and in every later release.

use std::collections::BTreeMap;

use cuwhy::format::{chrome, native};
use cuwhy::trace::*;
use serde_json::Value;

use super::*;

/// Uses every value that version 1 of the format can hold. tests/data/formats/v1.cuwhy is this trace: never change either.
pub fn version_1() -> Trace {
    let mut trace = version_1_pass(0);
    let verdicts = [Verdict::Passed, Verdict::Failed, Verdict::Undecided, Verdict::Hazard, Verdict::Note];
    let reads = [ReadResult::Differing(3), ReadResult::BeforeData, ReadResult::AfterData, ReadResult::Ready];
    let mut run = Run { path: "a.ron".into(), source: "Scenario()".into(), shown_pass: 1, ..Run::default() };
    run.parameters = [("size".into(), "1 MiB".into())].into();
    (run.timing, run.step_lines, run.failure) = (Timing::Events, vec![4, 5], Some("a fault".into()));
    (run.pass_walls, run.uninstrumented_walls) = (vec![Nanos(7), Nanos(8)], vec![Nanos(6)]);
    (run.other_passes, run.clock_uncertainty) = (vec![version_1_pass(3)], Some(Nanos(900)));
    run.checks = verdicts.map(|verdict| Check { verdict, line: 4, message: "why".into() }).into();
    run.reads = reads.into_iter().chain([ReadResult::NotReady]).map(|read| (id(1), read)).collect();
    trace.run = Some(run);
    trace
}

fn id(number: u32) -> Correlation {
    Correlation::new(number).unwrap()
}

fn version_1_pass(delay: i64) -> Trace {
    let stream = |number| StreamId { device: DeviceId(1), number };
    let mut builder = TraceBuilder::default();
    let meta = &mut builder.meta;
    (meta.title, meta.source, meta.epoch) = ("all".into(), Source::Simulated, Some(Nanos(1 << 60)));
    (meta.producer, meta.driver) = (Some("a test".into()), Some("13.0".into()));
    (meta.settings, meta.warnings) = ([("CUDA_LAUNCH_BLOCKING".into(), "1".into())].into(), vec!["lost".into()]);
    meta.kept = Some(Kept::new(Some("step".into()), vec![Interval::new(Nanos(-50), Nanos(900))]));
    let mut process = Process { name: "main".into(), pid: Some(42), rank: Some(3), ..Process::default() };
    (process.host, process.thread_names) = (Some("node".into()), [(ThreadId(u64::MAX), "worker".into())].into());
    let device = process.devices.entry(DeviceId(1)).or_default();
    (device.name, device.multiprocessors, device.threads_per_multiprocessor) = ("H100".into(), Some(132), Some(2048));
    for (number, kind) in
        (7..).zip([StreamKind::Legacy, StreamKind::Blocking, StreamKind::NonBlocking, StreamKind::PerThread])
    {
        let info = process.streams.entry(stream(number)).or_default();
        (info.name, info.kind, info.priority, info.context) = (Some("s".into()), Some(kind), Some(-1), Some(2));
    }
    meta.add_process(Process::default());
    let process = meta.add_process(process);

    let bytes = Some(Bytes(5));
    let launch = LaunchShape {
        grid: [1, 2, 3],
        block: [4, 5, 6],
        registers: Some(7),
        static_shared: bytes,
        dynamic_shared: None,
        total_shared: None,
    };
    let mut forms = vec![
        (Kind::Call, Shape::Call { api: Api::Runtime, driver_call: Some(builder.labels.intern_name("cuMemcpy")) }),
        (Kind::Call, Shape::Call { api: Api::Driver, driver_call: None }),
        (Kind::Kernel, Shape::Kernel(launch)),
        (Kind::Memset, Shape::Memset { bytes, memory: Memory::Device }),
    ];
    use {Direction as D, Kind as K, Memory as M};
    let directions = [D::Unknown, D::HostToDevice, D::DeviceToHost, D::DeviceToDevice, D::HostToHost, D::PeerToPeer];
    let memories = [M::Unknown, M::Pageable, M::Pinned, M::Device, M::Array, M::Managed];
    let copy =
        |(direction, from)| (K::Copy, Shape::Copy(Transfer { direction, bytes, from, to: M::Pinned, batch: None }));
    forms.extend(directions.into_iter().zip(memories).map(copy));
    let bare =
        [K::HostWork, K::Operator, K::PythonFrame, K::Range, K::HostFunction, K::Sync, K::Overhead, K::Unrecorded];
    forms.extend(bare.map(|kind| (kind, Shape::None)));
    for (index, (kind, shape)) in (0..).zip(forms) {
        let name = builder.labels.intern_name(&format!("\"{kind:?}\\\u{1b}é"));
        let certainty = if index % 2 == 0 { Certainty::Bound } else { Certainty::Exact };
        let label = builder.labels.intern(Label { name, kind, shape, certainty, site: None });
        let start = Nanos(delay + 10 * i64::from(index) - 50);
        let mut span = Span::new(Interval::new(start, start + Nanos(15 * i64::from(index % 3))), label);
        span.correlation = Correlation::new((index + 1) % 3);
        span.arguments = (index % 4 != 3).then(|| builder.arguments.push(format!(r#"{{"n":[{index}]}}"#)));
        let place = if kind.is_gpu_operation() { Place::Stream(stream(7)) } else { Place::Thread(ThreadId(u64::MAX)) };
        builder.add(process, place, span);
    }
    let relations = [
        Relation::RecordsEvent { stream: stream(7) },
        Relation::StreamWaits { stream: stream(8), record: Some(id(1)), recorded_in: Some(stream(7)) },
        Relation::SyncsEvent { record: None, recorded_in: Some(stream(9)) },
        Relation::SyncsStream { stream: stream(10) },
        Relation::SyncsDevice { device: DeviceId(1) },
    ];
    let dependency = |(number, relation)| Dependency { call: CallId { process, correlation: id(number) }, relation };
    builder.tables.dependencies = (1..).zip(relations).map(dependency).collect();
    builder.finish()
}

/// All but arguments and other passes, with no table's indices in it.
fn facts(trace: &Trace) -> Vec<String> {
    let mut facts =
        vec![format!("{:?} {:?}", trace.meta, trace.tables.dependencies), serde_json::to_string(&trace.run).unwrap()];
    facts.extend(trace.spans().map(|(at, span)| {
        let Label { kind, mut shape, certainty, .. } = *trace.label(&span);
        let driver_call = match &mut shape {
            Shape::Call { driver_call, .. } => driver_call.take().map(|name| trace.labels.name(name)),
            _ => None,
        };
        let key = trace.track(at.track).key;
        format!(
            "{:?}",
            (key, at.lane, span.time, span.correlation, trace.name(&span), kind, shape, certainty, driver_call)
        )
    }));
    facts
}

fn assert_identical(found: &Trace, wanted: &Trace) {
    assert_eq!(facts(found), facts(wanted));
    let arguments =
        |trace: &Trace| Vec::from_iter(trace.spans().map(|(_, span)| trace.arguments.text(span.arguments?)));
    assert_eq!(arguments(found), arguments(wanted));
    let [found, wanted] = [found, wanted].map(|trace| trace.run.as_ref().map_or(&[][..], |run| &run.other_passes));
    assert_eq!(found.len(), wanted.len());
    found.iter().zip(wanted).for_each(|(found, wanted)| assert_identical(found, wanted));
}

#[test]
fn the_committed_version_1_files_open_whole() {
    assert_identical(&open("v1.cuwhy"), &version_1());
    let scenario = open("v1-scenario.cuwhy");
    let run = scenario.run.as_ref().unwrap();
    assert_eq!((scenario.meta.source, run.other_passes.len()), (Source::Simulated, 1));
    assert_eq!(scenario.wall(), run.pass_walls[run.shown_pass]);
    assert!(run.source.contains("Scenario(") && !of_kind(&scenario, Kind::Kernel).is_empty());
}

#[test]
fn a_native_file_loses_nothing() {
    for trace in [version_1(), open("jax.trace.json.gz"), Trace::default()] {
        assert_identical(&read(written(native::write, &trace)), &trace);
    }
}

#[test]
fn a_native_file_that_is_changed_cut_or_newer_is_refused() {
    let mut file = written(native::write, &version_1());
    for at in 12..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert!(matches!(try_read(changed), Err(Problem::Corrupt(_))));
        assert!(matches!(try_read(&file[..at]), Err(Problem::Corrupt(_))));
    }
    file[8] = 3;
    assert!(try_read(file).unwrap_err().to_string().contains("version 3"));
}

#[test]
fn exported_json_reads_back_the_same_and_keeps_its_arguments() {
    for trace in [version_1(), open("jax.trace.json.gz"), Trace::default()] {
        let copy = read(written(chrome::write, &trace));
        assert_eq!(facts(&copy), facts(&trace));
        for ((_, before), (_, after)) in trace.spans().zip(copy.spans()) {
            for (key, value) in before.arguments.map(|id| trace.arguments.get(id)).unwrap_or_default() {
                assert_eq!(copy.arguments.get(after.arguments.unwrap())[&key], value);
            }
        }
    }
}

#[test]
fn exported_json_has_no_overlap_in_a_row_no_negative_time_and_a_flow_to_each_launch() {
    let trace = version_1();
    let file: Value = serde_json::from_slice(&written(chrome::write, &trace)).unwrap();
    let events = |phase| file["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    let nanos = |value: &Value| (value.as_f64().unwrap() * 1000.0).round() as i64;
    let mut ends = BTreeMap::new();
    for event in events("X") {
        let start = nanos(&event["ts"]);
        assert!(ends.insert(event["tid"].as_u64(), start + nanos(&event["dur"])).unwrap_or(0) <= start);
    }
    assert_eq!(events("X").count(), trace.span_count());
    assert_eq!((events("s").count(), events("f").count()), (5, 5));
    for flow in events("s").chain(events("f")) {
        assert!(events("X").any(|event| ["pid", "tid", "ts"].iter().all(|key| event[key] == flow[key])));
    }
    let mut groups = events("M").filter(|event| event["name"] == "process_name");
    assert!(groups.all(|group| group["args"]["name"].as_str().unwrap().ends_with("simulated")));
}
