//! What a trace means: overlap, causes, the critical path, predictions and comparisons.

pub mod blocking;
pub mod diff;
pub mod explain;
mod marks;
pub mod overlap;
pub mod summary;
