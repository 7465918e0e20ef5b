//! The job from end to end: its steps, and all the time that the samples leave out.
//!
//! It is always measured on the whole traces, whatever `--range`, `--from` and `--to` kept for the tables. Processes
//! are never averaged: those that run together take as long as the slowest of them.

use std::collections::BTreeMap;
use std::ops::Add;

use rayon::prelude::*;

use super::row::{Row, Stretch, Subject};
use super::start_up::{Evidence, Outside};
use super::statistics::{Change, Verdict, mean_time};
use super::windows::{Basis, Cut, Pass, Steps, gpu_extent};
use super::{distinct, on_both_sides};
use crate::trace::{Interval, Kind, Nanos, ProcessId};

/// Work outside the loop is timed once in a run, so its noise is unknown. This much more of it proves nothing.
const ONE_OFF_NOISE: f64 = 0.15;
/// Host time beside set-up goes at the pace of disks and imports. Growth up to this factor is ordinary.
const ORDINARY_GROWTH: f64 = 1.3;

#[derive(Debug, Clone)]
pub struct Job {
    /// What its steps are. It differs from the comparison's where a selection cut the traces.
    pub basis: Basis,
    /// All but start-up and shut-down. Where steps are marked, B is scaled to as many as A has.
    pub whole: Row,
    /// A step and the time until the next one. `None` without steps.
    pub period: Option<Row>,
    /// Where a run's time goes, as recorded. A stretch that neither side has is left out.
    pub stretches: Vec<Row>,
    /// A run's steps, with its warm-up, on average.
    pub steps: [f64; 2],
    /// B over A with the steps that each has.
    pub(super) ratio_as_recorded: f64,
    /// B's host time beside set-up and tear-down, beyond ordinary growth from A's.
    pub(super) unexplained: Nanos,
    /// A loop that nothing marks, and that is a sliver of the job. Its steps don't speak for the job.
    pub(super) is_loop_minor: bool,
    /// The kernel whose time outside the loop grew most.
    pub outside_kernel: Option<(Subject, [Nanos; 2])>,
}

/// One run's time, or one process's.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Timed {
    before: Outside,
    in_steps: Nanos,
    between_steps: Nanos,
    after: Outside,
    /// Each steady step with the time since the one before, or a scenario's passes.
    periods: Vec<Nanos>,
    steps: usize,
    outside_kernels: BTreeMap<String, Nanos>,
}

impl Timed {
    /// Each side's distinct runs.
    pub(super) fn of_sides(sides: &[Vec<Vec<&Pass>>; 2], cut: &Cut) -> [Vec<Self>; 2] {
        on_both_sides(|side| distinct(sides[side].par_iter().map(|passes| Self::of_run(passes, cut)).collect()))
    }

    fn of_run(passes: &[&Pass], cut: &Cut) -> Self {
        if cut.basis == Basis::Pass {
            let periods = Pass::walls(passes);
            return Self { in_steps: mean_time(periods.iter().copied()), periods, ..Self::default() };
        }
        let (trace, steps) = (passes[0].trace, passes[0].steps(&cut.basis));
        let evidence = Evidence::new(trace);
        let processes = (0..trace.meta.processes.len() as u32).map(ProcessId).filter_map(|process| {
            let steps = steps.iter().find(|steps| steps.process == process);
            let active = steps.map(Steps::extent).into_iter().chain(gpu_extent(trace, process));
            let active = active.reduce(Interval::hull)?;
            let timed = Self::of_process(passes[0], &evidence, process, steps.ok_or(active), cut);
            // The ranks of a job run together, though their clocks may be seconds apart.
            let together = Interval::new(Nanos(i64::MIN), Nanos::MAX);
            Some((if trace.meta.process(process).rank.is_some() { together } else { active }, timed))
        });
        let mut processes: Vec<(Interval, Self)> = processes.collect();
        processes.sort_by_key(|(active, _)| active.start);
        processes.dedup_by(|(later, other), (stage, timed)| {
            let overlaps = later.start < stage.end;
            if overlaps {
                *stage = stage.hull(*later);
                timed.run_beside(std::mem::take(other));
            }
            overlaps
        });
        let stages = processes.into_iter().map(|(_, timed)| timed).reduce(Self::followed_by);
        stages.unwrap_or_else(|| Self { in_steps: trace.wall(), ..Self::default() })
    }

