//! What ties the ranks of a job together: which kernels are one collective, and what their ends say of the clocks.
//!
//! Merging files needs the clocks, and the execution needs the collectives, so this lies below both.

mod clock;
mod matching;

use std::collections::BTreeMap;

pub use self::matching::{Kernel, Matching, Series};
use crate::names::communicates;
use crate::trace::{Nanos, Process, ProcessId, Trace};

/// By label.
pub fn is_communication(trace: &Trace) -> Vec<bool> {
    trace.labels.iter().map(|(_, label)| communicates(label.kind, trace.labels.name(label.name))).collect()
}

/// What the ends of their collectives say of several files' clocks.
pub struct FileClocks {
    /// By file: how far its clock is ahead.
    pub ahead: Vec<Nanos>,
    /// The largest of the ranks' median errors.
    pub error: Nanos,
}

impl FileClocks {
    /// Each file comes with what is added to its times. Files of one rank are windows on it, and have one clock. `None`
    /// if the clocks agree, or can't be compared.
    pub fn of(files: &[(&Trace, Nanos)]) -> Option<Self> {
        let (mut members, mut by_rank, mut kernels) = (Vec::<&Process>::new(), BTreeMap::new(), Vec::new());
        let mut member_of = vec![None::<(ProcessId, usize)>; files.len()];
        for (&(trace, shift), member) in files.iter().zip(&mut member_of) {
            let communicates = is_communication(trace);
            let streams = trace.tracks().iter().filter(|track| track.key.operations_of().is_some());
            for track in streams.filter(|_| communicates.contains(&true)) {
                let spans = track.lanes().iter().flat_map(|lane| lane.iter());
                for span in spans.filter(|span| communicates[span.label.index()]) {
                    let (process, index) = *member.get_or_insert_with(|| {
                        let (process, next) = (trace.meta.process(track.key.process), members.len());
                        let index = process.rank.map_or(next, |rank| *by_rank.entry(rank).or_insert(next));
                        members.extend((index == next).then_some(process));
                        (track.key.process, index)
                    });
                    (process == track.key.process).then_some(())?;
                    kernels.push(Kernel::new(trace, process, &span.shifted(shift), index, ()));
                }
            }
        }
        let clocks = Matching::of(kernels, &members).clocks;
        let ahead = |member: Option<(ProcessId, usize)>| Some(clocks[member?.1]?.ahead);
        let ahead: Vec<Nanos> = member_of.into_iter().map(|member| ahead(member).unwrap_or_default()).collect();
        let error = clocks.iter().flatten().map(|clock| clock.error).max()?;
        ahead.iter().any(|&ahead| ahead != Nanos::ZERO).then_some(Self { ahead, error })
    }
}
