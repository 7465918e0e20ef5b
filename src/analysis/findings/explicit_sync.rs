//! The program asked to wait for the GPU with more work still to launch: a sync, a loop of queries, or the read of a
//! value. With the fix, those are gone.

use foldhash::HashSet;

use super::blocking_copy::Purpose;
use super::{BlockingCopy, Case, Cause, Detail, Diagnosis, Episode, Finding, Host, Instance, IsTaken, Source};
use crate::analysis::explain::Location;
use crate::execution::{Evidence, Execution, Role};
use crate::model::{CallIndex, Invocation, Rewrite, Task, WorkIndex};
use crate::trace::{Direction, Frame, Mode, Nanos, StackId, ThreadState};

pub struct ExplicitSync;

/// The last sync is how a program learns that it is done, and one that waited for unrecorded work promises nothing.
pub(super) fn is_avoidable(execution: &Execution, sync: CallIndex) -> bool {
    execution.has_work_after(sync) && execution.unexplained(sync) == Nanos::ZERO
}

/// What made the program wait.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Asker {
    /// A sync that the user wrote, or one of which nothing is known.
    Program,
    /// `.item()`, `float()` or a print.
    ReadsValue,
    /// The size of an operator's result depends on the data.
    SizedByData,
    /// A tensor is the condition of an `if` or a `while`.
    TestsTensor,
    /// `.cpu()`, `.tolist()` and their like.
    MovesTensor,
    GradScaler,
    /// Hugging Face's Trainer tests each loss for NaN.
    NanFilter,
    /// An operator that reads a value for its own needs.
    Operator(String),
    /// Code that the user didn't write.
    Library(Frame),
}

impl Asker {
    fn at(location: &Location) -> Self {
        let name = if let Location::Named { name, .. } = location { &name[..] } else { "" };
        let is_own_logic = |frame: &&Frame| {
            frame.is_python()
                && ![Role::PyTorchWrapper, Role::Jax, Role::CuPy].iter().any(|role| role.fits_frame(frame))
        };
        match location.library().filter(is_own_logic) {
            Some(frame) if Role::GradScaler.fits_frame(frame) => Self::GradScaler,
            Some(frame) if Role::TrainerLoop.fits_frame(frame) && Role::TestsTensor.fits(name) => Self::NanFilter,
            Some(frame) => Self::Library(frame.clone()),
            None if Role::SizedByData.fits(name) => Self::SizedByData,
            None if Role::TestsTensor.fits(name) => Self::TestsTensor,
            None if Role::MovesTensor.fits(name) => Self::MovesTensor,
            None if Role::ReadsValue.fits(name) => Self::ReadsValue,
            None if Role::PyTorchOperator.fits(name) => Self::Operator(name.to_owned()),
            None => Self::Program,
        }
    }
}

/// Whether the sync is what makes an asynchronous download safe to read.
fn follows_download(case: &Case, sync: CallIndex) -> bool {
    let awaited = case.released_by(sync).filter(|_| case.blocking_copy(sync).is_none());
    awaited.is_some_and(|work| case.meaning(work).way() == Some(Direction::DeviceToHost))
}

impl Diagnosis for ExplicitSync {
    /// A thread that sleeps until the GPU's work ends has no call to show for it. All its time in that stack is the wait.
    fn episodes(&self, host: &Host, _: IsTaken) -> Vec<Episode> {
        let sleeps = host.sleeps.iter().filter(|sleep| host.tracks.contains(&sleep.thread));
        let asleep =
            sleeps.flat_map(|sleep| host.code_in(sleep.time)).filter(|(code, _)| code.state == ThreadState::Asleep);
        let stacks: HashSet<StackId> = asleep.map(|(code, _)| code.stack).collect();
        let waits = host.code().take_while(|_| !stacks.is_empty()).filter(|(code, _)| stacks.contains(&code.stack));
        let source = |stack| Source::Code { line: None, stack };
        waits.map(|(code, time)| Episode { time, source: source(code.stack), evidence: Evidence::Inferred }).collect()
    }

    fn claims(&self, execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> bool {
        match pair {
            Some(pair) => pair.purpose == Purpose::ReadsValue && is_avoidable(execution, pair.sync),
            None => execution.is_sync(call) && is_avoidable(execution, call),
        }
    }

    /// Reading a value costs a round trip even on an idle GPU, and blocks as soon as the host gets ahead.
    fn instances(&self, case: &Case, cause: Cause, found: &mut dyn FnMut(Instance)) {
        let read = |call| case.copy_completed_by(call).map(|_| Instance::of_call(call, Nanos::ZERO, Evidence::Stated));
        case.claimed(cause).filter_map(|call| case.claimed_wait(call).or_else(|| read(call))).for_each(found);
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let steady = |&call: &CallIndex| case.is_sync(call) && case.is_one_off(call) == finding.one_off;
        let guards_download = case.claimed(Cause::ExplicitSync).filter(steady).any(|sync| follows_download(case, sync));
        let asker = finding.origins.first().map_or(Asker::Program, |origin| Asker::at(&origin.location));
        finding.detail = Detail::Sync { asker, guards_download };
    }

    fn rewrite<'a>(&self, case: Case<'a>, one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(NoSyncs { case, one_off }))
    }
}

struct NoSyncs<'a> {
    case: Case<'a>,
    one_off: bool,
}

impl Rewrite for NoSyncs<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        match self.case.is_fixed(call, Cause::ExplicitSync, self.one_off) {
            true if self.case.is_sync(call) => invocation.remove(),
            // The read that an `.item()` makes goes with its sync.
            true => {
                invocation.call.set_mode(Mode::Async);
                invocation.make_brief(Nanos::ZERO);
            }
            false => {}
        }
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        if self.case.is_fixed(self.case.operation(work).call, Cause::ExplicitSync, self.one_off) {
            task.work = task.work.pinned();
        }
    }
}
