//! Fills in from timings what a source leaves out: what kind each stream is, and what each sync and stream wait was
//! for. What the source does say is dropped where the timings contradict it.

use foldhash::HashMap;

use super::part::{CallAt, HostCall, LONGEST_LATENCY, Operation, Order, Part, Traits};
use crate::analysis::blocking::{CLOCK_SLACK, Evidence, LONG_CALL, Why};
use crate::model::{Profile, Reason, Release, StreamIndex};
use crate::trace::{Action, DeviceId, Interval, Mode, Nanos, StreamKind};

/// A guess considers only the streams that were used last, so that it costs the same however many there are.
const RECENT_STREAMS: usize = 16;
/// How many launches back an event's record is looked for: two queues' worth.
const REACH: usize = 2048;
/// CUPTI's number for the legacy stream of a process's first context.
const USUAL_LEGACY_STREAM: u64 = 7;

pub fn infer(part: &mut Part, traits: &[Traits]) {
    let mut has_work = vec![part.knows_threads; part.chains as usize];
    part.calls.iter().for_each(|call| has_work[call.chain as usize] |= !call.operations.is_empty());
    let working = (0..).zip(&part.calls).filter(|(_, call)| has_work[call.chain as usize]);
    part.closing = working.max_by_key(|(_, call)| call.time.end).map_or(0, |(at, _)| at);
    let is_host_work = |call: &HostCall| call.action == Action::Other && !matches!(call.order, Order::Join(_));
    part.last_host_work = part.calls.iter().rposition(is_host_work).unwrap_or(0) as u32;
    for device in 0..part.devices.len() {
        guess_stream_kinds(part, DeviceId(device as u32));
    }
    resolve_waits(part, &has_work);
    for at in 0..part.calls.len() {
        let call = &part.calls[at];
        let ended_inside = |last| part.operation(last).time.end <= call.time.end + LONG_CALL;
        let holds = match call.blocked {
            Some((Why::Rule(Reason::LaunchBlocking | Reason::ResultToHost | Reason::PageableCopy), _)) => true,
            _ => mode_of(call).zip(part.sole_work(call, traits)).is_some_and(|(mode, work)| holds(work, mode)),
        };
        // A pageable upload returns with its last pieces in flight.
        let has_started = |last| part.operation(last).time.start <= call.time.end && call.blocked.is_some();
        part.calls[at].holds = holds && part.last_of(call).is_some_and(|last| ended_inside(last) || has_started(last));
    }
}

pub fn mode_of(call: &HostCall) -> Option<Mode> {
    if let Action::Copy(mode) | Action::Memset(mode) = call.action { Some(mode) } else { None }
}

/// Whether the rules keep the host until about the end of this work.
pub fn holds(work: &Traits, mode: Mode) -> bool {
    let profile = Profile::h100();
    match work.work.hold(mode) {
        Some((Release::Staged, _)) => work.bytes().0 > profile.staging_piece.0 * u64::from(profile.staging_buffers),
        hold => hold.is_some(),
    }
}

