//! Events of no length: the ends of PyTorch's forward-backward arrows, its memory events, and counters.
//!
//! They become rows of the `links` and `readings` tables, once the file's spans have named its processes.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::description::{Description, Field, Id, Row};
use super::metadata::Metadata;
use super::placer::Placer;
use super::{scan, value};
use crate::format::limits;
use crate::trace::{Counter, CounterId, DeviceId, Link, Moment, Nanos, ProcessId, Reading, Tables};

/// Each part of a counter's name is cut to this, since one event's name is repeated for each of its series.
const MOST_NAME_CHARS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    Forward,
    Backward,
    Memory,
    Counter,
}

impl Point {
    /// From the JSON text of an event's members. Other flows only repeat what correlation ids say.
    #[inline(always)]
    pub fn of(phase: u8, category: &[u8], name: &[u8]) -> Option<Self> {
        let is_gradient = || matches!(category, b"\"fwdbwd\"" | b"\"forward_backward\"");
        match phase {
            b's' if is_gradient() => Some(Self::Forward),
            b'f' if is_gradient() => Some(Self::Backward),
            b'i' | b'I' if name == b"\"[memory]\"" => Some(Self::Memory),
            b'C' => Some(Self::Counter),
            _ => None,
        }
    }
}

/// An index into `Points::texts`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct TextId(u32);

#[derive(Debug, Default)]
pub struct Points {
    /// Events' descriptions, and the names of counters' series.
    texts: IndexSet<Box<[u8]>, RandomState>,
    ends: Vec<End>,
    amounts: Vec<Amount>,
}

/// One end of an arrow, at the start of its operator.
#[derive(Debug)]
struct End {
    description: TextId,
    arrow: i64,
    time: Nanos,
    is_backward: bool,
}

#[derive(Debug)]
struct Amount {
    description: TextId,
    quantity: Quantity,
    time: Nanos,
    value: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Quantity {
    Reserved(DeviceId),
    Allocated(DeviceId),
    Series(TextId),
}

impl Points {
    fn text(&mut self, text: &[u8]) -> TextId {
        TextId(self.texts.get_index_of(text).unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u32)
    }

    /// `None` if the event is damaged.
    pub fn add(&mut self, point: Point, description: &[u8], time: Nanos, id: &[u8], arguments: &[u8]) -> Option<()> {
        let description = self.text(description);
        match point {
            Point::Forward | Point::Backward => {
                let (arrow, is_backward) = (value::integer(id)?, point == Point::Backward);
                self.ends.push(End { description, arrow, time, is_backward });
                Some(())
            }
            _ if arguments.is_empty() => Some(()),
            Point::Memory => self.add_memory(description, time, arguments),
            Point::Counter => self.add_series(description, time, arguments),
        }
    }

    /// The host's own memory is left out. So are the events of early versions, which give no totals.
    fn add_memory(&mut self, description: TextId, time: Nanos, arguments: &[u8]) -> Option<()> {
        const CPU: i64 = 0;
        let [mut kind, mut device, mut reserved, mut allocated] = [None; 4];
        let member = |key: &[u8], raw: &[u8]| match key {
            b"Device Type" => kind = value::integer(raw),
            b"Device Id" => device = value::integer(raw),
            b"Total Reserved" => reserved = value::integer(raw),
            b"Total Allocated" => allocated = value::integer(raw),
            _ => {}
        };
        scan::members(arguments, member).ok()?;
        if kind? != CPU {
            let device = DeviceId(device?.try_into().ok()?);
            for (quantity, bytes) in [(Quantity::Reserved(device), reserved), (Quantity::Allocated(device), allocated)]
            {
                let value = bytes.filter(|&bytes| bytes >= 0).map(|bytes| bytes as f64);
                self.amounts.extend(value.map(|value| Amount { description, quantity, time, value }));
            }
        }
        Some(())
    }

    /// Each argument is a series. One that is no number costs the others nothing.
    fn add_series(&mut self, description: TextId, time: Nanos, arguments: &[u8]) -> Option<()> {
        let mut is_whole = true;
        let member = |key: &[u8], raw: &[u8]| match value::finite(raw) {
            Some(value) => {
                let quantity = Quantity::Series(self.text(key));
                self.amounts.push(Amount { description, quantity, time, value });
            }
            None => is_whole = false,
        };
        scan::members(arguments, member).ok().filter(|()| is_whole)
    }

    pub fn append(&mut self, later: Self) {
        let ids: Vec<_> = later.texts.iter().map(|text| self.text(text)).collect();
        let new = |TextId(old): TextId| ids[old as usize];
        self.ends.extend(later.ends.into_iter().map(|end| End { description: new(end.description), ..end }));
        self.amounts.extend(later.amounts.into_iter().map(|amount| {
            let quantity = match amount.quantity {
                Quantity::Series(key) => Quantity::Series(new(key)),
                memory => memory,
            };
            Amount { description: new(amount.description), quantity, ..amount }
        }));
    }

