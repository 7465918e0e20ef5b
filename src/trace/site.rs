//! Where a call came from. Programs repeat, so each frame, stack and site is stored once, and a call has only an id.

use std::fmt;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::tables::{Reference, Row, Tables};
use super::{index_type, short_name};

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
    /// In the source of native code.
    Line(u32),
    /// Somewhere in the Python function that starts on this line, which is all that PyTorch's profiler says.
    PythonFunction(u32),
    /// The frame is one of a framework's operators. Its `file` shows the shapes of its inputs, where those are known.
    Operator,
    /// The frame is one of a framework's modules, by its name in its parent. Its `file` is its class, where known.
    Module,
    /// The frames inside this one compute a gradient, and those outside it are of the forward operator.
    Backward,
    /// Somewhere in a function of a binary, which is all that Nsight Systems says.
    InBinary,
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
    pub const BACKWARD: Self = Self { function: String::new(), file: String::new(), position: Position::Backward };

    /// From the name that PyTorch's profiler gives a function's span.
    pub fn of_python_span(name: &str) -> Self {
        match Self::parse(name) {
            frame @ Self { position: Position::PythonLine(line), .. } => {
                Self { position: Position::PythonFunction(line), ..frame }
            }
            _ => Self { function: name.to_owned(), file: String::new(), position: Position::Unknown },
        }
    }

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

    pub fn file_name(&self) -> &str {
        self.file.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    pub fn line(&self) -> Option<u32> {
        match self.position {
            Position::PythonLine(line) | Position::PythonFunction(line) | Position::Line(line) => Some(line),
            _ => None,
        }
    }

    /// Its function and where that is, with `file` for the whole path: `step (train.py:41)`.
    pub(crate) fn function_in(&self, file: &str) -> String {
        let function = if self.is_python() { self.function.clone() } else { short_name(&self.function) };
        match (self.line(), self.position) {
            (Some(line), _) => format!("{function} ({file}:{line})"),
            (_, Position::Offset(offset)) => format!("{function} [{}+{offset:#x}]", self.file_name()),
            _ => function,
        }
    }

    /// `train.py:41` where the very line is known, and otherwise with its function.
    pub(crate) fn short_place(&self) -> String {
        match self.position {
            Position::PythonLine(line) | Position::Line(line) => format!("{}:{line}", self.file_name()),
            _ => self.function_in(self.file_name()),
        }
    }

    pub fn is_python(&self) -> bool {
        matches!(self.position, Position::PythonLine(_) | Position::PythonFunction(_))
    }

    pub fn is_native(&self) -> bool {
        matches!(self.position, Position::Offset(_) | Position::Line(_) | Position::InBinary)
    }
}

/// A Python line and an offset are as `parse` reads them.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, file, position } = self;
        match position {
            Position::Unknown => write!(f, "{function}"),
            Position::Operator | Position::Module if file.is_empty() => write!(f, "{function}"),
            Position::Operator => write!(f, "{function} {file}"),
            Position::Module => write!(f, "{function} ({file})"),
            Position::InBinary => write!(f, "{function} [{file}]"),
            Position::Backward => write!(f, "backward"),
            Position::PythonLine(line) | Position::PythonFunction(line) | Position::Line(line) => {
                write!(f, "{file}({line}): {function}")
            }
            Position::Offset(offset) => write!(f, "{function} [{file}+{offset:#x}]"),
        }
    }
}

impl Tables {
    /// Innermost first. Empty for a site that isn't there.
    pub fn frames_of(&self, site: SiteId) -> impl Iterator<Item = &Frame> + Clone {
        self.frames_from(self.sites.get(site.index()).map(|site| site.stack))
    }

    /// Innermost first.
    pub fn frames_from(&self, innermost: Option<StackId>) -> impl Iterator<Item = &Frame> + Clone {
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
        let stack = frames.rev().fold(None, |caller, frame| Some(self.push(tables, caller, frame)))?;
        Some(self.site(tables, stack))
    }

    /// The stack of `frame` when called from `caller`.
    pub fn push(&mut self, tables: &mut Tables, caller: Option<StackId>, frame: Frame) -> StackId {
        let frame = self.frame(tables, frame);
        self.stack(tables, caller, frame)
    }

    pub fn frame(&mut self, tables: &mut Tables, frame: Frame) -> FrameId {
        *self.frames.entry(frame).or_insert_with_key(|frame| FrameId(add(&mut tables.frames, frame)))
    }

    pub fn stack(&mut self, tables: &mut Tables, caller: Option<StackId>, frame: FrameId) -> StackId {
        *self.stacks.entry(Stack { frame, caller }).or_insert_with_key(|stack| StackId(add(&mut tables.stacks, stack)))
    }

    pub fn site(&mut self, tables: &mut Tables, stack: StackId) -> SiteId {
        *self.sites.entry(Site { stack }).or_insert_with_key(|site| SiteId(add(&mut tables.sites, site)))
    }
}

fn add<R: Clone>(rows: &mut Vec<R>, row: &R) -> u32 {
    rows.push(row.clone());
    rows.len() as u32 - 1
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