/// Streams of unknown kind count as non-blocking, which blames nothing, unless their work never overlaps the legacy
/// stream's, and was seen to start just as that ended with no event to account for it.
fn guess_stream_kinds(part: &mut Part, device: DeviceId) {
    let is_open = |part: &Part, stream: StreamIndex| {
        part.device_of(stream) == device && part.streams[stream.index()].kind_is_guessed
    };
    let all = || (0..part.streams.len() as u32).map(StreamIndex);
    let known = all().find(|&stream| {
        part.device_of(stream) == device && part.streams[stream.index()].model.kind == StreamKind::Legacy
    });
    let of_plain_copy = || {
        let plain = part.calls.iter().filter(|call| call.action == Action::Copy(Mode::Plain));
        plain.flat_map(|call| part.operations_of(call)).map(|copy| copy.stream).find(|&stream| is_open(part, stream))
    };
    let usual =
        || all().find(|&stream| is_open(part, stream) && part.streams[stream.index()].id.number == USUAL_LEGACY_STREAM);
    let Some(legacy) = known.or_else(usual).or_else(of_plain_copy) else { return };
    part.streams[legacy.index()].model.kind = StreamKind::Legacy;
    let others: Vec<_> = (0..part.streams.len() as u32)
        .map(StreamIndex)
        .filter(|&stream| stream != legacy && is_open(part, stream))
        .collect();
    if others.is_empty() || part.calls.iter().any(|call| call.action == Action::StreamWaitEvent) {
        return;
    }
    // The latest end so far on the legacy stream, and on the others.
    let mut ends = [Nanos(i64::MIN); 2];
    let mut handovers = 0;
    for operation in part.operations.iter().filter(|work| work.stream == legacy || is_open(part, work.stream)) {
        let side = usize::from(operation.stream != legacy);
        let (Interval { start, end }, barrier) = (operation.time, ends[1 - side]);
        if start + CLOCK_SLACK < barrier {
            return;
        }
        let was_queued = part.call(operation.call).time.start + LONGEST_LATENCY < barrier && ends[side] < barrier;
        handovers += u32::from(was_queued && start < barrier + LONGEST_LATENCY);
        ends[side] = ends[side].max(end);
    }
    if handovers >= 2 {
        others.into_iter().for_each(|stream| part.streams[stream.index()].model.kind = StreamKind::Blocking);
    }
}

/// A stream's latest launch, and when its work ended.
#[derive(Debug, Clone, Copy)]
struct Tail {
    stream: StreamIndex,
    call: CallAt,
    end: Nanos,
}

fn resolve_waits(part: &mut Part, has_work: &[bool]) {
    // Most recent last.
    let mut recent: Vec<Tail> = Vec::new();
    let mut ends = vec![Nanos(i64::MIN); part.streams.len()];
    // By call, for records: the end of the work that the event follows.
    let mut event_ends = HashMap::<CallAt, Nanos>::default();
    // By stream: the wait that its next operation is to obey.
    let mut last_wait: Vec<Option<(CallAt, Nanos)>> = vec![None; part.streams.len()];
    // By chain: the tails when it last made a stream wait for an unidentified event.
    let mut loose: Vec<Vec<Tail>> = vec![Vec::new(); part.chains as usize];
    let mut loose_waits = 0;
    for at in 0..part.calls.len() as u32 {
        let call = &part.call(at).clone();
        let in_time = |end: Nanos| end <= call.time.end + LONG_CALL;
        let mut order = match call.order {
            Order::SyncStream(stream) if !in_time(ends[stream.index()]) => Order::Nothing,
            Order::SyncEvent(record) if event_ends.get(&record).is_some_and(|&end| !in_time(end)) => Order::Nothing,
            order => order,
        };
        match (order, call.action) {
            (Order::Submit(stream), _) => {
                let (start, end) = span_of_work(part, call);
                let began_after = |end: Nanos| end <= start + CLOCK_SLACK;
                let candidates = loose[call.chain as usize].drain(..);
                let source = candidates.filter(|tail| tail.stream != stream && began_after(tail.end));
                part.calls[at as usize].follows = source.max_by_key(|tail| tail.end).map(|tail| tail.call);
                if let Some((wait, _)) = last_wait[stream.index()].take().filter(|&(_, end)| !began_after(end)) {
                    part.calls[wait as usize].order = Order::Nothing;
                }
                ends[stream.index()] = end;
                if let Some(place) = recent.iter().rposition(|tail| tail.stream == stream) {
                    recent.remove(place);
                } else if recent.len() == RECENT_STREAMS {
                    recent.remove(0);
                }
                recent.push(Tail { stream, call: at, end });
            }
            (Order::Record(stream), _) => drop(event_ends.insert(at, ends[stream.index()])),
            (Order::WaitEvent(stream, record), _) => {
                last_wait[stream.index()] = event_ends.get(&record).map(|&end| (at, end));
            }
            // A thread that launches nothing, such as a watchdog, keeps nothing waiting by its polling.
            (Order::Nothing, Action::Query) if has_work[call.chain as usize] => {
                let ends_it = |last: &&Operation| last.time.end > call.time.start.max(call.time.end - LONG_CALL);
                if let Some(last) = last_to_end_by(part, call).filter(ends_it).map(|last| last.call) {
                    let polls = &mut part.calls[at as usize];
                    (polls.blocked, polls.blocked_for) =
                        (Some((Why::Rule(Reason::EventSync), Evidence::Likely)), call.time.duration());
                    order = Order::SyncEvent(last);
                }
            }
            (Order::Nothing, Action::StreamWaitEvent) => {
                loose_waits += 1;
                loose[call.chain as usize].clone_from(&recent);
            }
            (Order::Nothing, Action::StreamSync | Action::EventSync | Action::DeviceSync | Action::Free) => {
                order = guess_target(part, at, &recent).unwrap_or(Order::Nothing);
                let is_sure = matches!(order, Order::SyncDevice(_) | Order::Free(_)) && part.devices.len() == 1;
                part.calls[at as usize].order_is_guessed = !is_sure && part.streams.len() > 1;
            }
            _ => {}
        }
        (part.calls[at as usize].order, part.calls[at as usize].loose_waits) = (order, loose_waits);
    }
}

