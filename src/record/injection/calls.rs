//! What the recorder does about each runtime and driver call. Ids differ between releases, so names decide. What a call
//! does and whether it can block is for the API table to say.

use super::cupti::Cupti;
use super::graphs::GraphCall;
use super::host_functions::Launcher;
use super::layout::Field;
use super::layout::nvidia::{CUPTI_CB_DOMAIN_DRIVER_API as DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API as RUNTIME_API, *};
use super::virtual_memory;
use super::wire::{Scope, Settings};
use crate::model;
use crate::trace::Effect;

/// Above every callback id so far: CUPTI 13 has under 900 in each API.
const CALLBACK_IDS: u32 = 1280;

/// Called by the recorder itself, to learn whether records still reach it.
pub const HEARTBEAT: &str = "cuDriverGetVersion";

/// Calls that only read or set the calling thread's state, by how they start after `cuda` or `cu`. Frameworks make
/// some twenty for each launch, so they would be most of the records and of their cost.
const GETTERS: &str = "GetDevice GetLastError PeekAtLastError GetError GetProcAddress GetDriverEntryPoint \
    GetExportTable GetFuncBySymbol GetKernel RuntimeGetVersion DeviceGet DevicePrimaryCtxGetState CtxGet CtxSetCurrent \
    CtxPushCurrent CtxPopCurrent StreamGet StreamIsCapturing ThreadExchangeStreamCaptureMode PointerGet FuncGetName \
    KernelGetName KernelGetAttribute Occupancy ModuleGetLoadingMode DeviceTotalMem";
/// Named like getters, but they ask the device for its clocks and can take milliseconds.
const SLOW_GETTERS: [&str; 2] = ["GetDeviceProperties", "DeviceGetProperties"];

/// A stream, an event or a context among a call's parameters.
type Handle = Field<*const u8>;

/// What a call syncs, records an event in, or makes wait.
#[derive(Debug, Clone, Copy)]
pub enum Subject {
    Stream(Handle),
    /// The current one, where none is named or the handle is null.
    Context(Option<Handle>),
    /// There is none, or CUPTI has no id for its kind of handle.
    Unknown,
}

/// A call that orders work, and where its handles are. Both APIs put them alike.
#[derive(Debug, Clone, Copy)]
pub struct Ordering {
    pub subject: Subject,
    pub event: Option<Handle>,
    /// It records the event, rather than waiting for anything.
    pub records: bool,
}

