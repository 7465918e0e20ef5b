//! Why a file can't be read or written, and what was lost from one that could.

use std::io;
use std::path::{Path, PathBuf};

use super::{Foreign, limits};
use crate::trace::{Bytes, Cancelled, printable};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Cancelled(#[from] Cancelled),
    #[error("{}: {problem}", shown(file))]
    File { file: PathBuf, problem: Problem },
}

/// What is wrong with one file. A message gives the cause, then the remedy; `ReadError` adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Cancelled(#[from] Cancelled),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Sqlite(#[from] super::sqlite::Error),
    #[error("{0}")]
    Foreign(#[from] Foreign),
    #[error("it is empty; check that the profiler ran to its end")]
    Empty,
    #[error("it is not a trace; {READABLE}")]
    NotATrace,
    #[error("it is XML, such as a Visual Profiler session, which holds no trace; open the file that `nvprof -o` wrote")]
    Xml,
    #[error("it is an archive, or packed with something other than gzip or zstd; unpack it first")]
    Archive,
    #[error("it is UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`")]
    Utf16,
    #[error("it is JSON with no trace events; {READABLE}")]
    NoEvents,
    #[error("this folder holds no trace; {READABLE}")]
    EmptyFolder,
    #[error("it is damaged or cut off before its first whole event; copy or record it again")]
    NothingWhole,
    #[error("it is damaged ({0}); copy or export it again")]
    Corrupt(&'static str),
    #[error("it is damaged (its \"{0}\" section can't be read); copy or export it again")]
    CorruptSection(String),
    #[error("it is version {found} of the .cuwhy format, and this cuwhy reads up to version {known}; update cuwhy")]
    NewerVersion { found: u32, known: u32 },
    #[error("its JSON nests more than {} deep, which no trace does", limits::NESTING)]
    TooDeep,
    #[error("it has a string or an event longer than {}, which no trace does", Bytes(limits::EVENT_BYTES as u64))]
    TooLong,
    #[error("it unpacks to more than {0}; if it really is a trace, unpack it first or record less")]
    TooLarge(Bytes),
    #[error(
        "it needs more than {} rows: one for each thread and stream, and one for each span that is open at the same \
         time as the others there; record fewer of those",
        limits::ROWS
    )]
    TooManyRows,
    #[error("it is simulated, and other files named with it are not; open them apart")]
    MixedSources,
}

const READABLE: &str =
    "cuwhy reads .cuwhy files, Chrome JSON (PyTorch, JAX and others), Nsight Systems and nvprof captures";

impl Problem {
    pub fn in_file(self, file: &Path) -> ReadError {
        match self {
            Self::Cancelled(cancelled) => ReadError::Cancelled(cancelled),
            problem => ReadError::File { file: file.to_owned(), problem },
        }
    }
}

/// The cause is the error's source, so that a closed pipe can be told from a full disk.
#[derive(Debug, thiserror::Error)]
#[error("can't write {}", if file == Path::new("-") { "standard output".to_owned() } else { shown(file) })]
pub struct WriteError {
    pub file: PathBuf,
    pub source: io::Error,
}

pub(super) fn shown(file: &Path) -> String {
    if file == Path::new("-") { "standard input".to_owned() } else { printable(&file.to_string_lossy()).into_owned() }
}

/// What a reader had to leave out. It becomes one warning, however much there was.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Damage {
    /// Events or rows that could not be understood.
    pub damaged: u64,
    /// Spans with no time, a negative length, or a time past `limits::TIME`.
    pub untimed: u64,
    /// Begins without an end, and ends without a begin.
    pub unpaired: u64,
    pub cut_off: bool,
}

impl Damage {
    pub fn warning(self) -> Option<String> {
        let count = |count: u64, what: &str, rest: &str| {
            (count > 0).then(|| format!("{count} {what}{}{rest}", if count == 1 { "" } else { "s" }))
        };
        let skipped = [
            count(self.damaged, "damaged event", ""),
            count(self.untimed, "span", " with no valid time"),
            count(self.unpaired, "span", " with no begin or no end"),
        ];
        let skipped = skipped.into_iter().flatten().collect::<Vec<_>>().join(", ");
        match (self.cut_off, skipped.is_empty()) {
            (false, true) => None,
            (false, false) => Some(format!("skipped {skipped}")),
            (true, true) => Some("the file is cut off; what came before is kept".to_owned()),
            (true, false) => Some(format!("the file is cut off; what came before is kept, except {skipped}")),
        }
    }
}
