//! The call tree, a program's source, sampled code and counters.

use std::path::Path;

use cuwhy::analysis::sites::{By, Key, groups};
use cuwhy::internals::tui::{Background, Colors, Document, Effect, Theme};
use cuwhy::trace::{Kind, Moment, Nanos, Position, ProcessId, Sample, ThreadId, ThreadState, Trace};
use insta::assert_snapshot;
use ratatui::style::{Color, Modifier};

use crate::fixtures::{HOST, Sketch, plain, ranks, stream};
use crate::program::{SOURCE, program, saved};
use crate::screen::{Screen, wait_for};

const PLAIN: Theme = Theme { colors: Colors::None, is_light: false, is_ascii: true, asks_for_background: false };

fn without_file() -> Trace {
    program(Path::new("/nowhere/train.py"))
}

fn whole(trace: Trace, theme: Theme) -> Screen {
    let mut screen = Screen::themed(trace, theme);
    screen.press("0");
    screen
}

/// A line of the screen, with one space between its words.
#[track_caller]
fn words(screen: &Screen, text: &str) -> String {
    screen.line_with(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn click_row(screen: &mut Screen, name: &str, column: u16) {
    let at = (column, screen.find(name).1);
    screen.drag(at, at);
}

/// As PyTorch's profiler gives it: functions, a module and an operator as spans. Each rank runs another function.
fn profiled(file: &Path, ranks: usize) -> Trace {
    let mut sketch = Sketch::new("profile.json");
    for rank in 0..ranks {
        (rank > 0).then(|| sketch.next_rank());
        let function = format!("{}(1): step{rank}", file.display());
        sketch.add(HOST, plain(&function, Kind::PythonFrame), 0, 0, 1000);
        sketch.add(HOST, plain("nn.Module: Linear_0", Kind::PythonFrame), 0, 0, 100);
        sketch.add(HOST, plain("aten::mm", Kind::Operator), 0, 5, 50);
        for (id, start) in [(1, 10), (2, 800)] {
            sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, start, start + 10);
            sketch.add(stream(7), plain("gemm", Kind::Kernel), id, start + 10, start + 200);
        }
    }
    sketch.finish()
}

#[test]
fn the_new_screens_as_text() {
    let (_folder, file) = saved(SOURCE);
    let mut screen = whole(program(&file), Theme::default());
    assert_snapshot!("tree", screen.press("t").text());
    assert_snapshot!("source", screen.press("8").text());
    assert_snapshot!("flames_and_bottom_up", screen.resize(120, 44).press("t t →").text());
    let mut screen = whole(program(&file), PLAIN);
    click_row(&mut screen, "stream 7", 58);
    assert_snapshot!("gap_in_ascii", screen.text());
}

#[test]
fn the_tree_counts_the_area_or_the_selection_or_the_view() {
    let mut screen = whole(without_file(), Theme::default());
    screen.resize(109, 50).press("t").shows("Top-down, in view (200 ms)");
    assert_eq!(words(&screen, "▾ train.py:7"), "76.0 ms 200 ms 62.0 ms ▾ train.py:7 <module>");
    screen.press("Esc b t").press("t").shows("during the selection (38.0 ms)");
    assert_eq!(words(&screen, "▾ train.py:7"), "37.0 ms 38.0 ms 1.00 ms ▾ train.py:7 <module>");
    screen.press("j j k").shows("during the selection (38.0 ms)");
    screen.press("Esc v v").shows("in the area (38.0 ms)");
    screen.press("Esc Esc 0 w").shows("in view").lacks("(200 ms)");
}

#[test]
fn the_tree_opens_sorts_and_leads_to_spans() {
    let mut screen = whole(without_file(), Theme::default());
    screen.resize(120, 50).press("_ t").shows("aten::addmm").lacks("_call_impl").lacks("aten::addmm [");
    screen.press("z").shows("_call_impl (module.py)").press("z ←").lacks("aten::addmm").press("Space");
    assert!(screen.find("▾ train.py:3").1 < screen.find("▾ train.py:2").1);
    screen.press("o o").shows("▾Host");
    assert!(screen.find("▸ train.py:3").1 > screen.find("▾ train.py:2").1);
    screen.press("o o o t").shows("Bottom-up");
    assert_eq!(words(&screen, "aten::addmm"), "2 79% 60.0 ms 2.00 ms 1.00 ms ▸ aten::addmm");
    screen.lacks("forward (linear.py)").click("aten::addmm").shows("forward (linear.py)");
    screen.press("Enter 1").shows("gemm  kernel").shows("train.py:3");
    Screen::of(ranks(1, 1)).lacks("Tree").press("t").shows("no stacks");
}

#[test]
fn details_have_the_place_operator_module_and_stack() {
    let mut screen = whole(without_file(), Theme::default());
    screen.resize(100, 50).click("gemm").press("2");
    screen.shows("place       train.py:3 › forward (torch/linear.py:9)").shows("operator    aten::addmm [64, 512]");
    screen.shows("module      net.fc").shows("/nowhere/train.py(7): <module>");
}

#[test]
fn each_lines_figures_are_those_of_the_report() {
    let (_folder, file) = saved(SOURCE);
    let mut screen = whole(program(&file), Theme::default());
    screen.resize(100, 50).press("8");
    let mut compared = 0;
    for group in groups(&program(&file), By::Line) {
        let Key::Place(place) = group.key else { continue };
        let Position::PythonLine(line) = place.own.unwrap().position else { panic!() };
        let times = [group.cost.gpu, group.cost.blocked, group.cost.idle].into_iter().filter(|&it| it > Nanos::ZERO);
        let code = SOURCE.lines().nth(line as usize - 1).unwrap().trim();
        assert_eq!(
            words(&screen, code),
            times.map(|it| format!("{it} ")).collect::<String>() + &format!("{line} {code}")
        );
        compared += 1;
    }
    assert_eq!(compared, 3);
}

#[test]
fn the_editor_opens_at_the_selection_the_trees_row_or_the_sources_line() {
    let (_folder, file) = saved(SOURCE);
    let edit = |line| Some(Effect::Edit { file: file.clone(), line });
    let mut screen = whole(program(&file), Theme::default());
    assert_eq!(screen.effect_of("e"), None);
    assert_eq!(screen.press("b").effect_of("e"), edit(4));
    assert_eq!(screen.press("8 k k").effect_of("e"), edit(2));
    assert_eq!(screen.press("← ← ←").shows("Costly line 1 of 3").effect_of("e"), edit(3));
    assert_eq!(screen.press("Esc Esc 0 t").effect_of("e"), edit(7));
    assert_eq!(screen.press("j j").effect_of("e"), edit(3));
    screen.press("8");
    std::fs::write(&file, SOURCE.replace("model", "other")).unwrap();
    screen.app.edited();
    screen.draw().shows("other(images)");
}

#[test]
fn a_file_that_cannot_be_the_one_that_ran_is_said_to_be_so() {
    let (folder, short) = saved("one\ntwo\n");
    let [huge, pipe, looped] = ["huge.py", "pipe.py", "loop.py"].map(|name| folder.path().join(name));
    std::fs::File::create(&huge).unwrap().set_len(1 << 30).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::os::unix::fs::symlink(&looped, &looped).unwrap();
    let cases = [
        (Path::new("/nowhere/train.py"), "isn't on this machine", false),
        (Path::new("-c.py"), "isn't in the current folder", false),
        (folder.path(), "isn't a regular file", false),
        (&pipe, "isn't a regular file", false),
        (&looped, "can't be read", false),
        (&huge, "is larger than 4 MiB", true),
        (&short, "has changed since the recording: it has 2 lines, and line 7 ran", true),
    ];
    for (file, said, can_be_edited) in cases {
        let mut screen = Screen::of(program(file));
        screen.resize(200, 40).press("8").shows(said).lacks("two").shows("76.0 ms");
        assert_eq!(screen.press("j j j j").effect_of("e").is_some(), can_be_edited, "{said}");
    }
    let (_folder, file) = saved(SOURCE);
    for (epoch, is_newer) in [(1_000_000_000, true), (9_000_000_000, false)] {
        let mut trace = program(&file);
        trace.meta.epoch = Some(Nanos::seconds(epoch));
        let text = Screen::of(trace).press("8").shows("model(images)").text();
        assert_eq!(text.contains("modified after the recording"), is_newer);
    }
}

#[test]
fn gpu_time_that_is_on_no_line_is_owned_up_to() {
    let mut sketch = Sketch::new("part");
    sketch.add(HOST, plain("/nowhere/a.py(1): step", Kind::PythonFrame), 0, 0, 50);
    for (id, start, length) in [(1, 0, 100), (2, 200, 300)] {
        sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, start, start + 10);
        sketch.add(stream(7), plain("gemm", Kind::Kernel), id, start + 10, start + 10 + length);
    }
    Screen::of(sketch.finish()).press("8").shows("75% of the GPU's time has no line of yours");
    Screen::of(without_file()).press("8").lacks("no line of yours");
}

