//! One cause's instances, added up.

use fixedbitset::FixedBitSet;

use super::{
    Allocated, Asker, Case, Cause, Episode, Family, Instance, Made, Obstacles, RateSource, SlowChoice, Slowness, Source,
};
use crate::analysis::explain::{HostCode, Location, Origin, Origins};
use crate::execution::{Evidence, HostCall, Role, Why};
use crate::trace::{Direction, Effect, Nanos, ProcessId, SpanId, SpanSet, Trace};

#[derive(Debug, Clone)]
pub struct Finding {
    pub cause: Cause,
    pub count: usize,
    /// The time that its calls held the host or, for a cause on the GPU, that its operations were kept waiting.
    pub blocked: Nanos,
    /// How much sooner all the work would end with this fix alone; `None` where that can't be predicted.
    pub saving: Option<Nanos>,
    /// Where `saving` is unknown for want of a copy rate: the saving if the copies got no faster, and if they took no time.
    pub saving_limits: Option<[Nanos; 2]>,
    /// The part of the steady stretch that the fix would save, with the recorder's cost taken out of both.
    pub share: Option<f64>,
    /// The same for `saving_limits`.
    pub share_limits: Option<[f64; 2]>,
    /// Its own time on the steady stretch's critical path.
    pub on_path: Nanos,
    /// A cost of starting up, which a longer run wouldn't pay again.
    pub one_off: bool,
    pub evidence: Evidence,
    pub spans: SpanSet,
    /// The one of them that cost most.
    pub longest: Option<SpanId>,
    /// Most time first.
    pub origins: Vec<Origin>,
    pub circumstances: Circumstances,
    pub detail: Detail,
    /// How much of `blocked` lies in a very long run's excerpt.
    pub(super) in_excerpt: Nanos,
}

/// What only one cause's remedy needs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    None,
    Sync {
        asker: Asker,
        /// Some of the syncs are what makes a download safe to read.
        guards_download: bool,
    },
    Graph(Obstacles),
    /// The host code is a library's own, in a call that also launches work.
    InsideLibrary,
    Loader {
        has_workers: bool,
    },
    Recompiled {
        sizes_change: bool,
    },
    Tuner {
        is_tritons: bool,
    },
    Made(Made),
    Memory {
        memory: Allocated,
        empties_cache: bool,
        /// How long its frees waited for the GPU.
        in_waits: Nanos,
    },
    Choice(SlowChoice),
    Late {
        /// `None` where ranks take turns.
        slowest: Option<ProcessId>,
        reason: Slowness,
    },
}

/// What decides which remedy fits. The calls meant are those of the instance that cost most.
#[derive(Debug, Clone, Default)]
pub struct Circumstances {
    pub library: Library,
    pub why: Option<Why>,
    /// Of the copy, where a sync only completes one.
    pub effect: Option<Effect>,
    pub is_download: bool,
    /// A scenario's names for the pageable buffers.
    pub buffers: Vec<String>,
    /// Some call that waits today would return before its copy had ended.
    pub stops_waiting: bool,
    pub rate: Option<RateSource>,
    /// Copies are a good part of the critical path.
    pub has_copies: bool,
}

/// Whose terms a remedy is put in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Library {
    Scenario,
    PyTorch,
    Jax,
    CuPy,
    #[default]
    Cuda,
}

impl Library {
    pub(super) fn of(trace: &Trace) -> Self {
        let is_pytorchs = |name| Role::PyTorchOperator.fits(name) || Role::PyTorchKernel.fits(name);
        match trace.run {
            Some(_) => Self::Scenario,
            None if trace.labels.names().any(is_pytorchs) => Self::PyTorch,
            None if trace.tables.frames.iter().any(|frame| is_pytorchs(&frame.function)) => Self::PyTorch,
            None if trace.tables.frames.iter().any(|frame| Role::Jax.fits_frame(frame)) => Self::Jax,
            None if trace.tables.frames.iter().any(|frame| Role::CuPy.fits_frame(frame)) => Self::CuPy,
            None if trace.labels.names().any(|name| name.starts_with("cupy_")) => Self::CuPy,
            None => Self::Cuda,
        }
    }
}

impl Finding {
    pub(super) fn new(cause: Cause) -> Self {
        Self {
            cause,
            count: 0,
            blocked: Nanos::ZERO,
            saving: None,
            saving_limits: None,
            share: None,
            share_limits: None,
            on_path: Nanos::ZERO,
            one_off: false,
            evidence: Evidence::Stated,
            spans: SpanSet::default(),
            longest: None,
            origins: Vec::new(),
            circumstances: Circumstances::default(),
            detail: Detail::None,
            in_excerpt: Nanos::ZERO,
        }
    }

    /// The saving that can be counted on.
    pub fn sure_saving(&self) -> Option<Nanos> {
        self.saving.or(self.saving_limits.map(|[least, _]| least))
    }

    /// Whether its fix mostly takes away waits between host and GPU, or between streams.
    pub fn is_wait(&self) -> bool {
        self.cause.family() == Family::Wait
            || matches!(self.detail, Detail::Memory { in_waits, .. } if in_waits > self.blocked / 2)
    }

