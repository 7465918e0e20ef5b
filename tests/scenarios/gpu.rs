//! These need a real GPU, and fail without one. They share it, so run them one at a time:
//! `cargo test --release --test scenarios -- --ignored --test-threads 1`. The figures are for an H100.

use std::process::Command;

use cuwhy::input::Input;
use cuwhy::internals::scenario::gallery::ENTRIES;
use cuwhy::runner::Backend;
use cuwhy::trace::{Bytes, Certainty, Kind, Label, Nanos, Observer, Shape, Source, Timing, Trace, Verdict};

use crate::{assert_expectations_hold, call, data, input, load, messages, saved, work};

fn on_gpu(name: &str) -> Input {
    input(name, Backend::Cuda, &[])
}

fn measure(text: &str) -> Trace {
    load(&input(&saved(text).1, Backend::Cuda, &[]))
}

#[track_caller]
fn assert_near(time: Nanos, wanted: Nanos, within: Nanos) {
    println!("{} ns, for {wanted}", time.0);
    assert!((time - wanted).0.abs() <= within.0, "{time} is not within {within} of {wanted}");
}

fn certainties(trace: &Trace, kind: Kind) -> Vec<Certainty> {
    trace
        .spans()
        .map(|(_, span)| trace.label(&span))
        .filter(|label| label.kind == kind)
        .map(|label| label.certainty)
        .collect()
}

