//! The words for a run as a whole: what bounds it, what a fix saves of it, and what can't be vouched for.

use std::fmt;

use crate::analysis::explain::{Caveat, Explanation, Finding, Lacking, Location, Verdict};
use crate::trace::Nanos;

/// In the first line. The critical path's table has more of the name.
const LONGEST_NAME: usize = 40;

pub(super) fn percent(part: Nanos, whole: Nanos) -> String {
    crate::trace::percent(part.share_of(whole))
}

pub fn headline(explanation: &Explanation) -> String {
    let share = |time: &Nanos| percent(*time, explanation.steady_wall());
    let mostly = |location: &Option<Location>| match location.as_ref().map(Location::to_string) {
        Some(name) if name.chars().count() > LONGEST_NAME => {
            format!(", mostly {}…", name.chars().take(LONGEST_NAME).collect::<String>())
        }
        Some(name) => format!(", mostly {name}"),
        None => String::new(),
    };
    match &explanation.verdict {
        Verdict::NoGpuWork => "There is no GPU work to explain.".to_owned(),
        Verdict::Waits { above_all, saving } => {
            let (at_least, cause) = (at_least(explanation), above_all.to_string().to_lowercase());
            format!("Bound by waits, which cost {at_least}{} of the time: above all {cause}.", share(saving))
        }
        Verdict::Unrecorded { on_gpu } => {
            format!("Bound by what the trace lacks: GPU work is only {} of the critical path.", share(on_gpu))
        }
        Verdict::SmallOperations { gaps } => {
            format!("GPU-bound, by many small operations: the gaps between them are {}.", share(gaps))
        }
        Verdict::Copies { on_gpu } => {
            format!("GPU-bound: its work is {} of the critical path, mostly copies.", share(on_gpu))
        }
        Verdict::Gpu { on_gpu, mostly: top } => {
            format!("GPU-bound: its work is {} of the critical path{}.", share(on_gpu), mostly(top))
        }
        Verdict::Host { on_host, mostly: top } => {
            format!("Host-bound: the host is {} of the critical path{}.", share(on_host), mostly(top))
        }
    }
}

/// The words before a saving of several fixes.
pub fn at_least(explanation: &Explanation) -> &'static str {
    if explanation.has_unknown_rate() { "at least " } else { "" }
}

/// The saving as a time and as a share, such as "2.00 ms" and "50%". An unknown one is given by its limits.
pub fn saving_in_words(explanation: &Explanation, finding: &Finding) -> Option<(String, String)> {
    let base = explanation.base_of(finding);
    let share = |saving| percent(saving, base);
    let (time, share) = match finding.saving_limits {
        Some([Nanos::ZERO, most]) => (format!("up to {most}"), share(most)),
        Some([least, most]) => (format!("{least} to {most}"), format!("{} to {}", share(least), share(most))),
        None => (finding.saving?.to_string(), share(finding.saving?)),
    };
    Some((time, if base == explanation.steady_wall() { share } else { format!("{share} of the whole run") }))
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BY_NODE: &str = "In Nsight Systems, --cuda-graph-trace=node records";
        match *self {
            Self::NotReproduced { replayed, wall } => {
                write!(f, "A replay with nothing changed takes {replayed}, not {wall}, so no saving is predicted.")
            }
            Self::Unexplained { time, likely } => {
                let likely = match likely {
                    Some(Lacking::KernelsOfGraphs) => ", likely kernels of CUDA graphs that weren't traced",
                    Some(Lacking::EarlierWork) => ", likely work launched before tracing began",
                    None => "",
                };
                write!(
                    f,
                    "Nothing recorded accounts for {time} of the critical path{likely}. Replays keep that time as it is."
                )
            }
            Self::ClockShifted(by) if by > Nanos::ZERO => {
                write!(
                    f,
                    "The GPU's clock is behind the host's: work starts before its launch. It was moved up to {by} later."
                )
            }
            Self::ClockShifted(by) => write!(
                f,
                "The GPU's clock is ahead of the host's: syncs return before their work ends. It was moved up to {} earlier.",
                Nanos::ZERO - by
            ),
            Self::BadRecords { ids, durations, starts } => {
                let kinds = [(ids, "correlation id"), (durations, "duration"), (starts, "start")];
                let kinds: Vec<_> = kinds
                    .iter()
                    .filter(|(count, _)| *count > 0)
                    .map(|(count, what)| format!("{count} with a wrong {what}"))
                    .collect();
                write!(
                    f,
                    "Records that contradict the ones around them were corrected from those: {}.",
                    kinds.join(", ")
                )
            }
            Self::Uncovered(time) => write!(
                f,
                "Nothing was recorded for {time}, between files or while the profiler was off. That time is left out."
            ),
            Self::NoHostRows => write!(f, "The trace has no host rows, so why the GPU was idle is unknown."),
            Self::UnrecordedLaunches(count) => {
                write!(f, "GPU operations with no recorded launch: {count}. Each is taken as launched just in time.")
            }
            Self::UnrecordedWork { launches, has_graphs } => {
                write!(f, "Launches with no recorded GPU work: {launches}. The GPU may be busier than it looks.")?;
                if has_graphs { write!(f, " {BY_NODE} a graph's kernels.") } else { Ok(()) }
            }
            Self::GraphsTracedWhole => {
                write!(
                    f,
                    "CUDA graphs were traced whole, so gaps inside them count as GPU work. {BY_NODE} their kernels."
                )
            }
            Self::InferredOrder => {
                write!(f, "The trace doesn't say how its streams are ordered, so that is inferred from timings.")
            }
            Self::UnknownDeviceSize => {
                write!(
                    f,
                    "The trace doesn't give the GPU's size, so replays run large kernels side by side only where they did."
                )
            }
            Self::UnknownSharedMemory => write!(
                f,
                "The trace doesn't give the GPU's shared memory, so replays take it to be the least that any GPU has."
            ),
            Self::KernelsAreBounds => {
                write!(f, "Some kernels are timed between events, so their time may include waiting.")
            }
            Self::IndependentThreads => {
                write!(f, "Threads that run at the same time are replayed as if none waited for another.")
            }
            Self::Communication => {
                write!(f, "Communication includes waiting for other ranks, and replays keep its duration.")
            }
        }
    }
}
