//! Nsight's tables of native backtraces, which have a row for each frame.

use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::database::Value;
use super::reader::Reader;
use crate::format::cupti;
use crate::trace::{Cancelled, Frame, FrameId, Position, SiteId, StackId};

/// Only the backtraces that are asked for reach the trace.
#[derive(Default)]
pub struct Chains {
    /// Sorted, so that each backtrace's rows lie together, innermost first.
    rows: Vec<ChainRow>,
    frames: IndexSet<Frame, RandomState>,
    /// The trace's id for each of `frames` that it has.
    added: HashMap<u32, FrameId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ChainRow {
    chain: i64,
    depth: u32,
    frame: u32,
}

impl Chains {
    pub fn read(reader: &mut Reader, table: &str) -> Result<Self, Cancelled> {
        let (mut chains, mut known) = (Self::default(), HashMap::default());
        let columns = ["id", "stackDepth", "symbol", "module", "unresolved"];
        reader.database.scan(table, columns, |[chain, depth, symbol, module, unresolved]| {
            let (Some(chain), Some(depth)) = (chain.number(), depth.number()) else {
                return reader.damage.damaged += 1;
            };
            let symbol = if matches!(unresolved, Value::Null | Value::Integer(0)) { symbol } else { Value::Null };
            let mut add = || chains.frames.insert_full(frame_of(reader, symbol, module)).0 as u32;
            let frame = match (symbol, module) {
                (Value::Bytes(_), _) | (_, Value::Bytes(_)) => add(),
                _ => *known.entry([symbol, module].map(Value::number::<i64>)).or_insert_with(add),
            };
            chains.rows.push(ChainRow { chain, depth, frame });
        })?;
        chains.rows.sort_unstable();
        Ok(chains)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn rows_of(&self, chain: i64) -> Range<usize> {
        self.rows.partition_point(|row| row.chain < chain)..self.rows.partition_point(|row| row.chain <= chain)
    }

    pub fn depth(&self, chain: i64) -> usize {
        self.rows_of(chain).len()
    }

    pub fn stack(&mut self, reader: &mut Reader, chain: i64) -> Option<StackId> {
        self.intern(reader, self.rows_of(chain))
    }

    /// A call's backtrace starts in the profiler and the driver. Its site is what lies outside the call itself.
    pub fn site(&mut self, reader: &mut Reader, chain: i64, call: &str) -> Option<SiteId> {
        let rows = self.rows_of(chain);
        let is_call = |row: &ChainRow| {
            let head = self.frames[row.frame as usize].function.split(['<', '(']).next().unwrap_or_default();
            cupti::call_name(head.rsplit(' ').next().unwrap_or(head)) == call
        };
        let inside = self.rows[rows.clone()].iter().rposition(is_call).map_or(0, |call| call + 1);
        let stack = self.intern(reader, rows.start + inside..rows.end)?;
        Some(reader.sites.site(&mut reader.builder.tables, stack))
    }

    fn intern(&mut self, reader: &mut Reader, rows: Range<usize>) -> Option<StackId> {
        let (sites, tables) = (&mut reader.sites, &mut reader.builder.tables);
        let is_one_stretch = |a: &ChainRow, b: &ChainRow| {
            a.frame == b.frame && self.frames[a.frame as usize].position == Position::Unknown
        };
        self.rows[rows].chunk_by(is_one_stretch).rev().fold(None, |caller, stretch| {
            let own = stretch[0].frame;
            let frame = self.added.entry(own).or_insert_with(|| sites.frame(tables, self.frames[own as usize].clone()));
            Some(sites.stack(tables, caller, *frame))
        })
    }
}

/// Nsight gives a frame's address in memory but not its binary's, so there is no offset. Code without symbols goes by
/// its binary alone. A module in brackets is none, as for the frame "[Broken backtraces]".
fn frame_of(reader: &Reader, symbol: Value, module: Value) -> Frame {
    let module = reader.text(module).filter(|module| !module.is_empty());
    let unplaced = |function| Frame { function, file: String::new(), position: Position::Unknown };
    match (reader.text(symbol), module) {
        (Some(symbol), Some(module)) if !module.starts_with('[') => {
            Frame { function: symbol.into_owned(), file: module.into_owned(), position: Position::InBinary }
        }
        (Some(symbol), _) => unplaced(symbol.into_owned()),
        (None, module) => {
            let name = module.as_deref().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or("unknown");
            unplaced(format!("[{}]", name.trim_matches(['[', ']'])))
        }
    }
}
