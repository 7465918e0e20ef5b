//! What to do about each finding, in the terms of the library that made the calls.

use super::ranks::for_straggler;
use crate::analysis::explain::{
    Allocated, Asker, Cause, Circumstances, Detail, Explanation, Finding, Library, Location, Made, Obstacles, Origin,
    SlowChoice,
};
use crate::execution::Why;
use crate::model::Reason;
use crate::trace::{Effect, Mode, Nanos, printable};

/// Of the lines that prevent a capture.
const OBSTACLES_NAMED: usize = 2;

pub fn remedy(explanation: &Explanation, finding: &Finding) -> String {
    by_detail(explanation, finding).unwrap_or_else(|| by_cause(finding))
}

fn by_cause(finding: &Finding) -> String {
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
        (Cause::PageableCopy, Library::CuPy) => "Make the host's arrays with cupyx.empty_pinned().",
        (Cause::PageableCopy, Library::Jax | Library::Cuda) => {
            "Allocate the host buffers with cudaMallocHost, or pin them with cudaHostRegister."
        }
        (Cause::SyncCopy, _) => for_sync_copy(circumstances),
        (Cause::SerialCopy, Library::PyTorch) => {
            "Copy under torch.cuda.stream(side) into one of two buffers, and order the streams with wait_stream."
        }
        (Cause::SerialCopy, _) => "Copy on another stream, into one of two buffers, and order the streams with events.",
        (Cause::HostFunction, _) => "Launch the callback on another stream, which waits for an event of this one.",
        (Cause::HostCode, _) => {
            "Take this out of the loop, run it only once every many steps, or give it to another process."
        }
        (Cause::GarbageCollection, _) => {
            "Keep fewer Python objects alive. Or call gc.disable(), and gc.collect() where a pause does no harm."
        }
        (Cause::PageFaults, _) => {
            "Move the managed memory with cudaMemPrefetchAsync before each side uses it. Keep the syncs: they make the host's accesses safe."
        }
        (Cause::SharedGpu, _) => "Nothing in this program is at fault. nvidia-smi lists the GPU's processes.",
        (Cause::ImplicitSync, _) => for_implicit_sync(circumstances),
        (Cause::DefaultStream, Library::Scenario) => {
            "Give these steps the stream of their neighbours, or make the other streams NonBlocking."
        }
        (Cause::DefaultStream, _) => {
            "Launch on the stream of the neighbouring work instead of the default one, or create the streams with cudaStreamNonBlocking."
        }
        (Cause::ModuleLoad, _) => "Run each kernel once before the part that matters.",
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
        // The others have details, or are never findings.
        _ => "",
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

fn for_explicit_sync(circumstances: &Circumstances, asker: &Asker, guards_download: bool) -> String {
    let remedy = match (asker, circumstances.library) {
        _ if circumstances.why == Some(Why::Polling) => {
            "Polling until the work ends is a sync. Launch the next work first."
        }
        (Asker::GradScaler, _) => {
            "GradScaler reads whether the gradients overflowed. Give the optimiser fused=True, which tests that on the GPU."
        }
        (Asker::NanFilter, _) => {
            "Trainer tests each loss for NaN on the host. Set logging_nan_inf_filter=False in TrainingArguments."
        }
        (Asker::Library(frame), _) => &format!(
            "The library waits for the GPU in {}, not your code. Only an option or a change there avoids it.",
            printable(&frame.function)
        ),
        (Asker::Operator(name), _) => &format!(
            "{} reads a value from the GPU for its own needs. Call it less often, or outside the loop.",
            printable(name)
        ),
        (Asker::SizedByData, _) => {
            "The result's size depends on the data, so the host waits for it. Use torch.where or multiply by the mask."
        }
        (Asker::TestsTensor, _) => {
            "Testing a tensor in an if or a while reads it on the host. Use torch.where, or test once every many steps."
        }
        (Asker::MovesTensor, _) => "Keep the values on the GPU, and call .cpu() or .tolist() once every many steps.",
        (Asker::ReadsValue, _) => {
            "Keep the value on the GPU (add up the tensor, not its .item() or float()), and read it once every many steps."
        }
        (Asker::Program, Library::Jax) => "Keep the array, and turn it into a Python value only once every many steps.",
        (Asker::Program, _) if circumstances.is_download => {
            "Keep the value on the GPU, and read it once every many steps."
        }
        (Asker::Program, Library::Scenario) => "Sync once at the end, and order streams with StreamWaitEvent.",
        (Asker::Program, _) if guards_download => {
            "This sync makes a download safe to read, so it can't simply go. Launch the next work first, into a second buffer, and wait just before the read."
        }
        (Asker::Program, Library::PyTorch) => "Drop the synchronize() from the loop; order streams with wait_stream.",
        (Asker::Program, Library::CuPy) => "Drop the synchronize() from the loop; order streams with wait_event.",
        (Asker::Program, Library::Cuda) => "Sync once at the end, and order streams with cudaStreamWaitEvent.",
    };
    remedy.to_owned()
}

fn for_graph(explanation: &Explanation, finding: &Finding, obstacles: &Obstacles) -> String {
    let how = match finding.circumstances.library {
        Library::PyTorch => "Capture the step with torch.cuda.graph",
        Library::CuPy => "Capture the step with Stream.begin_capture() and end_capture()",
        Library::Jax => "Put more of the step inside one jax.jit",
        Library::Scenario | Library::Cuda => "Capture the launches in a CUDA graph",
    };
    let left = finding
        .share
        .filter(|_| explanation.per_step().is_some())
        .map(|share| explanation.unit().as_f64() * (1.0 - share));
    let expected = left.map(|left| format!(", for a step of about {}", Nanos::rounded(left))).unwrap_or_default();
    let mut calls: Vec<String> =
        obstacles.calls.iter().take(OBSTACLES_NAMED).map(|origin| origin.location.to_string()).collect();
    calls.extend(
        (obstacles.calls.len() > OBSTACLES_NAMED).then(|| format!("{} more", obstacles.calls.len() - OBSTACLES_NAMED)),
    );
    let waits = (!calls.is_empty()).then(|| format!("these wait for the GPU inside it: {}", calls.join("; ")));
    let differs = obstacles.steps_differ.then(|| "its kernels or their sizes change from step to step".to_owned());
    match differs.into_iter().chain(waits).collect::<Vec<_>>().join(", and ") {
        why if !why.is_empty() => {
            format!("The step can't be one CUDA graph as it is: {why}. Mend that, or capture the parts that repeat.")
        }
        _ if obstacles.has_steps => format!("{how}{expected}. No call in it prevents that."),
        _ => format!("{how}{expected}, or fuse the kernels."),
    }
}

fn for_loader(finding: &Finding, has_workers: bool) -> String {
    // Enough to prepare batches as fast as the rest of the step uses them, and a fifth to spare.
    let times = |busy: fn(f64) -> f64| {
        finding.share.filter(|&share| share < 0.97).map(|share| (1.2 * busy(share) / (1.0 - share)).ceil())
    };
    match (has_workers, finding.circumstances.library) {
        (true, _) => match times(|_| 1.0) {
            Some(times) => format!(
                "The loader's workers fall behind. Give it {times} times the num_workers, if there are cores for them."
            ),
            None => "The loader's workers fall far behind. Raise num_workers, and prepare the data ahead of time."
                .to_owned(),
        },
        (false, _) if let Some(workers) = times(|share| share) => {
            format!("The loader works in the training thread. Give it num_workers={workers} or more.")
        }
        (false, _) => {
            "The loader works in the training thread. Give it workers, and prepare the data ahead of time.".to_owned()
        }
    }
}

fn for_allocation(library: Library, memory: Allocated, empties_cache: bool) -> &'static str {
    match (library, memory) {
        (_, Allocated::FromPool) => {
            "The pool gives its memory back at each sync. Raise its cudaMemPoolAttrReleaseThreshold."
        }
        (_, Allocated::Pinned) => "Pin the host's buffer once, before the loop, and reuse it.",
        (Library::PyTorch, _) if empties_cache => "Drop torch.cuda.empty_cache() from the loop.",
        (Library::PyTorch, _) => {
            "PyTorch gives memory back only when it runs short, or when its cache is off. Use less memory in a step."
        }
        (Library::CuPy, _) => "Leave CuPy's memory pool on, and don't empty it in the loop.",
        (Library::Scenario, _) => "Keep the buffers, or use MallocAsync and FreeAsync.",
        (Library::Jax | Library::Cuda, _) => "Allocate the buffers once, before the loop, and reuse them.",
    }
}

