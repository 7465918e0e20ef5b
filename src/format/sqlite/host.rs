//! The tables of host threads: CUDA calls, NVTX, library and system calls, and overhead.

use foldhash::HashMap;

use super::chains::Chains;
use super::database::Value;
use super::python::PythonSamples;
use super::reader::{Reader, Tool, correlation, pid_of, thread_of};
use super::samples::Ticks;
use super::waits::{Call, Calls, row_name};
use crate::format::cupti;
use crate::trace::{
    Api, CallId, Cancelled, Effect, Interval, Kind, LabelId, Nanos, Place, ProcessId, Shape, SiteId, Span, ThreadId,
    TrackKey, TrackSlot,
};

/// Reads every host table, and gives the calls that may have a sync row, and the Python samples among the NVTX marks.
pub fn read(reader: &mut Reader) -> Result<(Calls, Ticks), Cancelled> {
    let (mut calls, mut python) = (Calls::default(), PythonSamples::new(reader)?);
    let mut chains = Chains::read(reader, "CUDA_CALLCHAINS")?;
    for (table, api) in [("CUPTI_ACTIVITY_KIND_RUNTIME", Api::Runtime), ("CUPTI_ACTIVITY_KIND_DRIVER", Api::Driver)] {
        read_calls(reader, table, api, &mut chains, &mut calls)?;
    }
    match reader.tool {
        Tool::Nsight => {
            for table in ["CUPTI_ACTIVITY_KIND_OVERHEAD", "PROFILER_OVERHEAD"] {
                read_named(reader, table, |_| Kind::Overhead)?;
            }
            read_named(reader, "OSRT_API", |name| if is_system_wait(name) { Kind::Sync } else { Kind::Operator })?;
            for table in LIBRARY_TABLES {
                read_named(reader, table, |_| Kind::Operator)?;
            }
            read_nvtx(reader, &mut python)?;
        }
        Tool::Nvprof => {
            read_nvprof_overhead(reader)?;
            read_markers(reader)?;
        }
    }
    Ok((calls, python.finish(reader)))
}

const LIBRARY_TABLES: [&str; 6] = [
    "CUBLAS_EVENTS",
    "CUDNN_EVENTS",
    "MPI_P2P_EVENTS",
    "MPI_COLLECTIVES_EVENTS",
    "MPI_START_WAIT_EVENTS",
    "MPI_OTHER_EVENTS",
];

/// A thread in one of these is asleep, so it must not count as working.
fn is_system_wait(name: &str) -> bool {
    let parts = ["wait", "poll", "select", "sleep", "futex", "join", "lock", "accept", "recv", "pause", "suspend"];
    parts.iter().any(|part| name.contains(part))
}

fn read_calls(
    reader: &mut Reader,
    table: &str,
    table_api: Api,
    chains: &mut Chains,
    calls: &mut Calls,
) -> Result<(), Cancelled> {
    let (thread_column, name_column) = match reader.tool {
        Tool::Nsight => ("globalTid", "nameId|name"),
        Tool::Nvprof => ("threadId", "cbid"),
    };
    // A row is decoded only as far as its last column that is asked for.
    let chain_column = if chains.is_empty() { "" } else { "callchainId" };
    let columns =
        ["start", "end", "processId", thread_column, "correlationId", name_column, "?returnValue", chain_column];
    let mut sites: HashMap<i64, Option<SiteId>> = HashMap::default();
    let mut labels: HashMap<i64, (LabelId, Option<Effect>)> = HashMap::default();
    let mut slots: HashMap<(Option<u32>, ThreadId), (ProcessId, TrackSlot)> = HashMap::default();
    reader.database.scan(table, columns, |[start, end, pid, thread, call, name, status, chain]| {
        let Some(time) = reader.time(start, end) else { return };
        let (pid, thread) = match reader.tool {
            Tool::Nsight => (pid_of(thread), thread_of(thread)),
            Tool::Nvprof => (pid.id(), ThreadId(thread.id().unwrap_or(0).into())),
        };
        let &mut (process, slot) = slots.entry((pid, thread)).or_insert_with(|| {
            let process = reader.process(pid);
            (process, reader.builder.slot(TrackKey::new(process, Place::Thread(thread), Kind::Call)))
        });
        let (label, effect) = match name.number() {
            Some(id) => *labels.entry(id).or_insert_with(|| call_label(reader, table_api, name)),
            None => call_label(reader, table_api, name),
        };
        let site = chain.number().and_then(|chain| {
            *sites.entry(chain).or_insert_with(|| {
                let call = reader.builder.labels.name(reader.builder.labels.get(label).name).to_owned();
                chains.site(reader, chain, &call)
            })
        });
        let label = site.map_or(label, |site| reader.builder.labels.at_site(label, site));
        let arguments = reader.arguments([("return value", status)]);
        let correlation = correlation(call);
        if let (Some(effect), Some(correlation)) = (effect, correlation) {
            calls.insert(CallId { process, correlation }, Call { effect, thread });
        }
        reader.builder.push(slot, Span { time, label, correlation, arguments });
    })
}

