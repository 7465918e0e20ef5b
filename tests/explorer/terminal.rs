//! The terminal is given back however the explorer ends, and is left alone while nothing happens.

use std::hint::black_box;
use std::io::{Read, Write};
use std::time::Duration;

use cuwhy::trace::Observer;
use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::experiment::scenario_file;
use crate::pty::{Pty, cuwhy};

fn opened(command: CommandBuilder) -> Pty {
    let mut pty = Pty::start(command, 80, 24);
    pty.wait_for("q quit").wait_until(|pty| !pty.emulator.screen().contents().contains("Working out"));
    assert!(!pty.is_restored());
    pty
}

#[test]
fn keys_and_signals_end_it_with_the_terminal_restored() {
    for (how, code) in [("q", 0), ("\x03", 0), ("TERM", 143), ("INT", 130), ("HUP", 129)] {
        let mut pty = opened(cuwhy(&["pipeline"]));
        let ended = if code == 0 { pty.send(how) } else { pty.signal(how) }.exit_code();
        assert!(ended == code && pty.is_restored(), "{how:?} gave {ended}");
    }
}

#[test]
fn running_out_of_memory_ends_it_with_advice_and_the_terminal_restored() {
    let mut command = CommandBuilder::new("bash");
    command.env("TERM", "xterm-256color");
    command.env("RAYON_NUM_THREADS", "2");
    let file = tempfile::NamedTempFile::with_suffix(".ron").unwrap();
    let steps = r#"[Repeat(count: 1000000, steps: [Launch(kernel: Spin(time: "1 us"))])]"#;
    std::fs::write(&file, format!(r#"Scenario(name: "long", steps: {steps})"#)).unwrap();
    command.args(["-c", r#"ulimit -d 100000; exec "$0" "$1" --backend sim"#, env!("CARGO_BIN_EXE_cuwhy")]);
    command.arg(file.path());
    let mut pty = Pty::start(command, 200, 24);
    assert!(pty.exit_code() == 2 && pty.is_restored());
    assert!(pty.bytes.windows(8).any(|bytes| bytes == b"\x1b[?1049h"), "the explorer had opened");
    assert!(pty.emulator.screen().contents().starts_with("error: out of memory"));
}

fn overflow_the_stack(depth: u64) -> u64 {
    let frame = black_box([depth; 64]);
    if black_box(true) { overflow_the_stack(depth + 1) + frame[0] } else { 0 }
}

#[test]
#[ignore = "the child process of a_crash_leaves_the_terminal_restored"]
fn crashing_source() {
    let Ok(fault) = std::env::var("CUWHY_TEST_FAULT") else { return };
    let source = move |_: Observer| {
        while !crossterm::terminal::is_raw_mode_enabled().unwrap() {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::thread::sleep(Duration::from_millis(100));
        match &*fault {
            "memory" => drop(black_box(Vec::<u8>::with_capacity(1 << 60))),
            "stack" => drop(black_box(overflow_the_stack(0))),
            _ => {}
        }
        panic!("a planted fault");
    };
    cuwhy::internals::tui::live("doomed".into(), source, crossbeam_channel::never()).unwrap();
}

#[test]
fn a_crash_leaves_the_terminal_restored() {
    let folder = tempfile::tempdir().unwrap();
    for (fault, said) in [("panic", "a planted fault"), ("memory", "out of memory"), ("stack", "overflowed its stack")]
    {
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--nocapture", "crashing_source"]);
        command.env("CUWHY_TEST_FAULT", fault);
        command.env("RUST_BACKTRACE", "0");
        // A core file would go here.
        command.cwd(folder.path());
        let mut pty = Pty::start(command, 120, 50);
        assert_ne!(pty.exit_code(), 0);
        let screen = pty.emulator.screen().contents();
        assert!(pty.is_restored() && screen.contains(said), "{fault}:\n{screen}");
    }
}

#[test]
fn a_dropped_connection_ends_it_quietly() {
    // The kernel sends SIGHUP to the session's leader alone, and this shell doesn't pass it on.
    let as_leader = r#"exec "$@""#;
    let with_no_signal = r#"trap : HUP; "$@""#;
    for (script, last_keys) in [(as_leader, ""), (with_no_signal, ""), (with_no_signal, "wwss\x1b[")] {
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = cuwhy(&["pipeline"]);
        command.get_argv_mut().splice(..0, ["sh", "-c", script, "sh"].map(Into::into));
        let mut child = pair.slave.spawn_command(command).unwrap();
        let (mut reader, mut seen) = (pair.master.try_clone_reader().unwrap(), Vec::new());
        while !String::from_utf8_lossy(&seen).contains("passed") {
            let mut chunk = [0; 1 << 14];
            let length = reader.read(&mut chunk).unwrap();
            seen.extend(&chunk[..length]);
        }
        pair.master.take_writer().unwrap().write_all(last_keys.as_bytes()).unwrap();
        drop((reader, pair));
        let status = (0..3000).find_map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            child.try_wait().unwrap()
        });
        assert_eq!(status.map(|status| status.exit_code()), Some(129), "{script}, after {last_keys:?}");
    }
}

#[test]
fn it_suspends_resumes_and_resizes() {
    let mut pty = opened(cuwhy(&["pipeline"]));
    let state = format!("/proc/{}/stat", pty.child.process_id().unwrap());
    pty.send("\x1a").wait_until(|pty| pty.is_restored() && std::fs::read_to_string(&state).unwrap().contains(") T "));
    pty.signal("CONT")
        .wait_for("q quit")
        .resize(160, 40)
        .wait_until(|pty| pty.emulator.screen().contents_between(39, 0, 39, 160).contains("q quit"));
    assert!(pty.send("q").exit_code() == 0 && pty.is_restored());
}

#[test]
fn the_first_key_after_a_resize_is_heard() {
    let mut pty = opened(cuwhy(&["pipeline"]));
    for rows in 30..35 {
        let has_footer =
            |pty: &Pty| pty.emulator.screen().contents_between(rows - 1, 0, rows - 1, 160).contains("quit");
        pty.resize(160, rows).wait_until(has_footer);
        pty.send("?").wait_for("Esc close").send("?").wait_for("q quit");
    }
}

#[test]
fn an_editor_gets_the_terminal_and_its_save_reruns() {
    let (_folder, file) = scenario_file();
    let mut command = cuwhy(&[file.to_str().unwrap()]);
    command.env("EDITOR", r#"sh -c 'echo "editing $1"; read time; sed -i "s/1 ms/$time/" "$2"' editor"#);
    let mut pty = opened(command);
    assert!(pty.wait_for("spin  1.00 ms").send("be").wait_for("editing +7").is_restored());
    pty.send("4 ms\n").wait_for("spin  4.00 ms");
}

#[test]
fn a_path_from_a_trace_reaches_the_editor_as_one_argument_and_no_option() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "-c x; $(y).py");
    std::fs::write(folder.path().join(name), crate::program::SOURCE).unwrap();
    let file = std::fs::File::create(folder.path().join("run.cuwhy")).unwrap();
    cuwhy::format::native::write(&crate::program::program(name.as_ref()), &mut &file).unwrap();
    let mut command = cuwhy(&["run.cuwhy"]);
    command.cwd(folder.path());
    command.env("EDITOR", r#"sh -c 'echo "$# words: $1 <${2%%[!/]*}|${2##*/}>"; read _; echo edited >>"$2"' editor"#);
    let mut pty = Pty::start(command, 100, 40);
    pty.wait_for("Source").send("8").wait_for("model(images)").send("e").wait_for("2 words: +3 </|-c x; $(y).py>");
    pty.send("\n").wait_for("8  edited");
}

#[test]
fn it_writes_nothing_while_idle() {
    let mut pty = opened(cuwhy(&["pipeline"]));
    pty.wait_for("passed");
    // A frame or two may still be on the way.
    assert!((0..5).any(|_| !pty.read(Duration::from_millis(500))));
}

#[test]
fn no_color_keeps_reverse_video_and_sends_no_colour() {
    let mut command = cuwhy(&["upload-then-compute"]);
    command.env("NO_COLOR", "1");
    let mut pty = opened(command);
    let screen = pty.wait_for("host work").emulator.screen();
    let cells: Vec<_> = (0..24).flat_map(|row| (0..80).filter_map(move |column| screen.cell(row, column))).collect();
    assert!(cells.iter().all(|cell| [cell.fgcolor(), cell.bgcolor()] == [vt100::Color::Default; 2]));
    assert!(
        cells.iter().filter(|cell| cell.contents() == "‹").all(|cell| cell.inverse())
            && screen.contents().contains('‹')
    );
}

#[test]
fn the_terminals_answer_turns_the_theme_light_and_is_not_taken_for_keys() {
    let mut pty = opened(cuwhy(&["pipeline"]));
    let logo = |pty: &Pty| pty.emulator.screen().cell(0, 1).unwrap().fgcolor();
    let on_dark = logo(&pty);
    assert!(String::from_utf8_lossy(&pty.bytes).contains("\x1b]11;?"));
    pty.send("\x1b]11;rgb:ffff/ffff/eeee\x1b\\").wait_until(|pty| logo(pty) != on_dark);
    assert_eq!(pty.send("q").exit_code(), 0);
}

#[test]
fn bad_input_is_an_error_on_the_shells_screen() {
    let mut pty = Pty::start(cuwhy(&["no-such-file.json"]), 80, 24);
    assert!(
        pty.exit_code() == 2 && pty.is_restored() && pty.emulator.screen().contents().contains("no-such-file.json")
    );
}

#[test]
fn with_output_piped_it_prints_the_report() {
    let output = |command: &[&str]| {
        std::process::Command::new(env!("CARGO_BIN_EXE_cuwhy"))
            .args(command)
            .args(["pipeline", "--backend", "sim"])
            .output()
            .unwrap()
            .stdout
    };
    let report = output(&["report"]);
    assert!(!report.is_empty() && output(&[]) == report && output(&["run"]) == report);
}
