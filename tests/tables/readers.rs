//! What the readers make of whole files.

use cuwhy::analysis::summary::Totals;
use cuwhy::format::{self, ReadOptions};
use cuwhy::internals::timeline;
use cuwhy::trace::{
    CallId, Correlation, DeviceId, Kind, Memory, Nanos, Observer, ProcessId, Relation, Shape, StreamId, StreamKind,
    Trace,
};

use crate::capture::{self, Capture, PIPELINE, read, spans_of};

fn relation(trace: &Trace, id: u32) -> Option<Relation> {
    trace.relation(CallId { process: ProcessId(0), correlation: Correlation::new(id).unwrap() }).copied()
}

fn stream(device: u32, number: u64) -> StreamId {
    StreamId { device: DeviceId(device), number }
}

#[test]
fn a_real_export_gives_its_totals_and_its_machine() {
    let trace = read(PIPELINE).unwrap();
    let totals = Totals::of(&trace);
    assert_eq!((totals.kernels, totals.memcpys, totals.api_calls, totals.streams), (48, 96, 212, 4));
    assert_eq!((totals.kernel_time, totals.gpu_busy), (Nanos(19_268_192), Nanos(165_794_634)));
    let process = &trace.meta.processes[0];
    assert_eq!(process.devices[&DeviceId(0)].multiprocessors, Some(132));
    let kinds = [7, 13].map(|number| process.streams[&stream(0, number)].kind);
    assert_eq!(kinds, [Some(StreamKind::Legacy), Some(StreamKind::Blocking)]);
    assert_eq!(spans_of(&trace, Kind::Copy)[0].0, "Memcpy HtoD (Pageable -> Device)");
    assert_eq!(spans_of(&trace, Kind::Range).len(), 6);
    assert!(trace.meta.warnings.is_empty());
}

#[test]
fn nvprof_has_its_own_numbers_for_calls_and_memory() {
    let trace = capture::nvprof().trace();
    let calls = [("cudaMemcpy", 0, 8000), ("cudaLaunchKernel", 9000, 13000), ("cudaMemset", 14000, 15000)];
    assert_eq!(spans_of(&trace, Kind::Call), calls);
    assert_eq!(spans_of(&trace, Kind::Kernel)[0].0, "saxpy(int, float)");
    assert_eq!(spans_of(&trace, Kind::Range), [("step", 8500, 13500)]);
    assert!(trace.labels.iter().any(|(_, label)| matches!(label.shape, Shape::Copy(c) if c.from == Memory::Pageable)));
    assert_eq!((trace.meta.processes.len(), trace.meta.epoch), (1, Some(Nanos(1000))));
}

#[test]
fn waits_find_their_records_and_devices_despite_wrong_rows() {
    let trace = Capture::nsight(
        "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (5, 9, 1, 2, 20, 9, OWN, 2);
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 11, MAIN, 1, 5), (12, 13, MAIN, 2, 6), (14, 15, MAIN, 3, 5),
            (16, 17, MAIN, 4, 4), (18, 19, MAIN, 5, 7);
        CREATE TABLE CUPTI_ACTIVITY_KIND_CUDA_EVENT (deviceId, contextId, streamId, correlationId, globalPid, eventId);
        INSERT INTO CUPTI_ACTIVITY_KIND_CUDA_EVENT VALUES (0, 2, 20, 1, OWN, 8), (0, 2, 22, 3, OWN, 8);
        CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (start, end, deviceId, contextId, streamId, correlationId,
            globalPid, syncType, eventId);
        INSERT INTO CUPTI_ACTIVITY_KIND_SYNCHRONIZATION VALUES (12, 13, 0, 2, 21, 2, OWN, 2, 8),
            (16, 17, 0, 2, 21, 4, OWN, 2, 4294967295), (18, 19, 0, 2, 4294967295, 5, OWN, 1, 8)",
    )
    .trace();
    let (record, recorded_in) = (Correlation::new(1), Some(stream(1, 20)));
    assert_eq!(relation(&trace, 2), Some(Relation::StreamWaits { stream: stream(1, 21), record, recorded_in }));
    assert_eq!(relation(&trace, 4), Some(Relation::SyncsStream { stream: stream(1, 21) }));
    assert_eq!(relation(&trace, 5), None, "a query waits for nothing");
    assert_eq!(Totals::of(&trace).streams, 1, "sync rows are no GPU work");
}

#[test]
fn a_graph_without_kernels_is_unrecorded_rather_than_idle() {
    let trace = Capture::nsight(
        "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 20, MAIN, 1, 3), (100, 110, MAIN, 2, 3),
            (200, 210, MAIN, 3, 3), (220, 300, MAIN, 4, 4), (400, 410, MAIN, 5, 5);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (25, 50, 0, 1, 7, 1, OWN, 2);
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, streamId, correlationId, globalPid);
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (115, 150, 0, 7, 2, OWN)",
    )
    .trace();
    let unrecorded = [("CUDA graph, traced whole", 115, 150), ("Launched work, not recorded", 200, 300)];
    assert_eq!(spans_of(&trace, Kind::Unrecorded), unrecorded);
    assert_eq!(Totals::of(&trace).gpu_busy, Nanos(25));
}