    /// A process without steps is one stretch, from its first GPU work to its last.
    fn of_process(
        pass: &Pass,
        evidence: &Evidence,
        process: ProcessId,
        steps: Result<&Steps, Interval>,
        cut: &Cut,
    ) -> Self {
        let (all, steady) = match steps {
            Ok(steps) => (steps.extent(), Vec::from_iter(cut.steady(&steps.windows).iter().map(|window| window.time))),
            Err(active) => (active, Vec::new()),
        };
        let inside = Interval::new(steady.first().map_or(all.start, |first| first.start), all.end);
        let extent = evidence.extent(process).map_or(all, |extent| extent.hull(all));
        let (before, after) = (Interval::new(extent.start, inside.start), Interval::new(inside.end, extent.end));

        let gaps: Vec<Nanos> = steady.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
        let between_steps = gaps.iter().copied().sum();
        // No gap comes before the first step. Without one it would seem quicker, the more so in a shorter run.
        let gaps = [mean_time(gaps.iter().copied())].into_iter().chain(gaps.iter().copied());
        let mut kernels = BTreeMap::new();
        for (name, time) in evidence.kernels(process, before).chain(evidence.kernels(process, after)) {
            *kernels.entry(name).or_default() += time;
        }
        let names = &pass.trace.labels;
        Self {
            before: evidence.before(process, before, all.start, &steady),
            in_steps: inside.duration() - between_steps,
            between_steps,
            after: evidence.after(process, after),
            periods: steady.iter().zip(gaps).map(|(step, gap)| step.duration() + gap).collect(),
            steps: steps.map_or(0, |steps| steps.windows.len()),
            outside_kernels: kernels.into_iter().map(|(name, time)| (names.name(name).to_owned(), time)).collect(),
        }
    }

    /// Processes that work together wait for each other, so each stretch takes as long as its slowest process.
    fn run_beside(&mut self, other: Self) {
        if other.in_steps + other.between_steps > self.in_steps + self.between_steps {
            (self.in_steps, self.between_steps) = (other.in_steps, other.between_steps);
        }
        self.take_in(other, Nanos::max);
    }

    fn followed_by(mut self, next: Self) -> Self {
        self.in_steps += next.in_steps;
        self.between_steps += next.between_steps;
        self.take_in(next, Nanos::add);
        self
    }

    /// Combines the time outside the loop, and keeps the slower steps.
    fn take_in(&mut self, other: Self, combine: fn(Nanos, Nanos) -> Nanos) {
        self.before = self.before.combined(other.before, combine);
        self.after = self.after.combined(other.after, combine);
        for (name, time) in other.outside_kernels {
            let own = self.outside_kernels.entry(name).or_default();
            *own = combine(*own, time);
        }
        self.steps = self.steps.max(other.steps);
        if mean_time(other.periods.iter().copied()) > mean_time(self.periods.iter().copied()) {
            self.periods = other.periods;
        }
    }

    fn total(&self) -> Nanos {
        self.before.work + self.in_steps + self.between_steps + self.after.work
    }

    fn time_in(&self, stretch: Stretch) -> Nanos {
        match stretch {
            Stretch::StartUp => self.before.set_up + self.before.beside_set_up,
            Stretch::Before => self.before.work,
            Stretch::InSteps => self.in_steps,
            Stretch::BetweenSteps => self.between_steps,
            Stretch::After => self.after.work,
            Stretch::ShutDown => self.after.beside_set_up,
        }
    }

