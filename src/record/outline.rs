//! Whose a capture is and how its recording is going. It stays small however long the capture grows.

use std::collections::{BTreeMap, BTreeSet};

use super::RecordError;
use super::wire::{Failure, Record};
use crate::trace::{GpuUuid, printable};

/// The rank and the job's size, of torchrun, Open MPI, other MPIs and Slurm. The first that is set counts, since the inner launcher comes first.
pub(super) const RANK_VARIABLES: [[&str; 2]; 5] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["PMIX_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// Which process a capture is of.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    pub pid: u32,
    pub program: String,
    pub host: String,
    /// Those that the session asked for, and that were set.
    pub variables: BTreeMap<String, String>,
}

impl Origin {
    pub fn rank(&self) -> Option<u32> {
        RANK_VARIABLES.iter().find_map(|[rank, _]| self.number(rank))
    }

    pub fn world_size(&self) -> Option<u32> {
        RANK_VARIABLES.iter().find(|[rank, _]| self.number(rank).is_some()).and_then(|[_, size]| self.number(size))
    }

    fn number(&self, variable: &str) -> Option<u32> {
        self.variables.get(variable)?.parse().ok()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Outline {
    pub origin: Origin,
    /// When the process began to be recorded.
    pub(super) began: u64,
    attached: bool,
    uuids: BTreeMap<u32, GpuUuid>,
    with_contexts: BTreeSet<u32>,
    has_calls: bool,
    has_operations: bool,
    pub(super) finished: bool,
    failure: Option<(Failure, String)>,
}

impl Outline {
    #[inline]
    pub(super) fn add(&mut self, record: &Record) {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match *record {
            Record::Process { pid, program, host, time, .. } => {
                self.origin = Origin { pid, program: text(program), host: text(host), variables: BTreeMap::new() };
                self.began = time;
            }
            Record::Variable { name, value } => _ = self.origin.variables.insert(text(name), text(value)),
            Record::Attached { .. } => self.attached = true,
            Record::Failed { failure, detail } => self.failure = Some((failure, printable(&text(detail)).into())),
            Record::DeviceUuid { id, uuid } => {
                self.uuids.extend(uuid.try_into().ok().and_then(GpuUuid::from_bytes).map(|uuid| (id, uuid)));
            }
            Record::Context { device, .. } => _ = self.with_contexts.insert(device),
            Record::Finished { .. } => self.finished = true,
            Record::Call { .. } => self.has_calls = true,
            Record::Kernel { .. } | Record::Copy { .. } | Record::CopyBatch { .. } | Record::Memset { .. } => {
                self.has_operations = true;
            }
            _ => {}
        }
    }

    /// Whether the process started CUDA, rather than only using NVTX.
    pub fn used_cuda(&self) -> bool {
        self.attached || self.failure.is_some()
    }

    /// Those that it has a context on.
    pub fn gpus(&self) -> impl Iterator<Item = &GpuUuid> {
        self.with_contexts.iter().filter_map(|device| self.uuids.get(device))
    }

    pub fn has_calls(&self) -> bool {
        self.has_calls || self.has_operations
    }

    pub fn has_operations(&self) -> bool {
        self.has_operations
    }

    pub fn failure(&self) -> Option<RecordError> {
        let (failure, detail) = self.failure.clone()?;
        Some(match failure {
            Failure::NoCupti => RecordError::NoCupti,
            Failure::CuptiTaken => RecordError::CuptiTaken,
            Failure::CuptiRefused => RecordError::CuptiRefused(detail),
            Failure::Fault => RecordError::Fault(detail),
        })
    }
}
