//! The code that a thread was in at each time.

use super::Sites;
use crate::trace::{Interval, Nanos, Place, Sample, StackId, ThreadId, ThreadState, Trace, TrackId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code {
    pub time: Interval,
    pub stack: StackId,
    pub state: ThreadState,
    /// The stack is that of the thread which this one works for.
    pub is_borrowed: bool,
}

impl Sites {
    /// In order of time. Spans are measured and samples estimated, so samples count only where a thread has no frames
    /// as spans.
    pub fn code_of(&self, trace: &Trace, thread: TrackId) -> Vec<Code> {
        let key = trace.track(thread).key;
        let of_span = |(time, stack)| Code { time, stack, state: ThreadState::Unknown, is_borrowed: false };
        let spans: Vec<Code> = self.nesting.stretches(key.process, key.place).map(of_span).collect();
        if spans.iter().any(|code| self.has_place(code.stack)) {
            return spans;
        }
        let samples = trace.tables.samples_of(key.process);
        let sampled = sampled_code(samples, key.place, employer(trace, thread, samples));
        if sampled.is_empty() { spans } else { sampled }
    }
}

/// The other thread that calls CUDA and has the most samples with stacks.
fn employer(trace: &Trace, thread: TrackId, samples: &[Sample]) -> Option<ThreadId> {
    let others = trace.tracks_of(trace.track(thread).key.process).filter(|&(id, _)| id != thread);
    let mut counts: foldhash::HashMap<ThreadId, usize> =
        others.filter_map(|(_, track)| Some((track.key.calls_of()?, 0))).collect();
    for sample in samples.iter().filter(|sample| sample.stack.is_some()) {
        counts.entry(sample.thread).and_modify(|count| *count += 1);
    }
    counts.into_iter().max_by_key(|&(thread, count)| (count, thread)).map(|(thread, _)| thread)
}

/// A thread that runs no Python, such as PyTorch's backward thread, takes turns with the one that does. So while either
/// of the two sleeps, it is given the other's stack: the line that is waiting for it, or that it is waiting for.
fn sampled_code(samples: &[Sample], thread: Place, employer: Option<ThreadId>) -> Vec<Code> {
    let lenders: Vec<&Sample> = samples.iter().filter(|sample| Some(sample.thread) == employer).collect();
    let (mut lenders, mut code) = (&lenders[..], Vec::<Code>::new());
    let mut add = |time: Interval, stack: Option<StackId>, state, is_borrowed| {
        let start = time.start.max(code.last().map_or(Nanos(i64::MIN), |last| last.time.end));
        let stack = stack.filter(|_| start < time.end);
        code.extend(stack.map(|stack| Code { time: Interval::new(start, time.end), stack, state, is_borrowed }));
    };
    let is_own = |sample: &&Sample| Place::Thread(sample.thread) == thread && sample.length > Nanos::ZERO;
    // A thread that mostly has stacks of its own works for nobody.
    let balance: i64 = samples.iter().filter(is_own).map(|sample| if sample.stack.is_some() { 1 } else { -1 }).sum();
    for own in samples.iter().filter(is_own) {
        let time = own.time();
        if own.stack.is_some() || balance > 0 {
            add(time, own.stack, own.state, false);
            continue;
        }
        lenders = &lenders[lenders.iter().take_while(|lender| lender.time().end <= time.start).count()..];
        for lender in lenders.iter().take_while(|lender| lender.start.time < time.end) {
            let state = match (own.state, lender.state) {
                (ThreadState::Asleep, state) | (state, ThreadState::Asleep) => state,
                _ => continue,
            };
            add(
                lender.time().intersection(time).unwrap_or(Interval::new(time.start, time.start)),
                lender.stack,
                state,
                true,
            );
        }
    }
    code
}
