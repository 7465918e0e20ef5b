//! A thread's samples as lanes, so that drawing them costs what drawing spans does. Samples in a row that agree as far
//! as some depth are one bar at that depth.

use std::collections::BTreeMap;

use super::paths::{PathId, Paths};
use crate::trace::{Interval, LabelId, Lane, ProcessId, Sample, Span, ThreadId, ThreadState, Trace};

/// Deeper frames get no row. The folded row and the tabs still have them.
const MOST_ROWS: usize = 24;

const STATES: [ThreadState; 5] = [
    ThreadState::Unknown,
    ThreadState::Running,
    ThreadState::Asleep,
    ThreadState::WaitingForInterpreterLock,
    ThreadState::CollectingGarbage,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FlameRow {
    /// Stands for all the others: the user's innermost line, or else the innermost function.
    Folded,
    Depth(usize),
    State,
}

/// One bar of one of a document's flames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Bar {
    pub flame: usize,
    pub row: FlameRow,
    pub index: usize,
}

/// The lanes' labels are not the trace's: they are paths, or places in `STATES`.
#[derive(Debug)]
pub(super) struct Flame {
    pub process: ProcessId,
    pub thread: ThreadId,
    folded: Lane,
    /// The same bars, in a lane for each path.
    folded_by_path: BTreeMap<PathId, Lane>,
    depths: Vec<Lane>,
    states: Lane,
}

impl Flame {
    /// By process and thread.
    pub fn all_of(trace: &Trace, paths: &Paths, extent: Interval) -> Vec<Self> {
        let mut threads = BTreeMap::<_, Builder>::new();
        for process in trace.processes_with_spans() {
            for sample in trace.tables.samples_of(process) {
                if let Some(time) = sample.time().intersection(extent) {
                    threads.entry((process, sample.thread)).or_default().add(paths, sample, time);
                }
            }
        }
        let finish = |((process, thread), builder): (_, Builder)| {
            let (folded, mut folded_by_path) = (builder.folded.finish(), BTreeMap::<_, Lane>::new());
            folded.iter().for_each(|bar| folded_by_path.entry(PathId(bar.label.0)).or_default().push(bar));
            folded_by_path.values_mut().for_each(Lane::shrink_to_fit);
            let depths = builder.depths.into_iter().map(Bars::finish).collect();
            Self { process, thread, folded, folded_by_path, depths, states: builder.states.finish() }
        };
        threads.into_iter().map(finish).collect()
    }

    /// The rows that it unfolds to, from the top.
    pub fn rows(&self) -> impl Iterator<Item = FlameRow> + use<> {
        (0..self.depths.len()).map(FlameRow::Depth).chain([FlameRow::State])
    }

    pub fn lane(&self, row: FlameRow) -> &Lane {
        match row {
            FlameRow::Folded => &self.folded,
            FlameRow::Depth(depth) => &self.depths[depth],
            FlameRow::State => &self.states,
        }
    }

    pub fn path(&self, row: FlameRow, bar: usize) -> Option<PathId> {
        (row != FlameRow::State).then(|| PathId(self.lane(row).labels()[bar].0))
    }

    /// How much of some time the folded row gives to one of its paths.
    pub fn share_of(&self, path: PathId, time: Interval) -> f64 {
        self.folded_by_path.get(&path).map_or(0.0, |lane| lane.coverage(time).busy.share_of(time.duration()))
    }

    /// Of a bar in the row of states.
    pub fn state(&self, bar: usize) -> ThreadState {
        STATES[self.states.labels()[bar].index()]
    }
}

#[derive(Default)]
struct Builder {
    folded: Bars,
    depths: Vec<Bars>,
    states: Bars,
    outwards: Vec<PathId>,
}

impl Builder {
    fn add(&mut self, paths: &Paths, sample: &Sample, time: Interval) {
        // Lengths are estimates, so one may reach into the next sample.
        let start = self.states.last.map_or(time.start, |last| last.time.end.max(time.start));
        let time = Interval::new(start, time.end);
        if time.start >= time.end {
            return;
        }
        self.states.add(time, STATES.iter().position(|&state| state == sample.state).unwrap_or(0) as u32);
        let Some(path) = paths.of_stack(sample.stack) else { return };
        self.folded.add(time, paths.own(path).unwrap_or(path).0);
        self.outwards.clear();
        self.outwards.extend(paths.outwards(Some(path)));
        self.depths.resize_with(self.outwards.len().clamp(self.depths.len(), MOST_ROWS), Bars::default);
        self.depths.iter_mut().zip(self.outwards.iter().rev()).for_each(|(bars, path)| bars.add(time, path.0));
    }
}

#[derive(Default)]
struct Bars {
    lane: Lane,
    /// It may still grow.
    last: Option<Span>,
}

impl Bars {
    fn add(&mut self, time: Interval, label: u32) {
        match &mut self.last {
            Some(last) if last.label.0 == label && last.time.end == time.start => last.time.end = time.end,
            last => last.replace(Span::new(time, LabelId(label))).into_iter().for_each(|span| self.lane.push(span)),
        }
    }

    fn finish(mut self) -> Lane {
        self.last.into_iter().for_each(|span| self.lane.push(span));
        self.lane.shrink_to_fit();
        self.lane
    }
}
