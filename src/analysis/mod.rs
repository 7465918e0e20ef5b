//! What a trace means: overlap, causes, the critical path, predictions and comparisons.

/// Which calls blocked, which the overlap split needs.
pub mod blocking {
    pub use crate::execution::{Blocked, Blocking, Why};
}
pub mod diff;
pub mod explain;
mod findings;
pub mod overlap;
pub mod sites;
pub mod summary;
