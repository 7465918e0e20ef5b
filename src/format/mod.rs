//! Trace files: one file or folder per format, reading and writing together.
//!
//! A reader is chosen by a file's first bytes, never by its name.

pub mod chrome;
mod content;
pub mod csv;
pub(crate) mod cupti;
mod error;
mod export;
mod folder;
mod foreign;
mod form;
pub mod limits;
mod merge;
pub mod native;
mod origins;
pub mod parquet;
pub(crate) mod pipe;
pub mod sqlite;
mod stopped;
pub(crate) mod unrecorded;
mod upgrade;
mod whole_file;

use std::collections::{HashMap, HashSet};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use content::{Content, Format};
pub use error::{Damage, Problem, ReadError, WriteError};
pub use export::{Draw, Export, UnknownEnding};
pub(crate) use folder::files as files_in;
pub use foreign::Foreign;
pub use merge::merge;
pub use origins::{Origin, Origins};
use rayon::prelude::*;
pub(crate) use whole_file::write_whole;

use crate::trace::{Nanos, Observer, Selection, Trace};

#[derive(Debug, Clone, Copy, Default)]
pub struct ReadOptions {
    /// Leave out spans' free-form arguments, for a caller that won't show them.
    pub skip_arguments: bool,
}

/// What a caller will keep of a trace.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub selection: &'a Selection,
    /// Whether a span of this duration, at any time, makes the caller need every other span.
    pub needs_whole: fn(Nanos) -> bool,
}

/// Reads files and folders as one trace. `-` is standard input.
pub fn read(paths: &[PathBuf], options: ReadOptions, observer: &Observer) -> Result<Trace, ReadError> {
    read_for(None, paths, options, observer)
}

/// The same for a caller that applies a selection next. Spans that it won't keep may be left out, to spare memory.
pub(crate) fn read_for(
    wanted: Option<Wanted>,
    paths: &[PathBuf],
    options: ReadOptions,
    observer: &Observer,
) -> Result<Trace, ReadError> {
    let mut trace = match paths {
        [path] if !path.is_dir() => {
            read_file(path, options, wanted, observer).map_err(|problem| problem.in_file(path))?
        }
        _ => read_several(paths, options, observer)?,
    };
    if trace.meta.title.is_empty() {
        trace.meta.title = match paths {
            [path] => error::shown(path.file_name().map_or(path, Path::new)),
            _ => format!("{} inputs", paths.len()),
        };
    }
    Ok(trace)
}

/// Reads a file that is in memory already.
pub fn read_bytes(bytes: Vec<u8>, options: ReadOptions) -> Result<Trace, Problem> {
    let observer = Observer::default();
    read_content(Content::new(Cursor::new(bytes), None, &observer)?, Path::new(""), options, None, &observer)
}

fn read_file(path: &Path, options: ReadOptions, wanted: Option<Wanted>, observer: &Observer) -> Result<Trace, Problem> {
    read_content(Content::open(path, observer)?, path, options, wanted, observer).map_err(|problem| match problem {
        Problem::NotATrace | Problem::NoEvents => Foreign::named(path).map_or(problem, Problem::Foreign),
        _ => problem,
    })
}

fn read_content(
    content: Content,
    path: &Path,
    options: ReadOptions,
    wanted: Option<Wanted>,
    observer: &Observer,
) -> Result<Trace, Problem> {
    match content.format()? {
        Format::Native => native::read(content, options, wanted),
        Format::Json => chrome::read(content, options),
        Format::Sqlite if content.is_plain_file() => sqlite::read(path, options, observer),
        Format::Sqlite => sqlite::read_copy(content, options, observer),
        Format::NsightReport => sqlite::read_report(content, path, options, observer),
    }
}

/// A file that was named must be a trace. One that was found in a folder need not be.
fn read_several(paths: &[PathBuf], options: ReadOptions, observer: &Observer) -> Result<Trace, ReadError> {
    let mut files = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => files.extend(folder::files(path)?.into_iter().map(|file| (file, false))),
            false => files.push((path.clone(), true)),
        }
    }
    let mut seen = HashSet::new();
    files.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));

    let (done, silent) = (AtomicU64::new(0), observer.silent());
    let read_one = |(path, _): &(PathBuf, bool)| {
        observer.check()?;
        let outcome = read_file(path, options, None, &silent);
        observer.progress("reading files", done.fetch_add(1, Ordering::Relaxed) + 1, Some(files.len() as u64));
        outcome
    };
    let outcomes: Vec<_> = files.par_iter().with_max_len(1).map(read_one).collect();
    observer.check()?;

    let (mut parts, mut failures) = (Vec::new(), Vec::new());
    let mut by_totals: HashMap<_, Vec<PathBuf>> = HashMap::new();
    for ((path, was_named), outcome) in files.into_iter().zip(outcomes) {
        match outcome {
            Ok(trace) => {
                let alike = by_totals.entry((trace.span_count(), trace.wall())).or_default();
                if was_named || !alike.iter().any(|other| folder::named_alike(other, &path)) {
                    alike.push(path.clone());
                    parts.push((path, trace));
                }
            }
            Err(problem) if was_named => return Err(problem.in_file(&path)),
            Err(Problem::NotATrace | Problem::NoEvents | Problem::Xml | Problem::Utf16) => {}
            Err(Problem::Empty | Problem::Archive) if !path.to_string_lossy().contains(".json") => {}
            Err(problem) => failures.push(problem.in_file(&path)),
        }
    }
    // JAX and rocprof write one capture in several formats.
    failures.retain(|failure| match failure {
        ReadError::File { file, problem: Problem::Foreign(_) } => {
            !parts.iter().any(|(read, _)| folder::start_alike(read, file))
        }
        _ => true,
    });
    let mut trace = match parts.len() {
        0 => {
            let folder = paths.first().map_or(Path::new("."), PathBuf::as_path);
            return Err(failures.into_iter().next().unwrap_or_else(|| Problem::EmptyFolder.in_file(folder)));
        }
        1 => parts.remove(0).1,
        _ => merge(parts)?,
    };
    trace.meta.warnings.extend(failures.iter().map(|failure| format!("skipped {failure}")));
    Ok(trace)
}
