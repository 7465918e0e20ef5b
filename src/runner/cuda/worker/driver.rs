//! The driver: finding it, its errors, and small types for its handles.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicI32, Ordering};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use crate::runner::RunError;
use crate::runner::cuda::protocol::{Card, Hardware};
use crate::trace::{Bytes, Nanos, StreamKind};

const LIBRARY: &str = "libcuda.so.1";
const OLDEST_DRIVER: c_int = 12_000;

pub type Cuda<T> = Result<T, CudaError>;

#[derive(Debug, Clone)]
pub struct CudaError {
    pub message: String,
    /// Whether a kernel raised it, some time before the call that reports it.
    pub is_fault: bool,
}

impl CudaError {
    pub fn other(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), is_fault: false }
    }
}

impl From<DriverError> for CudaError {
    fn from(error: DriverError) -> Self {
        let text = |text: Result<&CStr, _>| text.map_or("unknown".into(), |text| text.to_string_lossy().into_owned());
        // 700, 702, 710 and 714 to 719: an illegal address or instruction, a time-out, an assertion, and their kin.
        let is_fault = matches!(error.0 as u32, 700 | 702 | 710 | 714..=719);
        Self { message: format!("{}: {}", text(error.error_name()), text(error.error_string())), is_fault }
    }
}

impl From<CudaError> for RunError {
    fn from(error: CudaError) -> Self {
        Self::Gpu(error.message)
    }
}

pub fn check(status: CUresult) -> Cuda<()> {
    Ok(status.result()?)
}

/// Runs a driver call that fills in one value.
pub fn made<T>(call: impl FnOnce(*mut T) -> CUresult) -> Cuda<T> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()))?;
    // SAFETY: every caller passes a driver call that writes its first argument when it succeeds.
    Ok(unsafe { value.assume_init() })
}

/// For a query: `NOT_READY` is an answer, and anything else is an error.
fn is_ready(status: CUresult) -> Cuda<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(status).map(|()| true) }
}

/// The raw clock, since a time service may change the plain one's rate at any moment, between two anchors.
static HOST_CLOCK: AtomicI32 = AtomicI32::new(libc::CLOCK_MONOTONIC_RAW);

/// For a run whose times must match those of a recorder in this process.
pub fn use_recorders_clock() {
    HOST_CLOCK.store(libc::CLOCK_MONOTONIC, Ordering::Relaxed);
}

pub fn host_now() -> Nanos {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(HOST_CLOCK.load(Ordering::Relaxed), &mut now) };
    Nanos::seconds(now.tv_sec) + Nanos(now.tv_nsec)
}

pub fn spin_for(time: Nanos) {
    let until = host_now() + time;
    while host_now() < until {}
}

/// Asks the recorder in this process to switch CUPTI on or off.
pub fn switch_profiler(on: bool) -> Cuda<()> {
    // SAFETY: they take nothing.
    check(unsafe { if on { sys::cuProfilerStart() } else { sys::cuProfilerStop() } })
}

/// Tells a machine with no driver from one whose driver is broken. It doesn't start CUDA, so any process may ask.
pub fn find_driver() -> Result<(), RunError> {
    // SAFETY: the driver's initialisers have no preconditions.
    let error = match unsafe { libloading::Library::new(LIBRARY) } {
        Ok(library) => {
            // Unloading it would run its finalisers, which not every driver survives.
            std::mem::forget(library);
            return Ok(());
        }
        Err(error) => std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string),
    };
    if error.starts_with(&format!("{LIBRARY}: cannot open shared object file: No such file")) {
        Err(RunError::NoGpu(format!("there is no NVIDIA driver ({LIBRARY})")))
    } else {
        Err(RunError::Gpu(format!("the NVIDIA driver is broken: {error}")))
    }
}

pub fn initialise() -> Result<Hardware, RunError> {
    find_driver()?;
    match result::init() {
        Ok(()) => {}
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => {
            return Err(RunError::NoGpu("the driver finds no device".into()));
        }
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            let problem = "the driver that was loaded is the toolkit's stub";
            return Err(if std::path::Path::new("/dev/nvidiactl").exists() {
                RunError::Gpu(format!("{problem}; take its `stubs` folder out of LD_LIBRARY_PATH"))
            } else {
                RunError::NoGpu(problem.into())
            });
        }
        Err(error) => {
            return Err(RunError::Gpu(format!("the NVIDIA driver won't start: {}", CudaError::from(error).message)));
        }
    }
    // SAFETY: it writes one integer.
    let version = made(|version| unsafe { sys::cuDriverGetVersion(version) })?;
    let driver = (version as u32 / 1000, version as u32 % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(RunError::Gpu(format!("the driver supports CUDA {}.{}, and cuwhy needs 12.0", driver.0, driver.1)));
    }
    let count = result::device::get_count().map_err(CudaError::from)?;
    Ok(Hardware { driver, devices: (0..count).map(card).collect::<Cuda<_>>()? })
}

