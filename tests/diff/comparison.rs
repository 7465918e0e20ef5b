//! What a sample is, what the rows say, and when a gate holds back.

use cuwhy::analysis::diff::{Basis, Comparison, Row, Ruling, Verdict, counterpart};
use cuwhy::input::Input;
use cuwhy::report::Page;
use cuwhy::report::diff::{Diff, headline, write_markdown, write_text};
use cuwhy::runner::Backend;
use cuwhy::trace::{Kind, Nanos, Observer, Source, Trace};

use crate::training::{TRAINING, Training, compare, ruling_at_5_percent};

fn row<'a>(comparison: &'a Comparison, name: &str) -> &'a Row {
    comparison.rows.iter().find(|row| row.subject.key() == name).unwrap()
}

fn simulated(name: &str, parameters: &[(&str, &str)]) -> Trace {
    let mut input = Input::new(name);
    input.running.backend = Backend::Sim;
    input.parameters = parameters.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    input.load(Observer::default()).unwrap()
}

#[test]
fn steps_are_found_however_they_are_marked_and_however_far_the_host_runs_ahead() {
    let bases = [Basis::ProfilerStep, Basis::Range("iteration".into()), Basis::LoopStep];
    for (mark, basis) in [Some("ProfilerStep#"), Some("iteration#"), None].into_iter().zip(bases) {
        for (syncs, ranks) in [(true, 1), (false, 1), (true, 3)] {
            let training = Training { mark, syncs, ranks, ..TRAINING };
            let [a, b] = [2.0, 3.0].map(|step| training.run(&[&[50.0][..], &[step; 9]].concat()));
            let found = compare(a, b);
            assert_eq!((&found.basis, found.sides[1].warm_ups, found.sides[1].sample_count()), (&basis, 1, 9));
            assert!((found.wall.change.ratio.unwrap() - 1.5).abs() < 0.002, "{training:?}");
            assert_eq!(row(&found, "gemm").change.times, [1_900, 2_900].map(Nanos::micros), "{training:?}");
            assert_eq!(row(&found, "norm").change.verdict, Verdict::Same, "{training:?}");
            assert_eq!(row(&found, "cudaLaunchKernel").counts, Some([2.0; 2]), "{training:?}");
            assert!(headline(&found).ends_with("On the GPU, kernel \"gemm\" takes 2.90 ms against 1.90 ms."));
        }
    }
}

#[test]
fn the_same_work_in_smaller_unmarked_pieces_is_not_faster() {
    let unmarked = Training { mark: None, ..TRAINING };
    let found = compare(unmarked.run(&[4.0; 10]), unmarked.run(&[2.0; 20]));
    assert_eq!((found.basis, found.wall.change.verdict), (Basis::LoopStep, Verdict::Same));
    let found = compare(unmarked.run(&[4.0; 10]), unmarked.run(&[2.5; 16]));
    assert_eq!((found.basis, found.wall.change.verdict), (Basis::Whole, Verdict::Inconclusive));
}

#[test]
fn a_kernel_that_replaces_another_is_added_and_the_other_removed() {
    let found = compare(TRAINING.run(&[3.0; 8]), Training { kernel: "fused", ..TRAINING }.run(&[2.0; 8]));
    assert_eq!(["gemm", "fused"].map(|name| row(&found, name).change.verdict), [Verdict::Removed, Verdict::Added]);
    assert!(headline(&found).contains("kernel \"fused\" takes 1.90 ms in place of 2.90 ms for kernel \"gemm\""));
    assert_eq!(ruling_at_5_percent(&found), Ruling::Passed);
}

#[test]
fn too_few_samples_decide_nothing_even_if_a_file_is_named_again() {
    let [a, b] = [2.0, 4.0].map(|step| vec![TRAINING.run(&[step; 3]); 4]);
    let found = Comparison::of([&a, &b]);
    assert_eq!((found.wall.change.verdict, ruling_at_5_percent(&found)), (Verdict::Inconclusive, Ruling::Undecided));
    assert!(headline(&found).starts_with("B took 2.00× as long as A"), "{}", headline(&found));
}

