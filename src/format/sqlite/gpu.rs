//! The tables of work on streams: kernels, copies, memsets, host functions and graphs that were traced whole.

use foldhash::HashMap;

use super::database::Value;
use super::memory;
use super::reader::{Reader, correlation, device_id, pid_of, stream_id};
use crate::format::cupti;
use crate::format::unrecorded::Untimed;
use crate::trace::{
    ArgumentsId, Bytes, Cancelled, Gap, Kind, Label, LabelId, LaunchShape, NameId, Place, Shape, Span, StreamId,
    TrackKey, TrackSlot, Transfer,
};

/// The columns that every table here starts with, and then its own.
macro_rules! columns {
    ($($own:literal),*) => {
        ["start", "end", "globalPid", "deviceId", "contextId", "streamId", "correlationId", $($own),*]
    };
}

/// Gives the operations that have no valid time.
pub fn read(reader: &mut Reader) -> Result<Vec<Untimed>, Cancelled> {
    let mut streams = Streams { reader, slots: HashMap::default(), untimed: Vec::new() };
    for kind in ["KERNEL", "CONCURRENT_KERNEL", "CDP_KERNEL"] {
        streams.kernels(&format!("CUPTI_ACTIVITY_KIND_{kind}"))?;
    }
    streams.copies("CUPTI_ACTIVITY_KIND_MEMCPY")?;
    streams.copies("CUPTI_ACTIVITY_KIND_MEMCPY2")?;
    streams.memsets()?;
    streams.notes(
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
        Gap::WholeGraph.name(),
        Kind::Unrecorded,
        Shape::Gap(Gap::WholeGraph),
    )?;
    streams.notes(
        "CUPTI_ACTIVITY_KIND_GRAPH_HOST_NODE_AND_HOST_LAUNCH",
        "Host function",
        Kind::HostFunction,
        Shape::None,
    )?;
    Ok(streams.untimed)
}

struct Streams<'r, 'a> {
    reader: &'r mut Reader<'a>,
    slots: HashMap<(Kind, RowPlace), (TrackKey, TrackSlot)>,
    untimed: Vec<Untimed>,
}

/// A pid, device, context and stream, as a row has them.
type RowPlace = [Option<u32>; 4];

impl Streams<'_, '_> {
    fn kernels(&mut self, table: &str) -> Result<(), Cancelled> {
        #[rustfmt::skip]
        let columns = columns![
            "demangledName|name|shortName|mangledName", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ",
            "registersPerThread", "staticSharedMemory", "dynamicSharedMemory", "?localMemoryPerThread", "?graphNodeId"
        ];
        let mut names: HashMap<i64, NameId> = HashMap::default();
        self.reader.database.scan(table, columns, |row| {
            let [.., name, x, y, z, block_x, block_y, block_z, registers, fixed, dynamic, local, node] = row;
            let mut intern = || {
                let text = cupti::demangle(&self.reader.text(name).unwrap_or("unknown kernel".into())).into_owned();
                self.reader.builder.labels.intern_name(&text)
            };
            let name = match name.number() {
                Some(id) => *names.entry(id).or_insert_with(intern),
                None => intern(),
            };
            let shape = x.number::<u32>().map_or(Shape::None, |_| {
                Shape::Kernel(LaunchShape {
                    total_shared: None,
                    grid: [x, y, z].map(|size| size.number().unwrap_or(1)),
                    block: [block_x, block_y, block_z].map(|size| size.number().unwrap_or(1)),
                    registers: registers.number(),
                    static_shared: fixed.number().map(Bytes),
                    dynamic_shared: dynamic.number().map(Bytes),
                })
            });
            let label = self.reader.builder.labels.intern(Label::new(name, Kind::Kernel, shape));
            let arguments = self.reader.arguments([("local memory per thread", local), ("graph node id", node)]);
            self.add(&row, Kind::Kernel, label, arguments);
        })
    }

