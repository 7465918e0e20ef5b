//! What every table's rows need on their way into a trace: strings, processes, times and arguments.

use std::borrow::Cow;

use foldhash::HashMap;

use super::database::{Database, Value};
use crate::format::{Damage, Problem, cupti, limits};
use crate::trace::{
    ArgumentsId, CallId, Cancelled, Correlation, DeviceId, Interval, Memory, Nanos, Place, Process, ProcessId,
    SiteInterner, Span, StreamId, ThreadId, Trace, TraceBuilder,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Nsight,
    Nvprof,
}

impl Tool {
    pub fn of(database: &Database) -> Option<Self> {
        let any = |tables: &[&str]| tables.iter().any(|table| database.has(table));
        if any(&["StringTable", "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"]) {
            Some(Self::Nvprof)
        } else {
            let tables = ["StringIds", "NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_KERNEL"];
            any(&tables).then_some(Self::Nsight)
        }
    }
}

/// Nsight counts from the start of its session. A time this long before it is CUPTI's 0, "unknown", shifted.
const LONG_BEFORE_SESSION: Nanos = Nanos::seconds(-600);

pub struct Reader<'a> {
    pub database: &'a Database<'a>,
    pub tool: Tool,
    pub builder: TraceBuilder,
    pub damage: Damage,
    pub sites: SiteInterner,
    /// The device of each context. Sync rows name the wrong device in some versions, and nvprof's name none.
    pub contexts: HashMap<(ProcessId, u32), DeviceId>,
    /// The latest end so far.
    pub last_end: Nanos,
    /// The file's time at the trace's zero.
    origin: Nanos,
    strings: HashMap<i64, Box<str>>,
    processes: HashMap<u32, ProcessId>,
    arguments: HashMap<String, ArgumentsId>,
}

impl<'a> Reader<'a> {
    pub fn new(database: &'a Database<'a>, tool: Tool) -> Result<Self, Cancelled> {
        let mut reader = Self {
            database,
            tool,
            builder: TraceBuilder::default(),
            damage: Damage::default(),
            sites: SiteInterner::default(),
            contexts: HashMap::default(),
            last_end: Nanos(i64::MIN),
            origin: Nanos::ZERO,
            strings: HashMap::default(),
            processes: HashMap::default(),
            arguments: HashMap::default(),
        };
        for table in ["StringIds", "StringTable"] {
            database.scan(table, ["id|_id_", "value"], |row| {
                if let [Value::Integer(id), Value::Bytes(text)] = row {
                    reader.strings.insert(id, String::from_utf8_lossy(text).into());
                }
            })?;
        }
        (reader.origin, reader.builder.meta.epoch) = match tool {
            Tool::Nsight => nsight_clock(database)?,
            Tool::Nvprof => database.preview(|| first_start(database)).map(|first| (first, Some(first)))?,
        };
        Ok(reader)
    }

    /// Text that is stored in place, or by its id in the table of strings.
    pub fn text<'v>(&'v self, value: Value<'v>) -> Option<Cow<'v, str>> {
        match value {
            Value::Null => None,
            // nvprof's string 0 is the words "-- null --".
            Value::Integer(0) if self.tool == Tool::Nvprof => None,
            Value::Integer(id) => self.strings.get(&id).map(|text| Cow::Borrowed(&**text)),
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes)),
        }
    }

    /// The process with this pid. A row with none belongs to the first: an nvprof capture is of one process.
    pub fn process(&mut self, pid: Option<u32>) -> ProcessId {
        let meta = &mut self.builder.meta;
        let Some(pid) = pid else {
            return if meta.processes.is_empty() { meta.add_process(Process::default()) } else { ProcessId(0) };
        };
        *self.processes.entry(pid).or_insert_with(|| {
            let is_first_unnamed = meta.processes.first().is_some_and(|first| first.pid.is_none());
            let id = if is_first_unnamed { ProcessId(0) } else { meta.add_process(Process::default()) };
            meta.process_mut(id).pid = Some(pid.into());
            id
        })
    }

    /// As `process`, for tables that also list processes with no spans.
    pub fn known_process(&self, pid: Option<u32>) -> Option<ProcessId> {
        match pid {
            Some(pid) => self.processes.get(&pid).copied(),
            None => (!self.builder.meta.processes.is_empty()).then_some(ProcessId(0)),
        }
    }

    pub fn thread(&mut self, global_id: Value) -> (ProcessId, ThreadId) {
        (self.process(pid_of(global_id)), thread_of(global_id))
    }

    /// The device of a row that names a context, and perhaps a device.
    pub fn device_of_context(&self, process: ProcessId, context: Value, device: Value) -> DeviceId {
        let known = context.id().and_then(|context| self.contexts.get(&(process, context)));
        known.copied().unwrap_or(device_id(device))
    }

    /// Nsight counts memory kinds from 0 where CUPTI counts from 1.
    pub fn memory(&self, kind: Value) -> Memory {
        let shift = u32::from(self.tool == Tool::Nsight);
        kind.number::<u8>().map_or(Memory::Unknown, |kind| cupti::memory(u32::from(kind) + shift))
    }

    /// A row's time on the trace's clock. A row with no valid one is counted.
    #[inline]
    pub fn time(&mut self, start: Value, end: Value) -> Option<Interval> {
        let time = self.instant(start).zip(self.instant(end)).map(|(start, end)| Interval::new(start, end));
        let is_unknown = (start, end) == (Value::Integer(0), Value::Integer(0));
        let time = time.filter(|time| time.start <= time.end && !is_unknown);
        match time {
            Some(time) => self.last_end = self.last_end.max(time.end),
            None => self.damage.untimed += 1,
        }
        time
    }

    #[inline]
    pub fn instant(&self, value: Value) -> Option<Nanos> {
        let earliest = if self.tool == Tool::Nvprof { Nanos(1) } else { self.origin + LONG_BEFORE_SESSION };
        let instant = value.number().map(Nanos).filter(|instant| (earliest..=limits::TIME).contains(instant))?;
        Some(instant - self.origin)
    }

    /// Stores the fields that are neither null nor 0. Rows with equal fields share one entry.
    #[inline]
    pub fn arguments<const N: usize>(&mut self, fields: [(&str, Value); N]) -> Option<ArgumentsId> {
        let json = |value: Value| match value {
            Value::Null | Value::Integer(0) => None,
            Value::Integer(number) => Some(serde_json::Value::from(number)),
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into()),
        };
        if fields.iter().all(|(_, value)| matches!(value, Value::Null | Value::Integer(0))) {
            return None;
        }
        let object = serde_json::Value::from_iter(fields.iter().filter_map(|&(key, value)| Some((key, json(value)?))));
        Some(*self.arguments.entry(object.to_string()).or_insert_with_key(|object| self.builder.arguments.push(object)))
    }

    pub fn add_to_thread(&mut self, (process, thread): (ProcessId, ThreadId), span: Span) {
        self.builder.add(process, Place::Thread(thread), span);
    }

    pub fn finish(mut self) -> Result<Trace, Problem> {
        self.damage.damaged += self.database.lost_rows();
        self.damage.cut_off = self.database.is_cut_off();
        self.builder.meta.warnings.extend(self.damage.warning());
        self.builder.finish_within(limits::ROWS).ok_or(Problem::TooManyRows)
    }
}

