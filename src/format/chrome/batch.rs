//! The events of one stretch of the text. Stretches are read apart, on every core, and joined in order.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::description::Field;
use super::leads::{After, Leads};
use super::metadata::REPEAT;
use super::points::{Point, Points};
use super::scan::{self, Mode, Scanner, Stop, Within};
use super::value;
use crate::format::{Damage, Problem, ReadOptions, limits};
use crate::trace::{Arguments, Correlation, Interval, LabelId, Nanos, Span};

/// Text with no event in it is given up on after this much, rather than carried until it passes the limit.
const MOST_JUNK_BYTES: usize = 4 << 20;

/// Until the file is understood, a span's label is an index into `descriptions`.
#[derive(Debug, Default)]
pub struct Events {
    pub descriptions: IndexSet<Box<[u8]>, RandomState>,
    /// Complete events, in the pieces that they were read in, so that no list is ever copied to grow.
    pub spans: Vec<Vec<Span>>,
    /// Begins and ends, as spans of no length.
    pub edges: Vec<Span>,
    /// Spans that have a correlation id and no valid time. Theirs means nothing.
    pub untimed: Vec<Span>,
    pub points: Points,
    /// Each metadata event's description and arguments.
    pub metadata: Vec<(Box<[u8]>, Vec<u8>)>,
    pub arguments: Arguments,
    /// Events of any phase, kept or not.
    pub count: u64,
    pub damage: Damage,
}

impl Events {
    pub fn append(&mut self, mut later: Self) {
        let earlier_arguments = self.arguments.append(&later.arguments);
        let ids: Vec<_> = later.descriptions.into_iter().map(|key| self.descriptions.insert_full(key).0).collect();
        for span in later.spans.iter_mut().flatten().chain(&mut later.edges).chain(&mut later.untimed) {
            span.label = LabelId(ids[span.label.index()] as u32);
            span.arguments = span.arguments.map(|id| id.after(earlier_arguments));
        }
        self.spans.append(&mut later.spans);
        self.edges.append(&mut later.edges);
        self.untimed.append(&mut later.untimed);
        self.points.append(later.points);
        self.metadata.append(&mut later.metadata);
        self.count += later.count;
        self.damage.damaged += later.damage.damaged;
        self.damage.untimed += later.damage.untimed;
        self.damage.cut_off |= later.damage.cut_off;
    }
}

pub struct Batch {
    pub events: Events,
    /// Up to the array's `]`, or to an event that the text doesn't finish.
    pub used: usize,
}

impl Batch {
    /// `text` starts between two events. `is_last` says that nothing follows it.
    pub fn read(text: &[u8], is_last: bool, options: ReadOptions) -> Result<Self, Problem> {
        let mut reader = Reader { options, ..Reader::default() };
        let mut at = 0;
        loop {
            while matches!(text.get(at), Some(b',' | b' ' | b'\n' | b'\r' | b'\t')) {
                at += 1;
            }
            if matches!(text.get(at), None | Some(b']')) {
                break;
            }
            at = match reader.event(text, at, Mode::Event) {
                Ok(end) => end,
                Err(Stop::TooDeep) => return Err(Problem::TooDeep),
                Err(Stop::Incomplete) if !is_last => break,
                Err(stop) => match reader.recover(text, at, stop, is_last) {
                    Some(next) => next,
                    None => break,
                },
            };
        }
        let Reader { mut events, mut spans, .. } = reader;
        spans.shrink_to_fit();
        events.spans.push(spans);
        events.arguments.seal();
        Ok(Self { events, used: at })
    }
}

#[derive(Default)]
struct Reader {
    options: ReadOptions,
    events: Events,
    spans: Vec<Span>,
    /// The description of the event being read.
    key: Vec<u8>,
    members: Leads<Member>,
    arguments: Leads<Argument>,
}

/// A key of an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Member {
    Phase,
    Start,
    Duration,
    Id,
    Name,
    Category,
    Pid,
    Tid,
    Form,
    Arguments,
    Other,
}

