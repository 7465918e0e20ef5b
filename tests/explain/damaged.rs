//! Records that are missing, skewed or contradictory give a result with a caveat.

use cuwhy::analysis::explain::{Bound, Cause, Explanation};
use cuwhy::report::Page;
use cuwhy::report::explain::{Extras, why, write_json, write_text};
use cuwhy::trace::{Bytes, Kind, Memory, Nanos, Trace};

use crate::sketch::{Sketch, assert_adds_up, assert_near, finding};

#[test]
fn a_skewed_clock_is_noticed_and_changes_no_saving() {
    let explain = |skew: i64| {
        let mut sketch = Sketch::new();
        for at in (1..=10).map(|step| step * 2000) {
            sketch
                .launch(at, "k", 7, [at + 6 - skew, at + 1006 - skew])
                .call("cudaDeviceSynchronize", [at + 5, at + 1010]);
        }
        Explanation::of(&sketch.finish())
    };
    let (right, skewed) = (explain(0), explain(400));
    assert!(right.caveats.is_empty() && skewed.caveats[0].to_string().contains("clock"), "{:?}", skewed.caveats);
    let saving = |explanation| finding(explanation, Cause::ExplicitSync).unwrap().saving.unwrap();
    assert_near(saving(&skewed), saving(&right), 0.02);
}

#[test]
fn one_span_at_time_zero_among_unix_times_overflows_nothing() {
    let (mut sketch, now) = (Sketch::new(), 1_700_000_000_000_000);
    sketch
        .launch(0, "k", 7, [6, 10])
        .launch(now, "k", 7, [now + 6, now + 90])
        .call("cudaDeviceSynchronize", [now + 5, now + 93]);
    let trace = sketch.finish();
    let explanation = Explanation::of(&trace);
    assert_adds_up(&explanation);
    write_text(&trace, &explanation, &Extras::default(), Page::default(), &mut Vec::new()).unwrap();
}

#[test]
fn a_recording_that_was_cut_off_is_judged_by_the_work_that_it_has() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "k", 7, [6, 4000]).launch(10, "k", 7, [4001, 9000]).lost(7, [100, 10_000]);
    let explanation = Explanation::of(&sketch.finish());
    assert_eq!((explanation.bound(), explanation.replayed), (Bound::Gpu, explanation.wall));
    assert_eq!(explanation.critical_path.time_of(Cause::Unknown), Nanos::micros(1000));
    assert_eq!(explanation.breakdown.ranks[0].whole.unrecorded, Nanos::micros(1000));
}

#[test]
fn an_empty_trace_has_nothing_to_explain() {
    let explanation = Explanation::of(&Trace::default());
    assert_eq!((explanation.wall, explanation.findings.len()), (Nanos::ZERO, 0));
}

/// Calls and work at unrelated times: work before its launch, streams out of order, waits in a circle.
fn nonsense(random: &mut fastrand::Rng) -> Trace {
    const WAITS: &str = "cudaStreamSynchronize cudaDeviceSynchronize cudaEventSynchronize cudaFree cudaStreamWaitEvent \
                         cudaEventRecord cudaMalloc cuModuleLoad cudaGraphLaunch cublasSdot";
    let (mut sketch, scale) = (Sketch::new(), random.choice([3, 100, 5000]).unwrap());
    let sides = [Memory::Pageable, Memory::Pinned, Memory::Unknown];
    for _ in 0..random.usize(1..60) {
        let mut time = || {
            let start = random.i64(0..scale * 10);
            [start, start + random.i64(0..scale)]
        };
        let (call, work, more, stream) = (time(), time(), time(), random.u64(6..18));
        let mut memory = [random.choice(sides).unwrap(), Memory::Device];
        random.shuffle(&mut memory);
        sketch.thread = random.u64(..3);
        match random.u8(..8) {
            0 => sketch.call("cudaGraphLaunch", call).kernel("a", stream, work).kernel("nccl", 7, more),
            1 => sketch.call("cudaMemcpy", call).copy(memory, Bytes::mib(4), stream, work),
            2 => sketch.call("cudaMemcpyAsync", call).copy(memory, Bytes(8), stream, work),
            3 => sketch.call("cudaLaunchKernel", call).kernel("b", stream, work),
            4 => sketch.kernel("c", stream, work),
            5 => sketch.host("ProfilerStep#1", Kind::Range, call).host("aten::to", Kind::Operator, more),
            _ => sketch.call(random.choice(WAITS.split_whitespace().collect::<Vec<_>>()).unwrap(), call),
        };
    }
    sketch.finish()
}

#[test]
fn nonsense_still_adds_up() {
    let mut with_caveats = 0;
    for seed in 0..300 {
        let trace = nonsense(&mut fastrand::Rng::with_seed(seed));
        let explanation = Explanation::of(&trace);
        assert_adds_up(&explanation);
        with_caveats += usize::from(!explanation.caveats.is_empty());
        for (span, _) in trace.spans() {
            why(&trace, &explanation, span);
            explanation.effect_of(&trace, span);
        }
        explanation.predict(&trace, None);
        let extras = Extras { details: true, ..Extras::default() };
        write_json(&trace, &explanation, &extras, &mut Vec::new()).unwrap();
        write_text(&trace, &explanation, &extras, Page::default(), &mut Vec::new()).unwrap();
    }
    assert!(with_caveats > 280, "{with_caveats}");
}
