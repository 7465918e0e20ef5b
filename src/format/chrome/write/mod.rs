//! Writes a trace with PyTorch's categories and argument names, which other tools know.
//!
//! Perfetto drops a slice that partly overlaps another on its row, so each lane gets a row of its own.

mod tables;

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::metadata::{ExportedRow, ExportedRows, ExportedTrace, ROW_EVENT, TABLE_EVENT, TRACE_EVENT};
use super::scan;
use crate::format::form::Form;
use crate::format::{Origin, Origins, native};
use crate::trace::tables::{Row as TableRow, Writer as TableWriter};
use crate::trace::{
    Api, DeviceId, Frame, Gpus, Kind, Label, Layer, Nanos, Place, PrintableJson, ProcessId, Run, Shape, Source, Span,
    SpanRef, Trace, TrackId, TrackKey,
};

/// Without spans' lines, operators and modules.
pub fn write(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    write_with(trace, &Origins::default(), out)
}

pub fn write_with(trace: &Trace, origins: &Origins, out: &mut dyn Write) -> io::Result<()> {
    let out = &mut PrintableJson(out);
    let shift = trace.extent().map_or(Nanos::ZERO, |extent| (Nanos::ZERO - extent.start).max(Nanos::ZERO));
    out.write_all(br#"{"displayTimeUnit":"ns","#)?;
    if let Some(epoch) = trace.meta.epoch {
        write!(out, r#""baseTimeNanoseconds":{},"#, (epoch - shift).0)?;
    }
    let run = trace.run.as_ref().map(|run| Run { other_passes: Vec::new(), ..run.clone() });
    let about = ExportedTrace { meta: trace.meta.clone(), run, shift, version: Some(native::VERSION) };
    write!(out, "\"traceEvents\":[\n{{\"ph\":\"M\",\"name\":\"{TRACE_EVENT}\",\"pid\":1,\"tid\":1,\"args\":")?;
    serde_json::to_writer(&mut *out, &about)?;
    out.write_all(b"}")?;

    // Perfetto takes a tid to name one thread across all processes, and a tid equal to a pid for a main thread. So tids
    // start above the most pids that there can be.
    let last_tid = trace.tracks().len() + trace.meta.processes.len() * (1 + trace.tables.counters.len());
    let gpus = Gpus::of(trace);
    let mut writer = Writer {
        trace,
        out,
        shift,
        pids: BTreeMap::new(),
        last_tid,
        first_rows: Vec::new(),
        arrows: 0,
        line: Vec::new(),
    };
    writer.rows(&gpus)?;
    trace.tables.write(&mut writer)?;
    writer.spans(origins)?;
    writer.flows()?;
    writer.links()?;
    writer.samples(&gpus)?;
    writer.readings(&gpus)?;
    out.write_all(b"\n]}\n")
}

#[derive(Clone, Copy)]
struct Row {
    pid: usize,
    tid: usize,
}

struct Writer<'a> {
    trace: &'a Trace,
    out: &'a mut dyn Write,
    shift: Nanos,
    pids: BTreeMap<(ProcessId, Option<DeviceId>), usize>,
    last_tid: usize,
    /// The row of each track's first lane. Its other lanes follow it.
    first_rows: Vec<Row>,
    arrows: u64,
    line: Vec<u8>,
}

impl TableWriter for Writer<'_> {
    type Error = io::Error;

    /// In pieces, since readers limit the size of an event.
    fn table<R: TableRow>(&mut self, table: &'static str, rows: &[R]) -> io::Result<()> {
        rows.chunks(256)
            .try_for_each(|rows| self.metadata(TABLE_EVENT, Row { pid: 1, tid: 1 }, &ExportedRows { table, rows }))
    }
}

