//! Compares two sides, A and B, each of one or more runs.
//!
//! `windows` cuts a run into steps, `samples` measures each, and `statistics` judges each row's samples. `job` measures
//! the run from end to end, less what `start_up` shows to be loading. `notes` says what a reader
//! should know of the result, and `gate` decides on it. The words are in `report`.

mod code;
mod gate;
mod job;
mod notes;
mod pairing;
mod row;
mod samples;
mod start_up;
mod statistics;
mod sweep;
mod windows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use self::code::LineNames;
pub use self::gate::{Decision, Figure, Gate, Reason, Ruling, Weighed};
pub use self::job::Job;
use self::job::Timed;
pub use self::notes::{Mismatch, Note};
pub use self::pairing::counterpart;
pub use self::row::{Code, Part, Row, Stretch, Subject};
use self::samples::Samples;
use self::statistics::mean_time;
pub use self::statistics::{Change, FEWEST_SAMPLES, SAME_WITHIN, Verdict};
pub use self::sweep::{Figures, Point, Standing, Sweep};
pub use self::windows::Basis;
use self::windows::{Cut, Pass, Waits, join_parts_of_steps, passes_of};
use crate::trace::{Nanos, Selection, Source, StreamKind, Trace};

#[derive(Debug, Clone)]
pub struct Comparison {
    pub basis: Basis,
    pub sides: [Side; 2],
    /// Per sample, as are `overlap`, `blocked` and `rows`.
    pub wall: Row,
    pub job: Job,
    /// The four parts of the overlap split.
    pub overlap: Vec<Row>,
    /// The host's blocked time by cause, the largest change first.
    pub blocked: Vec<Row>,
    /// Kernels, copies, calls and ranges by name, the largest change first.
    pub rows: Vec<Row>,
    /// The time of each line and operator, on the GPU and on the host, the largest change first. It is the same time
    /// as that of `rows`, grouped another way.
    pub code: Vec<Row>,
    pub mismatch: Option<Mismatch>,
    pub notes: Vec<Note>,
    /// Both sides hold the very same timings.
    pub is_identical: bool,
    /// The samples are a part that the user chose.
    is_selection: bool,
    /// A trace is damaged in a way that could shorten it.
    may_have_lost_time: bool,
}

#[derive(Debug, Clone)]
pub struct Side {
    pub title: String,
    pub source: Source,
    pub devices: BTreeSet<String>,
    /// A scenario's parameters, and CUDA's settings.
    pub settings: BTreeMap<String, String>,
    /// Each run's samples of wall time.
    pub walls: Vec<Vec<Nanos>>,
    /// Streams with work.
    pub streams: usize,
    /// Work on the legacy stream holds up that of a blocking stream.
    pub has_barriers: bool,
    /// The name of the slowest process, where there are several and all runs agree.
    pub slowest: Option<String>,
    /// First steps that are no samples.
    pub warm_ups: usize,
    /// The wall time of the median run, from end to end.
    pub whole: Nanos,
}

impl Side {
    fn new(traces: &[Trace], runs: &[Samples]) -> Self {
        let meta = &traces[0].meta;
        let parameters = traces[0].run.iter().flat_map(|run| &run.parameters);
        let streams = traces[0].tracks().iter().filter_map(|track| {
            let info = meta.process(track.key.process).streams.get(&track.key.operations_of()?);
            Some(info.and_then(|info| info.kind))
        });
        let kinds: Vec<Option<StreamKind>> = streams.collect();
        let slowest = runs[0].slowest.filter(|_| runs.iter().all(|run| run.slowest == runs[0].slowest));
        let slowest = slowest.map(|process| meta.process(process));
        Self {
            slowest: slowest.map(|it| it.rank.map_or_else(|| it.name.clone(), |rank| format!("rank {rank}"))),
            title: meta.title.clone(),
            source: if traces.iter().any(is_simulated) { Source::Simulated } else { meta.source },
            devices: traces.iter().flat_map(|trace| trace.meta.device_names()).map(str::to_owned).collect(),
            settings: parameters.chain(&meta.settings).map(|(name, value)| (name.clone(), value.clone())).collect(),
            walls: runs.iter().map(|run| run.walls.clone()).collect(),
            streams: kinds.len(),
            has_barriers: [StreamKind::Legacy, StreamKind::Blocking].iter().all(|&kind| kinds.contains(&Some(kind))),
            warm_ups: runs.iter().map(|run| run.warm_ups).sum(),
            whole: Nanos::median(traces.iter().map(Trace::wall)).unwrap_or_default(),
        }
    }

    pub fn sample_count(&self) -> usize {
        self.walls.iter().map(Vec::len).sum()
    }
}

impl Comparison {
    /// Each trace is one run, and neither side may be empty. The same traces always give the same result.
    pub fn of(traces: [&[Trace]; 2]) -> Self {
        Self::new(traces, None)
    }

    /// Compares what `selection` kept of each trace. The job is still measured on the `whole` traces.
    pub fn of_selection(kept: [&[Trace]; 2], whole: [&[Trace]; 2], selection: &Selection) -> Self {
        Self::new(kept, Some((whole, selection)))
    }

