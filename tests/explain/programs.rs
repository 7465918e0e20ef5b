//! Recordings from an H200 of programs with one planted cause each, in PyTorch, JAX, CuPy and C++.
//!
//! Each program has a twin without its cause. A real saving is what that twin saved of a step, on the same machine and
//! with neither recorded, unless the row says so. The programs wait for their turn on the GPU after their first step.

use std::process::Command;

use cuwhy::analysis::explain::{Bound, Cause, Detail, Explanation};
use cuwhy::format::{self, ReadOptions};
use cuwhy::report::explain::remedy;
use cuwhy::trace::{Nanos, Observer};

use crate::sketch::{assert_adds_up, assert_near, finding};

fn path(name: &str) -> String {
    format!("{}/tests/data/programs/{name}.cuwhy", env!("CARGO_MANIFEST_DIR"))
}

fn explained(name: &str) -> Explanation {
    Explanation::of(&format::read(&[path(name).into()], ReadOptions::default(), &Observer::default()).unwrap())
}

/// The exit code, and the standard output.
fn cuwhy(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_cuwhy")).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// The program, its cause, the line to blame, words of the remedy, and the real saving.
const PLANTED: [(&str, Cause, &str, &str, Option<f64>); 20] = [
    ("boolean_mask", Cause::ExplicitSync, "more.py:42", "multiply by the mask", Some(0.40)),
    ("cupy_small_stencil", Cause::LaunchBound, "more.py:124", "begin_capture", Some(0.94)),
    ("graph_rebuilt", Cause::RepeatedSetup, "programs.cu:68", "graph once", Some(0.60)),
    ("pinned_each_time", Cause::Allocation, "programs.cu:26", "Pin the host's buffer once", Some(0.91)),
    ("pool_trimmed", Cause::Allocation, "programs.cu:41", "ReleaseThreshold", Some(0.93)),
    ("scaled_gradients", Cause::ExplicitSync, "more.py:30", "fused=True", Some(0.31)),
    ("trainer_nan_filter", Cause::ExplicitSync, "more.py:59", "logging_nan_inf_filter", Some(0.14)),
    // With both recorded.
    ("cudnn_autotune", Cause::Autotuning, "programs.py:181", "cudnn.benchmark", Some(0.94)),
    ("cupy_fft_plan", Cause::RepeatedSetup, "programs.py:210", "get_plan_cache", Some(0.93)),
    ("cupy_pageable", Cause::PageableCopy, "programs.py:221", "empty_pinned", Some(0.88)),
    ("dynamo_recompiles", Cause::Compilation, "more.py:70", "TORCH_LOGS=recompiles", Some(0.99)),
    ("growing_history", Cause::GarbageCollection, "programs.py:158", "gc.disable", Some(0.89)),
    ("jax_reads_loss", Cause::ExplicitSync, "programs.py:201", "Keep the array", Some(0.33)),
    ("metric_on_host", Cause::HostCode, "programs.py:147", "out of the loop", Some(0.90)),
    ("one_worker", Cause::DataLoading, "more.py:95", "times the num_workers", Some(0.66)),
    ("slow_callback", Cause::HostFunction, "programs.cu:55", "another stream", Some(0.46)),
    ("upload_behind_compute", Cause::SerialCopy, "programs.py:168", "torch.cuda.stream", Some(0.35)),
    // No saving is predicted.
    ("managed_faults", Cause::PageFaults, "programs.cu:14", "Keep the syncs", None),
    ("odd_vocabulary", Cause::KernelChoice, "more.py:113", "multiple of 8", None),
    ("shared_gpu", Cause::SharedGpu, "programs.cu:117", "nvidia-smi", None),
];

#[test]
fn the_first_finding_has_the_cause_the_line_the_remedy_and_the_real_saving() {
    for (name, cause, line, words, real) in PLANTED {
        let explanation = explained(name);
        let first = &explanation.findings[0];
        assert_eq!((first.cause, first.one_off), (cause, false), "{name}");
        let places: Vec<String> = first.origins.iter().take(2).map(|origin| origin.location.to_string()).collect();
        assert!(places.iter().any(|place| place.contains(line)), "{name}: {places:?}");
        assert!(remedy(&explanation, first).contains(words), "{name}: {}", remedy(&explanation, first));
        assert_eq!(first.share.is_some(), real.is_some(), "{name}");
        assert!((first.share.unwrap_or(0.0) - real.unwrap_or(0.0)).abs() <= 0.1, "{name}: {:?}", first.share);
        assert_adds_up(&explanation);
    }
}

#[test]
fn the_report_fits_a_screen_and_is_short_for_a_healthy_program() {
    for (name, ..) in PLANTED {
        let text = cuwhy(&["explain", &path(name)]).1;
        assert!(text.lines().count() < 40 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    }
    for name in ["stray_default_stream_fixed", "shared_gpu_fixed", "metric_on_host_fixed"] {
        let text = cuwhy(&["explain", &path(name)]).1;
        assert!(text.starts_with("GPU-bound") && text.contains("Nothing that") && text.lines().count() <= 15, "{text}");
    }
}

#[test]
fn a_step_is_what_the_program_timed_itself() {
    for (name, micros) in [
        ("cudnn_autotune", 82_259),
        ("dynamo_recompiles", 113_627),
        ("growing_history", 11_698),
        ("jax_reads_loss", 4879),
        ("metric_on_host", 63_881),
        ("stray_default_stream_fixed", 2027),
        ("trainer_nan_filter", 27_132),
    ] {
        assert_near(explained(name).step_times.expect(name).mean, Nanos::micros(micros), 0.05);
    }
}

#[test]
fn without_the_recorder_a_step_is_what_it_took_unrecorded() {
    for (name, micros) in [("graph_rebuilt", 1859), ("cupy_small_stencil_fixed", 151), ("scaled_gradients", 11_430)] {
        assert_near(explained(name).step_times.unwrap().unrecorded.unwrap(), Nanos::micros(micros), 0.1);
    }
}

#[test]
fn each_slow_step_has_its_cause() {
    let times = explained("growing_history").step_times.unwrap();
    assert!(times.slow.len() > 10 && times.slow[0].step.time.duration() > times.median * 100);
    assert!(times.slow[..9].iter().all(|slow| slow.cause == Cause::GarbageCollection), "{:?}", times.slow);
}

#[test]
fn a_sync_before_the_host_touches_managed_memory_is_not_offered() {
    let explanation = explained("managed_faults");
    assert!(finding(&explanation, Cause::ExplicitSync).is_none_or(|finding| finding.one_off));
}

#[test]
fn a_kernel_that_waits_for_its_code_is_found_though_its_launch_returned_at_once() {
    let explanation = explained("first_launch");
    let loading = finding(&explanation, Cause::ModuleLoad).unwrap();
    assert!(loading.origins[0].location.to_string().ends_with("programs.cu:103"));
    assert!((loading.share.unwrap() - 0.5).abs() < 0.02 && explanation.bound() == Bound::Gpu);
}

#[test]
fn a_graph_is_advised_only_where_nothing_prevents_its_capture() {
    let obstacles = |name| match finding(&explained(name), Cause::LaunchBound).map(|it| it.detail.clone()) {
        Some(Detail::Graph(found)) => found.calls.iter().map(|origin| origin.location.to_string()).collect::<Vec<_>>(),
        other => panic!("{name}: {other:?}"),
    };
    assert!(obstacles("cupy_small_stencil").is_empty());
    assert!(obstacles("scaled_gradients")[0].contains("grad_scaler.py"));
    assert!(finding(&explained("cupy_small_stencil_fixed"), Cause::LaunchBound).is_none());
}

#[test]
fn fail_on_forbids_a_cause_or_a_share_of_it() {
    let code = |name, forbidden| cuwhy(&["explain", &path(name), "--fail-on", forbidden]).0;
    let asked =
        ["explicit_sync", "explicit_sync=30%", "explicit_sync=0.6", "data_loading,explicit_sync", "data_loading"];
    assert_eq!(asked.map(|forbidden| code("boolean_mask", forbidden)), [1, 1, 0, 1, 0]);
    assert_eq!(["syncs", "explicit_sync=much"].map(|forbidden| code("boolean_mask", forbidden)), [2, 2]);
    // The one sync that ends a warm-up is no habit, and a free that finds the GPU idle is no sync.
    assert_eq!([code("metric_on_host", "explicit_sync"), code("pinned_each_time", "implicit_sync")], [0, 0]);
    let frees = format!("{}/tests/data/explain/torch_cache_habit.cuwhy", env!("CARGO_MANIFEST_DIR"));
    assert_eq!(cuwhy(&["explain", &frees, "--fail-on", "implicit_sync"]).0, 1);
}

#[test]
fn the_gate_compares_steps_however_each_side_launches_them() {
    for name in ["cupy_small_stencil", "metric_on_host", "shared_gpu"] {
        let (code, text) = cuwhy(&["diff", &path(&format!("{name}_fixed")), &path(name), "--fail-if-slower", "5%"]);
        assert_eq!(code, 1, "{text}");
    }
}
