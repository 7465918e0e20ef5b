//! What a file may ask of a reader. docs/formats.md states the same figures.

use crate::trace::{Bytes, Moment, Nanos};

/// Levels of JSON arrays and objects inside one event.
pub const NESTING: usize = 64;

/// One JSON event, and so any one string.
pub const EVENT_BYTES: usize = 32 << 20;

/// The rows of one JSON or SQLite file. Each thread and stream takes one, and one more for each span that is open at
/// the same time. A row costs about as much memory as 15 spans, and every picture reads them all.
pub const ROWS: usize = 100_000;

/// The furthest that a time may lie from its clock's zero: the year 2116 in Unix time. Any two such times subtract
/// without overflow.
pub const TIME: Nanos = Nanos(i64::MAX / 2);

/// The year 2001. A clock that reads more counts from 1970, since no machine has been up for that long.
pub const EARLIEST_UNIX_TIME: Nanos = Nanos::seconds(1_000_000_000);

/// What this many compressed bytes may unpack to. Real traces pack 10 to 50 times.
pub fn unpacked(packed: u64) -> Bytes {
    Bytes(packed.saturating_mul(200).clamp(Bytes::mib(256).0, Bytes::mib(64 * 1024).0))
}

/// `None` for a moment that a file with this many processes can't hold.
pub(super) fn possible_moment(moment: Moment, processes: u32) -> Option<Moment> {
    (moment.process.0 < processes && (-TIME.0..=TIME.0).contains(&moment.time.0)).then_some(moment)
}
