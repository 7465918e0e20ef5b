//! Turns one process's capture into a trace. Bytes may come in any pieces, and may stop anywhere.

use foldhash::HashMap;
use serde_json::json;

use super::gaps::Gaps;
use super::gpu_watch::Sighting;
use super::memory::MemoryUse;
use super::outline::{Origin, Outline};
use super::reader::Reader;
use super::samples::Samples;
use super::sites::Sites;
use super::waits::Waits;
use super::wire::{self, Launch, Operation, Record};
use crate::format::cupti;
use crate::format::unrecorded::{self, Doubted};
use crate::model::Settings;
use crate::trace::{
    Api, ArgumentsId, Bytes, Correlation, Counter, DeviceId, Effect, Frame, GpuUuid, Interval, Kind, LabelId,
    LaunchShape, Meta, Moment, Nanos, Place, Process, ProcessId, Reading, RecorderCost, Shape, Source, Span, StackId,
    StreamId, ThreadId, Trace, TraceBuilder, TrackKey, TrackSlot, Transfer,
};

/// The environment that a trace keeps.
pub(super) const CUDA_SETTINGS: [&str; 5] = [
    Settings::LAUNCH_BLOCKING,
    Settings::MAX_CONNECTIONS,
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
    Settings::MODULE_LOADING,
    "CUDA_VISIBLE_DEVICES",
];

/// A capture holds one process.
pub(super) const PROCESS: ProcessId = ProcessId(0);

/// The trace's zero: when the process began to be recorded.
#[derive(Debug, Clone, Copy, Default)]
struct Zero(u64);

impl Zero {
    fn at(self, time: u64) -> Nanos {
        // A damaged time must not overflow the sums that every view makes.
        const TEN_YEARS: i64 = 10 * 365 * 86_400 * 1_000_000_000;
        Nanos((time as i64 - self.0 as i64).clamp(-TEN_YEARS, TEN_YEARS))
    }

    fn between(self, start: u64, end: u64) -> Interval {
        Interval::new(self.at(start), self.at(end.max(start)))
    }
}

