//! The first part of a very long run, which stands for all of it in the replays of fixes.
//!
//! A replay takes about a second for ten million calls, and each finding needs up to two. A long loop is mostly the
//! same throughout, so an excerpt gives the same shares. It is used only if every finding has its due part in it.

use super::Finding;
use crate::execution::{Execution, Replay};
use crate::model::Rewrite;
use crate::trace::{Interval, Nanos};

/// An excerpt has about this many steady calls, and is at most half of them.
const CALLS: usize = 1 << 20;
/// How far a finding's share of time in the excerpt may be from the excerpt's share of the run, as a ratio.
const UNEVENNESS: f64 = 1.1;

#[derive(Debug, Clone)]
pub struct Excerpt {
    /// By part: its first call that is left out.
    ends: Vec<u32>,
    /// It has the calls that start before this.
    pub until: Nanos,
    /// Of the steady stretch.
    pub share: f64,
}

impl Excerpt {
    pub fn of(execution: &Execution) -> Option<Self> {
        Self::of_size(execution, CALLS)
    }

    fn of_size(execution: &Execution, size: usize) -> Option<Self> {
        let steady = (0..execution.parts.len()).map(|part| Some(&execution.steps.of_part(part)?.calls));
        let calls: usize = steady.map(|calls| calls.map(ExactSizeIterator::len)).sum::<Option<_>>()?;
        let whole = (0..execution.parts.len()).map(|part| execution.steady_host_time(part)).reduce(Interval::hull)?;
        let share = size as f64 / calls as f64;
        let until = whole.start + Nanos::rounded(whole.duration().as_f64() * share.min(1.0));
        let ends: Vec<u32> = execution.parts.iter().map(|part| execution.call_at(part, until)).collect();
        // Processes whose clocks differ, or that follow each other, have no common beginning.
        let has_its_part = |(part, &end): (usize, &u32)| {
            let steady = execution.steady_calls(part);
            is_even(f64::from(end.saturating_sub(steady.start)) / steady.len() as f64, share)
        };
        let is_apart = execution.collectives.meetings.is_empty();
        (share <= 0.5 && is_apart && ends.iter().enumerate().all(has_its_part)).then_some(Self { ends, until, share })
    }

    /// A finding too small to matter may lie anywhere.
    pub fn stands_for(&self, findings: &[Finding], steady: Nanos) -> bool {
        let mut priced = findings.iter().filter(|it| it.cause.has_fix() && !it.one_off && it.blocked > steady / 1000);
        priced.all(|finding| is_even(finding.in_excerpt.share_of(finding.blocked), self.share))
    }

    /// With the steady stretch scaled to its whole length.
    pub fn replay<'a>(&self, execution: &'a Execution, rewrites: Vec<Box<dyn Rewrite + 'a>>) -> Replay {
        let Replay { wall, steady, lengthening } = execution.replay_until(rewrites, &self.ends);
        let whole = Nanos::rounded(steady.as_f64() / self.share);
        Replay { wall: wall - steady + whole, steady: whole, lengthening }
    }
}

fn is_even(share: f64, due: f64) -> bool {
    (due / UNEVENNESS..=due * UNEVENNESS).contains(&share)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{self, ReadOptions};

    #[test]
    fn a_third_of_an_even_loop_takes_a_third_of_its_time() {
        let bytes = include_bytes!("../../../tests/data/programs/cupy_small_stencil.cuwhy");
        let execution = Execution::of(&format::read_bytes(bytes.to_vec(), ReadOptions::default()).unwrap(), None);
        let calls = execution.steady_calls(0).len();
        let scaled = Excerpt::of_size(&execution, calls / 3).unwrap().replay(&execution, Vec::new()).steady;
        assert!((scaled.share_of(execution.replay(Vec::new()).steady) - 1.0).abs() < 0.02, "{scaled}");
        assert!(Excerpt::of_size(&execution, calls * 2 / 3).is_none());
    }
}
