//! Where a call came from. Programs repeat, so each frame, stack and site is stored once, and a call has only an id.

use std::fmt;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::index_type;
use super::tables::{Reference, Row, Tables};

index_type!(FrameId, StackId, SiteId);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    /// A source file for a line, and a binary for an offset. Empty where the position is unknown.
    pub file: String,
    pub position: Position,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Position {
    Unknown,
    PythonLine(u32),
    /// The one that `addr2line` takes.
    Offset(u64),
}

/// A frame, and the stack that called it, which is an earlier row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub frame: FrameId,
    pub caller: Option<StackId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub stack: StackId,
}

impl Row for Frame {}

impl Row for Stack {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Frame(&mut self.frame)].into_iter().chain(self.caller.as_mut().map(Reference::Stack))
    }
}

impl Row for Site {
    fn references(&mut self) -> impl Iterator<Item = Reference<'_>> {
        [Reference::Stack(&mut self.stack)].into_iter()
    }
}

impl Frame {
    /// From PyTorch's spelling, `train.py(41): step`, or from `solve(int) [app+0x1a2b]`. Anything else is a function.
    pub fn parse(text: &str) -> Self {
        let python = || {
            let (place, function) = text.rsplit_once("): ")?;
            let (file, line) = place.rsplit_once('(')?;
            Some((function, file, Position::PythonLine(line.parse().ok()?)))
        };
        let native = || {
            let (function, place) = text.strip_suffix(']')?.rsplit_once(" [")?;
            let (file, offset) = place.rsplit_once("+0x")?;
            Some((function, file, Position::Offset(u64::from_str_radix(offset, 16).ok()?)))
        };
        let (function, file, position) = python().or_else(native).unwrap_or((text, "", Position::Unknown));
        Self { function: function.to_owned(), file: file.to_owned(), position }
    }

    pub fn is_python(&self) -> bool {
        matches!(self.position, Position::PythonLine(_))
    }

    pub fn is_native(&self) -> bool {
        matches!(self.position, Position::Offset(_))
    }
}

/// As `parse` reads it.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, file, position } = self;
        match position {
            Position::Unknown => write!(f, "{function}"),
            Position::PythonLine(line) => write!(f, "{file}({line}): {function}"),
            Position::Offset(offset) => write!(f, "{function} [{file}+{offset:#x}]"),
        }
    }
}

impl Tables {
    /// Innermost first. Empty for a site that isn't there.
    pub fn frames_of(&self, site: SiteId) -> impl Iterator<Item = &Frame> + Clone {
        let innermost = self.sites.get(site.index()).map(|site| site.stack);
        let stacks = std::iter::successors(innermost, |&stack| {
            self.stacks[stack.index()].caller.filter(|&caller| caller < stack)
        });
        stacks.map(|stack| &self.frames[self.stacks[stack.index()].frame.index()])
    }
}

/// Remembers the rows that it has added, so that none is added twice.
#[derive(Debug, Clone, Default)]
pub struct SiteInterner {
    frames: HashMap<Frame, FrameId>,
    stacks: HashMap<Stack, StackId>,
    sites: HashMap<Site, SiteId>,
}

impl SiteInterner {
    /// The frames come innermost first. `None` if there are none.
    pub fn intern(&mut self, tables: &mut Tables, frames: impl DoubleEndedIterator<Item = Frame>) -> Option<SiteId> {
        fn push<R: Clone>(rows: &mut Vec<R>, row: &R) -> u32 {
            rows.push(row.clone());
            rows.len() as u32 - 1
        }
        let mut caller = None;
        for frame in frames.rev() {
            let frame = *self.frames.entry(frame).or_insert_with_key(|frame| FrameId(push(&mut tables.frames, frame)));
            let stack = self.stacks.entry(Stack { frame, caller });
            caller = Some(*stack.or_insert_with_key(|stack| StackId(push(&mut tables.stacks, stack))));
        }
        Some(
            *self.sites.entry(Site { stack: caller? }).or_insert_with_key(|site| SiteId(push(&mut tables.sites, site))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_reads_back_as_it_was_written_and_shares_its_callers() {
        let texts =
            ["solve<int>(int) [app+0x1a]", "/a b/train (2).py(41): step", "<built-in method item>", "main [x+0x0]"];
        let (mut tables, mut interner) = (Tables::default(), SiteInterner::default());
        let mut intern = |texts: &[&str]| interner.intern(&mut tables, texts.iter().map(|text| Frame::parse(text)));
        let sites = [intern(&texts), intern(&texts[1..]), intern(&texts), intern(&[])];
        assert_eq!(sites, [Some(SiteId(0)), Some(SiteId(1)), Some(SiteId(0)), None]);
        assert!(tables.frames_of(SiteId(0)).map(Frame::to_string).eq(texts));
        assert_eq!((tables.stacks.len(), tables.frames[2].position), (4, Position::PythonLine(41)));
    }
}