/// The remedies that depend on what only their own cause finds out.
fn by_detail(explanation: &Explanation, finding: &Finding) -> Option<String> {
    let library = finding.circumstances.library;
    let remedy = match (&finding.detail, library) {
        (Detail::None, _) => return None,
        (Detail::Sync { asker, guards_download }, _) => {
            &for_explicit_sync(&finding.circumstances, asker, *guards_download)
        }
        (Detail::InsideLibrary, _) => {
            "This is the library's own work between launches, such as bookkeeping, or planning for a new shape. A larger step would hide it."
        }
        (Detail::Late { slowest, reason }, _) => &for_straggler(explanation, *slowest, *reason),
        (Detail::Graph(obstacles), _) => &for_graph(explanation, finding, obstacles),
        (Detail::Loader { has_workers }, _) => &for_loader(finding, *has_workers),
        (Detail::Memory { memory, empties_cache, .. }, _) => for_allocation(library, *memory, *empties_cache),
        (Detail::Recompiled { sizes_change: true }, _) => {
            "The inputs' sizes keep changing, and each new one is compiled. Pad them to a few fixed sizes."
        }
        (Detail::Recompiled { .. }, Library::Jax) => {
            "Something that the function is compiled for keeps changing: a shape, a static argument or the function itself. JAX_EXPLAIN_CACHE_MISSES=1 says which."
        }
        (Detail::Recompiled { .. }, _) => {
            "Something that the code is compiled for keeps changing, such as a shape or a constant. For torch.compile, TORCH_LOGS=recompiles says which."
        }
        (Detail::Tuner { is_tritons: false }, Library::PyTorch) => {
            "cuDNN times its kernels for each new input shape. Set torch.backends.cudnn.benchmark = False, or keep to a few shapes."
        }
        (Detail::Tuner { .. }, _) => "Kernels are timed anew for each new input shape. Keep to a few shapes.",
        (Detail::Made(Made::Graph), _) => "Capture and instantiate the graph once, and only launch it in the loop.",
        (Detail::Made(Made::FftPlan), Library::CuPy) => {
            "An FFT plan is made for each call. Give the cache room: cupy.fft.config.get_plan_cache().set_size(16)."
        }
        (Detail::Made(Made::FftPlan), _) => "An FFT plan is made for each call. Keep the plans.",
        (Detail::Made(Made::Module), _) => {
            "Code is loaded and unloaded in the loop, as for a plan. Keep what is loaded."
        }
        (Detail::Made(Made::Stream), _) => "Create the streams once, before the loop.",
        (Detail::Made(Made::Handle), _) => "Make this call once, before the loop, and keep what it gives.",
        (Detail::Choice(SlowChoice::Fp32WithoutTensorCores), Library::PyTorch) => {
            "These fp32 products don't use tensor cores. Set torch.backends.cuda.matmul.allow_tf32 = True, if 10 bits of precision will do."
        }
        (Detail::Choice(SlowChoice::Fp32WithoutTensorCores), _) => {
            "These fp32 products don't use tensor cores. Allow TF32 for them, if 10 bits of precision will do."
        }
        (Detail::Choice(SlowChoice::MisalignedSizes), _) => {
            "A size in these products, such as a vocabulary's, is no multiple of 8. Pad it to one."
        }
    };
    Some(remedy.to_owned())
}

