//! What bounds the run. It is judged on the steady stretch.

use serde::Serialize;

use super::origin::{Location, Origin};
use super::path::CriticalPath;
use crate::analysis::findings::{Cause, Family, Finding, Priced};
use crate::execution::Execution;
use crate::execution::tolerances::BOUND_BY_WAITS;
use crate::trace::Nanos;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    Gpu,
    Host,
    Waits,
    Unknown,
}

/// Times are on the critical path, unless they are savings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    NoGpuWork,
    Waits {
        above_all: Cause,
        saving: Nanos,
    },
    /// Most of the path is time that nothing recorded accounts for.
    Unrecorded {
        on_gpu: Nanos,
    },
    SmallOperations {
        gaps: Nanos,
    },
    Copies {
        on_gpu: Nanos,
    },
    Gpu {
        on_gpu: Nanos,
        mostly: Option<Location>,
    },
    Host {
        on_host: Nanos,
        mostly: Option<Location>,
    },
}

impl Verdict {
    pub(super) fn of(execution: &Execution, path: &CriticalPath, findings: &[Finding], priced: Priced) -> Self {
        if execution.parts.is_empty() {
            return Self::NoGpuWork;
        }
        let wall = execution.steady_wall();
        let (unknown, latency) = (path.time_of(Cause::Unknown), path.time_of(Cause::Latency));
        let on_gpu = path.on_gpu.iter().map(|origin| origin.time).sum::<Nanos>().min(wall - unknown);
        let is_hosts = |cause: Cause| cause == Cause::HostBound || cause.family() == Family::Overhead;
        let on_host: Nanos = path.by_cause.iter().filter(|share| is_hosts(share.cause)).map(|share| share.time).sum();
        let mostly = |origins: &[Origin], total: Nanos| {
            origins.first().filter(|top| top.time >= total / 2).map(|top| top.location.clone())
        };
        let worst = findings.iter().find(|finding| finding.cause.family() == Family::Wait && !finding.one_off);
        let lacks_calls = execution.calls.iter().all(|call| call.span.is_none());
        if let Some(worst) = worst.filter(|_| priced.saving_of_waits.share_of(wall) >= BOUND_BY_WAITS) {
            Self::Waits { above_all: worst.cause, saving: priced.saving_of_waits.min(wall) }
        } else if unknown > on_gpu.max(on_host) || (lacks_calls && on_host > on_gpu) {
            Self::Unrecorded { on_gpu }
        } else if on_gpu + latency >= on_host && latency > wall / 5 {
            Self::SmallOperations { gaps: latency }
        } else if on_gpu < on_host {
            Self::Host { on_host, mostly: mostly(&path.on_host, on_host) }
        } else if path.copying > on_gpu / 2 {
            Self::Copies { on_gpu }
        } else {
            Self::Gpu { on_gpu, mostly: mostly(&path.on_gpu, on_gpu) }
        }
    }

    pub fn bound(&self) -> Bound {
        match self {
            Self::NoGpuWork | Self::Unrecorded { .. } => Bound::Unknown,
            Self::Waits { .. } => Bound::Waits,
            Self::SmallOperations { .. } | Self::Copies { .. } | Self::Gpu { .. } => Bound::Gpu,
            Self::Host { .. } => Bound::Host,
        }
    }
}
