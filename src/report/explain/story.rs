//! The words for the story of one call or GPU operation.

use indexmap::IndexMap;

use super::ranks::about_collective;
use super::{remedy, saving_in_words};
use crate::analysis::explain::{
    Began, BlockedCall, CallStory, Evidence, Explanation, OperationStory, Returned, Subject,
};
use crate::execution::{Because, Shared, Why};
use crate::model::{Reason, Rule};
use crate::trace::{Nanos, Place, SpanRef, Trace, caption, printable};

const WAITS_SHOWN: usize = 5;
const CODE_SHOWN: usize = 3;

/// Paragraphs about a call or a GPU operation, safe to show. Empty for any other span.
pub fn why(trace: &Trace, explanation: &Explanation, span: SpanRef) -> Vec<String> {
    let Some(story) = explanation.story(trace, span) else { return Vec::new() };
    let mut lines = match &story.subject {
        Subject::Call(call) => about_call(trace, span, call),
        Subject::Operation(operation) => {
            let collective = operation.collective.map(|it| about_collective(trace, explanation, span, it));
            collective.into_iter().chain(about_operation(trace, span, operation)).collect()
        }
    };
    if let Some(finding) = story.finding.map(|index| &explanation.findings[index]) {
        let which = match finding.count {
            1 => "it".to_owned(),
            2 => "both".to_owned(),
            count => format!("all {count}"),
        };
        lines.push(match saving_in_words(explanation, finding) {
            None => remedy(explanation, finding),
            _ if finding.likely_saving() == Some(Nanos::ZERO) => {
                format!("Changing {which} and nothing else would save no time.")
            }
            Some((time, share)) => {
                format!("{} Fixing {which} would save {time} ({share}, simulated).", remedy(explanation, finding))
            }
        });
    }
    let origin = story.origin.map(|origin| format!("From {origin}."));
    let last: Vec<_> =
        origin.into_iter().chain(story.is_critical.then(|| "On the critical path.".to_owned())).collect();
    lines.extend((!last.is_empty()).then(|| last.join(" ")));
    lines
}

/// The rule that made a call wait, as a clause.
pub(super) fn because(blocked: &BlockedCall) -> String {
    let clause = match blocked.why {
        Why::Polling => "it was called in a loop until the work had ended",
        Why::QueueFull => "its stream's queue was full",
        Why::FreeLock => "another thread's free holds the driver's lock while it waits for every stream",
        Why::ModuleLoad => "loading code waits for the device",
        Why::Rule(Reason::StreamSync) if blocked.completes_copy => {
            "it completes the copy before it, which waits for its stream"
        }
        Why::Rule(Reason::StreamSync) => "it waits for everything in its stream",
        Why::Rule(Reason::EventSync) => "it waits for the work before its event",
        Why::Rule(Reason::DeviceSync) => "it waits for every stream",
        Why::Rule(Reason::Free) => "freeing memory waits for every stream",
        Why::Rule(Reason::PlainCopy) => "a plain copy or memset waits its turn on the default stream, then for itself",
        Why::Rule(Reason::HostToHostCopy) => "a copy between host buffers waits for its stream",
        Why::Rule(Reason::ResultToHost) => "its result goes to the host",
        Why::Rule(Reason::LaunchBlocking) => "CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel",
        Why::Rule(Reason::PageableCopy) => match &blocked.buffer {
            Some(buffer) => &format!("\"{}\" is pageable memory", printable(buffer)),
            None => "the host's buffer is pageable memory",
        },
    };
    clause.to_owned()
}

fn about_call(trace: &Trace, span: SpanRef, story: &CallStory) -> Vec<String> {
    let own = name(trace, span);
    let line = match story {
        CallStory::WaitsForNothing => format!("{own} waits for no GPU work."),
        CallStory::JoinedThread { waited } => format!("It waited {waited} for the thread to end."),
        CallStory::HostWork { time } => format!("The host spent {time} on this, outside any CUDA call."),
        CallStory::Returned { time, detail } => {
            let rest = match detail {
                Some(Returned::Loading(time, evidence)) => format!(", {}{time} of it loading code", likely(*evidence)),
                Some(Returned::BeforeItsWork(time)) => format!(", {time} before its work started"),
                Some(Returned::NothingToWaitFor) => ", with nothing to wait for".to_owned(),
                Some(Returned::WorkUnrecorded) => ", and its work wasn't recorded".to_owned(),
                None => String::new(),
            };
            format!("{own} didn't block: it returned after {time}{rest}.")
        }
        CallStory::Blocked(blocked) => {
            let held = format!(
                "{own} held the host for {}, {}because {}.",
                blocked.time,
                likely(blocked.evidence),
                because(blocked)
            );
            return vec![held, waits(trace, blocked)];
        }
    };
    vec![line]
}

