//! Which kernels on different ranks are one collective.
//!
//! The ranks of a group make its calls in one order. That gives a candidate match, and its ends give the clocks. It is
//! believed only if on those clocks nearly all its collectives have an instant at which every rank was inside.

use std::cmp::Reverse;

use foldhash::HashMap;
use rayon::prelude::*;

use super::clock::{Clock, distance, median};
use crate::trace::{Group, Interval, Nanos, Process, ProcessId, Span, Trace};

/// Ranks that began to record at different times are lined up by trying this many places to each side, on this many ends.
const SLIPS_TRIED: usize = 64;
const ENDS_COMPARED: usize = 64;
/// How far off an aligned clock may still be.
const CLOCK_ERROR: Nanos = Nanos::micros(30);
/// Any one kernel can be laid over another, so fewer of no stated group prove nothing about clocks.
const FEWEST_TO_MOVE_CLOCKS: usize = 3;

/// Kernels that are matched in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    Stated(Group),
    /// No group is stated, so it is taken to be all ranks. This is a checksum of the kernel's name.
    Named(u32),
}

impl Series {
    pub fn of(trace: &Trace, process: ProcessId, span: &Span) -> Self {
        let stated = trace.collective(process, span);
        stated.map_or_else(|| Self::Named(crc32fast::hash(trace.name(span).as_bytes())), |it| Self::Stated(it.group))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Kernel<T> {
    pub series: Series,
    /// A position in the list of members.
    pub member: u32,
    pub time: Interval,
    pub id: T,
}

impl<T> Kernel<T> {
    pub fn new(trace: &Trace, process: ProcessId, span: &Span, member: usize, id: T) -> Self {
        Self { series: Series::of(trace, process, span), member: member as u32, time: span.time, id }
    }
}

pub struct Matching<T> {
    /// The kernels of one collective after another, with times on the common clock.
    pub kernels: Vec<Kernel<T>>,
    /// How many each has.
    pub sizes: Vec<u32>,
    /// By member. `None` for one that is in no collective.
    pub clocks: Vec<Option<Clock>>,
    /// Some group has ranks that the trace lacks.
    pub lacks_ranks: bool,
}

/// One series: each member's kernels, cut to those that all have.
struct Candidate<'a, T> {
    lists: Vec<&'a [Kernel<T>]>,
}

impl<T: Copy + Send + Sync> Matching<T> {
    pub fn of(mut kernels: Vec<Kernel<T>>, members: &[&Process]) -> Self {
        kernels.par_sort_unstable_by_key(|kernel| (kernel.series, kernel.member, kernel.time));
        let mut matching =
            Self { kernels: Vec::new(), sizes: Vec::new(), clocks: vec![None; members.len()], lacks_ranks: false };
        let whole_job = members.iter().flat_map(|it| [it.rank.map(|rank| rank.saturating_add(1)), it.world_size]);
        let whole_job = whole_job.flatten().max().map_or(members.len(), |size| members.len().max(size as usize));
        let mut candidates = Vec::new();
        for series in kernels.chunk_by(|a, b| a.series == b.series) {
            let lists: Vec<_> = series.chunk_by(|a, b| a.member == b.member).collect();
            let size = if let Series::Stated(group) = series[0].series { group.size as usize } else { whole_job };
            matching.lacks_ranks |= lists.len() < size && members.len() < whole_job.max(size);
            if lists.len() == size && size > 1 {
                candidates.extend(Candidate::lined_up(lists));
            }
        }
        // The largest groups set the clocks, and each later one starts from a member whose clock is set, if any is.
        candidates.sort_by_key(|it| Reverse((it.lists.len(), it.lists[0].len())));
        let mut may_begin = true;
        while !candidates.is_empty() {
            let count = candidates.len();
            candidates.retain(|candidate| {
                let is_due = may_begin || candidate.anchor(&matching.clocks).is_some();
                may_begin &= !(is_due && matching.add(candidate, members));
                !is_due
            });
            may_begin = candidates.len() == count;
        }
        matching
    }

