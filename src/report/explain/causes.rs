//! The words for each cause: its title, what it cost, the remedy in the terms of the traced program, and what the
//! prediction assumes.

use std::fmt;

use crate::analysis::explain::{Cause, Circumstances, Finding, Library, Location, OperatorKind, Origin, RateSource};
use crate::execution::Why;
use crate::model::Reason;
use crate::report::counted;
use crate::trace::{Effect, Mode, Nanos, printable};

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PageableCopy => "Pageable copies",
            Self::SyncCopy => "Synchronous copies",
            Self::ExplicitSync => "Explicit syncs",
            Self::ImplicitSync => "Implicit syncs",
            Self::DefaultStream => "Default-stream barriers",
            Self::ModuleLoad => "Module loading",
            Self::LaunchBound => "Launch overhead",
            Self::QueueFull => "Full launch queue",
            Self::DeviceFull => "Full device",
            Self::CopyEngineBusy => "Busy copy engine",
            Self::SharedHardwareQueue => "Shared hardware queues",
            Self::HostBound => "Host time",
            Self::GpuBound => "GPU work",
            Self::Latency => "Start latency",
            Self::Unknown => "Unknown",
        })
    }
}

/// Whether it is GPU operations that wait, for something that streams share, while their calls have returned.
pub(super) fn holds_operations(cause: Cause) -> bool {
    matches!(cause, Cause::DeviceFull | Cause::CopyEngineBusy | Cause::SharedHardwareQueue)
}

/// What the finding's count and time are of.
pub(super) fn cost(finding: &Finding) -> String {
    let (count, time) = (finding.count as u64, finding.blocked);
    match finding.cause {
        Cause::LaunchBound => format!("{} on the critical path took {time}", counted(count, "launch")),
        Cause::ModuleLoad => format!("{} spent {time} on it", counted(count, "call")),
        Cause::DefaultStream => format!("{} there made work wait {time} in all", counted(count, "operation")),
        cause if holds_operations(cause) => format!("{} waited {time} in all", counted(count, "operation")),
        Cause::ExplicitSync if time == Nanos::ZERO => format!("{} found nothing to wait for", counted(count, "read")),
        _ if time == Nanos::ZERO => format!("{} went through staging buffers", counted(count, "copy")),
        _ => format!("{} held the host for {time}", counted(count, "call")),
    }
}

pub fn remedy(finding: &Finding) -> String {
    let circumstances = &finding.circumstances;
    let library = circumstances.library;
    let remedy = match (finding.cause, library) {
        (Cause::PageableCopy, Library::Scenario) => {
            let names: Vec<_> = circumstances.buffers.iter().map(|name| format!("\"{}\"", printable(name))).collect();
            &format!(
                "Declare {} as Pinned.",
                if names.is_empty() { "the host's buffers".into() } else { names.join(" and ") }
            )
        }
        (Cause::PageableCopy, Library::PyTorch) if circumstances.is_download => {
            "Copy into a pinned tensor with copy_(..., non_blocking=True), and sync only when you read it."
        }
        (Cause::PageableCopy, Library::PyTorch) => {
            "Pin the tensor (pin_memory=True in the DataLoader) and move it with non_blocking=True."
        }
        (Cause::PageableCopy, Library::Cuda) => {
            "Allocate the host buffers with cudaMallocHost, or pin them with cudaHostRegister."
        }
        (Cause::SyncCopy, _) => for_sync_copy(circumstances),
        (Cause::ExplicitSync, _) => for_explicit_sync(circumstances),
        (Cause::ImplicitSync, _) => for_implicit_sync(circumstances),
        (Cause::DefaultStream, Library::Scenario) => {
            "Give these steps the stream of their neighbours, or make the other streams NonBlocking."
        }
        (Cause::DefaultStream, _) => {
            "Launch on the stream of the neighbouring work instead of the default one, or create the streams with cudaStreamNonBlocking."
        }
        (Cause::ModuleLoad, _) => "Run each kernel once before the part that matters.",
        (Cause::LaunchBound, Library::PyTorch) => {
            "Launch fewer, larger kernels: torch.cuda.graph, torch.compile(mode=\"reduce-overhead\") or a larger batch."
        }
        (Cause::LaunchBound, _) => "Capture the launches in a CUDA graph, or fuse the kernels.",
        (Cause::QueueFull, _) => {
            "The host is a whole queue ahead of the GPU, which loses nothing. Only faster GPU work helps."
        }
        (Cause::DeviceFull, _) => {
            "Kernels on other streams had the multiprocessors. More streams won't help; smaller grids overlap, but do the same work."
        }
        (Cause::CopyEngineBusy, _) => "Copies in one direction take turns. More streams won't help; move fewer bytes.",
        (Cause::SharedHardwareQueue, _) => {
            "Streams share 8 hardware queues by default. Use fewer streams, or raise CUDA_DEVICE_MAX_CONNECTIONS (32 at most)."
        }
        (Cause::GpuBound, _) if circumstances.has_copies => {
            "Kernels wait for copies. Move fewer bytes, or copy ahead on another stream."
        }
        (Cause::GpuBound, _) => "Only less GPU work, or faster kernels, would shorten this.",
        (Cause::HostBound, _) => for_host_bound(finding),
        (Cause::Latency | Cause::Unknown, _) => "",
    };
    // Following the remedy to the letter must not leave a race. PyTorch's remedies say what they need themselves.
    let leaves_a_race = circumstances.stops_waiting && library != Library::PyTorch;
    format!("{remedy}{}", if leaves_a_race { " Then sync before the host uses the memory." } else { "" })
}

