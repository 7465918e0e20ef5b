//! Gives a pass its names, lanes and dependencies. Time zero is its first start.

use super::bounds::settle;
use super::pass::{Pass, correlation};
use super::{Machine, names};
use crate::collector::Basis;
use crate::model::{Call, CallIndex, StreamIndex};
use crate::scenario::{ActionIndex, Op, Plan};
use crate::trace::{
    Access, ArgumentsId, Buffer, BufferId, CallId, Certainty, Dependency, DeviceId, Direction, Interval, Kind, Label,
    LabelId, Meta, Nanos, Place, Process, ProcessId, Relation, Shape, Source, Span, StreamId, StreamInfo, ThreadId,
    Trace, TraceBuilder, TrackKey, TrackSlot, Use,
};

const PROCESS: ProcessId = ProcessId(0);

/// How all the spans of one action look, on the host or on the device.
#[derive(Clone, Copy)]
struct Look {
    label: LabelId,
    arguments: Option<ArgumentsId>,
    place: Place,
    track: TrackSlot,
}

struct Assembly<'a> {
    plan: &'a Plan,
    builder: TraceBuilder,
    origin: Nanos,
}

pub fn trace(plan: &Plan, machine: &Machine, mut pass: Pass) -> Trace {
    let mut assembly = Assembly { plan, builder: TraceBuilder::new(meta(plan, machine)), origin: pass.extent().start };
    if pass.failure.is_some() {
        assembly.add_unfinished(&pass);
    }
    assembly.add_work(machine, &mut pass);
    assembly.add_inner_work(&pass);
    assembly.add_steps(&pass);
    assembly.add_ranges(&pass);
    assembly.add_dependencies(&pass);
    assembly.add_accesses(&pass);
    if pass.lost > 0 {
        let warning = format!("GPU operations with no times, because the run stopped: {}", pass.lost);
        assembly.builder.meta.warnings.push(warning);
    }
    drop(pass);
    assembly.builder.finish()
}

fn stream_id(plan: &Plan, stream: StreamIndex) -> StreamId {
    StreamId { device: plan.streams[stream.index()].spec.device, number: stream.0.into() }
}

/// A graph's nodes are shown in the stream that launched it.
fn place_of_work(plan: &Plan, step: CallIndex) -> Place {
    Place::Stream(stream_id(plan, plan.step(step).op.stream().expect("work is in a stream")))
}

fn meta(plan: &Plan, machine: &Machine) -> Meta {
    let streams = (0..).map(StreamIndex).zip(&plan.streams).map(|(index, stream)| {
        let (kind, priority) = (Some(stream.spec.kind), Some(stream.spec.priority));
        (stream_id(plan, index), StreamInfo { name: Some(stream.name.clone()), kind, priority, context: None })
    });
    let process = Process {
        name: plan.name.clone(),
        thread_names: (0..).map(ThreadId).zip(plan.threads.iter().map(|thread| thread.name.clone())).collect(),
        devices: (0..).map(DeviceId).zip(machine.devices.iter().take(plan.devices.len()).cloned()).collect(),
        streams: streams.collect(),
        ..Process::default()
    };
    let is_unmeasured = machine.source == Source::Simulated && plan.devices.len() > 1;
    Meta {
        title: plan.name.clone(),
        source: machine.source,
        producer: is_unmeasured.then(|| "rules between GPUs from NVIDIA's documentation, unmeasured".into()),
        driver: machine.driver.clone(),
        settings: plan.settings.clone(),
        processes: vec![process],
        ..Meta::default()
    }
}

