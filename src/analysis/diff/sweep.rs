//! One scenario at several values of its parameters, and which of them is best.

use std::collections::BTreeSet;

use super::windows::passes_of;
use super::{Change, Verdict};
use crate::analysis::overlap::{self, Host};
use crate::execution::Blocking;
use crate::trace::{self, Nanos, Source, Trace};

#[derive(Debug, Clone)]
pub struct Sweep {
    pub title: String,
    /// The parameters that were set.
    pub names: Vec<String>,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone)]
pub struct Point {
    /// One for each of `Sweep::names`.
    pub values: Vec<String>,
    /// Or why it didn't run.
    pub figures: Result<Figures, String>,
}

#[derive(Debug, Clone)]
pub struct Figures {
    pub source: Source,
    pub devices: BTreeSet<String>,
    /// Of the median pass, as are `blocked` and `gpu_idle`.
    pub wall: Nanos,
    pub blocked: Nanos,
    pub gpu_idle: Nanos,
    pub passes: Vec<Nanos>,
    pub hazards: usize,
    pub failed_expectations: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Best,
    /// Not shown to be slower than the best.
    Tied,
    Behind,
}

impl Figures {
    pub fn of(trace: &Trace) -> Self {
        let split = overlap::whole(trace, &Blocking::of(trace));
        let checks = |verdict| trace.run.iter().flat_map(|run| &run.checks).filter(|c| c.verdict == verdict).count();
        Self {
            source: trace.meta.source,
            devices: trace.meta.device_names().into_iter().map(str::to_owned).collect(),
            wall: trace.wall(),
            blocked: split.host(Host::Blocked),
            gpu_idle: split.gpu(overlap::Gpu::Idle),
            passes: passes_of(trace).into_iter().map(Trace::wall).collect(),
            hazards: checks(trace::Verdict::Hazard),
            failed_expectations: checks(trace::Verdict::Failed),
        }
    }
}

impl Sweep {
    /// The point with the least wall time; the first among equals. One with a hazard may be fast because it is
    /// wrong, so it wins only where every point has one.
    pub fn best(&self) -> Option<(usize, &Figures)> {
        let ran = self.points.iter().enumerate().filter_map(|(at, point)| Some((at, point.figures.as_ref().ok()?)));
        ran.min_by_key(|(_, figures)| (figures.hazards > 0, figures.wall))
    }

    /// For each point.
    pub fn standings(&self) -> Vec<Standing> {
        let Some((best_at, best)) = self.best() else { return vec![Standing::Behind; self.points.len()] };
        let is_exact = [best.source == Source::Simulated; 2];
        let is_tied = |figures: &Figures| {
            let change = Change::of_walls([best, figures].map(|side| std::slice::from_ref(&side.passes)), is_exact);
            change.interval.is_some() && matches!(change.verdict, Verdict::Same | Verdict::Inconclusive)
        };
        let standing = |(at, point): (usize, &Point)| match &point.figures {
            _ if at == best_at => Standing::Best,
            Ok(figures) if (figures.hazards == 0 || best.hazards > 0) && is_tied(figures) => Standing::Tied,
            _ => Standing::Behind,
        };
        self.points.iter().enumerate().map(standing).collect()
    }
}
