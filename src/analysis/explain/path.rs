//! The critical path: the chain of host time, GPU work and waits that leads to the end of the run, added up.
//!
//! It can have tens of millions of segments, so they are counted as they are walked, and never kept.

use foldhash::HashMap;

use super::host_code::{HostCode, code_during};
use super::origin::{CodeTotals, Location, Origin, merge};
use super::step_times::StepTally;
use super::walk::{Position, Reach, Segment, Spent, Walk};
use crate::analysis::findings::{Case, Cause};
use crate::analysis::sites::Code;
use crate::execution::names_a_step;
use crate::trace::{Interval, Kind, LabelId, Lane, Layer, Nanos, SpanId, SpanSet, TrackId};

#[derive(Debug, Clone, Default)]
pub struct CriticalPath {
    /// In time order, adding up to the wall time. Empty for the path of the steady stretch.
    pub stretches: Vec<Stretch>,
    /// The calls and operations that it runs through.
    pub spans: SpanSet,
    /// Most time first. Each of the two lists of origins is part of one whole.
    pub by_cause: Vec<CauseShare>,
    pub on_gpu: Vec<Origin>,
    pub on_host: Vec<Origin>,
    /// How much of `on_gpu` is copies.
    pub copying: Nanos,
}

/// A time during which the path stays on one thread or stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stretch {
    pub time: Interval,
    /// `None` where nothing is known.
    pub track: Option<TrackId>,
}

#[derive(Debug, Clone)]
pub struct CauseShare {
    pub cause: Cause,
    pub time: Nanos,
    /// How many separate pieces that is, and the spans among them.
    pub count: usize,
    pub spans: SpanSet,
    /// The longest of those pieces that lie in a span.
    pub longest: Option<(Nanos, SpanId)>,
}

impl CriticalPath {
    /// The second is the part in the steady stretch, where there is one.
    pub(super) fn whole_and_steady(
        case: Case,
        host_code: &HostCode,
        steps: &mut Option<StepTally>,
    ) -> (Self, Option<Self>) {
        let steady = case.steps.steady;
        let mut tallies = [Tally::new(case, host_code), Tally::new(case, host_code)];
        let (mut stretches, mut spans) = (Vec::<Stretch>::new(), SpanSet::default());
        let (mut covered, mut last_track) = (&case.windows.covered[..], None::<(SpanId, SpanId, TrackId)>);
        walk_windows(case, |segment| {
            let span = if let Spent::In(span, _) | Spent::Beside(span) = segment.spent { Some(span) } else { None };
            let track = span.map(|span| match last_track {
                Some((first, last, track)) if (first..=last).contains(&span) => track,
                _ => {
                    let at = case.trace.locate(span);
                    let (first, lane) = case.trace.numbered_lanes(at.track).nth(at.lane as usize).expect("its lane");
                    last_track.insert((first, first.plus(lane.len() - 1), at.track)).2
                }
            });
            while covered.last().is_some_and(|last| last.start >= segment.time.end) {
                covered = &covered[..covered.len() - 1];
            }
            let parts = covered.iter().rev().take_while(|stretch| stretch.end > segment.time.start);
            for time in parts.filter_map(|stretch| stretch.intersection(segment.time)) {
                match stretches.last_mut() {
                    Some(later) if later.track == track && later.time.start == time.end => {
                        later.time.start = time.start
                    }
                    _ => stretches.push(Stretch { time, track }),
                }
                if let Spent::In(span, _) = segment.spent {
                    spans.insert(span);
                }
                steps.iter_mut().for_each(|steps| steps.add(time, segment.cause));
                let [outside, inside] = &mut tallies;
                match steady.filter(|steady| !steady.encloses(time)) {
                    None => inside.add(Segment { time, ..segment }, track),
                    Some(steady) => {
                        let [from, to] = [steady.start, steady.end].map(|edge| edge.clamp(time.start, time.end));
                        outside.add(Segment { time: Interval::new(to, time.end), ..segment }, track);
                        inside.add(Segment { time: Interval::new(from, to), ..segment }, track);
                        outside.add(Segment { time: Interval::new(time.start, from), ..segment }, track);
                    }
                }
            }
        });
        stretches.reverse();
        let [outside, mut inside] = tallies;
        let steady = steady.map(|_| Self { spans: spans.clone(), ..inside.totals() });
        inside.absorb(outside);
        (Self { stretches, spans, ..inside.totals() }, steady)
    }

    /// As `time_of`, but the gaps between queued operations count with the GPU's work.
    pub(crate) fn weight_of(&self, cause: Cause) -> Nanos {
        self.time_of(cause) + if cause == Cause::GpuBound { self.time_of(Cause::Latency) } else { Nanos::ZERO }
    }

