//! What the injection library records, and where it is saved.

use std::fs;

use cuwhy::trace::{Interval, Kind, Nanos};

use crate::mock::{Bench, names, spans, stack, stderr};

#[test]
fn eight_threads_lose_nothing_and_getters_are_left_out() {
    let trace = Bench::new().trace_of("", "init close-all threads=2000");
    assert_eq!((spans(&trace, Kind::Kernel).len(), spans(&trace, Kind::Call).len()), (16_000, 16_000));
    assert_eq!(names(&trace, Kind::Kernel), ["saxpy(int, float, float*, float*)"]);
    assert_eq!(names(&trace, Kind::Call), ["cudaLaunchKernel"]);
    assert!(trace.meta.warnings.is_empty() && spans(&trace, Kind::Unrecorded).is_empty());
}

#[test]
fn ranges_nest_from_before_cuda_starts_and_one_left_open_is_kept() {
    let trace = Bench::new().trace_of("", "nvtx pop push=outer init push=inner launch=1 pop launch=1");
    assert_eq!(names(&trace, Kind::Range), ["outer", "inner"]);
    let (ranges, calls) = (spans(&trace, Kind::Range), spans(&trace, Kind::Call));
    let enclosed: Vec<_> =
        ranges.iter().map(|range| calls.iter().filter(|call| range.time.encloses(call.time)).count()).collect();
    assert_eq!(enclosed, [2, 1]);
}

#[test]
fn payloads_open_and_close_the_same_ranges_as_the_rest_of_nvtx() {
    let trace = Bench::new().trace_of("", "nvtx init payloads launch=1");
    let ranges = spans(&trace, Kind::Range);
    assert_eq!(names(&trace, Kind::Range), ["ncclCommInitRank", "NCCL", "NVTX range", "NCCL"]);
    assert!(ranges[0].time.encloses(ranges[1].time) && ranges[0].time.end <= ranges[2].time.start);
    assert!(ranges.iter().all(|range| range.time.end <= spans(&trace, Kind::Call)[0].time.start));
}

#[test]
fn ending_a_range_that_was_never_started_costs_nothing() {
    let trace = Bench::new().trace_of("", "nvtx init launch=1 end=-1 end=0 end=99 push=after launch=2 pop");
    assert_eq!((spans(&trace, Kind::Kernel).len(), names(&trace, Kind::Range)), (3, vec!["after"]));
    assert!(trace.meta.warnings.is_empty());
}

#[test]
fn what_a_graph_ran_unseen_is_a_gap() {
    let trace = Bench::new().trace_of("", "init graph=2 graph=0 sleep=5 launch=1");
    assert_eq!(names(&trace, Kind::Unrecorded), ["Part of a graph, not recorded", "Launched work, not recorded"]);
    let nodes = spans(&trace, Kind::Kernel);
    let between_nodes = Interval::new(nodes[0].time.end, nodes[1].time.start);
    assert!(spans(&trace, Kind::Unrecorded).iter().any(|gap| gap.time == between_nodes));
}

#[test]
fn a_backlog_in_cupti_pauses_the_recording_and_no_buffer_is_refused() {
    let trace = Bench::new().trace_of("", "init launch=1 hoard=1000 launch=2 hoard=0 launch=4");
    assert_eq!(spans(&trace, Kind::Kernel).len(), 5);
    assert!(names(&trace, Kind::Unrecorded).contains(&"Records lost"));
    assert!(trace.meta.warnings[0].contains("CUPTI held more than 256 MiB"), "{:?}", trace.meta.warnings);
}

#[test]
fn the_program_outlives_a_fault_in_the_recorder() {
    let output = Bench::new().record("-- mock init launch=1 fault launch=2000 exit=5");
    assert_eq!(output.status.code(), Some(5));
    assert!(stderr(&output).contains("a fault in the recorder"), "{}", stderr(&output));
}

#[test]
fn a_forked_child_is_refused_no_buffer_and_inherits_no_lock() {
    for steps in ["init fork=2 launch=2000 exit=0", "nvtx fork-while-registering=40"] {
        assert_eq!(Bench::new().record(&format!("-- mock {steps} exit=5")).status.code(), Some(5), "{steps}");
    }
}

#[test]
fn a_sudden_death_keeps_all_but_the_last_second_and_draws_that_as_a_gap() {
    let dies_by = |death: &str| {
        let trace = Bench::new().trace_of("", &format!("init launch=50 sleep=1000 {death}"));
        assert_eq!(spans(&trace, Kind::Kernel).len(), 50);
        assert_eq!(names(&trace, Kind::Unrecorded), ["Records lost"]);
        assert!(trace.meta.warnings[0].contains("cut off"));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| dies_by("kill=9"));
        dies_by("_exit=0");
    });
}

#[test]
fn work_that_never_ended_is_counted_and_not_drawn() {
    let trace = Bench::new().trace_of("", "init launch=1 untimed untimed");
    assert_eq!((spans(&trace, Kind::Kernel).len(), names(&trace, Kind::Unrecorded)), (1, vec!["Records lost"]));
    assert!(trace.meta.warnings[0].starts_with("records lost: 2;"));
}