    fn copies(&mut self, table: &str) -> Result<(), Cancelled> {
        #[rustfmt::skip]
        let columns = columns![
            "bytes", "copyKind", "srcKind", "dstKind", "copyCount", "migrationCause", "?srcDeviceId", "?dstDeviceId",
            "?graphNodeId"
        ];
        let mut labels: HashMap<Transfer, LabelId> = HashMap::default();
        let mut migrations: HashMap<(Transfer, Option<u32>), LabelId> = HashMap::default();
        self.reader.database.scan(table, columns, |row| {
            let [start, end, pid, device, _, _, call, ..] = row;
            let [.., bytes, kind, from, to, count, cause, from_device, to_device, node] = row;
            let transfer = Transfer {
                direction: cupti::direction(kind.number().unwrap_or(0)),
                bytes: bytes.number().map(Bytes),
                from: self.reader.memory(from),
                to: self.reader.memory(to),
                batch: count.number().filter(|&count| count > 1),
            };
            let peers = from_device.id().zip(to_device.id()).map(|(from, to)| format!("{from} to {to}"));
            let peers = peers.as_ref().map_or(Value::Null, |peers| Value::Bytes(peers.as_bytes()));
            let arguments = self.reader.arguments([("devices", peers), ("graph node id", node)]);
            if memory::is_migration(kind) && correlation(call).is_none() {
                let add = || memory::migration_label(self.reader, transfer, cause.id());
                let label = *migrations.entry((transfer, cause.id())).or_insert_with(add);
                let gpu = (self.reader.process(pid_of(pid)), device_id(device));
                return memory::add_managed(self.reader, gpu, [start, end], label, arguments);
            }
            let label = *labels
                .entry(transfer)
                .or_insert_with(|| self.reader.builder.labels.add(&transfer.name(), Kind::Copy, Shape::Copy(transfer)));
            self.add(&row, Kind::Copy, label, arguments);
        })
    }

    fn memsets(&mut self) -> Result<(), Cancelled> {
        let columns = columns!["bytes", "memKind|memoryKind", "?value", "?graphNodeId"];
        let mut labels: HashMap<Shape, LabelId> = HashMap::default();
        self.reader.database.scan("CUPTI_ACTIVITY_KIND_MEMSET", columns, |row| {
            let [.., bytes, memory, value, node] = row;
            let memory = self.reader.memory(memory);
            let shape = Shape::Memset { bytes: bytes.number().map(Bytes), memory };
            let label = *labels
                .entry(shape)
                .or_insert_with(|| self.reader.builder.labels.add(&memory.memset_name(), Kind::Memset, shape));
            let arguments = self.reader.arguments([("value", value), ("graph node id", node)]);
            self.add(&row, Kind::Memset, label, arguments);
        })
    }

    fn notes(&mut self, table: &str, name: &str, kind: Kind, shape: Shape) -> Result<(), Cancelled> {
        self.reader.database.scan(table, columns!["?graphId"], |row| {
            let [.., graph] = row;
            let label = self.reader.builder.labels.add(name, kind, shape);
            let arguments = self.reader.arguments([("graph id", graph)]);
            self.add(&row, kind, label, arguments);
        })
    }

    #[inline]
    fn add(&mut self, row: &[Value], kind: Kind, label: LabelId, arguments: Option<ArgumentsId>) {
        let &[start, end, pid, device, context, stream, call] = row.first_chunk().expect("the shared columns");
        let Self { reader, slots, untimed } = self;
        let key = (kind, [pid_of(pid), device.id(), context.id(), stream.id()]);
        let &mut (track, slot) = slots.entry(key).or_insert_with(|| {
            let process = reader.process(pid_of(pid));
            // A graph that starts with a host node has INT_MAX for its device.
            let device = if device == Value::Integer(i32::MAX.into()) { Value::Null } else { device };
            let device = device_id(device);
            let stream = stream_id(device, stream).unwrap_or(StreamId { device, number: 0 });
            reader.builder.meta.process_mut(process).streams.entry(stream).or_default().context = context.id();
            reader.contexts.extend(context.id().map(|context| ((process, context), device)));
            let track = TrackKey::new(process, Place::Stream(stream), kind);
            (track, reader.builder.slot(track))
        });
        let correlation = correlation(call);
        match reader.time(start, end) {
            Some(time) => reader.builder.push(slot, Span { time, label, correlation, arguments }),
            None => untimed.extend(correlation.map(|id| ((track.process, track.place), id))),
        }
    }
}
