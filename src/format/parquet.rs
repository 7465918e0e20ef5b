//! A folder for each table, with a Parquet file in it for each rank. docs/ranks.md lists the columns.
//!
//! A part depends on no other rank's file, so each node can write its own into one shared folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use rayon::prelude::*;

use super::{Origins, WriteError, write_whole};
use crate::ranks::{Series, is_communication};
use crate::trace::tables::of_process;
use crate::trace::{Gpus, Nanos, Pattern, Place, Process, ProcessId, Shape, Span, Trace};

const ROWS_IN_A_GROUP: usize = 1 << 16;
/// Every table starts with these.
const WHOSE: &str = "rank:int process:text source:text";

enum Cell {
    Null,
    Int(i64),
    Real(f64),
    Text(ByteArray),
}

fn int(value: Option<impl TryInto<i64>>) -> Cell {
    value.and_then(|value| value.try_into().ok()).map_or(Cell::Null, Cell::Int)
}

fn text(value: &str) -> Cell {
    if value.is_empty() { Cell::Null } else { Cell::Text(value.into()) }
}

pub fn write(trace: &Trace, origins: &Origins, folder: &Path) -> Result<(), WriteError> {
    let (gpus, communicates, mut taken) = (Gpus::of(trace), is_communication(trace), BTreeSet::new());
    let named = trace.processes_with_spans().into_iter().map(|process| {
        let name = part_name(trace.meta.process(process));
        let name = if taken.insert(name.clone()) { name } else { format!("{name}.{}", process.0) };
        Part { trace, origins, gpus: &gpus, communicates: &communicates, folder, process, name }
    });
    named.collect::<Vec<_>>().par_iter().try_for_each(|part| {
        part.spans()?;
        part.collectives()?;
        part.samples()?;
        part.readings()?;
        part.allocations()
    })
}

/// Only letters, digits and hyphens, whatever the host calls itself.
fn part_name(process: &Process) -> String {
    let host = process.host.iter().flat_map(|host| host.chars()).filter(|&it| it.is_ascii_alphanumeric() || it == '-');
    match process.rank {
        Some(rank) => format!("rank-{rank}"),
        None => format!("process-{}-{}", host.take(64).collect::<String>(), process.pid.unwrap_or(0)),
    }
}

struct Part<'a> {
    trace: &'a Trace,
    origins: &'a Origins,
    gpus: &'a Gpus,
    /// By label.
    communicates: &'a [bool],
    folder: &'a Path,
    process: ProcessId,
    name: String,
}

