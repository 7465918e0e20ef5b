//! Many ranks as one job, against simulated jobs whose healthy twins give the true savings.

mod job;

use cuwhy::analysis::explain::{Bound, Cause, Caveat, Detail, Evidence, Explanation, Finding, Slowness};
use cuwhy::format::{self, ReadOptions};
use cuwhy::report::explain::{headline, why};
use cuwhy::trace::{Nanos, Pattern, SpanRef, Trace};
use parquet::file::reader::SerializedFileReader;
use parquet::record::Row;
use serde_json::Value;

use self::job::{Fault, Job};

fn merged(files: impl Iterator<Item = (std::path::PathBuf, Vec<u8>)>) -> Trace {
    format::merge(
        files.map(|(path, bytes)| (path, format::read_bytes(bytes, ReadOptions::default()).unwrap())).collect(),
    )
    .unwrap()
}

fn explained(job: Job) -> Explanation {
    let run = job.run();
    Explanation::of(&merged((0..job.size()).map(|rank| run.file(rank))))
}

fn straggler(explanation: &Explanation) -> Option<&Finding> {
    explanation.findings.iter().find(|finding| finding.cause == Cause::Straggler)
}

fn slowest(explanation: &Explanation) -> Option<String> {
    explanation.breakdown.slowest().map(|rank| rank.name.to_string())
}

/// `CUWHY_TEST_JOBS` sets how many.
#[test]
fn the_planted_rank_is_named_and_the_time_after_its_fix_is_its_twins() {
    let count = std::env::var("CUWHY_TEST_JOBS").map_or(30, |count| count.parse().unwrap());
    let (mut errors, mut missed) = (Vec::new(), Vec::new());
    for seed in 0..count {
        let mut random = fastrand::Rng::with_seed(seed);
        let (data, tensor, stages) = (random.usize(2..=4), random.usize(1..=2), random.usize(1..=3));
        let healthy =
            Job { seed, data, tensor, stages, micro_batches: random.usize(1..=3), steps: 8, ..Job::small(Fault::None) };
        let rank = random.usize(..healthy.size());
        let faults =
            [Fault::Loader(rank, 9e3 + 2e4 * random.f64()), Fault::Gpu(rank, 1.2 + random.f64()), Fault::Work(rank)];
        let job = Job { fault: random.choice(faults).unwrap(), ..healthy };
        let explanation = explained(job);
        missed.extend((slowest(&explanation) != Some(format!("rank {rank}"))).then_some(job));
        let saving = straggler(&explanation).and_then(|finding| finding.saving).unwrap_or_default();
        errors.push(((explanation.wall - saving).as_f64() / 1e3 / healthy.run().wall() - 1.0).abs());
    }
    errors.sort_by(f64::total_cmp);
    let (median, ninetieth) = (errors[errors.len() / 2], errors[errors.len() * 9 / 10]);
    println!("{} missed of {count}; errors {median:.4} and {ninetieth:.4}", missed.len());
    assert!(missed.len() as u64 * 100 <= count, "{missed:?}");
    assert!(median <= 0.006 && ninetieth <= 0.025, "{median}, {ninetieth}");
}

#[test]
fn the_reason_is_told_with_the_line() {
    for (fault, wanted, words) in [
        (Fault::Loader(3, 5e3), Slowness::Host(Some(Cause::HostCode)), "rank 3, which is slower on the host"),
        (Fault::Gpu(1, 2.0), Slowness::SlowerKernels, "rank 1, which runs the same kernels more slowly"),
        (Fault::Work(2), Slowness::MoreWork, "rank 2, which has more GPU work"),
    ] {
        let explanation = explained(Job::small(fault));
        assert!(
            matches!(straggler(&explanation).unwrap().detail, Detail::Late { reason, .. } if reason == wanted),
            "{fault:?}"
        );
        assert!(headline(&explanation).contains(words), "{}", headline(&explanation));
    }
    let explanation = explained(Job::small(Fault::Loader(3, 5e3)));
    assert_eq!(straggler(&explanation).unwrap().origins[0].location.to_string(), "load_batch (train.py:14)");
    // The path crosses to the late rank, so its loader is on it in every step.
    assert!(explanation.critical_path.time_of(Cause::HostCode) >= Nanos::micros(12 * 5000));
}

#[test]
fn even_ranks_and_ranks_that_take_turns_have_no_slowest() {
    let even = explained(Job::small(Fault::None));
    assert_eq!((even.bound(), slowest(&even), straggler(&even).is_some()), (Bound::Gpu, None, false));
    let turns = explained(Job::small(Fault::InTurn(5e3)));
    assert_eq!((turns.bound(), slowest(&turns)), (Bound::Waits, None));
    assert!((straggler(&turns).unwrap().share.unwrap() - (1.0 - even.wall.share_of(turns.wall))).abs() < 0.02);
}

#[test]
fn a_collective_is_its_wait_and_its_transfer() {
    let kinds = explained(Job::small(Fault::Gpu(0, 2.0))).communication.kinds;
    let reduce = kinds.iter().find(|kind| kind.pattern == Pattern::AllReduce).unwrap();
    assert_eq!((reduce.ranks, reduce.count, reduce.evidence), (2, 24, Evidence::Stated));
    // 4 MB in 800 µs, and half the ranks wait for 8 kernels of 400 µs more.
    assert!((reduce.bus_bandwidth().unwrap() / 5.0 - 1.0).abs() < 0.01);
    assert!((reduce.waiting.share_of(Nanos::micros(24 * 1600)) - 1.0).abs() < 0.02);
}

