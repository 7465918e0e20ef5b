//! Gathers a run's passes, and makes one trace of them.

use super::pass::Pass;
use super::{Device, Machine, PassKind, RunError, assemble};
use crate::scenario::Plan;
use crate::trace::{Check, Observer, Run, Timing, Trace};

pub struct Results<'a> {
    plan: &'a Plan,
    machine: Machine,
    run: Run,
    /// After a failure in an instrumented pass, only that pass.
    timed: Vec<Pass>,
}

impl<'a> Results<'a> {
    pub fn new(plan: &'a Plan, machine: Machine, checks: Vec<Check>) -> Self {
        let run = Run {
            path: plan.source.path.display().to_string(),
            source: plan.source.text().to_owned(),
            parameters: plan.parameters.clone(),
            timing: machine.timing,
            profile: machine.profile.clone(),
            checks,
            ..Run::default()
        };
        Self { plan, machine, run, timed: Vec::new() }
    }

    pub fn gather(
        mut self,
        mut device: Box<dyn Device + '_>,
        kinds: &[PassKind],
        observer: &mut Observer,
    ) -> Result<Trace, RunError> {
        let mut warm_up = None;
        for (done, &kind) in (0..).zip(kinds) {
            observer.progress("running", done, Some(kinds.len() as u64));
            observer.check()?;
            let pass = device.run_pass(kind, &mut |so_far| {
                // CUPTI's times come at the end, and until then its passes would show idle streams that weren't.
                if so_far.has_begun() && (kind == PassKind::WarmUp || self.run.timing != Timing::Cupti) {
                    observer.offer_partial(|| self.trace_of(so_far.clone(), self.run.clone()));
                }
                observer.check()
            })?;
            if let Some(failure) = &pass.failure {
                self.run.failure = Some(failure.describe(self.plan, &pass));
                if let Some(whole) = warm_up {
                    // The timed passes still lack their times from CUPTI, and now never get them.
                    (self.timed, self.run.timing) = (vec![whole], Timing::DeviceClock);
                } else if pass.has_begun() || self.timed.is_empty() {
                    self.timed = vec![pass];
                }
                return Ok(self.into_trace());
            }
            match kind {
                PassKind::WarmUp => warm_up = (self.run.timing == Timing::Cupti).then_some(pass),
                PassKind::Timed | PassKind::Calibrating => self.timed.push(pass),
                PassKind::Uninstrumented => self.run.uninstrumented_walls.push(pass.host_wall),
            }
        }
        device.finish(&mut self.timed)?;
        Ok(self.into_trace())
    }

    /// The pass with the median wall time, with the others inside it.
    fn into_trace(mut self) -> Trace {
        let (mut run, mut timed) = (std::mem::take(&mut self.run), std::mem::take(&mut self.timed));
        if run.failure.is_some() {
            run.uninstrumented_walls.clear();
        }
        run.pass_walls = timed.iter().map(Pass::wall).collect();
        let mut by_wall: Vec<usize> = (0..timed.len()).collect();
        by_wall.sort_by_key(|&pass| run.pass_walls[pass]);
        run.shown_pass = by_wall[by_wall.len() / 2];
        let shown = timed.remove(run.shown_pass);
        run.other_passes = timed.into_iter().map(|pass| assemble::trace(self.plan, &self.machine, pass)).collect();
        self.trace_of(shown, run)
    }

    fn trace_of(&self, mut pass: Pass, run: Run) -> Trace {
        let plan = self.plan;
        let lines: Vec<u32> = plan.actions.iter().map(|action| plan.source.line(action.position)).collect();
        let step_lines = plan.steps.iter().map(|action| lines[action.index()]).collect();
        let run = Run { step_lines, reads: pass.take_reads(), clock_uncertainty: pass.clock_uncertainty, ..run };
        let mut trace = assemble::trace(plan, &self.machine, pass);
        trace.run = Some(run);
        trace
    }
}
