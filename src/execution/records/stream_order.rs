//! Finds bad records by the one rule that needs no clock: a stream runs its operations one at a time, in the order of
//! their launches. An operation that breaks the rule has either the wrong call or the wrong time.

use foldhash::HashSet;
use rayon::prelude::*;

use super::Faults;
use crate::execution::meaning::{Meaning, Meanings};
use crate::execution::tolerances::{KERNEL_OVERLAP, LONG_CALL};
use crate::trace::{Effect, Interval, Kind, Nanos, ProcessId, SpanId, SpanSet, Trace, TrackId, in_start_order};

/// An operation that encloses this many later ones is too long. With fewer, it is they that lie in the wrong place.
const ENCLOSED_BY_A_WRONG_DURATION: usize = 3;

#[derive(Debug, Clone, Copy)]
struct Launch {
    id: SpanId,
    time: Interval,
    effect: Effect,
}

impl Launch {
    fn can_launch(&self, kind: Kind) -> bool {
        match self.effect {
            Effect::Launch => kind == Kind::Kernel,
            // The driver runs some copies and memsets as kernels, and libraries' calls may do anything.
            effect => effect.submits_work() || effect == Effect::Other || effect == Effect::Allocate,
        }
    }

    fn is_for(&self, kind: Kind) -> bool {
        matches!(
            (self.effect, kind),
            (Effect::Launch, Kind::Kernel) | (Effect::Copy(_), Kind::Copy) | (Effect::Memset(_), Kind::Memset)
        )
    }

    fn has_one_operation(&self) -> bool {
        matches!(self.effect, Effect::Launch | Effect::Copy(_) | Effect::Memset(_))
    }
}

#[derive(Debug, Clone, Copy)]
struct Record {
    id: SpanId,
    time: Interval,
    kind: Kind,
    /// It keeps no place in the order.
    is_host_copy: bool,
    launch: Option<Launch>,
}

impl Record {
    /// A graph's nodes may run side by side in one stream.
    fn encloses(&self, later: &Record) -> bool {
        let is_alone = |record: &Record| record.launch.is_some_and(|launch| launch.has_one_operation());
        later.time.end + LONG_CALL < self.time.end && (is_alone(self) || is_alone(later))
    }

    fn was_launched_after(&self, other: &Record) -> bool {
        self.launch.zip(other.launch).is_some_and(|(own, other)| own.time.start > other.time.end)
    }
}

struct Check<'a> {
    trace: &'a Trace,
    meanings: &'a Meanings,
    faults: &'a Faults,
    process: ProcessId,
    /// The calls that some operation names, and those that several do.
    claimed: SpanSet,
    shared: SpanSet,
}

/// Adds what it finds to `faults`. Returns the tracks in which work starts well before its launch, which only the
/// clocks can settle.
pub(super) fn find(trace: &Trace, meanings: &Meanings, process: ProcessId, faults: &mut Faults) -> Vec<TrackId> {
    let streams = trace.tracks_of(process).filter(|(_, track)| track.key.operations_of().is_some());
    let streams: Vec<TrackId> = streams.map(|(id, _)| id).collect();
    let (mut claimed, mut shared) = (SpanSet::default(), SpanSet::default());
    for &track in &streams {
        for (lane, (first, _)) in (0..).zip(trace.numbered_lanes(track)) {
            let calls = trace.calls_of_lane(track, lane).iter().enumerate();
            for call in calls.filter_map(|(index, &call)| faults.joined(first.plus(index), call)) {
                if claimed.insert(call) {
                    shared.insert(call);
                }
            }
        }
    }
    let check = Check { trace, meanings, faults, process, claimed, shared };
    let glances: Vec<_> = streams.par_iter().map(|&track| (track, check.glance(track))).collect();
    let suspects = glances.iter().filter(|(_, glance)| glance.is_disordered || glance.lacks_calls);
    let mut idle_launches = None;
    let mut found = Vec::new();
    for &(track, glance) in suspects {
        let idle = idle_launches.get_or_insert_with(|| check.idle_launches());
        if glance.is_disordered || idle.iter().any(|(_, repeats_an_id)| *repeats_an_id) {
            found.push((track, check.examine(track, idle)));
        }
    }
    for (track, found) in found.into_iter().filter(|(_, found)| !found.is_empty()) {
        for (id, fault) in found {
            match fault {
                Fault::Call(call) => _ = faults.calls.insert(id, call),
                Fault::Duration(time) => _ = faults.durations.insert(id, time),
                Fault::Place => _ = faults.misplaced.insert(id),
            }
        }
        faults.mark(track);
    }
    glances.into_iter().filter(|(_, glance)| glance.starts_early).map(|(track, _)| track).collect()
}

