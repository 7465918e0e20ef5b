//! The buffers that CUPTI fills. They are used again, so the program's threads meet no page faults in them.
//!
//! CUPTI keeps a buffer until all its work has ended, so one large buffer would hide a queue of long kernels from the
//! live view, and lose it in a crash. Small ones cost a busy program time. So their size follows the recent demand.
//!
//! Its header allows refusing a buffer, but before 12.9 that can crash the program. So none is ever refused, and
//! memory is bounded by pausing the recording while CUPTI holds too much.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::wire::{self, MOST_BACKLOG_BYTES, Scope};

/// The smallest holds about four launches.
const SIZES: (usize, usize) = (1 << 10, 1 << 20);
/// A buffer is this share of the bytes lent in this flush period and the last.
const SHARE: usize = 16;
const MOST_SPARE_BYTES: usize = 64 << 20;

unsafe extern "C" {
    safe fn calloc(count: usize, size: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
}

#[derive(Clone, Copy)]
pub struct Loan {
    pub time: u64,
    pub size: usize,
}

#[derive(Default)]
pub struct Buffers {
    /// By address.
    lent: HashMap<usize, Loan>,
    /// The addresses of zeroed buffers, by size.
    spare: HashMap<usize, Vec<usize>>,
    smallest: usize,
    lent_bytes: usize,
    spare_bytes: usize,
    lent_last_period: usize,
    lent_this_period: usize,
    backlogged: bool,
}

impl Buffers {
    /// Where nothing is handed over before the exit, small buffers would only hold up the calls that ask for them.
    pub fn new(scope: Scope) -> Self {
        Self { smallest: if scope == Scope::Everything { SIZES.0 } else { SIZES.1 }, ..Self::default() }
    }

    /// `None` only if the process has no memory left, even for the smallest.
    pub fn lend(&mut self) -> Option<(*mut u8, usize)> {
        let demand = (self.lent_last_period + self.lent_this_period) / SHARE;
        let wanted = 1 << demand.clamp(self.smallest, SIZES.1).ilog2();
        let (buffer, size) = [wanted, SIZES.0].into_iter().find_map(|size| Some((self.zeroed(size)?, size)))?;
        self.lent.insert(buffer, Loan { time: wire::now(), size });
        self.lent_bytes += size;
        self.lent_this_period += size;
        self.backlogged |= self.lent_bytes > MOST_BACKLOG_BYTES;
        Some((buffer as *mut u8, size))
    }

    fn zeroed(&mut self, size: usize) -> Option<usize> {
        let spare = self.spare.get_mut(&size).and_then(Vec::pop).inspect(|_| self.spare_bytes -= size);
        spare.or_else(|| Some(calloc(1, size) as usize).filter(|&address| address != 0))
    }

    /// `None` for a buffer that isn't ours.
    pub fn loan(&self, buffer: *mut u8) -> Option<Loan> {
        self.lent.get(&(buffer as usize)).copied()
    }

    /// # Safety
    /// CUPTI is done with the buffer, and it is zeroed again.
    pub unsafe fn take_back(&mut self, buffer: *mut u8) {
        let Some(Loan { size, .. }) = self.lent.remove(&(buffer as usize)) else { return };
        self.lent_bytes -= size;
        self.backlogged &= self.lent_bytes > MOST_BACKLOG_BYTES / 2;
        if self.spare_bytes + size <= MOST_SPARE_BYTES {
            self.spare_bytes += size;
            self.spare.entry(size).or_default().push(buffer as usize);
        } else {
            // SAFETY: it came from calloc, and nobody uses it.
            unsafe { free(buffer.cast()) };
        }
    }

    /// From when CUPTI holds more than the limit until it has given half of that back.
    pub fn is_backlogged(&self) -> bool {
        self.backlogged
    }

    /// Returns when the oldest buffer that is still out was lent.
    pub fn end_period(&mut self) -> Option<u64> {
        self.lent_last_period = std::mem::take(&mut self.lent_this_period);
        self.lent.values().map(|loan| loan.time).min()
    }
}

/// The scrap buffers that are out. It takes no lock, since a forked child may have inherited any lock held.
static SCRAP: [AtomicPtr<u8>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; 256];

/// A buffer whose records nobody will read: after a fault, or in a forked child.
pub fn lend_scrap() -> (*mut u8, usize) {
    let buffer = calloc(1, SIZES.0 * 4).cast();
    // One that finds no slot is never freed.
    SCRAP.iter().any(|slot| slot.compare_exchange(ptr::null_mut(), buffer, Relaxed, Relaxed).is_ok());
    (buffer, SIZES.0 * 4)
}

/// Does nothing with any other buffer.
///
/// # Safety
/// CUPTI is done with the buffer.
pub unsafe fn free_if_scrap(buffer: *mut u8) {
    if SCRAP.iter().any(|slot| slot.compare_exchange(buffer, ptr::null_mut(), Relaxed, Relaxed).is_ok()) {
        // SAFETY: it came from calloc, and nobody uses it.
        unsafe { free(buffer.cast()) };
    }
}
