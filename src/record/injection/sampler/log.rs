//! Turns sightings into records. Sightings of a thread that are alike make one sample, which reaches halfway to its
//! neighbours.

use std::collections::HashMap;

use super::super::capture::Batch;
use super::super::wire::{Record, SAMPLE_PERIOD, ThreadState};

pub const NO_STACK: u32 = 0;
/// Two sightings further apart than this say nothing of the time between them.
const LONGEST_REACH: u64 = 50 * SAMPLE_PERIOD;
/// Past this many, stacks are sent again under new ids.
const MOST_STACKS: usize = 1 << 18;

#[derive(Default)]
pub struct Log {
    batch: Batch,
    /// By the caller's stack and the frame's text.
    stacks: HashMap<(u32, u32), u32>,
    last_stack: u32,
    /// By thread.
    open: HashMap<u32, Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    start: u64,
    end: u64,
    stack: u32,
    state: ThreadState,
}

impl Sample {
    fn write(self, thread: u32, batch: &mut Batch) {
        let Self { start, end, stack, state } = self;
        if start < end {
            batch.push(Record::Sample { thread, start, length: end - start, stack, state });
        }
    }
}

impl Log {
    /// The id of a frame's text.
    pub fn frame(&mut self, text: &[u8]) -> u32 {
        self.batch.name(text)
    }

    /// The frames come outermost first.
    pub fn stack(&mut self, frames: impl Iterator<Item = u32>, native: bool) -> u32 {
        if self.stacks.len() > MOST_STACKS {
            self.stacks.clear();
        }
        frames.fold(NO_STACK, |caller, frame| {
            *self.stacks.entry((caller, frame)).or_insert_with(|| {
                self.last_stack += 1;
                self.batch.push(Record::SampledStack { id: self.last_stack, caller, frame, native });
                self.last_stack
            })
        })
    }

    pub fn saw(&mut self, thread: u32, time: u64, stack: u32, state: ThreadState) {
        let sample = self.open.entry(thread).or_insert(Sample { start: time, end: time, stack, state });
        let time = time.max(sample.end);
        let is_near = time - sample.end <= LONGEST_REACH;
        if !is_near || (sample.stack, sample.state) != (stack, state) {
            let halfway = sample.end.midpoint(time);
            let (end, start) = if is_near { (halfway, halfway) } else { (sample.end, time) };
            Sample { end, ..*sample }.write(thread, &mut self.batch);
            *sample = Sample { start, end: time, stack, state };
        }
        sample.end = time;
    }

    pub fn lose_sight_of(&mut self, thread: u32) {
        self.open.remove(&thread).inspect(|sample| sample.write(thread, &mut self.batch));
    }

    /// The records of everything that has been seen so far.
    pub fn take(&mut self) -> Batch {
        for (&thread, sample) in &mut self.open {
            sample.write(thread, &mut self.batch);
            sample.start = sample.end;
        }
        self.batch.take_records()
    }
}
