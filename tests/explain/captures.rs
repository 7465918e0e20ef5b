//! Captures from an H100: programs with one planted habit, each beside the same program without it.
//!
//! The pipelines are eight chunks of upload, kernel and download under Nsight Systems. The others are PyTorch loops
//! under its own profiler.

use std::process::Command;

use cuwhy::trace::Nanos;
use serde_json::Value;

use crate::sketch::assert_near;

fn run(name: &str, options: &[&str]) -> std::process::Output {
    let path = format!("{}/tests/data/explain/{name}.cuwhy", env!("CARGO_MANIFEST_DIR"));
    let range: &[&str] = if name.starts_with("pipeline") { &["--range", "pass"] } else { &[] };
    Command::new(env!("CARGO_BIN_EXE_cuwhy")).args(["explain", &path]).args(range).args(options).output().unwrap()
}

fn explain(name: &str, options: &[&str]) -> Value {
    serde_json::from_slice(&run(name, &[&["--json"], options].concat()).stdout).unwrap()
}

fn time(value: &Value) -> Nanos {
    Nanos(value.as_i64().unwrap_or(0))
}

#[test]
fn the_top_finding_is_the_habit_and_its_fix_predicts_the_program_without_it() {
    for (habit, cause, fixed) in [
        ("pipeline_pageable", "pageable_copy", "pipeline_good"),
        ("pipeline_sync_copy", "sync_copy", "pipeline_good"),
        ("pipeline_device_sync", "explicit_sync", "pipeline_good"),
        ("pipeline_free", "implicit_sync", "pipeline_good"),
        ("pipeline_legacy", "default_stream", "pipeline_good"),
        ("torch_gen_tolist", "explicit_sync", "torch_gen_fixed"),
        ("torch_graph_item", "explicit_sync", "torch_graph_fixed"),
        ("torch_cache_habit", "allocation", "torch_cache_fixed"),
        ("torch_prefetch_pageable", "pageable_copy", "torch_prefetch_fixed"),
    ] {
        let (slow, fast) = (explain(habit, &[]), explain(fixed, &[]));
        // The PyTorch programs multiply in fp32, which may cost them even more.
        let leads = slow["findings"][0]["cause"] != "kernel_choice";
        let top = &slow["findings"][usize::from(!leads)];
        assert_eq!((&top["cause"], slow["bound"] == "waits"), (&cause.into(), leads), "{habit}");
        assert_near(time(&slow["wall_ns"]) - time(&top["saving_ns"]), time(&fast["wall_ns"]), 0.1);
        assert!(fast["bound"] == "gpu" || fast["bound"] == "balanced", "{fixed}");
        assert!(time(&fast["all_fixes_saving_ns"]) < time(&fast["wall_ns"]) / 50, "{fixed}");
        for report in [slow, fast] {
            assert_near(time(&report["replayed_ns"]), time(&report["wall_ns"]), 0.02);
        }
    }
}

#[test]
fn a_shorter_kernel_helps_only_until_the_copies_bound_the_pipeline() {
    let share = |factor| {
        let report = explain("pipeline_good", &["--scale", factor]);
        time(&report["scaled_wall_ns"]).share_of(time(&report["wall_ns"]))
    };
    assert!((0.85..0.99).contains(&share("spin=0.5")), "{}", share("spin=0.5"));
    assert!((1.7..1.9).contains(&share("spin=2")), "{}", share("spin=2"));
    let refused = run("pipeline_good", &["--scale", "gemm=0.5"]);
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("no kernel's name contains `gemm`"));
}

#[test]
fn each_blocked_calls_time_is_shared_out_among_what_it_waited_for() {
    let report = explain("pipeline_sync_copy", &["--details"]);
    let calls = report["blocked_calls"].as_array().unwrap();
    assert_eq!(calls.len(), 45);
    for call in calls {
        let shared: Nanos = call["waited_for"].as_array().unwrap().iter().map(|part| time(&part["time_ns"])).sum();
        assert_eq!(shared, time(&call["blocked_ns"]));
    }
}

#[test]
fn the_text_of_a_slow_pipeline() {
    insta::assert_snapshot!(String::from_utf8(run("pipeline_free", &[]).stdout).unwrap());
}
