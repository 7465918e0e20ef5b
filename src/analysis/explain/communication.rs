//! The steady stretch's collectives, added up: how much was waiting and how much transfer, and who came last.

use std::collections::BTreeMap;

use crate::execution::{Evidence, Execution};
use crate::model::WorkIndex;
use crate::trace::{Collective, Nanos, Pattern, ProcessId, SpanId, Trace};

#[derive(Debug, Clone, Default)]
pub struct Communication {
    /// Most time first.
    pub kinds: Vec<CollectiveKind>,
    /// For each rank that was ever last: how often, and by how much in all it came after the one before. Sends don't
    /// count, since a pipeline's stages wait for each other by design.
    pub last: BTreeMap<ProcessId, (usize, Nanos)>,
    /// The ranks that are in some collective, with the warm-up.
    pub ranks: Vec<RankSteps>,
}

#[derive(Debug, Clone)]
pub struct RankSteps {
    pub process: ProcessId,
    /// One for each of its process's steps, or else one for the whole run.
    pub steps: Vec<RankStep>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RankStep {
    pub length: Nanos,
    /// How long all the other ranks of a collective waited for this one, and how long it waited for others.
    pub kept_waiting: Nanos,
    pub waited: Nanos,
    /// Its kernel with most of either, and that time.
    pub kernel: Option<(Nanos, SpanId)>,
}

/// The collectives of one pattern among one number of ranks. Times are those of the mean rank, added up.
#[derive(Debug, Clone)]
pub struct CollectiveKind {
    pub pattern: Pattern,
    pub ranks: usize,
    pub count: usize,
    pub waiting: Nanos,
    pub transfer: Nanos,
    pub evidence: Evidence,
    /// `None` unless all their sizes are known.
    sent: Option<f64>,
}

impl CollectiveKind {
    /// In bytes a nanosecond, which is GB/s.
    pub fn bus_bandwidth(&self) -> Option<f64> {
        self.sent.filter(|_| self.transfer > Nanos::ZERO).map(|sent| sent / self.transfer.as_f64())
    }
}

impl Communication {
    /// The rank that nearly all the waiting for a last rank was for, if that was more than `least`.
    pub(super) fn nearly_always_last(&self, least: Nanos) -> Option<ProcessId> {
        let total: Nanos = self.last.values().map(|&(_, margin)| margin).sum();
        let found = self.last.iter().find(|(_, (_, margin))| *margin > least && margin.share_of(total) >= 0.9);
        found.map(|(&process, _)| process)
    }

    pub(super) fn of(trace: &Trace, execution: &Execution) -> Self {
        let (collectives, mut kinds, mut last) = (&execution.collectives, BTreeMap::new(), BTreeMap::new());
        let process = |work| execution.parts[execution.part_of_work(work)].process;
        let stated = |work| stated(trace, execution, work);
        let patterns: Vec<Pattern> = collectives
            .meetings
            .iter()
            .map(|it| pattern(trace, execution, it.last, collectives.kernels(it).len()))
            .collect();
        for (meeting, &pattern) in collectives.meetings.iter().zip(&patterns) {
            let (operation, kernels) = (execution.operation(meeting.last), collectives.kernels(meeting));
            if !execution.steady_calls(execution.part_of_work(meeting.last)).contains(&operation.call.0) {
                continue;
            }
            if pattern != Pattern::PointToPoint {
                let (count, margin): &mut (usize, Nanos) = last.entry(process(meeting.last)).or_default();
                (*count, *margin) = (*count + 1, *margin + meeting.margin);
            }
            let ranks = kernels.len();
            let kind = kinds.entry((pattern, ranks)).or_insert(CollectiveKind {
                pattern,
                ranks,
                count: 0,
                waiting: Nanos::ZERO,
                transfer: Nanos::ZERO,
                evidence: Evidence::Stated,
                sent: pattern.traffic(ranks).map(|_| 0.0),
            });
            let waiting: Nanos = kernels.iter().filter_map(|&work| Some(collectives.arrivals.get(work)?.wait)).sum();
            let whole: Nanos = kernels.iter().map(|&work| execution.operation(work).time.duration()).sum();
            let bytes = kernels.iter().filter_map(|&work| stated(work)?.bytes).max();
            kind.count += 1;
            kind.waiting += waiting / ranks as i64;
            kind.transfer += (whole - waiting).max(Nanos::ZERO) / ranks as i64;
            kind.evidence = kind.evidence.and(meeting.evidence);
            kind.sent =
                kind.sent.zip(bytes).and_then(|(sent, bytes)| Some(sent + bytes.0 as f64 * pattern.traffic(ranks)?));
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.waiting + kind.transfer));
        Self { kinds, last, ranks: by_step(execution, &patterns) }
    }
}

fn stated<'a>(trace: &'a Trace, execution: &Execution, work: WorkIndex) -> Option<&'a Collective> {
    let kernel = trace.span(trace.locate(execution.operation(work).span));
    trace.collective(execution.parts[execution.part_of_work(work)].process, &kernel)
}

fn pattern(trace: &Trace, execution: &Execution, work: WorkIndex, ranks: usize) -> Pattern {
    let by_name = || match Pattern::of_name(trace.labels.name(trace.labels.get(execution.operation(work).label).name)) {
        // NCCL's all-to-all runs its kernel for sends.
        Pattern::PointToPoint if ranks > 2 => Pattern::AllToAll,
        pattern => pattern,
    };
    stated(trace, execution, work).map_or_else(by_name, |it| it.pattern)
}

fn by_step(execution: &Execution, patterns: &[Pattern]) -> Vec<RankSteps> {
    let collectives = &execution.collectives;
    let ranks = execution.parts.chunk_by(|a, b| a.process == b.process).filter_map(|parts| {
        let (process, mut arrivals) =
            (parts[0].process, parts.iter().flat_map(|part| collectives.arrivals.within(&part.operations)).peekable());
        arrivals.peek()?;
        let steps = execution.steps.of_process(process);
        let lengths = steps.iter().map(|step| step.time.duration()).chain(steps.is_empty().then(|| execution.wall()));
        let mut cells: Vec<_> = lengths.map(|length| RankStep { length, ..RankStep::default() }).collect();
        for &(work, arrival) in arrivals {
            let (operation, meeting) = (execution.operation(work), collectives.meeting(arrival.meeting));
            let place = steps.partition_point(|step| step.time.end <= operation.time.start);
            let is_inside =
                steps.is_empty() || steps.get(place).is_some_and(|step| step.time.start <= operation.time.start);
            let Some(cell) = cells.get_mut(place).filter(|_| is_inside) else { continue };
            let is_send = patterns[arrival.meeting.0 as usize] == Pattern::PointToPoint;
            let margin = if meeting.last == work && !is_send { meeting.margin } else { Nanos::ZERO };
            (cell.kept_waiting, cell.waited) = (cell.kept_waiting + margin, cell.waited + arrival.wait);
            cell.kernel = cell.kernel.max(Some((margin.max(arrival.wait), operation.span)));
        }
        Some(RankSteps { process, steps: cells })
    });
    ranks.collect()
}
