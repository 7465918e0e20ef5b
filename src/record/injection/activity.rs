//! Turns CUPTI's activity records into the capture's.
//!
//! From 12.0 to 13.5 CUPTI's structs only grew, so each field is read from the oldest struct that has it.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, ptr};

use super::calls::HEARTBEAT;
use super::capture::Batch;
use super::layout::nvidia::{self, *};
use super::system::bytes_of;
use super::tracer::Tracer;
use super::wire::{self, Launch, Operation, Record, Transfer};
use super::{allocations, lock, with_recorder};

/// The API versions of CUDA 12.4 and 12.8, which brought `CUpti_ActivityContext2` and `CUpti_ActivityMemcpy6`.
const GREEN_CONTEXTS_SINCE: u32 = 22;
const BATCHES_SINCE: u32 = 26;

#[derive(Default)]
pub struct Translator {
    pub batch: Batch,
    /// The last kernel's name and its id, to save hashing a long name for every launch of a loop.
    last_kernel: Option<(Vec<u8>, u32)>,
    named_threads: HashSet<u32>,
    untimed: u64,
}

impl Translator {
    /// # Safety
    /// `buffer` holds `filled` bytes of CUPTI's records.
    pub unsafe fn translate(&mut self, tracer: &Tracer, buffer: *const u8, filled: usize, lent_at: u64) {
        let mut record = ptr::null();
        // SAFETY: the caller's promise; CUPTI steps from one record to the next.
        unsafe {
            while (tracer.cupti.next_record)(buffer, filled, &mut record) == CUPTI_SUCCESS {
                if let Some(translated) = self.read(tracer, record) {
                    self.batch.push(translated);
                }
            }
        }
        lock(&tracer.allocations).end_pauses(tracer, &mut self.batch);
        if self.untimed > 0 {
            let count = std::mem::take(&mut self.untimed);
            self.batch.push(Record::Dropped { count, start: lent_at, end: wire::now() });
        }
    }

