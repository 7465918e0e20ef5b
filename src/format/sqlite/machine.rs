//! The tables that describe the capture: its tool, processes, threads, devices and streams.

use std::collections::{BTreeMap, BTreeSet};

use super::database::Value;
use super::reader::{Reader, Tool, device_id, pid_of, stream_id, thread_of, word};
use crate::format::cupti;
use crate::trace::{Bytes, Cancelled, DeviceId, DeviceInfo, GpuUuid, StreamId, StreamInfo, StreamKind};

pub fn read_contexts(reader: &mut Reader) -> Result<(), Cancelled> {
    for table in CONTEXT_TABLES {
        reader.database.scan(table, ["processId", "contextId", "deviceId"], |[pid, context, device]| {
            let process = reader.process(pid.id());
            reader.contexts.extend(context.id().map(|context| ((process, context), device_id(device))));
        })?;
    }
    Ok(())
}

const CONTEXT_TABLES: [&str; 3] =
    ["TARGET_INFO_CUDA_CONTEXT_INFO", "TARGET_INFO_CUDA_NULL_STREAM", "CUPTI_ACTIVITY_KIND_CONTEXT"];

pub fn describe(reader: &mut Reader) -> Result<(), Cancelled> {
    describe_streams(reader)?;
    describe_devices(reader)?;
    match reader.tool {
        Tool::Nsight => describe_nsight(reader)?,
        Tool::Nvprof => describe_nvprof(reader)?,
    }
    for process in reader.builder.meta.processes.iter_mut().filter(|process| process.name.is_empty()) {
        process.name = process.pid.map_or_else(|| "process".to_owned(), |pid| format!("process {pid}"));
    }
    Ok(())
}

fn stream_info<'r>(reader: &'r mut Reader, pid: Value, context: Value, stream: Value) -> Option<&'r mut StreamInfo> {
    let process = reader.known_process(pid.id())?;
    let stream = stream_id(*reader.contexts.get(&(process, context.id()?))?, stream)?;
    let info = reader.builder.meta.process_mut(process).streams.entry(stream).or_default();
    info.context = context.id();
    Some(info)
}

fn describe_streams(reader: &mut Reader) -> Result<(), Cancelled> {
    let database = reader.database;
    for table in ["TARGET_INFO_CUDA_STREAM", "CUPTI_ACTIVITY_KIND_STREAM"] {
        let columns = ["processId", "contextId", "streamId", "flag", "priority"];
        database.scan(table, columns, |[pid, context, stream, flag, priority]| {
            if let Some(info) = stream_info(reader, pid, context, stream) {
                info.kind = flag.id().and_then(cupti::stream_kind);
                // Negative priorities are stored as unsigned 32-bit numbers.
                info.priority = priority.number::<i64>().map(|priority| priority as i32);
            }
        })?;
    }
    for table in CONTEXT_TABLES {
        database.scan(table, ["processId", "contextId", "nullStreamId|streamId"], |[pid, context, stream]| {
            if let Some(info) = stream_info(reader, pid, context, stream) {
                info.kind = Some(StreamKind::Legacy);
            }
        })?;
    }
    let columns = ["processId", "contextId", "streamId", "name"];
    database.scan("TARGET_INFO_NVTX_CUDA_STREAM", columns, |[pid, context, stream, name]| {
        let name = reader.text(name).map(String::from);
        if let Some(info) = stream_info(reader, pid, context, stream) {
            info.name = name;
        }
    })
}

/// Rows number devices as their process saw them. Nsight lists the machine's GPUs, and which of them each process saw.
fn describe_devices(reader: &mut Reader) -> Result<(), Cancelled> {
    const WARP: u32 = 32;
    let mut gpus = BTreeMap::new();
    for table in ["TARGET_INFO_GPU", "CUPTI_ACTIVITY_KIND_DEVICE"] {
        let (multiprocessors, warps) = ("smCount|numMultiprocessors", "maxWarpsPerSm|maxWarpsPerMultiprocessor");
        let (blocks, registers) =
            ("maxBlocksPerSm|maxBlocksPerMultiprocessor", "maxRegistersPerSm|maxRegistersPerMultiprocessor");
        let shared = "maxShmemPerSm|maxSharedMemoryPerMultiprocessor";
        let columns = ["id", "name", multiprocessors, warps, blocks, registers, shared, "uuid", "busLocation"];
        reader.database.scan(
            table,
            columns,
            |[id, name, multiprocessors, warps, blocks, registers, shared, uuid, bus]| {
                let info = DeviceInfo {
                    name: reader.text(name).unwrap_or_default().into_owned(),
                    multiprocessors: multiprocessors.number::<u16>().map(u32::from).filter(|&count| count > 0),
                    threads_per_multiprocessor: warps.number::<u16>().filter(|&n| n > 0).map(|n| u32::from(n) * WARP),
                    blocks_per_multiprocessor: blocks.id(),
                    registers_per_multiprocessor: registers.id(),
                    shared_per_multiprocessor: shared.id().map(|bytes| Bytes(bytes.into())),
                    uuid: uuid_of(uuid),
                    bus: reader.text(bus).filter(|bus| !bus.is_empty()).map(|bus| bus.to_lowercase()),
                    ..DeviceInfo::default()
                };
                gpus.extend(id.id().map(|id| (id, info)));
            },
        )?;
    }
    let mut visible = BTreeMap::new();
    reader.database.scan(
        "TARGET_INFO_CUDA_DEVICE",
        ["pid", "cudaId", "gpuId", "uuid"],
        |[pid, number, gpu, uuid]| {
            let known = gpu.id().and_then(|gpu| gpus.get(&gpu)).cloned().unwrap_or_default();
            // A MIG instance has a UUID of its own.
            let info = DeviceInfo { uuid: uuid_of(uuid).or(known.uuid.clone()), machine_index: gpu.id(), ..known };
            visible.extend(pid.id().zip(number.id()).filter(|_| gpu.id().is_some()).map(|device| (device, info)));
        },
    )?;
    // nvprof lists the process's own devices. An Nsight capture that doesn't say which it saw gives only their model.
    let is_certain = reader.tool == Tool::Nvprof || gpus.len() == 1;
    let by_number = |device: DeviceId| {
        let info = gpus.get(&device.0)?.clone();
        Some(if is_certain { info } else { DeviceInfo { uuid: None, bus: None, ..info } })
    };
    for process in &mut reader.builder.meta.processes {
        let devices: BTreeSet<DeviceId> = process.streams.keys().map(|stream| stream.device).collect();
        for device in devices {
            let seen = process.pid.and_then(|pid| visible.get(&(pid as u32, device.0))).cloned();
            process.devices.extend(seen.or_else(|| by_number(device)).map(|info| (device, info)));
        }
    }
    Ok(())
}

