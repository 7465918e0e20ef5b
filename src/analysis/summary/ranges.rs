//! What the host's ranges hold: the calls that start in them, and the GPU work that those launched.
//!
//! As with `--range`, a thread that never opens a range of some name works for the threads of its process that do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Durations;
use crate::trace::{Interval, Kept, Kind, LabelId, Layer, Place, ProcessId, SpanRef, Trace, TrackKey, without_serial};

/// Every range of one name.
#[derive(Debug, Clone)]
pub struct RangeTotal<'a> {
    pub name: &'a str,
    pub durations: Durations,
    /// The calls that start inside, and their operations. Where such ranges nest, each still counts once.
    pub contents: Vec<(LabelId, Durations)>,
}

/// The longest in total first.
pub fn by_range(trace: &Trace) -> Vec<RangeTotal<'_>> {
    /// By thread, and under no thread for a whole process.
    type Uses = HashMap<(ProcessId, Option<Place>), Vec<Interval>>;
    let mut ranges: HashMap<&str, (Durations, Uses)> = HashMap::default();
    for (id, track) in trace.tracks_with_ids() {
        if let (place @ Place::Thread(_), Layer::Ranges) = (track.key.place, track.key.layer) {
            for (_, range) in trace.spans_of(id) {
                let (durations, uses) = ranges.entry(without_serial(trace.name(&range))).or_default();
                durations.add(range.time.duration());
                for place in [Some(place), None] {
                    uses.entry((track.key.process, place)).or_default().push(range.time);
                }
            }
        }
    }
    let streams = trace.tracks_with_ids().filter(|(_, track)| track.key.operations_of().is_some());
    let launched =
        streams.flat_map(|(track, _)| trace.spans_of(track)).filter_map(|(at, _)| Some((trace.call_of(at)?, at)));
    let mut launched: Vec<(SpanRef, SpanRef)> = launched.collect();
    launched.sort();
    let threads: Vec<_> = trace.tracks_with_ids().filter(|(_, track)| track.key.calls_of().is_some()).collect();
    let total = |(name, (durations, uses)): (_, (_, Uses))| {
        let mut contents = BTreeMap::<LabelId, Durations>::new();
        let uses: HashMap<_, _> = uses.into_iter().map(|(owner, times)| (owner, Kept::new(None, times))).collect();
        for &(id, track) in &threads {
            let TrackKey { process, place, .. } = track.key;
            let Some(times) = uses.get(&(process, Some(place))).or(uses.get(&(process, None))) else { continue };
            let times = &times.intervals;
            for ((lane, calls), time) in
                (0..).zip(track.lanes()).flat_map(|lane| times.iter().map(move |&time| (lane, time)))
            {
                let inside = calls.touching(time).filter(|&index| time.contains(calls.starts()[index]));
                for at in inside.map(|index| SpanRef { track: id, lane, index: index as u32 }) {
                    let work =
                        launched[launched.partition_point(|&(call, _)| call < at)..].iter().take_while(|it| it.0 == at);
                    let call = Some(trace.span(at)).filter(|call| trace.label(call).kind == Kind::Call);
                    for span in call.into_iter().chain(work.map(|&(_, work)| trace.span(work))) {
                        contents.entry(span.label).or_default().add(span.time.duration());
                    }
                }
            }
        }
        RangeTotal { name, durations, contents: contents.into_iter().collect() }
    };
    let mut totals: Vec<_> = ranges.into_iter().map(total).collect();
    totals.sort_by_key(|range| (Reverse(range.durations.total), range.name));
    totals
}
