//! What a source says of a call that communicates with other ranks.

use serde::{Deserialize, Serialize};

use super::tables::{Reference, Row};
use super::{Bytes, CallId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collective {
    /// The call that launched its kernel.
    pub call: CallId,
    pub group: Group,
    pub pattern: Pattern,
    /// What this rank put in.
    pub bytes: Option<Bytes>,
}

/// The ranks that take part. Each of them makes the group's calls in the same order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Group {
    /// The same on each of them. Sends from one rank to another are a group of their own.
    pub id: u64,
    /// Zero if the source doesn't say which ranks those are.
    pub size: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Pattern {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    PointToPoint,
    Other,
}

impl Pattern {
    /// From PyTorch's name for a collective, or from a kernel's.
    pub fn of_name(name: &str) -> Self {
        let name = name.to_ascii_lowercase().replace('_', "");
        let words = [
            ("allreduce", Self::AllReduce),
            ("allgather", Self::AllGather),
            ("reducescatter", Self::ReduceScatter),
            ("alltoall", Self::AllToAll),
            ("broadcast", Self::Broadcast),
            ("reduce", Self::Reduce),
            ("send", Self::PointToPoint),
            ("recv", Self::PointToPoint),
        ];
        words.into_iter().find(|(word, _)| name.contains(word)).map_or(Self::Other, |(_, pattern)| pattern)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::PointToPoint => "send",
            Self::Other => "other",
        }
    }

    /// How many times its input each rank sends, as nccl-tests counts bus bandwidth.
    pub fn traffic(self, ranks: usize) -> Option<f64> {
        let (all, others) = (ranks as f64, ranks as f64 - 1.0);
        match self {
            Self::AllReduce => Some(2.0 * others / all),
            Self::AllGather => Some(others),
            Self::ReduceScatter | Self::AllToAll => Some(others / all),
            Self::Broadcast | Self::Reduce | Self::PointToPoint => Some(1.0),
            Self::Other => None,
        }
    }
}

impl Row for Collective {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Call(&mut self.call)].into_iter()
    }

    fn call(&self) -> Option<CallId> {
        Some(self.call)
    }
}
