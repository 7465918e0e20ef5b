//! Watches the memory that is left: the machine's, the control group's (a container's or a Slurm job's), and
//! `ulimit -m`, which Linux doesn't enforce.
//!
//! Counting allocations instead would miss those of C libraries, and take reserved room that is never touched for used.

use std::thread;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// More bytes than one core can touch for the first time in a second.
const FASTEST_GROWTH: f64 = 4e9;
/// Most commands have ended by then, and never pay for a look.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// A process that is smaller, or has grown by less, is not why memory is short.
const LEAST_SIZE: u64 = 32 << 20;
const LEAST_GROWTH: u64 = 1 << 20;

/// One limit, in bytes.
#[derive(Debug, Clone, Copy)]
struct Supply {
    total: u64,
    left: u64,
}

impl Supply {
    /// Some is held back for the kernel's own use, and for growth between two looks.
    fn to_spare(self) -> u64 {
        self.left.saturating_sub((self.total / 10).min(256 << 20))
    }
}

/// Returns when this process has grown, and there is nothing more to spare.
pub fn wait_until_short() -> Result<(), sysinfo::Error> {
    thread::sleep(FIRST_PAUSE);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (mut system, own) = (System::new()?, Pid::from_u32(std::process::id()));
    let (mut largest, mut spare) = (0, 0);
    loop {
        let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, only_memory);
        let size = system.process(own).map_or(0, Process::memory);
        if size >= largest + LEAST_GROWTH {
            system.refresh_memory_specifics(MemoryRefreshKind::everything());
            largest = size;
            spare = supplies(&system, own).map(Supply::to_spare).min().unwrap_or(u64::MAX);
            if spare == 0 && size >= LEAST_SIZE {
                return Ok(());
            }
        }
        // The less is left, the sooner it looks again.
        let soonest_end = Duration::from_secs_f64(spare as f64 / FASTEST_GROWTH / cores as f64);
        thread::sleep(if size == 0 { LONGEST_PAUSE } else { soonest_end.clamp(SHORTEST_PAUSE, LONGEST_PAUSE) });
    }
}

fn supplies(system: &System, own: Pid) -> impl Iterator<Item = Supply> {
    let process = system.process(own);
    let using = |total: u64, used: u64| Supply { total, left: total.saturating_sub(used) };
    let machine = Supply { total: system.total_memory(), left: system.available_memory() + system.free_swap() };
    // The group's own figure for what is free counts cached files as used, although the kernel would drop them.
    let group = process.and_then(Process::cgroup_limits).filter(|group| group.total_memory < machine.total);
    let stated = getrlimit(Resource::Rss).current.zip(process).map(|(limit, process)| using(limit, process.memory()));
    let group = group.map(|group| using(group.total_memory, group.rss));
    [Some(machine), group, stated].into_iter().flatten().filter(|supply| supply.total > 0)
}