impl Ordering {
    /// By exact name rather than by effect: reading parameters that were never checked against the headers could crash
    /// the program.
    fn of(name: &str, stem: &str) -> Option<Self> {
        use Subject::*;
        let (subject, event) = match stem {
            "EventRecord" | "EventRecordWithFlags" => {
                (Stream(cuEventRecord_params::hStream), Some(cuEventRecord_params::hEvent))
            }
            "StreamWaitEvent" => (Stream(cuStreamWaitEvent_params::hStream), Some(cuStreamWaitEvent_params::hEvent)),
            "EventSynchronize" => (Unknown, Some(cuEventSynchronize_params::hEvent)),
            "StreamSynchronize" => (Stream(cuStreamSynchronize_params::hStream), None),
            "CtxSynchronize" if name.ends_with("_v2") => (Context(Some(cuCtxSynchronize_v2_params::ctx)), None),
            "DeviceSynchronize" | "CtxSynchronize" | "ThreadSynchronize" => (Context(None), None),
            "ExecutionCtxSynchronize" => (Unknown, None),
            "CtxRecordEvent" | "GreenCtxRecordEvent" | "ExecutionCtxRecordEvent" => {
                (Unknown, Some(cuCtxRecordEvent_params::hEvent))
            }
            "CtxWaitEvent" | "GreenCtxWaitEvent" | "ExecutionCtxWaitEvent" => {
                (Unknown, Some(cuCtxWaitEvent_params::hEvent))
            }
            _ => return None,
        };
        Some(Self { subject, event, records: Effect::of(name) == Effect::EventRecord })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    /// With its suffixes, as in `cudaMemcpy_ptds_v7000`.
    pub name: &'static str,
    pub muted: bool,
    pub has_site: bool,
    /// Its site is worth having even where a stack is slow to take.
    pub can_block: bool,
    /// It has the parameters of `cudaMemcpy`, with a `cudaMemcpyKind`.
    pub names_direction: bool,
    pub ordering: Option<Ordering>,
    pub graph: Option<GraphCall>,
    pub host_function: Option<Launcher>,
    pub makes_managed_memory: bool,
    pub virtual_memory: Option<virtual_memory::Action>,
    /// Whether it starts or stops the profiler.
    pub switches_to: Option<bool>,
}

impl Call {
    fn new(name: &'static str, settings: &Settings, launches_block: bool) -> Self {
        let plain = name.split('_').next().unwrap_or_default();
        let stem = plain.strip_prefix("cuda").or(plain.strip_prefix("cu")).unwrap_or_default();
        let effect = Effect::of(name);
        let switches_to = matches!(stem, "ProfilerStart" | "ProfilerStop").then_some(stem == "ProfilerStart");
        let only = |is_wanted: bool| Self { name, muted: !is_wanted, switches_to, ..Self::default() };
        match settings.scope {
            Scope::Transfers => return only(matches!(effect, Effect::Copy(_) | Effect::Memset(_))),
            Scope::Operations => return only(effect.submits_work()),
            Scope::Everything => {}
        }
        let muted = GETTERS.split(' ').any(|start| stem.starts_with(start)) && !SLOW_GETTERS.contains(&stem);
        Self {
            name,
            muted,
            // The runtime's launch enters the driver under the same id, and one callback costs less than two.
            has_site: !muted && has_site(effect, stem) && !(effect == Effect::Launch && name.starts_with("cuda")),
            graph: GraphCall::of(effect, stem),
            can_block: Effect::can_wait_for_gpu(name, launches_block),
            names_direction: matches!(plain, "cudaMemcpy" | "cudaMemcpyAsync"),
            ordering: Ordering::of(name, stem),
            host_function: Launcher::of(name),
            virtual_memory: virtual_memory::Action::of(name),
            makes_managed_memory: name == "cuMemAllocManaged",
            switches_to,
        }
    }

    /// Even while nothing is recorded.
    pub fn always_needs_callback(&self) -> bool {
        self.switches_to.is_some() || self.graph.is_some() || self.makes_managed_memory || self.virtual_memory.is_some()
    }

    pub fn needs_callback(&self) -> bool {
        self.has_site || self.ordering.is_some() || self.host_function.is_some()
    }
}

/// Events and polls are left without one: they are many, and neither give the GPU work nor hold the host.
fn has_site(effect: Effect, stem: &str) -> bool {
    const SETTING_UP: [&str; 6] = ["Create", "Destroy", "Instantiate", "MemMap", "MemUnmap", "MemRelease"];
    match effect {
        Effect::Other => !stem.starts_with("Event") && SETTING_UP.iter().any(|part| stem.contains(part)),
        _ => !matches!(effect, Effect::Query | Effect::EventRecord),
    }
}

pub struct Calls(Vec<Call>);

impl Calls {
    pub fn new(cupti: &Cupti, settings: &Settings) -> Self {
        let launches_block =
            std::env::var(model::Settings::LAUNCH_BLOCKING).is_ok_and(|value| model::Settings::blocks_launches(&value));
        Self(Self::ids().map(|(domain, id)| Call::new(cupti.call_name(domain, id), settings, launches_block)).collect())
    }

    fn ids() -> impl Iterator<Item = (u32, u32)> {
        [DRIVER_API, RUNTIME_API].into_iter().flat_map(|domain| (0..CALLBACK_IDS).map(move |id| (domain, id)))
    }

    pub fn get(&self, domain: u32, id: u32) -> Option<&Call> {
        self.0.get((domain.checked_sub(DRIVER_API)? * CALLBACK_IDS + id) as usize).filter(|_| id < CALLBACK_IDS)
    }

    /// Each call that exists, with its domain and id.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, &Call)> {
        let all = Self::ids().zip(&self.0).map(|((domain, id), call)| (domain, id, call));
        all.filter(|(.., call)| call.name.starts_with("cu"))
    }
}
