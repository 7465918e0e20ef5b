//! Chrome's trace-event JSON, as PyTorch, XLA and plain tracers write it, and as Perfetto reads it.
//!
//! Reading goes `chunks` → `batch` (events, on every core) → `document` (their order, the header) → `assemble`.

mod assemble;
mod batch;
mod chunks;
mod collectives;
mod description;
mod document;
mod leads;
mod meaning;
mod metadata;
mod pairs;
mod placer;
mod points;
mod scan;
mod value;
mod write;

pub use write::{write, write_with};

use super::content::Content;
use super::{Problem, ReadOptions};
use crate::trace::Trace;

pub(super) fn read(content: Content, options: ReadOptions) -> Result<Trace, Problem> {
    // An export of version 1 has stacks, threads and buffers only in its arguments. Its version comes too late to tell.
    let is_own_export = memchr::memmem::find(content.head(), metadata::TRACE_EVENT.as_bytes()).is_some();
    let options = ReadOptions { skip_arguments: options.skip_arguments && !is_own_export };
    chunks::read(content, chunks::CHUNK_BYTES, options).and_then(assemble::assemble)
}
