//! What syncs and events waited for.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::database::Value;
use super::reader::{Reader, call_id, pid_of, stream_id};
use crate::trace::{
    CallId, Cancelled, Correlation, Dependency, Effect, Kind, Place, ProcessId, Relation, Shape, Span, StreamId,
    ThreadId,
};

/// From `CUpti_ActivitySynchronizationType`. Some exports give a stream sync the type of an event wait, so the call's
/// name is the better witness, and a wait with no event is a sync.
fn effect_of(sync_type: Value, event: Value) -> Option<Effect> {
    match sync_type.id()? {
        1 => Some(Effect::EventSync),
        2 if event.id().is_some() => Some(Effect::StreamWaitEvent),
        2 | 3 => Some(Effect::StreamSync),
        4 => Some(Effect::DeviceSync),
        _ => None,
    }
}

/// CUPTI writes a sync row for a query too, though it waits for nothing.
pub fn row_name(effect: Effect) -> Option<&'static str> {
    effect.wait_name().or((effect == Effect::Query).then_some("Query"))
}

/// A call that has a sync row.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub effect: Effect,
    pub thread: ThreadId,
}

pub type Calls = HashMap<CallId, Call>;

/// Where each event was recorded.
#[derive(Default)]
struct Records {
    by_call: BTreeMap<(ProcessId, u32, Correlation), StreamId>,
    /// Newer exports number each use of an event.
    by_use: HashMap<(ProcessId, u32, u32), (Correlation, StreamId)>,
}

impl Records {
    /// The record that a wait refers to: the one with its number, or else the event's latest before it.
    fn find(&self, wait: CallId, event: Value, event_use: Value) -> Option<(Correlation, StreamId)> {
        let event = event.id()?;
        let numbered = event_use.id().and_then(|number| self.by_use.get(&(wait.process, event, number)));
        numbered.copied().or_else(|| {
            let (&(process, found, record), &stream) =
                self.by_call.range(..(wait.process, event, wait.correlation)).next_back()?;
            ((process, found) == (wait.process, event)).then_some((record, stream))
        })
    }
}

pub fn read(reader: &mut Reader, calls: &Calls) -> Result<(), Cancelled> {
    let records = read_records(reader)?;
    #[rustfmt::skip]
    let columns = [
        "start", "end", "globalPid", "deviceId", "contextId", "streamId", "correlationId", "syncType|type",
        "eventId|cudaEventId", "eventSyncId",
    ];
    reader.database.scan("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", columns, |row| {
        let [start, end, pid, device, context, stream, call, sync_type, event, event_use] = row;
        let process = reader.process(pid_of(pid));
        let device = reader.device_of_context(process, context, device);
        let stream = stream_id(device, stream);
        let id = call_id(process, call);
        let call = id.and_then(|id| calls.get(&id));
        let effect = call.map(|call| call.effect).or(effect_of(sync_type, event));
        let Some((effect, name)) = effect.zip(effect.and_then(row_name)) else { return };
        if let Some(id) = id {
            let (record, recorded_in) = records.find(id, event, event_use).unzip();
            let relation = Relation::of_wait(effect, Some(device), stream, record, recorded_in);
            reader.builder.tables.dependencies.extend(relation.map(|relation| Dependency { call: id, relation }));
        }
        // These rows are timed on the host, so they go with their thread wherever it is known.
        let place = call.map(|call| Place::Thread(call.thread)).or(stream.map(Place::Stream));
        if let Some(time) = reader.time(start, end) {
            let label = reader.builder.labels.add(name, Kind::Sync, Shape::None);
            let span = Span { correlation: id.map(|id| id.correlation), ..Span::new(time, label) };
            reader.builder.add(process, place.unwrap_or(Place::Thread(ThreadId(0))), span);
        }
    })
}

fn read_records(reader: &mut Reader) -> Result<Records, Cancelled> {
    let mut records = Records::default();
    let columns = ["globalPid", "deviceId", "contextId", "streamId", "correlationId", "eventId", "eventSyncId"];
    reader.database.scan("CUPTI_ACTIVITY_KIND_CUDA_EVENT", columns, |row| {
        let [pid, device, context, stream, call, event, event_use] = row;
        let process = reader.process(pid_of(pid));
        let stream = stream_id(reader.device_of_context(process, context, device), stream);
        let (Some(call), Some(stream)) = (call_id(process, call), stream) else { return };
        reader.builder.tables.dependencies.push(Dependency { call, relation: Relation::RecordsEvent { stream } });
        if let Some(event) = event.id() {
            records.by_call.insert((process, event, call.correlation), stream);
            let number = event_use.id().filter(|&number| number != 0);
            records.by_use.extend(number.map(|number| ((process, event, number), (call.correlation, stream))));
        }
    })?;
    Ok(records)
}
