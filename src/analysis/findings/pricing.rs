//! Gathers each cause's instances into findings, prices each finding's fix by a replay, and ranks them.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::episodes::Excise;
use super::finding::Tally;
use super::recorder::{Recorder, host_time};
use super::{Case, Cause, Family, Finding};
use crate::analysis::explain::{CriticalPath, HostCode};
use crate::execution::Replay;
use crate::execution::tolerances::{BOUND_BY_WAITS, LEADING_SHARE, REPLAY_ERROR};
use crate::model::Rewrite;
use crate::trace::Nanos;

/// A finding's fix: its cause, and whether that is for the one-off instances or the steady ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fix(Cause, bool);

impl Fix {
    pub fn of(finding: &Finding) -> Option<Self> {
        finding.cause.has_fix().then_some(Self(finding.cause, finding.one_off))
    }

    /// In the order of the table of causes.
    pub fn rewrites<'a>(case: Case<'a>, fixes: &[Self]) -> Vec<Box<dyn Rewrite + 'a>> {
        let mut fixes = fixes.to_vec();
        fixes.sort();
        let rewrites = fixes.into_iter().flat_map(|Self(cause, one_off)| {
            let excise = if one_off { None } else { Excise::of(case, cause) };
            excise
                .map(|it| Box::new(it) as Box<dyn Rewrite>)
                .into_iter()
                .chain(cause.diagnosis().rewrite(case, one_off))
        });
        rewrites.collect()
    }
}

