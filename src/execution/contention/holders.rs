//! Looks for what held each operation that started later than the rules account for.

use super::limits::{Fill, Fills};
use super::occupancy::Occupancies;
use super::{InReplays, Shared};
use crate::execution::joined::{Joined, Operation, Part};
use crate::execution::ordering::Ordering;
use crate::execution::tolerances::{CLOCK_SLACK, COPY_OVERLAP, KERNEL_OVERLAP, LONGEST_LATENCY, SUSPICIOUS_DELAY};
use crate::execution::waits::Waits;
use crate::execution::{Because, Evidence, Wait};
use crate::model::{Occupancy, Rule, Share, WorkIndex};
use crate::trace::{DeviceId, Effect, Interval, Kind, Mode, Nanos};

/// How many neighbours in time are considered, so that the cost of an operation is bounded.
const NEIGHBOURS: usize = 64;
/// Blocks don't tile a GPU exactly, so it counts as full from this share on.
const FULL: f32 = 0.95;

pub struct Finder<'a> {
    pub joined: &'a Joined,
    pub ordering: &'a Ordering,
    pub waits: &'a Waits,
    pub loads: &'a [Interval],
    /// There are more streams than hardware queues.
    pub shares_queues: bool,
}

impl Finder<'_> {
    pub fn on_device(&self, device: DeviceId, fills: &mut Fills) -> Vec<(WorkIndex, Wait)> {
        let joined = self.joined;
        // The operations that may still be running, or have just ended, each with its end.
        let (mut near, mut rivals, mut found) = (Vec::<(WorkIndex, Nanos)>::new(), Vec::new(), Vec::new());
        for &work in joined.by_start(device) {
            let (late, start) = (joined.operation(work), self.waits.start(joined, work));
            let is_late = start.delay > SUSPICIOUS_DELAY && joined.call(late.call).first_operation() == Some(work);
            if is_late || near.len() == NEIGHBOURS {
                near.retain(|&(_, end)| end + LONGEST_LATENCY > late.time.start);
            }
            if is_late {
                let others = near.iter().filter(|&&(other, end)| {
                    end > start.ready + COPY_OVERLAP && joined.operation(other).stream != late.stream
                });
                rivals.clear();
                rivals.extend(others.map(|&(other, _)| other));
                found.extend(self.holder(work, start.delay, &rivals, fills).map(|wait| (work, wait)));
            }
            if near.len() == NEIGHBOURS {
                near.drain(..NEIGHBOURS / 4);
            }
            near.push((work, late.time.end));
        }
        found
    }

    fn holder(&self, work: WorkIndex, delay: Nanos, rivals: &[WorkIndex], fills: &mut Fills) -> Option<Wait> {
        let (joined, late) = (self.joined, self.joined.operation(work));
        let just_ended = |test: &dyn Fn(WorkIndex) -> bool| {
            let end = |&other: &WorkIndex| joined.operation(other).time.end;
            rivals
                .iter()
                .copied()
                .filter(|other| end(other) <= late.time.start + KERNEL_OVERLAP && test(*other))
                .max_by_key(end)
        };
        let shared = |on, what, evidence| Some(Wait { on, because: Because::Shared(what), evidence });
        let way = joined.meaning(work).way();
        if let Some(copy) = way.and_then(|_| just_ended(&|other| joined.meaning(other).way() == way)) {
            return shared(copy, Shared::CopyEngine, Evidence::Stated);
        }
        if let Some(on) =
            just_ended(&|other| self.ordering.has_unknown_wait_between(joined.operation(other).call, late.call))
        {
            return Some(Wait { on, because: Because::Rule(Rule::Event), evidence: Evidence::Inferred });
        }
        let was_loaded = delay > LONGEST_LATENCY && joined.call(late.call).time.clipped(self.loads).next().is_some();
        if let Some(last) = just_ended(&|other| was_loaded && joined.operation(other).call < late.call) {
            return shared(last, Shared::Loading, Evidence::Stated);
        }
        if way.is_none() {
            let is_kernel = |other: WorkIndex| joined.meaning(other).kind == Kind::Kernel;
            let own = fills.of(late.label);
            let (mut filled, mut is_known, mut widest) = (0.0, own.is_known, None::<(WorkIndex, f32)>);
            for &other in rivals.iter().filter(|&&other| {
                is_kernel(other) && joined.operation(other).time.start + KERNEL_OVERLAP < late.time.start
            }) {
                let Fill { share, is_known: is_its_known, .. } = fills.of(joined.operation(other).label);
                let share = share.unwrap_or(1.0);
                (filled, is_known) = (filled + share, is_known && is_its_known);
                widest = widest.filter(|&(_, most)| most > share).or(Some((other, share)));
            }
            if filled + own.share.unwrap_or(0.0) >= FULL {
                match (just_ended(&is_kernel), widest) {
                    (Some(kernel), _) => return shared(kernel, Shared::Multiprocessors, Evidence::stated_if(is_known)),
                    (None, Some((kernel, _))) if filled >= FULL => {
                        return shared(kernel, Shared::Multiprocessors, Evidence::Inferred);
                    }
                    _ => {}
                }
            }
        }
        if let Some(ahead) = just_ended(&|other| self.shares_queues && joined.operation(other).call < late.call) {
            return shared(ahead, Shared::HardwareQueue, Evidence::Inferred);
        }
        // Some devices have one copy engine for both ways. One that ran a copy each way at once doesn't.
        let is_lone_copy = |other: WorkIndex| {
            let overlaps = |&third: &WorkIndex| {
                let opposite = joined.meaning(third).way().is_some_and(|its| Some(its) != joined.meaning(other).way());
                opposite && joined.operation(third).time.intersection(joined.operation(other).time).is_some()
            };
            joined.meaning(other).way().is_some() && !rivals.iter().any(overlaps)
        };
        let opposite = way.filter(|_| delay > LONGEST_LATENCY).and_then(|_| just_ended(&is_lone_copy));
        shared(opposite?, Shared::CopyEngine, Evidence::Inferred)
    }

    /// A plain copy between devices, or an event that the source doesn't identify, can hold work on another device.
    /// `held` is sorted.
    pub fn across_devices(&self, part: &Part, held: &[(WorkIndex, Wait)]) -> Vec<(WorkIndex, Wait)> {
        let joined = self.joined;
        let end = |work: WorkIndex| joined.operation(work).time.end;
        let mut by_end: Vec<WorkIndex> = part.operations().collect();
        by_end.sort_by_key(|&work| end(work));
        let is_plain_peer_copy = |work: WorkIndex| {
            joined.meaning(work).is_peer_copy && joined.effect(joined.operation(work).call) == Effect::Copy(Mode::Plain)
        };
        let holder = |work: WorkIndex| {
            let (late, start): (&Operation, _) = (joined.operation(work), self.waits.start(joined, work));
            let is_accounted_for =
                start.held_for > Nanos::ZERO || held.binary_search_by_key(&work, |row| row.0).is_ok();
            if start.unexplained() == Nanos::ZERO || is_accounted_for {
                return None;
            }
            let ended =
                by_end[..by_end.partition_point(|&other| end(other) <= late.time.start + CLOCK_SLACK)].iter().rev();
            let mut ended = ended.take_while(|&&other| end(other) + LONGEST_LATENCY > late.time.start).take(NEIGHBOURS);
            ended.find_map(|&on| {
                let call = joined.operation(on).call;
                let rule = match is_plain_peer_copy(work) || is_plain_peer_copy(on) {
                    true => Rule::PeerCopy,
                    false => self.ordering.has_unknown_wait_between(call, late.call).then_some(Rule::Event)?,
                };
                let is_elsewhere = call < late.call && joined.device_of(on) != joined.device_of(work);
                is_elsewhere.then_some((work, Wait { on, because: Because::Rule(rule), evidence: Evidence::Inferred }))
            })
        };
        part.operations().filter_map(holder).collect()
    }
}

pub fn in_replays(joined: &Joined, waits: &Waits, occupancies: &Occupancies, work: WorkIndex, wait: Wait) -> InReplays {
    let (late, holder) = (joined.operation(work), joined.operation(wait.on));
    if holder.call < late.call && holder.time.end <= late.time.end {
        return InReplays::Follows;
    }
    let competes = match (wait.because, occupancies.get(work), occupancies.get(wait.on)) {
        // A near tie could go either way.
        _ if holder.time.start + SUSPICIOUS_DELAY > waits.start(joined, work).ready => false,
        (Because::Shared(Shared::CopyEngine), Occupancy::CopyEngine, Occupancy::CopyEngine) => {
            joined.meaning(work).way() == joined.meaning(wait.on).way()
        }
        (
            Because::Shared(Shared::Multiprocessors),
            Occupancy::Multiprocessors(_),
            Occupancy::Multiprocessors(share),
        ) => share.parts == Share::WHOLE,
        _ => false,
    };
    if competes { InReplays::Competes } else { InReplays::KeepsDelay }
}
