//! The critical path: the chain of host time, GPU work and waits that leads to the end of the run.
//!
//! It is walked backwards. Each move goes to an earlier time or to an operation or call not yet visited, so the walk
//! ends whatever the records say.

use foldhash::HashMap;

use super::Cause;
use super::infer::mode_of;
use super::origin::{Origin, Sites, file_and_line, layer_of, merge};
use super::part::{CallAt, HostCall, LONGEST_WAKE, Operation, OperationAt, Order, Part, Traits, Wait};
use crate::analysis::marks::names_a_step;
use crate::model::Rule;
use crate::trace::{
    Action, Interval, Kind, LabelId, Lane, Layer, Mode, Nanos, SpanRef, Trace, TrackId, caption, printable,
    without_serial,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    pub time: Interval,
    /// The operation or call that takes this time; `None` between them.
    pub span: Option<SpanRef>,
    /// The thread's calls or the stream's operations. `None` where nothing is known.
    pub track: Option<TrackId>,
    pub cause: Cause,
}

#[derive(Debug, Clone, Default)]
pub struct CriticalPath {
    /// In time order, adding up to the wall time.
    pub segments: Vec<Segment>,
    /// Most time first. Each of the two lists of operations is part of one whole.
    pub by_cause: Vec<(Cause, Nanos)>,
    pub on_gpu: Vec<Origin>,
    pub on_host: Vec<Origin>,
    /// How much of `on_gpu` is copies.
    pub copying: Nanos,
}

#[derive(Debug, Clone, Copy)]
pub enum Position {
    Operation(OperationAt),
    /// In the call or after it, on its chain.
    Call(CallAt),
}

/// Walks back from `from` at the end of `window` to its start. Segments come latest first.
pub fn walk(part: &Part, traits: &[Traits], from: Position, window: Interval) -> Vec<Segment> {
    let mut walk = Walk { part, traits, window, now: window.end, segments: Vec::new(), held_by: None };
    let mut position = Some(from);
    // Contradictory records can point in a circle.
    let mut moves_left = 2 * (part.calls.len() + part.operations.len());
    while let Some(here) = position.filter(|_| walk.now > window.start && moves_left > 0) {
        moves_left -= 1;
        position = match here {
            Position::Operation(at) => Some(walk.through_operation(at)),
            Position::Call(at) => walk.through_call(at),
        };
    }
    walk.back_to(window.start, None, None, Cause::Unknown);
    walk.segments
}

struct Walk<'a> {
    part: &'a Part,
    traits: &'a [Traits],
    window: Interval,
    now: Nanos,
    segments: Vec<Segment>,
    /// Since when, and why, the operation just left was kept waiting though its own stream was ready.
    held_by: Option<(Nanos, Cause)>,
}

