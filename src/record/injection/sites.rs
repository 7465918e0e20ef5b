//! The site of the call that this thread is making.
//!
//! The whole stack is read at every call, but only as far as a key for each frame. Names and lines are looked up for
//! the frames that are new, and after that the site is an id.
//!
//! Having PyTorch gather every operator's inputs costs about as much as all the rest, so that is done only while new
//! sites keep coming. Later calls have no shapes: they may well differ from those that were seen.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::capture::{Batch, new_id};
use super::key::{Key, KeyMap};
use super::lock;
use super::module_names::ModuleNames;
use super::native_stack::{self, Address};
use super::operators::{self, Open};
use super::own_cost;
use super::python_stack::{self, Object, Python};
use super::pytorch::PyTorch;
use super::recorder::Recorder;
use super::unwinder::Unwinder;
use super::wire::{Record, SiteDetail};

/// Past this many stacks, all are forgotten, and sent again under new ids.
const MOST_REMEMBERED: usize = 1 << 19;
/// Shapes are read for this many sites after the last that was new.
const LEARNING_SITES: u32 = 2000;

pub struct Sites {
    pub python: Option<Python>,
    pub pytorch: PyTorch,
    pub learned: Mutex<Learned>,
    python_is_unknown: AtomicBool,
}

#[derive(Default)]
pub struct Learned {
    pub modules: ModuleNames,
    unwinder: Unwinder,
    /// The id of every stack that has been sent, and of each of its callers.
    stacks: KeyMap<u32>,
    /// Every site so far, whatever its shapes.
    without_shapes: KeyMap<()>,
    sites_since_new: u32,
    // The rest is room for one call's work.
    addresses: Vec<Address>,
    python_frames: Vec<python_stack::Frame>,
    /// Outermost first, each with the key of the stack as far as itself.
    parts: Vec<(Key, Part)>,
}

// SAFETY: its pointers are either left over from a finished call, or to objects that any thread may read.
unsafe impl Send for Learned {}

#[derive(Clone, Copy)]
enum Part {
    /// All of `addresses`.
    Native,
    Python(python_stack::Frame),
    Module {
        object: Object,
        id: u32,
    },
    Operator(Open),
    /// The forward operator's whole stack, and then the mark of backward work.
    Backward {
        forward: u32,
    },
}

impl Sites {
    pub fn new() -> Self {
        let python = Python::find();
        Self {
            python_is_unknown: AtomicBool::new(python.is_none() && Python::is_present()),
            python,
            pytorch: PyTorch::default(),
            learned: Mutex::new(Learned { modules: ModuleNames::new(), ..Learned::default() }),
        }
    }

    pub fn look_for_frameworks(&self, recorder: &Recorder) {
        let python = self.python_is_unknown.swap(false, Relaxed).then_some(SiteDetail::PythonLines);
        for detail in python.into_iter().chain(self.pytorch.look_for()) {
            recorder.note_name(Record::SitesLack { detail });
        }
    }

    /// The id of this thread's stack. `at_any_cost` allows the slow way to a native stack, where the fast one fails.
    pub fn here(&self, recorder: &Recorder, at_any_cost: bool) -> Option<u32> {
        own_cost::reading_site(|| self.read(recorder, at_any_cost))
    }

    fn read(&self, recorder: &Recorder, at_any_cost: bool) -> Option<u32> {
        operators::with_stack(|operators| {
            let learned = &mut *lock(&self.learned);
            learned.gather(self.python.as_ref(), operators, at_any_cost);
            let mut id = learned.stacks.get(&learned.parts.last()?.0).copied();
            let had_learned = learned.sites_since_new >= LEARNING_SITES;
            learned.sites_since_new += u32::from(!had_learned);
            if id.is_none() {
                recorder.capture.note(|batch| id = Some(learned.define(batch, self.python.as_ref(), operators)));
                learned.note_if_new(self.python.as_ref(), operators);
            }
            let has_learned = learned.sites_since_new >= LEARNING_SITES;
            if has_learned != had_learned {
                self.pytorch.want(|wishes| wishes.has_learned = has_learned);
            }
            id
        })
    }
}