fn for_implicit_sync(circumstances: &Circumstances) -> &'static str {
    match (circumstances.why, circumstances.library) {
        (Some(Why::Rule(Reason::LaunchBlocking)), _) => "Run without CUDA_LAUNCH_BLOCKING=1.",
        (Some(Why::Rule(Reason::ResultToHost)), _) => "Leave the result on the device (CUBLAS_POINTER_MODE_DEVICE).",
        (Some(Why::Rule(Reason::HostToHostCopy)), _) => {
            "Copy between host buffers in a host function, or outside CUDA."
        }
        (_, Library::PyTorch) => {
            "PyTorch frees memory in empty_cache(), or when it runs short. Keep both out of the loop."
        }
        (_, Library::Scenario) => "Free after the last launch, or use MallocAsync and FreeAsync.",
        _ => "Keep the buffers and reuse them, or use cudaMallocAsync and cudaFreeAsync.",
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
        Some(Location::InterpreterLock) => {
            "The GPU waits while other Python threads hold the interpreter lock. Move their work to processes."
        }
        Some(Location::OutsideCuda) => {
            "The GPU waits for host code that the trace doesn't name. `cuwhy record` samples it, and NVTX ranges name it in any trace."
        }
        Some(_) => "The GPU waits for this host work. Shorten it, or launch more work before it.",
        None => "The GPU waits for many small pieces of host work. Give it more to do for each.",
    }
}
