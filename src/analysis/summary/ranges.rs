//! What the host's ranges hold: the calls that start in them, and the GPU work that those launched.
//!
//! As with `--range`, a thread that never opens a range of some name works for the threads of its process that do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Durations;
use crate::trace::{
    CallId, Interval, Kept, Kind, LabelId, Layer, Place, ProcessId, SpanRef, Trace, Track, TrackKey, without_serial,
};

/// The spans of some tracks, by correlation id.
pub struct Correlated(Vec<(CallId, SpanRef)>);

impl Correlated {
    pub fn of(trace: &Trace, keep: impl Fn(&Track) -> bool) -> Self {
        let mut spans = Vec::new();
        for (id, track) in trace.tracks_with_ids().filter(|(_, track)| keep(track)) {
            let call = |correlation| CallId { process: track.key.process, correlation };
            spans.extend(trace.spans_of(id).filter_map(|(at, span)| Some((call(span.correlation?), at))));
        }
        spans.sort_by_key(|&(call, _)| call);
        Self(spans)
    }

    /// Of nested calls that share an id, the outermost is first.
    pub fn get(&self, call: CallId) -> impl Iterator<Item = SpanRef> {
        let from = self.0.partition_point(|&(id, _)| id < call);
        self.0[from..].iter().take_while(move |&&(id, _)| id == call).map(|&(_, at)| at)
    }

    pub fn sharing_id_with(&self, trace: &Trace, span: SpanRef) -> impl Iterator<Item = SpanRef> {
        let process = trace.track(span.track).key.process;
        trace.span(span).correlation.into_iter().flat_map(move |correlation| self.get(CallId { process, correlation }))
    }
}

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
    let operations = Correlated::of(trace, |track| track.key.operations_of().is_some());
    let threads: Vec<_> = trace.tracks().iter().filter(|track| track.key.calls_of().is_some()).collect();
    let total = |(name, (durations, uses)): (_, (_, Uses))| {
        let (mut contents, mut ids) = (BTreeMap::<LabelId, Durations>::new(), Vec::new());
        let uses: HashMap<_, _> = uses.into_iter().map(|(owner, times)| (owner, Kept::new(None, times))).collect();
        for &track in &threads {
            let TrackKey { process, place, .. } = track.key;
            let Some(times) = uses.get(&(process, Some(place))).or(uses.get(&(process, None))) else { continue };
            let times = &times.intervals;
            for (lane, time) in track.lanes().iter().flat_map(|lane| times.iter().map(move |&time| (lane, time))) {
                let calls = lane.touching(time).map(|index| lane.span(index));
                for call in calls.filter(|call| time.contains(call.time.start) && trace.label(call).kind == Kind::Call)
                {
                    contents.entry(call.label).or_default().add(call.time.duration());
                    ids.extend(call.correlation.map(|correlation| CallId { process, correlation }));
                }
            }
        }
        ids.sort();
        ids.dedup();
        for operation in ids.into_iter().flat_map(|id| operations.get(id)).map(|at| trace.span(at)) {
            contents.entry(operation.label).or_default().add(operation.time.duration());
        }
        RangeTotal { name, durations, contents: contents.into_iter().collect() }
    };
    let mut totals: Vec<_> = ranges.into_iter().map(total).collect();
    totals.sort_by_key(|range| (Reverse(range.durations.total), range.name));
    totals
}
