//! Reading, selecting and exporting traces.

mod chrome;
mod command;
mod exports;
mod mutation;
mod own_files;
mod points;
mod producers;
mod selection;
mod sites;
mod stopped;
mod versions;

use std::io::Write;
use std::path::{Path, PathBuf};

use cuwhy::format::{self, Problem, ReadOptions};
use cuwhy::trace::{Counter, Kind, Trace};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/formats").join(name)
}

fn try_read(bytes: impl Into<Vec<u8>>) -> Result<Trace, Problem> {
    format::read_bytes(bytes.into(), ReadOptions::default())
}

fn read(bytes: impl Into<Vec<u8>>) -> Trace {
    try_read(bytes).unwrap()
}

fn open(name: &str) -> Trace {
    read(std::fs::read(data(name)).unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn written(write: format::Draw, trace: &Trace) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(trace, &mut bytes).unwrap();
    bytes
}

/// Name, start and end of the spans of one kind, by start.
fn of_kind(trace: &Trace, kind: Kind) -> Vec<(&str, i64, i64)> {
    let spans = trace.spans().map(|(_, span)| span).filter(|span| trace.label(span).kind == kind);
    let mut found: Vec<_> = spans.map(|span| (trace.name(&span), span.time.start.0, span.time.end.0)).collect();
    found.sort_by_key(|&(name, start, _)| (start, name));
    found
}

/// Each reading's process, time, counter and value.
fn readings(trace: &Trace) -> Vec<(u32, i64, Counter, f64)> {
    let (all, counters) = (trace.tables.readings.iter(), &trace.tables.counters);
    all.map(|it| (it.at.process.0, it.at.time.0, counters[it.counter.index()].clone(), it.value)).collect()
}

/// A complete event as PyTorch writes it. `row` is the pid and tid.
fn event(category: &str, name: &str, row: (i64, i64), start: i64, length: i64, arguments: &str) -> String {
    let (pid, tid) = row;
    format!(
        r#"{{"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":{tid},"ts":{start},"dur":{length},"args":{{{arguments}}}}}"#
    )
}

/// A launch on a thread at `start`, and its kernel on stream 7 from `runs_at`.
fn launch(name: &str, thread: (i64, i64), id: u32, start: i64, runs_at: i64) -> String {
    let call = event("cuda_runtime", "cudaLaunchKernel", thread, start, 1, &format!(r#""correlation":{id}"#));
    let kernel = event("kernel", name, (0, 7), runs_at, 5, &format!(r#""device":0,"stream":7,"correlation":{id}"#));
    format!("{call},\n{kernel}")
}

fn document(header: &str, events: &[String]) -> String {
    format!("{{{header}\"traceEvents\":[\n{}\n]}}", events.join(",\n"))
}
