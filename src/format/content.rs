//! A file's bytes, unpacked as they are read, and the format that they begin like.

use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use flate2::bufread::MultiGzDecoder;

use super::{Foreign, Problem, limits, native, pipe};
use crate::trace::Observer;

const HEAD_BYTES: u64 = 4096;
const BUFFER_BYTES: usize = 128 << 10;
/// Downloads and artifact stores pack files that are packed already.
const MOST_PACKINGS: usize = 2;
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Native,
    Json,
    Sqlite,
    NsightReport,
}

type Reader = Box<dyn Read + Send>;

pub struct Content {
    reader: Reader,
    head: Vec<u8>,
    packed: bool,
    /// `None` for a pipe.
    file_bytes: Option<u64>,
    taken_from_file: Arc<AtomicU64>,
    given: u64,
    broken: Arc<AtomicBool>,
    observer: Observer,
}

impl Content {
    /// The first few thousand bytes, unpacked.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// `-` is standard input.
    pub fn open(path: &Path, observer: &Observer) -> Result<Self, Problem> {
        let (reader, bytes) = pipe::open(path)?;
        Self::new(reader, bytes, observer)
    }

    pub fn new(file: impl Read + Send + 'static, bytes: Option<u64>, observer: &Observer) -> Result<Self, Problem> {
        let (taken_from_file, broken) = (Arc::default(), Arc::default());
        let (mut head, mut reader) = peek(Box::new(Counted(file, Arc::clone(&taken_from_file))))?;
        let mut packed = false;
        for _ in 0..MOST_PACKINGS {
            let buffered = |reader| BufReader::with_capacity(BUFFER_BYTES, reader);
            let decoder: Reader = match head[..] {
                [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(buffered(reader))),
                // The second is a skippable frame, which pzstd puts first.
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                    Box::new(zstd::Decoder::with_buffer(buffered(reader))?)
                }
                _ => break,
            };
            (head, reader) = peek(Box::new(UntilBroken(decoder, Arc::clone(&broken))))?;
            packed = true;
        }
        let observer = observer.clone();
        Ok(Self { reader, head, packed, file_bytes: bytes, taken_from_file, given: 0, broken, observer })
    }

    pub fn format(&self) -> Result<Format, Problem> {
        let head = &self.head[..];
        let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        match text.trim_ascii_start() {
            _ if head.starts_with(native::MAGIC) => Ok(Format::Native),
            _ if head.starts_with(b"SQLite format 3\0") => Ok(Format::Sqlite),
            _ if head.starts_with(b"NVIDIA Tegra Profiler Report") => Ok(Format::NsightReport),
            _ if let Some(foreign) = Foreign::of(text) => Err(foreign.into()),
            [] | [b'{' | b'[', ..] => Ok(Format::Json),
            [b'<', b'?', ..] => Err(Problem::Xml),
            [b'P', b'K', 3, 4, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', ..] => {
                Err(Problem::Archive)
            }
            _ if head.get(257..262) == Some(b"ustar") => Err(Problem::Archive),
            [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => Err(Problem::Utf16),
            _ => Err(Problem::NotATrace),
        }
    }

    /// Whether these bytes lie in the file as they are, so that a library can open it by its path.
    pub fn is_plain_file(&self) -> bool {
        !self.packed && self.file_bytes.is_some()
    }

    /// Whether a compressed stream was cut off or failed its checksum.
    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    /// Returns how much of `buffer` was filled: all of it, except at the end.
    pub fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, Problem> {
        let mut filled = 0;
        while filled < buffer.len() {
            self.observer.check()?;
            match self.reader.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.given += filled as u64;
        let taken = self.taken_from_file.load(Relaxed);
        self.observer.progress("reading", taken, self.file_bytes);
        let limit = limits::unpacked(taken);
        if self.packed && self.given > limit.0 { Err(Problem::TooLarge(limit)) } else { Ok(filled) }
    }

    pub fn copy_to(&mut self, out: &mut impl Write) -> Result<(), Problem> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            match self.fill(&mut buffer)? {
                0 if self.is_broken() => return Err(Problem::Corrupt("its compressed stream is cut off or corrupt")),
                0 => return Ok(()),
                count => out.write_all(&buffer[..count])?,
            }
        }
    }
}

/// The first bytes, and a reader that still starts with them.
fn peek(mut reader: Reader) -> io::Result<(Vec<u8>, Reader)> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Relaxed))
    }
}

/// Turns a decoder's complaint into a noted end, so that what came before is kept. The system's errors stay errors.
struct UntilBroken(Reader, Arc<AtomicBool>);

impl Read for UntilBroken {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.raw_os_error().is_none() => {
                self.0 = Box::new(io::empty());
                self.1.store(true, Relaxed);
                Ok(0)
            }
            other => other,
        }
    }
}
