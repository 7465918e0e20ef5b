//! A call keeps its site wherever it goes, and its site never splits a table's row.

use std::collections::BTreeSet;
use std::process::Command;

use cuwhy::format::{chrome, native};
use cuwhy::trace::{Frame, Nanos, Selection};

use super::versions::version_2;
use super::*;

const RECORDING: &str = "../record/thrust_calls.cuwhy";

/// Each call's name, id and stack.
fn calls(trace: &Trace) -> Vec<(String, Option<u32>, Vec<Frame>)> {
    let calls = trace.spans().map(|(_, span)| span).filter(|span| trace.label(span).kind == Kind::Call);
    let calls = calls.map(|span| {
        let frames = trace.label(&span).site.into_iter().flat_map(|site| trace.tables.frames_of(site));
        (trace.name(&span).to_owned(), span.correlation.map(|id| id.get()), frames.cloned().collect())
    });
    calls.collect()
}

#[test]
fn sites_survive_storing_exporting_merging_and_selecting() {
    let (recording, sample) = (open(RECORDING), version_2());
    for write in [native::write as format::Draw, chrome::write] {
        assert_eq!(calls(&read(written(write, &recording))), calls(&recording));
    }
    let merged = format::merge(vec![("a".into(), sample.clone()), ("b".into(), recording.clone())]).unwrap();
    assert_eq!(calls(&merged), [calls(&sample), calls(&recording)].concat());

    // The window cuts the second call short, and holds the third.
    let window = Selection { from: Some(Nanos(220)), to: Some(Nanos(500)), range: None };
    let kept = window.apply(sample.clone()).unwrap();
    assert_eq!(calls(&kept), calls(&sample)[1..3]);
    assert_eq!(calls(&read(written(native::write, &kept))), calls(&kept));
}

#[test]
fn a_call_from_many_sites_is_one_row_in_every_table() {
    let syncs = calls(&open(RECORDING)).into_iter().filter(|(name, ..)| name == "cudaStreamSynchronize");
    let stacks: Vec<_> = syncs.map(|(.., stack)| stack).collect();
    assert!(BTreeSet::from_iter(&stacks).len() > 1);
    let printed = |options: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_cuwhy")).args(options).arg(data(RECORDING)).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    for options in [&["report"][..], &["report", "--print-api-summary"], &["report", "--csv"]] {
        let text = printed(options);
        let rows = text.lines().map(|line| Vec::from_iter(line.split([' ', ',', '"'])));
        let rows: Vec<_> = rows.filter(|cells| cells.contains(&"cudaStreamSynchronize")).collect();
        assert!(matches!(&rows[..], [row] if row.contains(&&*stacks.len().to_string())), "{text}");
    }
    let sample = data(RECORDING);
    for options in [&["report", "--json"][..], &["diff", "--json", sample.to_str().unwrap()]] {
        assert_eq!(printed(options).matches(r#""name":"cudaStreamSynchronize""#).count(), 1, "{options:?}");
    }
}
