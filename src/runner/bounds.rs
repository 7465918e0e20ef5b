//! Decides which spans are exact, which inferred, and which only bounds.
//!
//! Events say when an operation's stream got to it, not when it got the engine or the multiprocessors that it needs.
//! So they give its own time only if nothing else wanted the same resource meanwhile, or it is known to have come after.

use super::pass::Pass;
use super::starts::{self, Premises, SLOW_CALL};
use crate::collector::{Basis, WorkId, WorkSpan};
use crate::model::{Call, CallIndex, PlannedProgram, Resource, Work, is_staged};
use crate::scenario::{Op, Plan};
use crate::trace::{Certainty, DeviceId, Interval, Nanos};

/// Consecutive operations' spans overlap by about this much without having competed.
const TOUCHING: Nanos = Nanos::micros(2);

/// Replaces each whole graph's span with one for each node that it stands for, gives a start to those that have only
/// an end, and judges every span.
pub fn settle(plan: &Plan, premises: &Premises, pass: &Pass, spans: &mut Vec<WorkSpan>) -> Vec<Certainty> {
    spans.sort_by_key(|span| (span.work.step, span.basis == Basis::WholeGraph, span.work.node));
    let asked_about = starts::must_be_measured(plan);
    let spread =
        |launch: &[WorkSpan]| spread_over_nodes(plan, launch, !asked_about.contains(&CallIndex(launch[0].work.step)));
    *spans = spans.chunk_by(|a, b| a.work.step == b.work.step).flat_map(spread).collect();
    let likely = starts::narrow(premises, pass, spans);

    let action = |span: &WorkSpan| plan.action(plan.work_of(CallIndex(span.work.step), span.work.node));
    // One that blocked has ended with its call.
    let waited_for_call = |span: &WorkSpan| {
        let is_slow = |call: Interval| span.time.start + SLOW_CALL < call.end && call.end < span.time.end;
        pass.step(CallIndex(span.work.step)).is_some_and(is_slow)
    };
    let judge = |(span, likely): (&WorkSpan, &Option<Interval>)| {
        match (span.basis, &action(span).op) {
            (Basis::Exact, _) => Certainty::Exact,
            (Basis::WholeGraph, _) | (_, Op::Launch { .. } | Op::Blas { .. }) => Certainty::Bound,
            // The host stages the first piece before the engine starts, or the last after it has ended.
            (_, Op::Copy { from, to, .. }) if is_staged(from.memory, to.memory) => Certainty::Bound,
            (Basis::Events, _) if waited_for_call(span) => Certainty::Bound,
            (Basis::Events, _) => Certainty::Exact,
            (Basis::EndEvent | Basis::Return, _) => likely.map_or(Certainty::Bound, |_| Certainty::Inferred),
        }
    };
    let mut certainties: Vec<_> = spans.iter().zip(&likely).map(judge).collect();

    let resource = |span: &WorkSpan| Some((action(span).device, work_of(&premises.program, span.work).resource()?));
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
        span.time = likely.filter(|_| *certainty == Certainty::Inferred).unwrap_or(span.time);
    }
    certainties
}

fn work_of(program: &PlannedProgram, WorkId { step, node }: WorkId) -> &Work {
    program.work(match program.call(CallIndex(step)) {
        Call::Submit { work, .. } => work,
        Call::GraphLaunch { graph, .. } => program.graphs[graph.index()][node as usize].work,
        other => unreachable!("{other:?} has no work"),
    })
}

