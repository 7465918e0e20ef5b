//! The collectives that tie ranks together.
//!
//! A collective can move data only once its last rank has arrived, and then ends on all at nearly one instant. So each
//! of its kernels is a wait for that rank, and then the transfer.

use std::collections::BTreeMap;
use std::ops::Range;

use super::joined::Joined;
use super::sparse::Sparse;
use super::{Evidence, tolerances};
use crate::model::{MeetingIndex, WorkIndex};
use crate::ranks::{Kernel, Matching, Series};
use crate::trace::{Nanos, Process, Span, Trace};

/// One rank's kernel in a collective.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub meeting: MeetingIndex,
    /// From its start to that of the last rank's kernel.
    pub wait: Nanos,
    /// How long after the median of the other ranks it started.
    pub lateness: Nanos,
}

#[derive(Debug, Clone)]
pub struct Meeting {
    kernels: Range<u32>,
    pub last: WorkIndex,
    /// By how much that came after the one before.
    pub margin: Nanos,
    /// Inferred if nothing says which ranks take part.
    pub evidence: Evidence,
}

#[derive(Debug, Clone, Default)]
pub struct Collectives {
    pub meetings: Vec<Meeting>,
    kernels: Vec<WorkIndex>,
    pub arrivals: Sparse<WorkIndex, Arrival>,
    pub lacks_ranks: bool,
}

impl Collectives {
    pub(super) fn of(trace: &Trace, joined: &Joined) -> Self {
        let (mut all, mut arrivals) = (Self::default(), Vec::new());
        if !joined.meanings.iter().any(|meaning| meaning.is_communication) {
            return all;
        }
        let mut windows = BTreeMap::<usize, (Vec<&Process>, Vec<Kernel<WorkIndex>>, Nanos)>::new();
        for part in &joined.parts {
            let (members, kernels, length) = windows.entry(part.window).or_default();
            let own: Vec<_> = part.operations().filter(|&work| joined.meaning(work).is_communication).collect();
            // One process that drives several GPUs is not one rank.
            if !own.is_empty() && own.iter().all(|&work| joined.device_of(work) == joined.device_of(own[0])) {
                kernels.extend(own.into_iter().map(|work| {
                    let operation = joined.operation(work);
                    let span = Span { time: operation.time, ..trace.span(trace.locate(operation.span)) };
                    Kernel::new(trace, part.process, &span, members.len(), work)
                }));
                members.push(trace.meta.process(part.process));
                *length = part.time.duration();
            }
        }
        for (members, kernels, length) in windows.into_values() {
            let matching = Matching::of(kernels, &members);
            all.lacks_ranks |= matching.lacks_ranks;
            // Files are put on one clock when they are merged. One file whose clocks still differ can't be replayed as a job.
            let most = length.as_f64() * tolerances::REPLAY_ERROR;
            if matching.clocks.iter().flatten().all(|clock| clock.ahead.as_f64().abs() <= most) {
                let mut rest = &matching.kernels[..];
                for &size in &matching.sizes {
                    all.add(rest.split_off(..size as usize).expect("its kernels"), &mut arrivals);
                }
            }
        }
        Self { arrivals: Sparse::new(arrivals), ..all }
    }

    fn add(&mut self, kernels: &[Kernel<WorkIndex>], arrivals: &mut Vec<(WorkIndex, Arrival)>) {
        let last = kernels.iter().max_by_key(|kernel| kernel.time.start).expect("two or more");
        let mut starts: Vec<Nanos> = kernels.iter().map(|kernel| kernel.time.start).collect();
        starts.sort_unstable();
        let (meeting, before_last) = (MeetingIndex(self.meetings.len() as u32), starts[starts.len() - 2]);
        let usual = starts[(starts.len() - 2) / 2];
        arrivals.extend(kernels.iter().map(|&Kernel { time, id, .. }| {
            let (wait, lateness) = (last.time.start.min(time.end) - time.start, (time.start - usual).max(Nanos::ZERO));
            (id, Arrival { meeting, wait, lateness })
        }));
        let start = self.kernels.len() as u32;
        self.kernels.extend(kernels.iter().map(|kernel| kernel.id));
        self.meetings.push(Meeting {
            kernels: start..self.kernels.len() as u32,
            last: last.id,
            margin: last.time.start - before_last,
            evidence: Evidence::stated_if(matches!(last.series, Series::Stated(_))),
        });
    }

    pub fn meeting(&self, meeting: MeetingIndex) -> &Meeting {
        &self.meetings[meeting.0 as usize]
    }

    /// The last rank's kernel, if this one waited for it for longer than any work takes to start.
    #[inline]
    pub fn awaited_by(&self, work: WorkIndex) -> Option<WorkIndex> {
        let arrival = self.arrivals.get(work).filter(|arrival| arrival.wait > tolerances::LONGEST_LATENCY)?;
        Some(self.meeting(arrival.meeting).last)
    }

    pub fn kernels(&self, meeting: &Meeting) -> &[WorkIndex] {
        &self.kernels[meeting.kernels.start as usize..meeting.kernels.end as usize]
    }
}
