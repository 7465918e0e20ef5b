//! Folders, standard input and `cuwhy export`.

use std::fs;
use std::process::{Command, Output};

use cuwhy::analysis::summary::Totals;
use cuwhy::trace::{DeviceId, Observer, Source};

use super::*;

fn cuwhy(folder: &Path, arguments: &[&str], stdin: &str) -> Output {
    let stdin = fs::File::open(folder.join(stdin)).unwrap();
    Command::new(env!("CARGO_BIN_EXE_cuwhy")).current_dir(folder).args(arguments).stdin(stdin).output().unwrap()
}

fn rank(rank: u32, base_time: i64) -> String {
    let header = format!(r#""distributedInfo":{{"rank":{rank}}},"baseTimeNanoseconds":{base_time},"#);
    document(&header, &[launch(&format!("k{rank}"), (9, 9), 1, 10, 20)])
}

fn read_folder(files: &[(&str, Vec<u8>)]) -> Result<Trace, format::ReadError> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    format::read(&[folder.path().to_owned()], ReadOptions::default(), &Observer::default())
}

#[test]
fn a_folder_opens_by_rank_on_one_clock_and_counts_no_capture_twice() {
    let (first, second) = (rank(0, 1_700_000_000_000_000_000), rank(1, 1_700_000_000_000_100_000));
    let trace = read_folder(&[
        ("a.json.gz", gzip(second.as_bytes())),
        ("a.json", second.into()),
        ("b.json", first.into()),
        ("c.json", Vec::new()),
        ("config.json", br#"{"rate":1}"#.into()),
        ("notes.txt", b"hello".into()),
    ])
    .unwrap();
    assert_eq!(of_kind(&trace, Kind::Kernel), [("k0", 10_000, 15_000), ("k1", 110_000, 115_000)]);
    assert_eq!(Vec::from_iter(trace.meta.processes.iter().map(|process| process.rank)), [Some(0), Some(1)]);
    assert!(matches!(&trace.meta.warnings[..], [warning] if warning.contains("c.json: it is empty")));
}

#[test]
fn files_with_no_common_clock_say_so_and_a_simulation_never_joins_a_capture() {
    let plain = |start| document("", &[launch("k", (9, 9), 1, start, start + 10)]).into_bytes();
    let trace = read_folder(&[("a.json", plain(10)), ("b.json", plain(5000))]).unwrap();
    assert_eq!(of_kind(&trace, Kind::Kernel), [("k", 10_000, 15_000); 2]);
    assert!(trace.meta.warnings[0].contains("no time of day"));
    let mixed = read_folder(&[("a.json", plain(10)), ("b.cuwhy", fs::read(data("v1.cuwhy")).unwrap())]);
    assert!(mixed.unwrap_err().to_string().contains("b.cuwhy: it is simulated"));
}

#[test]
fn export_writes_each_format_and_never_replaces_an_input() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, original) = (folder.path(), rank(0, 0));
    fs::write(folder.join("in.json"), &original).unwrap();
    std::os::unix::fs::symlink("in.json", folder.join("link.json")).unwrap();
    for (input, output) in [
        ("in.json", "in.json"),
        ("in.json", "link.json"),
        ("-", "in.json"),
        (".", "in.json"),
        ("in.json", "out.txt"),
        ("in.json", "-"),
    ] {
        assert_eq!(
            cuwhy(folder, &["export", input, "-o", output], "in.json").status.code(),
            Some(2),
            "{input} {output}"
        );
    }
    assert_eq!(fs::read_to_string(folder.join("in.json")).unwrap(), original);
    for (ending, start) in
        [("cuwhy", &b"\x89CUWHY"[..]), ("json", b"{"), ("json.gz", b"\x1f\x8b"), ("csv", b""), ("svg", b"<")]
    {
        let name = format!("out.{ending}");
        assert!(cuwhy(folder, &["export", "in.json", "-o", &name], "in.json").status.success());
        let file = fs::read(folder.join(name)).unwrap();
        assert!(file.starts_with(start) && file.len() > 50, "{ending}");
    }
    let piped = cuwhy(folder, &["export", "-", "-o", "-", "--format", "json"], "out.cuwhy");
    assert_eq!(piped.stdout, fs::read(folder.join("out.json")).unwrap());
    let simulated =
        cuwhy(folder, &["export", "pipeline", "--backend", "sim", "-o", "-", "--format", "json"], "in.json");
    assert_eq!(read(simulated.stdout).meta.source, Source::Simulated);
}

#[test]
fn a_zstd_file_is_not_taken_for_a_scenario_though_it_starts_with_a_bracket() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("packed"), zstd::encode_all(rank(0, 0).as_bytes(), 1).unwrap()).unwrap();
    let output = cuwhy(folder.path(), &["report", "packed", "--json"], "packed");
    assert!(String::from_utf8_lossy(&output.stdout).contains("kernel_ns"), "{output:?}");
}

