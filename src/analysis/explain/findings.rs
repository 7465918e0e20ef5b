//! Gathers the instances of each cause into findings, and prices each finding's fix by a replay.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::habits::SMALL_COPY;
use super::lower::Fix;
use super::origin::{Origin, Sites};
use super::part::{CallAt, HostCall, OperationAt, Part, Traits, Wait};
use super::path::{CriticalPath, Segment};
use super::{Cause, Lifted, advice};
use crate::analysis::blocking::{Evidence, Why};
use crate::model::Profile;
use crate::trace::{Bytes, Direction, Nanos, SpanRef, StreamKind, Trace};

/// Fewer launches than this are not worth a graph, whose own launch costs as much as several.
const FEWEST_LAUNCHES: usize = 8;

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
    /// In time order within a process.
    pub spans: Vec<SpanRef>,
    /// Most time first.
    pub origins: Vec<Origin>,
    pub remedy: String,
    pub assumes: Option<String>,
}

impl Finding {
    /// The saving that can be counted on.
    pub fn sure_saving(&self) -> Option<Nanos> {
        self.saving.or(self.saving_limits.map(|[least, _]| least))
    }

    /// What findings are ranked by. An unknown saving counts as the middle of its limits.
    pub fn likely_saving(&self) -> Option<Nanos> {
        self.saving.or(self.saving_limits.map(|[least, most]| (least + most) / 2))
    }
}

pub fn at_least(findings: &[Finding]) -> &'static str {
    if findings.iter().any(|finding| finding.saving_limits.is_some()) { "at least " } else { "" }
}

/// One call or operation that a cause cost time.
#[derive(Debug, Clone, Copy)]
pub struct Instance {
    pub cause: Cause,
    pub call: CallAt,
    /// Where it is the operation that was held, not the call.
    pub operation: Option<OperationAt>,
    pub time: Nanos,
    pub evidence: Evidence,
}

pub fn instances(part: &Part, traits: &[Traits], mut found: impl FnMut(Instance)) {
    for (at, call) in (0..).zip(&part.calls).filter(|(_, call)| call.span.is_some()) {
        let mut add = |cause, time, evidence| found(Instance { cause, call: at, operation: None, time, evidence });
        let is_staged =
            part.sole_work(call, traits).is_some_and(|work| work.is_pageable() && work.bytes() > SMALL_COPY);
        match (call.blocked, call.habit) {
            (Some((Why::QueueFull, evidence)), _) => add(Cause::QueueFull, call.blocked_for, evidence),
            (Some((Why::ModuleLoad, evidence)), _) => {
                add(Cause::ModuleLoad, call.blocked_for.max(call.loading), evidence)
            }
            // A plain copy of pageable memory has two faults: it waits for its turn, and then it is slow.
            (Some((_, evidence)), Some(Cause::SyncCopy)) if is_staged => {
                let turn = part.operations_of(call)[0].ready.clamp(call.time.start, call.time.end);
                add(Cause::SyncCopy, turn - call.time.start, evidence);
                add(Cause::PageableCopy, call.time.end - turn, evidence);
            }
            (Some((_, evidence)), Some(habit)) => add(habit, call.blocked_for, evidence),
            (Some((_, evidence)), None) => {
                let cause = if call.unexplained() > Nanos::ZERO { Cause::Unknown } else { Cause::GpuBound };
                add(cause, call.blocked_for, evidence);
            }
            (None, Some(Cause::PageableCopy)) if is_staged => add(Cause::PageableCopy, Nanos::ZERO, Evidence::Seen),
            // Reading a value costs a round trip even on an idle GPU, and blocks as soon as the host gets ahead.
            (None, Some(Cause::ExplicitSync)) if call.completes_copy => {
                add(Cause::ExplicitSync, Nanos::ZERO, Evidence::Seen)
            }
            (None, _) => {
                if call.loading > Nanos::ZERO {
                    add(Cause::ModuleLoad, call.loading, call.loading_evidence);
                }
                if call.could_be_graphed() {
                    add(Cause::LaunchBound, call.time.duration() - call.loading, Evidence::Seen);
                }
            }
        }
        for (index, operation) in call.operations.clone().zip(part.operations_of(call)) {
            let evidence = match operation.wait {
                Wait::Rule(_, _, evidence) => evidence,
                Wait::Resource(_, Cause::SharedHardwareQueue) => Evidence::Likely,
                _ => Evidence::Seen,
            };
            // The plain copy's own call already counts.
            if let Some(cause) = part.hold_on(operation).filter(|&cause| cause != Cause::SyncCopy) {
                // Of the two sides of a barrier, the one to change is on the legacy stream.
                let is_legacy = part.streams[operation.stream.index()].model.kind == StreamKind::Legacy;
                let other = operation.wait.on().filter(|_| cause == Cause::DefaultStream && !is_legacy);
                let call = other.map_or(at, |other| part.operation(other).call);
                found(Instance { cause, call, operation: Some(index), time: operation.held_for, evidence });
            }
        }
    }
}

