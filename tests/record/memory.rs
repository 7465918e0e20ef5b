//! Commands under a limit on memory, on a recording that is too large for it.

use std::fs;
use std::io::Read;
use std::process::{Command, Output};

use cuwhy::trace::{Kind, Trace};
use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::mock::{Bench, spans, stderr};

const LAUNCHES: usize = 300_000;
/// Enough to start, and too little to hold that many launches.
const DATA_LIMIT: &str = "ulimit -S -d 20000";

fn shell(bench: &Bench, limit: &str, arguments: &str) -> Command {
    let record = bench.command("");
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("{limit}; exec \"$0\" {arguments}")]).arg(record.get_program());
    shell.env_clear().envs(record.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // Each thread's stack counts against a limit.
    shell.env("RAYON_NUM_THREADS", "2").current_dir(bench.path(""));
    shell
}

fn run(bench: &Bench, limit: &str, arguments: &str) -> Output {
    shell(bench, limit, arguments).output().unwrap()
}

/// When two launches began, as `--from` and `--to` take them.
fn times_of(trace: &Trace, launches: [usize; 2]) -> [String; 2] {
    let (kernels, first) = (spans(trace, Kind::Kernel), trace.extent().unwrap().start);
    launches.map(|launch| format!("{}ns", (kernels[launch].time.start - first).0))
}

#[track_caller]
fn assert_refused(output: &Output) {
    let said = stderr(output);
    assert_eq!((output.status.code(), said.lines().count()), (Some(2), 1), "{said}");
    assert!(["out of memory", "--from", "--to"].iter().all(|words| said.contains(words)), "{said}");
}

#[test]
fn a_recording_that_is_too_large_is_kept_and_each_command_says_how_to_take_a_part() {
    let bench = Bench::new();
    let program = format!("sh -c 'ulimit -S -d unlimited; mock init launch={LAUNCHES} exit=7'");
    let output = run(&bench, DATA_LIMIT, &format!("record -- {program}"));
    assert!(output.status.code() == Some(7) && stderr(&output).contains("out of memory"), "{}", stderr(&output));
    let folder = stderr(&output).split(['`', ' ']).find(|word| word.contains("cuwhy-record-")).unwrap();
    bench.record(&format!("--from-captures {folder} -o big --json"));
    let trace = bench.open("big.cuwhy");
    assert_eq!(spans(&trace, Kind::Kernel).len(), LAUNCHES);

    fs::write(bench.path("old.csv"), "kept").unwrap();
    let commands = ["report big.cuwhy", "explain big.cuwhy", "export big.cuwhy -o old.csv", "diff big.cuwhy big.cuwhy"];
    commands.iter().for_each(|command| assert_refused(&run(&bench, DATA_LIMIT, command)));
    assert_eq!(fs::read(bench.path("old.csv")).unwrap(), b"kept");
    // Nothing is refused under this limit, as under a control group's.
    assert_refused(&run(&bench, "ulimit -m 35000", "explain big.cuwhy"));

    let [from, to] = times_of(&trace, [100_000, 102_000]);
    for command in &commands[..3] {
        let part = run(&bench, DATA_LIMIT, &format!("{command} --from {from} --to {to}"));
        assert!(part.status.success(), "{}", stderr(&part));
    }
}

#[test]
fn a_program_outlives_a_live_view_that_runs_out_with_its_output_and_signals() {
    let bench = Bench::new();
    let program = format!(
        "ulimit -S -d unlimited; trap 'seq 100000; exit 7' TERM; mock init launch={LAUNCHES}; \
         until grep -q 'out of memory' said; do sleep 0.1; done; kill $PPID; while sleep 0.1; do :; done"
    );
    fs::write(bench.path("program"), program).unwrap();
    let shell = shell(&bench, "ulimit -S -d 40000", "record --live -- sh program 2> said");
    let mut command = CommandBuilder::new(shell.get_program());
    command.args(shell.get_args());
    shell.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
    command.cwd(bench.path(""));
    let pty = native_pty_system().openpty(PtySize::default()).unwrap();
    let mut child = pty.slave.spawn_command(command).unwrap();
    drop(pty.slave);
    let mut shown = Vec::new();
    let _ = pty.master.try_clone_reader().unwrap().read_to_end(&mut shown);
    assert_eq!(child.wait().unwrap().exit_code(), 7);
    assert!(String::from_utf8_lossy(&shown).trim_end().ends_with("100000"));
    assert!(fs::read_to_string(bench.path("said")).unwrap().contains("--from-captures"));
}

#[test]
fn threads_that_cannot_start_are_a_lack_of_memory() {
    let bench = Bench::new();
    bench.trace_of("", "init launch=3");
    assert_refused(&run(&bench, &format!("{DATA_LIMIT}; export RAYON_NUM_THREADS=64"), "explain mock.cuwhy"));
}

#[test]
fn a_part_that_is_read_alone_is_the_same_as_one_cut_from_the_whole() {
    let bench = Bench::new();
    let [a, b] = times_of(&bench.trace_of("", "init launch=2000 second-gpu"), [500, 900]);
    fs::create_dir(bench.path("whole")).unwrap();
    fs::copy(bench.path("mock.cuwhy"), bench.path("whole/mock.cuwhy")).unwrap();
    let windows = [
        (format!("--from {a} --to {b}"), true),
        (format!("--to {a}"), true),
        (format!("--from {b} --to 1000s"), true),
        (format!("--from {b} --to {a}"), false),
        ("--from 1000s".to_owned(), false),
    ];
    for (window, holds_spans) in windows {
        let export = |input| run(&bench, "true", &format!("export {input} -o - --format csv {window}"));
        // A folder's files are read whole.
        let [alone, cut] = ["mock.cuwhy", "whole"].map(export);
        assert!(alone == cut && (alone.stdout.len() > 10_000) == holds_spans, "{window}");
    }
}
