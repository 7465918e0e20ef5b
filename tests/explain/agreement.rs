//! `report`, `explain`, `diff` and the explorer give one blocked time.

use std::path::Path;
use std::process::Command;

use cuwhy::format::native;
use cuwhy::internals::tui::{App, Background, Document, Theme};
use cuwhy::trace::{Nanos, Trace, percent};
use cuwhy::{Input, Observer};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use serde_json::Value;

use crate::bad_records::{REAL_TRACES, open};
use crate::harm::harm;

fn printed(arguments: &[&str], file: &Path, range: &str) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_cuwhy")).args(arguments).arg(file).args(["--range", range]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn column(json: &Value, list: &str, key: &str) -> impl Iterator<Item = f64> {
    json[list].as_array().unwrap().iter().map(move |row| row[key].as_f64().unwrap())
}

fn last_column_of_calls(text: &str) -> Nanos {
    let mut lines = text.lines().skip_while(|line| !line.starts_with("On the host"));
    let column = lines.next().unwrap().find("mean").unwrap() + "mean".len();
    let cells = lines.take_while(|line| !line.is_empty()).map(|line| line.chars().skip(column).collect::<String>());
    cells.filter(|cell| !cell.trim().is_empty()).map(|cell| cell.trim().parse::<Nanos>().unwrap()).sum()
}

fn explorers_header(trace: Trace) -> String {
    let (mut app, mut screen) =
        (App::new(Theme::default(), Background::immediate()), Buffer::empty(Rect::new(0, 0, 120, 24)));
    app.show(Document::new(trace), None);
    app.draw(&mut screen);
    screen.content[..120].iter().map(|cell| cell.symbol()).collect()
}

#[test]
fn every_view_gives_the_same_blocked_time() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.cuwhy");
    // In these, one thread makes the calls that block, and no other works meanwhile.
    for name in REAL_TRACES.into_iter().filter(|name| name.starts_with("explain")) {
        // `diff` gives the mean of these ranges, so the others are shown the same part.
        let range = if name.contains("pipeline") { "pass" } else { "ProfilerStep" };
        let mut input = Input::new(&file);
        input.selection.range = Some(range.into());
        let sound = open(name);
        let damaged = [0, 1, 2, 3, 4, 7].map(|seed| (Some(seed), harm(&sound, seed).trace));
        for (seed, trace) in [(None, sound)].into_iter().chain(damaged) {
            native::write(&trace, &mut std::fs::File::create(&file).unwrap()).unwrap();
            let json = |arguments: &[&str]| serde_json::from_str(&printed(arguments, &file, range)).unwrap();
            let explained: Value = json(&["explain", "--json", "--details"]);
            let calls: Vec<_> = column(&explained, "blocked_calls", "blocked_ns").map(Nanos::rounded).collect();
            let blocked: Nanos = calls.iter().copied().sum();
            assert!(blocked > Nanos::millis(1), "{name}, {seed:?}");

            // It leaves out the first ranges if they look like a warm-up.
            let diff: Value = json(&["diff", "--json", file.to_str().unwrap()]);
            let [samples, warm_ups] = ["samples", "warm_ups"].map(|key| diff["a"][key].as_f64().unwrap());
            let [in_diff, count] = ["a_ns", "a_count"].map(|key| column(&diff, "blocked", key).sum::<f64>() * samples);
            let measured = if warm_ups == 0.0 { &calls[..] } else { &calls[calls.len() - count.round() as usize..] };
            let measured: Nanos = measured.iter().copied().sum();
            assert!((in_diff - measured.as_f64()).abs() < 100.0, "{name}, {seed:?}: {in_diff} for {measured}");

            // It prints three digits.
            let in_report = last_column_of_calls(&printed(&["report"], &file, range));
            assert!((in_report.share_of(blocked) - 1.0).abs() < 0.01, "{name}, {seed:?}: {in_report} for {blocked}");

            let trace = input.load(Observer::default()).unwrap();
            let wanted = format!("blocked {}", percent(blocked.share_of(trace.wall())));
            let header = explorers_header(trace);
            assert!(header.contains(&wanted), "{name}, {seed:?}: {header} lacks {wanted}");
        }
    }
}
