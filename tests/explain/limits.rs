//! An explanation claims no more than its trace shows.

use cuwhy::analysis::explain::{Bound, Cause, Caveat, Evidence, Explanation};
use cuwhy::format::{self, ReadOptions};
use cuwhy::trace::{
    Bytes, CallId, Correlation, Dependency, DeviceId, Kind, Memory, Nanos, ProcessId, Relation, Shape, StreamId, Trace,
};
use serde_json::{Value, json};

use crate::sketch::{Sketch, assert_adds_up, assert_near, finding, first_named, text_of};

/// Ten steps of 1 ms, in which the GPU is nearly always busy.
fn window(minutes: i64) -> (std::path::PathBuf, Trace) {
    let mut sketch = Sketch::new();
    sketch.builder.meta.epoch = Some(Nanos::seconds(1_700_000_000 + 60 * minutes));
    sketch.builder.meta.process_mut(ProcessId(0)).pid = Some(42);
    for at in (0..10).map(|step| step * 1000) {
        sketch.launch(at, "k", 7, [at + 6, at + 986]).call("cudaDeviceSynchronize", [at + 5, at + 990]);
    }
    (format!("window{minutes}.json").into(), sketch.finish())
}

#[test]
fn time_between_two_profiler_windows_counts_nowhere() {
    let (alone, both) = (Explanation::of(&window(0).1), format::merge(vec![window(0), window(1)]).unwrap());
    let explanation = Explanation::of(&both);
    assert_adds_up(&explanation);
    assert_eq!((explanation.bound(), explanation.wall, both.wall()), (Bound::Gpu, alone.wall * 2, alone.wall * 2));
    assert_eq!(explanation.caveats, [Caveat::Uncovered(Nanos::seconds(60) - alone.wall)]);
    assert_eq!(explanation.saving_of_all, alone.saving_of_all.map(|saving| saving * 2));
}

#[test]
fn a_trace_with_no_host_rows_is_never_host_bound() {
    for (busy, bound) in [(990, Bound::Gpu), (100, Bound::Unknown)] {
        let mut sketch = Sketch::new();
        (0..20).for_each(|step| _ = sketch.kernel("k", 7, [step * 1000, step * 1000 + busy]));
        let explanation = Explanation::of(&sketch.finish());
        assert_eq!(explanation.bound(), bound);
        assert!(explanation.caveats.contains(&Caveat::NoHostRows));
        assert!(
            finding(&explanation, Cause::HostBound).is_none() && finding(&explanation, Cause::LaunchBound).is_none()
        );
    }
}

/// As PyTorch writes it. In each step two kernels with 100 KiB a block are launched on two streams with a sync between.
fn kernels_with_shared_memory(device: Value) -> Trace {
    let event = |category, name, (pid, tid), ts, dur, args| json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args});
    let events = (0..20).flat_map(|number| {
        let (at, id, stream) = (number * 1020, 2 * number + 1, 13 + number % 2);
        let shape = json!({"correlation": id, "device": 0, "stream": stream, "grid": [108, 1, 1], "block": [256, 1, 1],
            "registers per thread": 32, "shared memory": 102_400});
        [
            event("cuda_runtime", "cudaLaunchKernel", (9, 9), at, 4, json!({"correlation": id})),
            event("kernel", "gemm", (0, stream), at + 6, 1000, shape),
            event("cuda_runtime", "cudaDeviceSynchronize", (9, 9), at + 5, 1005, json!({"correlation": id + 1})),
        ]
    });
    let file = json!({"deviceProperties": [device], "traceEvents": Vec::from_iter(events)});
    format::read_bytes(file.to_string().into(), ReadOptions::default()).unwrap()
}

#[test]
fn kernels_overlap_after_a_fix_only_if_their_shared_memory_fits_their_own_gpu() {
    let unnamed = json!({"id": 0, "name": "NVIDIA X", "numSms": 108, "maxThreadsPerMultiprocessor": 2048});
    for (kib, fit_together) in [(Some(164), false), (Some(228), true), (None, false)] {
        let mut device = unnamed.clone();
        kib.into_iter().for_each(|kib| device["sharedMemPerMultiprocessor"] = (kib * 1024).into());
        let trace = kernels_with_shared_memory(device);
        let Shape::Kernel(shape) = trace.label(&trace.span(first_named(&trace, "gemm"))).shape else { panic!() };
        assert_eq!(shape.shared(), Some(Bytes::kib(100)));
        let explanation = Explanation::of(&trace);
        let saved = explanation.saving_of_all.unwrap().share_of(explanation.wall);
        assert!(if fit_together { saved > 0.45 } else { saved < 0.03 }, "{kib:?}: {saved}");
        assert_eq!(explanation.caveats.contains(&Caveat::UnknownSharedMemory), kib.is_none());
    }
}

