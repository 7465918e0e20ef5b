//! What a run would be like after a change: as a trace, or as a wall time.

use super::Explanation;
use crate::analysis::findings::Fix;
use crate::execution::Execution;
use crate::model::{CallIndex, Log, NodeIndex, Rewrite, StreamIndex, Task, WorkIndex};
use crate::trace::{
    Interval, Kept, Kind, Meta, Nanos, Place, Source, Span, SpanId, StreamId, Trace, TraceBuilder, printable,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("no kernel's name contains `{0}`; `cuwhy report` lists them")]
pub struct UnknownKernel(String);

impl Explanation {
    /// The calls and GPU work of a replay with one finding's fix, or with all. `None` if there is no fix to replay, or
    /// replays don't reproduce this run.
    pub fn predict(&self, trace: &Trace, finding: Option<usize>) -> Option<Trace> {
        let chosen = self.findings.iter().enumerate().filter(|&(index, _)| finding.is_none_or(|only| only == index));
        let fixes: Vec<_> = chosen.filter_map(|(_, finding)| Fix::of(finding)).collect();
        if fixes.is_empty() || !self.is_reproduced {
            return None;
        }
        let (execution, rewrites) = (&self.execution, Fix::rewrites(self.case(trace), &fixes));
        let mut times = Times { calls: vec![Interval::default(); execution.calls.len()], operations: Vec::new() };
        let replay = execution.replay_with(rewrites, &mut times);

        // The spans alone wouldn't give the wall time, since the host's time before and after its calls has none.
        // Each window starts where it did, and never runs into the next.
        let real = &execution.windows.joined;
        let limits = real.iter().skip(1).map(|next| next.start).chain([Nanos::MAX]);
        let windows = real.iter().zip(replay.lengthening).zip(limits);
        let windows: Vec<_> = windows
            .map(|((real, more), limit)| Interval::new(real.start, (real.end + more).clamp(real.start, limit)))
            .collect();
        let kept = Some(Kept::new(trace.meta.kept.as_ref().and_then(|kept| kept.range.clone()), windows.clone()));
        let mut builder = TraceBuilder::new(Meta { source: Source::Simulated, kept, ..trace.meta.clone() });
        builder.labels = trace.labels.clone();
        builder.tables.append(&trace.tables, |_| None, |_| None).expect("a trace's tables agree");
        times.add_to(&mut builder, trace, execution, &windows);
        Some(builder.finish())
    }

    /// The wall time if each kernel whose name contains one of the texts took that many times as long. `None` if
    /// replays don't reproduce this run.
    pub fn wall_with_scaled(&self, trace: &Trace, kernels: &[(String, f64)]) -> Result<Option<Nanos>, UnknownKernel> {
        let mut factors = vec![1.0; trace.labels.iter().len()];
        for (text, factor) in kernels {
            let labels = trace.labels.iter().filter(|(_, label)| label.kind == Kind::Kernel);
            let matching: Vec<_> = labels.filter(|(_, label)| trace.labels.name(label.name).contains(text)).collect();
            if matching.is_empty() {
                return Err(UnknownKernel(printable(text).into_owned()));
            }
            matching.into_iter().for_each(|(id, _)| factors[id.index()] = *factor);
        }
        let scale = Scale { execution: &self.execution, factors };
        Ok(self.is_reproduced.then(|| self.wall + self.execution.replay(vec![Box::new(scale)]).wall - self.replayed))
    }
}

struct Scale<'a> {
    execution: &'a Execution,
    /// By `LabelId`.
    factors: Vec<f64>,
}

impl Rewrite for Scale<'_> {
    fn work(&self, work: WorkIndex, task: &mut Task) {
        let factor = self.factors[self.execution.operation(work).label.index()];
        *task.work.time_mut() = Nanos::rounded(task.work.time().as_f64() * factor);
    }
}

/// On the replay's clock.
struct Times {
    calls: Vec<Interval>,
    operations: Vec<(WorkIndex, StreamIndex, Interval)>,
}

impl Log for Times {
    fn returned(&mut self, call: CallIndex, time: Interval) {
        self.calls[call.index()] = time;
    }

    fn ended(&mut self, _: NodeIndex, work: Option<(StreamIndex, WorkIndex)>, time: Interval) {
        self.operations.extend(work.map(|(stream, work)| (work, stream, time)));
    }
}

impl Times {
    fn add_to(self, builder: &mut TraceBuilder, trace: &Trace, execution: &Execution, windows: &[Interval]) {
        let mut add = |part: usize, span: SpanId, place: Option<Place>, time: Interval| {
            let (part, at) = (&execution.parts[part], trace.locate(span));
            let window = windows[part.window];
            let [start, end] = [time.start.min(time.end), time.end]
                .map(|time| (execution.zero() + time).clamp(window.start, window.end));
            let span = Span { time: Interval::new(start, end), arguments: None, ..trace.span(at) };
            builder.add(part.process, place.unwrap_or(trace.track(at.track).key.place), span);
        };
        for thread in execution.threads.all() {
            // A call that a fix shortens must not reach back into the one before.
            let mut returned = Nanos(i64::MIN);
            for index in execution.threads.calls(thread) {
                let (call, time) = (execution.call(index), self.calls[index.index()]);
                let is_gone = time.start == time.end && call.time.start < call.time.end && call.operations.is_empty();
                // The host's own work comes after any wait that a fix gives it.
                let is_host_work = execution.meanings[call.label].kind == Kind::HostWork;
                let start = if is_host_work { time.start.max(time.end - call.time.duration()) } else { time.start };
                let time = Interval::new(start.max(returned), time.end.max(returned));
                returned = time.end;
                call.span
                    .filter(|_| !is_gone)
                    .into_iter()
                    .for_each(|span| add(execution.threads.thread(thread).part, span, None, time));
            }
        }
        let highest = execution.used_streams.iter().map(|stream| stream.id.number).max().unwrap_or(0).min(u64::MAX / 2);
        for (work, stream, time) in self.operations {
            // A call's operations stay on their own streams unless the call has moved.
            let operation = execution.operation(work);
            let has_moved = execution.model_call(operation.call).stream() != Some(stream);
            // A stream that a fix has made is numbered after the real ones.
            let made = || StreamId {
                number: highest + 1 + stream.0 as u64 - execution.used_streams.len() as u64,
                ..execution.used_stream(operation.stream).id
            };
            let place = has_moved
                .then(|| Place::Stream(execution.used_streams.get(stream.index()).map_or_else(made, |used| used.id)));
            add(execution.part_of_work(work), operation.span, place, time);
        }
    }
}
