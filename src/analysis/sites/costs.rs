//! The time that each stack accounts for, on the GPU and on the host.

use std::ops::AddAssign;

use foldhash::HashMap;

use super::{Code, Sites};
use crate::execution::Blocking;
use crate::trace::{Interval, Kept, Kind, Lane, Nanos, Place, ProcessId, Span, SpanRef, StackId, Trace, TrackId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    /// Kernels, copies and memsets, and the sum of their durations.
    pub operations: u64,
    pub gpu: Nanos,
    /// Of threads that call CUDA: in calls, and in code that spans or samples name.
    pub host: Nanos,
    /// The part of `host` spent waiting for the GPU.
    pub blocked: Nanos,
    /// The part of `host` in which the GPU stood idle, and this thread had yet to launch its next work.
    pub idle: Nanos,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.gpu += other.gpu;
        self.host += other.host;
        self.blocked += other.blocked;
        self.idle += other.idle;
    }
}

/// A GPU operation, a call, or a stretch of host code between calls.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Item {
    pub process: ProcessId,
    /// `None` for host code.
    pub span: Option<SpanRef>,
    pub time: Interval,
    pub stack: Option<StackId>,
    pub cost: Cost,
}

impl Sites {
    /// Each stack's own cost inside the window, without its callees'. The key `None` has what has no stack.
    pub fn costs(&self, trace: &Trace, window: Interval) -> Vec<(Option<StackId>, Cost)> {
        let mut costs = HashMap::<_, Cost>::default();
        self.visit(trace, &Blocking::of(trace), window, |item| *costs.entry(item.stack).or_default() += item.cost);
        let mut costs = Vec::from_iter(costs);
        costs.sort_by_key(|&(stack, _)| stack);
        costs
    }

    pub(crate) fn visit(&self, trace: &Trace, blocking: &Blocking, window: Interval, mut see: impl FnMut(Item)) {
        let clip = |time: Interval| Interval::new(time.start.max(window.start), time.end.min(window.end));
        for process in trace.processes_with_spans() {
            let streams = trace.tracks_of(process).filter(|(_, track)| track.key.operations_of().is_some());
            for (at, span) in streams.flat_map(|(track, _)| trace.spans_of(track)) {
                let time = clip(span.time);
                if time.start < time.end || window.contains(span.time.start) {
                    let cost = Cost { operations: 1, gpu: time.duration(), ..Cost::default() };
                    see(Item { process, span: Some(at), time, stack: self.stack_of(trace, at), cost });
                }
            }
            let idle = idle_by_thread(trace, process);
            for (thread, _) in trace.tracks_of(process).filter(|(_, track)| track.key.calls_of().is_some()) {
                self.visit_thread(trace, thread, |span, time, stack, is_borrowed| {
                    let time = clip(time);
                    if time.start < time.end {
                        let idle = idle.get(&thread).map_or(Nanos::ZERO, |idle| idle.coverage(time).busy);
                        let cost = Cost {
                            // The thread that a stack is borrowed from has that time already.
                            host: if is_borrowed { Nanos::ZERO } else { time.duration() },
                            blocked: blocking.blocked_in(thread, time),
                            idle,
                            ..Cost::default()
                        };
                        see(Item { process, span, time, stack, cost });
                    }
                });
            }
        }
    }

    /// Shows the thread's outermost calls, and then the named code between them, each with whether its stack is borrowed.
    fn visit_thread(
        &self,
        trace: &Trace,
        thread: TrackId,
        mut see: impl FnMut(Option<SpanRef>, Interval, Option<StackId>, bool),
    ) {
        let calls = &trace.track(thread).lanes()[0];
        for index in 0..calls.len() {
            let call = SpanRef { track: thread, lane: 0, index: index as u32 };
            see(Some(call), calls.time(index), self.stack_of(trace, call), false);
        }
        for Code { time, stack, is_borrowed, .. } in self.code_of(trace, thread) {
            let mut start = time.start;
            for call in calls.touching(time).map(|index| calls.time(index)).chain([Interval::new(time.end, time.end)]) {
                if start < call.start {
                    see(None, Interval::new(start, call.start), Some(stack), is_borrowed);
                }
                start = start.max(call.end);
            }
        }
    }
}

/// The stretches in which none of the process's work ran or was on its way, under the thread that then launched some.
fn idle_by_thread(trace: &Trace, process: ProcessId) -> HashMap<TrackId, Lane> {
    let streams = trace.tracks_of(process).filter(|(_, track)| matches!(track.key.place, Place::Stream(_)));
    let mut work: Vec<(Span, Option<SpanRef>)> = Vec::new();
    for (at, span) in streams.flat_map(|(track, _)| trace.spans_of(track)) {
        let kind = trace.label(&span).kind;
        if kind.is_gpu_operation() || kind == Kind::Unrecorded {
            work.push((span, trace.call_of(at)));
        }
    }
    work.sort_by_key(|(span, _)| span.time.start);
    let covered = trace.meta.kept.as_ref();
    let (mut idle, mut busy_until) = (HashMap::<TrackId, Lane>::default(), None::<Nanos>);
    for (span, call) in work {
        if let Some((since, call)) = busy_until.zip(call) {
            let gap = Interval::new(since, trace.span(call).time.end.min(span.time.start));
            if gap.start < gap.end && covered.is_none_or(|kept| is_inside(kept, gap)) {
                idle.entry(call.track).or_default().push(Span::new(gap, span.label));
            }
        }
        busy_until = busy_until.max(Some(span.time.end));
    }
    idle
}

fn is_inside(kept: &Kept, gap: Interval) -> bool {
    let before = &kept.intervals[..kept.intervals.partition_point(|stretch| stretch.start <= gap.start)];
    before.last().is_some_and(|stretch| stretch.encloses(gap))
}