impl Walk<'_> {
    fn back_to(&mut self, time: Nanos, span: Option<SpanRef>, track: Option<TrackId>, cause: Cause) {
        let start = time.max(self.window.start);
        if start < self.now {
            self.segments.push(Segment { time: Interval::new(start, self.now), span, track, cause });
            self.now = start;
        }
    }

    fn through_operation(&mut self, at: OperationAt) -> Position {
        let operation = self.part.operation(at);
        let (span, track) = (Some(operation.span), Some(operation.span.track));
        let work = &self.traits[operation.label.index()];
        let is_pageable = work.is_pageable();
        let own = match self.part.call(operation.call).span {
            None if work.is_unrecorded && !work.is_left_out => Cause::Unknown,
            Some(_) if work.is_unrecorded && !work.is_whole_graph => Cause::Unknown,
            _ if is_pageable => Cause::PageableCopy,
            _ => Cause::GpuBound,
        };
        if let Some((since, cause)) = self.held_by.take() {
            self.back_to(since.max(operation.time.start), span, track, cause);
        }
        self.back_to(operation.time.start, span, track, own);
        let delay = match (is_pageable, operation.unexplained() > Nanos::ZERO) {
            (true, _) => Cause::PageableCopy,
            (false, true) => Cause::Unknown,
            (false, false) => Cause::Latency,
        };
        self.back_to(operation.ready, None, track, delay);
        self.held_by = self.part.hold_on(operation).map(|cause| (operation.ready - operation.held_for, cause));
        operation.wait.on().map_or_else(
            || {
                self.back_to(
                    self.part.call(operation.call).issue.max(operation.ready - self.part.pace.submit),
                    None,
                    track,
                    Cause::Latency,
                );
                Position::Call(operation.call)
            },
            Position::Operation,
        )
    }

    fn through_call(&mut self, at: CallAt) -> Option<Position> {
        let call = self.part.call(at);
        // The driver's note of a load is on no thread.
        let thread = |call: &HostCall| {
            call.span.filter(|_| call.action != Action::LoadModule || call.correlation.is_some()).map(|span| span.track)
        };
        let track = call.span.map(|span| span.track);
        let own = match call.habit {
            _ if call.found_queue_full() => Cause::QueueFull,
            _ if call.unexplained() > Nanos::ZERO => Cause::Unknown,
            Some(habit) if call.blocked.is_some() || habit == Cause::PageableCopy => habit,
            _ if call.is_launch() => Cause::LaunchBound,
            _ if call.blocked.is_some() => Cause::Latency,
            _ => Cause::HostBound,
        };
        // Coming from the call's own work, the walk is already before any wait in it.
        if let Some(last) = call.released_by.filter(|_| self.now > call.issue || call.was_locked_out()) {
            self.back_to(self.part.operation(last).time.end, call.span, track, own);
            return Some(Position::Operation(last));
        }
        if let Order::Join(last) = call.order
            && call.resume > call.issue
        {
            self.back_to(call.resume, call.span, track, own);
            return Some(Position::Call(last));
        }
        self.back_to(call.time.start + call.loading, call.span, track, own);
        self.back_to(call.time.start, call.span, track, Cause::ModuleLoad);
        let previous = self.part.calls[..at as usize].iter().rposition(|earlier| earlier.chain == call.chain);
        let since = previous.map_or(self.window.start, |previous| self.part.calls[previous].time.end);
        let track = thread(call).or_else(|| self.part.calls[..at as usize].iter().rev().take(8).find_map(thread));
        let handed_over = self.part.hand_over_to(at, previous.map(|_| since));
        let since = handed_over.map_or(since, |other| self.part.calls[other].time.end);
        self.back_to(since, None, track, Cause::HostBound);
        handed_over.or(previous).map(|previous| Position::Call(previous as u32))
    }
}

impl Part {
    /// Another thread's call that this one follows at once because a thread starts or is joined. `idle_since` is the
    /// end of the call before it on its own chain. Other hand-overs can't be told from chance.
    fn hand_over_to(&self, at: CallAt, idle_since: Option<Nanos>) -> Option<usize> {
        const SEARCHED: usize = 64;
        let call = self.call(at);
        let earliest = match idle_since {
            _ if self.chains == 1 => return None,
            Some(_) if self.knows_threads => return None,
            None if self.knows_threads => return self.calls.iter().position(|other| other.order == Order::Spawn(at)),
            Some(since) => call.time.start - LONGEST_WAKE.min((call.time.start - since) / 4),
            None => call.time.start - LONGEST_WAKE,
        };
        let ends_its_chain =
            |other: usize| self.calls[other + 1..].iter().all(|later| later.chain != self.calls[other].chain);
        (0..at as usize).rev().take(SEARCHED).find(|&other| {
            let HostCall { chain, time, .. } = self.calls[other];
            chain != call.chain
                && (earliest..=call.time.start).contains(&time.end)
                && (idle_since.is_none() || ends_its_chain(other))
        })
    }

    /// The cause of `Operation::held_for`. A barrier around a plain copy is that copy's doing.
    pub fn hold_on(&self, operation: &Operation) -> Option<Cause> {
        let is_plain = |call: CallAt| self.call(call).holds && mode_of(self.call(call)) == Some(Mode::Plain);
        match operation.wait {
            _ if operation.held_for <= Nanos::ZERO => None,
            Wait::Resource(_, cause) => Some(cause),
            Wait::Rule(other, Rule::LegacyBarrier, _)
                if is_plain(operation.call) || is_plain(self.operation(other).call) =>
            {
                Some(Cause::SyncCopy)
            }
            Wait::Rule(_, Rule::LegacyBarrier, _) => Some(Cause::DefaultStream),
            _ => None,
        }
    }
}

