//! Where in the user's program time comes from: a scenario's line, or the operator, stack and range of a call.

use foldhash::HashMap;

use super::host_code::{HostCode, around, operators_around};
use crate::analysis::sites::{Code, Sites, SourcePlace};
use crate::execution::{HostCall, Role};
use crate::trace::{
    Frame, FrameId, Interval, Kind, Label, LabelId, Nanos, Position, StackId, ThreadState, Trace, caption,
    without_serial,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub location: Location,
    pub count: usize,
    pub time: Nanos,
}

impl Origin {
    /// `None` for host code, where one stretch of time runs through many places.
    pub fn times(&self) -> Option<usize> {
        matches!(self.location, Location::Named { .. }).then_some(self.count)
    }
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
    /// Host code that only its stack or the range around it names.
    CodeIn(Within),
    AsleepIn(SourcePlace),
    /// Host code, and the user's line further out that set it going.
    Under {
        line: Frame,
        place: SourcePlace,
    },
    GarbageCollection,
    InterpreterLock,
    OutsideCuda,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Within {
    Scenario { file: String, line: u32 },
    Place(SourcePlace),
    Range(String),
}

impl Location {
    /// Of time that a span with this label takes itself.
    pub(super) fn of_label(trace: &Trace, label: &Label) -> Self {
        let name = trace.labels.name(label.name);
        let named = |name: String| Self::Named { name, within: None };
        match label.kind {
            Kind::Range | Kind::Operator if Role::DataLoader.fits(name) => Self::DataLoader,
            Kind::Range if !Role::PyTorchOperator.fits(name) => {
                Self::CodeIn(Within::Range(without_serial(name).to_owned()))
            }
            Kind::Operator => named(name.trim_start_matches("autograd::engine::evaluate_function: ").to_owned()),
            _ => named(caption(&trace.labels, label)),
        }
    }

    /// The user's own line, for host code.
    pub fn own_code(&self) -> Option<&Frame> {
        let (Self::CodeIn(Within::Place(place)) | Self::AsleepIn(place)) = self else { return None };
        place.own.as_ref()
    }

