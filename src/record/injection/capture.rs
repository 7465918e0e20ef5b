//! This process's capture file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::wire::{self, Record, Wire};
use super::{lock, system};

/// A program's thread that finds this much waiting writes it out itself.
const MOST_PENDING: usize = 1 << 20;
/// Bytes of text that a batch remembers. Past it, texts are sent again under new ids.
const MOST_REMEMBERED: usize = 16 << 20;
/// Room kept under the process's own limit on file size, for the last buffers and the closing records.
const CLOSING_ROOM: u64 = 2 << 20;

/// For a name, a stack or anything else that a record defines. Never 0, which stands for none.
pub fn new_id() -> u32 {
    static NEXT_ID: AtomicU32 = AtomicU32::new(1);
    NEXT_ID.fetch_add(1, Relaxed)
}

/// Records on their way to the file, and the texts that they have defined so far.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ids: HashMap<Box<[u8]>, u32>,
    remembered: usize,
}

impl Batch {
    pub fn push(&mut self, record: Record) {
        record.put(&mut self.bytes);
    }

    /// The texts that were defined stay so.
    pub fn take_records(&mut self) -> Self {
        Self { bytes: std::mem::take(&mut self.bytes), ..Self::default() }
    }

    pub fn name(&mut self, text: &[u8]) -> u32 {
        self.intern(text, |batch, id| batch.push(Record::Name { id, text }))
    }

    /// The id of `key`. If it is new, `define` pushes the record that says what it stands for.
    pub fn intern(&mut self, key: &[u8], define: impl FnOnce(&mut Self, u32)) -> u32 {
        if let Some(&id) = self.ids.get(key) {
            return id;
        }
        self.remembered += key.len() + size_of::<(Box<[u8]>, u32)>();
        if self.remembered > MOST_REMEMBERED {
            (self.ids, self.remembered) = Default::default();
        }
        let id = new_id();
        self.ids.insert(key.into(), id);
        define(self, id);
        id
    }
}

pub struct Capture {
    path: PathBuf,
    /// What the program's own threads have noted.
    pending: Mutex<Batch>,
    /// Held while writing, and holds the bytes being written, so that the program never waits for the disk.
    writing: Mutex<Vec<u8>>,
    size: AtomicU64,
    size_limit: u64,
    largest_file: u64,
    broken: AtomicBool,
}

impl Capture {
    pub fn create(folder: &Path, size_limit: u64) -> io::Result<Self> {
        // A process keeps its pid across exec, and pids are used again.
        let path = folder.join(format!("{}-{}.{}", std::process::id(), wire::now(), wire::CAPTURE_EXTENSION));
        File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let largest_file = system::largest_file();
        Ok(Self {
            path,
            pending: Mutex::new(Batch { bytes: wire::MAGIC.into(), ..Batch::default() }),
            writing: Mutex::default(),
            size: AtomicU64::new(0),
            size_limit: size_limit.min(largest_file - CLOSING_ROOM.min(largest_file / 2)),
            largest_file,
            broken: AtomicBool::new(false),
        })
    }

    pub fn note(&self, fill: impl FnOnce(&mut Batch)) {
        let mut pending = lock(&self.pending);
        fill(&mut pending);
        if pending.bytes.len() > MOST_PENDING {
            drop(pending);
            self.write(&mut Batch::default());
        }
    }

    /// Writes what is pending, then the records of `batch`.
    pub fn write(&self, batch: &mut Batch) {
        let mut bytes = lock(&self.writing);
        std::mem::swap(&mut *bytes, &mut lock(&self.pending).bytes);
        bytes.append(&mut batch.bytes);
        if !bytes.is_empty() && !self.is_broken() && self.append(&bytes).is_err() {
            self.broken.store(true, Relaxed);
        }
        bytes.clear();
    }

    pub fn write_one(&self, record: Record) {
        let mut batch = Batch::default();
        batch.push(record);
        self.write(&mut batch);
    }

    /// Opens the file anew each time: a program may close every descriptor and give the number to a file of its own.
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        if self.size.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64 > self.largest_file {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        File::options().append(true).open(&self.path)?.write_all(bytes)
    }

    pub fn is_full(&self) -> bool {
        self.size.load(Relaxed) >= self.size_limit
    }

    /// A write failed: the disk is full, or cuwhy has gone and taken the folder with it.
    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }
}