/// A node that doesn't time itself lies inside its graph's launch. If the graph's order is trusted, it also lies after
/// the nodes before it and before the nodes after it.
fn spread_over_nodes(plan: &Plan, launch: &[WorkSpan], trusts_order: bool) -> Vec<WorkSpan> {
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
    if !trusts_order {
        return spans;
    }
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
    use crate::runner::starts::Delays;
    use crate::runner::{Device, PassKind};
    use crate::scenario::{SourceFile, gallery};
    use crate::trace::Certainty::{Bound, Exact, Inferred};

    fn micros(start: i64, end: i64) -> Interval {
        Interval::new(Nanos::micros(start), Nanos::micros(end))
    }

    fn plan(steps: &str) -> Plan {
        expecting(steps, "")
    }

    fn expecting(steps: &str, expected: &str) -> Plan {
        let declared = r#"streams: {"s": NonBlocking, "t": NonBlocking}, buffers: {
            "host": Pinned("4 B"), "work": Device("4 B"),
            "input": Pinned("8 MiB"), "pageable": Pageable("8 MiB"), "large": Device("8 MiB"),
            "far": Buffer(memory: Device, size: "4 B", device: 1),
        }"#;
        Plan::new(SourceFile::new("test.ron", &format!("({declared}, steps: [{steps}], expect: [{expected}])")), &[])
            .unwrap()
    }

    fn settle_with(delays: Delays, plan: &Plan, pass: &Pass, spans: &mut Vec<WorkSpan>) -> Vec<Certainty> {
        super::settle(plan, &Premises { program: plan.lower(Profile::h100()).unwrap(), delays }, pass, spans)
    }

    fn settle(plan: &Plan, pass: &Pass, spans: &mut Vec<WorkSpan>) -> Vec<Certainty> {
        settle_with(Delays::of(Profile::h100()), plan, pass, spans)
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

    #[test]
    fn a_peer_copy_shares_the_download_engine() {
        let peer = r#"MemcpyPeerAsync(from: "work", to: "far", stream: "t"),"#;
        let spin = r#"Launch(kernel: Spin(time: "100 us"), stream: "s"),"#;
        let beside = |step: &str, basis| {
            let span = |(step, basis)| WorkSpan { work: WorkId { step, node: 0 }, time: micros(5, 100), basis };
            let pass = Pass::of_steps(vec![micros(0, 2), micros(2, 4)]);
            settle(&plan(&[peer, step].concat()), &pass, &mut (0..).zip([Basis::Events, basis]).map(span).collect())
        };
        assert_eq!([beside(DOWN, Basis::Events), beside(spin, Basis::Exact)], [[Bound; 2], [Exact; 2]]);
    }

    /// Settles copies of which only the ends are known. Each row is a call's start and end, and its work's end.
    fn by_ends(steps: &str, rows: &[[i64; 3]]) -> Vec<(Certainty, Interval)> {
        by_ends_with(Delays::of(Profile::h100()), steps, rows)
    }

    fn by_ends_with(delays: Delays, steps: &str, rows: &[[i64; 3]]) -> Vec<(Certainty, Interval)> {
        let pass = Pass::of_steps(rows.iter().map(|&[start, end, _]| micros(start, end)).collect());
        let span = |(step, &[start, _, end]): (u32, &[i64; 3])| WorkSpan {
            work: WorkId { step, node: 0 },
            time: micros(start, end),
            basis: Basis::EndEvent,
        };
        let mut spans = (0..).zip(rows).map(span).collect();
        settle_with(delays, &plan(steps), &pass, &mut spans)
            .into_iter()
            .zip(spans.iter().map(|span| span.time))
            .collect()
    }

    const LARGE: &str = r#"MemcpyAsync(from: "input", to: "large", stream: "s"),"#;
    const RIVAL: &str = r#"MemcpyAsync(from: "input", to: "large", stream: "t"),"#;

    #[test]
    fn a_copy_starts_after_its_call_its_stream_and_its_engine() {
        let found = by_ends(&[LARGE, RIVAL, DOWN].concat(), &[[0, 4, 160], [5, 9, 320], [10, 14, 200]]);
        let after_rival = Interval::new(Nanos(162_500), Nanos::micros(320));
        let beside_upload = Interval::new(Nanos(175_500), Nanos::micros(193));
        assert_eq!(found, [(Inferred, micros(4, 160)), (Inferred, after_rival), (Inferred, beside_upload)]);
    }

    #[test]
    fn a_device_with_no_profile_gets_no_delays() {
        let rows = [[0, 4, 160], [5, 9, 320], [10, 14, 200]];
        let found = by_ends_with(Delays::default(), &[LARGE, RIVAL, DOWN].concat(), &rows);
        assert_eq!(found, [micros(4, 160), micros(160, 320), micros(160, 200)].map(|time| (Inferred, time)));
    }

    #[test]
    fn turns_are_told_at_any_speed_of_link() {
        let second = |ends: [i64; 2]| by_ends(&[LARGE, RIVAL].concat(), &[[0, 4, ends[0]], [5, 9, ends[1]]])[1].0;
        assert_eq!([[30, 60], [1400, 2800], [2500, 2800]].map(second), [Inferred, Inferred, Bound]);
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
        let (mut inferred, profile) = (0, Profile::h100());
        for entry in gallery::ENTRIES {
            let plan = Plan::new(entry.source(), &[]).unwrap();
            if !starts::turns_are_known(&plan, profile) {
                continue;
            }
            let program = plan.lower(profile).unwrap();
            let mut simulator = Simulator::new(&plan, program.clone(), profile).unwrap();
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
                let resource = work_of(&program, found.work).resource();
                let tolerance = if resource == Some(Resource::DownloadEngine) { 20_000 } else { 6_000 };
                let is_right = match certainty {
                    Exact => found == truth,
                    Inferred => (found.time.duration() - truth.time.duration()).0.abs() <= tolerance,
                    Bound => found.time.hull(truth.time) == found.time,
                };
                assert!(is_right, "{}: {found:?} is {certainty:?} for {:?}", entry.name, truth.time);
                inferred += usize::from(certainty == Inferred);
            }
        }
        assert!(inferred > 50, "only {inferred} transfers were inferred");
    }

    #[test]
    fn a_graphs_copy_is_bounded_by_the_kernels_around_it_unless_that_is_the_question() {
        let spin = r#"Launch(kernel: Spin(time: "10 us"), stream: "s"),"#;
        let steps = format!(
            r#"Capture(graph: "g", stream: "s", steps: [{spin}{UP}{spin}]), Named("g", GraphLaunch(graph: "g"))"#
        );
        for (expected, time) in [("", micros(15, 80)), (r#"NoOverlap("g", "g")"#, micros(0, 100))] {
            let span = |node, time, basis| WorkSpan { work: WorkId { step: 1, node }, time, basis };
            let mut spans = vec![
                span(0, micros(0, 100), Basis::WholeGraph),
                span(0, micros(5, 15), Basis::Exact),
                span(2, micros(80, 90), Basis::Exact),
            ];
            assert_eq!(settle(&expecting(&steps, expected), &Pass::default(), &mut spans), [Exact, Bound, Exact]);
            assert_eq!(spans[1].time, time);
        }
    }
}
