//! One behaviour each, on a trace whose right answer can be worked out by eye.

use cuwhy::analysis::explain::{Bound, Cause, Explanation};
use cuwhy::internals::execution::Evidence;
use cuwhy::report::explain::why;
use cuwhy::trace::{Bytes, Kind, Memory, Nanos, Selection, Source, Trace};

use crate::sketch::{Sketch, assert_adds_up, assert_near, finding, first_named, text_of};

/// Ten steps of `prepare` µs on the host, a 1 ms kernel and `.item()`.
fn item_loop(prepare: i64) -> Trace {
    let mut sketch = Sketch::new();
    for step in 0..10 {
        let (start, at) = (step * (prepare + 1020), step * (prepare + 1020) + prepare);
        sketch.host("iteration", Kind::Range, [start, at + 1019]).host(
            "train.py(41): step",
            Kind::PythonFrame,
            [start, at + 1020],
        );
        sketch.launch(at, "gemm", 7, [at + 6, at + 1006]);
        sketch.host("aten::item", Kind::Operator, [at + 5, at + 1015]);
        sketch.call("cudaMemcpyAsync", [at + 6, at + 10]).copy(
            [Memory::Device, Memory::Pinned],
            Bytes(4),
            7,
            [at + 1007, at + 1009],
        );
        sketch.call("cudaStreamSynchronize", [at + 11, at + 1012]);
    }
    sketch.finish()
}

#[test]
fn a_sync_saves_the_host_time_that_it_exposes_and_not_its_blocked_time() {
    for (prepare, saved, bound) in [(800, 7300, Bound::Waits), (0, 140, Bound::Gpu)] {
        let explanation = Explanation::of(&item_loop(prepare));
        let sync = finding(&explanation, Cause::ExplicitSync).unwrap();
        assert_eq!((sync.count, sync.blocked), (9, Nanos::micros(9009)), "the last sync is needed");
        assert_near(sync.saving.unwrap(), Nanos::micros(saved), 0.1);
        assert_eq!(sync.origins[0].location.to_string(), "aten::item in step (train.py:41)");
        assert_eq!(explanation.bound(), bound);
        assert_eq!(explanation.steps().len(), 10);
        assert_adds_up(&explanation);
    }
}

#[test]
fn a_read_that_found_the_gpu_idle_is_named_and_held_nothing() {
    let mut sketch = Sketch::new();
    for at in (0..10).map(|step| step * 5000) {
        sketch.launch(at, "gemm", 7, [at + 6, at + 20]);
        sketch.host("aten::item", Kind::Operator, [at + 100, at + 130]);
        let ends = [Memory::Device, Memory::Pinned];
        sketch.call("cudaMemcpyAsync", [at + 101, at + 115]).copy(ends, Bytes(4), 7, [at + 110, at + 112]);
        sketch.call("cudaStreamSynchronize", [at + 120, at + 125]);
    }
    let trace = sketch.finish();
    let explanation = Explanation::of(&trace);
    let sync = finding(&explanation, Cause::ExplicitSync).unwrap();
    assert_eq!((sync.count, sync.blocked, &*sync.origins[0].location.to_string()), (9, Nanos::ZERO, "aten::item"));
    assert!(text_of(&trace).contains("9 reads found nothing to wait for"));
}

#[test]
fn a_read_at_the_end_of_each_range_has_the_next_range_after_it() {
    let selection = Selection { range: Some("iteration".into()), ..Selection::default() };
    let explanation = Explanation::of(&selection.apply(item_loop(800)).unwrap());
    assert_eq!((explanation.wall, explanation.steps().len()), (Nanos::micros(18_190), 10));
    assert_near(finding(&explanation, Cause::ExplicitSync).unwrap().saving.unwrap(), Nanos::micros(7300), 0.1);
    assert_adds_up(&explanation);
}

#[test]
fn the_predicted_trace_is_simulated_and_as_long_as_the_saving_says() {
    let trace = item_loop(800);
    let explanation = Explanation::of(&trace);
    let predicted = explanation.predict(&trace, Some(0)).unwrap();
    assert_eq!(predicted.meta.source, Source::Simulated);
    assert_near(predicted.extent().unwrap().end, trace.wall() - explanation.findings[0].saving.unwrap(), 0.005);
    let count = |name| predicted.spans().filter(|(_, span)| predicted.name(span) == name).count();
    assert_eq!((count("gemm"), count("cudaStreamSynchronize")), (10, 1));
}

