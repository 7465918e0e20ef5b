//! `cuwhy diff` as a process.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

const CAPTURES: &str = "tests/data/pipeline_good.sqlite tests/data/pipeline_free.sqlite";

pub struct Ended {
    pub status: i32,
    pub out: String,
    pub errors: String,
}

impl Ended {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// With no device in sight, so that `auto` simulates on any machine.
fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuwhy"));
    command.args(shlex::split(line).unwrap()).current_dir(env!("CARGO_MANIFEST_DIR")).env("CUDA_VISIBLE_DEVICES", "");
    command
}

pub fn cuwhy(line: &str) -> Ended {
    let output = command(line).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ended { status: output.status.code().unwrap(), out, errors }
}

#[test]
fn a_free_in_a_real_pipeline_fails_the_gate_and_is_named() {
    let line = format!("diff {CAPTURES} --range pass --fail-if-slower 5%");
    let [text, markdown, json] = ["", "--markdown", "--json"].map(|flag| cuwhy(&format!("{line} {flag}")));
    assert_eq!([text.status, markdown.status, json.status], [1; 3]);
    insta::assert_snapshot!("text", text.out);
    insta::assert_snapshot!("markdown", markdown.out);
    let json = json.json();
    assert!((2.08..2.12).contains(&json["ratio"].as_f64().unwrap()));
    assert_eq!([&json["gate"]["result"], &json["verdict"], &json["sample"]], ["failed", "slower", "range"]);
    assert_eq!([&json["rows"][0]["name"], &json["rows"][0]["verdict"]], ["cudaFree", "added"]);
    assert_eq!(json["rows"][0]["a_count"].to_string(), "0.0");
}

#[test]
fn the_gates_exit_codes() {
    let good = "tests/data/pipeline_good.sqlite";
    for (arguments, status) in [
        (&*format!("{good} {good}"), 0),
        (&*format!("{good} {good} --range warm-up"), 0),
        (&*format!("tests/data/pipeline_free.sqlite --vs {good}"), 0),
        (&*format!("{CAPTURES} --range warm-up"), 3),
        (&*format!("{good} pipeline --backend sim"), 3),
        ("pipeline pipeline-free --backend sim --to 2ms", 3),
        ("pipeline pipeline", 3),
        ("pipeline pipeline-free", 3),
        ("pipeline pipeline --backend sim", 0),
        ("pipeline pipeline --backend sim --set-b kernel=410us", 0),
        ("pipeline pipeline --backend sim --set-b kernel=440us", 1),
    ] {
        assert_eq!(cuwhy(&format!("diff {arguments} --fail-if-slower 5%")).status, status, "{arguments}");
    }
    assert_eq!(cuwhy("diff pipeline pipeline-free").status, 0);
}

#[test]
fn the_ci_recipe_catches_time_between_steps() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, gap: u32| {
        let step = |step: u32| {
            let ts = step * (1000 + gap);
            json!({"ph": "X", "cat": "user_annotation", "name": "step", "pid": 1, "tid": 1, "ts": ts, "dur": 1000})
        };
        let path = folder.path().join(name);
        std::fs::write(&path, json!({"traceEvents": Vec::from_iter((0..10).map(step))}).to_string()).unwrap();
        format!("'{}'", path.display())
    };
    let base = [10, 11, 12].map(|gap| write(&format!("base-{gap}.json"), gap)).join(" ");
    let change = [1300, 1301, 1302].map(|gap| write(&format!("change-{gap}.json"), gap)).join(" ");
    let ended = cuwhy(&format!("diff {base} --vs {change} --range step --fail-if-slower 5% --json"));
    let json = ended.json();
    assert_eq!((ended.status, json["ratio"].as_f64()), (1, Some(1.0)));
    assert_eq!([&json["job"]["period"]["a_ns"], &json["job"]["period"]["b_ns"]], [1_011_000, 2_301_000]);
    assert!(json["headline"].as_str().unwrap().contains("between the steps is 11.7 ms against 99.0 µs"), "{json}");
}

#[test]
fn an_exported_baseline_keeps_its_passes() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["baseline.cuwhy", "baseline.json"] {
        let baseline = folder.path().join(name).display().to_string();
        assert_eq!(cuwhy(&format!("export pipeline --backend sim --repeat 5 -o '{baseline}'")).status, 0);
        let ended = cuwhy(&format!("diff '{baseline}' pipeline --backend sim --fail-if-slower 0% --json"));
        assert_eq!((ended.status, ended.json()["a"]["samples"].as_u64()), (0, Some(5)), "{name}");
    }
}

#[test]
fn a_closed_pipe_leaves_a_failed_gate_failed() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = command(&format!("diff {CAPTURES} --fail-if-slower 5%"));
    let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(1), Vec::new()));
}

#[test]
fn bad_usage_says_what_to_do() {
    for (arguments, words) in [
        ("pipeline", "two inputs"),
        ("a.json b.json c.json", "--vs"),
        ("pipeline pipeline --vs pipeline", "--runs"),
        ("pipeline missing.json", "missing.json"),
        ("pipeline pipeline --set streams=1,2", "1,2"),
        ("pipeline pipeline --fail-if-slower 0.05", "such as 5%"),
        ("pipeline pipeline --fail-if-slower -5%", "0 or more"),
        ("pipeline pipeline --explore", "needs a terminal"),
        (&format!("{CAPTURES} --set-b streams=2"), "needs a scenario"),
        (&format!("{CAPTURES} --range psas"), "psas"),
    ] {
        let ended = cuwhy(&format!("diff {arguments}"));
        assert!(ended.status == 2 && ended.errors.contains(words), "{arguments}: {}", ended.errors);
    }
}
