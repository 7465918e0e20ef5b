//! Where work writes its own start and end.
//!
//! A kernel can't end until its writes to host memory have landed, which takes a microsecond, and up to ten beside a
//! download. So kernels write to the device's memory, and the collector fetches that.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;

use super::driver::{Context, Cuda, Stream, check};
use super::memory;
use crate::collector::Slot;
use crate::trace::{Bytes, Interval, Memory};

const STAMP: u64 = size_of::<Stamp>() as u64;
const COUNTER: u64 = size_of::<u64>() as u64;

/// As in kernels/builtin.cu: a start and an end, each zero until it is written.
#[repr(C, align(16))]
pub struct Stamp([AtomicU64; 2]);

impl Stamp {
    pub fn pinned(count: usize) -> Cuda<&'static [Self]> {
        let stamps = memory::allocate(Memory::Pinned, Bytes(count.max(1) as u64 * STAMP))? as *mut Self;
        // SAFETY: the allocation is aligned, large enough, never freed, and zeroed here, which is a valid `Stamp`.
        unsafe {
            stamps.write_bytes(0, count);
            Ok(std::slice::from_raw_parts(stamps, count))
        }
    }

    pub fn write(&self, time: Interval) {
        self.0[0].store(time.start.0 as u64, Ordering::Release);
        self.0[1].store(time.end.0 as u64, Ordering::Release);
    }

    pub fn read(&self) -> Option<(i64, i64)> {
        let (end, start) = (self.0[1].load(Ordering::Acquire), self.0[0].load(Ordering::Acquire));
        (start != 0 && end != 0).then_some((start as i64, end as i64))
    }

    pub fn clear(&self) {
        self.write(Interval::default());
    }
}

/// A stamp for each slot, then for each a count of blocks done, on one device.
#[derive(Clone, Copy)]
pub struct DeviceStamps {
    context: Context,
    stream: Stream,
    first: u64,
    fetched: &'static [Stamp],
}

impl DeviceStamps {
    /// The context must be current.
    pub fn new(context: Context, stream: Stream, slots: usize) -> Cuda<Self> {
        let first = memory::allocate(Memory::Device, Self::size(slots))?;
        Ok(Self { context, stream, first, fetched: Stamp::pinned(slots)? })
    }

    fn size(slots: usize) -> Bytes {
        Bytes(slots.max(1) as u64 * (STAMP + COUNTER))
    }

    pub fn clear(&self) -> Cuda<()> {
        self.fetched.iter().for_each(Stamp::clear);
        self.context.make_current()?;
        memory::fill_on_device(self.first, Self::size(self.fetched.len()), 0.0)
    }

    pub fn address(&self, slot: Slot) -> u64 {
        self.first + u64::from(slot.0) * STAMP
    }

    pub fn counter(&self, slot: Slot) -> u64 {
        self.first + self.fetched.len() as u64 * STAMP + u64::from(slot.0) * COUNTER
    }

    /// Waits only on an idle device. On a busy one, the copy may be queued behind the scenario's.
    pub fn fetch(&self, slots: Range<u32>, is_idle: bool) -> Cuda<()> {
        self.context.make_current()?;
        if is_idle || self.stream.is_idle()? {
            let (from, to) = (self.address(Slot(slots.start)), &self.fetched[slots.start as usize..slots.end as usize]);
            // SAFETY: both ranges lie in allocations that are never freed, and the stamps are only read atomically.
            check(unsafe { sys::cuMemcpyAsync(to.as_ptr() as u64, from, size_of_val(to), self.stream.0) })?;
        }
        if is_idle { self.stream.synchronize() } else { Ok(()) }
    }

    pub fn read(&self, slot: Slot) -> Option<(i64, i64)> {
        self.fetched[slot.0 as usize].read()
    }
}
