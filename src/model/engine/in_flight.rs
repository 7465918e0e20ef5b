//! The nodes that may still matter, in a ring, and who waits for each.

use std::ops::{Index, IndexMut};

use super::link::Way;
use crate::model::{Kernel, MeetingIndex, NodeIndex, Share, StreamIndex, ThreadIndex, WorkIndex};
use crate::trace::Nanos;

pub const NOT_YET: Nanos = Nanos::MAX;
const FIRST_CAPACITY: usize = 64;

/// What a node needs in order to run for its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    /// A marker or a join, which takes no time.
    Nothing,
    /// Nothing that others need.
    Own,
    Blocks {
        blocks: u64,
        threads: u32,
    },
    Share(Share),
    Link(Way),
    /// The link, a piece at a time, through the driver's staging buffers.
    Staged,
    CallbackThread,
    Meeting(MeetingIndex),
}

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The earliest it may be dispatched, given what has ended so far.
    pub ready: Nanos,
    pub latency: Nanos,
    pub time: Nanos,
    pub start: Nanos,
    pub end: Nanos,
    pub demand: Demand,
    /// Of no meaning for a join.
    pub stream: StreamIndex,
    /// Of no meaning for a marker or a join.
    pub work: WorkIndex,
    /// Edges not yet ended, the entry ahead of it in its queue, and waves in flight: whichever apply by then.
    pub pending: u32,
    pub next_in_queue: Option<NodeIndex>,
    /// The latest to begin waiting for it. Most nodes have no more.
    pub waiter: Option<Waiter>,
    pub earlier_waiters: Option<u32>,
    pub is_queued: bool,
    pub is_kernel: bool,
    pub is_followed: bool,
    pub is_dispatched: bool,
    pub has_all_blocks_placed: bool,
}

impl Progress {
    pub const JOIN: Self = Self {
        ready: Nanos::ZERO,
        latency: Nanos::ZERO,
        time: Nanos::ZERO,
        start: NOT_YET,
        end: NOT_YET,
        demand: Demand::Nothing,
        stream: StreamIndex(0),
        work: WorkIndex(0),
        pending: 0,
        next_in_queue: None,
        waiter: None,
        earlier_waiters: None,
        is_queued: false,
        is_kernel: false,
        is_followed: false,
        is_dispatched: false,
        has_all_blocks_placed: false,
    };

    pub fn kernel(&self, blocks: u64, threads: u32) -> Kernel {
        Kernel { blocks, threads, block_time: self.time }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Waiter {
    Node(NodeIndex),
    Thread(ThreadIndex),
}

/// A cell of a linked list of waiters. Cells are reused.
#[derive(Debug, Clone, Copy)]
struct Cell {
    who: Waiter,
    next: Option<u32>,
}

#[derive(Debug)]
pub struct InFlight {
    /// Its length is a power of two, and a node lies at its index modulo that.
    ring: Vec<Progress>,
    first: u32,
    next: u32,
    cells: Vec<Cell>,
    free_cell: Option<u32>,
}

impl InFlight {
    pub fn new() -> Self {
        Self { ring: vec![Progress::JOIN; FIRST_CAPACITY], first: 0, next: 0, cells: Vec::new(), free_cell: None }
    }

    /// `None` for a node that ended too long ago to delay another.
    #[inline]
    pub fn get(&self, node: NodeIndex) -> Option<&Progress> {
        (node.0 >= self.first).then(|| &self[node])
    }

    /// Nodes that ended before `long_ago` may be forgotten to make room.
    #[inline]
    pub fn push(&mut self, progress: Progress, long_ago: Nanos) -> NodeIndex {
        if (self.next - self.first) as usize == self.ring.len() {
            self.make_room(long_ago);
        }
        let node = NodeIndex(self.next);
        self.next += 1;
        self[node] = progress;
        node
    }

    pub fn forget_all(&mut self) {
        self.first = self.next;
    }

    fn make_room(&mut self, long_ago: Nanos) {
        while self.first < self.next && self[NodeIndex(self.first)].end < long_ago {
            self.first += 1;
        }
        if (self.next - self.first) as usize > self.ring.len() / 2 {
            // With each node in both halves, it is right under the longer modulus wherever that puts it.
            self.ring.extend_from_within(..);
        }
    }

    #[inline]
    pub fn wait_for(&mut self, node: NodeIndex, who: Waiter) {
        let Some(earlier) = self[node].waiter.replace(who) else { return };
        let cell = Cell { who: earlier, next: self[node].earlier_waiters };
        let place = self.free_cell.unwrap_or_else(|| {
            self.cells.push(Cell { who, next: None });
            self.cells.len() as u32 - 1
        });
        self.free_cell = std::mem::replace(&mut self.cells[place as usize], cell).next;
        self[node].earlier_waiters = Some(place);
    }

    /// Latest first.
    #[inline]
    pub fn pop_waiter(&mut self, node: NodeIndex) -> Option<Waiter> {
        self[node].waiter.take().or_else(|| {
            let place = self[node].earlier_waiters?;
            let cell = self.cells[place as usize];
            (self[node].earlier_waiters, self.cells[place as usize].next) = (cell.next, self.free_cell.replace(place));
            Some(cell.who)
        })
    }
}

impl Index<NodeIndex> for InFlight {
    type Output = Progress;

    #[inline]
    fn index(&self, node: NodeIndex) -> &Progress {
        &self.ring[node.index() & (self.ring.len() - 1)]
    }
}

impl IndexMut<NodeIndex> for InFlight {
    #[inline]
    fn index_mut(&mut self, node: NodeIndex) -> &mut Progress {
        let mask = self.ring.len() - 1;
        &mut self.ring[node.index() & mask]
    }
}
