//! What bounds the run. It is judged on the steady stretch, without the recorder's cost, and agrees with the first finding.

use serde::Serialize;

use super::Breakdown;
use super::origin::{Location, Origin};
use super::path::CriticalPath;
use crate::analysis::findings::{Case, Cause, Detail, Family, Finding, Priced, Slowness};
use crate::execution::tolerances::{BALANCED, BOUND_BY_WAITS, LEADING_SHARE};
use crate::trace::{Nanos, ProcessId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    Gpu,
    Host,
    Balanced,
    Waits,
    Unknown,
}

/// Figures are shares of the steady stretch.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    NoGpuWork,
    Waits {
        above_all: Cause,
        saving: f64,
    },
    Straggler {
        slowest: Option<ProcessId>,
        reason: Slowness,
        saving: f64,
    },
    /// Most of the critical path is time that nothing recorded accounts for.
    Unrecorded {
        on_gpu: f64,
    },
    /// Much of it is work that something slowed down.
    Slowed {
        by: Cause,
        on_path: f64,
    },
    SmallOperations {
        gaps: f64,
    },
    Copies {
        on_gpu: f64,
    },
    Gpu {
        on_gpu: f64,
        mostly: Option<Mostly>,
    },
    Host {
        gpu_idle: f64,
        mostly: Option<Mostly>,
    },
    Balanced {
        host_busy: f64,
        gpu_busy: f64,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Mostly {
    Cause(Cause),
    In(Location),
}

impl Verdict {
    /// The findings are ranked.
    pub(super) fn of(
        case: Case,
        path: &CriticalPath,
        findings: &[Finding],
        priced: &Priced,
        breakdown: &Breakdown,
    ) -> Self {
        let Some(rank) = breakdown.slowest().or(breakdown.ranks.first()) else { return Self::NoGpuWork };
        let wall = case.steady_wall();
        let (unknown, latency) = (path.time_of(Cause::Unknown), path.time_of(Cause::Latency));
        let on_gpu = path.on_gpu.iter().map(|origin| origin.time).sum::<Nanos>().min(wall - unknown);
        let is_hosts = |cause: Cause| cause == Cause::HostBound || cause.family() == Family::Overhead;
        let on_host: Nanos = path.by_cause.iter().filter(|share| is_hosts(share.cause)).map(|share| share.time).sum();
        let lacks_calls = case.calls.iter().all(|call| call.span.is_none());

        // A GPU that is between two queued kernels isn't waiting for the host.
        let (unrecorded, working) = (priced.unrecorded.unwrap_or(wall), rank.whole.total() - rank.whole.idle.total());
        let working = working - waiting_for_ranks(case, rank.process).min(rank.whole.exposed_communication);
        let queued = if on_gpu + latency > on_host { latency } else { Nanos::ZERO };
        let [gpu_busy, host_busy] = [working + queued, priced.host_time].map(|time| time.share_of(unrecorded).min(1.0));

        let is_of_note = |it: &&Finding| {
            !it.one_off
                && it.weight(wall) >= LEADING_SHARE
                && !matches!(it.cause.family(), Family::Work | Family::Capacity)
        };
        let first = findings.first().filter(is_of_note);
        // What the late rank spends its time on is a finding too, and may save a little more.
        let least = first.map_or(1.0, |first| first.weight(wall) * BALANCED).max(BOUND_BY_WAITS);
        for finding in findings.iter().filter(|finding| finding.weight(wall) >= least) {
            if let Detail::Late { slowest, reason } = finding.detail {
                return Self::Straggler { slowest, reason, saving: finding.weight(wall) };
            }
        }
        let mostly = |family: Family, origins: &[Origin], total: Nanos| {
            let cause = first.filter(|it| it.cause.family() == family).map(|it| Mostly::Cause(it.cause));
            cause.or_else(|| {
                origins.first().filter(|top| top.time >= total / 2).map(|top| Mostly::In(top.location.clone()))
            })
        };
        let host = || Self::Host { gpu_idle: 1.0 - gpu_busy, mostly: mostly(Family::Overhead, &path.on_host, on_host) };
        match first.map(|first| (first, first.cause.family(), first.weight(wall))) {
            Some((first, ..)) if first.is_wait() && priced.share_of_waits >= BOUND_BY_WAITS => {
                Self::Waits { above_all: first.cause, saving: priced.share_of_waits }
            }
            _ if unknown > on_gpu.max(on_host) || (lacks_calls && on_host > on_gpu) => {
                Self::Unrecorded { on_gpu: on_gpu.share_of(wall) }
            }
            Some((first, Family::Slowdown, on_path))
                if first.cause != Cause::KernelChoice && on_path >= 1.0 - BALANCED =>
            {
                Self::Slowed { by: first.cause, on_path }
            }
            Some((first, Family::Overhead, saving)) if first.share.is_some() && saving > 1.0 - BALANCED => host(),
            _ if !lacks_calls && host_busy.min(gpu_busy) >= BALANCED * host_busy.max(gpu_busy) => {
                Self::Balanced { host_busy, gpu_busy }
            }
            _ if on_gpu + latency < on_host && gpu_busy < host_busy => host(),
            _ if latency > wall / 5 => Self::SmallOperations { gaps: latency.share_of(wall) },
            // Where the recorder made the host the slower, the path that was recorded has little of the GPU's work.
            _ if on_gpu < on_host => Self::Gpu { on_gpu: gpu_busy, mostly: None },
            _ if path.copying > on_gpu / 2 => Self::Copies { on_gpu: on_gpu.share_of(wall) },
            _ => Self::Gpu { on_gpu: on_gpu.share_of(wall), mostly: mostly(Family::Slowdown, &path.on_gpu, on_gpu) },
        }
    }

    pub fn bound(&self) -> Bound {
        match self {
            Self::NoGpuWork | Self::Unrecorded { .. } => Bound::Unknown,
            Self::Waits { .. } | Self::Straggler { .. } => Bound::Waits,
            Self::Slowed { .. } | Self::SmallOperations { .. } | Self::Copies { .. } | Self::Gpu { .. } => Bound::Gpu,
            Self::Host { .. } => Bound::Host,
            Self::Balanced { .. } => Bound::Balanced,
        }
    }
}

fn waiting_for_ranks(case: Case, process: ProcessId) -> Nanos {
    let parts = (0..case.parts.len()).filter(|&part| case.parts[part].process == process);
    parts
        .flat_map(|part| case.collectives.arrivals.within(&case.steady_work(part)))
        .map(|(_, arrival)| arrival.wait)
        .sum()
}
