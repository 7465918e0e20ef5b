//! What a part shows of its machine's fixed costs.

use std::collections::VecDeque;

use super::Last;
use crate::execution::joined::{Joined, Part};
use crate::execution::ordering::Ordering;
use crate::execution::tolerances::{BACK_TO_BACK, LONG_CALL, LONGEST_SUBMISSION};
use crate::model::Call;
use crate::trace::Nanos;

/// A median needs no more than this.
const SAMPLES: usize = 4096;
/// Where nothing was ever queued behind other work.
const LEAST_GAP: Nanos = Nanos::micros(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct Usual {
    /// A launch's time on the host.
    pub launch: Nanos,
    /// From a queued operation's turn to its start.
    pub gap: Nanos,
    /// How much longer than `gap` a start takes after a launch on an idle stream.
    pub submit: Nanos,
    /// The most entries that were ever pending in one stream.
    pub deepest_queue: u32,
}

impl Usual {
    pub(super) fn of(
        joined: &Joined,
        ordering: &Ordering,
        part: &Part,
        ahead: &[Option<Last>],
        deepest_queue: u32,
    ) -> Self {
        let (mut launches, mut gaps, mut latencies) = (Vec::new(), Vec::new(), Vec::new());
        for work in part.operations().step_by((part.operations.len() / SAMPLES) | 1) {
            let operation = joined.operation(work);
            let (call, start) = (joined.call(operation.call), operation.time.start);
            let may_have_waited = ordering.holds(operation.call) || joined.blocked.has(operation.call);
            if call.span.is_none() || may_have_waited || joined.meaning(work).is_pageable() {
                continue;
            }
            launches.push(call.time.duration());
            match ahead[work.index()].map(|last| joined.operation(last.on).time.end) {
                Some(end) if end > call.time.end + LONGEST_SUBMISSION => gaps.push(start - end),
                end if end.is_none_or(|end| end < call.time.start) => latencies.push(start - call.time.end),
                _ => {}
            }
        }
        let gap = Nanos::median(gaps).unwrap_or(LEAST_GAP).clamp(Nanos::ZERO, BACK_TO_BACK);
        Self {
            launch: Nanos::median(launches).unwrap_or_default().min(LONG_CALL),
            gap,
            submit: (Nanos::median(latencies).unwrap_or_default() - gap).clamp(Nanos::ZERO, LONGEST_SUBMISSION),
            deepest_queue,
        }
    }
}

/// Counts entries as the engine does, so that its queues are never fuller than the real ones were.
pub(super) fn deepest_queue(joined: &Joined, ordering: &Ordering, part: &Part) -> u32 {
    let (mut pending, mut deepest) = (vec![VecDeque::new(); part.streams.len()], 0);
    for index in part.calls() {
        let (stream, entries) = match ordering.call(joined, index) {
            Call::Submit { stream, .. } | Call::EventRecord { stream, .. } | Call::StreamWaitEvent { stream, .. } => {
                (stream, 1)
            }
            Call::SubmitSeveral { stream, .. } => (stream, 2),
            _ => continue,
        };
        let (call, queue) = (joined.call(index), &mut pending[(stream.0 - part.streams.start) as usize]);
        while queue.pop_front_if(|end| *end <= call.time.end).is_some() {}
        let end = call.operations().next_back().map_or(call.time.end, |last| joined.operation(last).time.end);
        (0..entries).for_each(|_| queue.push_back(end));
        deepest = deepest.max(queue.len());
    }
    deepest as u32
}
