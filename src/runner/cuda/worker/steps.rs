//! One pass: each thread makes its calls, and tells the collector what to look for.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use cudarc::driver::sys;

use super::driver::{Cuda, CudaError, Event, Handle, check, host_now, made, spin_for};
use super::session::{Session, times_itself};
use super::submit::{Callbacks, Reporting};
use crate::collector::{Basis, Moment, Record, Slot, Timing, WorkId};
use crate::model::{Call, CallIndex, GraphIndex, StreamIndex, ThreadIndex};
use crate::runner::PassKind;
use crate::runner::cuda::cupti;
use crate::runner::pass::Failure;
use crate::scenario::{Action, Op};
use crate::trace::{self, Interval, Memory, Mode, Nanos, ReadResult, StreamKind, ThreadId};

/// A query later than this after a call's return, as when the thread was interrupted, says nothing of that moment.
const PROMPT: Nanos = Nanos::micros(10);
/// Only this many threads spin while they wait to be started. Later ones sleep, and leave the cores to those running.
const SPINNING_THREADS: u32 = 4;

/// A thread's stages. It exists before the pass and spins until its step starts it, so starting it costs no time.
#[derive(Clone, Copy)]
enum Stage {
    Ready = 1,
    Started,
    Finished,
}

struct Instance {
    graph: Handle<sys::CUgraphExec_st>,
    /// For each node that times itself, the slot of its first run.
    first_slots: Vec<Option<Slot>>,
    launched: Mutex<u32>,
}

pub struct Running<'a> {
    session: &'a Session<'a>,
    kind: PassKind,
    stages: Vec<AtomicU8>,
    slots_taken: AtomicU32,
    instances: Vec<OnceLock<Instance>>,
    callbacks: Mutex<Callbacks>,
    failure: OnceLock<Failure>,
}

/// One thread in one step.
struct Caller<'a> {
    running: &'a Running<'a>,
    session: &'a Session<'a>,
    thread: ThreadIndex,
    step: u32,
    callbacks: Callbacks,
}

