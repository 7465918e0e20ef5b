//! The trace's readings, as one series for each counter of each process.

use std::collections::BTreeMap;

use crate::timeline::{Group, Levels, Owner};
use crate::trace::{Bytes, Counter, Gpus, Interval, Nanos, ProcessId, Trace, printable};

#[derive(Debug)]
pub(super) struct Series {
    /// Whose rows it stands among. Those of a process with no spans stand with the first that has any.
    pub process: ProcessId,
    /// The GPU that it stands under. Without one, it is among the process's other counters.
    pub owner: Option<Owner>,
    /// Safe to show.
    pub title: String,
    pub levels: Levels,
    is_bytes: bool,
}

impl Series {
    pub fn all_of(trace: &Trace, groups: &[Group], extent: Interval) -> Vec<Self> {
        let Some(first) = groups.first().filter(|_| !trace.tables.readings.is_empty()) else { return Vec::new() };
        let mut readings = BTreeMap::<_, Vec<_>>::new();
        for reading in &trace.tables.readings {
            let counter = &trace.tables.counters[reading.counter.index()];
            readings.entry((reading.at.process, counter)).or_default().push((reading.at.time, reading.value));
        }
        // A GPU that the process had to itself needs no row to say so.
        readings
            .retain(|(_, counter), own| !matches!(counter, Counter::Processes(_)) || own.iter().any(|it| it.1 > 1.0));
        let covered = trace.meta.kept.as_ref().map_or(std::slice::from_ref(&extent), |kept| &kept.intervals);
        let ends: Vec<Nanos> = covered.iter().map(|stretch| stretch.end).collect();
        let gpus = Gpus::of(trace);
        let series = |((process, counter), readings): ((ProcessId, &Counter), Vec<_>)| {
            let (device, name) = match counter {
                Counter::DeviceMemory(device) => (Some(*device), "memory"),
                Counter::TensorMemory(device) => (Some(*device), "tensors"),
                Counter::MigratedIn(device) => (Some(*device), "migrated in"),
                Counter::MigratedOut(device) => (Some(*device), "migrated out"),
                Counter::GpuFaults(device) => (Some(*device), "faults"),
                Counter::HostFaults => (None, "host faults"),
                Counter::Processes(device) => (Some(*device), "processes"),
                Counter::Named(name) => (None, &name[..]),
            };
            let own_groups = || groups.iter().filter(|group| group.process == process);
            let owner = device.map(Owner::Device).filter(|&owner| own_groups().any(|group| group.owner == owner));
            let has_spans = own_groups().next().is_some();
            let whose = match device {
                _ if !has_spans => trace.meta.process(process).name.clone(),
                Some(device) if owner.is_none() => gpus.get(process, device).to_string(),
                _ => String::new(),
            };
            Self {
                process: if has_spans { process } else { first.process },
                owner,
                title: printable(format!("{whose} {name}").trim()).into_owned(),
                levels: Levels::new(readings.into_iter(), &ends),
                is_bytes: device.is_some() && !matches!(counter, Counter::GpuFaults(_) | Counter::Processes(_)),
            }
        };
        readings.into_iter().map(series).collect()
    }

    pub fn in_words(&self, value: f64) -> String {
        match value.abs() {
            _ if self.is_bytes => Bytes(value as u64).to_string(),
            ..1e6 if value.fract() == 0.0 => format!("{value}"),
            0.1..1e4 => format!("{value:.2}"),
            _ => format!("{value:.2e}"),
        }
    }
}