    /// For each step, how long the job would take with `steps` steps if all the steady ones were like it. Their mean
    /// is the job's time, and they vary as much as the steps' noise makes it vary.
    fn estimates(&self, basis: &Basis, steps: f64) -> Vec<Nanos> {
        match (basis, &self.periods[..]) {
            (Basis::Pass, passes) => passes.to_vec(),
            (_, []) => vec![self.total()],
            (_, periods) => {
                // A loop that was found, not marked, may have lost steps to the time around it.
                let more = if *basis == Basis::LoopStep { 0.0 } else { steps - self.steps as f64 };
                let (count, usual) = (periods.len() as f64, mean_time(periods.iter().copied()).as_f64());
                let rest = self.total().as_f64() - count * usual;
                periods.iter().map(|period| Nanos::rounded(rest + (count + more).max(1.0) * period.as_f64())).collect()
            }
        }
    }
}

impl Job {
    pub(super) fn new(sides: &[Vec<Timed>; 2], basis: Basis, is_exact: [bool; 2]) -> Self {
        let change = |samples: &dyn Fn(&Timed) -> Vec<Nanos>| {
            let [a, b] = sides.each_ref().map(|runs| runs.iter().map(samples).collect::<Vec<_>>());
            Change::of_walls([&a, &b], is_exact)
        };
        let means = |time: &dyn Fn(&Timed) -> Nanos| sides.each_ref().map(|runs| mean_time(runs.iter().map(time)));
        let steps =
            sides.each_ref().map(|runs| runs.iter().map(|run| run.steps as f64).sum::<f64>() / runs.len() as f64);
        let (totals, outside) = (means(&Timed::total), means(&|run| run.before.work + run.after.work));

        let mut whole = change(&|run| run.estimates(&basis, steps[0]));
        if let Some([low, high]) = whole.interval
            && (0..2).any(|side| sides[side].len() == 1 && !is_exact[side])
        {
            let interval = [low / (1.0 + ONE_OFF_NOISE * outside[0].share_of(totals[0])), high];
            (whole.interval, whole.verdict) = (Some(interval), Verdict::of(interval));
        }
        let is_shown = |stretch: &Stretch| !basis.is_whole() || !stretch.is_judged();
        let stretches = Stretch::ALL.into_iter().filter(is_shown);
        let stretches =
            stretches.map(|stretch| Row::plain(Subject::Stretch(stretch), change(&|run| vec![run.time_in(stretch)])));
        let growth = |[a, b]: [Nanos; 2]| (b - Nanos::rounded(a.as_f64() * ORDINARY_GROWTH)).max(Nanos::ZERO);
        // Host time outside the loop may be anything, such as a wait for input. GPU work there is the job's.
        let in_kernels = means(&|run| run.outside_kernels.values().copied().sum());
        let is_sliver =
            |side: usize| outside[side].share_of(totals[side]) > 0.9 && in_kernels[side] > totals[side] - outside[side];
        let names = sides[1].iter().flat_map(|run| run.outside_kernels.keys());
        let kernels =
            names.map(|name| (name, means(&|run| run.outside_kernels.get(name).copied().unwrap_or_default())));
        Self {
            whole: Row::plain(Subject::Job, whole),
            period: (!basis.is_whole()).then(|| Row::plain(Subject::Period, change(&|run| run.periods.clone()))),
            stretches: stretches.filter(|row| row.change.times != [Nanos::ZERO; 2]).collect(),
            steps,
            ratio_as_recorded: totals[1].share_of(totals[0]),
            unexplained: growth(means(&|run| run.before.beside_set_up)) + growth(means(&|run| run.after.beside_set_up)),
            is_loop_minor: basis == Basis::LoopStep && (0..2).all(is_sliver),
            outside_kernel: (kernels.max_by_key(|(_, [a, b])| *b - *a))
                .map(|(name, times)| (Subject::Spans(Kind::Kernel, name.clone()), times)),
            basis,
        }
    }

    /// A's and B's time in a stretch.
    pub fn times_in(&self, stretch: Stretch) -> [Nanos; 2] {
        let row = self.stretches.iter().find(|row| row.subject == Subject::Stretch(stretch));
        row.map_or([Nanos::ZERO; 2], |row| row.change.times)
    }

    /// The program marks its steps, and the sides differ in how many they have.
    pub(super) fn is_scaled(&self) -> bool {
        self.basis != Basis::LoopStep && self.steps[0] != self.steps[1]
    }
}
