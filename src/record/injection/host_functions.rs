//! Times host functions, for which CUPTI 12 and early 13 have no record. As the driver is handed one, it is swapped
//! for a function of ours that calls it.

use std::path::Path;

use super::layout::nvidia::{CU_STREAM_CAPTURE_STATUS_NONE, cuLaunchHostFunc_params as launch};
use super::system::Library;
use super::tracer::Tracer;
use super::wire::{self, Record};
use super::with_recorder;

type Pointer = *const u8;
type IsCapturing = unsafe extern "C" fn(stream: Pointer, status: &mut u32) -> u32;

/// A driver call that takes a stream, a function and its argument, in that order.
#[derive(Clone, Copy, Debug)]
pub struct Launcher {
    stand_in: usize,
    is_capturing: IsCapturing,
    per_thread: bool,
}

struct Launched {
    function: Pointer,
    argument: Pointer,
    stream: u32,
    correlation: u32,
}

impl Launcher {
    /// By exact name, since only these calls' parameters were checked against the headers.
    pub fn of(name: &str) -> Option<Self> {
        let plain = name.trim_end_matches("_ptsz");
        let stand_in = match plain {
            "cuLaunchHostFunc" | "cuLaunchHostFunc_v2" => run_host_function as Pointer,
            "cuStreamAddCallback" => run_callback as Pointer,
            _ => return None,
        };
        let per_thread = plain != name;
        let query = if per_thread { c"cuStreamIsCapturing_ptsz" } else { c"cuStreamIsCapturing" };
        // SAFETY: the type is that of cuda.h.
        let is_capturing = unsafe { Library::open(Path::new("libcuda.so.1")).ok()?.symbol(query)? };
        Some(Self { stand_in: stand_in.expose_provenance(), is_capturing, per_thread })
    }

    /// # Safety
    /// The call is being entered on this thread, with these parameters and this context.
    pub unsafe fn swap(self, tracer: &Tracer, parameters: Pointer, context: Pointer, correlation: u32) -> Option<()> {
        // SAFETY: the caller's promise. The driver goes on to use the parameters that it has shown.
        unsafe {
            let (stream, function) = (launch::hStream.read(parameters), launch::r#fn.read(parameters));
            // A graph's node runs any number of times, and the program can read its function back.
            let mut status = 0;
            let runs_once = (self.is_capturing)(stream, &mut status) == 0 && status == CU_STREAM_CAPTURE_STATUS_NONE;
            (runs_once && !function.is_null()).then_some(())?;
            let stream = tracer.cupti.stream_id(context, stream, self.per_thread)?;
            let launched = Launched { function, argument: launch::userData.read(parameters), stream, correlation };
            launch::userData.write(parameters.cast_mut(), Box::into_raw(Box::new(launched)).cast());
            launch::r#fn.write(parameters.cast_mut(), std::ptr::with_exposed_provenance(self.stand_in));
        }
        Some(())
    }
}

impl Launched {
    fn time(&self, run: impl FnOnce()) {
        let (&Self { stream, correlation, .. }, start) = (self, wire::now());
        run();
        let record = Record::HostFunction { start, end: wire::now(), stream, correlation };
        with_recorder(|recorder| recorder.is_recording().then(|| recorder.capture.note(|batch| batch.push(record))));
    }
}

extern "C-unwind" fn run_host_function(launched: Box<Launched>) {
    // SAFETY: the program gave it as a `CUhostFn`.
    let function: extern "C-unwind" fn(Pointer) = unsafe { std::mem::transmute(launched.function) };
    launched.time(|| function(launched.argument));
}

extern "C-unwind" fn run_callback(stream: Pointer, status: u32, launched: Box<Launched>) {
    // SAFETY: the program gave it as a `CUstreamCallback`.
    let function: extern "C-unwind" fn(Pointer, u32, Pointer) = unsafe { std::mem::transmute(launched.function) };
    launched.time(|| function(stream, status, launched.argument));
}
