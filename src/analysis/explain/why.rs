//! The story of one span: what it waited for and why, and where to go along cause and effect.

use indexmap::IndexMap;

use super::part::{CallAt, HostCall, Operation, OperationAt, Order, Part, Traits, Wait};
use super::path::{Position, walk};
use super::{Cause, Explanation, advice, origin::Sites};
use crate::analysis::blocking::{Evidence, LONG_CALL, Why};
use crate::model::{Reason, Rule};
use crate::trace::{Action, Kind, Nanos, Place, SpanRef, Trace, caption, printable};

const OWN_TIME: &str = "in latency and the call itself";

/// What one blocked call waited for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BlockedCall {
    /// The operation whose end let it return.
    pub ended_by: Option<SpanRef>,
    /// In time order, with the time spent on each. `None` stands for the time in which none of them ran.
    pub waited_for: Vec<(Option<SpanRef>, Nanos)>,
    /// How much of that is neither latency nor the call's own time.
    pub unknown: Nanos,
    /// The rule that made it wait, as a clause.
    pub because: String,
    pub evidence: Evidence,
}

impl Explanation {
    fn locate(&self, span: SpanRef) -> Option<(&Part, Position)> {
        let index = self.index.get_or_init(|| {
            let places = (0..).zip(&self.lifted.parts).flat_map(|(number, part): (u32, _)| {
                let calls = (0..).zip(&part.calls).filter_map(|(at, call)| Some((call.span?, Position::Call(at))));
                let work = (0..).zip(&part.operations).map(|(at, work)| (work.span, Position::Operation(at)));
                calls.chain(work).map(move |(span, position)| (span, (number, position)))
            });
            places.collect()
        });
        index.get(&span).map(|&(part, position)| (&self.lifted.parts[part as usize], position))
    }

    /// What the span last waited for: an operation, an operation's own launch, or a joined thread's last call.
    pub fn cause_of(&self, span: SpanRef) -> Option<SpanRef> {
        match self.locate(span)? {
            (part, Position::Call(at)) => match part.call(at) {
                HostCall { order: Order::Join(last), issue, resume, .. } if resume > issue => part.call(*last).span,
                call => call.released_by.map(|last| part.operation(last).span),
            },
            (part, Position::Operation(at)) => {
                let operation = part.operation(at);
                operation.wait.on().map(|other| part.operation(other).span).or(part.call(operation.call).span)
            }
        }
    }

    /// A call's work, or the launch that a wait kept back; or what an operation's end let go on.
    pub fn effect_of(&self, span: SpanRef) -> Option<SpanRef> {
        match self.locate(span)? {
            (part, Position::Call(at)) => {
                let call = part.call(at);
                let mut later = part.calls[at as usize + 1..].iter().filter(|later| later.chain == call.chain);
                match call.released_by {
                    Some(_) => later.find(|later| !later.operations.is_empty())?.span,
                    None => part.operations_of(call).first().map(|work| work.span),
                }
            }
            (part, Position::Operation(at)) => {
                let calls = &part.calls[part.operation(at).call as usize..];
                let released = calls.iter().find(|call| call.released_by == Some(at) && !call.found_queue_full());
                let follower = || part.operations.iter().find(|other| other.wait.on() == Some(at));
                released.and_then(|call| call.span).or_else(|| follower().map(|other| other.span))
            }
        }
    }

    pub fn is_critical(&self, trace: &Trace, span: SpanRef) -> bool {
        let (segments, time) = (&self.critical_path.segments, trace.span(span).time);
        let skew = self.lifted.parts.first().map_or(Nanos::ZERO, |part| part.skew);
        let from = segments.partition_point(|segment| segment.time.end <= time.start);
        segments[from..]
            .iter()
            .take_while(|segment| segment.time.start <= time.end + skew)
            .any(|segment| segment.span == Some(span))
    }