#[test]
fn a_pageable_copy_held_the_host_only_if_its_call_lasted() {
    for (returns, held) in [(10, 0), (1204, 10 * 1198)] {
        let mut sketch = Sketch::new();
        for at in (0..10).map(|step| step * 1300) {
            sketch.launch(at, "k", 7, [at + 6, at + 1006]).call("cudaMemcpyAsync", [at + 6, at + returns]);
            sketch.copy([Memory::Device, Memory::Pageable], Bytes::mib(64), 7, [at + 1008, at + 1200]);
        }
        let trace = sketch.finish();
        let explanation = Explanation::of(&trace);
        assert_eq!(explanation.blocked_calls(&trace).map(|(_, time)| time).sum::<Nanos>(), Nanos::micros(held));
        assert_eq!(finding(&explanation, Cause::PageableCopy).is_some(), held > 0);
    }
}

#[test]
fn a_wait_is_seen_only_where_the_trace_names_what_it_waited_for() {
    for (is_named, evidence) in [(true, Evidence::Stated), (false, Evidence::Inferred)] {
        let mut sketch = Sketch::new();
        for (step, at) in (0..10).map(|step| (step, i64::from(step) * 2000)) {
            sketch.launch(at, "short", 8, [at + 6, at + 100]).launch(at + 5, "long", 7, [at + 11, at + 1000]);
            sketch.call("cudaStreamSynchronize", [at + 10, at + 1004]);
            let call = CallId { process: ProcessId(0), correlation: Correlation::new(3 * step + 3).unwrap() };
            let relation = Relation::SyncsStream { stream: StreamId { device: DeviceId(0), number: 7 } };
            sketch.builder.tables.dependencies.extend(is_named.then_some(Dependency { call, relation }));
        }
        let trace = sketch.finish();
        let explanation = Explanation::of(&trace);
        assert_eq!(finding(&explanation, Cause::ExplicitSync).unwrap().evidence, evidence);
        let call = explanation.blocked_call(&trace, first_named(&trace, "cudaStreamSynchronize"));
        assert_eq!(call.unwrap().evidence, evidence);
        assert_eq!(text_of(&trace).contains("(likely)"), !is_named);
    }
}

#[test]
fn ranges_that_are_never_popped_change_nothing_but_where_the_time_is_put() {
    const STEPS: i64 = 2000;
    let [closed, open] = [false, true].map(|is_open| {
        let mut sketch = Sketch::new();
        for at in (0..STEPS).map(|step| step * 200) {
            sketch.host("load", Kind::Range, [at, if is_open { STEPS * 200 } else { at + 200 }]);
            sketch.launch(at + 100, "k", 7, [at + 106, at + 190]).call("cudaDeviceSynchronize", [at + 105, at + 194]);
        }
        Explanation::of(&sketch.finish())
    });
    assert_adds_up(&open);
    assert_eq!((open.bound(), open.wall), (closed.bound(), closed.wall));
    let [closed, open] = [&closed, &open].map(|it| finding(it, Cause::ExplicitSync).unwrap());
    assert_eq!((open.count, open.blocked, open.origins.len()), (closed.count, closed.blocked, 1));
    assert_near(open.saving.unwrap(), closed.saving.unwrap(), 0.01);
}

#[test]
fn a_replay_that_does_not_reproduce_the_run_gives_no_saving() {
    // Two threads' kernels that ran side by side are filed under one stream, where a replay runs them in turn.
    let mut sketch = Sketch::new();
    for at in (0..3).map(|step| step * 4000) {
        sketch.thread = 1;
        sketch.launch(at + 210, "long", 7, [at + 216, at + 1116]).launch(at + 300, "long", 7, [at + 306, at + 806]);
        sketch.thread = 2;
        sketch.launch(at + 420, "long", 7, [at + 426, at + 1326]);
        sketch.thread = 1;
        sketch.call("cudaDeviceSynchronize", [at + 1200, at + 1330]);
    }
    let trace = sketch.finish();
    let explanation = Explanation::of(&trace);
    assert!(matches!(explanation.caveats[..], [Caveat::NotReproduced { .. }, ..]), "{:?}", explanation.caveats);
    assert!(finding(&explanation, Cause::ExplicitSync).is_some() && explanation.bound() != Bound::Waits);
    assert!(explanation.findings.iter().all(|finding| finding.likely_saving().is_none()));
    assert!(explanation.saving_of_all.is_none() && explanation.predict(&trace, None).is_none());
    assert_eq!(explanation.wall_with_scaled(&trace, &[("long".into(), 0.5)]), Ok(None));
    assert!(!text_of(&trace).contains(": save "));
}
