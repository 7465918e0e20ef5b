//! The injection library: the part of the recorder that runs inside the recorded program.
//!
//! The CUDA driver loads it in `cuInit`, and NVTX at its first call. It uses only std. It is a guest, so it never
//! prints, takes no signal, keeps no file open, and lets no panic out: a fault ends the recording and nothing else.

mod activity;
mod allocations;
mod buffers;
mod callbacks;
mod calls;
mod capture;
mod cupti;
mod graphs;
mod host_functions;
mod key;
mod layout;
mod module_names;
mod native_stack;
mod nvtx;
mod operators;
mod own_cost;
mod python_stack;
mod pytorch;
mod recorder;
mod sampler;
mod sites;
mod system;
mod tracer;
mod unwinder;
mod virtual_memory;

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::wire;
use recorder::Recorder;

/// Run by the loader, before any call can come in. Setting up at the first call would leave a moment in which another
/// thread could fork, and its child would wait for good on a set-up that nobody finishes.
#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = recorder::install_hooks;

/// Called by the driver, through `CUDA_INJECTION64_PATH`.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    with_recorder(Recorder::attach);
    1
}

/// The way in for every call from outside. Does nothing in a process that isn't recorded, or after a fault.
fn with_recorder<T>(work: impl FnOnce(&'static Recorder) -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(|| Recorder::get().map(work))).ok().flatten()
}

/// A panic has ended the recording already, so a poisoned lock needs no second one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
