//! What a source says about the streams and events that a call concerns. Launches need no entry: their GPU work
//! carries the call's correlation id.

use serde::{Deserialize, Serialize};

use super::{Action, Correlation, DeviceId, ProcessId, StreamId};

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
}

impl Relation {
    /// What a sync or a stream's wait concerns. `None` for any other call, or if what it needs is unknown.
    pub fn of_wait(
        action: Action,
        device: Option<DeviceId>,
        stream: Option<StreamId>,
        record: Option<Correlation>,
        recorded_in: Option<StreamId>,
    ) -> Option<Self> {
        Some(match action {
            Action::EventSync => Self::SyncsEvent { record, recorded_in },
            Action::StreamWaitEvent => Self::StreamWaits { stream: stream?, record, recorded_in },
            Action::StreamSync => Self::SyncsStream { stream: stream? },
            Action::DeviceSync => Self::SyncsDevice { device: device? },
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub call: CallId,
    pub relation: Relation,
}