/// The instances of one finding, each with its part.
pub type Group<'a> = Vec<(&'a Part, Instance)>;

pub struct Priced {
    pub findings: Vec<Finding>,
    pub replayed: Nanos,
    /// The saving of all fixes, and of those that take away waits in the steady part of the run.
    pub saving_of_all: Option<Nanos>,
    pub saving_of_waits: Nanos,
    pub pinned_rates: Option<[f64; 2]>,
}

pub fn find(trace: &Trace, lifted: &Lifted, path: &CriticalPath, segments: &[Segment]) -> Priced {
    let wall = lifted.steady_wall();
    let mut groups = BTreeMap::<(Cause, bool), Group>::new();
    let mut next = 0;
    let mut is_on_path = |call: &HostCall| {
        // Calls come in time order within a process.
        if next > 0 && segments[next - 1].time.end > call.time.start {
            next = segments.partition_point(|segment| segment.time.end <= call.time.start);
        }
        next += segments[next..].iter().take_while(|segment| segment.time.end <= call.time.start).count();
        segments[next..]
            .iter()
            .take_while(|segment| segment.time.start < call.time.end)
            .any(|segment| segment.span == call.span)
    };
    for part in &lifted.parts {
        instances(part, &lifted.traits, |instance| {
            if instance.cause == Cause::LaunchBound && !is_on_path(part.call(instance.call)) {
                return;
            }
            let is_habit = Cause::WAITS.contains(&instance.cause) && instance.operation.is_none();
            let one_off = instance.cause == Cause::ModuleLoad || (is_habit && part.call(instance.call).one_off);
            groups.entry((instance.cause, one_off)).or_default().push((part, instance));
        });
    }
    groups.retain(|&(cause, _), group| match cause {
        Cause::GpuBound | Cause::Unknown => false,
        Cause::LaunchBound => path.time_of(cause) >= wall / 100 && group.len() >= FEWEST_LAUNCHES,
        _ if cause <= Cause::QueueFull => true,
        _ => group.iter().map(|(_, instance)| instance.time).sum::<Nanos>() >= wall / 100,
    });

    let rates = pinned_rates(trace, lifted);
    let pinned_rates = rates.map(|(rates, _)| rates);
    let fixable: Vec<_> = groups.keys().copied().filter(|(cause, _)| cause.has_fix()).collect();
    let waits: Vec<_> =
        fixable.iter().copied().filter(|(cause, one_off)| Cause::WAITS.contains(cause) && !one_off).collect();
    let mut fixes: Vec<_> =
        fixable.iter().map(|&key| vec![key]).chain([Vec::new(), fixable.clone(), waits.clone()]).collect();
    fixes.sort();
    fixes.dedup();
    let replay = |causes: Vec<_>| (causes.clone(), lifted.replay(&Fix { causes, pinned_rates, scales: Vec::new() }));
    let (walls, mut findings): (BTreeMap<_, _>, Vec<_>) = rayon::join(
        || fixes.into_par_iter().map(replay).collect(),
        || {
            groups
                .iter()
                .map(|(&key, group)| describe(trace, lifted, key, group, rates.map(|(_, from)| from)))
                .collect()
        },
    );
    let replayed = walls[&Vec::new()];
    let saved_by = |fixed: Nanos| (replayed - fixed).clamp(Nanos::ZERO, lifted.wall());
    let saving = |causes: &Vec<_>| saved_by(walls[causes]);
    for (finding, group) in findings.iter_mut().zip(groups.values()).filter(|(finding, _)| finding.cause.has_fix()) {
        let is_large = |(part, instance): &(&Part, Instance)| {
            part.sole_work(part.call(instance.call), &lifted.traits).is_some_and(|work| work.bytes() > SMALL_COPY)
        };
        let lacks_rate = finding.cause == Cause::PageableCopy && rates.is_none() && group.iter().any(is_large);
        let causes = vec![(finding.cause, finding.one_off)];
        let own = saving(&causes);
        if lacks_rate {
            let instant = Fix { causes, pinned_rates: Some([f64::INFINITY; 2]), scales: Vec::new() };
            finding.saving_limits = Some([own, saved_by(lifted.replay(&instant)).max(own)]);
        } else {
            finding.saving = Some(own);
        }
    }
    findings.extend(
        [Cause::GpuBound, Cause::HostBound].into_iter().filter_map(|cause| bound_by(cause, path, segments, wall)),
    );
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.likely_saving(), finding.blocked)));
    let saving_of_all = (!fixable.is_empty()).then(|| saving(&fixable));
    Priced { findings, replayed, saving_of_all, saving_of_waits: saving(&waits), pinned_rates }
}