    /// `None` unless the span is a call that blocked.
    pub fn blocked_call(&self, trace: &Trace, span: SpanRef) -> Option<BlockedCall> {
        let (part, Position::Call(at)) = self.locate(span)? else { return None };
        let call = part.call(at);
        let (why, evidence) = call.blocked?;
        let (mut waited_for, mut unknown) = (IndexMap::<Option<SpanRef>, Nanos>::new(), Nanos::ZERO);
        for segment in walk(part, &self.lifted.traits, Position::Call(at), call.time).into_iter().rev() {
            let work = segment.span.filter(|span| trace.track(span.track).key.calls_of().is_none());
            *waited_for.entry(work).or_default() += segment.time.duration();
            if work.is_none() && segment.cause == Cause::Unknown {
                unknown += segment.time.duration();
            }
        }
        Some(BlockedCall {
            ended_by: call.released_by.map(|last| part.operation(last).span),
            waited_for: waited_for.into_iter().collect(),
            unknown,
            because: self.because(trace, part, call, why),
            evidence: if call.order_is_guessed { Evidence::Likely } else { evidence },
        })
    }

    fn because(&self, trace: &Trace, part: &Part, call: &HostCall, why: Why) -> String {
        let clause = match why {
            _ if call.is_polling() => "it was called in a loop until the work had ended",
            Why::QueueFull => "its stream's queue was full",
            Why::FreeLock => "another thread's free holds the driver's lock while it waits for every stream",
            Why::ModuleLoad => "loading code waits for the device",
            Why::Rule(Reason::StreamSync) if call.completes_copy => {
                "it completes the copy before it, which waits for its stream"
            }
            Why::Rule(Reason::StreamSync) => "it waits for everything in its stream",
            Why::Rule(Reason::EventSync) => "it waits for the work before its event",
            Why::Rule(Reason::DeviceSync) => "it waits for every stream",
            Why::Rule(Reason::Free) => "freeing memory waits for every stream",
            Why::Rule(Reason::PlainCopy) => {
                "a plain copy or memset waits its turn on the default stream, then for itself"
            }
            Why::Rule(Reason::HostToHostCopy) => "a copy between host buffers waits for its stream",
            Why::Rule(Reason::ResultToHost) => "its result goes to the host",
            Why::Rule(Reason::LaunchBlocking) => "CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel",
            Why::Rule(Reason::PageableCopy) => {
                let buffer = advice::pageable_buffer(trace, part, call, &self.lifted.traits);
                return format!("{} is pageable memory", buffer.as_deref().unwrap_or("the host's buffer"));
            }
        };
        clause.to_owned()
    }

    /// Paragraphs about a call or a GPU operation, safe to show. Empty for any other span.
    pub fn why(&self, trace: &Trace, span: SpanRef) -> Vec<String> {
        let (mut lines, call) = match self.locate(span) {
            Some((part, Position::Call(at))) => (self.about_call(trace, part, at), part.call(at).span),
            Some((part, Position::Operation(at))) => {
                (about_operation(trace, part, &self.lifted.traits, at), part.call(part.operation(at).call).span)
            }
            None if trace.label(&trace.span(span)).kind == Kind::Call => {
                (vec![format!("{} waits for no GPU work.", name(trace, span))], Some(span))
            }
            None => return Vec::new(),
        };
        let about = self.findings.iter().filter(|finding| finding.cause < Cause::HostBound);
        if let Some(finding) = about.into_iter().find(|finding| finding.spans.contains(&span)) {
            let saving = self.saving_in_words(finding).map(|(time, share)| {
                let which = match finding.count {
                    1 => "it".to_owned(),
                    2 => "both".to_owned(),
                    count => format!("all {count}"),
                };
                match finding.likely_saving() {
                    Some(Nanos::ZERO) => format!("Changing {which} and nothing else would save no time."),
                    _ => format!("{} Fixing {which} would save {time} ({share}, simulated).", finding.remedy),
                }
            });
            lines.push(saving.unwrap_or_else(|| finding.remedy.clone()));
        }
        let mut sites = Sites::new(trace);
        let origin =
            call.map(|call| (sites.group([(call, Nanos::ZERO)].into_iter()).remove(0).place, name(trace, call)));
        let origin = origin.filter(|(place, name)| place != name).map(|(place, _)| format!("From {place}."));
        let critical = self.is_critical(trace, span).then(|| "On the critical path.".to_owned());
        let last: Vec<_> = origin.into_iter().chain(critical).collect();
        lines.extend((!last.is_empty()).then(|| last.join(" ")));
        lines
    }

