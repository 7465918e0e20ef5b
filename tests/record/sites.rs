//! The sites of a program with no Python, and of its graphs' nodes.

use std::fs;
use std::process::Command;

use cuwhy::trace::Kind;

use crate::mock::{BUILT, Bench, calls, spans, stack};

#[test]
fn every_launch_and_copy_has_its_callers() {
    let trace = Bench::new().trace_of("", "init launch=1 copy-on-device copy threads=1");
    let functions = |call| {
        let own = stack(&trace, call).unwrap().into_iter().filter(|frame| frame.contains("[mock+0x"));
        own.map(|frame| frame.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
    };
    let calls = spans(&trace, Kind::Call);
    let found: Vec<_> = calls.iter().map(functions).collect();
    assert_eq!(found[..3], ["launch main _start", "main _start", "download_result main _start"]);
    assert_eq!(found[3..], ["launch"; 8]);
}

#[test]
fn nodes_have_the_sites_that_captured_them_before_a_late_start_until_their_graph_is_updated() {
    let steps = "init capture capture-again instantiate profile=1 replay update=5 replay update=2 replay";
    let trace = Bench::new().trace_of("--profile-from-start off", steps);
    let sites: Vec<_> = spans(&trace, Kind::Kernel).iter().map(|node| stack(&trace, node)).collect();
    let [Some(first), Some(second), ..] = &sites[..] else { panic!("{sites:?}") };
    assert!(first != second && [first, second].iter().all(|frames| frames[0].starts_with("main [")), "{sites:?}");
    assert_eq!((&sites[2..4], &sites[4..]), (&sites[..2], &[None, None][..]));
}

#[test]
fn a_late_start_leaves_getters_unhooked_and_keeps_only_its_own_calls() {
    let steps = "init launch=1 profile=1 exit-if-getters-hooked launch=2 profile=0 launch=4 profile=1 launch=8";
    let trace = Bench::new().trace_of("--profile-from-start off", steps);
    let launches = calls(&trace, "cudaLaunchKernel");
    assert!(launches.len() == 10 && launches.iter().all(|call| stack(&trace, call).is_some()));
}

/// It launches as nvcc's code does, through a stub and a function that has the kernel's name.
const PROGRAM: &str = "void mock_init(void), mock_launch(int);
static inline void __device_stub__Z5saxpyv(void) { mock_launch(1); }
static inline void saxpy(void) { __device_stub__Z5saxpyv(); }
static inline __attribute__((always_inline)) void step(void) { saxpy(); }
int main(int count, char **arguments) {
  _Alignas(64) volatile char realigned[64], sized_at_run_time[count];
  mock_init(), realigned[0] = sized_at_run_time[0] = 0;
  step();
  return realigned[0] + sized_at_run_time[0];
}";

#[test]
fn debug_information_gives_lines_and_inlined_frames_unless_the_program_was_rebuilt() {
    let bench = Bench::new();
    let build = |source: &str| {
        fs::write(bench.path("app.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(bench.path("")).args(["-O2", "-g", "app.c", "-o", "app", "-Wl,--build-id"]);
        assert!(
            cc.arg(BUILT.join("libcuda.so.1"))
                .arg(format!("-Wl,-rpath,{}", BUILT.display()))
                .status()
                .unwrap()
                .success()
        );
    };
    let site_in = |file| {
        let trace = bench.open(file);
        stack(&trace, &calls(&trace, "cudaLaunchKernel")[0]).unwrap()
    };
    build(PROGRAM);
    bench.record("--keep-captures -- ./app");
    let frames = site_in("app.cuwhy");
    assert!(frames[0].ends_with("/app.c(4): step") && frames[1].ends_with("/app.c(8): main"), "{frames:?}");
    assert!(frames.last().unwrap().starts_with("_start ["), "{frames:?}");

    build(&format!("\n{PROGRAM}"));
    let captures = fs::read_dir(bench.path("tmp")).unwrap().next().unwrap().unwrap().path();
    bench.record(&format!("--from-captures {} -o again", captures.display()));
    assert!(site_in("again.cuwhy")[0].starts_with("? [app+0x"));
}
