//! The simulator knows what each call waited for. An explanation of its exported trace must say the same.

use std::fmt::Write;

use cuwhy::analysis::explain::{Cause, Explanation};
use cuwhy::format::{self, ReadOptions};
use cuwhy::internals::model::{NodeIndex, Profile, Release, Role, Schedule, simulate};
use cuwhy::internals::scenario::{Plan, SourceFile};
use cuwhy::report::explain::remedy;
use cuwhy::runner::{self, Backend};
use cuwhy::trace::{CallId, Correlation, Kind, Nanos, Observer, ProcessId, Trace};

use crate::sketch::{assert_adds_up, assert_near};

fn random_scenario(random: &mut fastrand::Rng) -> String {
    let streams: Vec<String> = (0..random.usize(1..7)).map(|number| format!("s{number}")).collect();
    let kinds =
        streams.iter().map(|name| format!("{name:?}: {},", random.choice(["Blocking", "NonBlocking"]).unwrap()));
    let kinds: String = kinds.collect();
    let (mut steps, mut scratch, mut events) = (String::new(), String::new(), 0);
    for number in 0..random.usize(8..40) {
        let stream = if random.u8(..10) == 0 { "default" } else { &streams[random.usize(..streams.len())] };
        let time = random.choice([20, 100, 300, 700, 1500]).unwrap();
        let (blocks, threads) = random.choice([(1, 32), (64, 256), (132, 1024), (264, 1024), (528, 1024)]).unwrap();
        let (from, to) = random
            .choice([("pin", "a"), ("pin", "a"), ("b", "pin"), ("b", "pin"), ("page", "a"), ("b", "page"), ("a", "b")])
            .unwrap();
        let copy =
            format!("from: {from:?}, to: {to:?}, size: \"{} KiB\"", random.choice([4, 64, 1024, 8192, 16384]).unwrap());
        let event = format!("event: \"e{}\"", events - random.u32(0..events.clamp(1, 3)));
        let step = match random.u8(..100) {
            0..30 => format!(
                "Launch(kernel: Spin(time: \"{time} us\", blocks: {blocks}, threads: {threads}), stream: {stream:?})"
            ),
            30..54 => format!("MemcpyAsync({copy}, stream: {stream:?})"),
            54..58 => format!("Memcpy({copy})"),
            58..61 => format!("MemsetAsync(buffer: \"a\", stream: {stream:?})"),
            61..69 if events > 0 => format!("StreamWaitEvent({event}, stream: {stream:?})"),
            69..73 if events > 0 => format!("EventSynchronize({event})"),
            61..83 => {
                events += 1;
                format!("EventRecord(event: \"e{events}\", stream: {stream:?})")
            }
            83..88 => format!("StreamSynchronize(stream: {stream:?})"),
            88..90 => "DeviceSynchronize".to_owned(),
            90..92 => {
                write!(scratch, "\"t{number}\": Device(\"4 KiB\"),").unwrap();
                format!("Free(buffer: \"t{number}\")")
            }
            _ => format!("HostWork(time: \"{time} us\")"),
        };
        writeln!(steps, "{step},").unwrap();
    }
    let buffers =
        r#""pin": Pinned("16 MiB"), "page": Pageable("16 MiB"), "a": Device("16 MiB"), "b": Device("16 MiB")"#;
    format!(
        "Scenario(name: \"random\", streams: {{{kinds}}}, buffers: {{{scratch}{buffers}}}, steps: [\n{steps}DeviceSynchronize])"
    )
}

fn run(text: &str) -> (Plan, Trace) {
    let plan = Plan::new(SourceFile::new("test.ron", text), &[]).unwrap();
    let options = runner::Options { backend: Backend::Sim, ..runner::Options::default() };
    let (trace, _) = runner::run(&plan, &options, Observer::default()).unwrap();
    (plan, trace)
}

fn through_chrome_json(trace: &Trace) -> Trace {
    let mut json = Vec::new();
    format::chrome::write(trace, &mut json).unwrap();
    format::read_bytes(json, ReadOptions::default()).unwrap()
}

