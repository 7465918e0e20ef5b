//! `explain --json`: one object. Its keys are a contract, which docs/explain.md describes.

use std::io::{self, Write};

use serde::Serialize;

use super::places::step_name;
use super::story::because;
use super::{Extras, assumption, headline, remedy};
use crate::analysis::explain::{self, Bound, Cause, Detail, Explanation, Shares};
use crate::execution::Evidence;
use crate::trace::{Correlation, Nanos, Source, SpanRef, Trace};

/// Origins beyond this many are each too small to matter.
const MOST_ORIGINS: usize = 50;

pub fn write_json(trace: &Trace, explanation: &Explanation, extras: &Extras, out: &mut dyn Write) -> io::Result<()> {
    let (path, breakdown) = (&explanation.critical_path, &explanation.breakdown);
    let ranks = breakdown.ranks.iter().map(|rank| {
        let steps = explanation.steps_of(rank.process).iter().zip(&rank.steps).enumerate();
        let steps = steps.map(|(index, (step, shares))| Step {
            name: step_name(trace, step),
            start_ns: step.time.start,
            wall_ns: step.time.duration(),
            detected: step.is_detected(),
            warm_up: step.warm_up,
            slowest: breakdown.slowest_in_step(index).is_some_and(|slowest| std::ptr::eq(slowest, rank)),
            shares,
        });
        let (came_last, came_last_by_ns) =
            explanation.communication.last.get(&rank.process).copied().unwrap_or_default();
        let (name, device) = (rank.name.to_string(), rank.device.0);
        Rank { name, device, came_last, came_last_by_ns, shares: &rank.whole, steps: steps.collect() }
    });
    let times = explanation.step_times.as_ref();
    let slow_step = |slow: &explain::SlowStep| SlowStep {
        name: step_name(trace, &slow.step),
        number: slow.step.number,
        start_ns: slow.step.time.start,
        wall_ns: slow.step.time.duration(),
        cause: slow.cause,
    };
    let report = Report {
        title: &trace.meta.title,
        source: trace.meta.source,
        wall_ns: explanation.wall,
        replayed_ns: explanation.replayed,
        steady_ns: explanation.steady_wall(),
        step_ns: times.map(|times| times.mean),
        unrecorded_step_ns: times.and_then(|times| times.unrecorded),
        slow_steps: times.iter().flat_map(|times| &times.slow).map(slow_step).collect(),
        bound: explanation.bound(),
        headline: headline(explanation),
        findings: explanation.findings.iter().map(|finding| Finding::new(explanation, finding)).collect(),
        all_fixes_saving_ns: explanation.saving_of_all,
        scaled_wall_ns: extras.scaled_wall,
        critical_path: Path {
            by_cause: path.by_cause.iter().map(|share| CauseTime { cause: share.cause, time_ns: share.time }).collect(),
            on_gpu: origins(&path.on_gpu),
            on_host: origins(&path.on_host),
        },
        gpu_time: GpuTime {
            by_class: times_of(&explanation.gpu_time.by_class),
            by_line: times_of(&explanation.gpu_time.by_line),
        },
        ranks: ranks.collect(),
        slowest_rank: breakdown.slowest().map(|rank| rank.name.to_string()),
        collectives: explanation.communication.kinds.iter().map(Collectives::new).collect(),
        blocked_calls: extras.details.then(|| blocked_calls(trace, explanation)),
        caveats: explanation.caveats.iter().map(ToString::to_string).collect(),
        warnings: &trace.meta.warnings,
    };
    crate::report::print_json(&report, out)
}

fn blocked_calls<'a>(trace: &'a Trace, explanation: &Explanation) -> Vec<BlockedCall<'a>> {
    let named = |at: SpanRef| {
        let span = trace.span(at);
        Named { name: trace.name(&span), correlation: span.correlation, start_ns: span.time.start }
    };
    let calls = explanation.blocked_calls(trace).filter_map(|(call, blocked_ns)| {
        let story = explanation.blocked_call(trace, call)?;
        let waited_for =
            story.waited_for.iter().map(|it| Waited { operation: it.operation.map(named), time_ns: it.time });
        Some(BlockedCall {
            call: named(call),
            blocked_ns,
            evidence: story.evidence,
            ended_by: story.ended_by.map(named),
            waited_for: waited_for.collect(),
            because: because(&story),
        })
    });
    calls.collect()
}

