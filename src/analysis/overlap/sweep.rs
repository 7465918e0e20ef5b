//! Measures the split of windows by reading every span in them.

use super::Split;
use crate::execution::Blocking;
use crate::trace::gallop;
use crate::trace::{Certainty, Interval, Kind, Lane, Layer, Nanos, Place, ProcessId, Trace, Track, TrackId};

/// The lanes that say what the host and the GPU were doing.
pub(super) struct Sweep<'a> {
    pub trace: &'a Trace,
    pub blocking: &'a Blocking,
    /// All of them when `None`.
    pub process: Option<ProcessId>,
}

impl Sweep<'_> {
    fn tracks(&self) -> impl Iterator<Item = (TrackId, &Track)> {
        let of_all = self.process.is_none().then(|| self.trace.tracks_with_ids()).into_iter().flatten();
        let tracks = self.process.into_iter().flat_map(|process| self.trace.tracks_of(process)).chain(of_all);
        tracks.filter(|(_, track)| match track.key.place {
            Place::Thread(_) => matches!(track.key.layer, Layer::Operators | Layer::Work),
            Place::Stream(_) => matches!(track.key.layer, Layer::Work | Layer::Notes),
        })
    }

    /// How many lanes each measurement looks into, and how many spans they have in `window`.
    pub fn size(&self, window: Interval) -> (usize, usize) {
        let lanes = self.tracks().flat_map(|(_, track)| track.lanes());
        lanes.fold((0, 0), |(lanes, spans), lane| (lanes + 1, spans + lane.touching(window).len()))
    }

    /// Sorted instants inside `window`, with about `spans` spans between one and the next.
    pub fn cuts(&self, window: Interval, spans: usize) -> Vec<Nanos> {
        // Thinning twice spaces the cuts evenly. One sample of each lane would leave clumps and long stretches.
        const SECOND_THINNING: usize = 8;
        let lanes = self.tracks().flat_map(|(_, track)| track.lanes());
        let starts =
            lanes.flat_map(|lane| lane.starts()[lane.touching(window)].iter().step_by(spans / SECOND_THINNING));
        let mut starts: Vec<Nanos> = starts.copied().filter(|&start| start > window.start).collect();
        starts.sort();
        let inner = starts.into_iter().skip(SECOND_THINNING).step_by(SECOND_THINNING);
        let mut cuts: Vec<Nanos> = [window.start].into_iter().chain(inner).chain([window.end]).collect();
        cuts.dedup();
        cuts
    }

    /// The split of each window. They must be sorted and must not overlap.
    pub fn measure(&self, windows: &[Interval]) -> Vec<Split> {
        let to_read: Vec<Interval> = windows.iter().copied().filter(|window| window.start < window.end).collect();
        let ([working, blocked], [busy, unproven]) = (self.host(&to_read), self.gpu(&to_read));
        tally([working, blocked, busy, unproven], windows)
    }

    /// When threads worked, and when they were blocked.
    fn host(&self, windows: &[Interval]) -> [Vec<Interval>; 2] {
        let tracks: Vec<_> = self.tracks().filter(|(_, track)| matches!(track.key.place, Place::Thread(_))).collect();
        let [mut working, mut blocked, mut covered] = [const { Vec::<Interval>::new() }; 3];
        for thread in tracks.chunk_by(|(_, a), (_, b)| (a.key.process, a.key.place) == (b.key.process, b.key.place)) {
            let own_waits = blocked.len();
            covered.clear();
            for &(id, track) in thread {
                self.blocking
                    .waits(id)
                    .into_iter()
                    .for_each(|waits| visit(waits.lane(), windows, |_, time| blocked.push(time)));
                for lane in track.lanes() {
                    // Most calls and inner operators lie inside what is already there, and add nothing.
                    let (known, mut around) = (covered.len(), 0);
                    visit(lane, windows, |_, time| {
                        while around < known && covered[around].end < time.end {
                            around += 1;
                        }
                        if around == known || covered[around].start > time.start {
                            covered.push(time);
                        }
                    });
                    if known > 0 && covered.len() > known {
                        unite(&mut covered);
                    }
                }
            }
            subtract(&covered, &blocked[own_waits..], &mut working);
        }
        [working, blocked]
    }

    /// When the GPU surely worked, and when it may have.
    fn gpu(&self, windows: &[Interval]) -> [Vec<Interval>; 2] {
        let tracks = self.tracks().filter(|(_, track)| matches!(track.key.place, Place::Stream(_)));
        let (mut busy, mut unproven, mut open) = (Vec::<Interval>::new(), Vec::new(), windows.to_vec());
        for lane in tracks.flat_map(|(_, track)| track.lanes()) {
            let mut next = busy.len();
            visit(lane, &open, |index, time| match self.trace.labels.get(lane.labels()[index]) {
                label if label.kind.is_gpu_operation() && label.certainty != Certainty::Bound => busy.push(time),
                label if label.kind.is_gpu_operation() || label.kind == Kind::Unrecorded => unproven.push(time),
                _ => {}
            });
            // Once an operation fills a window, no other stream can change it. A few aren't worth the look.
            if 8 * (busy.len() - next) < open.len() {
                continue;
            }
            open.retain(|window| {
                next += busy[next..].iter().take_while(|time| time.end < window.end).count();
                busy.get(next).is_none_or(|time| time.start > window.start)
            });
        }
        [busy, unproven]
    }
}

