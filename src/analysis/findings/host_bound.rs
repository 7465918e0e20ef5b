//! The host's own work is a good part of the critical path.

use super::{Case, Cause, Circumstances, Diagnosis, Finding};
use crate::analysis::explain::{CriticalPath, Origin};

pub struct HostBound;

impl Diagnosis for HostBound {
    fn of_path(&self, case: &Case, path: &CriticalPath) -> Option<Finding> {
        if_a_quarter(case, path, Cause::HostBound, &path.on_host)
    }
}

/// The cause's time on the path as a finding, if that is a quarter of it or more.
pub(super) fn if_a_quarter(case: &Case, path: &CriticalPath, cause: Cause, origins: &[Origin]) -> Option<Finding> {
    let share =
        path.by_cause.iter().find(|share| share.cause == cause && path.weight_of(cause) >= case.steady_wall() / 4)?;
    Some(Finding {
        count: share.count,
        blocked: share.time,
        spans: share.spans.clone(),
        longest: share.longest.map(|(_, span)| span),
        origins: origins.to_vec(),
        circumstances: Circumstances { library: case.library(), ..Circumstances::default() },
        ..Finding::new(cause)
    })
}
