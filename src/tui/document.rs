//! A trace with the indexes that drawing it needs. It is built off the screen's thread and never changes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::counter::{CoarseCounters, coarse_counters};
use super::flame::{Bar, Flame};
use super::longest_blocked::LongestBlocked;
use super::paths::{Libraries, Paths, SourceLine};
use super::series::Series;
use crate::analysis::overlap::{self, Split};
use crate::execution::{Blocking, Role, ThreadWaits};
use crate::timeline::{self, Cell, Class, Group, LaneRef, Owner, Queues, Throughput, Viewport};
use crate::trace::{
    Certainty, Frame, Gpus, Interval, Kind, Label, LabelId, Layer, Nanos, Place, ProcessId, SpanRef, Trace, TrackKey,
    caption, printable,
};

#[derive(Debug)]
pub struct Document {
    /// Tells documents apart, for what is computed from them.
    pub(super) id: u64,
    pub(super) trace: Trace,
    pub(super) extent: Interval,
    pub(super) opening: Interval,
    pub(super) groups: Vec<Group>,
    pub(super) lanes: Vec<LaneRef>,
    pub(super) blocking: Blocking,
    pub(super) longest_blocked: LongestBlocked,
    pub(super) split: Split,
    pub(super) has_bounds: bool,
    /// What to call host time that no span covers.
    pub(super) uncovered_name: &'static str,
    pub(super) queues: Queues,
    pub(super) throughput: Throughput,
    pub(super) coarse: CoarseCounters,
    /// Whether anything could make a call tree, and whether any of that is a line of the user's.
    pub(super) has_stacks: bool,
    pub(super) has_lines: bool,
    pub(super) has_ranks: bool,
    /// Of the trace's own stacks, if it has samples.
    pub(super) paths: Paths,
    pub(super) flames: Vec<Flame>,
    pub(super) series: Vec<Series>,
    /// By process.
    overlaps: Vec<overlap::Index>,
    captions: Vec<OnceLock<String>>,
}

