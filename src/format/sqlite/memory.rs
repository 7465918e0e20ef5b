//! Nsight's records of memory: how much of each GPU's is in use, and managed memory's migrations and faults.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::database::Value;
use super::reader::{Reader, device_id, pid_of};
use crate::trace::{
    ArgumentsId, Cancelled, Counter, CounterId, DeviceId, Direction, Kind, LabelId, Memory, Moment, Place, ProcessId,
    Reading, Shape, Span, StreamId, Transfer,
};

/// Migrations and faults are in no stream, so each GPU has a row for them under CUPTI's number for "no stream".
const MANAGED_ROW: u64 = u32::MAX as u64;

pub fn read(reader: &mut Reader) -> Result<(), Cancelled> {
    read_usage(reader)?;
    read_faults(reader)
}

/// The running total of each GPU's allocations. A free of what was allocated before the capture began changes nothing.
fn read_usage(reader: &mut Reader) -> Result<(), Cancelled> {
    // From ENUM_CUDA_DEV_MEM_EVENT_OPER.
    const ALLOCATION: u32 = 0;
    const FREE: u32 = 1;
    let mut events = Vec::new();
    let columns = ["start", "globalPid", "deviceId", "address", "bytes", "memKind", "memoryOperationType"];
    reader.database.scan("CUDA_GPU_MEMORY_USAGE_EVENTS", columns, |row| {
        let [start, pid, device, address, bytes, kind, operation] = row;
        match (reader.memory(kind), reader.instant(start), bytes.number::<u64>(), operation.id()) {
            (Memory::Device | Memory::Array, Some(time), Some(bytes), Some(operation @ (ALLOCATION | FREE))) => {
                let at = Moment { process: reader.process(pid_of(pid)), time };
                events.push((at, device_id(device), address.number::<i64>(), bytes, operation));
            }
            (Memory::Device | Memory::Array, ..) => reader.damage.damaged += 1,
            _ => {}
        }
    })?;
    events.sort_by_key(|&(at, ..)| at);
    let (mut live, mut totals) = (HashMap::<_, u64>::default(), HashMap::<_, u128>::default());
    let (tables, mut devices) = (&mut reader.builder.tables, IndexSet::<_, RandomState>::default());
    for (at, device, address, bytes, operation) in events {
        let count = live.entry((at.process, device, address, bytes)).or_default();
        let total = totals.entry((at.process, device)).or_default();
        (*count, *total) = match operation {
            ALLOCATION => (*count + 1, *total + u128::from(bytes)),
            _ if *count > 0 => (*count - 1, *total - u128::from(bytes)),
            _ => continue,
        };
        let counter = CounterId((tables.counters.len() + devices.insert_full(device).0) as u32);
        tables.readings.push(Reading { at, counter, value: *total as f64 });
    }
    tables.counters.extend(devices.into_iter().map(Counter::DeviceMemory));
    Ok(())
}

fn read_faults(reader: &mut Reader) -> Result<(), Cancelled> {
    let columns = ["start", "end", "globalPid", "deviceId", "faultAccessType", "?numberOfPageFaults"];
    reader.database.scan("CUDA_UM_GPU_PAGE_FAULT_EVENTS", columns, |[start, end, pid, device, access, faults]| {
        // From ENUM_CUDA_UNIF_MEM_ACCESS_TYPE.
        let name = match access.id() {
            Some(1) => "GPU page faults (read)",
            Some(2) => "GPU page faults (write)",
            Some(3) => "GPU page faults (atomic)",
            Some(4) => "GPU page faults (prefetch)",
            _ => "GPU page faults",
        };
        let label = reader.builder.labels.add(name, Kind::PageFault, Shape::None);
        let (process, arguments) = (reader.process(pid_of(pid)), reader.arguments([("faults", faults)]));
        add_managed(reader, (process, device_id(device)), [start, end], label, arguments);
    })?;
    let columns = ["start", "globalPid", "?CpuInstruction"];
    reader.database.scan("CUDA_UM_CPU_PAGE_FAULT_EVENTS", columns, |[start, pid, function]| {
        let function = reader.text(function).map(String::from);
        let arguments = function.and_then(|name| reader.arguments([("function", Value::Bytes(name.as_bytes()))]));
        let label = reader.builder.labels.add("CPU page fault", Kind::PageFault, Shape::None);
        // The row names no thread and no GPU, so it goes under the process's first GPU.
        let process = reader.process(pid_of(pid));
        let first = reader.builder.meta.process(process).streams.keys().next().map(|stream| stream.device);
        add_managed(reader, (process, first.unwrap_or_default()), [start, start], label, arguments);
    })
}

/// Whether a copy's kind is one of managed memory's, from ENUM_CUDA_MEMCPY_OPER.
#[inline]
pub fn is_migration(copy_kind: Value) -> bool {
    matches!(copy_kind, Value::Integer(11..=13))
}

/// A prefetch is work that the program queued, so it stays a copy. The driver makes any other migration by itself.
pub fn migration_label(reader: &mut Reader, transfer: Transfer, cause: Option<u32>) -> LabelId {
    // From ENUM_CUDA_UNIF_MEM_MIGRATION.
    let (kind, cause) = match cause {
        Some(1) => (Kind::Copy, " (prefetch)"),
        Some(2) => (Kind::Migration, " (page fault)"),
        Some(3) => (Kind::Migration, " (speculative)"),
        Some(4) => (Kind::Migration, " (eviction)"),
        Some(5) => (Kind::Migration, " (access counters)"),
        _ => (Kind::Migration, ""),
    };
    // Pages that move between devices move between two of them.
    let is_peer = transfer.direction == Direction::DeviceToDevice;
    let direction = if is_peer { Direction::PeerToPeer } else { transfer.direction };
    let shape = Shape::Copy(Transfer { direction, from: Memory::Managed, to: Memory::Managed, ..transfer });
    reader.builder.labels.add(&format!("Migration {}{cause}", direction.abbreviation()), kind, shape)
}

pub fn add_managed(
    reader: &mut Reader,
    (process, device): (ProcessId, DeviceId),
    [start, end]: [Value; 2],
    label: LabelId,
    arguments: Option<ArgumentsId>,
) {
    let Some(time) = reader.time(start, end) else { return };
    let stream = StreamId { device, number: MANAGED_ROW };
    let info = reader.builder.meta.process_mut(process).streams.entry(stream).or_default();
    info.name.get_or_insert_with(|| "managed memory".to_owned());
    reader.builder.add(process, Place::Stream(stream), Span { arguments, ..Span::new(time, label) });
}
