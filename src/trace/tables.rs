//! The tables that lie beside the spans.
//!
//! Merging, selecting, storing and exporting treat them all one way, through [`Row`]. So a new table is a type for its
//! rows, and one line in the list below. Its name there is the name of its section in a file. A row's fields and
//! variants are stored by position, so a released row never changes: new facts go in a new table.

use std::cell::RefCell;

use foldhash::HashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{
    Access, Allocation, Buffer, BufferId, CallId, Collective, Correlation, Counter, CounterId, Dependency, Frame,
    FrameId, Link, Nanos, ProcessId, Reading, RecorderCost, Sample, Site, Stack, StackId,
};

/// A time in one process. Merging moves both, and a selection drops a row whose moment it leaves out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Moment {
    pub process: ProcessId,
    pub time: Nanos,
}

/// A field that refers to something outside its row.
pub enum Reference<'a> {
    Call(&'a mut CallId),
    /// Another call of the row's process, which the row can do without.
    OtherCall(ProcessId, &'a mut Option<Correlation>),
    Moment(&'a mut Moment),
    Counter(&'a mut CounterId),
    Frame(&'a mut FrameId),
    Stack(&'a mut StackId),
    Buffer(&'a mut BufferId),
}

pub trait Row: Clone + Serialize + DeserializeOwned {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        std::iter::empty()
    }

    /// The call that it is about. A table of such rows is kept sorted by that.
    fn call(&self) -> Option<CallId> {
        None
    }

    /// When it happened. A table of such rows is kept sorted by that.
    fn moment(&self) -> Option<Moment> {
        None
    }
}

/// Something done to each table in turn, whatever its rows.
pub trait Writer {
    type Error;

    fn table<R: Row>(&mut self, name: &'static str, rows: &[R]) -> Result<(), Self::Error>;
}

/// Some rows of one table, in whatever form they were stored.
pub trait Reader {
    fn rows<R: Row>(self) -> Option<Vec<R>>;
}

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $row:ty,)*) => {
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct Tables {
            $($(#[$doc])* pub $name: Vec<$row>,)*
        }

        impl Tables {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            pub(crate) fn warning_of_unknown(name: &str) -> String {
                format!("its \"{}\" are from a newer cuwhy, and were left out", super::printable(name))
            }

            /// Empty tables are left out.
            pub fn write<W: Writer>(&self, writer: &mut W) -> Result<(), W::Error> {
                $(if !self.$name.is_empty() { writer.table(stringify!($name), &self.$name)?; })*
                Ok(())
            }

            /// Adds rows to the table of that name. `None` if they can't be read, or there is no such table.
            pub fn read(&mut self, name: &str, reader: impl Reader) -> Option<()> {
                match name {
                    $(stringify!($name) => self.$name.append(&mut reader.rows()?),)*
                    _ => return None,
                }
                Some(())
            }

            /// Adds another trace's rows. `call` and `moment` say what each of those has become; rows about one that is
            /// gone are left out. `None` if a row refers to one that isn't there.
            pub fn append(
                &mut self,
                other: &Self,
                call: impl Fn(CallId) -> Option<CallId>,
                moment: impl Fn(Moment) -> Option<Moment>,
            ) -> Option<()> {
                let places = Places { own: self.lengths(), other: other.lengths() };
                $(places.copy(&other.$name, &mut self.$name, &call, &moment)?;)*
                Some(())
            }

            pub(super) fn sort(&mut self) {
                $(self.$name.sort_by_key(|row| (row.call(), row.moment()));)*
            }
        }
    };
}

tables! {
    frames: Frame,
    stacks: Stack,
    /// Where calls came from. A call's label names its site.
    sites: Site,
    /// What the source says about events, syncs and threads.
    dependencies: Dependency,
    buffers: Buffer,
    /// The host memory that calls touch.
    accesses: Access,
    samples: Sample,
    links: Link,
    counters: Counter,
    readings: Reading,
    allocations: Allocation,
    recorder_costs: RecorderCost,
    collectives: Collective,
}

#[derive(Clone, Copy)]
struct Lengths {
    frames: u32,
    stacks: u32,
    buffers: u32,
    counters: u32,
}

impl Tables {
    fn lengths(&self) -> Lengths {
        Lengths {
            frames: self.frames.len() as u32,
            stacks: self.stacks.len() as u32,
            buffers: self.buffers.len() as u32,
            counters: self.counters.len() as u32,
        }
    }

    /// Every call that some row refers to.
    pub(super) fn named_calls(&self) -> HashSet<CallId> {
        let named = RefCell::new(HashSet::default());
        let note = |call| {
            named.borrow_mut().insert(call);
            Some(call)
        };
        Self::default().append(self, note, |_| None);
        named.into_inner()
    }

    pub fn add_counter(&mut self, counter: Counter) -> CounterId {
        self.counters.push(counter);
        CounterId(self.counters.len() as u32 - 1)
    }

    /// In order of time.
    pub fn samples_of(&self, process: ProcessId) -> &[Sample] {
        of_process(&self.samples, process)
    }
}

/// One process's rows of a table that is sorted by call or by moment.
pub(crate) fn of_process<R: Row>(rows: &[R], process: ProcessId) -> &[R] {
    let owner = |row: &R| row.call().map(|call| call.process).or(row.moment().map(|moment| moment.process));
    let later = &rows[rows.partition_point(|row| owner(row) < Some(process))..];
    &later[..later.partition_point(|row| owner(row) == Some(process))]
}

/// The row of a sorted table that is about this call.
pub(super) fn about<R: Row>(rows: &[R], call: CallId) -> Option<&R> {
    rows.binary_search_by_key(&Some(call), Row::call).ok().map(|found| &rows[found])
}

struct Places {
    own: Lengths,
    other: Lengths,
}

impl Places {
    fn copy<R: Row>(
        &self,
        from: &[R],
        to: &mut Vec<R>,
        new_call: impl Fn(CallId) -> Option<CallId>,
        new_moment: impl Fn(Moment) -> Option<Moment>,
    ) -> Option<()> {
        let shift = |index: &mut u32, count: u32, earlier: u32| (*index < count).then(|| *index += earlier);
        'rows: for mut row in from.iter().cloned() {
            for reference in row.references() {
                match reference {
                    Reference::Call(call) => match new_call(*call) {
                        Some(new) => *call = new,
                        None => continue 'rows,
                    },
                    Reference::OtherCall(process, id) => {
                        *id = id
                            .and_then(|correlation| new_call(CallId { process, correlation }))
                            .map(|new| new.correlation);
                    }
                    Reference::Moment(moment) => match new_moment(*moment) {
                        Some(new) => *moment = new,
                        None => continue 'rows,
                    },
                    Reference::Counter(CounterId(index)) => shift(index, self.other.counters, self.own.counters)?,
                    Reference::Frame(FrameId(index)) => shift(index, self.other.frames, self.own.frames)?,
                    Reference::Stack(StackId(index)) => shift(index, self.other.stacks, self.own.stacks)?,
                    Reference::Buffer(BufferId(index)) => shift(index, self.other.buffers, self.own.buffers)?,
                }
            }
            to.push(row);
        }
        Some(())
    }
}
