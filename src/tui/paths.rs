//! Stacks as the explorer shows them. A path is a stack with its runs of library frames folded, and with all places in
//! one library function as one name.
//!
//! A run that leads to a frame of the user's or to a module is left out. Any other keeps its innermost Python function,
//! and the one that ends the stack also keeps its innermost frame.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;

use crate::analysis::sites::{SourcePlace, is_users};
use crate::report::cut;
use crate::trace::{Frame, Position, StackId, Tables, index_type, printable, short_name};

index_type!(PathId);

/// Only this many of a path's innermost names are read, so that runaway recursion costs no more than a deep model.
const DEEPEST: usize = 512;

/// A line of one of the user's files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SourceLine {
    /// As the trace spells it.
    pub file: Arc<str>,
    pub number: u32,
    /// The trace says only that the code was in the function that starts here.
    pub is_function_start: bool,
}

impl SourceLine {
    pub fn of(frame: &Frame) -> Option<Self> {
        let (Position::PythonLine(number) | Position::PythonFunction(number) | Position::Line(number)) = frame.position
        else {
            return None;
        };
        let is_function_start = matches!(frame.position, Position::PythonFunction(_));
        is_users(frame).then(|| Self { file: frame.file[..].into(), number: number.max(1), is_function_start })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    User,
    Library,
    Module,
    /// Or the start of backward work.
    Operator,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    /// Safe to show.
    pub title: String,
    pub origin: Origin,
    pub line: Option<SourceLine>,
}

impl Name {
    fn of(frame: &Frame, origin: Origin) -> Self {
        let line = SourceLine::of(frame).filter(|_| origin == Origin::User);
        let function = if frame.is_native() { short_name(&frame.function) } else { frame.function.clone() };
        let place = || SourcePlace { own: Some(frame.clone()), library: None };
        let title = match (frame.position, &line) {
            (Position::Module | Position::Backward, _) => frame.to_string(),
            (_, Some(line)) if line.is_function_start => place().to_string(),
            (_, Some(_)) => format!("{} {function}", place()),
            _ if frame.file.is_empty() || origin == Origin::Operator => function,
            _ => format!("{function} ({})", file_name(&frame.file)).trim_start().to_owned(),
        };
        Self { title: printable(&title).into_owned(), origin, line }
    }

    /// A line without its function, or a function without its file. The line's number outlasts the file's name.
    pub fn short_title(&self, room: usize) -> String {
        match self.line.as_ref().filter(|line| !line.is_function_start) {
            Some(line) => {
                let number = format!(":{}", line.number);
                cut(file_name(&line.file), room.saturating_sub(number.len())) + &number
            }
            None => self.title.rsplit_once(" (").map_or(&self.title[..], |(function, _)| function).to_owned(),
        }
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Libraries {
    #[default]
    Folded,
    Shown,
}

#[derive(Debug, Clone, Copy)]
struct Path {
    caller: Option<PathId>,
    name: usize,
    /// As far as the user's innermost frame.
    own: Option<PathId>,
}

/// A stack so far: its path before the last run of library frames, and the names to keep of that run.
#[derive(Debug, Clone, Copy, Default)]
struct Folding {
    before: Option<PathId>,
    python: Option<usize>,
    inside_python: Option<usize>,
    has_python: bool,
}

#[derive(Debug, Default)]
pub(super) struct Paths {
    names: IndexSet<Name>,
    paths: Vec<Path>,
    known: HashMap<(Option<PathId>, usize), PathId>,
    of_stack: Vec<Option<PathId>>,
}

impl Paths {
    pub fn of(tables: &Tables, libraries: Libraries) -> Self {
        let (mut paths, mut foldings) = (Self::default(), Vec::<Folding>::new());
        let mut names = HashMap::default();
        for stack in &tables.stacks {
            let mut fold = stack.caller.and_then(|caller| foldings.get(caller.index())).copied().unwrap_or_default();
            let frame = &tables.frames[stack.frame.index()];
            // As in a place, native code that Python called is never the user's line.
            let is_under_python = fold.has_python && !frame.is_python();
            let name = *names.entry((stack.frame, is_under_python)).or_insert_with(|| {
                let origin = match frame.position {
                    Position::Module => Origin::Module,
                    Position::Operator | Position::Backward => Origin::Operator,
                    _ if is_users(frame) && !is_under_python => Origin::User,
                    _ => Origin::Library,
                };
                paths.names.insert_full(Name::of(frame, origin)).0
            });
            fold.has_python |= frame.is_python();
            match paths.names[name].origin {
                Origin::Library if libraries == Libraries::Folded && frame.is_python() => {
                    (fold.python, fold.inside_python) = (Some(name), None);
                }
                Origin::Library if libraries == Libraries::Folded => fold.inside_python = Some(name),
                origin => {
                    let kept = fold.python.filter(|_| origin == Origin::Operator);
                    let before = paths.extend(fold.before, [kept, Some(name)]);
                    fold = Folding { before, python: None, inside_python: None, ..fold };
                }
            }
            let whole = paths.extend(fold.before, [fold.python, fold.inside_python]);
            paths.of_stack.push(whole);
            foldings.push(fold);
        }
        paths
    }

    fn extend(&mut self, path: Option<PathId>, names: [Option<usize>; 2]) -> Option<PathId> {
        names.into_iter().flatten().fold(path, |caller, name| {
            let id = *self.known.entry((caller, name)).or_insert_with(|| {
                let id = PathId(self.paths.len() as u32);
                let outer = caller.and_then(|caller| self.paths[caller.index()].own);
                let own = if self.names[name].origin == Origin::User { Some(id) } else { outer };
                self.paths.push(Path { caller, name, own });
                id
            });
            Some(id)
        })
    }

    pub fn of_stack(&self, stack: Option<StackId>) -> Option<PathId> {
        self.of_stack[stack?.index()]
    }

    /// Its innermost name.
    pub fn name(&self, path: PathId) -> &Name {
        &self.names[self.name_index(path)]
    }

    /// The same for all paths that end in one name.
    pub fn name_index(&self, path: PathId) -> usize {
        self.paths[path.index()].name
    }

    /// The path, then its caller, and so on.
    pub fn outwards(&self, path: Option<PathId>) -> impl Iterator<Item = PathId> {
        std::iter::successors(path, |path| self.paths[path.index()].caller).take(DEEPEST)
    }

    /// The path as far as the user's innermost frame.
    pub fn own(&self, path: PathId) -> Option<PathId> {
        self.paths[path.index()].own
    }

    pub fn line(&self, path: PathId) -> Option<&SourceLine> {
        self.name(self.own(path)?).line.as_ref()
    }
}
