//! A window of a trace as a grid of facts, with no terminal in sight.
//!
//! [`rows`] says which rows there are, a [`Viewport`] cuts time into columns, and [`cells`] says what each cell
//! holds. A row costs about the same at every zoom, and every busy share in it is exact.

mod class;
mod coarse;
mod grid;
mod levels;
mod matches;
mod queue;
mod rows;
mod sums;
#[cfg(test)]
pub(crate) mod testing;
mod throughput;
mod ticks;
mod viewport;

pub use class::Class;
pub use coarse::Coarse;
pub use grid::{Cell, busy_times, cells, mains};
pub use levels::Levels;
pub use matches::{Matches, Position, Sequence};
pub use queue::Queues;
pub use rows::{Group, LaneRef, Owner, Row, gpu_window, rows};
pub use throughput::Throughput;
pub use ticks::{instant_label, ticks};
pub use viewport::Viewport;
