//! The one join of GPU work with the calls that launched it, by correlation id, as the source states it.
//!
//! It is built when first asked for, and takes four bytes for each span of a stream.

use rayon::prelude::*;

use super::search::gallop;
use super::{CallId, Correlation, Effect, Kind, Lane, Layer, Place, ProcessId, SpanId, SpanRef, Trace, TrackId};

/// An id that more calls than this share says nothing about any of them.
const MOST_CALLS_WITH_AN_ID: usize = 8;

#[derive(Debug, Clone, Default)]
pub(super) struct Join {
    /// For each lane of the trace, each span's call. Empty for the lanes of threads.
    calls: Vec<Vec<Option<SpanId>>>,
}

impl Join {
    fn of(trace: &Trace) -> Self {
        let effects = trace.labels.effects();
        let tracks: Vec<_> = trace.tracks_with_ids().collect();
        let processes: Vec<_> = tracks.chunk_by(|a, b| a.1.key.process == b.1.key.process).collect();
        let calls = processes.into_par_iter().flat_map(|tracks| {
            let callers = Callers::of(trace, &effects, tracks[0].1.key.process);
            let lanes = tracks.iter().flat_map(|(_, track)| track.lanes().iter().map(|lane| (track.key, lane)));
            let lanes: Vec<_> = lanes.collect();
            lanes.into_par_iter().map(move |(key, lane)| match (key.place, key.layer) {
                (Place::Stream(_), Layer::Work | Layer::Notes) => callers.of_lane(lane),
                _ => Vec::new(),
            })
        });
        Self { calls: calls.collect() }
    }
}

/// One process's calls, sorted by id.
struct Callers<'a> {
    trace: &'a Trace,
    effects: &'a [Effect],
    calls: Vec<(Correlation, SpanId)>,
}

impl<'a> Callers<'a> {
    fn of(trace: &'a Trace, effects: &'a [Effect], process: ProcessId) -> Self {
        let threads = trace.tracks_of(process).filter(|(_, track)| track.key.calls_of().is_some());
        let mut calls = Vec::with_capacity(threads.clone().map(|(_, track)| track.span_count()).sum());
        for (first, lane) in threads.flat_map(|(id, _)| trace.numbered_lanes(id)) {
            let ids = lane.correlations().iter().enumerate();
            calls.extend(ids.filter_map(|(index, id)| Some(((*id)?, first.plus(index)))));
        }
        if !calls.is_sorted_by_key(|&(id, _)| id) {
            calls.par_sort_by_key(|&(id, _)| id);
        }
        Self { trace, effects, calls }
    }

    /// A stream's ids mostly rise, so each search starts where the last one ended.
    fn of_lane(&self, lane: &Lane) -> Vec<Option<SpanId>> {
        let mut near = 0;
        let calls = lane.correlations().iter().enumerate().map(|(index, id)| {
            let id = (*id)?;
            if near > 0 && self.calls[near - 1].0 >= id {
                near = self.calls[..near].partition_point(|call| call.0 < id);
            }
            near += gallop(&self.calls[near..], |call| call.0 < id);
            let alike = self.calls[near..].iter().take(MOST_CALLS_WITH_AN_ID + 1).take_while(|call| call.0 == id);
            match &self.calls[near..near + alike.count()] {
                [(_, only)] => Some(*only),
                several if several.len() > MOST_CALLS_WITH_AN_ID => None,
                several => self.likeliest(several, lane, index),
            }
        });
        calls.collect()
    }

    /// A driver call shares the id of the runtime call around it, which is the one that users know. Ids that merely
    /// repeat are told apart by time: the work belongs to the last such call that began before it.
    fn likeliest(&self, calls: &[(Correlation, SpanId)], lane: &Lane, index: usize) -> Option<SpanId> {
        let start = lane.starts()[index];
        let described = || calls.iter().map(|&(_, id)| (id, self.trace.time_and_label(id)));
        let submits = |label: super::LabelId| self.effects[label.index()].submits_work();
        let is_inner =
            |id, time| described().any(|(other, (outer, label))| other < id && outer.encloses(time) && submits(label));
        let best = described().min_by_key(|&(id, (time, label))| {
            (!submits(label), is_inner(id, time), time.start > start, (start - time.start).0.unsigned_abs())
        });
        best.map(|(id, _)| id)
    }
}

