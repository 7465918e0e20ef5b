//! Runs `cuwhy record` on the mock program, in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use cuwhy::format::{self, ReadOptions};
use cuwhy::trace::{CallId, Kind, Observer, ProcessId, Relation, Span, Trace};
use tempfile::TempDir;

/// Holds `mock`, `libtorch_cpu.so`, `libnvidia-ml.so.1`, `libcuda.so.1` and `libcupti.so.13`; the last two are one file.
pub static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    let compile = |sources: &[&str], flags: &str| {
        let sources =
            sources.iter().map(|name| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/record").join(name));
        let compiled = Command::new("cc").current_dir(&folder).args(sources).args(flags.split(' ')).status();
        assert!(compiled.unwrap().success());
    };
    compile(&["mock_cupti.c"], "-shared -fPIC -pthread -ldl -Wl,-soname,libcuda.so.1 -o libcuda.so.1");
    compile(&["mock_program.c", "mock_nvtx.c"], "./libcuda.so.1 -pthread -ldl -Wl,-rpath,$ORIGIN -o mock");
    compile(&["mock_nvml.c"], "-shared -fPIC -o libnvidia-ml.so.1");
    compile(&["mock_pytorch.c"], "-shared -fPIC -o libtorch_cpu.so");
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libcupti.so.13")).unwrap();
    folder
});

pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::create_dir(bench.path("tmp")).unwrap();
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `cuwhy record` with these arguments, split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuwhy"));
        command.arg("record").args(shlex::split(arguments).unwrap()).current_dir(self.0.path()).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", BUILT.display()));
        command.env("CUWHY_CUPTI", &*BUILT).env("TMPDIR", self.path("tmp"));
        command
    }

    pub fn record(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The trace of the mock program with these steps.
    pub fn trace_of(&self, options: &str, steps: &str) -> Trace {
        self.record(&format!("--json {options} -- mock {steps}"));
        self.open("mock.cuwhy")
    }

    pub fn open(&self, name: &str) -> Trace {
        format::read(&[self.path(name)], ReadOptions::default(), &Observer::default()).unwrap()
    }
}

pub fn stderr(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

pub fn spans(trace: &Trace, kind: Kind) -> Vec<Span> {
    let mut spans: Vec<_> = trace.spans().map(|(_, span)| span).filter(|span| trace.label(span).kind == kind).collect();
    spans.sort_by_key(|span| span.time.start);
    spans
}

/// In time order, with repeats left out.
pub fn names(trace: &Trace, kind: Kind) -> Vec<&str> {
    let mut names: Vec<_> = spans(trace, kind).iter().map(|span| trace.name(span)).collect();
    names.dedup();
    names
}

pub fn calls(trace: &Trace, name: &str) -> Vec<Span> {
    spans(trace, Kind::Call).into_iter().filter(|call| trace.name(call) == name).collect()
}

pub fn relation(trace: &Trace, call: &Span) -> Option<Relation> {
    trace.relation(CallId { process: ProcessId(0), correlation: call.correlation.unwrap() }).copied()
}

pub fn stack(trace: &Trace, call: &Span) -> Option<Vec<String>> {
    Some(trace.tables.frames_of(trace.label(call).site?).map(ToString::to_string).collect())
}
