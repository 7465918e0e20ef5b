//! What every span with one label means, worked out once from its kind, its shape and its name.

use std::ops::Index;

use rayon::prelude::*;

use super::tolerances::SMALL_COPY;
use crate::model::Work;
use crate::names::{Role, communicates};
use crate::trace::{Bytes, Certainty, Direction, Effect, Gap, Kind, Label, LabelId, Labels, Memory, Shape};

#[derive(Debug, Clone, Copy)]
pub struct Meaning {
    pub kind: Kind,
    pub effect: Effect,
    /// For a GPU operation; it has no duration.
    pub work: Work,
    /// Why an unrecorded span is there, where that is known.
    pub gap: Option<Gap>,
    pub certainty: Certainty,
    pub is_peer_copy: bool,
    /// The calling thread makes such a copy itself, so it keeps no place in its stream's order.
    pub is_host_copy: bool,
    pub is_communication: bool,
    /// The driver's note that it was loading code.
    pub notes_loading: bool,
    /// The driver's note that a queue was full.
    pub notes_full_queue: bool,
    /// The kind of memory on the host's side of an upload or a download, as the source states it.
    pub host_memory: Option<Memory>,
}

impl Meaning {
    fn of(label: &Label, name: &str) -> Self {
        let is_noted = |role: Role| label.kind == Kind::Overhead && role.fits(name);
        let copy = if let Shape::Copy(copy) = label.shape { Some(copy) } else { None };
        Self {
            kind: label.kind,
            effect: match label.kind {
                Kind::Call => Effect::of(name),
                _ if is_noted(Role::Loading) => Effect::LoadModule,
                _ => Effect::Other,
            },
            work: Work::of_label(label),
            gap: if let Shape::Gap(gap) = label.shape { Some(gap) } else { None },
            certainty: label.certainty,
            is_peer_copy: copy.is_some_and(|copy| copy.direction == Direction::PeerToPeer),
            is_host_copy: copy.is_some_and(|copy| copy.direction == Direction::HostToHost),
            is_communication: communicates(label.kind, name),
            notes_loading: is_noted(Role::Loading),
            notes_full_queue: is_noted(Role::QueueFull),
            host_memory: copy.and_then(|copy| match copy.direction {
                Direction::HostToDevice => Some(copy.from),
                Direction::DeviceToHost => Some(copy.to),
                _ => None,
            }),
        }
    }

    /// Whether it holds its stream. An unrecorded stretch, such as a graph that was traced whole, does too.
    pub fn is_work(&self) -> bool {
        self.kind.is_gpu_operation() || matches!(self.kind, Kind::HostFunction | Kind::Unrecorded)
    }

    /// Whether it stands for work of which nothing is known, not even that it ran throughout.
    pub fn is_hole(&self) -> bool {
        self.kind == Kind::Unrecorded && self.gap.is_none()
    }

    /// The direction of an upload or a download.
    #[inline]
    pub fn way(&self) -> Option<Direction> {
        let Work::Copy(copy) = self.work else { return None };
        self.host_memory.map(|_| copy.direction())
    }

    #[inline]
    pub fn is_pageable(&self) -> bool {
        self.host_memory == Some(Memory::Pageable)
    }

    pub fn bytes(&self) -> Bytes {
        if let Work::Copy(copy) = self.work { copy.bytes } else { Bytes(0) }
    }

    pub fn is_small(&self) -> bool {
        self.bytes() <= SMALL_COPY
    }
}

#[derive(Debug, Clone, Default)]
pub struct Meanings(Vec<Meaning>);

impl Meanings {
    pub fn of(labels: &Labels) -> Self {
        let meaning = |id| {
            let label = labels.get(LabelId(id));
            Meaning::of(label, labels.name(label.name))
        };
        Self((0..labels.iter().len() as u32).into_par_iter().with_min_len(4096).map(meaning).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Meaning> {
        self.0.iter()
    }
}

impl Index<LabelId> for Meanings {
    type Output = Meaning;

    #[inline]
    fn index(&self, label: LabelId) -> &Meaning {
        &self.0[label.index()]
    }
}
