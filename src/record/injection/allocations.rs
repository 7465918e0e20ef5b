//! CUPTI's records of memory: allocations, frees, and the paging of managed memory.

use std::collections::BTreeMap;

use super::capture::Batch;
use super::cupti::Cupti;
use super::layout::nvidia::*;
use super::tracer::Tracer;
use super::virtual_memory::{Action, VirtualMemory};
use super::wire::{self, Paging, Record};

const PAGING: [(u32, Paging); 5] = [
    (CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD, Paging::BytesToDevice),
    (CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD, Paging::BytesToDevice),
    (CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH, Paging::BytesToHost),
    (CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT, Paging::GpuFaults),
    (CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_CPU_PAGE_FAULT_COUNT, Paging::HostFaults),
];

/// Allocations are followed through a pause too, or the memory in use after it would be wrong. A paused recording must
/// not grow, so those are only added up.
#[derive(Default)]
pub struct Allocations {
    /// By pause, device and kind of memory: the time of the last change, and the sum of the changes.
    paused: BTreeMap<(usize, u32, u16), (u64, i128)>,
    virtual_memory: VirtualMemory,
}

/// `memory` is its kind, by CUPTI's number.
#[derive(Clone, Copy)]
pub struct Block {
    pub device: u32,
    pub memory: u16,
    pub bytes: u64,
}

impl Allocations {
    /// # Safety
    /// `record` is of the kind `MEMORY2`.
    pub unsafe fn read(&mut self, record: *const u8, tracer: &Tracer) -> Option<Record<'static>> {
        use CUpti_ActivityMemory3::*;
        // SAFETY: the caller's promise.
        unsafe {
            let is_free = memoryOperationType.read(record) == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
            let memory = memoryKind.read(record) as u16;
            let block = Block { device: deviceId.read(record), memory, bytes: bytes.read(record) };
            self.note(block, is_free, (timestamp.read(record), correlationId.read(record)), tracer)
        }
    }

    /// # Safety
    /// The call has just succeeded with these parameters.
    pub unsafe fn follow(
        &mut self,
        action: Action,
        parameters: *const u8,
        call: u32,
        tracer: &Tracer,
    ) -> Vec<Record<'static>> {
        // SAFETY: the caller's promise.
        let blocks = unsafe { self.virtual_memory.follow(action, parameters) }.into_iter().flatten();
        blocks.filter_map(|block| self.note(block, action != Action::Create, (wire::now(), call), tracer)).collect()
    }

    fn note(
        &mut self,
        block: Block,
        is_free: bool,
        (time, correlation): (u64, u32),
        tracer: &Tracer,
    ) -> Option<Record<'static>> {
        let Block { device, memory, bytes } = block;
        let Some(pause) = tracer.pause_at(time) else {
            return Some(Record::Allocation { time, device, memory, bytes, is_free, correlation });
        };
        let (last, change) = self.paused.entry((pause, device, memory)).or_default();
        (*last, *change) = (time.max(*last), *change + if is_free { -i128::from(bytes) } else { bytes.into() });
        None
    }

    /// Writes the sums of the pauses that are over.
    pub fn end_pauses(&mut self, tracer: &Tracer, batch: &mut Batch) {
        let current = tracer.pause_at(wire::now());
        for ((_, device, memory), (time, change)) in
            self.paused.extract_if(.., |&(pause, ..), _| Some(pause) != current)
        {
            let (bytes, is_free) = (change.unsigned_abs() as u64, change < 0);
            batch.push(Record::Allocation { time, device, memory, bytes, is_free, correlation: 0 });
        }
    }
}

/// Returns whether the system can report paging. Its records then come once their kind is enabled.
pub fn ask_for_paging(cupti: &Cupti) -> bool {
    use CUpti_ActivityUnifiedMemoryCounterConfig as config;
    let mut counters = [[0u32; 4]; PAGING.len()];
    for (counter, (kind, _)) in counters.iter_mut().zip(PAGING) {
        let counter = counter.as_mut_ptr().cast();
        // SAFETY: the struct is four such numbers.
        unsafe {
            config::scope.write(counter, CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES);
            config::kind.write(counter, kind);
            config::enable.write(counter, 1);
        }
    }
    // SAFETY: there are that many.
    cupti
        .configure_paging
        .is_some_and(|configure| unsafe { configure(counters.as_ptr(), PAGING.len() as u32) } == CUPTI_SUCCESS)
}

/// # Safety
/// `record` is of the kind `UNIFIED_MEMORY_COUNTER`.
pub unsafe fn read_paging(record: *const u8) -> Option<Record<'static>> {
    use CUpti_ActivityUnifiedMemoryCounter2::*;
    // SAFETY: the caller's promise.
    unsafe {
        let &(_, what) = PAGING.iter().find(|(counter, _)| *counter == counterKind.read(record))?;
        let (time, device, amount) = match what {
            Paging::BytesToDevice => (end.read(record), dstId.read(record), value.read(record)),
            Paging::BytesToHost | Paging::GpuFaults => (end.read(record), srcId.read(record), value.read(record)),
            // Its value is the address of the instruction.
            Paging::HostFaults => (start.read(record), 0, 1),
        };
        (time != 0).then_some(Record::Paged { time, device, what, amount })
    }
}
