//! What a user names on the command line, turned into a trace: a scenario is run, and trace files are read.

mod verdicts;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::execution::{may_have_wrapped, without_wrapped_durations};
use crate::format::{self, ReadError, ReadOptions, Wanted, pipe};
use crate::runner::{self, RunError};
use crate::scenario::{Plan, ScenarioError, SourceFile, gallery, suggestion};
use crate::trace::{Observer, Selection, SelectionError, Trace, printable};

/// One scenario, or any number of trace files and folders that open as one trace.
#[derive(Debug, Clone, Default)]
pub struct Input {
    /// A built-in scenario's name counts as a path where no such file exists.
    pub paths: Vec<PathBuf>,
    /// Values for a scenario's parameters.
    pub parameters: Vec<(String, String)>,
    pub running: runner::Options,
    pub reading: ReadOptions,
    pub selection: Selection,
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("\"{name}\" is neither a file nor a built-in scenario; {nearest}, and `cuwhy list` shows them all")]
    Unknown { name: String, nearest: String },
    #[error("{0} is a scenario, which runs alone. `cuwhy diff` compares it with another input")]
    ScenarioAmongOthers(String),
    #[error("{0} is not a scenario")]
    NotAScenario(String),
}

impl Input {
    /// A scenario's file or name, or a trace.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { paths: vec![path.into()], ..Self::default() }
    }

    /// Whether loading runs something, so that loading again gives a new trace.
    pub fn is_scenario(&self) -> bool {
        matches!(&self.paths[..], [path] if built_in(path).is_some() || is_scenario_file(path))
    }

    /// The scenario's file, unless it is built in.
    pub fn scenario_file(&self) -> Option<&Path> {
        self.paths.first().map(PathBuf::as_path).filter(|path| self.is_scenario() && built_in(path).is_none())
    }

    /// The scenario, checked and unrolled.
    pub fn plan(&self) -> Result<Plan, InputError> {
        self.check_paths()?;
        let source = match (self.paths.first().and_then(|path| built_in(path)), self.scenario_file()) {
            (Some(entry), _) => entry.source(),
            (None, Some(file)) => SourceFile::read(file, |most| pipe::start_of(file, most))?,
            (None, None) => {
                return Err(InputError::NotAScenario(self.paths.first().map(|path| shown(path)).unwrap_or_default()));
            }
        };
        let mut plan = Plan::new(source, &self.parameters)?;
        plan.inherit_settings();
        Ok(plan)
    }

    /// A run that fails part-way still gives a trace, whose `run.failure` says why.
    pub fn load(&self, observer: Observer) -> Result<Trace, InputError> {
        let mut trace = if self.is_scenario() {
            let plan = self.plan()?;
            let (mut trace, hazards) = runner::run(&plan, &self.running, observer)?;
            verdicts::add(&mut trace, &plan, &hazards);
            trace
        } else {
            self.check_paths()?;
            // Whether a duration wrapped is judged by the spans around it, at any time.
            let wanted = Wanted { selection: &self.selection, needs_whole: may_have_wrapped };
            without_wrapped_durations(format::read_for(Some(wanted), &self.paths, self.reading, &observer)?)
        };
        if let Some(profile) = &self.running.profile {
            trace.meta.pinned_rates = Some([profile.rates.upload, profile.rates.download]);
        }
        Ok(self.selection.apply(trace)?)
    }

    fn check_paths(&self) -> Result<(), InputError> {
        if self.is_scenario() {
            return Ok(());
        }
        for path in &self.paths {
            if built_in(path).is_some() || is_scenario_file(path) {
                return Err(InputError::ScenarioAmongOthers(shown(path)));
            }
            let is_bare_word = path.extension().is_none() && path.components().count() == 1 && path != Path::new("-");
            if is_bare_word && !path.exists() {
                let nearest = suggestion(&shown(path), gallery::ENTRIES.iter().map(|entry| entry.name));
                return Err(InputError::Unknown { name: shown(path), nearest: nearest.unwrap_or_default() });
            }
        }
        Ok(())
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

fn built_in(path: &Path) -> Option<&'static gallery::Entry> {
    // A program of that name, such as a compiled `pipeline`, can't be what is meant.
    let is_input = |file: std::fs::Metadata| file.is_dir() || file.permissions().mode() & 0o111 == 0;
    gallery::find(path.to_str()?).filter(|_| !path.metadata().is_ok_and(is_input))
}

/// By its ending, or by how it starts. For a pipe, this waits until its start has been written.
fn is_scenario_file(path: &Path) -> bool {
    /// A pipe has no ending to go by, so this reaches past a long opening comment.
    const START_BYTES: u64 = 64 << 10;
    let starts_like_one = |start: Vec<u8>| SourceFile::could_start_with(&String::from_utf8_lossy(&start));
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("ron"))
        || pipe::start_of(path, START_BYTES).is_ok_and(starts_like_one)
}
