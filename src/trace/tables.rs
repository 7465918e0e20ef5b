//! The tables that lie beside the spans.
//!
//! Merging, selecting, storing and exporting treat them all one way, through [`Row`]. So a new table is a type for its
//! rows, and one line in the list below. Its name there is the name of its section in a file. A row's fields and
//! variants are stored by position, so a released row never changes: new facts go in a new table.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{
    Access, Buffer, BufferId, CallId, Correlation, Dependency, Frame, FrameId, ProcessId, Site, Stack, StackId,
};

/// A field that refers to something outside its row.
pub enum Reference<'a> {
    Call(&'a mut CallId),
    /// Another call of the row's process, which the row can do without.
    OtherCall(ProcessId, &'a mut Option<Correlation>),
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

            /// Adds another trace's rows. `call` says what each of its calls has become; rows about a call that is gone
            /// are left out. `None` if a row refers to one that isn't there.
            pub fn append(&mut self, other: &Self, call: impl Fn(CallId) -> Option<CallId>) -> Option<()> {
                let places = Places { own: self.lengths(), other: other.lengths() };
                $(places.copy(&other.$name, &mut self.$name, &call)?;)*
                Some(())
            }

            pub(super) fn sort(&mut self) {
                $(self.$name.sort_by_key(Row::call);)*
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
}

#[derive(Clone, Copy)]
struct Lengths {
    frames: u32,
    stacks: u32,
    buffers: u32,
}

impl Tables {
    fn lengths(&self) -> Lengths {
        Lengths {
            frames: self.frames.len() as u32,
            stacks: self.stacks.len() as u32,
            buffers: self.buffers.len() as u32,
        }
    }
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
    fn copy<R: Row>(&self, from: &[R], to: &mut Vec<R>, new_call: impl Fn(CallId) -> Option<CallId>) -> Option<()> {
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
