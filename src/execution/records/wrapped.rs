//! Durations that wrapped around a 32-bit counter, and so read 4.3 seconds or 72 minutes too long.
//!
//! A span can really last that long, so the length alone proves nothing. It has wrapped if it also runs over later
//! work of its own stream or thread. So it has if no sync vouches for it, and it outlasts everything else in its process
//! or is too close to a wrap for chance.

use super::Faults;
use crate::execution::meaning::Meanings;
use crate::execution::tolerances::LONGEST_WAKE;
use crate::trace::{Interval, Lane, Layer, Nanos, ProcessId, SpanId, Trace, TrackId};

/// Counters of nanoseconds, and of microseconds.
const WRAPS: [Nanos; 2] = [Nanos(1 << 32), Nanos::micros(1 << 32)];
/// A duration a little below zero wraps too.
const SHORTEST: Nanos = Nanos::millis(-1);
/// The longest true duration that is recognised is this part of a wrap.
const PARTS_OF_A_WRAP: i64 = 16;
/// Of spans that really take seconds, fewer than one in 500 ends up this close to a wrap.
const BEYOND_CHANCE: Nanos = Nanos::millis(5);
/// A runtime call can have a few driver calls inside it, and a graph's nodes can run side by side.
const MOST_ENCLOSED: usize = 8;

struct Candidate {
    track: TrackId,
    id: SpanId,
    time: Interval,
    unwrapped: Nanos,
    is_sync: bool,
}

fn unwrapped(duration: Nanos) -> Option<Nanos> {
    let wrap = WRAPS.into_iter().find(|&wrap| (SHORTEST..wrap / PARTS_OF_A_WRAP).contains(&(duration - wrap)))?;
    Some((duration - wrap).max(Nanos::ZERO))
}

pub fn may_have_wrapped(duration: Nanos) -> bool {
    unwrapped(duration).is_some()
}

pub(super) fn has_long_span(lane: &Lane) -> bool {
    lane.longest(0..lane.len()).is_some_and(|longest| lane.duration(longest) >= WRAPS[0] + SHORTEST)
}

pub(super) fn find(trace: &Trace, meanings: &Meanings, process: ProcessId, faults: &mut Faults) {
    let (mut candidates, mut last_end) = (Vec::new(), Nanos(i64::MIN));
    for (track, _) in trace.tracks_of(process) {
        for (first, lane) in trace.numbered_lanes(track) {
            let from = if has_long_span(lane) { 0 } else { lane.len() - 1 };
            for (index, span) in (from..lane.len()).map(|index| (index, lane.span(index))) {
                let is_sync = meanings[span.label].effect.is_sync();
                match unwrapped(span.time.duration()) {
                    Some(unwrapped) => {
                        candidates.push(Candidate {
                            track,
                            id: first.plus(index),
                            time: span.time,
                            unwrapped,
                            is_sync,
                        });
                    }
                    None => last_end = last_end.max(span.time.end),
                }
            }
        }
    }
    let runs_over_others = |candidate: &Candidate| {
        let (track, later) = (trace.track(candidate.track), candidate.time.start + candidate.unwrapped);
        let inside = track.lanes().iter().map(|lane| lane.touching(Interval::new(later, candidate.time.end)).len());
        track.key.layer == Layer::Work && inside.sum::<usize>() > 1 + MOST_ENCLOSED
    };
    let (mut wrapped, rest): (Vec<_>, Vec<_>) = candidates.into_iter().partition(runs_over_others);
    let is_operation = |candidate: &&Candidate| trace.track(candidate.track).key.operations_of().is_some();
    let mut vouched = Vec::new();
    for sync in rest.iter().filter(|candidate| candidate.is_sync) {
        let woke = Interval::new(sync.time.end - LONGEST_WAKE, sync.time.end + Nanos(1));
        if rest.iter().filter(is_operation).any(|work| woke.contains(work.time.end)) {
            last_end = last_end.max(sync.time.end);
            vouched.push(woke);
        }
    }
    wrapped.extend(rest.into_iter().filter(|Candidate { time, unwrapped, .. }| {
        let is_too_close = *unwrapped < BEYOND_CHANCE && !vouched.iter().any(|woke| woke.contains(time.end));
        last_end > Nanos(i64::MIN) && (is_too_close || time.end - WRAPS[0] / PARTS_OF_A_WRAP > last_end)
    }));
    for Candidate { track, id, unwrapped, .. } in wrapped {
        faults.durations.insert(id, unwrapped);
        faults.mark(track);
    }
}
