//! A profiler that stops recording CUDA while operators go on.

use cuwhy::analysis::overlap::{self, Gpu};
use cuwhy::internals::execution::Blocking;
use cuwhy::trace::{Interval, Nanos};
use serde_json::Value;

use super::*;

/// A real trace of three steps, less the events of some categories from a share of its time on.
fn cut(categories: &[&str], share: f64) -> Trace {
    let packed = std::fs::File::open(data("train.json.gz")).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap();
    let mut whole: Value = serde_json::from_str(&text).unwrap();
    let events = whole["traceEvents"].as_array_mut().unwrap();
    let starts = || events.iter().filter(|event| event["cat"] == "kernel").map(|event| event["ts"].as_f64().unwrap());
    let (first, last) = (starts().reduce(f64::min).unwrap(), starts().reduce(f64::max).unwrap());
    let is_late = |event: &Value| event["ts"].as_f64().is_some_and(|start| start > first + share * (last - first));
    events.retain(|event| !is_late(event) || !categories.iter().any(|&category| event["cat"] == category));
    read(whole.to_string())
}

#[test]
fn wherever_the_record_of_cuda_stops_the_rest_is_not_idle_and_a_warning_says_so() {
    let whole = open("train.json.gz");
    let all = ["kernel", "gpu_memcpy", "gpu_memset", "cuda_runtime", "cuda_driver"];
    for (categories, share) in [(&all[..], 0.1), (&all, 0.33), (&all, 0.6), (&all, 0.95), (&all[..3], 0.5)] {
        let trace = cut(categories, share);
        assert!(matches!(&trace.meta.warnings[..], [warning] if warning.contains("stopped recording")), "{share}");
        let (kernels, blocking) = (of_kind(&whole, Kind::Kernel), Blocking::of(&trace));
        for &(_, start, end) in &kernels[of_kind(&trace, Kind::Kernel).len()..] {
            let split = overlap::within(&trace, &blocking, Interval::new(Nanos(start), Nanos(end)));
            assert_eq!(split.gpu(Gpu::Idle), Nanos::ZERO, "{share} at {start}");
        }
    }
}

/// Ten rounds of one operator, of which the first five launch a kernel and wait for it.
fn rounds(range_names: [&str; 2]) -> Trace {
    let round = |number: i64| {
        let (start, name) = (100 * number + 1, format!("{}#{number}", range_names[usize::from(number >= 5)]));
        let mut events = vec![event("user_annotation", &name, (9, 9), start, 90, "")];
        events.push(event("cpu_op", "aten::mm", (9, 9), start + 1, 10, ""));
        if number < 5 {
            events.push(launch("k", (9, 9), number as u32 + 1, start + 2, start + 9));
            events.push(event("cuda_runtime", "cudaStreamSynchronize", (9, 9), start + 20, 5, ""));
        }
        events
    };
    read(document("", &Vec::from_iter((0..10).flat_map(round))))
}

#[test]
fn after_a_sync_the_same_operators_are_cpu_work_unless_the_loop_goes_on() {
    let ends_on_the_cpu = rounds(["train", "evaluate"]);
    assert_eq!((ends_on_the_cpu.meta.warnings.len(), of_kind(&ends_on_the_cpu, Kind::Unrecorded).len()), (0, 0));
    let goes_on = rounds(["train", "train"]);
    assert_eq!(goes_on.meta.warnings.len(), 1);
    assert_eq!(of_kind(&goes_on, Kind::Unrecorded), [("not in the file", 426_000, 991_000); 2]);
}
