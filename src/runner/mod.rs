//! Runs a plan, pass after pass, on a GPU or on the simulator, and makes a trace of each pass.

mod assemble;
mod bounds;
mod calibrate;
pub(crate) mod cuda;
mod fitted;
mod names;
mod pass;
mod results;
mod sim;
mod starts;

use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

pub(crate) use self::calibrate::calibrate;
use self::cuda::Gpu;
use self::pass::Pass;
pub(crate) use self::pass::correlation;
use self::results::Results;
use self::sim::Simulator;
use self::starts::Premises;
use crate::model::PlannedProgram;
pub use crate::model::{Profile, ProfileError};
use crate::scenario::{self, Hazards, Plan, ScenarioError};
use crate::trace::{Cancelled, DeviceInfo, Observer, Source, Timing, Trace};

const TIMED_PASSES_ON_A_GPU: u32 = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Backend {
    /// The GPU, or the simulator where there is no driver or no device. A broken driver is an error.
    #[default]
    Auto,
    Cuda,
    Sim,
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub backend: Backend,
    /// Timed passes: by default 5 on a GPU and 1 on the simulator.
    pub repeat: Option<u32>,
    /// Passes with no timing on the GPU: by default, as many as timed ones.
    pub uninstrumented: Option<u32>,
    /// By default the device's clock, and CUPTI where it is found and events would leave too much in doubt.
    pub timing: Option<Timing>,
    /// The device to simulate, in place of the built-in H100. On a GPU, it gives the delays in an inferred start.
    pub profile: Option<Profile>,
    /// The `cuwhy` program, which runs each GPU run in a process of its own. By default, the one on `PATH`.
    pub program: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    #[error("no GPU to run on: {0}. `--backend sim` simulates one")]
    NoGpu(String),
    #[error("{0}")]
    Gpu(String),
    #[error("CUPTI gave no times: {0}")]
    Cupti(String),
    #[error("{0}")]
    Cancelled(#[from] Cancelled),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum PassKind {
    WarmUp,
    Timed,
    /// Only calls and work that times itself are timed, since an event would add to a copy's costs.
    Calibrating,
    Uninstrumented,
}

/// What a plan runs on.
#[derive(Debug, Clone)]
struct Machine {
    source: Source,
    timing: Timing,
    devices: Vec<DeviceInfo>,
    driver: Option<String>,
    pageable_access: bool,
    /// These two are `None` for the simulator, which knows every start.
    premises: Option<Rc<Premises>>,
    profile: Option<String>,
}

trait Device {
    fn machine(&self) -> Machine;

    /// Shows `watch` the pass so far from time to time, and stops if it says so.
    fn run_pass(
        &mut self,
        kind: PassKind,
        watch: &mut dyn FnMut(&Pass) -> Result<(), Cancelled>,
    ) -> Result<Pass, RunError>;

    /// Ends the run, and adds to the timed passes what is known only now.
    fn finish(self: Box<Self>, _timed: &mut [Pass]) -> Result<(), RunError> {
        Ok(())
    }
}

/// The trace of the pass with the median wall time, and the hazards that are also among its checks.
/// A CUDA error ends the run early and is no error here: `Run::failure` names it.
#[doc(hidden)]
pub fn run(plan: &Plan, options: &Options, mut observer: Observer) -> Result<(Trace, Hazards), RunError> {
    let profile = options.profile.as_ref().unwrap_or_else(|| Profile::h100());
    let program = plan.lower(profile)?;
    let start = || start_gpu(plan, options, (&program, profile), &observer);
    let gpu = match options.backend {
        Backend::Sim => None,
        Backend::Cuda => Some(start()?),
        Backend::Auto => match start() {
            Err(RunError::NoGpu(_)) => None,
            started => Some(started?),
        },
    };
    let pageable_access = gpu.as_ref().map_or(profile.pageable_access, |gpu| gpu.machine().pageable_access);
    let hazards = scenario::hazards(plan, &program, pageable_access);
    let device: Box<dyn Device> = match gpu {
        Some(gpu) => Box::new(gpu),
        None => Box::new(Simulator::new(plan, program, profile)?),
    };
    let gather = |device: Box<dyn Device + '_>, observer: &mut Observer| {
        let kinds = pass_kinds(options, device.machine().timing);
        Results::new(plan, device.machine(), hazards.checks.clone()).gather(device, &kinds, observer)
    };
    let trace = match gather(device, &mut observer) {
        Err(problem @ RunError::Cupti(_)) if options.timing.is_none() => {
            let mut trace =
                gather(Box::new(Gpu::start(plan, options, Timing::DeviceClock, &observer)?), &mut observer)?;
            trace.meta.warnings.push(format!("{problem}. Events timed the run, so some spans may be bounds"));
            trace
        }
        other => other?,
    };
    Ok((trace, hazards))
}

/// CUPTI must be asked for before the worker starts, and only the worker can say what the GPU is. So the timing is
/// chosen for the `assumed` device, and the worker starts again if the real one calls for another.
fn start_gpu<'a>(
    plan: &'a Plan,
    options: &Options,
    assumed: (&PlannedProgram, &Profile),
    observer: &Observer,
) -> Result<Gpu<'a>, RunError> {
    cuda::find_driver()?;
    let suited = |program, profile| options.timing.unwrap_or_else(|| cuda::suited_timing(plan, program, profile));
    let guess = suited(assumed.0, assumed.1);
    let gpu = Gpu::start(plan, options, guess, observer)?;
    let timing =
        if gpu.fitted.profile == *assumed.1 { guess } else { suited(&gpu.premises.program, &gpu.fitted.profile) };
    if timing == guess {
        return Ok(gpu);
    }
    drop(gpu);
    Gpu::start(plan, options, timing, observer)
}

/// Timed and uninstrumented passes alternate, so that a drift in the machine's speed touches both alike.
fn pass_kinds(options: &Options, timing: Timing) -> Vec<PassKind> {
    if timing == Timing::Simulated {
        return vec![PassKind::Timed; options.repeat.unwrap_or(1).max(1) as usize];
    }
    let timed = options.repeat.unwrap_or(TIMED_PASSES_ON_A_GPU).max(1);
    let uninstrumented = options.uninstrumented.unwrap_or(timed);
    let turns = (0..timed.max(uninstrumented)).flat_map(|turn| {
        [(turn < timed).then_some(PassKind::Timed), (turn < uninstrumented).then_some(PassKind::Uninstrumented)]
    });
    std::iter::once(PassKind::WarmUp).chain(turns.flatten()).collect()
}
