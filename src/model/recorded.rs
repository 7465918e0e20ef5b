//! The operations of a trace, as the model's work.

use super::blocking::hold_of;
use super::{Copy, Kernel, Reason, Release, Settings, Work};
use crate::trace::{Bytes, Direction, Kind, Label, Memory, Mode, Nanos, Shape, Transfer};

impl Work {
    /// An operation of a trace, as work that takes `time` and no room. Host memory of unknown kind counts as pinned,
    /// which blames nothing.
    pub fn of_label(label: &Label, time: Nanos) -> Self {
        match (label.kind, label.shape) {
            (Kind::Copy, shape) => {
                let Transfer { direction, bytes, from, to, .. } =
                    if let Shape::Copy(transfer) = shape { transfer } else { Transfer::default() };
                let side = |on_host: bool, memory| match (on_host, memory) {
                    (true, Memory::Pageable) => Memory::Pageable,
                    (true, _) => Memory::Pinned,
                    (false, _) => Memory::Device,
                };
                Self::Copy(Copy {
                    from: side(matches!(direction, Direction::HostToDevice | Direction::HostToHost), from),
                    to: side(matches!(direction, Direction::DeviceToHost | Direction::HostToHost), to),
                    peer: None,
                    bytes: bytes.unwrap_or(Bytes(0)),
                    transfer: time,
                    staging: Nanos::ZERO,
                })
            }
            (Kind::Memset, Shape::Memset { bytes, memory }) => {
                Self::Memset { memory, bytes: bytes.unwrap_or(Bytes(0)), time }
            }
            (Kind::HostFunction, _) => Self::HostFunction { time },
            _ => Self::Kernel(Kernel { blocks: 0, threads: 0, block_time: time }),
        }
    }

    /// Whether submitting this holds the host, under default settings.
    pub fn hold(&self, mode: Mode) -> Option<(Release, Reason)> {
        hold_of(self, mode, Settings::default())
    }
}
