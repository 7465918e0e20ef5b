//! What bounds the run, in a sentence, and what the explanation can't vouch for.

use serde::Serialize;

use super::findings::{Priced, at_least};
use super::part::{Operation, Part, Wait};
use super::path::CriticalPath;
use super::{Cause, Lifted, Origin};
use crate::analysis::blocking::Evidence;
use crate::trace::{Action, Certainty, Kind, Nanos, Trace};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    Gpu,
    Host,
    Waits,
    Unknown,
}

/// In the first line. The critical path's table has more of the name.
const LONGEST_NAME: usize = 40;

pub fn percent(part: Nanos, whole: Nanos) -> String {
    crate::trace::percent(part.share_of(whole))
}

/// Judges the steady stretch, whose critical path this is.
pub fn headline(lifted: &Lifted, path: &CriticalPath, priced: &Priced) -> (Bound, String) {
    if lifted.parts.is_empty() {
        return (Bound::Unknown, "There is no GPU work to explain.".to_owned());
    }
    let wall = lifted.steady_wall();
    let sum = |causes: &[Cause]| causes.iter().map(|&cause| path.time_of(cause)).sum::<Nanos>();
    let on_gpu = path.on_gpu.iter().map(|origin| origin.time).sum::<Nanos>().min(wall - path.time_of(Cause::Unknown));
    let on_host = sum(&[Cause::HostBound, Cause::LaunchBound, Cause::ModuleLoad]);
    let (unknown, latency) = (sum(&[Cause::Unknown]), sum(&[Cause::Latency]));
    let led_by = |origins: &[Origin], total: Nanos| match origins.first() {
        Some(top) if top.time < total / 2 => String::new(),
        Some(top) if top.place.chars().count() > LONGEST_NAME => {
            format!(", mostly {}…", top.place.chars().take(LONGEST_NAME).collect::<String>())
        }
        Some(top) => format!(", mostly {}", top.place),
        None => String::new(),
    };
    let worst = priced.findings.iter().find(|finding| Cause::WAITS.contains(&finding.cause) && !finding.one_off);
    let (gpu_share, host_share) = (percent(on_gpu, wall), percent(on_host, wall));
    let lacks_host = lifted.parts.iter().flat_map(|part| &part.calls).all(|call| call.span.is_none());
    if let Some(worst) = worst.filter(|_| priced.saving_of_waits.share_of(wall) >= 0.15) {
        let (cause, share) = (worst.cause.to_string().to_lowercase(), percent(priced.saving_of_waits.min(wall), wall));
        let at_least = at_least(&priced.findings);
        (Bound::Waits, format!("Bound by waits, which cost {at_least}{share} of the time: above all {cause}."))
    } else if unknown > on_gpu.max(on_host) || (lacks_host && on_host > on_gpu) {
        (Bound::Unknown, format!("Bound by what the trace lacks: GPU work is only {gpu_share} of the critical path."))
    } else if on_gpu + latency >= on_host && latency > wall / 5 {
        (
            Bound::Gpu,
            format!("GPU-bound, by many small operations: the gaps between them are {}.", percent(latency, wall)),
        )
    } else if on_gpu >= on_host {
        let most = if path.copying > on_gpu / 2 { ", mostly copies".to_owned() } else { led_by(&path.on_gpu, on_gpu) };
        (Bound::Gpu, format!("GPU-bound: its work is {gpu_share} of the critical path{most}."))
    } else {
        let most = led_by(&path.on_host, on_host);
        (Bound::Host, format!("Host-bound: the host is {host_share} of the critical path{most}."))
    }
}

/// Where most of the unexplained time lies, as a clause; empty if it is scattered.
fn guess_at_unknown(lifted: &Lifted, unknown: Nanos) -> &'static str {
    let holds_most = |of: &dyn Fn(&Part) -> Nanos| lifted.parts.iter().map(of).sum::<Nanos>() > unknown / 2;
    let is_hole = |work: &Operation| {
        let traits = &lifted.traits[work.label.index()];
        traits.is_unrecorded && !traits.is_whole_graph
    };
    let in_graphs = |part: &Part| {
        part.operations
            .iter()
            .filter(|work| part.call(work.call).action == Action::GraphLaunch)
            .map(|work| work.unexplained() + if is_hole(work) { work.time.duration() } else { Nanos::ZERO })
            .sum()
    };
    if holds_most(&in_graphs) {
        ", likely kernels of CUDA graphs that weren't traced"
    } else if holds_most(&|part| part.operations[0].unexplained()) {
        ", likely work launched before tracing began"
    } else {
        ""
    }
}

