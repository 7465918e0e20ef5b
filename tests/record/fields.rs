//! Every field that the recorder reads from CUPTI, against the values that mock_cupti.c gives it by name.

use cuwhy::analysis::summary::{self, Totals};
use cuwhy::trace::{
    Bytes, DeviceId, Direction, GpuUuid, Kind, LaunchShape, Memory, Nanos, Place, Relation, Shape, StreamId,
    StreamKind, ThreadId, Trace, Transfer,
};

use crate::mock::{Bench, calls, names, relation, spans};

const LEGACY: StreamId = StreamId { device: DeviceId(0), number: 7 };
const ON_SECOND_GPU: StreamId = StreamId { device: DeviceId(1), number: 21 };
/// The API versions of CUDA 12.0 and 13.0.
const RELEASES: [u32; 2] = [18, 130_001];

fn trace_with(release: u32, steps: &str) -> Trace {
    let bench = Bench::new();
    bench.record(&format!("-o mock -- env MOCK_CUPTI_VERSION={release} mock {steps}"));
    bench.open("mock.cuwhy")
}

fn copy(direction: Direction, bytes: u64, to: Memory, batch: Option<u32>) -> Shape {
    Shape::Copy(Transfer { direction, bytes: Some(Bytes(bytes)), from: Memory::Device, to, batch })
}

#[test]
fn operations_have_their_shapes_streams_times_and_calls() {
    let launch = LaunchShape {
        grid: [2, 3, 4],
        block: [32, 5, 6],
        registers: Some(40),
        static_shared: Some(Bytes(512)),
        dynamic_shared: Some(Bytes(1024)),
        total_shared: None,
    };
    let expected = [
        ("cudaLaunchKernel", LEGACY, Shape::Kernel(launch)),
        ("cudaMemcpy", LEGACY, copy(Direction::DeviceToHost, 4, Memory::Pageable, None)),
        ("cudaMemsetAsync", ON_SECOND_GPU, Shape::Memset { bytes: Some(Bytes(5 << 32)), memory: Memory::Managed }),
        ("cudaMemcpyPeerAsync", ON_SECOND_GPU, copy(Direction::PeerToPeer, 6 << 32, Memory::Managed, None)),
    ];
    for release in RELEASES {
        let trace = trace_with(release, "init launch=1 copy second-gpu");
        for (name, stream, shape) in expected {
            let call = calls(&trace, name)[0];
            let mut operations = trace.spans().filter(|(_, span)| trace.label(span).kind.is_gpu_operation());
            let (at, work) = operations.find(|(_, span)| span.correlation == call.correlation).expect(name);
            assert_eq!((trace.track(at.track).key.place, trace.label(&work).shape), (Place::Stream(stream), shape));
            assert!(call.time.start < call.time.end && call.time.end <= work.time.start, "{name}");
            assert_eq!(work.time.duration(), Nanos(1), "{name}");
        }
        assert!(trace.wall() < Nanos::seconds(60));
    }
}

#[test]
fn devices_streams_threads_overhead_and_errors_are_described() {
    let trace = trace_with(RELEASES[0], "init second-gpu");
    let process = &trace.meta.processes[0];
    assert_eq!(process.devices.keys().collect::<Vec<_>>(), [&DeviceId(1), &DeviceId(2)]);
    let (whole, partition) = (&process.devices[&DeviceId(1)], &process.devices[&DeviceId(2)]);
    assert_eq!(
        (&*whole.name, whole.multiprocessors, whole.threads_per_multiprocessor),
        ("Mock GPU", Some(132), Some(1536))
    );
    assert_eq!(
        (whole.blocks_per_multiprocessor, whole.registers_per_multiprocessor, whole.shared_per_multiprocessor),
        (Some(24), Some(65_536), Some(Bytes(102_400)))
    );
    assert_eq!(whole.uuid, GpuUuid::parse("000102030405060708090a0b0c0d0e0f"));
    assert_eq!(partition.uuid, GpuUuid::parse("101112131415161718191a1b1c1d1e1f"));

    let stream = &process.streams[&ON_SECOND_GPU];
    assert_eq!((stream.kind, stream.priority, stream.context), (Some(StreamKind::NonBlocking), Some(-2), Some(2)));
    assert_eq!(process.streams[&LEGACY].kind, Some(StreamKind::Legacy));
    let threads: Vec<_> = trace.tracks().iter().filter_map(|track| track.key.calls_of()).collect();
    assert_eq!(threads, [ThreadId(process.pid.unwrap())]);
    assert_eq!(names(&trace, Kind::Overhead), ["Lazy Function Loading"]);
    assert_eq!(spans(&trace, Kind::Overhead)[0].time.duration(), Nanos(1));

    let slow_getter = calls(&trace, "cudaGetDeviceProperties")[0];
    assert_eq!(trace.arguments.get(slow_getter.arguments.unwrap())["error code"], 101);
}

#[test]
fn waits_name_what_they_concern_on_any_gpu_and_claim_no_more_of_a_green_context() {
    let trace = trace_with(RELEASES[1], "init second-gpu order");
    let of = |name| calls(&trace, name).iter().map(|call| relation(&trace, call)).collect::<Vec<_>>();
    let [record, green_record] =
        ["cudaEventRecord", "cuGreenCtxRecordEvent"].map(|name| calls(&trace, name)[0].correlation);
    let recorded_in = Some(ON_SECOND_GPU);
    assert_eq!(of("cudaEventRecord"), [Some(Relation::RecordsEvent { stream: ON_SECOND_GPU })]);
    assert_eq!(of("cudaStreamWaitEvent"), [Some(Relation::StreamWaits { stream: LEGACY, record, recorded_in })]);
    assert_eq!(of("cudaStreamSynchronize"), [Some(Relation::SyncsStream { stream: ON_SECOND_GPU })]);
    let event_syncs = [(record, recorded_in), (green_record, None)];
    let event_syncs = event_syncs.map(|(record, recorded_in)| Some(Relation::SyncsEvent { record, recorded_in }));
    assert_eq!(of("cudaEventSynchronize"), event_syncs);
    let device_sync = |device| Some(Relation::SyncsDevice { device: DeviceId(device) });
    assert_eq!(of("cuCtxSynchronize"), [device_sync(0), device_sync(1), None]);
    assert_eq!([of("cuGreenCtxWaitEvent"), of("cudaExecutionCtxSynchronize")], [[None], [None]]);
    assert_eq!(spans(&trace, Kind::Sync).len(), 9, "every wait is one, whatever is known of it");

    let old = trace_with(RELEASES[0], "init second-gpu order");
    assert_eq!(relation(&old, &calls(&old, "cuCtxSynchronize")[0]), device_sync(0), "it has no field for green");
}

#[test]
fn every_copy_of_a_batch_is_counted() {
    let trace = trace_with(RELEASES[1], "init batch=8 batch=8 copy");
    let batch = trace.label(&spans(&trace, Kind::Copy)[0]).shape;
    assert_eq!(batch, copy(Direction::DeviceToHost, 32, Memory::Pageable, Some(8)));
    assert_eq!(Totals::of(&trace).memcpys, 17);
    assert_eq!(summary::by_name(&trace, None, |track| track.key.operations_of().is_some())[0].durations.count, 17);
}
