//! What NVML says about the GPU, and what the recorder says about itself.

use cuwhy::trace::{Counter, DeviceId, Nanos, PcieLink, ProcessId, Trace};

use crate::allocations::readings;
use crate::mock::{BUILT, Bench};

fn with_nvml(variables: &[(&str, &str)]) -> Trace {
    let bench = Bench::new();
    let mut command = bench.command("-- mock init launch=1 sleep=1500");
    command.env("LD_LIBRARY_PATH", &*BUILT).env("MOCK_DEVICE", "1").envs(variables.iter().copied()).output().unwrap();
    bench.open("mock.cuwhy")
}

fn link(trace: &Trace) -> Option<PcieLink> {
    trace.meta.process(ProcessId(0)).devices[&DeviceId(0)].link
}

#[test]
fn a_recording_has_the_link_and_each_change_in_the_gpus_processes() {
    let trace = with_nvml(&[]);
    assert_eq!(link(&trace), Some(PcieLink { generation: 4, lanes: 8 }));
    assert_eq!(readings(&trace, Counter::Processes(DeviceId(0))), [1.0, 2.0]);
}

#[test]
fn a_gpu_that_copies_over_nvlink_has_no_pcie_figures() {
    assert_eq!(link(&with_nvml(&[("MOCK_C2C", "1")])), None);
}

#[test]
fn the_recorder_times_its_own_work() {
    let trace = Bench::new().trace_of("", "init launch=50 sleep=5 launch=50 sleep=5 launch=1");
    let costs = &trace.tables.recorder_costs;
    assert!(costs.len() >= 3 && costs.iter().all(|cost| cost.reading_sites > Nanos::ZERO), "{costs:?}");
}
