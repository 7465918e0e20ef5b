//! The text report, nvprof's tables, CSV and SVG.

use std::io::{self, Write};

use cuwhy::analysis::summary::{self, Totals};
use cuwhy::report::nvprof::{self, Listing, Rows, Style, View};
use cuwhy::report::{self, Page};
use cuwhy::trace::{
    Certainty, Check, Correlation, Interval, Kind, Label, Nanos, Place, Process, ReadResult, Run, Shape, Source, Span,
    StreamId, ThreadId, Trace, TraceBuilder, Verdict,
};
use unicode_width::UnicodeWidthStr;

use crate::capture::{self, PIPELINE, read};

fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn tables(trace: &Trace, csv: bool, units: &str) -> String {
    let listings = [Listing::Summary(View::Both), Listing::Trace(View::Both), Listing::Launches, Listing::Ranges];
    text(|out| nvprof::write(trace, &listings, Style { csv, units: units.parse().unwrap() }, out))
}

/// Spans as a name, a kind, a stream (0 for the host), a start and an end. The n-th has correlation id n / 2 + 1.
fn sketch(spans: &[(&str, Kind, u64, i64, i64)]) -> Trace {
    let mut builder = TraceBuilder::default();
    let process = builder.meta.add_process(Process::default());
    for (index, &(name, kind, number, start, end)) in (0..).zip(spans) {
        let certainty = [Certainty::Inferred, Certainty::Bound].into_iter().find(|mark| mark.name() == name);
        let certainty = certainty.unwrap_or_default();
        let label = Label { certainty, ..Label::new(builder.labels.intern_name(name), kind, Shape::None) };
        let span = Span::new(Interval::new(Nanos(start), Nanos(end)), builder.labels.intern(label));
        let stream = StreamId { number, ..StreamId::default() };
        let place = if number == 0 { Place::Thread(ThreadId(1)) } else { Place::Stream(stream) };
        builder.add(process, place, Span { correlation: Correlation::new(index / 2 + 1), ..span });
    }
    builder.finish()
}

#[test]
fn nvprofs_tables() {
    let trace = capture::nvprof().trace();
    insta::assert_snapshot!(
        [tables(&trace, false, "auto"), tables(&trace, false, "s"), tables(&trace, true, "us")].join("\n")
    );
}

#[test]
fn a_screens_rows_have_a_cell_for_each_header() {
    let trace = capture::nvprof().trace();
    let rows = Rows::new(&trace, View::Gpu, Nanos::ZERO);
    let cells = rows.cells(nvprof::spans(&trace, View::Gpu).next().unwrap());
    assert_eq!(cells.len(), rows.headers().len());
    assert_eq!([&cells[0], &cells[7], &cells[14]], ["3.0000us", "40.063KB", "[CUDA memcpy HtoD]"]);
}

#[test]
fn exported_csv() {
    insta::assert_snapshot!(text(|out| cuwhy::format::csv::write(&capture::nvprof().trace(), out)));
}

#[test]
fn the_text_report_fits_its_page() {
    let trace = read(PIPELINE).unwrap();
    for width in [60, 80, 140] {
        let report = text(|out| report::text::write(&trace, Page { width, colour: false }, out));
        assert_eq!(report.lines().find(|line| line.width() > width || line.ends_with(' ')), None, "at {width}");
    }
}

#[test]
fn a_measured_run_shows_its_bounds_checks_and_doubts() {
    let mut trace = sketch(&[
        ("cudaLaunchKernel", Kind::Call, 0, 0, 4_000),
        ("exact", Kind::Kernel, 1, 20_000, 300_000),
        ("cudaLaunchKernel", Kind::Call, 0, 4_000, 8_000),
        ("bound", Kind::Kernel, 2, 100_000, 630_000),
        ("cudaDeviceSynchronize", Kind::Call, 0, 90_000, 640_000),
    ]);
    (trace.meta.title, trace.meta.source) = ("two-kernels".into(), Source::Measured);
    trace.run = Some(Run {
        path: "two-kernels.ron".into(),
        step_lines: vec![4, 5, 6, 7],
        pass_walls: [650, 640, 630].map(Nanos::micros).into(),
        uninstrumented_walls: vec![Nanos::micros(635)],
        clock_uncertainty: Some(Nanos(3_100)),
        reads: vec![(Correlation::new(4).unwrap(), ReadResult::Differing(1024))],
        checks: vec![Check { verdict: Verdict::Undecided, line: 9, message: "one of the two is only a bound".into() }],
        ..Run::default()
    });
    insta::assert_snapshot!(text(|out| report::text::write(&trace, Page::default(), out)));

    let json: serde_json::Value = serde_json::from_str(&text(|out| report::json::write(&trace, out))).unwrap();
    let second = serde_json::json!({
        "line": 5, "name": "cudaLaunchKernel", "host_start_ns": 4000, "host_ns": 4000,
        "gpu_start_ns": 100_000, "gpu_end_ns": 630_000, "gpu_bound": true, "gpu_inferred": false,
    });
    assert_eq!(json["steps"][1], second);
    assert_eq!(json["steps"][3], serde_json::json!({"line": 7, "name": null, "host_start_ns": null, "host_ns": 0}));
}

