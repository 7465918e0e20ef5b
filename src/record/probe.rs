//! True times for the GPU work of a child process of cuwhy's own, at the least cost to it.

use std::process::Command;

use foldhash::HashMap;

use super::{Captures, Options, RecordError, Scope, Session};
use crate::toolkit::Component;
use crate::trace::{Interval, Kind, Nanos, Shape, ThreadId};

/// Times are those of `CLOCK_MONOTONIC`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimedOperation {
    pub kind: Kind,
    pub name: String,
    pub shape: Shape,
    pub time: Interval,
    /// The call that submitted it, on the thread with this system id.
    pub call: Option<(ThreadId, Interval)>,
}

#[derive(Debug)]
pub struct OperationProbe(Session);

impl OperationProbe {
    /// Leaves the command as it was if there is no CUPTI, or another profiler has it.
    pub fn attach(command: &mut Command, scope: Scope) -> Result<Self, RecordError> {
        Component::Cupti.find().next().ok_or(RecordError::NoCupti)?;
        let session = Session::new(&Options { scope, ..Options::default() })?;
        session.inject(command);
        Ok(Self(session))
    }

    /// Every kernel, copy and memset, in the order of their calls, but for those that the child made between
    /// `cuProfilerStop` and `cuProfilerStart`. The child must have left by a normal exit.
    pub fn finish(self) -> Result<Vec<TimedOperation>, RecordError> {
        let mut captures = Captures::new(self.0.folder());
        captures.read()?;
        let capture = captures.into_vec().into_iter().find(|capture| capture.outline().used_cuda());
        let capture = capture.ok_or_else(|| RecordError::NoCaptures(self.0.folder().to_owned()))?;
        if let Some(failure) = capture.outline().failure() {
            return Err(failure);
        }
        let zero = Nanos(capture.outline().began as i64);
        let absolute = |time: Interval| Interval::new(zero + time.start, zero + time.end);
        let trace = capture.into_trace()?;
        if !trace.meta.warnings.is_empty() {
            return Err(RecordError::Incomplete(trace.meta.warnings.join("; ")));
        }
        let calls = trace.spans().filter_map(|(at, span)| {
            Some((span.correlation?, (trace.track(at.track).key.calls_of()?, absolute(span.time))))
        });
        let calls: HashMap<_, _> = calls.collect();
        let operations = trace.spans().filter_map(|(at, span)| {
            trace.track(at.track).key.operations_of().map(|_| TimedOperation {
                kind: trace.label(&span).kind,
                shape: trace.label(&span).shape,
                name: trace.name(&span).to_owned(),
                time: absolute(span.time),
                call: span.correlation.and_then(|id| calls.get(&id)).copied(),
            })
        });
        let mut operations: Vec<_> = operations.collect();
        operations.sort_by_key(|operation| (operation.call.map(|(_, time)| time.start), operation.time.start));
        Ok(operations)
    }
}
