//! Nsight's Python samples. Each is an NVTX mark in a domain of its own, with its stack as a payload.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::database::{Database, Value};
use super::reader::{Reader, pid_of};
use super::samples::{Tick, Ticks};
use crate::trace::{Cancelled, Frame, FrameId, Position, StackId, ThreadState};

/// The name of the domain, and of its payloads' schema.
const SAMPLING: &str = "Python Periodic Sampling";

const NOT_EXPORTED: &str = "its Python samples were exported without their stacks; open the .nsys-rep, or export it \
                            again with `--include-json true`";

#[derive(Deserialize)]
struct Payload {
    #[serde(rename = "Python Periodic Sampling")]
    backtrace: Backtrace,
}

/// Its "Thread state" is not read: version 2026.1 calls a thread in `time.sleep` running, and a busy one blocked.
#[derive(Deserialize)]
struct Backtrace {
    /// Innermost first.
    #[serde(rename = "Frames", default)]
    frames: Vec<PythonFrame>,
}

/// The function and the file are ids of strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PythonFrame {
    function: i64,
    file: i64,
    line: i64,
}

/// Whether the capture sampled Python, which is known even where the export has none of the stacks.
pub fn was_sampled(database: &Database) -> Result<bool, Cancelled> {
    let mut found = false;
    database.scan("NVTX_PAYLOAD_SCHEMAS", ["name"], |[name]| found |= name == Value::Bytes(SAMPLING.as_bytes()))?;
    Ok(found)
}

#[derive(Default)]
pub struct PythonSamples {
    /// Each process numbers its own domains.
    domains: HashSet<(Option<u32>, Option<i64>)>,
    frames: HashMap<PythonFrame, FrameId>,
    ticks: Ticks,
    lacks_stacks: bool,
}

impl PythonSamples {
    /// Finds the domains first, since another thread's marks may come before the row that names theirs.
    pub fn new(reader: &Reader) -> Result<Self, Cancelled> {
        const NAMES_DOMAIN: Value = Value::Integer(75);
        let mut samples = Self::default();
        let note = |[event, thread, domain, text]: [Value; 4]| {
            if event == NAMES_DOMAIN && reader.text(text).is_some_and(|name| name == SAMPLING) {
                samples.domains.insert((pid_of(thread), domain.number()));
            }
        };
        if was_sampled(reader.database)? {
            let columns = ["eventType", "globalTid", "domainId", "text"];
            reader.database.preview(|| reader.database.scan("NVTX_EVENTS", columns, note))?;
        }
        Ok(samples)
    }

    pub fn is_in_use(&self) -> bool {
        !self.domains.is_empty()
    }

    #[inline]
    pub fn owns(&self, thread: Value, domain: Value) -> bool {
        self.is_in_use() && self.domains.contains(&(pid_of(thread), domain.number()))
    }

    pub fn add(&mut self, reader: &mut Reader, start: Value, thread: Value, json: Value) {
        let Value::Bytes(json) = json else { return self.lacks_stacks = true };
        let Some((time, Payload { backtrace })) = reader.instant(start).zip(serde_json::from_slice(json).ok()) else {
            return reader.damage.damaged += 1;
        };
        let stack = backtrace.frames.iter().rev().fold(None, |caller, &frame| Some(self.push(reader, caller, frame)));
        self.ticks.entry(reader.thread(thread)).or_default().push(Tick { time, stack, state: ThreadState::Unknown });
    }

    fn push(&mut self, reader: &mut Reader, caller: Option<StackId>, frame: PythonFrame) -> StackId {
        let frame = *self.frames.entry(frame).or_insert_with(|| {
            // Nsight writes "<module>" and "<frozen os>" as it would in HTML.
            let stored = |id| reader.text(Value::Integer(id)).unwrap_or("unknown".into());
            let text = |id| stored(id).replace("&lt;", "<").replace("&gt;", ">");
            let position = Position::PythonLine(frame.line.try_into().unwrap_or(0));
            let frame = Frame { function: text(frame.function), file: text(frame.file), position };
            reader.sites.frame(&mut reader.builder.tables, frame)
        });
        reader.sites.stack(&mut reader.builder.tables, caller, frame)
    }

    pub fn finish(self, reader: &mut Reader) -> Ticks {
        reader.builder.meta.warnings.extend(self.lacks_stacks.then(|| NOT_EXPORTED.to_owned()));
        self.ticks
    }
}
