//! What a file says about itself: its metadata events, and the members beside `traceEvents`.

use std::collections::BTreeSet;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::batch::Events;
use super::description::{Description, Field, Id, Row};
use crate::format::{cupti, form, limits};
use crate::trace::tables::{self, Tables};
use crate::trace::{Bytes, DeviceId, DeviceInfo, Meta, Nanos, Place, ProcessId, Run};

/// The names of the metadata events that carry what Chrome's format has no word for. Viewers pass over them.
pub const TRACE_EVENT: &str = "cuwhy_trace";
pub const ROW_EVENT: &str = "cuwhy_row";
pub const TABLE_EVENT: &str = "cuwhy_table";
/// The `cuwhy` member of an event that only shows viewers what a table holds, as JSON text.
pub const REPEAT: &str = "\"repeat\"";
/// Version 1 wrote one of these for each row of what is now the table of dependencies.
const DEPENDENCY_EVENT: &str = "cuwhy_dependency";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportedTrace {
    pub meta: Meta,
    pub run: Option<Run>,
    /// What was added to every time, since Perfetto drops negative ones.
    pub shift: Nanos,
    /// That of `.cuwhy` files. Version 1 gave none.
    pub version: Option<u32>,
}

/// Some rows of one table.
#[derive(Serialize, Deserialize)]
pub struct ExportedRows<'a, Rows> {
    pub table: &'a str,
    pub rows: Rows,
}

impl tables::Reader for &RawValue {
    fn rows<R: tables::Row>(self) -> Option<Vec<R>> {
        serde_json::from_str(self.get()).ok()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExportedRow {
    pub process: ProcessId,
    pub place: Place,
}

#[derive(Debug, Default)]
pub struct Metadata {
    pub process_names: HashMap<Id, String>,
    pub thread_names: HashMap<Row, String>,
    /// Whether the processes are sections of a rocprof timeline.
    pub has_rocprof_sections: bool,
    pub exported: Option<ExportedTrace>,
    pub exported_rows: HashMap<Row, (ProcessId, Place)>,
    pub tables: Tables,
    /// From a later release.
    pub unknown_tables: BTreeSet<String>,
}

impl Metadata {
    pub fn take_from(events: &mut Events) -> Self {
        let mut metadata = Self::default();
        for (key, arguments) in std::mem::take(&mut events.metadata) {
            if metadata.add(&Description::new(&key), &arguments).is_none() {
                events.damage.damaged += 1;
            }
        }
        let is_section = |name: &String| {
            name == "COPY" || ["CPU HIP API", "CPU HSA API"].iter().any(|section| name.contains(section))
        };
        metadata.has_rocprof_sections = metadata.process_names.values().any(is_section);
        metadata
    }

    fn add(&mut self, description: &Description<'_>, arguments: &[u8]) -> Option<()> {
        let name = || Some(serde_json::from_slice::<Value>(arguments).ok()?["name"].as_str()?.trim().to_owned());
        let process_count = self.exported.as_ref().map_or(0, |exported| exported.meta.processes.len());
        let known = |process: ProcessId| ((process.0 as usize) < process_count).then_some(());
        match &*description.text(Field::Name) {
            "process_name" => self.process_names.extend(name().map(|name| (description.row().pid, name))),
            "thread_name" => self.thread_names.extend(name().map(|name| (description.row(), name))),
            TRACE_EVENT if self.exported.is_none() => {
                let exported: ExportedTrace = serde_json::from_slice(arguments).ok()?;
                let is_sound = form::is_sound(&exported.meta, exported.run.as_ref());
                (is_sound && (Nanos::ZERO..=limits::TIME).contains(&exported.shift)).then_some(())?;
                self.exported = Some(exported);
            }
            ROW_EVENT => {
                let ExportedRow { process, place } = serde_json::from_slice(arguments).ok()?;
                known(process)?;
                self.exported_rows.insert(description.row(), (process, place));
            }
            TABLE_EVENT => {
                let ExportedRows::<&RawValue> { table, rows } = serde_json::from_slice(arguments).ok()?;
                match Tables::NAMES.contains(&table) {
                    true => self.tables.read(table, rows)?,
                    false => _ = self.unknown_tables.insert(table.to_owned()),
                }
            }
            DEPENDENCY_EVENT => self.tables.dependencies.push(serde_json::from_slice(arguments).ok()?),
            _ => {}
        }
        Some(())
    }
}

/// PyTorch's members beside `traceEvents`.
pub struct Header<'a>(pub &'a Map<String, Value>);

impl Header<'_> {
    fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub fn is_pytorch(&self) -> bool {
        self.0.contains_key("schemaVersion")
    }

    pub fn base_time(&self) -> Option<Nanos> {
        number(self.get("baseTimeNanoseconds")).map(Nanos)
    }

    pub fn rank(&self) -> Option<u32> {
        number(&self.get("distributedInfo")["rank"])
    }

    pub fn world_size(&self) -> Option<u32> {
        number(&self.get("distributedInfo")["world_size"])
    }

    pub fn host(&self) -> Option<String> {
        self.get("host_name").as_str().map(str::to_owned)
    }

    pub fn driver(&self) -> Option<String> {
        cupti::driver_version(number(self.get("cuda_driver_version"))?)
    }

    /// Whether the profiler's log says that it ran out of buffers, and so stopped recording the GPU early.
    pub fn gpu_recording_stopped(&self) -> bool {
        self.get("WARNING").to_string().contains("Exceeded max GPU buffer count")
    }

    pub fn devices(&self) -> BTreeMap<DeviceId, DeviceInfo> {
        let lists = ["deviceProperties", "computeProperties"].into_iter().filter_map(|key| self.get(key).as_array());
        let device = |properties: &Value| {
            let either = |new: &str, old: &str| number(&properties[new]).or(number(&properties[old]));
            let info = DeviceInfo {
                name: properties["name"].as_str().unwrap_or_default().to_owned(),
                multiprocessors: either("numSms", "multiProcessorCount"),
                threads_per_multiprocessor: either("maxThreadsPerMultiprocessor", "maxThreadsPerMultiProcessor"),
                registers_per_multiprocessor: number(&properties["regsPerMultiprocessor"]),
                shared_per_multiprocessor: number(&properties["sharedMemPerMultiprocessor"]).map(Bytes),
                ..DeviceInfo::default()
            };
            Some((DeviceId(number(&properties["id"])?), info))
        };
        lists.flatten().filter_map(device).collect()
    }
}

fn number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    super::value::integer(value.to_string().as_bytes())?.try_into().ok()
}
