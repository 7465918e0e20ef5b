//! The private folder through which cuwhy and the recorded processes talk, and the environment that leads them there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};
use tempfile::TempDir;

use super::RecordError;
use super::decoder::CUDA_SETTINGS;
use super::outline::RANK_VARIABLES;
use super::wire::{self, Scope, Settings, Wire};
use crate::trace::{Bytes, Nanos};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/injection.so"));
pub(super) const LIBRARY_FILE: &str = "libcuwhy-injection.so";
pub(super) const INJECTION_VARIABLE: &str = "CUDA_INJECTION64_PATH";

/// Whether this process runs under `cuwhy record` or one of NVIDIA's tools, which then has CUPTI.
pub fn is_being_profiled() -> bool {
    std::env::var_os(INJECTION_VARIABLE).is_some_and(|path| !path.is_empty())
}

#[derive(Debug, Clone)]
pub struct Options {
    /// Record only between `cudaProfilerStart` and `cudaProfilerStop`.
    pub on_request: bool,
    pub delay: Nanos,
    pub duration: Option<Nanos>,
    /// For each process's capture.
    pub size_limit: Bytes,
    /// Environment variables that file names need.
    pub variables: Vec<String>,
    pub scope: Scope,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            on_request: false,
            delay: Nanos::ZERO,
            duration: None,
            size_limit: Bytes::mib(512),
            variables: Vec::new(),
            scope: Scope::Everything,
        }
    }
}

/// Dropping it removes the folder, which also stops any process that is still recording.
#[derive(Debug)]
pub struct Session {
    folder: TempDir,
    library: PathBuf,
    _library_in_memory: Option<File>,
}

impl Session {
    /// The delay counts from here.
    pub fn new(options: &Options) -> Result<Self, RecordError> {
        if is_being_profiled() {
            return Err(RecordError::InsideProfiler);
        }
        let parent = std::env::temp_dir();
        Self::create(&parent, options).map_err(|cause| RecordError::Folder { folder: parent, cause })
    }

    fn create(parent: &Path, options: &Options) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("cuwhy-record-").permissions(private).tempdir_in(parent)?;
        let mut encoded = Vec::new();
        settings(options).put(&mut encoded);
        fs::write(folder.path().join(wire::SETTINGS_FILE), encoded)?;

        let library = folder.path().join(LIBRARY_FILE);
        let in_memory = forbids_code(folder.path()).then(library_in_memory).transpose()?;
        match &in_memory {
            Some(file) => {
                std::os::unix::fs::symlink(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), &library)?;
            }
            None => fs::write(&library, LIBRARY)?,
        }
        Ok(Self { folder, library, _library_in_memory: in_memory })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Has the command and its children recorded.
    pub fn inject(&self, command: &mut Command) {
        command.env(wire::FOLDER_VARIABLE, self.folder()).env(INJECTION_VARIABLE, &self.library);
        command.env("NVTX_INJECTION64_PATH", &self.library);
    }

    /// Leaves the captures on disk when this is dropped.
    pub fn keep_folder(&mut self) {
        self.folder.disable_cleanup(true);
    }
}

fn settings(options: &Options) -> Settings {
    let unsigned = |time: Nanos| time.0.max(0) as u64;
    let known_variables = CUDA_SETTINGS.iter().chain(RANK_VARIABLES.as_flattened()).map(|&name| name.to_owned());
    Settings {
        size_limit: options.size_limit.0,
        not_before: wire::now() + unsigned(options.delay),
        on_request: options.on_request,
        duration: options.duration.map_or(0, unsigned),
        scope: options.scope,
        variables: known_variables.chain(options.variables.iter().cloned()).collect(),
    }
}

/// Clusters often mount /tmp `noexec`, and the driver ignores a library that won't load.
fn forbids_code(folder: &Path) -> bool {
    statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

fn library_in_memory() -> io::Result<File> {
    let mut file = File::from(memfd_create(LIBRARY_FILE, MemfdFlags::CLOEXEC)?);
    file.write_all(LIBRARY)?;
    Ok(file)
}
