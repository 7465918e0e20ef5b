//! The stretches of time that the trace covers. Nothing is known between them, so that time counts nowhere.

use super::marks::names_a_step;
use super::records::Records;
use crate::trace::{Effect, Interval, Layer, Mode, Nanos};

#[derive(Debug, Clone, Default)]
pub struct Windows {
    /// The trace's extent, or what a selection kept, or what its files cover. Sorted and apart.
    pub covered: Vec<Interval>,
    /// The same, with stretches that run on into each other joined. Nothing in one window waits for another.
    pub joined: Vec<Interval>,
}

impl Windows {
    pub fn of(records: &Records) -> Self {
        let trace = records.trace;
        let stated = trace.meta.kept.as_ref().map(|kept| kept.intervals.clone());
        let covered = match stated {
            Some(stated) if records.is_corrected() => fit_to_corrections(records, &stated),
            Some(stated) => stated,
            None => Vec::from_iter(hull_within(records, Interval::new(Nanos(i64::MIN), Nanos::MAX))),
        };
        Self { joined: join_steps(records, &covered), covered }
    }

    pub fn wall(&self) -> Nanos {
        self.covered.iter().map(|stretch| stretch.duration()).sum()
    }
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
