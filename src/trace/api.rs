//! The one table of CUDA's API: what each call does, what it may wait for, whether it needs the driver's lock and
//! whether it takes an entry in a hardware queue. The recorder, the simulator and the analysis all read it.
//!
//! Runtime, driver, HIP and cuBLAS names are treated alike. docs/blocking.md has the measurements behind the table.
//! The recorder's injection library compiles this file too, so it uses only std.

/// Which form of a call submitted the work. Whether it blocks also depends on the memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mode {
    /// A launch, or a call whose name ends in `Async`.
    Async,
    /// `Memcpy`, `Memset` and their kin.
    Plain,
    /// The call hands the work's result to the host, as `cublasSdot` can.
    ReturnsResult,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effect {
    Launch,
    GraphLaunch,
    HostFunction,
    Copy(Mode),
    Memset(Mode),
    /// A cuBLAS routine that hands its result to the host unless told otherwise. Only timings say which it did.
    Reduction,
    EventRecord,
    StreamWaitEvent,
    EventSync,
    StreamSync,
    DeviceSync,
    Query,
    /// Frees or unpins memory, which waits for every stream.
    Free,
    /// Allocates or pins memory, which is slow and waits for nothing.
    Allocate,
    /// `MallocAsync` or `FreeAsync`.
    StreamOrderedMemory,
    LoadModule,
    BeginCapture,
    EndCapture,
    Other,
}

/// The GPU work that a call may wait for. It blocks only if some of that is still pending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Awaits {
    Nothing,
    /// The work that it submits. Whether it does depends on the memory and on `CUDA_LAUNCH_BLOCKING`.
    OwnWork,
    Event,
    Stream,
    /// Every stream of the device.
    Device,
    /// The call returns at once, but a loop around it waits as a sync would.
    WhenPolled,
}

/// A free keeps the driver's lock while it waits for the device, which stalls other threads' calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Unused,
    Needed,
    HeldWhileWaiting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Behaviour {
    pub awaits: Awaits,
    pub lock: Lock,
    /// It takes an entry in its stream's hardware queue, and so blocks while that is full.
    pub is_queued: bool,
}

const WAIT_NAMES: [(Effect, &str); 4] = [
    (Effect::EventSync, "Event Sync"),
    (Effect::StreamWaitEvent, "Stream Wait Event"),
    (Effect::StreamSync, "Stream Sync"),
    (Effect::DeviceSync, "Context Sync"),
];

impl Effect {
    #[rustfmt::skip]
    pub const fn behaviour(self) -> Behaviour {
        let (awaits, lock, is_queued) = match self {
            Self::Launch              => (Awaits::OwnWork,    Lock::Needed,           true),
            Self::GraphLaunch         => (Awaits::OwnWork,    Lock::Needed,           true),
            Self::Reduction           => (Awaits::OwnWork,    Lock::Needed,           true),
            Self::Copy(_)             => (Awaits::OwnWork,    Lock::Needed,           true),
            Self::Memset(_)           => (Awaits::OwnWork,    Lock::Needed,           true),
            Self::HostFunction        => (Awaits::Nothing,    Lock::Needed,           true),
            // An event made with `DisableTiming` takes no entry, but a trace doesn't say how an event was made.
            Self::EventRecord         => (Awaits::Nothing,    Lock::Needed,           true),
            Self::StreamWaitEvent     => (Awaits::Nothing,    Lock::Unused,           false),
            Self::EventSync           => (Awaits::Event,      Lock::Unused,           false),
            Self::StreamSync          => (Awaits::Stream,     Lock::Unused,           false),
            Self::DeviceSync          => (Awaits::Device,     Lock::Unused,           false),
            Self::Query               => (Awaits::WhenPolled, Lock::Unused,           false),
            Self::Free                => (Awaits::Device,     Lock::HeldWhileWaiting, false),
            Self::Allocate            => (Awaits::Nothing,    Lock::Needed,           false),
            Self::StreamOrderedMemory => (Awaits::Nothing,    Lock::Unused,           false),
            // A load also keeps the lock while it waits. Only a free is traced as the cause of another thread's stall.
            Self::LoadModule          => (Awaits::Device,     Lock::Needed,           false),
            Self::BeginCapture        => (Awaits::Nothing,    Lock::Needed,           false),
            Self::EndCapture          => (Awaits::Nothing,    Lock::Needed,           false),
            Self::Other               => (Awaits::Nothing,    Lock::Unused,           false),
        };
        Behaviour { awaits, lock, is_queued }
    }