impl Member {
    fn of(key: &[u8]) -> Self {
        match key {
            b"ph" => Self::Phase,
            b"ts" => Self::Start,
            b"dur" => Self::Duration,
            b"id" | b"id2" => Self::Id,
            b"name" => Self::Name,
            b"cat" => Self::Category,
            b"pid" => Self::Pid,
            b"tid" => Self::Tid,
            b"cuwhy" => Self::Form,
            b"args" => Self::Arguments,
            _ => Self::Other,
        }
    }
}

/// A key of an event's `args`.
#[derive(Debug, Clone, Copy)]
enum Argument {
    Correlation,
    XlaCorrelation,
    Field(Field),
    Other,
}

impl Argument {
    fn of(key: &[u8]) -> Self {
        match key {
            b"correlation" | b"correlation id" | b"cid" | b"corr_id" => Self::Correlation,
            b"correlation_id" => Self::XlaCorrelation,
            _ => Field::of_argument(key).map_or(Self::Other, Self::Field),
        }
    }
}

/// The text of the fields that most events have. Rarer ones go straight into the description.
#[derive(Default)]
struct Event<'a> {
    phase: &'a [u8],
    name: &'a [u8],
    category: &'a [u8],
    pid: &'a [u8],
    tid: &'a [u8],
    start: &'a [u8],
    duration: &'a [u8],
    id: &'a [u8],
    correlation: &'a [u8],
    arguments: &'a [u8],
    needs_repair: bool,
}

impl Reader {
    /// Keeps the event that starts at `at`, and returns its end.
    fn event(&mut self, text: &[u8], at: usize, mode: Mode) -> Result<usize, Stop> {
        let mut scanner = Scanner::new(text, at, mode);
        let mut event = Event::default();
        self.key.clear();
        scanner.expect(b'{')?;
        let (mut after, mut is_empty, mut is_repeat) = (After::default(), true, false);
        while let Some(member) = self.members.next(&mut scanner, &mut after, Member::of)? {
            is_empty = false;
            if member == Member::Arguments && scanner.peek()? == b'{' {
                self.arguments(&mut scanner, &mut event)?;
                continue;
            }
            let raw = scanner.value(Within::Object, 1)?;
            match member {
                Member::Phase => event.phase = raw,
                Member::Start => event.start = raw,
                Member::Duration => event.duration = raw,
                Member::Id => event.id = raw,
                Member::Name => event.name = raw,
                Member::Category => event.category = raw,
                Member::Pid => event.pid = raw,
                Member::Tid => event.tid = raw,
                Member::Form if raw == REPEAT.as_bytes() => is_repeat = true,
                Member::Form => Field::Form.append(raw, &mut self.key),
                Member::Arguments | Member::Other => {}
            }
        }
        match *event.phase {
            _ if is_repeat => self.events.count += 1,
            [b'"', phase, b'"'] => self.keep(phase, &event, mode),
            // XLA ends its array with `{}`.
            _ if is_empty => {}
            _ => return Err(Stop::Malformed),
        }
        Ok(scanner.at)
    }

