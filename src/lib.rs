//! cuwhy shows what the host and each CUDA stream were doing, where they overlapped, and why a call blocked.
//!
//! Start at [`Input`]. It runs a scenario or reads a trace file, and either way gives a [`Trace`], which
//! [`Explanation`] and everything in [`analysis`] and [`report`] take.
//!
//! ```
//! use cuwhy::format::Export;
//! use cuwhy::runner::Backend;
//! use cuwhy::{Explanation, Input, Observer};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Run a scenario. On a GPU, a run needs the `cuwhy` program on PATH, or in `running.program`.
//! let mut scenario = Input::new("pipeline-free");
//! scenario.running.backend = Backend::Sim;
//! scenario.parameters.push(("chunks".into(), "16".into()));
//! let simulated = scenario.load(Observer::default())?;
//!
//! // Read a trace: ours, PyTorch's, JAX's, Nsight Systems' or nvprof's.
//! # let folder = tempfile::tempdir()?;
//! let file = folder.path().join("run.cuwhy");
//! cuwhy::report::export::save(Export::of_path(&file)?, &simulated, &file)?;
//! let trace = Input::new(file).load(Observer::default())?;
//!
//! // Ask for findings, largest saving first.
//! let explanation = Explanation::of(&trace);
//! let top = &explanation.findings[0];
//! assert_eq!(top.cause.key(), "implicit_sync");
//! assert!(top.saving.unwrap() > trace.wall() / 3);
//! # Ok(())
//! # }
//! ```

pub mod analysis;
#[doc(hidden)]
pub mod cli;
mod collector;
mod execution;
pub mod format;
pub mod input;
#[doc(hidden)]
pub mod internals;
mod model;
mod names;
mod ranks;
mod record;
pub mod report;
pub mod runner;
mod scenario;
mod timeline;
mod toolkit;
pub mod trace;
mod tui;

pub use analysis::explain::Explanation;
pub use input::Input;
pub use trace::{Observer, Trace};
