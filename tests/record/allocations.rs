//! Allocations, the memory in use, paging and host functions.

use cuwhy::trace::{Bytes, Counter, DeviceId, Kind, Memory, Nanos, Trace};

use crate::mock::{Bench, calls, spans};

pub fn readings(trace: &Trace, counter: Counter) -> Vec<f64> {
    let own = trace.tables.readings.iter().filter(|it| trace.tables.counters[it.counter.index()] == counter);
    own.map(|reading| reading.value).collect()
}

#[test]
fn each_allocation_has_its_size_and_device_memory_is_their_sum() {
    let trace = Bench::new().trace_of("", "init launch=1 allocate=100 managed=7 allocate=20 allocate=-100");
    assert_eq!(readings(&trace, Counter::DeviceMemory(DeviceId(0))), [100.0, 120.0, 20.0]);
    let [_, managed, _, free] = trace.tables.allocations[..] else { panic!("{:?}", trace.tables.allocations) };
    assert_eq!((managed.memory, managed.bytes, managed.is_free), (Memory::Managed, Bytes(7), false));
    assert_eq!((free.memory, free.bytes, free.is_free), (Memory::Device, Bytes(100), true));
    assert_eq!(Some(free.call.correlation), calls(&trace, "cuMemFree")[0].correlation);
}

#[test]
fn memory_that_was_got_before_recording_began_is_counted() {
    let steps = "init allocate=100 allocate=30 allocate=-100 sleep=450 profile=1 launch=1 allocate=5";
    let trace = Bench::new().trace_of("--profile-from-start off", steps);
    assert_eq!(readings(&trace, Counter::DeviceMemory(DeviceId(0))).last(), Some(&35.0));
}

#[test]
fn virtual_memory_is_in_use_until_it_is_both_released_and_unmapped() {
    let trace = Bench::new().trace_of("", "init launch=1 map");
    assert_eq!(readings(&trace, Counter::DeviceMemory(DeviceId(1))), [100.0, 300.0, 100.0, 0.0]);
}

#[test]
fn paging_is_counted_from_the_first_managed_allocation() {
    let trace = Bench::new().trace_of("", "init launch=1 page managed=1 page sleep=1 page");
    assert_eq!(readings(&trace, Counter::MigratedIn(DeviceId(2))).last(), Some(&18.0));
    assert_eq!(readings(&trace, Counter::MigratedOut(DeviceId(1))), [2.0, 4.0]);
    assert_eq!(readings(&trace, Counter::GpuFaults(DeviceId(1))), [4.0, 8.0]);
    assert_eq!(readings(&trace, Counter::HostFaults), [1.0, 2.0]);
}

#[test]
fn a_host_function_is_timed_unless_it_is_captured() {
    let trace = Bench::new().trace_of("", "init launch=1 host-function=1 host-function=0");
    let [function] = spans(&trace, Kind::HostFunction)[..] else { panic!("{:?}", trace.meta.warnings) };
    assert_eq!(function.correlation, calls(&trace, "cuLaunchHostFunc")[1].correlation);
    assert!(function.time.duration() >= Nanos::micros(5000));
}
