//! Reads chosen columns of a table, on every core, past whatever is damaged.
//!
//! Nothing here knows of traces. Any table or column may be missing, and any value may have the wrong type.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use rusqlite::types::Value as Stored;

use super::pages::{self, Field, Leaf, Pages};
use super::schema::{self, Table};
use super::source::Source;
use crate::format::{Problem, ReadOptions};
use crate::trace::{Cancelled, Observer};

/// What one thread decodes at a time: little enough for its rows to stay in the cache.
const BATCH_BYTES: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Bytes(&'a [u8]),
}

impl Value<'_> {
    /// The value, if it is an integer that fits.
    #[inline]
    pub fn number<T: TryFrom<i64>>(self) -> Option<T> {
        match self {
            Self::Integer(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// A 32-bit id, which some tools store signed. All ones is CUPTI's "not applicable".
    #[inline]
    pub fn id(self) -> Option<u32> {
        self.number::<u32>().or(self.number::<i32>().map(i32::cast_unsigned)).filter(|&id| id != u32::MAX)
    }
}

pub struct Database<'a> {
    pages: Pages,
    tables: Vec<(Table, Vec<Leaf>)>,
    skip_arguments: bool,
    observer: &'a Observer,
    pages_read: AtomicU64,
    lost_rows: AtomicU64,
}

impl<'a> Database<'a> {
    pub fn open(source: Source, options: ReadOptions, observer: &'a Observer) -> Result<Self, Problem> {
        let (pages, schema) = schema::open(source)?;
        let mut seen = vec![false; pages.count as usize + 1];
        let with_leaves = |table: Table| {
            let leaves = pages.leaves(table.root, &mut seen);
            (table, leaves)
        };
        let mut tables: Vec<_> = schema.tables.into_iter().map(with_leaves).collect();
        if pages.is_cut_off {
            adopt_orphans(&pages, &seen, &mut tables);
        }
        let lost_rows = AtomicU64::new((schema.is_damaged && !pages.is_cut_off).into());
        let (skip_arguments, pages_read) = (options.skip_arguments, AtomicU64::new(0));
        Ok(Self { pages, tables, skip_arguments, observer, pages_read, lost_rows })
    }

    fn table(&self, name: &str) -> Option<&(Table, Vec<Leaf>)> {
        self.tables.iter().find(|(table, _)| table.name.eq_ignore_ascii_case(name))
    }

    pub fn has(&self, table: &str) -> bool {
        self.table(table).is_some()
    }

    pub fn has_table_like(&self, prefix: &str) -> bool {
        self.tables.iter().any(|(table, _)| table.name.starts_with(prefix))
    }

    pub fn is_cut_off(&self) -> bool {
        self.pages.is_cut_off
    }

    /// Damaged rows so far, with an estimate for each damaged page. What lay past a cut is not counted.
    pub fn lost_rows(&self) -> u64 {
        self.lost_rows.load(Relaxed)
    }

    pub fn is_damaged(&self) -> bool {
        self.is_cut_off() || self.lost_rows() > 0
    }

    /// Runs a first look at some tables, whose losses will be counted when they are read in full.
    pub fn preview<T>(&self, look: impl FnOnce() -> T) -> T {
        let before = self.lost_rows();
        let found = look();
        self.lost_rows.store(before, Relaxed);
        found
    }

    /// Calls `each` with every row of `table`, in order.
    ///
    /// A column is given as its names in different versions, parted by `|`. One that starts with `?` is only for a
    /// span's arguments. A column that is missing or not wanted reads as null.
    pub fn scan<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        each: impl FnMut([Value; N]) + Send,
    ) -> Result<(), Cancelled> {
        self.table(table).map_or(Ok(()), |(table, leaves)| self.scan_leaves(table, leaves, columns, each))
    }

    /// As `scan`, for the table's first page only. What is damaged there is not counted.
    pub fn scan_first_rows<const N: usize>(
        &self,
        table: &str,
        columns: [&str; N],
        each: impl FnMut([Value; N]) + Send,
    ) -> Result<(), Cancelled> {
        let Some((table, leaves)) = self.table(table) else { return Ok(()) };
        self.preview(|| self.scan_leaves(table, &leaves[..leaves.len().min(1)], columns, each))
    }

    fn scan_leaves<const N: usize>(
        &self,
        table: &Table,
        leaves: &[Leaf],
        columns: [&str; N],
        mut each: impl FnMut([Value; N]) + Send,
    ) -> Result<(), Cancelled> {
        let mut layout =
            Layout { slots: Vec::new(), id_slot: None, defaults: [Cell::Null; N], default_bytes: Vec::new() };
        for (slot, column) in columns.into_iter().enumerate() {
            let names = if self.skip_arguments { column } else { column.trim_start_matches('?') };
            let position = |name| table.columns.iter().position(|present| present.name.eq_ignore_ascii_case(name));
            if let Some(position) = names.split('|').find_map(position) {
                layout.slots.resize(layout.slots.len().max(position + 1), N);
                layout.slots[position] = slot;
                layout.id_slot = layout.id_slot.or((table.id_column == Some(position)).then_some(slot));
                layout.defaults[slot] = match table.columns[position].default_value() {
                    Stored::Null => Cell::Null,
                    Stored::Integer(number) => Cell::Integer(number),
                    Stored::Real(number) => Cell::Integer(number.round() as i64),
                    Stored::Text(text) => Cell::keep(text.as_bytes(), &mut layout.default_bytes),
                    Stored::Blob(blob) => Cell::keep(&blob, &mut layout.default_bytes),
                };
            }
        }
        let (batch_pages, round_batches) = (BATCH_BYTES / self.pages.size, 2 * rayon::current_num_threads());
        let [mut ready, mut next] = [(); 2].map(|()| vec![Batch::<N>::default(); round_batches]);
        let mut consume = |batches: &mut [Batch<N>]| batches.iter_mut().for_each(|batch| batch.drain(&mut each));
        for round in leaves.chunks(batch_pages * round_batches) {
            self.observer.check()?;
            let done = self.pages_read.fetch_add(round.len() as u64, Relaxed).min(self.pages.count.into());
            self.observer.progress("reading", done, Some(self.pages.count.into()));
            let batches = round.par_chunks(batch_pages).zip(&mut next);
            let decode = || batches.for_each(|(leaves, batch)| batch.fill(self, leaves, &layout));
            rayon::join(|| consume(&mut ready), decode);
            std::mem::swap(&mut ready, &mut next);
        }
        consume(&mut ready);
        Ok(())
    }
}

