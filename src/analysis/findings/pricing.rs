//! Gathers each cause's instances into findings, and prices each finding's fix by a replay.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::finding::Tally;
use super::{Case, Cause, Family, Finding, Library};
use crate::analysis::explain::{CriticalPath, HostCode};
use crate::execution::tolerances::{BOUND_BY_WAITS, REPLAY_ERROR};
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
        fixes.into_iter().filter_map(|Self(cause, one_off)| cause.diagnosis().rewrite(case, one_off)).collect()
    }
}

/// With no savings yet. `path` is that of the steady stretch.
pub fn find(case: Case, host_code: &HostCode, path: &CriticalPath) -> Vec<Finding> {
    let library = Library::of(case.trace);
    let of_cause = |cause: Cause| {
        let diagnosis = cause.diagnosis();
        let mut tallies = [false, true].map(|one_off| Tally::new(case, host_code, cause, one_off));
        let mut add = |instance| tallies[usize::from(diagnosis.is_one_off(&case, &instance))].add(instance);
        diagnosis.instances(&case, cause, &mut add);
        diagnosis.instances_on_path(&case, path, &mut add);
        let findings =
            tallies.into_iter().filter_map(|tally| tally.finish(library)).chain(diagnosis.of_path(&case, path));
        let mut findings: Vec<_> = findings.filter(|finding| diagnosis.matters(&case, finding, path)).collect();
        findings.iter_mut().for_each(|finding| diagnosis.describe(&case, finding));
        findings
    };
    Cause::all().collect::<Vec<_>>().into_par_iter().flat_map_iter(of_cause).collect()
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Priced {
    pub saving_of_all: Option<Nanos>,
    /// Of the fixes that take away waits in the steady stretch. Zero if it is too small to bound the run.
    pub saving_of_waits: Nanos,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Trial {
    Fixes(Vec<Fix>),
    /// The finding at this position, at its most hopeful.
    AtBest(usize),
}

/// The wall time of each replay that the findings' savings need.
pub struct Trials(BTreeMap<Trial, Nanos>);

/// Every fix, and those that take away waits in the steady stretch.
fn combinations(findings: &[Finding]) -> [Vec<Fix>; 2] {
    let all: Vec<Fix> = findings.iter().filter_map(Fix::of).collect();
    let waits = all.iter().copied().filter(|Fix(cause, one_off)| cause.family() == Family::Wait && !one_off).collect();
    [all, waits]
}

/// Each replay starts only while `is_wanted` says so.
pub fn try_fixes(case: Case, findings: &[Finding], is_wanted: impl Fn() -> bool + Sync) -> Trials {
    let alone = findings.iter().filter_map(Fix::of).map(|fix| vec![fix]);
    let [all, waits] = combinations(findings);
    let sets = alone.chain([all.clone()]).filter(|fixes| !fixes.is_empty());
    let mut trials: Vec<_> = sets.map(Trial::Fixes).chain((0..findings.len()).map(Trial::AtBest)).collect();
    trials.sort();
    trials.dedup();
    let wall_of = |trial: Trial| {
        let rewrites = match &trial {
            _ if !is_wanted() => return None,
            Trial::Fixes(fixes) => Fix::rewrites(case, fixes),
            Trial::AtBest(index) => vec![findings[*index].cause.diagnosis().best_rewrite(case, &findings[*index])?],
        };
        let fixed = case.replay(&rewrites.iter().map(|rewrite| &**rewrite).collect::<Vec<_>>()).wall;
        Some((trial, fixed))
    };
    let mut walls: BTreeMap<_, _> = trials.into_par_iter().with_max_len(1).filter_map(wall_of).collect();
    // The waits' fixes together decide only the verdict, which they can't where all fixes together save too little.
    let least = case.steady_wall().as_f64() * (BOUND_BY_WAITS - 2.0 * REPLAY_ERROR);
    let may_bound = walls.get(&Trial::Fixes(all)).is_some_and(|&wall| (case.wall() - wall).as_f64() >= least);
    if may_bound && !waits.is_empty() && !walls.contains_key(&Trial::Fixes(waits.clone())) {
        walls.extend(wall_of(Trial::Fixes(waits)));
    }
    Trials(walls)
}

/// Fills in the savings, which are measured from `replayed`, the wall time of a replay with nothing changed.
pub fn price(case: Case, findings: &mut [Finding], Trials(walls): &Trials, replayed: Nanos) -> Priced {
    let saving_in = |trial| Some((replayed - *walls.get(&trial)?).clamp(Nanos::ZERO, case.wall()));
    let (saving, [all, waits]) = (|fixes| saving_in(Trial::Fixes(fixes)), combinations(findings));
    for (index, finding) in findings.iter_mut().enumerate() {
        let own = Fix::of(finding).and_then(|fix| saving(vec![fix]));
        match own.zip(saving_in(Trial::AtBest(index))) {
            Some((least, most)) => finding.saving_limits = Some([least, most.max(least)]),
            None => finding.saving = own,
        }
    }
    Priced { saving_of_all: saving(all), saving_of_waits: saving(waits).unwrap_or_default() }
}