    pub fn time_of(&self, cause: Cause) -> Nanos {
        self.by_cause.iter().find(|share| share.cause == cause).map_or(Nanos::ZERO, |share| share.time)
    }
}

/// Latest first. In each window, the path is that of the part that ends last.
fn walk_windows(case: Case, mut see: impl FnMut(Segment)) {
    let mut last_parts = vec![None::<usize>; case.windows.joined.len()];
    for (index, part) in case.parts.iter().enumerate() {
        let last = &mut last_parts[part.window];
        *last = last.filter(|&last| case.parts[last].end >= part.end).or(Some(index));
    }
    let has_host_rows =
        case.trace.tracks().iter().any(|track| matches!(track.key.place, crate::trace::Place::Thread(_)));
    for (&window, index) in case.windows.joined.iter().zip(last_parts).rev() {
        let Some((index, part)) = index.map(|index| (index, &case.parts[index])) else {
            let cause = if has_host_rows { Cause::HostBound } else { Cause::Unknown };
            see(Segment { time: window, cause, spent: Spent::Nowhere, is_host_code: has_host_rows });
            continue;
        };
        let last = part.operations().max_by_key(|&work| case.operation(work).time.end).expect("a part has work");
        let closing = case.threads.closing_call(index);
        // A host that never waits for the last work may end just after it by chance.
        let (from, end) = match case.operation(last).time.end {
            end if part.host.is_none() || end > part.host_end().max(case.resume(closing)) => {
                (Position::Operation(last), end)
            }
            _ => (Position::Call(closing), case.call(closing).time.end),
        };
        let end = end.clamp(window.start, window.end);
        if end < window.end {
            let cause = if part.host.is_some() { Cause::HostBound } else { Cause::Unknown };
            let spent = case.call(closing).span.map_or(Spent::Nowhere, Spent::Beside);
            see(Segment { time: Interval::new(end, window.end), cause, spent, is_host_code: part.host.is_some() });
        }
        Walk::run(case, part, from, Interval::new(window.start, end), Reach::WholeJob, &mut see);
    }
}

