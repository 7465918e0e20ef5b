//! Where a fix sends work from the legacy stream: inputs to the stream of the work after them, results to that of the
//! work before, and a kernel to the stream that just uploaded for it.

use crate::execution::{Execution, Sparse};
use crate::model::{Call, CallIndex, StreamIndex};
use crate::trace::{Direction, Kind, StreamKind};

/// For each call that `is_moved` picks among those on the legacy stream, the blocking stream to move it to, if any.
pub fn streams_for(execution: &Execution, is_moved: impl Fn(CallIndex) -> bool) -> Sparse<CallIndex, StreamIndex> {
    let is_blocking = |kind| matches!(kind, StreamKind::Blocking | StreamKind::PerThread);
    if !execution.streams.specs.iter().any(|stream| is_blocking(stream.kind)) {
        return Sparse::default();
    }
    let neighbour = |call: CallIndex| {
        let stream = execution.operation(execution.call(call).first_operation()?).stream;
        is_blocking(execution.streams.kind(stream)).then_some(stream)
    };
    let mut moves = Vec::new();
    for thread in execution.threads.all() {
        // The last blocking stream used and whether that was for a download, and the legacy calls to move since.
        let (mut before, mut pending) = (None, Vec::new());
        for call in execution.threads.calls(thread).map(Some).chain([None]) {
            let next = call.and_then(neighbour);
            if next.is_some() || call.is_none() {
                moves.extend(
                    pending
                        .drain(..)
                        .filter_map(|(call, from)| Some((call, choose(execution, call, from, before, next)?))),
                );
            }
            let Some(call) = call else { break };
            before = next.map(|stream| (stream, is_result(execution, call))).or(before);
            let stream = match execution.model_call(call) {
                Call::StreamSynchronize { .. } => None,
                other => other.stream(),
            };
            let is_legacy =
                |&stream: &StreamIndex| execution.streams.kind(stream) == StreamKind::Legacy && is_moved(call);
            pending.extend(stream.filter(is_legacy).map(|stream| (call, stream)));
        }
    }
    Sparse::new(moves)
}

fn is_result(execution: &Execution, call: CallIndex) -> bool {
    execution.sole_work(call).and_then(|work| work.way()) == Some(Direction::DeviceToHost)
}

fn choose(
    execution: &Execution,
    call: CallIndex,
    from: StreamIndex,
    before: Option<(StreamIndex, bool)>,
    next: Option<StreamIndex>,
) -> Option<StreamIndex> {
    let is_input = execution.sole_work(call).is_some_and(|work| work.kind != Kind::Kernel);
    let looks_ahead = !is_result(execution, call) && (is_input || before.is_some_and(|(_, was_result)| was_result));
    let previous = before.map(|(stream, _)| stream);
    let chosen = if looks_ahead { next.or(previous) } else { previous.or(next) };
    chosen.filter(|&to| execution.used_stream(to).device == execution.used_stream(from).device)
}