#[derive(Clone, Default)]
pub struct Decoder {
    reader: Reader,
    outline: Outline,
    zero: Zero,
    builder: TraceBuilder,
    process: Process,
    threads: HashMap<u32, TrackSlot>,
    streams: HashMap<StreamId, TrackSlot>,
    names: HashMap<u32, String>,
    calls: HashMap<u32, (LabelId, Effect)>,
    kernels: HashMap<Launch, LabelId>,
    transfers: HashMap<Shape, LabelId>,
    pub(super) sites: Sites,
    arguments: HashMap<u32, ArgumentsId>,
    open_ranges: HashMap<u64, (u32, u64, LabelId)>,
    /// Kept until it is known which threads are the program's, since CUPTI's own report theirs too.
    overheads: Vec<(u32, Span)>,
    /// Kept until it is known which GPU each stream is on.
    host_functions: Vec<(u32, Span)>,
    samples: Samples,
    memory: MemoryUse,
    waits: Waits,
    gaps: Gaps,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        let mut reader = std::mem::take(&mut self.reader);
        reader.feed(bytes, |record| self.add(record));
        self.reader = reader;
    }

    pub(super) fn was_alive_at(&mut self, time: u64) {
        self.gaps.alive(self.zero.at(time));
    }

    /// For a decoder that has had the whole capture.
    pub(super) fn add_sightings(&mut self, sightings: &[Sighting]) {
        for (&id, device) in &mut self.process.devices {
            let (mut own, mut counter) = (sightings.iter(), None);
            while let Some(sighting) = own.find(|sighting| Some(&sighting.gpu) == device.uuid.as_ref()) {
                device.link = sighting.link;
                let Some(count) = sighting.processes else { continue };
                let tables = &mut self.builder.tables;
                let counter = *counter.get_or_insert_with(|| tables.add_counter(Counter::Processes(id)));
                let at = Moment { process: PROCESS, time: self.zero.at(sighting.time) };
                tables.readings.push(Reading { at, counter, value: count.into() });
            }
        }
    }

    fn add(&mut self, record: Record) {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.outline.add(&record);
        match record {
            Record::Process { time, unix_time, .. } => {
                self.zero = Zero(time);
                self.builder.meta.epoch = Some(Nanos(unix_time as i64));
            }
            Record::Variable { .. } | Record::Failed { .. } => {}
            Record::Attached { driver } => self.builder.meta.driver = cupti::driver_version(driver),
            Record::Started { time, late } => self.gaps.started(self.zero.at(time), late),
            Record::Stopped { time, reason } => {
                self.gaps.stopped(self.zero.at(time), reason);
                self.waits.forget_events();
            }
            Record::Progress { time, complete_until } => {
                self.gaps.progress(self.zero.at(time), self.zero.at(complete_until));
            }
            Record::Finished { time } => self.gaps.finished(self.zero.at(time)),
            Record::Dropped { count, start, end } => self.gaps.dropped(count, self.zero.between(start, end)),
            Record::Name { id, text: name } => _ = self.names.insert(id, text(name)),
            Record::Call { start, end, thread, correlation, name, result } => {
                self.add_call(self.zero.between(start, end), thread, correlation, name, result);
            }
            Record::Kernel { on, launch } => {
                let label = self.kernel_label(launch);
                self.add_operation(on, label);
            }
            Record::Copy { on, transfer } => self.add_copy(on, transfer, None),
            Record::CopyBatch { on, transfer, copies } => self.add_copy(on, transfer, copies.try_into().ok()),
            Record::Memset { on, bytes, memory } => {
                let memory = cupti::memory(memory.into());
                let shape = Shape::Memset { bytes: Some(Bytes(bytes)), memory };
                self.add_transfer(on, Kind::Memset, shape, || memory.memset_name());
            }
            Record::Overhead { start, end, thread, kind } => {
                let label = self.builder.labels.add(cupti::overhead_name(kind), Kind::Overhead, Shape::None);
                self.overheads.push((thread, Span::new(self.zero.between(start, end), label)));
            }
            Record::Device { id, name, multiprocessors, threads_per_multiprocessor } => {
                let device = self.process.devices.entry(DeviceId(id)).or_default();
                device.name = text(name);
                device.multiprocessors = Some(multiprocessors);
                device.threads_per_multiprocessor = Some(threads_per_multiprocessor);
            }
            Record::DeviceUuid { id, uuid } => {
                let uuid = uuid.try_into().ok().and_then(GpuUuid::from_bytes);
                self.process.devices.entry(DeviceId(id)).or_default().uuid = uuid;
            }
            Record::DeviceLimits { id, blocks, registers, shared } => {
                let device = self.process.devices.entry(DeviceId(id)).or_default();
                device.blocks_per_multiprocessor = Some(blocks);
                device.registers_per_multiprocessor = Some(registers);
                device.shared_per_multiprocessor = Some(Bytes(shared.into()));
            }
            Record::GreenContext { id } => self.waits.green_context(id),
            Record::Context { id, device, legacy_stream } => self.waits.context(id, DeviceId(device), legacy_stream),
            Record::Stream { id, context, flag, priority } => {
                self.waits.stream(id, context, cupti::stream_kind(flag), priority as i32);
            }
            Record::StreamName { stream, name } => self.waits.name_stream(stream, text(name)),
            Record::ThreadName { thread, name, chosen } => self.name_thread(thread, text(name), chosen),
            Record::EventRecorded { correlation, event, stream } => self.waits.recorded(correlation, event, stream),
            Record::Awaited { correlation, context, stream, event } => {
                self.waits.awaited(correlation, context, stream, event)
            }
            Record::PythonStack { .. }
            | Record::NativeStack { .. }
            | Record::Caller { .. }
            | Record::PythonFrame { .. }
            | Record::OperatorFrame { .. }
            | Record::ModuleFrame { .. }
            | Record::BackwardFrame { .. }
            | Record::ModuleName { .. }
            | Record::NodeCaptured { .. }
            | Record::NodeCloned { .. }
            | Record::RunsNode { .. }
            | Record::GraphUpdated { .. }
            | Record::SitesLack { .. } => self.sites.add(&record),
            Record::SampledStack { id, caller, frame, native } => self.samples.define_stack(id, caller, frame, native),
            Record::Sample { thread, start, length, stack, state } => {
                let stack = self.sampled_stack(stack);
                self.samples.add(
                    thread,
                    self.zero.between(start, start.saturating_add(length).min(i64::MAX as u64)),
                    stack,
                    state,
                );
            }
            Record::MemoryRefused => self.samples.was_refused_memory = true,
            Record::Allocation { time, device, memory, bytes, is_free, correlation } => {
                self.memory.allocation(
                    self.zero.at(time),
                    device,
                    cupti::memory(memory.into()),
                    bytes,
                    is_free,
                    correlation,
                );
            }
            Record::Paged { time, device, what, amount } => self.memory.paged(self.zero.at(time), device, what, amount),
            Record::HostFunction { start, end, stream, correlation } => {
                let label = self.builder.labels.add("host function", Kind::HostFunction, Shape::None);
                let span = Span::new(self.zero.between(start, end), label);
                self.host_functions.push((stream, Span { correlation: Correlation::new(correlation), ..span }));
            }
            Record::OwnCost { time, thread, reading_sites, operators } => {
                self.builder.tables.recorder_costs.push(RecorderCost {
                    until: Moment { process: PROCESS, time: self.zero.at(time) },
                    thread: ThreadId(thread.into()),
                    reading_sites: Nanos(reading_sites as i64),
                    operators,
                });
            }
            Record::RangeOpened { range, time, thread, name } => {
                let label = self.builder.labels.add(name_in(&self.names, name), Kind::Range, Shape::None);
                self.open_ranges.insert(range, (thread, time, label));
            }
            Record::RangeClosed { range, time } => {
                if let Some((thread, start, label)) = self.open_ranges.remove(&range) {
                    self.gaps.range_closed(self.zero.at(time));
                    self.builder.add(PROCESS, on_thread(thread), Span::new(self.zero.between(start, time), label));
                }
            }
        }
    }

    fn add_call(&mut self, time: Interval, thread: u32, correlation: u32, name: u32, result: u32) {
        let (label, effect) = *self.calls.entry(name).or_insert_with(|| {
            let name = cupti::call_name(name_in(&self.names, name));
            let api = if name.starts_with("cuda") { Api::Runtime } else { Api::Driver };
            (self.builder.labels.add(name, Kind::Call, Shape::Call { api, driver_call: None }), Effect::of(name))
        });
        self.waits.call(correlation, effect, ThreadId(thread.into()), time);
        self.samples.call(thread, time);
        let site = self.sites.of_call(&mut self.builder.tables, correlation);
        let label = site.map_or(label, |site| self.builder.labels.at_site(label, site));
        let arguments = (result != 0).then(|| {
            *self
                .arguments
                .entry(result)
                .or_insert_with(|| self.builder.arguments.push(json!({"error code": result}).to_string()))
        });
        let key = TrackKey::new(PROCESS, on_thread(thread), Kind::Call);
        let slot = *self.threads.entry(thread).or_insert_with(|| self.builder.slot(key));
        self.builder.push(slot, Span { time, label, correlation: Correlation::new(correlation), arguments });
    }

    fn sampled_stack(&mut self, id: u32) -> Option<StackId> {
        self.samples.stack(id, |frames, is_native| {
            let texts = frames.iter().map(|&frame| name_in(&self.names, frame));
            let frames = if is_native {
                self.sites.names.symbols.stack(texts.map(str::as_bytes))
            } else {
                texts.map(Frame::parse).collect()
            };
            frames
                .into_iter()
                .rev()
                .fold(None, |caller, frame| Some(self.sites.interner.push(&mut self.builder.tables, caller, frame)))
        })
    }

    fn kernel_label(&mut self, launch: Launch) -> LabelId {
        *self.kernels.entry(launch).or_insert_with(|| {
            let shape = LaunchShape {
                grid: launch.grid,
                block: launch.block,
                registers: Some(launch.registers),
                static_shared: Some(Bytes(launch.static_shared.into())),
                dynamic_shared: Some(Bytes(launch.dynamic_shared.into())),
                total_shared: None,
            };
            // In place, so that a kernel with many shapes is demangled once.
            let name = self.names.entry(launch.name).or_default();
            *name = cupti::demangle(name).into_owned();
            self.builder.labels.add(name, Kind::Kernel, Shape::Kernel(shape))
        })
    }

    fn add_copy(&mut self, on: Operation, transfer: wire::Transfer, batch: Option<u32>) {
        let copy = Transfer {
            direction: cupti::direction(transfer.direction.into()),
            bytes: Some(Bytes(transfer.bytes)),
            from: cupti::memory(transfer.from.into()),
            to: cupti::memory(transfer.to.into()),
            batch,
        };
        self.add_transfer(on, Kind::Copy, Shape::Copy(copy), || copy.name());
    }

    fn add_transfer(&mut self, on: Operation, kind: Kind, shape: Shape, name: impl FnOnce() -> String) {
        let label = *self.transfers.entry(shape).or_insert_with(|| self.builder.labels.add(&name(), kind, shape));
        self.add_operation(on, label);
    }

    fn add_operation(&mut self, on: Operation, label: LabelId) {
        let stream = StreamId { device: DeviceId(on.device), number: on.stream.into() };
        let key = TrackKey::new(PROCESS, Place::Stream(stream), Kind::Kernel);
        let slot = *self.streams.entry(stream).or_insert_with(|| self.builder.slot(key));
        let time = self.zero.between(on.start, on.end);
        self.gaps.operation(time.start);
        let site = self.sites.of_operation(&mut self.builder.tables, on.correlation);
        let label = site.map_or(label, |site| self.builder.labels.at_site(label, site));
        self.builder.push(slot, Span { correlation: Correlation::new(on.correlation), ..Span::new(time, label) });
    }

    fn name_thread(&mut self, thread: u32, name: String, chosen: bool) {
        let (names, id) = (&mut self.process.thread_names, ThreadId(thread.into()));
        if chosen {
            names.insert(id, name);
        } else if name != self.outline.origin.program {
            // A thread that nobody has named has its program's name.
            names.entry(id).or_insert(name);
        }
    }

    /// The trace so far, of a process that is still running.
    pub fn snapshot(&self) -> Trace {
        let mut so_far = self.clone();
        so_far.gaps.still_running();
        so_far.finish()
    }

    pub fn finish(mut self) -> Trace {
        let failure = self.outline.failure().map(|failure| failure.to_string());
        let builder = &mut self.builder;
        for &(thread, start, label) in self.open_ranges.values() {
            let start = self.zero.at(start);
            builder.add(PROCESS, on_thread(thread), Span::new(Interval::new(start, self.gaps.end_after(start)), label));
        }
        for &(thread, span) in self.overheads.iter().filter(|(thread, _)| self.threads.contains_key(thread)) {
            builder.add(PROCESS, on_thread(thread), span);
        }
        for &(stream, span) in &self.host_functions {
            self.waits.stream_id(stream).inspect(|&stream| builder.add(PROCESS, Place::Stream(stream), span));
        }
        let caveats = [self.samples.warning(), self.memory.warning()];
        builder.tables.samples = self.samples.finish(|thread| self.threads.contains_key(&thread));
        self.memory.finish(&mut builder.tables);
        self.process.streams = self.waits.finish(builder);
        let threads = self.threads.keys().map(|&thread| on_thread(thread));
        let places: Vec<Place> = threads.chain(self.streams.keys().copied().map(Place::Stream)).collect();
        let damage =
            self.reader.is_damaged().then(|| "the capture is damaged, and only what came before was read".to_owned());
        let mut warnings = self.gaps.finish(builder, &places, failure.or(damage));
        warnings.extend(self.sites.warnings());
        warnings.extend(caveats.into_iter().flatten());
        // CUPTI doesn't time every node of a graph: host nodes, for one, or all the turns of a loop that was made
        // before the recording began. In a capture that is still growing, the rest may just not have come yet.
        if !self.gaps.is_still_running() {
            unrecorded::mark_holes_in_graphs(builder);
            unrecorded::mark_missing_work(builder, Doubted::Graphs, &[]);
        }

        let Origin { pid, program, host, variables } = self.outline.origin.clone();
        self.process.thread_names.entry(ThreadId(pid.into())).or_insert_with(|| "main".to_owned());
        builder.meta = Meta {
            title: program.clone(),
            source: Source::Measured,
            producer: Some("cuwhy record".to_owned()),
            settings: variables.into_iter().filter(|(name, _)| CUDA_SETTINGS.contains(&name.as_str())).collect(),
            processes: vec![Process {
                name: program,
                pid: Some(pid.into()),
                rank: self.outline.origin.rank(),
                world_size: self.outline.origin.world_size(),
                host: Some(host),
                ..self.process
            }],
            warnings,
            ..std::mem::take(&mut builder.meta)
        };
        self.builder.finish()
    }
}

fn on_thread(thread: u32) -> Place {
    Place::Thread(ThreadId(thread.into()))
}

fn name_in(names: &HashMap<u32, String>, id: u32) -> &str {
    names.get(&id).map_or("", String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::wire::{MAGIC, Stop, Wire};
    use crate::trace::Relation;

    #[test]
    fn a_wait_is_not_tied_to_an_event_record_from_before_a_pause() {
        let mut capture = MAGIC.to_vec();
        let records = [
            Record::Name { id: 0, text: b"cudaEventSynchronize" },
            Record::EventRecorded { correlation: 1, event: 9, stream: 7 },
            Record::Stopped { time: 10, reason: Stop::Requested },
            Record::Started { time: 20, late: true },
            Record::Awaited { correlation: 5, context: 1, stream: 0, event: 9 },
            Record::Call { start: 30, end: 40, thread: 1, correlation: 5, name: 0, result: 0 },
        ];
        records.iter().for_each(|record| record.put(&mut capture));
        let mut decoder = Decoder::default();
        decoder.feed(&capture);
        assert_eq!(
            decoder.finish().tables.dependencies[0].relation,
            Relation::SyncsEvent { record: None, recorded_in: None }
        );
    }
}