/// Something that may say what a thread was doing.
enum Cover<'a> {
    /// With where it was last looked into.
    Spans(&'a Lane, usize),
    Code(&'a [Code]),
}

struct Tally<'a> {
    case: Case<'a>,
    host_code: &'a HostCode<'a>,
    /// By `Cause`.
    by_cause: Vec<CauseShare>,
    by_label: Vec<(usize, Nanos)>,
    by_code: CodeTotals,
    uncovered: Nanos,
    /// Only a span with a wrong duration is longer than this.
    wall: Nanos,
    previous: Spent,
    /// The lanes of the thread that the path was last on, those that say most first; and those of the others.
    current: (Option<TrackId>, Vec<Cover<'a>>),
    others: HashMap<Option<TrackId>, Vec<Cover<'a>>>,
}

impl<'a> Tally<'a> {
    fn new(case: Case<'a>, host_code: &'a HostCode<'a>) -> Self {
        let share = |cause| CauseShare { cause, time: Nanos::ZERO, count: 0, spans: SpanSet::default(), longest: None };
        Self {
            case,
            host_code,
            by_cause: Cause::all().map(share).collect(),
            by_label: vec![(0, Nanos::ZERO); case.trace.labels.iter().len()],
            by_code: CodeTotals::default(),
            uncovered: Nanos::ZERO,
            wall: case.wall(),
            previous: Spent::Nowhere,
            current: (None, Vec::new()),
            others: HashMap::default(),
        }
    }

    #[inline]
    fn add(&mut self, Segment { time, cause, spent, is_host_code }: Segment, track: Option<TrackId>) {
        if time.start == time.end {
            return;
        }
        let share = &mut self.by_cause[cause as usize];
        (share.time, share.count) = (share.time + time.duration(), share.count + 1);
        match spent {
            Spent::In(span, label) => {
                share.spans.insert(span);
                share.longest = share.longest.max(Some((time.duration(), span)));
                self.add_to_label(label, time.duration(), self.previous != spent);
            }
            _ if is_host_code => self.add_host_time(track, time),
            _ => {}
        }
        self.previous = spent;
    }

    #[inline]
    fn add_to_label(&mut self, label: LabelId, time: Nanos, is_new: bool) {
        let total = &mut self.by_label[label.index()];
        *total = (total.0 + usize::from(is_new), total.1 + time);
    }

    fn add_host_time(&mut self, track: Option<TrackId>, time: Interval) {
        if self.current.0 != track {
            let covers =
                self.others.remove(&track).unwrap_or_else(|| track.map(|track| self.covers(track)).unwrap_or_default());
            let (left, its_covers) = std::mem::replace(&mut self.current, (track, covers));
            self.others.insert(left, its_covers);
        }
        let mut covers = std::mem::take(&mut self.current.1);
        self.paint(time, &mut covers);
        self.current.1 = covers;
    }

    fn covers(&self, thread: TrackId) -> Vec<Cover<'a>> {
        let (trace, flattened) = (self.case.trace, self.host_code.of(thread));
        let lanes = |layer| trace.layer_of(thread, layer).map_or(&[][..], |track| trace.track(track).lanes());
        // Early PyTorch filed its step marks as the outermost operators. A span with a wrong duration takes a lane too.
        let more = usize::from(self.case.damage.wrong_durations > 0) * 8;
        let stated = lanes(Layer::Work).iter().take(1 + more).chain(lanes(Layer::Operators).iter().take(2 + more));
        let spans = |lane: &'a Lane| (!lane.is_empty()).then_some(Cover::Spans(lane, lane.len()));
        let first = [&flattened.loaders].into_iter().chain(stated).chain([&flattened.operators]).filter_map(spans);
        let code = self.host_code.stacks.map(|stacks| stacks.code_of(trace, thread)).filter(|code| !code.is_empty());
        first.chain(code.map(Cover::Code)).chain(spans(&flattened.ranges)).collect()
    }

    /// Gives each instant to the first of `covers` that has a span there.
    fn paint(&mut self, time: Interval, covers: &mut [Cover]) {
        match covers.split_first_mut().filter(|_| time.start < time.end) {
            Some((Cover::Spans(lane, near), rest)) => self.paint_spans(time, lane, near, rest),
            Some((Cover::Code(code), rest)) => self.paint_code(time, code, rest),
            None => self.uncovered += time.duration(),
        }
    }

    fn paint_code(&mut self, time: Interval, code: &[Code], rest: &mut [Cover]) {
        let mut from = time.start;
        for (code, part) in code_during(code, time) {
            self.paint(Interval::new(from, part.start), rest);
            self.by_code.add(code, part);
            from = part.end;
        }
        self.paint(Interval::new(from, time.end), rest);
    }

    fn paint_spans(&mut self, time: Interval, lane: &Lane, near: &mut usize, rest: &mut [Cover]) {
        *near = lane.started_by(time.end - Nanos(1), *near);
        let mut until = time.end;
        for span in (0..*near).rev().map(|index| lane.span(index)).take_while(|span| span.time.end > time.start) {
            let is_operator = self.case.meanings[span.label].kind == Kind::Operator;
            let is_passed_over =
                (is_operator && names_a_step(self.case.trace.name(&span))) || span.time.duration() > self.wall;
            if let Some(inside) = span.time.intersection(time).filter(|_| !is_passed_over) {
                self.paint(Interval::new(inside.end, until), rest);
                self.add_to_label(span.label, inside.duration(), inside.start == span.time.start);
                until = inside.start;
            }
        }
        self.paint(Interval::new(time.start, until), rest);
    }

    fn absorb(&mut self, other: Self) {
        for (own, other) in self.by_cause.iter_mut().zip(other.by_cause) {
            (own.time, own.count) = (own.time + other.time, own.count + other.count);
            own.spans.add_all(&other.spans);
            own.longest = own.longest.max(other.longest);
        }
        for (own, other) in self.by_label.iter_mut().zip(other.by_label) {
            *own = (own.0 + other.0, own.1 + other.1);
        }
        self.by_code.absorb(other.by_code);
        self.uncovered += other.uncovered;
    }

    fn totals(&self) -> CriticalPath {
        let trace = self.case.trace;
        let mut by_cause: Vec<_> = self.by_cause.iter().filter(|share| share.time > Nanos::ZERO).cloned().collect();
        by_cause.sort_by_key(|share| std::cmp::Reverse(share.time));
        let (mut on_gpu, mut on_host, mut copying) = (Vec::new(), Vec::new(), Nanos::ZERO);
        for ((id, label), &(count, time)) in
            trace.labels.iter().zip(&self.by_label).filter(|(_, total)| total.1 > Nanos::ZERO)
        {
            copying += if label.kind == Kind::Copy { time } else { Nanos::ZERO };
            let side = if self.case.meanings[id].is_work() { &mut on_gpu } else { &mut on_host };
            side.push(Origin { location: Location::of_label(trace, label), count, time });
        }
        on_host.extend(self.host_code.stacks.iter().flat_map(|stacks| self.by_code.origins(&stacks.sites)));
        if self.uncovered > Nanos::ZERO {
            on_host.push(Origin { location: Location::OutsideCuda, count: 0, time: self.uncovered });
        }
        CriticalPath { by_cause, on_gpu: merge(on_gpu), on_host: merge(on_host), copying, ..CriticalPath::default() }
    }
}