/// The work whose end let this node end: itself, or what a marker or join last waited for.
fn last_work(schedule: &Schedule, mut node: NodeIndex) -> Option<NodeIndex> {
    while !matches!(schedule.graph.node(node).role, Role::Work(_)) {
        let earlier = schedule.graph.edges(node).iter().map(|edge| edge.from);
        node = earlier.max_by_key(|earlier| schedule.nodes[earlier.index()].end)?;
    }
    Some(node)
}

#[test]
fn each_wait_is_ended_by_the_operation_that_the_simulator_names() {
    let (mut waits, mut right) = (0, 0);
    for seed in 0..200 {
        let (plan, trace) = run(&random_scenario(&mut fastrand::Rng::with_seed(seed)));
        let schedule = simulate(&plan.lower(Profile::h100()).unwrap(), Profile::h100());
        let trace = through_chrome_json(&trace);
        let explanation = Explanation::of(&trace);
        assert_adds_up(&explanation);
        assert_near(explanation.replayed, explanation.wall, 0.02);
        for (call, hold) in &schedule.holds {
            let Some(last) = last_work(&schedule, hold.node) else { continue };
            let (time, work) = (schedule.calls[call.index()], schedule.nodes[last.index()]);
            // A hold on a marker behind finished work, or an upload that is only staged, waited for nothing.
            let is_staged_only =
                hold.release != Release::Ended && (work.start >= time.end || time.duration() < Nanos::micros(50));
            if work.end <= time.start || is_staged_only {
                continue;
            }
            let id = CallId { process: ProcessId(0), correlation: Correlation::new(call.0 + 1).unwrap() };
            let span = trace.correlated(id).find(|&at| trace.label(&trace.span(at)).kind == Kind::Call).unwrap();
            let named = explanation.blocked_call(&trace, span).and_then(|call| trace.span(call.ended_by?).correlation);
            waits += 1;
            right += usize::from(named == Correlation::new(schedule.graph.node(last).call.0 + 1));
        }
    }
    println!("{right} of {waits} waits");
    assert!(waits > 500 && right * 100 >= waits * 99, "{right} of {waits}");
}

/// Eight chunks of upload, kernel and download over four streams, with one step of each chunk replaceable.
fn pipeline(host: &str, upload: &str, kernel_stream: &str, then: &str) -> String {
    let chunks = (0..8).map(|chunk| {
        let steps = format!(
            "{upload},\nLaunch(kernel: Spin(time: \"400 us\", blocks: 264, threads: 1024), stream: \"{kernel_stream}\"),\n\
             MemcpyAsync(from: \"work\", to: \"output\", stream: \"OWN\"),\n{then}\n"
        );
        steps.replace("OWN", &format!("s{}", chunk % 4)).replace("SCRATCH", &format!("t{chunk}"))
    });
    let scratch: String = (0..8).map(|chunk| format!("\"t{chunk}\": Device(\"4 KiB\"),")).collect();
    format!(
        "Scenario(name: \"pipeline\", streams: {{\"s0\": Blocking, \"s1\": Blocking, \"s2\": Blocking, \"s3\": Blocking}}, \
         buffers: {{{scratch} \"input\": {host}(\"16 MiB\"), \"output\": {host}(\"16 MiB\"), \"work\": Device(\"16 MiB\")}}, \
         steps: [\n{}DeviceSynchronize])",
        chunks.collect::<String>()
    )
}