#[test]
fn cause_and_effect_lead_from_a_wait_to_the_launch_behind_it_and_back() {
    let trace = item_loop(800);
    let explanation = Explanation::of(&trace);
    let chain = ["cudaStreamSynchronize", "copy", "gemm", "cudaLaunchKernel"].map(|name| first_named(&trace, name));
    for pair in chain.windows(2) {
        assert_eq!(explanation.cause_of(&trace, pair[0]), Some(pair[1]));
        assert_eq!(explanation.effect_of(&trace, pair[1]), Some(pair[0]));
    }
    assert!(chain.iter().all(|&span| explanation.is_critical(&trace, span)));
    let lines = why(&trace, &explanation, chain[0]);
    assert!(lines[0].starts_with("cudaStreamSynchronize held the host for 1.00 ms, because"), "{lines:?}");
    assert!(lines[1].starts_with("995 µs behind gemm on stream 7"), "{lines:?}");
}

#[test]
fn time_saved_on_one_thread_is_saved_for_the_thread_that_takes_over() {
    let mut sketch = Sketch::new();
    for at in (0..10).map(|step| step * 2000) {
        sketch.thread = 1;
        sketch.launch(at, "forward", 7, [at + 6, at + 996]).call("cudaDeviceSynchronize", [at + 5, at + 1000]);
        sketch.thread = 2;
        sketch.launch(at + 1990, "backward", 7, [at + 1996, at + 1998]);
    }
    let explanation = Explanation::of(&sketch.finish());
    assert_near(explanation.findings[0].saving.unwrap(), Nanos::micros(9950), 0.02);
}

#[test]
fn polling_until_the_work_ends_is_a_sync() {
    let mut sketch = Sketch::new();
    for at in (0..5).map(|step| step * 2000) {
        sketch.launch(at, "k", 7, [at + 6, at + 1000]);
        for poll in (1..=100).map(|poll| at + poll * 10) {
            sketch.call("cudaEventQuery", [poll, poll + 2]);
        }
    }
    let top = &Explanation::of(&sketch.finish()).findings[0];
    assert_eq!((top.cause, top.count, top.evidence), (Cause::ExplicitSync, 4, Evidence::Inferred));
    assert_near(top.saving.unwrap(), Nanos::micros(3968), 0.01);
}

#[test]
fn a_free_that_did_not_wait_is_not_blamed() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "k", 7, [6, 100]).call("cudaFree", [200, 900]).launch(1000, "k", 7, [1006, 1100]);
    assert!(finding(&Explanation::of(&sketch.finish()), Cause::ImplicitSync).is_none());
}

#[test]
fn one_free_that_waited_promises_nothing_of_the_allocations_after_it() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "k", 7, [6, 100]).call("cudaFree", [10, 102]).call("cudaMalloc", [110, 9000]).launch(
        9010,
        "k",
        7,
        [9016, 9100],
    );
    let saving = finding(&Explanation::of(&sketch.finish()), Cause::ImplicitSync).unwrap().saving;
    assert_eq!(saving, Some(Nanos::micros(90)));
}

#[test]
fn a_launch_locked_out_by_another_threads_free_is_that_frees_doing() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "long", 20, [6, 2000]).call("cudaLaunchKernel", [100, 2008]).kernel("late", 21, [2010, 4000]);
    sketch.thread = 1;
    sketch.call("cudaFree", [10, 2004]);
    let trace = sketch.finish();
    let explanation = Explanation::of(&trace);
    let top = &explanation.findings[0];
    assert_eq!((top.cause, top.count), (Cause::ImplicitSync, 2));
    assert_near(top.saving.unwrap(), Nanos::micros(1900), 0.01);
    let launch = explanation.cause_of(&trace, first_named(&trace, "late")).unwrap();
    assert_eq!(explanation.cause_of(&trace, launch), Some(first_named(&trace, "long")));
    assert!(explanation.is_critical(&trace, first_named(&trace, "long")));
}

#[test]
fn a_wait_for_an_untraced_graph_is_unknown_and_promises_nothing() {
    let mut sketch = Sketch::new();
    for at in (0..5).map(|step| step * 5000) {
        sketch.launch(at, "k", 7, [at + 6, at + 20]).call("cudaGraphLaunch", [at + 10, at + 30]);
        sketch.call("cudaStreamSynchronize", [at + 40, at + 4990]);
    }
    let explanation = Explanation::of(&sketch.finish());
    assert_eq!(explanation.bound(), Bound::Unknown);
    assert!(explanation.saving_of_all.is_none_or(|saving| saving < Nanos::micros(250)));
    assert!(explanation.breakdown.ranks[0].whole.idle.total() < Nanos::micros(250), "not recorded is not idle");
}

