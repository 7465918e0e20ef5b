//! Decides which spans are only bounds.
//!
//! Events say when an operation's stream got to it, not when it got the engine or the multiprocessors that it needs.
//! So they give its own time only if nothing else wanted the same resource meanwhile, or it is known to have come after.

use super::pass::Pass;
use super::starts::{self, SLOW_CALL};
use crate::collector::{Basis, WorkId, WorkSpan};
use crate::model::{Call, CallIndex, Resource, is_staged};
use crate::scenario::{Op, Plan};
use crate::trace::{Certainty, DeviceId, Direction, Interval, Nanos};

/// Consecutive operations' spans overlap by about this much without having competed.
const TOUCHING: Nanos = Nanos::micros(2);

/// Replaces each whole graph's span with one for each node that it stands for, gives a start to those that have only
/// an end, and judges every span.
pub fn settle(plan: &Plan, pass: &Pass, spans: &mut Vec<WorkSpan>) -> Vec<Certainty> {
    if spans.iter().all(|span| span.basis == Basis::Exact) {
        return vec![Certainty::Exact; spans.len()];
    }
    spans.sort_by_key(|span| (span.work.step, span.basis == Basis::WholeGraph, span.work.node));
    let launches = spans.chunk_by(|a, b| a.work.step == b.work.step);
    *spans = launches.flat_map(|launch| spread_over_nodes(plan, launch)).collect();
    let likely = starts::narrow(plan, pass, spans);

    let action = |span: &WorkSpan| plan.action(plan.work_of(CallIndex(span.work.step), span.work.node));
    // One that blocked has ended with its call.
    let waited_for_call = |span: &WorkSpan| {
        let is_slow = |call: Interval| span.time.start + SLOW_CALL < call.end && call.end < span.time.end;
        pass.step(CallIndex(span.work.step)).is_some_and(is_slow)
    };
    let judge = |(span, likely): (&WorkSpan, &Option<Interval>)| {
        let is_doubted = match (span.basis, &action(span).op) {
            (Basis::Exact, _) => false,
            (Basis::WholeGraph, _) | (_, Op::Launch { .. } | Op::Blas { .. }) => true,
            // The host stages the first piece before the engine starts, or the last after it has ended.
            (_, Op::Copy { from, to, .. }) if is_staged(from.memory, to.memory) => true,
            (Basis::Events, _) => waited_for_call(span),
            (Basis::EndEvent | Basis::Return, _) => likely.is_none(),
        };
        if is_doubted { Certainty::Bound } else { Certainty::Exact }
    };
    let mut certainties: Vec<_> = spans.iter().zip(&likely).map(judge).collect();

    let resource = |span: &WorkSpan| Some((action(span).device, resource_of(&action(span).op)?));
    let mut users: Vec<((DeviceId, Resource), Nanos, usize)> =
        spans.iter().enumerate().filter_map(|(index, span)| Some((resource(span)?, span.time.start, index))).collect();
    users.sort_unstable();
    for rivals in users.chunk_by(|a, b| a.0 == b.0) {
        let mut last_to_end: Option<usize> = None;
        for &(_, start, index) in rivals {
            if let Some(other) = last_to_end.filter(|&other| spans[other].time.end > start + TOUCHING) {
                for rival in [index, other].into_iter().filter(|&rival| spans[rival].basis != Basis::Exact) {
                    certainties[rival] = Certainty::Bound;
                }
            }
            last_to_end = last_to_end.into_iter().chain([index]).max_by_key(|&span| spans[span].time.end);
        }
    }
    for ((span, likely), certainty) in spans.iter_mut().zip(likely).zip(&certainties) {
        span.time = likely.filter(|_| *certainty == Certainty::Exact).unwrap_or(span.time);
    }
    certainties
}

fn resource_of(op: &Op) -> Option<Resource> {
    match op {
        Op::Copy { from, to, .. } => Resource::of_copy(Direction::between(from.memory, to.memory, false)),
        Op::Memset { region, .. } => Some(Resource::of_memset(region.memory)),
        Op::HostFunction { .. } => None,
        _ => Some(Resource::Multiprocessors),
    }
}

