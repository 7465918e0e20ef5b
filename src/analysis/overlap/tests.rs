use super::*;
use crate::timeline::testing::random_trace;
use crate::trace::{Certainty, Kind, Place, SpanRef};

/// The rule, applied to each nanosecond.
fn instant_by_instant(trace: &Trace, blocking: &Blocking) -> Vec<Split> {
    let mut covering = vec![Vec::new(); trace.extent().unwrap().end.0 as usize];
    for (at, span) in trace.spans() {
        (span.time.start.0..span.time.end.0).for_each(|instant| covering[instant as usize].push(at));
    }
    let split_of = |(instant, spans): (usize, &Vec<SpanRef>)| {
        let place = |at: &SpanRef| trace.track(at.track).key.place;
        let label = |at: &SpanRef| *trace.label(&trace.span(*at));
        let is_blocked = |at| blocking.of_call(trace, at).is_some_and(|call| call.time.contains(Nanos(instant as i64)));
        let blocked: Vec<Place> = spans.iter().filter(|at| is_blocked(**at)).map(place).collect();
        let works = |at| matches!(label(at).kind, Kind::Call | Kind::Operator) && !blocked.contains(&place(at));
        let host = match (spans.iter().any(works), blocked.is_empty()) {
            (true, _) => Host::Working,
            (false, false) => Host::Blocked,
            (false, true) => Host::Uncovered,
        };
        let on_gpu =
            || spans.iter().map(label).filter(|label| label.kind.is_gpu_operation() || label.kind == Kind::Unrecorded);
        let gpu = if on_gpu().any(|label| label.kind.is_gpu_operation() && label.certainty != Certainty::Bound) {
            Gpu::Working
        } else if on_gpu().next().is_some() {
            Gpu::Unproven
        } else {
            Gpu::Idle
        };
        let mut split = Split::default();
        split.0[host as usize][gpu as usize] = Nanos(1);
        split
    };
    covering.iter().enumerate().map(split_of).collect()
}

#[test]
fn every_way_of_splitting_agrees_with_the_rule_applied_to_each_instant() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let trace = random_trace(&mut random);
        let blocking = Blocking::of(&trace);
        let instants = instant_by_instant(&trace, &blocking);
        let expected =
            |start: Nanos, end: Nanos| instants[start.0 as usize..end.0 as usize].iter().copied().sum::<Split>();
        let extent = trace.extent().unwrap();

        let all = whole(&trace, &blocking);
        assert_eq!(all, expected(extent.start, extent.end), "seed {seed}");
        assert_eq!(all.both() + all.host_only() + all.gpu_only() + all.neither(), trace.wall());

        let index = Index::new(&trace, &blocking, None);
        for count in [2, 7, 300] {
            let mut edges: Vec<Nanos> = (0..count).map(|_| Nanos(random.i64(extent.start.0..=extent.end.0))).collect();
            edges.sort();
            let snapped = index.snapped(&edges, Nanos(40));
            assert!(
                snapped.is_sorted() && snapped.iter().zip(&edges).all(|(&moved, &edge)| (moved - edge).0.abs() <= 40)
            );
            let edges = if seed % 2 == 0 { snapped } else { edges };
            let expected: Vec<Split> = edges.windows(2).map(|pair| expected(pair[0], pair[1])).collect();
            assert_eq!(index.columns(&trace, &blocking, &edges), expected, "seed {seed}");
            assert_eq!(columns(&trace, &blocking, &edges), expected, "seed {seed}");
        }
    }
}
