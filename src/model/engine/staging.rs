//! A pageable copy, as the pipeline it is: the calling thread and a copy engine pass pieces through a few pinned
//! buffers. Between two pieces the engine is free for other streams' copies.

use crate::model::{Copy, Profile, StreamIndex, ThreadIndex};
use crate::trace::{Bytes, Memory, Nanos};

/// Larger copies get larger pieces, so a copy's cost in events is bounded.
const MOST_PIECES: u64 = 256;

/// An upload up to this size travels inside its queue entry.
const LARGEST_INLINE: Bytes = Bytes::kib(64);

#[derive(Debug, Clone, Copy, Default)]
struct Side {
    done: u32,
    busy: bool,
    piece_time: Nanos,
}

impl Side {
    fn start_if(&mut self, allowed: bool) -> Option<Nanos> {
        (allowed && !std::mem::replace(&mut self.busy, true)).then_some(self.piece_time)
    }

    fn end_piece(&mut self) {
        (self.done, self.busy) = (self.done + 1, false);
    }
}

#[derive(Debug)]
pub struct Pipeline {
    pub thread: ThreadIndex,
    pub stream: StreamIndex,
    pub is_upload: bool,
    /// Whether everything ahead of the copy has ended.
    pub has_turn: bool,
    /// What each piece of an upload takes of the buffers, which its stream's other uploads share.
    pub room_for_piece: u64,
    stages_early: bool,
    pieces: u32,
    buffers: u32,
    host: Side,
    engine: Side,
}

impl Pipeline {
    /// `stages_early` lets an upload fill the buffers before its turn.
    pub fn new(copy: &Copy, profile: &Profile, thread: ThreadIndex, stream: StreamIndex, stages_early: bool) -> Self {
        let pieces = copy.bytes.0.div_ceil(profile.staging_piece.0).clamp(1, MOST_PIECES) as u32;
        let side = |time: Nanos| Side { piece_time: time / i64::from(pieces), ..Side::default() };
        Self {
            thread,
            stream,
            is_upload: copy.from == Memory::Pageable,
            has_turn: false,
            room_for_piece: match copy.from == Memory::Pageable && copy.bytes > LARGEST_INLINE {
                true => (copy.bytes.0 / u64::from(pieces)).min(profile.staging_piece.0),
                false => 0,
            },
            stages_early,
            pieces,
            buffers: profile.staging_buffers,
            host: side(copy.staging),
            engine: side(copy.transfer),
        }
    }

    fn may_fill(&self, filler: Side, drainer: Side) -> bool {
        filler.done < self.pieces.min(drainer.done + self.buffers)
    }

    /// Starts the thread on a piece if it can, and returns how long that takes.
    pub fn start_on_host(&mut self) -> Option<Nanos> {
        self.host.start_if(if self.is_upload {
            (self.has_turn || self.stages_early) && self.may_fill(self.host, self.engine)
        } else {
            self.host.done < self.engine.done
        })
    }

    pub fn start_on_engine(&mut self) -> Option<Nanos> {
        let has_piece =
            if self.is_upload { self.engine.done < self.host.done } else { self.may_fill(self.engine, self.host) };
        self.engine.start_if(self.has_turn && has_piece)
    }

    /// Returns whether that was the thread's last piece.
    pub fn end_on_host(&mut self) -> bool {
        self.host.end_piece();
        self.host.done == self.pieces
    }

    /// Returns whether that was the engine's last piece.
    pub fn end_on_engine(&mut self) -> bool {
        self.engine.end_piece();
        self.engine.done == self.pieces
    }

    pub fn is_done(&self) -> bool {
        self.host.done == self.pieces && self.engine.done == self.pieces
    }
}