/// Nsight writes text, and nvprof the 16 bytes.
fn uuid_of(value: Value) -> Option<GpuUuid> {
    let Value::Bytes(bytes) = value else { return None };
    bytes.try_into().map_or_else(|_| GpuUuid::parse(str::from_utf8(bytes).ok()?), GpuUuid::from_bytes)
}

fn describe_nsight(reader: &mut Reader) -> Result<(), Cancelled> {
    let database = reader.database;
    reader.builder.meta.producer = Some("Nsight Systems".to_owned());
    for table in ["META_DATA_EXPORT", "EXPORT_META_DATA"] {
        database.scan(table, ["name", "value"], |[name, value]| {
            if let (Value::Bytes(b"EXPORT_PRODUCT_VERSION"), Some(version)) = (name, reader.text(value)) {
                let release: Vec<_> = version.split('.').take(2).collect();
                reader.builder.meta.producer = Some(format!("Nsight Systems {}", release.join(".")));
            }
        })?;
    }
    database.scan("PROCESSES", ["globalPid", "name"], |[pid, name]| {
        if let (Some(process), Some(name)) = (reader.known_process(pid_of(pid)), reader.text(name).map(String::from)) {
            reader.builder.meta.process_mut(process).name = name;
        }
    })?;
    database.scan("ThreadNames", ["globalTid", "nameId"], |[id, name]| {
        if let (Some(process), Some(name)) = (reader.known_process(pid_of(id)), reader.text(name).map(String::from)) {
            // A name from NVTX is the program's own choice, and came first.
            reader.builder.meta.process_mut(process).thread_names.entry(thread_of(id)).or_insert(name);
        }
    })?;
    // The host's name tells the GPUs of several machines apart. Nothing else in this table is kept.
    let mut host = None;
    database.scan("TARGET_INFO_SYSTEM_ENV", ["name", "value"], |[name, value]| {
        if name == Value::Bytes(b"Hostname") {
            host = reader.text(value).map(String::from);
        }
    })?;
    reader.builder.meta.processes.iter_mut().for_each(|process| process.host.clone_from(&host));
    warn_of_lost_events(reader)
}

fn warn_of_lost_events(reader: &mut Reader) -> Result<(), Cancelled> {
    let mut is_incomplete = false;
    reader.database.scan("DIAGNOSTIC_EVENT", ["text"], |[text]| {
        let text = reader.text(text).unwrap_or_default();
        let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
        is_incomplete |= has(&["CUDA", "CUPTI"]) && has(&["might have been collected", "dropped"]);
    })?;
    if is_incomplete {
        reader.builder.meta.warnings.push("Nsight Systems says that it may have missed some CUDA events".to_owned());
    }
    Ok(())
}

fn describe_nvprof(reader: &mut Reader) -> Result<(), Cancelled> {
    // From `CUpti_ActivityObjectKind`. A stream's id is its device, context and number.
    const PROCESS: u32 = 1;
    const THREAD: u32 = 2;
    const STREAM: u32 = 5;
    reader.builder.meta.producer = Some("nvprof".to_owned());
    reader.database.scan("CUPTI_ACTIVITY_KIND_NAME", ["objectKind", "objectId", "name"], |[kind, object, name]| {
        let (Value::Bytes(id), Some(name)) = (object, reader.text(name).map(String::from)) else { return };
        let Some(process) = reader.known_process(None) else { return };
        let process = reader.builder.meta.process_mut(process);
        match (kind.id(), word(id, 0), word(id, 2)) {
            (Some(PROCESS), ..) => process.name = name,
            (Some(THREAD), ..) => drop(process.thread_names.insert(thread_of(object), name)),
            (Some(STREAM), Some(device), Some(number)) => {
                let stream = StreamId { device: DeviceId(device), number: number.into() };
                process.streams.entry(stream).or_default().name = Some(name);
            }
            _ => {}
        }
    })
}
