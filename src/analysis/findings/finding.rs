//! One cause's instances, added up.

use fixedbitset::FixedBitSet;

use super::{Case, Cause, Instance, RateSource};
use crate::analysis::explain::{HostCode, Location, Origin, Origins};
use crate::execution::{Evidence, Role, Why};
use crate::trace::{Direction, Effect, Nanos, SpanId, SpanSet, Trace};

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
    /// A cost of starting up, which a longer run wouldn't pay again.
    pub one_off: bool,
    pub evidence: Evidence,
    pub spans: SpanSet,
    /// The one of them that cost most.
    pub longest: Option<SpanId>,
    /// Most time first.
    pub origins: Vec<Origin>,
    pub circumstances: Circumstances,
}

/// What decides which remedy fits. The calls meant are those of the instance that cost most.
#[derive(Debug, Clone, Default)]
pub struct Circumstances {
    pub library: Library,
    pub why: Option<Why>,
    /// Of the copy, where a sync only completes one.
    pub effect: Option<Effect>,
    pub is_download: bool,
    /// Of the operator that the finding mostly comes from.
    pub operator: Option<OperatorKind>,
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
            None => Self::Cuda,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperatorKind {
    SizedByData,
    TestsTensor,
    MovesTensor,
}

impl OperatorKind {
    fn of(name: &str) -> Option<Self> {
        let kinds = [
            (Role::SizedByData, Self::SizedByData),
            (Role::TestsTensor, Self::TestsTensor),
            (Role::MovesTensor, Self::MovesTensor),
        ];
        kinds.into_iter().find(|(role, _)| role.fits(name)).map(|(_, kind)| kind)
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
            one_off: false,
            evidence: Evidence::Stated,
            spans: SpanSet::default(),
            longest: None,
            origins: Vec::new(),
            circumstances: Circumstances::default(),
        }
    }

    /// The saving that can be counted on.
    pub fn sure_saving(&self) -> Option<Nanos> {
        self.saving.or(self.saving_limits.map(|[least, _]| least))
    }

    /// What findings are ranked by. An unknown saving counts as the middle of its limits.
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
        self.finding.blocked += instance.time;
        self.weights[0] += instance.time.max(Nanos(1));
        if instance.evidence == Evidence::Inferred {
            self.weights[1] += instance.time.max(Nanos(1));
        }
        if self.worst.is_none_or(|worst| worst.time < instance.time) {
            (self.worst, self.finding.longest) = (Some(instance), Some(span));
        }
    }

    pub fn finish(self, library: Library) -> Option<Finding> {
        let (case, worst, origins) = (self.case, self.worst?.call, self.origins.finish());
        let call = case.copy_completed_by(worst).unwrap_or(worst);
        let circumstances = Circumstances {
            library,
            why: case.why(worst),
            effect: Some(case.effect(call)),
            is_download: case.sole_work(call).and_then(|work| work.way()) == Some(Direction::DeviceToHost),
            operator: origins.first().and_then(|origin| match &origin.location {
                Location::Named { name, .. } => OperatorKind::of(name),
                _ => None,
            }),
            ..Circumstances::default()
        };
        // A few inferred instances among many that are stated don't put the finding in doubt.
        let evidence = Evidence::stated_if(self.weights[1] <= self.weights[0] / 10);
        Some(Finding { evidence, origins, circumstances, ..self.finding })
    }
}
