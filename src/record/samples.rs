//! Turns the sampler's records into the `samples` table.

use foldhash::HashMap;

use super::decoder::PROCESS;
use super::wire::{self, SAMPLE_PERIOD};
use crate::trace::{Interval, Moment, Nanos, Sample, StackId, ThreadId, ThreadState};

const PERIOD: Nanos = Nanos(SAMPLE_PERIOD as i64);
/// No stack that the sampler sends is deeper.
const DEEPEST: usize = 2048;

#[derive(Debug, Clone, Default)]
pub struct Samples {
    /// By a stack's id in the capture: its caller's id, the name that is its frame's text, and whether it is native.
    sent: HashMap<u32, (u32, u32, bool)>,
    stacks: HashMap<u32, Option<StackId>>,
    threads: HashMap<u32, Thread>,
    pub was_refused_memory: bool,
}

#[derive(Debug, Clone, Default)]
struct Thread {
    /// In order of time.
    samples: Vec<(Interval, Option<StackId>, ThreadState)>,
    /// When its calls that outlasted a period began and ended.
    edges: Vec<Nanos>,
}

impl Samples {
    pub fn define_stack(&mut self, id: u32, caller: u32, frame: u32, native: bool) {
        self.sent.insert(id, (caller, frame, native));
    }

    /// The trace's stack for one of the capture's. The first time, `make` is given the names of its frames, innermost
    /// first, and whether they are native.
    pub fn stack(&mut self, id: u32, make: impl FnOnce(Vec<u32>, bool) -> Option<StackId>) -> Option<StackId> {
        *self.stacks.entry(id).or_insert_with(|| {
            let innermost = self.sent.get(&id)?;
            let frames = std::iter::successors(Some(innermost), |(caller, ..)| self.sent.get(caller));
            make(frames.take(DEEPEST).map(|&(_, frame, _)| frame).collect(), innermost.2)
        })
    }

    pub fn add(&mut self, thread: u32, time: Interval, stack: Option<StackId>, state: wire::ThreadState) {
        let state = match state {
            wire::ThreadState::Unknown => ThreadState::Unknown,
            wire::ThreadState::Running => ThreadState::Running,
            wire::ThreadState::Asleep => ThreadState::Asleep,
            wire::ThreadState::WaitingForInterpreterLock => ThreadState::WaitingForInterpreterLock,
            wire::ThreadState::CollectingGarbage => ThreadState::CollectingGarbage,
        };
        let samples = &mut self.threads.entry(thread).or_default().samples;
        match samples.last_mut() {
            Some(last) if (last.0.end, last.1, last.2) == (time.start, stack, state) => last.0.end = time.end,
            Some(last) if last.0.end > time.start => {}
            _ => samples.push((time, stack, state)),
        }
    }

    #[inline]
    pub fn call(&mut self, thread: u32, time: Interval) {
        if time.duration() >= PERIOD {
            self.threads.entry(thread).or_default().edges.extend([time.start, time.end]);
        }
    }

    pub fn warning(&self) -> Option<String> {
        self.was_refused_memory.then(|| "this system forbids process_vm_readv, so samples have no stacks".to_owned())
    }

    /// A thread that never calls CUDA matters only while it works.
    pub fn finish(self, calls_cuda: impl Fn(u32) -> bool) -> Vec<Sample> {
        let mut threads = Vec::from_iter(self.threads);
        threads.sort_by_key(|&(id, _)| id);
        let mut rows = Vec::new();
        for (id, mut thread) in threads {
            thread.move_changes_to_edges();
            let matters =
                |stack: Option<StackId>, state| calls_cuda(id) || (stack.is_some() && state != ThreadState::Asleep);
            rows.extend(thread.samples.into_iter().filter(|&(_, stack, state)| matters(stack, state)).map(
                |(time, stack, state)| Sample {
                    start: Moment { process: PROCESS, time: time.start },
                    length: time.duration(),
                    thread: ThreadId(id.into()),
                    stack,
                    state,
                },
            ));
        }
        rows
    }
}

impl Thread {
    /// A change is first put halfway between two sightings. If a long call began or ended between them, that is when
    /// it was. Otherwise a sync's line would be blamed for some of the host's time after it.
    fn move_changes_to_edges(&mut self) {
        self.edges.sort_unstable();
        for later in 1..self.samples.len() {
            let (before, after) = (self.samples[later - 1].0, self.samples[later].0);
            let near = &self.edges[self.edges.partition_point(|&edge| edge < after.start - PERIOD / 2)..];
            let near = &near[..near.partition_point(|&edge| edge <= after.start + PERIOD / 2)];
            if let &[edge] = near
                && before.end == after.start
                && (before.start < edge && edge < after.end)
            {
                (self.samples[later - 1].0.end, self.samples[later].0.start) = (edge, edge);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alike_samples_are_one_and_a_change_moves_to_a_long_calls_end() {
        let between = |start, end| Interval::new(Nanos::micros(start), Nanos::micros(end));
        let mut samples = Samples::default();
        for (time, stack) in [(between(0, 2000), 0), (between(2000, 5400), 0), (between(5400, 7000), 1)] {
            samples.add(1, time, Some(StackId(stack)), wire::ThreadState::Running);
            samples.add(2, time, Some(StackId(stack)), wire::ThreadState::Asleep);
        }
        samples.call(1, between(100, 5000));
        let times: Vec<_> = samples.finish(|thread| thread == 1).iter().map(Sample::time).collect();
        assert_eq!(times, [between(0, 5000), between(5000, 7000)]);
    }
}
