//! Running, changing and running again; live runs; the gallery.

use std::path::PathBuf;
use std::time::Duration;

use crossterm::event::{Event, MouseEventKind};
use cuwhy::internals::scenario::gallery::ENTRIES;
use cuwhy::internals::tui::keys::key_named;
use cuwhy::internals::tui::{Background, Document, Effect, Theme};
use cuwhy::trace::{Kind, Observer, Trace};
use tempfile::TempDir;

use crate::fixtures::{Sketch, plain, stream};
use crate::screen::{Screen, simulated, wait_for};

pub const SCENARIO: &str = r#"Scenario(
    name: "spin",
    params: {"time": "1 ms"},
    steps: [
        HostWork(time: "100 us"),
        Launch(kernel: Spin(time: "{time}")),
        DeviceSynchronize,
    ],
)"#;

pub fn scenario_file() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("spin.ron");
    std::fs::write(&file, SCENARIO).unwrap();
    (folder, file)
}

#[test]
fn a_save_reruns_and_keeps_the_view_and_an_error_lies_over_the_last_good_run() {
    let ((folder, file), (background, wakes)) = (scenario_file(), Background::threaded());
    let mut screen = Screen::with(Theme::default(), background, |app| app.open(simulated(&file)));
    wait_for(&mut screen, &wakes, "spin  1.00 ms");
    let ruler = screen.press("w w a").lines().swap_remove(2);

    std::fs::write(&file, SCENARIO.replace("Launch", "Lunch")).unwrap();
    wait_for(&mut screen, &wakes, "the last good run is above");
    screen.shows("Lunch").shows("spin  1.00 ms");

    // As editors do.
    std::fs::write(folder.path().join("new"), SCENARIO.replace("1 ms", "3 ms")).unwrap();
    std::fs::rename(folder.path().join("new"), &file).unwrap();
    wait_for(&mut screen, &wakes, "spin  3.00 ms");
    assert_eq!(screen.lacks("Lunch").lines()[2], ruler);
}

#[test]
fn a_parameter_reruns_and_one_key_compares() {
    let (_folder, file) = scenario_file();
    let mut screen = Screen::new(|app| app.open(simulated(&file)));
    screen.press("C").shows("no run before").press(":").shows("time=1 ms").press("Esc");
    screen.answer(":", "time = 2ms").shows("spin  2.00 ms");
    screen.answer(":", "tiem=5ms").shows("tiem").press("r").lacks("tiem").shows("spin  2.00 ms");
    screen.answer(":", "time=3ms").press("C").shows("the run before").shows("spin  3.00 ms").shows("spin  2.00 ms");
}

#[test]
fn the_source_and_the_editor_follow_the_selection() {
    let (_folder, file) = scenario_file();
    let mut screen = Screen::new(|app| app.open(simulated(&file)));
    assert_eq!(screen.click("spin  1.00").effect_of("e"), Some(Effect::Edit { file, line: 6 }));
    assert_ne!(screen.press("7").cell("Launch(").bg, screen.cell("HostWork(").bg);
    screen.press("j 1").shows("cudaDeviceSynchronize  blocked call");
}

#[test]
fn an_export_can_be_opened_and_replaces_nothing() {
    let (folder, file) = scenario_file();
    let mut screen = Screen::new(|app| app.open(simulated(&file)));
    let exported = folder.path().join("run.cuwhy");
    screen.resize(200, 30).answer("E", exported.to_str().unwrap()).shows("Wrote");
    Screen::new(|app| app.open(simulated(exported))).shows("spin  1.00 ms").shows("simulated");
    screen.answer(":", "time=2ms").answer("E", file.to_str().unwrap()).shows("is taken");
    assert_eq!(std::fs::read_to_string(file).unwrap(), SCENARIO);
}

#[test]
fn the_gallery_runs_a_scenario_and_is_returned_to() {
    let mut screen = Screen::new(|app| app.open_gallery(simulated("")));
    screen.press("j Enter").shows(&format!("{}  ", ENTRIES[1].name)).shows("simulated");
    assert_eq!(screen.effect_of("q"), None);
    assert_eq!(screen.shows(ENTRIES[0].name).effect_of("q"), Some(Effect::Quit));
}

