//! Graphs, modules, streams or handles were made anew in the loop. With the fix, they are made once, before it.

use super::{Case, Cause, Detail, Diagnosis, Episode, Finding, Host, IsTaken, Source};
use crate::execution::Role;
use crate::execution::tolerances::LONGEST_LAUNCH_GAP;
use crate::trace::{Interval, Kind, Nanos, SpanId};

/// Set-up recurs if it is done on this many occasions in a loop's steady steps, or on that many without a loop.
const FEWEST_OCCASIONS: (usize, usize) = (3, 8);

pub struct RepeatedSetup;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Made {
    Graph,
    Module,
    /// cuFFT loads its kernels as modules for each plan.
    FftPlan,
    Stream,
    Handle,
}

const KINDS: [(Role, Made); 4] = [
    (Role::SetsUpGraph, Made::Graph),
    (Role::SetsUpModule, Made::Module),
    (Role::SetsUpStream, Made::Stream),
    (Role::SetsUpHandle, Made::Handle),
];

fn made_by(name: &str) -> Option<Made> {
    KINDS.iter().find(|(role, _)| role.fits(name)).map(|&(_, made)| made)
}

type SetUpCall = (Interval, SpanId, Made);

impl Diagnosis for RepeatedSetup {
    fn episodes(&self, host: &Host, is_taken: IsTaken) -> Vec<Episode> {
        let (mut calls, part) = (host.calls_named(made_by), &host.parts[host.part]);
        calls.retain(|&(time, ..)| !is_taken(time));
        // The launches of a capture are set-up too.
        for (time, ..) in &mut calls {
            let capture = part.captures.binary_search_by_key(&time.start, |capture| capture.start);
            *time = capture.map_or(*time, |found| part.captures[found].hull(*time));
        }
        let is_one_occasion = |a: &SetUpCall, b: &SetUpCall| !has_work_between(host, a.0.end, b.0.start);
        let fewest =
            if host.steps.of_process(part.process).is_empty() { FEWEST_OCCASIONS.1 } else { FEWEST_OCCASIONS.0 };
        // Libraries load each of their modules once, whenever it is first needed. Only unloading shows a repeat.
        let shows_repeat = |&(_, span, made): &SetUpCall, wanted: Made| {
            let name = || host.trace.name(&host.trace.span(host.trace.locate(span)));
            made == wanted && (made != Made::Module || name().contains("Unload"))
        };
        let occasions: Vec<&[SetUpCall]> = calls.chunk_by(is_one_occasion).collect();
        let recurs =
            |made| occasions.iter().filter(|calls| calls.iter().any(|call| shows_repeat(call, made))).count() >= fewest;
        let recurring: Vec<Made> = KINDS.iter().map(|&(_, made)| made).filter(|&made| recurs(made)).collect();
        let own = |calls: &&[SetUpCall]| calls.iter().copied().filter(|(.., made)| recurring.contains(made)).collect();
        occasions.iter().map(own).flat_map(with_code_between).collect()
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let longest = case.episodes().of_cause(Cause::RepeatedSetup).max_by_key(|episode| episode.time.duration());
        let Some(Source::Call(span)) = longest.map(|episode| episode.source) else { return };
        let is_in_fft =
            finding.origins.iter().filter_map(|it| it.location.library()).any(|it| Role::FftPlan.fits_frame(it));
        let made = made_by(case.trace.name(&case.trace.span(case.trace.locate(span))));
        finding.detail = made.map_or(Detail::None, |made| Detail::Made(if is_in_fft { Made::FftPlan } else { made }));
    }
}

/// A library's set-up makes small copies of its own, so those don't count.
fn has_work_between(host: &Host, from: Nanos, to: Nanos) -> bool {
    host.calls_during(&host.parts[host.part], Interval::new(from.min(to), to)).any(|call| {
        let is_small_copy = host.sole_work(call).is_some_and(|work| work.kind == Kind::Copy && work.is_small());
        host.is_sync(call) || !(host.call(call).operations.is_empty() || is_small_copy)
    })
}

/// Where the calls are a good part of their stretch, the short gaps between them are the library's share of the work.
fn with_code_between(calls: Vec<SetUpCall>) -> Vec<Episode> {
    let stretches = calls.chunk_by(|a, b| b.0.start - a.0.end < LONGEST_LAUNCH_GAP);
    let episodes = stretches.flat_map(|calls| {
        let in_calls: Nanos = calls.iter().map(|(time, ..)| time.duration()).sum();
        let is_dense = in_calls * 4 >= calls[0].0.hull(calls[calls.len() - 1].0).duration();
        let ends = calls[1..].iter().map(|(next, ..)| Some(next.start)).chain([None]);
        calls.iter().zip(ends).map(move |(&(time, span, _), next)| {
            let end = next.filter(|_| is_dense).map_or(time.end, |next| next.max(time.end));
            Episode::stated(Interval::new(time.start, end), Source::Call(span))
        })
    });
    episodes.collect()
}
