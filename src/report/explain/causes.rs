//! The words for each cause: its title, what it cost, and what the prediction of its fix assumes.

use std::fmt;

use crate::analysis::explain::{Cause, Detail, Finding, RateSource};
use crate::report::counted;
use crate::trace::{Effect, Nanos};

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Straggler => "Late ranks",
            Self::Autotuning => "Autotuning",
            Self::Compilation => "Compilation",
            Self::DataLoading => "Data loading",
            Self::GarbageCollection => "Garbage collection",
            Self::RepeatedSetup => "Repeated set-up",
            Self::Allocation => "Allocation",
            Self::PageFaults => "Page faults",
            Self::SharedGpu => "Another process on the GPU",
            Self::KernelChoice => "Slow kernel choices",
            Self::SerialCopy => "Copies in line with kernels",
            Self::HostFunction => "Host functions",
            Self::HostCode => "Host code",
            Self::PageableCopy => "Pageable copies",
            Self::SyncCopy => "Synchronous copies",
            Self::ExplicitSync => "Explicit syncs",
            Self::ImplicitSync => "Implicit syncs",
            Self::DefaultStream => "Default-stream barriers",
            Self::ModuleLoad => "Module loading",
            Self::LaunchBound => "Launch overhead",
            Self::QueueFull => "Full launch queue",
            Self::DeviceFull => "Full device",
            Self::CopyEngineBusy => "Busy copy engine",
            Self::SharedHardwareQueue => "Shared hardware queues",
            Self::HostBound => "Host time",
            Self::GpuBound => "GPU work",
            Self::Latency => "Start latency",
            Self::Unknown => "Unknown",
        })
    }
}

impl Cause {
    pub(crate) fn in_a_sentence(self) -> String {
        let title = self.to_string();
        if title.starts_with("GPU") { title } else { title[..1].to_lowercase() + &title[1..] }
    }
}

/// Whether it is GPU operations that wait, for something that streams share, while their calls have returned.
pub(super) fn holds_operations(cause: Cause) -> bool {
    matches!(cause, Cause::DeviceFull | Cause::CopyEngineBusy | Cause::SharedHardwareQueue)
}

/// What the finding's count and time are of.
pub(super) fn cost(finding: &Finding) -> String {
    let (count, time) = (finding.count as u64, finding.blocked);
    match finding.cause {
        Cause::LaunchBound => format!("{} on the critical path took {time}", counted(count, "launch")),
        Cause::Autotuning | Cause::Compilation | Cause::DataLoading | Cause::GarbageCollection | Cause::HostCode => {
            format!("the host spent {time} on it")
        }
        Cause::RepeatedSetup | Cause::Allocation => format!("its calls took {time}"),
        Cause::PageFaults => format!("kernels and the host were paging for {time}"),
        Cause::SharedGpu => format!("its {} took {time}", counted(count, "turn")),
        Cause::Straggler => format!("a rank was {time} late over {}", counted(count, "step")),
        Cause::KernelChoice => format!("{} took {time}", counted(count, "kernel")),
        Cause::SerialCopy => format!("{} kept a stream for {time}", counted(count, "copy")),
        Cause::HostFunction => format!("{} kept a stream for {time}", counted(count, "call")),
        Cause::ModuleLoad => format!("{} spent {time} on it", counted(count, "call")),
        Cause::DefaultStream => format!("{} there made work wait {time} in all", counted(count, "operation")),
        cause if holds_operations(cause) => format!("{} waited {time} in all", counted(count, "operation")),
        Cause::ExplicitSync if time == Nanos::ZERO => format!("{} found nothing to wait for", counted(count, "read")),
        _ if time == Nanos::ZERO => format!("{} went through staging buffers", counted(count, "copy")),
        _ => format!("{} held the host for {time}", counted(count, "call")),
    }
}

pub fn assumption(finding: &Finding) -> Option<String> {
    let assumption = match (finding.cause, finding.circumstances.rate) {
        (Cause::PageableCopy, Some(RateSource::Link(link))) => {
            &format!("the usual pinned rate of {link}, and that the host doesn't need the buffer at once")
        }
        (Cause::PageableCopy, Some(RateSource::Trace)) => {
            "the rate of this trace's pinned copies, and that the host doesn't need the buffer at once"
        }
        (Cause::PageableCopy, Some(RateSource::Profile)) => {
            "the pinned rate in the device's profile, and that the host doesn't need the buffer at once"
        }
        (Cause::PageableCopy, None) => {
            "that the host doesn't need the buffer at once. For one figure, give this GPU's pinned rate with --profile, from `cuwhy calibrate`"
        }
        (Cause::SyncCopy, _) => "that the host doesn't need the buffer at once",
        (Cause::ExplicitSync, _) => {
            "that the host doesn't need the result at once, and that no other stream relies on the sync"
        }
        (Cause::ImplicitSync, _) if finding.circumstances.effect == Some(Effect::Free) => return None,
        (Cause::SerialCopy, _) => "that the work beside each copy uses another buffer",
        (Cause::HostFunction, _) => "that the work after each callback doesn't need its result",
        (Cause::ImplicitSync, _) => "that the host doesn't need the result at once",
        (Cause::DefaultStream, _) => "that the work depends only on the stream that it moves to",
        (Cause::Straggler, _) => "that each rank is as fast as the median of the others",
        (Cause::SharedHardwareQueue, _) => "32 hardware queues",
        (Cause::ModuleLoad, _) => "that loading happens before the run",
        (Cause::LaunchBound, _) if matches!(&finding.detail, Detail::Graph(found) if !found.calls.is_empty()) => {
            "a graph for each stretch between those calls"
        }
        _ => return None,
    };
    Some(assumption.to_owned())
}