#[derive(Serialize)]
struct Report<'a> {
    title: &'a str,
    source: Source,
    wall_ns: Nanos,
    replayed_ns: Nanos,
    steady_ns: Nanos,
    step_ns: Option<Nanos>,
    unrecorded_step_ns: Option<Nanos>,
    slow_steps: Vec<SlowStep>,
    bound: Bound,
    headline: String,
    findings: Vec<Finding>,
    all_fixes_saving_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scaled_wall_ns: Option<Nanos>,
    critical_path: Path,
    gpu_time: GpuTime,
    ranks: Vec<Rank<'a>>,
    slowest_rank: Option<String>,
    collectives: Vec<Collectives>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked_calls: Option<Vec<BlockedCall<'a>>>,
    caveats: Vec<String>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Finding {
    cause: Cause,
    count: usize,
    blocked_ns: Nanos,
    saving_ns: Option<Nanos>,
    saving_share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    least_saving_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    most_saving_ns: Option<Nanos>,
    one_off: bool,
    evidence: Evidence,
    origins: Vec<Origin>,
    remedy: String,
    assumes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    capture: Option<Capture>,
}

impl Finding {
    fn new(explanation: &Explanation, finding: &explain::Finding) -> Self {
        Self {
            cause: finding.cause,
            count: finding.count,
            blocked_ns: finding.blocked,
            saving_ns: finding.saving,
            saving_share: finding.share,
            least_saving_ns: finding.saving_limits.map(|[least, _]| least),
            most_saving_ns: finding.saving_limits.map(|[_, most]| most),
            one_off: finding.one_off,
            evidence: finding.evidence,
            origins: origins(&finding.origins[..finding.origins.len().min(MOST_ORIGINS)]),
            remedy: remedy(explanation, finding),
            assumes: assumption(finding),
            capture: match &finding.detail {
                Detail::Graph(found) if found.has_steps => Some(Capture {
                    possible: found.calls.is_empty() && !found.steps_differ,
                    steps_differ: found.steps_differ,
                    prevented_by: found.calls.iter().take(MOST_ORIGINS).map(|it| it.location.to_string()).collect(),
                }),
                _ => None,
            },
        }
    }
}

#[derive(Serialize)]
struct Collectives {
    kind: &'static str,
    ranks: usize,
    count: usize,
    waiting_ns: Nanos,
    transfer_ns: Nanos,
    bus_gb_per_s: Option<f64>,
    evidence: Evidence,
}

impl Collectives {
    fn new(kind: &explain::CollectiveKind) -> Self {
        Self {
            kind: kind.pattern.name(),
            ranks: kind.ranks,
            count: kind.count,
            waiting_ns: kind.waiting,
            transfer_ns: kind.transfer,
            bus_gb_per_s: kind.bus_bandwidth(),
            evidence: kind.evidence,
        }
    }
}

#[derive(Serialize)]
struct Capture {
    possible: bool,
    steps_differ: bool,
    prevented_by: Vec<String>,
}

#[derive(Serialize)]
struct SlowStep {
    name: String,
    number: usize,
    start_ns: Nanos,
    wall_ns: Nanos,
    cause: Cause,
}

#[derive(Serialize)]
struct GpuTime {
    by_class: Vec<NamedTime>,
    by_line: Vec<NamedTime>,
}

#[derive(Serialize)]
struct NamedTime {
    name: String,
    time_ns: Nanos,
}

fn times_of(times: &[(impl ToString, Nanos)]) -> Vec<NamedTime> {
    times.iter().take(MOST_ORIGINS).map(|(name, time)| NamedTime { name: name.to_string(), time_ns: *time }).collect()
}

#[derive(Serialize)]
struct Origin {
    place: String,
    line: Option<u32>,
    count: usize,
    time_ns: Nanos,
}

fn origins(origins: &[explain::Origin]) -> Vec<Origin> {
    let origin = |it: &explain::Origin| Origin {
        place: it.location.to_string(),
        line: it.location.line(),
        count: it.count,
        time_ns: it.time,
    };
    origins.iter().map(origin).collect()
}

#[derive(Serialize)]
struct Path {
    by_cause: Vec<CauseTime>,
    on_gpu: Vec<Origin>,
    on_host: Vec<Origin>,
}

#[derive(Serialize)]
struct CauseTime {
    cause: Cause,
    time_ns: Nanos,
}

#[derive(Serialize)]
struct Rank<'a> {
    name: String,
    device: u32,
    came_last: usize,
    came_last_by_ns: Nanos,
    #[serde(flatten)]
    shares: &'a Shares,
    steps: Vec<Step<'a>>,
}

#[derive(Serialize)]
struct Step<'a> {
    name: String,
    start_ns: Nanos,
    wall_ns: Nanos,
    detected: bool,
    warm_up: bool,
    slowest: bool,
    #[serde(flatten)]
    shares: &'a Shares,
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
    correlation: Option<Correlation>,
    start_ns: Nanos,
}

#[derive(Serialize)]
struct Waited<'a> {
    operation: Option<Named<'a>>,
    time_ns: Nanos,
}

#[derive(Serialize)]
struct BlockedCall<'a> {
    #[serde(flatten)]
    call: Named<'a>,
    blocked_ns: Nanos,
    because: String,
    evidence: Evidence,
    ended_by: Option<Named<'a>>,
    waited_for: Vec<Waited<'a>>,
}