    pub fn likely_share(&self) -> Option<f64> {
        self.share.or(self.share_limits.map(|[least, most]| (least + most) / 2.0))
    }

    /// What steady findings are ranked by: the share that the fix saves, or else the finding's own share of the path.
    pub fn weight(&self, steady: Nanos) -> f64 {
        self.likely_share().unwrap_or(self.on_path.share_of(steady))
    }

    /// An unknown saving counts as the middle of its limits.
    pub fn likely_saving(&self) -> Option<Nanos> {
        self.saving.or(self.saving_limits.map(|[least, most]| (least + most) / 2))
    }
}

/// Instances aren't kept, since a finding can have millions.
pub(super) struct Tally<'a> {
    case: Case<'a>,
    finding: Finding,
    origins: Origins<'a>,
    counted: FixedBitSet,
    worst: Option<Instance>,
    /// Of the episodes: where the last ended, and the longest that is a call's.
    episodes: (Option<Nanos>, Nanos),
    /// The instances, and those that are inferred, each weighed by its time and at least a nanosecond.
    weights: [Nanos; 2],
}

impl<'a> Tally<'a> {
    pub fn new(case: Case<'a>, host_code: &'a HostCode<'a>, cause: Cause, one_off: bool) -> Self {
        let finding = Finding { one_off, ..Finding::new(cause) };
        Self {
            case,
            finding,
            origins: Origins::new(host_code),
            counted: FixedBitSet::new(),
            worst: None,
            episodes: (None, Nanos::ZERO),
            weights: [Nanos::ZERO; 2],
        }
    }

    #[inline]
    pub fn add(&mut self, instance: Instance) {
        let case = self.case;
        let Some(own) = case.call(instance.call).span else { return };
        let span = instance.operation.map_or(own, |work| case.operation(work).span);
        self.finding.spans.insert(span);
        // A copy and the sync that completes it count once.
        let call = case
            .copy_completed_by(instance.call)
            .filter(|copy| self.counted.contains(copy.index()))
            .unwrap_or(instance.call);
        if self.counted.len() <= call.index() {
            self.counted.grow(case.calls.len());
        }
        let is_new = !self.counted.put(call.index());
        self.origins.add(case.call(call), usize::from(is_new), instance.time);
        self.finding.count += usize::from(is_new);
        self.weigh(case.call(instance.call).time.start, instance.time, instance.evidence);
        if self.worst.is_none_or(|worst| worst.time < instance.time) {
            (self.worst, self.finding.longest) = (Some(instance), Some(span));
        }
    }

    /// Episodes that follow each other at once count as one.
    pub fn add_episode(&mut self, &Episode { time, source, evidence }: &Episode) {
        let count = usize::from(self.episodes.0.replace(time.end) != Some(time.start));
        match source {
            Source::Code { line, stack } => self.origins.add_code(line, stack, count, time.duration()),
            Source::Inside(stack) => self.origins.add_code(None, stack, count, time.duration()),
            Source::LoaderRange => self.origins.add_location(Location::DataLoader, count, time.duration()),
            Source::Unnamed => self.origins.add_location(Location::OutsideCuda, count, time.duration()),
            Source::Call(span) => {
                let (time_of_call, label) = self.case.trace.time_and_label(span);
                self.origins.add(
                    &HostCall { time: time_of_call, span: Some(span), label, operations: 0..0 },
                    1,
                    time.duration(),
                );
                self.finding.spans.insert(span);
                if time.duration() > self.episodes.1 {
                    (self.episodes.1, self.finding.longest) = (time.duration(), Some(span));
                }
            }
        }
        self.finding.count += count;
        self.weigh(time.start, time.duration(), evidence);
    }

    #[inline]
    fn weigh(&mut self, start: Nanos, time: Nanos, evidence: Evidence) {
        if self.case.excerpt().is_some_and(|excerpt| start < excerpt.until) {
            self.finding.in_excerpt += time;
        }
        self.finding.blocked += time;
        self.weights[0] += time.max(Nanos(1));
        if evidence == Evidence::Inferred {
            self.weights[1] += time.max(Nanos(1));
        }
    }

    pub fn finish(self) -> Option<Finding> {
        let case = self.case;
        let mut circumstances = Circumstances { library: case.library(), ..Circumstances::default() };
        if let Some(Instance { call: worst, .. }) = self.worst {
            let call = case.copy_completed_by(worst).unwrap_or(worst);
            (circumstances.why, circumstances.effect) = (case.why(worst), Some(case.effect(call)));
            circumstances.is_download =
                case.sole_work(call).and_then(|work| work.way()) == Some(Direction::DeviceToHost);
        }
        // A few inferred instances among many that are stated don't put the finding in doubt.
        let evidence = Evidence::stated_if(self.weights[1] <= self.weights[0] / 10);
        (self.finding.count > 0).then(|| Finding {
            evidence,
            origins: self.origins.finish(),
            circumstances,
            ..self.finding
        })
    }
}
