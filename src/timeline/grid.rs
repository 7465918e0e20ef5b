//! What each cell of a row holds.

use std::ops::Range;

use rayon::prelude::*;

use super::{Class, LaneRef, Viewport};
use crate::trace::{Lane, Nanos, Trace, partition_points};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cell {
    /// Indices of the lane's spans that touch the cell. Whenever there are any, something must be drawn.
    pub spans: Range<usize>,
    pub busy: Nanos,
    /// The part of `busy` in blocked calls.
    pub blocked: Nanos,
    /// The span that stands for the cell: the one at the middle of its busy time, so any that fills over half of it.
    /// Its class is `Blocked` where most of the busy time is.
    pub main: Option<(usize, Class)>,
}

/// One cell for each column. For a row of calls, `blocked` has the stretches in which their thread was blocked.
pub fn cells(trace: &Trace, at: LaneRef, blocked: Option<&Lane>, viewport: &Viewport) -> Vec<Cell> {
    let (lane, edges) = (at.get(trace), viewport.edges());
    let cut = Cut::new(lane, &edges);
    let blocked = blocked.map(|blocked| Cut::new(blocked, &edges));
    let cell = |(column, main): (usize, usize)| {
        let (spans, busy) = (cut.spans(column), cut.busy(column));
        let blocked = blocked.as_ref().map_or(Nanos::ZERO, |blocked| blocked.busy(column).min(busy));
        let class =
            || if blocked * 2 > busy { Class::Blocked } else { Class::of(trace.labels.get(lane.labels()[main])) };
        Cell { main: (!spans.is_empty()).then(|| (main, class())), spans, busy, blocked }
    };
    cut.mains(lane).into_iter().enumerate().map(cell).collect()
}

/// The span that stands for each column, in a lane that is not one of the trace's.
pub fn mains(lane: &Lane, viewport: &Viewport) -> Vec<Option<usize>> {
    let cut = Cut::new(lane, &viewport.edges());
    cut.mains(lane)
        .into_iter()
        .enumerate()
        .map(|(column, main)| (!cut.spans(column).is_empty()).then_some(main))
        .collect()
}

/// The busy time of a lane in each column, for a caller that needs no more.
pub fn busy_times(lane: &Lane, viewport: &Viewport) -> Vec<Nanos> {
    let cut = Cut::new(lane, &viewport.edges());
    (0..viewport.columns).map(|column| cut.busy(column)).collect()
}

/// A lane at each edge between columns.
struct Cut {
    started: Vec<usize>,
    /// Whether the last span to start before the edge reaches past it.
    crossed: Vec<bool>,
    busy_before: Vec<Nanos>,
}

impl Cut {
    fn new(lane: &Lane, edges: &[Nanos]) -> Self {
        let started = lane.started_before(edges);
        let at_edge = |(&started, &edge): (&usize, &Nanos)| {
            let overhang =
                if started == 0 { Nanos::ZERO } else { (lane.time(started - 1).end - edge).max(Nanos::ZERO) };
            (overhang > Nanos::ZERO, lane.total_before(started) - overhang)
        };
        let (crossed, busy_before) = started.iter().zip(edges).map(at_edge).unzip();
        Self { started, crossed, busy_before }
    }

    /// The span at the middle of each column's busy time. It means nothing for a column that has no spans.
    fn mains(&self, lane: &Lane) -> Vec<usize> {
        let columns = 0..self.started.len() - 1;
        let middles: Vec<Nanos> =
            columns.clone().map(|column| self.busy_before[column] + self.busy(column) / 2).collect();
        let but_the_last =
            columns.map(|column| self.spans(column)).map(|spans| spans.start..spans.end.saturating_sub(1));
        partition_points(but_the_last, |column, index| lane.total_before(index + 1) <= middles[column])
    }

    fn spans(&self, column: usize) -> Range<usize> {
        self.started[column] - usize::from(self.crossed[column])..self.started[column + 1]
    }

    fn busy(&self, column: usize) -> Nanos {
        self.busy_before[column + 1] - self.busy_before[column]
    }
}

/// A value for each track and lane, made in parallel.
pub(super) fn per_lane<T: Send>(trace: &Trace, make: impl Fn(LaneRef) -> T + Sync) -> Vec<Vec<T>> {
    let tracks: Vec<_> =
        trace.tracks_with_ids().map(|(track, content)| (track, content.lanes().len() as u32)).collect();
    tracks
        .into_par_iter()
        .map(|(track, lanes)| (0..lanes).map(|lane| make(LaneRef { track, lane })).collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::rows;
    use crate::timeline::testing::{random_trace, random_viewport};

    #[test]
    fn cells_agree_with_a_scan_of_their_spans() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..12 {
            let trace = random_trace(&mut random);
            let viewport = random_viewport(&mut random, &trace);
            for at in rows(&trace).iter().flat_map(|group| &group.rows).map(|row| row.lane) {
                let lane = at.get(&trace);
                let blocked: Lane = lane.iter().step_by(3).collect();
                for (column, cell) in cells(&trace, at, Some(&blocked), &viewport).into_iter().enumerate() {
                    let window = viewport.time_of(column);
                    let inside =
                        |index| lane.time(index).intersection(window).map_or(Nanos::ZERO, |time| time.duration());
                    let coverage = lane.coverage(window);
                    assert_eq!((&cell.spans, cell.busy), (&coverage.spans, coverage.busy));
                    let blocked = coverage.spans.filter(|&index| index.is_multiple_of(3));
                    assert_eq!(cell.blocked, blocked.map(inside).sum());
                    assert_eq!(cell.main.is_some(), !cell.spans.is_empty());
                    if let Some(most) = cell.spans.clone().find(|&index| inside(index) * 2 > cell.busy) {
                        assert_eq!(cell.main.unwrap().0, most);
                    }
                }
            }
        }
    }
}
