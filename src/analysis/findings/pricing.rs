//! Gathers each cause's instances into findings, prices each finding's fix by a replay, and ranks them.

use std::collections::BTreeMap;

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

/// The wall time and the steady stretch of one program, and the steady stretch of the same without the recorder.
#[derive(Debug, Clone, Copy)]
struct Outcome {
    wall: Nanos,
    steady: Nanos,
    unrecorded: Option<Nanos>,
}

/// The replays that the findings' savings need.
pub struct Trials {
    outcomes: BTreeMap<Trial, Outcome>,
    /// With no fix.
    unrecorded: Option<Nanos>,
    host_time: Nanos,
}

impl Trials {
    /// For a run that replays don't reproduce.
    pub fn unpriced(&self) -> Priced {
        Priced { host_time: self.host_time, ..Priced::default() }
    }
}

/// Every fix, and those that take away waits in the steady stretch.
fn combinations(findings: &[Finding]) -> [Vec<Fix>; 2] {
    let waits = findings.iter().filter(|finding| finding.is_wait() && !finding.one_off);
    [findings.iter().filter_map(Fix::of).collect(), waits.filter_map(Fix::of).collect()]
}

/// Each replay starts only while `is_wanted` says so.
pub fn try_fixes(case: Case, findings: &[Finding], is_wanted: impl Fn() -> bool + Sync) -> Trials {
    let recorder = Recorder::of(case);
    let alone = findings.iter().filter_map(Fix::of).map(|fix| vec![fix]);
    let [all, waits] = combinations(findings);
    let sets = alone.chain([all.clone()]).filter(|fixes| !fixes.is_empty());
    let mut trials: Vec<_> = sets.map(Trial::Fixes).chain((0..findings.len()).map(Trial::AtBest)).collect();
    trials.sort();
    trials.dedup();
    let rewrites_of = |trial: &Trial| match trial {
        _ if !is_wanted() => None,
        Trial::Fixes(fixes) => Some(Fix::rewrites(case, fixes)),
        Trial::AtBest(index) => Some(vec![findings[*index].cause.diagnosis().best_rewrite(case, &findings[*index])?]),
    };
    let unrecorded = |trial: &Trial| {
        let (recorder, mut rewrites) = (recorder.as_ref()?, rewrites_of(trial)?);
        rewrites.push(recorder.removed(case));
        Some(case.replay(rewrites).steady)
    };
    let outcome_of = |trial: Trial| {
        let is_steady = !matches!(&trial, Trial::Fixes(fixes) if fixes.iter().all(|Fix(_, one_off)| *one_off));
        let (recorded, unrecorded) =
            rayon::join(|| Some(case.replay(rewrites_of(&trial)?)), || is_steady.then(|| unrecorded(&trial)).flatten());
        recorded.map(|Replay { wall, steady, .. }| (trial, Outcome { wall, steady, unrecorded }))
    };
    let (mut outcomes, (unrecorded, host_time)): (BTreeMap<_, _>, _) = rayon::join(
        || trials.into_par_iter().with_max_len(1).filter_map(outcome_of).collect(),
        || (unrecorded(&Trial::Fixes(Vec::new())), host_time(case, recorder.as_ref())),
    );
    // The waits' fixes together decide only the verdict, which they can't where all fixes together save too little.
    let least = case.steady_wall().as_f64() * (BOUND_BY_WAITS - 2.0 * REPLAY_ERROR);
    let may_bound = outcomes.get(&Trial::Fixes(all)).is_some_and(|all| (case.wall() - all.wall).as_f64() >= least);
    if may_bound && !waits.is_empty() && !outcomes.contains_key(&Trial::Fixes(waits.clone())) {
        outcomes.extend(outcome_of(Trial::Fixes(waits)));
    }
    Trials { outcomes, unrecorded, host_time }
}

/// Fills in the savings, which are measured from a replay with nothing changed.
pub fn price(case: Case, findings: &mut [Finding], trials: &Trials, unchanged: &Replay) -> Priced {
    let length = |steady: Nanos| case.steady_wall() + steady - unchanged.steady;
    let saving_in = |trial| {
        let outcome = trials.outcomes.get(&trial)?;
        let (before, after) = trials.unrecorded.zip(outcome.unrecorded).unwrap_or((unchanged.steady, outcome.steady));
        let share = (before - after).share_of(length(before)).clamp(0.0, 1.0);
        Some(((unchanged.wall - outcome.wall).clamp(Nanos::ZERO, case.wall()), share))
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
        unrecorded: trials.unrecorded.map(|steady| length(steady.min(unchanged.steady))),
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