#[derive(Debug, Clone, Copy, Default)]
struct Glance {
    is_disordered: bool,
    lacks_calls: bool,
    starts_early: bool,
}

enum Fault {
    Call(Option<SpanId>),
    Duration(Nanos),
    Place,
}

impl Check<'_> {
    #[inline]
    fn launch(&self, id: SpanId) -> Launch {
        let (time, label) = self.trace.time_and_label(id);
        Launch { id, time: self.faults.time(id, time), effect: self.meanings[label].effect }
    }

    /// Shows a stream's operations to `see`, by start.
    fn visit(&self, track: TrackId, mut see: impl FnMut(Record)) {
        let lanes = (0..).zip(self.trace.numbered_lanes(track));
        let lanes: Vec<_> =
            lanes.map(|(lane, (first, spans))| (first, spans, self.trace.calls_of_lane(track, lane))).collect();
        let mut show = |lane: usize, index: usize| {
            let (first, spans, calls) = lanes[lane];
            let (id, &Meaning { kind, is_host_copy, .. }) = (first.plus(index), &self.meanings[spans.labels()[index]]);
            see(Record {
                id,
                time: self.faults.time(id, spans.time(index)),
                kind,
                is_host_copy,
                launch: self.faults.joined(id, calls[index]).map(|call| self.launch(call)),
            });
        };
        match lanes[..] {
            [(_, only, _)] => (0..only.len()).for_each(|index| show(0, index)),
            _ => in_start_order(lanes.iter().map(|lane| lane.1.whole())).for_each(|(lane, index)| show(lane, index)),
        }
    }

    /// Whether the call can't be this operation's alone.
    fn is_doubtful(&self, record: &Record) -> bool {
        record.launch.is_some_and(|launch| {
            !launch.can_launch(record.kind) || (launch.has_one_operation() && self.shared.contains(launch.id))
        })
    }

    /// Nearly every stream is sound, and this says so without building anything.
    fn glance(&self, track: TrackId) -> Glance {
        let (mut glance, mut last) = (Glance::default(), None::<Record>);
        self.visit(track, |record| {
            let Some(launch) = record.launch else { return glance.lacks_calls = true };
            if record.is_host_copy {
                return glance.is_disordered |= self.is_doubtful(&record) || !launch.is_for(record.kind);
            }
            glance.starts_early |= record.time.start + LONG_CALL < launch.time.start;
            glance.is_disordered |= self.is_doubtful(&record)
                || last.is_some_and(|last| last.was_launched_after(&record) || last.encloses(&record));
            last = Some(record);
        });
        glance
    }

    /// The launches that no operation names, by start, each with whether another call has its id too.
    fn idle_launches(&self) -> Vec<(Launch, bool)> {
        let threads = self.trace.tracks_of(self.process).filter(|(_, track)| track.key.calls_of().is_some());
        let outermost = || threads.clone().filter_map(|(track, _)| self.trace.numbered_lanes(track).next());
        let mut idle = Vec::new();
        for (first, lane) in outermost() {
            let submits = |&index: &usize| self.meanings[lane.labels()[index]].effect.submits_work();
            let unclaimed = (0..lane.len()).filter(submits).filter(|&index| !self.claimed.contains(first.plus(index)));
            idle.extend(unclaimed.map(|index| (self.launch(first.plus(index)), lane.correlations()[index])));
        }
        let (mut once, mut twice): (HashSet<_>, HashSet<_>) = Default::default();
        let wanted: HashSet<_> = idle.iter().filter_map(|(_, id)| *id).collect();
        for id in outermost().filter(|_| !wanted.is_empty()).flat_map(|(_, lane)| lane.correlations()).flatten() {
            if wanted.contains(id) && !once.insert(*id) {
                twice.insert(*id);
            }
        }
        idle.sort_by_key(|(launch, _)| launch.time.start);
        idle.into_iter().map(|(launch, id)| (launch, id.is_some_and(|id| twice.contains(&id)))).collect()
    }

    fn examine(&self, track: TrackId, idle: &[(Launch, bool)]) -> Vec<(SpanId, Fault)> {
        let mut records = Vec::with_capacity(self.trace.track(track).span_count());
        let mut found = Vec::new();
        self.visit(track, |record| match record.is_host_copy {
            true => found.extend(self.call_of_host_copy(&record, idle).map(|call| (record.id, Fault::Call(call)))),
            false => records.push(record),
        });
        let launch_of = |record: &Record| record.launch.filter(|_| !self.is_doubtful(record));
        // Of two neighbours that are out of order, the one whose call isn't known to launch anything is wrong.
        let is_unlikely = |index: usize| {
            let is_plain = records[index].launch.is_some_and(|launch| !launch.effect.submits_work());
            let mut pairs = records[index.saturating_sub(1)..records.len().min(index + 2)].windows(2);
            is_plain && pairs.any(|pair| pair[0].was_launched_after(&pair[1]))
        };
        let in_order =
            longest_run_in_order((0..records.len()).map(|at| launch_of(&records[at]).filter(|_| !is_unlikely(at))));
        // Where much is out of order, the track holds more than one stream, and the rule doesn't apply to it.
        let disordered =
            records.iter().zip(&in_order).filter(|(record, in_order)| launch_of(record).is_some() && !**in_order);
        if disordered.count() > 3 + records.len() / 4 {
            return found;
        }

        let mut start = 0;
        while start < records.len() {
            let end = start + (start..records.len()).take_while(|&index| !in_order[index]).count();
            if start < end {
                let launch_of = |index: Option<usize>| records.get(index?)?.launch.map(|launch| launch.time);
                let from = launch_of(start.checked_sub(1)).map_or(Nanos(i64::MIN), |before| before.start);
                let until = launch_of(Some(end)).map_or(Nanos::MAX, |after| after.end);
                match graph_around(&records, start..end) {
                    Some(graph) => found.extend(records[start..end].iter().map(|it| (it.id, Fault::Call(Some(graph))))),
                    None => self.settle(&records[start..end], Interval::new(from, until), idle, &mut found),
                }
            }
            start = end + 1;
        }
        let judged: HashSet<SpanId> = found.iter().map(|(id, _)| *id).collect();
        records.retain(|record| !judged.contains(&record.id));
        find_enclosures(&records, &mut found);
        found
    }

    /// `None` unless its call is wrong. The right one is under way while the copy runs.
    fn call_of_host_copy(&self, copy: &Record, idle: &[(Launch, bool)]) -> Option<Option<SpanId>> {
        let fits = |launch: &Launch| launch.is_for(copy.kind) && launch.time.intersection(copy.time).is_some();
        copy.launch.filter(|launch| !fits(launch) && (self.is_doubtful(copy) || !launch.is_for(copy.kind)))?;
        Some(last_idle_before(idle, copy).filter(fits).map(|launch| launch.id))
    }

    /// `run` is neighbours in a stream, none of them sound. Their launches must have been made during `slot`.
    fn settle(&self, run: &[Record], slot: Interval, idle: &[(Launch, bool)], found: &mut Vec<(SpanId, Fault)>) {
        let fits = |launch: &Launch| launch.time.end >= slot.start && launch.time.start <= slot.end;
        let is_misplaced = |record: &Record| {
            record
                .launch
                .is_some_and(|launch| !fits(&launch) && !self.shared.contains(launch.id) && launch.is_for(record.kind))
        };
        found.extend(run.iter().filter(|record| is_misplaced(record)).map(|record| (record.id, Fault::Place)));
        let run: Vec<&Record> = run.iter().filter(|record| !is_misplaced(record)).collect();
        let own_launch =
            |record: &Record| record.launch.filter(|launch| fits(launch) && launch.can_launch(record.kind));

        // An operation can simply have no recorded launch, so it is given one only if that has a repeated id.
        let has_wrong_id = run.iter().any(|record| record.launch.is_some());
        let later = &idle[idle.partition_point(|(launch, _)| launch.time.start < slot.start)..];
        let spare = later.iter().take_while(|(launch, _)| launch.time.start <= slot.end).take(4 * run.len());
        let spare = spare.filter(|(_, repeats_an_id)| has_wrong_id || *repeats_an_id).map(|(launch, _)| *launch);
        let mut spare: Vec<Launch> = spare.collect();

        let mut all: Vec<Launch> =
            run.iter().filter_map(|record| own_launch(record)).chain(spare.iter().copied()).collect();
        all.sort_by_key(|launch| (launch.time.start, launch.id));
        all.dedup_by_key(|launch| launch.id);
        if all.len() == run.len() && run.iter().zip(&all).all(|(record, launch)| launch.is_for(record.kind)) {
            let changed =
                run.iter().zip(all).filter(|(record, launch)| record.launch.map(|it| it.id) != Some(launch.id));
            return found.extend(changed.map(|(record, launch)| (record.id, Fault::Call(Some(launch.id)))));
        }
        spare.reverse();
        for record in run {
            // Of two operations that name one launch, one may have a launch of its own that is nearer.
            if let Some(own) = own_launch(record) {
                let is_nearer = |idle: &Launch| idle.time.start > own.time.start || own.time.start > record.time.start;
                let nearer = last_idle_before(idle, record)
                    .filter(|idle| self.shared.contains(own.id) && fits(idle) && is_nearer(idle));
                found.extend(nearer.map(|launch| (record.id, Fault::Call(Some(launch.id)))));
                continue;
            }
            let call = spare.pop_if(|launch| launch.is_for(record.kind)).map(|launch| launch.id);
            match (call, record.launch) {
                (None, None) => {}
                (None, Some(Launch { effect: Effect::GraphLaunch, .. })) => found.push((record.id, Fault::Place)),
                _ => found.push((record.id, Fault::Call(call))),
            }
        }
    }
}

