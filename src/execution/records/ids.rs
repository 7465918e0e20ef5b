//! Calls that bear another call's correlation id.
//!
//! Ids rise along a thread, so such a call stands out between its neighbours. Its own id lies between theirs, and is
//! one that some operation or dependency has and no call does.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Faults;
use crate::execution::meaning::Meanings;
use crate::trace::{Correlation, Lane, Layer, Place, ProcessId, Relation, SpanId, SpanSet, Trace, TrackId};

/// Neighbours may be wrong too, so a call is compared with this many after it.
const LOOK_AHEAD: usize = 3;
/// No more of the calls that share an id are looked at.
const MOST_BEARERS: usize = 8;

struct Suspect {
    track: TrackId,
    span: SpanId,
    stated: Correlation,
    /// The ids of its neighbours.
    between: [u32; 2],
}

/// The spans whose ids are out of a sequence that their neighbours keep.
fn out_of_sequence(lane: &Lane) -> impl Iterator<Item = (usize, Correlation, [u32; 2])> {
    let (ids, mut before) = (lane.correlations(), 0);
    let rises = ids.is_sorted_by(|earlier, later| earlier < later);
    (0..if rises { 0 } else { ids.len() }).filter_map(move |index| {
        let (own, next) = (ids[index]?, ids[index + 1..].iter().take(LOOK_AHEAD).flatten().map(|id| id.get()));
        // Where none of the next ids goes on from the last, the sequence has started anew.
        let after = next.clone().filter(|&id| id > before).min().or((next.count() == 0).then_some(u32::MAX));
        let between = after.filter(|&after| own.get() <= before || after <= own.get()).map(|after| [before, after]);
        before = if between.is_some() { before } else { own.get() };
        Some((index, own, between?))
    })
}

pub(super) fn find(trace: &Trace, meanings: &Meanings, process: ProcessId, faults: &mut Faults) {
    let threads = trace.tracks_of(process).filter(|(_, track)| track.key.calls_of().is_some());
    let threads =
        threads.flat_map(|(track, _)| trace.numbered_lanes(track).map(move |(first, lane)| (track, first, lane)));
    let suspects = threads.clone().flat_map(|(track, first, lane)| {
        out_of_sequence(lane).map(move |(index, stated, between)| Suspect {
            track,
            span: first.plus(index),
            stated,
            between,
        })
    });
    let suspects: Vec<Suspect> = suspects.collect();
    if suspects.is_empty() {
        return;
    }
    let mut calls = Vec::new();
    for (_, first, lane) in threads {
        calls
            .extend(lane.correlations().iter().enumerate().filter_map(|(index, id)| Some(((*id)?, first.plus(index)))));
    }
    calls.sort();
    let bearers = |id: Correlation| {
        calls[calls.partition_point(|call| call.0 < id)..]
            .iter()
            .take_while(move |call| call.0 == id)
            .map(|call| call.1)
    };
    let streams = trace.tracks_of(process).filter(|(_, track)| {
        matches!((track.key.place, track.key.layer), (Place::Stream(_), Layer::Work | Layer::Notes))
    });
    let work = streams.flat_map(|(track, _)| {
        (0..).zip(trace.numbered_lanes(track)).flat_map(move |(lane, (first, spans))| {
            let each = spans.correlations().iter().zip(trace.calls_of_lane(track, lane)).enumerate();
            // A reader's mark for a launch's missing work was made for that very call, whatever its id.
            let each = each.filter(|&(index, (_, call))| {
                let meaning = &meanings[spans.labels()[index]];
                meaning.is_work() && !(meaning.is_hole() && call.is_some())
            });
            each.filter_map(move |(index, (id, call))| Some((track, first.plus(index), (*id)?, *call)))
        })
    });
    let dependencies = trace.tables.dependencies.iter().filter(|row| row.call.process == process);
    let named = dependencies.flat_map(|row| match row.relation {
        Relation::StreamWaits { record, .. } | Relation::SyncsEvent { record, .. } => {
            [Some(row.call.correlation), record]
        }
        _ => [Some(row.call.correlation), None],
    });
    let suspected: HashSet<SpanId> = suspects.iter().map(|suspect| suspect.span).collect();
    let with_work: SpanSet = work.clone().filter_map(|(.., call)| call).collect();
    let work = work.filter(|(.., call)| call.is_none_or(|call| suspected.contains(&call)));
    let is_unborne = |&id: &Correlation| bearers(id).take(MOST_BEARERS).all(|call| suspected.contains(&call));
    let mut of_work: BTreeSet<_> = work.clone().map(|(_, _, id, _)| id).filter(is_unborne).collect();
    let mut of_waits: BTreeSet<_> = named.flatten().filter(is_unborne).collect();

    let rival_of = |suspect: &Suspect| {
        let time = |call| faults.time(call, trace.time_and_label(call).0);
        // A driver call shares the id of the runtime call around it.
        let is_apart =
            |&other: &SpanId| !time(other).encloses(time(suspect.span)) && !time(suspect.span).encloses(time(other));
        bearers(suspect.stated).take(MOST_BEARERS).filter(is_apart).min_by_key(|other| suspected.contains(other))
    };
    let mut suspects: Vec<_> = suspects.into_iter().map(|suspect| (rival_of(&suspect), suspect)).collect();
    // The rest have a rival only if one of these turns out to own their id.
    suspects.sort_by_key(|(rival, _)| rival.is_none());
    let mut owners = HashMap::<Correlation, SpanId>::default();
    for (rival, Suspect { track, span, stated, between: [before, after] }) in suspects {
        let Some(owner) = owners.get(&stated).copied().or(rival) else { continue };
        let submits = |call| meanings[trace.time_and_label(call).1].effect.submits_work();
        let unborne = if submits(span) { &mut of_work } else { &mut of_waits };
        let own = Correlation::new(before + 1).and_then(|least| unborne.range(least..).next().copied());
        let own = own.filter(|own| own.get() < after && *own != stated && unborne.remove(own));
        // A launch may rightly share the id with its own work, and the join tells such calls apart by time.
        let may_share = submits(span) && with_work.contains(span) && (with_work.contains(owner) || !submits(owner));
        if own.is_some() || !may_share || faults.ids.get(&owner) == Some(&Some(stated)) {
            owners.extend(own.map(|own| (own, span)).into_iter().chain([(stated, owner)]));
            faults.ids.insert(span, own);
            faults.mark(track);
        }
    }
    for (track, span, id, call) in work {
        if let Some(&owner) = owners.get(&id).filter(|_| call.is_none_or(|call| faults.ids.contains_key(&call))) {
            faults.rejoined.insert(span, owner);
            faults.mark(track);
        }
    }
}
