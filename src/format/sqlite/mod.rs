//! Nsight Systems and nvprof databases.
//!
//! Both store CUPTI's records, a table for each kind, so one reader takes both and `Tool` marks where they differ.
//! An export also holds the profiled program's environment, which is never read.

mod chains;
mod database;
mod gpu;
mod host;
mod machine;
mod memory;
mod nsys_rep;
mod pages;
mod python;
mod reader;
mod samples;
mod schema;
mod source;
mod waits;

use std::path::Path;

use database::Database;
pub(super) use nsys_rep::read_report;
use reader::{Reader, Tool};
use source::Source;

use super::content::Content;
use super::unrecorded::Doubted;
use super::{Foreign, Problem, ReadOptions, unrecorded};
use crate::trace::{Kind, Observer, Trace};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("SQLite can't open it ({0}); copy or export it again")]
    Unreadable(rusqlite::Error),
    #[error("it is an SQLite database, but not from Nsight Systems or nvprof; `nsys export --type sqlite` writes one")]
    OtherDatabase,
    #[error("only Nsight Systems can read it, and `nsys` is not on PATH; run `{command}` and open the result")]
    NoNsys { command: String },
    #[error("`nsys export` failed ({message}); copy the report again, or use an nsys as new as the one that made it")]
    ExportFailed { message: String },
}

/// Reads an Nsight Systems export or an nvprof capture.
pub fn read(path: &Path, options: ReadOptions, observer: &Observer) -> Result<Trace, Problem> {
    read_source(Source::at(path)?, options, observer)
}

/// Reads a database that is packed or comes through a pipe.
pub(super) fn read_copy(mut content: Content, options: ReadOptions, observer: &Observer) -> Result<Trace, Problem> {
    read_source(Source::copy(|copy| content.copy_to(copy))?, options, observer)
}

fn read_source(source: Source, options: ReadOptions, observer: &Observer) -> Result<Trace, Problem> {
    let database = Database::open(source, options, observer)?;
    let Some(tool) = Tool::of(&database) else {
        if database.has_table_like("rocpd_info_") || database.has_table_like("rocpd_kernel_dispatch") {
            return Err(Foreign::Rocpd.into());
        }
        return Err(if database.is_damaged() { Problem::NothingWhole } else { Error::OtherDatabase.into() });
    };
    let mut reader = Reader::new(&database, tool)?;
    machine::read_contexts(&mut reader)?;
    let untimed = gpu::read(&mut reader)?;
    let (calls, python) = host::read(&mut reader)?;
    waits::read(&mut reader, &calls)?;
    memory::read(&mut reader)?;
    samples::read(&mut reader, python)?;
    // In a whole capture that traced kernels, a launch with none was captured into a graph or had nothing to do.
    let has_kernels = reader.builder.labels.iter().any(|(_, label)| label.kind == Kind::Kernel);
    let doubted = match (database.is_damaged(), has_kernels) {
        (true, _) => Doubted::AllWork,
        (false, false) => Doubted::Launches,
        (false, true) => Doubted::Graphs,
    };
    unrecorded::mark_untimed(&mut reader.builder, &untimed);
    unrecorded::mark_missing_work(&mut reader.builder, doubted, &untimed);
    machine::describe(&mut reader)?;
    let trace = reader.finish()?;
    if trace.tracks().is_empty() && database.is_damaged() { Err(Problem::NothingWhole) } else { Ok(trace) }
}
