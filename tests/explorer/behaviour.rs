//! What keys and the mouse do to one trace, or to two.

use crossterm::event::{Event, MouseEventKind};
use cuwhy::analysis::explain::Explanation;
use cuwhy::internals::tui::keys::key_named;
use cuwhy::internals::tui::{Background, Document, Theme};
use cuwhy::trace::{Direction, Interval, Kept, Kind, Memory, Nanos, Place, ThreadId};

use crate::fixtures::{HOST, Sketch, copy, every_kind, plain, ranks, stream, training_step};
use crate::screen::{Screen, simulated, wait_for};

fn step() -> Screen {
    Screen::of(training_step(1500))
}

fn ruler(screen: &Screen) -> String {
    screen.lines()[2].chars().skip(20).collect()
}

#[test]
fn two_keys_find_the_longest_wait_its_kernel_and_the_operator_that_launched_it() {
    let mut screen = step();
    screen.press("b").shows("cudaDeviceSynchronize  blocked call");
    screen.press("[").shows("gemm  kernel").shows("cudaLaunchKernel ‹ aten::mm ‹ aten::linear ‹ ProfilerStep#1");
    screen.press("]").shows("cudaDeviceSynchronize  blocked call");
}

#[test]
fn the_why_tab_has_the_explanations_own_words() {
    let headline = cuwhy::report::explain::headline(&Explanation::of(&training_step(1500)));
    step().resize(149, 40).shows(&headline);
}

#[test]
fn a_cells_height_is_its_busy_share_and_the_shortest_span_shows() {
    let mut sketch = Sketch::new("shares");
    for start in (0..60_000).step_by(100) {
        for (number, busy) in [(1, 5), (2, 50), (3, 100)] {
            sketch.add(stream(number), plain("k", Kind::Kernel), 0, start, start + busy);
        }
    }
    sketch.add(stream(4), plain("instant", Kind::Kernel), 0, 30_500, 30_500);
    let screen = Screen::of(sketch.finish());
    let glyphs = |row: &str| screen.line_with(row).chars().skip(20).collect::<String>();
    assert_eq!(["stream 1", "stream 2", "stream 3"].map(glyphs), ["▁", "▄", "█"].map(|glyph| glyph.repeat(60)));
    assert_eq!(glyphs("stream 4").trim(), "▏");
}

#[test]
fn a_short_call_shows_beside_a_bar_that_fills_its_cell() {
    let mut sketch = Sketch::new("edge");
    sketch.add(HOST, plain("before", Kind::HostWork), 0, 0, 30_400);
    sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), 0, 30_400, 30_401);
    sketch.add(HOST, plain("after", Kind::HostWork), 0, 30_401, 60_000);
    let screen = Screen::of(sketch.finish());
    let (bar, edge) = (screen.cell("before"), &screen.buffer[(50, screen.find("before").1)]);
    assert!(edge.symbol() != "+" && edge.bg == bar.bg && edge.fg != bar.bg, "{edge:?}");
}

#[test]
fn a_short_call_between_two_waits_takes_no_more_than_its_share() {
    let mut sketch = Sketch::new("edge");
    for (id, start, end) in [(1, 0, 30_400), (3, 30_400, 60_000)] {
        sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, start, start + 1);
        sketch.add(stream(1), plain("k", Kind::Kernel), id, start + 2, end - 1);
        sketch.add(HOST, plain("cudaDeviceSynchronize", Kind::Call), id + 1, start + 1, end);
    }
    let screen = Screen::of(sketch.finish());
    assert_eq!(screen.buffer[(50, screen.find("calls").1)].symbol(), "▏");
}

#[test]
fn it_opens_where_the_gpu_works() {
    let mut sketch = Sketch::new("late");
    sketch.add(HOST, plain("start-up", Kind::Operator), 0, 0, 9_000_000);
    sketch.add(stream(1), plain("stray", Kind::Kernel), 0, 10, 12);
    sketch.add(stream(1), plain("the work", Kind::Kernel), 0, 9_000_000, 9_010_000);
    Screen::of(sketch.finish()).shows("the work  10.0 ms");
}

