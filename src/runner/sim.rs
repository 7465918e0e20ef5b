//! The simulator as a device. Every pass is the same.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::pass::Pass;
use super::{Device, Machine, PassKind, RunError};
use crate::collector::{Basis, WorkId, WorkSpan};
use crate::model::{Call, CallIndex, PlannedProgram, Profile, Role, Schedule, simulate};
use crate::scenario::{Access, BufferIndex, Op, Plan, Region};
use crate::trace::{Cancelled, DeviceInfo, Interval, Nanos, ReadResult, Source, Timing};

pub struct Simulator<'a> {
    plan: &'a Plan,
    program: PlannedProgram,
    profile: &'a Profile,
}

impl<'a> Simulator<'a> {
    pub fn new(plan: &'a Plan, program: PlannedProgram, profile: &'a Profile) -> Result<Self, RunError> {
        plan.check_fits(&vec![profile.memory; plan.devices.len()], None)?;
        Ok(Self { plan, program, profile })
    }
}

impl Device for Simulator<'_> {
    fn machine(&self) -> Machine {
        let device = DeviceInfo {
            name: self.profile.name.clone(),
            multiprocessors: Some(self.profile.multiprocessors),
            threads_per_multiprocessor: Some(self.profile.threads_per_multiprocessor),
            blocks_per_multiprocessor: Some(self.profile.blocks_per_multiprocessor),
            shared_per_multiprocessor: self.profile.shared_per_multiprocessor,
            ..DeviceInfo::default()
        };
        Machine {
            source: Source::Simulated,
            timing: Timing::Simulated,
            devices: vec![device; self.plan.devices.len()],
            driver: None,
            pageable_access: self.profile.pageable_access,
            premises: None,
            profile: None,
        }
    }

    fn run_pass(&mut self, _: PassKind, _: &mut dyn FnMut(&Pass) -> Result<(), Cancelled>) -> Result<Pass, RunError> {
        let Schedule { graph, calls, nodes, holds } = simulate(&self.program, self.profile);
        let mut pass = Pass::of_steps(calls);
        for (operation, time) in graph.nodes().iter().zip(nodes) {
            if let Role::Work(_) = operation.role {
                let before = pass.work.last().map(|span| span.work).filter(|work| work.step == operation.call.0);
                let work = WorkId { step: operation.call.0, node: before.map_or(0, |before| before.node + 1) };
                pass.work.push(WorkSpan { work, time, basis: Basis::Exact });
            }
        }
        let mut held: Vec<CallIndex> = holds.into_iter().map(|(step, _)| step).collect();
        held.sort_unstable();
        let queries = pass.steps().map(|(step, _)| step);
        let queries = queries
            .filter(|&step| matches!(self.program.call(step), Call::EventQuery { .. } | Call::StreamQuery { .. }));
        let answer = |step| if held.binary_search(&step).is_ok() { ReadResult::NotReady } else { ReadResult::Ready };
        pass.reads = queries.map(|step| (step, answer(step))).chain(host_reads(self.plan, &pass)).collect();
        Ok(pass)
    }
}

/// The writes to one buffer that were submitted so far.
#[derive(Default)]
struct Writes {
    /// By the first byte of a stretch, then its end: when it is written.
    done_at: BTreeMap<(u64, u64), Nanos>,
    longest: u64,
}

impl Writes {
    fn add(&mut self, region: &Region, time: Nanos) {
        for piece in region.pieces() {
            self.longest = self.longest.max(piece.end - piece.start);
            let done = self.done_at.entry((piece.start, piece.end)).or_default();
            *done = time.max(*done);
        }
    }

    /// `now` never goes back, so writes that are done are forgotten.
    fn is_pending(&mut self, range: Range<u64>, now: Nanos) -> bool {
        let near = (range.start.saturating_sub(self.longest), 0)..(range.end, 0);
        let is_pending = self.done_at.range(near.clone()).any(|(&(_, end), &done)| end > range.start && done > now);
        if !is_pending {
            self.done_at.extract_if(near, |_, done| *done <= now).for_each(drop);
        }
        is_pending
    }
}

/// Whether each `HostRead` starts before its data is there: work that writes its range is still pending, or the buffer
/// still has starting contents other than the value.
fn host_reads(plan: &Plan, pass: &Pass) -> Vec<(CallIndex, ReadResult)> {
    let is_on_host =
        |&(step, _): &(CallIndex, Interval)| matches!(plan.step(step).op, Op::HostRead { .. } | Op::HostWrite { .. });
    let mut on_host: Vec<_> = pass.steps().filter(is_on_host).collect();
    on_host.sort_by_key(|&(_, time)| time);
    // Work is in the order it was submitted.
    let mut work = pass.work.iter().peekable();
    let mut writes: HashMap<BufferIndex, Writes> = HashMap::default();
    let judged = on_host.into_iter().filter_map(|(step, Interval { start, end })| {
        let was_submitted =
            |span: &&WorkSpan| pass.step(CallIndex(span.work.step)).is_some_and(|call| call.start < start);
        while let Some(span) = work.next_if(was_submitted) {
            let op = &plan.action(plan.work_of(CallIndex(span.work.step), span.work.node)).op;
            for (written, _) in op.accesses().into_iter().filter(|&(_, access)| access == Access::Write) {
                writes.entry(written.buffer).or_default().add(&written, span.time.end);
            }
        }
        let (region, _) = plan.step(step).op.accesses()[0];
        let Op::HostRead { value, .. } = plan.step(step).op else {
            writes.entry(region.buffer).or_default().add(&region, end);
            return None;
        };
        let is_early = match writes.get_mut(&region.buffer) {
            Some(writes) => writes.is_pending(region.hull(), start),
            None => plan.buffer(region.buffer).fill != Some(value),
        };
        Some((step, if is_early { ReadResult::BeforeData } else { ReadResult::AfterData }))
    });
    judged.collect()
}
