//! What a scenario run knows beyond its spans.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Correlation, Nanos, Trace};

/// How GPU work was timed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// Built-in kernels read the device's clock; events time other work.
    #[default]
    DeviceClock,
    /// The same, with CUPTI's own times in place of the events'.
    Cupti,
    /// Every operation lies between two events.
    Events,
    Simulated,
}

impl Timing {
    /// For a person; `None` when nothing was timed.
    pub fn description(self) -> Option<&'static str> {
        match self {
            Self::DeviceClock => Some("built-in kernels read the device's clock; events time the rest"),
            Self::Cupti => Some("built-in kernels read the device's clock; CUPTI times the rest"),
            Self::Events => Some("events around every operation, so a time may include waiting"),
            Self::Simulated => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// The evidence is only a bound, or is missing.
    Undecided,
    /// An ordering fault. It fails `cuwhy check` and never a run.
    Hazard,
    /// Worth knowing, and fails nothing.
    Note,
}

/// An expectation's outcome, a hazard or a note.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub verdict: Verdict,
    pub line: u32,
    pub message: String,
}

/// What a step that reads a buffer or queries a stream or event found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadResult {
    /// Counted on a real machine: the elements that differ from the value asked for.
    Differing(u64),
    /// Simulated: work that writes the range had not ended.
    BeforeData,
    /// Simulated: all work issued so far that writes the range had ended.
    AfterData,
    Ready,
    NotReady,
}

/// The n-th executed step has correlation id n, counting from 1.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The file as it was named, or `NAME.ron` for a built-in scenario.
    pub path: String,
    pub source: String,
    pub parameters: BTreeMap<String, String>,
    pub timing: Timing,
    /// Each executed step's line in `source`, counting from 1.
    pub step_lines: Vec<u32>,
    /// The wall time of each timed pass, in the order they ran.
    pub pass_walls: Vec<Nanos>,
    /// Which of them this trace is.
    pub shown_pass: usize,
    /// The rest of them, in order. These have no `run` of their own.
    #[serde(skip)]
    pub other_passes: Vec<Trace>,
    /// The wall times of passes with no timing on the GPU. Empty when simulated.
    pub uninstrumented_walls: Vec<Nanos>,
    /// How far a GPU time may be from the host's clock.
    pub clock_uncertainty: Option<Nanos>,
    /// For a person: whose figures a run on a GPU relied on.
    pub profile: Option<String>,
    pub reads: Vec<(Correlation, ReadResult)>,
    pub checks: Vec<Check>,
    /// Why the run stopped early. The spans up to there are kept.
    pub failure: Option<String>,
}

impl Run {
    pub fn line_of(&self, step: Correlation) -> Option<u32> {
        self.step_lines.get(step.get() as usize - 1).copied()
    }

    /// How much measuring changed the wall time, median against median: 0.01 is 1% slower.
    pub fn measuring_overhead(&self) -> Option<f64> {
        Some(Nanos::median(self.pass_walls.clone())?.share_of(Nanos::median(self.uninstrumented_walls.clone())?) - 1.0)
    }
}