fn call_label(reader: &mut Reader, table_api: Api, name: Value) -> (LabelId, Option<Effect>) {
    let (name, api) = match (reader.tool, name.id()) {
        (Tool::Nvprof, Some(id)) => {
            (cupti::callback_name(table_api, id).map_or_else(|| format!("CUDA call {id}"), str::to_owned), table_api)
        }
        _ => {
            let name = cupti::call_name(&reader.text(name).unwrap_or("unknown call".into())).to_owned();
            // Nsight keeps driver calls in the runtime's table.
            let api = if name.starts_with("cu") && !name.starts_with("cuda") { Api::Driver } else { table_api };
            (name, api)
        }
    };
    let effect = Some(Effect::of(&name)).filter(|&effect| row_name(effect).is_some());
    (reader.builder.labels.add(&name, Kind::Call, Shape::Call { api, driver_call: None }), effect)
}

/// A table whose rows are a time, a thread and a name.
fn read_named(reader: &mut Reader, table: &str, kind: fn(&str) -> Kind) -> Result<(), Cancelled> {
    let columns = ["start", "end", "globalTid", "nameId|textId|name", "correlationId"];
    let mut labels: HashMap<i64, LabelId> = HashMap::default();
    reader.database.scan(table, columns, |[start, end, thread, name, call]| {
        // MPI leaves the end of an instant null.
        let Some(time) = reader.time(start, if end == Value::Null { start } else { end }) else { return };
        let mut intern = || {
            let name = reader.text(name).unwrap_or("unknown".into()).into_owned();
            reader.builder.labels.add(&name, kind(&name), Shape::None)
        };
        let label = match name.number() {
            Some(id) => *labels.entry(id).or_insert_with(intern),
            None => intern(),
        };
        let thread = reader.thread(thread);
        reader.add_to_thread(thread, Span { correlation: correlation(call), ..Span::new(time, label) });
    })
}