/// From the first of these sorted windows to the last.
pub(super) fn hull(windows: &[Interval]) -> Interval {
    windows.first().zip(windows.last()).map(|(first, last)| first.hull(*last)).unwrap_or_default()
}

/// Calls `found` with each span that has time in a window, once, in order.
fn visit(lane: &Lane, windows: &[Interval], mut found: impl FnMut(usize, Interval)) {
    let spans = lane.touching(hull(windows));
    // The side that has fewer is looked up in the other, so that many lanes and many windows don't multiply.
    if spans.len() < windows.len() {
        let mut later = windows;
        for (index, time) in spans.map(|index| (index, lane.time(index))) {
            later = &later[gallop(later, |window| window.end <= time.start)..];
            if later.first().is_some_and(|window| window.start < time.end) {
                found(index, time);
            }
        }
        return;
    }
    let (mut next, starts) = (0, windows.iter().map(|window| window.start).collect::<Vec<_>>());
    for (window, started) in windows.iter().zip(lane.started_before(&starts)) {
        next = next.max(started.saturating_sub(1));
        while next < lane.len() && lane.starts()[next] < window.end {
            let time = lane.time(next);
            if time.end > window.start {
                found(next, time);
            }
            next += 1;
        }
    }
}

/// Sorts and joins. The standard stable sort merges runs that are already in order, as each lane's are.
fn unite(times: &mut Vec<Interval>) {
    times.sort_by_key(|time| time.start);
    times.dedup_by(|next, last| {
        let joins = next.start <= last.end;
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
}

fn subtract(times: &[Interval], holes: &[Interval], rest: &mut Vec<Interval>) {
    let mut holes = holes.iter().peekable();
    for &(mut time) in times {
        while let Some(hole) = holes.peek().filter(|hole| hole.start < time.end) {
            if time.start < hole.start {
                rest.push(Interval::new(time.start, hole.start));
            }
            time.start = time.start.max(hole.end);
            if hole.end > time.end {
                break;
            }
            holes.next();
        }
        if time.start < time.end {
            rest.push(time);
        }
    }
}

/// Walks the edges of the four sets together. An odd count of edges passed means "inside".
fn tally(sets: [Vec<Interval>; 4], windows: &[Interval]) -> Vec<Split> {
    let edges = sets.map(|mut set| {
        unite(&mut set);
        let mut edges = Vec::with_capacity(2 * set.len() + 1);
        edges.extend(set.iter().flat_map(|time| [time.start, time.end]));
        edges.push(Nanos::MAX);
        edges
    });
    let mut passed = [0; 4];
    let split_of = |window: &Interval| {
        for (passed, edges) in passed.iter_mut().zip(&edges) {
            *passed += edges[*passed..].iter().take_while(|&&edge| edge <= window.start).count();
        }
        let (mut now, mut by_inside) = (window.start, [Nanos::ZERO; 16]);
        while now < window.end {
            let ahead: [Nanos; 4] = std::array::from_fn(|set| edges[set][passed[set]]);
            let next = ahead.into_iter().fold(window.end, Nanos::min);
            by_inside[(0..4).map(|set| (passed[set] & 1) << set).sum::<usize>()] += next - now;
            (0..4).for_each(|set| passed[set] += usize::from(ahead[set] == next));
            now = next;
        }
        let state = |bits: usize| (bits | 4).trailing_zeros() as usize;
        let mut split = Split::default();
        for (inside, time) in by_inside.into_iter().enumerate() {
            split.0[state(inside & 3)][state(inside >> 2)] += time;
        }
        split
    };
    windows.iter().map(split_of).collect()
}
