//! A database's file, and SQLite's connection to it.

use std::fmt::Write as _;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use super::Error;
use crate::format::Problem;

pub struct Source {
    pub file: File,
    pub connection: Connection,
    /// Whether some rows lie in a write-ahead log beside the file.
    pub has_log: bool,
}

impl Source {
    pub fn at(path: &Path) -> Result<Self, Problem> {
        let file = File::open(path)?;
        let mut log = path.canonicalize()?.into_os_string();
        log.push("-wal");
        let has_log = Path::new(&log).metadata().is_ok_and(|log| log.len() > 0);
        // `immutable` takes no locks and writes nothing beside the file, but would miss rows in the log.
        let options = if has_log { "mode=ro" } else { "immutable=1" };
        Ok(Self { file, connection: connect(path, options, OpenFlags::SQLITE_OPEN_READ_ONLY)?, has_log })
    }

    /// An empty database with no name, which vanishes however this process ends: a copy of an export holds the
    /// profiled program's environment. SQLite opens only named files, so it has a name until then.
    pub fn unnamed() -> Result<Self, Problem> {
        let named = NamedTempFile::new()?;
        let connection = connect(named.path(), "nolock=1", OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        Ok(Self { file: named.into_file(), connection, has_log: false })
    }

    /// An unnamed database with the bytes that `fill` writes.
    pub fn copy(fill: impl FnOnce(&mut File) -> Result<(), Problem>) -> Result<Self, Problem> {
        /// Where the header says whether to look for a write-ahead log, which a copy never has.
        const JOURNAL_KIND_AT: u64 = 18;
        let mut copy = Self::unnamed()?;
        fill(&mut copy.file)?;
        copy.file.write_all_at(&[1, 1], JOURNAL_KIND_AT)?;
        Ok(copy)
    }
}

fn connect(path: &Path, options: &str, access: OpenFlags) -> Result<Connection, Problem> {
    let uri = format!("{}?{options}", uri(path)?);
    Ok(Connection::open_with_flags(uri, access | OpenFlags::SQLITE_OPEN_URI).map_err(Error::Unreadable)?)
}

fn uri(path: &Path) -> io::Result<String> {
    let mut uri = String::from("file:");
    for byte in path.canonicalize()?.as_os_str().as_encoded_bytes() {
        write!(uri, "%{byte:02X}").expect("a string takes any text");
    }
    Ok(uri)
}
