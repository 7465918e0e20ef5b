//! What each sync and stream wait was for: checks what the source states against the timings, and infers the rest.

use foldhash::HashMap;

use super::{Request, Rows};
use crate::execution::Evidence;
use crate::execution::blocking::Why;
use crate::execution::joined::{Joined, Part};
use crate::execution::threads::Threads;
use crate::execution::tolerances::{CLOCK_SLACK, LONG_CALL, QUEUE_DEPTH};
use crate::model::{Call, CallIndex, EventIndex, StreamIndex, ThreadIndex, WorkIndex};
use crate::trace::{Effect, Interval, Nanos};

/// An inference considers only the streams that were used last, so that it costs the same however many there are.
const RECENT_STREAMS: usize = 16;
/// How many launches back an event's record is looked for.
const REACH: usize = 2 * QUEUE_DEPTH as usize;

/// A stream's latest launch, and when its work ended.
#[derive(Debug, Clone, Copy)]
struct Tail {
    stream: StreamIndex,
    call: CallIndex,
    end: Nanos,
}

struct Resolver<'a> {
    joined: &'a Joined,
    threads: &'a Threads,
    part: &'a Part,
    rows: Rows,
    /// By the part's stream.
    tails: Vec<Option<Tail>>,
    /// By the part's stream: the stated wait that its next operation is to obey, as a position in `rows.requests`, and
    /// the end of the work that it waits for.
    last_waits: Vec<Option<(usize, Nanos)>>,
    /// The end of the work that each event follows.
    event_ends: HashMap<EventIndex, Nanos>,
    /// The tails when a thread last made a stream wait for an unidentified event.
    unknown_waits: HashMap<ThreadIndex, Vec<Tail>>,
    /// The streams of the latest launches, oldest first, with repeats. It is thinned when it grows.
    used: Vec<StreamIndex>,
}

/// `stated` is sorted by call.
pub fn resolve(joined: &Joined, threads: &Threads, part: usize, stated: Vec<(CallIndex, Call)>) -> Rows {
    let part = &joined.parts[part];
    let mut resolver = Resolver {
        joined,
        threads,
        part,
        rows: Rows::default(),
        tails: vec![None; part.streams.len()],
        last_waits: vec![None; part.streams.len()],
        event_ends: HashMap::default(),
        unknown_waits: HashMap::default(),
        used: Vec::new(),
    };
    let mut stated = stated.into_iter().peekable();
    for call in part.calls() {
        if let Some(first) = joined.call(call).first_operation() {
            resolver.launch(call, first);
            continue;
        }
        let request =
            stated.next_if(|&(about, _)| about == call).filter(|&(_, request)| resolver.accepts(call, request));
        let request =
            request.map(|(_, request)| Request::new(request, Evidence::Stated)).or_else(|| resolver.infer(call));
        resolver.rows.requests.extend(request.map(|request| (call, request)));
    }
    resolver.rows
}

