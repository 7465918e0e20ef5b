//! Threads that wait for the GPU outside CUDA, as JAX's do: they sleep until a callback wakes them.
//!
//! No call shows such a wait, and one sleep that ends with the GPU's work may be chance. So sleeps are judged together,
//! by their stack: those of a stack are waits if most of them end just after the last kernel that was pending.

use foldhash::HashMap;

use crate::execution::records::Records;
use crate::execution::tolerances::{FEWEST_SLEEPS, LONGEST_CALLBACK_WAKE, SAMPLE_BLUR};
use crate::trace::{Interval, Kind, Nanos, ProcessId, Sample, SpanId, ThreadState, TrackId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sleep {
    pub thread: TrackId,
    pub time: Interval,
    /// The kernel whose end it waited for.
    pub awaited: SpanId,
}

/// Thread after thread, each in time order.
pub fn find(records: &Records, process: ProcessId) -> Vec<Sleep> {
    let trace = records.trace;
    let is_sleep = |it: &&Sample| it.state == ThreadState::Asleep && it.stack.is_some() && it.length > Nanos::ZERO;
    let mut sleeps: Vec<&Sample> = trace.tables.samples_of(process).iter().filter(is_sleep).collect();
    if sleeps.len() < FEWEST_SLEEPS {
        return Vec::new();
    }
    let threads = trace.tracks_of(process).filter_map(|(id, track)| Some((track.key.calls_of()?, id)));
    let (threads, pending) = (HashMap::from_iter(threads), pending_kernels(records, process));
    let as_wait = |sample: &Sample| {
        let (thread, time) = (*threads.get(&sample.thread)?, sample.time());
        let launched = pending.partition_point(|&(launch, ..)| launch <= time.end - SAMPLE_BLUR);
        let &(launch, end, awaited) = pending[..launched].last()?;
        let woke_with_it = (time.end - LONGEST_CALLBACK_WAKE..=time.end + SAMPLE_BLUR).contains(&end);
        // A sleep inside a call is that call's wait.
        let is_in_call = trace.track(thread).lanes()[0].coverage(time).busy > time.duration() / 2;
        (woke_with_it && end > time.start && end - launch >= SAMPLE_BLUR && !is_in_call).then(|| Sleep {
            thread,
            time: Interval::new(time.start.max(launch), time.end),
            awaited,
        })
    };
    sleeps.sort_by_key(|sample| sample.stack);
    let mut waits = Vec::new();
    for alike in sleeps.chunk_by(|a, b| a.stack == b.stack) {
        let fitting: Vec<Sleep> = alike.iter().filter_map(|sample| as_wait(sample)).collect();
        if fitting.len() >= FEWEST_SLEEPS && fitting.len() * 4 >= alike.len() * 3 {
            waits.extend(fitting);
        }
    }
    waits.sort_by_key(|wait| (wait.thread, wait.time.start));
    waits.dedup_by(|later, earlier| later.thread == earlier.thread && later.time.start < earlier.time.end);
    waits
}

/// For each launch in turn: its time, and the end and the id of the kernel that ends last of those launched so far.
fn pending_kernels(records: &Records, process: ProcessId) -> Vec<(Nanos, Nanos, SpanId)> {
    let streams = records.trace.tracks_of(process).filter(|(_, track)| track.key.operations_of().is_some());
    let mut kernels = Vec::new();
    for lane in streams.flat_map(|(id, _)| records.lanes(id)) {
        let own = lane.spans.iter().enumerate().filter(|(_, span)| records.meanings[span.label].kind == Kind::Kernel);
        kernels.extend(own.filter_map(|(index, span)| {
            Some((records.trace.time_and_label(lane.calls[index]?).0.start, span.time.end, lane.id(index)))
        }));
    }
    kernels.sort_by_key(|&(launch, ..)| launch);
    for later in 1..kernels.len() {
        let (_, end, id) = kernels[later - 1];
        if end > kernels[later].1 {
            kernels[later] = (kernels[later].0, end, id);
        }
    }
    kernels
}
