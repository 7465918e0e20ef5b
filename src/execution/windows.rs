//! The stretches of time that the trace covers. Nothing is known between them, so that time counts nowhere.

use super::marks::names_a_step;
use super::meaning::Meaning;
use super::records::Records;
use crate::trace::{Effect, Interval, Kept, Layer, Mode, Nanos, TrackKey};

const ALL_TIME: Interval = Interval { start: Nanos(i64::MIN), end: Nanos::MAX };
/// A pause of under a tenth of the trace can't sway the verdict. It stays in as unknown time, which keeps steps whole.
const LONG_PAUSE_DIVISOR: i64 = 10;

#[derive(Debug, Clone, Default)]
pub struct Windows {
    /// The trace's extent, or what a selection kept, or what its files cover. Sorted and apart.
    pub covered: Vec<Interval>,
    /// The same, with stretches that run on into each other joined. Nothing in one window waits for another.
    pub joined: Vec<Interval>,
    /// The time that is left out because nothing was recorded then, not because a selection left it out.
    pub unrecorded: Nanos,
}

impl Windows {
    pub fn of(records: &Records) -> Self {
        let trace = records.trace;
        let stated = trace.meta.kept.as_ref().map(|kept| kept.intervals.clone());
        let covered = match stated {
            Some(stated) if records.is_corrected() => fit_to_corrections(records, &stated),
            Some(stated) => stated,
            None => Vec::from_iter(hull_within(records, ALL_TIME)),
        };
        let is_files = trace.meta.kept.as_ref().is_some_and(|kept| kept.is_files);
        let between_files = covered.windows(2).filter(|_| is_files).map(|pair| pair[1].start - pair[0].end);
        let (between_files, stated) = (between_files.sum::<Nanos>(), total(&covered));
        let covered = intersect(&covered, &complement(&pauses(records, stated / LONG_PAUSE_DIVISOR)));
        let unrecorded = between_files + stated - total(&covered);
        Self { joined: join_steps(records, &covered), covered, unrecorded }
    }

    pub fn wall(&self) -> Nanos {
        total(&self.covered)
    }
}

fn total(stretches: &[Interval]) -> Nanos {
    stretches.iter().map(|stretch| stretch.duration()).sum()
}

/// The stretches longer than `least` in which every thread and every stream is marked as unrecorded.
fn pauses(records: &Records, least: Nanos) -> Vec<Interval> {
    let trace = records.trace;
    let working = || trace.tracks_with_ids().filter(|(_, track)| track.key.layer == Layer::Work);
    if !records.meanings.iter().any(Meaning::is_hole) || working().next().is_none() {
        return Vec::new();
    }
    let mut pauses = vec![ALL_TIME];
    for (_, work) in working() {
        let notes =
            trace.tracks_of(work.key.process).filter(|(_, it)| it.key == TrackKey { layer: Layer::Notes, ..work.key });
        let notes = notes.flat_map(|(track, _)| records.lanes(track)).flat_map(|lane| lane.spans.iter());
        let holes = notes.filter(|note| records.meanings[note.label].is_hole()).map(|note| note.time);
        pauses = intersect(&pauses, &Kept::new(None, holes.collect()).intervals);
        pauses.retain(|pause| pause.duration() > least);
        if pauses.is_empty() {
            return pauses;
        }
    }
    // A mark may reach over spans that were recorded after all.
    for lane in working().flat_map(|(track, _)| records.lanes(track)) {
        for pause in &mut pauses {
            for time in lane.spans.touching(*pause).rev().take(2).map(|index| lane.spans.time(index)) {
                if time.end < pause.end {
                    pause.start = pause.start.max(time.end)
                } else {
                    pause.end = pause.end.min(time.start)
                }
            }
            pause.end = pause.end.max(pause.start);
        }
    }
    pauses.retain(|pause| pause.duration() > least);
    pauses
}

fn complement(stretches: &[Interval]) -> Vec<Interval> {
    let starts = [ALL_TIME.start].into_iter().chain(stretches.iter().map(|stretch| stretch.end));
    let ends = stretches.iter().map(|stretch| stretch.start).chain([ALL_TIME.end]);
    starts.zip(ends).map(|(start, end)| Interval::new(start, end)).collect()
}

/// Both lists are sorted and apart. A stretch of `own` that has no length is kept as it is.
fn intersect(own: &[Interval], others: &[Interval]) -> Vec<Interval> {
    let parts_of = |&stretch: &Interval| {
        let later = &others[others.partition_point(|other| other.end < stretch.start)..];
        let parts = later.iter().take_while(move |other| other.start <= stretch.end);
        let parts = parts.map(move |other| Interval::new(other.start.max(stretch.start), other.end.min(stretch.end)));
        parts.filter(move |part| part.start < part.end || *part == stretch)
    };
    own.iter().flat_map(parts_of).collect()
}

fn hull_within(records: &Records, window: Interval) -> Option<Interval> {
    let lanes = records.trace.tracks_with_ids().flat_map(|(track, _)| records.lanes(track));
    let hulls = lanes.filter_map(|lane| {
        let mut inside = lane.spans.touching(window);
        let first = lane.spans.time(inside.next()?);
        Some(inside.next_back().map_or(first, |last| first.hull(lane.spans.time(last))))
    });
    hulls.reduce(Interval::hull).map(|hull| Interval::new(hull.start.max(window.start), hull.end.min(window.end)))
}

/// A stretch was measured with its bad records, which may have made it far too long, or with a clock that is behind.
fn fit_to_corrections(records: &Records, stated: &[Interval]) -> Vec<Interval> {
    let later = records.damage.clock_shift.max(Nanos::ZERO);
    let limits = stated.iter().skip(1).map(|next| next.start - Nanos(1)).chain([Nanos::MAX]);
    let widened = stated
        .iter()
        .zip(limits)
        .map(|(time, limit)| Interval::new(time.start, (time.end + later).min(limit).max(time.end)));
    widened.filter_map(|window| hull_within(records, window)).collect()
}

/// A range that ends in a bare sync is a timed pass, and stands alone. One that is a profiler's step, or ends by
/// reading a value, runs on into the next if that follows at once: its last wait has more work after it.
fn join_steps(records: &Records, covered: &[Interval]) -> Vec<Interval> {
    let trace = records.trace;
    let Some(range) = trace.meta.kept.as_ref().and_then(|kept| kept.range.as_deref()) else { return covered.to_vec() };
    let threads = trace.tracks_with_ids().filter(|(_, track)| track.key.calls_of().is_some());
    let threads: Vec<_> = threads.filter_map(|(track, _)| records.lanes(track).next()).collect();
    let ends_with_read = |stretch: Interval| {
        threads.iter().any(|lane| {
            let backwards =
                lane.spans.touching(stretch).rev().map(|index| records.meanings[lane.spans.labels()[index]].effect);
            let mut backwards = backwards.filter(|&effect| effect != Effect::Other);
            backwards.next() == Some(Effect::StreamSync) && backwards.next() == Some(Effect::Copy(Mode::Async))
        })
    };
    let is_framework = trace.tracks().iter().any(|track| track.key.layer == Layer::Operators);
    let mut windows = covered[..covered.len().min(1)].to_vec();
    for pair in covered.windows(2) {
        let follows_at_once = pair[1].start - pair[0].end < pair[0].duration() / 20;
        match windows.last_mut() {
            Some(last) if follows_at_once && (names_a_step(range) || (is_framework && ends_with_read(pair[0]))) => {
                last.end = pair[1].end
            }
            _ => windows.push(pair[1]),
        }
    }
    windows
}
