//! Captures from an H200 with CUDA 13.0. The figures to expect follow from the programs' sources: events.cu and
//! contexts.cu beside them, and docs/examples/thrust_calls.cu.

use std::path::Path;

use cuwhy::format::{self, ReadOptions};
use cuwhy::internals::execution::Blocking;
use cuwhy::internals::record::Decoder;
use cuwhy::trace::{Bytes, DeviceId, Kind, Nanos, Observer, Relation, Shape, StreamKind, Trace};

use crate::mock::{calls, names, relation, spans, stack};

const EVENTS: &[u8] = include_bytes!("../data/record/events.capture");
const EVENTS_BY_CUPTI_12_0: &[u8] = include_bytes!("../data/record/events_cupti_12_0.capture");
const CONTEXTS: &[u8] = include_bytes!("../data/record/contexts.capture");
const KILLED: &[u8] = include_bytes!("../data/record/killed.capture");
const CUPY: &[u8] = include_bytes!("../data/record/cupy.capture");

fn decode(capture: &[u8], piece: usize) -> Trace {
    let mut decoder = Decoder::default();
    capture.chunks(piece).for_each(|bytes| decoder.feed(bytes));
    decoder.finish()
}

#[test]
fn operations_have_their_shapes_whatever_the_release_or_the_size_of_the_pieces() {
    for (capture, piece) in [(EVENTS, usize::MAX), (EVENTS, 1), (EVENTS_BY_CUPTI_12_0, 100)] {
        let trace = decode(capture, piece);
        assert!(trace.meta.warnings.is_empty());
        assert_eq!(trace.meta.driver.as_deref(), Some("13.0"));
        assert_eq!(names(&trace, Kind::Range), ["set-up", "work"]);
        let copies = ["HtoD (Pinned -> Device)", "DtoD (Device -> Device)", "DtoH (Device -> Pageable)"];
        assert_eq!(names(&trace, Kind::Copy), copies.map(|copy| format!("Memcpy {copy}")));
        assert_eq!(names(&trace, Kind::Memset), ["Memset (Device)"]);

        let kernels = spans(&trace, Kind::Kernel);
        let Shape::Kernel(shape) = trace.label(&kernels[1]).shape else { panic!("a kernel has a launch shape") };
        assert_eq!((shape.grid, shape.block, shape.dynamic_shared), ([2, 1, 1], [64, 1, 1], Some(Bytes(128))));
        assert!((Nanos::micros(1990)..Nanos::micros(2020)).contains(&kernels[1].time.duration()));
        let graph_launch = calls(&trace, "cudaGraphLaunch")[0].correlation;
        assert_eq!((kernels.len(), kernels.iter().filter(|node| node.correlation == graph_launch).count()), (7, 3));
    }
}

#[test]
fn waits_name_their_streams_and_the_record_that_they_wait_for() {
    for capture in [EVENTS, EVENTS_BY_CUPTI_12_0] {
        let trace = decode(capture, usize::MAX);
        let of = |name| relation(&trace, &calls(&trace, name)[0]).unwrap();
        let records = calls(&trace, "cudaEventRecord");
        let [Relation::RecordsEvent { stream: upload }, Relation::RecordsEvent { stream: compute }] =
            [0, 1].map(|index| relation(&trace, &records[index]).unwrap())
        else {
            panic!("both calls record the event")
        };
        let (first, second) = (records[0].correlation, records[1].correlation);
        let waits = Relation::StreamWaits { stream: compute, record: first, recorded_in: Some(upload) };
        assert_eq!(of("cudaStreamWaitEvent"), waits);
        assert_eq!(of("cudaEventSynchronize"), Relation::SyncsEvent { record: second, recorded_in: Some(compute) });
        assert_eq!(of("cudaStreamSynchronize"), Relation::SyncsStream { stream: compute });
        assert_eq!(of("cudaDeviceSynchronize"), Relation::SyncsDevice { device: compute.device });

        let streams = &trace.meta.processes[0].streams;
        assert_eq!(
            (streams[&upload].kind, streams[&upload].name.as_deref()),
            (Some(StreamKind::Blocking), Some("upload"))
        );
        assert_eq!((streams[&compute].kind, streams[&compute].priority), (Some(StreamKind::NonBlocking), Some(-1)));
        assert_eq!(streams.values().filter(|stream| stream.kind == Some(StreamKind::Legacy)).count(), 1);
    }
}

