//! The words for a run as a whole: what bounds it, what a fix saves of it, and what can't be vouched for.

use std::fmt;

use super::ranks::who_and_why;
use crate::analysis::explain::{Cause, Caveat, Explanation, Finding, Lacking, Mostly, Verdict};
use crate::report::{counted, cut};
use crate::trace::{Interval, Nanos};

/// In the first line. The critical path's table has more of the name.
const LONGEST_NAME: usize = 40;

pub(super) fn percent(part: Nanos, whole: Nanos) -> String {
    crate::trace::percent(part.share_of(whole))
}

pub fn headline(explanation: &Explanation) -> String {
    let share = |share: &f64| crate::trace::percent(*share);
    let lower = |cause: &Cause| cause.in_a_sentence();
    let mostly = |mostly: &Option<Mostly>| match mostly {
        Some(Mostly::Cause(cause)) => format!(", above all for {}", lower(cause)),
        Some(Mostly::In(location)) => format!(", mostly {}", cut(&location.to_string(), LONGEST_NAME)),
        None => String::new(),
    };
    let whole = if explanation.per_step().is_some() { "a step" } else { "the time" };
    match &explanation.verdict {
        Verdict::NoGpuWork => "There is no GPU work to explain.".to_owned(),
        Verdict::Waits { above_all, saving } => {
            format!(
                "Bound by waits, which cost {}{} of {whole}: above all {}.",
                at_least(explanation),
                share(saving),
                lower(above_all)
            )
        }
        Verdict::Straggler { slowest, reason, saving } => {
            format!("Ranks wait {} of {whole} for {}.", share(saving), who_and_why(explanation, *slowest, *reason))
        }
        Verdict::Unrecorded { on_gpu } => {
            format!("Bound by what the trace lacks: GPU work is only {} of the critical path.", share(on_gpu))
        }
        Verdict::Slowed { by, on_path } => format!("Slowed by {}, for {} of {whole}.", lower(by), share(on_path)),
        Verdict::SmallOperations { gaps } => {
            format!("GPU-bound, by many small operations: the gaps between them are {}.", share(gaps))
        }
        Verdict::Copies { on_gpu } => {
            format!("GPU-bound: its work is {} of the critical path, mostly copies.", share(on_gpu))
        }
        Verdict::Gpu { on_gpu, mostly: Some(Mostly::Cause(cause)) } => {
            format!("GPU-bound: its work is {} of the critical path, with {}.", share(on_gpu), lower(cause))
        }
        Verdict::Gpu { on_gpu, mostly: top } => {
            format!("GPU-bound: its work is {} of the critical path{}.", share(on_gpu), mostly(top))
        }
        Verdict::Host { gpu_idle, mostly: top } => {
            format!("Host-bound: the GPU is idle for {} of {whole}{}.", share(gpu_idle), mostly(top))
        }
        Verdict::Balanced { host_busy, gpu_busy } => {
            format!(
                "Balanced: the host works for {} of {whole}, and the GPU for {}.",
                share(host_busy),
                share(gpu_busy)
            )
        }
    }
}

/// What the shares and savings are of, where that isn't simply the whole trace.
pub fn basis(explanation: &Explanation) -> Option<String> {
    let length = |recorded: Nanos, unrecorded: Option<Nanos>| match unrecorded {
        Some(unrecorded) if (recorded - unrecorded).share_of(recorded) >= 0.01 => {
            format!("about {unrecorded} without the recorder, which made it {recorded}")
        }
        _ => recorded.to_string(),
    };
    if let Some(times) = explanation.per_step() {
        let steps = counted(times.count as u64, "steady step");
        return Some(format!("A step takes {} (mean of {steps}).", length(times.mean, times.unrecorded)));
    }
    let steady = explanation.steady().map(Interval::duration);
    let what = if steady.is_some() { "Without start-up and shut-down, the run" } else { "The run" };
    let is_news = steady.is_some() || explanation.unit().share_of(explanation.wall) < 0.99;
    is_news.then(|| format!("{what} takes {}.", length(explanation.steady_wall(), explanation.unrecorded)))
}

/// The words before a saving of several fixes.
pub fn at_least(explanation: &Explanation) -> &'static str {
    if explanation.has_unknown_rate() { "at least " } else { "" }
}

/// A share of the steady stretch as a time, such as "2.00 ms a step".
pub(super) fn time_of_share(explanation: &Explanation, share: f64) -> String {
    let each = if explanation.per_step().is_some() { " a step" } else { "" };
    format!("{}{each}", Nanos::rounded(explanation.unit().as_f64() * share))
}

/// The saving as a time and as a share, such as "2.00 ms" and "50%". An unknown one is given by its limits.
pub fn saving_in_words(explanation: &Explanation, finding: &Finding) -> Option<(String, String)> {
    let in_words = |saving: Nanos, share: f64| match finding.one_off {
        true => (saving.to_string(), percent(saving, explanation.wall)),
        false => (time_of_share(explanation, share), crate::trace::percent(share)),
    };
    let (time, share) = match finding.saving_limits.zip(finding.share_limits) {
        Some((savings, shares)) => match [0, 1].map(|side| in_words(savings[side], shares[side])) {
            [_, most] if savings[0] == Nanos::ZERO => (format!("up to {}", most.0), most.1),
            [least, most] => (format!("{} to {}", least.0, most.0), format!("{} to {}", least.1, most.1)),
        },
        None => in_words(finding.saving?, finding.share?),
    };
    let is_of_run = finding.one_off && explanation.steady().is_some();
    Some((time, if is_of_run { format!("{share} of the whole run") } else { share }))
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
            Self::Excerpt(hundredths) => {
                write!(f, "The run is long and even, so savings come from replays of its first {hundredths}%.")
            }
            Self::OtherProcesses(count) => {
                write!(f, "{count} processes had the GPU open. While another has work, they take turns on it.")
            }
            Self::Communication(count) => write!(
                f,
                "Communication kernels not matched with other ranks': {count}. They include waiting, and replays keep their duration."
            ),
            Self::MissingRanks => {
                write!(f, "Some of the job's ranks are missing, so none is named as the slowest. Give all their files.")
            }
        }
    }
}