/// The last launch that no operation names and that began before this one, if that is of its kind.
fn last_idle_before(idle: &[(Launch, bool)], record: &Record) -> Option<Launch> {
    let earlier = &idle[..idle.partition_point(|(launch, _)| launch.time.start <= record.time.start)];
    earlier.last().map(|&(launch, _)| launch).filter(|launch| launch.is_for(record.kind))
}

/// The launch of a graph, if the run fills a gap between two of its nodes. Work that is out of place seldom fits so well.
fn graph_around(records: &[Record], run: std::ops::Range<usize>) -> Option<SpanId> {
    let around = records.get(run.start.checked_sub(1)?..=run.end)?;
    let graph = around[0].launch.filter(|launch| launch.effect == Effect::GraphLaunch)?.id;
    let fits = around.windows(2).all(|pair| pair[0].time.end <= pair[1].time.start + KERNEL_OVERLAP);
    let has_other_calls = records[run.clone()].iter().all(|record| record.launch.is_some_and(|it| it.id != graph));
    (fits && has_other_calls && records[run.end].launch?.id == graph).then_some(graph)
}

/// Marks the most operations whose launches are in the order of their starts: a longest non-decreasing subsequence.
fn longest_run_in_order(launches: impl ExactSizeIterator<Item = Option<Launch>>) -> Vec<bool> {
    // For each length, the run of that length whose last launch is earliest. For each record, the one before it.
    let (mut tails, mut before) = (Vec::<(Nanos, u32)>::new(), vec![None; launches.len()]);
    for (index, launch) in (0..).zip(launches).filter_map(|(index, launch)| Some((index, launch?))) {
        let tail = (launch.time.start, index);
        let length = match tails.last() {
            Some(last) if last.0 > tail.0 => tails.partition_point(|earlier| earlier.0 <= tail.0),
            _ => tails.len(),
        };
        before[index as usize] = length.checked_sub(1).map(|shorter| tails[shorter].1);
        if length == tails.len() { tails.push(tail) } else { tails[length] = tail }
    }
    let mut in_order = vec![false; before.len()];
    std::iter::successors(tails.last().map(|tail| tail.1), |&index| before[index as usize])
        .for_each(|index| in_order[index as usize] = true);
    in_order
}

fn find_enclosures(records: &[Record], found: &mut Vec<(SpanId, Fault)>) {
    let mut index = 0;
    while let [outer, later @ ..] = &records[index..] {
        let enclosed =
            later.iter().take(ENCLOSED_BY_A_WRONG_DURATION).take_while(|inner| outer.encloses(inner)).count();
        index += 1;
        if enclosed == ENCLOSED_BY_A_WRONG_DURATION {
            found.push((outer.id, Fault::Duration(later[0].time.start - outer.time.start)));
        } else {
            let misplaced = later[..enclosed].iter().filter(|inner| inner.launch.is_some());
            found.extend(misplaced.map(|inner| (inner.id, Fault::Place)));
            index += enclosed;
        }
    }
}
