//! What recording cost the host, and the program and its host time without that cost.
//!
//! The recorder times its own work. CUPTI's, and PyTorch's work for the recorder's hooks, can't be timed from inside.
//! They are taken as shares of a launch's time in the same trace, which makes them follow the host's speed. The shares
//! were fitted to recorded and unrecorded runs: docs/explain.md has the figures.

use super::{Case, Cause};
use crate::execution::Sparse;
use crate::execution::tolerances::{LONG_CALL, LONGEST_LAUNCH_GAP};
use crate::model::{CallIndex, Invocation, Program, Rewrite};
use crate::trace::tables::of_process;
use crate::trace::{Effect, Nanos, Source};

/// Of a recorded call that submits work, and of the time in which a graph is captured and made.
const CUPTIS_SHARE: f64 = 0.45;
/// For each hooked operator, as a share of a recorded launch.
const OPERATORS_SHARE: f64 = 0.14;
/// However the figures come out, this much of the host's time is the program's own.
const LEAST_LEFT: f64 = 0.4;
/// CUPTI spends microseconds on each node as a graph is launched. Alone, a launch takes no longer than this.
const GRAPH_LAUNCH: Nanos = Nanos::micros(20);

#[derive(Debug, Clone)]
pub struct Recorder {
    /// By part: what is left of the host's time on its way to each steady launch.
    left: Vec<f64>,
    /// The calls that follow a capture, with what is left of the time before them.
    after_captures: Sparse<CallIndex, f64>,
}

/// Of the time before a call and inside it, the parts in which the recorder's costs lie.
#[inline]
fn hooked(invocation: &Invocation) -> [Nanos; 2] {
    [invocation.before.clamp(Nanos::ZERO, LONGEST_LAUNCH_GAP), invocation.own.clamp(Nanos::ZERO, LONG_CALL)]
}

impl Recorder {
    /// `None` unless cuwhy recorded the program. What another profiler cost isn't known.
    pub fn of(case: Case) -> Option<Self> {
        (case.trace.meta.source == Source::Measured && case.trace.run.is_none()).then_some(())?;
        let after_captures = case.parts.iter().flat_map(|part| {
            let calls = &case.calls[part.calls.start as usize..part.calls.end as usize];
            part.captures.iter().filter_map(move |capture| {
                let next = calls.partition_point(|call| call.time.start < capture.end);
                let gap = calls.get(next)?.time.start - calls[..next].last()?.time.end;
                // Making the graph takes about as long again as capturing it, and the rest may be anything.
                let graphs_share = (capture.duration() * 3).share_of(gap).clamp(0.0, 1.0);
                Some((CallIndex(part.calls.start + next as u32), 1.0 - CUPTIS_SHARE * graphs_share))
            })
        });
        Some(Self {
            left: (0..case.parts.len()).map(|part| left_in(case, part)).collect(),
            after_captures: after_captures.collect(),
        })
    }

    pub fn removed<'a>(&'a self, case: Case<'a>) -> Box<dyn Rewrite + 'a> {
        Box::new(Unrecorded { case, recorder: self })
    }
}

/// How long the busiest thread works in the steady stretch, without its waits for the GPU and the recorder's cost.
pub fn host_time(case: Case, recorder: Option<&Recorder>) -> Nanos {
    let removed = recorder.map(|recorder| Unrecorded { case, recorder });
    let of_thread = |thread| {
        let (part, mut time) = (case.threads.thread(thread).part, Nanos::ZERO);
        let steady = case.steady_calls(part);
        for call in case.threads.calls(thread).filter(|call| steady.contains(&call.0)) {
            let mut invocation = case.invocation(thread, call);
            removed.iter().for_each(|removed| removed.call(call, &mut invocation));
            let is_first = case.threads.previous_on(thread, call).is_none_or(|before| before.0 + 1 < steady.start);
            let opens = call.0 == steady.start && !case.steps.of_part(part).is_some_and(|steady| steady.follows_step);
            time += invocation.own + if is_first || opens { Nanos::ZERO } else { invocation.before };
            time += if case.is_sync(call) { Nanos::ZERO } else { invocation.after };
        }
        time - case.episodes().time_in(thread, case.steady_host_time(part), |cause| cause == Cause::ExplicitSync)
    };
    // Windows follow each other, and whatever shares one runs side by side.
    let mut by_window = vec![Nanos::ZERO; case.windows.joined.len()];
    for thread in case.threads.all().filter(|&thread| case.episodes().leads(thread)) {
        let longest = &mut by_window[case.parts[case.threads.thread(thread).part].window];
        *longest = of_thread(thread).max(*longest);
    }
    by_window.into_iter().sum()
}

fn left_in(case: Case, part: usize) -> f64 {
    let (steady, mut launches, mut time) = (case.steady_calls(part), 0, Nanos::ZERO);
    for thread in case.threads.of_part(part) {
        for call in case.threads.calls(thread).filter(|&call| steady.contains(&call.0) && submits_one(&case, call)) {
            (launches, time) = (launches + 1, time + hooked(&case.invocation(thread, call)).into_iter().sum());
        }
    }
    let (during, process) = (case.steady_host_time(part), case.parts[part].process);
    let costs =
        of_process(&case.trace.tables.recorder_costs, process).iter().filter(|cost| during.contains(cost.until.time));
    let (timed, operators) =
        costs.fold((0.0, 0.0), |sum, it| (sum.0 + it.reading_sites.as_f64(), sum.1 + it.operators as f64));
    let untimed =
        case.waits.usual[part].launch.as_f64() * (CUPTIS_SHARE * f64::from(launches) + OPERATORS_SHARE * operators);
    (1.0 - (timed + untimed) / time.as_f64().max(1.0)).clamp(LEAST_LEFT, 1.0)
}

#[inline]
fn submits_one(case: &Case, call: CallIndex) -> bool {
    !case.call(call).operations.is_empty() && case.effect(call) != Effect::GraphLaunch
}

struct Unrecorded<'a> {
    case: Case<'a>,
    recorder: &'a Recorder,
}

impl Rewrite for Unrecorded<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        let less = |time: Nanos, left: f64| Nanos((time.as_f64() * (1.0 - left)) as i64);
        if let Some(&left) = self.recorder.after_captures.get(call) {
            invocation.before -= less(invocation.before, left);
        }
        if submits_one(&self.case, call) {
            let left = self.recorder.left[self.case.part_of(call)];
            let [before, own] = hooked(invocation).map(|time| less(time, left));
            (invocation.before, invocation.own) = (invocation.before - before, invocation.own - own);
        } else if self.case.effect(call) == Effect::GraphLaunch {
            (invocation.own, invocation.after) = (invocation.own.min(GRAPH_LAUNCH), invocation.after.min(GRAPH_LAUNCH));
        }
    }
}
