//! Measures each sample of a run: its wall time, its overlap split, its blocked time and its spans by name.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rayon::prelude::*;

use super::row::{Part, Subject};
use super::windows::{Basis, Pass, Steps, Window};
use crate::analysis::blocking::Blocking;
use crate::analysis::overlap::{self, Split};
use crate::trace::{Certainty, Interval, Kind, Layer, Nanos, Place, ProcessId, Trace, Track, without_serial};

const ALL_TIME: Interval = Interval::new(Nanos(i64::MIN), Nanos::MAX);

#[derive(Debug, Default, PartialEq)]
pub(super) struct Column {
    /// The total of each sample that has any such span.
    pub times: Vec<Nanos>,
    pub spans: f64,
    pub blocks: bool,
    pub is_bound: bool,
}

/// The samples of one run. Where several processes take a step together, its sample is their mean.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Samples {
    /// There may be more than `count`: an export to JSON keeps each pass's wall time and one pass's spans.
    pub walls: Vec<Nanos>,
    pub count: usize,
    /// The wall times that were left out.
    pub warm_ups: Vec<Nanos>,
    pub columns: IndexMap<Subject, Column, RandomState>,
}

impl Samples {
    pub(super) fn of_runs(runs: &[Vec<Pass>], basis: &Basis) -> Vec<Self> {
        let mut distinct: Vec<Self> = Vec::new();
        // A file that is named twice is no more evidence.
        for run in runs.par_iter().map(|passes| Self::of(passes, basis)).collect::<Vec<_>>() {
            if !distinct.contains(&run) {
                distinct.push(run);
            }
        }
        distinct
    }

    fn of(passes: &[Pass], basis: &Basis) -> Self {
        let mut samples = Self::default();
        // A scenario has had a whole pass to warm up.
        let run = passes.iter().find_map(|pass| pass.trace.run.as_ref());
        passes.iter().for_each(|pass| samples.add(pass, basis, run.is_some()));
        if let (Some(run), [pass], Basis::Pass) = (run, passes, basis)
            && pass.trace.meta.kept.is_none()
            && !run.pass_walls.is_empty()
        {
            samples.walls.clone_from(&run.pass_walls);
        }
        samples.columns.retain(|_, column| !column.times.is_empty());
        samples
    }

    fn add(&mut self, pass: &Pass, basis: &Basis, is_warm: bool) {
        let (trace, steps) = (pass.trace, pass.steps(basis));
        let splits = splits(trace, &pass.blocking, steps);
        let wall = |sample: usize| match steps {
            [] => trace.wall(),
            _ => steps.iter().map(|steps| steps.windows[sample].time.duration()).sum::<Nanos>() / steps.len() as i64,
        };
        let walls: Vec<Nanos> = (0..splits.len()).map(wall).collect();
        let warm_ups = if is_warm { 0 } else { warm_ups(&walls) };
        self.walls.extend(&walls[warm_ups..]);
        self.count += walls.len() - warm_ups;
        self.warm_ups.extend(&walls[..warm_ups]);

        let mut tally = Tally::new(pass, self);
        for (sample, split) in splits.iter().enumerate().skip(warm_ups) {
            if steps.is_empty() {
                tally.add_window(None, Window { time: ALL_TIME, host: ALL_TIME });
            }
            steps.iter().for_each(|steps| tally.add_window(Some(steps.process), steps.windows[sample]));
            for (part, time) in Part::of(split) {
                tally.add(tally.parts[part as usize], time);
            }
            tally.end_sample(self, steps.len().max(1));
        }
    }

    fn column(&mut self, subject: Subject) -> usize {
        let entry = self.columns.entry(subject);
        let index = entry.index();
        entry.or_default();
        index
    }
}

/// How many samples at the start are half as long again as the usual one.
fn warm_ups(walls: &[Nanos]) -> usize {
    let mut sorted = walls.to_vec();
    sorted.sort_unstable();
    let usual = sorted[(sorted.len() - 1) / 2];
    walls.iter().take_while(|&&wall| wall > usual + usual / 2).count()
}

/// Each sample's split, summed over its processes.
fn splits(trace: &Trace, blocking: &Blocking, steps: &[Steps]) -> Vec<Split> {
    let of_process = |Steps { process, windows }: &Steps| {
        let edges: Vec<Nanos> = windows.iter().flat_map(|window| [window.time.start, window.time.end]).collect();
        let columns = match trace.meta.processes.len() {
            1 => overlap::columns(trace, blocking, &edges),
            _ => overlap::Index::new(trace, blocking, Some(*process)).columns(trace, blocking, &edges),
        };
        columns.into_iter().step_by(2).collect::<Vec<_>>()
    };
    let sums = steps.par_iter().map(of_process).reduce_with(|a, b| a.into_iter().zip(b).map(|(a, b)| a + b).collect());
    sums.unwrap_or_else(|| vec![overlap::whole(trace, blocking)])
}

/// The running totals of one sample of one pass. Columns are known by their index in `Samples::columns`.
struct Tally<'a> {
    /// Those that hold spans with a column.
    tracks: Vec<&'a Track>,
    /// By `LabelId`: its column, and whether it is a bound.
    labels: Vec<Option<(usize, bool)>>,
    parts: [usize; 4],
    /// Each blocked call's process and start, in order, with its cause's column and its time.
    blocked: Vec<((ProcessId, Nanos), usize, Nanos)>,
    /// By column: the time, the spans, and whether any was a bound.
    totals: Vec<(Nanos, u64, bool)>,
    touched: Vec<usize>,
}

impl<'a> Tally<'a> {
    fn new(pass: &Pass<'a>, samples: &mut Samples) -> Self {
        let trace = pass.trace;
        let labels = trace.labels.iter().map(|(_, label)| {
            let name = match (label.kind, trace.labels.name(label.name)) {
                (Kind::Operator | Kind::PythonFrame | Kind::Sync | Kind::Overhead | Kind::Unrecorded, _) => None,
                (Kind::Range, name) => Some(without_serial(name)),
                (_, name) => Some(name),
            };
            let column = samples.column(Subject::Spans(label.kind, name?.to_owned()));
            Some((column, label.certainty == Certainty::Bound))
        });
        let labels: Vec<_> = labels.collect();
        let mut blocked = Vec::new();
        for &(at, cause, time) in &pass.causes {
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
        let totals = vec![(Nanos::ZERO, 0, false); samples.columns.len()];
        Self { tracks: tracks.collect(), labels, parts, blocked, totals, touched: Vec::new() }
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
        let edges = [(first, window.host.start), (last, window.host.end)];
        let [from, to] = edges.map(|edge| self.blocked.partition_point(|&(start, ..)| start < edge));
        for call in from..to {
            let (_, cause, time) = self.blocked[call];
            self.add(cause, time);
        }
    }

    fn end_sample(&mut self, samples: &mut Samples, processes: usize) {
        for index in self.touched.drain(..) {
            let (time, spans, is_bound) = std::mem::take(&mut self.totals[index]);
            let column = &mut samples.columns[index];
            column.times.push(time / processes as i64);
            column.spans += spans as f64 / processes as f64;
            column.is_bound |= is_bound;
        }
    }
}
