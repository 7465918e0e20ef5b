//! Issues a part's calls to the operation graph in the order they really came, and reads off what each operation and
//! each blocked call last waited for.

use super::lower::{Fix, lower};
use super::part::{HostCall, OperationAt, Order, Pace, Part, Traits, Wait};
use crate::analysis::blocking::{CLOCK_SLACK, Evidence, LONG_CALL};
use crate::model::{Call, CallIndex, Graph, Profile, Role, Rule};
use crate::trace::{Direction, Nanos};

/// The work whose end an entry of the graph comes down to.
#[derive(Debug, Clone, Copy)]
struct Source {
    operation: OperationAt,
    end: Nanos,
    rule: Rule,
    evidence: Evidence,
}

/// What the rules put ahead of an operation.
#[derive(Debug, Clone, Copy, Default)]
struct Ahead {
    last: Option<Source>,
    /// The latest end of what is ahead for any reason but the legacy stream.
    without_barrier: Option<Nanos>,
}

pub fn observe(part: &mut Part, traits: &[Traits]) {
    let ahead = follow_graph(part, traits);
    part.pace = measure_pace(part, traits, &ahead);
    let Pace { call: usual, gap, submit, .. } = part.pace;
    for at in 0..part.calls.len() {
        let call = &part.calls[at];
        let time = call.time;
        let issue = match (call.order, part.operations_of(call).first()) {
            (_, Some(first)) => {
                let work = &traits[first.label.index()];
                let was_queued = ahead[call.operations.start as usize].last.is_some_and(|last| last.end > time.start);
                let stages_first = work.is_pageable() && work.way() == Some(Direction::HostToDevice);
                let waits_inside = call.holds && (was_queued || (work.way().is_some() && !stages_first));
                let latest = if waits_inside || call.found_queue_full() { time.start + usual } else { time.end };
                (first.time.start - submit - gap).min(latest).clamp(time.start, time.end)
            }
            (Order::Record(_) | Order::WaitEvent(..), _) if call.found_queue_full() => time.start,
            (Order::Nothing, _) if !call.is_sync() => time.end,
            (Order::Record(_) | Order::WaitEvent(..) | Order::Spawn(_), _) => time.end,
            _ => time.start,
        };
        let released_by = call.released_by.filter(|&last| part.operation(last).time.end > issue);
        let resume = match call.order {
            Order::Join(last) => part.call(last).time.end.max(issue),
            _ => released_by.map_or(issue, |last| part.operation(last).time.end),
        };
        let call = &mut part.calls[at];
        (call.issue, call.released_by) = (issue, released_by);
        call.resume = if call.found_queue_full() { time.end } else { resume };
    }
    for (operation, ahead) in part.operations.iter_mut().zip(ahead) {
        let call = &part.calls[operation.call as usize];
        let issue = if call.found_queue_full() { call.resume.min(operation.time.start) } else { call.issue };
        operation.ready = issue + submit;
        if let Some(last) = ahead.last.filter(|last| last.end > operation.ready) {
            if last.rule == Rule::LegacyBarrier {
                operation.held_for =
                    last.end - ahead.without_barrier.map_or(operation.ready, |end| end.max(operation.ready));
            }
            (operation.ready, operation.wait) = (last.end, Wait::Rule(last.operation, last.rule, last.evidence));
        }
    }
    find_room_makers(part);
}