impl Resolver<'_> {
    fn local(&self, stream: StreamIndex) -> usize {
        (stream.0 - self.part.streams.start) as usize
    }

    fn end_of(&self, stream: StreamIndex) -> Nanos {
        self.tails[self.local(stream)].map_or(Nanos(i64::MIN), |tail| tail.end)
    }

    #[inline]
    fn launch(&mut self, call: CallIndex, first: WorkIndex) {
        let (joined, stream) = (self.joined, self.joined.operation(first).stream);
        let times = joined.call(call).operations().map(|work| joined.operation(work).time);
        let Interval { start, end } = times.reduce(Interval::hull).expect("a call with work");
        let began_after = |end: Nanos| end <= start + CLOCK_SLACK;
        if !self.unknown_waits.is_empty()
            && let Some(tails) = self.unknown_waits.remove(&self.threads.of_call(call))
        {
            let others = tails.into_iter().filter(|tail| tail.stream != stream && began_after(tail.end));
            let source = others.max_by_key(|tail| tail.end).and_then(|tail| joined.last_operation(tail.call));
            self.rows.follows.extend(source.map(|source| (first, source)));
        }
        let local = self.local(stream);
        if let Some((wait, _)) = self.last_waits[local].take().filter(|&(_, end)| !began_after(end)) {
            self.rows.requests[wait].1.call = Call::Host;
        }
        self.tails[local] = Some(Tail { stream, call, end });
        if self.used.last() != Some(&stream) {
            self.used.push(stream);
        }
        if self.used.len() == 64 * RECENT_STREAMS {
            self.recent();
        }
    }

    /// The tails of the streams that were used last, the most recent at the end.
    fn recent(&mut self) -> Vec<Tail> {
        let mut distinct = Vec::with_capacity(RECENT_STREAMS);
        for &stream in self.used.iter().rev() {
            if !distinct.contains(&stream) {
                distinct.push(stream);
            }
            if distinct.len() == RECENT_STREAMS.min(self.tails.len()) {
                break;
            }
        }
        distinct.reverse();
        self.used = distinct;
        self.used.iter().filter_map(|&stream| self.tails[self.local(stream)]).collect()
    }

    /// Whether the timings allow what the source states.
    fn accepts(&mut self, call: CallIndex, request: Call) -> bool {
        let in_time = |end: Nanos| end <= self.joined.call(call).time.end + LONG_CALL;
        match request {
            Call::StreamSynchronize { stream } => return in_time(self.end_of(stream)),
            Call::EventSynchronize { event } => return self.event_ends.get(&event).is_none_or(|&end| in_time(end)),
            Call::EventRecord { event, stream } => _ = self.event_ends.insert(event, self.end_of(stream)),
            Call::StreamWaitEvent { event, stream } => {
                let local = self.local(stream);
                self.last_waits[local] = self.event_ends.get(&event).map(|&end| (self.rows.requests.len(), end));
            }
            _ => {}
        }
        true
    }

    fn infer(&mut self, call: CallIndex) -> Option<Request> {
        let effect = self.joined.effect(call);
        let request = match effect {
            Effect::Query => Call::Await { work: self.last_to_end_by(call)? },
            Effect::StreamWaitEvent => {
                self.rows.unknown_waits.push(call);
                let recent = self.recent();
                self.unknown_waits.insert(self.threads.of_call(call), recent);
                return None;
            }
            Effect::EventSync if self.joined.blocked.has(call) => Call::Await { work: self.last_to_end_by(call)? },
            Effect::EventSync => Call::Await { work: self.before_last_record(call)? },
            Effect::StreamSync => Call::StreamSynchronize { stream: self.likeliest_tail(call)?.stream },
            // A free becomes `Call::Free` only where it is seen to lock out another thread.
            Effect::DeviceSync | Effect::Free => {
                let device_of = |tail: &Tail| self.joined.used_stream(tail.stream).device;
                let (tail, limit) = (self.likeliest_tail(call)?, self.joined.call(call).time.end + LONG_CALL);
                let (recent, device) = (self.recent(), self.joined.used_stream(tail.stream).device);
                let is_idle = recent.iter().all(|other| device_of(other) != device || other.end <= limit);
                is_idle.then_some(Call::DeviceSynchronize { device })?
            }
            _ => return None,
        };
        let has_no_other_choice = match request {
            Call::DeviceSynchronize { .. } => self.part.devices.len() == 1,
            Call::StreamSynchronize { .. } => self.part.streams.len() == 1,
            _ => false,
        };
        Some(Request::new(request, Evidence::stated_if(has_no_other_choice)))
    }

    /// Of the work launched before the call, the last to end before its return.
    fn last_to_end_by(&self, call: CallIndex) -> Option<WorkIndex> {
        let (joined, call) = (self.joined, self.joined.call(call));
        let launched = (self.part.operations.start..call.operations.start).rev().take(REACH).map(WorkIndex);
        let end = |&work: &WorkIndex| joined.operation(work).time.end;
        launched.filter(|work| end(work) <= call.time.end + CLOCK_SLACK).max_by_key(end)
    }

    /// The work that was launched just before the latest event record, if it had ended by the call's return.
    fn before_last_record(&self, call: CallIndex) -> Option<WorkIndex> {
        let joined = self.joined;
        let before = (self.part.calls.start..call.0).rev().take(REACH).map(CallIndex);
        let mut before = before.skip_while(|&earlier| joined.effect(earlier) != Effect::EventRecord);
        let work = before.find_map(|earlier| joined.last_operation(earlier))?;
        (joined.operation(work).time.end <= joined.call(call).time.end + CLOCK_SLACK).then_some(work)
    }

    /// What a sync waited for: the stream that ran dry last while it was in progress, or else the last one used.
    fn likeliest_tail(&mut self, call: CallIndex) -> Option<Tail> {
        let (recent, time) = (self.recent(), self.joined.call(call).time);
        let drained = recent.iter().filter(|tail| tail.end <= time.end + CLOCK_SLACK);
        let waited_for = drained.clone().filter(|tail| tail.end > time.start).max_by_key(|tail| tail.end);
        // Under a clock that runs late, the work seems to end just after the return.
        let last_used = recent.last().filter(|tail| tail.end <= time.end + LONG_CALL);
        // Straight after a copy, it is that copy's stream, unless the call outlasted the copy by much.
        let follows_copy = |tail: &&Tail| {
            tail.call.0 + 1 == call.0
                && self.joined.effect(tail.call).mode().is_some()
                && time.end < tail.end.max(time.start) + LONG_CALL
        };
        last_used.filter(follows_copy).or(waited_for).or(last_used).or(drained.clone().next_back()).copied()
    }
}

/// Gives the lock to each free that was seen to lock out a call, so that a replay makes that call wait again.
/// `requests` is sorted by call, and stays so.
pub fn find_lock_outs(joined: &Joined, part: &Part, requests: &mut Vec<(CallIndex, Request)>) {
    let blocked = |why: Why| joined.blocked_calls(part).filter(move |&call| joined.why(call) == Some(why));
    let frees: Vec<CallIndex> = blocked(Why::Rule(crate::model::Reason::Free)).collect();
    let (stated, mut added) = (requests.len(), Vec::new());
    let position =
        |requests: &[(CallIndex, Request)], call| requests[..stated].binary_search_by_key(&call, |row| row.0).ok();
    for call in blocked(Why::FreeLock) {
        let start = joined.call(call).time.start;
        let free = frees[..frees.partition_point(|&free| joined.call(free).time.start <= start)].last();
        let free =
            free.filter(|&&free| joined.call(free).time.contains(start)).and_then(|&free| position(requests, free));
        let Some((free, Call::DeviceSynchronize { device } | Call::Free { device })) =
            free.map(|at| (at, requests[at].1.call))
        else {
            continue;
        };
        let own = position(requests, call);
        let request = match own
            .map_or_else(|| super::submission(joined, call, crate::trace::Mode::Async), |at| requests[at].1.call)
        {
            Call::Host if joined.effect(call) == Effect::Allocate => Call::Allocate { device },
            request if request.stream().is_some_and(|stream| joined.used_stream(stream).device == device) => request,
            _ => continue,
        };
        requests[free].1.call = Call::Free { device };
        match own {
            Some(own) => requests[own].1.is_locked_out = true,
            None => added.push((call, Request { is_locked_out: true, ..Request::new(request, Evidence::Inferred) })),
        }
    }
    if !added.is_empty() {
        requests.append(&mut added);
        requests.sort_by_key(|&(call, _)| call);
    }
}
