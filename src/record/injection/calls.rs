//! What the recorder does about each runtime and driver call. Ids differ between releases, so names decide.

use super::cupti::{Cupti, DRIVER_API, RUNTIME_API};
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

/// A call that orders work: the offsets of the handles among its parameters, which both APIs put alike.
#[derive(Debug, Clone, Copy)]
pub struct Ordering {
    pub stream: Option<usize>,
    pub event: Option<usize>,
    /// It records the event, rather than waiting for anything.
    pub records: bool,
}

impl Ordering {
    fn of(stem: &str) -> Option<Self> {
        let (stream, event) = match stem {
            "EventRecord" | "EventRecordWithFlags" => (Some(8), Some(0)),
            "StreamWaitEvent" => (Some(0), Some(8)),
            "EventSynchronize" => (None, Some(0)),
            "StreamSynchronize" => (Some(0), None),
            "DeviceSynchronize" | "CtxSynchronize" | "ThreadSynchronize" => (None, None),
            _ => return None,
        };
        Some(Self { stream, event, records: stem.starts_with("EventRecord") })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    /// With its suffixes, as in `cudaMemcpy_ptds_v7000`.
    pub name: &'static str,
    pub muted: bool,
    pub can_block: bool,
    /// Its fourth parameter is a `cudaMemcpyKind`.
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
            muted: starts_with_one_of(GETTERS),
            can_block: is_in(&settings.blocking_calls) || (launches_block && is_in(&settings.launch_calls)),
            names_direction: matches!(plain, "cudaMemcpy" | "cudaMemcpyAsync"),
            ordering: Ordering::of(stem),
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
