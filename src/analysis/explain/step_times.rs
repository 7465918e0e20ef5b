//! How long the loop's steady steps took, and why the slow ones did.

use super::path::CriticalPath;
use crate::analysis::findings::{Case, Cause};
use crate::execution::Step;
use crate::trace::{Interval, Nanos};

/// A step is slow if it takes this many times the median, and so much longer that it isn't a thread's wake-up.
const SLOW: (f64, Nanos) = (1.5, Nanos::micros(200));
/// Only the slowest so many get a cause.
const MOST_SLOW_STEPS: usize = 1000;

/// Of the process whose steps take longest.
#[derive(Debug, Clone)]
pub struct StepTimes {
    pub count: usize,
    pub mean: Nanos,
    pub median: Nanos,
    /// An estimate of the mean with no recorder, where that one's cost is known.
    pub unrecorded: Option<Nanos>,
    pub slow_count: usize,
    /// Slowest first.
    pub slow: Vec<SlowStep>,
}

#[derive(Debug, Clone, Copy)]
pub struct SlowStep {
    pub step: Step,
    /// What has most time on the critical path, beyond what it has in the other steps.
    pub cause: Cause,
}

impl StepTimes {
    /// The step that savings are shares of.
    pub fn without_recorder(&self) -> Nanos {
        self.unrecorded.unwrap_or(self.mean)
    }
}

/// Hears the critical path from its end to its start.
pub struct StepTally {
    times: StepTimes,
    /// In order of time, each with its time by `Cause`.
    slow: Vec<(Step, Vec<Nanos>)>,
    /// How many of them the path has not yet passed.
    ahead: usize,
}

impl StepTally {
    /// `None` without steps. A scenario's loop is one that its author wrote, and is judged whole.
    pub fn new(case: Case) -> Option<Self> {
        let mean = |steps: &[Step]| steps.iter().map(|step| step.time.duration()).sum::<Nanos>() / steps.len() as i64;
        let processes =
            case.parts.chunk_by(|a, b| a.process == b.process).map(|parts| case.steps.steady_of(parts[0].process));
        let steps =
            processes.filter(|steps| !steps.is_empty() && case.trace.run.is_none()).max_by_key(|steps| mean(steps))?;
        let median = Nanos::median(steps.iter().map(|step| step.time.duration()))?;
        let least = Nanos::rounded(median.as_f64() * SLOW.0).max(median + SLOW.1);
        let mut slow: Vec<Step> = steps.iter().copied().filter(|step| step.time.duration() > least).collect();
        let times = StepTimes {
            count: steps.len(),
            mean: mean(steps),
            median,
            unrecorded: None,
            slow_count: slow.len(),
            slow: Vec::new(),
        };
        slow.sort_by_key(|step| std::cmp::Reverse(step.time.duration()));
        slow.truncate(MOST_SLOW_STEPS);
        slow.sort_by_key(|step| step.number);
        let slow: Vec<_> = slow.into_iter().map(|step| (step, vec![Nanos::ZERO; Cause::all().len()])).collect();
        Some(Self { times, ahead: slow.len(), slow })
    }

    #[inline]
    pub fn add(&mut self, time: Interval, cause: Cause) {
        while self.slow[..self.ahead].last().is_some_and(|(step, _)| step.time.start >= time.end) {
            self.ahead -= 1;
        }
        for (step, by_cause) in
            self.slow[..self.ahead].iter_mut().rev().take_while(|(step, _)| step.time.end > time.start)
        {
            by_cause[cause as usize] += step.time.intersection(time).map_or(Nanos::ZERO, Interval::duration);
        }
    }

    pub fn finish(self, steady: &CriticalPath) -> StepTimes {
        let others = (self.times.count - self.slow.len()).max(1) as i64;
        let in_slow = |cause: Cause| self.slow.iter().map(|(_, by_cause)| by_cause[cause as usize]).sum::<Nanos>();
        let usual: Vec<Nanos> = Cause::all().map(|cause| (steady.time_of(cause) - in_slow(cause)) / others).collect();
        let slow = self.slow.iter().map(|(step, by_cause)| {
            let cause = Cause::all().max_by_key(|&cause| by_cause[cause as usize] - usual[cause as usize]);
            SlowStep { step: *step, cause: cause.unwrap_or(Cause::Unknown) }
        });
        let mut slow: Vec<SlowStep> = slow.collect();
        slow.sort_by_key(|slow| std::cmp::Reverse(slow.step.time.duration()));
        StepTimes { slow, ..self.times }
    }
}
