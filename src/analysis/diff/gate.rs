//! Whether B is slower than a limit allows.
//!
//! A gate weighs the step and the whole job, since either can hide the other's slowdown. It fails when the whole
//! interval of one is past the limit, and passes only when those of all are within it and nothing else is in doubt.

use serde::Serialize;

use super::{Basis, Change, Comparison, FEWEST_SAMPLES, times};
use crate::trace::Source;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gate {
    /// 0.05 allows B to be 5% slower.
    pub limit: f64,
    /// Simulated sides were asked for. Otherwise a job that has lost its GPU would pass for ever.
    pub accepts_simulation: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ruling {
    Passed,
    Failed,
    Undecided,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Decision {
    pub limit: f64,
    #[serde(rename = "result")]
    pub ruling: Ruling,
    /// A clause, safe to show.
    pub reason: String,
    /// More runs could decide it.
    #[serde(skip)]
    pub wants_more_runs: bool,
}

impl Gate {
    pub fn decide(self, comparison: &Comparison) -> Decision {
        let is_simulated = comparison.sides.iter().any(|side| side.source == Source::Simulated);
        let obstacle = comparison.mismatch.clone().or_else(|| {
            let clause = "these times are simulated. To gate on the simulator, pass --backend sim";
            (is_simulated && !self.accepts_simulation).then(|| clause.to_owned())
        });
        let is_fit = obstacle.is_none();
        let (ruling, reason) = obstacle.map_or_else(|| self.weigh(comparison), |clause| (Ruling::Undecided, clause));
        let wants_more_runs = is_fit && !is_simulated && ruling == Ruling::Undecided;
        Decision { limit: self.limit, ruling, reason, wants_more_runs }
    }

    fn weigh(self, comparison: &Comparison) -> (Ruling, String) {
        let rulings: Vec<_> = figures(comparison).into_iter().map(|(what, change)| self.rule(&what, change)).collect();
        let first = |wanted| rulings.iter().find(|(ruling, _)| *ruling == wanted).cloned();
        let doubt = || self.doubt(comparison).map(|clause| (Ruling::Undecided, clause));
        first(Ruling::Failed).or_else(|| first(Ruling::Undecided)).or_else(doubt).unwrap_or_else(|| {
            (Ruling::Passed, rulings.iter().map(|(_, clause)| clause.as_str()).collect::<Vec<_>>().join("; "))
        })
    }

    fn most(self) -> f64 {
        1.0 + self.limit + f64::EPSILON
    }

    fn rule(self, what: &str, change: &Change) -> (Ruling, String) {
        let Some([low, high]) = change.interval else {
            let clause = match change.ratio {
                Some(ratio) => {
                    format!(
                        "{what}, B took {} as long as A, but each side needs {FEWEST_SAMPLES} samples",
                        times(ratio)
                    )
                }
                None => format!("{what}, a side takes no time"),
            };
            return (Ruling::Undecided, clause);
        };
        let takes = match low == high {
            true => format!("{what}, B takes {} as long as A", times(low)),
            false => format!("{what}, B takes {} to {} as long as A", times(low), times(high)),
        };
        if self.most() < low {
            (Ruling::Failed, takes)
        } else if self.most() < high {
            (Ruling::Undecided, format!("{takes}, which may be either side of the limit"))
        } else {
            (Ruling::Passed, takes)
        }
    }

    /// Why a job whose figures are within the limit may still be slower.
    fn doubt(self, comparison: &Comparison) -> Option<String> {
        let (job, whole) = (&comparison.job, &comparison.job.whole.change);
        if comparison.may_have_lost_time {
            Some("part of a trace is missing, so the job may have taken longer than it shows".to_owned())
        } else if job.is_scaled() && job.ratio_as_recorded > self.most() {
            let ([a, b], ratio) = (job.steps.map(f64::round), times(job.ratio_as_recorded));
            Some(format!("B has {b} steps against {a}, and so takes {ratio} as long. Record as many on both sides"))
        } else if whole.ratio? + job.unexplained.share_of(whole.times[0]) > self.most() {
            let extra = job.unexplained;
            Some(format!("B's start-up and shut-down hold at least {extra} more host time that no loading explains"))
        } else {
            None
        }
    }
}

/// What must be within the limit, each with the words that introduce it.
fn figures(comparison: &Comparison) -> Vec<(String, &Change)> {
    let Comparison { basis, job, wall, .. } = comparison;
    let selected = comparison.is_selection.then(|| (format!("per selected {basis}"), &wall.change));
    let period = job.period.as_ref().filter(|_| !job.is_loop_minor).map(|row| {
        let until_next = if comparison.has_time_between_steps() { " with the time until the next" } else { "" };
        (format!("per {}{until_next}", job.basis), &row.change)
    });
    let whole = if job.basis == Basis::Pass { "per pass" } else { "over the whole job" };
    selected.into_iter().chain(period).chain([(whole.to_owned(), &job.whole.change)]).collect()
}
