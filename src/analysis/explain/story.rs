//! The story of one span: what it waited for and why, and where to go along cause and effect.

use indexmap::IndexMap;

use super::Explanation;
use super::host_code::{HostCode, Stacks, code_during};
use super::origin::{CodeTotals, Location, Origin, Origins, merge};
use super::walk::{Position, Reach, Spent, Walk};
use crate::analysis::findings::{Case, Cause, Family};
use crate::execution::tolerances::LONG_CALL;
use crate::execution::{Because, Evidence, HostCall, Wait, Why};
use crate::model::{Call, CallIndex, Rule, WorkIndex};
use crate::trace::{Certainty, Effect, Interval, Kind, Nanos, SpanId, SpanRef, Trace, TrackId};

/// How many rows are looked through for the work before an operation, or the work that followed one.
const SEARCHED: usize = 1 << 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Story {
    pub subject: Subject,
    /// The position of the finding that it is an instance of.
    pub finding: Option<usize>,
    /// Where its call comes from, if more is known than the call's name.
    pub origin: Option<Location>,
    pub is_critical: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Call(CallStory),
    Operation(OperationStory),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CallStory {
    /// It has no bearing on the GPU, as a getter has none.
    WaitsForNothing,
    JoinedThread {
        waited: Nanos,
    },
    HostWork {
        time: Nanos,
    },
    Returned {
        time: Nanos,
        detail: Option<Returned>,
    },
    Blocked(BlockedCall),
}

/// What else there is to say of a call that didn't block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Returned {
    Loading(Nanos, Evidence),
    BeforeItsWork(Nanos),
    NothingToWaitFor,
    WorkUnrecorded,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BlockedCall {
    pub time: Nanos,
    pub why: Why,
    pub evidence: Evidence,
    /// It is a sync that only completes the copy before it.
    pub completes_copy: bool,
    /// A scenario's name for the memory on the host's side of its copy.
    pub buffer: Option<String>,
    /// The operation whose end let it return.
    pub ended_by: Option<SpanRef>,
    /// In time order.
    pub waited_for: Vec<Waited>,
    /// How much of the time in which no operation ran is neither latency nor the call's own.
    pub unknown: Nanos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Waited {
    /// `None` stands for the time in which none of them ran.
    pub operation: Option<SpanRef>,
    pub is_own: bool,
    pub time: Nanos,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OperationStory {
    pub began: Began,
    /// A further delay after its wait, which nothing accounts for.
    pub unexplained: Nanos,
    pub idle_before: Option<IdleBefore>,
    pub collective: Option<InCollective>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InCollective {
    pub ranks: usize,
    /// The kernel of the rank that came last, and how long after the one before.
    pub last: SpanRef,
    pub margin: Nanos,
    pub wait: Nanos,
    pub evidence: Evidence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Began {
    LaunchUnrecorded,
    /// Its start wasn't measured, so it shows no delay.
    Unmeasured,
    /// This long after its call began, while the driver staged pageable memory.
    AfterStaging(Nanos),
    /// This long after its launch, for no known reason.
    Late(Nanos),
    AtOnce,
    After {
        queued: Option<Nanos>,
        other: SpanRef,
        because: Because,
        evidence: Evidence,
    },
    /// After another operation of a call that launched on several streams at once.
    AfterSibling {
        queued: Option<Nanos>,
        other: SpanRef,
    },
}

/// Why a stream had nothing to do before an operation that waited only for its launch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdleBefore {
    pub time: Nanos,
    /// The call that held the host meanwhile, and how long the host then took to launch.
    pub held_in: Option<(SpanRef, Nanos)>,
    /// What the launching thread did meanwhile between its calls, where stacks say. Most time first.
    pub host_code: Vec<Origin>,
}

impl Explanation {
    /// Builds the index that questions about single spans need, which takes too long for a key press.
    pub fn prepare_for_questions(&self, trace: &Trace) {
        self.rows(trace);
        for (thread, _) in trace.tracks_with_ids().filter(|(_, track)| track.key.calls_of().is_some()) {
            self.stacks.as_ref().map(|stacks| stacks.code_of(trace, thread));
        }
    }

    fn rows(&self, trace: &Trace) -> &[u32] {
        self.rows.get_or_init(|| {
            let (execution, mut rows) = (&self.execution, vec![0; trace.span_count()]);
            let calls = (1..).zip(&execution.calls).filter_map(|(row, call)| Some((row, call.span?)));
            // A driver call that blocked inside a runtime call has that call's row.
            let blocked = execution.parts.iter().flat_map(|part| execution.blocked_calls(part));
            let blocked = blocked.filter_map(|call| Some((call.0 + 1, execution.blocked(call)?.call)));
            let operations = (1..).zip(execution.operations.iter().map(|work| work.span));
            calls.chain(blocked).chain(operations).for_each(|(row, span)| rows[span.index()] = row);
            rows
        })
    }

    fn locate(&self, trace: &Trace, span: SpanRef) -> Option<Position> {
        let row = |span: SpanId| self.rows(trace)[span.index()].checked_sub(1);
        if self.execution.meanings[trace.span(span).label].is_work() {
            return row(trace.id_of(span)).map(|row| Position::Operation(WorkIndex(row)));
        }
        row(trace.id_of(span)).map(CallIndex).or_else(|| self.loop_around(trace, span)).map(Position::Call)
    }

    /// The row of the loop that a query is part of.
    fn loop_around(&self, trace: &Trace, query: SpanRef) -> Option<CallIndex> {
        let (execution, span) = (&self.execution, trace.span(query));
        let parts = execution.parts.iter().filter(|_| execution.meanings[span.label].effect == Effect::Query);
        parts.flat_map(|part| execution.blocked_calls(part)).find(|&call| {
            execution.blocked(call).is_some_and(|blocked| {
                blocked.why == Why::Polling
                    && blocked.time.contains(span.time.start)
                    && trace.locate(blocked.call).track == query.track
            })
        })
    }

    /// What the span last waited for: an operation, the last rank's part in a collective, an operation's own launch, or a joined thread's last call.
    pub fn cause_of(&self, trace: &Trace, span: SpanRef) -> Option<SpanRef> {
        let execution = &self.execution;
        let found = match self.locate(trace, span)? {
            Position::Call(call) => match execution.model_call(call) {
                Call::Join { thread } if execution.resume(call) > execution.issue(call) => {
                    execution.call(execution.threads.last_call(thread)).span
                }
                _ => execution.released_by(call).map(|last| execution.operation(last).span),
            },
            Position::Operation(work) => {
                match execution.collectives.awaited_by(work).or(execution.start(work).wait.map(|it| it.on)) {
                    Some(awaited) => Some(execution.operation(awaited).span),
                    None => execution.call(execution.operation(work).call).span,
                }
            }
        };
        found.map(|span| trace.locate(span))
    }

    /// A call's work, or the launch that a wait kept back; or what an operation's end let go on.
    pub fn effect_of(&self, trace: &Trace, span: SpanRef) -> Option<SpanRef> {
        let execution = &self.execution;
        let found = match self.locate(trace, span)? {
            Position::Call(call) if execution.released_by(call).is_some() => {
                let later = std::iter::successors(execution.threads.next(call), |&call| execution.threads.next(call));
                later.map(|call| execution.call(call)).find(|call| !call.operations.is_empty())?.span
            }
            Position::Call(call) => execution.call(call).first_operation().map(|work| execution.operation(work).span),
            Position::Operation(work) => {
                let part = &execution.parts[execution.part_of_work(work)];
                let mut calls = (execution.operation(work).call.0..part.calls.end).take(SEARCHED).map(CallIndex);
                let released = calls.find(|&call| {
                    execution.released_by(call) == Some(work) && execution.why(call) != Some(Why::QueueFull)
                });
                let near = work.0.saturating_sub(SEARCHED as u32).max(part.operations.start)..part.operations.end;
                let waited = |&other: &WorkIndex| execution.start(other).wait.is_some_and(|wait| wait.on == work);
                let follower = || near.take(2 * SEARCHED).map(WorkIndex).find(waited);
                released
                    .and_then(|call| execution.call(call).span)
                    .or_else(|| follower().map(|it| execution.operation(it).span))
            }
        };
        found.map(|span| trace.locate(span))
    }

    /// The other ranks' kernels in the span's collective.
    pub fn peers_of(&self, trace: &Trace, span: SpanRef) -> Vec<SpanRef> {
        let (execution, all) = (&self.execution, &self.execution.collectives);
        let Some(Position::Operation(work)) = self.locate(trace, span) else { return Vec::new() };
        let kernels = all.arrivals.get(work).into_iter().flat_map(|arrival| all.kernels(all.meeting(arrival.meeting)));
        kernels.filter(|&&other| other != work).map(|&other| trace.locate(execution.operation(other).span)).collect()
    }

    pub fn is_critical(&self, trace: &Trace, span: SpanRef) -> bool {
        self.critical_path.spans.contains(trace.id_of(span))
    }

    /// Each call that blocked in a process with GPU work, and for how long.
    pub fn blocked_calls(&self, trace: &Trace) -> impl Iterator<Item = (SpanRef, Nanos)> {
        let calls = self.execution.parts.iter().flat_map(|part| self.execution.blocked_calls(part));
        calls
            .filter_map(|call| self.execution.blocked(call))
            .map(|blocked| (trace.locate(blocked.call), blocked.time.duration()))
    }

    /// `None` unless the span is a call that blocked.
    pub fn blocked_call(&self, trace: &Trace, span: SpanRef) -> Option<BlockedCall> {
        let Position::Call(call) = self.locate(trace, span)? else { return None };
        blocked_call(self.case(trace), call)
    }

    /// `None` unless the span is a call or a GPU operation.
    pub fn story(&self, trace: &Trace, span: SpanRef) -> Option<Story> {
        let (case, own) = (self.case(trace), trace.span(span));
        let (subject, call) = match self.locate(trace, span) {
            Some(Position::Call(call)) => (Subject::Call(about_call(case, call)), case.call(call).clone()),
            Some(Position::Operation(work)) => (
                Subject::Operation(about_operation(case, self.stacks.as_ref(), work)),
                case.call(case.operation(work).call).clone(),
            ),
            None if trace.label(&own).kind == Kind::Call => {
                let call =
                    HostCall { time: own.time, span: Some(trace.id_of(span)), label: own.label, operations: 0..0 };
                (Subject::Call(CallStory::WaitsForNothing), call)
            }
            None => return None,
        };
        let id = if matches!(subject, Subject::Call(_)) {
            call.span.unwrap_or(trace.id_of(span))
        } else {
            trace.id_of(span)
        };
        let finding = self.findings.iter().position(|it| it.cause.family() != Family::Work && it.spans.contains(id));
        let host_code = HostCode::during(trace, &case.damage, self.stacks.as_ref(), call.time);
        let mut origins = Origins::new(&host_code);
        origins.add(&call, 1, Nanos::ZERO);
        let bare = Location::of_label(trace, trace.labels.get(call.label));
        let origin = origins
            .finish()
            .pop()
            .map(|origin| origin.location)
            .filter(|location| call.span.is_some() && *location != bare);
        Some(Story { subject, finding, origin, is_critical: self.critical_path.spans.contains(id) })
    }
}

fn blocked_call(case: Case, index: CallIndex) -> Option<BlockedCall> {
    let (blocked, call) = (case.blocked(index)?, case.call(index));
    let mut segments = Vec::new();
    Walk::run(case, &case.parts[case.part_of(index)], Position::Call(index), blocked.time, Reach::OwnRank, |segment| {
        segments.push(segment)
    });
    let (mut times, mut unknown) = (IndexMap::<Option<SpanId>, Nanos>::new(), Nanos::ZERO);
    for segment in segments.into_iter().rev() {
        let work = match segment.spent {
            Spent::In(span, label) if case.meanings[label].is_work() => Some(span),
            _ => None,
        };
        *times.entry(work).or_default() += segment.time.duration();
        if work.is_none() && segment.cause == Cause::Unknown {
            unknown += segment.time.duration();
        }
    }
    let waited = |(work, time): (Option<SpanId>, Nanos)| Waited {
        operation: work.map(|span| case.trace.locate(span)),
        is_own: call.operations().any(|own| Some(case.operation(own).span) == work),
        time,
    };
    Some(BlockedCall {
        time: blocked.time.duration(),
        why: blocked.why,
        evidence: blocked.evidence,
        completes_copy: case.copy_completed_by(index).is_some(),
        buffer: case.buffer_of(case.trace, index).map(str::to_owned),
        ended_by: case.released_by(index).map(|last| case.trace.locate(case.operation(last).span)),
        waited_for: times.into_iter().map(waited).collect(),
        unknown,
    })
}

fn about_call(case: Case, index: CallIndex) -> CallStory {
    if let Some(blocked) = blocked_call(case, index) {
        return CallStory::Blocked(blocked);
    }
    let call = case.call(index);
    let time = call.time.duration();
    if let Call::Join { .. } = case.model_call(index) {
        return CallStory::JoinedThread { waited: case.resume(index) - case.issue(index) };
    }
    if case.meanings[call.label].kind != Kind::Call {
        return CallStory::HostWork { time };
    }
    let detail = match (case.loading.of_call(index), call.first_operation()) {
        (Some((time, evidence)), _) => Some(Returned::Loading(time, evidence)),
        (_, Some(work)) => {
            let wait = case.operation(work).time.start - call.time.end;
            (wait > Nanos::ZERO && case.meaning(work).certainty == Certainty::Exact)
                .then_some(Returned::BeforeItsWork(wait))
        }
        _ if case.is_sync(index) || case.effect(index) == Effect::Free => Some(Returned::NothingToWaitFor),
        _ => case.is_launch(index).then_some(Returned::WorkUnrecorded),
    };
    CallStory::Returned { time, detail }
}

fn about_operation(case: Case, stacks: Option<&Stacks>, work: WorkIndex) -> OperationStory {
    let (operation, start) = (case.operation(work), case.start(work));
    let (call, is_measured) = (case.call(operation.call), case.meaning(work).certainty == Certainty::Exact);
    let queued = (operation.time.start - case.issue(operation.call)).max(Nanos::ZERO);
    let began = match start.wait {
        None if call.span.is_none() => Began::LaunchUnrecorded,
        None if !is_measured => Began::Unmeasured,
        None if case.cause_of_work(work) == Some(Cause::PageableCopy)
            && operation.time.start > call.time.start + LONG_CALL =>
        {
            Began::AfterStaging(operation.time.start - call.time.start)
        }
        None if start.unexplained() > Nanos::ZERO => Began::Late(queued),
        None => Began::AtOnce,
        Some(Wait { on, because, evidence }) => {
            let (queued, before) = ((call.span.is_some() && is_measured).then_some(queued), case.operation(on));
            let (other, evidence) = (case.trace.locate(before.span), evidence.and(Evidence::stated_if(is_measured)));
            // Any call with several operations is replayed as a graph.
            let is_graphs =
                [operation.call, before.call].into_iter().any(|call| case.effect(call) == Effect::GraphLaunch);
            match because {
                Because::Rule(Rule::GraphOrder) if !is_graphs && before.stream != operation.stream => {
                    Began::AfterSibling { queued, other }
                }
                Because::Rule(Rule::GraphOrder) if !is_graphs => {
                    Began::After { queued, other, because: Because::Rule(Rule::StreamOrder), evidence }
                }
                _ => Began::After { queued, other, because, evidence },
            }
        }
    };
    let unexplained = if start.wait.is_some() && is_measured { start.unexplained() } else { Nanos::ZERO };
    let waited_for_launch = start.wait.is_none() && call.span.is_some() && is_measured;
    OperationStory {
        began,
        unexplained,
        idle_before: waited_for_launch.then(|| idle_before(case, stacks, work)).flatten(),
        collective: case.collectives.arrivals.get(work).map(|arrival| {
            let meeting = case.collectives.meeting(arrival.meeting);
            InCollective {
                ranks: case.collectives.kernels(meeting).len(),
                last: case.trace.locate(case.operation(meeting.last).span),
                margin: meeting.margin,
                wait: arrival.wait,
                evidence: meeting.evidence,
            }
        }),
    }
}

fn idle_before(case: Case, stacks: Option<&Stacks>, work: WorkIndex) -> Option<IdleBefore> {
    let (operation, part) = (case.operation(work), &case.parts[case.part_of_work(work)]);
    let earlier = (part.operations.start..work.0).rev().take(SEARCHED).map(|other| case.operation(WorkIndex(other)));
    let idle_from = earlier.into_iter().find(|other| other.stream == operation.stream)?.time.end;
    let issue = Some(case.issue(operation.call)).filter(|&issue| issue > idle_from)?;
    let earlier = std::iter::successors(case.threads.previous(operation.call), |&call| case.threads.previous(call));
    let during = earlier.take_while(|&call| case.call(call).time.end + LONG_CALL > idle_from);
    let wait =
        during.filter_map(|call| Some((call, case.blocked(call)?))).max_by_key(|(_, blocked)| blocked.time.duration());
    let held_in = wait
        .map(|(call, blocked)| (case.trace.locate(blocked.call), (issue - case.call(call).time.end).max(Nanos::ZERO)));
    let launch = case.call(operation.call);
    let host_code = stacks.zip(launch.span).map(|(stacks, span)| {
        let time = Interval::new(idle_from, launch.time.start.max(idle_from));
        code_between_calls(case.trace, stacks, case.trace.locate(span).track, time)
    });
    Some(IdleBefore { time: operation.time.start - idle_from, held_in, host_code: host_code.unwrap_or_default() })
}

fn code_between_calls(trace: &Trace, stacks: &Stacks, thread: TrackId, time: Interval) -> Vec<Origin> {
    let (calls, mut totals) = (&trace.track(thread).lanes()[0], CodeTotals::default());
    for (code, part) in code_during(stacks.code_of(trace, thread), time) {
        let end = part.end - calls.coverage(part).busy;
        if part.start < end {
            totals.add(code, Interval::new(part.start, end));
        }
    }
    merge(totals.origins(&stacks.sites).collect())
}