#[test]
fn without_groups_the_order_is_used_only_where_it_fits() {
    let whole = explained(Job { data: 4, tensor: 1, names_groups: false, ..Job::small(Fault::Gpu(2, 2.0)) });
    assert_eq!((slowest(&whole).as_deref(), straggler(&whole).unwrap().evidence), (Some("rank 2"), Evidence::Inferred));
    let stages = explained(Job {
        stages: 3,
        tensor: 1,
        micro_batches: 2,
        names_groups: false,
        ..Job::small(Fault::Gpu(2, 2.0))
    });
    assert!(stages.caveats.iter().any(|caveat| matches!(caveat, Caveat::Communication(_))));
    assert!(slowest(&stages).is_none_or(|rank| rank == "rank 2"), "{:?}", slowest(&stages));
}

#[test]
fn missing_ranks_give_a_caveat_and_no_guess() {
    for names_groups in [true, false] {
        let run = Job { data: 4, tensor: 1, names_groups, ..Job::small(Fault::Loader(3, 5e3)) }.run();
        let explanation = Explanation::of(&merged((0..3).map(|rank| run.file(rank))));
        assert!(explanation.caveats.contains(&Caveat::MissingRanks));
        assert_eq!((slowest(&explanation), straggler(&explanation).is_some()), (None, false));
    }
}

#[test]
fn a_rank_that_began_to_record_later_is_lined_up_by_its_ends() {
    let run = Job { data: 3, tensor: 1, steps: 24, ..Job::small(Fault::Gpu(2, 2.0)) }.run();
    let (path, bytes) = run.file(1);
    let mut late: Value = serde_json::from_slice(&bytes).unwrap();
    let events = late["traceEvents"].as_array_mut().unwrap();
    events.drain(..events.len() / 24 * 2);
    let trace = merged([run.file(0), (path, late.to_string().into()), run.file(2)].into_iter());
    let explanation = Explanation::of(&trace);
    assert!((explanation.wall.as_f64() / 1e3 / run.wall() - 1.0).abs() < 0.001);
    let ends: Vec<Nanos> =
        trace.processes_with_spans().iter().map(|&it| explanation.steps_of(it).last().unwrap().time.end).collect();
    assert!(ends.iter().all(|&end| (end - ends[0]).0.abs() < Nanos::micros(20).0), "{ends:?}");
    assert_eq!(slowest(&explanation).as_deref(), Some("rank 2"));
}

#[test]
fn a_waiting_collective_leads_to_the_last_rank_and_a_sync_tells_only_of_its_own() {
    let run = Job::small(Fault::Loader(3, 5e3)).run();
    let trace = merged((0..4).map(|rank| run.file(rank)));
    let explanation = Explanation::of(&trace);
    let rank = |span: SpanRef| trace.meta.process(trace.track(span.track).key.process).rank.unwrap();
    let first = |name| trace.spans().find(|(at, span)| rank(*at) == 2 && trace.name(span).contains(name)).unwrap().0;
    let (gather, last) = (first("AllGather"), explanation.cause_of(&trace, first("AllGather")).unwrap());
    assert_eq!((rank(last), explanation.peers_of(&trace, gather)), (3, vec![last]));
    assert!(why(&trace, &explanation, gather)[0].contains("for rank 3, the last of 2 ranks"));
    let shown = trace.locate(straggler(&explanation).unwrap().longest.unwrap());
    assert!(rank(shown) == 3 && trace.name(&trace.span(shown)).starts_with("nccl"));
    let waited = explanation.blocked_call(&trace, first("Synchronize")).unwrap().waited_for;
    assert!(waited.iter().filter_map(|it| it.operation).all(|operation| rank(operation) == 2));
}

#[test]
fn a_job_is_explained_the_same_after_an_export() {
    let run = Job::small(Fault::Gpu(1, 2.0)).run();
    let trace = merged((0..4).map(|rank| run.file(rank)));
    for write in [format::native::write, format::chrome::write] {
        let mut bytes = Vec::new();
        write(&trace, &mut bytes).unwrap();
        let back = format::read_bytes(bytes, ReadOptions::default()).unwrap();
        assert_eq!((back.tables.collectives.len(), &back.tables.collectives), (4 * 12 * 3, &trace.tables.collectives));
        assert_eq!(headline(&Explanation::of(&back)), headline(&Explanation::of(&trace)));
    }
}

#[test]
fn parquet_parts_from_separate_exports_lie_side_by_side() {
    let (run, folder) = (Job::small(Fault::None).run(), tempfile::tempdir().unwrap());
    let traces = [0..2, 2..4].map(|node| merged(node.map(|rank| run.file(rank))));
    traces.iter().for_each(|trace| format::parquet::write(trace, &Default::default(), folder.path()).unwrap());
    let rows = |table: &str, rank: usize| -> Vec<Row> {
        let file = std::fs::File::open(folder.path().join(format!("{table}/rank-{rank}.parquet"))).unwrap();
        SerializedFileReader::new(file).unwrap().into_iter().map(Result::unwrap).collect()
    };
    let spans: usize = (0..4).map(|rank| rows("spans", rank).len()).sum();
    assert_eq!(spans, traces.iter().map(Trace::span_count).sum::<usize>());
    // Ranks 1 and 3 are one data parallel group, whose all-reduce ends each step.
    let [one, three] = [1, 3].map(|rank| rows("collectives", rank).pop().unwrap().to_string());
    let shared = |row: &str| row.split_once("group_id").unwrap().1.to_owned();
    assert!(
        one.starts_with("{rank: 1, ") && one.ends_with("sequence: 11, kind: \"all-reduce\", bytes: 4000000}"),
        "{one}"
    );
    assert_eq!(shared(&one), shared(&three));
    assert!(rows("samples", 0).is_empty());
}