/// With no savings yet. `path` is that of the steady stretch.
pub fn find(case: Case, host_code: &HostCode, path: &CriticalPath) -> Vec<Finding> {
    let of_cause = |cause: Cause| {
        let diagnosis = cause.diagnosis();
        let mut tallies = [false, true].map(|one_off| Tally::new(case, host_code, cause, one_off));
        let mut add = |instance| tallies[usize::from(diagnosis.is_one_off(&case, &instance))].add(instance);
        diagnosis.instances(&case, cause, &mut add);
        diagnosis.instances_on_path(&case, path, &mut add);
        case.episodes().of_cause(cause).for_each(|episode| tallies[0].add_episode(episode));
        diagnosis.shared_episodes(&case, &mut |episode| tallies[0].add_episode(episode));
        let findings = tallies.into_iter().filter_map(Tally::finish).chain(diagnosis.of_path(&case, path));
        let findings =
            findings.map(|it| Finding { on_path: if it.one_off { Nanos::ZERO } else { path.weight_of(cause) }, ..it });
        let mut findings: Vec<_> = findings.filter(|finding| diagnosis.matters(&case, finding)).collect();
        findings.iter_mut().for_each(|finding| diagnosis.describe(&case, finding));
        findings
    };
    Cause::all().collect::<Vec<_>>().into_par_iter().flat_map_iter(of_cause).collect()
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Priced {
    pub saving_of_all: Option<Nanos>,
    /// Of the steady stretch without the recorder, as is the next.
    pub share_of_all: Option<f64>,
    /// Of the fixes that take away waits in the steady stretch. Zero if it is too small to bound the run.
    pub share_of_waits: f64,
    /// The length of the steady stretch without the recorder, where its cost is known.
    pub unrecorded: Option<Nanos>,
    /// How long the host works in that, apart from waiting for the GPU.
    pub host_time: Nanos,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Trial {
    Fixes(Vec<Fix>),
    /// The finding at this position, at its most hopeful.
    AtBest(usize),
}

/// What needs no findings, and so can be worked out beside the critical path.
pub struct Baseline {
    recorder: Option<Recorder>,
    host_time: Nanos,
}

impl Baseline {
    pub fn of(case: Case) -> Self {
        let recorder = Recorder::of(case);
        Self { host_time: host_time(case, recorder.as_ref()), recorder }
    }
}

/// The replays that the findings' savings need.
pub struct Trials {
    recorded: BTreeMap<Trial, Replay>,
    /// The steady stretch without the recorder. One-off fixes don't change it, so these trials have none.
    unrecorded: BTreeMap<Trial, Nanos>,
    /// The share of the steady stretch that was replayed, if that isn't all of it.
    pub excerpt: Option<f64>,
    host_time: Nanos,
}

impl Trials {
    /// For a run that replays don't reproduce.
    pub fn unpriced(&self) -> Priced {
        Priced { host_time: self.host_time, ..Priced::default() }
    }
}

impl Trial {
    const UNCHANGED: Self = Self::Fixes(Vec::new());

    /// `None` if it has only one-off fixes.
    fn steady_part(&self) -> Option<Self> {
        let Self::Fixes(fixes) = self else { return Some(self.clone()) };
        let steady: Vec<Fix> = fixes.iter().copied().filter(|Fix(_, one_off)| !one_off).collect();
        (!steady.is_empty()).then_some(Self::Fixes(steady))
    }
}

/// Every fix, and those that take away waits in the steady stretch.
fn combinations(findings: &[Finding]) -> [Vec<Fix>; 2] {
    let waits = findings.iter().filter(|finding| finding.is_wait() && !finding.one_off);
    [findings.iter().filter_map(Fix::of).collect(), waits.filter_map(Fix::of).collect()]
}

/// Each replay starts only while `is_wanted` says so.
pub fn try_fixes(case: Case, findings: &[Finding], baseline: Baseline, is_wanted: impl Fn() -> bool + Sync) -> Trials {
    let excerpt = case.excerpt().filter(|excerpt| excerpt.stands_for(findings, case.steady_wall()));
    let replay = |trial: &Trial, recorder: Option<&Recorder>| {
        let mut rewrites = match trial {
            _ if !is_wanted() => return None,
            Trial::Fixes(fixes) => Fix::rewrites(case, fixes),
            Trial::AtBest(index) => vec![findings[*index].cause.diagnosis().best_rewrite(case, &findings[*index])?],
        };
        rewrites.extend(recorder.map(|recorder| recorder.removed(case)));
        Some(match excerpt {
            Some(excerpt) => excerpt.replay(case.execution, rewrites),
            None => case.replay(rewrites),
        })
    };
    let mut all = Trials {
        recorded: BTreeMap::new(),
        unrecorded: BTreeMap::new(),
        excerpt: excerpt.map(|it| it.share),
        host_time: baseline.host_time,
    };
    let try_all = |all: &mut Trials, trials: BTreeSet<Trial>| {
        let steady = trials.iter().filter_map(Trial::steady_part).chain([Trial::UNCHANGED]);
        let unrecorded: BTreeSet<Trial> =
            steady.filter(|it| baseline.recorder.is_some() && !all.unrecorded.contains_key(it)).collect();
        let recorded = trials.into_iter().filter(|trial| !all.recorded.contains_key(trial)).map(|trial| (trial, None));
        let jobs: Vec<_> =
            recorded.chain(unrecorded.into_iter().map(|trial| (trial, baseline.recorder.as_ref()))).collect();
        let done = jobs
            .into_par_iter()
            .with_max_len(1)
            .filter_map(|(trial, recorder)| Some((replay(&trial, recorder)?, trial, recorder)));
        for (replay, trial, recorder) in done.collect::<Vec<_>>() {
            match recorder {
                Some(_) => _ = all.unrecorded.insert(trial, replay.steady),
                None => _ = all.recorded.insert(trial, replay),
            }
        }
    };
    let [every, waits] = combinations(findings);
    let alone = findings.iter().filter_map(Fix::of).map(|fix| vec![fix]);
    let sets = alone.chain([every.clone()]).filter(|fixes| !fixes.is_empty()).map(Trial::Fixes);
    try_all(
        &mut all,
        sets.chain((0..findings.len()).map(Trial::AtBest)).chain(excerpt.map(|_| Trial::UNCHANGED)).collect(),
    );
    // The waits' fixes together decide only the verdict, which they can't where all fixes together save too little.
    let least = case.steady_wall().as_f64() * (BOUND_BY_WAITS - 2.0 * REPLAY_ERROR);
    let wall = all.recorded.get(&Trial::UNCHANGED).map_or(case.wall(), |unchanged| unchanged.wall);
    let may_bound = all.recorded.get(&Trial::Fixes(every)).is_some_and(|fixed| (wall - fixed.wall).as_f64() >= least);
    if may_bound && !waits.is_empty() {
        try_all(&mut all, [Trial::Fixes(waits)].into());
    }
    all
}

/// Fills in the savings, which are measured from a replay with nothing changed: the `whole` run's, or the excerpt's.
pub fn price(case: Case, findings: &mut [Finding], trials: &Trials, whole: &Replay) -> Priced {
    let unchanged = trials.recorded.get(&Trial::UNCHANGED).unwrap_or(whole);
    let unrecorded = trials.unrecorded.get(&Trial::UNCHANGED).copied();
    let length = |steady: Nanos| case.steady_wall() + steady - unchanged.steady;
    let saving_in = |trial: Trial| {
        let fixed = trials.recorded.get(&trial).filter(|_| trial != Trial::UNCHANGED)?;
        let fixed_unrecorded = trial.steady_part().and_then(|steady| trials.unrecorded.get(&steady).copied());
        let (before, after) = unrecorded.zip(fixed_unrecorded).unwrap_or((unchanged.steady, fixed.steady));
        let share = (before - after).share_of(length(before)).clamp(0.0, 1.0);
        Some(((unchanged.wall - fixed.wall).clamp(Nanos::ZERO, case.wall()), share))
    };
    let (saving, [all, waits]) = (|fixes| saving_in(Trial::Fixes(fixes)), combinations(findings));
    for (index, finding) in findings.iter_mut().enumerate() {
        let own = Fix::of(finding).and_then(|fix| saving(vec![fix]));
        match own.zip(saving_in(Trial::AtBest(index))) {
            Some((least, most)) => {
                finding.saving_limits = Some([least.0, most.0.max(least.0)]);
                finding.share_limits = Some([least.1, most.1.max(least.1)]);
            }
            None => (finding.saving, finding.share) = own.unzip(),
        }
    }
    let (saving_of_all, share_of_all) = saving(all).unzip();
    let share_of_waits = saving(waits).map_or(0.0, |(_, share)| share);
    Priced {
        saving_of_all,
        share_of_all,
        share_of_waits,
        unrecorded: unrecorded.map(|steady| length(steady.min(unchanged.steady))),
        host_time: trials.host_time,
    }
}

/// Steady findings first, each by its weight. The program's own work isn't something to fix, so it comes after any
/// finding of note.
pub fn rank(findings: &mut [Finding], steady: Nanos) {
    let of_waits =
        findings.iter().filter(|it| it.is_wait() && !it.one_off).filter_map(Finding::likely_share).fold(0.0, f64::max);
    let key = |finding: &Finding| {
        let weight = finding.weight(steady);
        let tier = match finding.cause.family() {
            Family::Work | Family::Capacity => 1,
            _ => 2 * u8::from(weight < LEADING_SHARE),
        };
        // Host time that holds up the GPU only because of a wait is better hidden than taken out.
        let weight =
            if matches!(finding.cause, Cause::HostCode | Cause::LaunchBound) { weight - of_waits } else { weight };
        let parts = if finding.one_off { 0 } else { (weight * 1e9) as i64 };
        (
            finding.one_off,
            tier * u8::from(!finding.one_off),
            std::cmp::Reverse((parts, finding.likely_saving(), finding.blocked)),
        )
    };
    findings.sort_by_key(key);
}
