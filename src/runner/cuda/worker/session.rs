//! Everything that a plan needs on the GPU, and one pass over it.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::blas::{BlasHandle, Cublas};
use super::clocks::{CudaClocks, Instruments};
use super::driver::{Context, Cuda, CudaError, Event, Stream, host_now, switch_profiler};
use super::kernels::Kernels;
use super::memory::{self, Buffers};
use super::steps::Running;
use crate::collector::{Collector, Record};
use crate::model::{Call, CallIndex, ThreadIndex};
use crate::runner::cuda::protocol::{Hardware, Reply};
use crate::runner::{PassKind, RunError, starts};
use crate::scenario::{Op, Plan};
use crate::trace::{DeviceId, Timing};

const TIMED_PERIOD: Duration = Duration::from_millis(40);
/// After a fault no event can be read, so the pass where faults show is collected eagerly.
const WARM_UP_PERIOD: Duration = Duration::from_micros(100);

pub struct Session<'a> {
    pub plan: &'a Plan,
    pub timing: Timing,
    pub launches_block: bool,
    /// If so, a copy or memset needs no event before it.
    pub turns_are_known: bool,
    /// These get one even so.
    pub must_be_measured: HashSet<CallIndex>,
    /// These two are by device.
    pub contexts: Vec<Context>,
    pub kernels: Vec<Kernels>,
    pub streams: Vec<Stream>,
    pub events: Vec<Event>,
    pub buffers: Buffers<'a>,
    pub blas: Option<(Cublas, Handles)>,
    /// How many times a pass launches each graph.
    pub launches: Vec<u32>,
    pub instruments: Instruments,
    pub collector: Collector<CudaClocks>,
}

impl<'a> Session<'a> {
    pub fn open(
        plan: &'a Plan,
        hardware: &Hardware,
        timing: Timing,
        turns_are_known: bool,
        batches: impl FnMut(Vec<Record>) + Send + 'static,
    ) -> Result<Self, RunError> {
        let contexts = (0..plan.devices.len()).map(Context::primary).collect::<Cuda<Vec<_>>>()?;
        let free = contexts.iter().map(|context| context.free_memory()).collect::<Cuda<Vec<_>>>()?;
        plan.check_fits(&free, memory::free_on_host())?;
        let on = |device: DeviceId| contexts[device.0 as usize].make_current();
        let streams = plan.streams.iter().map(|stream| stream.spec);
        let streams = streams.map(|spec| on(spec.device).and_then(|()| Stream::new(spec.kind, spec.priority)));
        let streams = streams.collect::<Cuda<_>>()?;
        let events =
            plan.events.iter().map(|event| on(event.device.unwrap_or_default()).and_then(|()| Event::new(false)));
        let events = events.collect::<Cuda<_>>()?;
        let (mut kernels, mut spins) = (Vec::new(), Vec::new());
        for (device, &context) in (0..).map(DeviceId).zip(&contexts) {
            on(device)?;
            let loaded = Kernels::load(plan, hardware, device)?;
            spins.push((context, loaded.built_in("spin")?));
            kernels.push(loaded);
        }
        let blas = open_blas(plan, hardware, &contexts)?;

        let (mut launches, mut slots) = (vec![0; plan.graphs.len()], 0);
        for op in plan.steps.iter().map(|&action| &plan.action(action).op) {
            slots += usize::from(times_itself(op, timing));
            if let Op::Order(Call::GraphLaunch { graph, .. }) = op {
                launches[graph.index()] += 1;
            }
        }
        for (graph, &count) in plan.graphs.iter().zip(&launches) {
            let nodes = graph.nodes.iter().filter(|node| times_itself(&plan.action(node.action).op, timing));
            slots += nodes.count() * count as usize;
        }
        let (instruments, clocks) = Instruments::new(&spins, slots)?;
        let collector = Collector::spawn(clocks, contexts.len(), batches);
        let buffers = Buffers::new(plan);
        Ok(Self {
            plan,
            timing,
            launches_block: plan.model_settings().launch_blocking,
            turns_are_known,
            must_be_measured: starts::must_be_measured(plan),
            contexts,
            kernels,
            streams,
            events,
            buffers,
            blas,
            launches,
            instruments,
            collector,
        })
    }

