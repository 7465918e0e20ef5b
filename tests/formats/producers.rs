//! The JSON of producers other than PyTorch and XLA, and the formats that aren't read.

use cuwhy::analysis::summary::Totals;
use cuwhy::trace::{Direction, Nanos, Shape};

use super::*;

fn process(pid: i64, name: &str) -> String {
    format!(r#"{{"ph":"M","name":"process_name","pid":{pid},"args":{{"name":"{name}"}}}}"#)
}

/// Kernels, copies, memsets, calls, GPUs, processes, and the GPU's busy microseconds.
fn figures(trace: &Trace) -> [u64; 7] {
    assert_eq!(trace.meta.warnings, [""; 0]);
    let Totals { kernels, memcpys, memsets, api_calls, devices, gpu_busy, .. } = Totals::of(trace);
    [kernels, memcpys, memsets, api_calls, devices as u64, trace.meta.processes.len() as u64, gpu_busy.0 as u64 / 1000]
}

fn directions(trace: &Trace) -> Vec<Direction> {
    let shapes = trace.spans_by_start(|_| true).map(|at| trace.label(&trace.span(at)).shape);
    shapes.filter_map(|shape| if let Shape::Copy(copy) = shape { Some(copy.direction) } else { None }).collect()
}

#[test]
fn tensorflows_timeline_counts_each_operation_once_and_launches_as_the_hosts() {
    for gpu in ["/gpu:1", "/device:GPU:1"] {
        let row = |pid, device: String, name, start| {
            [process(pid, &format!("{device} Compute")), event("Op", name, (pid, 0), start, 5, "")].join(",")
        };
        let mut events = vec![
            row(1, format!("/job:localhost/replica:0/task:0{gpu}"), "MatMul", 1),
            row(2, "/job:localhost/replica:0/task:0/cpu:0".to_owned(), "NoOp", 1),
            row(3, format!("{gpu}/stream:all"), "MatMul", 10),
            row(4, format!("{gpu}/memcpy"), "MEMCPYHtoD", 20),
        ];
        assert_eq!(figures(&read(document("", &events))), [1, 1, 0, 0, 1, 1, 10]);
        events.push(row(5, format!("{gpu}/stream:12"), "MatMul", 10));
        events.push(row(6, format!("{gpu}/stream:13"), "MEMCPYHtoD", 20));
        let trace = read(document("", &events));
        assert_eq!((figures(&trace), Totals::of(&trace).streams), ([1, 1, 0, 0, 1, 1, 10], 2));
        assert_eq!((of_kind(&trace, Kind::Operator).len(), directions(&trace)), (2, vec![Direction::HostToDevice]));
    }
}

#[test]
fn onnx_runtimes_copies_are_no_kernels_whichever_row_they_are_on() {
    for row in [(-1, -1), (77, 77)] {
        let work = |name, start, size| {
            event("Kernel", name, row, start, 5, &format!(r#""stream":"13","grid_x":"{size}","block_x":"{size}""#))
        };
        let trace = read(document(
            "",
            &[
                event("Session", "model_run", (77, 77), 1, 90, ""),
                event("Node", "Add_kernel_time", (77, 77), 2, 5, r#""op_name":"Add""#),
                work("MemcpyHostToDevice", 10, -1),
                work("MemcpyLikeKernel", 20, 256),
                work("MemcpyDeviceArrayToHost", 30, -1),
                work("<unknown>", 40, -1),
            ],
        ));
        assert_eq!((figures(&trace), of_kind(&trace, Kind::Operator).len()), ([1, 3, 0, 0, 1, 1, 20], 1));
        assert_eq!(directions(&trace), [Direction::HostToDevice, Direction::DeviceToHost, Direction::Unknown]);
    }
}

#[test]
fn each_version_of_rocprof_gives_the_same_work() {
    let own = r#""pid":"500","tid":"501""#;
    let on_gpu = format!(r#"{own},"dev-id":"2","queue-id":"0","stream-id":"1""#);
    let first = [
        "{}".to_owned(),
        [
            (0, "Markers and Ranges"),
            (1, "COPY"),
            (2, "CPU HIP API"),
            (3, "CPU HSA API"),
            (8, "GPU2"),
            (520, "GPU Barriers2"),
        ]
        .map(|(pid, name)| process(pid, name))
        .join(","),
        event("", "step", (0, 0), 1, 50, own),
        event("", "hipLaunchKernel", (2, 501), 2, 5, own),
        event("", "hsa_signal_store", (3, 501), 3, 1, own),
        event("", "CopyHostToDevice", (1, 1), 10, 5, &on_gpu),
        event("", "async-copy", (1, 501), 10, 5, own),
        event("", "saxpy", (8, 1), 20, 5, &on_gpu),
        event("", "saxpy", (8, 0), 20, 5, &format!(r#"{own},"KernelName":"saxpy""#)),
        event("", "<barrier packet>", (520, 1), 30, 5, &on_gpu),
    ];
    let second = [
        [(1, "CPU"), (2, "GPU"), (3, "COPY"), (4, "HIPBLITKERNELS")].map(|(pid, name)| process(pid, name)).join(","),
        event("CPU", "step", (1, 501), 1, 50, r#""cid":0"#),
        event("CPU", "hipLaunchKernel", (1, 501), 2, 5, r#""cid":4"#),
        event("COPY", "CopyHostToDevice", (3, 1), 10, 5, r#""cid":3"#),
        event("GPU", "saxpy", (2, 3), 20, 5, r#""cid":4"#),
        event("HIPBLITKERNELS", "Marker", (4, 2), 30, 5, r#""cid":5"#),
    ];
    let pair = |category: &str, name: &str, start: i64, arguments: &str| {
        let edge = |phase, at, arguments| {
            format!(
                r#"{{"ph":"{phase}","cat":"{category}","name":"{name}","pid":500,"ts":{at},"id2":{{"local":"0x1"}},"args":{{{arguments}}}}}"#
            )
        };
        [edge('b', start, arguments), edge('e', start + 5, "")].join(",")
    };
    let third = [
        pair("marker_api", "step", 1, r#""tid":501"#),
        pair("hip_api", "hipLaunchKernel", 2, r#""tid":501,"corr_id":4"#),
        pair("memory_copy", "MEMORY_COPY_HOST_TO_DEVICE", 10, r#""src_agent":0,"dst_agent":2,"copy_bytes":64"#),
        pair("kernel_dispatch", "saxpy", 20, r#""agent":2,"queue":1,"corr_id":4"#),
    ];
    for events in [&first[..], &second, &third] {
        let trace = read(document("", events));
        assert_eq!((figures(&trace), directions(&trace)), ([1, 1, 0, 1, 1, 1, 10], vec![Direction::HostToDevice]));
        assert_eq!((of_kind(&trace, Kind::Range).len(), of_kind(&trace, Kind::Unrecorded).len()), (1, 0));
        assert_eq!(trace.meta.producer.as_deref(), Some("rocprof"));
    }
}

#[test]
fn an_unknown_producers_gpu_rows_are_unproven_and_warned_of() {
    let thread = |name| format!(r#"{{"ph":"M","name":"thread_name","pid":1,"tid":1,"args":{{"name":"{name}"}}}}"#);
    for (naming, is_gpu) in [
        (process(1, "GPU 0"), true),
        (process(1, "rank 2 cuda:1 (A100)"), true),
        (process(1, "CUDA functions"), true),
        (thread("Stream 7"), true),
        (thread("GPU"), true),
        (process(1, "GPU Process"), false),
        (thread("CrGpuMain"), false),
        (thread("cuda-EvtHandlr"), false),
    ] {
        let trace = read(document("", &[naming.clone(), event("work", "saxpy", (1, 1), 10, 5, "")]));
        let found = (trace.meta.warnings.len(), of_kind(&trace, Kind::Unrecorded).len(), Totals::of(&trace).gpu_busy);
        assert_eq!(found, (is_gpu.into(), is_gpu.into(), Nanos::ZERO), "{naming}");
    }
}

/// A protobuf field of 127 bytes at most.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

#[test]
fn a_format_that_is_not_read_is_named_with_its_remedy() {
    // Lengths of 91 and 123 make a file start with a line feed and a bracket.
    let packet = |length: usize| field(1, &[b"\x40\x01", &field(11, &vec![b'x'; length - 4])[..]].concat());
    let plane = field(1, &[b"\x08\x01", &field(2, b"/device:GPU:0")[..]].concat());
    for (bytes, remedy) in [
        (packet(20), "Perfetto protobuf trace; convert it with Perfetto's `traceconv json"),
        (packet(91), "traceconv"),
        (gzip(&packet(123)), "traceconv"),
        (plane, "XPlane"),
        (b"U3w[END]NVIDIA Nsight Systems Stream 2026.1.0.0!\n".to_vec(), "QdstrmImporter -i"),
        (b"NVR\0\x02\0\0\0\x08\x07".to_vec(), "ncu --import"),
        (br#"{"rocprofiler-sdk-tool":[{"metadata":{}}]}"#.to_vec(), "--output-format pftrace"),
        (br#""Kind","Agent_Id","Queue_Id","Kernel_Id""#.to_vec(), "--output-format pftrace"),
        (field(1, &field(1, b"a node of some graph\x01")), "not a trace"),
    ] {
        let message = try_read(bytes).unwrap_err().to_string();
        assert!(message.contains(remedy), "{message}");
    }
    assert_eq!(read(format!("\n{}", document("", &[launch("a\x01", (9, 9), 1, 10, 20)]))).span_count(), 2);
}
