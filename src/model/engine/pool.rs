//! A device's multiprocessors as one pool, for measured kernels.
//!
//! A trace gives a kernel's duration and how much of its device it fills, not how long each block ran or where. So the
//! kernel takes that share of the pool, first come first served, and what doesn't fit runs when room is given back.

use std::collections::VecDeque;

use crate::model::{NodeIndex, Share};
use crate::trace::Nanos;

const WHOLE: u32 = Share::WHOLE as u32;

#[derive(Debug, Clone, Copy)]
struct Waiting {
    node: NodeIndex,
    parts_left: u32,
    wave_time: Nanos,
}

/// Parts of one kernel that start together and end together.
#[derive(Debug, Clone, Copy)]
pub struct Placed {
    pub node: NodeIndex,
    pub parts: u16,
    pub time: Nanos,
    pub is_last: bool,
}

#[derive(Debug, Default)]
pub struct Pool {
    taken: u32,
    waiting: VecDeque<Waiting>,
}

impl Pool {
    #[inline]
    pub fn admit(&mut self, node: NodeIndex, Share { parts, waves }: Share, time: Nanos) {
        let wave_time = if waves == 1 { time } else { time / i64::from(waves) };
        self.waiting.push_back(Waiting { node, parts_left: u32::from(parts) * u32::from(waves), wave_time });
    }

    #[inline]
    pub fn place_next(&mut self) -> Option<Placed> {
        let first = self.waiting.front_mut().filter(|_| self.taken < WHOLE)?;
        let parts = first.parts_left.min(WHOLE - self.taken);
        // While it has more left than the whole device holds, the kernel is sure to refill these parts.
        let waves = (first.parts_left / WHOLE).max(1);
        first.parts_left -= parts * waves;
        self.taken += parts;
        let (node, time, is_last) = (first.node, first.wave_time * i64::from(waves), first.parts_left == 0);
        if is_last {
            self.waiting.pop_front();
        }
        Some(Placed { node, parts: parts as u16, time, is_last })
    }

    #[inline]
    pub fn give_back(&mut self, parts: u16) {
        self.taken -= u32::from(parts);
    }
}