    /// Returns whether it is believed. If not, it adds nothing.
    fn add(&mut self, candidate: &Candidate<T>, members: &[&Process]) -> bool {
        let believed = [true, false].into_iter().find_map(|trusts_hosts| {
            let clocks = candidate.clocks(&self.clocks, members, trusts_hosts);
            let met: Vec<usize> = (0..candidate.lists[0].len()).filter(|&at| candidate.meets(at, &clocks)).collect();
            (met.len() * 10 >= candidate.lists[0].len() * 9).then_some((clocks, met))
        });
        let Some((clocks, met)) = believed else { return false };
        for (list, &clock) in candidate.lists.iter().zip(&clocks) {
            self.clocks[list[0].member as usize] = Some(clock);
        }
        for at in met {
            self.kernels.extend(candidate.at(at, &clocks));
            self.sizes.push(clocks.len() as u32);
        }
        true
    }
}

impl<'a, T: Copy> Candidate<'a, T> {
    fn lined_up(lists: Vec<&'a [Kernel<T>]>) -> Option<Self> {
        let slips: Vec<isize> = lists.iter().map(|list| slip(lists[0], list)).collect();
        // In places of the first list.
        let start = slips.iter().map(|slip| -slip).max()?;
        let end = lists.iter().zip(&slips).map(|(list, slip)| list.len() as isize - slip).min()?;
        let cut = |(list, slip): (&&'a [Kernel<T>], isize)| &list[(start + slip) as usize..(end + slip) as usize];
        (start < end).then(|| Self { lists: lists.iter().zip(slips).map(cut).collect() })
    }

    fn anchor(&self, known: &[Option<Clock>]) -> Option<(usize, Clock)> {
        self.lists.iter().enumerate().find_map(|(index, list)| Some((index, known[list[0].member as usize]?)))
    }

    /// By list. Processes on one host have one clock, which is better evidence than ends: ranks that take turns on one
    /// GPU end a time slice apart.
    fn clocks(&self, known: &[Option<Clock>], members: &[&Process], trusts_hosts: bool) -> Vec<Clock> {
        let (anchor, its_clock) = self.anchor(known).unwrap_or_default();
        let host = |list: &[Kernel<T>]| members[list[0].member as usize].host.as_deref().filter(|_| trusts_hosts);
        let mut of_hosts: HashMap<&str, Clock> =
            host(self.lists[anchor]).map(|it| (it, its_clock)).into_iter().collect();
        let may_move =
            matches!(self.lists[0][0].series, Series::Stated(_)) || self.lists[0].len() >= FEWEST_TO_MOVE_CLOCKS;
        let fitted = |list: &[Kernel<T>]| {
            let ends =
                list.iter().zip(self.lists[anchor]).map(|(own, it)| (own.time.end, its_clock.to_common(it.time.end)));
            if may_move { Clock::fitted(&ends.collect::<Vec<_>>()) } else { Clock::default() }
        };
        let clock = |list: &&[Kernel<T>]| match (known[list[0].member as usize], host(list)) {
            (Some(clock), _) => clock,
            (None, Some(host)) => *of_hosts.entry(host).or_insert_with(|| fitted(list)),
            (None, None) => fitted(list),
        };
        self.lists.iter().map(clock).collect()
    }

    fn at(&self, place: usize, clocks: &[Clock]) -> impl Iterator<Item = Kernel<T>> {
        self.lists.iter().zip(clocks).map(move |(list, clock)| {
            let Interval { start, end } = list[place].time;
            Kernel { time: Interval { start: clock.to_common(start), end: clock.to_common(end) }, ..list[place] }
        })
    }

    fn meets(&self, place: usize, clocks: &[Clock]) -> bool {
        let (last_start, first_end) = self
            .at(place, clocks)
            .fold((Nanos(i64::MIN), Nanos::MAX), |(start, end), it| (start.max(it.time.start), end.min(it.time.end)));
        last_start <= first_end + CLOCK_ERROR
    }
}

/// How many places later a collective of `first` stands in `other`. The times from each end to the next are the same on
/// all ranks, whatever their clocks, so the right slip is where those agree. It is 0 unless another is far better.
fn slip<T>(first: &[Kernel<T>], other: &[Kernel<T>]) -> isize {
    let pauses = |list: &[Kernel<T>]| -> Vec<Nanos> {
        list.windows(2).take(SLIPS_TRIED + ENDS_COMPARED).map(|pair| pair[1].time.end - pair[0].time.end).collect()
    };
    let (first, other) = (pauses(first), pauses(other));
    let most = SLIPS_TRIED.min(first.len().max(other.len()).saturating_sub(first.len().min(other.len()).max(8) / 2));
    let misfit = |slip: isize| {
        let (first, other) = (first.get((-slip).max(0) as usize..)?, other.get(slip.max(0) as usize..)?);
        let distances = first.iter().zip(other).take(ENDS_COMPARED).map(|(&a, &b)| distance(a, b));
        (distances.len() >= 4).then(|| median(distances))
    };
    let Some(unslipped) = misfit(0) else { return 0 };
    let best = (1..=most as isize).flat_map(|slip| [slip, -slip]).filter_map(|slip| Some((misfit(slip)?, slip)));
    best.min_by_key(|&(misfit, _)| misfit).filter(|&(misfit, _)| misfit * 4 < unslipped).map_or(0, |(_, slip)| slip)
}
