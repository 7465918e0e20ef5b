//! Host time that samples name.

use cuwhy::analysis::explain::{Cause, Explanation};
use cuwhy::internals::execution::Blocking;
use cuwhy::report::explain::why;
use cuwhy::trace::ThreadState::{self, *};
use cuwhy::trace::{Frame, Kind, Moment, Nanos, ProcessId, Sample, SiteInterner, ThreadId, Trace};

use crate::sketch::{Sketch, assert_adds_up, first_named};

/// The frames come outermost first.
fn sample(sketch: &mut Sketch, frames: &[&str], state: ThreadState, [start, end]: [i64; 2]) {
    let (tables, mut interner) = (&mut sketch.builder.tables, SiteInterner::default());
    let stack = frames.iter().fold(None, |caller, frame| Some(interner.push(tables, caller, Frame::parse(frame))));
    // Sleeps are compared by their stacks, so one that came before is used again.
    let is_same = |earlier: &&Sample| tables.frames_from(earlier.stack).eq(tables.frames_from(stack));
    let stack = tables.samples.iter().find(is_same).map_or(stack, |earlier| earlier.stack);
    let (start, length) = (Moment { process: ProcessId(0), time: Nanos::micros(start) }, Nanos::micros(end - start));
    tables.samples.push(Sample { start, length, thread: ThreadId(sketch.thread), stack, state });
}

fn host_time(trace: &Trace) -> Vec<(String, i64)> {
    let explanation = Explanation::of(trace);
    assert_adds_up(&explanation);
    let named =
        explanation.critical_path.on_host.iter().map(|it| (it.location.to_string(), (it.time.0 + 500_000) / 1_000_000));
    named.filter(|&(_, millis)| millis > 0).collect()
}

#[test]
fn a_gap_has_the_line_and_the_state_that_samples_show_and_the_range_where_they_show_none() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "first", 1, [5, 10]).host("load", Kind::Range, [10, 15_000]);
    sample(&mut sketch, &["/a/train.py(9): main", "/site-packages/PIL/Image.py(2): resize"], Running, [0, 5000]);
    sample(&mut sketch, &["/a/train.py(9): main"], CollectingGarbage, [5000, 9000]);
    sample(&mut sketch, &["/a/train.py(9): main"], WaitingForInterpreterLock, [9000, 12_000]);
    sample(&mut sketch, &["/a/train.py(11): main"], Asleep, [12_000, 14_000]);
    sample(&mut sketch, &[], Running, [14_000, 15_000]);
    sketch.launch(15_000, "second", 1, [15_005, 15_010]);
    let trace = sketch.finish();
    let names = [
        "train.py:9 › resize (PIL/Image.py:2)",
        "garbage collection",
        "waiting for the interpreter lock",
        "asleep in train.py:11",
        "other code in \"load\"",
    ];
    assert_eq!(host_time(&trace), Vec::from_iter(names.map(str::to_owned).into_iter().zip([5, 4, 3, 2, 1])));
    let story = why(&trace, &Explanation::of(&trace), first_named(&trace, "second")).join("\n");
    assert!(story.contains(&format!("4.99 ms {} · 4.00 ms {}", names[0], names[1])), "{story}");
}

#[test]
fn a_thread_with_no_python_has_the_line_that_waits_for_it_and_not_one_that_runs_beside_it() {
    let mut sketch = Sketch::new();
    sketch.launch(0, "forward", 1, [5, 10]);
    sample(&mut sketch, &["train.py(7): main"], Asleep, [0, 6000]);
    sample(&mut sketch, &["train.py(8): main"], Running, [6000, 8000]);
    sketch.thread = 1;
    sketch.launch(20, "backward", 1, [25, 30]).launch(8000, "backward", 1, [8005, 8010]);
    sample(&mut sketch, &[], Running, [0, 8000]);
    assert_eq!(host_time(&sketch.finish()), [("train.py:7".to_owned(), 6), ("code outside CUDA".to_owned(), 2)]);
}

#[test]
fn sleeps_are_waits_for_the_gpu_only_if_they_end_with_its_work() {
    for (kernel, blocked) in [(5700, 60), (2000, 0), (7900, 0)] {
        let mut sketch = Sketch::new();
        for at in (0..10).map(|step| step * 8000) {
            sketch.launch(at, "update", 1, [at + 5, at + kernel]);
            sample(&mut sketch, &["train.py(7): main"], Asleep, [at + 10, at + 6010]);
            sample(&mut sketch, &["train.py(8): main"], Running, [at + 6010, at + 8010]);
        }
        let trace = sketch.finish();
        let asleep =
            Blocking::of(&trace).blocked_in(first_named(&trace, "cudaLaunchKernel").track, trace.extent().unwrap());
        assert!((asleep - Nanos::millis(blocked)).0.abs() < 400_000, "{kernel}: {asleep}");
        let on_gpu = Explanation::of(&trace).critical_path.time_of(Cause::GpuBound);
        assert_eq!(on_gpu > Nanos::millis(50), blocked > 0, "{kernel}: {on_gpu}");
    }
}