/// A growing table gets its branch pages after the rows that they point to, so a cut can take a branch and leave its
/// rows. Such a page goes to the only table that lost pages and has rows of its length.
fn adopt_orphans(pages: &Pages, seen: &[bool], tables: &mut [(Table, Vec<Leaf>)]) {
    let bereft: Vec<_> = (0..tables.len()).filter(|&at| tables[at].1.iter().any(|leaf| leaf.page == 0)).collect();
    let mut page = vec![0; pages.size];
    for number in (2..=pages.count).filter(|&number| !seen[number as usize]) {
        let first_row = pages.read(number, &mut page).and_then(|()| pages.rows(&page)?.next()?);
        let length = first_row.and_then(|(_, record)| pages::fields(&record, usize::MAX, |_, _| {}));
        let mut fitting = bereft.iter().filter(|&&at| Some(tables[at].0.columns.len()) == length);
        if let (Some(&only), None) = (fitting.next(), fitting.next()) {
            tables[only].1.push(Leaf { page: number, rows: 1 });
        }
    }
}

/// Where in a decoded row each stored column goes. A slot past the row's end is for one that isn't wanted.
struct Layout<const N: usize> {
    slots: Vec<usize>,
    id_slot: Option<usize>,
    /// A row that was written before a column was added doesn't store it, and has the column's default.
    defaults: [Cell; N],
    /// The text of those defaults. Each batch's bytes start with it.
    default_bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Integer(i64),
    /// A start and a length in `Batch::bytes`.
    Bytes(usize, u32),
}

impl Cell {
    #[inline]
    fn keep(bytes: &[u8], store: &mut Vec<u8>) -> Self {
        store.extend_from_slice(bytes);
        Self::Bytes(store.len() - bytes.len(), bytes.len() as u32)
    }
}

/// Decoded rows. Its buffers are used again and again, since fresh memory costs more than the decoding.
#[derive(Clone, Default)]
struct Batch<const N: usize> {
    rows: Vec<[Cell; N]>,
    bytes: Vec<u8>,
    pages: Vec<u8>,
}

impl<const N: usize> Batch<N> {
    fn fill(&mut self, database: &Database, leaves: &[Leaf], layout: &Layout<N>) {
        let (pages, mut lost) = (&database.pages, 0);
        // Neighbouring batches share a cache line, which each push would take from the other core.
        let mut own = std::mem::take(self);
        let mut buffer = std::mem::take(&mut own.pages);
        own.bytes.extend_from_slice(&layout.default_bytes);
        buffer.resize(leaves.len() * pages.size, 0);
        for run in leaves.chunk_by(|left, right| left.page > 1 && left.page + 1 == right.page) {
            let buffer = &mut buffer[..run.len() * pages.size];
            let is_read = pages.read(run[0].page, buffer).is_some();
            for (leaf, page) in run.iter().zip(buffer.chunks(pages.size)) {
                match pages.rows(page).filter(|_| is_read) {
                    Some(rows) => {
                        let decoded = rows.map(|row| row.and_then(|(id, record)| own.push(pages, id, &record, layout)));
                        lost += decoded.filter(Option::is_none).count() as u64;
                    }
                    None if pages.is_cut_off && !is_read => {}
                    None => lost += leaf.rows,
                }
            }
        }
        database.lost_rows.fetch_add(lost, Relaxed);
        *self = Self { pages: buffer, ..own };
    }

