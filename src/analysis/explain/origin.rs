//! Where in the user's program time comes from: a scenario's line, or the operator, frame and range around a call.

use foldhash::HashMap;

use super::host_code::{HostCode, around, operators_around};
use crate::analysis::sites::is_users;
use crate::execution::{HostCall, Role};
use crate::trace::{Frame, Kind, Label, LabelId, Nanos, SiteId, Trace, caption, short_name, without_serial};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub location: Location,
    pub count: usize,
    pub time: Nanos,
}

/// Names in it are as the source wrote them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// A call, an operator or a GPU operation.
    Named {
        name: String,
        within: Option<Within>,
    },
    DataLoader,
    /// Host code that only the frame or the range around it names.
    CodeIn(Within),
    OutsideCuda,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Within {
    Scenario {
        file: String,
        line: u32,
    },
    /// With its file's name alone, and its function's name shortened.
    Frame(Frame),
    Range(String),
}

impl Within {
    fn frame(frame: &Frame) -> Self {
        let file = frame.file.rsplit(['/', '\\']).next().unwrap_or_default().to_owned();
        // A line says which Python function it is in.
        let function = if frame.is_python() { String::new() } else { short_name(&frame.function) };
        Self::Frame(Frame { function, file, position: frame.position })
    }
}

impl Location {
    /// Of time that a span with this label takes itself.
    pub(super) fn of_label(trace: &Trace, label: &Label) -> Self {
        let name = trace.labels.name(label.name);
        let named = |name: String| Self::Named { name, within: None };
        match label.kind {
            Kind::PythonFrame => Self::CodeIn(Within::frame(&Frame::parse(name))),
            Kind::Range | Kind::Operator if Role::DataLoader.fits(name) => Self::DataLoader,
            Kind::Range if !Role::PyTorchOperator.fits(name) => {
                Self::CodeIn(Within::Range(without_serial(name).to_owned()))
            }
            Kind::Operator => named(name.trim_start_matches("autograd::engine::evaluate_function: ").to_owned()),
            _ => named(caption(&trace.labels, label)),
        }
    }

    /// The scenario's line.
    pub fn line(&self) -> Option<u32> {
        if let Self::Named { within: Some(Within::Scenario { line, .. }), .. } = self { Some(*line) } else { None }
    }
}

/// What tells one origin from another, cheap to compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    /// The operator, or else the call.
    what: LabelId,
    within: WithinKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum WithinKey {
    Nothing,
    Line(u32),
    Site(SiteId),
    Frame(LabelId),
    Range(LabelId),
}

/// Adds up calls by where they come from.
pub struct Origins<'a> {
    host_code: &'a HostCode<'a>,
    totals: HashMap<Key, (usize, Nanos)>,
}

impl<'a> Origins<'a> {
    pub fn new(host_code: &'a HostCode<'a>) -> Self {
        Self { host_code, totals: HashMap::default() }
    }

    #[inline]
    pub fn add(&mut self, call: &HostCall, count: usize, time: Nanos) {
        let total = self.totals.entry(key_of(self.host_code, call)).or_default();
        *total = (total.0 + count, total.1 + time);
    }

    /// Most time first.
    pub fn finish(self) -> Vec<Origin> {
        let trace = self.host_code.trace;
        merge(
            self.totals
                .into_iter()
                .map(|(key, (count, time))| Origin { location: location_of(trace, key), count, time })
                .collect(),
        )
    }
}

#[inline]
fn key_of(host_code: &HostCode, call: &HostCall) -> Key {
    let trace = host_code.trace;
    let Some(at) = call.span.map(|span| trace.locate(span)) else {
        return Key { what: call.label, within: WithinKey::Nothing };
    };
    if let Some(line) = trace.run.as_ref().and_then(|run| run.line_of(trace.span(at).correlation?)) {
        return Key { what: call.label, within: WithinKey::Line(line) };
    }
    let flattened = host_code.of(at.track);
    let label_in = |lane| around(lane, call.time).map(|(_, span)| span.label);
    // The outermost of PyTorch's own operators is the one that the user wrote.
    let mut operator = None;
    for span in operators_around(trace, host_code.damage, at.track, call.time).into_iter().flatten() {
        operator = Some(span.label);
        if Role::PyTorchOperator.fits(trace.name(&span)) {
            break;
        }
    }
    let operator = operator.or_else(|| label_in(&flattened.operators));
    let within = (trace.labels.get(call.label).site.filter(|_| operator.is_none()).map(WithinKey::Site))
        .or_else(|| label_in(&flattened.frames).map(WithinKey::Frame))
        .or_else(|| label_in(&flattened.ranges).map(WithinKey::Range));
    Key { what: operator.unwrap_or(call.label), within: within.unwrap_or(WithinKey::Nothing) }
}

fn location_of(trace: &Trace, key: Key) -> Location {
    let name = |label| trace.labels.name(trace.labels.get(label).name);
    let within = match key.within {
        WithinKey::Nothing => None,
        WithinKey::Line(line) => {
            let path = trace.run.as_ref().map_or("", |run| &run.path);
            Some(Within::Scenario { file: path.rsplit('/').next().unwrap_or(path).to_owned(), line })
        }
        // The user's innermost frame, in Python if there is one, or else the innermost frame of any kind.
        WithinKey::Site(site) => {
            let frames = || trace.tables.frames_of(site);
            let own = frames()
                .find(|frame| frame.is_python() && is_users(frame))
                .or_else(|| frames().find(|it| is_users(it)));
            own.or(frames().next()).map(Within::frame)
        }
        WithinKey::Frame(frame) => Some(Within::frame(&Frame::parse(name(frame)))),
        WithinKey::Range(range) => Some(Within::Range(without_serial(name(range)).to_owned())),
    };
    Location::Named { name: caption(&trace.labels, trace.labels.get(key.what)), within }
}

/// Adds up the origins that have one location, and puts those with the most time first.
pub fn merge(mut origins: Vec<Origin>) -> Vec<Origin> {
    origins.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    origins.dedup_by(|later, earlier| {
        let is_same = later.location == earlier.location;
        if is_same {
            (earlier.count, earlier.time) = (earlier.count + later.count, earlier.time + later.time);
        }
        is_same
    });
    origins.sort_by_key(|origin| std::cmp::Reverse(origin.time));
    origins
}
