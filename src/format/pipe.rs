//! Lets the start of an input be looked at before it is read, even if it is a pipe.
//!
//! A pipe gives each byte once, to the whole process. So what a look took from it is kept here, for later looks and
//! for whoever opens it.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Cursor, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

#[derive(Default)]
struct Pipe {
    taken: Vec<u8>,
    /// Stays open, or the writer would find its reader gone.
    rest: Option<File>,
    has_ended: bool,
}

/// A device and an inode.
type Key = (u64, u64);

/// Each has a lock of its own, since a read can wait for long.
static PIPES: Mutex<BTreeMap<Key, Arc<Mutex<Pipe>>>> = Mutex::new(BTreeMap::new());

const UNPOISONED: &str = "no holder of the lock panics";

/// The first `most` bytes of a file or a pipe, or all of a shorter one. `-` is standard input.
pub fn start_of(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let Some(key) = key_of(path)? else {
        let mut start = Vec::new();
        return File::open(path)?.take(most).read_to_end(&mut start).map(|_| start);
    };
    let pipe = Arc::clone(PIPES.lock().expect(UNPOISONED).entry(key).or_default());
    let Pipe { taken, rest, has_ended } = &mut *pipe.lock().expect(UNPOISONED);
    let wanted = most.saturating_sub(taken.len() as u64);
    if wanted > 0 && !*has_ended {
        let file = rest.take().map_or_else(|| open_file(path), Ok)?;
        *has_ended = (rest.insert(file).take(wanted).read_to_end(taken)? as u64) < wanted;
    }
    Ok(taken[..taken.len().min(most as usize)].to_vec())
}

/// All of an input, whatever has been looked at, and its length unless it is a pipe.
pub(super) fn open(path: &Path) -> io::Result<(Box<dyn Read + Send>, Option<u64>)> {
    let Some(key) = key_of(path)? else {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        return Ok((Box::new(file), Some(length)));
    };
    let pipe = PIPES.lock().expect(UNPOISONED).remove(&key).unwrap_or_default();
    let Pipe { taken, rest, has_ended } = std::mem::take(&mut *pipe.lock().expect(UNPOISONED));
    let rest = rest.map_or_else(|| open_file(path), Ok)?.take(if has_ended { 0 } else { u64::MAX });
    Ok((Box::new(Cursor::new(taken).chain(rest)), None))
}

/// Whether an input can be read only once.
pub fn is_pipe(path: &Path) -> bool {
    key_of(path).is_ok_and(|key| key.is_some())
}

/// `None` for what can be opened again from its start.
fn key_of(path: &Path) -> io::Result<Option<Key>> {
    let key = |about: Metadata| (about.dev(), about.ino());
    if path == Path::new("-") {
        return Ok(Some(key(open_file(path)?.metadata()?)));
    }
    Ok(Some(path.metadata()?).filter(|about| !about.is_file() && !about.is_dir()).map(key))
}

fn open_file(path: &Path) -> io::Result<File> {
    if path == Path::new("-") { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) }
}