    pub fn synchronize(&self) -> Cuda<()> {
        self.contexts.iter().try_for_each(|context| context.synchronize())
    }

    pub fn run_pass(&self, kind: PassKind) -> Result<Reply, RunError> {
        let plan = self.plan;
        if self.timing == Timing::Cupti {
            switch_profiler(kind != PassKind::Uninstrumented)?;
        }
        let reset = self.buffers.reset(&self.contexts);
        reset.map_err(|(buffer, error)| plan.source.error(plan.buffer(buffer).position, error.message, None))?;
        self.instruments.clear()?;
        self.synchronize()?;
        let running = Running::new(self, kind);
        let host_wall = std::thread::scope(|scope| {
            for thread in 1..plan.threads.len() as u32 {
                let running = &running;
                scope.spawn(move || running.run_thread(ThreadIndex(thread)));
            }
            running.introduce(ThreadIndex(0));
            running.await_threads_ready();
            // An uninstrumented pass anchors the clocks too, so that both kinds start equally warm.
            self.collector.begin_pass(match kind {
                PassKind::WarmUp => Some(WARM_UP_PERIOD),
                PassKind::Timed | PassKind::Calibrating => Some(TIMED_PERIOD),
                PassKind::Uninstrumented => None,
            });
            let start = host_now();
            running.run_thread(ThreadIndex(0));
            running.await_threads_and_devices();
            host_now() - start
        });
        let closing = Some(self.collector.end_pass()).filter(|_| kind != PassKind::Uninstrumented);
        let failure = running.finish();
        if failure.is_none() {
            self.undo_peer_access()?;
        }
        Ok(Reply::PassOver { host_wall, closing, failure })
    }

    fn undo_peer_access(&self) -> Cuda<()> {
        self.plan.actions.iter().try_for_each(|action| {
            let Op::EnablePeerAccess { peer } = action.op else { return Ok(()) };
            self.contexts[action.device.0 as usize].make_current()?;
            self.contexts[peer.0 as usize].set_reachable(false)
        })
    }
}

/// Whether the step's work writes its own start and end.
pub fn times_itself(op: &Op, timing: Timing) -> bool {
    op.can_time_itself() && (timing != Timing::Events || matches!(op, Op::HostFunction { .. }))
}

type Handles = HashMap<(ThreadIndex, DeviceId), BlasHandle>;

fn open_blas(plan: &Plan, hardware: &Hardware, contexts: &[Context]) -> Result<Option<(Cublas, Handles)>, RunError> {
    let Some(first) = plan.actions.iter().find(|action| matches!(action.op, Op::Blas { .. })) else { return Ok(None) };
    let at_first = |error: CudaError| plan.source.error(first.position, error.message, None);
    let (library, mut handles) = (Cublas::open(hardware.driver.0).map_err(at_first)?, Handles::default());
    for step in (0..plan.steps.len() as u32).map(CallIndex) {
        let calls = match &plan.step(step).op {
            Op::Capture { graph } => &plan.graphs[graph.index()].steps[..],
            _ => std::slice::from_ref(&plan.steps[step.index()]),
        };
        for action in calls.iter().map(|&call| plan.action(call)).filter(|action| matches!(action.op, Op::Blas { .. }))
        {
            if let std::collections::hash_map::Entry::Vacant(slot) =
                handles.entry((plan.thread_of(step), action.device))
            {
                contexts[action.device.0 as usize].make_current()?;
                slot.insert(library.handle().map_err(at_first)?);
            }
        }
    }
    Ok(Some((library, handles)))
}
