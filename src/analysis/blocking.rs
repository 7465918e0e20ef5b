//! Which calls blocked: returned only after GPU work that was pending at their entry, or their own copy, had ended.
//!
//! A name only makes a call a suspect; the timings decide. Every report needs the answer, so there is no join of all
//! calls with all operations: suspects are picked from two columns, and met with the streams in small batches.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::model::{Reason, Release, Settings, Work};
use crate::trace::{
    Action, CallId, Correlation, Direction, Interval, Kind, LabelId, Lane, Layer, Memory, Mode, Nanos, Place,
    ProcessId, Relation, Shape, Span, SpanRef, StreamId, StreamKind, Trace, TrackId, TrackKey,
};

/// No call takes this long unless it waits or does real work.
pub const LONG_CALL: Nanos = Nanos::micros(50);
/// How far past a call's return the end of its work may appear to be, since the two clocks differ.
pub const CLOCK_SLACK: Nanos = Nanos::micros(3);
/// A launch was held if it took at least this long with at least this many operations queued. A queue holds about
/// 1,020 entries, and as few as 340 of them may be operations.
const FULL_QUEUE_SIGNS: [(Nanos, usize); 2] = [(Nanos::micros(8), 1000), (Nanos::micros(200), 256)];
const BATCH: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Why {
    Rule(Reason),
    QueueFull,
    /// Loading code waits for the device to drain.
    ModuleLoad,
    /// Another thread's free held the driver's lock while it waited.
    FreeLock,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    Seen,
    /// The timings fit, but the trace lacks the records that would prove it.
    Likely,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocked {
    pub call: SpanRef,
    /// The whole call, except for one that has much to do after its wait, such as a free.
    pub time: Interval,
    pub why: Why,
    pub evidence: Evidence,
}

/// One thread's blocked calls.
#[derive(Debug, Clone)]
pub struct Waits {
    track: TrackId,
    lane: Lane,
    /// Each one's lane and index in the track.
    calls: Vec<(u32, u32, Why, Evidence)>,
}

impl Waits {
    /// The blocked stretches, with their calls' labels. `Lane::coverage` gives a window's exact blocked time.
    pub fn lane(&self) -> &Lane {
        &self.lane
    }

    /// `position` indexes `lane()`.
    pub fn get(&self, position: usize) -> Blocked {
        let (lane, index, why, evidence) = self.calls[position];
        Blocked { call: SpanRef { track: self.track, lane, index }, time: self.lane.time(position), why, evidence }
    }

    pub fn iter(&self) -> impl Iterator<Item = Blocked> {
        (0..self.calls.len()).map(|position| self.get(position))
    }

    pub fn total(&self) -> Nanos {
        self.lane.total_before(self.lane.len())
    }
}

#[derive(Debug, Clone, Default)]
pub struct Blocking {
    /// Sorted by track. Threads that never blocked have no entry.
    threads: Vec<Waits>,
}

impl Blocking {
    pub fn of(trace: &Trace) -> Self {
        let actions = trace.labels.actions();
        let tracks: Vec<_> = trace.tracks_with_ids().collect();
        let processes: Vec<_> = tracks.chunk_by(|a, b| a.1.key.process == b.1.key.process).collect();
        let threads = processes.into_par_iter().flat_map(|tracks| {
            let judge = Judge::new(trace, &actions, tracks[0].1.key.process, tracks.iter().map(|(id, _)| *id));
            let threads = tracks.par_iter().filter(|(_, track)| track.key.calls_of().is_some());
            threads.map(|(id, _)| judge.thread(*id)).filter(|waits| !waits.calls.is_empty()).collect::<Vec<_>>()
        });
        Self { threads: threads.collect() }
    }

    /// The waits of a thread's track of calls, if it has any.
    pub fn waits(&self, track: TrackId) -> Option<&Waits> {
        self.threads.binary_search_by_key(&track, |waits| waits.track).ok().map(|found| &self.threads[found])
    }

    /// How much of the window the track's thread spent blocked.
    pub fn blocked_in(&self, track: TrackId, window: Interval) -> Nanos {
        self.waits(track).map_or(Nanos::ZERO, |waits| waits.lane.coverage(window).busy)
    }

    pub fn of_call(&self, trace: &Trace, call: SpanRef) -> Option<Blocked> {
        let waits = self.waits(call.track)?;
        let found = waits.lane.starts().binary_search(&trace.span(call).time.start).ok()?;
        Some(waits.get(found)).filter(|blocked| blocked.call == call)
    }

    /// Thread after thread, each in time order.
    pub fn iter(&self) -> impl Iterator<Item = Blocked> {
        self.threads.iter().flat_map(Waits::iter)
    }

    /// Summed over threads.
    pub fn total(&self) -> Nanos {
        self.threads.iter().map(Waits::total).sum()
    }
}

/// A call that may have blocked, and what the streams did meanwhile.
struct Suspect {
    index: u32,
    span: Span,
    action: Action,
    /// The only stream that it can have waited for, where the source tells.
    stream: Option<StreamId>,
    /// The last end of an operation inside the call.
    last_end: Option<Nanos>,
    own_work_ended: bool,
    behind_full_queue: bool,
}

/// Judges the calls of one process.
struct Judge<'a> {
    trace: &'a Trace,
    actions: &'a [Action],
    process: ProcessId,
    streams: Vec<(StreamId, &'a Lane)>,
    /// Copies and memsets that can hold their call.
    transfers: HashMap<Correlation, (&'a Lane, u32)>,
    /// By `LabelId`: how long a call must last to be a suspect.
    shortest: Vec<Nanos>,
    /// By `LabelId`: whether it is the driver's note of a full queue.
    says_full: Vec<bool>,
    /// Long frees, by start, where there is another thread for them to lock out.
    frees: Vec<Interval>,
    launches_block: bool,
}

impl<'a> Judge<'a> {
    fn new(trace: &'a Trace, actions: &'a [Action], process: ProcessId, tracks: impl Iterator<Item = TrackId>) -> Self {
        let (mut streams, mut threads) = (Vec::new(), Vec::new());
        for track in tracks.map(|id| trace.track(id)) {
            threads.extend(track.key.calls_of().map(|_| &track.lanes()[0]));
            let Place::Stream(stream) = track.key.place else { continue };
            let holds_stream =
                |label: &LabelId| matches!(trace.labels.get(*label).kind, Kind::HostFunction | Kind::Unrecorded);
            let lanes = track
                .lanes()
                .iter()
                .filter(|lane| track.key.layer == Layer::Work || lane.labels().iter().all(holds_stream));
            streams.extend(lanes.map(|lane| (stream, lane)));
        }
        let has_plain = actions.iter().any(|a| matches!(a, Action::Copy(Mode::Plain) | Action::Memset(Mode::Plain)));
        let mode = if has_plain { Mode::Plain } else { Mode::Async };
        let can_hold: Vec<bool> =
            trace.labels.iter().map(|(_, label)| Work::of_label(label, Nanos::ZERO).hold(mode).is_some()).collect();
        let mut transfers = HashMap::default();
        for &(_, lane) in &streams {
            let found = lane.labels().iter().enumerate().filter(|(_, label)| can_hold[label.index()]);
            transfers.extend(found.filter_map(|(at, _)| Some((lane.span(at).correlation?, (lane, at as u32)))));
        }
        let says_full = trace.labels.iter().map(|(_, label)| {
            label.kind == Kind::Overhead && trace.labels.name(label.name).eq_ignore_ascii_case("Command Buffer Full")
        });
        let says_full = says_full.collect();
        let frees = if threads.len() > 1 && actions.contains(&Action::Free) {
            long_frees(&threads, actions)
        } else {
            Vec::new()
        };
        let mut judge = Self {
            frees,
            says_full,
            trace,
            actions,
            process,
            streams,
            transfers,
            shortest: Vec::new(),
            launches_block: false,
        };
        judge.launches_block = judge.find_blocking_launches();
        let shortest = actions.iter().map(|action| match action {
            Action::EventSync | Action::StreamSync | Action::DeviceSync | Action::Free => Nanos(1),
            Action::Copy(_) | Action::Memset(_) | Action::Reduction | Action::LoadModule => Nanos(1),
            Action::Launch | Action::GraphLaunch if judge.launches_block => Nanos(1),
            action if action.is_queued() && judge.says_full.contains(&true) => Nanos(1),
            action if action.is_queued() => FULL_QUEUE_SIGNS[0].0,
            Action::Allocate if !judge.frees.is_empty() => LONG_CALL,
            _ => Nanos::MAX,
        });
        judge.shortest = shortest.collect();
        judge
    }

    /// Few traces record `CUDA_LAUNCH_BLOCKING`, but under it even the longest kernels lie inside their launches.
    fn find_blocking_launches(&self) -> bool {
        const SAMPLES: usize = 16;
        if let Some(value) = self.trace.meta.settings.get(Settings::LAUNCH_BLOCKING) {
            return Settings::blocks_launches(value);
        }
        let Some((_, lane)) = self.streams.iter().max_by_key(|(_, lane)| lane.len()) else { return false };
        let step = lane.len().div_ceil(SAMPLES);
        let mut enclosed = Vec::new();
        for first in (0..lane.len()).step_by(step) {
            let Some(longest) = lane.longest(first..lane.len().min(first + step)) else { continue };
            let kernel = lane.span(longest);
            let Some(correlation) = kernel.correlation else { continue };
            let spans = self.trace.correlated(CallId { process: self.process, correlation });
            let mut spans = spans.map(|at| self.trace.span(at));
            match spans.find(|span| self.actions[span.label.index()] == Action::Launch) {
                Some(launch) if launch.time.end < kernel.time.end => return false,
                Some(launch) if launch.time.start <= kernel.time.start => enclosed.push(kernel.time.duration()),
                _ => {}
            }
        }
        enclosed.len() >= 3 && enclosed.iter().any(|&time| time >= Nanos::micros(10))
    }

    fn thread(&self, track: TrackId) -> Waits {
        let notes = self.full_queue_notes(self.trace.track(track).key);
        let mut found = Vec::new();
        let mut batch = Vec::new();
        for (number, lane) in (0..).zip(self.trace.track(track).lanes()) {
            let labels = lane.labels().iter().enumerate();
            let mut suspects = labels
                .filter(|&(index, label)| lane.duration(index) >= self.shortest[label.index()])
                .map(|(index, _)| self.suspect(lane, index))
                .peekable();
            while suspects.peek().is_some() {
                batch.extend(suspects.by_ref().take(BATCH));
                self.streams.iter().for_each(|&(stream, operations)| meet(&mut batch, stream, operations));
                found.extend(batch.drain(..).filter_map(|suspect| {
                    let (end, why, evidence) = self.verdict(&suspect, &notes)?;
                    let span = Span::new(Interval::new(suspect.span.time.start, end), suspect.span.label);
                    Some((span, (number, suspect.index, why, evidence)))
                }));
            }
        }
        // A driver call inside a runtime call is the same wait.
        found.sort_by_key(|(span, _)| span.time.start);
        found.dedup_by(|(inner, _), (outer, _)| inner.time.start < outer.time.end);
        let lane = found.iter().map(|(span, _)| *span).collect();
        Waits { track, lane, calls: found.iter().map(|(_, call)| *call).collect() }
    }

    /// The lanes in which the driver says that this thread's queue was full. PyTorch files such notes under no thread.
    fn full_queue_notes(&self, thread: TrackKey) -> Vec<&'a Lane> {
        let tracks = if self.says_full.contains(&true) { self.trace.tracks() } else { &[] };
        let makes_calls = |key: TrackKey| {
            tracks.binary_search_by_key(&TrackKey { layer: Layer::Work, ..key }, |track| track.key).is_ok()
        };
        let is_own = |key: TrackKey| (key.process, key.place) == (thread.process, thread.place) || !makes_calls(key);
        let notes = tracks.iter().filter(|track| track.key.layer == Layer::Notes && is_own(track.key));
        let lanes = notes.flat_map(|track| track.lanes());
        lanes.filter(|lane| lane.labels().iter().any(|label| self.says_full[label.index()])).collect()
    }

    fn suspect(&self, lane: &Lane, index: usize) -> Suspect {
        let span = lane.span(index);
        let action = self.actions[span.label.index()];
        let correlation = span.correlation.filter(|_| matches!(action, Action::StreamSync | Action::EventSync));
        let relation =
            correlation.and_then(|correlation| self.trace.relation(CallId { process: self.process, correlation }));
        let stream = match relation {
            Some(&Relation::SyncsStream { stream }) => Some(stream).filter(|stream| {
                let streams = &self.trace.meta.process(self.process).streams;
                // A short sync of an idle stream must not be blamed for another stream's work. A long one may
                // have followed an event or the legacy stream to it.
                span.time.duration() < Nanos::micros(5)
                    && streams.get(stream).is_none_or(|info| info.kind != Some(StreamKind::Legacy))
            }),
            _ => None,
        };
        let index = index as u32;
        Suspect { index, span, action, stream, last_end: None, own_work_ended: false, behind_full_queue: false }
    }

    /// When the wait ended, why there was one, and how sure that is.
    fn verdict(&self, suspect: &Suspect, notes: &[&Lane]) -> Option<(Nanos, Why, Evidence)> {
        let Suspect { span: Span { time, .. }, action, last_end, .. } = *suspect;
        let is_long = time.duration() >= LONG_CALL;
        let whole = |reason, evidence| Some((time.end, Why::Rule(reason), evidence));
        let sync = |reason| match last_end {
            Some(_) => whole(reason, Evidence::Seen),
            // What it waited for may not have been recorded.
            None => whole(reason, Evidence::Likely).filter(|_| time.duration() >= LONG_CALL * 4),
        };
        let drained = last_end.map(|end| if time.end - end < LONG_CALL { time.end } else { end });
        match action {
            Action::EventSync => return sync(Reason::EventSync),
            Action::StreamSync => return sync(Reason::StreamSync),
            Action::DeviceSync => return sync(Reason::DeviceSync),
            Action::Free => return Some((drained?, Why::Rule(Reason::Free), Evidence::Seen)),
            Action::LoadModule => return Some((drained?, Why::ModuleLoad, Evidence::Likely)),
            Action::Reduction if suspect.own_work_ended => return whole(Reason::ResultToHost, Evidence::Seen),
            Action::Launch | Action::GraphLaunch | Action::EventRecord | Action::Allocate
                if is_long && self.is_locked_out(time) && last_end.is_some() =>
            {
                return Some((drained?, Why::FreeLock, Evidence::Seen));
            }
            Action::Launch | Action::GraphLaunch if self.launches_block => {
                return whole(Reason::LaunchBlocking, Evidence::Seen);
            }
            Action::Copy(mode) | Action::Memset(mode) => {
                if let Some(reason) = self.held_by_transfer(suspect, mode) {
                    return whole(reason, Evidence::Seen);
                }
                if suspect.own_work_ended && is_long && !suspect.behind_full_queue && self.lacks_memory_kinds(suspect) {
                    return whole(Reason::PageableCopy, Evidence::Likely);
                }
            }
            _ => {}
        }
        let mut noted = notes.iter().flat_map(|lane| lane.touching(time).map(|index| lane.span(index)));
        if noted
            .any(|note| self.says_full[note.label.index()] && time.contains(note.time.start + note.time.duration() / 2))
        {
            return Some((time.end, Why::QueueFull, Evidence::Seen));
        }
        (suspect.behind_full_queue && notes.is_empty()).then_some((time.end, Why::QueueFull, Evidence::Likely))
    }

    /// Whether the call began well inside a free, and returned only once that had.
    fn is_locked_out(&self, call: Interval) -> bool {
        let started = &self.frees[..self.frees.partition_point(|free| free.start <= call.start + CLOCK_SLACK)];
        started.last().is_some_and(|free| call.start + LONG_CALL <= free.end && free.end <= call.end + LONG_CALL)
    }

    fn held_by_transfer(&self, suspect: &Suspect, mode: Mode) -> Option<Reason> {
        let &(lane, index) = self.transfers.get(&suspect.span.correlation?)?;
        let (call, transfer) = (suspect.span.time, lane.span(index as usize));
        let (release, reason) = Work::of_label(self.trace.label(&transfer), Nanos::ZERO).hold(mode)?;
        let has_started = transfer.time.start < call.end;
        let held = match release {
            Release::Ended => true,
            Release::StagedInTurn => has_started || suspect.last_end.is_some(),
            // A short upload that is staged at once keeps the thread working, not waiting.
            Release::Staged => (has_started || suspect.last_end.is_some()) && call.duration() >= LONG_CALL,
        };
        held.then_some(reason)
    }

    fn lacks_memory_kinds(&self, suspect: &Suspect) -> bool {
        let time = suspect.span.time;
        let during = self.streams.iter().flat_map(|(_, lane)| lane.touching(time).next_back().map(|at| lane.span(at)));
        during.filter(|span| span.correlation == suspect.span.correlation).any(|span| {
            matches!(self.trace.label(&span).shape, Shape::Copy(transfer) if match transfer.direction {
                Direction::HostToDevice => transfer.from == Memory::Unknown,
                Direction::DeviceToHost => transfer.to == Memory::Unknown,
                _ => false,
            })
        })
    }
}

fn long_frees(threads: &[&Lane], actions: &[Action]) -> Vec<Interval> {
    let mut frees = Vec::new();
    for calls in threads {
        let found = calls.labels().iter().enumerate().filter(|(_, label)| actions[label.index()] == Action::Free);
        frees.extend(found.map(|(index, _)| calls.time(index)).filter(|free| free.duration() >= LONG_CALL));
    }
    frees.sort_by_key(|free| free.start);
    frees
}

/// Tells each suspect what one lane of operations did during it. Both sides skip ahead, so the cost follows the
/// shorter of the two.
fn meet(suspects: &mut [Suspect], stream: StreamId, operations: &Lane) {
    let (mut next, mut started) = (0, 0);
    while let Some(suspect) = suspects.get_mut(next) {
        let call = suspect.span.time;
        started += gallop(&operations.starts()[started..], |&start| start <= call.end);
        let has_ended = |index: &usize| operations.time(*index).end <= call.end + CLOCK_SLACK;
        let ended = (started.saturating_sub(2)..started).rev().find(has_ended);
        if let Some(index) = ended.filter(|_| suspect.stream.is_none_or(|only| only == stream)) {
            let operation = operations.span(index);
            if operation.time.end > call.start {
                suspect.last_end = suspect.last_end.max(Some(operation.time.end.min(call.end)));
                suspect.own_work_ended |= operation.correlation == suspect.span.correlation
                    && operation.correlation.is_some()
                    && operation.time.end <= call.end;
                suspect.behind_full_queue |= has_full_queue(operations, index, &suspect.span);
            }
        }
        next += 1;
        let unended = ended.map_or(started.saturating_sub(1), |index| index + 1);
        // The last operation to have ended may still reach into the next call.
        let Some(soonest) = (unended.saturating_sub(1)..operations.len().min(unended + 1))
            .map(|index| operations.time(index).end)
            .find(|&end| end > call.end)
        else {
            return;
        };
        next += gallop(&suspects[next..], |later| later.span.time.end + CLOCK_SLACK < soonest);
    }
}

/// Whether, as the operation at `ended` made room, the rest of a queue's worth had been launched before `call`.
fn has_full_queue(operations: &Lane, ended: usize, call: &Span) -> bool {
    let id = |index: usize| (index < operations.len()).then(|| operations.span(index).correlation).flatten();
    FULL_QUEUE_SIGNS.iter().any(|&(least, depth)| {
        let ids = || Some((id(ended)?.get(), id(ended + depth)?.get(), call.correlation?.get()));
        // The nodes of a graph share one id and one entry.
        call.time.duration() >= least
            && ids().is_some_and(|(first, last, own)| last < own && last.saturating_sub(first) as usize >= depth)
    })
}

/// `partition_point` for an answer that is likely near the front.
pub(super) fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let mut reach = 1;
    while items.get(reach).is_some_and(&is_before) {
        reach *= 2;
    }
    reach / 2 + items[reach / 2..items.len().min(reach)].partition_point(is_before)
}