impl Assembly<'_> {
    fn span(&self, time: Interval, label: LabelId) -> Span {
        Span::new(Interval::new(time.start - self.origin, time.end - self.origin), label)
    }

    fn look(&mut self, action: ActionIndex, label: LabelId, place: Place) -> Look {
        let arguments = names::arguments(self.plan, self.plan.action(action));
        Look {
            label,
            arguments: arguments.map(|text| self.builder.arguments.push(&text)),
            place,
            track: self.builder.slot(TrackKey::new(PROCESS, place, self.builder.labels.get(label).kind)),
        }
    }

    fn push(&mut self, step: CallIndex, time: Interval, look: Look) {
        let span =
            Span { correlation: Some(correlation(step)), arguments: look.arguments, ..self.span(time, look.label) };
        self.builder.push(look.track, span);
    }

    /// An action belongs to one thread, so its track is remembered with it.
    fn add_steps(&mut self, pass: &Pass) {
        let plan = self.plan;
        let mut looks = vec![None; plan.actions.len()];
        for (step, time) in pass.steps() {
            let action = plan.steps[step.index()];
            let look = *looks[action.index()].get_or_insert_with(|| {
                let label = names::host_label(plan, plan.action(action), &mut self.builder.labels);
                self.look(action, label, Place::Thread(ThreadId(plan.thread_of(step).0.into())))
            });
            self.push(step, time, look);
        }
    }

    fn add_work(&mut self, machine: &Machine, pass: &mut Pass) {
        let plan = self.plan;
        let mut spans = std::mem::take(&mut pass.work);
        let certainties = match &machine.premises {
            Some(premises) if spans.iter().any(|span| span.basis != Basis::Exact) => {
                settle(plan, premises, pass, &mut spans)
            }
            _ => vec![Certainty::Exact; spans.len()],
        };
        let mut looks = vec![None; plan.actions.len()];
        for (span, certainty) in spans.into_iter().zip(certainties) {
            let step = CallIndex(span.work.step);
            let action = plan.work_of(step, span.work.node);
            let place = place_of_work(plan, step);
            let known: &mut Option<Look> = &mut looks[action.index()];
            let mut look = known.filter(|look| look.place == place).unwrap_or_else(|| {
                let label = names::work_label(plan, plan.action(action), &mut self.builder.labels);
                *known.insert(self.look(action, label, place))
            });
            if certainty != Certainty::Exact {
                look.label = self.builder.labels.intern(Label { certainty, ..*self.builder.labels.get(look.label) });
            }
            self.push(step, span.time, look);
        }
    }

    fn add_inner_work(&mut self, pass: &Pass) {
        for work in &pass.inner_work {
            let label = self.builder.labels.add(&work.name, work.kind, work.shape);
            let span = Span { correlation: Some(correlation(work.step)), ..self.span(work.time, label) };
            self.builder.add(PROCESS, place_of_work(self.plan, work.step), span);
        }
    }

    /// After a failure, a stream with work that was never heard of must not look idle.
    fn add_unfinished(&mut self, pass: &Pass) {
        let label = self.builder.labels.add("did not end", Kind::Unrecorded, Shape::None);
        let (end, mut marked) = (pass.extent().end, vec![false; self.plan.streams.len()]);
        for (step, call) in pass.unfinished(self.plan) {
            let stream = self.plan.step(step).op.stream().expect("work is in a stream");
            if !std::mem::replace(&mut marked[stream.index()], true) {
                let span = self.span(Interval::new(call.start, end), label);
                self.builder.add(PROCESS, Place::Stream(stream_id(self.plan, stream)), span);
            }
        }
    }

    fn add_ranges(&mut self, pass: &Pass) {
        for range in &self.plan.ranges {
            let mut times = range.steps.clone().filter_map(|step| pass.step(CallIndex(step)));
            let Some(first) = times.next() else { continue };
            let label = self.builder.labels.add(&range.name, Kind::Range, Shape::None);
            let span = self.span(first.hull(times.next_back().unwrap_or(first)), label);
            let thread = self.plan.thread_of(CallIndex(range.steps.start));
            self.builder.add(PROCESS, Place::Thread(ThreadId(thread.0.into())), span);
        }
    }

    /// The host's own reads and writes, and the host's side of each upload and download.
    fn add_accesses(&mut self, pass: &Pass) {
        let tables = &mut self.builder.tables;
        tables.buffers = self.plan.buffers.iter().map(|buffer| Buffer { name: buffer.name.clone() }).collect();
        for (step, _) in pass.steps() {
            let (region, used) = match self.plan.step(step).op {
                Op::HostRead { region, .. } => (region, Use::Read),
                Op::HostWrite { region, .. } => (region, Use::Write),
                Op::Copy { from, to, .. } => match Use::by_copy(Direction::between(from.memory, to.memory, false)) {
                    Some(Use::Read) => (from, Use::Read),
                    Some(Use::Write) => (to, Use::Write),
                    None => continue,
                },
                _ => continue,
            };
            let call = CallId { process: PROCESS, correlation: correlation(step) };
            tables.accesses.push(Access { call, buffer: BufferId(region.buffer.0), used });
        }
    }

    fn add_dependencies(&mut self, pass: &Pass) {
        let plan = self.plan;
        let order_of = |(step, time): (CallIndex, Interval)| match plan.step(step).op {
            Op::Order(call) => Some((time.start, step, call)),
            _ => None,
        };
        let mut calls: Vec<_> = pass.steps().filter_map(order_of).collect();
        calls.sort_by_key(|&(start, ..)| start);
        let mut records = vec![None; plan.events.len()];
        for (_, step, call) in calls {
            let (record, recorded_in) = call.event().and_then(|event| records[event.index()]).unzip();
            let relation = match call {
                Call::EventRecord { event, stream } => {
                    records[event.index()] = Some((correlation(step), stream_id(plan, stream)));
                    Relation::RecordsEvent { stream: stream_id(plan, stream) }
                }
                Call::StreamWaitEvent { stream, .. } => {
                    Relation::StreamWaits { stream: stream_id(plan, stream), record, recorded_in }
                }
                Call::EventSynchronize { .. } => Relation::SyncsEvent { record, recorded_in },
                Call::StreamSynchronize { stream } => Relation::SyncsStream { stream: stream_id(plan, stream) },
                Call::DeviceSynchronize { device } => Relation::SyncsDevice { device },
                Call::Spawn { thread } => Relation::StartsThread { thread: ThreadId(thread.0.into()) },
                Call::Join { thread } => Relation::JoinsThread { thread: ThreadId(thread.0.into()) },
                _ => continue,
            };
            let call = CallId { process: PROCESS, correlation: correlation(step) };
            self.builder.tables.dependencies.push(Dependency { call, relation });
        }
    }
}