#[test]
fn host_records_keep_their_meaning() {
    let trace = Capture::nsight(
        "CREATE TABLE OSRT_API (start, end, globalTid, nameId);
        INSERT INTO OSRT_API VALUES (1, 90, MAIN, 8), (91, 99, MAIN, 9);
        CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
        INSERT INTO NVTX_EVENTS VALUES (2, NULL, 59, 'open', NULL, MAIN), (3, NULL, 34, 'mark', NULL, MAIN),
            (4.0, 8.0, 60, NULL, 9, MAIN), (5, NULL, 39, 'loader', NULL, MAIN), (6, NULL, 75, 'domain', NULL, MAIN);
        CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
        INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'TOKEN=secret');
        INSERT INTO StringIds VALUES (99, 'TOKEN=secret')",
    )
    .trace();
    assert_eq!(spans_of(&trace, Kind::Range), [("open", 2, 99), ("mark", 3, 3), ("ioctl", 4, 8)]);
    assert_eq!([Kind::Sync, Kind::Operator].map(|kind| spans_of(&trace, kind)[0].0), ["poll", "ioctl"]);
    assert!(trace.meta.processes[0].thread_names.values().eq(["loader"]));
    assert!(!format!("{trace:?}").contains("secret"));
}

#[test]
fn processes_that_each_see_one_gpu_as_device_0_get_their_own() {
    let trace = Capture::nsight(
        "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (1, 11, 0, 1, 7, 1, OWN, 2), (1, 11, 0, 1, 7, 1, 10 << 24, 2);
        CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
        INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (2, 0, 9), (3, 0, 10)",
    )
    .trace();
    let totals = Totals::of(&trace);
    assert_eq!((totals.devices, totals.gpu_busy), (2, Nanos(20)));
}

fn together(captures: &[Capture]) -> Trace {
    let paths: Vec<_> = captures.iter().map(|capture| capture.path.clone()).collect();
    format::read(&paths, ReadOptions::default(), &Observer::default()).unwrap()
}

const KERNEL: &str = "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (1, 11, 0, 1, 7, 1, OWN, 2);";

fn session(start: i64) -> String {
    format!("CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT {start} AS utcEpochNs;")
}

const NOON: i64 = 1_700_000_000_000_000_000;

#[test]
fn device_0_of_two_captures_is_one_gpu_only_where_they_give_a_reason() {
    let capture = |(host, index, bus, uuid): (&str, u32, &str, &str)| {
        Capture::nsight(&format!(
            "{KERNEL} {}
            CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' AS name, '{host}' AS value;
            CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT {index} AS gpuId, 0 AS cudaId, 9 AS pid;
            CREATE TABLE TARGET_INFO_GPU AS SELECT {index} AS id, '{bus}' AS busLocation, '{uuid}' AS uuid",
            session(NOON)
        ))
    };
    let (one, other) = ("0457dcbe-d8c5-e5a2-5b99-1a7d86802bdb", "4d8cdef3-5249-e5d4-8f20-d92af58478e3");
    for (first, second, titles) in [
        (("a", 2, "", ""), ("a", 2, "", ""), ["GPU 0", "GPU 0"]),
        (("a", 2, "", ""), ("a", 5, "", ""), ["GPU 2", "GPU 5"]),
        (("a", 0, "0000:06:00.0", ""), ("a", 0, "0000:07:00.0", ""), ["GPU 0", "GPU 1"]),
        (("a", 0, "0000:06:00.0", ""), ("b", 0, "0000:06:00.0", ""), ["GPU 0", "GPU 1"]),
        (("a", 0, "0000:06:00.0", one), ("a", 0, "0000:06:00.0", other), ["GPU 0", "GPU 1"]),
        (("container 1", 0, "", one), ("container 2", 3, "", one), ["GPU 0", "GPU 0"]),
    ] {
        let trace = together(&[first, second].map(capture));
        assert_eq!(Vec::from_iter(timeline::rows(&trace).into_iter().map(|group| group.title)), titles);
        let (totals, gpus) = (Totals::of(&trace), if titles[0] == titles[1] { 1 } else { 2 });
        assert_eq!((totals.devices, totals.gpu_busy), (gpus, Nanos(10) * gpus as i64), "{first:?} {second:?}");
    }
}

#[test]
fn with_no_evidence_only_captures_that_ran_at_once_have_a_gpu_each() {
    let at = |start| Capture::nsight(&format!("{KERNEL} {}", session(start)));
    assert_eq!(Totals::of(&together(&[at(NOON), at(NOON + 5)])).devices, 2);
    assert_eq!(Totals::of(&together(&[at(NOON), at(NOON + 500)])).devices, 1);
    let two_processes = Capture::nsight(&format!("{KERNEL} {}", KERNEL.replace("OWN", "10 << 24")));
    assert_eq!(Totals::of(&two_processes.trace()).devices, 1);
}

#[test]
fn an_export_with_unix_times_keeps_its_distance_from_other_files() {
    let export = |start: i64, is_normalized: bool, has_session: bool| {
        let shift = if is_normalized { start } else { 0 };
        let session = if has_session { session(start) } else { String::new() };
        let shifted = format!("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = start + {shift}, end = end + {shift}");
        Capture::nsight(&format!("{KERNEL} {session} {shifted}"))
    };
    assert_eq!(spans_of(&export(NOON, true, true).trace(), Kind::Kernel), [("saxpy(int, float)", 1, 11)]);
    for (first, second, has_session) in [(true, true, true), (true, false, true), (true, true, false)] {
        let trace = together(&[export(NOON, first, has_session), export(NOON + 1000, second, has_session)]);
        assert_eq!((trace.extent().unwrap().duration(), trace.meta.epoch), (Nanos(1010), Some(Nanos(NOON + 1))));
        assert_eq!(trace.wall(), Nanos(20), "no file covers the time between");
        assert!(trace.meta.warnings.is_empty());
    }
}

#[test]
fn a_column_that_was_added_later_has_its_default_in_older_rows() {
    let trace = Capture::nsight(&format!(
        "{KERNEL} ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD gridX INTEGER NOT NULL DEFAULT 64"
    ))
    .trace();
    assert!(matches!(trace.label(&trace.spans().next().unwrap().1).shape, Shape::Kernel(it) if it.grid[0] == 64));
}
