//! What an explanation can't vouch for.

use super::path::CriticalPath;
use crate::analysis::findings::{Case, Cause, most_processes};
use crate::execution::{Because, Evidence, Meaning, Part};
use crate::model::{CallIndex, WorkIndex};
use crate::trace::{Certainty, Effect, Gap, Kind, Nanos};

/// A clock that is off by less changes nothing that is reported.
const NOTABLE_SHIFT: Nanos = Nanos::micros(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caveat {
    NotReproduced {
        replayed: Nanos,
        wall: Nanos,
    },
    Unexplained {
        time: Nanos,
        likely: Option<Lacking>,
    },
    /// What was added to the GPU's times.
    ClockShifted(Nanos),
    BadRecords {
        ids: usize,
        durations: usize,
        starts: usize,
    },
    /// Time between files, or in which the profiler was off.
    Uncovered(Nanos),
    NoHostRows,
    UnrecordedLaunches(usize),
    UnrecordedWork {
        launches: usize,
        has_graphs: bool,
    },
    GraphsTracedWhole,
    InferredOrder,
    UnknownDeviceSize,
    UnknownSharedMemory,
    KernelsAreBounds,
    IndependentThreads,
    /// So many of its kernels are in no collective that was matched across ranks.
    Communication(usize),
    MissingRanks,
    /// NVML listed this many processes on a GPU that the trace has fewer for.
    OtherProcesses(u32),
    /// Savings come from the first so many hundredths of the steady stretch.
    Excerpt(u8),
}

/// What the trace likely lacks, where that accounts for most of its unexplained time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lacking {
    KernelsOfGraphs,
    EarlierWork,
}

/// `unreproduced` is the wall time of a replay that doesn't match the run, and `excerpt` the share that savings
/// come from.
pub(super) fn of(case: Case, path: &CriticalPath, unreproduced: Option<Nanos>, excerpt: Option<f64>) -> Vec<Caveat> {
    let (wall, damage, limits) = (case.wall(), &case.damage, case.contention.unknown_limits);
    let unknown = path.time_of(Cause::Unknown);
    let any_label = |test: fn(&Meaning) -> bool| case.meanings.iter().any(test);
    let (mut unlaunched, mut untraced, mut has_graphs) = (0, 0, false);
    for part in &case.parts {
        for (index, call) in part.calls().map(|index| (index, case.call(index))) {
            unlaunched += usize::from(
                call.span.is_none() && part.host.is_some() && case.meanings[call.label].kind != Kind::Unrecorded,
            );
            if call.operations.is_empty() && case.is_launch(index) {
                (untraced, has_graphs) = (untraced + 1, has_graphs || case.effect(index) == Effect::GraphLaunch);
            }
        }
    }
    let infers_edges = case.ordering.infers_events()
        || case.waits.has_inferred_edges()
        || case
            .contention
            .all_held()
            .any(|work| case.start(work).wait.is_some_and(|wait| matches!(wait.because, Because::Rule(_))));
    let has_rivals =
        |part| case.threads.of_part(part).filter(|&thread| case.threads.thread(thread).has_work).count() > 1;
    let bad_records =
        Caveat::BadRecords { ids: damage.wrong_ids, durations: damage.wrong_durations, starts: damage.wrong_starts };
    let processes = case.parts.iter().map(|part| most_processes(case.trace, part.process)).max().unwrap_or(0);
    let communicates = any_label(|it| it.is_communication);
    let steady = (0..case.parts.len()).filter(|_| communicates).flat_map(|part| case.steady_operations(part));
    let unmatched =
        steady.filter(|&work| case.meaning(work).is_communication && !case.collectives.arrivals.has(work)).count();
    let caveats = [
        unreproduced.map(|replayed| Caveat::NotReproduced { replayed, wall }),
        excerpt.map(|share| Caveat::Excerpt((share * 100.0).ceil() as u8)),
        (unknown > wall / 50).then(|| Caveat::Unexplained { time: unknown, likely: lacking(case, unknown) }),
        (damage.clock_shift.0.abs() > NOTABLE_SHIFT.0).then_some(Caveat::ClockShifted(damage.clock_shift)),
        (damage.count() > 0).then_some(bad_records),
        (case.windows.unrecorded > Nanos::ZERO).then_some(Caveat::Uncovered(case.windows.unrecorded)),
        case.parts.iter().any(|part| part.host.is_none()).then_some(Caveat::NoHostRows),
        (unlaunched > 0).then_some(Caveat::UnrecordedLaunches(unlaunched)),
        (untraced > 0).then_some(Caveat::UnrecordedWork { launches: untraced, has_graphs }),
        any_label(|it| it.gap == Some(Gap::WholeGraph)).then_some(Caveat::GraphsTracedWhole),
        infers_edges.then_some(Caveat::InferredOrder),
        limits.multiprocessors.then_some(Caveat::UnknownDeviceSize),
        (limits.shared_memory && !limits.multiprocessors).then_some(Caveat::UnknownSharedMemory),
        any_label(|it| it.kind == Kind::Kernel && it.certainty == Certainty::Bound).then_some(Caveat::KernelsAreBounds),
        (case.threads.evidence == Evidence::Inferred && (0..case.parts.len()).any(has_rivals))
            .then_some(Caveat::IndependentThreads),
        (processes as usize > case.trace.meta.processes.len()).then_some(Caveat::OtherProcesses(processes)),
        case.collectives.lacks_ranks.then_some(Caveat::MissingRanks),
        (unmatched > 0).then_some(Caveat::Communication(unmatched)),
    ];
    caveats.into_iter().flatten().collect()
}

fn lacking(case: Case, unknown: Nanos) -> Option<Lacking> {
    let holds_most = |of: &dyn Fn(&Part) -> Nanos| case.parts.iter().map(of).sum::<Nanos>() > unknown / 2;
    let in_graphs = |part: &Part| {
        let graphs = part.calls().filter(|&call: &CallIndex| case.effect(call) == Effect::GraphLaunch);
        let hole = |work| if case.meaning(work).is_hole() { case.operation(work).time.duration() } else { Nanos::ZERO };
        graphs
            .flat_map(|call| case.call(call).operations())
            .map(|work| case.start(work).unexplained() + hole(work))
            .sum()
    };
    if holds_most(&in_graphs) {
        return Some(Lacking::KernelsOfGraphs);
    }
    holds_most(&|part| case.start(WorkIndex(part.operations.start)).unexplained()).then_some(Lacking::EarlierWork)
}
