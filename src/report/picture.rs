//! What a still timeline shows, in characters or as SVG: which window, which rows, and their cells.

use std::cmp::Reverse;

use unicode_width::UnicodeWidthStr;

use crate::analysis::overlap::{self, Split};
use crate::execution::{Blocking, ThreadWaits};
use crate::timeline::{self, Cell, Class, Group, LaneRef, Owner, Row, Viewport};
use crate::trace::{Interval, Kind, Label, Layer, Nanos, Place, Shape, Trace, caption, printable};

/// How much there is room for. The busiest threads and streams are shown, and the rest are counted.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub columns: usize,
    pub threads: usize,
    pub stream_rows: usize,
    /// Levels of nested ranges and operators. Calls get one more, for the driver's inside the runtime's.
    pub depth: u32,
}

pub struct Strip {
    pub title: String,
    pub lane: LaneRef,
    pub cells: Vec<Cell>,
}

/// A thread or a device.
pub struct Band {
    pub title: String,
    pub strips: Vec<Strip>,
}

pub struct Picture {
    pub viewport: Viewport,
    /// The viewport's time, less what lies past the end of the trace.
    pub window: Interval,
    /// The ruler's zero.
    pub origin: Nanos,
    /// Which part of the trace this is, unless it is all of it.
    pub part: Option<String>,
    pub bands: Vec<Band>,
    /// Says what there was no room for.
    pub left_out: Option<String>,
    /// The split of each column.
    pub overlap: Vec<Split>,
    /// The split of the whole trace.
    pub whole: Split,
}

impl Picture {
    /// `None` for a trace with no spans.
    pub fn of(trace: &Trace, blocking: &Blocking, room: Room) -> Option<Self> {
        let extent = trace.extent()?;
        let (window, part) = choose_window(trace, extent);
        let origin = if trace.meta.kept.is_some() { window.start } else { extent.start };
        let viewport = Viewport::fit(window, room.columns);
        let edges: Vec<Nanos> = viewport.edges().into_iter().map(|edge| edge.min(window.end)).collect();
        let overlap = overlap::columns(trace, blocking, &edges);
        // The columns have measured the window, so only the rest is swept.
        let whole =
            trace.meta.kept.as_ref().map_or(std::slice::from_ref(&extent), |kept| &kept.intervals).iter().flat_map(
                |&time| {
                    [
                        Interval::new(time.start, time.end.min(window.start)),
                        Interval::new(time.start.max(window.end), time.end),
                    ]
                },
            );
        let rest = whole.filter(|time| time.start < time.end).collect::<Vec<_>>();
        let whole = overlap::within_each(trace, blocking, &rest) + overlap.iter().copied().sum();
        let (groups, left_out) = choose_rows(trace, window, room);
        let bands = groups.into_iter().map(|group| band(trace, blocking, &viewport, group)).collect();
        Some(Self { viewport, window, origin, part, bands, left_out, overlap, whole })
    }
}

/// Start-up can dwarf a program's GPU work, and time between selected ranges is unknown rather than idle.
fn choose_window(trace: &Trace, extent: Interval) -> (Interval, Option<String>) {
    match trace.meta.kept.as_ref().map(|kept| &kept.intervals[..]) {
        Some(&[only]) => (only, None),
        Some(intervals @ [_, _, ..]) => {
            let mut by_length: Vec<_> = intervals.iter().zip(1..).collect();
            by_length.sort_by_key(|(time, _)| time.duration());
            let (&median, number) = by_length[by_length.len() / 2];
            (median, Some(format!("range {number} of {}, the median in length", intervals.len())))
        }
        _ if trace.run.is_some() => (extent, None),
        _ => {
            let window = timeline::gpu_window(trace).unwrap_or(extent);
            (window, (window != extent).then(|| format!("the {} where the GPU works", window.duration())))
        }
    }
}