#[test]
fn it_opens_after_an_upload_of_weights_and_says_what_its_shares_are_of() {
    let mut sketch = Sketch::new("weights");
    sketch.add(HOST, plain("start-up", Kind::Operator), 0, 0, 9_000_000);
    sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), 1, 3_000_000, 3_000_005);
    sketch.add(stream(1), plain("weights", Kind::Kernel), 1, 3_000_010, 3_000_500);
    sketch.add(stream(1), plain("the work", Kind::Kernel), 0, 9_000_000, 9_010_000);
    Screen::of(sketch.finish()).shows("the work  10.0 ms").shows("Without start-up and shut-down");
}

#[test]
fn b_steps_through_blocked_calls_by_length_and_stops_at_either_end() {
    let mut sketch = Sketch::new("waits");
    for (id, (at, length)) in (1..).zip([(0, 200), (1000, 600), (2000, 400)]) {
        sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, at, at + 4);
        sketch.add(stream(1), plain("work", Kind::Kernel), id, at + 6, at + length + 8);
        sketch.add(HOST, plain("cudaDeviceSynchronize", Kind::Call), id + 10, at + 10, at + length + 10);
    }
    let mut screen = Screen::of(sketch.finish());
    for (key, rank, micros) in
        [("b", 1, 600), ("B", 1, 600), ("b", 2, 400), ("b", 3, 200), ("b", 3, 200), ("B", 2, 400)]
    {
        screen.press(key).shows(&format!("call {rank} of 3")).shows(&format!("blocked call · {micros} µs"));
    }
}

#[test]
fn a_prediction_does_not_call_an_imported_traces_unknown_host_time_idle() {
    let mut sketch = Sketch::new("gaps");
    for (id, at) in (1..).zip([0, 5000, 10_000]) {
        sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, at, at + 4);
        sketch.add(stream(1), plain("work", Kind::Kernel), id, at + 6, at + 500);
        sketch.add(HOST, plain("cudaDeviceSynchronize", Kind::Call), id + 10, at + 10, at + 502);
    }
    let mut screen = Screen::of(sketch.finish());
    screen.resize(160, 40).press("i").shows("Predicted");
    assert!(!screen.text().replace("the GPU is idle", "").contains("idle"));
}

#[test]
fn the_wheel_zooms_at_the_pointer_and_undo_goes_back() {
    let mut screen = step();
    let (opening, relu) = (ruler(&screen), (31, screen.find("stream 9").1));
    for _ in 0..8 {
        screen.mouse(MouseEventKind::ScrollUp, relu);
    }
    assert_ne!(ruler(&screen), opening);
    screen.drag((31, relu.1 - 1), (31, relu.1 - 1)).shows("HtoD 16 MiB  copy to device").shows("▼ 63");
    assert_eq!(ruler(screen.press("Esc u u u u u u u u")), opening);
}

#[test]
fn search_counts_steps_and_takes_a_broken_regex_as_text() {
    let mut screen = step();
    screen.answer("/", "launch|gemm").shows("1 of 3").press("n n").shows("3 of 3").shows("gemm  kernel");
    screen.press("n").shows("1 of 3").press("N").shows("3 of 3");
    screen.answer("/", ">(float").shows("1 of 1").answer("/", "GEMM").shows("0 hits");
}

#[test]
fn a_filter_limits_rows_and_tables() {
    let mut screen = step();
    screen.answer("&", "relu").shows("stream 9").lacks("stream 7").press("6").shows("relu").lacks("gemm");
    screen.answer("&", "").shows("stream 7").shows("gemm");
}

#[test]
fn an_area_measures_and_limits_the_summary() {
    let mut screen = step();
    screen.click("gemm").press("v v").shows("Area of 1.50 ms").press("6").shows("gemm").lacks("relu");
    screen.press("m").shows("relu").shows("─ 1.50 ms ─").press("'").lacks("relu");
}

#[test]
fn lists_and_the_timeline_follow_each_other() {
    let mut screen = step();
    screen.click("gemm").press("4 j 1").shows("DtoH 16 MiB  copy to host");
    screen.press("5 k 1").shows("cudaDeviceSynchronize  blocked call");
    screen.press("6").click("relu").press("1").shows("relu  kernel");
}

