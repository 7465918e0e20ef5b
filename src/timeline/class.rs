//! The sorts of span that are drawn differently.

use crate::trace::{Certainty, Direction, Kind, Label, Shape};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Kernel,
    CopyToDevice,
    CopyToHost,
    /// Within a device, within the host, between devices, or in an unknown direction.
    OtherCopy,
    Memset,
    /// A copy or memset whose start was worked out. All but uploads and downloads count as of unknown direction.
    Inferred(Direction),
    /// A GPU operation that ran somewhere inside its span.
    Bound,
    Call,
    Blocked,
    HostWork,
    Operator,
    PythonFrame,
    Range,
    /// A sync record or a profiler's overhead.
    Note,
    Unrecorded,
}

impl Class {
    /// Drawn as an outline rather than a solid bar, since it is not, or not surely, work.
    pub fn is_hollow(self) -> bool {
        matches!(self, Self::Blocked | Self::Inferred(_) | Self::Bound | Self::Unrecorded | Self::Note)
    }

    /// Never `Blocked`, which takes more than a label to tell.
    pub fn of(label: &Label) -> Self {
        match (label.certainty, Self::if_exact(label)) {
            (Certainty::Exact, class) => class,
            (Certainty::Inferred, Self::CopyToDevice) => Self::Inferred(Direction::HostToDevice),
            (Certainty::Inferred, Self::CopyToHost) => Self::Inferred(Direction::DeviceToHost),
            (Certainty::Inferred, _) => Self::Inferred(Direction::Unknown),
            (Certainty::Bound, _) => Self::Bound,
        }
    }

    fn if_exact(label: &Label) -> Self {
        match (label.kind, label.shape) {
            (Kind::Kernel, _) => Self::Kernel,
            (Kind::Copy, Shape::Copy(copy)) if copy.direction == Direction::HostToDevice => Self::CopyToDevice,
            (Kind::Copy, Shape::Copy(copy)) if copy.direction == Direction::DeviceToHost => Self::CopyToHost,
            (Kind::Copy, _) => Self::OtherCopy,
            (Kind::Memset, _) => Self::Memset,
            (Kind::Call, _) => Self::Call,
            (Kind::HostWork | Kind::HostFunction, _) => Self::HostWork,
            (Kind::Operator, _) => Self::Operator,
            (Kind::PythonFrame, _) => Self::PythonFrame,
            (Kind::Range, _) => Self::Range,
            (Kind::Sync | Kind::Overhead | Kind::Migration | Kind::PageFault, _) => Self::Note,
            (Kind::Unrecorded, _) => Self::Unrecorded,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::CopyToDevice => "copy to device",
            Self::CopyToHost => "copy to host",
            Self::OtherCopy => "other copy",
            Self::Memset => "memset",
            Self::Inferred(Direction::HostToDevice) => "inferred copy to device",
            Self::Inferred(Direction::DeviceToHost) => "inferred copy to host",
            Self::Inferred(_) => "inferred copy or memset",
            Self::Bound => "bound",
            Self::Call => "call",
            Self::Blocked => "blocked call",
            Self::HostWork => "host work",
            Self::Operator => "operator",
            Self::PythonFrame => "Python frame",
            Self::Range => "range",
            Self::Note => "note",
            Self::Unrecorded => "unrecorded",
        }
    }
}
