use crate::cuwhy;

const DECLARATIONS: &str = r#"Scenario(
    params: {"size": "1 MiB"},
    streams: {"compute": Blocking, "side": NonBlocking},
    buffers: {"input": Pinned("{size}"), "plain": Pageable("1 MiB"), "work": Device("1 MiB")},
    steps: [
        "#;

/// The steps go on line 6.
const CASES: &[(&str, &str)] = &[
    (r#"HostWork(time: "1 ms") DeviceSynchronize"#, "Expected comma"),
    (r#"MemcpyAsinc(from: "input", to: "work")"#, "the nearest known one is `MemcpyAsync`"),
    (r#"Memcpy(form: "input", to: "work")"#, "the nearest known one is `from`"),
    (r#"Memcpy(from: "input")"#, "missing field named `to`"),
    (r#"Memcpy(from: "inptu", to: "work")"#, "the nearest known one is `input`"),
    (r#"StreamSynchronize(stream: "comptue")"#, "the nearest known one is `compute`"),
    (r#"HostWork(time: "{szie}")"#, "the nearest known one is `size`"),
    (r#"HostWork(time: "5 parsecs")"#, "its unit must be one of ns, us, ms, s, min"),
    (r#"HostWork(time: 5)"#, "its unit must be one of"),
    (r#"HostWork(time: "2 h")"#, "its unit must be one of"),
    (r#"HostWork(time: "61 min")"#, "at most an hour"),
    (r#"Memcpy(from: "input", to: "work", size: "2 MiB")"#, "1 MiB past the end of \"input\""),
    (r#"Memcpy(from: "input", to: "work + 4 B")"#, "4 B past the end of \"work\""),
    (
        r#"Memcpy2D(from: "input", to: "work", width: "1 KiB", height: 1024, to_pitch: "2 KiB")"#,
        "past the end of \"work\"",
    ),
    (r#"Memcpy(from: "work", to: "work + 1 KiB", size: "2 KiB")"#, "overlaps the source"),
    (r#"Free(buffer: "work"), Memset(buffer: "work")"#, "used after it was freed on line 6"),
    (r#"Repeat(count: 2, steps: [Free(buffer: "work")])"#, "used after it was freed"),
    (r#"Memcpy2D(from: "work", to: "work + 4 B", width: "1 KiB", height: 4)"#, "overlaps the source"),
    (r#"Memset(buffer: "work", stream: "side")"#, "`MemsetAsync` has"),
    ("HostWork(time: \"1 ms\")\n\n DeviceSynchronize", "is one missing?"),
    (r#"Thread(name: "t", steps: []), Capture(graph: "g", stream: "side", steps: [])"#, "before other threads start"),
    (r#"Free(buffer: "input")"#, "takes `FreeHost`"),
    (r#"Malloc(buffer: "work", size: "1 B")"#, "already exists, from line 4"),
    (r#"Malloc(buffer: "huge", size: "100 GiB")"#, "GPU 0 needs 100 GiB"),
    (r#"Memset(buffer: "plain")"#, "can't set pageable memory"),
    (r#"HostRead(buffer: "work", value: 0)"#, "can't reach device memory"),
    (r#"Launch(kernel: Spin(time: "1 us", threads: 2048))"#, "from 1 to 1024"),
    (r#"Launch(kernel: Spin(time: "1 us", threads: (64, 64)))"#, "at most 1024 threads"),
    (r#"Launch(kernel: Spin(time: "1 us", blocks: 0))"#, "`blocks` is 0"),
    (r#"Launch(kernel: Spin(time: "1 min", blocks: (2000000000, 65535)))"#, "over a year"),
    (r#"Launch(kernel: Custom(file: "absent.cu", name: "k"))"#, "No such file"),
    (r#"Repeat(count: 100000, steps: [Repeat(count: 100000, steps: [])])"#, "at most 20000000 steps"),
    (r#"Thread(name: "t", steps: [Memset(buffer: "work")]), Free(buffer: "work")"#, "`Join` it first"),
    (r#"Capture(graph: "g", stream: "side", steps: [DeviceSynchronize])"#, "only work that never blocks"),
    (r#"Capture(graph: "g", stream: "default", steps: [])"#, "legacy stream can't be captured"),
    (
        r#"Capture(graph: "g", stream: "side", steps: [MemsetAsync(buffer: "work", stream: "side")]), Free(buffer: "work"), GraphLaunch(graph: "g")"#,
        "used after it was freed",
    ),
    (r#"Named("wait", DeviceSynchronize)], expect: [Blocks("wiat")"#, "the nearest known one is `wait`"),
    (r#"Named("wait", DeviceSynchronize)], expect: [Zero("wait")"#, "needs a `HostRead`"),
];

fn refusal(text: impl AsRef<[u8]>, flags: &[&str]) -> String {
    let output = cuwhy("report", text, &[&["--backend", "sim"], flags].concat());
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{said}");
    said
}

#[test]
fn each_fault_is_shown_with_its_file_line_and_snippet() {
    for (steps, problem) in CASES {
        let said = refusal(format!("{DECLARATIONS}{steps}\n    ],\n)\n"), &[]);
        assert!(said.contains(problem) && said.contains("test.ron:6:") && said.contains('^'), "{steps}\n{said}");
    }
}

#[test]
fn an_unknown_parameter_is_refused() {
    let said = refusal(format!("{DECLARATIONS}])"), &["--set", "sise=2 MiB"]);
    assert!(said.contains("the nearest known one is `size`"), "{said}");
}

#[test]
fn what_is_not_a_scenario_is_refused_without_reaching_the_terminal() {
    let deep = format!("{DECLARATIONS}{}", "Repeat(count: 1, steps: [".repeat(10_000));
    let escapes = format!("{DECLARATIONS}StreamSynchronize(stream: \"\x1b[2J\u{202e}é\")])");
    for text in [&b""[..], b"\xff\xfe\0", deep.as_bytes(), escapes.as_bytes()] {
        let said = refusal(text, &[]);
        assert!(said.contains("test.ron") && !said.contains(['\x1b', '\u{202e}']) && said.len() < 2000, "{said}");
    }
}

#[test]
fn damaged_scenarios_never_panic() {
    use cuwhy::internals::model::{Profile, simulate};
    use cuwhy::internals::scenario::{Plan, SourceFile, gallery, hazards};
    let mut random = fastrand::Rng::with_seed(1);
    let mut survivors = 0;
    for entry in gallery::ENTRIES.iter().cycle().take(2000) {
        let mut text: Vec<char> = entry.source().text().chars().collect();
        let at = random.usize(text.len() / 3..text.len());
        match random.u8(..3) {
            0 => drop(text.remove(at)),
            1 => text[at] = random.choice("019{}()\",+é\n".chars().collect::<Vec<_>>()).unwrap(),
            _ => drop(text.drain(at..text.len().min(at + random.usize(..80)))),
        }
        if let Ok(plan) = Plan::new(SourceFile::new("damaged.ron", &String::from_iter(text)), &[]) {
            let program = plan.lower(Profile::h100()).unwrap();
            hazards(&plan, &program, false);
            assert!(simulate(&program, Profile::h100()).end() < cuwhy::trace::Nanos::MAX, "{}", plan.source.text());
            survivors += 1;
        }
    }
    assert!(survivors > 200);
}
