//! What a source says about the streams, events and threads that a call concerns. Launches need no entry: their GPU work
//! carries the call's correlation id.

use serde::{Deserialize, Serialize};

use super::tables::{Reference, Row};
use super::{Correlation, DeviceId, Effect, ProcessId, StreamId, ThreadId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallId {
    pub process: ProcessId,
    pub correlation: Correlation,
}

/// `record` is the call that recorded the event and `recorded_in` its stream, each where the source tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    RecordsEvent { stream: StreamId },
    StreamWaits { stream: StreamId, record: Option<Correlation>, recorded_in: Option<StreamId> },
    SyncsEvent { record: Option<Correlation>, recorded_in: Option<StreamId> },
    SyncsStream { stream: StreamId },
    SyncsDevice { device: DeviceId },
    StartsThread { thread: ThreadId },
    JoinsThread { thread: ThreadId },
}

impl Relation {
    pub fn streams(self) -> impl Iterator<Item = StreamId> {
        let streams = match self {
            Self::RecordsEvent { stream } | Self::SyncsStream { stream } => [Some(stream), None],
            Self::StreamWaits { stream, recorded_in, .. } => [Some(stream), recorded_in],
            Self::SyncsEvent { recorded_in, .. } => [recorded_in, None],
            Self::SyncsDevice { .. } | Self::StartsThread { .. } | Self::JoinsThread { .. } => [None; 2],
        };
        streams.into_iter().flatten()
    }

    /// What a sync or a stream's wait concerns. `None` for any other call, or if what it needs is unknown.
    pub fn of_wait(
        effect: Effect,
        device: Option<DeviceId>,
        stream: Option<StreamId>,
        record: Option<Correlation>,
        recorded_in: Option<StreamId>,
    ) -> Option<Self> {
        Some(match effect {
            Effect::EventSync => Self::SyncsEvent { record, recorded_in },
            Effect::StreamWaitEvent => Self::StreamWaits { stream: stream?, record, recorded_in },
            Effect::StreamSync => Self::SyncsStream { stream: stream? },
            Effect::DeviceSync => Self::SyncsDevice { device: device? },
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub call: CallId,
    pub relation: Relation,
}

impl Row for Dependency {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        let record = match &mut self.relation {
            Relation::StreamWaits { record, .. } | Relation::SyncsEvent { record, .. } => {
                Some(Reference::OtherCall(self.call.process, record))
            }
            _ => None,
        };
        record.into_iter().chain([Reference::Call(&mut self.call)])
    }

    fn call(&self) -> Option<CallId> {
        Some(self.call)
    }
}
