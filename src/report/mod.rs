//! Headless views of a trace: text, tables, JSON and SVG.

pub mod diff;
pub mod explain;
pub mod export;
pub mod groups;
pub mod json;
pub mod nvprof;
mod page;
mod picture;
pub mod svg;
pub mod text;

use std::io::{self, BufWriter, Write};

pub use page::{Ink, Page, cut, fit, wrap};
use serde::Serialize;

use crate::analysis::summary::by_label;
use crate::trace::{Label, Place, PrintableJson, Trace, percent};

/// How every `--json` is written: one line that is safe to show in a terminal.
pub fn print_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    // serde_json writes a few bytes at a time, which is slow through a trait object.
    let mut out = PrintableJson(BufWriter::new(out));
    serde_json::to_writer(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

/// The GPUs, the tool that took the timings, and the driver, as far as they are known.
fn provenance(trace: &Trace) -> Vec<String> {
    let names = trace.meta.device_names().into_iter().map(str::to_owned);
    names
        .chain(trace.meta.producer.clone())
        .chain(trace.meta.driver.iter().map(|cuda| format!("CUDA {cuda}")))
        .collect()
}

/// Whether a span on a stream has such a label. A selection leaves labels behind that no span has.
fn has_label(trace: &Trace, is_such: impl Fn(&Label) -> bool) -> bool {
    let on_streams = || by_label(trace, None, |track| matches!(track.key.place, Place::Stream(_)));
    trace.labels.iter().any(|(_, label)| is_such(label)) && on_streams().any(|(id, _)| is_such(trace.labels.get(id)))
}

/// "1,024".
fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// "1 copy", "2 passes", "1,024 calls".
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ies", grouped(count)),
        _ if noun.ends_with("ss") || noun.ends_with("ch") => format!("{} {noun}es", grouped(count)),
        _ => format!("{} {noun}s", grouped(count)),
    }
}
