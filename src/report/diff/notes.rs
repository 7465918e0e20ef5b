//! The words for a comparison's notes and for a gate's reasons.

use std::fmt;

use super::{LETTERS, times};
use crate::analysis::diff::{Basis, FEWEST_SAMPLES, Figure, Mismatch, Note, Reason, Weighed};
use crate::trace::{Nanos, printable};

/// A clause that completes "No gate can decide: ". Safe to show.
impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulation => f.write_str("simulated times are compared with real ones"),
            Self::Gpus(sides) => {
                let [one, other] = sides.each_ref().map(|names| printable(&names.join(" and ")).into_owned());
                write!(f, "the GPUs differ, {one} against {other}")
            }
            Self::StoppedEarly => f.write_str("a run stopped early"),
            Self::Empty => f.write_str("a trace is empty"),
            Self::GpuWork => f.write_str("one trace has GPU work on record and another has none"),
            Self::Processes([one, other]) => {
                write!(f, "the processes with GPU work differ in number, {one} against {other}")
            }
            Self::Rank(rank) => write!(f, "rank {rank} is in one run and not in another"),
            Self::Ranges => f.write_str("the traces were not cut down to the same ranges"),
            Self::PartMissing => f.write_str("part of a trace is missing, so its length says little"),
            Self::Window => f.write_str("the window of --from and --to sets both wall times"),
        }
    }
}

/// Whole sentences. Safe to show.
impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&sentences(self)))
    }
}

fn sentences(note: &Note) -> String {
    match note {
        Note::Unlike(mismatch) => format!("Not like for like: {mismatch}."),
        Note::FewSamples(basis) => {
            let how = match basis {
                Basis::Pass => "raise --repeat",
                Basis::Whole => "name a range that repeats with --range",
                _ => "record more steps",
            };
            format!("For {FEWEST_SAMPLES} samples a side, {how}, or give several files with --vs.")
        }
        Note::OneRunEach => {
            "With one run a side, the noise between runs is assumed. Several files with --vs measure it.".into()
        }
        &Note::LeftOut { by_window, times: [a, b] } => {
            let option = if by_window { "The window" } else { "--range" };
            let ratio = if a.min(b) > Nanos::ZERO { format!(" ({})", times(b.share_of(a))) } else { String::new() };
            format!("{option} leaves out {b} of B's run against {a} of A's{ratio}. The whole job includes that time.")
        }
        Note::PartOfRun => {
            "A trace holds only part of its run. What came before and after that part is unknown.".into()
        }
        Note::Scaled { steps: [a, b] } => {
            format!("A has {a} steps and B has {b}. The whole job is B's time with as many as A.")
        }
        Note::StepsFromLoop => "Steps were found from the order of GPU work.".into(),
        Note::StepsFromRanges(name) => format!("The ranges named \"{name}\" were taken for steps."),
        Note::SlowestProcess => {
            "Wall times are those of the slowest process. The other rows are means over the processes.".into()
        }
        Note::Tools([one, other]) => {
            format!("Different tools took the timings, at different costs: {one} and {other}.")
        }
        Note::Drivers([one, other]) => format!("The drivers differ: CUDA {one} and {other}."),
        Note::Timings => "The runs differ in --timing, which has a cost of its own.".into(),
        Note::UnknownGpu { side } => format!("{} doesn't say which GPU it ran on.", LETTERS[*side]),
        Note::Warning { side, line: None, message } => format!("{}: {message}", LETTERS[*side]),
        Note::Warning { side, line: Some(line), message } => format!("{}, line {line}: {message}", LETTERS[*side]),
    }
}

/// A clause. Safe to show.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlike(mismatch) => mismatch.fmt(f),
            Self::Simulated => f.write_str("these times are simulated. To gate on the simulator, pass --backend sim"),
            Self::Figures(all) => f.write_str(&all.iter().map(Weighed::to_string).collect::<Vec<_>>().join("; ")),
            Self::NearLimit(weighed) => write!(f, "{weighed}, which may be either side of the limit"),
            Self::LostTime => f.write_str("part of a trace is missing, so the job may have taken longer than it shows"),
            &Self::MoreSteps { steps: [a, b], ratio } => {
                write!(
                    f,
                    "B has {b} steps against {a}, and so takes {} as long. Record as many on both sides",
                    times(ratio)
                )
            }
            Self::HostTimeOutside(extra) => {
                write!(f, "B's start-up and shut-down hold at least {extra} more host time that no loading explains")
            }
        }
    }
}

impl fmt::Display for Weighed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.figure {
            Figure::Selected(basis) => write!(f, "per selected {basis}, "),
            Figure::Step(basis) => write!(f, "per {basis}, "),
            Figure::Period(basis) => write!(f, "per {basis} with the time until the next, "),
            Figure::Job => write!(f, "over the whole job, "),
        }?;
        match (self.interval, self.ratio) {
            (Some([low, high]), _) if low == high => write!(f, "B takes {} as long as A", times(low)),
            (Some([low, high]), _) => write!(f, "B takes {} to {} as long as A", times(low), times(high)),
            (None, Some(ratio)) => {
                write!(f, "B took {} as long as A, but each side needs {FEWEST_SAMPLES} samples", times(ratio))
            }
            (None, None) => write!(f, "a side takes no time"),
        }
    }
}