impl Document {
    pub fn new(trace: Trace) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let blocking = Blocking::of(&trace);
        let processes = (0..trace.meta.processes.len() as u32).map(ProcessId);
        let overlaps: Vec<_> = processes.map(|process| overlap::Index::new(&trace, &blocking, Some(process))).collect();
        let extent = trace.extent().unwrap_or_default();
        let split = match (&overlaps[..], &trace.meta.kept) {
            ([only], None) => only.columns(&trace, &blocking, &[extent.start, extent.end])[0],
            _ => overlap::whole(&trace, &blocking),
        };
        let is_sampled = !trace.tables.samples.is_empty();
        let paths = if is_sampled { Paths::of(&trace.tables, Libraries::Folded) } else { Paths::default() };
        let flames = Flame::all_of(&trace, &paths, extent);
        let groups = with_sampled_threads(timeline::rows(&trace), &trace, &flames);
        let has_bounds = trace.labels.iter().any(|(_, label)| label.certainty == Certainty::Bound);
        let document = Self {
            coarse: Vec::new(),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            extent,
            opening: timeline::gpu_window(&trace).unwrap_or_default(),
            lanes: groups.iter().flat_map(|group| &group.rows).map(|row| row.lane).collect(),
            has_stacks: trace.run.is_none() && has_stacks(&trace),
            has_ranks: trace.meta.processes.len() > 1 && crate::ranks::is_communication(&trace).contains(&true),
            has_lines: trace.run.is_none() && has_lines(&trace),
            series: Series::all_of(&trace, &groups, extent),
            paths,
            flames,
            groups,
            split,
            has_bounds,
            uncovered_name: overlap::uncovered_name(&trace),
            queues: Queues::new(&trace),
            throughput: Throughput::new(&trace),
            overlaps,
            captions: trace.labels.iter().map(|_| OnceLock::new()).collect(),
            longest_blocked: LongestBlocked::of(&trace, &blocking),
            blocking,
            trace,
        };
        Self { coarse: coarse_counters(&document), ..document }
    }

    /// A replay of this trace. Though simulated, it knows no more of the host's time than this one does.
    pub(super) fn with_prediction(&self, predicted: Trace) -> Self {
        Self { uncovered_name: self.uncovered_name, ..Self::new(predicted) }
    }

    pub(super) fn caption(&self, label: LabelId) -> &str {
        let labels = &self.trace.labels;
        self.captions[label.index()].get_or_init(|| caption(labels, labels.get(label)))
    }

    pub(super) fn caption_of(&self, span: SpanRef) -> &str {
        self.caption(self.trace.span(span).label)
    }

    pub(super) fn time(&self, span: SpanRef) -> Interval {
        self.trace.span(span).time
    }

    pub(super) fn bar_time(&self, bar: Bar) -> Interval {
        self.flames[bar.flame].lane(bar.row).time(bar.index)
    }

    pub(super) fn flame_of(&self, group: &Group) -> Option<usize> {
        let owners = |flame: &Flame| (flame.process, Owner::Thread(flame.thread));
        self.flames.binary_search_by_key(&(group.process, group.owner), owners).ok()
    }

    pub(super) fn is_sampled(&self, process: ProcessId) -> bool {
        self.flames.iter().any(|flame| flame.process == process)
    }

    pub(super) fn key(&self, span: SpanRef) -> TrackKey {
        self.trace.track(span.track).key
    }

    pub(super) fn class(&self, span: SpanRef) -> Class {
        match self.blocking.of_call(&self.trace, span) {
            Some(_) => Class::Blocked,
            None => Class::of(self.trace.label(&self.trace.span(span))),
        }
    }

    pub(super) fn cells(&self, lane: LaneRef, viewport: &Viewport) -> Vec<Cell> {
        timeline::cells(&self.trace, lane, self.blocking.waits(lane.track).map(ThreadWaits::lane), viewport)
    }

    pub(super) fn splits(&self, process: ProcessId, edges: &[Nanos]) -> Vec<Split> {
        self.overlaps[process.0 as usize].columns(&self.trace, &self.blocking, edges)
    }

    /// For drawing: each edge may move by a sixteenth of a column, where that spares reading spans.
    pub(super) fn splits_in(&self, process: ProcessId, viewport: &Viewport) -> Vec<Split> {
        self.splits(process, &self.overlaps[process.0 as usize].snapped(&viewport.edges(), viewport.cell / 16))
    }

    /// The processes that have any span.
    pub(super) fn processes(&self) -> Vec<ProcessId> {
        let mut processes: Vec<ProcessId> = self.groups.iter().map(|group| group.process).collect();
        processes.dedup();
        processes
    }

    pub(super) fn process_title(&self, id: ProcessId) -> String {
        let process = self.trace.meta.process(id);
        match (process.rank, process.pid) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(pid)) if !process.name.contains(&pid.to_string()) => {
                format!("{} {pid}", printable(&process.name)).trim().to_owned()
            }
            (None, _) => printable(&process.name).into_owned(),
        }
    }

    pub(super) fn lanes_where(&self, keep: impl Fn(TrackKey) -> bool) -> Vec<LaneRef> {
        self.lanes.iter().copied().filter(|lane| keep(self.trace.track(lane.track).key)).collect()
    }

    /// The parts of `time` that the trace covers. Before it, after it and in what a selection left out, nothing is idle.
    pub(super) fn covered(&self, time: Interval) -> impl Iterator<Item = Interval> {
        let whole = std::slice::from_ref(&self.extent);
        time.clipped(self.trace.meta.kept.as_ref().map_or(whole, |kept| &kept.intervals))
    }

    /// Whether this time lies between two stretches that a selection kept.
    pub(super) fn is_left_out(&self, time: Interval) -> bool {
        self.trace.meta.kept.as_ref().is_some_and(|kept| {
            let next = kept.intervals.partition_point(|interval| interval.end <= time.start);
            next > 0 && kept.intervals.get(next).is_some_and(|interval| interval.start >= time.end)
        })
    }

    /// The other side of a span, in time order: the GPU work that a host span launched, or a GPU span's call.
    pub(super) fn linked(&self, at: SpanRef) -> Vec<SpanRef> {
        let (span, key) = (self.trace.span(at), self.key(at));
        let is_host = |key: TrackKey| matches!(key.place, Place::Thread(_));
        let mut linked: Vec<SpanRef> = match is_host(key) {
            true if key.layer < Layer::Work => self.launched_within(key, span.time),
            true => self.trace.work_of(at).collect(),
            false => self.trace.call_of(at).into_iter().collect(),
        };
        linked.sort_by_key(|&other| self.time(other).start);
        linked
    }

    /// Nothing for a range so long that lighting its work would say nothing and hold up a key.
    fn launched_within(&self, thread: TrackKey, time: Interval) -> Vec<SpanRef> {
        const MOST_SPANS: usize = 20_000;
        let calls = self.lanes_where(|key| key == TrackKey { layer: Layer::Work, ..thread });
        if calls.iter().map(|lane| lane.get(&self.trace).touching(time).len()).sum::<usize>() > MOST_SPANS {
            return Vec::new();
        }
        let is_ours = |&work: &SpanRef| {
            self.trace.call_of(work).is_some_and(|call| {
                self.trace.track(call.track).key.place == thread.place && time.encloses(self.trace.span(call).time)
            })
        };
        let mut launched = Vec::new();
        for at in self.lanes_where(|key| key.process == thread.process && key.operations_of().is_some()) {
            let in_time =
                |&index: &usize| self.queues.launched(&self.trace, at, index).is_some_and(|launch| launch <= time.end);
            let later = (at.get(&self.trace).touching(time).start..).take_while(in_time);
            launched.extend(later.map(|index| at.span(index)).filter(is_ours));
        }
        launched
    }

    /// The ranges, frames and operators around a span, innermost first.
    pub(super) fn enclosing(&self, at: SpanRef) -> Vec<SpanRef> {
        let (own, time) = (self.key(at), self.time(at));
        let lanes =
            self.lanes_where(|key| (key.process, key.place) == (own.process, own.place) && key.layer < Layer::Work);
        let around = |lane: LaneRef| {
            let spans = lane.get(&self.trace);
            let index = spans.starts().partition_point(|&start| start <= time.start).checked_sub(1)?;
            Some(lane.span(index)).filter(|&other| other != at && spans.time(index).encloses(time))
        };
        let mut enclosing: Vec<SpanRef> = lanes.into_iter().rev().filter_map(around).collect();
        enclosing.sort_by_key(|&other| self.time(other).duration());
        enclosing
    }

    /// The line of the scenario step that a span comes from.
    pub(super) fn line_of(&self, span: SpanRef) -> Option<u32> {
        self.trace.run.as_ref()?.line_of(self.trace.span(span).correlation?)
    }

    /// "GPU 0, copy" or the thread's name.
    pub(super) fn place_of(&self, span: SpanRef) -> String {
        let key = self.key(span);
        let process = self.trace.meta.process(key.process);
        let place = match key.place {
            Place::Thread(thread) => process.thread_name(thread),
            Place::Stream(stream) => {
                format!("{}, {}", Gpus::of(&self.trace).get(key.process, stream.device), process.stream_name(stream))
            }
        };
        let prefix =
            if self.processes().len() > 1 { format!("{}, ", self.process_title(key.process)) } else { String::new() };
        format!("{prefix}{}", printable(&place))
    }
}

