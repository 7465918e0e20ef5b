//! Why each call blocked and each gap happened, and what a fix would save. Everything here is a typed result, read from
//! one [`Execution`]. The words are in `report`.

mod breakdown;
mod caveats;
mod communication;
mod gpu_time;
mod host_code;
mod origin;
mod path;
mod predict;
mod step_times;
mod story;
mod verdict;
mod walk;

use std::sync::OnceLock;

pub use self::breakdown::{Breakdown, Idle, Rank, RankName, Shares};
pub use self::caveats::{Caveat, Lacking};
pub use self::communication::{CollectiveKind, Communication, RankStep, RankSteps};
pub use self::gpu_time::GpuTime;
pub(super) use self::host_code::{HostCode, Stacks, code_during, operators_around};
pub(super) use self::origin::Origins;
pub use self::origin::{Location, Origin, Within};
pub use self::path::{CauseShare, CriticalPath, Stretch};
pub use self::predict::UnknownKernel;
use self::step_times::StepTally;
pub use self::step_times::{SlowStep, StepTimes};
pub use self::story::{
    Began, BlockedCall, CallStory, IdleBefore, InCollective, OperationStory, Returned, Story, Subject, Waited,
};
pub use self::verdict::{Bound, Mostly, Verdict};
use super::findings::{self, Baseline, Blame, Case};
pub use super::findings::{
    Allocated, Asker, Cause, Circumstances, Detail, Family, Finding, Library, Made, Obstacles, RateSource, SlowChoice,
    Slowness,
};
use crate::execution::Execution;
use crate::execution::tolerances::{LEADING_SHARE, REPLAY_ERROR};
pub use crate::execution::{Evidence, KnownBy, Step};
use crate::model::Profile;
use crate::trace::{Interval, Nanos, ProcessId, Trace};

/// Its methods take the trace that it was made from.
#[derive(Debug, Clone)]
pub struct Explanation {
    /// The time that the trace covers.
    pub wall: Nanos,
    /// The wall time of a replay with nothing changed. Savings are measured from it, and only if it is close to `wall`.
    pub replayed: Nanos,
    pub verdict: Verdict,
    /// Steady ones first, by what their fixes save.
    pub findings: Vec<Finding>,
    pub saving_of_all: Option<Nanos>,
    /// As a share of the steady stretch without the recorder.
    pub share_of_all: Option<f64>,
    /// An estimate of the steady stretch's length with no recorder, where that one's cost is known.
    pub unrecorded: Option<Nanos>,
    /// `None` without steps, and for a scenario.
    pub step_times: Option<StepTimes>,
    pub gpu_time: GpuTime,
    pub critical_path: CriticalPath,
    /// Its part in the steady stretch, where there is one.
    pub steady_path: Option<CriticalPath>,
    pub breakdown: Breakdown,
    pub communication: Communication,
    pub caveats: Vec<Caveat>,
    execution: Execution,
    blame: Blame,
    stacks: Option<Stacks>,
    is_reproduced: bool,
    /// By `SpanId`, each span's row. Only questions about single spans need it.
    rows: OnceLock<Vec<u32>>,
}

impl Explanation {
    pub fn of(trace: &Trace) -> Self {
        let (execution, stacks) =
            rayon::join(|| Execution::of(trace, Profile::built_in_for(&trace.meta)), || Stacks::of(trace));
        let verified = OnceLock::new();
        let verify = || {
            let replay = execution.replay(Vec::new());
            let error: Nanos = replay.lengthening.iter().map(|more| Nanos(more.0.saturating_abs())).sum();
            (*verified.get_or_init(|| error.as_f64() <= execution.steady_wall().as_f64() * REPLAY_ERROR), replay)
        };
        let diagnose = || {
            let host_code = HostCode::new(trace, &execution.damage, stacks.as_ref());
            let blame = Blame::of(&execution, &host_code);
            let case = Case { trace, execution: &execution, blame: &blame, stacks: stacks.as_ref() };
            let mut steps = StepTally::new(case);
            let ((whole, steady), (baseline, gpu_time)) = rayon::join(
                || CriticalPath::whole_and_steady(case, &host_code, &mut steps),
                || (Baseline::of(case), GpuTime::of(case)),
            );
            let steps = steps.map(|steps| steps.finish(steady.as_ref().unwrap_or(&whole)));
            let findings = findings::find(case, &host_code, steady.as_ref().unwrap_or(&whole));
            let trials = findings::try_fixes(case, &findings, baseline, || verified.get() != Some(&false));
            (blame, whole, steady, steps, gpu_time, findings, trials)
        };
        let (
            (blame, critical_path, steady_path, steps, gpu_time, mut findings, trials),
            ((is_reproduced, replay), mut breakdown),
        ) = rayon::join(diagnose, || rayon::join(verify, || Breakdown::of(trace, &execution)));
        let case = Case { trace, execution: &execution, blame: &blame, stacks: stacks.as_ref() };

        let priced =
            if is_reproduced { findings::price(case, &mut findings, &trials, &replay) } else { trials.unpriced() };
        findings::rank(&mut findings, execution.steady_wall());
        let communication = Communication::of(trace, &execution);
        breakdown.name_slowest(&execution, &findings, &communication);
        let without_recorder = |time: Nanos| {
            priced.unrecorded.map(|steady| Nanos::rounded(time.as_f64() * steady.share_of(execution.steady_wall())))
        };
        Self {
            wall: execution.wall(),
            replayed: replay.wall,
            verdict: Verdict::of(case, steady_path.as_ref().unwrap_or(&critical_path), &findings, &priced, &breakdown),
            caveats: caveats::of(
                case,
                &critical_path,
                (!is_reproduced).then_some(replay.wall),
                trials.excerpt.filter(|_| is_reproduced),
            ),
            saving_of_all: priced.saving_of_all,
            share_of_all: priced.share_of_all,
            unrecorded: priced.unrecorded,
            step_times: steps.map(|steps| StepTimes { unrecorded: without_recorder(steps.mean), ..steps }),
            communication,
            gpu_time,
            findings,
            critical_path,
            steady_path,
            breakdown,
            execution,
            blame,
            stacks,
            is_reproduced,
            rows: OnceLock::new(),
        }
    }

