//! `--range`, `--from` and `--to`.

use cuwhy::trace::{Bytes, Nanos, Selection, Shape, Trace};

use super::*;

/// Two steps. The second has a launch from autograd's thread, which queues behind one made between the steps.
fn steps() -> Trace {
    let events = [
        event("user_annotation", "epoch", (9, 9), 10, 190, ""),
        event("user_annotation", "ProfilerStep#1", (9, 9), 10, 20, r#""step":1"#),
        event("user_annotation", "ProfilerStep#2", (9, 9), 100, 20, r#""step":2"#),
        launch("forward", (9, 9), 1, 12, 14),
        launch("between", (9, 9), 2, 90, 113),
        launch("backward", (9, 10), 3, 110, 118),
    ];
    read(document("", &events))
}

fn range(name: &str) -> Selection {
    Selection { range: Some(name.to_owned()), ..Selection::default() }
}

fn window(from: i64, to: i64) -> Selection {
    Selection { range: None, from: Some(Nanos::micros(from)), to: Some(Nanos::micros(to)) }
}

#[test]
fn a_range_keeps_what_its_calls_launched_and_its_wall_time_is_summed() {
    let trace = range("ProfilerStep").apply(steps()).unwrap();
    assert_eq!(of_kind(&trace, Kind::Kernel), [("forward", 14_000, 19_000), ("backward", 118_000, 123_000)]);
    assert_eq!(
        of_kind(&trace, Kind::Range),
        [("ProfilerStep#1", 10_000, 30_000), ("ProfilerStep#2", 100_000, 120_000)]
    );
    assert_eq!(of_kind(&trace, Kind::Unrecorded), [("work launched outside the range", 113_000, 118_000)]);
    assert_eq!(trace.wall(), Nanos::micros(20 + 23));

    let second = range("ProfilerStep#2").apply(steps()).unwrap();
    let arguments = second.arguments.text(second.spans().next().unwrap().1.arguments.unwrap());
    assert_eq!(
        (second.wall(), arguments.unwrap().as_str(), second.arguments.count()),
        (Nanos::micros(23), r#"{"step":2}"#, 3)
    );
}

#[test]
fn threads_with_their_own_ranges_keep_only_their_own_calls() {
    let events = [
        event("user_annotation", "job", (9, 9), 10, 20, ""),
        event("user_annotation", "job", (9, 10), 50, 20, ""),
        launch("inside", (9, 9), 1, 12, 14),
        launch("meanwhile", (9, 10), 2, 15, 20),
    ];
    let trace = range("job").apply(read(document("", &events))).unwrap();
    assert_eq!(of_kind(&trace, Kind::Kernel), [("inside", 14_000, 19_000)]);
}

#[test]
fn a_window_counts_from_the_first_span_and_cuts_what_crosses_it() {
    let trace = window(6, 105).apply(steps()).unwrap();
    assert_eq!(of_kind(&trace, Kind::Kernel), [("forward", 16_000, 19_000), ("between", 113_000, 115_000)]);
    assert_eq!(trace.wall(), Nanos::micros(99));
    let both = Selection { range: Some("ProfilerStep".into()), ..window(6, 105) }.apply(steps()).unwrap();
    assert_eq!(both.wall(), Nanos::micros(14 + 15));
}

#[test]
fn a_selection_of_nothing_says_what_there_is() {
    for (selection, words) in
        [(range("Epoch"), r#"are "epoch", "#), (window(500, 600), "190 µs long"), (window(5, 5), "before")]
    {
        let message = selection.apply(steps()).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

fn selected(events: &str, selection: Selection) -> Trace {
    let trace = cuwhy::format::read_bytes(format!("[{events}]").into_bytes(), Default::default()).unwrap();
    selection.apply(trace).unwrap()
}

#[test]
fn a_range_is_named_as_the_summary_lists_it() {
    let range = |number| {
        format!(r#"{{"ph":"X","cat":"user_annotation","name":"aten::mm, seq = {number}","ts":{number}0,"dur":2}}"#)
    };
    let selection = Selection { range: Some("aten::mm".into()), ..Selection::default() };
    assert_eq!(selected(&[1, 2].map(range).join(","), selection).wall(), Nanos::micros(4));
}

#[test]
fn a_copy_that_a_window_cuts_keeps_its_rate() {
    let copy = r#"{"ph":"X","cat":"gpu_memcpy","name":"Memcpy HtoD","ts":10,"dur":100,"args":{"bytes":4000}}"#;
    let trace = selected(copy, Selection { from: Some(Nanos::micros(75)), ..Selection::default() });
    let (_, span) = trace.spans().next().unwrap();
    assert!(matches!(trace.label(&span).shape, Shape::Copy(copy) if copy.bytes == Some(Bytes(1000))));
}
