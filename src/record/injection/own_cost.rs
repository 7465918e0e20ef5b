//! What recording costs each thread, so that a prediction can leave it out.

use std::cell::Cell;

use super::system;
use super::wire::{self, Record};

/// Nanoseconds between two reports from a thread.
const PERIOD: u64 = 2_000_000;

thread_local! {
    static LAST_REPORT: Cell<u64> = const { Cell::new(0) };
    /// When the thread last finished reading a site, which saves asking the clock again.
    static LAST_READING: Cell<u64> = const { Cell::new(0) };
    static READING_SITES: Cell<u64> = const { Cell::new(0) };
    static OPERATORS: Cell<u64> = const { Cell::new(0) };
}

pub fn reading_site<T>(read: impl FnOnce() -> T) -> T {
    let start = wire::now();
    let site = read();
    LAST_READING.set(wire::now());
    READING_SITES.set(READING_SITES.get() + (LAST_READING.get() - start));
    site
}

/// An operator's hooks are too short to time.
#[inline]
pub fn count_operator() {
    OPERATORS.set(OPERATORS.get() + 1);
}

/// The thread's costs since its last report, if the next is due.
pub fn report() -> Option<Record<'static>> {
    let time = LAST_READING.get();
    (time - LAST_REPORT.get() >= PERIOD).then(|| {
        LAST_REPORT.set(time);
        let (reading_sites, operators) = (READING_SITES.take(), OPERATORS.take());
        Record::OwnCost { time, thread: system::thread_id(), reading_sites, operators }
    })
}
