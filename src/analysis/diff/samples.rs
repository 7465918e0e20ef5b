//! Measures each sample of a run: its wall time, its overlap split, its blocked time and its spans by name.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rayon::prelude::*;

use super::code::{LineNames, Piece};
use super::distinct;
use super::row::{Part, Subject};
use super::statistics::mean_time;
use super::windows::{Basis, Cut, Pass, Waits, Window};
use crate::analysis::overlap::{self, Split};
use crate::analysis::sites::ALL_TIME;
use crate::trace::{Certainty, Kind, Layer, Nanos, Place, ProcessId, StackId, Trace, Track, without_serial};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Column {
    /// The total of each sample that has any such span.
    pub times: Vec<Nanos>,
    pub spans: f64,
    pub blocks: bool,
    pub is_bound: bool,
}

/// The samples of one run. Where several processes take steps together, the wall times are those of the slowest, and
/// the columns are their mean.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Samples {
    /// There may be more than `count`: of a process with more steps, or of passes whose spans weren't exported.
    pub walls: Vec<Nanos>,
    pub count: usize,
    pub warm_ups: usize,
    /// Among several processes.
    pub slowest: Option<ProcessId>,
    pub columns: IndexMap<Subject, Column, RandomState>,
}

impl Samples {
    pub(super) fn of_runs(runs: &[Vec<(Pass, Waits)>], cut: &Cut, names: &LineNames) -> Vec<Self> {
        distinct(runs.par_iter().map(|passes| Self::of(passes, cut, names)).collect())
    }

    fn of(passes: &[(Pass, Waits)], cut: &Cut, names: &LineNames) -> Self {
        let mut samples = Self::default();
        for (pass, waits) in passes {
            match cut.basis {
                Basis::Pass | Basis::Whole => samples.add_whole(pass.trace, waits, names),
                _ => samples.add_steps(pass, waits, cut, names),
            }
        }
        if cut.basis.is_whole() {
            samples.walls = Pass::walls(&passes.iter().map(|(pass, _)| pass).collect::<Vec<_>>());
        }
        samples.columns.retain(|_, column| !column.times.is_empty());
        samples
    }

    fn add_whole(&mut self, trace: &Trace, waits: &Waits, names: &LineNames) {
        let mut tally = Tally::new(trace, waits, names, self);
        tally.add_window(None, Window { time: ALL_TIME, host: ALL_TIME });
        tally.end_sample(self, &overlap::whole(trace, &waits.blocking), 1);
    }

    fn add_steps(&mut self, pass: &Pass, waits: &Waits, cut: &Cut, names: &LineNames) {
        let processes = pass.steps(&cut.basis);
        let walls = |windows| cut.steady(windows).iter().map(|window| window.time.duration());
        let Some(slowest) = processes.iter().max_by_key(|steps| mean_time(walls(&steps.windows))) else { return };
        self.walls.extend(walls(&slowest.windows));
        self.warm_ups += slowest.windows.len() - walls(&slowest.windows).len();
        self.slowest = (processes.len() > 1).then_some(slowest.process);

        let steady: Vec<_> = processes.iter().map(|steps| (steps.process, cut.steady(&steps.windows))).collect();
        let mut tally = Tally::new(pass.trace, waits, names, self);
        for (sample, split) in splits(pass.trace, waits, &steady).iter().enumerate() {
            steady.iter().for_each(|&(process, windows)| tally.add_window(Some(process), windows[sample]));
            tally.end_sample(self, split, steady.len());
        }
    }

    fn column(&mut self, subject: Subject) -> usize {
        let entry = self.columns.entry(subject);
        let index = entry.index();
        entry.or_default();
        index
    }
}

/// The split of each step that all the processes have, summed over them.
fn splits(trace: &Trace, Waits { blocking, .. }: &Waits, steps: &[(ProcessId, &[Window])]) -> Vec<Split> {
    let of_process = |&(process, windows): &(ProcessId, &[Window])| {
        let edges: Vec<Nanos> = windows.iter().flat_map(|window| [window.time.start, window.time.end]).collect();
        let columns = match trace.meta.processes.len() {
            1 => overlap::columns(trace, blocking, &edges),
            _ => overlap::Index::new(trace, blocking, Some(process)).columns(trace, blocking, &edges),
        };
        columns.into_iter().step_by(2).collect::<Vec<_>>()
    };
    let sums = steps.par_iter().map(of_process).reduce_with(|a, b| a.into_iter().zip(b).map(|(a, b)| a + b).collect());
    sums.unwrap_or_default()
}

/// For a line and for an operator.
type CodeColumns = HashMap<StackId, [Option<usize>; 2]>;