#[test]
#[ignore = "needs a GPU"]
fn every_expectation_in_the_gallery_holds() {
    assert_eq!(missed_in_gallery(None, &[Verdict::Failed, Verdict::Undecided]), [""; 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn without_cupti_no_expectation_in_the_gallery_fails() {
    assert_eq!(missed_in_gallery(Some(Timing::DeviceClock), &[Verdict::Failed]), [""; 0]);
}

fn missed_in_gallery(timing: Option<Timing>, verdicts: &[Verdict]) -> Vec<String> {
    let mut wrong = Vec::new();
    for entry in ENTRIES {
        let mut input = on_gpu(entry.name);
        input.running.timing = timing;
        match input.load(Observer::default()) {
            Ok(trace) => {
                assert_eq!(trace.meta.source, Source::Measured);
                let failure = trace.run.as_ref().unwrap().failure.clone().filter(|_| entry.name != "compare-pageable");
                let missed = messages(&trace, verdicts).into_iter().chain(failure);
                wrong.extend(missed.map(|message| format!("{}: {message}", entry.name)));
            }
            Err(error) => assert!(error.to_string().contains("needs 2 GPUs"), "{}: {error}", entry.name),
        }
    }
    wrong
}

#[test]
#[ignore = "needs a GPU"]
fn waiting_for_room_is_not_counted_as_running() {
    let trace = load(&on_gpu("device-filling"));
    let (first, second) = (work(&trace, 1), work(&trace, 2));
    assert_near(first.duration(), Nanos::millis(2), Nanos::micros(20));
    assert_near(second.duration(), Nanos::millis(2), Nanos::micros(20));
    assert_near(second.start, first.end, Nanos::micros(10));
}

#[test]
#[ignore = "needs a GPU"]
fn events_alone_give_bounds_which_decide_nothing() {
    let mut input = on_gpu("device-filling");
    input.running.timing = Some(Timing::Events);
    let trace = load(&input);
    assert_eq!(certainties(&trace, Kind::Kernel), [Certainty::Bound; 2]);
    assert_eq!(messages(&trace, &[Verdict::Undecided]).len(), 1);
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn no_overlap_fails_on_copies_that_overlap() {
    for (second_stream, verdict) in [("t", Verdict::Failed), ("s", Verdict::Passed)] {
        let (_folder, path) = saved(format!(
            r#"(streams: {{"s": NonBlocking, "t": NonBlocking}}, buffers: {{
                "in": Pinned("32 MiB"), "out": Pinned("32 MiB"), "x": Device("32 MiB"), "y": Device("32 MiB"),
            }}, steps: [
                Named("up", MemcpyAsync(from: "in", to: "x", stream: "s")),
                Named("down", MemcpyAsync(from: "y", to: "out", stream: "{second_stream}")),
            ], expect: [NoOverlap("up", "down")])"#
        ));
        for (asked, used) in [(None, Timing::Cupti), (Some(Timing::DeviceClock), Timing::DeviceClock)] {
            let mut input = input(&path, Backend::Cuda, &[]);
            input.running.timing = asked;
            let trace = load(&input);
            let run = trace.run.as_ref().unwrap();
            assert_eq!((run.timing, run.checks[0].verdict), (used, verdict), "{}", run.checks[0].message);
            assert_eq!(certainties(&trace, Kind::Copy), [Certainty::Exact; 2]);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_start_that_nothing_asks_about_is_inferred_and_the_run_names_its_profile() {
    let trace = load(&input("pipeline", Backend::Cuda, &[("streams", "1")]));
    let found = certainties(&trace, Kind::Copy);
    assert!(found.contains(&Certainty::Inferred) && !found.contains(&Certainty::Exact), "{found:?}");
    let profile = trace.run.as_ref().unwrap().profile.as_ref().unwrap();
    assert!(trace.meta.device_names().iter().all(|name| profile.contains(name)), "{profile}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_short_kernel_reads_true() {
    let trace = measure(r#"(steps: [Launch(kernel: Spin(time: "5 us")), DeviceSynchronize])"#);
    assert_near(work(&trace, 1).duration(), Nanos::micros(5), Nanos::micros(1));
}

#[test]
#[ignore = "needs a GPU"]
fn measuring_does_not_serialise_many_streams() {
    let trace = load(&input("many-streams", Backend::Cuda, &[("streams", "32")]));
    let uninstrumented = Nanos::median(trace.run.as_ref().unwrap().uninstrumented_walls.clone()).unwrap();
    assert_near(trace.wall(), uninstrumented, uninstrumented / 20);
    assert_near(trace.wall(), Nanos::micros(1130), Nanos::micros(1130) / 20);
}

#[test]
#[ignore = "needs a GPU, and 140 seconds"]
fn the_clocks_stay_together_in_a_long_run() {
    const TURNS: u32 = 700;
    let (_folder, path) = saved(format!(
        r#"(streams: {{"s": NonBlocking}}, buffers: {{"host": Pinned("64 KiB"), "work": Device("64 KiB")}}, steps: [
            Repeat(count: {TURNS}, steps: [
                Launch(kernel: Spin(time: "5 us"), stream: "s"), StreamSynchronize(stream: "s"),
                MemcpyAsync(from: "host", to: "work", stream: "s"), StreamSynchronize(stream: "s"),
                Launch(kernel: Spin(time: "100 us", blocks: 264, threads: 1024), stream: "s"), StreamSynchronize(stream: "s"),
                HostWork(time: "100 ms"),
            ]),
        ])"#
    ));
    let mut input = input(path, Backend::Cuda, &[]);
    (input.running.repeat, input.running.uninstrumented) = (Some(1), Some(0));
    let trace = load(&input);
    let uncertainty = trace.run.as_ref().unwrap().clock_uncertainty.unwrap();
    let launches = (0..TURNS).flat_map(|turn| [1, 3, 5].map(|step| 7 * turn + step));
    let outside = |step| {
        (call(&trace, step).start - work(&trace, step).start).max(work(&trace, step).end - call(&trace, step + 1).end)
    };
    for (offset, what) in [(1, "small kernel"), (3, "copy"), (5, "large kernel")] {
        let margins = |turn: u32| (7 * turn + offset, 7 * turn + offset + 1);
        let after_work = |(step, sync)| call(&trace, sync).end - work(&trace, step).end;
        let least =
            |tenth: u32| (tenth * TURNS / 10..(tenth + 1) * TURNS / 10).map(margins).map(after_work).min().unwrap().0;
        println!(
            "{what}: least ns from its end to its sync's, by tenths of the run: {:?}",
            Vec::from_iter((0..10).map(least))
        );
    }
    let worst = launches.map(outside).max().unwrap();
    println!(
        "{} long, uncertain by {} ns, at worst {} ns outside its call and its sync",
        trace.wall(),
        uncertainty.0,
        worst.0
    );
    assert!(trace.wall() >= Nanos::seconds(70) && uncertainty <= Nanos::micros(5) && worst <= uncertainty);
}

/// Kernels of 15 µs or more and copies of 64 KiB or more, which leaves out cuwhy's own, in the order of their calls.
fn large_operations(trace: &Trace) -> Vec<(Label, Nanos)> {
    let mut spans: Vec<_> = trace.spans().map(|(_, span)| span).collect();
    spans.sort_by_key(|span| span.correlation);
    let is_large = |&(label, time): &(Label, Nanos)| match label.shape {
        Shape::Copy(copy) => copy.bytes >= Some(Bytes::kib(64)),
        _ => label.kind == Kind::Kernel && time >= Nanos::micros(15),
    };
    spans.iter().map(|span| (*trace.label(span), span.time.duration())).filter(is_large).collect()
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn a_recording_confirms_the_runners_spans() {
    let (folder, program) = (tempfile::tempdir().unwrap(), env!("CARGO_BIN_EXE_cuwhy"));
    let mut record = Command::new(program);
    record.current_dir(&folder).args(["record", "-o", "outer.cuwhy", "--", program]);
    record.args("export pipeline --set streams=1 -o inner.cuwhy --repeat 1 --uninstrumented 0".split(' '));
    assert!(record.output().unwrap().status.success());
    let read = |name| large_operations(&load(&Input::new(folder.path().join(name))));
    let (ours, cuptis) = (read("inner.cuwhy"), read("outer.cuwhy"));
    assert_eq!(cuptis.len(), 2 * ours.len(), "a warm-up and a timed pass");
    for (&(label, time), &(_, truth)) in ours.iter().zip(&cuptis[ours.len()..]) {
        let least = Nanos::micros(if label.kind == Kind::Kernel { 2 } else { 6 });
        match label.certainty {
            Certainty::Exact | Certainty::Inferred => assert_near(time, truth, least.max(truth / 100)),
            Certainty::Bound => assert!(time >= truth),
        }
    }
}

fn with_user_kernel(file: &str, name: &str, arguments: &str) -> String {
    let file = data("kernels").join(file);
    format!(
        r#"(buffers: {{"x": Buffer(memory: Device, size: "4 B", fill: 2), "y": Device("4 B"), "result": Pinned("4 B")}}, steps: [
            Launch(kernel: Spin(time: "20 us")),
            Launch(kernel: Custom(file: {file:?}, name: "{name}", args: [{arguments}])),
            Memcpy(from: "y", to: "result"), Named("read", HostRead(buffer: "result", value: 6)),
        ], expect: [Zero("read")])"#
    )
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn a_users_kernels_run() {
    assert_expectations_hold(&measure(&with_user_kernel(
        "user.cu",
        "scale",
        r#"Read("x"), Write("y"), Float(3), Int(1)"#,
    )));
    assert_expectations_hold(&measure(&with_user_kernel("user.ptx", "store_six", r#"Write("y")"#)));
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn a_compile_error_names_its_file_and_line() {
    let (_folder, path) = saved(with_user_kernel("broken.cu", "broken", r#"Write("y")"#));
    let error = input(path, Backend::Cuda, &[]).load(Observer::default()).unwrap_err().to_string();
    assert!(error.contains("broken.cu(2): error") && error.contains("undeclared"), "{error}");
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn a_fault_names_its_step_and_keeps_the_spans_so_far() {
    let trace = measure(&with_user_kernel("user.cu", "fault", r#"Write("y")"#));
    let failure = trace.run.as_ref().unwrap().failure.clone().unwrap();
    assert!(failure.contains("ILLEGAL_ADDRESS") && failure.contains("test.ron:3:"), "{failure}");
    assert_near(work(&trace, 1).duration(), Nanos::micros(20), Nanos::micros(1));
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn kernels_and_copies_compute_what_they_say() {
    assert_expectations_hold(&measure(
        r#"(streams: {"s": NonBlocking}, buffers: {
            "ones": Buffer(memory: Device, size: "16 KiB", fill: 1), "y": Device("16 KiB"), "sum": Device("8 B"),
            "host": Pinned("16 KiB"), "sums": Pageable("8 B"), "strided": Pageable("32 KiB"),
        }, steps: [
            Sgemm(a: "ones", b: "ones", c: "y", m: 64, n: 64, k: 64),
            DeviceSynchronize,
            Capture(graph: "g", stream: "s", steps: [
                Launch(kernel: Saxpy(a: 3, x: "ones", y: "y"), stream: "s"),
                MemcpyAsync(from: "y", to: "host", stream: "s"),
            ]),
            Repeat(count: 2, steps: [GraphLaunch(graph: "g")]),
            Launch(kernel: Reduce(from: "ones", result: "sum")),
            Launch(kernel: Compare(a: "ones", b: "y", result: "sum + 4 B")),
            Memcpy(from: "sum", to: "sums"),
            Memcpy3D(from: "y", to: "strided", width: "256 B", height: 8, depth: 8, to_pitch: "512 B"),
            Memcpy2D(from: "y", to: "strided + 256 B", width: "256 B", height: 64, to_pitch: "512 B"),
            Named("reads", HostRead(buffer: "host", value: 70)),
            Named("reads", HostRead(buffer: "strided", value: 70)),
            Named("reads", HostRead(buffer: "sums", value: 4096)),
        ], expect: [Zero("reads")])"#,
    ));
}