/// The path through one window, in time order. `part` is the one that ends last in it.
pub fn through_window(part: Option<&Part>, traits: &[Traits], window: Interval) -> Vec<Segment> {
    let rest = |since: Nanos, track, cause| {
        (since < window.end).then_some(Segment { time: Interval::new(since, window.end), span: None, track, cause })
    };
    let Some(part) = part else {
        return rest(window.start, None, Cause::HostBound).into_iter().collect();
    };
    let (last, work) = (0..).zip(&part.operations).max_by_key(|(_, work)| work.time.end).expect("a part has work");
    let call = part.call(part.closing);
    // A host that never waits for the last work may end just after it by chance.
    let (from, end) = if work.time.end > part.host_end.max(call.resume) {
        (Position::Operation(last), work.time.end)
    } else {
        (Position::Call(part.closing), call.time.end)
    };
    let end = end.clamp(window.start, window.end);
    let mut segments = walk(part, traits, from, Interval::new(window.start, end));
    segments.reverse();
    segments.extend(rest(end, call.span.map(|span| span.track), Cause::HostBound));
    segments
}

impl CriticalPath {
    /// The totals of the part of the path inside `window`, without its segments.
    pub(super) fn totals(trace: &Trace, segments: &[Segment], window: Option<Interval>) -> Self {
        let mut causes = HashMap::<Cause, Nanos>::default();
        let mut tally = Tally {
            trace,
            sites: Sites::new(trace),
            by_label: vec![(0, Nanos::ZERO); trace.labels.iter().len()],
            layers: HashMap::default(),
            uncovered: Nanos::ZERO,
        };
        let mut previous = None;
        for segment in segments {
            let Some(time) = window.map_or(Some(segment.time), |window| segment.time.intersection(window)) else {
                continue;
            };
            let segment = Segment { time, ..*segment };
            *causes.entry(segment.cause).or_default() += segment.time.duration();
            match (segment.span, segment.track, segment.cause) {
                (Some(span), _, Cause::Unknown) if trace.label(&trace.span(span)).kind == Kind::Unrecorded => {}
                (Some(span), ..) => tally.add(trace.span(span).label, segment.time.duration(), previous != Some(span)),
                (None, Some(track), Cause::HostBound) => tally.add_host_time(track, segment.time),
                (None, None, Cause::HostBound) => tally.uncovered += segment.time.duration(),
                _ => {}
            }
            previous = segment.span;
        }
        let mut by_cause: Vec<_> = causes.into_iter().collect();
        by_cause.sort_by_key(|&(cause, time)| (std::cmp::Reverse(time), cause));

        let (mut on_gpu, mut on_host, mut copying) = (Vec::new(), Vec::new(), Nanos::ZERO);
        for ((_, label), &(count, time)) in
            trace.labels.iter().zip(&tally.by_label).filter(|(_, total)| total.1 > Nanos::ZERO)
        {
            let name = trace.labels.name(label.name);
            let place = match label.kind {
                Kind::PythonFrame => format!("Python in {}", printable(&file_and_line(name))),
                Kind::Range | Kind::Operator if name.contains("DataLoader") => DATA_LOADER.to_owned(),
                Kind::Range => format!("other code in \"{}\"", printable(without_serial(name))),
                Kind::Operator => {
                    printable(name.trim_start_matches("autograd::engine::evaluate_function: ")).into_owned()
                }
                _ => caption(&trace.labels, label),
            };
            copying += if label.kind == Kind::Copy { time } else { Nanos::ZERO };
            let is_host = matches!(
                label.kind,
                Kind::Call
                    | Kind::HostWork
                    | Kind::Operator
                    | Kind::PythonFrame
                    | Kind::Range
                    | Kind::Sync
                    | Kind::Overhead
            );
            if is_host { &mut on_host } else { &mut on_gpu }.push(Origin { place, line: None, count, time });
        }
        if tally.uncovered > Nanos::ZERO {
            on_host.push(Origin { place: OUTSIDE_CUDA.to_owned(), line: None, count: 0, time: tally.uncovered });
        }
        Self { segments: Vec::new(), by_cause, on_gpu: merge(on_gpu), on_host: merge(on_host), copying }
    }

