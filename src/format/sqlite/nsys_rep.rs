//! A .nsys-rep is NVIDIA's own format, so `nsys` turns it into a database first.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::database::Database;
use super::source::Source;
use super::{Error, python};
use crate::format::content::Content;
use crate::format::{Problem, ReadOptions};
use crate::trace::{Observer, Trace, printable};

/// Reads a .nsys-rep, by way of `nsys export`.
pub fn read_report(
    mut content: Content,
    path: &Path,
    options: ReadOptions,
    observer: &Observer,
) -> Result<Trace, Problem> {
    let folder = PrivateFolder::new()?;
    // nsys goes by the extension, and would take a name that starts with a dash for a flag.
    let [report, export] = ["report.nsys-rep", "report.sqlite"].map(|name| folder.folder.path().join(name));
    match content.is_plain_file() {
        true => std::os::unix::fs::symlink(path.canonicalize()?, &report)?,
        false => content.copy_to(&mut File::create_new(&report)?)?,
    }
    run_export([path, &report, &export], &[], observer)?;
    // Python's stacks come only with an option that makes other tables larger, and that older versions refuse.
    if python::was_sampled(&Database::open(Source::at(&export)?, options, observer)?)? {
        let fuller = export.with_file_name("fuller.sqlite");
        match run_export([path, &report, &fuller], &["--include-json", "true"], observer) {
            Ok(()) => std::fs::rename(fuller, &export)?,
            Err(_) => observer.check()?,
        }
    }
    super::read(&export, options, observer)
}

/// `path` is the report as the user named it.
fn run_export([path, report, export]: [&Path; 3], options: &[&str], observer: &Observer) -> Result<(), Problem> {
    let log = tempfile::tempfile()?;
    let mut nsys = Command::new("nsys");
    nsys.args(["export", "--type", "sqlite"]).args(options).arg("--output").args([export, report]);
    let mut child = match nsys.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(no_nsys(path).into()),
        spawned => spawned?,
    };
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if let Err(cancelled) = observer.check() {
            child.kill()?;
            child.wait()?;
            return Err(cancelled.into());
        }
        observer.progress("converting with nsys", export.metadata().map_or(0, |export| export.len()), None);
        std::thread::sleep(Duration::from_millis(10));
    };
    if !status.success() || !export.exists() {
        return Err(Error::ExportFailed { message: last_message(log)?.unwrap_or_else(|| status.to_string()) }.into());
    }
    Ok(())
}

/// An export holds the program's environment, and nsys writes only files with names. So a shell waits, out of reach
/// of Ctrl-C, to remove their folder once its input closes: that happens however this process ends.
struct PrivateFolder {
    folder: TempDir,
    remover: Child,
}

impl PrivateFolder {
    fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0""#]).arg(folder.path());
        let remover = shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        Ok(Self { folder, remover })
    }
}

impl Drop for PrivateFolder {
    fn drop(&mut self) {
        // Waiting closes its input.
        _ = self.remover.wait();
    }
}

fn no_nsys(path: &Path) -> Error {
    let name = path.to_string_lossy();
    Error::NoNsys {
        command: format!("nsys export --type sqlite {}", printable(&shlex::try_quote(&name).unwrap_or_default())),
    }
}

/// The end of what nsys printed, less its progress bar.
fn last_message(mut log: File) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('['));
    let lines: Vec<_> = lines.collect();
    Ok((!lines.is_empty()).then(|| printable(&lines[lines.len().saturating_sub(3)..].join(" ")).into_owned()))
}
