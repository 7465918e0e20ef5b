//! Where a trace came from, and what its processes, threads, devices and streams are called.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Bytes, DeviceId, GpuUuid, Interval, Nanos, PcieLink, ProcessId, StreamId, ThreadId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// By cuwhy on a real GPU: a scenario or a recording.
    Measured,
    Simulated,
    #[default]
    Imported,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Measured => "measured",
            Self::Simulated => "simulated",
            Self::Imported => "imported",
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The scenario's name, the recorded program, or the file's name.
    pub title: String,
    pub source: Source,
    /// The tool that took the timings, where it isn't a scenario run: "PyTorch", "Nsight Systems 2025.3".
    pub producer: Option<String>,
    /// The CUDA version that the driver supports, such as "13.0".
    pub driver: Option<String>,
    /// CUDA's own settings that were in force, by environment variable. Never the rest of the environment.
    pub settings: BTreeMap<String, String>,
    /// The Unix time of the trace's zero, where its clock tells.
    pub epoch: Option<Nanos>,
    /// Bytes a nanosecond up and down between pinned memory and the device, from a profile that the user named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_rates: Option<[f64; 2]>,
    pub processes: Vec<Process>,
    /// What was skipped, cut off or lost. Empty for a whole trace.
    pub warnings: Vec<String>,
    /// Present when a selection kept only part of the trace, or its files leave time between them.
    pub kept: Option<Kept>,
}

/// The stretches of time that a selection kept, or that some file covers. Time between them was left out: it is neither idle nor wall time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    /// The name of the ranges, unless only a window of time was asked for.
    pub range: Option<String>,
    /// Sorted and apart. Each runs from a range's start to its end or, if later, the end of the GPU work that it
    /// launched. Every span lies inside one of them.
    pub intervals: Vec<Interval>,
    /// Nothing was selected: the stretches are whole files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_files: bool,
}

impl Kept {
    /// Sorts the intervals, and joins those that touch.
    pub fn new(range: Option<String>, mut intervals: Vec<Interval>) -> Self {
        intervals.sort();
        intervals.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                *earlier = earlier.hull(*later);
            }
            touches
        });
        Self { range, intervals, is_files: false }
    }

    pub fn wall(&self) -> Nanos {
        self.intervals.iter().map(|interval| interval.duration()).sum()
    }
}

impl Meta {
    pub fn add_process(&mut self, process: Process) -> ProcessId {
        self.processes.push(process);
        ProcessId(self.processes.len() as u32 - 1)
    }

    /// Each model of GPU, once.
    pub fn device_names(&self) -> BTreeSet<&str> {
        let devices = self.processes.iter().flat_map(|process| process.devices.values());
        devices.map(|device| device.name.trim()).filter(|name| !name.is_empty()).collect()
    }

    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.0 as usize]
    }

    pub fn process_mut(&mut self, id: ProcessId) -> &mut Process {
        &mut self.processes[id.0 as usize]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub name: String,
    pub pid: Option<u64>,
    pub rank: Option<u32>,
    /// How many ranks its job has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    pub host: Option<String>,
    /// Differs between processes that were captured at the same time in separate files. Nothing then says that they
    /// mean the same GPU by the same device number.
    #[serde(skip_serializing_if = "is_zero")]
    pub capture: u32,
    pub thread_names: BTreeMap<ThreadId, String>,
    pub devices: BTreeMap<DeviceId, DeviceInfo>,
    #[serde(with = "as_pairs")]
    pub streams: BTreeMap<StreamId, StreamInfo>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// JSON's keys are strings, and a stream's id is not.
mod as_pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, StreamId, StreamInfo};

    pub fn serialize<S: Serializer>(streams: &BTreeMap<StreamId, StreamInfo>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(streams)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<StreamId, StreamInfo>, D::Error> {
        Vec::deserialize(from).map(|pairs: Vec<(StreamId, StreamInfo)>| pairs.into_iter().collect())
    }
}

impl Process {
    pub fn thread_name(&self, thread: ThreadId) -> String {
        self.thread_names.get(&thread).cloned().unwrap_or_else(|| format!("thread {}", thread.0))
    }

    pub fn stream_name(&self, stream: StreamId) -> String {
        let name = self.streams.get(&stream).and_then(|info| info.name.clone());
        name.unwrap_or_else(|| format!("stream {}", stream.number))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceInfo {
    pub name: String,
    pub multiprocessors: Option<u32>,
    pub threads_per_multiprocessor: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks_per_multiprocessor: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registers_per_multiprocessor: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_per_multiprocessor: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<GpuUuid>,
    /// The PCI address, such as "0000:3b:00.0".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bus: Option<String>,
    /// The device's number on its machine, which `CUDA_VISIBLE_DEVICES` doesn't change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<PcieLink>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StreamKind {
    /// The legacy default stream: a barrier against every blocking stream.
    Legacy,
    Blocking,
    NonBlocking,
    /// A thread's own default stream, which orders like a blocking one.
    PerThread,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamInfo {
    pub name: Option<String>,
    pub kind: Option<StreamKind>,
    /// As in CUDA, lower runs first.
    pub priority: Option<i32>,
    pub context: Option<u32>,
}
