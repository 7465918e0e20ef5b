//! Every span as a row, in order of start, for spreadsheets and data frames. docs/reports.md lists the columns.

use std::io::{self, Write};

use super::{Origin, Origins};
use crate::trace::{Certainty, Gpus, Label, Place, Shape, Trace, TrackKey, spreadsheet_text};

#[rustfmt::skip]
const HEADER: [&str; 23] = [
    "start_ns", "duration_ns", "correlation", "process", "thread", "device", "stream", "kind", "name", "bound", "bytes",
    "direction", "from", "to", "grid", "block", "registers", "source", "inferred", "copies", "line", "operator",
    "module",
];

/// Leaves the lines, operators and modules empty.
pub fn write(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    write_with(trace, &Origins::default(), out)
}

pub fn write_with(trace: &Trace, origins: &Origins, out: &mut dyn Write) -> io::Result<()> {
    // Most of a row depends only on its track, its label or its origin, so that text is made once.
    let gpus = Gpus::of(trace);
    let places: Vec<_> = trace.tracks().iter().map(|track| joined(place(trace, &gpus, track.key))).collect();
    let labels: Vec<_> = trace.labels.iter().map(|(_, label)| joined(description(trace, label))).collect();
    let fields = |Origin { line, operator, module }| joined([line, operator, module]);
    let origin_texts: Vec<_> = origins.all.iter().cloned().map(fields).collect();
    writeln!(out, "{}", HEADER.join(","))?;
    let (mut row, mut number) = (Vec::new(), itoa::Buffer::new());
    for at in trace.spans_by_start(|_| true) {
        let span = trace.span(at);
        let correlation = span.correlation.map(|id| i64::from(id.get()));
        row.clear();
        for value in [Some(span.time.start.0), Some(span.time.duration().0), correlation] {
            row.extend(value.map_or("", |value| number.format(value)).as_bytes());
            row.push(b',');
        }
        row.extend(&places[at.track.index()]);
        row.push(b',');
        row.extend(&labels[span.label.index()]);
        row.push(b',');
        row.extend(origins.index_of(trace, at).map_or(&b",,"[..], |index| &origin_texts[index]));
        row.push(b'\n');
        out.write_all(&row)?;
    }
    Ok(())
}

/// The fields with their quotes and commas, and no line end.
fn joined<const N: usize>(fields: [String; N]) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    fields.iter().for_each(|field| writer.write_field(&*spreadsheet_text(field)).expect("memory takes any text"));
    writer.write_record(None::<&[u8]>).expect("memory takes any text");
    let mut text = writer.into_inner().expect("memory takes any text");
    text.pop();
    text
}

fn place(trace: &Trace, gpus: &Gpus, key: TrackKey) -> [String; 4] {
    let process = trace.meta.process(key.process);
    let (thread, device, stream) = match key.place {
        Place::Thread(id) => {
            let name = process.thread_names.get(&id).map(|name| format!("{name} ({})", id.0));
            (name.unwrap_or_else(|| id.0.to_string()), String::new(), String::new())
        }
        Place::Stream(id) => {
            let name = process.streams.get(&id).and_then(|info| info.name.clone());
            (
                String::new(),
                gpus.get(key.process, id.device).0.to_string(),
                name.unwrap_or_else(|| id.number.to_string()),
            )
        }
    };
    let name = match (process.rank, process.pid) {
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(pid)) => pid.to_string(),
        (None, None) => process.name.clone(),
    };
    [name, thread, device, stream]
}

fn description(trace: &Trace, label: &Label) -> [String; 13] {
    let [mut bytes, mut direction, mut from, mut to, mut grid, mut block, mut registers] = [const { String::new() }; 7];
    let mut copies = String::new();
    match label.shape {
        Shape::Copy(copy) => {
            bytes = copy.bytes.map(|bytes| bytes.0.to_string()).unwrap_or_default();
            copies = copy.batch.unwrap_or(1).to_string();
            direction = copy.direction.abbreviation().to_owned();
            [from, to] = [copy.from, copy.to].map(|memory| format!("{memory:?}"));
        }
        Shape::Memset { bytes: size, memory } => {
            bytes = size.map(|bytes| bytes.0.to_string()).unwrap_or_default();
            to = format!("{memory:?}");
        }
        Shape::Kernel(launch) => {
            [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x} {y} {z}"));
            registers = launch.registers.map(|count| count.to_string()).unwrap_or_default();
        }
        Shape::None | Shape::Gap(_) | Shape::Call { .. } => {}
    }
    let (kind, name) = (label.kind.key().to_owned(), trace.labels.name(label.name).to_owned());
    let [bound, inferred] = [Certainty::Bound, Certainty::Inferred].map(|mark| (label.certainty == mark).to_string());
    let source = trace.meta.source.to_string();
    [kind, name, bound, bytes, direction, from, to, grid, block, registers, source, inferred, copies]
}