fn describe(
    trace: &Trace,
    lifted: &Lifted,
    (cause, one_off): (Cause, bool),
    group: &Group,
    rate: Option<RateSource>,
) -> Finding {
    // A copy and the sync that completes it count once.
    let mut counted: Vec<(SpanRef, Nanos)> = Vec::with_capacity(group.len());
    let mut last_copy = None;
    for (part, instance) in group {
        let call = part.call(instance.call);
        let Some(span) = call.span else { continue };
        match counted.last_mut().filter(|_| call.completes_copy && last_copy == Some(instance.call - 1)) {
            Some((_, time)) => *time += instance.time,
            None => counted.push((span, instance.time)),
        }
        last_copy = Some(instance.call).filter(|_| !call.operations.is_empty());
    }
    if cause == Cause::DefaultStream {
        counted.sort_unstable();
        counted.dedup_by(|later, earlier| {
            earlier.1 += if later.0 == earlier.0 { later.1 } else { Nanos::ZERO };
            later.0 == earlier.0
        });
    }
    let span_of = |(part, instance): &(&Part, Instance)| {
        instance.operation.map(|at| part.operation(at).span).or(part.call(instance.call).span)
    };
    let origins = Sites::new(trace).group(counted.iter().copied());
    let (remedy, assumes) = advice::for_group(trace, &lifted.traits, cause, group, &origins, rate);
    let seen = group.iter().filter(|(_, instance)| instance.evidence == Evidence::Seen).count();
    Finding {
        cause,
        count: counted.len(),
        blocked: counted.iter().map(|&(_, time)| time).sum(),
        saving: None,
        saving_limits: None,
        one_off,
        evidence: if seen * 2 >= group.len() { Evidence::Seen } else { Evidence::Likely },
        spans: group.iter().filter_map(span_of).collect(),
        origins,
        remedy,
        assumes,
    }
}

/// The GPU's or the host's own work, where it is a good part of the critical path.
fn bound_by(cause: Cause, path: &CriticalPath, segments: &[Segment], wall: Nanos) -> Option<Finding> {
    let time = Some(path.time_of(cause)).filter(|&time| time > Nanos::ZERO && time >= wall / 4)?;
    let segments = segments.iter().filter(|segment| segment.cause == cause);
    let origins = if cause == Cause::GpuBound { &path.on_gpu } else { &path.on_host };
    Some(Finding {
        cause,
        count: segments.clone().count(),
        blocked: time,
        saving: None,
        saving_limits: None,
        one_off: false,
        evidence: Evidence::Seen,
        spans: segments.filter_map(|segment| segment.span).collect(),
        origins: origins.clone(),
        remedy: advice::for_bound(cause, origins.first().filter(|top| top.time >= time / 5), path.copying >= wall / 5),
        assumes: None,
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RateSource {
    Trace,
    Profile,
}

/// Bytes per nanosecond up and down between pinned memory and the device.
fn pinned_rates(trace: &Trace, lifted: &Lifted) -> Option<([f64; 2], RateSource)> {
    let profile = Profile::h100();
    let measured = [Direction::HostToDevice, Direction::DeviceToHost].map(|way| {
        let (mut bytes, mut time) = (0.0, 0.0);
        for part in &lifted.parts {
            for copy in &part.operations {
                let work = &lifted.traits[copy.label.index()];
                if work.way() == Some(way) && work.is_known_pinned && work.bytes() >= Bytes::mib(1) {
                    bytes += work.bytes().0 as f64;
                    time += copy.time.duration().as_f64() - copy.duplex_time.as_f64() * (1.0 - part.pace.duplex);
                }
            }
        }
        (time > 0.0).then(|| bytes / time)
    });
    if let [Some(up), Some(down)] = [measured[0].or(measured[1]), measured[1].or(measured[0])] {
        return Some(([up, down], RateSource::Trace));
    }
    let mut devices = trace.meta.processes.iter().flat_map(|process| process.devices.values()).peekable();
    let is_known = devices.peek().is_some() && devices.all(|device| device.name.contains("H100"));
    let built_in = is_known.then_some([profile.rates.upload, profile.rates.download]);
    let named = trace.meta.pinned_rates.filter(|rates| rates.iter().all(|rate| *rate >= Profile::SLOWEST_RATE));
    Some((named.or(built_in)?, RateSource::Profile))
}
