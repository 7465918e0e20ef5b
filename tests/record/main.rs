//! `cuwhy record` with no GPU: real captures are decoded, and the real injection library runs against a mock CUPTI.

mod allocations;
mod captures;
mod fields;
mod machine;
mod memory;
mod mock;
mod program;
mod python;
mod recording;
mod samples;
mod sites;