#[test]
fn waits_are_placed_in_any_context_and_a_green_one_is_not_its_device() {
    let trace = decode(CONTEXTS, usize::MAX);
    let of = |name| calls(&trace, name).iter().map(|call| relation(&trace, call)).collect::<Vec<_>>();
    assert_eq!(of("cuCtxSynchronize"), [Some(Relation::SyncsDevice { device: DeviceId(0) }), None]);
    let record = calls(&trace, "cuGreenCtxRecordEvent")[0].correlation;
    assert_eq!(of("cuEventSynchronize"), [Some(Relation::SyncsEvent { record, recorded_in: None })]);

    let synced = of("cuStreamSynchronize").into_iter().map(|relation| match relation {
        Some(Relation::SyncsStream { stream }) => &trace.meta.processes[0].streams[&stream],
        other => panic!("{other:?}"),
    });
    let [green, other, legacy, per_thread] = synced.collect::<Vec<_>>()[..] else { panic!("there are four") };
    let kinds = [StreamKind::NonBlocking, StreamKind::Blocking, StreamKind::Legacy];
    assert_eq!([green.kind, other.kind, legacy.kind], kinds.map(Some));
    assert!(other.context != legacy.context && per_thread.context == legacy.context && per_thread.kind != legacy.kind);
}

#[test]
fn a_batch_has_all_its_copies_and_only_a_graphs_host_node_is_a_gap() {
    let trace = decode(CONTEXTS, usize::MAX);
    let Shape::Copy(batch) = trace.label(&spans(&trace, Kind::Copy)[0]).shape else { panic!("a copy has a shape") };
    assert_eq!((batch.batch, batch.bytes), (Some(8), Some(Bytes(8 * 4096))));
    assert!(trace.meta.warnings.is_empty());
    assert_eq!(names(&trace, Kind::Unrecorded), ["Part of a graph, not recorded"]);
    assert!(spans(&trace, Kind::Unrecorded).iter().any(|gap| gap.time.duration() >= Nanos::millis(5)));
}

#[test]
fn a_python_programs_copies_have_their_lines() {
    let trace = decode(CUPY, usize::MAX);
    let stacks: Vec<_> = spans(&trace, Kind::Call).iter().filter_map(|call| stack(&trace, call)).collect();
    assert!(stacks.len() >= 5 && stacks.iter().all(|frames| frames.last().unwrap().ends_with("): <module>")));
}

#[test]
fn a_killed_program_loses_less_than_its_last_second() {
    // It had launched 152 kernels, of 20 ms each.
    let trace = decode(KILLED, usize::MAX);
    assert!((110..152).contains(&spans(&trace, Kind::Kernel).len()));
    assert_eq!((names(&trace, Kind::Unrecorded), trace.meta.warnings.len()), (vec!["Records lost"], 1));
}

#[test]
fn a_cut_or_damaged_capture_never_panics() {
    let (whole, mut random) = (decode(CUPY, usize::MAX), fastrand::Rng::with_seed(8));
    for _ in 0..300 {
        let cut = decode(&CUPY[..random.usize(..CUPY.len())], usize::MAX);
        assert!(spans(&cut, Kind::Kernel).len() <= spans(&whole, Kind::Kernel).len());
        let mut damaged = CUPY.to_vec();
        (0..3).for_each(|_| damaged[random.usize(..CUPY.len())] = random.u8(..));
        assert!(decode(&damaged, usize::MAX).wall() >= Nanos::ZERO);
    }
}

#[test]
fn of_the_manuals_thrust_calls_only_one_returns_at_once() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/record/thrust_calls.cuwhy");
    let trace = format::read(&[path], ReadOptions::default(), &Observer::default()).unwrap();
    let blocking = Blocking::of(&trace);
    let (thread, _) = trace.tracks_with_ids().find(|(_, track)| track.key.calls_of().is_some()).unwrap();
    let ranges = spans(&trace, Kind::Range).into_iter().filter(|range| !trace.name(range).contains("::"));
    let (quick, slow): (Vec<_>, Vec<_>) =
        ranges.partition(|range| blocking.blocked_in(thread, range.time) < Nanos::millis(19));
    assert_eq!(quick.iter().map(|range| trace.name(range)).collect::<Vec<_>>(), ["transform, nosync"]);
    assert_eq!(slow.len(), 9);
}
