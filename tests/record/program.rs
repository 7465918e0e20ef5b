//! The program runs as it would alone, and the user learns why nothing was recorded.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use cuwhy::trace::Kind;
use portable_pty::{CommandBuilder, PtySize};

use crate::mock::{BUILT, Bench, spans, stderr};

/// Returns once the program has printed a line.
fn start(command: &mut Command) -> Child {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = piped.process_group(0).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

#[test]
fn input_output_and_exit_status_pass_through() {
    let bench = Bench::new();
    let mut command = bench.command("-- sh -c 'cat; mock init launch=3 exit=7'");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"as \xff typed").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"as \xff typed"[..]));
    assert!(stderr(&output).contains("saxpy") && stderr(&output).contains("saved sh.cuwhy"), "{}", stderr(&output));
    assert_eq!(fs::read_dir(bench.path("tmp")).unwrap().count(), 0);
}

#[test]
fn saving_is_said_first_and_no_end_of_the_summary_changes_the_status() {
    for (signal, to_summary) in [("KILL", true), ("ABRT", true), ("TERM", false)] {
        let bench = Bench::new();
        let mut command = bench.command("--print-api-trace -- mock init launch=20000 exit=7");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        // The summary has begun with its first line, and can't end while the rest is unread.
        let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(said.next().unwrap().starts_with("cuwhy: saved mock.cuwhy"));
        said.next();
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        let summary = children.split_whitespace().last().unwrap().to_owned();
        send(signal, &if to_summary { summary } else { child.id().to_string() });
        assert!(said.last().unwrap().ends_with("the recording is whole"), "{signal}");
        assert_eq!(child.wait().unwrap().code(), Some(7), "{signal}");
        assert_eq!(spans(&bench.open("mock.cuwhy"), Kind::Kernel).len(), 20_000);
    }
}

#[test]
fn an_abort_while_saving_keeps_the_status_and_the_captures() {
    for (status, expected) in [(7, 7), (0, 2)] {
        let bench = Bench::new();
        assert!(Command::new("mkfifo").arg(bench.path("pipe.csv")).status().unwrap().success());
        let mut command = bench.command(&format!("--force -o pipe.csv -- mock init launch=20000 exit={status}"));
        let child = command.stderr(Stdio::piped()).spawn().unwrap();
        // Saving has begun once the pipe opens, and can't end while it is unread.
        let _unread = fs::File::open(bench.path("pipe.csv")).unwrap();
        send("ABRT", &child.id().to_string());
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(expected));
        let folder = stderr(&output).split(['`', ' ']).find(|word| word.contains("cuwhy-record-")).unwrap();
        bench.record(&format!("--from-captures {folder} -o again"));
        assert_eq!(spans(&bench.open("again.cuwhy"), Kind::Kernel).len(), 20_000);
    }
}

