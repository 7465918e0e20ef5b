//! The arguments that every command with an INPUT shares.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::{Args, ValueEnum, value_parser};

use super::selection::SelectionOptions;
use crate::format;
use crate::input::Input;
use crate::model::Profile;
use crate::runner::{self, Backend};
use crate::trace::Timing;

#[derive(Debug, Clone, Args)]
pub struct InputOptions {
    #[command(flatten)]
    pub scenario: ScenarioOptions,
    #[command(flatten)]
    pub running: RunOptions,
    #[command(flatten)]
    selection: SelectionOptions,
}

/// What is needed to check a scenario.
#[derive(Debug, Clone, Args)]
pub struct ScenarioOptions {
    /// Give a scenario's parameter a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment, help_heading = "Scenarios")]
    pub parameters: Vec<(String, String)>,
    /// The device's figures, from `cuwhy calibrate` [default: what a GPU reports; simulated, an H100]
    #[arg(long, value_name = "FILE", help_heading = "Scenarios")]
    profile: Option<PathBuf>,
}

#[derive(Debug, Clone, Args)]
pub struct RunOptions {
    /// Where to run a scenario
    #[arg(long, value_enum, default_value = "auto", help_heading = "Scenarios")]
    backend: BackendName,
    /// Timed passes, of which the median is shown [default: 5 on a GPU, 1 simulated]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000), help_heading = "Scenarios")]
    repeat: Option<u32>,
    /// Passes with no timing on the GPU, to show what measuring costs [default: as many as timed]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=10_000), help_heading = "Scenarios")]
    uninstrumented: Option<u32>,
    /// How to time GPU work
    #[arg(long, value_enum, default_value = "auto", help_heading = "Scenarios")]
    timing: TimingName,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum BackendName {
    /// The GPU, or the simulator where there is no driver or no device
    Auto,
    /// The GPU, or an error
    Cuda,
    /// The simulator
    Sim,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum TimingName {
    /// `cupti` where it is found and `clock` would leave an expectation, or much of the run, in doubt
    Auto,
    /// Built-in kernels read the device's clock, and events time other work
    Clock,
    /// Built-in kernels read the device's clock, and CUPTI times other work
    Cupti,
    /// Everything lies between events, which can mislead; for comparison
    Events,
}

impl InputOptions {
    pub fn input(&self, paths: Vec<PathBuf>) -> anyhow::Result<Input> {
        let RunOptions { backend, repeat, uninstrumented, timing } = self.running;
        let backend = match backend {
            BackendName::Auto => Backend::Auto,
            BackendName::Cuda => Backend::Cuda,
            BackendName::Sim => Backend::Sim,
        };
        let timing = match timing {
            TimingName::Auto => None,
            TimingName::Clock => Some(Timing::DeviceClock),
            TimingName::Cupti => Some(Timing::Cupti),
            TimingName::Events => Some(Timing::Events),
        };
        let input = self.scenario.input(paths)?;
        let running = runner::Options { backend, repeat, uninstrumented, timing, ..input.running };
        Ok(Input { running, selection: self.selection.selection(), ..input })
    }
}

impl ScenarioOptions {
    pub fn input(&self, paths: Vec<PathBuf>) -> anyhow::Result<Input> {
        let running =
            runner::Options { profile: self.profile.as_deref().map(Profile::load).transpose()?, ..own_runner() };
        Ok(Input { paths, parameters: self.parameters.clone(), running, ..Input::default() })
    }
}

/// Default options, with this very program as the worker.
pub fn own_runner() -> runner::Options {
    runner::Options { program: std::env::current_exe().ok(), ..runner::Options::default() }
}

pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// Whether writing `output` would replace an input. By identity rather than by name, so that links, folders and a
/// redirected standard input count too.
pub(super) fn is_input(output: &Path, inputs: &[PathBuf]) -> anyhow::Result<bool> {
    let Some(target) = output.metadata().ok().filter(|found| found.is_file()) else { return Ok(false) };
    let is_target = |found: io::Result<fs::Metadata>| {
        found.is_ok_and(|found| (found.dev(), found.ino()) == (target.dev(), target.ino()))
    };
    for input in inputs {
        let found = if input == Path::new("-") {
            is_target(io::stdin().as_fd().try_clone_to_owned().and_then(|copy| fs::File::from(copy).metadata()))
        } else if input.is_dir() {
            format::files_in(input)?.iter().any(|file| is_target(file.metadata()))
        } else {
            is_target(input.metadata())
        };
        if found {
            return Ok(true);
        }
    }
    Ok(false)
}