/// What a blocked call's time went on, with like operations together.
fn waits(trace: &Trace, blocked: &BlockedCall) -> String {
    let (mut shares, mut own_time) = (IndexMap::<String, (usize, Nanos)>::new(), Nanos::ZERO);
    for waited in &blocked.waited_for {
        let Some(work) = waited.operation else {
            own_time = waited.time - blocked.unknown;
            continue;
        };
        let what = if waited.is_own {
            format!("in its own {}", name(trace, work))
        } else {
            format!("behind {}", placed(trace, work))
        };
        let share = shares.entry(what).or_default();
        *share = (share.0 + 1, share.1 + waited.time);
    }
    shares.extend([
        ("unknown".to_owned(), (1, blocked.unknown)),
        ("in latency and the call itself".to_owned(), (1, own_time)),
    ]);
    let mut times: Vec<Nanos> = shares.values().map(|&(_, time)| time).collect();
    times.sort_by_key(|&time| std::cmp::Reverse(time));
    let least = times.get(WAITS_SHOWN).copied().unwrap_or_default();
    let (shown, rest): (Vec<_>, Vec<_>) = shares.into_iter().partition(|(_, (_, time))| *time > least);
    let words =
        |(what, (count, time))| if count > 1 { format!("{time} {what} ({count}×)") } else { format!("{time} {what}") };
    let others: Nanos = rest.iter().map(|(_, (_, time))| *time).sum();
    let rest = (others > Nanos::ZERO).then(|| format!("{others} on the rest"));
    shown.into_iter().map(words).chain(rest).collect::<Vec<_>>().join(" · ")
}

fn about_operation(trace: &Trace, span: SpanRef, story: &OperationStory) -> Vec<String> {
    let own = name(trace, span);
    let waited = |queued: Option<Nanos>, other, evidence, clause| {
        let since = queued.map(|queued| format!("was queued for {queued}. It ")).unwrap_or_default();
        format!("{own} {since}waited for {}, {}because {clause}.", placed(trace, other), likely(evidence))
    };
    let mut lines = vec![match story.began {
        Began::LaunchUnrecorded => format!("The launch of {own} wasn't recorded, so what it waited for is unknown."),
        Began::Unmeasured => format!("The start of {own} wasn't measured, so whether it waited is unknown."),
        Began::AfterStaging(delay) => {
            format!("{own} started {delay} after its call began, likely because the driver stages pageable memory.")
        }
        Began::Late(queued) => format!("{own} started {queued} after its launch. What held it is unknown."),
        Began::AtOnce => format!("{own} started as soon as it was launched."),
        Began::After { queued, other, because, evidence } => waited(queued, other, evidence, order(because)),
        Began::AfterSibling { queued, other } => {
            waited(queued, other, Evidence::Inferred, "a launch on several streams at once ties them together")
        }
    }];
    if story.unexplained > Nanos::ZERO {
        lines.push(format!("What held it for another {} is unknown.", story.unexplained));
    }
    lines.extend(story.idle_before.as_ref().map(|idle| {
        let reason = match idle.held_in {
            Some((call, more)) => {
                format!("the host was held in {}, and took another {more} to launch it", name(trace, call))
            }
            None => "the host hadn't launched it yet".to_owned(),
        };
        format!("Its stream was idle for {} before it: {reason}.", idle.time)
    }));
    if let Some(idle) = &story.idle_before {
        let pieces = idle.host_code.iter().take(CODE_SHOWN).filter(|origin| origin.time >= idle.time / 20);
        let pieces: Vec<_> = pieces.map(|origin| format!("{} {}", origin.time, origin.location)).collect();
        lines.extend((!pieces.is_empty()).then(|| format!("The host meanwhile, roughly: {}", pieces.join(" · "))));
    }
    lines
}

fn order(because: Because) -> &'static str {
    match because {
        Because::Rule(Rule::StreamOrder) => "a stream runs in order",
        Because::Rule(Rule::LegacyBarrier) => "the default stream and blocking streams wait for each other",
        Because::Rule(Rule::Event | Rule::Observed) => "its stream waits for an event",
        Because::Rule(Rule::GraphOrder) => "of the order in a CUDA graph",
        Because::Rule(Rule::PeerCopy | Rule::DeviceWide) => "a plain peer copy is ordered against both devices",
        Because::Shared(Shared::CopyEngine) => "the copy engine was busy",
        Because::Shared(Shared::Multiprocessors) => "the multiprocessors were full",
        Because::Shared(Shared::Loading) => "its code was loaded at this launch, which waits for every stream",
        Because::Shared(Shared::HardwareQueue) => "their streams share a hardware queue",
    }
}

fn likely(evidence: Evidence) -> &'static str {
    if evidence == Evidence::Inferred { "likely " } else { "" }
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
