//! A folder of captures, followed as they grow.
//!
//! Spans are decoded only when they are asked for, a capture at a time. Holding them all would take gigabytes from a
//! job of many ranks while it runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::gpu_watch::Sighting;
use super::reader::Reader;
use super::sites::Names;
use super::wire::{self, CAPTURE_EXTENSION};
use super::{Decoder, Outline, RecordError};
use crate::trace::Trace;

const CHUNK_BYTES: u64 = 1 << 20;

pub struct Captures {
    folder: PathBuf,
    files: BTreeMap<PathBuf, Capture>,
}

impl Captures {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), files: BTreeMap::new() }
    }

    /// Outlines what has been written since the last call.
    pub fn read(&mut self) -> Result<(), RecordError> {
        self.read_folder().map_err(|cause| RecordError::Folder { folder: self.folder.clone(), cause })
    }

    /// As `read`, for processes that may still be running.
    pub fn follow(&mut self) -> Result<(), RecordError> {
        self.read()?;
        for capture in self.files.values_mut().filter(|capture| !capture.outline.finished && capture.is_alive()) {
            capture.last_alive = Some(wire::now());
        }
        Ok(())
    }

    fn read_folder(&mut self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == CAPTURE_EXTENSION) {
                self.files.entry(path.clone()).or_insert_with(|| Capture { path, ..Capture::default() });
            }
        }
        self.files.par_iter_mut().try_for_each(|(_, capture)| capture.read_on())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Capture> {
        self.files.values()
    }

    /// The traces so far of the processes that have made calls. From here on their spans are held, for the next time.
    pub fn snapshots(&mut self) -> Result<Vec<Trace>, RecordError> {
        let busy = self.files.par_iter_mut().filter(|(_, capture)| capture.outline.has_calls());
        busy.map(|(_, capture)| Ok(capture.decode_on()?.snapshot())).collect()
    }

    /// Frees the spans that `snapshots` held.
    pub fn forget_spans(&mut self) {
        self.files.values_mut().for_each(|capture| capture.decoded = None);
    }

    pub fn add_sightings(&mut self, sightings: &[Sighting]) {
        for capture in self.files.values_mut() {
            let is_used = |sighting: &&Sighting| capture.outline.gpus().any(|gpu| *gpu == sighting.gpu);
            capture.sightings.extend(sightings.iter().filter(is_used).cloned());
        }
    }

    pub fn into_vec(self) -> Vec<Capture> {
        self.files.into_values().collect()
    }
}

/// One process's file, as far as it has been read.
#[derive(Default)]
pub struct Capture {
    path: PathBuf,
    length: u64,
    reader: Reader,
    outline: Outline,
    names: Names,
    /// A capture falls silent when the disk is full, and its gap must still reach as far as the process lives.
    last_alive: Option<u64>,
    sightings: Vec<Sighting>,
    /// A decoder, and how much of the file it has had.
    decoded: Option<(Decoder, u64)>,
}

impl Capture {
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Whether the process is still running, with more to record. Only for a capture that is being written.
    pub fn is_recording(&self) -> bool {
        !self.outline.finished && self.outline.failure().is_none() && !self.reader.is_damaged() && self.is_alive()
    }

    fn is_alive(&self) -> bool {
        Path::new(&format!("/proc/{}/exe", self.outline.origin.pid)).exists()
    }

    fn read_on(&mut self) -> io::Result<()> {
        // Only as far as it goes now, or a busy program could keep this from ever returning.
        let new = self.length..fs::metadata(&self.path)?.len();
        read_chunks(&self.path, new, |chunk| {
            self.length += chunk.len() as u64;
            self.reader.feed(chunk, |record| {
                self.names.add(&record);
                self.outline.add(&record);
            });
        })
    }

    fn decode_on(&mut self) -> Result<&mut Decoder, RecordError> {
        let (decoder, position) = self.decoded.get_or_insert_default();
        decoder.sites.names = self.names.clone();
        let read = read_chunks(&self.path, *position..self.length, |chunk| {
            *position += chunk.len() as u64;
            decoder.feed(chunk);
        });
        read.map_err(|cause| RecordError::Folder { folder: self.path.with_file_name(""), cause })?;
        self.last_alive.inspect(|&time| decoder.was_alive_at(time));
        Ok(decoder)
    }

    pub fn into_trace(mut self) -> Result<Trace, RecordError> {
        let mut decoder = std::mem::take(self.decode_on()?);
        decoder.add_sightings(&self.sightings);
        Ok(decoder.finish())
    }
}

fn read_chunks(path: &Path, bytes: Range<u64>, mut feed: impl FnMut(&[u8])) -> io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes.start))?;
    let (mut rest, mut chunk) = (file.take(bytes.end.saturating_sub(bytes.start)), Vec::new());
    while (&mut rest).take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        feed(&chunk);
        chunk.clear();
    }
    Ok(())
}