#[test]
fn a_scenarios_fix_predicts_the_scenario_that_is_written_well() {
    const ASYNC: &str = r#"MemcpyAsync(from: "input", to: "work", stream: "OWN")"#;
    let good = run(&pipeline("Pinned", ASYNC, "OWN", "")).1.wall();
    for (cause, text, line) in [
        (Cause::PageableCopy, pipeline("Pageable", ASYNC, "OWN", ""), None),
        (Cause::SyncCopy, pipeline("Pinned", r#"Memcpy(from: "input", to: "work")"#, "OWN", ""), Some(2)),
        (Cause::DefaultStream, pipeline("Pinned", ASYNC, "default", ""), Some(3)),
        (Cause::ExplicitSync, pipeline("Pinned", ASYNC, "OWN", "DeviceSynchronize,"), Some(5)),
        (Cause::ImplicitSync, pipeline("Pinned", ASYNC, "OWN", r#"Free(buffer: "SCRATCH"),"#), Some(5)),
    ] {
        let explanation = Explanation::of(&run(&text).1);
        let top = &explanation.findings[0];
        assert_eq!(top.cause, cause);
        assert_near(explanation.wall - top.saving.unwrap(), good, 0.03);
        match line {
            Some(line) => assert!(top.origins.iter().all(|origin| origin.location.line().unwrap() % 4 == line % 4)),
            None => {
                assert!(remedy(&explanation, top).starts_with(r#"Declare "input" and "output" as Pinned. Then sync"#))
            }
        }
    }
}

#[test]
fn copies_that_were_staged_side_by_side_take_turns_once_pinned() {
    let [slow, fixed] = ["Pageable", "Pinned"].map(|host| {
        let upload = |stream| format!(r#"MemcpyAsync(from: "input", to: "work", stream: "{stream}")"#);
        let (first, second) = (upload("a"), upload("b"));
        run(&format!(
            r#"Scenario(streams: {{"a": NonBlocking, "b": NonBlocking}},
            buffers: {{"input": {host}("16 MiB"), "work": Device("16 MiB")}},
            steps: [Thread(name: "worker", steps: [{first}]), {second}, Join(thread: "worker"), DeviceSynchronize])"#
        ))
        .1
    });
    let explanation = Explanation::of(&slow);
    let finding = explanation.findings.iter().find(|finding| finding.cause == Cause::PageableCopy).unwrap();
    assert_near(explanation.wall - finding.saving.unwrap(), fixed.wall(), 0.05);
}

/// A worker whose pageable upload holds it up, with these steps on the main thread after its start.
fn with_worker(host: &str, then: &str) -> String {
    format!(
        r#"Scenario(name: "threads", streams: {{"a": NonBlocking, "b": NonBlocking}},
        buffers: {{"input": {host}("16 MiB"), "work": Device("16 MiB")}},
        steps: [
            HostWork(time: "300 us"),
            Thread(name: "worker", steps: [MemcpyAsync(from: "input", to: "work", stream: "a"), HostWork(time: "1 ms")]),
            {then}
        ])"#
    )
}

#[test]
fn a_prediction_follows_the_starts_and_joins_of_a_scenarios_threads() {
    let (join, launch) = (r#"Join(thread: "worker")"#, r#"Launch(kernel: Spin(time: "2 ms"), stream: "b")"#);
    for then in [
        format!(r#"HostWork(time: "500 us"), {join}, {launch}, DeviceSynchronize"#),
        format!(r#"HostWork(time: "1800 us"), {join}, {launch}, DeviceSynchronize"#),
        format!(r#"HostWork(time: "9 ms"), {join}, {launch}, DeviceSynchronize"#),
        format!(
            r#"{join}, Thread(name: "worker", steps: [{launch}, DeviceSynchronize]), HostWork(time: "1 ms"), {join}"#
        ),
        format!(r#"{join}, HostWork(time: "1 ms")"#),
        r#"HostWork(time: "1800 us")"#.to_owned(),
    ] {
        let [slow, fixed] = ["Pageable", "Pinned"].map(|host| run(&with_worker(host, &then)).1);
        let explanation = Explanation::of(&slow);
        assert_adds_up(&explanation);
        assert_near(explanation.replayed, explanation.wall, 0.005);
        let finding = explanation.findings.iter().find(|finding| finding.cause == Cause::PageableCopy).unwrap();
        assert_near(explanation.wall - finding.saving.unwrap(), fixed.wall(), 0.01);
        let is_on_path = explanation.critical_path.time_of(Cause::PageableCopy) > Nanos::ZERO;
        assert_eq!(is_on_path, fixed.wall() < slow.wall(), "{then}");
    }
}