/// A node that doesn't time itself lies after the nodes before it and before the nodes after it.
fn spread_over_nodes(plan: &Plan, launch: &[WorkSpan]) -> Vec<WorkSpan> {
    let (whole, timed) = launch.split_last().expect("a chunk is not empty");
    let (Basis::WholeGraph, Op::Order(Call::GraphLaunch { graph, .. })) =
        (whole.basis, &plan.step(CallIndex(whole.work.step)).op)
    else {
        return launch.to_vec();
    };
    let nodes = &plan.graphs[graph.index()].nodes;
    let mut spans: Vec<_> =
        (0..nodes.len() as u32).map(|node| WorkSpan { work: WorkId { node, ..whole.work }, ..*whole }).collect();
    timed.iter().for_each(|span| spans[span.work.node as usize] = *span);
    let edges = || {
        nodes
            .iter()
            .enumerate()
            .flat_map(|(later, node)| node.after.iter().map(move |&earlier| (earlier as usize, later)))
    };
    let is_bound = |span: WorkSpan| span.basis == Basis::WholeGraph;
    for (earlier, later) in edges() {
        if is_bound(spans[later]) {
            let from = if is_bound(spans[earlier]) { spans[earlier].time.start } else { spans[earlier].time.end };
            spans[later].time.start = from.clamp(spans[later].time.start, spans[later].time.end);
        }
    }
    for (earlier, later) in edges().rev() {
        if is_bound(spans[earlier]) {
            let until = if is_bound(spans[later]) { spans[later].time.end } else { spans[later].time.start };
            spans[earlier].time.end = until.clamp(spans[earlier].time.start, spans[earlier].time.end);
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Profile;
    use crate::runner::sim::Simulator;
    use crate::runner::{Device, PassKind};
    use crate::scenario::{SourceFile, gallery};
    use crate::trace::Certainty::{Bound, Exact};

    fn micros(start: i64, end: i64) -> Interval {
        Interval::new(Nanos::micros(start), Nanos::micros(end))
    }

    fn plan(steps: &str) -> Plan {
        let declared = r#"streams: {"s": NonBlocking, "t": NonBlocking}, buffers: {
            "host": Pinned("4 B"), "work": Device("4 B"),
            "input": Pinned("8 MiB"), "pageable": Pageable("8 MiB"), "large": Device("8 MiB"),
        }"#;
        Plan::new(SourceFile::new("test.ron", &format!("({declared}, steps: [{steps}])")), &[]).unwrap()
    }

    const UP: &str = r#"MemcpyAsync(from: "host", to: "work", stream: "s"),"#;
    const DOWN: &str = r#"MemcpyAsync(from: "work", to: "host", stream: "s"),"#;

    #[test]
    fn a_pair_is_a_bound_where_it_shared_an_engine_or_waited_for_its_call() {
        let calls = [micros(0, 2), micros(3, 5), micros(6, 8), micros(300, 302), micros(400, 450)];
        let pairs = [micros(2, 100), micros(5, 200), micros(8, 100), micros(302, 350), micros(402, 500)];
        let span = |(step, time)| WorkSpan { work: WorkId { step, node: 0 }, time, basis: Basis::Events };
        let mut spans = (0..).zip(pairs).map(span).collect();
        let judged = settle(&plan(&[UP, UP, DOWN, UP, UP].concat()), &Pass::of_steps(calls.into()), &mut spans);
        assert_eq!(judged, [Bound, Bound, Exact, Exact, Bound]);
    }

    /// Settles copies of which only the ends are known. Each row is a call's start and end, and its work's end.
    fn by_ends(steps: &str, rows: &[[i64; 3]]) -> Vec<(Certainty, Interval)> {
        let pass = Pass::of_steps(rows.iter().map(|&[start, end, _]| micros(start, end)).collect());
        let span = |(step, &[start, _, end]): (u32, &[i64; 3])| WorkSpan {
            work: WorkId { step, node: 0 },
            time: micros(start, end),
            basis: Basis::EndEvent,
        };
        let mut spans = (0..).zip(rows).map(span).collect();
        settle(&plan(steps), &pass, &mut spans).into_iter().zip(spans.iter().map(|span| span.time)).collect()
    }

    const LARGE: &str = r#"MemcpyAsync(from: "input", to: "large", stream: "s"),"#;
    const RIVAL: &str = r#"MemcpyAsync(from: "input", to: "large", stream: "t"),"#;

    #[test]
    fn a_copy_starts_after_its_call_its_stream_and_its_engine() {
        let found = by_ends(&[LARGE, RIVAL, DOWN].concat(), &[[0, 4, 160], [5, 9, 320], [10, 14, 200]]);
        let after_rival = Interval::new(Nanos(162_500), Nanos::micros(320));
        let beside_upload = Interval::new(Nanos(175_500), Nanos::micros(193));
        assert_eq!(found, [(Exact, micros(4, 160)), (Exact, after_rival), (Exact, beside_upload)]);
    }

    #[test]
    fn copies_that_did_not_take_turns_are_bounds() {
        let together = by_ends(&[LARGE, RIVAL].concat(), &[[0, 4, 310], [5, 9, 320]]);
        assert_eq!(together, [(Bound, micros(0, 310)), (Bound, micros(5, 320))]);
        let out_of_order = by_ends(&[LARGE, DOWN].concat(), &[[0, 4, 160], [5, 9, 20]]);
        assert_eq!(out_of_order[1], (Bound, micros(5, 20)));
    }

    #[test]
    fn a_staged_copy_its_rival_and_a_slow_calls_copy_are_bounds() {
        let staged = r#"MemcpyAsync(from: "pageable", to: "large", stream: "t"),"#;
        let found = by_ends(&[LARGE, staged, LARGE].concat(), &[[0, 4, 160], [5, 700, 720], [800, 900, 1000]]);
        assert_eq!(found, [(Bound, micros(0, 160)), (Bound, micros(5, 720)), (Bound, micros(800, 1000))]);
    }

    #[test]
    fn from_the_simulators_ends_alone_its_starts_are_found_or_bounded() {
        let (mut exact, profile) = (0, Profile::h100());
        for entry in gallery::ENTRIES {
            let plan = Plan::new(entry.source(), &[]).unwrap();
            if !starts::turns_are_known(&plan) {
                continue;
            }
            let mut simulator = Simulator::new(&plan, plan.lower(profile).unwrap(), profile).unwrap();
            let mut pass = simulator.run_pass(PassKind::Timed, &mut |_| Ok(())).unwrap();
            pass.work.sort_by_key(|span| span.work);
            let blur = |&span: &WorkSpan| {
                let step = CallIndex(span.work.step);
                let call = pass.step(step).unwrap();
                let basis = match plan.step(step).op {
                    Op::Copy { .. } | Op::Memset { .. } if call.end < span.time.end => Basis::EndEvent,
                    Op::Copy { .. } | Op::Memset { .. } => Basis::Return,
                    _ => return span,
                };
                WorkSpan { time: call.hull(span.time), basis, ..span }
            };
            let mut spans = pass.work.iter().map(blur).collect();
            let certainties = settle(&plan, &pass, &mut spans);
            for ((found, truth), certainty) in spans.iter().zip(&pass.work).zip(certainties) {
                // The simulator has none of the delays of a download beside an upload.
                let op = &plan.step(CallIndex(found.work.step)).op;
                let tolerance = if resource_of(op) == Some(Resource::DownloadEngine) { 20_000 } else { 6_000 };
                let is_right = match certainty {
                    Exact => (found.time.duration() - truth.time.duration()).0.abs() <= tolerance,
                    Bound | Certainty::Inferred => found.time.hull(truth.time) == found.time,
                };
                assert!(is_right, "{}: {found:?} is {certainty:?} for {:?}", entry.name, truth.time);
                exact += usize::from(certainty == Exact && found.basis != Basis::Exact);
            }
        }
        assert!(exact > 50, "only {exact} transfers were exact");
    }

    #[test]
    fn a_graphs_copy_is_bounded_by_the_kernels_around_it() {
        let spin = r#"Launch(kernel: Spin(time: "10 us"), stream: "s"),"#;
        let plan =
            plan(&format!(r#"Capture(graph: "g", stream: "s", steps: [{spin}{UP}{spin}]), GraphLaunch(graph: "g")"#));
        let span = |node, time, basis| WorkSpan { work: WorkId { step: 1, node }, time, basis };
        let mut spans = vec![
            span(0, micros(0, 100), Basis::WholeGraph),
            span(0, micros(5, 15), Basis::Exact),
            span(2, micros(80, 90), Basis::Exact),
        ];
        assert_eq!(settle(&plan, &Pass::default(), &mut spans), [Exact, Bound, Exact]);
        assert_eq!(spans[1].time, micros(15, 80));
    }
}
