//! One piece of the user's code kept the thread from launching. With the fix, it is out of the loop, or beside it.
//!
//! A piece is a line that never leads to a CUDA call, or the part of any other line that lies in a long gap between
//! calls. What is left is the framework's time between launches, which `launch_bound` has.

use foldhash::{HashMap, HashSet};

use super::{Case, Detail, Diagnosis, Episode, Finding, Host, IsTaken, Source};
use crate::analysis::explain::{Location, Within};
use crate::analysis::sites::Sites;
use crate::execution::tolerances::LONGEST_LAUNCH_GAP;
use crate::execution::{Role, is_users};
use crate::trace::{Frame, FrameId, Interval, Nanos, SiteId, StackId, ThreadState};

/// A piece that takes less of the steady stretch is one of many.
const LEAST_SHARE: f64 = 0.05;

pub struct HostCode;

impl Diagnosis for HostCode {
    fn episodes(&self, host: &Host, is_taken: IsTaken) -> Vec<Episode> {
        let Some(sites) = host.sites().filter(|_| host.code().next().is_some()) else { return Vec::new() };
        let (leads_to_calls, long_gaps) = (frames_of_calls(host, sites), long_gaps(host));
        let host_only = sites.as_far_as(|id, frame| !leads_to_calls.contains(&id) && is_users(frame));
        let in_backward = sites.as_far_as(|_, frame| Role::BackwardPass.fits_frame(frame));
        let (mut pieces, mut totals) = (Vec::new(), HashMap::<FrameId, Nanos>::default());
        let free = host.code().filter(|&(code, time)| {
            let middle = time.start + time.duration() / 2;
            code.state != ThreadState::WaitingForInterpreterLock && !is_taken(Interval::new(middle, middle + Nanos(1)))
        });
        for (code, time) in free {
            let entry = host_only[code.stack.index()].filter(|_| in_backward[code.stack.index()].is_none());
            let Some(line) = sites.own_frame(entry.unwrap_or(code.stack)) else { continue };
            let whole = [time];
            for time in time.clipped(if entry.is_some() { &whole } else { &long_gaps }) {
                *totals.entry(line).or_default() += time.duration();
                pieces.push((line, Episode::stated(time, Source::Code { line: Some(line), stack: code.stack })));
            }
        }
        // Lines that cost about as much as the worst are fixed with it.
        let worst = totals.values().copied().max().filter(|worst| worst.share_of(host.time.duration()) >= LEAST_SHARE);
        let is_chosen = |line| worst.is_some_and(|worst| totals[&line] * 3 >= worst);
        pieces.into_iter().filter(|&(line, _)| is_chosen(line)).map(|(_, episode)| episode).collect()
    }

    /// A host that is ahead of the GPU loses nothing.
    fn matters(&self, case: &Case, finding: &Finding) -> bool {
        finding.on_path >= case.steady_wall() / 100
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let Some(Location::CodeIn(Within::Place(top))) = finding.origins.first().map(|top| &top.location) else {
            return;
        };
        let (Some(line), Some(inside)) = (&top.own, top.library.as_ref().and_then(package_of)) else { return };
        let launches_through_it = |site: SiteId| {
            let mut frames = case.trace.tables.frames_of(site);
            frames.any(|frame| package_of(frame) == Some(inside)) && frames.any(|frame| frame == line)
        };
        if (0..case.trace.tables.sites.len() as u32).map(SiteId).any(launches_through_it) {
            finding.detail = Detail::InsideLibrary;
        }
    }
}

fn package_of(frame: &Frame) -> Option<&str> {
    frame.file.rsplit_once("-packages/")?.1.split('/').next()
}

/// Every frame in the stack of some call.
fn frames_of_calls(host: &Host, sites: &Sites) -> HashSet<FrameId> {
    let (stated, stacks) = (&host.trace.tables.sites, &sites.tables().stacks);
    let around = host.steady_calls().take_while(|_| stated.is_empty()).filter_map(|call| host.stack_of(call));
    let mut seen = HashSet::<StackId>::default();
    for innermost in stated.iter().map(|site| site.stack).chain(around) {
        let callers = std::iter::successors(Some(innermost), |stack| stacks[stack.index()].caller);
        callers.take_while(|&stack| seen.insert(stack)).for_each(drop);
    }
    seen.into_iter().map(|stack| stacks[stack.index()].frame).collect()
}

fn long_gaps(host: &Host) -> Vec<Interval> {
    let mut since = host.time.start;
    let gaps = host.steady_calls().filter_map(|call| {
        let (time, gap) = (host.call(call).time, since);
        since = since.max(time.end);
        (time.start - gap >= LONGEST_LAUNCH_GAP).then(|| Interval::new(gap, time.start))
    });
    gaps.collect()
}