impl Writer<'_> {
    fn metadata(&mut self, name: &str, Row { pid, tid }: Row, arguments: &impl Serialize) -> io::Result<()> {
        let arguments = serde_json::to_string(arguments)?;
        write!(self.out, ",\n{{\"ph\":\"M\",\"name\":\"{name}\",\"pid\":{pid},\"tid\":{tid},\"args\":{arguments}}}")
    }

    /// A viewer's process is the host side of one of ours, or one of its devices. Gives its pid.
    fn group(&mut self, gpus: &Gpus, process: ProcessId, device: Option<DeviceId>) -> io::Result<usize> {
        let count = self.pids.len();
        let pid = *self.pids.entry((process, device)).or_insert(count + 1);
        if pid > count {
            let name = group_name(self.trace, gpus, process, device);
            self.metadata("process_name", Row { pid, tid: 0 }, &json!({"name": name}))?;
            self.metadata("process_sort_index", Row { pid, tid: 0 }, &json!({"sort_index": pid}))?;
        }
        Ok(pid)
    }

    fn add_row(&mut self, pid: usize, name: &str, order: usize) -> io::Result<Row> {
        self.last_tid += 1;
        let row = Row { pid, tid: self.last_tid };
        self.metadata("thread_name", row, &json!({"name": name}))?;
        self.metadata("thread_sort_index", row, &json!({"sort_index": order}))?;
        Ok(row)
    }

    fn rows(&mut self, gpus: &Gpus) -> io::Result<()> {
        let trace = self.trace;
        for track in trace.tracks() {
            let TrackKey { process, place, .. } = track.key;
            let device = if let Place::Stream(stream) = place { Some(stream.device) } else { None };
            let pid = self.group(gpus, process, device)?;
            self.first_rows.push(Row { pid, tid: self.last_tid + 1 });
            for lane in 0..track.lanes().len() {
                // Even places in the order, which leaves room for a row of samples above any.
                let row = self.add_row(pid, &row_name(trace, track.key, lane), 2 * (self.last_tid + 1))?;
                self.metadata(ROW_EVENT, row, &ExportedRow { process, place })?;
            }
        }
        Ok(())
    }

    fn row_of(&self, span: SpanRef) -> Row {
        let first = self.first_rows[span.track.index()];
        Row { tid: first.tid + span.lane as usize, ..first }
    }

    /// A sample or a reading can come before the first span, and is then drawn at the file's zero at the earliest.
    fn in_file(&self, time: Nanos) -> Nanos {
        Nanos(time.0.saturating_add(self.shift.0).max(0))
    }

    fn begin_event(&mut self, head: &[u8], Row { pid, tid }: Row, time: Nanos) {
        self.line.clear();
        self.line.extend_from_slice(b",\n{");
        self.line.extend_from_slice(head);
        self.number(",\"pid\":", pid as u64);
        self.number(",\"tid\":", tid as u64);
        self.micros(",\"ts\":", self.in_file(time));
    }

    fn number(&mut self, before: &str, number: u64) {
        self.line.extend_from_slice(before.as_bytes());
        self.line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    fn micros(&mut self, before: &str, time: Nanos) {
        let nanos = time.0.unsigned_abs();
        self.number(before, nanos / 1000);
        self.line.push(b'.');
        self.line.extend([100, 10, 1].map(|unit| b'0' + (nanos / unit % 10) as u8));
    }

    fn spans(&mut self, origins: &Origins) -> io::Result<()> {
        let trace = self.trace;
        for (track, content) in trace.tracks_with_ids() {
            let mut templates = HashMap::default();
            for at in in_time_order(trace, track) {
                let span = trace.span(at);
                let origin = origins.index_of(trace, at);
                let template = templates.entry((span.label, origin)).or_insert_with(|| {
                    Template::new(trace, content.key, trace.label(&span), origin.map(|index| &origins.all[index]))
                });
                self.begin_event(template.head.as_bytes(), self.row_of(at), span.time.start);
                self.micros(",\"dur\":", span.time.duration());
                self.arguments(&span, template);
                self.out.write_all(&self.line)?;
            }
        }
        Ok(())
    }

    fn arguments(&mut self, span: &Span, template: &Template) {
        self.line.extend_from_slice(b",\"args\":{");
        let given = span.arguments.and_then(|id| self.trace.arguments.text(id)).unwrap_or_default();
        let _ = scan::members(given.as_bytes(), |key, value| {
            let is_ours = key == b"correlation" || template.keys.iter().any(|ours| ours.as_bytes() == key);
            if !is_ours {
                [b"\"", key, b"\":", value, b","].into_iter().for_each(|piece| self.line.extend_from_slice(piece));
            }
        });
        self.line.extend_from_slice(template.arguments.as_bytes());
        match span.correlation {
            Some(id) => self.number("\"correlation\":", id.get().into()),
            // Otherwise a reader would take the source's own id.
            None if given.contains("\"correlation") => self.number("\"correlation\":", 0),
            None => _ = self.line.pop_if(|last| *last == b','),
        }
        self.line.extend_from_slice(b"}}");
    }

    /// An arrow from each call to each operation that it launched.
    fn flows(&mut self) -> io::Result<()> {
        let trace = self.trace;
        let streams = trace.tracks_with_ids().filter(|(_, track)| track.key.operations_of().is_some());
        let launches = streams.flat_map(|(track, _)| trace.spans_of(track)).filter_map(|(at, work)| {
            let call = trace.call_of(at)?;
            Some([(call, trace.span(call).time.start), (at, work.time.start)])
        });
        let heads = [r#""ph":"s","cat":"ac2g","name":"launch""#, r#""ph":"f","bp":"e","cat":"ac2g","name":"launch""#];
        launches.into_iter().try_for_each(|ends| self.arrow(heads, ends))
    }

    fn arrow(&mut self, heads: [&str; 2], ends: [(SpanRef, Nanos); 2]) -> io::Result<()> {
        self.arrows += 1;
        for (head, (at, time)) in heads.into_iter().zip(ends) {
            self.begin_event(head.as_bytes(), self.row_of(at), time);
            self.number(",\"id\":", self.arrows);
            self.line.push(b'}');
            self.out.write_all(&self.line)?;
        }
        Ok(())
    }
}

/// Arguments were stored in about this order, so each of their blocks is unpacked about once.
fn in_time_order(trace: &Trace, track: TrackId) -> impl Iterator<Item = SpanRef> {
    let mut spans: Vec<_> = trace.spans_of(track).map(|(at, span)| (span.time.start, at)).collect();
    spans.sort();
    spans.into_iter().map(|(_, at)| at)
}

/// The text that all of a track's spans with one label and one origin share.
struct Template {
    head: String,
    /// Members, each with a comma after it.
    arguments: String,
    keys: Vec<String>,
}

impl Template {
    fn new(trace: &Trace, key: TrackKey, label: &Label, origin: Option<&Origin>) -> Self {
        let form = Form::of(label, &trace.labels);
        let mut arguments = Map::new();
        let mut put = |key: &str, value: Value| _ = (!value.is_null()).then(|| arguments.insert(key.to_owned(), value));
        if let Place::Stream(stream) = key.place {
            put("device", json!(stream.device));
            put("stream", json!(stream.number));
        }
        match label.shape {
            Shape::None | Shape::Gap(_) => {}
            Shape::Call { .. } => put("driver call", json!(form.driver_call)),
            Shape::Kernel(launch) => {
                put("grid", json!(launch.grid));
                put("block", json!(launch.block));
                put("registers per thread", json!(launch.registers));
                put("shared memory", json!(launch.shared()));
            }
            Shape::Copy(transfer) => {
                put("bytes", json!(transfer.bytes));
                put("copies", json!(transfer.batch));
                put("source memory", json!(transfer.from));
                put("destination memory", json!(transfer.to));
            }
            Shape::Memset { bytes, .. } => put("bytes", json!(bytes)),
        }
        put("stack", json!(label.site.map(|site| Vec::from_iter(trace.tables.frames_of(site).map(Frame::to_string)))));
        if let Some(Origin { line, operator, module }) = origin {
            for (key, text) in [("from line", line), ("from operator", operator), ("from module", module)] {
                put(key, json!((!text.is_empty()).then_some(text)));
            }
        }
        put("timing", json!(label.certainty.caveat()));
        let (category, name) = (category(label, key.place), json!(trace.labels.name(label.name)));
        Self {
            head: format!(r#""ph":"X","cat":"{category}","name":{name},"cuwhy":{}"#, json!(form)),
            arguments: arguments.iter().map(|(key, value)| format!("\"{key}\":{value},")).collect(),
            keys: arguments.keys().cloned().collect(),
        }
    }
}

fn category(label: &Label, place: Place) -> &'static str {
    match label.kind {
        Kind::Call if matches!(label.shape, Shape::Call { api: Api::Driver, .. }) => "cuda_driver",
        Kind::Call => "cuda_runtime",
        Kind::HostWork => "host_work",
        Kind::Operator => "cpu_op",
        Kind::PythonFrame => "python_function",
        Kind::Range if matches!(place, Place::Stream(_)) => "gpu_user_annotation",
        Kind::Range => "user_annotation",
        Kind::Kernel => "kernel",
        Kind::Copy => "gpu_memcpy",
        Kind::Memset => "gpu_memset",
        Kind::HostFunction => "host_function",
        Kind::Sync => "cuda_sync",
        Kind::Overhead => "overhead",
        Kind::Unrecorded => "unrecorded",
        Kind::Migration => "migration",
        Kind::PageFault => "page_fault",
    }
}

fn group_name(trace: &Trace, gpus: &Gpus, id: ProcessId, device: Option<DeviceId>) -> String {
    let process = trace.meta.process(id);
    let mut parts = vec![process.rank.map_or_else(|| process.name.clone(), |rank| format!("rank {rank}"))];
    if let Some(device) = device {
        parts.push(gpus.get(id, device).to_string());
        parts.extend(process.devices.get(&device).map(|device| device.name.clone()));
    }
    if trace.meta.source != Source::Imported {
        parts.push(trace.meta.source.to_string());
    }
    parts.retain(|part| !part.is_empty());
    parts.join(", ")
}

fn row_name(trace: &Trace, key: TrackKey, lane: usize) -> String {
    let process = trace.meta.process(key.process);
    let place = match key.place {
        Place::Thread(thread) => process.thread_name(thread),
        Place::Stream(stream) => process.stream_name(stream),
    };
    let layer = match key.layer {
        Layer::Ranges => " ranges",
        Layer::PythonFrames => " Python",
        Layer::Operators => " operators",
        Layer::Work => "",
        Layer::Notes => " notes",
    };
    if lane == 0 { format!("{place}{layer}") } else { format!("{place}{layer} +{lane}") }
}
