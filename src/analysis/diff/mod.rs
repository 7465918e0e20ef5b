//! Compares two sides, A and B, each of one or more runs.
//!
//! `windows` cuts a run into samples, `samples` measures each, and `statistics` judges each row's samples. Every time
//! in a comparison is per sample. `headline` and `notes` put the result in words, and `gate` decides on it.

mod gate;
mod headline;
mod notes;
mod pairing;
mod row;
mod samples;
mod statistics;
mod sweep;
mod windows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

pub use self::gate::{Decision, Gate, Ruling};
pub use self::headline::times;
pub use self::pairing::counterpart;
pub use self::row::{Part, Row, Subject};
use self::samples::Samples;
use self::statistics::Bootstrap;
pub use self::statistics::{Change, FEWEST_SAMPLES, SAME_WITHIN, Verdict};
pub use self::sweep::{Figures, Point, Standing, Sweep};
pub use self::windows::Basis;
use self::windows::Pass;
use crate::trace::{Nanos, Source, StreamKind, Trace};

#[derive(Debug, Clone)]
pub struct Comparison {
    /// What changed most, and why. Safe to show.
    pub headline: String,
    pub basis: Basis,
    pub sides: [Side; 2],
    pub wall: Row,
    /// The four parts of the overlap split.
    pub overlap: Vec<Row>,
    /// The host's blocked time by cause, the largest change first.
    pub blocked: Vec<Row>,
    /// Kernels, copies, calls and ranges by name, the largest change first.
    pub rows: Vec<Row>,
    /// Why no gate can decide on these two sides, however many samples they have.
    pub mismatch: Option<String>,
    /// What a reader should know before trusting the figures. Safe to show.
    pub notes: Vec<String>,
    /// Both sides hold the very same timings.
    pub is_identical: bool,
    /// The least and the most that the ratio of mean wall times can be. A median is blind to rare slow steps.
    mean_ratios: [f64; 2],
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
    has_barriers: bool,
    /// Samples that were left out.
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
        Self {
            title: meta.title.clone(),
            source: if traces.iter().any(is_simulated) { Source::Simulated } else { meta.source },
            devices: traces.iter().flat_map(|trace| trace.meta.device_names()).map(str::to_owned).collect(),
            settings: parameters.chain(&meta.settings).map(|(name, value)| (name.clone(), value.clone())).collect(),
            walls: runs.iter().map(|run| run.walls.clone()).collect(),
            streams: kinds.len(),
            has_barriers: [StreamKind::Legacy, StreamKind::Blocking].iter().all(|&kind| kinds.contains(&Some(kind))),
            warm_ups: runs.iter().map(|run| run.warm_ups.len()).sum(),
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
        let passes = on_both_sides(|side| Pass::of_runs(traces[side]));
        let basis = Basis::common_to(&passes.iter().flatten().flatten().collect::<Vec<_>>());
        let runs = on_both_sides(|side| Samples::of_runs(&passes[side], &basis));
        let is_identical = runs[0] == runs[1];

        let is_exact = traces.map(|side| is_identical || side.iter().all(is_simulated));
        let bootstrap = Bootstrap::new([0, 1].map(|side| (runs[side].len(), is_exact[side])));
        let subjects: BTreeSet<&Subject> = runs.iter().flatten().flat_map(|run| run.columns.keys()).collect();
        let rows = Vec::from_iter(subjects).into_par_iter().map(|subject| Row::new(subject, &runs, &bootstrap));
        let (overlap, mut rest): (Vec<_>, Vec<_>) = rows.partition(|row| matches!(row.subject, Subject::Overlap(_)));
        rest.sort_by_key(|row| Reverse((row.change.delta().0.abs(), row.change.times[1])));
        let (blocked, rows) = rest.into_iter().partition(|row| matches!(row.subject, Subject::Blocked(_)));

        let sides = [0, 1].map(|side| Side::new(traces[side], &runs[side]));
        let walls = sides.each_ref().map(|side| &side.walls[..]);
        let mut comparison = Self {
            headline: String::new(),
            wall: Row::plain(Subject::Wall, bootstrap.change_of_walls(walls)),
            mean_ratios: statistics::mean_ratios(walls, is_exact),
            mismatch: notes::mismatch(traces, &basis, is_identical),
            notes: Vec::new(),
            basis,
            sides,
            overlap,
            blocked,
            rows,
            is_identical,
        };
        if comparison.means_object() {
            comparison.wall.change.verdict = Verdict::Inconclusive;
        }
        comparison.headline = headline::headline(&comparison);
        comparison.notes = notes::notes(&comparison, traces);
        comparison
    }

    /// Whether the means rule out the verdict that the medians would give.
    fn means_object(&self) -> bool {
        let [least, most] = self.mean_ratios;
        match self.wall.change.interval.map(Verdict::of) {
            Some(Verdict::Slower) => most < 1.0,
            Some(Verdict::Faster) => least > 1.0,
            Some(Verdict::Same) => least > 1.0 + SAME_WITHIN || most < 1.0 - SAME_WITHIN,
            _ => false,
        }
    }
}

fn on_both_sides<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    rayon::join(|| work(0), || work(1)).into()
}

fn is_simulated(trace: &Trace) -> bool {
    trace.meta.source == Source::Simulated
}
