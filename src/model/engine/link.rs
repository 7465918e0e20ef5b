//! A device's two copy engines. Each runs one transfer at a time, taking those that are ready in the order they
//! were issued, and both slow down a little while they run together.

use std::collections::VecDeque;

use crate::model::NodeIndex;
use crate::trace::Nanos;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

#[derive(Debug, Clone, Copy)]
struct Transfer {
    node: NodeIndex,
    /// At the full rate.
    left: Nanos,
}

#[derive(Debug)]
pub struct Link {
    /// Per way. The first of each is running.
    transfers: [VecDeque<Transfer>; 2],
    duplex: f64,
    updated: Nanos,
}

impl Link {
    pub fn new(duplex: f64) -> Self {
        Self { transfers: Default::default(), duplex, updated: Nanos::ZERO }
    }

    fn speed(&self) -> f64 {
        if self.transfers.iter().any(VecDeque::is_empty) { 1.0 } else { self.duplex }
    }

    fn advance(&mut self, now: Nanos) {
        let done = Nanos::rounded((now - self.updated).as_f64() * self.speed());
        for running in self.transfers.iter_mut().filter_map(VecDeque::front_mut) {
            running.left = (running.left - done).max(Nanos::ZERO);
        }
        self.updated = now;
    }

    /// Returns whether the transfer starts at once.
    pub fn admit(&mut self, now: Nanos, way: Way, node: NodeIndex, time: Nanos) -> bool {
        // A transfer that only queues changes no rate, and rounding must not move the end that is already awaited.
        if self.transfers[way as usize].is_empty() {
            self.advance(now);
        }
        let transfers = &mut self.transfers[way as usize];
        let issued_later = transfers.iter().skip(1).rev().take_while(|waiting| waiting.node > node).count();
        transfers.insert(transfers.len() - issued_later, Transfer { node, left: time });
        transfers.len() == 1
    }

    /// When the next transfer ends, unless another is admitted first.
    pub fn next_end(&self) -> Option<(Nanos, Way)> {
        let running =
            [Way::Up, Way::Down].into_iter().filter_map(|way| Some((self.transfers[way as usize].front()?, way)));
        let (transfer, way) = running.min_by_key(|(transfer, _)| transfer.left)?;
        Some((self.updated + Nanos::rounded(transfer.left.as_f64() / self.speed()), way))
    }

    /// Ends the running transfer, and returns it with the one that starts in its place.
    pub fn end(&mut self, now: Nanos, way: Way) -> (NodeIndex, Option<NodeIndex>) {
        self.advance(now);
        let transfers = &mut self.transfers[way as usize];
        let ended = transfers.pop_front().expect("a running transfer");
        (ended.node, transfers.front().map(|next| next.node))
    }
}