    #[inline]
    fn push(&mut self, pages: &Pages, id: i64, record: &[u8], layout: &Layout<N>) -> Option<()> {
        self.rows.push(layout.defaults);
        let row = self.rows.last_mut().expect("just pushed");
        let count = pages::fields(record, layout.slots.len(), |column, field| {
            if let Some(cell) = row.get_mut(layout.slots[column]) {
                *cell = match field {
                    Field::Null => Cell::Null,
                    Field::Integer(number) => Cell::Integer(number),
                    Field::Text(text) => Cell::keep(&pages.to_utf8(text), &mut self.bytes),
                    Field::Blob(blob) => Cell::keep(blob, &mut self.bytes),
                };
            }
        });
        if let Some(slot) = layout.id_slot {
            row[slot] = Cell::Integer(id);
        }
        if count.is_none() {
            self.rows.pop();
        }
        count.map(drop)
    }

    #[inline]
    fn drain(&mut self, each: &mut impl FnMut([Value; N])) {
        for row in &self.rows {
            each(std::array::from_fn(|slot| match row[slot] {
                Cell::Null => Value::Null,
                Cell::Integer(number) => Value::Integer(number),
                Cell::Bytes(start, length) => Value::Bytes(&self.bytes[start..][..length as usize]),
            }));
        }
        self.rows.clear();
        self.bytes.clear();
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::*;

    fn random_value(random: &mut fastrand::Rng) -> Stored {
        let longest = random.choice([8, 8, 600, 9000]).unwrap();
        let length = random.usize(..longest);
        match random.u8(..8) {
            0 => Stored::Null,
            1 => Stored::Text(random.alphanumeric().to_string().repeat(length) + "é"),
            2 => Stored::Blob((0..length).map(|byte| byte as u8).collect()),
            _ => Stored::Integer(random.i64(..) >> random.u32(..64)),
        }
    }

    fn plain(value: Stored) -> Stored {
        if let Stored::Text(text) = value { Stored::Blob(text.into_bytes()) } else { value }
    }

    #[test]
    fn rows_are_the_ones_that_sqlite_reads() {
        let settings = [
            ("PRAGMA page_size = 512", ""),
            ("PRAGMA page_size = 65536", ""),
            ("PRAGMA auto_vacuum = FULL; PRAGMA page_size = 1024", ""),
            ("PRAGMA encoding = 'UTF-16be'", ""),
            ("PRAGMA journal_mode = WAL", ""),
            ("", "WITHOUT ROWID"),
        ];
        for (seed, (pragmas, table_options)) in (0..).zip(settings) {
            let (mut random, folder) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let path = folder.path().join("odd name?#%.db");
            let writer = Connection::open(&path).unwrap();
            let table = "t (a, -- a comment, with a comma\n id INTEGER PRIMARY KEY, computed AS (id + 1), skipped, b)";
            writer.execute_batch(&format!("{pragmas}; CREATE TABLE {table} {table_options}; BEGIN")).unwrap();
            for _ in 0..1500 {
                let id = random.i64(..) >> random.u32(..56);
                let [a, skipped, b] = [(); 3].map(|()| random_value(&mut random));
                writer.execute("REPLACE INTO t (a, id, skipped, b) VALUES (?, ?, ?, ?)", (a, id, skipped, b)).unwrap();
            }
            let changes = "DELETE FROM t WHERE id % 5 = 0; ALTER TABLE t ADD late;
                ALTER TABLE t ADD number INTEGER DEFAULT '-7'; ALTER TABLE t ADD word TEXT DEFAULT 'it''s';
                UPDATE t SET late = 7, number = NULL WHERE id % 2";
            writer.execute_batch(&format!("{changes}; COMMIT")).unwrap();

            let mut select = writer.prepare("SELECT b, id, NULL, a, late, number, word FROM t ORDER BY id").unwrap();
            let expected = select.query_map([], |row| Ok([0, 1, 2, 3, 4, 5, 6].map(|at| plain(row.get_unwrap(at)))));
            let (observer, mut rows) = (Observer::default(), Vec::new());
            let database = Database::open(Source::at(&path).unwrap(), ReadOptions::default(), &observer).unwrap();
            let stored = |value: Value| match value {
                Value::Null => Stored::Null,
                Value::Integer(number) => Stored::Integer(number),
                Value::Bytes(bytes) => Stored::Blob(bytes.to_vec()),
            };
            let columns = ["old|B", "id", "absent", "?a", "late", "number", "word"];
            database.scan("T", columns, |row| rows.push(row.map(stored))).unwrap();
            assert!(rows.len() > 500 && expected.unwrap().map(Result::unwrap).eq(rows), "{pragmas} {table_options}");
            assert_eq!(database.lost_rows(), 0);
        }
    }
}