#[test]
fn a_profiler_that_takes_over_is_noticed() {
    let trace = Bench::new().trace_of("", "init launch=5 take-over launch=5 sleep=800");
    assert_eq!(names(&trace, Kind::Unrecorded), ["Another profiler had CUPTI"]);
    assert!(trace.meta.warnings[0].contains("took CUPTI over"));
}

#[test]
fn recording_stops_at_the_size_limit() {
    let trace = Bench::new().trace_of("--size-limit 16KiB", "init launch=1000 sleep=1000 launch=1000");
    assert!((1..=1000).contains(&spans(&trace, Kind::Kernel).len()));
    assert_eq!(names(&trace, Kind::Unrecorded), ["Size limit reached"]);
}

#[test]
fn on_request_only_the_requested_stretches_are_recorded() {
    let steps = "init launch=1 profile=1 launch=2 profile=0 launch=4 profile=1 launch=8 profile=0 launch=16";
    let trace = Bench::new().trace_of("--profile-from-start off", steps);
    assert_eq!(spans(&trace, Kind::Kernel).len(), 10);
    assert!(names(&trace, Kind::Unrecorded).contains(&"Recording paused") && trace.meta.warnings.is_empty());
}

#[test]
fn the_rest_of_a_range_that_outlasts_the_recording_is_a_gap() {
    let trace = Bench::new().trace_of("", "nvtx init push=epoch launch=1 profile=0 launch=5 sleep=50 pop");
    assert_eq!(names(&trace, Kind::Unrecorded), ["Recording stopped"]);
    let (range, gap) = (spans(&trace, Kind::Range)[0].time, spans(&trace, Kind::Unrecorded)[0].time);
    assert!(gap.end == range.end && gap.duration() >= Nanos::millis(50));
}

#[test]
fn a_duration_is_saved_when_it_ends_while_the_program_goes_on() {
    let bench = Bench::new();
    let work = "mock init $(yes launch=1 sleep=10 | head -n 1000)";
    let job = format!("sh -c '{work} & while kill -0 $! && [ ! -s sh.cuwhy ]; do sleep 0.05; done; kill $!'");
    assert!(bench.record(&format!("--delay 300ms --duration 0.7 -- {job}")).status.success());
    let trace = bench.open("sh.cuwhy");
    assert!(trace.wall() < Nanos::seconds(3) && trace.meta.warnings.is_empty(), "{:?}", trace.meta.warnings);
    assert!(!spans(&trace, Kind::Kernel).is_empty());
}

#[test]
fn a_forked_child_records_only_if_its_parent_had_not_started_cuda() {
    let after_cuda = Bench::new().trace_of("", "nvtx init launch=3 fork=2 push=child exit=0 launch=4");
    assert_eq!((spans(&after_cuda, Kind::Kernel).len(), names(&after_cuda, Kind::Range).len()), (7, 0));
    let before_cuda = Bench::new().trace_of("", "nvtx push=parent fork=3 init launch=3 exit=0 init launch=4");
    assert_eq!((spans(&before_cuda, Kind::Kernel).len(), before_cuda.meta.processes.len()), (7, 2));
}

#[test]
fn ranks_get_a_file_each_that_open_together() {
    let launcher = "sh -c 'mock init; RANK=0 mock init launch=1 & WORLD_SIZE=2 RANK=1 mock init launch=2; wait'";
    for (option, folder, second) in [("", "", "sh.rank1.cuwhy"), ("-o run/%q{RANK}", "run", "run/1.cuwhy")] {
        let bench = Bench::new();
        bench.record(&format!("{option} -- {launcher}"));
        assert_eq!(spans(&bench.open(second), Kind::Kernel).len(), 2);
        let ranks: Vec<_> = bench.open(folder).meta.processes.iter().map(|process| process.rank).collect();
        assert_eq!(ranks, [Some(0), Some(1)]);
        assert_eq!(bench.open(second).meta.processes[0].world_size, Some(2));
    }
}

#[test]
fn an_earlier_recording_is_replaced_only_by_force() {
    let bench = Bench::new();
    let kernels = |file| spans(&bench.open(file), Kind::Kernel).len();
    bench.record("-- mock init launch=1");
    bench.record("-- mock init launch=2");
    assert_eq!((kernels("mock.cuwhy"), kernels("mock-2.cuwhy")), (1, 2));
    bench.record("--force -- mock init launch=3");
    assert_eq!(kernels("mock.cuwhy"), 3);
}

#[test]
fn of_the_environment_only_cudas_settings_are_kept() {
    let bench = Bench::new();
    bench.record("--keep-captures -- env TOKEN=hunter2 CUDA_LAUNCH_BLOCKING=1 mock init launch=1");
    let trace = bench.open("env.cuwhy");
    assert_eq!(trace.meta.settings, [("CUDA_LAUNCH_BLOCKING".to_owned(), "1".to_owned())].into());
    assert!(stack(&trace, &spans(&trace, Kind::Call)[0]).is_some());

    let folder = fs::read_dir(bench.path("tmp")).unwrap().next().unwrap().unwrap().path();
    for file in fs::read_dir(&folder).unwrap() {
        assert!(memchr::memmem::find(&fs::read(file.unwrap().path()).unwrap(), b"hunter2").is_none());
    }
    bench.record(&format!("--from-captures {} -o again", folder.display()));
    assert_eq!(bench.open("again.cuwhy").span_count(), trace.span_count());
}