fn for_sync_copy(circumstances: &Circumstances) -> &'static str {
    let is_pytorchs = circumstances.effect != Some(Effect::Copy(Mode::Plain));
    match circumstances.library {
        Library::Scenario => "Use MemcpyAsync, on the stream of the work that uses the data.",
        Library::PyTorch if is_pytorchs && circumstances.is_download => {
            "Pass non_blocking=True, and sync only when you read the result."
        }
        Library::PyTorch if is_pytorchs => {
            "Pass non_blocking=True, and create small tensors on the device once instead of in the loop."
        }
        _ => "Use cudaMemcpyAsync, on the stream of the work that uses the data.",
    }
}

fn for_explicit_sync(circumstances: &Circumstances) -> &'static str {
    match (circumstances.library, circumstances.operator) {
        _ if circumstances.why == Some(Why::Polling) => {
            "Polling until the work ends is a sync. Launch the next work first."
        }
        (Library::PyTorch, Some(OperatorKind::SizedByData)) => {
            "The result's size depends on the data, so the host waits for it. Use torch.where or multiply by the mask."
        }
        (Library::PyTorch, Some(OperatorKind::TestsTensor)) => {
            "Testing a tensor in an if or a while reads it on the host. Use torch.where, or test once every many steps."
        }
        (Library::PyTorch, Some(OperatorKind::MovesTensor)) if circumstances.is_download => {
            "Keep the values on the GPU, and call .cpu() or .tolist() once every many steps."
        }
        (Library::PyTorch, _) if circumstances.is_download => {
            "Keep the value on the GPU (add up the tensor, not its .item()), and read it once every many steps."
        }
        (Library::PyTorch, _) => "Drop the synchronize() from the loop; order streams with wait_stream.",
        (Library::Scenario, _) => "Sync once at the end, and order streams with StreamWaitEvent.",
        (Library::Cuda, _) => "Sync once at the end, and order streams with cudaStreamWaitEvent.",
    }
}

fn for_implicit_sync(circumstances: &Circumstances) -> &'static str {
    match (circumstances.why, circumstances.library) {
        (Some(Why::Rule(Reason::LaunchBlocking)), _) => "Run without CUDA_LAUNCH_BLOCKING=1.",
        (Some(Why::Rule(Reason::ResultToHost)), _) => "Leave the result on the device (CUBLAS_POINTER_MODE_DEVICE).",
        (Some(Why::Rule(Reason::HostToHostCopy)), _) => {
            "Copy between host buffers in a host function, or outside CUDA."
        }
        (_, Library::PyTorch) => {
            "Drop torch.cuda.empty_cache() from the loop. If there is none, memory is short: try expandable_segments:True in PYTORCH_CUDA_ALLOC_CONF."
        }
        (_, Library::Scenario) => "Free after the last launch, or use MallocAsync and FreeAsync.",
        (_, Library::Cuda) => "Keep the buffers and reuse them, or use cudaMallocAsync and cudaFreeAsync.",
    }
}

fn for_host_bound(finding: &Finding) -> &'static str {
    // A line counts with all the functions that it calls.
    let matters = |top: &&Origin| {
        let same_line = finding
            .origins
            .iter()
            .filter(|it| it.location.own_code().is_some_and(|own| Some(own) == top.location.own_code()));
        top.time.max(same_line.map(|origin| origin.time).sum()) >= finding.blocked / 5
    };
    match finding.origins.first().filter(matters).map(|top| &top.location) {
        Some(Location::DataLoader) => {
            "The data loader starves the GPU. Raise num_workers, or prepare the data ahead of time."
        }
        Some(Location::GarbageCollection) => {
            "The GPU waits for Python's garbage collector. Keep fewer objects alive, or call gc.freeze() after set-up."
        }
        Some(Location::InterpreterLock) => {
            "The GPU waits while other Python threads hold the interpreter lock. Move their work to processes."
        }
        Some(Location::OutsideCuda) => {
            "The GPU waits for host code that the trace doesn't name. Put NVTX ranges around it to see which."
        }
        Some(_) => "The GPU waits for this host work. Shorten it, or launch more work before it.",
        None => "The GPU waits for many small pieces of host work. Give it more to do per launch, or use CUDA graphs.",
    }
}

pub fn assumption(finding: &Finding) -> Option<&'static str> {
    Some(match (finding.cause, finding.circumstances.rate) {
        (Cause::PageableCopy, Some(RateSource::Trace)) => {
            "the rate of this trace's pinned copies, and that the host doesn't need the buffer at once"
        }
        (Cause::PageableCopy, Some(RateSource::Profile)) => {
            "the pinned rate in the device's profile, and that the host doesn't need the buffer at once"
        }
        (Cause::PageableCopy, None) => {
            "that the host doesn't need the buffer at once. For one figure, give this GPU's pinned rate with --profile, from `cuwhy calibrate`"
        }
        (Cause::SyncCopy, _) => "that the host doesn't need the buffer at once",
        (Cause::ExplicitSync, _) => {
            "that the host doesn't need the result at once, and that no other stream relies on the sync"
        }
        (Cause::ImplicitSync, _)
            if matches!(finding.circumstances.why, Some(Why::Rule(Reason::Free) | Why::FreeLock)) =>
        {
            "that memory is reused, so that frees and allocations in the loop cost nothing"
        }
        (Cause::ImplicitSync, _) => "that the host doesn't need the result at once",
        (Cause::DefaultStream, _) => "that the work depends only on the stream that it moves to",
        (Cause::SharedHardwareQueue, _) => "32 hardware queues",
        (Cause::ModuleLoad, _) => "that loading happens before the run",
        (Cause::LaunchBound, _) => {
            "that only the time inside launch calls goes; a graph also skips the host code between them"
        }
        _ => return None,
    })
}
