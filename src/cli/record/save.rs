//! Which file each recorded process goes to. None is replaced unless the user said so.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempPath;

use crate::format::{self, Export, ReadError};
use crate::record::{Capture, FileName, Origin, Outline};
use crate::report::export;
use crate::trace::Trace;

const EXTENSION: &str = "cuwhy";

#[derive(Default)]
pub struct Saved {
    pub files: Vec<PathBuf>,
    /// The same traces in files that read back whole, which a CSV, a picture or a pipe does not.
    pub readable: Vec<PathBuf>,
    temporary: Vec<TempPath>,
}

impl Saved {
    fn add(&mut self, file: PathBuf, trace: &Trace) {
        let mut readable = file.clone();
        // The recording is safe by now, so a failure here costs only the summary.
        if (format_of(&file) != Export::Native || !file.is_file())
            && let Ok(copy) = tempfile::NamedTempFile::with_suffix(format!(".{EXTENSION}"))
            && format::native::write(trace, &mut copy.as_file()).is_ok()
        {
            readable = copy.path().to_owned();
            self.temporary.push(copy.into_temp_path());
        }
        self.readable.push(readable);
        self.files.push(file);
    }
}

pub struct Destination {
    title: String,
    name: Option<FileName>,
    replace: bool,
}

impl Destination {
    /// Refuses now what it can foresee, rather than after a long run.
    pub fn new(title: String, name: Option<FileName>, replace: bool) -> anyhow::Result<Self> {
        let (start, is_whole) = name.as_ref().map(FileName::fixed_start).unwrap_or_default();
        if is_whole {
            let path = with_extension(start.clone().into());
            ensure!(!start.ends_with('/') && !Path::new(&start).is_dir(), "{start:?} is a folder; name a file in it");
            ensure!(replace || !path.exists(), "{path:?} exists; name another file, or replace it with --force");
        }
        let folder = Path::new(start.rfind('/').map_or(".", |end| &start[..=end]));
        let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probe.with_context(|| format!("can't save in {folder:?}; choose another place with -o"))?;
        Ok(Self { title, name, replace })
    }

    /// Processes whose names come out the same share a file. Only one file's spans are in memory at a time.
    /// `None` if nothing was recorded.
    pub fn save(&self, mut captures: Vec<Capture>) -> anyhow::Result<Option<Saved>> {
        // A launcher that only counted the GPUs deserves no file beside its workers'.
        let any_operations = captures.iter().any(|capture| capture.outline().has_operations());
        let is_wanted = if any_operations { Outline::has_operations } else { Outline::has_calls };
        captures.retain(|capture| is_wanted(capture.outline()));
        let mut groups: BTreeMap<PathBuf, Vec<Capture>> = BTreeMap::new();
        for capture in captures {
            groups.entry(self.path_for(&capture.outline().origin)).or_default().push(capture);
        }
        let mut saved = Saved::default();
        for (path, group) in groups {
            let mut trace = merged(group.into_iter().map(Capture::into_trace).collect::<Result<_, _>>()?)?;
            trace.meta.title.clone_from(&self.title);
            saved.add(self.write(&path, &trace)?, &trace);
        }
        Ok(Some(saved).filter(|saved| !saved.files.is_empty()))
    }

    fn path_for(&self, origin: &Origin) -> PathBuf {
        match (&self.name, origin.rank()) {
            (Some(name), _) => with_extension(name.path_for(origin)),
            (None, Some(rank)) => format!("{}.rank{rank}.{EXTENSION}", self.title).into(),
            (None, None) => format!("{}.{EXTENSION}", self.title).into(),
        }
    }

    fn write(&self, wanted: &Path, trace: &Trace) -> anyhow::Result<PathBuf> {
        let claimed = fs::create_dir_all(wanted.parent().unwrap_or(wanted))
            .and_then(|()| if self.replace { Ok(wanted.to_owned()) } else { claim(wanted) });
        let path = claimed.with_context(|| format!("can't save {wanted:?}"))?;
        let written = export::save(format_of(&path), trace, &path);
        if written.is_err() && !self.replace {
            let _ = fs::remove_file(&path);
        }
        Ok(written.map(|()| path)?)
    }
}

fn format_of(path: &Path) -> Export {
    Export::of_path(path).unwrap_or(Export::Native)
}

fn with_extension(path: PathBuf) -> PathBuf {
    if Export::of_path(&path).is_ok() { path } else { path.with_added_extension(EXTENSION) }
}

/// Makes an empty file of the first free name among `train.cuwhy`, `train-2.cuwhy` and so on. Making it is the test,
/// since other ranks may be saving at the same moment.
fn claim(wanted: &Path) -> std::io::Result<PathBuf> {
    let mut path = wanted.to_owned();
    for number in 2.. {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let ending = format_of(wanted).ending();
                let stem = ending.split('.').fold(wanted.to_owned(), |stem, _| stem.with_extension(""));
                let mut name = stem.into_os_string();
                name.push(format!("-{number}.{ending}"));
                path = name.into();
            }
            made => return made.map(|_| path),
        }
    }
    unreachable!("a folder holds only so many files")
}

/// Traces of different processes on one clock.
pub fn merged(mut traces: Vec<Trace>) -> Result<Trace, ReadError> {
    if traces.len() <= 1 {
        return Ok(traces.pop().unwrap_or_default());
    }
    let named = |trace: Trace| {
        let pids: Vec<_> = trace.meta.processes.iter().filter_map(|process| Some(process.pid?.to_string())).collect();
        (format!("process {}", pids.join(", ")).into(), trace)
    };
    format::merge(traces.into_iter().map(named).collect())
}