pub fn caveats(trace: &Trace, lifted: &Lifted, path: &CriticalPath, replayed: Nanos) -> Vec<String> {
    let (wall, parts) = (lifted.wall(), &lifted.parts);
    let count = |of: &dyn Fn(&Part) -> usize| parts.iter().map(of).sum::<usize>();
    let mut caveats = Vec::new();
    let mut note = |applies: bool, text: String| caveats.extend(applies.then_some(text));

    let is_off = (replayed - wall).share_of(lifted.steady_wall()).abs() > 0.02;
    note(is_off, format!("A replay with nothing changed takes {replayed}, not {wall}, so savings are rough."));
    let unknown = path.time_of(Cause::Unknown);
    note(
        unknown > wall / 50,
        format!(
            "Nothing recorded accounts for {unknown} of the critical path{}. Replays keep that time as it is.",
            guess_at_unknown(lifted, unknown)
        ),
    );
    let skew = parts.iter().map(|part| part.skew).max().unwrap_or_default();
    note(
        skew > Nanos::micros(1),
        format!("The GPU's clock is behind the host's: work starts before its launch. It was moved {skew} later."),
    );
    let early = count(&|part| {
        let started_early = |work: &&Operation| work.time.start + Nanos::micros(50) < part.call(work.call).time.start;
        part.operations.iter().filter(started_early).count()
    });
    note(
        early > 0,
        format!("GPU operations that start well before their own launch: {early}. The records contradict each other."),
    );
    let unlaunched = count(&|part| {
        part.calls.iter().filter(|call| call.span.is_none() && !lifted.traits[call.label.index()].is_unrecorded).count()
    });
    note(
        unlaunched > 0,
        format!("GPU operations with no recorded launch: {unlaunched}. Each is taken as launched just in time."),
    );
    let untraced =
        count(&|part| part.calls.iter().filter(|call| call.is_launch() && call.operations.is_empty()).count());
    let has_graphs = parts
        .iter()
        .flat_map(|part| &part.calls)
        .any(|call| call.action == Action::GraphLaunch && call.operations.is_empty());
    let graphs = if has_graphs { " In Nsight Systems, --cuda-graph-trace=node records a graph's kernels." } else { "" };
    note(
        untraced > 0,
        format!("Launches with no recorded GPU work: {untraced}. The GPU may be busier than it looks.{graphs}"),
    );
    note(
lifted.traits.iter().any(|work| work.is_whole_graph),
"CUDA graphs were traced whole, so gaps inside them count as GPU work. In Nsight Systems, --cuda-graph-trace=node records their kernels.".to_owned(),
);
    let guessed = count(&|part| {
        let waits = part.operations.iter().filter(|work| matches!(work.wait, Wait::Rule(_, _, Evidence::Likely)));
        waits.count() + part.calls.iter().filter(|call| call.follows.is_some()).count()
    });
    note(
        guessed > 0,
        "The trace doesn't say how its streams are ordered, so that is inferred from timings.".to_owned(),
    );
    let is_bound =
        trace.labels.iter().any(|(_, label)| label.certainty == Certainty::Bound && label.kind == Kind::Kernel);
    note(is_bound, "Some kernels are timed between events, so their time may include waiting.".to_owned());
    let has_rivals = |part: &Part| {
        !part.knows_threads
            && part.operations.iter().any(|work| part.call(work.call).chain != part.call(part.operations[0].call).chain)
    };
    note(
        parts.iter().any(has_rivals),
        "Threads that run at the same time are replayed as if none waited for another.".to_owned(),
    );
    let communicates = lifted.traits.iter().any(|work| work.is_communication);
    note(communicates, "Communication includes waiting for other ranks, and replays keep its duration.".to_owned());
    caveats
}
