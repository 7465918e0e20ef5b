//! Which calls blocked.

use cuwhy::internals::execution::CLOCK_SLACK;
use cuwhy::internals::execution::{Blocking, Evidence, Why};
use cuwhy::internals::model::Reason;
use cuwhy::trace::{Bytes, Interval, Kind, Memory, Nanos, Trace};

use crate::sketch::Sketch;

fn verdicts(trace: &Trace) -> Vec<(Nanos, Why)> {
    Blocking::of(trace).iter().map(|blocked| (blocked.time.start, blocked.why)).collect()
}

#[test]
fn a_free_blocked_only_if_work_was_pending_and_only_until_that_ended() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "k", 7, [6, 500]).call("cuMemFree_v2", [10, 900]).call("cudaFree", [1000, 3000]);
    let trace = sketch.finish();
    let blocked: Vec<_> = Blocking::of(&trace).iter().map(|blocked| blocked.time).collect();
    assert_eq!(blocked, [Interval::new(Nanos::micros(10), Nanos::micros(500))]);
}

#[test]
fn a_copy_blocks_by_its_memory_and_its_form() {
    let (mut sketch, size) = (Sketch::new(), Bytes::mib(8));
    // Over before the call returns, but only by chance.
    sketch.call("cudaMemcpyAsync", [0, 90]).copy([Memory::Device, Memory::Pinned], size, 7, [5, 80]);
    sketch.call("cudaMemcpyAsync", [100, 190]).copy([Memory::Device, Memory::Pageable], size, 7, [105, 180]);
    sketch.call("cudaMemcpy", [200, 290]).copy([Memory::Pinned, Memory::Device], size, 7, [205, 280]);
    let wanted =
        [(Nanos::micros(100), Why::Rule(Reason::PageableCopy)), (Nanos::micros(200), Why::Rule(Reason::PlainCopy))];
    assert_eq!(verdicts(&sketch.finish()), wanted);
}

#[test]
fn a_slow_launch_is_held_by_a_full_queue_only_behind_a_deep_one() {
    for (queued, held) in [(1020, 1), (20, 0)] {
        let mut sketch = Sketch::new();
        for number in 0..queued {
            sketch.launch(number * 5, "k", 7, [10_000 * number + 6, 10_000 * number + 10_005]);
        }
        sketch.call("cudaLaunchKernel", [6000, 10_007]).kernel("k", 7, [10_000 * queued + 6, 10_000 * queued + 7]);
        let blocking = Blocking::of(&sketch.finish());
        assert_eq!(blocking.iter().count(), held);
        assert!(blocking.iter().all(|it| (it.why, it.evidence) == (Why::QueueFull, Evidence::Inferred)));
    }
}

#[test]
fn a_driver_call_inside_a_runtime_call_is_one_wait() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "k", 7, [6, 500]).call("cudaDeviceSynchronize", [10, 504]).call("cuCtxSynchronize", [11, 503]);
    assert_eq!(Blocking::of(&sketch.finish()).total(), Nanos::micros(494));
}

#[test]
fn syncs_agree_with_a_scan_of_every_operation() {
    for seed in 0..200 {
        let (mut random, mut sketch) = (fastrand::Rng::with_seed(seed), Sketch::new());
        for stream in 0..random.u64(1..4) {
            let (mut now, pause) = (0, random.choice([2, 40, 900]).unwrap());
            while now < 3000 {
                let start = now + random.i64(0..pause);
                now = start + random.i64(4..60);
                sketch.kernel("k", stream, [start, now]);
            }
        }
        let (mut now, pause) = (0, random.choice([2, 40, 900]).unwrap());
        while now < 3000 {
            let start = now + random.i64(0..pause);
            now = start + random.i64(1..30);
            sketch.call("cudaDeviceSynchronize", [start, now]);
        }
        let trace = sketch.finish();
        let of_kind = |kind| {
            trace.spans().map(|(_, span)| span).filter(|span| trace.label(span).kind == kind).collect::<Vec<_>>()
        };
        let kernels = of_kind(Kind::Kernel);
        let waited = |call: Interval| {
            kernels.iter().any(|kernel| kernel.time.end > call.start && kernel.time.end <= call.end + CLOCK_SLACK)
        };
        let wanted: Vec<_> = of_kind(Kind::Call).iter().map(|call| call.time).filter(|&call| waited(call)).collect();
        assert_eq!(Blocking::of(&trace).iter().map(|blocked| blocked.time).collect::<Vec<_>>(), wanted, "seed {seed}");
    }
}
