//! What a span is: its name, kind and shape. Spans repeat these, so each is stored once.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{Bytes, Effect, SiteId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NameId(pub u32);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelId(pub u32);

impl LabelId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// A runtime or driver call.
    Call,
    /// Time that a scenario's host thread is known to have spent working, outside CUDA.
    HostWork,
    /// A framework's operator, such as `aten::add`, or any host span of no better kind.
    Operator,
    PythonFrame,
    /// An NVTX range or an annotation, on the host or projected onto a stream.
    Range,
    Kernel,
    Copy,
    Memset,
    /// A callback that holds its stream while it runs on the host.
    HostFunction,
    /// A profiler's record of a sync or an event wait. It is not GPU work.
    Sync,
    /// Time that the driver or a profiler spent on itself, such as lazy loading.
    Overhead,
    /// A stretch about which the source knows nothing, or too little. It must never read as idle.
    Unrecorded,
    /// Managed memory that the driver moved unasked. It has a copy's shape, but is no stream's work.
    Migration,
    /// An access to managed memory that lay elsewhere, by the host or by a group of the GPU's threads.
    PageFault,
}

impl Kind {
    pub fn is_gpu_operation(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::Memset)
    }
}

/// From the most certain to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Certainty {
    #[default]
    Exact,
    /// Its end was seen, and its start was worked out from CUDA's rules. So it can't show that those rules were kept.
    Inferred,
    /// The operation ran somewhere inside the span; the rest may be waiting. It proves no overlap.
    Bound,
}

impl Certainty {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Inferred => "inferred",
            Self::Bound => "bound",
        }
    }

    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Exact => None,
            Self::Inferred => Some("inferred: its start was worked out, not measured"),
            Self::Bound => Some("a bound: it ran somewhere inside this span"),
        }
    }

    /// What stands before a duration.
    pub fn sign(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::Inferred => "≈",
            Self::Bound => "≤",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Api {
    Runtime,
    Driver,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Memory {
    #[default]
    Unknown,
    Pageable,
    Pinned,
    Device,
    Array,
    Managed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Unknown,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    PeerToPeer,
}

impl Direction {
    /// As nvprof and PyTorch spell it.
    pub fn abbreviation(self) -> &'static str {
        match self {
            Self::Unknown => "Unknown",
            Self::HostToDevice => "HtoD",
            Self::DeviceToHost => "DtoH",
            Self::DeviceToDevice => "DtoD",
            Self::HostToHost => "HtoH",
            Self::PeerToPeer => "PtoP",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transfer {
    pub direction: Direction,
    pub bytes: Option<Bytes>,
    pub from: Memory,
    pub to: Memory,
    /// How many copies of a batch the driver ran as this one operation, if several. `bytes` is their sum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: Option<u16>,
    pub static_shared: Option<Bytes>,
    pub dynamic_shared: Option<Bytes>,
    /// The sum of the two, where the source gives only that, as PyTorch does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_shared: Option<Bytes>,
}

impl LaunchShape {
    /// The shared memory of one block.
    pub fn shared(&self) -> Option<Bytes> {
        let parts = [self.static_shared, self.dynamic_shared].into_iter().flatten();
        self.total_shared.or(parts.reduce(|a, b| Bytes(a.0.saturating_add(b.0))))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    /// The source gave none.
    #[default]
    None,
    /// `driver_call` is what really ran, where the span carries the runtime name that users know.
    Call {
        api: Api,
        driver_call: Option<NameId>,
    },
    Kernel(LaunchShape),
    Copy(Transfer),
    Memset {
        bytes: Option<Bytes>,
        memory: Memory,
    },
    Gap(Gap),
}

/// What an unrecorded span stands for, where that is known to be work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Gap {
    /// A CUDA graph whose start and end were measured, but not its nodes.
    WholeGraph,
    /// Work that a selection left out.
    LeftOut,
}

impl Gap {
    pub fn name(self) -> &'static str {
        match self {
            Self::WholeGraph => "CUDA graph, traced whole",
            Self::LeftOut => "work launched outside the range",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub name: NameId,
    pub kind: Kind,
    pub shape: Shape,
    pub certainty: Certainty,
    /// Where a call came from, or where a graph's node was captured. Spans from different sites have different labels.
    pub site: Option<SiteId>,
}

impl Label {
    pub fn new(name: NameId, kind: Kind, shape: Shape) -> Self {
        Self { name, kind, shape, certainty: Certainty::Exact, site: None }
    }
}

/// Interned names and labels. Ids count up from 0, so they can index a table.
///
/// Names are kept as the source wrote them. Whatever shows one must make it safe for its own medium.
#[derive(Debug, Clone, Default)]
pub struct Labels {
    names: IndexSet<Box<str>, RandomState>,
    labels: IndexSet<Label, RandomState>,
}

impl Labels {
    pub fn intern_name(&mut self, name: &str) -> NameId {
        let index = self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into()).0);
        NameId(index as u32)
    }

    pub fn intern(&mut self, label: Label) -> LabelId {
        LabelId(self.labels.insert_full(label).0 as u32)
    }

    /// Interns an exact label and its name.
    pub fn add(&mut self, name: &str, kind: Kind, shape: Shape) -> LabelId {
        let name = self.intern_name(name);
        self.intern(Label::new(name, kind, shape))
    }

    /// The same call, made from a site.
    pub fn at_site(&mut self, call: LabelId, site: SiteId) -> LabelId {
        self.intern(Label { site: Some(site), ..*self.get(call) })
    }

    pub fn get(&self, id: LabelId) -> &Label {
        &self.labels[id.index()]
    }

    pub fn name(&self, id: NameId) -> &str {
        &self.names[id.0 as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (LabelId, &Label)> {
        self.labels.iter().enumerate().map(|(index, label)| (LabelId(index as u32), label))
    }

    /// What each label's call does, by `LabelId`. `Effect::Other` for what is no call.
    pub fn effects(&self) -> Vec<Effect> {
        let effect = |label: &Label| match label.kind {
            Kind::Call => Effect::of(self.name(label.name)),
            _ => Effect::Other,
        };
        self.labels.iter().map(effect).collect()
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }
}
