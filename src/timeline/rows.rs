//! The rows of a trace, grouped by thread and by device.

use crate::trace::{
    DeviceId, Gpus, Interval, Lane, Layer, Place, ProcessId, SpanRef, ThreadId, Trace, TrackId, printable,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneRef {
    pub track: TrackId,
    pub lane: u32,
}

impl LaneRef {
    pub fn of(span: SpanRef) -> Self {
        Self { track: span.track, lane: span.lane }
    }

    pub fn get(self, trace: &Trace) -> &Lane {
        &trace.track(self.track).lanes()[self.lane as usize]
    }

    pub fn span(self, index: usize) -> SpanRef {
        SpanRef { track: self.track, lane: self.lane, index: index as u32 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Thread(ThreadId),
    Device(DeviceId),
}

impl Owner {
    pub fn of(place: Place) -> Self {
        match place {
            Place::Thread(thread) => Self::Thread(thread),
            Place::Stream(stream) => Self::Device(stream.device),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub lane: LaneRef,
    /// `Layer::Work` rows hold the calls and the GPU operations.
    pub layer: Layer,
    /// The stream's or the layer's name, the same for each lane of a track. Safe to show.
    pub title: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub process: ProcessId,
    pub owner: Owner,
    /// The thread's name, or "GPU 0". Safe to show.
    pub title: String,
    pub rows: Vec<Row>,
}

/// Process after process: its threads, then its devices. A thread's rows go from the outermost layer to its calls.
pub fn rows(trace: &Trace) -> Vec<Group> {
    let gpus = Gpus::of(trace);
    let mut groups: Vec<Group> = Vec::new();
    for (id, track) in trace.tracks_with_ids() {
        let (key, owner) = (track.key, Owner::of(track.key.place));
        let process = trace.meta.process(key.process);
        if groups.last().is_none_or(|group| (group.process, group.owner) != (key.process, owner)) {
            let title = match owner {
                Owner::Thread(thread) => printable(&process.thread_name(thread)).into_owned(),
                Owner::Device(device) => gpus.get(key.process, device).to_string(),
            };
            groups.push(Group { process: key.process, owner, title, rows: Vec::new() });
        }
        let layer = match key.layer {
            Layer::Ranges => "ranges",
            Layer::PythonFrames => "Python",
            Layer::Operators => "operators",
            Layer::Work => "calls",
            Layer::Notes => "notes",
        };
        let title = match (key.place, key.layer) {
            (Place::Thread(_), _) => layer.to_owned(),
            (Place::Stream(stream), Layer::Work) => printable(&process.stream_name(stream)).into_owned(),
            (Place::Stream(stream), _) => format!("{} {layer}", printable(&process.stream_name(stream))),
        };
        let row = |lane| Row { lane: LaneRef { track: id, lane }, layer: key.layer, title: title.clone() };
        groups.last_mut().expect("just added").rows.extend((0..track.lanes().len() as u32).map(row));
    }
    groups
}

/// The part of a trace where the GPU works, or all of it where that is most of it or there is none.
///
/// Start-up often has a few stray operations, so the first and last hundredth of GPU time are left out if that at
/// least halves the window. An upload of weights can be more than that, so a tenth is left out if it gains far more.
pub fn gpu_window(trace: &Trace) -> Option<Interval> {
    let extent = trace.extent()?;
    let tracks = trace.tracks().iter().filter(|track| track.key.operations_of().is_some());
    let lanes: Vec<&Lane> = tracks.flat_map(|track| track.lanes()).collect();
    let Some(all) = lanes.iter().filter_map(|lane| lane.extent()).reduce(Interval::hull) else { return Some(extent) };
    let busy_before = |instant| -> f64 {
        lanes.iter().map(|lane| lane.coverage(Interval::new(all.start, instant)).busy.as_f64()).sum()
    };
    let instant_of = |busy: f64| {
        let mut range = all;
        while range.duration().0 > 1 {
            let middle = range.start + range.duration() / 2;
            *if busy_before(middle) < busy { &mut range.start } else { &mut range.end } = middle;
        }
        range.end
    };
    let total = busy_before(all.end);
    let (mut window, mut margin) = (all, all.duration() / 25);
    let trims = [(0.01, 2, 25), (0.1, 4, 4)];
    // A scenario's buffers are filled before its time starts.
    for &(left_out, gain, margin_divisor) in &trims[..if trace.run.is_some() { 1 } else { 2 }] {
        let core = Interval::new(instant_of(left_out * total), instant_of((1.0 - left_out) * total));
        if total > 0.0 && core.duration() < window.duration() / gain {
            (window, margin) = (core, core.duration() / margin_divisor);
        }
    }
    let framed = Interval::new(window.start - margin, window.end + margin).intersection(extent);
    Some(framed.filter(|framed| framed.duration() < extent.duration() / 4 * 3).unwrap_or(extent))
}
