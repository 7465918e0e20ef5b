//! A file that a trace names. The name may be anyone's, and the file may have changed since.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use crate::trace::{Bytes, Nanos};

const LARGEST: Bytes = Bytes::mib(4);
/// More characters than a screen has room for.
const WIDEST: usize = 400;

/// Each follows the file's name in a sentence.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("isn't on this machine")]
    Missing,
    #[error("isn't in the current folder")]
    MissingHere,
    #[error("isn't a regular file")]
    NotRegular,
    #[error("is larger than {LARGEST}")]
    Huge,
    #[error("can't be read: {0}")]
    Unreadable(#[from] io::Error),
}

#[derive(Debug)]
pub(super) struct SourceFile {
    /// Not yet safe to show.
    pub lines: Vec<String>,
    /// It was modified after the recording began.
    pub is_newer: bool,
}

/// Opening a pipe or a device could block, or do something, so a path is looked at first.
pub(super) fn regular_file(path: &Path) -> Result<Metadata, Unusable> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(metadata),
        Ok(_) => Err(Unusable::NotRegular),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        Err(_) => Err(if path.is_absolute() { Unusable::Missing } else { Unusable::MissingHere }),
    }
}

impl SourceFile {
    /// `epoch` is the Unix time of the recording, if that is known.
    pub fn read(path: &Path, epoch: Option<Nanos>) -> Result<Self, Unusable> {
        let metadata = regular_file(path)?;
        if metadata.len() > LARGEST.0 {
            return Err(Unusable::Huge);
        }
        // The kernel's own files claim to be empty, and some of them never end.
        let mut bytes = Vec::new();
        File::open(path)?.take(metadata.len()).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let shown = |line: &str| line.chars().take(WIDEST).collect::<String>().replace('\t', "    ");
        let began = epoch.map(|epoch| UNIX_EPOCH + Duration::from_nanos(epoch.0.max(0) as u64));
        Ok(Self {
            lines: text.trim_start_matches('\u{feff}').lines().map(shown).collect(),
            is_newer: began.zip(metadata.modified().ok()).is_some_and(|(began, modified)| modified > began),
        })
    }
}