#[test]
fn regular_stalls_count() {
    let stalls = |usual: f64| TRAINING.run(&[usual, usual, usual, usual, 20.0].repeat(6));
    let found = compare(TRAINING.run(&[2.0; 30]), stalls(2.0));
    assert!((found.wall.change.ratio.unwrap() - 2.8).abs() < 0.01);
    assert_eq!(ruling_at_5_percent(&found), Ruling::Failed);
    assert_eq!(ruling_at_5_percent(&compare(stalls(2.0), TRAINING.run(&[2.3; 30]))), Ruling::Passed);
}

#[test]
fn unlike_sides_decide_nothing() {
    let mut simulated = TRAINING.run(&[2.0; 8]);
    simulated.meta.source = Source::Simulated;
    let other_gpu = Training { gpu: "A100", ..TRAINING }.run(&[2.0; 8]);
    for (b, why) in [(simulated, "simulated"), (other_gpu, "H100 against A100"), (Trace::default(), "empty")] {
        let found = compare(TRAINING.run(&[2.0; 8]), b);
        assert!(found.mismatch.as_ref().unwrap().to_string().contains(why));
        assert_eq!(ruling_at_5_percent(&found), Ruling::Undecided);
    }
}

#[test]
fn the_headline_names_each_way_of_breaking_a_pipeline() {
    let good = simulated("pipeline", &[]);
    for (broken, words) in [
        (simulated("pipeline-free", &[]), "overlaps less: cudaFree"),
        (simulated("pipeline-pageable", &[]), "by pageable copies"),
        (simulated("pipeline-sync-copy", &[]), "by synchronous copies"),
        (simulated("pipeline-device-sync", &[]), "by explicit syncs"),
        (simulated("pipeline-legacy", &[]), "legacy default stream"),
        (simulated("pipeline", &[("streams", "1")]), "streams in use go from 4 to 1"),
        (simulated("pipeline", &[("kernel", "800 us")]), "kernel \"spin\" takes 6.40 ms against 3.20 ms"),
    ] {
        let slower = headline(&compare(good.clone(), broken.clone()));
        assert!(slower.contains("slower") && slower.contains("simulated") && slower.contains(words), "{slower}");
        assert!(headline(&compare(broken, good.clone())).contains("faster"));
    }
}

#[test]
fn operations_pair_by_launch_order_across_streams_and_kinds_of_memory() {
    let (a, b) = (simulated("pipeline", &[]), simulated("pipeline-pageable", &[("chunks", "6"), ("streams", "1")]));
    let operations = a.spans().filter(|(_, span)| a.label(span).kind.is_gpu_operation());
    for (at, span) in operations {
        let paired = counterpart(&a, at, &b);
        // Each chunk is three steps.
        assert_eq!(paired.and_then(|at| b.span(at).correlation), span.correlation.filter(|step| step.get() <= 18));
        assert!(paired.is_none_or(|paired| counterpart(&b, paired, &a) == Some(at)));
    }
    assert!(a.spans().any(|(_, span)| a.label(&span).kind == Kind::Copy));
}

#[test]
fn names_stay_text_and_lines_fit() {
    let odd = Training { kernel: "<img>\na|b\x1b[2J*核*", ..TRAINING };
    let comparison = compare(TRAINING.run(&[2.0; 8]), odd.run(&[3.0; 8]));
    let diff = Diff { comparison: &comparison, decision: None, all_rows: true };
    for width in [60, 80, 140] {
        let mut out = Vec::new();
        write_text(diff, Page { width, colour: false }, &mut out).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(!text.contains('\x1b') && text.lines().all(|line| line.chars().count() <= width), "{text}");
    }
    let mut out = Vec::new();
    write_markdown(diff, &mut out).unwrap();
    let markdown = String::from_utf8(out).unwrap();
    assert!(!markdown.contains("<img>") && markdown.contains("| \\<img\\> a\\|b\u{fffd}\\[2J\\*核\\* |"), "{markdown}");
}