    fn about_call(&self, trace: &Trace, part: &Part, at: CallAt) -> Vec<String> {
        let call = part.call(at);
        let Some(span) = call.span else { return Vec::new() };
        let (own, time) = (name(trace, span), call.time.duration());
        let Some(blocked) = self.blocked_call(trace, span) else {
            let rest = match (part.operations_of(call).first(), call.action) {
                _ if matches!(call.order, Order::Join(_)) => {
                    return vec![format!("It waited {} for the thread to end.", call.resume - call.issue)];
                }
                _ if trace.label(&trace.span(span)).kind != Kind::Call => {
                    return vec![format!("The host spent {time} on this, outside any CUDA call.")];
                }
                _ if call.loading > Nanos::ZERO => {
                    format!(", {}{} of it loading code", likely(call.loading_evidence), call.loading)
                }
                (Some(work), _) if work.time.start > call.time.end => {
                    format!(", {} before its work started", work.time.start - call.time.end)
                }
                (None, _) if call.is_sync() || call.action == Action::Free => ", with nothing to wait for".to_owned(),
                (None, _) if call.is_launch() => ", and its work wasn't recorded".to_owned(),
                _ => String::new(),
            };
            return vec![format!("{own} didn't block: it returned after {time}{rest}.")];
        };
        let mut lines = vec![format!(
            "{own} held the host for {}, {}because {}.",
            call.blocked_for,
            likely(blocked.evidence),
            blocked.because
        )];
        let mut shares = IndexMap::<String, (usize, Nanos)>::new();
        for &(work, time) in &blocked.waited_for {
            let what = match work {
                Some(work) if part.operations_of(call).iter().any(|own| own.span == work) => {
                    format!("in its own {}", name(trace, work))
                }
                Some(work) => format!("behind {}", placed(trace, work)),
                None => OWN_TIME.to_owned(),
            };
            let share = shares.entry(what).or_default();
            *share = (share.0 + 1, share.1 + time);
        }
        const SHOWN: usize = 5;
        let rest = shares.shift_remove(OWN_TIME);
        let own_time = rest.map_or(Nanos::ZERO, |(_, time)| time - blocked.unknown);
        shares.extend([("unknown".to_owned(), (1, blocked.unknown)), (OWN_TIME.to_owned(), (1, own_time))]);
        let mut times: Vec<Nanos> = shares.values().map(|&(_, time)| time).collect();
        times.sort_by_key(|&time| std::cmp::Reverse(time));
        let least = times.get(SHOWN).copied().unwrap_or_default();
        let (shown, rest): (Vec<_>, Vec<_>) = shares.into_iter().partition(|(_, (_, time))| *time > least);
        let mut parts: Vec<String> = (shown.into_iter())
            .map(
                |(what, (count, time))| {
                    if count > 1 { format!("{time} {what} ({count}×)") } else { format!("{time} {what}") }
                },
            )
            .collect();
        let others: Nanos = rest.iter().map(|(_, (_, time))| *time).sum();
        parts.extend((others > Nanos::ZERO).then(|| format!("{others} on the rest")));
        lines.push(parts.join(" · "));
        lines
    }
}

