//! Whether B is slower than a limit allows.
//!
//! A gate weighs the step and the whole job, since either can hide the other's slowdown. It fails when the whole
//! interval of one is past the limit, and passes only when those of all are within it and nothing else is in doubt.

use serde::Serialize;

use super::{Basis, Comparison, Mismatch};
use crate::trace::{Nanos, Source};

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

#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    pub limit: f64,
    pub ruling: Ruling,
    pub reason: Reason,
    /// More runs could decide it.
    pub wants_more_runs: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    Unlike(Mismatch),
    /// The times are simulated, which wasn't asked for.
    Simulated,
    /// All the figures if the gate passed, or else the one that failed or has too few samples.
    Figures(Vec<Weighed>),
    /// The limit lies inside this figure's interval.
    NearLimit(Weighed),
    /// A trace is damaged in a way that could shorten it.
    LostTime,
    /// B's steps are within the limit, but it has more of them.
    MoreSteps {
        steps: [f64; 2],
        ratio: f64,
    },
    /// B has this much more host time in start-up and shut-down, which no loading explains.
    HostTimeOutside(Nanos),
}

/// B's time over A's, for something that must be within the limit.
#[derive(Debug, Clone, PartialEq)]
pub struct Weighed {
    pub figure: Figure,
    pub ratio: Option<f64>,
    pub interval: Option<[f64; 2]>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Figure {
    Selected(Basis),
    Step(Basis),
    /// A step with the time until the next.
    Period(Basis),
    Job,
}

impl Gate {
    pub fn decide(self, comparison: &Comparison) -> Decision {
        let is_simulated = comparison.sides.iter().any(|side| side.source == Source::Simulated);
        let obstacle = comparison.mismatch.clone().map(Reason::Unlike);
        let obstacle = obstacle.or((is_simulated && !self.accepts_simulation).then_some(Reason::Simulated));
        let is_fit = obstacle.is_none();
        let (ruling, reason) = obstacle.map_or_else(|| self.weigh(comparison), |reason| (Ruling::Undecided, reason));
        let wants_more_runs = is_fit && !is_simulated && ruling == Ruling::Undecided;
        Decision { limit: self.limit, ruling, reason, wants_more_runs }
    }

    fn weigh(self, comparison: &Comparison) -> (Ruling, Reason) {
        let figures = figures(comparison);
        let first = |wanted| figures.iter().find(|figure| self.rule(figure) == wanted).cloned();
        match (first(Ruling::Failed), first(Ruling::Undecided), self.doubt(comparison)) {
            (Some(failed), ..) => (Ruling::Failed, Reason::Figures(vec![failed])),
            (_, Some(open), _) if open.interval.is_some() => (Ruling::Undecided, Reason::NearLimit(open)),
            (_, Some(open), _) => (Ruling::Undecided, Reason::Figures(vec![open])),
            (.., Some(doubt)) => (Ruling::Undecided, doubt),
            _ => (Ruling::Passed, Reason::Figures(figures)),
        }
    }

    fn most(self) -> f64 {
        1.0 + self.limit + f64::EPSILON
    }

    fn rule(self, figure: &Weighed) -> Ruling {
        match figure.interval {
            Some([low, _]) if self.most() < low => Ruling::Failed,
            Some([_, high]) if high <= self.most() => Ruling::Passed,
            _ => Ruling::Undecided,
        }
    }

    /// Why a job whose figures are within the limit may still be slower.
    fn doubt(self, comparison: &Comparison) -> Option<Reason> {
        let (job, whole) = (&comparison.job, &comparison.job.whole.change);
        if comparison.may_have_lost_time {
            Some(Reason::LostTime)
        } else if job.is_scaled() && job.ratio_as_recorded > self.most() {
            Some(Reason::MoreSteps { steps: job.steps.map(f64::round), ratio: job.ratio_as_recorded })
        } else {
            let at_worst = whole.ratio? + job.unexplained.share_of(whole.times[0]);
            (at_worst > self.most()).then_some(Reason::HostTimeOutside(job.unexplained))
        }
    }
}

fn figures(comparison: &Comparison) -> Vec<Weighed> {
    let Comparison { basis, job, wall, .. } = comparison;
    let selected = comparison.is_selection.then(|| (Figure::Selected(basis.clone()), wall));
    let step = if comparison.has_time_between_steps() { Figure::Period } else { Figure::Step };
    let period = job.period.as_ref().filter(|_| !job.is_loop_minor).map(|row| (step(job.basis.clone()), row));
    let whole = if job.basis == Basis::Pass { Figure::Step(Basis::Pass) } else { Figure::Job };
    let all = selected.into_iter().chain(period).chain([(whole, &job.whole)]);
    all.map(|(figure, row)| Weighed { figure, ratio: row.change.ratio, interval: row.change.interval }).collect()
}