impl<'a> Running<'a> {
    pub fn new(session: &'a Session<'a>, kind: PassKind) -> Self {
        Self {
            session,
            kind,
            stages: session.plan.threads.iter().map(|_| AtomicU8::new(0)).collect(),
            slots_taken: AtomicU32::new(0),
            instances: session.plan.graphs.iter().map(|_| OnceLock::new()).collect(),
            callbacks: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    fn reach(&self, thread: ThreadIndex, stage: Stage) {
        self.stages[thread.index()].fetch_max(stage as u8, Ordering::Release);
    }

    /// False once the pass has failed, so that nothing waits for good.
    fn is_before(&self, thread: ThreadIndex, stage: Stage) -> bool {
        self.stages[thread.index()].load(Ordering::Acquire) < stage as u8 && self.failure.get().is_none()
    }

    fn await_stage(&self, thread: ThreadIndex, stage: Stage) {
        while self.is_before(thread, stage) {
            std::thread::yield_now();
        }
    }

    fn await_others(&self, stage: Stage) {
        (1..self.stages.len() as u32).for_each(|thread| self.await_stage(ThreadIndex(thread), stage));
    }

    pub fn await_threads_ready(&self) {
        self.await_others(Stage::Ready);
    }

    pub fn await_threads_and_devices(&self) {
        self.await_others(Stage::Finished);
        if let Err(error) = self.session.synchronize() {
            self.fail(None, error);
        }
    }

    fn fail(&self, step: Option<u32>, CudaError { message, is_fault }: CudaError) {
        let _ = self.failure.set(Failure { step, message, is_fault });
    }

    /// Says that the calling thread is the plan's `thread`.
    pub fn introduce(&self, thread: ThreadIndex) {
        // SAFETY: it takes nothing and can't fail.
        let system_id = ThreadId(unsafe { libc::gettid() } as u64);
        let _ = self.session.collector.timings().send(Timing::Known(Record::Thread { thread: thread.0, system_id }));
    }

    pub fn run_thread(&self, thread: ThreadIndex) {
        if thread != ThreadIndex(0) {
            self.introduce(thread);
            self.warm_new_thread().unwrap_or_else(|error| self.fail(None, error));
            self.reach(thread, Stage::Ready);
            let ahead = ThreadIndex(thread.0.saturating_sub(SPINNING_THREADS));
            while ahead.0 > 0 && self.is_before(ahead, Stage::Started) {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            self.await_stage(thread, Stage::Started);
        }
        let mut caller = Caller { running: self, session: self.session, thread, step: 0, callbacks: Vec::new() };
        for step in self.session.plan.threads[thread.index()].steps.clone().take_while(|_| self.failure.get().is_none())
        {
            caller.step = step;
            caller.run(self.session.plan.step(CallIndex(step))).unwrap_or_else(|error| self.fail(Some(step), error));
        }
        self.callbacks.lock().expect("no thread panicked").append(&mut caller.callbacks);
        self.reach(thread, Stage::Finished);
    }

    /// The driver sets up a thread, and its per-thread stream, on first use.
    fn warm_new_thread(&self) -> Cuda<()> {
        let session = self.session;
        session.contexts[0].make_current()?;
        for (planned, stream) in session.plan.streams.iter().zip(&session.streams) {
            if planned.spec.kind == StreamKind::PerThread {
                session.contexts[planned.spec.device.0 as usize].make_current()?;
                stream.synchronize()?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Option<Failure> {
        if self.failure.get().is_some() {
            // The devices may not be idle, so CUDA may still call these. The process is about to end.
            std::mem::forget(self.callbacks);
            return self.failure.into_inner();
        }
        for instance in self.instances.iter().filter_map(OnceLock::get) {
            // SAFETY: the devices are idle, and the handle is dropped with `self`.
            unsafe { sys::cuGraphExecDestroy(instance.graph.0) };
        }
        None
    }
}

impl Caller<'_> {
    fn is_instrumented(&self) -> bool {
        self.running.kind != PassKind::Uninstrumented
    }

    /// After a fault, only host memory can be read. A built-in kernel that faults does so in the warm-up.
    fn stamps_on_device(&self) -> bool {
        self.running.kind != PassKind::WarmUp && self.session.plan.user_code.is_empty()
    }

    fn tell(&self, timing: Timing<Event>) {
        if self.is_instrumented() {
            let _ = self.session.collector.timings().send(timing);
        }
    }

    fn timed<T>(&mut self, call: impl FnOnce(&mut Self) -> Cuda<T>) -> Cuda<T> {
        if !self.is_instrumented() {
            return call(self);
        }
        let start = host_now();
        let (outcome, end) = (call(self), host_now());
        self.tell(Timing::Known(Record::Step { step: self.step, time: Interval::new(start, end) }));
        outcome
    }

    fn run(&mut self, action: &Action) -> Cuda<()> {
        self.session.contexts[action.device.0 as usize].make_current()?;
        if action.op.work_stream().is_some() {
            return self.submit(action);
        }
        if let Op::Order(Call::GraphLaunch { stream, graph }) = action.op {
            return self.launch_graph(action, stream, graph);
        }
        if let Some(result) = self.timed(|caller| caller.call(&action.op))? {
            self.tell(Timing::Known(Record::Read { step: self.step, result }));
        }
        Ok(())
    }

    /// A call with no work of its own.
    fn call(&mut self, op: &Op) -> Cuda<Option<ReadResult>> {
        let Session { streams, events, contexts, buffers, .. } = self.session;
        let answer = |is_ready| Some(if is_ready { ReadResult::Ready } else { ReadResult::NotReady });
        let stream = op.stream().map(|stream| streams[stream.index()]);
        match *op {
            Op::Order(Call::EventQuery { event }) => return events[event.index()].has_happened().map(answer),
            Op::Order(Call::StreamQuery { stream }) => return streams[stream.index()].is_idle().map(answer),
            Op::HostRead { region, value } => {
                return Ok(Some(ReadResult::Differing(buffers.count_differing(&region, value))));
            }
            Op::HostWrite { region, value } => buffers.write(&region, value),
            Op::HostWork { time } => spin_for(time),
            Op::Order(Call::EventRecord { event, stream }) => events[event.index()].record(streams[stream.index()])?,
            Op::Order(Call::StreamWaitEvent { event, stream }) => {
                streams[stream.index()].wait_for(events[event.index()])?
            }
            Op::Order(Call::EventSynchronize { event }) => events[event.index()].synchronize()?,
            Op::Order(Call::StreamSynchronize { stream }) => streams[stream.index()].synchronize()?,
            Op::Order(Call::DeviceSynchronize { device }) => contexts[device.0 as usize].synchronize()?,
            Op::Order(Call::Spawn { thread }) => self.running.reach(thread, Stage::Started),
            Op::Order(Call::Join { thread }) => self.running.await_stage(thread, Stage::Finished),
            Op::Capture { graph } => self.capture(graph)?,
            Op::Allocate { buffer, .. } => buffers.allocate(buffer, stream)?,
            Op::Free { buffer, .. } => buffers.free(buffer, stream)?,
            Op::Register { buffer } => buffers.register(buffer)?,
            Op::Unregister { buffer } => buffers.unregister(buffer)?,
            Op::EnablePeerAccess { peer } => contexts[peer.0 as usize].set_reachable(true)?,
            // Every step makes its own device current.
            Op::SetDevice => {}
            ref other => unreachable!("{other:?} has work"),
        }
        Ok(None)
    }

    /// Slots for work that times itself and will run this many times.
    fn reserve(&self, action: &Action, runs: u32) -> Option<(Slot, Reporting)> {
        (self.is_instrumented() && times_itself(&action.op, self.session.timing)).then(|| {
            let (instruments, first) =
                (&self.session.instruments, self.running.slots_taken.fetch_add(runs, Ordering::Relaxed));
            let (slot, stamps) = (Slot(first), &instruments.host_stamps[first as usize..][..runs as usize]);
            let on_device = instruments.device_stamps[action.device.0 as usize];
            let first_stamp = if self.stamps_on_device() { on_device.address(slot) } else { stamps.as_ptr() as u64 };
            (slot, Reporting { stamps, first_stamp, counter: on_device.counter(slot) })
        })
    }

    fn tell_slot(&self, action: &Action, node: u32, slot: Slot) {
        let work = WorkId { step: self.step, node };
        self.tell(match action.op {
            Op::HostFunction { .. } => Timing::HostFunction { work, slot },
            _ => Timing::Kernel { work, device: action.device, slot, needs_fetch: self.stamps_on_device() },
        });
    }

    fn submit(&mut self, action: &Action) -> Cuda<()> {
        let reserved = self.reserve(action, 1);
        let reporting = reserved.map(|(_, reporting)| reporting).unwrap_or_default();
        let submit = |caller: &mut Self| caller.session.submit(caller.thread, action, reporting, &mut caller.callbacks);
        let Some((slot, _)) = reserved else {
            let is_transfer = matches!(action.op, Op::Copy { .. } | Op::Memset { .. });
            let by_end = is_transfer
                && self.session.timing != trace::Timing::Events
                && !self.session.must_be_measured.contains(&CallIndex(self.step));
            return self.bracket(action, if by_end { Basis::EndEvent } else { Basis::Events }, submit);
        };
        self.timed(submit)?;
        self.tell_slot(action, 0, slot);
        Ok(())
    }

    /// For work that can't time itself. The events count in the call's time, since a full queue blocks them too.
    fn bracket(&mut self, action: &Action, basis: Basis, call: impl FnOnce(&mut Self) -> Cuda<()>) -> Cuda<()> {
        let (session, device) = (self.session, action.device);
        let needs_events = match self.running.kind {
            PassKind::WarmUp => true,
            PassKind::Timed => session.timing != trace::Timing::Cupti || !cupti::sees(&action.op),
            PassKind::Calibrating | PassKind::Uninstrumented => false,
        };
        if !needs_events {
            return self.timed(call);
        }
        let stream = session.streams[action.op.stream().expect("work is in a stream").index()];
        let mark = || session.instruments.mark(device, stream).map(Moment::Event);
        let (before, after) = self.timed(|caller| {
            let needs_no_event = basis == Basis::EndEvent && session.turns_are_known;
            let before = if needs_no_event { Moment::Host(host_now()) } else { mark()? };
            call(caller)?;
            // An event after a call that blocked would come a round trip after the work's end. If the stream is
            // idle, the return itself bounds the end.
            let returned = host_now();
            let has_ended =
                may_block(&action.op, session.launches_block) && stream.is_idle()? && host_now() - returned < PROMPT;
            Ok((before, if has_ended { Moment::Host(returned) } else { mark()? }))
        })?;
        let basis = if let (Basis::EndEvent, Moment::Host(_)) = (basis, after) { Basis::Return } else { basis };
        self.tell(Timing::Between { work: WorkId { step: self.step, node: 0 }, device, before, after, basis });
        Ok(())
    }

    fn capture(&mut self, index: GraphIndex) -> Cuda<()> {
        let session = self.session;
        let captured = &session.plan.graphs[index.index()];
        let origin = session.streams[captured.stream.index()];
        // Relaxed, or the collector's queries would end the capture.
        // SAFETY: streams are never destroyed.
        check(unsafe {
            sys::cuStreamBeginCapture_v2(origin.0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
        })?;
        let mut first_slots = Vec::new();
        for action in captured.steps.iter().map(|&action| session.plan.action(action)) {
            session.contexts[action.device.0 as usize].make_current()?;
            if action.op.work_stream().is_some() {
                let (slot, reporting) = self.reserve(action, session.launches[index.index()]).unzip();
                session.submit(self.thread, action, reporting.unwrap_or_default(), &mut self.callbacks)?;
                first_slots.push(slot);
            } else {
                self.call(&action.op)?;
            }
        }
        session.contexts[session.plan.streams[captured.stream.index()].spec.device.0 as usize].make_current()?;
        // SAFETY: each call writes one handle, and the template is destroyed once it has been instantiated.
        let graph = unsafe {
            let template = made(|template| sys::cuStreamEndCapture(origin.0, template))?;
            let graph = made(|graph| sys::cuGraphInstantiateWithFlags(graph, template, 0))?;
            check(sys::cuGraphDestroy(template))?;
            Handle(graph)
        };
        let _ = self.running.instances[index.index()].set(Instance { graph, first_slots, launched: Mutex::new(0) });
        Ok(())
    }

    fn launch_graph(&mut self, action: &Action, stream: StreamIndex, index: GraphIndex) -> Cuda<()> {
        let (plan, running) = (self.session.plan, self.running);
        let instance = running.instances[index.index()].get().expect("the plan captures a graph before launching it");
        // Held over the launch, so that the count of launches is the count of runs.
        let mut launched = instance.launched.lock().expect("no thread panicked");
        let raw_stream = self.session.streams[stream.index()].0;
        // SAFETY: the graph lives until the pass is over, and the plan keeps its buffers alive.
        let launch = |_: &mut Self| check(unsafe { sys::cuGraphLaunch(instance.graph.0, raw_stream) });
        if instance.first_slots.contains(&None) {
            self.bracket(action, Basis::WholeGraph, launch)?;
        } else {
            self.timed(launch)?;
        }
        for (node, (first, planned)) in (0..).zip(instance.first_slots.iter().zip(&plan.graphs[index.index()].nodes)) {
            if let Some(Slot(first)) = first {
                self.tell_slot(plan.action(planned.action), node, Slot(first + *launched));
            }
        }
        *launched += 1;
        Ok(())
    }
}

/// Whether it is worth a query to find out. The answer is never assumed.
fn may_block(op: &Op, launches_block: bool) -> bool {
    match op {
        Op::Copy { from, to, mode, .. } => {
            *mode == Mode::Plain || to.memory == Memory::Pageable || ![from.memory, to.memory].contains(&Memory::Device)
        }
        Op::Memset { mode, .. } => *mode == Mode::Plain,
        Op::Blas { routine, .. } => launches_block || routine.returns_result(),
        _ => launches_block,
    }
}
