//! Calls that may have blocked, and what the streams did while each was in progress.

use crate::execution::records::LaneView;
use crate::execution::tolerances::{CLOCK_SLACK, FULL_QUEUE_SIGNS};
use crate::trace::{Effect, Lane, Nanos, Span, SpanId, StreamId, gallop};

pub struct Suspect {
    pub id: SpanId,
    pub span: Span,
    pub effect: Effect,
    /// The only stream that it can have waited for, where the source tells.
    pub stream: Option<StreamId>,
    /// The last end of an operation inside the call.
    pub last_end: Option<Nanos>,
    pub own_work_ended: bool,
    pub behind_full_queue: bool,
}

impl Suspect {
    pub fn new(id: SpanId, span: Span, effect: Effect) -> Self {
        Self { id, span, effect, stream: None, last_end: None, own_work_ended: false, behind_full_queue: false }
    }
}

/// Tells each suspect what one lane of operations did during it. Both sides skip ahead, so the cost follows the
/// shorter of the two.
pub fn meet(suspects: &mut [Suspect], stream: StreamId, lane: LaneView) {
    let operations = lane.spans;
    let (mut next, mut started) = (0, 0);
    while let Some(suspect) = suspects.get_mut(next) {
        let call = suspect.span.time;
        started += gallop(&operations.starts()[started..], |&start| start <= call.end);
        let has_ended = |index: &usize| operations.time(*index).end <= call.end + CLOCK_SLACK;
        let ended = (started.saturating_sub(2)..started).rev().find(has_ended);
        if let Some(index) = ended.filter(|_| suspect.stream.is_none_or(|only| only == stream)) {
            let end = operations.time(index).end;
            if end > call.start {
                suspect.last_end = suspect.last_end.max(Some(end.min(call.end)));
                suspect.own_work_ended |= lane.calls[index] == Some(suspect.id) && end <= call.end;
                suspect.behind_full_queue |= has_full_queue(operations, index, &suspect.span);
            }
        }
        next += 1;
        let unended = ended.map_or(started.saturating_sub(1), |index| index + 1);
        // The last operation to have ended may still reach into the next call.
        let Some(soonest) = (unended.saturating_sub(1)..operations.len().min(unended + 1))
            .map(|index| operations.time(index).end)
            .find(|&end| end > call.end)
        else {
            return;
        };
        next += gallop(&suspects[next..], |later| later.span.time.end + CLOCK_SLACK < soonest);
    }
}

/// Whether a queue's worth of launches was pending when `call` was made, counting from the operation at `ended`.
/// Correlation ids count calls, so they show both the order and how many calls the operations came from.
fn has_full_queue(operations: &Lane, ended: usize, call: &Span) -> bool {
    let id = |index: usize| operations.correlations().get(index).copied().flatten();
    FULL_QUEUE_SIGNS.iter().any(|&(least, depth)| {
        let ids = || Some((id(ended)?.get(), id(ended + depth)?.get(), call.correlation?.get()));
        // The nodes of a graph share one id and one entry.
        call.time.duration() >= least
            && ids().is_some_and(|(first, last, own)| last < own && last.saturating_sub(first) as usize >= depth)
    })
}
