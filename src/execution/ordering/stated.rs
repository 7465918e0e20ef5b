//! The requests that the source states: streams and events by their records, and a scenario's threads and buffers.

use foldhash::HashMap;

use crate::execution::joined::{Joined, Part};
use crate::execution::threads::Threads;
use crate::model::{Call, CallIndex, EventIndex, StreamIndex, WorkIndex};
use crate::trace::{Access, BufferId, CallId, Correlation, DeviceId, Effect, Relation, StreamId, Trace, Use};

/// Sorted by call. The part's events are numbered from `first_event`.
pub fn requests(
    trace: &Trace,
    joined: &Joined,
    threads: &Threads,
    part: usize,
    first_event: u32,
) -> Vec<(CallIndex, Call)> {
    let part = &joined.parts[part];
    let mut requests = of_relations(trace, joined, threads, part, first_event);
    if !trace.tables.accesses.is_empty() {
        requests.extend(of_accesses(trace, joined, part));
    }
    requests.sort_by_key(|&(call, _)| call);
    requests.dedup_by_key(|&mut (call, _)| call);
    requests
}

fn correlation_of(trace: &Trace, joined: &Joined, call: CallIndex) -> Option<Correlation> {
    joined.ids.of(trace, joined.call(call).span?)
}

fn of_relations(
    trace: &Trace,
    joined: &Joined,
    threads: &Threads,
    part: &Part,
    first_event: u32,
) -> Vec<(CallIndex, Call)> {
    let relations = joined.relations.within(&part.calls);
    if relations.is_empty() {
        return Vec::new();
    }
    let streams: HashMap<StreamId, StreamIndex> =
        part.streams().map(|stream| (joined.used_stream(stream).id, stream)).collect();
    let records =
        part.calls().filter(|&call| joined.effect(call) == Effect::EventRecord).zip((first_event..).map(EventIndex));
    let records = records.filter(|&(call, _)| joined.call(call).operations.is_empty());
    let records: HashMap<Correlation, (CallIndex, EventIndex)> =
        records.filter_map(|record| Some((correlation_of(trace, joined, record.0)?, record))).collect();
    let mut requests = Vec::new();
    for &(call, relation) in relations {
        // Some sources say where an event was recorded only when something waits for it.
        let mut event_of = |record: Option<Correlation>, recorded_in: Option<StreamId>| {
            let &(record, event) = records.get(&record?).filter(|&&(record, _)| record < call)?;
            if !matches!(joined.relations.get(record), Some(Relation::RecordsEvent { .. })) {
                requests.push((record, Call::EventRecord { event, stream: streams[&recorded_in?] }));
            }
            Some(event)
        };
        let request = match (joined.effect(call), relation) {
            (Effect::EventRecord, Relation::RecordsEvent { stream }) => {
                let own = correlation_of(trace, joined, call).and_then(|id| records.get(&id));
                own.map(|&(_, event)| Call::EventRecord { event, stream: streams[&stream] })
            }
            (Effect::StreamWaitEvent, Relation::StreamWaits { stream, record, recorded_in }) => {
                event_of(record, recorded_in).map(|event| Call::StreamWaitEvent { event, stream: streams[&stream] })
            }
            (Effect::EventSync, Relation::SyncsEvent { record, recorded_in }) => {
                event_of(record, recorded_in).map(|event| Call::EventSynchronize { event })
            }
            (Effect::StreamSync, Relation::SyncsStream { stream }) => {
                Some(Call::StreamSynchronize { stream: streams[&stream] })
            }
            (Effect::DeviceSync, Relation::SyncsDevice { device }) => {
                let device = part.devices.clone().find(|&known| joined.devices[known as usize].id == device);
                device.map(|device| Call::DeviceSynchronize { device: DeviceId(device) })
            }
            _ => threads.link_of(call),
        };
        requests.extend(request.map(|request| (call, request)));
    }
    requests
}

/// A scenario says when the host touches a buffer. It then waits for the last copy that it conflicts with, so that no
/// fix can overtake that copy. An access that was already a race stays one.
fn of_accesses(trace: &Trace, joined: &Joined, part: &Part) -> Vec<(CallIndex, Call)> {
    let (mut last_copies, mut requests) = (HashMap::<(BufferId, Use), WorkIndex>::default(), Vec::new());
    for call in part.calls().filter(|&call| matches!(joined.effect(call), Effect::Copy(_) | Effect::Other)) {
        let id = correlation_of(trace, joined, call).map(|correlation| CallId { process: part.process, correlation });
        let Some(&Access { buffer, used, .. }) = id.and_then(|id| trace.access(id)) else { continue };
        if let Some(copy) = joined.call(call).sole_operation() {
            last_copies.insert((buffer, used), copy);
            continue;
        }
        let last = |used| last_copies.get(&(buffer, used)).copied();
        let conflicting = last(Use::Write).max(last(Use::Read).filter(|_| used == Use::Write));
        let had_ended = |&copy: &WorkIndex| joined.operation(copy).time.end <= joined.call(call).time.start;
        requests.extend(conflicting.filter(had_ended).map(|work| (call, Call::Await { work })));
    }
    requests
}