#[test]
fn without_a_pinned_rate_the_saving_is_unknown() {
    let mut sketch = Sketch::new();
    for at in (0..5).map(|step| step * 3000) {
        sketch.call("cudaMemcpyAsync", [at, at + 2000]).copy(
            [Memory::Pageable, Memory::Device],
            Bytes::mib(16),
            7,
            [at + 100, at + 2010],
        );
        sketch.launch(at + 2900, "k", 7, [at + 2906, at + 2990]);
    }
    let explanation = Explanation::of(&sketch.finish());
    let pageable = finding(&explanation, Cause::PageableCopy).unwrap();
    assert_eq!(pageable.saving, None);
    let [least, most] = pageable.saving_limits.unwrap();
    assert_near(least, Nanos::micros(5000), 0.05);
    assert_near(most, Nanos::micros(10_000), 0.05);
}

#[test]
fn slow_copies_at_an_unknown_rate_outrank_a_small_sure_saving() {
    let mut sketch = Sketch::new();
    for at in (0..5).map(|step| step * 2200) {
        let way = [Memory::Pageable, Memory::Device];
        sketch.call("cudaMemcpyAsync", [at, at + 2000]).copy(way, Bytes::mib(16), 7, [at + 6, at + 2005]);
        sketch.launch(at + 2001, "k", 7, [at + 2007, at + 2100]).call("cudaDeviceSynchronize", [at + 2006, at + 2103]);
    }
    let text = text_of(&sketch.finish());
    assert!(text.contains("1. Pageable copies: save") && text.contains("--profile"), "{text}");
}

#[test]
fn launches_are_blamed_only_where_a_graph_would_replace_many() {
    for (name, count, is_blamed) in
        [("cudaLaunchKernel", 50, true), ("cudaLaunchKernel", 3, false), ("cudaGraphLaunch", 50, false)]
    {
        let mut sketch = Sketch::new();
        for at in (0..count).map(|step| step * 10) {
            sketch.call(name, [at, at + 8]).kernel("k", 7, [at + 9, at + 10]);
        }
        assert_eq!(finding(&Explanation::of(&sketch.finish()), Cause::LaunchBound).is_some(), is_blamed, "{name}");
    }
}

#[test]
fn a_launch_on_several_streams_is_not_called_a_graph() {
    let mut sketch = Sketch::new();
    sketch.call("cudaLaunchCooperativeKernelMultiDevice", [0, 4]).kernel("a", 20, [6, 100]).kernel("b", 21, [102, 200]);
    let trace = sketch.finish();
    let story = &why(&trace, &Explanation::of(&trace), first_named(&trace, "b"))[0];
    assert!(story.ends_with("likely because a launch on several streams at once ties them together."), "{story}");
}

#[test]
fn ranks_that_keep_pace_have_no_slowest_in_the_text() {
    for (second, is_named) in [(901, false), (600, true)] {
        let mut sketch = Sketch::new();
        for (rank, compute) in [(0, 900), (1, second)] {
            sketch.next_process(Some(rank));
            sketch.launch(0, "gemm", 7, [10, compute]).launch(5, "ncclDevKernel_AllReduce", 7, [compute, 1000]);
        }
        assert_eq!(text_of(&sketch.finish()).contains("slowest"), is_named);
    }
}

#[test]
fn an_unidentified_event_is_inferred_and_called_likely() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "producer", 20, [6, 1000]).call("cudaEventRecord", [5, 6]).call("cudaStreamWaitEvent", [7, 8]);
    sketch.launch(10, "consumer", 21, [1003, 2000]).call("cudaStreamSynchronize", [20, 2003]);
    let trace = sketch.finish();
    let explanation = Explanation::of(&trace);
    let story = &why(&trace, &explanation, first_named(&trace, "consumer"))[0];
    assert!(
        story.ends_with("waited for producer on stream 20, likely because its stream waits for an event."),
        "{story}"
    );
    let sync = explanation.blocked_call(&trace, first_named(&trace, "cudaStreamSynchronize")).unwrap();
    assert_eq!(sync.evidence, Evidence::Inferred);
    assert_near(
        explanation.wall_with_scaled(&trace, &[("producer".into(), 0.5)]).unwrap().unwrap(),
        Nanos::micros(1506),
        0.01,
    );
}

