//! Records any CUDA program through CUPTI.
//!
//! A [`Session`] has the driver load the library in `injection/` into the program and its children. Each appends to
//! a capture file, which [`Captures`] follows as it grows. Recording and decoding meet only in `wire`, so saved
//! captures replay with no GPU.

mod attachment;
mod captures;
mod decoder;
mod file_name;
mod gaps;
mod gpu_watch;
// build.rs compiles it into a library of its own. Here it is only formatted and linted.
#[cfg(test)]
mod injection;
mod memory;
mod outline;
mod probe;
mod program;
mod reader;
mod samples;
mod session;
mod sites;
mod stand_in;
mod symbols;
mod waits;
mod wire;

use std::io;
use std::path::PathBuf;

pub use attachment::Unattached;
pub use captures::{Capture, Captures};
pub use decoder::Decoder;
pub use file_name::FileName;
pub use gpu_watch::GpuWatch;
pub use outline::{Origin, Outline};
pub use probe::{OperationProbe, TimedOperation};
pub use program::{Diverted, Program};
pub use session::{Options, Session, is_being_profiled};
pub use wire::Scope;

use crate::toolkit::Component;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(
        "another profiler is around this command, since CUDA_INJECTION64_PATH is set, and only one can use CUPTI at \
         a time; run cuwhy outside it, or unset the variable"
    )]
    InsideProfiler,
    #[error("can't keep the recording in {folder:?}: {cause}")]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("{0:?} holds no captures")]
    NoCaptures(PathBuf),
    #[error(
        "no CUPTI 12 or 13 was found; `pip install {wheel}` ({wheel}-cu12 for CUDA 12) or set {variable} to its \
         folder. `cuwhy doctor` says where it was looked for",
        wheel = Component::Cupti.wheel(),
        variable = Component::Cupti.variable()
    )]
    NoCupti,
    #[error("another profiler in the program holds CUPTI, which serves one at a time; switch that profiler off")]
    CuptiTaken,
    #[error(
        "CUPTI would not start ({0}); check that the program sees a GPU, or set {variable} to a release that is no \
         newer than the driver and knows this GPU",
        variable = Component::Cupti.variable()
    )]
    CuptiRefused(String),
    #[error("a fault in the recorder stopped the recording, and the program went on; please report it: {0}")]
    Fault(String),
    #[error("the recording is incomplete: {0}")]
    Incomplete(String),
}