fn choose_rows(trace: &Trace, window: Interval, room: Room) -> (Vec<Group>, Option<String>) {
    let mut groups = timeline::rows(trace);
    let touches = |row: &Row| !row.lane.get(trace).touching(window).is_empty();
    let busy = |row: &Row| row.lane.get(trace).coverage(window).busy;
    let holds_stream_work = |row: &Row| {
        let kinds = row.lane.get(trace).labels().iter().map(|&label| trace.labels.get(label).kind);
        kinds.into_iter().any(|kind| matches!(kind, Kind::Unrecorded | Kind::HostFunction))
    };
    for group in &mut groups {
        group.rows.retain(|row| {
            let is_wanted = match (group.owner, row.layer) {
                (Owner::Device(_), Layer::Work) => true,
                (Owner::Thread(_), Layer::Work) => row.lane.lane <= room.depth,
                (Owner::Thread(_), Layer::Ranges | Layer::Operators) => row.lane.lane < room.depth,
                (Owner::Device(_), Layer::Notes) => holds_stream_work(row),
                _ => false,
            };
            is_wanted && touches(row)
        });
    }
    groups.retain(|group| !group.rows.is_empty());
    let (mut threads, mut streams) = (Vec::new(), Vec::new());
    for group in &groups {
        match group.owner {
            Owner::Thread(_) => {
                let calls: Nanos = group.rows.iter().filter(|row| row.layer == Layer::Work).map(busy).sum();
                threads.push((Reverse((calls, group.rows.iter().map(busy).max())), group.rows[0].lane));
            }
            Owner::Device(_) => streams.extend(group.rows.iter().map(|row| (Reverse(busy(row)), row.lane))),
        }
    }
    let (threads, streams) = (beyond(threads, room.threads), beyond(streams, room.stream_rows));
    groups.retain(|group| threads.binary_search(&group.rows[0].lane).is_err());
    groups.iter_mut().for_each(|group| group.rows.retain(|row| streams.binary_search(&row.lane).is_err()));
    groups.retain(|group| !group.rows.is_empty());
    let counts = [(threads.len(), "quieter thread"), (streams.len(), "quieter stream row")];
    let counts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|&(n, what)| super::counted(n as u64, what)).collect();
    (groups, (!counts.is_empty()).then(|| format!("{} not shown", counts.join(" and "))))
}

/// The lanes that rank after the first `room`, sorted.
fn beyond<Rank: Ord>(mut ranked: Vec<(Rank, LaneRef)>, room: usize) -> Vec<LaneRef> {
    ranked.sort();
    let mut lanes: Vec<_> = ranked.into_iter().skip(room).map(|(_, lane)| lane).collect();
    lanes.sort();
    lanes
}

fn band(trace: &Trace, blocking: &Blocking, viewport: &Viewport, mut group: Group) -> Band {
    let process = trace.meta.process(group.process);
    if let Owner::Thread(thread) = group.owner {
        // Threads take their parent's name unless they are given one.
        let name = process.thread_names.get(&thread);
        let is_shared = process.thread_names.values().filter(|&other| Some(other) == name).nth(1).is_some();
        if is_shared && process.pid != Some(thread.0) {
            group.title = format!("{} ({})", group.title, thread.0);
        }
    }
    let title = match (trace.meta.processes.len(), process.rank, process.pid) {
        (1, ..) => group.title,
        (_, Some(rank), _) => format!("{} · rank {rank}", group.title),
        (_, None, Some(pid)) => format!("{} · pid {pid}", group.title),
        (_, None, None) => format!("{} · {}", group.title, printable(&process.name)),
    };
    let strip = |row: Row| {
        let mut cells =
            timeline::cells(trace, row.lane, blocking.waits(row.lane.track).map(ThreadWaits::lane), viewport);
        // A profiler's sync records share a layer with unrecorded work, and are no work themselves.
        for cell in cells.iter_mut().filter(|cell| matches!(cell.main, Some((_, Class::Note)))) {
            *cell = Cell::default();
        }
        let title = match trace.track(row.lane.track).key.place {
            Place::Stream(stream) => printable(&process.stream_name(stream)).into_owned(),
            Place::Thread(_) => row.title,
        };
        Strip { title, lane: row.lane, cells }
    };
    Band { title, strips: group.rows.into_iter().map(strip).collect() }
}

/// What to write on a span in so many columns. A copy loses whole facts, since half of a size would mislead,
/// and a name is left out where its stump would only be "cuda…".
pub fn fitted_caption(trace: &Trace, label: &Label, width: usize) -> String {
    const SHORTEST_STUMP: usize = 9;
    let mut text = caption(&trace.labels, label);
    if matches!(label.shape, Shape::Copy(_) | Shape::Memset { .. }) {
        for separator in [',', ' '] {
            if text.width() > width {
                text.truncate(text.find(separator).unwrap_or(text.len()));
            }
        }
    }
    if text.width() > width && width < SHORTEST_STUMP { String::new() } else { super::cut(&text, width) }
}

/// The four parts of a split, and what each is called.
pub fn parts(split: &Split) -> [(&'static str, Nanos); 4] {
    [
        ("both working", split.both()),
        ("host only", split.host_only()),
        ("GPU only", split.gpu_only()),
        ("neither", split.neither()),
    ]
}