#[test]
fn the_summary_sorts() {
    let mut screen = step();
    let is_first = |screen: &Screen, a: &str, b: &str| screen.text().rfind(a) < screen.text().rfind(b);
    assert!(is_first(screen.press("6"), "gemm", "relu"));
    assert!(is_first(screen.press("O"), "relu", "gemm"));
    assert!(is_first(screen.press("o").shows("▾Count"), "  copy\n", "gemm"));
}

#[test]
fn a_hundred_streams_scroll_pin_and_fold() {
    let mut screen = Screen::of(ranks(1, 100));
    screen
        .press("j j p")
        .shows("•GPU 0     stream 1")
        .press("PgDn PgDn PgDn PgDn PgDn PgDn PgDn PgDn PgDn PgDn PgDn PgDn");
    screen.shows("stream 99").shows("•GPU 0     stream 1").shows("overlap").lacks("stream 2 ");
    screen.press("k k k z").shows("running +100").shows("stream 1").lacks("stream 99");
    screen.answer("/", "work57").shows("stream 57");
}

#[test]
fn a_click_on_a_name_folds_what_it_names() {
    let mut screen = step();
    screen.click("operators").shows("operators +1").click("stream 7").shows("stream 9");
    screen.click("GPU 0").shows("running +2").click("running").shows("stream 9");
}

#[test]
fn a_folded_gpu_does_not_count_what_is_in_doubt() {
    let mut screen = Screen::of(every_kind());
    assert!(screen.click("GPU 0").line_with("running").contains("??????"));
    assert!(!step().click("GPU 0").line_with("running").contains(['?', '~']));
}

#[test]
fn a_search_dims_all_but_its_hits() {
    let mut screen = step();
    let row = screen.find("gemm").1;
    let colours = |screen: &Screen| [25, 45].map(|x| screen.buffer[(x, row)].bg);
    let before = colours(&screen);
    screen.press("/ g e m m");
    assert!(colours(&screen)[0] != before[0] && colours(&screen)[1] == before[1]);
}

#[test]
fn going_to_a_time_reads_it_as_typed() {
    let mut screen = step();
    screen.answer("g", "1500us").shows("gemm  kernel").answer("g", "soon").shows("is not a time");
    screen.answer("g", "1 min").shows("The trace ends at 3.30 ms");
}

#[test]
fn time_that_a_range_left_out_does_not_read_as_idle() {
    let mut sketch = Sketch::new("kept");
    let kept = [0, 2000].map(|start| Interval::new(Nanos::micros(start), Nanos::micros(start + 1000)));
    sketch.builder.meta.kept = Some(Kept::new(Some("pass".into()), kept.into()));
    [0, 2000].into_iter().for_each(|start| sketch.add(stream(1), plain("k", Kind::Kernel), 0, start, start + 1000));
    let mut screen = Screen::of(sketch.finish());
    assert!(screen.line_with("stream 1").contains("╱╱╱╱╱"));
    screen.drag((21, 3), (78, 3)).shows("GPU only  100%");
    screen.press("Esc").drag((50, 3), (50, 3)).shows("▼ 1.5").lacks("A gap");
}

#[test]
fn the_critical_path_dims_what_is_off_it() {
    let mut screen = Screen::new(|app| app.open(simulated("upload-then-compute")));
    let before = ["spin", "host work"].map(|text| screen.cell(text).bg);
    screen.press("c").shows("critical path");
    assert_eq!(screen.cell("spin").bg, before[0]);
    assert_ne!(screen.cell("host work").bg, before[1]);
}

#[test]
fn a_prediction_lies_under_the_real_timeline() {
    let mut screen = Screen::new(|app| app.open(simulated("pipeline-pageable")));
    assert!(screen.resize(120, 40).press("i").line_with("Predicted").contains("simulated"));
    screen.press("i").lacks("Predicted");
}

