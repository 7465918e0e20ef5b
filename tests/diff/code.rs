//! Which lines and operators changed.

use cuwhy::analysis::diff::{Subject, Verdict};
use cuwhy::report::diff::headline;
use cuwhy::trace::{
    Correlation, Frame, Interval, Kind, Label, Nanos, Place, Position, Process, Shape, SiteInterner, Span, StreamId,
    ThreadId, Trace, TraceBuilder,
};

use crate::training::compare;

/// Thirty steps, in each of which these lines run their operators, whose kernels take so many microseconds.
fn run(folder: &str, lines: &[(u32, &str, i64)]) -> Trace {
    let (mut builder, mut interner) = (TraceBuilder::default(), SiteInterner::default());
    let (process, thread) = (builder.meta.add_process(Process::default()), Place::Thread(ThreadId(1)));
    let (mut now, mut id) = (0, 0);
    let micros = |start, end| Interval::new(Nanos::micros(start), Nanos::micros(end));
    for step in 0..30 {
        let start = now;
        for &(line, operator, time) in lines {
            let operator_frame = Frame { function: operator.into(), file: String::new(), position: Position::Operator };
            let frames = [operator_frame, Frame::parse(&format!("{folder}/train.py({line}): step"))];
            let site = interner.intern(&mut builder.tables, frames.into_iter());
            let name = builder.labels.intern_name("cudaLaunchKernel");
            let launch = builder.labels.intern(Label { site, ..Label::new(name, Kind::Call, Shape::None) });
            let kernel = builder.labels.add(&format!("{operator} kernel"), Kind::Kernel, Shape::None);
            id += 1;
            let span = |time, label| Span { correlation: Correlation::new(id), ..Span::new(time, label) };
            builder.add(process, thread, span(micros(now, now + 4), launch));
            builder.add(
                process,
                Place::Stream(StreamId::default()),
                span(micros(now + 5, now + 5 + time + step % 2), kernel),
            );
            now += 10 + time;
        }
        let mark = builder.labels.add(&format!("ProfilerStep#{step}"), Kind::Range, Shape::None);
        builder.add(process, thread, Span::new(micros(start, now), mark));
    }
    builder.finish()
}

fn changed(a: Trace, b: Trace) -> (Vec<(String, Verdict)>, String) {
    let found = compare(a, b);
    let on_gpu = found.code.iter().filter(|row| matches!(row.subject, Subject::Code { on_gpu: true, .. }));
    let rows = on_gpu
        .filter(|row| row.change.verdict != Verdict::Same)
        .map(|row| (row.subject.key().to_owned(), row.change.verdict));
    (rows.collect(), headline(&found))
}

#[test]
fn a_slower_line_and_its_operator_are_named() {
    let lines = |time| [(10, "aten::mm", time), (11, "aten::relu", 300)];
    let (rows, headline) = changed(run("/old", &lines(500)), run("/new", &lines(900)));
    assert_eq!(rows, [("train.py:10".to_owned(), Verdict::Slower), ("aten::mm".to_owned(), Verdict::Slower)]);
    assert!(headline.ends_with("Most of the change is at train.py:10."), "{headline}");
}

#[test]
fn lines_that_an_edit_moved_are_still_paired() {
    let a = run("/old", &[(10, "aten::mm", 500), (11, "aten::relu", 300), (12, "aten::sum", 200)]);
    let b = run(
        "/new",
        &[(10, "aten::clone", 400), (11, "aten::mm", 500), (12, "aten::relu", 300), (13, "aten::sum", 300)],
    );
    let (rows, _) = changed(a, b);
    let lines: Vec<_> = rows
        .iter()
        .filter(|(name, _)| name.starts_with("train.py"))
        .map(|(name, verdict)| (&name[..], *verdict))
        .collect();
    assert_eq!(lines, [("train.py:10 in B", Verdict::Added), ("train.py:12 (line 13 in B)", Verdict::Slower)]);
}
