//! PyTorch and its like spell a blocking copy as an async copy and a stream sync. The two have one cause and one fix.

use crate::analysis::explain::operators_around;
use crate::execution::tolerances::LONGEST_LATENCY;
use crate::execution::{Execution, Sparse};
use crate::model::{Call, CallIndex};
use crate::trace::{Direction, Effect, Mode, Position, StreamKind, Trace};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockingCopy {
    pub copy: CallIndex,
    pub sync: CallIndex,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// As in `.item()`.
    ReadsValue,
    /// As in `batch.cuda()` or `.cpu()`.
    MovesPageableData,
    /// As in `pinned.cuda()` or `torch.tensor(1.0, device="cuda")`.
    Other,
}

/// Each pair is there under both its calls. A scenario's steps are the user's own, and never such a pair.
pub fn find(trace: &Trace, execution: &Execution, candidates: &[CallIndex]) -> Sparse<CallIndex, BlockingCopy> {
    let syncs = candidates.iter().filter(|&&call| trace.run.is_none() && execution.effect(call) == Effect::StreamSync);
    let pairs = syncs.filter_map(|&sync| completed_by(trace, execution, sync));
    pairs.flat_map(|pair| [(pair.copy, pair), (pair.sync, pair)]).collect()
}

fn completed_by(trace: &Trace, execution: &Execution, sync: CallIndex) -> Option<BlockingCopy> {
    let copy = execution.threads.previous(sync).filter(|&copy| execution.effect(copy) == Effect::Copy(Mode::Async))?;
    let (copying, syncing) = (execution.call(copy), execution.call(sync));
    let (work, stream) = (execution.sole_work(copy)?, execution.operation(copying.sole_operation()?).stream);
    let (way, thread) = (work.way()?, trace.locate(copying.span?).track);
    if execution.model_call(sync) != (Call::StreamSynchronize { stream }) || trace.locate(syncing.span?).track != thread
    {
        return None;
    }
    let site = |label| trace.labels.get(label).site;
    let is_in_operator = |label| {
        site(label).is_some_and(|site| trace.tables.frames_of(site).any(|frame| frame.position == Position::Operator))
    };
    let is_pair = match operators_around(trace, &execution.damage, thread, copying.time) {
        Some(operators) => operators.last().is_some_and(|innermost| innermost.time.encloses(syncing.time)),
        None if is_in_operator(copying.label) => site(copying.label) == site(syncing.label),
        // With no operators to go by, only on the default stream, where frameworks work.
        None => {
            execution.streams.kind(stream) == StreamKind::Legacy
                && syncing.time.start - copying.time.end < LONGEST_LATENCY
                && (work.is_pageable() || way == Direction::HostToDevice || work.is_small())
        }
    };
    let purpose = match (work.is_small(), way) {
        (true, Direction::DeviceToHost) => Purpose::ReadsValue,
        (false, _) if work.is_pageable() => Purpose::MovesPageableData,
        _ => Purpose::Other,
    };
    is_pair.then_some(BlockingCopy { copy, sync, purpose })
}