    #[inline(always)]
    fn arguments<'a>(&mut self, scanner: &mut Scanner<'a>, event: &mut Event<'a>) -> Result<(), Stop> {
        let start = scanner.at;
        (scanner.at, scanner.irregular) = (start + 1, false);
        let (mut after, mut is_empty) = (After::default(), true);
        while let Some(argument) = self.arguments.next(scanner, &mut after, Argument::of)? {
            is_empty = false;
            let raw = scanner.value(Within::Object, 2)?;
            match argument {
                Argument::Correlation => event.correlation = raw,
                Argument::XlaCorrelation if event.correlation.is_empty() => {
                    event.correlation = raw;
                    Field::XlaLaunch.append(b"1", &mut self.key);
                }
                Argument::Field(field) => field.append(raw, &mut self.key),
                Argument::XlaCorrelation | Argument::Other => {}
            }
        }
        if !is_empty {
            (event.arguments, event.needs_repair) = (scanner.since(start), scanner.irregular);
        }
        Ok(())
    }

    #[inline(always)]
    fn keep(&mut self, phase: u8, event: &Event<'_>, mode: Mode) {
        self.events.count += 1;
        if !matches!(phase, b'X' | b'M' | b'B' | b'E' | b'b' | b'e' | b'S' | b'F') {
            if let Some(point) = Point::of(phase, event.category, event.name) {
                // A copy, since lending the event would keep every event in memory rather than in registers.
                self.keep_point(point, Event { ..*event }, mode);
            }
            return;
        }
        Field::Name.append(event.name, &mut self.key);
        Field::Category.append(event.category, &mut self.key);
        Field::Pid.append(event.pid, &mut self.key);
        Field::Tid.append(event.tid, &mut self.key);
        let duration = match phase {
            b'X' => value::time(event.duration),
            b'M' => return self.events.metadata.push((self.key[..].into(), value::repaired(event.arguments, mode))),
            _ => {
                Field::Phase.append(&[phase], &mut self.key);
                Field::AsyncId.append(event.id, &mut self.key);
                Some(Nanos::ZERO)
            }
        };
        let time = value::time(event.start).zip(duration).map(|(start, length)| Interval::new(start, start + length));
        let id = (!event.correlation.is_empty()).then(|| value::integer(event.correlation)).flatten();
        let correlation = id.filter(|&id| id > 0).and_then(|id| Correlation::new(id as u32));
        let Some(time) = time.filter(|time| time.start <= time.end && time.end <= limits::TIME) else {
            self.events.damage.untimed += 1;
            if correlation.is_some() {
                let span = Span { correlation, ..Span::new(Interval::default(), self.description()) };
                self.events.untimed.push(span);
            }
            return;
        };
        let mut span = Span { correlation, ..Span::new(time, self.description()) };
        if !self.options.skip_arguments && !event.arguments.is_empty() {
            span.arguments = Some(match event.needs_repair {
                true => self.events.arguments.push(value::repaired(event.arguments, mode)),
                false => self.events.arguments.push(event.arguments),
            });
        }
        if phase == b'X' { self.spans.push(span) } else { self.events.edges.push(span) }
    }

    #[inline(never)]
    fn keep_point(&mut self, point: Point, event: Event<'_>, mode: Mode) {
        self.key.clear();
        Field::Pid.append(event.pid, &mut self.key);
        Field::Tid.append(event.tid, &mut self.key);
        if point == Point::Counter {
            Field::Name.append(event.name, &mut self.key);
            Field::AsyncId.append(event.id, &mut self.key);
        }
        let repaired = event.needs_repair.then(|| value::repaired(event.arguments, mode));
        let arguments = repaired.as_deref().unwrap_or(event.arguments);
        let add = |time| self.events.points.add(point, &self.key, time, event.id, arguments);
        self.events.damage.damaged += u64::from(value::time(event.start).and_then(add).is_none());
    }

    #[inline(always)]
    fn description(&mut self) -> LabelId {
        let known = &mut self.events.descriptions;
        LabelId(known.get_index_of(&self.key[..]).unwrap_or_else(|| known.insert_full(self.key[..].into()).0) as u32)
    }

    /// Deals with an event that isn't JSON. Returns where to go on, or `None` to wait for more text.
    #[cold]
    fn recover(&mut self, text: &[u8], at: usize, stop: Stop, is_last: bool) -> Option<usize> {
        let next = scan::next_event_start(text, at + 1);
        if next.is_none() && !is_last && text.len() - at < MOST_JUNK_BYTES {
            return None;
        }
        // Confined to this event, so that a string that lost its quote can't swallow the next one.
        if let Ok(end) = self.event(&text[..next.unwrap_or(text.len())], at, Mode::RawQuotes) {
            return Some(end);
        }
        if next.is_none() && stop == Stop::Incomplete {
            self.events.damage.cut_off = true;
            return Some(text.len());
        }
        self.events.damage.damaged += 1;
        Some(next.or_else(|| end_of_array(text, at + 1)).unwrap_or(text.len()))
    }
}

/// The `]` after a last event that is damaged: one that follows an object, starts a line or all but ends the file.
fn end_of_array(text: &[u8], from: usize) -> Option<usize> {
    let whole = text.trim_ascii_end();
    let last = whole.strip_suffix(b"}").unwrap_or(whole).trim_ascii_end().len();
    memchr::memchr_iter(b']', &text[from..]).map(|bracket| from + bracket).find(|&bracket| {
        bracket + 1 == last || matches!(text[..bracket].iter().rfind(|&&byte| byte != b' '), Some(b'}' | b'\n'))
    })
}