#[test]
fn a_report_that_cannot_be_written_leaves_the_status_and_any_format_gets_a_summary() {
    let bench = Bench::new();
    let output = bench.record("--log-file mock.cuwhy/report -- mock init launch=1");
    assert!(output.status.success() && stderr(&output).contains("error:"), "{}", stderr(&output));
    let output = bench.record("-o picture.svg -- mock init launch=1");
    assert!(stderr(&output).contains("saxpy") && !stderr(&output).contains("error"), "{}", stderr(&output));
    assert_eq!(fs::read_dir(bench.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_signal_that_ends_the_program_ends_cuwhy() {
    assert_eq!(Bench::new().record("-- mock init kill=15").status.signal(), Some(15));
}

#[test]
fn a_signal_reaches_the_program_once_whether_sent_to_cuwhy_or_to_its_group() {
    for group in ["", "-"] {
        let bench = Bench::new();
        let mut child = start(&mut bench.command("-- mock init launch=2 count=10 say await sleep=300 exit-with-count"));
        send("USR1", &format!("{group}{}", child.id()));
        assert_eq!(child.wait().unwrap().code(), Some(1));
        assert_eq!(spans(&bench.open("mock.cuwhy"), Kind::Kernel).len(), 2);
    }
}

#[test]
fn the_temporary_folder_is_private() {
    let bench = Bench::new();
    let mut child = start(&mut bench.command("-- mock say read"));
    let folder = fs::read_dir(bench.path("tmp")).unwrap().next().unwrap().unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    child.wait().unwrap();
}

#[test]
fn each_reason_for_an_empty_recording_has_its_message() {
    let cleared = format!("env -i {}/mock init sleep=700", BUILT.display());
    let cases = [
        ("-- mock", "never used CUDA"),
        ("-- mock nvtx push=a pop", "never used CUDA"),
        ("-- mock init", "did nothing with it"),
        ("-- env CUWHY_CUPTI=tmp mock init launch=1", "no CUPTI 12 or 13 was found"),
        ("-- env MOCK_SUBSCRIBE_STATUS=39 mock init launch=1", "another profiler in the program holds CUPTI"),
        ("-- env MOCK_SUBSCRIBE_STATUS=15 mock init launch=1", "CUPTI_ERROR_NOT_INITIALIZED"),
        ("--profile-from-start off -- mock init launch=1", "cudaProfilerStart"),
        ("--delay 100 -- mock init launch=1", "--delay"),
        (&cleared, "could not attach to mock"),
    ];
    for (arguments, message) in cases {
        let bench = Bench::new();
        let output = bench.record(&format!("{arguments} exit=4"));
        assert!(stderr(&output).contains(message), "{arguments}: {}", stderr(&output));
        assert_eq!(output.status.code(), Some(4), "{arguments}");
        assert_eq!(fs::read_dir(bench.path("")).unwrap().count(), 1, "{arguments}");
    }
}

#[test]
fn what_cannot_work_is_refused_before_the_program_runs() {
    let bench = Bench::new();
    fs::write(bench.path("old.cuwhy"), "kept").unwrap();
    let cases = [
        (bench.record("-o old.cuwhy -- mock say=ran"), "--force"),
        (bench.record("-o old.cuwhy/inner -- mock say=ran"), "can't save in"),
        (bench.record("-o %z -- mock say=ran"), "%q{VARIABLE}"),
        (bench.record("--live -- mock say=ran"), "needs a terminal"),
        (bench.record("-- no-such-program"), "can't run"),
        (
            bench.command("-- mock say=ran").env("CUDA_INJECTION64_PATH", "/tool.so").output().unwrap(),
            "another profiler",
        ),
    ];
    for (output, message) in cases {
        assert!(stderr(&output).contains(message), "{}", stderr(&output));
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    }
    assert_eq!(fs::read(bench.path("old.cuwhy")).unwrap(), b"kept");
}

#[test]
fn a_limit_on_file_size_stops_the_recording_and_not_the_program() {
    let output = Bench::new().record("-- sh -c 'ulimit -f 64; mock init launch=20000 exit=6'");
    assert_eq!(output.status.code(), Some(6));
}

/// A recording on a terminal of its own.
struct Live {
    child: Box<dyn portable_pty::Child + Send + Sync>,
    keys: Box<dyn Write + Send>,
    output: Box<dyn Read + Send>,
    screen: vt100::Parser,
}

impl Live {
    fn start(bench: &Bench, program: &str) -> Self {
        let command = bench.command(&format!("--live -- {program}"));
        let mut on_terminal = CommandBuilder::new(command.get_program());
        on_terminal.args(command.get_args());
        on_terminal.cwd(bench.path(""));
        command.get_envs().for_each(|(name, value)| on_terminal.env(name, value.unwrap()));
        let terminal = portable_pty::native_pty_system().openpty(PtySize::default()).unwrap();
        Self {
            child: terminal.slave.spawn_command(on_terminal).unwrap(),
            keys: terminal.master.take_writer().unwrap(),
            output: terminal.master.try_clone_reader().unwrap(),
            screen: vt100::Parser::default(),
        }
    }

    fn wait_for(&mut self, text: &str) {
        while !self.screen.screen().contents().contains(text) {
            let mut byte = [0];
            let read = self.output.read_exact(&mut byte);
            assert!(read.is_ok(), "no {text:?} in {}", self.screen.screen().contents());
            self.screen.process(&byte);
        }
    }
}

#[test]
fn live_shows_spans_while_the_program_runs_and_quitting_loses_nothing() {
    let bench = Bench::new();
    let program =
        "mock nvtx init count=10 say=before push=zebra launch=3 sleep=400 launch=1 pop await say=after exit=3";
    let mut live = Live::start(&bench, program);
    live.wait_for("zebra");
    live.keys.write_all(b"q").unwrap();
    live.wait_for("before\ncuwhy: still recording");
    send("USR1", &live.child.process_id().unwrap().to_string());
    live.wait_for("after");
    live.wait_for("saved mock.cuwhy");
    assert_eq!(live.child.wait().unwrap().exit_code(), 3);
}

#[test]
fn live_says_that_nothing_was_recorded_in_the_explorer_and_after_it() {
    let bench = Bench::new();
    let mut live = Live::start(&bench, "mock say=done");
    live.wait_for("Esc closes");
    live.wait_for("nothing was recorded");
    live.keys.write_all(b"\x03").unwrap();
    live.wait_for("done\ncuwhy: nothing was recorded");
    assert_eq!(live.child.wait().unwrap().exit_code(), 0, "the status is the program's, as without --live");
}

#[test]
fn live_keeps_the_status_and_the_recording_when_the_terminal_goes_away() {
    let bench = Bench::new();
    let mut live = Live::start(&bench, "mock nvtx init count=1 push=zebra launch=3 pop await say=bye launch=2 exit=3");
    live.wait_for("zebra");
    let Live { mut child, keys, output, .. } = live;
    drop((keys, output));
    assert_eq!(child.wait().unwrap().exit_code(), 3);
    assert_eq!(spans(&bench.open("mock.cuwhy"), Kind::Kernel).len(), 5);
}

#[test]
fn live_shows_the_saved_recording_once_the_program_has_ended() {
    let bench = Bench::new();
    let mut live = Live::start(&bench, "mock nvtx init push=zebra launch=3 pop");
    live.wait_for("zebra");
    live.keys.write_all(b"q").unwrap();
    live.wait_for("saved mock.cuwhy");
    assert_eq!(live.child.wait().unwrap().exit_code(), 0);
}

fn send(signal: &str, target: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {target}")]).status().unwrap().success());
}
