//! A real GPU as a device. Each run has a worker process of its own: a faulting kernel poisons a process's CUDA for
//! good, and settings such as `CUDA_LAUNCH_BLOCKING` are read only once.

mod child;
mod cupti;
mod protocol;
mod worker;

use std::rc::Rc;

use self::child::Child;
pub use self::child::WORKER_COMMAND;
pub(super) use self::cupti::suited_timing;
pub use self::protocol::{Card, Hardware};
use self::protocol::{Reply, Request};
pub(super) use self::worker::find_driver;
pub use self::worker::serve;
use super::fitted::{Fitted, fit};
use super::pass::{Failure, Pass};
use super::starts::{Premises, turns_are_known};
use super::{Device, Machine, Options, PassKind, RunError};
use crate::record::{OperationProbe, is_being_profiled};
use crate::scenario::Plan;
use crate::trace::{Cancelled, Observer, Source, Timing};

pub(super) struct Gpu<'a> {
    plan: &'a Plan,
    probe: Option<OperationProbe>,
    child: Child,
    pub hardware: Hardware,
    pub fitted: Fitted,
    pub premises: Rc<Premises>,
    timing: Timing,
}

/// Asks a worker what it finds.
pub fn hardware(options: &Options, observer: &Observer) -> Result<Hardware, RunError> {
    find_driver()?;
    greet(child::command(options.program.as_deref()), observer).map(|(_, hardware)| hardware)
}

fn greet(command: std::process::Command, observer: &Observer) -> Result<(Child, Hardware), RunError> {
    observer.progress("starting CUDA", 0, None);
    let mut child = Child::spawn(command)?;
    match child.reply(|| observer.check())? {
        Reply::Found(hardware) => Ok((child, hardware)),
        other => Err(unexpected(&other)),
    }
}

fn unexpected(reply: &Reply) -> RunError {
    RunError::Gpu(format!("the process that runs the GPU is not this version of cuwhy: it said {reply:?}"))
}

impl<'a> Gpu<'a> {
    pub(super) fn start(
        plan: &'a Plan,
        options: &Options,
        timing: Timing,
        observer: &Observer,
    ) -> Result<Self, RunError> {
        let mut command = child::command(options.program.as_deref());
        command.envs(&plan.settings);
        let attached = (timing == Timing::Cupti).then(|| OperationProbe::attach(&mut command, cupti::scope(plan)));
        let (probe, timing) = match attached.transpose() {
            Ok(probe) => (probe, timing),
            // There is none, or another profiler has it. The bounds stay, and are shown as such.
            Err(_) if options.timing.is_none() => (None, Timing::DeviceClock),
            Err(error) => return Err(RunError::Cupti(error.to_string())),
        };
        let (mut child, hardware) = greet(command, observer)?;
        plan.check_fits(&hardware.devices.iter().map(|card| card.memory).collect::<Vec<_>>(), None)?;
        let fitted = fit(options.profile.as_ref(), &hardware.devices[..plan.devices.len()]);
        let premises = Rc::new(Premises { program: plan.lower(&fitted.profile)?, delays: fitted.delays });
        child.ask(&Request::Load {
            path: plan.source.path.clone(),
            text: plan.source.text().to_owned(),
            parameters: plan.parameters.clone().into_iter().collect(),
            timing,
            turns_are_known: turns_are_known(plan, &fitted.profile),
        });
        match child.reply(|| observer.check())? {
            Reply::Loaded => Ok(Self { plan, probe, child, hardware, fitted, premises, timing }),
            other => Err(unexpected(&other)),
        }
    }
}

impl Device for Gpu<'_> {
    fn machine(&self) -> Machine {
        let Hardware { driver: (major, minor), devices } = &self.hardware;
        Machine {
            source: Source::Measured,
            timing: self.timing,
            devices: devices.iter().map(Card::info).collect(),
            driver: Some(format!("{major}.{minor}")),
            pageable_access: devices.iter().all(|card| card.pageable_access),
            premises: Some(Rc::clone(&self.premises)),
            profile: Some(self.fitted.description.clone()),
        }
    }

    fn run_pass(
        &mut self,
        kind: PassKind,
        watch: &mut dyn FnMut(&Pass) -> Result<(), Cancelled>,
    ) -> Result<Pass, RunError> {
        let mut pass = Pass::default();
        pass.is_profiled = is_being_profiled();
        self.child.ask(&Request::Pass(kind));
        loop {
            match self.child.reply(|| watch(&pass)) {
                Ok(Reply::Records(records)) => records.into_iter().for_each(|record| pass.add(record)),
                Ok(Reply::PassOver { host_wall, closing, failure }) => {
                    (pass.host_wall, pass.failure) = (host_wall, failure);
                    if let Some(closing) = closing {
                        pass.close(self.plan, &closing);
                    }
                    return Ok(pass);
                }
                Ok(other) => return Err(unexpected(&other)),
                Err(RunError::Gpu(message)) if pass.has_begun() => {
                    pass.failure = Some(Failure { step: None, message, is_fault: false });
                    return Ok(pass);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn finish(mut self: Box<Self>, timed: &mut [Pass]) -> Result<(), RunError> {
        // A profiler in the worker, ours or the user's, has its last records only if the worker leaves by itself.
        if self.probe.is_some() || is_being_profiled() {
            self.child.finish();
        }
        let Some(probe) = self.probe.take() else { return Ok(()) };
        let operations = probe.finish().map_err(|error| RunError::Cupti(error.to_string()))?;
        timed.iter_mut().try_for_each(|pass| cupti::add_work(self.plan, pass, &operations))
    }
}