#[test]
fn the_diff_tab_leads_to_what_changed() {
    let [first, second] = [1500, 500].map(|micros| Document::new(training_step(micros)));
    let mut screen = Screen::new(|app| app.show(first, Some(second)));
    let row = screen.resize(120, 50).line_with("kernel  gemm");
    assert!(["1.50 ms", "500 µs", "-1.00 ms"].iter().all(|figure| row.contains(figure)), "{row}");
    screen.click("kernel  gemm").press("1").shows("gemm  kernel").shows("takes 500 µs");
}

#[test]
fn two_timelines_align_at_a_pair() {
    let [first, second] = [1500, 500].map(|micros| Document::new(training_step(micros)));
    let mut screen = Screen::new(|app| app.show(first, Some(second)));
    screen.resize(120, 40).press("1").click("DtoH").shows("starts 1.00 ms earlier");
    screen.press("A").shows("at the same time").press("A").shows("1.00 ms earlier").press("X").shows("1.00 ms later");
}

#[test]
fn among_many_threads_it_opens_on_the_main_one_the_busiest_and_the_gpu() {
    let mut sketch = Sketch::new("threads");
    sketch.builder.meta.processes[0].pid = Some(1);
    for (id, thread) in (1..).zip((1..=30).chain([25, 25])) {
        let at = 10 * i64::from(id);
        sketch.add(Place::Thread(ThreadId(thread)), plain("cudaLaunchKernel", Kind::Call), id, at, at + 5);
        sketch.add(stream(7), plain("k", Kind::Kernel), id, at + 6, at + 9);
    }
    let mut screen = Screen::of(sketch.finish());
    screen.shows("main").shows("thread 25").shows("stream 7").lacks("thread 30");
    screen.press("j PgDn PgDn PgDn").shows("thread 30");
}

#[test]
fn time_after_the_shorter_of_two_traces_does_not_read_as_idle() {
    let [first, second] = [9000, 500].map(|micros| Document::new(training_step(micros)));
    let mut screen = Screen::new(|app| app.show(first, Some(second)));
    let row = screen.resize(120, 50).press("1").lines().iter().rposition(|line| line.contains("  overlap ▀")).unwrap();
    assert!(screen.lines()[row].chars().count() < 50, "{}", screen.text());
    screen.drag((25, row as u16), (119, row as u16)).shows("Area of");
    assert!(screen.line_with("neither  ").contains("µs"), "{}", screen.text());
}

#[test]
fn the_rate_of_a_copy_that_is_only_bounded_is_a_bound_too() {
    let mut sketch = Sketch::new("bound");
    let (_, kind, shape) = copy(Direction::HostToDevice, Memory::Pinned, Memory::Device);
    sketch.add(stream(1), ("bounded", kind, shape), 0, 0, 1000);
    Screen::of(sketch.finish()).click("HtoD").press("2").shows("16 MiB at 17 GB/s or more");
}

#[test]
fn an_inferred_copy_is_marked_on_its_bar_and_in_the_tabs() {
    let mut sketch = Sketch::new("inferred");
    let (_, kind, shape) = copy(Direction::HostToDevice, Memory::Pinned, Memory::Device);
    sketch.add(stream(1), ("worked out", kind, shape), 0, 0, 1000);
    let mut screen = Screen::of(sketch.finish());
    screen.shows("≈1.00 ms ≈≈≈").click("HtoD").shows("inferred copy to device");
    screen.press("2").shows("its start was worked out").shows("17 GB/s or so");
}

#[test]
fn a_jump_that_waited_for_its_pair_shows_the_other_traces_summary() {
    let mut short = Sketch::new("short");
    short.add(stream(7), plain("relu", Kind::Kernel), 0, 0, 3000);
    let [first, second] = [short.finish(), training_step(1500)].map(Document::new);
    let (background, wakes) = Background::threaded();
    let mut screen = Screen::with(Theme::default(), background, |app| app.show(first, Some(second)));
    wait_for(screen.resize(120, 50).press("6"), &wakes, "Histogram");
    // With no frame between them, the second key comes before the pair is found.
    ["j", "X"].into_iter().for_each(|key| _ = screen.app.handle(&Event::Key(key_named(key).unwrap())));
    wait_for(&mut screen, &wakes, "5.00 µs  relu");
}
