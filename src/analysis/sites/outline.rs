//! The few frames of a stack that are shown to the user.

use crate::execution::is_users;
use crate::trace::{Frame, FrameId, Position, StackId, Tables};

/// Worked out from the caller's outline, so that a deep stack costs no more than a shallow one.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Outline {
    /// The user's innermost frame. One in Python goes before a native one inside it.
    pub own: Option<FrameId>,
    /// The innermost frame of a library that lies inside `own`, in the same language.
    library: Option<FrameId>,
    pub operator: Option<FrameId>,
    /// The stack as far as its innermost module.
    pub module: Option<StackId>,
}

/// At least one of the two is there.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourcePlace {
    pub own: Option<Frame>,
    pub library: Option<Frame>,
}

impl Outline {
    pub fn of_all(tables: &Tables) -> Vec<Self> {
        let is_own: Vec<bool> = tables.frames.iter().map(is_users).collect();
        let mut outlines: Vec<Self> = Vec::with_capacity(tables.stacks.len());
        for (id, stack) in (0..).map(StackId).zip(&tables.stacks) {
            let mut outline = stack.caller.and_then(|caller| outlines.get(caller.index())).copied().unwrap_or_default();
            let frame = &tables.frames[stack.frame.index()];
            let is_in_python = outline.own.or(outline.library).is_some_and(|it| tables.frames[it.index()].is_python());
            match frame.position {
                Position::Operator => outline.operator = Some(stack.frame),
                Position::Module => outline.module = Some(id),
                Position::Unknown | Position::Backward => {}
                _ if is_in_python && !frame.is_python() => {}
                _ if is_own[stack.frame.index()] => (outline.own, outline.library) = (Some(stack.frame), None),
                _ => outline.library = Some(stack.frame),
            }
            outlines.push(outline);
        }
        outlines
    }

    pub fn has_place(&self) -> bool {
        self.own.or(self.library).is_some()
    }

    pub fn place(&self, tables: &Tables) -> Option<SourcePlace> {
        let [own, library] = [self.own, self.library].map(|frame| frame.map(|it| tables.frames[it.index()].clone()));
        self.has_place().then_some(SourcePlace { own, library })
    }
}