fn card(ordinal: c_int) -> Cuda<Card> {
    let device = result::device::get(ordinal)?;
    // SAFETY: the device came from the driver.
    let attribute = |which| unsafe { result::device::get_attribute(device, which) }.map(|value| value as u32);
    Ok(Card {
        name: result::device::get_name(device)?,
        capability: (
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        // SAFETY: as above.
        memory: Bytes(unsafe { result::device::total_mem(device) }? as u64),
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        threads_per_multiprocessor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        blocks_per_multiprocessor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
        registers_per_multiprocessor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
        shared_per_multiprocessor: Bytes(
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?.into(),
        ),
        pageable_access: attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
    })
}

/// Something that the driver made and that lives until the process ends.
#[derive(Debug)]
pub struct Handle<T>(pub *mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Handle<T> {}
// SAFETY: only CUDA's libraries look behind a handle, and they lock for themselves.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

pub type Context = Handle<sys::CUctx_st>;
pub type Stream = Handle<sys::CUstream_st>;
pub type Event = Handle<sys::CUevent_st>;

thread_local! {
    static CURRENT: Cell<sys::CUcontext> = const { Cell::new(std::ptr::null_mut()) };
}

impl Context {
    /// The primary context, which the runtime and cuBLAS use too. It becomes current.
    pub fn primary(ordinal: usize) -> Cuda<Self> {
        let device = result::device::get(ordinal as c_int)?;
        // SAFETY: the device came from the driver.
        let context = Self(unsafe { result::primary_ctx::retain(device) }?);
        context.make_current().map(|()| context)
    }

    pub fn make_current(self) -> Cuda<()> {
        // SAFETY: the context is retained for good.
        if CURRENT.replace(self.0) == self.0 { Ok(()) } else { check(unsafe { sys::cuCtxSetCurrent(self.0) }) }
    }

    pub fn synchronize(self) -> Cuda<()> {
        self.make_current()?;
        Ok(result::ctx::synchronize()?)
    }

    pub fn free_memory(self) -> Cuda<Bytes> {
        self.make_current()?;
        Ok(Bytes(result::mem_get_info()?.0 as u64))
    }

    /// Lets the current context reach this one's memory, or stops it.
    pub fn set_reachable(self, reachable: bool) -> Cuda<()> {
        // SAFETY: the context is retained for good.
        check(unsafe {
            if reachable { sys::cuCtxEnablePeerAccess(self.0, 0) } else { sys::cuCtxDisablePeerAccess(self.0) }
        })
    }
}

impl Stream {
    /// In the current context.
    pub fn new(kind: StreamKind, priority: i32) -> Cuda<Self> {
        let flags = match kind {
            // CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
            StreamKind::Legacy => return Ok(Self(std::ptr::without_provenance_mut(1))),
            StreamKind::PerThread => return Ok(Self(std::ptr::without_provenance_mut(2))),
            StreamKind::Blocking => sys::CUstream_flags::CU_STREAM_DEFAULT,
            StreamKind::NonBlocking => sys::CUstream_flags::CU_STREAM_NON_BLOCKING,
        };
        // SAFETY: it writes one handle.
        made(|stream| unsafe { sys::cuStreamCreateWithPriority(stream, flags as u32, priority) }).map(Self)
    }

    pub fn synchronize(self) -> Cuda<()> {
        // SAFETY: streams are never destroyed.
        check(unsafe { sys::cuStreamSynchronize(self.0) })
    }

    pub fn is_idle(self) -> Cuda<bool> {
        // SAFETY: streams are never destroyed.
        is_ready(unsafe { sys::cuStreamQuery(self.0) })
    }

    pub fn wait_for(self, event: Event) -> Cuda<()> {
        // SAFETY: streams and events are never destroyed.
        check(unsafe { sys::cuStreamWaitEvent(self.0, event.0, 0) })
    }
}

impl Event {
    /// In the current context.
    pub fn new(is_timed: bool) -> Cuda<Self> {
        let flags =
            if is_timed { sys::CUevent_flags::CU_EVENT_DEFAULT } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING };
        Ok(Self(result::event::create(flags)?))
    }

    pub fn record(self, stream: Stream) -> Cuda<()> {
        // SAFETY: streams and events are never destroyed.
        check(unsafe { sys::cuEventRecord(self.0, stream.0) })
    }

    pub fn synchronize(self) -> Cuda<()> {
        // SAFETY: events are never destroyed.
        check(unsafe { sys::cuEventSynchronize(self.0) })
    }

    pub fn has_happened(self) -> Cuda<bool> {
        // SAFETY: events are never destroyed.
        is_ready(unsafe { sys::cuEventQuery(self.0) })
    }

    /// Nanoseconds from `earlier`, once both have happened. It is an `f32` of milliseconds, so keep them close.
    pub fn since(self, earlier: Event) -> Option<i64> {
        // SAFETY: events are never destroyed.
        let millis = unsafe { result::event::elapsed(earlier.0, self.0) }.ok()?;
        Some((f64::from(millis) * 1e6).round() as i64)
    }
}