#[test]
fn a_files_text_stays_text() {
    let text =
        [b"\xef\xbb\xbfa\r\n\tb\r\n\x1b[2J\xff\xe2\x80\xaec\r\n", &[b'x'; 100_000][..], b"\r\n\r\n\r\nend"].concat();
    let (_folder, file) = saved(text);
    let mut screen = whole(program(&file), Theme::default());
    screen
        .resize(80, 40)
        .press("8")
        .shows("1  a")
        .shows("2      b")
        .shows("3  \u{fffd}[2J\u{fffd}\u{fffd}c")
        .shows("7  end");
}

#[test]
fn a_profilers_frames_give_only_where_functions_start() {
    let (_folder, file) = saved(SOURCE);
    let mut screen = Screen::of(profiled(&file, 1));
    screen.resize(100, 40).press("8").shows("only each function's first line");
    assert_eq!(words(&screen, "def step"), "380 µs 600 µs 1 def step(batches):");
    screen.click("gemm").press("2").shows("lines are where functions start").shows("module      Linear_0");
    click_row(screen.press("1"), "stream 7", 60);
    screen.shows("A gap of 600 µs").shows("100% step0 (train.py:1)");

    let mut screen = Screen::of(profiled(&file, 2));
    click_row(screen.resize(100, 40), "stream 7", 60);
    screen.shows("100% step0 (train.py:1)").lacks("step1 (train.py:1)");
}

