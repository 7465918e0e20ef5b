//! Which tables a database has, and their columns. This is all that SQLite itself is asked.

use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::Error;
use super::pages::{PAGE_COUNT_AT, Pages};
use super::source::Source;
use crate::format::Problem;

pub struct Table {
    pub name: String,
    pub root: u32,
    /// Those that are stored, in order.
    pub columns: Vec<Column>,
    /// The column that is another name for the row's id, and is stored as null.
    pub id_column: Option<usize>,
    has_ids: bool,
}

pub struct Column {
    pub name: String,
    /// Its type and its default, as the table's SQL spells them.
    default: Option<(String, String)>,
}

impl Column {
    /// What rows that are older than the column hold in it. SQLite works that out, on a table of one such row. It
    /// refuses to add a column whose default is no constant, so no row can be older than one of those.
    pub fn default_value(&self) -> Value {
        let value = |(kind, default): &(String, String)| {
            let connection = Connection::open_in_memory()?;
            connection.execute("CREATE TABLE t AS SELECT 0 AS old", [])?;
            let kind = if kind.is_empty() { "BLOB".to_owned() } else { quoted(kind) };
            connection.execute(&format!("ALTER TABLE t ADD added {kind} DEFAULT {default}"), [])?;
            connection.query_row("SELECT added FROM t", [], |row| row.get(0))
        };
        self.default.as_ref().and_then(|default| value(default).ok()).unwrap_or(Value::Null)
    }
}

pub struct Schema {
    pub tables: Vec<Table>,
    pub is_damaged: bool,
}

/// Opens a database so that all of its rows are in table pages of one file.
pub fn open(Source { file, connection, has_log }: Source) -> Result<(Pages, Schema), Problem> {
    let pages = Pages::new(file)?;
    if pages.is_cut_off && !has_log {
        let schema = read(&with_fitting_header(&pages)?.connection)?;
        return Ok((pages, schema));
    }
    let schema = read(&connection)?;
    if !has_log && schema.tables.iter().all(|table| table.has_ids) {
        return Ok((pages, schema));
    }
    let copy = Source::unnamed()?;
    copy_plainly(&connection, &schema, &copy.connection).map_err(Error::Unreadable)?;
    Ok((Pages::new(copy.file)?, read(&copy.connection)?))
}

/// Keeps the tables that come before any damage.
fn read(connection: &Connection) -> Result<Schema, Error> {
    // Where nothing is written, `writable_schema` only means that one damaged table doesn't fail the others.
    connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA trusted_schema = OFF").map_err(Error::Unreadable)?;
    let (mut tables, mut is_damaged) = (Vec::new(), false);
    let mut read_tables = || -> rusqlite::Result<()> {
        // Views and virtual tables have no root page. They are left alone, since they can run without end.
        let sql = "SELECT name, rootpage, sql LIKE '%WITHOUT%ROWID' FROM sqlite_master \
                   WHERE type = 'table' AND rootpage > 0 AND name NOT LIKE 'sqlite%' LIMIT 10000";
        let mut statement = connection.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            match describe(connection, row) {
                Ok(table) if !table.columns.is_empty() => tables.push(table),
                _ => is_damaged = true,
            }
        }
        Ok(())
    };
    let stopped_early = read_tables().is_err();
    Ok(Schema { tables, is_damaged: is_damaged || stopped_early })
}

fn describe(connection: &Connection, row: &rusqlite::Row) -> rusqlite::Result<Table> {
    const NOT_STORED: u8 = 2;
    let name: String = row.get(0)?;
    let (mut columns, mut keys) = (Vec::new(), Vec::new());
    connection.pragma(None, "table_xinfo", &name, |column| {
        if column.get::<_, u32>(5)? > 0 {
            keys.push(column.get::<_, String>(2)?.eq_ignore_ascii_case("INTEGER").then_some(columns.len()));
        }
        if column.get::<_, u8>(6)? != NOT_STORED {
            let default = Some(column.get(2)?).zip(column.get(4)?);
            columns.push(Column { name: column.get(1)?, default });
        }
        Ok(())
    })?;
    let id_column = if let [only] = keys[..] { only } else { None };
    Ok(Table { name, root: row.get(1)?, columns, id_column, has_ids: !row.get::<_, bool>(2)? })
}

/// SQLite refuses a file that is shorter than its header says. This copies its whole pages under a header that fits.
fn with_fitting_header(pages: &Pages) -> Result<Source, Problem> {
    if pages.count == 0 {
        return Err(Problem::NothingWhole);
    }
    Source::copy(|copy| {
        (&pages.file).rewind()?;
        io::copy(&mut (&pages.file).take(u64::from(pages.count) * pages.size as u64), copy)?;
        Ok(copy.write_all_at(&pages.count.to_be_bytes(), PAGE_COUNT_AT as u64)?)
    })
}

/// For rows that are in a write-ahead log, or in a table `WITHOUT ROWID`. No profiler leaves either, but editors do.
fn copy_plainly(source: &Connection, schema: &Schema, target: &Connection) -> rusqlite::Result<()> {
    target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    for table in &schema.tables {
        let (name, count) = (quoted(&table.name), table.columns.len());
        let columns = table.columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ");
        target.execute(&format!("CREATE TABLE {name} ({columns})"), [])?;
        let mut insert = target.prepare(&format!("INSERT INTO {name} VALUES ({})", vec!["?"; count].join(", ")))?;
        let mut select = source.prepare(&format!("SELECT {columns} FROM {name}"))?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let values = (0..count).map(|column| row.get_ref_unwrap(column));
            insert.execute(params_from_iter(values))?;
        }
    }
    target.execute_batch("COMMIT")
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
