//! What a trace means: overlap, causes, the critical path, predictions and comparisons.

pub mod diff;
pub mod explain;
mod findings;
pub mod overlap;
pub mod sites;
pub mod summary;