fn span_of_work(part: &Part, call: &HostCall) -> (Nanos, Nanos) {
    let hull = part.operations_of(call).iter().map(|operation| operation.time).reduce(Interval::hull);
    hull.map_or((call.time.end, call.time.end), |time| (time.start, time.end))
}

/// Of the work launched before the call, the last to end before its return.
fn last_to_end_by<'a>(part: &'a Part, call: &HostCall) -> Option<&'a Operation> {
    let launched = part.operations[..call.operations.start as usize].iter().rev().take(REACH);
    launched.filter(|work| work.time.end <= call.time.end + CLOCK_SLACK).max_by_key(|work| work.time.end)
}

/// What a sync waited for: the stream that ran dry last while it was in progress, or else the last one used.
fn guess_target(part: &Part, at: CallAt, recent: &[Tail]) -> Option<Order> {
    let call = part.call(at);
    let has_ended = |end: Nanos| end <= call.time.end + CLOCK_SLACK;
    let drained = recent.iter().filter(|tail| has_ended(tail.end));
    let waited_for = drained.clone().filter(|tail| tail.end > call.time.start).max_by_key(|tail| tail.end);
    // Under a clock that runs late, the work seems to end just after the return.
    let last_used = recent.last().filter(|tail| tail.end <= call.time.end + LONG_CALL);
    // Straight after a copy, it is that copy's stream, unless the call outlasted the copy by much.
    let follows_copy = |tail: &&Tail| {
        tail.call + 1 == at
            && mode_of(part.call(tail.call)).is_some()
            && call.time.end < tail.end.max(call.time.start) + LONG_CALL
    };
    let tail = last_used.filter(follows_copy).or(waited_for).or(last_used).or(drained.clone().next_back());
    let device_is_idle = |device| {
        recent.iter().all(|other| part.device_of(other.stream) != device || other.end <= call.time.end + LONG_CALL)
    };
    let idle_device = || tail.map(|tail| part.device_of(tail.stream)).filter(|&device| device_is_idle(device));
    match call.action {
        Action::StreamSync => tail.map(|tail| Order::SyncStream(tail.stream)),
        Action::DeviceSync => idle_device().map(Order::SyncDevice),
        Action::Free => idle_device().map(Order::Free),
        // An event can lie anywhere in its stream.
        _ if call.blocked.is_some() => last_to_end_by(part, call).map(|last| Order::SyncEvent(last.call)),
        _ => {
            let before = part.calls[..at as usize].iter().rev().take(REACH);
            let mut before = before.skip_while(|earlier| earlier.action != Action::EventRecord);
            let launch = before.find_map(|earlier| part.last_of(earlier)).map(|last| part.operation(last))?;
            has_ended(launch.time.end).then_some(Order::SyncEvent(launch.call))
        }
    }
}