    fn case<'a>(&'a self, trace: &'a Trace) -> Case<'a> {
        Case { trace, execution: &self.execution, blame: &self.blame, stacks: self.stacks.as_ref() }
    }

    pub fn bound(&self) -> Bound {
        self.verdict.bound()
    }

    /// Whether a replay with nothing changed ends when the run did. If not, nothing is predicted.
    pub fn is_reproduced(&self) -> bool {
        self.is_reproduced
    }

    /// The run without its start-up and shut-down.
    pub fn steady(&self) -> Option<Interval> {
        self.execution.steps.steady
    }

    /// The length of the steady stretch, or else the wall time.
    pub fn steady_wall(&self) -> Nanos {
        self.execution.steady_wall()
    }

    /// The stretches that `wall` is the sum of.
    pub fn covered(&self) -> &[Interval] {
        &self.execution.windows.covered
    }

    /// Process after process, each in time order.
    pub fn steps(&self) -> &[Step] {
        self.execution.steps.all()
    }

    pub fn steps_of(&self, process: ProcessId) -> &[Step] {
        self.execution.steps.of_process(process)
    }

    /// The steps that figures are given for: those that the steady stretch is made of, or most of it.
    pub fn per_step(&self) -> Option<&StepTimes> {
        let is_most = |times: &&StepTimes| (times.mean * times.count as i64).share_of(self.steady_wall()) >= 0.9;
        self.step_times.as_ref().filter(|times| times.count > 1).filter(is_most)
    }

    /// What a steady finding's share is of: a step, or else the steady stretch, without the recorder.
    pub fn unit(&self) -> Nanos {
        self.per_step().map_or(self.unrecorded.unwrap_or(self.steady_wall()), StepTimes::without_recorder)
    }

    /// Whether it costs enough to recommend its fix.
    pub fn is_worthwhile(&self, finding: &Finding) -> bool {
        match finding.cause.family() {
            _ if finding.one_off => {
                let least = (self.wall / 100).min(self.steady_wall() / 20);
                finding.likely_saving().is_some_and(|saving| saving > Nanos::ZERO && saving >= least)
            }
            Family::Wait | Family::Overhead | Family::Imbalance if self.is_reproduced => {
                finding.weight(self.steady_wall()) >= 0.01
            }
            Family::Wait | Family::Overhead | Family::Imbalance | Family::Slowdown => {
                finding.weight(self.steady_wall()) >= LEADING_SHARE
            }
            Family::Capacity | Family::Work | Family::Remainder => false,
        }
    }

    /// Whether the steady stretch has a finding of this cause, and one that would save more than `share` if that is
    /// given. A free that waited is an implicit sync, whichever finding has it.
    pub fn has(&self, cause: Cause, share: Option<f64>) -> bool {
        let is_meant = |finding: &Finding| {
            let has_waited = matches!(finding.detail, Detail::Memory { in_waits, .. } if in_waits > Nanos::ZERO);
            finding.cause == cause || (cause == Cause::ImplicitSync && has_waited)
        };
        let mut steady = self.findings.iter().filter(|finding| !finding.one_off && is_meant(finding));
        steady.any(|finding| share.is_none_or(|share| finding.weight(self.steady_wall()) > share))
    }

    /// Whether a saving of several fixes counts on some copy getting no faster, since its rate is unknown.
    pub fn has_unknown_rate(&self) -> bool {
        self.findings.iter().any(|finding| finding.saving_limits.is_some())
    }
}