/// A kernel each second.
fn seconds(count: i64) -> Trace {
    let mut sketch = Sketch::new("live");
    for second in 0..count {
        sketch.add(
            stream(1),
            plain(&format!("tick{second}"), Kind::Kernel),
            0,
            second * 1_000_000,
            (second + 1) * 1_000_000,
        );
    }
    sketch.finish()
}

#[test]
fn a_live_run_is_followed_until_the_user_pans() {
    let ((background, wakes), (grow, lengths)) = (Background::threaded(), crossbeam_channel::unbounded());
    let (print, output) = crossbeam_channel::unbounded();
    let source = move |mut observer: Observer| {
        let mut length = 1;
        loop {
            match lengths.recv_timeout(Duration::from_millis(10)) {
                Ok(longer) => length = longer,
                Err(error) if error.is_disconnected() => return Ok(seconds(length)),
                Err(_) => observer.offer_partial(|| seconds(length)),
            }
        }
    };
    let mut screen =
        Screen::with(Theme::default(), background, |app| app.open_live("live".into(), source, Some(output)));
    print.send(b"epoch 1\n".to_vec()).unwrap();
    wait_for(&mut screen, &wakes, "epoch 1");
    grow.send(5).unwrap();
    wait_for(&mut screen, &wakes, "tick4");
    screen.lacks("tick0").press("a");
    grow.send(9).unwrap();
    wait_for(&mut screen, &wakes, "9.00 s");
    screen.shows("tick3").lacks("tick8").press("G").shows("tick8");
}

#[test]
fn a_slow_load_shows_progress_and_is_cancelled() {
    let ((background, wakes), (stopped, has_stopped)) = (Background::threaded(), crossbeam_channel::bounded(1));
    let source = move |observer: Observer| {
        while observer.check().is_ok() {
            observer.progress("reading", 1, Some(4));
            std::thread::sleep(Duration::from_millis(5));
        }
        stopped.send(()).map_err(|error| error.to_string()).map(|()| Trace::default())
    };
    let mut screen = Screen::with(Theme::default(), background, |app| {
        app.open_gallery(simulated(""));
        app.open_live("large".into(), source, None);
    });
    wait_for(&mut screen, &wakes, "reading 25%");
    screen.press("Esc").shows("Pick a scenario");
    has_stopped.recv_timeout(Duration::from_secs(30)).unwrap();
}

#[test]
fn a_rerun_keeps_the_rows_that_were_scrolled_to() {
    let (_folder, file) = scenario_file();
    let streams: String = (0..9).map(|number| format!(r#""s{number}": Blocking,"#)).collect();
    let steps: String =
        (0..9).map(|number| format!(r#"Launch(kernel: Spin(time: "1 ms"), stream: "s{number}"),"#)).collect();
    std::fs::write(&file, format!(r#"Scenario(name: "many", streams: {{{streams}}}, steps: [{steps}])"#)).unwrap();
    let mut screen = Screen::new(|app| app.open(simulated(&file)));
    screen.resize(80, 14);
    let names = |screen: &Screen| screen.lines()[3..8].iter().map(|line| line.chars().take(19).collect()).collect();
    let opening: Vec<String> = names(&screen);
    let scrolled = names(screen.mouse(MouseEventKind::ScrollDown, (5, 4)).mouse(MouseEventKind::ScrollDown, (5, 4)));
    assert_ne!(scrolled, opening);
    assert_eq!(names(screen.press("r")), scrolled);
}

#[test]
fn quitting_finishes_an_export() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("large.json.gz");
    let document = Document::new(seconds(5000));
    let mut screen = Screen::with(Theme::default(), Background::threaded().0, |app| app.show(document, None));
    screen.press("E Ctrl-U").app.handle(&Event::Paste(file.display().to_string()));
    screen.app.handle(&Event::Key(key_named("Enter").unwrap()));
    screen.app.close().unwrap();
    assert_eq!(simulated(file).load(Observer::default()).unwrap().span_count(), 5000);
}
