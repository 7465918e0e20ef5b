//! What kind each stream is. Where the source doesn't say, a stream counts as non-blocking, which blames nothing,
//! unless it is seen to take turns with the legacy stream.

use super::Evidence;
use super::joined::{Joined, Part};
use super::tolerances::{CLOCK_SLACK, LONGEST_LATENCY};
use crate::model::{Stream, StreamIndex};
use crate::trace::{DeviceId, Effect, Interval, Mode, Nanos, StreamKind};

/// CUPTI's number for the legacy stream of a process's first context.
const USUAL_LEGACY_STREAM: u64 = 7;
/// One hand-over between two streams can be chance.
const FEWEST_HANDOVERS: u32 = 2;

#[derive(Debug, Clone)]
pub struct Streams {
    /// Priorities are left out. The order that they gave is kept as it was seen, by `contention`.
    pub specs: Vec<Stream>,
}

impl Streams {
    pub fn of(joined: &Joined) -> Self {
        let spec = |stream: &super::joined::Stream| Stream {
            device: stream.device,
            kind: stream.stated_kind.unwrap_or(StreamKind::NonBlocking),
            priority: 0,
        };
        let mut streams = Self { specs: joined.used_streams.iter().map(spec).collect() };
        for part in &joined.parts {
            part.devices.clone().for_each(|device| streams.infer_kinds(joined, part, DeviceId(device)));
        }
        streams
    }

    #[inline]
    pub fn kind(&self, stream: StreamIndex) -> StreamKind {
        self.specs[stream.index()].kind
    }

    pub fn evidence(joined: &Joined, stream: StreamIndex) -> Evidence {
        Evidence::stated_if(joined.used_stream(stream).stated_kind.is_some())
    }

    fn infer_kinds(&mut self, joined: &Joined, part: &Part, device: DeviceId) {
        let on_device = || part.streams().filter(|&stream| joined.used_stream(stream).device == device);
        let is_open = |stream: StreamIndex| {
            joined.used_stream(stream).device == device && joined.used_stream(stream).stated_kind.is_none()
        };
        if !on_device().any(is_open) {
            return;
        }
        let known = on_device().find(|&stream| self.kind(stream) == StreamKind::Legacy);
        let usual = || on_device().find(|&it| is_open(it) && joined.used_stream(it).id.number == USUAL_LEGACY_STREAM);
        let of_plain_copy = || {
            let plain = part.calls().filter(|&call| joined.effect(call) == Effect::Copy(Mode::Plain));
            let copies = plain.flat_map(|call| joined.call(call).operations());
            copies.map(|copy| joined.operation(copy).stream).find(|&stream| is_open(stream))
        };
        let Some(legacy) = known.or_else(usual).or_else(of_plain_copy) else { return };
        self.specs[legacy.index()].kind = StreamKind::Legacy;
        let others: Vec<_> = on_device().filter(|&stream| stream != legacy && is_open(stream)).collect();
        // An event could account for any hand-over.
        let uses_events = || part.calls().any(|call| joined.effect(call) == Effect::StreamWaitEvent);
        if !others.is_empty() && take_turns(joined, part, legacy, is_open) && !uses_events() {
            others.into_iter().for_each(|stream| self.specs[stream.index()].kind = StreamKind::Blocking);
        }
    }
}

/// Whether the other streams' work never overlaps the legacy stream's, and was seen to start just as that ended.
fn take_turns(joined: &Joined, part: &Part, legacy: StreamIndex, is_other: impl Fn(StreamIndex) -> bool) -> bool {
    // The latest end so far on the legacy stream, and on the others.
    let (mut ends, mut handovers) = ([Nanos(i64::MIN); 2], 0);
    let operations = part.operations().map(|work| joined.operation(work));
    for operation in operations.filter(|work| work.stream == legacy || is_other(work.stream)) {
        let side = usize::from(operation.stream != legacy);
        let (Interval { start, end }, barrier) = (operation.time, ends[1 - side]);
        if start + CLOCK_SLACK < barrier {
            return false;
        }
        let was_queued = joined.call(operation.call).time.start + LONGEST_LATENCY < barrier && ends[side] < barrier;
        handovers += u32::from(was_queued && start < barrier + LONGEST_LATENCY);
        ends[side] = ends[side].max(end);
    }
    handovers >= FEWEST_HANDOVERS
}