impl Part<'_> {
    /// Since 1970 where the trace knows the time of day, so that parts from different files agree.
    fn time(&self, time: Nanos) -> Cell {
        int(time.0.checked_add(self.trace.meta.epoch.unwrap_or_default().0))
    }

    fn spans(&self) -> Result<(), WriteError> {
        let trace = self.trace;
        let spans = trace.tracks_of(self.process).flat_map(|(track, _)| trace.spans_of(track));
        let rows = spans.map(|(at, span)| {
            let (label, origin) =
                (trace.label(&span), self.origins.index_of(trace, at).map(|it| &self.origins.all[it]));
            let (thread, stream) = match trace.track(at.track).key.place {
                Place::Thread(thread) => (Some(thread.0), None),
                Place::Stream(stream) => (None, Some(stream)),
            };
            let bytes = match label.shape {
                Shape::Copy(copy) => copy.bytes,
                Shape::Memset { bytes, .. } => bytes,
                _ => None,
            };
            [
                self.time(span.time.start),
                Cell::Int(span.time.duration().0),
                int(span.correlation.map(|id| id.get())),
                int(thread),
                int(stream.map(|it| self.gpus.get(self.process, it.device).0)),
                int(stream.map(|it| it.number)),
                text(label.kind.key()),
                text(trace.name(&span)),
                text(label.certainty.name()),
                int(bytes.map(|it| it.0)),
                origin.map_or(Cell::Null, |it| text(&it.line)),
                origin.map_or(Cell::Null, |it| text(&it.operator)),
                origin.map_or(Cell::Null, |it| text(&it.module)),
            ]
        });
        let columns = "start_ns:int duration_ns:int correlation:int thread:int device:int stream:int kind:text name:text \
                       certainty:text bytes:int line:text operator:text module:text";
        self.table("spans", columns, rows)
    }

    fn collectives(&self) -> Result<(), WriteError> {
        let (trace, process) = (self.trace, self.process);
        let streams = trace.tracks_of(process).filter(|(_, track)| track.key.operations_of().is_some());
        let spans = streams.flat_map(|(track, _)| trace.spans_of(track)).map(|(_, span)| span);
        let mut kernels: Vec<Span> = spans.filter(|span| self.communicates[span.label.index()]).collect();
        kernels.sort_by_key(|span| span.time);
        let mut counts = BTreeMap::<Series, i64>::new();
        let rows = kernels.into_iter().map(|span| {
            let stated = trace.collective(process, &span);
            let series = Series::of(trace, process, &span);
            let sequence = *counts.entry(series).and_modify(|count| *count += 1).or_default();
            let (group, size) = match series {
                Series::Stated(group) => (format!("{:016x}", group.id), Some(group.size)),
                Series::Named(_) => (trace.name(&span).to_owned(), trace.meta.process(process).world_size),
            };
            [
                self.time(span.time.start),
                Cell::Int(span.time.duration().0),
                int(span.correlation.map(|id| id.get())),
                text(&group),
                int(size),
                Cell::Int(sequence),
                text(stated.map_or_else(|| Pattern::of_name(trace.name(&span)), |it| it.pattern).name()),
                int(stated.and_then(|it| Some(it.bytes?.0))),
            ]
        });
        let columns = "start_ns:int duration_ns:int correlation:int group_id:text group_size:int sequence:int kind:text bytes:int";
        self.table("collectives", columns, rows)
    }

    fn samples(&self) -> Result<(), WriteError> {
        let tables = &self.trace.tables;
        let rows = tables.samples_of(self.process).iter().map(|sample| {
            let frames = tables.frames_from(sample.stack);
            let stack: Vec<String> = frames.map(|frame| frame.function_in(&frame.file)).collect();
            [
                self.time(sample.start.time),
                Cell::Int(sample.time().duration().0),
                int(Some(sample.thread.0)),
                text(&format!("{:?}", sample.state)),
                text(&stack.join("\n")),
            ]
        });
        self.table("samples", "start_ns:int duration_ns:int thread:int state:text stack:text", rows)
    }

    fn readings(&self) -> Result<(), WriteError> {
        let tables = &self.trace.tables;
        let rows = of_process(&tables.readings, self.process).iter().map(|reading| {
            let (counter, _, device) = tables.counters[reading.counter.index()].described();
            let device = int(device.map(|device| self.gpus.get(self.process, device).0));
            [self.time(reading.at.time), text(counter), device, Cell::Real(reading.value)]
        });
        self.table("readings", "time_ns:int counter:text device:int value:real", rows)
    }

    fn allocations(&self) -> Result<(), WriteError> {
        let rows = of_process(&self.trace.tables.allocations, self.process).iter().map(|it| {
            let action = if it.is_free { "free" } else { "allocate" };
            [
                int(Some(it.call.correlation.get())),
                text(action),
                text(&format!("{:?}", it.memory)),
                int(Some(it.bytes.0)),
            ]
        });
        self.table("allocations", "correlation:int action:text memory:text bytes:int", rows)
    }

    /// A table with no rows is written too, so that it replaces an older part and queries find its columns.
    fn table<const N: usize>(
        &self,
        name: &str,
        columns: &str,
        rows: impl Iterator<Item = [Cell; N]>,
    ) -> Result<(), WriteError> {
        let folder = self.folder.join(name);
        fs::create_dir_all(&folder).map_err(|source| WriteError { file: folder.clone(), source })?;
        let (meta, process) = (&self.trace.meta, self.trace.meta.process(self.process));
        let whose = [int(process.rank), text(&self.name), text(&meta.source.to_string())];
        write_whole(&folder.join(format!("{}.parquet", self.name)), |out| {
            out.write_all(&encode(&format!("{WHOSE} {columns}"), &whose, rows).map_err(io::Error::other)?)
        })
    }
}

/// `columns` has a `name:type` for each of `constant`'s cells, and then for each of a row's.
fn encode<const N: usize>(
    columns: &str,
    constant: &[Cell],
    mut rows: impl Iterator<Item = [Cell; N]>,
) -> Result<Vec<u8>, ParquetError> {
    let columns: Vec<_> = columns.split_whitespace().filter_map(|column| column.split_once(':')).collect();
    let fields = columns.iter().map(|&(name, kind)| match kind {
        "int" => format!("optional int64 {name};"),
        "real" => format!("optional double {name};"),
        _ => format!("optional binary {name} (STRING);"),
    });
    let schema = parse_message_type(&format!("message cuwhy {{ {} }}", fields.collect::<String>()))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?;
    loop {
        let rows: Vec<_> = rows.by_ref().take(ROWS_IN_A_GROUP).collect();
        if rows.is_empty() {
            return file.into_inner();
        }
        let mut group = file.next_row_group()?;
        for (index, &(_, kind)) in columns.iter().enumerate() {
            let column = group.next_column()?.expect("a column of the schema");
            let cells = rows.iter().map(|row| constant.get(index).unwrap_or_else(|| &row[index - constant.len()]));
            match kind {
                "int" => {
                    fill::<Int64Type>(column, cells.map(|it| if let Cell::Int(it) = it { Some(*it) } else { None }))
                }
                "real" => {
                    fill::<DoubleType>(column, cells.map(|it| if let Cell::Real(it) = it { Some(*it) } else { None }))
                }
                _ => fill::<ByteArrayType>(
                    column,
                    cells.map(|it| if let Cell::Text(it) = it { Some(it.clone()) } else { None }),
                ),
            }?;
        }
        group.close()?;
    }
}

fn fill<T: DataType>(
    mut column: SerializedColumnWriter<'_>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<(), ParquetError> {
    let mut is_present = Vec::new();
    let values: Vec<_> = cells.inspect(|cell| is_present.push(i16::from(cell.is_some()))).flatten().collect();
    column.typed::<T>().write_batch(&values, Some(&is_present), None)?;
    column.close()
}
