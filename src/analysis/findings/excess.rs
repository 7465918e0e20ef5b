//! How much longer each rank took than its peers, step by step. As a rewrite, it takes that out.
//!
//! A rank's own time is that of its launching thread outside waits, and that of its GPU outside communication. Neither
//! includes waiting for other ranks, so a rank that is late only because it waited for a third has no excess.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;

use crate::execution::{Execution, Sparse};
use crate::model::{CallIndex, Invocation, Program, Rewrite, Task, ThreadIndex, WorkIndex};
use crate::trace::{Interval, Nanos, Trace};

#[derive(Debug, Clone, Default)]
pub struct Excess {
    /// From the time before a call, and then from its own.
    pub on_host: Sparse<CallIndex, Nanos>,
    pub on_gpu: Sparse<WorkIndex, Nanos>,
    /// For each step, the rank that held up the others most.
    pub delays: Vec<Delay>,
}

#[derive(Debug, Clone)]
pub struct Delay {
    pub part: usize,
    pub calls: Range<u32>,
    /// How much of its excess on each side made it late.
    pub host: Nanos,
    pub gpu: Nanos,
    pub has_same_work: bool,
}

impl Delay {
    pub fn time(&self) -> Nanos {
        self.host + self.gpu
    }
}

/// One rank's own time in one step.
struct Turn {
    part: usize,
    calls: Range<u32>,
    host: Vec<(CallIndex, Nanos)>,
    gpu: Vec<(WorkIndex, Nanos)>,
    /// In all, how long after most ranks it came to collectives. Zero if it was never the last, and so held up none.
    lateness: Nanos,
}

/// A rank, with the thread that launches most.
struct Member {
    part: usize,
    thread: ThreadIndex,
    /// Its steady steps, each with its calls.
    steps: Vec<(Interval, Range<u32>)>,
}

impl Member {
    fn of(execution: &Execution, index: usize) -> Option<Self> {
        let part = &execution.parts[index];
        execution.collectives.arrivals.within(&part.operations).first()?;
        let launches =
            |&thread: &ThreadIndex| execution.threads.calls(thread).filter(|&it| execution.is_launch(it)).count();
        let steps = execution.steps.steady_of(part.process);
        let steps: Vec<_> = steps.iter().filter(|step| part.time.intersection(step.time).is_some()).collect();
        let ends = steps.iter().skip(1).map(|next| next.host.start).chain(steps.last().map(|last| last.host.end));
        let calls = |from, to| execution.call_at(part, from)..execution.call_at(part, to);
        let steps = steps.iter().zip(ends).map(|(step, end)| (step.time, calls(step.host.start, end))).collect();
        Some(Self { part: index, thread: execution.threads.of_part(index).max_by_key(launches)?, steps })
    }

    fn turn(&self, execution: &Execution, calls: Range<u32>) -> Turn {
        let since = execution.steady_host_time(self.part).start;
        let all = calls.clone().map(CallIndex);
        let host = all.clone().filter(|&call| execution.threads.of_call(call) == self.thread).map(|call| {
            let Invocation { before, own, .. } = execution.invocation(self.thread, call);
            (call, before.min(execution.call(call).time.start - since).max(Nanos::ZERO) + own)
        });
        let operations = all.flat_map(|call| execution.call(call).operations());
        let own = operations.clone().filter(|&work| !execution.meaning(work).is_communication);
        let arrivals = operations.filter_map(|work| Some((work, execution.collectives.arrivals.get(work)?)));
        let was_last =
            arrivals.clone().any(|(work, arrival)| execution.collectives.meeting(arrival.meeting).last == work);
        Turn {
            part: self.part,
            calls,
            host: host.collect(),
            gpu: own.map(|work| (work, execution.operation(work).time.duration())).collect(),
            lateness: if was_last { arrivals.map(|(_, arrival)| arrival.lateness).sum() } else { Nanos::ZERO },
        }
    }
}

impl Excess {
    pub fn of(trace: &Trace, execution: &Execution) -> Self {
        let mut windows = BTreeMap::<usize, Vec<Member>>::new();
        for member in (0..execution.parts.len()).filter_map(|part| Member::of(execution, part)) {
            windows.entry(execution.parts[member.part].window).or_default().push(member);
        }
        let rounds: Vec<_> = windows.values().flat_map(|members| rounds(execution, members)).collect();
        let compared = rounds.into_par_iter().filter(|round| round.len() > 1).map(|round| {
            let turns: Vec<_> = round.into_iter().map(|(member, calls)| member.turn(execution, calls)).collect();
            compare(trace, execution, &turns)
        });
        let (mut on_host, mut on_gpu, mut delays) = (Vec::new(), Vec::new(), Vec::new());
        for (mut host, mut gpu, delay) in compared.collect::<Vec<_>>() {
            on_host.append(&mut host);
            on_gpu.append(&mut gpu);
            delays.extend(delay);
        }
        Self { on_host: Sparse::new(on_host), on_gpu: Sparse::new(on_gpu), delays }
    }
}