#[test]
fn samples_never_look_like_spans_and_show_their_state() {
    for theme in [Theme::default(), Theme { colors: Colors::Sixteen, ..PLAIN }, PLAIN] {
        let mut screen = whole(without_file(), theme);
        for (width, height) in [(80, 24), (220, 50)] {
            screen.resize(width, height).shows("(train.py:2").shows("%)").shows("zz").shows("xx");
            for y in screen.find("sampled").1..screen.find("calls").1 {
                let mut cells = (40..width).map(|x| &screen.buffer[(x, y)]);
                assert!(cells.all(|cell| cell.bg == Color::Reset && !cell.modifier.contains(Modifier::REVERSED)));
            }
        }
        screen.shows("(collecting ga").shows("(asleep").shows("(waiting for the interpreter lock");
    }
}

#[test]
fn a_crowd_of_narrow_bars_is_named_by_its_commonest_line() {
    let mut trace = without_file();
    let stack_at = |millis| {
        let is_it = |sample: &&Sample| sample.thread == ThreadId(1) && sample.start.time == Nanos::millis(millis);
        trace.tables.samples.iter().find(is_it).unwrap().stack
    };
    let (loading, waiting, length) = (stack_at(0), stack_at(70), Nanos::micros(10));
    let sample = |index: i64| Sample {
        start: Moment { process: ProcessId(0), time: length * index },
        length,
        thread: ThreadId(1),
        stack: if index % 7 < 5 { loading } else { waiting },
        state: ThreadState::Running,
    };
    trace.tables.samples = (0..20_000).map(sample).collect();
    whole(trace, PLAIN).press("_").shows(". train.py:2 step 71% .").lacks("(train");
}

#[test]
fn sampled_code_can_be_selected_stepped_through_and_fitted() {
    let mut screen = whole(without_file(), Theme::default());
    screen.click("train.py:2").shows("train.py:2 step  sampled · about 60.0 ms · main");
    screen
        .shows("67% train.py:2 step › Resample (_imaging.so) 50%, to_tensor")
        .shows("33% train.py:2 step, collecting garbage");
    screen.press(".").shows("train.py:3 step  sampled · about 2.00 ms").press("→").shows("train.py:4 step  sampled");
    screen.press(", , f t").shows("during the selection (60.0 ms)").shows("▾ train.py:2 step");
    screen
        .press("2")
        .shows("estimated from samples")
        .shows("train.py:7 <module>")
        .press("Space 1")
        .shows("<module>  sampled");
    screen.press("Esc").lacks("sampled ·");
}

#[test]
fn a_gap_says_what_the_host_was_doing() {
    let mut screen = whole(without_file(), Theme::default());
    screen.resize(100, 50);
    click_row(&mut screen, "stream 7", 70);
    screen.shows("A gap of 62.0 ms").shows("By its samples, main was in").shows("32% train.py:2 step, asleep");
    screen.shows("65% write (writer.py), waiting for the interpreter lock").shows("gemm  kernel");
    click_row(&mut screen, "calls", 30);
    screen.shows("A gap of 60.0 ms").shows("33% train.py:2 step, collecting garbage");
}

#[test]
fn memory_keeps_its_briefest_peak_and_counters_start_folded() {
    let mut screen = whole(without_file(), Theme::default());
    screen.resize(140, 60).shows("memory 0–6 GiB").shows("loss, queue").lacks("0–7");
    assert_eq!(screen.line_with("tensors 0–5 GiB").matches('▆').count(), 1);
    click_row(&mut screen, "memory", 50);
    screen.shows("this column 2 GiB").shows("whole run   6 GiB");
    click_row(&mut screen, "memory", 30);
    screen.shows("this column not known");
    screen.click("counters").shows("loss -1 to 2.50").shows("queue 0–7").click("counters").lacks("0–7");
}

#[test]
fn answers_arrive_from_the_background() {
    let (_folder, file) = saved(SOURCE);
    let (background, wakes) = Background::threaded();
    let mut screen = Screen::with(Theme::default(), background, |app| app.show(Document::new(program(&file)), None));
    wait_for(screen.press("t w w 0"), &wakes, "Top-down, in view (200 ms)");
    wait_for(screen.press("8"), &wakes, "model(images)");
    click_row(screen.press("1"), "stream 7", 60);
    wait_for(&mut screen, &wakes, "By its samples");
}
