//! Another process took turns on the GPU.
//!
//! No record says so. The GPU runs each process for a time slice of a few milliseconds, and whatever kernel is running
//! when the slice ends seems to last as much longer as the others' turns. So the sign is an extra time of one size,
//! which comes after equal amounts of the program's own work, whichever kernel that falls on. Kernels that outlast a
//! slice are all stretched alike, and show nothing.

use super::{Diagnosis, Slowed};
use crate::execution::{Evidence, Execution};
use crate::model::WorkIndex;
use crate::trace::tables::of_process;
use crate::trace::{Counter, Nanos, ProcessId, Trace};

/// An H200's slices are 2.1 ms, and the switch takes 0.3 ms more.
const SHORTEST_TURN: Nanos = Nanos::micros(500);
const LONGEST_SLICE: Nanos = Nanos::millis(6);
const FEWEST_TURNS: usize = 8;
/// A program's own slow launches come round again within this many.
const LONGEST_CYCLE: usize = 4;

pub struct SharedGpu;

/// The most processes that NVML listed on a GPU of this one's.
pub fn most_processes(trace: &Trace, process: ProcessId) -> u32 {
    let own = of_process(&trace.tables.readings, process).iter();
    let counts = own.filter(|reading| matches!(trace.tables.counters[reading.counter.index()], Counter::Processes(_)));
    counts.map(|reading| reading.value as u32).max().unwrap_or(0)
}

impl Diagnosis for SharedGpu {
    fn slowed(&self, trace: &Trace, execution: &Execution, part: usize) -> Vec<Slowed> {
        let process = execution.parts[part].process;
        let turns = stretched(execution, part);
        let evidence = Evidence::stated_if(most_processes(trace, process) > 1);
        let has_cycle =
            |gaps: &[u32]| (1..=LONGEST_CYCLE).any(|cycle| gaps.iter().zip(&gaps[cycle..]).all(|(a, b)| a == b));
        let gaps: Vec<u32> = turns.windows(2).map(|pair| pair[1].work.0 - pair[0].work.0).collect();
        let is_shared = turns.len() >= FEWEST_TURNS
            && are_even(turns.iter().map(|turn| turn.extra), |usual| usual / 4)
            && are_slices(&turns)
            && (evidence == Evidence::Stated || !has_cycle(&gaps));
        turns
            .into_iter()
            .filter(|_| is_shared)
            .map(|turn| Slowed { work: turn.work, time: turn.extra, evidence })
            .collect()
    }
}

struct Turn {
    work: WorkIndex,
    extra: Nanos,
    /// The operation's usual time, and the program's own GPU time since the turn before.
    usual: Nanos,
    own_since: Nanos,
}

/// The operations that took much longer than at the same place in another step.
fn stretched(execution: &Execution, part: usize) -> Vec<Turn> {
    let (steps, operations) =
        (execution.steps.steady_of(execution.parts[part].process).len(), execution.steady_operations(part));
    let count = operations.clone().count();
    let Some(per_step) = count.checked_div(steps).filter(|&each| each > 0 && each * steps == count && steps >= 3)
    else {
        return Vec::new();
    };
    let time = |work| execution.operation(work).time.duration();
    if !operations.clone().any(|work| time(work) >= SHORTEST_TURN) {
        return Vec::new();
    }
    let mut usual = vec![Nanos::MAX; per_step];
    operations.clone().zip((0..per_step).cycle()).for_each(|(work, place)| usual[place] = usual[place].min(time(work)));
    let (mut turns, mut own_since) = (Vec::new(), Nanos::ZERO);
    for (work, &usual) in operations.zip(usual.iter().cycle()) {
        let extra = time(work) - usual;
        own_since += usual;
        // A collective's time depends on other ranks, and a copy's on the host.
        let is_own_work = || execution.meaning(work).way().is_none() && !execution.meaning(work).is_communication;
        if extra >= SHORTEST_TURN && is_own_work() {
            turns.push(Turn { work, extra, usual, own_since: std::mem::take(&mut own_since) });
        }
    }
    turns
}

fn are_slices(turns: &[Turn]) -> bool {
    let slices = turns[1..].iter().map(|turn| turn.own_since);
    let kernel = Nanos::median(turns.iter().map(|turn| turn.usual)).unwrap_or_default();
    Nanos::median(slices.clone()).is_some_and(|slice| slice <= LONGEST_SLICE)
        && are_even(slices, |slice| kernel + slice / 5)
}

/// Whether all but the outer tenths lie within a range of this width, given their median.
fn are_even(times: impl Iterator<Item = Nanos>, width: impl Fn(Nanos) -> Nanos) -> bool {
    let mut times: Vec<Nanos> = times.collect();
    times.sort_unstable();
    let (count, outer) = (times.len(), times.len() / 10);
    times[count - 1 - outer] - times[outer] <= width(times[count / 2])
}
