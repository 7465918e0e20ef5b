//! Streams, and what each sync and event call concerned. Records come in any order, so they are joined at the end.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::decoder::PROCESS;
use crate::trace::{
    CallId, Correlation, Dependency, DeviceId, Effect, Interval, Kind, Place, Relation, Shape, Span, StreamId,
    StreamInfo, StreamKind, ThreadId, TraceBuilder,
};

/// A call that recorded an event, and its stream.
type EventRecord = (u32, u32);

#[derive(Debug, Clone, Copy)]
struct Sync {
    correlation: u32,
    context: u32,
    stream: u32,
    record: Option<EventRecord>,
}

/// Calls go by correlation id; streams and contexts by CUPTI's numbers, each unique in the process.
#[derive(Debug, Clone, Default)]
pub struct Waits {
    devices: HashMap<u32, DeviceId>,
    green_contexts: HashSet<u32>,
    streams: HashMap<u32, StreamInfo>,
    calls: HashMap<u32, (Effect, ThreadId, Interval)>,
    syncs: Vec<Sync>,
    records: Vec<EventRecord>,
    latest_record: HashMap<u64, EventRecord>,
}

impl Waits {
    pub fn context(&mut self, context: u32, device: DeviceId, legacy_stream: u32) {
        self.devices.insert(context, device);
        // In other records, stream 0 stands for none.
        if legacy_stream != 0 {
            let stream = self.streams.entry(legacy_stream).or_default();
            (stream.context, stream.kind) = (stream.context.or(Some(context)), Some(StreamKind::Legacy));
        }
    }

    pub fn green_context(&mut self, context: u32) {
        self.green_contexts.insert(context);
    }

    pub fn stream(&mut self, id: u32, context: u32, kind: Option<StreamKind>, priority: i32) {
        let stream = self.streams.entry(id).or_default();
        (stream.context, stream.kind, stream.priority) = (Some(context), stream.kind.or(kind), Some(priority));
    }

    pub fn name_stream(&mut self, id: u32, name: String) {
        self.streams.entry(id).or_default().name = Some(name);
    }

    pub fn call(&mut self, correlation: u32, effect: Effect, thread: ThreadId, time: Interval) {
        if effect.wait_name().is_some() {
            self.calls.insert(correlation, (effect, thread, time));
        }
    }

    pub fn recorded(&mut self, correlation: u32, event: u64, stream: u32) {
        self.records.push((correlation, stream));
        self.latest_record.insert(event, (correlation, stream));
    }

    /// While recording is off, any event may be recorded again unseen.
    pub fn forget_events(&mut self) {
        self.latest_record.clear();
    }

    /// These and `recorded` do come in the order in which they were made.
    pub fn awaited(&mut self, correlation: u32, context: u32, stream: u32, event: u64) {
        self.syncs.push(Sync { correlation, context, stream, record: self.latest_record.get(&event).copied() });
    }

    pub fn stream_id(&self, number: u32) -> Option<StreamId> {
        let device = *self.devices.get(&self.streams.get(&number)?.context?)?;
        Some(StreamId { device, number: number.into() })
    }

    fn relation(&self, sync: &Sync, effect: Effect) -> Option<Relation> {
        let record = sync.record.and_then(|(call, _)| Correlation::new(call));
        let recorded_in = sync.record.and_then(|(_, stream)| self.stream_id(stream));
        // A green context's sync waits for its own streams alone, so it is no sync of the device.
        let device = self.devices.get(&sync.context).copied().filter(|_| !self.green_contexts.contains(&sync.context));
        Relation::of_wait(effect, device, self.stream_id(sync.stream), record, recorded_in)
    }

    /// Adds the dependencies and the syncs' spans, and returns what is known of each stream.
    pub fn finish(&self, builder: &mut TraceBuilder) -> BTreeMap<StreamId, StreamInfo> {
        let dependency = |call, relation: Option<Relation>| {
            let call = CallId { process: PROCESS, correlation: Correlation::new(call)? };
            Some(Dependency { call, relation: relation? })
        };
        for &(call, stream) in &self.records {
            let relation = self.stream_id(stream).map(|stream| Relation::RecordsEvent { stream });
            builder.tables.dependencies.extend(dependency(call, relation));
        }
        for sync in &self.syncs {
            // Other calls, such as cudaFree, may sync inside.
            let Some(&(effect, thread, time)) = self.calls.get(&sync.correlation) else { continue };
            builder.tables.dependencies.extend(dependency(sync.correlation, self.relation(sync, effect)));
            let label = builder.labels.add(effect.wait_name().unwrap_or_default(), Kind::Sync, Shape::None);
            let span = Span { correlation: Correlation::new(sync.correlation), ..Span::new(time, label) };
            builder.add(PROCESS, Place::Thread(thread), span);
        }
        self.streams.iter().filter_map(|(&number, info)| Some((self.stream_id(number)?, info.clone()))).collect()
    }
}