#[test]
fn a_log_file_does_not_replace_a_trace_in_a_folder_that_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let (file, text) = (folder.path().join("rank0.json"), r#"[{"ph":"X","name":"a","ts":1,"dur":1}]"#);
    std::fs::write(&file, text).unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_cuwhy"));
    let output = command.arg("report").arg(folder.path()).arg("--log-file").arg(&file).output().unwrap();
    assert_eq!((output.status.code(), &*std::fs::read_to_string(file).unwrap()), (Some(2), text));
}

#[test]
fn recorded_ranks_share_a_gpu_where_their_visible_devices_name_the_same_one() {
    let recording = |number: u32, visible: Option<&str>| {
        let mut trace = read(rank(number, 1_700_000_000_000_000_000));
        trace.meta.source = Source::Measured;
        trace.meta.settings.extend(visible.map(|list| ("CUDA_VISIBLE_DEVICES".to_owned(), list.to_owned())));
        trace.meta.processes[0].host = Some("node".to_owned());
        trace.meta.processes[0].devices.entry(DeviceId(0)).or_default();
        written(format::native::write, &trace)
    };
    for (first, second, gpus) in [
        (None, None, 1),
        (Some("2,3"), Some("2"), 1),
        (Some("2"), Some("3"), 2),
        (None, Some("1"), 2),
        (Some("0"), Some("0"), 2),
    ] {
        let trace = read_folder(&[("a", recording(0, first)), ("b", recording(1, second))]).unwrap();
        let totals = Totals::of(&trace);
        assert_eq!((totals.devices, totals.streams), (gpus, 2), "{first:?} {second:?}");
    }
}

#[test]
fn json_holds_nothing_that_a_terminal_would_obey_and_still_gives_each_name_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, name) = (folder.path(), "a\u{9b}2J\u{7f}\u{202e}\u{200f}\u{2066}é");
    let events =
        [event("cpu_op", name, (9, 9), 1, 2, &format!(r#""{name}":"{name}""#)), launch(name, (9, 9), 1, 10, 20)];
    let mut trace = read(document("", &events));
    trace.meta.warnings.push(name.to_owned());
    fs::write(folder.join("in"), written(format::native::write, &trace)).unwrap();
    for arguments in ["report in --json", "explain in --json", "diff in in --json", "export in -o - --format json"]
        .map(|it| it.split(' '))
    {
        let text = String::from_utf8(cuwhy(folder, &Vec::from_iter(arguments), "in").stdout).unwrap();
        assert!(!text.contains(['\u{9b}', '\u{7f}', '\u{202e}', '\u{200f}', '\u{2066}']), "{text}");
        assert!(serde_json::from_str::<serde_json::Value>(&text).unwrap().to_string().contains(name), "{text}");
    }
}

#[test]
fn a_folder_warns_of_a_capture_that_it_cannot_read_unless_it_is_there_in_another_format() {
    let (trace, unread) = (rank(0, 0).into_bytes(), b"\x0a\x01\x00".to_vec());
    let beside = read_folder(&[("host.trace.json", trace.clone()), ("host.xplane.pb", unread.clone())]).unwrap();
    assert!(beside.meta.warnings.is_empty());
    let other = read_folder(&[("rank0.json", trace), ("rank1.pftrace", unread.clone())]).unwrap();
    assert!(matches!(&other.meta.warnings[..], [warning] if warning.contains("rank1.pftrace: it is a Perfetto")));
    assert!(read_folder(&[("host.xplane.pb", unread)]).unwrap_err().to_string().contains("XPlane"));
}

#[test]
fn a_scenario_or_a_trace_comes_through_any_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios/one-stream.ron");
    let commented = format!("/* {} */\n{}", "word ".repeat(2000), fs::read_to_string(scenario).unwrap());
    fs::write(folder.path().join("x.ron"), commented).unwrap();
    fs::copy(data("train.json.gz"), folder.path().join("trace")).unwrap();
    let output = |script: &str| {
        let mut shell = Command::new("bash");
        let output = shell.current_dir(&folder).args(["-c", script, env!("CARGO_BIN_EXE_cuwhy")]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let wall =
        |script| serde_json::from_str::<serde_json::Value>(&output(script)).unwrap()["wall_ns"].as_i64().unwrap();
    let from_file = wall("$0 report x.ron --backend sim --json");
    assert_eq!(wall("cat x.ron | $0 report - --backend sim --json"), from_file);
    assert_eq!(wall("mkfifo named; cat x.ron > named & $0 report named --backend sim --json"), from_file);
    assert_eq!(wall("$0 report <(cat trace) --json"), wall("$0 report trace --json"));
    output("$0 diff <(cat x.ron) x.ron --backend sim --fail-if-slower 1%");
    output("$0 check <(cat x.ron)");
}
