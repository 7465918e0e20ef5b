//! The GPU's own work is a good part of the critical path.

use super::host_bound::if_a_quarter;
use super::{Case, Cause, Diagnosis, Finding};
use crate::analysis::explain::CriticalPath;

pub struct GpuBound;

impl Diagnosis for GpuBound {
    fn of_path(&self, case: &Case, path: &CriticalPath) -> Option<Finding> {
        let mut finding = if_a_quarter(case, path, Cause::GpuBound, &path.on_gpu)?;
        finding.circumstances.has_copies = path.copying >= case.steady_wall() / 5;
        Some(finding)
    }
}
