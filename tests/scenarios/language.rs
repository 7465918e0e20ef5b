use cuwhy::trace::{Nanos, ReadResult, Trace};

use crate::{assert_expectations_hold, call, cuwhy, simulate, times, work};

fn spans(trace: &Trace) -> Vec<(String, cuwhy::trace::Interval)> {
    trace.spans().map(|(_, span)| (trace.name(&span).to_owned(), span.time)).collect()
}

#[test]
fn a_file_as_people_save_it_gives_the_same_run() {
    let clean = "Scenario(\n name: \"naïve 測試\",\n buffers: {\"é\": Device(\"16 MiB\")},\n steps: [\n  Memset(buffer: \"é\"),\n  HostWork(time: \"1500 us\")\n ]\n)";
    let saved = format!("\u{feff}// A comment.\n{clean} /* another */ // and one more")
        .replace("16 MiB", "16mib")
        .replace("1500 us\")", "1.5MS\",),")
        .replace('\n', "\r\n");
    let (clean, saved) = (simulate(clean), simulate(&saved));
    assert_eq!((spans(&saved), &saved.meta), (spans(&clean), &clean.meta));
    assert_eq!(saved.run.unwrap().step_lines, [6, 7]);
}

#[test]
fn a_loop_equals_its_steps_written_out() {
    let declared = r#"params: {"size": "1 MiB"}, streams: {"s": Stream(kind: NonBlocking, count: 2)},
        buffers: {"in": Pinned("{3 * size}"), "work": Device("4 MiB")}"#;
    let looped = r#"Repeat(count: 3, index: "chunk", steps: [Repeat(count: "{chunk}", steps: [
        MemcpyAsync(from: "in + {chunk * size}", to: "work", size: "{size / (i + 1)}", stream: "s{chunk % 2}")])])"#;
    let written = r#"MemcpyAsync(from: "in + 1 MiB", to: "work", size: "1 MiB", stream: "s1"),
        MemcpyAsync(from: "in + 2 MiB", to: "work", size: "1 MiB", stream: "s0"),
        MemcpyAsync(from: "in + 2 MiB", to: "work", size: "512 KiB", stream: "s0")"#;
    let [looped, written] = [looped, written].map(|steps| spans(&simulate(&format!("({declared}, steps: [{steps}])"))));
    assert_eq!((looped.len(), &looped), (6, &written));
}

#[test]
fn a_name_means_what_it_does_at_each_turn() {
    let trace = simulate(
        r#"(buffers: {"host": Pageable("8 MiB"), "work": Device("8 MiB")}, steps: [
            Repeat(count: 2, steps: [
                MemcpyAsync(from: "work", to: "host"),
                Repeat(count: "{1 - i}", steps: [HostRegister(buffer: "host")]),
            ])])"#,
    );
    assert!(call(&trace, 1).end >= work(&trace, 1).end, "pageable, so it blocks");
    assert!(call(&trace, 3).end < work(&trace, 3).start, "registered by now");
}

#[test]
fn a_graph_keeps_its_branches_and_its_launches_run_in_turn() {
    let trace = simulate(
        r#"(streams: {"a": NonBlocking, "b": NonBlocking}, steps: [
            Capture(graph: "g", stream: "a", steps: [
                EventRecord(event: "fork", stream: "a"), StreamWaitEvent(event: "fork", stream: "b"),
                Launch(kernel: Spin(time: "1 ms"), stream: "a"), Launch(kernel: Spin(time: "2 ms"), stream: "b"),
                EventRecord(event: "join", stream: "b"), StreamWaitEvent(event: "join", stream: "a"),
                Launch(kernel: Spin(time: "1 ms"), stream: "a"),
            ]),
            GraphLaunch(graph: "g", stream: "a"), GraphLaunch(graph: "g", stream: "b")])"#,
    );
    let (first, second) = (times(&trace, 2, true), times(&trace, 3, true));
    assert_eq!(first[0].start, first[1].start);
    assert!(first[2].start >= first[1].end && second[0].start >= first[2].end);
}

#[test]
fn a_grid_of_very_many_waves_lasts_exactly_that_many() {
    let trace = simulate(r#"(steps: [Launch(kernel: Spin(time: "1 us", blocks: 2112000001, threads: 1024))])"#);
    assert_eq!(work(&trace, 1).duration(), Nanos::micros(8_000_001));
}

#[test]
fn the_simulator_says_when_a_read_is_early_and_invents_no_count() {
    let trace = simulate(
        r#"(buffers: {"host": Pinned("2 KiB"), "work": Device("1 KiB")}, steps: [
            Launch(kernel: Spin(time: "1 ms")), MemcpyAsync(from: "work", to: "host"),
            HostRead(buffer: "host", value: 0), HostRead(buffer: "host + 1 KiB", value: 0),
            HostWork(time: "2 ms"), HostRead(buffer: "host", value: 0)])"#,
    );
    let reads: Vec<_> = trace.run.unwrap().reads.into_iter().map(|(_, result)| result).collect();
    assert_eq!(reads, [ReadResult::BeforeData, ReadResult::AfterData, ReadResult::AfterData]);
}

