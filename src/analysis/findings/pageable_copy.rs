//! A copy went through the driver's staging buffers, which is slow and keeps the calling thread. With the fix its memory
//! is pinned.

use super::blocking_copy::Purpose;
use super::explicit_sync::is_avoidable;
use super::{BlockingCopy, Case, Cause, Diagnosis, Finding, Instance};
use crate::execution::tolerances::{FASTEST_STAGING, LARGE_COPY};
use crate::execution::{Evidence, Execution, Meaning, Role, Why};
use crate::model::{CallIndex, Invocation, Occupancy, Profile, Reason, Rewrite, Task, WorkIndex};
use crate::trace::{Direction, Effect, Memory, Mode, Nanos, PcieLink, Trace};

/// A remedy names no more of a scenario's buffers than its first so many copies use.
const COPIES_NAMED: usize = 64;

/// The share of a link's raw rate that a pinned copy gets. An H100 and an H200 had 0.83 to 0.88 on PCIe 5.
const LINK_EFFICIENCY: f64 = 0.85;

pub struct PageableCopy;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RateSource {
    Trace,
    Profile,
    /// The link as it was recorded, or else as the GPU's model has it.
    Link(PcieLink),
}

/// Bytes a nanosecond up and down between pinned memory and the device.
type Rates = [f64; 2];

/// A call that returned sooner than a thread could copy the bytes had the GPU reach pageable memory itself.
fn is_staged(execution: &Execution, call: CallIndex) -> bool {
    execution.sole_work(call).is_some_and(|work| {
        let took_its_time = match work.way() {
            Some(Direction::DeviceToHost) => execution.ordering.holds(call),
            _ => execution.call(call).time.duration().as_f64() * FASTEST_STAGING >= work.bytes().0 as f64,
        };
        work.is_pageable() && (took_its_time || execution.why(call).is_some())
    })
}

fn is_large_and_staged(execution: &Execution, call: CallIndex) -> bool {
    is_staged(execution, call) && execution.sole_work(call).is_some_and(|work| !work.is_small())
}

/// When a plain copy of pageable memory reached the front of its stream. The wait until then is down to its being
/// plain, and the rest to its memory.
pub(super) fn turn_of(execution: &Execution, call: CallIndex) -> Option<Nanos> {
    let (time, work) = (execution.call(call).time, execution.call(call).sole_operation()?);
    is_large_and_staged(execution, call).then(|| execution.start(work).ready.clamp(time.start, time.end))
}

impl Diagnosis for PageableCopy {
    fn claims(&self, execution: &Execution, call: CallIndex, pair: Option<BlockingCopy>) -> bool {
        match pair {
            Some(pair) => {
                pair.purpose == Purpose::MovesPageableData && (call == pair.copy || is_avoidable(execution, pair.sync))
            }
            None => execution.why(call) == Some(Why::Rule(Reason::PageableCopy)) || is_staged(execution, call),
        }
    }

    fn explains_call(&self, _: &Execution, _: CallIndex, is_claimed: bool) -> bool {
        is_claimed
    }

    fn explains_transfer(&self, execution: &Execution, work: WorkIndex, meaning: &Meaning) -> bool {
        meaning.is_pageable() && is_staged(execution, execution.operation(work).call)
    }

    fn instances(&self, case: &Case, cause: Cause, found: &mut dyn FnMut(Instance)) {
        let staged =
            |call| is_large_and_staged(case, call).then(|| Instance::of_call(call, Nanos::ZERO, Evidence::Stated));
        case.claimed(cause).filter_map(|call| case.claimed_wait(call).or_else(|| staged(call))).for_each(&mut *found);
        for plain in case.blocked_claims(Cause::SyncCopy) {
            turn_of(case, plain.call)
                .into_iter()
                .for_each(|turn| found(Instance { time: case.call(plain.call).time.end - turn, ..plain }));
        }
    }

    fn matters(&self, _: &Case, _: &Finding) -> bool {
        true
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let calls = || calls_of(case, finding);
        let mut buffers: Vec<_> =
            calls().take(COPIES_NAMED).filter_map(|call| case.buffer_of(case.trace, call)).map(str::to_owned).collect();
        buffers.sort();
        buffers.dedup();
        let stops_waiting = calls().any(|call| case.effect(call) == Effect::Copy(Mode::Async));
        let circumstances = &mut finding.circumstances;
        (circumstances.buffers, circumstances.stops_waiting) = (buffers, stops_waiting);
        circumstances.rate = pinned_rates(case).map(|(_, source)| source);
    }

    fn rewrite<'a>(&self, case: Case<'a>, one_off: bool) -> Option<Box<dyn Rewrite + 'a>> {
        Some(Box::new(Pin { case, one_off, rates: pinned_rates(&case).map(|(rates, _)| rates) }))
    }

    fn best_rewrite<'a>(&self, case: Case<'a>, finding: &Finding) -> Option<Box<dyn Rewrite + 'a>> {
        let lacks_rate = finding.circumstances.rate.is_none()
            && calls_of(&case, finding).any(|call| is_large_and_staged(&case, call));
        lacks_rate.then(|| Box::new(Pin { case, one_off: finding.one_off, rates: Some([f64::INFINITY; 2]) }) as _)
    }
}