/// A thread that was only sampled has a group too, with no rows of spans.
fn with_sampled_threads(mut groups: Vec<Group>, trace: &Trace, flames: &[Flame]) -> Vec<Group> {
    groups.extend(flames.iter().map(|&Flame { process, thread, .. }| {
        let title = printable(&trace.meta.process(process).thread_name(thread)).into_owned();
        Group { process, owner: Owner::Thread(thread), title, rows: Vec::new() }
    }));
    groups.sort_by_key(|group| (group.process, group.owner));
    groups.dedup_by_key(|group| (group.process, group.owner));
    groups
}

fn has_stacks(trace: &Trace) -> bool {
    let is_frame = |label: &Label| match label.kind {
        Kind::Range => Role::PyTorchOperator.fits(trace.labels.name(label.name)),
        kind => matches!(kind, Kind::PythonFrame | Kind::Operator),
    };
    !trace.tables.stacks.is_empty() || trace.labels.iter().any(|(_, label)| is_frame(label))
}

fn has_lines(trace: &Trace) -> bool {
    let functions = trace.labels.iter().filter(|(_, label)| label.kind == Kind::PythonFrame);
    let mut functions = functions.map(|(_, label)| Frame::of_python_span(trace.labels.name(label.name)));
    trace.tables.frames.iter().any(|frame| SourceLine::of(frame).is_some())
        || functions.any(|frame| SourceLine::of(&frame).is_some())
}