    /// `zero` is the file's time at the trace's zero.
    pub fn add_to(self, tables: &mut Tables, placer: &mut Placer<'_>, metadata: &Metadata, zero: Nanos) {
        let moment = |process, time: Nanos| {
            Some(Moment { process, time: time - zero }).filter(|at| at.time.0.abs() <= limits::TIME.0)
        };
        self.add_links(tables, placer, moment);
        self.add_readings(tables, placer, metadata, moment);
    }

    fn description(&self, id: TextId) -> Description<'_> {
        Description::new(&self.texts[id.0 as usize])
    }

    /// Each process and each window of the profiler numbers its arrows from 1. So a backward end belongs to the latest
    /// forward end of its number in its process. One with none is of a forward pass before the profile began.
    fn add_links(&self, tables: &mut Tables, placer: &Placer<'_>, moment: impl Fn(ProcessId, Nanos) -> Option<Moment>) {
        let mut threads = HashMap::default();
        let placed = self.ends.iter().filter_map(|end| {
            let find = || placer.known_thread(&self.description(end.description).row());
            let (process, thread) = (*threads.entry(end.description).or_insert_with(find))?;
            Some((end.arrow, moment(process, end.time)?, end.is_backward, thread))
        });
        let mut ends: Vec<_> = placed.collect();
        ends.sort_unstable();
        for arrow in ends.chunk_by(|a, b| (a.0, a.1.process) == (b.0, b.1.process)) {
            let mut latest = None;
            for &(_, at, is_backward, thread) in arrow {
                match latest {
                    _ if !is_backward => latest = Some((at, thread)),
                    Some((forward, forward_thread)) => {
                        tables.links.push(Link { backward: at, backward_thread: thread, forward, forward_thread });
                    }
                    None => {}
                }
            }
        }
    }

    fn add_readings(
        &self,
        tables: &mut Tables,
        placer: &mut Placer<'_>,
        metadata: &Metadata,
        moment: impl Fn(ProcessId, Nanos) -> Option<Moment>,
    ) {
        let (mut titles, mut known) = (HashMap::default(), HashMap::default());
        let (mut counters, earlier) = (IndexSet::<_, RandomState>::default(), tables.counters.len());
        for &Amount { description, quantity, time, value } in &self.amounts {
            let (process, counter) = *known.entry((description, quantity)).or_insert_with(|| {
                let title = || Title::of(&self.description(description), placer, metadata);
                let title: &Title = titles.entry(description).or_insert_with(title);
                let counter = match quantity {
                    Quantity::Reserved(device) => Counter::DeviceMemory(device),
                    Quantity::Allocated(device) => Counter::TensorMemory(device),
                    Quantity::Series(key) => Counter::Named(title.with(&value::text(&self.texts[key.0 as usize]))),
                };
                (title.process, CounterId((earlier + counters.insert_full(counter).0) as u32))
            });
            tables.readings.extend(moment(process, time).map(|at| Reading { at, counter, value }));
        }
        tables.counters.extend(counters);
    }
}

/// What the series of one counter event share.
struct Title {
    process: ProcessId,
    name: String,
    /// What tells it from other counters of that name in that process.
    qualifiers: Vec<String>,
}

impl Title {
    fn of(description: &Description<'_>, placer: &mut Placer<'_>, metadata: &Metadata) -> Self {
        let Row { pid, .. } = description.row();
        let mut qualifiers = Vec::from_iter(description.has(Field::AsyncId).then(|| description.text(Field::AsyncId)));
        // The file's processes that are GPUs, or that hold only counters, become part of one of ours.
        if !placer.is_host(&pid) {
            qualifiers.push(match (&pid, metadata.process_names.get(&pid)) {
                (Id::Text(text), _) => text.into(),
                (Id::Number(number), Some(name)) => format!("{}, pid {number}", shortened(name)).into(),
                (Id::Number(number), None) => format!("pid {number}").into(),
            });
        }
        let qualifiers = qualifiers.iter().map(|text| shortened(text)).collect();
        Self { process: placer.process_of(&pid), name: shortened(&description.text(Field::Name)), qualifiers }
    }

    fn with(&self, series: &str) -> String {
        let says_more = !matches!(series, "" | "value") && series != self.name;
        let name = if says_more { format!("{} {}", self.name, shortened(series)) } else { self.name.clone() };
        if self.qualifiers.is_empty() { name } else { format!("{name} ({})", self.qualifiers.join(", ")) }
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MOST_NAME_CHARS).collect()
}