/// The file's time at the start of the session, and the Unix time then. Rows count from that start, unless
/// `nsys export --ts-normalize=true` has made them Unix times already.
fn nsight_clock(database: &Database) -> Result<(Nanos, Option<Nanos>), Cancelled> {
    let time = |value: Value| value.number().map(Nanos).filter(|time| (Nanos(1)..limits::TIME).contains(time));
    let (mut session, mut starts) = (None, Vec::new());
    database.scan("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], |[epoch]| session = time(epoch))?;
    let cupti =
        ["RUNTIME", "KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE"].map(|kind| format!("CUPTI_ACTIVITY_KIND_{kind}"));
    for table in cupti.iter().map(String::as_str).chain(["NVTX_EVENTS", "OSRT_API"]) {
        database.scan_first_rows(table, ["start"], |[start]| starts.extend(time(start)))?;
    }
    let unix_times: Vec<_> = starts.iter().copied().filter(|&start| start > limits::EARLIEST_UNIX_TIME).collect();
    Ok(match unix_times.iter().min().filter(|_| 2 * unix_times.len() > starts.len()) {
        Some(&first) => {
            let origin = session.map_or(first, |session| session.min(first));
            (origin, Some(origin))
        }
        None => (Nanos::ZERO, session),
    })
}

/// nvprof's times are Unix times. The trace counts from the first that the program's own calls have.
fn first_start(database: &Database) -> Result<Nanos, Cancelled> {
    let mut first = None;
    for kind in ["DRIVER", "RUNTIME", "CONCURRENT_KERNEL", "KERNEL", "MEMCPY", "MEMSET"] {
        database.scan(&format!("CUPTI_ACTIVITY_KIND_{kind}"), ["start"], |[start]| {
            let start = start.number().map(Nanos).filter(|start| (Nanos(1)..=limits::TIME).contains(start));
            first = first.into_iter().chain(start).min();
        })?;
    }
    Ok(first.unwrap_or_default())
}

/// Nsight packs a pid and a thread id into 24 bits each. nvprof writes them side by side in a blob.
#[inline]
pub fn pid_of(global_id: Value) -> Option<u32> {
    match global_id {
        Value::Null => None,
        Value::Integer(id) => Some((id >> 24) as u32 & 0xFF_FFFF),
        Value::Bytes(bytes) => word(bytes, 0),
    }
}

#[inline]
pub fn thread_of(global_id: Value) -> ThreadId {
    ThreadId(match global_id {
        Value::Null => 0,
        Value::Integer(id) => id as u64 & 0xFF_FFFF,
        Value::Bytes(bytes) => word(bytes, 1).unwrap_or(0).into(),
    })
}

/// The n-th 32-bit word of one of nvprof's object ids.
pub fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

#[inline]
pub fn correlation(value: Value) -> Option<Correlation> {
    value.id().and_then(Correlation::new)
}

pub fn call_id(process: ProcessId, value: Value) -> Option<CallId> {
    Some(CallId { process, correlation: correlation(value)? })
}

pub fn device_id(device: Value) -> DeviceId {
    DeviceId(device.id().unwrap_or(0))
}

pub fn stream_id(device: DeviceId, stream: Value) -> Option<StreamId> {
    Some(StreamId { device, number: stream.id()?.into() })
}
