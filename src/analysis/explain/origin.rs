//! Where in the user's program a call comes from: a scenario's line, or the operator, frame and range around it.

use foldhash::HashMap;

use crate::analysis::marks::names_a_step;
use crate::trace::{
    Arguments, ArgumentsId, Interval, LabelId, Layer, Nanos, Span, SpanRef, Trace, TrackId, TrackKey, caption,
    printable, short_name, without_serial,
};

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Origin {
    /// Such as "aten::item in train.py:41". Safe to show.
    pub place: String,
    /// The scenario's line.
    pub line: Option<u32>,
    pub count: usize,
    #[serde(rename = "time_ns")]
    pub time: Nanos,
}

/// What tells one origin from another, cheap to compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    /// The operator, or else the call.
    what: LabelId,
    within: Within,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Within {
    Nothing,
    Line(u32),
    Stack(ArgumentsId),
    Frame(LabelId),
    Range(LabelId),
}

/// Another layer of the same thread or stream.
pub fn layer_of(trace: &Trace, track: TrackId, layer: Layer) -> Option<TrackId> {
    // A place's tracks lie together, in the order of their layers.
    let key = TrackKey { layer, ..trace.track(track).key };
    let near = track.0.saturating_sub(Layer::Notes as u32)
        ..(track.0 + Layer::Notes as u32 + 1).min(trace.tracks().len() as u32);
    near.map(TrackId).find(|&id| trace.track(id).key == key)
}

/// The track's spans around the middle of `time`, outermost first. The middle, since their clocks may differ a little.
pub fn enclosing(trace: &Trace, track: TrackId, time: Interval) -> impl Iterator<Item = Span> {
    let middle = time.start + time.duration() / 2;
    trace.track(track).lanes().iter().map_while(move |lane| {
        let started = lane.starts().partition_point(|&start| start <= middle);
        Some(lane.span(started.checked_sub(1)?)).filter(|span| span.time.end >= middle)
    })
}

/// Whether a frame, such as "train.py(41): step", is in the user's own code.
fn is_users(frame: &str) -> bool {
    const FOLDERS: [&str; 4] = ["site-packages", "dist-packages", "/lib/python", "<frozen"];
    const PACKAGES: [&str; 7] = ["torch/", "torchvision/", "triton/", "numpy/", "jax/", "cupy/", "multiprocessing/"];
    const MODULES: [&str; 6] =
        ["threading.py", "contextlib.py", "runpy.py", "functools.py", "queue.py", "selectors.py"];
    let frame = frame.replace('\\', "/");
    frame.contains(".py(")
        && !FOLDERS.iter().any(|folder| frame.contains(folder))
        && !PACKAGES.iter().chain(&MODULES).any(|start| frame.starts_with(start))
}

/// A native frame, such as "solve<float>(int) [app+0x1a2b]", shortened. `None` if it is in a well-known library.
fn users_function(frame: &str) -> Option<String> {
    const LIBRARIES: [&str; 6] = ["thrust::", "cub::", "cuda::", "std::", "at::", "c10::"];
    let (function, place) = frame.rsplit_once(" [")?;
    let qualified = function.split(['<', '(']).next()?.rsplit(' ').next()?;
    let is_users = !LIBRARIES.iter().any(|library| qualified.starts_with(library));
    is_users.then(|| format!("{} [{place}", short_name(function)))
}

/// "src/train.py(41): step" as "train.py:41".
pub fn file_and_line(frame: &str) -> String {
    let parts = frame.rsplit_once("): ").and_then(|(place, _)| place.rsplit_once('('));
    let short = parts.map(|(path, line)| format!("{}:{line}", path.rsplit(['/', '\\']).next().unwrap_or(path)));
    short.unwrap_or_else(|| frame.to_owned())
}

/// Finds sites, remembering what it has learnt about labels.
pub struct Sites<'a> {
    trace: &'a Trace,
    users_frames: HashMap<LabelId, bool>,
    stacks: HashMap<ArgumentsId, Option<String>>,
}

