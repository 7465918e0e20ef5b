//! What a call does, judged from its name. Runtime, driver, HIP and cuBLAS names are treated alike.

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
pub enum Action {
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

const WAIT_NAMES: [(Action, &str); 4] = [
    (Action::EventSync, "Event Sync"),
    (Action::StreamWaitEvent, "Stream Wait Event"),
    (Action::StreamSync, "Stream Sync"),
    (Action::DeviceSync, "Context Sync"),
];

impl Action {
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

    /// Whether its purpose is to make its thread wait for the GPU.
    pub fn is_sync(self) -> bool {
        matches!(self, Self::EventSync | Self::StreamSync | Self::DeviceSync)
    }

    /// The name of a profiler's record of this wait, as PyTorch spells it. `None` for a call that is no wait.
    pub fn wait_name(self) -> Option<&'static str> {
        WAIT_NAMES.iter().find(|&&(action, _)| action == self).map(|&(_, name)| name)
    }

    pub fn of_wait_name(name: &str) -> Option<Self> {
        WAIT_NAMES.iter().find(|&&(_, known)| known == name).map(|&(action, _)| action)
    }

    /// Whether the call takes an entry in a hardware queue, and so blocks when that is full.
    pub fn is_queued(self) -> bool {
        use Action::*;
        matches!(
            self,
            Launch | GraphLaunch | HostFunction | Copy(_) | Memset(_) | Reduction | EventRecord | StreamWaitEvent
        )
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
            (Action::Launch, "cudaLaunchKernel_v7000 cuLaunchKernelEx hipExtModuleLaunchKernel cublasSgemm_v2"),
            (Action::Copy(Mode::Plain), "cudaMemcpy cuMemcpyDtoH_v2_ptds cudaMemcpy2D hipMemcpyWithStream"),
            (Action::Copy(Mode::Async), "cudaMemcpyAsync_ptsz_v7000 cuMemcpyHtoDAsync_v2 hipMemcpyAsync"),
            (Action::DeviceSync, "cudaDeviceSynchronize cuCtxSynchronize_v2 hipDeviceSynchronize"),
            (Action::DeviceSync, "cudaExecutionCtxSynchronize_v13010"),
            (Action::EventRecord, "cuCtxRecordEvent cuGreenCtxRecordEvent cudaExecutionCtxRecordEvent_v13010"),
            (Action::StreamWaitEvent, "cuCtxWaitEvent cuGreenCtxWaitEvent cudaExecutionCtxWaitEvent_v13010"),
            (Action::Copy(Mode::Async), "cudaMemcpyBatchAsync cuMemcpy3DBatchAsync_v2 cudaMemPrefetchBatchAsync"),
            (Action::Free, "cudaFree cuMemFree_v2 cudaHostUnregister hipHostFree"),
            (Action::StreamOrderedMemory, "cudaFreeAsync cuMemAllocAsync"),
            (Action::Reduction, "cublasSdot cublasIsamax_v2"),
            (Action::Other, "cudaGetDevice cublasCreate_v2 cudaGraphAddMemcpyNode INVALID cu"),
        ];
        for (action, names) in spellings {
            names.split(' ').for_each(|name| assert_eq!(Action::of(name), action, "{name}"));
        }
    }
}