impl Trace {
    /// The call of each span in one of a stream's lanes of work or notes. Empty for any other lane.
    pub fn calls_of_lane(&self, track: TrackId, lane: u32) -> &[Option<SpanId>] {
        &self.join().calls[self.numbering.position(track, lane)]
    }

    /// The call that launched a GPU operation.
    pub fn call_of(&self, work: SpanRef) -> Option<SpanRef> {
        self.calls_of_lane(work.track, work.lane).get(work.index as usize)?.map(|call| self.locate(call))
    }

    /// What a call launched, including a stretch that stands for unrecorded work.
    pub fn work_of(&self, call: SpanRef) -> impl Iterator<Item = SpanRef> {
        let process = self.track(call.track).key.process;
        let related = self
            .span(call)
            .correlation
            .into_iter()
            .flat_map(move |correlation| self.correlated(CallId { process, correlation }));
        related.filter(move |&work| {
            let is_own = |launch: SpanRef| {
                launch == call || (launch.track == call.track && self.span(launch).time.encloses(self.span(call).time))
            };
            self.label(&self.span(work)).kind != Kind::Sync && self.call_of(work).is_some_and(is_own)
        })
    }

    /// Builds the join now, so that threads that are about to share it don't each build their own.
    pub fn prepare_join(&self) {
        self.join();
    }

    /// Not `get_or_init`: building runs on the thread pool, where a thread that waits takes up other tasks, and one of
    /// those could ask for the join again and wait for itself.
    fn join(&self) -> &Join {
        self.join.get().unwrap_or_else(|| {
            let join = Join::of(self);
            self.join.get_or_init(|| join)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Interval, Nanos, Shape, Span, StreamId, ThreadId, TraceBuilder};

    #[test]
    fn work_joins_the_last_outermost_launch_with_its_id_as_a_scan_finds_it() {
        for seed in 0..100 {
            let (mut random, mut builder) = (fastrand::Rng::with_seed(seed), TraceBuilder::default());
            let [launch, inner] =
                ["cudaLaunchKernel", "cuLaunchKernel"].map(|name| builder.labels.add(name, Kind::Call, Shape::None));
            let kernel = builder.labels.add("k", Kind::Kernel, Shape::None);
            for at in (0..200).map(|number| number * 10) {
                let correlation =
                    Correlation::new(if random.u8(..10) == 0 { random.u32(0..300) } else { at as u32 / 7 });
                let mut add = |place, label, start, end| {
                    let span = Span::new(Interval::new(Nanos(start), Nanos(end)), label);
                    builder.add(ProcessId(0), place, Span { correlation, ..span });
                };
                let thread = Place::Thread(ThreadId(random.u64(..2)));
                add(thread, launch, at, at + 4);
                random.bool().then(|| add(thread, inner, at + 1, at + 3));
                add(Place::Stream(StreamId { number: random.u64(..3), ..StreamId::default() }), kernel, at + 5, at + 9);
            }
            let trace = builder.finish();
            for (at, work) in trace.spans().filter(|(_, span)| span.label == kernel) {
                let own = trace
                    .spans()
                    .find(|(_, call)| call.label == launch && call.time.start + Nanos(5) == work.time.start);
                let wanted = own.filter(|_| work.correlation.is_some()).map(|(call, _)| call);
                assert_eq!(trace.call_of(at), wanted, "seed {seed}");
                assert!(wanted.is_none_or(|call| trace.work_of(call).eq([at])), "seed {seed}");
                assert_eq!(trace.locate(trace.id_of(at)), at);
            }
        }
    }
}
