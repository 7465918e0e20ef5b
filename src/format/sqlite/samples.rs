//! Nsight's CPU samples, and how long each of those and of its Python samples stands for.

use std::collections::{BTreeMap, BTreeSet};

use super::chains::Chains;
use super::database::Value;
use super::reader::{Reader, pid_of, thread_of};
use crate::trace::{Cancelled, Moment, Nanos, ProcessId, Sample, StackId, ThreadId, ThreadState};

/// The longest `--sampling-period`. Samples further apart than this show that their thread slept in between.
const LONGEST_NATIVE_PERIOD: Nanos = Nanos(16_000_000);
/// That of the lowest `--python-sampling-frequency`.
const LONGEST_PYTHON_PERIOD: Nanos = Nanos::seconds(1);
/// Where no thread has two samples.
const USUAL_PERIOD: Nanos = Nanos(1_000_000);

/// One look at a thread.
#[derive(Debug, Clone, Copy)]
pub struct Tick {
    pub time: Nanos,
    pub stack: Option<StackId>,
    pub state: ThreadState,
}

pub type Ticks = BTreeMap<(ProcessId, ThreadId), Vec<Tick>>;

/// A thread has one stack at a time, so its native samples count only before and after its Python ones.
pub fn read(reader: &mut Reader, mut python: Ticks) -> Result<(), Cancelled> {
    let mut native = native_ticks(reader)?;
    python.values_mut().for_each(|ticks| ticks.sort_by_key(|tick| tick.time));
    let (native_period, python_period) =
        (period(&native, LONGEST_NATIVE_PERIOD), period(&python, LONGEST_PYTHON_PERIOD));
    let threads: BTreeSet<_> = native.keys().chain(python.keys()).copied().collect();
    for thread in threads {
        let [native, python] = [&mut native, &mut python].map(|ticks| ticks.remove(&thread).unwrap_or_default());
        let is_before = |tick: &Tick| python.first().is_none_or(|first| tick.time < first.time);
        let (before, rest) = native.split_at(native.partition_point(is_before));
        let after = rest.iter().filter(|tick| python.last().is_some_and(|last| tick.time > last.time));
        let ticks = (before.iter().map(|&tick| (tick, native_period)))
            .chain(python.iter().map(|&tick| (tick, python_period)))
            .chain(after.map(|&tick| (tick, native_period)));
        add_samples(&mut reader.builder.tables.samples, thread, ticks);
    }
    Ok(())
}

/// In order of time. Processes that have no spans are left out, as a whole machine may have been sampled.
fn native_ticks(reader: &mut Reader) -> Result<Ticks, Cancelled> {
    let mut threads = BTreeMap::<_, Vec<(Nanos, i64, ThreadState)>>::new();
    let columns = ["id", "start", "globalTid", "threadState", "cpuCycles"];
    reader.database.scan("COMPOSITE_EVENTS", columns, |[chain, start, thread, state, cycles]| {
        // Nsight weighs each event by its cycles, so one with none stands for no time.
        let process = reader.known_process(pid_of(thread)).filter(|_| cycles != Value::Integer(0));
        match (process, reader.instant(start), chain.number()) {
            (None, ..) => {}
            (Some(process), Some(time), Some(chain)) => {
                threads.entry((process, thread_of(thread))).or_default().push((time, chain, state_of(state)));
            }
            _ => reader.damage.damaged += 1,
        }
    })?;
    let mut chains = if threads.is_empty() { Chains::default() } else { Chains::read(reader, "SAMPLING_CALLCHAINS")? };
    let with_stacks = |(thread, mut events): (_, Vec<(Nanos, i64, ThreadState)>)| {
        events.sort_unstable();
        // By default only every fourth sample has its callers. Those stand for the samples nearest to them, which
        // would otherwise put three quarters of the time outside the call tree.
        let has_callers = events.iter().any(|&(_, chain, _)| chains.depth(chain) > 1);
        let whole: Vec<_> = events.iter().filter(|&&(_, chain, _)| !has_callers || chains.depth(chain) > 1).collect();
        let whole: Vec<_> = whole.into_iter().map(|&(time, chain, _)| (time, chains.stack(reader, chain))).collect();
        let tick = |(time, _, state)| {
            let next = whole.partition_point(|&(at, _)| at < time);
            let nearest = whole[next.saturating_sub(1)..].iter().take(2).min_by_key(|(at, _)| at.0.abs_diff(time.0));
            Tick { time, stack: nearest.and_then(|&(_, stack)| stack), state }
        };
        (thread, events.into_iter().map(tick).collect())
    };
    Ok(threads.into_iter().map(with_stacks).collect())
}

/// From ENUM_SAMPLING_THREAD_STATE.
fn state_of(state: Value) -> ThreadState {
    match state.id() {
        Some(1) => ThreadState::Running,
        Some(2 | 3 | 7 | 8) => ThreadState::Asleep,
        _ => ThreadState::Unknown,
    }
}

/// The file's own figure may be in cycles, so this goes by the gaps. Sleep only lengthens those, hence a low quantile.
fn period(ticks: &Ticks, longest: Nanos) -> Nanos {
    let gaps = ticks.values().flat_map(|ticks| ticks.windows(2)).map(|pair| pair[1].time - pair[0].time);
    let mut gaps: Vec<_> = gaps.filter(|&gap| Nanos::ZERO < gap && gap <= longest + longest / 2).collect();
    let quartile = gaps.len() / 4;
    if gaps.is_empty() { USUAL_PERIOD } else { *gaps.select_nth_unstable(quartile).1 }
}

/// A tick lasts until the next if that comes about a period later, and otherwise for a period.
fn add_samples(
    samples: &mut Vec<Sample>,
    (process, thread): (ProcessId, ThreadId),
    ticks: impl Iterator<Item = (Tick, Nanos)>,
) {
    let (first, mut ticks) = (samples.len(), ticks.peekable());
    while let Some((Tick { time, stack, state }, period)) = ticks.next() {
        let gap = ticks.peek().map(|(next, _)| next.time - time);
        let length = gap.filter(|&gap| gap <= period + period / 2).unwrap_or(period);
        match samples[first..].last_mut() {
            _ if length == Nanos::ZERO => {}
            Some(last) if (last.time().end, last.stack, last.state) == (time, stack, state) => last.length += length,
            _ => samples.push(Sample { start: Moment { process, time }, length, thread, stack, state }),
        }
    }
}
