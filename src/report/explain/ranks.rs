//! The words for a job of several ranks: who was late and why, and what its collectives' time was.

use std::io::{self, Write};

use super::text::Writer;
use crate::analysis::explain::{Cause, Evidence, Explanation, InCollective, Slowness};
use crate::report::counted;
use crate::trace::{ProcessId, SpanRef, Trace};

/// Of the ranks that kept the others waiting longest.
const RANKS_NAMED: usize = 3;

pub(crate) fn rank_name(explanation: &Explanation, process: ProcessId) -> String {
    explanation.breakdown.of_process(process).map_or_else(|| "one rank".to_owned(), |rank| rank.name.to_string())
}

/// Such as "rank 5, which spends longer on data loading".
pub(super) fn who_and_why(explanation: &Explanation, slowest: Option<ProcessId>, reason: Slowness) -> String {
    let why = match reason {
        Slowness::Host(None | Some(Cause::HostCode)) => "is slower on the host".to_owned(),
        Slowness::Host(Some(cause)) => format!("spends longer on {}", cause.in_a_sentence()),
        Slowness::SlowerKernels => "runs the same kernels more slowly".to_owned(),
        Slowness::MoreWork => "has more GPU work".to_owned(),
    };
    match slowest {
        Some(process) => format!("{}, which {why}", rank_name(explanation, process)),
        None => format!("different ranks in turn, each when it {why}"),
    }
}

pub(super) fn for_straggler(explanation: &Explanation, slowest: Option<ProcessId>, reason: Slowness) -> String {
    let advice = match (reason, slowest) {
        (Slowness::Host(Some(Cause::GarbageCollection)), _) => {
            "Call gc.disable(), and gc.collect() in the same step on every rank."
        }
        (Slowness::Host(_), Some(_)) => "Share that work evenly, or take it out of the loop.",
        (Slowness::Host(_), None) => "Do occasional work in the same step on every rank, or ahead of time.",
        (Slowness::SlowerKernels, Some(_)) => "Check that GPU's clocks, temperature and other users with nvidia-smi.",
        (Slowness::SlowerKernels | Slowness::MoreWork, _) => {
            "Give the ranks equal work, such as equal numbers of tokens."
        }
    };
    format!("The others wait for {}. {advice}", who_and_why(explanation, slowest, reason))
}

pub(super) fn about_collective(trace: &Trace, explanation: &Explanation, own: SpanRef, story: InCollective) -> String {
    let InCollective { ranks, last, margin, wait, evidence } = story;
    let likely = if evidence == Evidence::Inferred { "likely " } else { "" };
    let (name, transfer) =
        (rank_name(explanation, trace.track(last.track).key.process), trace.span(own).time.duration() - wait);
    match last == own {
        true => format!("Of {ranks} ranks it {likely}came last, by {margin}. The transfer took {transfer}."),
        false => {
            format!("It {likely}waited {wait} for {name}, the last of {ranks} ranks. The transfer took {transfer}.")
        }
    }
}

impl Writer<'_> {
    pub(super) fn collectives(&mut self) -> io::Result<()> {
        let (explanation, all) = (self.explanation, &self.explanation.communication);
        if all.kinds.is_empty() {
            return Ok(());
        }
        writeln!(
            self.out,
            "\n{:<18}{:>6}{:>8}{:>10}{:>10}{:>10}",
            "Collectives", "ranks", "count", "waiting", "transfer", "bus GB/s"
        )?;
        for kind in &all.kinds {
            let (name, bandwidth) = (kind.pattern.name(), kind.bus_bandwidth().map(|it| format!("{it:>10.1}")));
            let figures = format!("{:>6}{:>8}{:>10}{:>10}", kind.ranks, kind.count, kind.waiting, kind.transfer);
            writeln!(self.out, "  {name:<16}{figures}{}", bandwidth.unwrap_or_default())?;
        }
        let mut last: Vec<_> = all.last.iter().collect();
        last.sort_by_key(|(_, (count, margin))| std::cmp::Reverse((*margin, *count)));
        let named = last.into_iter().take(RANKS_NAMED).map(|(&process, &(count, margin))| {
            format!("{} ({}, by {margin})", rank_name(explanation, process), counted(count as u64, "time"))
        });
        self.paragraph("  Came last: ", &named.collect::<Vec<_>>().join(" · "))?;
        let is_inferred = all.kinds.iter().any(|kind| kind.evidence == Evidence::Inferred);
        if is_inferred {
            self.paragraph("  ", "The trace names no groups, so they were matched by their order.")
        } else {
            Ok(())
        }
    }
}