#[test]
fn the_slowest_rank_is_the_one_that_the_others_wait_for() {
    let mut sketch = Sketch::new();
    for (rank, compute) in [(0, 300), (1, 900), (2, 500)] {
        sketch.next_process(Some(rank));
        sketch.launch(0, "gemm", 7, [10, compute]).launch(5, "ncclDevKernel_AllReduce", 20, [compute - 100, 1000]);
    }
    let breakdown = Explanation::of(&sketch.finish()).breakdown;
    assert_eq!(breakdown.slowest().unwrap().name.to_string(), "rank 1");
    let first = breakdown.ranks[0].whole;
    let parts = [first.compute, first.overlapped_communication, first.exposed_communication];
    assert_eq!(parts, [290, 100, 700].map(Nanos::micros));
}

#[test]
fn a_starved_loader_is_named_and_names_stay_text_within_80_columns() {
    let mut sketch = Sketch::new();
    let name = format!("\u{1b}[31m{}", "核".repeat(70));
    for at in (0..5).map(|step| step * 5000) {
        sketch.host("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", Kind::Range, [at, at + 4000]);
        sketch
            .launch(at + 4010, &name, 7, [at + 4016, at + 4900])
            .call("cudaDeviceSynchronize", [at + 4800, at + 4903]);
    }
    let text = text_of(&sketch.finish());
    assert!(text.contains("host  the data loader"), "{text}");
    assert!(
        !text.contains('\u{1b}') && text.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80),
        "{text}"
    );
}

#[test]
fn a_predictions_wall_time_keeps_the_time_around_the_calls_and_leaves_out_what_a_range_did() {
    let mut sketch = Sketch::new();
    sketch.host("import torch", Kind::Range, [0, 50_000]).host("clean up", Kind::Range, [90_000, 99_000]);
    for at in [50_000, 70_000] {
        sketch.host("pass", Kind::Range, [at - 500, at + 3100]);
        sketch.launch(at, "a", 7, [at + 6, at + 1000]).call("cudaDeviceSynchronize", [at + 5, at + 1002]);
        sketch.launch(at + 2000, "b", 7, [at + 2006, at + 3000]).call("cudaDeviceSynchronize", [at + 2005, at + 3002]);
    }
    let whole = sketch.finish();
    let passes = Selection { range: Some("pass".into()), ..Selection::default() }.apply(whole.clone()).unwrap();
    for trace in [whole, passes] {
        let explanation = Explanation::of(&trace);
        let predicted = explanation.predict(&trace, None).unwrap();
        assert_near(predicted.wall(), trace.wall() - explanation.saving_of_all.unwrap(), 0.005);
    }
}

#[test]
fn a_long_delay_that_nothing_accounts_for_is_not_called_latency() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "late", 7, [30_000, 31_000]).call("cudaDeviceSynchronize", [10, 31_002]);
    let trace = sketch.finish();
    let shares = &why(&trace, &Explanation::of(&trace), first_named(&trace, "cudaDeviceSynchronize"))[1];
    assert!(shares.contains("30.0 ms unknown"), "{shares}");
}

#[test]
fn a_hole_in_a_graph_is_unknown_and_a_graph_traced_whole_is_gpu_work() {
    for (name, bound, caveat) in [
        ("Part of a graph, not recorded", Bound::Unknown, "graphs that weren't traced"),
        ("CUDA graph, traced whole", Bound::Gpu, "gaps inside them"),
    ] {
        let mut sketch = Sketch::new();
        sketch.call("cudaGraphLaunch", [0, 10]).unrecorded(name, 7, [12, 5000]).kernel("k", 7, [5000, 5100]);
        sketch.call("cudaDeviceSynchronize", [20, 5102]);
        let explanation = Explanation::of(&sketch.finish());
        assert_eq!(explanation.bound(), bound);
        assert!(explanation.caveats.iter().any(|said| said.to_string().contains(caveat)), "{:?}", explanation.caveats);
        assert_adds_up(&explanation);
    }
}

#[test]
fn a_launch_into_a_capture_is_not_missing_work() {
    let mut sketch = Sketch::new();
    sketch.call("cudaStreamBeginCapture", [0, 5]).call("cudaLaunchKernel", [10, 14]);
    sketch.thread = 1;
    sketch.call("cudaLaunchKernel", [20, 24]);
    sketch.thread = 0;
    sketch.call("cudaStreamEndCapture", [30, 35]).launch(40, "ran", 1, [45, 90]).call("cudaLaunchKernel", [50, 54]);
    assert!(text_of(&sketch.finish()).contains("Launches with no recorded GPU work: 1."));
}
