//! What the recorder does about each runtime and driver call. Ids differ between releases, so names decide.

use super::cupti::Cupti;
use super::layout::Field;
use super::layout::nvidia::{CUPTI_CB_DOMAIN_DRIVER_API as DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API as RUNTIME_API, *};
use super::wire::{CALLBACK_IDS, Scope, Settings};
use crate::model;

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
        Some(Self { subject, event, records: stem.contains("Record") })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    /// With its suffixes, as in `cudaMemcpy_ptds_v7000`.
    pub name: &'static str,
    pub muted: bool,
    pub can_block: bool,
    /// It has the parameters of `cudaMemcpy`, with a `cudaMemcpyKind`.
    pub names_direction: bool,
    pub ordering: Option<Ordering>,
    /// Whether it starts or stops the profiler.
    pub switches_to: Option<bool>,
}

impl Call {
    fn new(name: &'static str, settings: &Settings, launches_block: bool) -> Self {
        let plain = name.split('_').next().unwrap_or_default();
        let stem = plain.strip_prefix("cuda").or(plain.strip_prefix("cu")).unwrap_or_default();
        let starts_with_one_of = |starts: &str| starts.split(' ').any(|start| stem.starts_with(start));
        let switches_to = matches!(stem, "ProfilerStart" | "ProfilerStop").then_some(stem == "ProfilerStart");
        let only = |starts| Self { name, muted: !starts_with_one_of(starts), switches_to, ..Self::default() };
        match settings.scope {
            Scope::Transfers => return only("Memcpy Memset"),
            Scope::Operations => return only("Memcpy Memset Launch GraphLaunch"),
            Scope::Everything => {}
        }
        let is_in = |names: &[String]| names.iter().any(|listed| listed == plain);
        Self {
            name,
            muted: starts_with_one_of(GETTERS) && !SLOW_GETTERS.contains(&stem),
            can_block: is_in(&settings.blocking_calls) || (launches_block && is_in(&settings.launch_calls)),
            names_direction: matches!(plain, "cudaMemcpy" | "cudaMemcpyAsync"),
            ordering: Ordering::of(name, stem),
            switches_to,
        }
    }

    pub fn needs_callback(&self) -> bool {
        self.can_block || self.ordering.is_some() || self.switches_to.is_some()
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