    fn new(traces: [&[Trace]; 2], selected_from: Option<([&[Trace]; 2], &Selection)>) -> Self {
        let is_window = selected_from.is_some_and(|(_, selection)| selection.from.or(selection.to).is_some());
        let mut passes = each_pass(traces, |trace| Pass::with_waits(trace, is_window));
        join_parts_of_steps(passes.iter_mut().flatten().flatten().map(|(pass, _)| pass));
        let borrowed = borrow_passes(&passes, |(pass, _): &(Pass, Waits)| pass);
        let cut = Cut::common_to(&borrowed);
        let names = LineNames::of_sides([0, 1].map(|side| Some(&passes[side].first()?.first()?.1.code[0])));
        let runs = on_both_sides(|side| Samples::of_runs(&passes[side], &cut, &names[side]));
        let (whole, (timed, job_basis)) = match selected_from {
            Some((whole, selection)) => (whole, time_whole_traces(whole, selection)),
            None => (traces, (Timed::of_sides(&borrowed, &cut), cut.basis.clone())),
        };
        let is_identical = runs[0] == runs[1] && timed[0] == timed[1];
        let is_exact = traces.map(|side| is_identical || side.iter().all(is_simulated));
        let job = Job::new(&timed, job_basis, is_exact);

        let subjects: BTreeSet<&Subject> = runs.iter().flatten().flat_map(|run| run.columns.keys()).collect();
        let rows = Vec::from_iter(subjects).into_par_iter().map(|subject| Row::new(subject, &runs, is_exact));
        let (overlap, mut rest): (Vec<_>, Vec<_>) = rows.partition(|row| matches!(row.subject, Subject::Overlap(_)));
        rest.sort_by_key(|row| Reverse((row.change.delta().0.abs(), row.change.times[1])));
        // A side with no stacks says nothing of its lines, which would all read as added or removed.
        let is_known = |code: Code| {
            let is_such = |subject: &Subject| matches!(subject, Subject::Code { code: own, .. } if *own == code);
            runs.iter().flatten().all(|run| run.columns.keys().any(is_such))
        };
        let known: Vec<Code> = [Code::Line, Code::Operator].into_iter().filter(|&code| is_known(code)).collect();
        let mut code: Vec<Row> = rest.extract_if(.., |row| matches!(row.subject, Subject::Code { .. })).collect();
        code.retain(|row| matches!(row.subject, Subject::Code { code, .. } if known.contains(&code)));
        let (blocked, rows) = rest.into_iter().partition(|row| matches!(row.subject, Subject::Blocked(_)));

        let sides = [0, 1].map(|side| Side::new(traces[side], &runs[side]));
        let mut comparison = Self {
            wall: Row::plain(Subject::Wall, Change::of_walls(sides.each_ref().map(|side| &side.walls[..]), is_exact)),
            mismatch: notes::mismatch(traces, whole, &cut.basis, is_identical),
            notes: Vec::new(),
            basis: cut.basis,
            is_selection: selected_from.is_some()
                || matches!(&traces[0][0].meta.kept, Some(kept) if kept.range.is_some()),
            may_have_lost_time: !is_identical && notes::may_have_lost_time(whole, &job),
            job,
            sides,
            overlap,
            blocked,
            rows,
            code,
            is_identical,
        };
        comparison.notes = notes::notes(&comparison, traces, selected_from);
        comparison
    }

    /// The wall time per sample, and the same with the time between steps, where there is any to speak of.
    pub fn wall_rows(&self) -> Vec<&Row> {
        let period = self.job.period.iter().filter(|_| self.job.basis == self.basis && self.has_time_between_steps());
        [&self.wall].into_iter().chain(period).collect()
    }

    /// The whole job and its stretches. Empty where a sample is all of a scenario's pass.
    pub fn job_rows(&self) -> Vec<&Row> {
        let is_shown = self.is_selection || self.basis != Basis::Pass;
        [&self.job.whole].into_iter().chain(&self.job.stretches).filter(|_| is_shown).collect()
    }

    fn has_time_between_steps(&self) -> bool {
        let [between, inside] = [Stretch::BetweenSteps, Stretch::InSteps].map(|stretch| self.job.times_in(stretch));
        (0..2).any(|side| between[side].share_of(inside[side]) > 0.005)
    }
}

/// Times the traces that a selection was made from. The ranges that it names are their steps.
fn time_whole_traces(traces: [&[Trace]; 2], selection: &Selection) -> ([Vec<Timed>; 2], Basis) {
    let has_scenario = traces.into_iter().flatten().any(|trace| trace.run.is_some());
    let passes = each_pass(traces, |trace| match &selection.range {
        _ if has_scenario => Pass::whole(trace),
        Some(range) => Pass::marked_by(trace, range),
        None => Pass::with_waits(trace, false).0,
    });
    let passes = borrow_passes(&passes, |pass| pass);
    let cut = Cut::common_to(&passes);
    (Timed::of_sides(&passes, &cut), cut.basis)
}

/// By side, run and pass.
fn each_pass<'a, T: Send>(traces: [&'a [Trace]; 2], work: impl Fn(&'a Trace) -> T + Sync) -> [Vec<Vec<T>>; 2] {
    on_both_sides(|side| {
        traces[side].par_iter().map(|run| passes_of(run).into_par_iter().map(&work).collect()).collect()
    })
}

fn borrow_passes<'a, 't, T>(
    sides: &'a [Vec<Vec<T>>; 2],
    pass_of: impl Fn(&'a T) -> &'a Pass<'t>,
) -> [Vec<Vec<&'a Pass<'t>>>; 2] {
    sides.each_ref().map(|runs| runs.iter().map(|run| run.iter().map(&pass_of).collect()).collect())
}

/// A file that is named twice is no more evidence.
fn distinct<T: PartialEq>(runs: Vec<T>) -> Vec<T> {
    let mut distinct = Vec::new();
    for run in runs {
        if !distinct.contains(&run) {
            distinct.push(run);
        }
    }
    distinct
}

fn on_both_sides<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    rayon::join(|| work(0), || work(1)).into()
}

fn is_simulated(trace: &Trace) -> bool {
    trace.meta.source == Source::Simulated
}