impl<'a> Sites<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, users_frames: HashMap::default(), stacks: HashMap::default() }
    }

    /// The innermost frame of the user's own code around `time` on the track's thread.
    pub fn users_frame(&mut self, track: TrackId, time: Interval) -> Option<LabelId> {
        let trace = self.trace;
        let frames = enclosing(trace, layer_of(trace, track, Layer::PythonFrames)?, time);
        let own =
            frames.filter(|frame| *self.users_frames.entry(frame.label).or_insert_with(|| is_users(trace.name(frame))));
        own.last().map(|frame| frame.label)
    }

    pub fn of(&mut self, at: SpanRef) -> Site {
        let (trace, call) = (self.trace, self.trace.span(at));
        if let Some(line) = trace.run.as_ref().zip(call.correlation).and_then(|(run, step)| run.line_of(step)) {
            return Site { what: call.label, within: Within::Line(line) };
        }
        let around =
            |layer| layer_of(trace, at.track, layer).into_iter().flat_map(|id| enclosing(trace, id, call.time));
        // The outermost `aten::` operator is the one that the user wrote.
        let mut operator = None;
        for span in around(Layer::Operators) {
            operator = Some(span.label);
            if trace.name(&span).starts_with("aten::") {
                break;
            }
        }
        let named = |range: &Span| trace.name(range).starts_with("aten::");
        let operator = operator.or_else(|| around(Layer::Ranges).find(named).map(|range| range.label));
        let stack = call.arguments.filter(|&id| operator.is_none() && self.stack_top(id).is_some());
        let range = || around(Layer::Ranges).filter(|range| !names_a_step(trace.name(range)) && !named(range)).last();
        let within = (stack.map(Within::Stack))
            .or_else(|| self.users_frame(at.track, call.time).map(Within::Frame))
            .or_else(|| range().map(|range| Within::Range(range.label)));
        Site { what: operator.unwrap_or(call.label), within: within.unwrap_or(Within::Nothing) }
    }

    /// The user's innermost frame in a recorded stack, or else its innermost frame of any kind.
    fn stack_top(&mut self, id: ArgumentsId) -> Option<&str> {
        let top = self.stacks.entry(id).or_insert_with(|| {
            let arguments = self.trace.arguments.get(id);
            let mut frames = arguments.get(Arguments::STACK)?.as_array()?.iter().filter_map(|frame| frame.as_str());
            let python = frames.clone().find(|frame| is_users(frame)).map(file_and_line);
            let native = || frames.clone().find_map(users_function);
            python.or_else(native).or_else(|| frames.next().map(|frame| short_name(&file_and_line(frame))))
        });
        top.as_deref()
    }

    pub fn origin(&mut self, site: Site, count: usize, time: Nanos) -> Origin {
        let labels = &self.trace.labels;
        let name = |label| labels.name(labels.get(label).name);
        let what = caption(labels, labels.get(site.what));
        let place = match site.within {
            Within::Nothing => what,
            Within::Line(line) => {
                let path = self.trace.run.as_ref().map_or("", |run| &run.path);
                format!("{what} at {}:{line}", path.rsplit('/').next().unwrap_or(path))
            }
            Within::Stack(id) => format!("{what} in {}", self.stack_top(id).unwrap_or_default()),
            Within::Frame(frame) => format!("{what} in {}", file_and_line(name(frame))),
            Within::Range(range) => format!("{what} in \"{}\"", without_serial(name(range))),
        };
        let line = if let Within::Line(line) = site.within { Some(line) } else { None };
        Origin { place: printable(&place).into_owned(), line, count, time }
    }

    /// Groups calls by where they come from, most time first.
    pub fn group(&mut self, calls: impl Iterator<Item = (SpanRef, Nanos)>) -> Vec<Origin> {
        let mut totals = HashMap::<Site, (usize, Nanos)>::default();
        for (call, time) in calls {
            let total = totals.entry(self.of(call)).or_default();
            *total = (total.0 + 1, total.1 + time);
        }
        merge(totals.into_iter().map(|(site, (count, time))| self.origin(site, count, time)).collect())
    }
}

/// Adds up the origins that read the same, and puts those with the most time first.
pub fn merge(mut origins: Vec<Origin>) -> Vec<Origin> {
    origins.sort_by(|a, b| a.place.cmp(&b.place));
    origins.dedup_by(|later, earlier| {
        let is_same = later.place == earlier.place;
        if is_same {
            (earlier.count, earlier.time) = (earlier.count + later.count, earlier.time + later.time);
        }
        is_same
    });
    origins.sort_by_key(|origin| std::cmp::Reverse(origin.time));
    origins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_frame_is_told_from_a_librarys() {
        assert!(is_users("/home/me/train.py(41): step") && !is_users("torch/nn/modules/linear.py(124): forward"));
        assert_eq!(users_function("int* thrust::copy<int*>(int*) [app+0x10]"), None);
        assert_eq!(users_function("void solve<std::vector<int> >(int) [app+0x2]").unwrap(), "solve [app+0x2]");
    }
}