    /// # Safety
    /// `record` is an activity record, which outlives `'a`.
    unsafe fn read<'a>(&mut self, tracer: &Tracer, record: *const u8) -> Option<Record<'a>> {
        // SAFETY: each arm reads the struct that the record's kind names, or one that this release has grown it to.
        unsafe {
            macro_rules! at {
                ($layout:ident.$field:ident) => {
                    $layout::$field.read(record)
                };
            }
            macro_rules! operation {
                ($layout:ident) => {{
                    let (start, end) = self.timed(at!($layout.start), at!($layout.end))?;
                    let (device, stream) = (at!($layout.deviceId), at!($layout.streamId));
                    if let node @ 1.. = at!($layout.graphNodeId) {
                        self.batch.push(Record::RunsNode { graph: at!($layout.graphId), node });
                    }
                    Operation { start, end, device, stream, correlation: at!($layout.correlationId) }
                }};
            }
            macro_rules! transfer {
                ($layout:ident) => {{
                    let (from, to) = (at!($layout.srcKind), at!($layout.dstKind));
                    Transfer { bytes: at!($layout.bytes), direction: at!($layout.copyKind), from, to }
                }};
            }
            Some(match at!(CUpti_Activity.kind) {
                CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => {
                    use nvidia::CUpti_ActivityKernel9 as kernel;
                    let on = operation!(kernel);
                    let launch = Launch {
                        name: self.kernel_name(bytes_of(at!(kernel.name).cast())),
                        grid: [at!(kernel.gridX), at!(kernel.gridY), at!(kernel.gridZ)],
                        block: [at!(kernel.blockX), at!(kernel.blockY), at!(kernel.blockZ)],
                        registers: at!(kernel.registersPerThread),
                        static_shared: at!(kernel.staticSharedMemory),
                        dynamic_shared: at!(kernel.dynamicSharedMemory),
                    };
                    Record::Kernel { on, launch }
                }
                CUPTI_ACTIVITY_KIND_MEMCPY => {
                    let (on, transfer) = (operation!(CUpti_ActivityMemcpy5), transfer!(CUpti_ActivityMemcpy5));
                    match (tracer.version >= BATCHES_SINCE).then(|| at!(CUpti_ActivityMemcpy6.copyCount)) {
                        Some(copies @ 2..) => Record::CopyBatch { on, transfer, copies },
                        _ => Record::Copy { on, transfer },
                    }
                }
                CUPTI_ACTIVITY_KIND_MEMCPY2 => {
                    use nvidia::CUpti_ActivityMemcpyPtoP4 as peer_copy;
                    Record::Copy { on: operation!(peer_copy), transfer: transfer!(peer_copy) }
                }
                CUPTI_ACTIVITY_KIND_MEMSET => {
                    use nvidia::CUpti_ActivityMemset4 as memset;
                    Record::Memset { on: operation!(memset), bytes: at!(memset.bytes), memory: at!(memset.memoryKind) }
                }
                kind @ (CUPTI_ACTIVITY_KIND_DRIVER | CUPTI_ACTIVITY_KIND_RUNTIME) => {
                    use nvidia::CUpti_ActivityAPI as api;
                    let is_driver = kind == CUPTI_ACTIVITY_KIND_DRIVER;
                    let domain = if is_driver { CUPTI_CB_DOMAIN_DRIVER_API } else { CUPTI_CB_DOMAIN_RUNTIME_API };
                    let call = tracer.calls.get(domain, at!(api.cbid)).filter(|call| !call.muted)?;
                    if call.name == HEARTBEAT {
                        tracer.heard.fetch_max(at!(api.start), Relaxed);
                        return None;
                    }
                    tracer.was_recording(at!(api.start), at!(api.end)).then_some(())?;
                    let ((start, end), thread) = (self.timed(at!(api.start), at!(api.end))?, at!(api.threadId));
                    self.name_thread(thread);
                    let (name, correlation) = (self.batch.name(call.name.as_bytes()), at!(api.correlationId));
                    Record::Call { start, end, thread, correlation, name, result: at!(api.returnValue) }
                }
                CUPTI_ACTIVITY_KIND_OVERHEAD => {
                    use nvidia::CUpti_ActivityOverhead as overhead;
                    let (start, end) = (at!(overhead.start), at!(overhead.end));
                    let is_of_thread = at!(overhead.objectKind) == CUPTI_ACTIVITY_OBJECT_THREAD;
                    (is_of_thread && start != 0 && start <= end).then_some(())?;
                    let thread = at!(overhead.objectId_pt_threadId);
                    Record::Overhead { start, end, thread, kind: at!(overhead.overheadKind) }
                }
                CUPTI_ACTIVITY_KIND_DEVICE => {
                    use nvidia::CUpti_ActivityDevice4 as device;
                    (at!(device.isCudaVisible) != 0).then_some(())?;
                    let (id, warps) = (at!(device.id), at!(device.maxWarpsPerMultiprocessor));
                    let uuid = if at!(device.isMigEnabled) != 0 { at!(device.migUuid) } else { at!(device.uuid) };
                    self.batch.push(Record::DeviceUuid { id, uuid: &uuid });
                    self.batch.push(Record::DeviceLimits {
                        id,
                        blocks: at!(device.maxBlocksPerMultiprocessor),
                        registers: at!(device.maxRegistersPerMultiprocessor),
                        shared: at!(device.maxSharedMemoryPerMultiprocessor),
                    });
                    Record::Device {
                        id,
                        name: bytes_of(at!(device.name).cast()),
                        multiprocessors: at!(device.numMultiprocessors),
                        threads_per_multiprocessor: warps.saturating_mul(at!(device.numThreadsPerWarp)),
                    }
                }
                CUPTI_ACTIVITY_KIND_CONTEXT => {
                    use nvidia::CUpti_ActivityContext as context;
                    let id = at!(context.contextId);
                    if tracer.version >= GREEN_CONTEXTS_SINCE && at!(CUpti_ActivityContext2.isGreenContext) != 0 {
                        self.batch.push(Record::GreenContext { id });
                    }
                    Record::Context {
                        id,
                        device: at!(context.deviceId),
                        legacy_stream: at!(context.nullStreamId).into(),
                    }
                }
                CUPTI_ACTIVITY_KIND_STREAM => {
                    use nvidia::CUpti_ActivityStream as stream;
                    let (flag, priority) = (at!(stream.flag), at!(stream.priority));
                    Record::Stream { id: at!(stream.streamId), context: at!(stream.contextId), flag, priority }
                }
                CUPTI_ACTIVITY_KIND_MEMORY2 => lock(&tracer.allocations).read(record, tracer)?,
                CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER => allocations::read_paging(record)?,
                _ => return None,
            })
        }
    }

    /// A time of 0 is unknown: the work hadn't ended at the exit, or the device had no room for its timestamps.
    fn timed(&mut self, start: u64, end: u64) -> Option<(u64, u64)> {
        let known = start != 0 && start <= end && i64::try_from(end).is_ok();
        self.untimed += u64::from(!known);
        known.then_some((start, end))
    }

    fn kernel_name(&mut self, name: &[u8]) -> u32 {
        match &self.last_kernel {
            Some((last, id)) if last == name => *id,
            _ => self.last_kernel.insert((name.to_owned(), self.batch.name(name))).1,
        }
    }

    fn name_thread(&mut self, thread: u32) {
        if !self.named_threads.insert(thread) {
            return;
        }
        with_recorder(|recorder| recorder.sampler.enrol(thread));
        if let Ok(name) = fs::read(format!("/proc/self/task/{thread}/comm")) {
            self.batch.push(Record::ThreadName { thread, name: name.trim_ascii_end(), chosen: false });
        }
    }
}