    pub fn of(name: &str) -> Self {
        let name = without_suffixes(name);
        if let Some(routine) = ["cublas", "hipblas"].iter().find_map(|library| name.strip_prefix(library)) {
            return Self::of_blas(&routine.to_ascii_lowercase());
        }
        let Some(stem) = ["cuda", "cu", "hipExt", "hip"].iter().find_map(|prefix| name.strip_prefix(prefix)) else {
            return Self::Other;
        };
        let mode = if stem.contains("Async") { Mode::Async } else { Mode::Plain };
        match stem {
            "LaunchHostFunc" | "StreamAddCallback" => Self::HostFunction,
            "GraphLaunch" => Self::GraphLaunch,
            "EventRecord" | "EventRecordWithFlags" => Self::EventRecord,
            "StreamWaitEvent" => Self::StreamWaitEvent,
            // These two kinds name a context where the others name a stream, and act on all its streams.
            "CtxRecordEvent" | "GreenCtxRecordEvent" | "ExecutionCtxRecordEvent" => Self::EventRecord,
            "CtxWaitEvent" | "GreenCtxWaitEvent" | "ExecutionCtxWaitEvent" => Self::StreamWaitEvent,
            "EventSynchronize" => Self::EventSync,
            "StreamSynchronize" => Self::StreamSync,
            "DeviceSynchronize" | "CtxSynchronize" | "ThreadSynchronize" => Self::DeviceSync,
            "ExecutionCtxSynchronize" => Self::DeviceSync,
            "EventQuery" | "StreamQuery" => Self::Query,
            "StreamBeginCapture" | "StreamBeginCaptureToGraph" | "StreamBeginRecaptureToGraph" => Self::BeginCapture,
            "StreamEndCapture" => Self::EndCapture,
            "MallocAsync" | "MallocFromPoolAsync" | "FreeAsync" => Self::StreamOrderedMemory,
            "MemAllocAsync" | "MemAllocFromPoolAsync" | "MemFreeAsync" => Self::StreamOrderedMemory,
            "Free" | "FreeHost" | "FreeArray" | "HostFree" | "HostUnregister" => Self::Free,
            "MemFree" | "MemFreeHost" | "MemHostUnregister" | "ArrayDestroy" => Self::Free,
            "HostAlloc" | "HostMalloc" | "HostRegister" | "MemHostAlloc" | "MemHostRegister" => Self::Allocate,
            "MemPrefetchAsync" | "MemPrefetchBatchAsync" | "MemDiscardAndPrefetchBatchAsync" => Self::Copy(Mode::Async),
            // PyTorch's own plain copy on ROCm: it returns when the copy has ended.
            "MemcpyWithStream" => Self::Copy(Mode::Plain),
            _ if stem.starts_with("Memcpy") => Self::Copy(mode),
            _ if stem.starts_with("Memset") => Self::Memset(mode),
            _ if stem.starts_with("Malloc") || stem.starts_with("MemAlloc") => Self::Allocate,
            _ if stem.starts_with("Launch") || stem.ends_with("LaunchKernel") => Self::Launch,
            _ if stem.starts_with("ModuleLoad") || stem.starts_with("LibraryLoad") => Self::LoadModule,
            _ => Self::Other,
        }
    }

