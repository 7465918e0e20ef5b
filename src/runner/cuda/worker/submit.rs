//! The driver calls that put work in a stream.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::sys::{self, CUmemorytype};
use smallvec::SmallVec;

use super::driver::{Cuda, Stream, check, host_now, spin_for};
use super::kernels;
use super::session::Session;
use super::stamps::Stamp;
use crate::model::ThreadIndex;
use crate::scenario::{Action, Argument, Code, CopyForm, Op, Region};
use crate::trace::{Interval, Memory, Mode, Nanos};

/// Where work that times itself writes.
#[derive(Clone, Copy, Default)]
pub struct Reporting {
    /// One for each time it will run.
    pub stamps: &'static [Stamp],
    /// A kernel's parameters: where its first stamp is, and its count of blocks done.
    pub first_stamp: u64,
    pub counter: u64,
}

/// What a host function needs. It must stay where it is until the function has run for the last time.
pub struct Callback {
    time: Nanos,
    stamps: &'static [Stamp],
    runs: AtomicUsize,
}

/// Each is boxed so that the list can grow while CUDA holds their addresses.
pub type Callbacks = Vec<std::pin::Pin<Box<Callback>>>;

extern "C" fn run_callback(callback: *mut c_void) {
    // SAFETY: `submit` passed a `Callback` that is kept until the devices are idle.
    let callback = unsafe { &*callback.cast::<Callback>() };
    let start = host_now();
    spin_for(callback.time);
    if let Some(stamp) = callback.stamps.get(callback.runs.fetch_add(1, Ordering::Relaxed)) {
        stamp.write(Interval::new(start, host_now()));
    }
}

impl Session<'_> {
    /// For an action that has work. Its device must be current.
    pub fn submit(
        &self,
        thread: ThreadIndex,
        action: &Action,
        reporting: Reporting,
        callbacks: &mut Callbacks,
    ) -> Cuda<()> {
        let stream = self.streams[action.op.work_stream().expect("the action has work").index()];
        match &action.op {
            Op::Launch { kernel, .. } => {
                let mut arguments: SmallVec<[u64; 8]> =
                    kernel.arguments.iter().map(|argument| self.bits_of(argument)).collect();
                if let Code::BuiltIn(_) = kernel.code {
                    let needs_counter = kernel.grid != [1; 3] || reporting.stamps.len() > 1;
                    arguments.push(reporting.first_stamp);
                    arguments.push(if needs_counter { reporting.counter } else { 0 });
                }
                let function = self.kernels[action.device.0 as usize].get(kernel.code);
                kernels::launch(function, (kernel.grid, kernel.block, kernel.shared), stream, &mut arguments)
            }
            &Op::HostFunction { time, .. } => {
                let callback = Box::pin(Callback { time, stamps: reporting.stamps, runs: AtomicUsize::new(0) });
                let address = std::ptr::from_ref::<Callback>(&callback).cast_mut().cast();
                callbacks.push(callback);
                // SAFETY: the caller keeps `callbacks` until the devices are idle.
                check(unsafe { sys::cuLaunchHostFunc(stream.0, Some(run_callback), address) })
            }
            Op::Copy { from, to, form, mode, .. } => {
                self.copy(from, to, *form, (*mode != Mode::Plain).then_some(stream))
            }
            &Op::Memset { region, value, mode, .. } => {
                let (address, size) = (self.buffers.address(&region), region.width as usize);
                // SAFETY: the plan keeps the region inside a live buffer.
                check(unsafe {
                    match mode {
                        Mode::Plain => sys::cuMemsetD8_v2(address, value, size),
                        _ => sys::cuMemsetD8Async(address, value, size, stream.0),
                    }
                })
            }
            Op::Blas { routine, .. } => {
                let (library, handles) = self.blas.as_ref().expect("loaded for a plan that calls it");
                library.call(handles[&(thread, action.device)], stream, routine, &self.buffers)
            }
            other => unreachable!("{other:?} has no work"),
        }
    }

    fn bits_of(&self, argument: &Argument) -> u64 {
        match *argument {
            Argument::Pointer(region, _) | Argument::InPlace(region) => self.buffers.address(&region),
            Argument::Int(value) => value.cast_unsigned().into(),
            Argument::Long(value) => value.cast_unsigned(),
            Argument::Float(value) => value.to_bits().into(),
            Argument::Double(value) => value.to_bits(),
        }
    }

    /// With no stream, the plain form.
    fn copy(&self, from: &Region, to: &Region, form: CopyForm, stream: Option<Stream>) -> Cuda<()> {
        let (source, target, size) = (self.buffers.address(from), self.buffers.address(to), from.width as usize);
        let home = |region: &Region| self.contexts[self.plan.buffer(region.buffer).device.0 as usize].0;
        let kind = |region: &Region| match region.memory {
            Memory::Device => CUmemorytype::CU_MEMORYTYPE_DEVICE,
            _ => CUmemorytype::CU_MEMORYTYPE_HOST,
        };
        // The two descriptions share these fields. The driver reads the host or the device address, by the kind.
        macro_rules! strided {
            ($description:ident { $($more:ident: $value:expr),* }) => {
                sys::$description {
                    srcMemoryType: kind(from), srcHost: source as *const c_void, srcDevice: source,
                    dstMemoryType: kind(to), dstHost: target as *mut c_void, dstDevice: target,
                    srcArray: std::ptr::null_mut(), srcXInBytes: 0, srcY: 0, srcPitch: from.pitch as usize,
                    dstArray: std::ptr::null_mut(), dstXInBytes: 0, dstY: 0, dstPitch: to.pitch as usize,
                    WidthInBytes: size, Height: from.height as usize, $($more: $value),*
                }
            };
        }
        let flat = || strided!(CUDA_MEMCPY2D {});
        let solid = || {
            strided!(CUDA_MEMCPY3D {
                srcZ: 0,
                srcLOD: 0,
                srcHeight: from.slice_height as usize,
                reserved0: std::ptr::null_mut(),
                dstZ: 0,
                dstLOD: 0,
                dstHeight: to.slice_height as usize,
                reserved1: std::ptr::null_mut(),
                Depth: from.depth as usize
            })
        };
        // SAFETY: the plan keeps both regions inside live buffers, which stay allocated until the devices are idle.
        check(unsafe {
            match (form, stream) {
                (CopyForm::Linear, None) => sys::cuMemcpy(target, source, size),
                (CopyForm::Linear, Some(stream)) => sys::cuMemcpyAsync(target, source, size, stream.0),
                (CopyForm::Peer, None) => sys::cuMemcpyPeer(target, home(to), source, home(from), size),
                (CopyForm::Peer, Some(stream)) => {
                    sys::cuMemcpyPeerAsync(target, home(to), source, home(from), size, stream.0)
                }
                (CopyForm::TwoD, None) => sys::cuMemcpy2DUnaligned_v2(&flat()),
                (CopyForm::TwoD, Some(stream)) => sys::cuMemcpy2DAsync_v2(&flat(), stream.0),
                (CopyForm::ThreeD, None) => sys::cuMemcpy3D_v2(&solid()),
                (CopyForm::ThreeD, Some(stream)) => sys::cuMemcpy3DAsync_v2(&solid(), stream.0),
            }
        })
    }
}
