//! The buffers that CUPTI fills. They are used again, so the program's threads meet no page faults in them.
//!
//! CUPTI keeps a buffer until all its work has ended, so one large buffer would hide a queue of long kernels from the
//! live view, and lose it in a crash. Small ones cost a busy program time. So their size follows the recent demand.

use std::alloc::{self, Layout};
use std::collections::HashMap;

use super::wire::{self, Scope};

/// The smallest holds about four launches.
const SIZES: (usize, usize) = (1 << 10, 1 << 20);
/// A buffer is this share of the bytes lent in this flush period and the last.
const SHARE: usize = 16;
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
struct Loan {
    time: u64,
    size: usize,
}

#[derive(Default)]
pub struct Buffers {
    /// By address.
    lent: HashMap<usize, Loan>,
    /// The addresses of zeroed buffers, by size.
    spare: HashMap<usize, Vec<usize>>,
    smallest: usize,
    allocated: usize,
    lent_last_period: usize,
    lent_this_period: usize,
    /// Since when CUPTI has had to drop records for want of a buffer.
    pub refused_since: Option<u64>,
}

impl Buffers {
    /// Where nothing is handed over before the exit, small buffers would only hold up the calls that ask for them.
    pub fn new(scope: Scope) -> Self {
        Self { smallest: if scope == Scope::Everything { SIZES.0 } else { SIZES.1 }, ..Self::default() }
    }

    pub fn lend(&mut self) -> Option<(*mut u8, usize)> {
        let demand = (self.lent_last_period + self.lent_this_period) / SHARE;
        let (size, time) = (1 << demand.clamp(self.smallest, SIZES.1).ilog2(), wire::now());
        let Some(buffer) = self.spare.get_mut(&size).and_then(Vec::pop).or_else(|| self.allocate(size)) else {
            self.refused_since.get_or_insert(time);
            return None;
        };
        self.lent.insert(buffer, Loan { time, size });
        self.lent_this_period += size;
        Some((buffer as *mut u8, size))
    }

    fn allocate(&mut self, size: usize) -> Option<usize> {
        let layout = Layout::from_size_align(size, 8).ok().filter(|_| self.allocated < MOST_BYTES)?;
        // SAFETY: the size isn't zero.
        let address = Some(unsafe { alloc::alloc_zeroed(layout) } as usize).filter(|&address| address != 0)?;
        self.allocated += size;
        Some(address)
    }

    /// `None` for a buffer that isn't ours.
    pub fn lent_at(&self, buffer: *mut u8) -> Option<u64> {
        self.lent.get(&(buffer as usize)).map(|loan| loan.time)
    }

    pub fn take_back(&mut self, zeroed: *mut u8) {
        if let Some(loan) = self.lent.remove(&(zeroed as usize)) {
            self.spare.entry(loan.size).or_default().push(zeroed as usize);
        }
    }

    /// Returns when the oldest buffer that is still out was lent.
    pub fn end_period(&mut self) -> Option<u64> {
        self.lent_last_period = std::mem::take(&mut self.lent_this_period);
        self.lent.values().map(|loan| loan.time).min()
    }
}
