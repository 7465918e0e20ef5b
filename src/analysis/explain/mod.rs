//! Why each call blocked and each gap happened, and what a fix would save. Everything here is a typed result, read from
//! one [`Execution`]. The words are in `report`.

mod breakdown;
mod caveats;
mod host_code;
mod origin;
mod path;
mod predict;
mod story;
mod verdict;
mod walk;

use std::sync::OnceLock;

pub use self::breakdown::{Breakdown, Idle, Rank, RankName, Shares};
pub use self::caveats::{Caveat, Lacking};
use self::host_code::Stacks;
pub(super) use self::host_code::{HostCode, operators_around};
pub(super) use self::origin::Origins;
pub use self::origin::{Location, Origin, Within};
pub use self::path::{CauseShare, CriticalPath, Stretch};
pub use self::predict::UnknownKernel;
pub use self::story::{Began, BlockedCall, CallStory, IdleBefore, OperationStory, Returned, Story, Subject, Waited};
pub use self::verdict::{Bound, Verdict};
use super::findings::{self, Blame, Case, Priced};
pub use super::findings::{Cause, Circumstances, Family, Finding, Library, OperatorKind, RateSource};
use crate::execution::Execution;
use crate::execution::tolerances::REPLAY_ERROR;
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
    /// Largest saving first, then those with none.
    pub findings: Vec<Finding>,
    pub saving_of_all: Option<Nanos>,
    pub critical_path: CriticalPath,
    /// Its part in the steady stretch, where there is one.
    pub steady_path: Option<CriticalPath>,
    pub breakdown: Breakdown,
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
            let replay = execution.replay(&[]);
            let error: Nanos = replay.lengthening.iter().map(|more| Nanos(more.0.saturating_abs())).sum();
            (*verified.get_or_init(|| error.as_f64() <= execution.steady_wall().as_f64() * REPLAY_ERROR), replay)
        };
        let diagnose = || {
            let blame = Blame::of(trace, &execution);
            let (case, host_code) = (
                Case { trace, execution: &execution, blame: &blame },
                HostCode::new(trace, &execution.damage, stacks.as_ref()),
            );
            let (whole, steady) = CriticalPath::whole_and_steady(case, &host_code);
            let findings = findings::find(case, &host_code, steady.as_ref().unwrap_or(&whole));
            let trials = findings::try_fixes(case, &findings, || verified.get() != Some(&false));
            (blame, whole, steady, findings, trials)
        };
        let ((blame, critical_path, steady_path, mut findings, trials), ((is_reproduced, replay), breakdown)) =
            rayon::join(diagnose, || rayon::join(verify, || Breakdown::of(trace, &execution)));
        let case = Case { trace, execution: &execution, blame: &blame };

        let priced =
            if is_reproduced { findings::price(case, &mut findings, &trials, replay.wall) } else { Priced::default() };
        findings.sort_by_key(|finding| std::cmp::Reverse((finding.likely_saving(), finding.blocked)));
        Self {
            wall: execution.wall(),
            replayed: replay.wall,
            verdict: Verdict::of(&execution, steady_path.as_ref().unwrap_or(&critical_path), &findings, priced),
            caveats: caveats::of(case, &critical_path, (!is_reproduced).then_some(replay.wall)),
            saving_of_all: priced.saving_of_all,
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
        Case { trace, execution: &self.execution, blame: &self.blame }
    }

    pub fn bound(&self) -> Bound {
        self.verdict.bound()
    }

    /// Whether a replay with nothing changed ends when the run did. If not, nothing is predicted.
    pub fn is_reproduced(&self) -> bool {
        self.is_reproduced
    }

    /// The run without its start-up and shut-down, where those are a tenth of it or more.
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

    /// The time that a finding's saving is a share of: start-up costs of the whole run, others of its steady stretch.
    pub fn base_of(&self, finding: &Finding) -> Nanos {
        let most = finding.saving.or(finding.saving_limits.map(|[_, most]| most));
        if finding.one_off || most.is_some_and(|saving| saving > self.steady_wall()) {
            self.wall
        } else {
            self.steady_wall()
        }
    }

    /// Whether its fix is likely to save enough to recommend it.
    pub fn is_worthwhile(&self, finding: &Finding) -> bool {
        let least = (self.base_of(finding) / 100).min(self.steady_wall() / 20);
        finding.likely_saving().is_some_and(|saving| saving > Nanos::ZERO && saving >= least)
    }

    /// Whether a saving of several fixes counts on some copy getting no faster, since its rate is unknown.
    pub fn has_unknown_rate(&self) -> bool {
        self.findings.iter().any(|finding| finding.saving_limits.is_some())
    }
}