fn about_operation(trace: &Trace, part: &Part, traits: &[Traits], at: OperationAt) -> Vec<String> {
    let operation = part.operation(at);
    let (own, call) = (name(trace, operation.span), part.call(operation.call));
    let queued = (operation.time.start - call.issue).max(Nanos::ZERO);
    let is_staged = traits[operation.label.index()].is_pageable();
    let mut lines = vec![match operation.wait {
        Wait::Launch if call.span.is_none() => {
            format!("The launch of {own} wasn't recorded, so what it waited for is unknown.")
        }
        Wait::Launch if is_staged && operation.time.start > call.time.start + LONG_CALL => {
            let delay = operation.time.start - call.time.start;
            format!("{own} started {delay} after its call began, likely because the driver stages pageable memory.")
        }
        Wait::Launch if operation.unexplained() > Nanos::ZERO => {
            format!("{own} started {queued} after its launch. What held it is unknown.")
        }
        Wait::Launch => format!("{own} started as soon as it was launched."),
        Wait::Rule(other, ..) | Wait::Resource(other, _) => {
            let since = if call.span.is_some() { format!("was queued for {queued}. It ") } else { String::new() };
            format!("{own} {since}waited for {}, {}.", placed(trace, part.operation(other).span), rule(part, operation))
        }
    }];
    if operation.wait != Wait::Launch && operation.unexplained() > Nanos::ZERO {
        lines.push(format!("What held it for another {} is unknown.", operation.unexplained()));
    }
    lines.extend(about_gap(trace, part, operation, at));
    lines
}

/// Why the stream had nothing to do before an operation that waited only for its launch.
fn about_gap(trace: &Trace, part: &Part, operation: &Operation, at: OperationAt) -> Option<String> {
    let call = part.call(operation.call);
    let before = part.operations[..at as usize].iter().rfind(|other| other.stream == operation.stream)?;
    let gap = operation.time.start - before.time.end;
    if operation.wait != Wait::Launch || call.span.is_none() || call.issue <= before.time.end {
        return None;
    }
    let earlier = part.calls[..operation.call as usize].iter().rev().filter(|other| other.chain == call.chain);
    let during = earlier.take_while(|other| other.time.end + LONG_CALL > before.time.end);
    let wait = during.filter(|other| other.blocked.is_some()).max_by_key(|other| other.blocked_for);
    let reason = match wait.and_then(|wait| Some((wait.span?, wait))) {
        Some((span, wait)) => format!(
            "the host was held in {}, and took another {} to launch it",
            name(trace, span),
            (call.issue - wait.time.end).max(Nanos::ZERO)
        ),
        None => "the host hadn't launched it yet".to_owned(),
    };
    Some(format!("Its stream was idle for {gap} before it: {reason}."))
}

fn rule(part: &Part, operation: &Operation) -> String {
    let (evidence, clause) = match operation.wait {
        Wait::Rule(_, Rule::LegacyBarrier, evidence) => {
            (evidence, "the default stream and blocking streams wait for each other")
        }
        Wait::Rule(_, Rule::Event, evidence) => (evidence, "its stream waits for an event"),
        // Any call with several operations is replayed as a graph.
        Wait::Rule(other, Rule::GraphOrder, evidence) => {
            let other = part.operation(other);
            if [operation, other].iter().any(|work| part.call(work.call).action == Action::GraphLaunch) {
                (evidence, "of the order in a CUDA graph")
            } else if other.stream == operation.stream {
                (Evidence::Seen, "a stream runs in order")
            } else {
                (Evidence::Likely, "a launch on several streams at once ties them together")
            }
        }
        Wait::Rule(_, Rule::PeerCopy | Rule::DeviceWide, evidence) => {
            (evidence, "a plain peer copy is ordered against both devices")
        }
        Wait::Resource(_, Cause::CopyEngineBusy) => (Evidence::Seen, "the copy engine was busy"),
        Wait::Resource(_, Cause::DeviceFull) => (Evidence::Seen, "the multiprocessors were full"),
        Wait::Resource(..) => (Evidence::Likely, "their streams share a hardware queue"),
        Wait::Rule(_, Rule::StreamOrder, _) | Wait::Launch => (Evidence::Seen, "a stream runs in order"),
    };
    format!("{}because {clause}", likely(evidence))
}

fn likely(evidence: Evidence) -> &'static str {
    if evidence == Evidence::Likely { "likely " } else { "" }
}

fn name(trace: &Trace, span: SpanRef) -> String {
    caption(&trace.labels, trace.label(&trace.span(span)))
}

/// An operation's name and stream.
fn placed(trace: &Trace, span: SpanRef) -> String {
    let key = trace.track(span.track).key;
    let Place::Stream(stream) = key.place else { return name(trace, span) };
    format!("{} on {}", name(trace, span), printable(&trace.meta.process(key.process).stream_name(stream)))
}