/// The calls of each rank, step by step. Collectives keep ranks together, so the same step is the one at the same time.
fn rounds<'a>(execution: &Execution, members: &'a [Member]) -> Vec<Vec<(&'a Member, Range<u32>)>> {
    let counts = members.iter().map(|member| member.steps.len());
    if counts.clone().min() < counts.max().map(|most| most.div_ceil(2).max(1)) {
        return vec![members.iter().map(|member| (member, execution.steady_calls(member.part))).collect()];
    }
    let middle = |time: Interval| time.start + time.duration() / 2;
    let round = |&(time, _): &(Interval, Range<u32>)| {
        let same_step = |member: &'a Member| {
            let later = member.steps.partition_point(|(own, _)| middle(*own) < time.start);
            member
                .steps
                .get(later)
                .filter(|(own, _)| time.contains(middle(*own)))
                .map(|(_, calls)| (member, calls.clone()))
        };
        members.iter().filter_map(same_step).collect()
    };
    members[0].steps.iter().map(round).collect()
}

type Compared = (Vec<(CallIndex, Nanos)>, Vec<(WorkIndex, Nanos)>, Option<Delay>);

fn compare(trace: &Trace, execution: &Execution, turns: &[Turn]) -> Compared {
    let (mut on_host, mut on_gpu) = (Vec::new(), Vec::new());
    let call_name = |call| trace.labels.get(execution.call(call).label).name;
    let kernel = |work| {
        let label = trace.labels.get(execution.operation(work).label);
        (label.name, label.shape)
    };
    let host = cut_to_median(&turns.iter().map(|turn| &turn.host[..]).collect::<Vec<_>>(), call_name, &mut on_host);
    let gpu = cut_to_median(&turns.iter().map(|turn| &turn.gpu[..]).collect::<Vec<_>>(), kernel, &mut on_gpu);
    let delays = turns.iter().zip(host).zip(gpu).map(|((turn, (host, _)), (gpu, has_same_work))| {
        // Host time can be hidden behind the GPU's, so that is counted first.
        let gpu = gpu.min(turn.lateness);
        Delay { part: turn.part, calls: turn.calls.clone(), host: host.min(turn.lateness - gpu), gpu, has_same_work }
    });
    (on_host, on_gpu, delays.max_by_key(Delay::time).filter(|delay| delay.time() > Nanos::ZERO))
}

/// Returns each rank's excess over the median of the others, and whether it did the same things as the median rank. The
/// excess is cut from the things that took longer than there, or else from all alike.
fn cut_to_median<T: Copy, K: PartialEq>(
    ranks: &[&[(T, Nanos)]],
    kind: impl Fn(T) -> K,
    cuts: &mut Vec<(T, Nanos)>,
) -> Vec<(Nanos, bool)> {
    let totals: Vec<Nanos> = ranks.iter().map(|times| times.iter().map(|&(_, time)| time).sum()).collect();
    let mut order: Vec<usize> = (0..ranks.len()).collect();
    order.sort_by_key(|&rank| totals[rank]);
    let mut excesses = vec![(Nanos::ZERO, true); ranks.len()];
    for (place, &rank) in order.iter().enumerate() {
        let other = |at: usize| order[at + usize::from(at >= place)];
        let (peer, next) = (other((ranks.len() - 2) / 2), other((ranks.len() - 1) / 2));
        let excess = totals[rank] - (totals[peer] + totals[next]) / 2;
        if excess <= Nanos::ZERO {
            continue;
        }
        let (own, usual) = (ranks[rank], ranks[peer]);
        let is_same = own.len() == usual.len() && own.iter().zip(usual).all(|(a, b)| kind(a.0) == kind(b.0));
        let weight = |at: usize| if is_same { (own[at].1 - usual[at].1).max(Nanos::ZERO) } else { own[at].1 };
        let scale = excess.share_of((0..own.len()).map(weight).sum());
        let each = (0..own.len()).map(|at| (own[at].0, Nanos::rounded(weight(at).as_f64() * scale)));
        cuts.extend(each.filter(|&(_, cut)| cut > Nanos::ZERO));
        excesses[rank] = (excess, is_same);
    }
    excesses
}

impl Rewrite for &Excess {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        if let Some(&cut) = self.on_host.get(call) {
            let from_before = cut.min(invocation.before.max(Nanos::ZERO));
            invocation.before -= from_before;
            invocation.own -= (cut - from_before).min(invocation.own);
        }
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        if let Some(&cut) = self.on_gpu.get(work) {
            *task.work.time_mut() = (task.work.time() - cut).max(Nanos::ZERO);
        }
    }
}
