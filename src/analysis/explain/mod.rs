//! Why each call blocked and each gap happened, and what a fix would save.
//!
//! A trace is *lifted* in stages, a part at a time: `gather` joins calls with their work, `threads` chains them, `infer`
//! fills in what the source left out, `observe` has the model's graph say what each waited for, `sharing` accounts for
//! the waits that no rule does, and `habits` names what could be fixed. `lower` writes a part as a program, with or
//! without fixes, for the engine to replay. The other files read the result.

mod advice;
mod breakdown;
mod cause;
mod findings;
mod gather;
mod habits;
mod infer;
mod lifted;
mod lower;
mod observe;
mod origin;
mod part;
mod path;
mod predict;
mod sharing;
mod steps;
mod threads;
mod verdict;
mod why;

use std::sync::OnceLock;

use foldhash::HashMap;

pub use self::breakdown::{Breakdown, Idle, Rank, Shares};
pub use self::cause::Cause;
pub use self::findings::Finding;
pub use self::lifted::Lifted;
pub use self::origin::Origin;
pub use self::path::{CriticalPath, Segment};
pub use self::predict::UnknownKernel;
pub use self::steps::Step;
pub use self::verdict::{Bound, percent};
pub use self::why::BlockedCall;
use crate::trace::{Nanos, SpanRef, Trace};

/// Its methods take the trace that it was made from.
#[derive(Debug, Clone)]
pub struct Explanation {
    pub wall: Nanos,
    /// The wall time of a replay with nothing changed. Savings are measured from it.
    pub replayed: Nanos,
    pub bound: Bound,
    pub headline: String,
    /// Largest saving first, then those with none.
    pub findings: Vec<Finding>,
    pub saving_of_all: Option<Nanos>,
    pub critical_path: CriticalPath,
    /// The totals of its part in `Lifted::steady`.
    pub steady_path: Option<CriticalPath>,
    pub breakdown: Breakdown,
    pub caveats: Vec<String>,
    pub lifted: Lifted,
    pinned_rates: Option<[f64; 2]>,
    /// Each span's part and place in it. Only questions about single spans need it.
    index: OnceLock<HashMap<SpanRef, (u32, path::Position)>>,
}

impl Explanation {
    pub fn of(trace: &Trace) -> Self {
        let lifted = Lifted::of(trace);
        let windows = lifted.last_parts().into_iter().zip(&lifted.windows);
        let segments = windows.flat_map(|(part, &window)| path::through_window(part, &lifted.traits, window));
        let kept = |segment: Segment| segment.time.clipped(&lifted.kept).map(move |time| Segment { time, ..segment });
        let segments: Vec<_> = segments.flat_map(kept).collect();
        let totals = |window| CriticalPath::totals(trace, &segments, window);
        let judge = || {
            let judged = totals(lifted.steady);
            let priced = findings::find(trace, &lifted, &judged, &segments);
            (judged, priced)
        };
        let ((judged, priced), (whole, breakdown)) =
            rayon::join(judge, || (lifted.steady.map(|_| totals(None)), Breakdown::of(trace, &lifted)));
        let (bound, headline) = verdict::headline(&lifted, &judged, &priced);
        let (whole, steady_path) = match whole {
            Some(whole) => (whole, Some(judged)),
            None => (judged, None),
        };
        let critical_path = CriticalPath { segments, ..whole };
        Self {
            wall: lifted.wall(),
            replayed: priced.replayed,
            bound,
            headline,
            caveats: verdict::caveats(trace, &lifted, &critical_path, priced.replayed),
            findings: priced.findings,
            saving_of_all: priced.saving_of_all,
            critical_path,
            steady_path,
            breakdown,
            lifted,
            pinned_rates: priced.pinned_rates,
            index: OnceLock::new(),
        }
    }

    /// The time that a finding's saving is a share of: start-up costs of the whole run, others of its steady stretch.
    fn base_of(&self, finding: &Finding) -> Nanos {
        let steady = self.lifted.steady_wall();
        let most = finding.saving.or(finding.saving_limits.map(|[_, most]| most));
        if finding.one_off || most.is_some_and(|saving| saving > steady) { self.wall } else { steady }
    }

    /// Whether its fix is likely to save enough to recommend it.
    pub fn is_worthwhile(&self, finding: &Finding) -> bool {
        let least = (self.base_of(finding) / 100).min(self.lifted.steady_wall() / 20);
        finding.likely_saving().is_some_and(|saving| saving > Nanos::ZERO && saving >= least)
    }

    /// The saving as a time and as a share, such as "2.00 ms" and "50%". An unknown one is given by its limits.
    pub fn saving_in_words(&self, finding: &Finding) -> Option<(String, String)> {
        let base = self.base_of(finding);
        let share = |saving| percent(saving, base);
        let (time, share) = match finding.saving_limits {
            Some([Nanos::ZERO, most]) => (format!("up to {most}"), share(most)),
            Some([least, most]) => (format!("{least} to {most}"), format!("{} to {}", share(least), share(most))),
            None => (finding.saving?.to_string(), share(finding.saving?)),
        };
        Some((time, if base == self.lifted.steady_wall() { share } else { format!("{share} of the whole run") }))
    }

    /// The words before a saving of several fixes, which counts on no copy getting faster at an unknown rate.
    pub fn at_least(&self) -> &'static str {
        findings::at_least(&self.findings)
    }
}
