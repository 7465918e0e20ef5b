//! Memory was got and given back in the loop, whether or not a free waited for the GPU. With the fix, it is kept.

use super::{Case, Cause, Detail, Diagnosis, Episode, Finding, Host, IsTaken, Source};
use crate::execution::tolerances::LONG_CALL;
use crate::execution::{Evidence, Role};
use crate::model::CallIndex;
use crate::trace::{Effect, Interval, Nanos};

/// Outside a loop, a call that takes longer is setting up a context or a library, which keeping memory wouldn't spare.
const LONGEST_ALLOCATION: Nanos = Nanos::millis(50);

pub struct Allocation;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Allocated {
    Device,
    Pinned,
    /// From a stream-ordered pool that gives its memory back at each sync.
    FromPool,
}

impl Diagnosis for Allocation {
    fn episodes(&self, host: &Host, is_taken: IsTaken) -> Vec<Episode> {
        let has_loop = !host.steps.of_process(host.parts[host.part].process).is_empty();
        let is_memory = |&call: &CallIndex| {
            matches!(host.effect(call), Effect::Allocate | Effect::Free | Effect::StreamOrderedMemory)
                && (has_loop
                    || host.call(call).time.end - host.resume(call).min(host.issue(call)) < LONGEST_ALLOCATION
                    || host.why(call).is_some())
                && !is_taken(host.call(call).time)
        };
        let (pooled, plain): (Vec<_>, Vec<_>) =
            host.steady_calls().filter(is_memory).partition(|&call| host.effect(call) == Effect::StreamOrderedMemory);
        let whole = |call: CallIndex| Some(Episode::stated(host.call(call).time, Source::Call(host.call(call).span?)));
        let mut found: Vec<Episode> = got_again(host, &plain).filter_map(whole).collect();
        found.extend(regrown(host, &pooled));
        let mapped = host.calls_named(|name| Role::MapsMemory.fits(name).then(|| name.contains("Unmap")));
        if mapped.iter().filter(|&&(.., unmaps)| unmaps).count() >= 2 {
            found.extend(mapped.into_iter().map(|(time, span, _)| Episode::stated(time, Source::Call(span))));
        }
        found
    }

    /// A free that waits for the GPU is a hidden sync, however little it costs today.
    fn matters(&self, case: &Case, finding: &Finding) -> bool {
        finding.blocked >= case.steady_wall() / 100 || in_waits(case) > Nanos::ZERO
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let Some(longest) = finding.longest else { return };
        let name = case.trace.name(&case.trace.span(case.trace.locate(longest)));
        let memory = match Effect::of(name) {
            Effect::StreamOrderedMemory => Allocated::FromPool,
            _ if Role::PinsMemory.fits(name) => Allocated::Pinned,
            _ => Allocated::Device,
        };
        let mut frames = finding.origins.iter().filter_map(|origin| origin.location.library());
        let empties_cache = frames.any(|frame| frame.function.contains("empty_cache"));
        finding.detail = Detail::Memory { memory, empties_cache, in_waits: in_waits(case) };
    }
}

fn in_waits(case: &Case) -> Nanos {
    let blocked = case.claimed(Cause::Allocation).filter_map(|call| case.blocked(call));
    blocked.map(|blocked| blocked.time.duration()).sum()
}

/// The calls from the first free on, if memory is given back and then got again at least twice. The last frees are how
/// a program ends.
fn got_again(host: &Host, calls: &[CallIndex]) -> impl Iterator<Item = CallIndex> {
    let is_free = |call: CallIndex| host.effect(call) == Effect::Free;
    let rounds = calls.windows(2).filter(|pair| is_free(pair[0]) && !is_free(pair[1])).count();
    let reused = calls.iter().copied().skip_while(move |&call| rounds < 2 || !is_free(call));
    reused.take_while(|&call| host.has_work_after(call))
}

/// A pool serves its calls in microseconds, unless it has to get memory. It gives that back inside the next sync,
/// which then returns long after the GPU's work has ended.
fn regrown(host: &Host, calls: &[CallIndex]) -> Vec<Episode> {
    let slow: Vec<_> = calls.iter().filter(|&&call| host.call(call).time.duration() > LONG_CALL * 2).collect();
    if slow.len() < 3 || slow.len() * 8 < calls.len() {
        return Vec::new();
    }
    let episodes = slow.into_iter().filter_map(|&call| {
        let (source, earlier) = (Source::Call(host.call(call).span?), |&call: &CallIndex| host.threads.previous(call));
        let mut since_pool = std::iter::successors(earlier(&call), earlier)
            .take_while(|&it| host.effect(it) != Effect::StreamOrderedMemory);
        let trimming = since_pool.find(|&it| host.unexplained(it) > Nanos::ZERO).map(|sync| {
            let time =
                Interval::new(host.resume(sync).max(host.call(sync).time.start + Nanos(1)), host.call(sync).time.end);
            Episode { time, source, evidence: Evidence::Stated }
        });
        Some(trimming.into_iter().chain([Episode::stated(host.call(call).time, source)]))
    });
    episodes.flatten().collect()
}