impl Learned {
    /// Fills `parts`.
    fn gather(&mut self, python: Option<&Python>, operators: &operators::Stack, at_any_cost: bool) {
        self.parts.clear();
        let open = operators.open();
        let linked =
            open.iter().enumerate().rev().find_map(|(at, it)| Some((at, it.backward?.forward?, it.backward?.python)));
        let (mut inner, mut outside) = (open, ptr::null());
        if let Some((at, forward, python_frame)) = linked {
            self.add(Key::EMPTY.with(forward.into()), Part::Backward { forward });
            self.add(operators.key(&open[at]), Part::Operator(open[at]));
            (inner, outside) = (&open[at + 1..], python_frame);
        }
        python.inspect(|python| self.add_python(python, outside));
        // The native stack of the autograd engine's thread says nothing that its operators don't.
        if self.parts.is_empty() && open.iter().all(|it| it.backward.is_none()) {
            self.add_native(at_any_cost);
        }
        inner.iter().for_each(|open| self.add(operators.key(open), Part::Operator(*open)));
    }

    fn add(&mut self, key: Key, part: Part) {
        let callers = self.parts.last().map_or(Key::EMPTY, |&(callers, _)| callers);
        self.parts.push((callers.with_key(key), part));
    }

    fn add_python(&mut self, python: &Python, outside: Object) {
        self.python_frames.extend(python.frames(outside));
        let mut caller = None;
        while let Some(frame) = self.python_frames.pop() {
            self.add(python.key(frame), Part::Python(frame));
            if let Some(object) = python.module(frame) {
                let id =
                    caller.replace(object).and_then(|caller| self.modules.id(python, [caller, object])).unwrap_or(0);
                // SAFETY: the frame keeps the module alive.
                self.add(
                    Key::EMPTY.with_text(unsafe { python.class_name(object) }).with(id.into()),
                    Part::Module { object, id },
                );
            }
        }
    }

    fn add_native(&mut self, at_any_cost: bool) {
        if self.unwinder.walk(&mut self.addresses).is_none() {
            self.addresses = if at_any_cost { native_stack::addresses() } else { return };
        }
        self.add(Key::EMPTY.with(self.unwinder.unloads()).with_text(self.addresses.as_flattened()), Part::Native);
    }

    /// New shapes don't count, or a program whose sequences grow would never be done with learning.
    fn note_if_new(&mut self, python: Option<&Python>, operators: &operators::Stack) {
        let key = self.parts.iter().fold(Key::EMPTY, |callers, &(key, part)| match part {
            Part::Native => key,
            Part::Python(frame) => python.map_or(callers, |python| callers.with_key(python.key(frame))),
            Part::Module { object, .. } => callers.with(object.addr() as u64),
            Part::Operator(open) => callers.with_text(operators.name(&open)),
            Part::Backward { .. } => callers,
        });
        if self.without_shapes.insert(key, ()).is_none() {
            self.sites_since_new = 0;
        }
    }

    /// Sends those of `parts` that are new, and returns the id of the last.
    fn define(&mut self, batch: &mut Batch, python: Option<&Python>, operators: &operators::Stack) -> u32 {
        if self.stacks.len() > MOST_REMEMBERED {
            self.stacks.clear();
            self.without_shapes.clear();
        }
        let python = || python.expect("only an interpreter has frames");
        let mut send = |part, id, caller| match part {
            Part::Native => batch.push(Record::NativeStack { id, frames: &native_stack::frames(&self.addresses) }),
            Part::Python(frame) => {
                let (function, file, line) = python().place(frame);
                batch.push(Record::PythonFrame { id, caller, function: &function, file: &file, line });
            }
            Part::Module { object, id: module } => {
                // SAFETY: a frame of this thread keeps the module alive.
                batch.push(Record::ModuleFrame { id, caller, class: unsafe { python().class_name(object) }, module });
            }
            Part::Operator(open) => {
                let (name, shapes) = (operators.name(&open), operators.shapes(&open));
                batch.push(Record::OperatorFrame { id, caller, name, shapes: shapes.as_bytes() });
            }
            Part::Backward { forward } => batch.push(Record::BackwardFrame { id, caller: forward }),
        };
        self.parts.iter().fold(0, |caller, &(key, part)| {
            *self.stacks.entry(key).or_insert_with(|| {
                let id = new_id();
                send(part, id, caller);
                id
            })
        })
    }
}
