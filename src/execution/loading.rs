//! Which calls spent time loading code. Loading is lazy, so it mostly hides in a kernel's first launch.

use fixedbitset::FixedBitSet;

use super::Evidence;
use super::joined::{Joined, Part};
use super::sparse::Sparse;
use super::tolerances::SLOW_FIRST_LAUNCH;
use super::waits::{Usual, Waits};
use crate::model::CallIndex;
use crate::trace::{Effect, Interval, Layer, Nanos, Trace};

#[derive(Debug, Clone)]
pub struct Loading(Sparse<CallIndex, (Nanos, Evidence)>);

impl Loading {
    pub fn of(trace: &Trace, joined: &Joined, waits: &Waits) -> Self {
        let mut rows = Vec::new();
        for (part, usual) in joined.parts.iter().zip(&waits.usual) {
            add_part(trace, joined, waits, part, usual, &mut rows);
        }
        Self(Sparse::new(rows))
    }

    /// The time lies at the start of the call.
    #[inline]
    pub fn of_call(&self, call: CallIndex) -> Option<(Nanos, Evidence)> {
        self.0.get(call).copied()
    }

    #[inline]
    pub fn time(&self, call: CallIndex) -> Nanos {
        self.of_call(call).map_or(Nanos::ZERO, |(time, _)| time)
    }

    pub fn calls(&self) -> impl Iterator<Item = CallIndex> {
        self.0.rows().iter().map(|&(call, _)| call)
    }
}

fn add_part(
    trace: &Trace,
    joined: &Joined,
    waits: &Waits,
    part: &Part,
    usual: &Usual,
    rows: &mut Vec<(CallIndex, (Nanos, Evidence))>,
) {
    let slow = SLOW_FIRST_LAUNCH.0.max(usual.launch * SLOW_FIRST_LAUNCH.1);
    // A scenario warms its kernels up. In a later window, a kernel's first launch may have been left out.
    let may_infer = trace.run.is_none() && part.window == 0;
    // A profiler that starts inside a running program spends the first launch on itself.
    let is_attached = trace.tracks_of(part.process).any(|(_, track)| track.key.layer == Layer::Operators);
    let profilers_own = is_attached.then(|| joined.operations[part.operations.start as usize].call);
    let (mut launched, mut loads) = (FixedBitSet::new(), &part.loads[..]);
    for index in part.calls() {
        let (call, effect) = (joined.call(index), joined.effect(index));
        while loads.first().is_some_and(|load| load.end <= call.time.start) {
            loads = &loads[1..];
        }
        let noted =
            loads.iter().take_while(|load| load.start < call.time.end).filter_map(|load| load.intersection(call.time));
        let noted: Nanos = noted.map(Interval::duration).sum();
        let own = || waits.issue(joined, index) - call.time.start;
        let (time, evidence) = match (effect, call.sole_operation()) {
            (Effect::LoadModule, _) => (own(), Evidence::Stated),
            (Effect::Launch, Some(kernel)) => {
                let name = trace.labels.get(joined.operation(kernel).label).name.0 as usize;
                let is_first = may_infer && !launched.contains(name);
                if is_first {
                    launched.grow_and_insert(name);
                }
                let is_suspect =
                    is_first && own() >= slow && Some(index) != profilers_own && !joined.blocked.has(index);
                if noted == Nanos::ZERO && !is_suspect {
                    continue;
                }
                (own() - usual.launch, Evidence::stated_if(noted > Nanos::ZERO))
            }
            _ if noted > Nanos::ZERO => (noted.min(own()), Evidence::Stated),
            _ => continue,
        };
        rows.extend((time > Nanos::ZERO).then_some((index, (time, evidence))));
    }
}
