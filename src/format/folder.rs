//! Which files of a folder to try.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Problem, ReadError};

/// JAX puts its trace in `plugins/profile/DATE/`, and a job may put that in a folder for each host.
const MOST_DEPTH: usize = 5;

/// Every file in a folder and below it, by name, but for hidden ones and second forms of an Nsight report.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let walk = WalkDir::new(folder).min_depth(1).max_depth(MOST_DEPTH).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.map_err(|error| Problem::Io(error.into()).in_file(folder))?.into_path();
        if path.is_file() && !is_superseded(&path) {
            files.push(path);
        }
    }
    Ok(files)
}

/// An export is read in its report's place, unless it is older: then it is of an earlier run.
fn is_superseded(path: &Path) -> bool {
    let written = |extension| path.with_extension(extension).metadata().and_then(|file| file.modified()).ok();
    let is_export_stale = || written("nsys-rep").zip(written("sqlite")).map(|(report, export)| export < report);
    match path.extension().and_then(OsStr::to_str) {
        Some("nsys-rep") => is_export_stale() == Some(false),
        Some("sqlite") => is_export_stale() == Some(true),
        _ => false,
    }
}

/// Whether two files are named like one capture in two formats: `a.json` and `a.json.gz`, or JAX's second copy.
pub fn named_alike(first: &Path, second: &Path) -> bool {
    let stem = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let endings = [".gz", ".zst", ".json", ".cuwhy", ".sqlite", ".nsys-rep", ".nvvp", ".nvprof"];
        endings.into_iter().fold(&*name, |name, ending| name.strip_suffix(ending).unwrap_or(name)).to_owned()
    };
    let stems = [stem(first), stem(second)];
    first.parent() == second.parent() && (stems[0] == stems[1] || stems.iter().any(|stem| stem == "perfetto_trace"))
}

/// Whether two files lie together and are named the same up to the first dot.
pub fn start_alike(first: &Path, second: &Path) -> bool {
    first.parent() == second.parent() && first.file_prefix() == second.file_prefix()
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn an_export_stands_for_its_report_only_while_it_is_current() {
        let folder = tempfile::tempdir().unwrap();
        for (name, second) in [("new.nsys-rep", 1), ("new.sqlite", 2), ("old.sqlite", 1), ("old.nsys-rep", 2)] {
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            File::create(folder.path().join(name)).unwrap().set_modified(written).unwrap();
        }
        assert_eq!(files(folder.path()).unwrap(), ["new.sqlite", "old.nsys-rep"].map(|name| folder.path().join(name)));
    }
}
