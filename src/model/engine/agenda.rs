//! The engine's clock, and the events that are still to come.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use crate::model::{NodeIndex, ThreadIndex};
use crate::trace::Nanos;

/// The soonest events lie in a short sorted list. Most programs never have more pending, and a list that short is
/// several times as fast as a heap.
const NEAR_EVENTS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The call's own time on the host is over.
    CallIssues(ThreadIndex),
    /// The call's wait is over.
    CallResumes(ThreadIndex),
    ThreadEnds(ThreadIndex),
    /// The node leaves its hardware queue.
    Dispatch(NodeIndex),
    Ends(NodeIndex),
    WaveEnds(u32),
    /// A measured kernel gives back this many parts of its device.
    PartsEnd(NodeIndex, u16),
    TransferEnds(u32),
    PieceStaged(NodeIndex),
}

/// An event as one word. Reading a struct just after writing it field by field stalls the processor, and the soonest
/// event is nearly always the one just added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Packed(u64);

impl Packed {
    #[inline(always)]
    fn of(event: Event) -> Self {
        let (kind, index, parts) = match event {
            Event::CallIssues(thread) => (0, thread.0, 0),
            Event::CallResumes(thread) => (1, thread.0, 0),
            Event::ThreadEnds(thread) => (2, thread.0, 0),
            Event::Dispatch(node) => (3, node.0, 0),
            Event::Ends(node) => (4, node.0, 0),
            Event::WaveEnds(wave) => (5, wave, 0),
            Event::PartsEnd(node, parts) => (6, node.0, parts),
            Event::TransferEnds(device) => (7, device, 0),
            Event::PieceStaged(node) => (8, node.0, 0),
        };
        Self(kind << 48 | u64::from(parts) << 32 | u64::from(index))
    }

    #[inline(always)]
    fn event(self) -> Event {
        let index = self.0 as u32;
        match self.0 >> 48 {
            0 => Event::CallIssues(ThreadIndex(index)),
            1 => Event::CallResumes(ThreadIndex(index)),
            2 => Event::ThreadEnds(ThreadIndex(index)),
            3 => Event::Dispatch(NodeIndex(index)),
            4 => Event::Ends(NodeIndex(index)),
            5 => Event::WaveEnds(index),
            6 => Event::PartsEnd(NodeIndex(index), (self.0 >> 32) as u16),
            7 => Event::TransferEnds(index),
            _ => Event::PieceStaged(NodeIndex(index)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Pending {
    time: Nanos,
    /// Settles ties.
    number: u64,
    event: Packed,
}

impl Ord for Pending {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.time, self.number).cmp(&(other.time, other.number))
    }
}

impl PartialOrd for Pending {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Default)]
pub struct Agenda {
    now: Nanos,
    events_made: u64,
    /// Latest first. Each comes before everything in `far`.
    near: Vec<Pending>,
    far: BinaryHeap<Reverse<Pending>>,
}

impl Agenda {
    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// An event that is overdue happens now.
    #[inline(always)]
    pub fn at(&mut self, time: Nanos, event: Event) {
        self.events_made += 1;
        let pending = Pending { time: time.max(self.now), number: self.events_made, event: Packed::of(event) };
        if self.far.peek().is_some_and(|Reverse(first)| first.time <= pending.time) {
            return self.put_far(pending.time, pending.event);
        }
        let mut place = self.near.len();
        self.near.push(pending);
        while place > 0 && self.near[place - 1].time <= pending.time {
            self.near[place] = self.near[place - 1];
            place -= 1;
        }
        self.near[place] = pending;
        if self.near.len() > NEAR_EVENTS {
            self.shorten_near();
        }
    }

    #[inline(never)]
    fn put_far(&mut self, time: Nanos, event: Packed) {
        self.far.push(Reverse(Pending { time, number: self.events_made, event }));
    }

    #[inline(never)]
    fn shorten_near(&mut self) {
        self.far.push(Reverse(self.near.remove(0)));
    }

    #[inline]
    pub fn after(&mut self, delay: Nanos, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Moves the clock on to the next event.
    #[inline]
    pub fn next(&mut self) -> Option<Event> {
        let Pending { time, event, .. } = self.near.pop().or_else(|| self.far.pop().map(|Reverse(first)| first))?;
        self.now = time;
        Some(event.event())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_in_the_order_of_a_stable_sort() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut agenda, mut waiting) = (Agenda::default(), Vec::new());
            for number in 0..600 {
                let time = agenda.now() + Nanos(random.i64(0..40));
                agenda.at(time, Event::WaveEnds(number));
                waiting.push((time, Event::WaveEnds(number)));
                while random.u8(..5) < 2 && !waiting.is_empty() {
                    waiting.sort_by_key(|&(time, _)| time);
                    let event = agenda.next().unwrap();
                    assert_eq!((agenda.now(), event), waiting.remove(0), "seed {seed}");
                }
            }
        }
    }
}
