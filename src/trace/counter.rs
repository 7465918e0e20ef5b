//! Quantities that change over time, such as the device memory in use.

use serde::{Deserialize, Serialize};

use super::tables::{Moment, Reference, Row};
use super::{DeviceId, index_type};

index_type!(CounterId);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Counter {
    /// Bytes that the process has got from CUDA.
    DeviceMemory(DeviceId),
    /// Bytes of that which a framework's allocator has handed out.
    TensorMemory(DeviceId),
    /// Any other, in a unit of its own.
    Named(String),
    /// Bytes of managed memory that have moved to the GPU so far.
    MigratedIn(DeviceId),
    /// The same from the GPU to the host.
    MigratedOut(DeviceId),
    /// Groups of faults on managed memory that the GPU has had so far.
    GpuFaults(DeviceId),
    /// Faults on managed memory that the host has had so far.
    HostFaults,
    /// Processes that have a context on the GPU, this one included.
    Processes(DeviceId),
}

/// The counter has this value in the moment's process until its next reading there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub at: Moment,
    pub counter: CounterId,
    pub value: f64,
}

impl Counter {
    /// Its name, its unit and its GPU, as exports give them.
    pub fn described(&self) -> (&str, &'static str, Option<DeviceId>) {
        match self {
            Self::DeviceMemory(device) => ("device memory", "bytes", Some(*device)),
            Self::TensorMemory(device) => ("tensor memory", "bytes", Some(*device)),
            Self::MigratedIn(device) => ("managed memory moved in", "bytes", Some(*device)),
            Self::MigratedOut(device) => ("managed memory moved out", "bytes", Some(*device)),
            Self::GpuFaults(device) => ("managed memory faults", "count", Some(*device)),
            Self::HostFaults => ("managed memory faults", "count", None),
            Self::Processes(device) => ("processes", "count", Some(*device)),
            Self::Named(name) => (&name[..], "value", None),
        }
    }
}

impl Row for Counter {}

impl Row for Reading {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Moment(&mut self.at), Reference::Counter(&mut self.counter)].into_iter()
    }

    fn moment(&self) -> Option<Moment> {
        Some(self.at)
    }
}