fn calls_of(case: &Case, finding: &Finding) -> impl Iterator<Item = CallIndex> {
    let calls = case.claimed(Cause::PageableCopy).chain(case.claimed(Cause::SyncCopy));
    calls.filter(|&call| case.call(call).span.is_some_and(|span| finding.spans.contains(span)))
}

/// From the trace's own pinned copies, a profile of its GPU, or its link.
fn pinned_rates(case: &Case) -> Option<(Rates, RateSource)> {
    let mut totals = [(0.0, 0.0); 2];
    let is_large_and_pinned = |work: &Meaning| work.host_memory == Some(Memory::Pinned) && work.bytes() >= LARGE_COPY;
    let has_any = case.meanings.iter().any(is_large_and_pinned);
    let operations = (0..case.operations.len() as u32).map(WorkIndex).take_while(|_| has_any);
    for copy in operations.filter(|&work| is_large_and_pinned(case.meaning(work))) {
        let time = case.operation(copy).time.duration() - case.contention.lost_to_duplex(case.part_of_work(copy), copy);
        let total = &mut totals[usize::from(case.meaning(copy).way() == Some(Direction::DeviceToHost))];
        *total = (total.0 + case.meaning(copy).bytes().0 as f64, total.1 + time.as_f64());
    }
    let [up, down] = totals.map(|(bytes, time)| (time > 0.0).then(|| bytes / time));
    if let Some((up, down)) = up.or(down).zip(down.or(up)) {
        return Some(([up, down], RateSource::Trace));
    }
    let named = case.trace.meta.pinned_rates.filter(|rates| rates.iter().all(|rate| *rate >= Profile::SLOWEST_RATE));
    let built_in =
        Profile::built_in_for(&case.trace.meta).map(|profile| [profile.rates.upload, profile.rates.download]);
    named.or(built_in).map(|rates| (rates, RateSource::Profile)).or_else(|| {
        let link = link_of(case.trace)?;
        Some(([link.raw_rate()? * LINK_EFFICIENCY; 2], RateSource::Link(link)))
    })
}

/// The slowest of the GPUs' links, if all are known.
fn link_of(trace: &Trace) -> Option<PcieLink> {
    let of_model = |name: &str| {
        let (_, generation) = [(Role::OnPcie3, 3), (Role::OnPcie4, 4), (Role::OnPcie5, 5)]
            .into_iter()
            .find(|(role, _)| role.fits(name))?;
        Some(PcieLink { generation, lanes: 16 })
    };
    let devices = trace.meta.processes.iter().flat_map(|process| process.devices.values());
    let recorded: Vec<PcieLink> = devices.clone().filter_map(|device| device.link).collect();
    let links = if recorded.is_empty() {
        devices.map(|device| of_model(&device.name)).collect::<Option<_>>()?
    } else {
        recorded
    };
    links.into_iter().min_by_key(|link| (link.raw_rate().unwrap_or(0.0) * 1e3) as u64)
}

struct Pin<'a> {
    case: Case<'a>,
    one_off: bool,
    /// Without them, copies get no faster.
    rates: Option<Rates>,
}

impl Pin<'_> {
    #[inline]
    fn pins(&self, call: CallIndex) -> bool {
        let is_plain = || self.case.effect(call).mode() == Some(Mode::Plain);
        let is_meant = self.case.claim(call).is_some_and(|claim| claim == Cause::PageableCopy || is_plain());
        is_meant
            && self.case.is_one_off(call) == self.one_off
            && self.case.sole_work(call).is_some_and(Meaning::is_pageable)
    }
}

impl Rewrite for Pin<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        let case = &self.case;
        let is_fixed = case.is_fixed(call, Cause::PageableCopy, self.one_off);
        if is_fixed && case.is_sync(call) {
            return invocation.remove();
        }
        if is_fixed {
            // With nothing after it, the wait for a download is how the program gets its result.
            let is_download = case.sole_work(call).and_then(Meaning::way) == Some(Direction::DeviceToHost);
            let is_needed = is_download && case.ordering.holds(call) && !case.has_work_after(call);
            invocation.call.set_mode(if is_needed {
                Mode::ReturnsResult
            } else {
                case.effect(call).mode().unwrap_or(Mode::Async)
            });
        }
        if is_fixed || self.pins(call) {
            invocation.make_brief(case.usual(call).launch);
        }
    }

    fn work(&self, work: WorkIndex, task: &mut Task) {
        let call = self.case.operation(work).call;
        if !self.pins(call) {
            return;
        }
        // Staged copies from several threads can overlap, but once pinned they take turns.
        (task.work, task.occupancy) = (task.work.pinned(), Occupancy::CopyEngine);
        task.latency = task.latency.min(self.case.usual(call).gap);
        if let Some(rates) = self.rates {
            let meaning = self.case.meaning(work);
            let transfer =
                meaning.bytes().0 as f64 / rates[usize::from(meaning.way() == Some(Direction::DeviceToHost))];
            *task.work.time_mut() = task.work.time().min(self.case.usual(call).gap + Nanos::rounded(transfer));
        }
    }
}