#[test]
fn a_failed_expectation_exits_with_1() {
    let scenario = |expectation| {
        format!(r#"(steps: [Named("k", Launch(kernel: Spin(time: "1 ms")))], expect: [{expectation}("k")])"#)
    };
    let code = |expectation| cuwhy("report", scenario(expectation), &["--backend", "sim"]).status.code();
    assert_eq!([code("DoesNotBlock"), code("Blocks")], [Some(0), Some(1)]);
}

#[test]
fn the_examples_in_the_docs_run_and_hold() {
    let pages = ["docs/scenarios.md", "docs/tour.md", "README.md"];
    let pages =
        pages.map(|page| std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap()).concat();
    let blocks = |kind: &str| {
        pages.split(&format!("```{kind}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect::<Vec<_>>()
    };
    assert!(blocks("ron").len() >= 4);
    for example in blocks("ron") {
        let (folder, path) = crate::saved(example);
        std::fs::write(folder.path().join("scale.cu"), blocks("cuda")[0]).unwrap();
        assert_expectations_hold(&crate::load(&crate::input(path, cuwhy::runner::Backend::Sim, &[])));
    }
}

#[test]
fn a_profile_sets_the_simulated_rates_and_the_predicted_ones() {
    let mut slow = crate::input("pipeline-pageable", cuwhy::runner::Backend::Sim, &[]);
    let mut profile = cuwhy::internals::model::Profile::h100().clone();
    (profile.name, profile.rates.upload, profile.rates.download) = ("A slow link".into(), 12.0, 12.0);
    let (_folder, file) = crate::saved(format!("\u{feff}{}", profile.to_ron()));
    slow.running.profile = Some(cuwhy::internals::model::Profile::load(&file).unwrap());
    let (pageable, pinned) =
        (crate::load(&slow), crate::load(&cuwhy::Input { paths: vec!["pipeline".into()], ..slow }));
    assert!(pinned.wall() > Nanos::millis(11), "8 chunks of 16 MiB at 12 GB/s");
    let predicted = pageable.wall() - cuwhy::Explanation::of(&pageable).findings[0].saving.unwrap();
    assert!((predicted.share_of(pinned.wall()) - 1.0).abs() < 0.1, "{predicted} for {}", pinned.wall());
}

#[test]
fn a_version_1_profile_opens_and_a_newer_one_is_refused_by_name() {
    let stored = crate::data("profile-v1.ron");
    assert_eq!(cuwhy::internals::model::Profile::load(&stored).unwrap().rates.upload, 52.6);
    let (_folder, newer) =
        crate::saved(std::fs::read_to_string(stored).unwrap().replace("version: 1", "version: 2, new: 0"));
    assert!(
        cuwhy::internals::model::Profile::load(&newer)
            .unwrap_err()
            .to_string()
            .contains("version 2 is from a newer cuwhy")
    );
}

#[test]
fn an_expectation_never_passes_by_accident() {
    use cuwhy::trace::Verdict::{Failed, Undecided};
    let spin = r#"Launch(kernel: Spin(time: "10 ms"), stream: "a")"#;
    let (fill, read) =
        (r#"Launch(kernel: Fill(buffer: "work", value: 1), stream: "a")"#, r#"HostRead(buffer: "host", value: 1)"#);
    let cases = [
        (format!(r#"{spin}, {fill}, Memcpy(from: "work", to: "host"), Named("it", {read})"#), "Zero", Undecided),
        (format!(r#"Named("it", {read}), Memcpy(from: "work", to: "host")"#), "Zero", Failed),
        (format!(r#"{spin}, Named("it", MallocHost(buffer: "new", size: "16 MiB"))"#), "Blocks", Failed),
        (format!(r#"{spin}, Named("it", Thread(name: "t", steps: [DeviceSynchronize]))"#), "DoesNotBlock", Failed),
    ];
    for (steps, expectation, verdict) in cases {
        let trace = simulate(&format!(
            r#"(streams: {{"a": NonBlocking}}, buffers: {{"host": Pinned("4 B"), "work": Device("4 B")}},
                steps: [{steps}], expect: [{expectation}("it")])"#
        ));
        assert_eq!(trace.run.unwrap().checks[0].verdict, verdict, "{steps}");
    }
}
