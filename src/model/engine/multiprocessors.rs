//! Places kernels' blocks on multiprocessors, wave by wave.
//!
//! One pool of thread slots would be simpler, and wrong: a single small block leaves its multiprocessor a block
//! short of a device-filling kernel, which then needs a whole second wave. And a multiprocessor splits its memory
//! between cache and shared memory only while it is idle, so a kernel that wants more shared memory than the split
//! allows must wait even where threads are free. Small blocks do, since each block has some reserved.
//!
//! Neighbouring multiprocessors in the same state are kept as one run, so the usual launch costs a few steps rather
//! than one per multiprocessor.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;

use crate::model::{Kernel, NodeIndex, Profile};
use crate::trace::{Bytes, Nanos};

/// Under stream priorities, a kernel's waves are merged only beyond this many, since another may cut in after any.
const WAVES_KEPT_APART: u64 = 1024;

#[derive(Debug, Clone, Copy)]
struct Run {
    /// One past its last multiprocessor.
    end: u32,
    free_threads: u32,
    /// The shared memory set aside; none while idle.
    carve_out: Bytes,
}

/// Blocks of one kernel that start together and end together.
#[derive(Debug)]
pub struct Wave {
    pub node: NodeIndex,
    pub time: Nanos,
    /// Multiprocessors, and the threads taken on each.
    places: SmallVec<[(Range<u32>, u32); 2]>,
}

#[derive(Debug, Clone, Copy)]
struct Waiting {
    node: NodeIndex,
    priority: i32,
    /// With the blocks that are left, and as `threads` the slots that each takes.
    kernel: Kernel,
    carve_out: Bytes,
    started: bool,
    has_waited: bool,
}

#[derive(Debug)]
pub struct Multiprocessors {
    runs: Vec<Run>,
    /// By priority, then arrival. Only the first may place blocks, even where a later one would fit.
    waiting: VecDeque<Waiting>,
    kernels_running: u32,
    most_kernels: u32,
    count: u32,
    threads_each: u32,
    has_priorities: bool,
}

impl Multiprocessors {
    pub fn new(profile: &Profile, has_priorities: bool) -> Self {
        let (count, threads_each) = (profile.multiprocessors, profile.threads_per_multiprocessor);
        Self {
            runs: vec![Run { end: count, free_threads: threads_each, carve_out: Bytes(0) }],
            waiting: VecDeque::new(),
            kernels_running: 0,
            most_kernels: profile.concurrent_kernels,
            count,
            threads_each,
            has_priorities,
        }
    }

    pub fn admit(&mut self, profile: &Profile, node: NodeIndex, kernel: Kernel, priority: i32) {
        let carve_out = profile.carve_out(kernel.threads);
        let kernel = Kernel { threads: profile.slots_of_block(kernel.threads), ..kernel };
        let place = self.waiting.partition_point(|other| other.priority <= priority);
        self.waiting
            .insert(place, Waiting { node, priority, kernel, carve_out, started: false, has_waited: place > 0 });
    }

    /// Starts as many of the next kernel's blocks as fit. The flag says that they are its last.
    pub fn next_wave(&mut self) -> Option<(Wave, bool)> {
        let at_limit = self.kernels_running >= self.most_kernels;
        let turn = self.waiting.iter().position(|waiting| waiting.started || !at_limit)?;
        let Waiting { node, kernel, .. } = self.waiting[turn];
        let mut wave = Wave { node, time: kernel.block_time, places: SmallVec::new() };
        let placed = self.place(self.waiting[turn], &mut wave);
        self.waiting[turn].has_waited = true;
        if placed == 0 {
            return None;
        }
        // While it has more blocks left than the whole device holds, the kernel is sure to refill these places.
        let waves_left = kernel.blocks / u64::from(self.count * (self.threads_each / kernel.threads));
        let merged = if self.has_priorities { waves_left / WAVES_KEPT_APART } else { waves_left / 8 }.max(1);
        wave.time = kernel.block_time * merged as i64;

        let waiting = &mut self.waiting[turn];
        self.kernels_running += u32::from(!std::mem::replace(&mut waiting.started, true));
        waiting.kernel.blocks -= placed * merged;
        let is_last = waiting.kernel.blocks == 0;
        if is_last {
            self.waiting.remove(turn);
        }
        Some((wave, is_last))
    }

    /// Gives each block to the multiprocessor with the most room, and returns how many found one. For a kernel that
    /// has waited, room really appears on one multiprocessor after another, so it fills each before the next.
    fn place(&mut self, Waiting { kernel, carve_out: wanted, has_waited, .. }: Waiting, wave: &mut Wave) -> u64 {
        let mut left = kernel.blocks;
        while left > 0 {
            let takes_it = |(_, run): &(usize, &Run)| {
                run.free_threads == self.threads_each || (run.free_threads >= kernel.threads && run.carve_out >= wanted)
            };
            let emptiest = self.runs.iter().enumerate().rev().filter(takes_it).max_by_key(|(_, run)| run.free_threads);
            let Some((emptiest, &Run { end, free_threads, .. })) = emptiest else { break };
            let start = emptiest.checked_sub(1).map_or(0, |before| self.runs[before].end);
            let each = match (has_waited, self.runs.len()) {
                (true, _) => left,
                (false, 1) => left / u64::from(self.count),
                (false, _) => 1,
            };
            let each = each.clamp(1, u64::from(free_threads / kernel.threads)) as u32;
            let taken = start..start + (left / u64::from(each)).min(u64::from(end - start)) as u32;
            left -= taken.len() as u64 * u64::from(each);
            self.change(&taken, |run| {
                run.free_threads -= each * kernel.threads;
                run.carve_out = wanted.max(run.carve_out);
            });
            wave.places.push((taken, each * kernel.threads));
        }
        kernel.blocks - left
    }

    pub fn end_wave(&mut self, wave: &Wave) {
        let idle = self.threads_each;
        for (taken, threads) in &wave.places {
            self.change(taken, |run| {
                run.free_threads += threads;
                run.carve_out = if run.free_threads == idle { Bytes(0) } else { run.carve_out };
            });
        }
    }

    pub fn end_kernel(&mut self) {
        self.kernels_running -= 1;
    }

    fn change(&mut self, range: &Range<u32>, change: impl Fn(&mut Run)) {
        let first = if range.start == 0 { 0 } else { self.split_at(range.start) + 1 };
        let last = self.split_at(range.end);
        self.runs[first..=last].iter_mut().for_each(change);
        self.runs.dedup_by(|run, before| {
            let same = (run.free_threads, run.carve_out) == (before.free_threads, before.carve_out);
            before.end = if same { run.end } else { before.end };
            same
        });
    }

    /// Makes a run end at `end`, and returns it.
    fn split_at(&mut self, end: u32) -> usize {
        let run = self.runs.partition_point(|run| run.end < end);
        if self.runs[run].end != end {
            self.runs.insert(run, Run { end, ..self.runs[run] });
        }
        run
    }
}