    fn of_blas(routine: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| routine.contains(part));
        if has(&["dot", "nrm2", "asum", "amax", "amin"]) {
            Self::Reduction
        } else if has(&["gemm", "gemv", "axpy", "scal", "copy", "swap", "matmul", "trsm", "syrk"]) {
            Self::Launch
        } else {
            Self::Other
        }
    }

    /// Whether a call of this name can wait for GPU work, leaving aside full queues and the driver's lock.
    pub fn can_wait_for_gpu(name: &str, launches_block: bool) -> bool {
        let effect = Self::of(name);
        match (effect.behaviour().awaits, effect) {
            (Awaits::Nothing | Awaits::WhenPolled, _) => false,
            (Awaits::Event | Awaits::Stream | Awaits::Device, _) => true,
            // A copy waits only for the sake of host memory, which some names rule out.
            (Awaits::OwnWork, Self::Copy(_)) => !["DtoD", "Peer", "Prefetch"].iter().any(|part| name.contains(part)),
            (Awaits::OwnWork, Self::Memset(mode)) => mode == Mode::Plain,
            (Awaits::OwnWork, _) => launches_block || effect == Self::Reduction,
        }
    }

    /// Whether its purpose is to make its thread wait for the GPU.
    pub fn is_sync(self) -> bool {
        matches!(self, Self::EventSync | Self::StreamSync | Self::DeviceSync)
    }

    /// The name of a profiler's record of this wait, as PyTorch spells it. `None` for a call that is no wait.
    pub fn wait_name(self) -> Option<&'static str> {
        WAIT_NAMES.iter().find(|&&(effect, _)| effect == self).map(|&(_, name)| name)
    }

    pub fn of_wait_name(name: &str) -> Option<Self> {
        WAIT_NAMES.iter().find(|&&(_, known)| known == name).map(|&(effect, _)| effect)
    }

    /// Whether it gives the GPU an operation to run.
    pub fn submits_work(self) -> bool {
        self == Self::HostFunction || self.behaviour().awaits == Awaits::OwnWork
    }

    /// The form of a copy or memset.
    pub fn mode(self) -> Option<Mode> {
        if let Self::Copy(mode) | Self::Memset(mode) = self { Some(mode) } else { None }
    }
}

/// Drops version and per-thread-stream suffixes, as in `cudaMemcpy_ptds_v7000`. No API name has an underscore before.
fn without_suffixes(name: &str) -> &str {
    name.split_once('_').map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_call_does_the_same() {
        let spellings = [
            (Effect::Launch, "cudaLaunchKernel_v7000 cuLaunchKernelEx hipExtModuleLaunchKernel cublasSgemm_v2"),
            (Effect::Copy(Mode::Plain), "cudaMemcpy cuMemcpyDtoH_v2_ptds cudaMemcpy2D hipMemcpyWithStream"),
            (Effect::Copy(Mode::Async), "cudaMemcpyAsync_ptsz_v7000 cuMemcpyHtoDAsync_v2 hipMemcpyAsync"),
            (Effect::DeviceSync, "cudaDeviceSynchronize cuCtxSynchronize_v2 hipDeviceSynchronize"),
            (Effect::DeviceSync, "cudaExecutionCtxSynchronize_v13010"),
            (Effect::EventRecord, "cuCtxRecordEvent cuGreenCtxRecordEvent cudaExecutionCtxRecordEvent_v13010"),
            (Effect::StreamWaitEvent, "cuCtxWaitEvent cuGreenCtxWaitEvent cudaExecutionCtxWaitEvent_v13010"),
            (Effect::Copy(Mode::Async), "cudaMemcpyBatchAsync cuMemcpy3DBatchAsync_v2 cudaMemPrefetchBatchAsync"),
            (Effect::Free, "cudaFree cuMemFree_v2 cudaHostUnregister hipHostFree"),
            (Effect::StreamOrderedMemory, "cudaFreeAsync cuMemAllocAsync"),
            (Effect::Reduction, "cublasSdot cublasIsamax_v2"),
            (Effect::Other, "cudaGetDevice cublasCreate_v2 cudaGraphAddMemcpyNode INVALID cu"),
        ];
        for (effect, names) in spellings {
            names.split(' ').for_each(|name| assert_eq!(Effect::of(name), effect, "{name}"));
        }
    }

    #[test]
    fn a_name_tells_whether_a_call_can_wait() {
        let always = "cudaMemcpyAsync cuMemcpyDtoH_v2 cudaMemset cudaFree cuEventSynchronize cuModuleLoadData";
        let never = "cuMemcpyDtoD_v2 cudaMemcpyPeer cudaMemPrefetchAsync cudaMemsetAsync cudaStreamQuery cudaMalloc";
        let launches = "cudaLaunchKernel_v7000 cuGraphLaunch";
        for (names, expected) in [(always, [true, true]), (never, [false, false]), (launches, [false, true])] {
            for name in names.split(' ') {
                assert_eq!([false, true].map(|setting| Effect::can_wait_for_gpu(name, setting)), expected, "{name}");
            }
        }
    }
}
