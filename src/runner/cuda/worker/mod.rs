//! The worker process: the only code that calls CUDA.
//!
//! It uses cudarc's raw bindings. The safe layer adds event waits and syncs of its own, which would change the
//! experiment. Handles live until the process ends, so they are plain values with no destructors.

mod blas;
mod clocks;
mod driver;
mod kernels;
mod library;
mod memory;
mod nvrtc;
mod session;
mod stamps;
mod steps;
mod submit;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

pub use self::driver::find_driver;
use self::session::Session;
use super::protocol::{self, Hardware, Reply, Request};
use crate::runner::RunError;
use crate::scenario::{Plan, SourceFile};
use crate::trace::Timing;

/// Serves one run over the socket that is this process's stdin.
pub fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // SAFETY: it only sets this process's parent-death signal, so that a killed runner leaves no work on the GPU.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    match driver::initialise().and_then(|hardware| obey(&socket, &hardware)) {
        Ok(()) => Ok(()),
        Err(RunError::NoGpu(why)) => protocol::send(&socket, &Reply::Absent(why)),
        Err(error) => protocol::send(&socket, &Reply::Failed(error.to_string())),
    }
}

fn obey(socket: &UnixStream, hardware: &Hardware) -> Result<(), RunError> {
    // A runner that has gone away is noticed by the next `receive`.
    let say = |reply| drop(protocol::send(socket, &reply));
    say(Reply::Found(hardware.clone()));
    let Ok(Request::Load { path, text, parameters, timing, turns_are_known }) = protocol::receive(socket) else {
        return Ok(());
    };
    let mut plan = Plan::new(SourceFile::new(path, &text), &parameters)?;
    plan.inherit_settings();
    if timing == Timing::Cupti {
        driver::use_recorders_clock();
    }
    let for_collector = socket.try_clone().map_err(|error| RunError::Gpu(error.to_string()))?;
    let batches = move |records| drop(protocol::send(&for_collector, &Reply::Records(records)));
    let session = Session::open(&plan, hardware, timing, turns_are_known, batches)?;
    say(Reply::Loaded);
    while let Ok(Request::Pass(kind)) = protocol::receive(socket) {
        say(session.run_pass(kind)?);
    }
    Ok(())
}
