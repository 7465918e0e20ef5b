//! Ranks waited in collectives for a late one. With the fix, each rank is in each step as fast as the median of the others.

use std::collections::BTreeMap;
use std::ops::Range;

use super::excess::Delay;
use super::{Case, Cause, Detail, Diagnosis, Episode, Finding, Instance, Source};
use crate::analysis::explain::code_during;
use crate::execution::Evidence;
use crate::model::{CallIndex, Rewrite};
use crate::trace::{Interval, Nanos, ProcessId, SpanId};

/// One rank is the slow one if it caused this much of the waiting. Two that take turns cause half each.
const MOST: f64 = 2.0 / 3.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slowness {
    /// With the cause that most of that host time has, if any has.
    Host(Option<Cause>),
    /// The same kernels, with the same sizes, took longer.
    SlowerKernels,
    MoreWork,
}

impl Delay {
    fn operations(&self, case: &Case) -> Range<u32> {
        let [first, last] = [self.calls.start, self.calls.end - 1].map(|call| case.call(CallIndex(call)));
        first.operations.start..last.operations.end
    }

    /// Its kernels that were the last of their collectives, each with its margin.
    fn came_last_in<'a>(&self, case: &'a Case) -> impl Iterator<Item = (Nanos, SpanId)> + use<'a> {
        case.collectives.arrivals.within(&self.operations(case)).iter().filter_map(|&(work, arrival)| {
            let meeting = case.collectives.meeting(arrival.meeting);
            (meeting.last == work).then(|| (meeting.margin, case.operation(work).span))
        })
    }

    /// Each cut among these, scaled so that they add up to `total`.
    fn shares<T: Copy>(cuts: &[(T, Nanos)], total: Nanos) -> impl Iterator<Item = (T, Nanos)> {
        let scale = total.share_of(cuts.iter().map(|&(_, cut)| cut).sum());
        let scaled = cuts.iter().map(move |&(id, cut)| (id, Nanos::rounded(cut.as_f64() * scale)));
        scaled.filter(|&(_, time)| time > Nanos::ZERO)
    }

    /// The stretches of host time that made it late, each up to a call's issue, with how much of each did.
    fn host_stretches<'a>(&self, case: &'a Case) -> impl Iterator<Item = (CallIndex, Interval, Nanos)> + use<'a> {
        Self::shares(case.excess().on_host.within(&self.calls), self.host).map(|(call, time)| {
            let until = case.issue(call);
            let since = case.threads.previous(call).map_or(until - time, |previous| case.call(previous).time.end);
            (call, Interval::new(since.min(until - time), until), time)
        })
    }
}

pub struct Straggler;

impl Straggler {
    fn evidence(case: &Case) -> Evidence {
        Evidence::stated_if(case.collectives.meetings.iter().all(|meeting| meeting.evidence == Evidence::Stated))
    }
}

impl Diagnosis for Straggler {
    fn instances(&self, case: &Case, _: Cause, found: &mut dyn FnMut(Instance)) {
        let evidence = Self::evidence(case);
        // Beside a delay on the host, some kernels are always a little slower by chance.
        for delay in case.excess().delays.iter().filter(|delay| delay.gpu > delay.host / 20) {
            let cuts = case.excess().on_gpu.within(&delay.operations(case));
            for (work, time) in Delay::shares(cuts, delay.gpu) {
                found(Instance { call: case.operation(work).call, operation: Some(work), time, evidence });
            }
        }
    }

    fn shared_episodes(&self, case: &Case, found: &mut dyn FnMut(&Episode)) {
        let evidence = Self::evidence(case);
        for (call, stretch, time) in case.excess().delays.iter().flat_map(|delay| delay.host_stretches(case)) {
            let (scale, mut unnamed) = (time.share_of(stretch.duration()), time);
            let mut add = |start: Nanos, time, source| {
                found(&Episode { time: Interval::new(start, start + time), source, evidence })
            };
            if let Some((stacks, span)) = case.stacks.zip(case.call(call).span) {
                for (code, part) in code_during(stacks.code_of(case.trace, case.trace.locate(span).track), stretch) {
                    let time = Nanos::rounded(part.duration().as_f64() * scale);
                    add(part.start, time, Source::Code { line: stacks.sites.own_frame(code.stack), stack: code.stack });
                    unnamed -= time;
                }
            }
            if unnamed > time / 100 {
                add(stretch.start, unnamed, Source::Unnamed);
            }
        }
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let delays = &case.excess().delays;
        let mut by_rank = BTreeMap::<ProcessId, Nanos>::new();
        delays.iter().for_each(|delay| *by_rank.entry(case.parts[delay.part].process).or_default() += delay.time());
        let total: Nanos = by_rank.values().copied().sum();
        let slowest = by_rank.into_iter().find(|(_, time)| time.share_of(total) >= MOST).map(|(process, _)| process);
        let mut reasons = BTreeMap::<Slowness, Nanos>::new();
        for delay in delays.iter().filter(|delay| slowest.is_none_or(|it| it == case.parts[delay.part].process)) {
            *reasons
                .entry(if delay.has_same_work { Slowness::SlowerKernels } else { Slowness::MoreWork })
                .or_default() += delay.gpu;
            for (call, stretch, time) in delay.host_stretches(case) {
                let episodes = case.episodes().during(case.threads.of_call(call), stretch);
                let is_most = |&cause: &Cause| {
                    case.episodes().time_in(case.threads.of_call(call), stretch, |it| it == cause)
                        > stretch.duration() / 2
                };
                let cause = episodes.get(episodes.len() / 2).map(|&(cause, _)| cause).filter(is_most);
                *reasons.entry(Slowness::Host(cause)).or_default() += time;
            }
        }
        let reason =
            reasons.into_iter().max_by_key(|&(_, time)| time).map_or(Slowness::Host(None), |(reason, _)| reason);
        let lasts = delays.iter().flat_map(|delay| delay.came_last_in(case)).collect::<Vec<_>>();
        lasts.iter().for_each(|&(_, kernel)| _ = finding.spans.insert(kernel));
        finding.longest = lasts.into_iter().max().map(|(_, kernel)| kernel);
        (finding.count, finding.on_path, finding.detail) = (delays.len(), total, Detail::Late { slowest, reason });
    }

    fn rewrite<'a>(&self, case: Case<'a>, _: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(case.excess()))
    }

    fn is_one_off(&self, _: &Case, _: &Instance) -> bool {
        false
    }
}