/// Also notes, in `released_by`, the last work that each call's hold comes down to.
fn follow_graph(part: &mut Part, traits: &[Traits]) -> Vec<Ahead> {
    let mut places = Vec::with_capacity(part.calls.len());
    let program = &lower(part, traits, &Fix::default(), Some(&mut places)).program;
    let mut graph = Graph::new(program);
    let mut ahead = vec![Ahead::default(); part.operations.len()];
    let mut sources: Vec<Option<Source>> = Vec::with_capacity(program.calls.len());
    for (at, place) in places.iter().enumerate() {
        for index in place.calls.clone().map(CallIndex) {
            let hold = graph.issue(program, index);
            let is_guess = index < place.main && matches!(program.call(index), Call::StreamWaitEvent { .. });
            for added in graph.since(sources.len()) {
                let mut found = Ahead::default();
                for edge in graph.edges(added) {
                    let Some(mut source) = sources[edge.from.index()] else { continue };
                    // A rule met on the way, at a marker, says more than the stream order after it.
                    if edge.rule != Rule::StreamOrder
                        && (edge.rule != Rule::GraphOrder || source.rule == Rule::StreamOrder)
                    {
                        source.rule = edge.rule;
                    }
                    let stream = graph.operation(added).stream.map(|stream| part.streams[stream.index()]);
                    let is_guessed_barrier =
                        edge.rule == Rule::LegacyBarrier && stream.is_some_and(|it| it.kind_is_guessed);
                    if (is_guess && edge.rule == Rule::Event) || is_guessed_barrier {
                        source.evidence = Evidence::Likely;
                    }
                    if source.rule != Rule::LegacyBarrier {
                        found.without_barrier = found.without_barrier.max(Some(source.end));
                    }
                    found.last = found.last.filter(|last| last.end >= source.end).or(Some(source));
                }
                sources.push(match graph.operation(added).role {
                    Role::Work(work) => {
                        ahead[work.index()] = found;
                        let end = part.operation(work.0).time.end;
                        Some(Source { operation: work.0, end, rule: Rule::StreamOrder, evidence: Evidence::Seen })
                    }
                    Role::Marker | Role::Join => found.last,
                });
            }
            let call = &mut part.calls[at];
            let Some(source) = hold.and_then(|hold| sources[hold.operation.index()]) else { continue };
            if call.holds || source.end <= call.time.end + LONG_CALL {
                call.released_by = Some(source.operation);
            } else {
                // It returned with that work still pending, so it can't have asked for it.
                call.order = Order::Nothing;
            }
        }
    }
    ahead
}

fn measure_pace(part: &Part, traits: &[Traits], ahead: &[Ahead]) -> Pace {
    /// A median needs no more than this.
    const SAMPLES: usize = 4096;
    let (mut calls, mut gaps, mut latencies) = (Vec::new(), Vec::new(), Vec::new());
    let step = (part.operations.len() / SAMPLES) | 1;
    for (operation, ahead) in part.operations.iter().zip(ahead).step_by(step) {
        let call = part.call(operation.call);
        if call.span.is_none() || call.holds || call.blocked.is_some() || traits[operation.label.index()].is_pageable()
        {
            continue;
        }
        calls.push(call.time.duration());
        match ahead.last.map(|last| last.end) {
            Some(end) if end > call.time.end + Nanos::micros(20) => gaps.push(operation.time.start - end),
            end if end.is_none_or(|end| end < call.time.start) => latencies.push(operation.time.start - call.time.end),
            _ => {}
        }
    }
    let usual = Profile::h100();
    let gap = Nanos::median(gaps).unwrap_or(Nanos::micros(1)).clamp(Nanos::ZERO, Nanos::micros(5));
    Pace {
        call: Nanos::median(calls).unwrap_or(usual.host.launch).min(LONG_CALL),
        gap,
        submit: (Nanos::median(latencies).unwrap_or_default() - gap).clamp(Nanos::ZERO, Nanos::micros(20)),
        duplex: usual.rates.duplex,
        deepest_queue: deepest_queue(part),
    }
}

/// The most launches that were ever pending in one stream.
fn deepest_queue(part: &Part) -> u32 {
    let mut pending = vec![std::collections::VecDeque::new(); part.streams.len()];
    let mut deepest = 0;
    for call in &part.calls {
        let (Order::Submit(stream) | Order::Record(stream) | Order::WaitEvent(stream, _)) = call.order else {
            continue;
        };
        let queue = &mut pending[stream.index()];
        while queue.front().is_some_and(|&end| end <= call.time.end) {
            queue.pop_front();
        }
        queue.push_back(part.operations_of(call).last().map_or(call.time.end, |last| last.time.end));
        deepest = deepest.max(queue.len());
    }
    deepest as u32
}

/// A call that found its queue full or the driver locked was let in by the last operation to end before it returned.
fn find_room_makers(part: &mut Part) {
    let was_kept_out = |call: &HostCall| call.found_queue_full() || call.was_locked_out();
    if !part.calls.iter().any(was_kept_out) {
        return;
    }
    let mut ends: Vec<_> = (0..).zip(&part.operations).map(|(at, operation)| (operation.time.end, at)).collect();
    ends.sort_unstable();
    for call in part.calls.iter_mut().filter(|call| was_kept_out(call)) {
        let ended = ends[..ends.partition_point(|&(end, _)| end <= call.time.end + CLOCK_SLACK)].iter().rev();
        let mut inside = ended.take_while(|&&(end, _)| end > call.time.start).take(16);
        call.released_by = inside.find(|&&(_, at)| at < call.operations.start).map(|&(_, at)| at);
    }
}