/// The running totals of one sample of one pass. Columns are known by their index in `Samples::columns`.
struct Tally<'a> {
    /// Those that hold spans with a column.
    tracks: Vec<&'a Track>,
    /// By `LabelId`: its column, and whether it is a bound.
    labels: Vec<Option<(usize, bool)>>,
    parts: [usize; 4],
    /// Each blocked call's process and start, in order, with its cause's column and its time.
    blocked: Vec<((ProcessId, Nanos), usize, Nanos)>,
    /// On the GPU and on the host: the pieces of time that have a stack, and each stack's columns.
    code: [(&'a [Piece], CodeColumns); 2],
    /// By column: the time, the spans, and whether any was a bound.
    totals: Vec<(Nanos, u64, bool)>,
    touched: Vec<usize>,
}

impl<'a> Tally<'a> {
    fn new(trace: &'a Trace, waits: &'a Waits, names: &LineNames, samples: &mut Samples) -> Self {
        let labels = trace.labels.iter().map(|(_, label)| {
            let name = match (label.kind, trace.labels.name(label.name)) {
                (Kind::Operator | Kind::PythonFrame | Kind::Sync | Kind::Overhead | Kind::Unrecorded, _) => None,
                (Kind::Migration | Kind::PageFault, _) => None,
                (Kind::Range, name) => Some(without_serial(name)),
                (_, name) => Some(name),
            };
            let column = samples.column(Subject::Spans(label.kind, name?.to_owned()));
            Some((column, label.certainty == Certainty::Bound))
        });
        let labels: Vec<_> = labels.collect();
        let mut blocked = Vec::new();
        for &(at, cause, time) in &waits.causes {
            let call = trace.span(at);
            if let Some((column, _)) = labels[call.label.index()] {
                samples.columns[column].blocks = true;
            }
            let cause = samples.column(Subject::Blocked(cause));
            blocked.push(((trace.track(at.track).key.process, call.time.start), cause, time));
        }
        blocked.sort_unstable();
        // A range that is projected onto a stream would count twice.
        let tracks = trace.tracks().iter().filter(|track| match track.key.place {
            Place::Thread(_) => matches!(track.key.layer, Layer::Ranges | Layer::Work),
            Place::Stream(_) => matches!(track.key.layer, Layer::Work | Layer::Notes),
        });
        let parts = Part::of(&Split::default()).map(|(part, _)| samples.column(Subject::Overlap(part)));
        let code = [0, 1].map(|place| {
            let times = &waits.code[place];
            let mut columns = |stack| names.subjects(stack, place == 0).map(|subject| Some(samples.column(subject?)));
            (&times.pieces[..], times.stacks.iter().map(|(&id, stack)| (id, columns(stack))).collect())
        });
        let totals = vec![(Nanos::ZERO, 0, false); samples.columns.len()];
        Self { tracks: tracks.collect(), labels, parts, blocked, code, totals, touched: Vec::new() }
    }

    #[inline]
    fn add(&mut self, column: usize, time: Nanos) {
        let (total, spans, _) = &mut self.totals[column];
        if *spans == 0 {
            self.touched.push(column);
        }
        (*total, *spans) = ([*total, time].into_iter().sum(), *spans + 1);
    }

    /// A span counts whole in the window where it starts, so that counts are exact. `None` is every process.
    fn add_window(&mut self, process: Option<ProcessId>, window: Window) {
        let (first, last) = process.map_or((ProcessId(0), ProcessId(u32::MAX)), |process| (process, process));
        let from = self.tracks.partition_point(|track| track.key.process < first);
        for track in from..self.tracks.partition_point(|track| track.key.process <= last) {
            let track = self.tracks[track];
            let time = if matches!(track.key.place, Place::Thread(_)) { window.host } else { window.time };
            for lane in track.lanes() {
                let [from, to] = [time.start, time.end].map(|edge| lane.starts().partition_point(|&at| at < edge));
                for index in from..to {
                    if let Some((column, is_bound)) = self.labels[lane.labels()[index].index()] {
                        self.add(column, lane.duration(index));
                        self.totals[column].2 |= is_bound;
                    }
                }
            }
        }
        for (place, time) in [window.time, window.host].into_iter().enumerate() {
            let pieces = self.code[place].0;
            let [from, to] =
                [(first, time.start), (last, time.end)].map(|edge| pieces.partition_point(|it| it.start < edge));
            for piece in &pieces[from..to] {
                self.code[place].1[&piece.stack].into_iter().flatten().for_each(|column| self.add(column, piece.time));
            }
        }
        let edges = [(first, window.host.start), (last, window.host.end)];
        let [from, to] = edges.map(|edge| self.blocked.partition_point(|&(start, ..)| start < edge));
        for call in from..to {
            let (_, cause, time) = self.blocked[call];
            self.add(cause, time);
        }
    }

    fn end_sample(&mut self, samples: &mut Samples, split: &Split, processes: usize) {
        Part::of(split).into_iter().for_each(|(part, time)| self.add(self.parts[part as usize], time));
        samples.count += 1;
        for index in self.touched.drain(..) {
            let (time, spans, is_bound) = std::mem::take(&mut self.totals[index]);
            let column = &mut samples.columns[index];
            column.times.push(time / processes as i64);
            column.spans += spans as f64 / processes as f64;
            column.is_bound |= is_bound;
        }
    }
}
