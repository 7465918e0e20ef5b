//! Which GPU a process means by a device number.
//!
//! A launcher often shows each rank its own GPU as device 0, so equal numbers prove nothing. Two devices are one GPU
//! only where the trace gives a reason to think so.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DeviceId, Place, Process, ProcessId, Trace};

/// One GPU of a trace, whichever processes used it. The number is the one that views show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuId(pub u32);

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {}", self.0)
    }
}

/// 32 hexadecimal digits in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuUuid(String);

impl GpuUuid {
    /// `None` for all zeros, which stands for "unknown".
    pub fn from_bytes(bytes: [u8; 16]) -> Option<Self> {
        (bytes != [0; 16]).then(|| Self(format!("{:032x}", u128::from_be_bytes(bytes))))
    }

    /// With or without its dashes and the prefix that `nvidia-smi` gives it.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim().trim_start_matches("GPU-").trim_start_matches("MIG-").replace('-', "");
        Self::from_bytes(u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)?.to_be_bytes())
    }
}

/// As `nvidia-smi` spells it.
impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| self.0.get(digits).unwrap_or_default());
        write!(f, "GPU-{}", groups.join("-"))
    }
}

/// How a GPU is joined to its host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcieLink {
    pub generation: u32,
    pub lanes: u32,
}

impl PcieLink {
    /// Bytes a nanosecond in each direction, before the packets' headers. `None` for a generation that we don't know.
    pub fn raw_rate(self) -> Option<f64> {
        let of_lane = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563].get(self.generation.checked_sub(1)? as usize)?;
        (self.lanes > 0).then(|| of_lane * f64::from(self.lanes))
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PCIe {} x{}", self.generation, self.lanes)
    }
}

/// The best evidence of which GPU a device is, from the strongest to the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'a> {
    Uuid(&'a GpuUuid),
    Bus { host: Option<&'a str>, address: &'a str },
    OnMachine { host: Option<&'a str>, index: u32 },
    OfRank { host: Option<&'a str>, rank: u32, device: DeviceId },
    OfCapture { host: Option<&'a str>, capture: u32, device: DeviceId },
}

impl<'a> Identity<'a> {
    fn of(process: &'a Process, device: DeviceId) -> Self {
        let (host, info) = (process.host.as_deref(), process.devices.get(&device));
        let uuid = info.and_then(|info| info.uuid.as_ref()).map(Self::Uuid);
        let bus = info.and_then(|info| info.bus.as_deref()).map(|address| Self::Bus { host, address });
        let index = info.and_then(|info| info.machine_index).map(|index| Self::OnMachine { host, index });
        let rank = process.rank.map(|rank| Self::OfRank { host, rank, device });
        uuid.or(bus).or(index).or(rank).unwrap_or(Self::OfCapture { host, capture: process.capture, device })
    }
}

/// The GPU behind each device that has a span.
#[derive(Debug, Clone, Default)]
pub struct Gpus(BTreeMap<(ProcessId, DeviceId), GpuId>);

impl Gpus {
    /// GPUs keep their processes' numbers where those tell them apart, or else take their machine's. Where neither
    /// does, they are counted from 0 in the order of the processes.
    pub fn of(trace: &Trace) -> Self {
        let used = trace.tracks().iter().filter_map(|track| match track.key.place {
            Place::Stream(stream) => Some((track.key.process, stream.device)),
            Place::Thread(_) => None,
        });
        let mut devices: Vec<_> = used.collect();
        devices.dedup();
        let mut in_order = BTreeMap::new();
        let count = |&(process, device): &(ProcessId, DeviceId)| {
            let next = in_order.len() as u32;
            *in_order.entry(Identity::of(trace.meta.process(process), device)).or_insert(next)
        };
        let counted: Vec<u32> = devices.iter().map(count).collect();
        let fits = |numbers: &Vec<u32>| {
            let (pairs, distinct) = (BTreeSet::from_iter(numbers.iter().zip(&counted)), BTreeSet::from_iter(numbers));
            pairs.len() == in_order.len() && distinct.len() == in_order.len()
        };
        let own = Some(devices.iter().map(|(_, device)| device.0).collect());
        let on_machine =
            devices.iter().map(|(process, device)| trace.meta.process(*process).devices.get(device)?.machine_index);
        let numbers = [own, on_machine.collect()].into_iter().flatten().find(fits).unwrap_or(counted);
        Self(devices.into_iter().zip(numbers.into_iter().map(GpuId)).collect())
    }

    pub fn get(&self, process: ProcessId, device: DeviceId) -> GpuId {
        self.0.get(&(process, device)).copied().unwrap_or(GpuId(device.0))
    }
}
