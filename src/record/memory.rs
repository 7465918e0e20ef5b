//! Allocations, the device memory in use, and the paging of managed memory. Records come in any order, so they are
//! added up at the end.

use std::collections::BTreeMap;

use super::decoder::PROCESS;
use super::wire::Paging;
use crate::trace::{Allocation, Bytes, CallId, Correlation, Counter, DeviceId, Memory, Moment, Nanos, Reading, Tables};

/// Pages move by the thousand, so their totals are read no more often than this.
const PAGING_RESOLUTION: Nanos = Nanos::micros(100);

#[derive(Debug, Clone, Default)]
pub struct MemoryUse {
    allocations: Vec<Allocation>,
    changes: BTreeMap<Counter, Vec<(Nanos, f64)>>,
}

impl MemoryUse {
    pub fn allocation(&mut self, time: Nanos, device: u32, memory: Memory, bytes: u64, is_free: bool, call: u32) {
        if matches!(memory, Memory::Device | Memory::Array) {
            let change = if is_free { -(bytes as f64) } else { bytes as f64 };
            self.changes.entry(Counter::DeviceMemory(DeviceId(device))).or_default().push((time, change));
        }
        let call = Correlation::new(call).map(|correlation| CallId { process: PROCESS, correlation });
        self.allocations.extend(call.map(|call| Allocation { call, memory, bytes: Bytes(bytes), is_free }));
    }

    pub fn paged(&mut self, time: Nanos, device: u32, what: Paging, amount: u64) {
        let counter = match what {
            Paging::BytesToDevice => Counter::MigratedIn(DeviceId(device)),
            Paging::BytesToHost => Counter::MigratedOut(DeviceId(device)),
            Paging::GpuFaults => Counter::GpuFaults(DeviceId(device)),
            Paging::HostFaults => Counter::HostFaults,
        };
        self.changes.entry(counter).or_default().push((time, amount as f64));
    }

    pub fn warning(&self) -> Option<String> {
        let has_paged = self.changes.keys().any(|counter| !matches!(counter, Counter::DeviceMemory(_)));
        has_paged.then(|| "managed memory was paged, which takes up to twice as long while it is recorded".to_owned())
    }

    pub fn finish(self, tables: &mut Tables) {
        tables.allocations = self.allocations;
        for (counter, mut changes) in self.changes {
            let resolution = if let Counter::DeviceMemory(_) = counter { Nanos(1) } else { PAGING_RESOLUTION };
            changes.sort_by_key(|&(time, _)| time);
            let (id, mut value) = (tables.add_counter(counter), 0.0);
            for together in changes.chunk_by(|a, b| a.0.0 / resolution.0 == b.0.0 / resolution.0) {
                value += together.iter().map(|(_, change)| change).sum::<f64>();
                let at = Moment { process: PROCESS, time: together[together.len() - 1].0 };
                tables.readings.push(Reading { at, counter: id, value });
            }
        }
    }
}