    pub fn time_of(&self, cause: Cause) -> Nanos {
        self.by_cause.iter().find(|(found, _)| *found == cause).map_or(Nanos::ZERO, |&(_, time)| time)
    }
}

pub const DATA_LOADER: &str = "the data loader";
pub const OUTSIDE_CUDA: &str = "code outside CUDA";

/// Adds up the path's time by label.
struct Tally<'a> {
    trace: &'a Trace,
    sites: Sites<'a>,
    by_label: Vec<(usize, Nanos)>,
    /// By thread: the lanes that say most about its time first, each with how many of its spans are past.
    layers: HashMap<TrackId, Vec<(Cover<'a>, usize)>>,
    uncovered: Nanos,
}

#[derive(Clone, Copy)]
enum Cover<'a> {
    Loaders(&'a Lane),
    Any(&'a Lane),
    UsersFrame,
}

impl<'a> Tally<'a> {
    fn add(&mut self, label: LabelId, time: Nanos, is_new: bool) {
        let total = &mut self.by_label[label.index()];
        *total = (total.0 + usize::from(is_new), total.1 + time);
    }

    fn add_host_time(&mut self, track: TrackId, time: Interval) {
        let trace = self.trace;
        let mut covers = self.layers.remove(&track).unwrap_or_else(|| {
            let lanes = |layer| layer_of(trace, track, layer).map_or(&[][..], |id| trace.track(id).lanes());
            let is_loader = |label: &LabelId| trace.labels.name(trace.labels.get(*label).name).contains("DataLoader");
            let loaders = lanes(Layer::Ranges).iter().filter(|lane| lane.labels().iter().any(is_loader));
            // Early PyTorch filed its step marks as the outermost operators.
            let operators = lanes(Layer::Operators).iter().take(2);
            let spans = lanes(Layer::Work).iter().take(1).chain(operators).map(Cover::Any);
            let frames = lanes(Layer::PythonFrames).first().map(|_| Cover::UsersFrame);
            let ranges = lanes(Layer::Ranges).iter().rev().take(16).map(Cover::Any);
            loaders
                .take(4)
                .map(Cover::Loaders)
                .chain(spans)
                .chain(frames)
                .chain(ranges)
                .map(|cover| (cover, 0))
                .collect()
        });
        self.paint(track, time, &mut covers);
        self.layers.insert(track, covers);
    }

    /// Gives each instant to the first of `covers` that has a span there. Calls come in time order.
    fn paint(&mut self, track: TrackId, time: Interval, covers: &mut [(Cover, usize)]) {
        let Some((&mut (cover, ref mut past), rest)) = covers.split_first_mut().filter(|_| time.start < time.end)
        else {
            self.uncovered += time.duration();
            return;
        };
        let (Cover::Loaders(lane) | Cover::Any(lane)) = cover else {
            return match self.sites.users_frame(track, time) {
                Some(frame) => self.add(frame, time.duration(), true),
                None => self.paint(track, time, rest),
            };
        };
        let mut from = time.start;
        *past += (*past..lane.len()).take_while(|&index| lane.time(index).end <= time.start).count();
        for span in (*past..lane.len()).map(|index| lane.span(index)).take_while(|span| span.time.start < time.end) {
            let name = self.trace.name(&span);
            let counts = if let Cover::Loaders(_) = cover { name.contains("DataLoader") } else { !names_a_step(name) };
            if let Some(inside) = span.time.intersection(time).filter(|_| counts) {
                self.paint(track, Interval::new(from, inside.start), rest);
                self.add(span.label, inside.duration(), inside.start == span.time.start);
                from = inside.end;
            }
        }
        self.paint(track, Interval::new(from, time.end), rest);
    }
}