fn read_nvtx(reader: &mut Reader, python: &mut PythonSamples) -> Result<(), Cancelled> {
    // From ENUM_NSYS_EVENT_TYPE. The second of each pair is from a text file that was merged into the report.
    const MARKS: [i64; 2] = [34, 65];
    const RANGES: [i64; 4] = [59, 70, 60, 71];
    const THREAD_NAME: i64 = 39;
    let [domain, json] = if python.is_in_use() { ["domainId", "jsonText"] } else { ["?domainId", "?jsonText"] };
    let columns =
        ["start", "end", "eventType", "globalTid", "text", "textId", domain, "?category", "?int64Value", json];
    let mut unfinished = Vec::new();
    reader.database.scan("NVTX_EVENTS", columns, |row| {
        let [start, end, event, thread, text, text_id, domain, category, number, json] = row;
        // Early versions write 0 and empty text where later ones write null.
        let end = Some(end).filter(|end| !matches!(end, Value::Null | Value::Integer(0)));
        let name = reader.text(text).filter(|text| !text.is_empty()).or_else(|| reader.text(text_id));
        let name = name.unwrap_or("unnamed range".into()).into_owned();
        let event = event.number().unwrap_or(RANGES[0]);
        let is_range = RANGES.contains(&event);
        if event == THREAD_NAME {
            let (process, thread) = reader.thread(thread);
            reader.builder.meta.process_mut(process).thread_names.insert(thread, name);
        } else if MARKS.contains(&event) && python.owns(thread, domain) {
            python.add(reader, start, thread, json);
        } else if is_range || MARKS.contains(&event) {
            let Some(time) = reader.time(start, end.filter(|_| is_range).unwrap_or(start)) else { return };
            let label = reader.builder.labels.add(&name, Kind::Range, Shape::None);
            let fields = [("domain", domain), ("category", category), ("payload", number), ("json", json)];
            let span = Span { arguments: reader.arguments(fields), ..Span::new(time, label) };
            let thread = reader.thread(thread);
            if is_range && end.is_none() { unfinished.push((thread, span)) } else { reader.add_to_thread(thread, span) }
        }
    })?;
    finish_ranges(reader, unfinished);
    Ok(())
}

/// A range that was open when the capture stopped lasts to its end.
fn finish_ranges(reader: &mut Reader, ranges: impl IntoIterator<Item = ((ProcessId, ThreadId), Span)>) {
    for (thread, span) in ranges {
        reader.add_to_thread(thread, Span { time: Interval::new(span.time.start, reader.last_end), ..span });
    }
}

/// nvprof stores a range as two rows with one id.
fn read_markers(reader: &mut Reader) -> Result<(), Cancelled> {
    const START: u32 = 1 << 1;
    const END: u32 = 1 << 2;
    let mut open = std::collections::BTreeMap::new();
    let mut ends: Vec<(Option<u32>, Nanos)> = Vec::new();
    let columns = ["flags", "timestamp", "id", "objectId", "name"];
    reader.database.scan("CUPTI_ACTIVITY_KIND_MARKER", columns, |[flags, instant, id, thread, name]| {
        let Some(time) = reader.time(instant, instant) else { return };
        let flags = flags.id().unwrap_or(0);
        if flags & END != 0 {
            return ends.push((id.id(), time.end));
        }
        let name = reader.text(name).unwrap_or("unnamed range".into()).into_owned();
        let span = Span::new(time, reader.builder.labels.add(&name, Kind::Range, Shape::None));
        let thread = reader.thread(thread);
        if flags & START == 0 {
            reader.add_to_thread(thread, span);
        } else if open.insert(id.id(), (thread, span)).is_some() {
            reader.damage.unpaired += 1;
        }
    })?;
    for (id, end) in ends {
        match open.remove(&id) {
            Some((thread, span)) if span.time.start <= end => {
                reader.add_to_thread(thread, Span { time: Interval::new(span.time.start, end), ..span });
            }
            Some(_) => reader.damage.untimed += 1,
            None => reader.damage.unpaired += 1,
        }
    }
    finish_ranges(reader, open.into_values());
    Ok(())
}

fn read_nvprof_overhead(reader: &mut Reader) -> Result<(), Cancelled> {
    const THREAD: Value = Value::Integer(2);
    let columns = ["start", "end", "overheadKind", "objectKind", "objectId"];
    reader.database.scan("CUPTI_ACTIVITY_KIND_OVERHEAD", columns, |[start, end, kind, object_kind, object]| {
        let Some(time) = reader.time(start, end) else { return };
        let label =
            reader.builder.labels.add(cupti::overhead_name(kind.id().unwrap_or(0)), Kind::Overhead, Shape::None);
        let thread = reader.thread(if object_kind == THREAD { object } else { Value::Null });
        reader.add_to_thread(thread, Span::new(time, label));
    })
}
