//! The thread was getting its next batch. With the fix, the loader keeps up, and that takes no time.

use super::{Case, Cause, Detail, Diagnosis, Episode, Finding, Host, IsTaken, Source};
use crate::execution::Role;
use crate::trace::Nanos;

pub struct DataLoading;

impl Diagnosis for DataLoading {
    fn episodes(&self, host: &Host, _: IsTaken) -> Vec<Episode> {
        let seen =
            host.inside(Role::Loader, |sites, entry, stack| Source::Code { line: sites.own_frame(entry), stack });
        if !seen.is_empty() {
            return seen;
        }
        let ranges = host.tracks.iter().flat_map(|&track| host.host_code.of(track).loaders.iter());
        let steady = ranges.filter_map(|range| range.time.intersection(host.time));
        steady.map(|time| Episode::stated(time, Source::LoaderRange)).collect()
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let in_queue = case.stacks.map(|stacks| stacks.sites.as_far_as(|_, frame| Role::LoaderQueue.fits_frame(frame)));
        let has_range = || case.trace.labels.names().any(|name| Role::LoaderQueue.fits(name));
        let waits = case.episodes().of_cause(Cause::DataLoading).filter(|episode| match episode.source {
            Source::Code { stack, .. } => in_queue.as_ref().is_some_and(|found| found[stack.index()].is_some()),
            _ => false,
        });
        let waiting: Nanos = waits.map(|episode| episode.time.duration()).sum();
        finding.detail = Detail::Loader { has_workers: waiting > finding.blocked / 2 || has_range() };
    }
}
