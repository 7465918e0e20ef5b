//! The sites of a capture's calls and of its graphs' nodes.

use foldhash::HashMap;

use super::symbols::Symbols;
use super::wire::{self, Record, SiteDetail};
use crate::trace::{Frame, Position, SiteId, SiteInterner, StackId, Tables};

/// What is gathered in a first pass over a capture, while its program runs.
#[derive(Clone, Default)]
pub struct Names {
    /// A program may delete a library that it built before it exits.
    pub symbols: Symbols,
    /// A module's name comes after its first call.
    modules: HashMap<u32, String>,
}

impl Names {
    #[inline]
    pub fn add(&mut self, record: &Record) {
        match *record {
            Record::NativeStack { frames, .. } => self.symbols.open_files(wire::frames(frames)),
            Record::ModuleName { module, name } => _ = self.modules.insert(module, text(name)),
            _ => {}
        }
    }
}

/// Stacks go into the trace only once something has them: most forward operators launch nothing.
#[derive(Clone)]
enum Definition {
    /// The frames are innermost first, and `module` may have a name for the first.
    Unused {
        caller: Option<u32>,
        frames: Vec<Frame>,
        module: u32,
    },
    Used(Option<StackId>),
}

#[derive(Clone, Default)]
pub struct Sites {
    pub names: Names,
    pub interner: SiteInterner,
    stacks: HashMap<u32, Definition>,
    /// The stacks of calls that haven't come yet, by correlation id.
    callers: HashMap<u32, u32>,
    nodes: HashMap<u64, u32>,
    /// The graph and the node that the next operation is of.
    next_node: Option<(u32, u64)>,
    /// The call that first updated each graph. Graph 0 stands for all.
    updates: HashMap<u32, u32>,
    lacks: Vec<SiteDetail>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Sites {
    pub fn add(&mut self, record: &Record) {
        let one = |function, file, position| vec![Frame { function: text(function), file: text(file), position }];
        let (id, caller, frames, module) = match *record {
            Record::PythonFrame { id, caller, function, file, line } => {
                (id, caller, one(function, file, Position::PythonLine(line)), 0)
            }
            Record::OperatorFrame { id, caller, name, shapes } => {
                (id, caller, one(name, shapes, Position::Operator), 0)
            }
            Record::ModuleFrame { id, caller, class, module } => {
                (id, caller, one(class, b"", Position::Module), module)
            }
            Record::BackwardFrame { id, caller } => (id, caller, vec![Frame::BACKWARD], 0),
            Record::PythonStack { id, frames } => {
                (id, 0, wire::frames(frames).map(|frame| Frame::parse(&text(frame))).collect(), 0)
            }
            Record::NativeStack { id, frames } => (id, 0, self.names.symbols.stack(wire::frames(frames)), 0),
            _ => return self.note(record),
        };
        // Only an earlier stack can be a caller, so that a damaged capture can't make a circle.
        let caller = Some(caller).filter(|&caller| caller != 0 && caller < id);
        self.stacks.insert(id, Definition::Unused { caller, frames, module });
    }

    fn note(&mut self, record: &Record) {
        match *record {
            Record::Caller { correlation, stack } => _ = self.callers.insert(correlation, stack),
            Record::NodeCaptured { node, stack } => _ = self.nodes.insert(node, stack),
            Record::NodeCloned { node, original } => match self.nodes.get(&original) {
                Some(&stack) => _ = self.nodes.insert(node, stack),
                None => _ = self.nodes.remove(&node),
            },
            Record::RunsNode { graph, node } => self.next_node = Some((graph, node)),
            Record::GraphUpdated { graph, correlation } => _ = self.updates.entry(graph).or_insert(correlation),
            Record::SitesLack { detail } if !self.lacks.contains(&detail) => self.lacks.push(detail),
            _ => self.names.add(record),
        }
    }

    pub fn of_call(&mut self, tables: &mut Tables, correlation: u32) -> Option<SiteId> {
        let stack = self.callers.remove(&correlation)?;
        self.site(tables, stack)
    }

    /// Of the operation that has just come, if it is a graph's node and still does the work that was captured.
    pub fn of_operation(&mut self, tables: &mut Tables, launch: u32) -> Option<SiteId> {
        let (graph, node) = self.next_node.take()?;
        let is_updated = [0, graph].iter().any(|graph| self.updates.get(graph).is_some_and(|&update| update < launch));
        self.site(tables, *self.nodes.get(&node).filter(|_| !is_updated)?)
    }

    fn site(&mut self, tables: &mut Tables, id: u32) -> Option<SiteId> {
        let stack = self.stack(tables, id)?;
        Some(self.interner.site(tables, stack))
    }

    pub fn stack(&mut self, tables: &mut Tables, id: u32) -> Option<StackId> {
        let (mut unused, mut next, mut stack) = (Vec::new(), Some(id), None);
        while let Some((id, definition)) = next.take().and_then(|id| Some((id, self.stacks.get_mut(&id)?))) {
            match definition {
                Definition::Used(known) => stack = *known,
                Definition::Unused { caller, frames, module } => {
                    unused.push((id, std::mem::take(frames), *module));
                    next = *caller;
                }
            }
        }
        for (id, mut frames, module) in unused.into_iter().rev() {
            if let Some((frame, name)) = frames.first_mut().zip(self.names.modules.get(&module)) {
                frame.file = std::mem::replace(&mut frame.function, name.clone());
            }
            stack =
                frames.into_iter().rev().fold(stack, |caller, frame| Some(self.interner.push(tables, caller, frame)));
            self.stacks.insert(id, Definition::Used(stack));
        }
        stack
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warning = |detail: &SiteDetail| match detail {
            SiteDetail::PythonLines => {
                "this build of Python is not one that cuwhy knows, so calls have native stacks and samples have none"
            }
            SiteDetail::Operators => "this build of PyTorch is not one that cuwhy knows, so calls have no operators",
            SiteDetail::Shapes => "this build of PyTorch is not one that cuwhy knows, so operators have no shapes",
        };
        self.lacks.iter().map(warning).map(str::to_owned)
    }
}