    /// The innermost function of a library.
    pub fn library(&self) -> Option<&Frame> {
        match self {
            Self::Named { within: Some(Within::Place(place)), .. } | Self::CodeIn(Within::Place(place)) => {
                place.library.as_ref()
            }
            Self::AsleepIn(place) | Self::Under { place, .. } => place.library.as_ref(),
            _ => None,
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
    call: LabelId,
    /// Where operators are spans.
    operator: Option<LabelId>,
    stack: Option<StackId>,
    /// For a call whose stack names no place.
    around: Around,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Around {
    Nothing,
    Line(u32),
    Range(LabelId),
}

/// Adds up calls by where they come from.
pub struct Origins<'a> {
    host_code: &'a HostCode<'a>,
    totals: HashMap<Key, (usize, Nanos)>,
    code: CodeTotals,
    others: Vec<Origin>,
}

impl<'a> Origins<'a> {
    pub fn new(host_code: &'a HostCode<'a>) -> Self {
        Self { host_code, totals: HashMap::default(), code: CodeTotals::default(), others: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, call: &HostCall, count: usize, time: Nanos) {
        let total = self.totals.entry(key_of(self.host_code, call)).or_default();
        *total = (total.0 + count, total.1 + time);
    }

    pub fn add_code(&mut self, line: Option<FrameId>, stack: StackId, count: usize, time: Nanos) {
        self.code.add_to((stack, ThreadState::Running, line), count, time);
    }

    pub fn add_location(&mut self, location: Location, count: usize, time: Nanos) {
        self.others.push(Origin { location, count, time });
    }

    /// Most time first.
    pub fn finish(self) -> Vec<Origin> {
        let origin = |(key, (count, time))| Origin { location: location_of(self.host_code, key), count, time };
        let code = self.host_code.stacks.iter().flat_map(|stacks| self.code.origins(&stacks.sites));
        merge(self.totals.into_iter().map(origin).chain(code).chain(self.others).collect())
    }
}

#[inline]
fn key_of(host_code: &HostCode, call: &HostCall) -> Key {
    let (trace, bare) =
        (host_code.trace, Key { call: call.label, operator: None, stack: None, around: Around::Nothing });
    let Some(at) = call.span.filter(|_| !host_code.is_bare).map(|span| trace.locate(span)) else { return bare };
    if let Some(line) = trace.run.as_ref().and_then(|run| run.line_of(trace.span(at).correlation?)) {
        return Key { around: Around::Line(line), ..bare };
    }
    let flattened = host_code.of(at.track);
    let label_in = |lane| around(lane, call.time).map(|(_, span)| span.label);
    let spans = operators_around(trace, host_code.damage, at.track, call.time).into_iter().flatten();
    let operator = users_operator(spans, |span| trace.name(span)).map(|span| span.label);
    let sites = host_code.stacks.map(|stacks| &stacks.sites);
    let stack = sites.and_then(|sites| sites.stack_of(trace, at));
    let has_place = sites.zip(stack).is_some_and(|(sites, stack)| sites.has_place(stack));
    let range = if has_place { None } else { label_in(&flattened.ranges) };
    Key {
        operator: operator.or_else(|| label_in(&flattened.operators)),
        stack,
        around: range.map_or(Around::Nothing, Around::Range),
        ..bare
    }
}

/// They come outermost first. The outermost of PyTorch's own is the one that the user wrote; failing that, the innermost.
#[inline]
fn users_operator<'a, T>(operators: impl Iterator<Item = T>, name: impl Fn(&T) -> &'a str) -> Option<T> {
    let mut found = None;
    for operator in operators {
        if Role::PyTorchOperator.fits(name(found.insert(operator))) {
            break;
        }
    }
    found
}

fn location_of(host_code: &HostCode, key: Key) -> Location {
    let (trace, stack) = (host_code.trace, host_code.stacks.map(|stacks| &stacks.sites).zip(key.stack));
    let within = match key.around {
        Around::Nothing => stack.and_then(|(sites, stack)| sites.place(stack)).map(Within::Place),
        Around::Line(line) => {
            let path = trace.run.as_ref().map_or("", |run| &run.path);
            Some(Within::Scenario { file: path.rsplit('/').next().unwrap_or(path).to_owned(), line })
        }
        Around::Range(range) => {
            Some(Within::Range(without_serial(trace.labels.name(trace.labels.get(range).name)).to_owned()))
        }
    };
    let in_stack = stack.filter(|_| key.operator.is_none()).and_then(|(sites, stack)| {
        sites.operator(stack)?;
        let own = sites.frames(stack).take_while(|frame| frame.position != Position::Backward);
        let operators: Vec<&Frame> = own.filter(|frame| frame.position == Position::Operator).collect();
        users_operator(operators.into_iter().rev(), |&frame| &frame.function).map(|frame| frame.function.clone())
    });
    let name = in_stack.unwrap_or_else(|| caption(&trace.labels, trace.labels.get(key.operator.unwrap_or(key.call))));
    Location::Named { name, within }
}

/// Adds up host code by where it is.
#[derive(Default)]
pub(super) struct CodeTotals(HashMap<CodeKey, (usize, Nanos)>);

/// With the user's line that led to the stack, where that is wanted too.
type CodeKey = (StackId, ThreadState, Option<FrameId>);

impl CodeTotals {
    /// `part` lies inside the code's time.
    pub fn add(&mut self, code: &Code, part: Interval) {
        self.add_to((code.stack, code.state, None), usize::from(part.start == code.time.start), part.duration());
    }

    fn add_to(&mut self, key: CodeKey, count: usize, time: Nanos) {
        let total = self.0.entry(key).or_default();
        *total = (total.0 + count, total.1 + time);
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, (count, time))| self.add_to(key, count, time));
    }

    /// Not yet merged. A library's function is one origin, shown with the line of it that took longest.
    pub fn origins(&self, sites: &Sites) -> impl Iterator<Item = Origin> {
        let mut totals = Vec::from_iter(&self.0);
        totals.sort_by_key(|&(&key, &(_, time))| (std::cmp::Reverse(time), key));
        let mut shown = HashMap::<(String, String), Position>::default();
        totals.into_iter().map(move |(&(stack, state, line), &(count, time))| {
            let mut place = sites.place(stack);
            if let Some(SourcePlace { library: Some(frame), .. }) = &mut place {
                frame.position = *shown.entry((frame.file.clone(), frame.function.clone())).or_insert(frame.position);
            }
            let line = line.filter(|&line| Some(line) != sites.own_frame(stack));
            let location = match (state, place) {
                (_, Some(place)) if let Some(line) = line => {
                    Location::Under { line: sites.tables().frames[line.index()].clone(), place }
                }
                (ThreadState::CollectingGarbage, _) => Location::GarbageCollection,
                (ThreadState::WaitingForInterpreterLock, _) => Location::InterpreterLock,
                (ThreadState::Asleep, Some(place)) => Location::AsleepIn(place),
                (_, Some(place)) => Location::CodeIn(Within::Place(place)),
                (_, None) => Location::OutsideCuda,
            };
            Origin { location, count, time }
        })
    }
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
