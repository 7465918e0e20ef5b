//! The words for where something is: a place in the program, a rank, a step. All are safe to show.

use std::fmt;

use crate::analysis::explain::{KnownBy, Location, RankName, Step, Within};
use crate::trace::{Trace, printable};

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Named { name, within: None } => name.clone(),
            Self::Named { name, within: Some(within @ Within::Scenario { .. }) } => format!("{name} at {within}"),
            Self::Named { name, within: Some(within) } => format!("{name} in {within}"),
            Self::DataLoader => "the data loader".to_owned(),
            Self::CodeIn(Within::Place(place)) => place.to_string(),
            Self::AsleepIn(place) => format!("asleep in {place}"),
            Self::Under { line, place } => format!("{} › {place}", line.short_place()),
            Self::GarbageCollection => "garbage collection".to_owned(),
            Self::InterpreterLock => "waiting for the interpreter lock".to_owned(),
            Self::CodeIn(within) => format!("other code in {within}"),
            Self::OutsideCuda => "code outside CUDA".to_owned(),
        };
        f.pad(&printable(&text))
    }
}

impl fmt::Display for Within {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scenario { file, line } => write!(f, "{file}:{line}"),
            Self::Place(place) => write!(f, "{place}"),
            Self::Range(name) => write!(f, "\"{name}\""),
        }
    }
}

impl fmt::Display for RankName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::ProcessAndGpu(pid, gpu) => write!(f, "pid {pid} {gpu}"),
            Self::Gpu(gpu) => gpu.fmt(f),
        }
    }
}

pub(crate) fn step_name(trace: &Trace, step: &Step) -> String {
    let range = trace.meta.kept.as_ref().and_then(|kept| kept.range.as_deref()).unwrap_or_default();
    match step.known_by {
        KnownBy::Mark(label) => printable(trace.labels.name(trace.labels.get(label).name)).into_owned(),
        KnownBy::Selection => format!("{} {}", printable(range), step.number),
        KnownBy::Repetition => format!("step {}", step.number),
    }
}
