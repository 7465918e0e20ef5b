//! Nsight's memory in use, managed memory and batches of copies.

use cuwhy::analysis::summary::Totals;
use cuwhy::format::{self, ReadOptions};
use cuwhy::trace::{Counter, DeviceId, Kind, Nanos, Trace};

use crate::capture::{Capture, spans_of};

const COPIES: &str =
    "CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, contextId, streamId, correlationId,
    globalPid, bytes, copyKind, srcKind, dstKind, migrationCause, copyCount);";

fn through_each_format(trace: Trace) -> [Trace; 3] {
    let [native, json] = [format::native::write, format::chrome::write].map(|write| {
        let mut bytes = Vec::new();
        write(&trace, &mut bytes).unwrap();
        format::read_bytes(bytes, ReadOptions::default()).unwrap()
    });
    [trace, native, json]
}

#[test]
fn memory_in_use_is_each_gpus_running_total_since_the_capture_began() {
    let trace = Capture::nsight(
        "CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS (start, globalPid, deviceId, address, bytes, memKind,
            memoryOperationType);
        INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES (50, OWN, 0, 1, 100, 2, 1), (10, OWN, 0, 1, 100, 2, 0),
            (15, OWN, 0, 9, 999, 2, 1), (20, OWN, 0, 2, 30, 3, 0), (25, OWN, 0, 3, 999, 1, 0), (26, OWN, 0, 4, 999, 4, 0),
            (30, OWN, 1, 1, 7, 5, 0), (40, 10 << 24, 0, 1, 100, 2, 0), (45, OWN, 0, 5, -1, 2, 0)",
    )
    .trace();
    let readings = trace.tables.readings.iter().map(|it| {
        let Counter::DeviceMemory(DeviceId(device)) = trace.tables.counters[it.counter.index()] else { panic!() };
        (it.at.process.0, it.at.time.0, device, it.value)
    });
    let expected = [(0, 10, 0, 100.0), (0, 20, 0, 130.0), (0, 30, 1, 7.0), (0, 50, 0, 30.0), (1, 40, 0, 100.0)];
    assert_eq!(readings.collect::<Vec<_>>(), expected);
    assert_eq!(trace.meta.warnings, ["skipped 1 damaged event"]);
}

#[test]
fn migrations_and_faults_are_no_streams_work_but_a_prefetch_is_work() {
    let capture = Capture::nsight(&format!(
        "{COPIES} INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (10, 30, 1, 1, 7, 1, OWN, 2);
        INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (12, 15, 1, 0, 0, 0, OWN, 4096, 11, 7, 7, 2, NULL),
            (41, 44, 1, 0, 0, 0, OWN, 8192, 12, 7, 7, 3, NULL), (1, 6, 1, 0, 0, 0, OWN, 8192, 11, 7, 7, 1, NULL);
        CREATE TABLE CUDA_UM_GPU_PAGE_FAULT_EVENTS (start, end, globalPid, deviceId, numberOfPageFaults, faultAccessType);
        INSERT INTO CUDA_UM_GPU_PAGE_FAULT_EVENTS VALUES (11, 16, OWN, 1, 12, 2);
        CREATE TABLE CUDA_UM_CPU_PAGE_FAULT_EVENTS (start, globalPid, CpuInstruction);
        INSERT INTO CUDA_UM_CPU_PAGE_FAULT_EVENTS VALUES (40, OWN, 9)"
    ));
    for trace in through_each_format(capture.trace()) {
        let migrations = [("Migration HtoD (page fault)", 12, 15), ("Migration DtoH (speculative)", 41, 44)];
        assert_eq!(spans_of(&trace, Kind::Migration), migrations);
        assert_eq!(spans_of(&trace, Kind::Copy), [("Migration HtoD (prefetch)", 1, 6)]);
        assert_eq!(
            spans_of(&trace, Kind::PageFault),
            [("GPU page faults (write)", 11, 16), ("CPU page fault", 40, 40)]
        );
        let totals = Totals::of(&trace);
        assert_eq!((totals.memcpys, totals.devices, totals.gpu_busy), (1, 1, Nanos(25)));
        let names = trace.meta.processes[0].streams.values().map(|stream| stream.name.as_deref());
        assert!(names.eq([None, Some("managed memory")]));
    }
}

#[test]
fn each_copy_of_a_batch_counts() {
    let capture = Capture::nsight(&format!(
        "{COPIES} INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (1, 5, 0, 1, 7, 1, OWN, 64, 1, 1, 2, NULL, 8),
            (6, 9, 0, 1, 7, 2, OWN, 64, 1, 1, 2, NULL, 1), (10, 12, 0, 1, 7, 3, OWN, 64, 1, 1, 2, NULL, 0)"
    ));
    assert_eq!(through_each_format(capture.trace()).map(|trace| Totals::of(&trace).memcpys), [10; 3]);
}