#[test]
fn an_inferred_time_is_marked_in_every_view_and_file() {
    let mut trace =
        sketch(&[("cudaMemcpyAsync", Kind::Call, 0, 0, 4_000), ("inferred", Kind::Copy, 1, 9_000, 309_000)]);
    trace.meta.source = Source::Measured;
    trace.run = Some(Run { step_lines: vec![4], profile: Some("a test's".into()), ..Run::default() });
    let folder = tempfile::tempdir().unwrap();
    let marks: [(String, &[&str]); 6] = [
        (text(|out| report::text::write(&trace, Page::default(), out)), &["≈≈≈", "≈300 µs", "profile   a test's"]),
        (tables(&trace, false, "auto"), &["inferred (inferred)", "was worked out"]),
        (text(|out| report::json::write(&trace, out)), &[r#""gpu_inferred":true"#, r#""certainty":"inferred""#]),
        (text(|out| report::svg::write(&trace, out)), &["url(#inferred)", "≈300 µs"]),
        (text(|out| cuwhy::format::csv::write(&trace, out)), &["source,inferred,", "measured,true,"]),
        (text(|out| cuwhy::format::chrome::write(&trace, out)), &["its start was worked out"]),
    ];
    for (view, marks) in marks {
        marks.iter().for_each(|mark| assert!(view.contains(mark), "no {mark} in\n{view}"));
    }
    for write in [cuwhy::format::native::write, cuwhy::format::chrome::write] {
        let path = folder.path().join("copy");
        write(&trace, &mut std::fs::File::create(&path).unwrap()).unwrap();
        let copy = cuwhy::Input::new(path).load(Default::default()).unwrap();
        let certainties = copy.spans().map(|(_, span)| copy.label(&span).certainty);
        assert_eq!(Vec::from_iter(certainties), [Certainty::Exact, Certainty::Inferred]);
    }
}

#[test]
fn a_sparse_stretch_is_not_drawn_full() {
    let spans: Vec<_> = (0..9300).map(|n| ("tick", Kind::Kernel, 1, 100 * n, 100 * n + 10)).collect();
    let trace = sketch(&spans);
    let report = text(|out| report::text::write(&trace, Page::default(), out));
    assert!(report.contains(&format!("stream 1    {}", "▁".repeat(64))), "{report}");
    // A tenth of a bar 18 pixels high, over the whole width.
    assert!(text(|out| report::svg::write(&trace, out)).contains("h930v1.8h-930z"));
}

#[test]
fn names_stay_text_in_every_view() {
    let name = "=cmd|\"a\",\x1b[2J<script>&\n\u{202e}\u{ffff}";
    let mut trace =
        sketch(&[(name, Kind::Call, 0, 0, 900), (name, Kind::Kernel, 1, 10, 900), (name, Kind::Range, 0, 0, 900)]);
    (trace.meta.title, trace.meta.producer) = (name.into(), Some(name.into()));
    trace.meta.warnings.push(format!("a,{name}"));
    trace.meta.processes[0].thread_names.insert(ThreadId(1), name.into());
    let svg = text(|out| report::svg::write(&trace, out));
    let sheets = [tables(&trace, true, "auto"), text(|out| cuwhy::format::csv::write(&trace, out))];
    let plain = [tables(&trace, false, "auto"), text(|out| report::text::write(&trace, Page::default(), out))];
    for view in sheets.iter().chain(&plain).chain([&svg]) {
        assert!(view.contains("cmd|") && !view.contains(['\x1b', '\u{202e}']), "{view}");
    }
    assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script") && !svg.contains('\u{ffff}'));
    for sheet in &sheets {
        let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(sheet.as_bytes());
        assert!(reader.records().all(|row| row.unwrap().iter().all(|cell| !cell.starts_with("=cmd"))), "{sheet}");
    }
}

#[test]
fn an_empty_trace_has_every_view() {
    let trace = sketch(&[]);
    assert!(tables(&trace, false, "auto").contains("No kernels were profiled."));
    assert!(text(|out| report::text::write(&trace, Page::default(), out)).contains("No CUDA calls or GPU work"));
    assert!(text(|out| report::svg::write(&trace, out)).ends_with("</svg>\n"));
}

#[test]
fn nested_ranges_of_one_name_count_their_work_once() {
    let trace = sketch(&[
        ("launch", Kind::Call, 0, 10, 12),
        ("inside", Kind::Kernel, 1, 500, 530),
        ("launch", Kind::Call, 0, 200, 202),
        ("outside", Kind::Kernel, 1, 600, 700),
        ("Step#1", Kind::Range, 0, 0, 100),
        ("Step#2", Kind::Range, 0, 5, 50),
    ]);
    let [step] = &summary::by_range(&trace)[..] else { panic!("one name") };
    let contents = step.contents.iter().map(|(_, durations)| (durations.count, durations.total.0));
    assert_eq!((step.name, step.durations.count, contents.collect()), ("Step", 2, vec![(1, 2), (1, 30)]));
}

#[test]
fn totals_agree_with_counting_each_nanosecond() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut span = |_| {
            let start = random.i64(0..300);
            ("k", Kind::Kernel, random.u64(1..4), start, start + random.i64(0..20))
        };
        let spans: Vec<_> = (0..=seed).map(&mut span).collect();
        let (trace, window) = (sketch(&spans), Interval::new(Nanos(100), Nanos(200)));
        let running = |now: i64| spans.iter().filter(|span| (span.3..span.4).contains(&now)).count() as i64;
        assert_eq!(Totals::of(&trace).gpu_busy.0, (0..320).filter(|&now| running(now) > 0).count() as i64);
        let inside: Nanos = summary::by_name(&trace, Some(window), |_| true).iter().map(|n| n.durations.total).sum();
        assert_eq!(inside.0, (100..200).map(running).sum::<i64>());
    }
}
