//! The blocked calls that `b` steps through, ranked once so that the key never reads the whole trace.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::execution::Blocking;
use crate::trace::{SpanRef, Trace};

/// More than anyone steps through. Ranking all would take as much memory again as their spans.
const RANKED: usize = 10_000;

#[derive(Debug)]
pub struct LongestBlocked {
    /// Longest first.
    pub calls: Vec<SpanRef>,
    /// Of all blocked calls, ranked or not.
    pub count: usize,
}

impl LongestBlocked {
    pub fn of(trace: &Trace, blocking: &Blocking) -> Self {
        let (mut longest, mut count) = (BinaryHeap::new(), 0);
        for blocked in blocking.iter() {
            count += 1;
            let entry = (Reverse(blocked.time.duration()), blocked.call);
            if longest.len() < RANKED {
                longest.push(entry);
            } else if let Some(mut shortest) = longest.peek_mut().filter(|shortest| entry < **shortest) {
                *shortest = entry;
            }
        }
        Self { calls: longest.into_sorted_vec().into_iter().map(|(_, call)| trace.locate(call)).collect(), count }
    }
}
