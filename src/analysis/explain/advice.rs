//! Each finding's remedy, in the terms of the program that was traced, and what its prediction assumes.

use super::Cause;
use super::findings::{Group, RateSource};
use super::origin::Origin;
use super::part::{HostCall, Part, Traits};
use super::path::{DATA_LOADER, OUTSIDE_CUDA};
use crate::analysis::blocking::Why;
use crate::model::Reason;
use crate::trace::{Action, Direction, Mode, Trace, printable};

const SYNC_BEFORE_USE: &str = " Then sync before the host uses the memory.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Scenario,
    PyTorch,
    Cuda,
}

impl Dialect {
    fn of(trace: &Trace, origins: &[Origin]) -> Self {
        let names_torch = |name: &str| name.starts_with("aten::") || name.contains("at::native::");
        if trace.run.is_some() {
            Self::Scenario
        } else if trace.labels.names().any(names_torch) || origins.iter().any(|origin| names_torch(&origin.place)) {
            Self::PyTorch
        } else {
            Self::Cuda
        }
    }
}

/// The remedy and the assumption. They are worded for the instance that cost most.
pub fn for_group(
    trace: &Trace,
    traits: &[Traits],
    cause: Cause,
    group: &Group,
    origins: &[Origin],
    rate: Option<RateSource>,
) -> (String, Option<String>) {
    let (part, worst) = group.iter().max_by_key(|(_, instance)| instance.time).expect("a group has an instance");
    let mut call = part.call(worst.call);
    let reason = call.blocked.map(|(why, _)| why);
    if call.completes_copy {
        call = part.calls[..worst.call as usize].iter().rfind(|copy| copy.chain == call.chain).unwrap_or(call);
    }
    let is_download = part.sole_work(call, traits).and_then(Traits::way) == Some(Direction::DeviceToHost);
    let dialect = Dialect::of(trace, origins);
    let operator = origins.first().map_or("", |origin| origin.place.split(' ').next().unwrap_or(""));
    let remedy = match (cause, dialect) {
        (Cause::PageableCopy, Dialect::Scenario) => {
            let mut names: Vec<_> = group
                .iter()
                .take(64)
                .filter_map(|(part, it)| pageable_buffer(trace, part, part.call(it.call), traits))
                .collect();
            names.sort();
            names.dedup();
            let names = if names.is_empty() { "the host's buffers".to_owned() } else { names.join(" and ") };
            &format!("Declare {names} as Pinned.")
        }
        (Cause::PageableCopy, Dialect::PyTorch) if is_download => {
            "Copy into a pinned tensor with copy_(..., non_blocking=True), and sync only when you read it."
        }
        (Cause::PageableCopy, Dialect::PyTorch) => {
            "Pin the tensor (pin_memory=True in the DataLoader) and move it with non_blocking=True."
        }
        (Cause::PageableCopy, Dialect::Cuda) => {
            "Allocate the host buffers with cudaMallocHost, or pin them with cudaHostRegister."
        }
        (Cause::SyncCopy, Dialect::Scenario) => "Use MemcpyAsync, on the stream of the work that uses the data.",
        (Cause::SyncCopy, Dialect::PyTorch) if call.action != Action::Copy(Mode::Plain) && is_download => {
            "Pass non_blocking=True, and sync only when you read the result."
        }
        (Cause::SyncCopy, Dialect::PyTorch) if call.action != Action::Copy(Mode::Plain) => {
            "Pass non_blocking=True, and create small tensors on the device once instead of in the loop."
        }
        (Cause::SyncCopy, _) => "Use cudaMemcpyAsync, on the stream of the work that uses the data.",
        (Cause::ExplicitSync, _) if call.is_polling() => {
            "Polling until the work ends is a sync. Launch the next work first."
        }
        (Cause::ExplicitSync, Dialect::PyTorch)
            if ["aten::index", "aten::nonzero", "aten::masked_select"].contains(&operator) =>
        {
            "The result's size depends on the data, so the host waits for it. Use torch.where or multiply by the mask."
        }
        (Cause::ExplicitSync, Dialect::PyTorch) if operator == "aten::is_nonzero" => {
            "Testing a tensor in an if or a while reads it on the host. Use torch.where, or test once every many steps."
        }
        (Cause::ExplicitSync, Dialect::PyTorch) if is_download && operator == "aten::to" => {
            "Keep the values on the GPU, and call .cpu() or .tolist() once every many steps."
        }
        (Cause::ExplicitSync, Dialect::PyTorch) if is_download => {
            "Keep the value on the GPU (add up the tensor, not its .item()), and read it once every many steps."
        }
        (Cause::ExplicitSync, Dialect::PyTorch) => {
            "Drop the synchronize() from the loop; order streams with wait_stream."
        }
        (Cause::ExplicitSync, Dialect::Scenario) => "Sync once at the end, and order streams with StreamWaitEvent.",
        (Cause::ExplicitSync, Dialect::Cuda) => "Sync once at the end, and order streams with cudaStreamWaitEvent.",
        (Cause::ImplicitSync, _) => match (reason, dialect) {
            (Some(Why::Rule(Reason::LaunchBlocking)), _) => "Run without CUDA_LAUNCH_BLOCKING=1.",
            (Some(Why::Rule(Reason::ResultToHost)), _) => {
                "Leave the result on the device (CUBLAS_POINTER_MODE_DEVICE)."
            }
            (Some(Why::Rule(Reason::HostToHostCopy)), _) => {
                "Copy between host buffers in a host function, or outside CUDA."
            }
            (_, Dialect::PyTorch) => {
                "Drop torch.cuda.empty_cache() from the loop. If there is none, memory is short: try expandable_segments:True in PYTORCH_CUDA_ALLOC_CONF."
            }
            (_, Dialect::Scenario) => "Free after the last launch, or use MallocAsync and FreeAsync.",
            (_, Dialect::Cuda) => "Keep the buffers and reuse them, or use cudaMallocAsync and cudaFreeAsync.",
        },
        (Cause::DefaultStream, Dialect::Scenario) => {
            "Give these steps the stream of their neighbours, or make the other streams NonBlocking."
        }
        (Cause::DefaultStream, _) => {
            "Launch on the stream of the neighbouring work instead of the default one, or create the streams with cudaStreamNonBlocking."
        }
        (Cause::ModuleLoad, _) => {
            "Run each kernel once before the part that matters, or set CUDA_MODULE_LOADING=EAGER."
        }
        (Cause::LaunchBound, Dialect::PyTorch) => {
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
        _ => {
            "Streams share 8 hardware queues by default. Use fewer streams, or raise CUDA_DEVICE_MAX_CONNECTIONS (32 at most)."
        }
    };
    // Following the remedy to the letter must not leave a race. PyTorch's remedies say what they need themselves.
    let stops_waiting = match cause {
        Cause::PageableCopy => group.iter().any(|(part, it)| part.call(it.call).action == Action::Copy(Mode::Async)),
        _ => cause == Cause::SyncCopy,
    };
    let warning = if stops_waiting && dialect != Dialect::PyTorch { SYNC_BEFORE_USE } else { "" };
    (format!("{remedy}{warning}"), assumption(cause, reason, rate))
}

fn assumption(cause: Cause, reason: Option<Why>, rate: Option<RateSource>) -> Option<String> {
    let text = match (cause, rate) {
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
        (Cause::ImplicitSync, _) if matches!(reason, Some(Why::Rule(Reason::Free) | Why::FreeLock)) => {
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
    };
    Some(text.to_owned())
}

/// The name, in quotes, that a scenario gives the pageable side of a copy.
pub fn pageable_buffer(trace: &Trace, part: &Part, call: &HostCall, traits: &[Traits]) -> Option<String> {
    let work = part.sole_work(call, traits).filter(|work| work.is_pageable() && trace.run.is_some())?;
    let side = if work.way() == Some(Direction::DeviceToHost) { "to" } else { "from" };
    let spans = [call.span?, part.operations_of(call)[0].span];
    let arguments = spans.into_iter().filter_map(|at| trace.span(at).arguments).map(|id| trace.arguments.get(id));
    let mut names =
        arguments.filter_map(|arguments| Some(format!("\"{}\"", printable(arguments.get(side)?.as_str()?))));
    names.next()
}

/// `top` is what takes most of the time, if anything stands out.
pub fn for_bound(cause: Cause, top: Option<&Origin>, has_copies: bool) -> String {
    let text = match top.map(|origin| origin.place.as_str()) {
        _ if cause == Cause::GpuBound && has_copies => {
            "Kernels wait for copies. Move fewer bytes, or copy ahead on another stream."
        }
        _ if cause == Cause::GpuBound => "Only less GPU work, or faster kernels, would shorten this.",
        Some(DATA_LOADER) => "The data loader starves the GPU. Raise num_workers, or prepare the data ahead of time.",
        Some(OUTSIDE_CUDA) => {
            "The GPU waits for host code that the trace doesn't name. Put NVTX ranges around it to see which."
        }
        None => "The GPU waits for many small pieces of host work. Give it more to do per launch, or use CUDA graphs.",
        _ => "The GPU waits for this host work. Shorten it, or launch more work before it.",
    };
    text.to_owned()
}
