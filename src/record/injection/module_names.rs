//! What a PyTorch module is called in the module that calls it, such as `layers.3`.
//!
//! Only the parent's dictionaries say, and reading them needs the interpreter lock, which a launch must not wait for.
//! So a module gets a number at once, and its name from a pending call. The interpreter runs that on its main thread as
//! soon as the operator returns, while the module is still on the stack. Other threads' modules go by their classes.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int};
use std::ptr;

use super::capture::new_id;
use super::key::{Key, KeyMap};
use super::python_stack::{Object, Python};
use super::system::{self, Library};
use super::wire::Record;
use super::{lock, with_recorder};

/// How many containers, such as a `ModuleList`, may lie between a module and the one that calls it.
const MOST_LEVELS: usize = 4;
/// A search gives up after this many modules.
const MOST_SEARCHED: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Api {
    add_pending_call: extern "C" fn(extern "C" fn(usize) -> c_int, usize) -> c_int,
    intern: unsafe extern "C" fn(*const c_char) -> Object,
    /// Unlike `getattr`, this doesn't fall back on the module's own `__getattr__`.
    attribute: unsafe extern "C" fn(Object, Object) -> Object,
    items: unsafe extern "C" fn(Object) -> Object,
    list_item: unsafe extern "C" fn(Object, isize) -> Object,
    list_size: unsafe extern "C" fn(Object) -> isize,
    tuple_item: unsafe extern "C" fn(Object, isize) -> Object,
    utf8: unsafe extern "C" fn(Object) -> *const c_char,
    weak_reference: unsafe extern "C" fn(Object, Object) -> Object,
    /// Takes null too.
    release: unsafe extern "C" fn(Object),
    clear_error: unsafe extern "C" fn(),
}

struct Known {
    id: u32,
    /// To the caller and the module, which tell when another object has taken the address of either.
    references: Option<[usize; 2]>,
}

#[derive(Default)]
pub struct ModuleNames {
    api: Option<Api>,
    /// By the addresses of the caller and the module.
    known: KeyMap<Known>,
    /// Numbered since the last pending call.
    unnamed: Vec<Key>,
    /// Weak references that are no longer needed, which only the pending call may release.
    spent: Vec<usize>,
    /// How many were known after the dead ones were last forgotten.
    survivors: usize,
}

fn key_of(pair: [Object; 2]) -> Key {
    pair.iter().fold(Key::EMPTY, |key, module| key.with(module.addr() as u64))
}

impl ModuleNames {
    pub fn new() -> Self {
        Self { api: Api::find(), ..Self::default() }
    }

    /// The number that a `ModuleName` record may name. `pair` is the caller and the module, both on this thread's stack.
    pub fn id(&mut self, python: &Python, pair: [Object; 2]) -> Option<u32> {
        let key = key_of(pair);
        if let Some(known) = self.known.get(&key) {
            // SAFETY: the references are ours.
            let referents = known.references.map(|both| both.map(|it| unsafe { python.referent(it as Object) }));
            if referents.is_none_or(|referents| referents == pair) {
                return Some(known.id);
            }
        }
        let api = self.api.filter(|_| system::thread_id() == std::process::id())?;
        if self.unnamed.is_empty() && (api.add_pending_call)(name_modules, 0) != 0 {
            return None;
        }
        let id = new_id();
        self.unnamed.push(key);
        let replaced = self.known.insert(key, Known { id, references: None });
        self.spent.extend(replaced.and_then(|known| known.references).into_iter().flatten());
        Some(id)
    }

    /// A program may make modules anew at every step.
    fn forget_dead(&mut self, python: &Python) {
        if self.known.len() > 2 * self.survivors {
            // SAFETY: the references are ours.
            let is_alive =
                |key, both: [usize; 2]| key_of(both.map(|it| unsafe { python.referent(it as Object) })) == key;
            let dead = self.known.extract_if(|&key, known| known.references.is_some_and(|both| !is_alive(key, both)));
            self.spent.extend(dead.filter_map(|(_, known)| known.references).flatten());
            self.survivors = self.known.len();
        }
    }
}

/// Runs with the interpreter lock. Making an object can start the collector, and a finaliser may call CUDA, so the
/// recorder's own locks are never held across Python's functions.
extern "C" fn name_modules(_: usize) -> c_int {
    with_recorder(|recorder| {
        let sites = &recorder.tracer()?.sites;
        let (python, learned) = (sites.python.as_ref()?, || lock(&sites.learned));
        let (api, unnamed, spent) = {
            let names = &mut learned().modules;
            names.forget_dead(python);
            (names.api?, std::mem::take(&mut names.unnamed), std::mem::take(&mut names.spent))
        };
        // SAFETY: the lock is held, and the references are ours.
        spent.into_iter().for_each(|reference| unsafe { (api.release)(reference as Object) });
        let modules: Vec<Object> = python.frames(ptr::null()).filter_map(|frame| python.module(frame)).collect();
        for pair in modules.windows(2).map(|two| [two[1], two[0]]).filter(|&pair| unnamed.contains(&key_of(pair))) {
            // SAFETY: the lock is held, and the frames keep both modules alive.
            let (name, references) = unsafe {
                let found = (api.name_in(pair), pair.map(|it| (api.weak_reference)(it, ptr::null()).addr()));
                (api.clear_error)();
                found
            };
            let names = &mut learned().modules;
            match names.known.get_mut(&key_of(pair)).filter(|it| it.references.is_none() && !references.contains(&0)) {
                Some(known) => {
                    known.references = Some(references);
                    name.inspect(|name| recorder.note_name(Record::ModuleName { module: known.id, name }));
                }
                None => names.spent.extend(references),
            }
        }
        Some(())
    });
    0
}

impl Api {
    fn find() -> Option<Self> {
        let program = Library::PROGRAM;
        // SAFETY: the types are those of Python.h.
        unsafe {
            Some(Self {
                add_pending_call: program.symbol(c"Py_AddPendingCall")?,
                intern: program.symbol(c"PyUnicode_InternFromString")?,
                attribute: program.symbol(c"PyObject_GenericGetAttr")?,
                items: program.symbol(c"PyDict_Items")?,
                list_item: program.symbol(c"PyList_GetItem")?,
                list_size: program.symbol(c"PyList_Size")?,
                tuple_item: program.symbol(c"PyTuple_GetItem")?,
                utf8: program.symbol(c"PyUnicode_AsUTF8")?,
                weak_reference: program.symbol(c"PyWeakref_NewRef")?,
                release: program.symbol(c"Py_DecRef")?,
                clear_error: program.symbol(c"PyErr_Clear")?,
            })
        }
    }

    /// The shortest path from the caller down to the module. `None` if it is no part of its caller.
    ///
    /// # Safety
    /// The interpreter lock is held, and both modules are alive.
    unsafe fn name_in(&self, [caller, module]: [Object; 2]) -> Option<Vec<u8>> {
        let mut queue = VecDeque::from([(caller, Vec::new(), 0)]);
        // SAFETY: the caller's promise. Each list of children keeps them alive until the end.
        unsafe {
            let attribute = Some((self.intern)(c"_modules".as_ptr())).filter(|it| !it.is_null())?;
            let (mut owned, mut found) = (vec![attribute], None);
            while let Some((parent, path, level)) = queue.pop_front().filter(|_| found.is_none()) {
                let dictionary = (self.attribute)(parent, attribute);
                let children = if dictionary.is_null() { dictionary } else { (self.items)(dictionary) };
                owned.extend([dictionary, children]);
                for index in 0..if children.is_null() { 0 } else { (self.list_size)(children) } {
                    let [name, child] = [0, 1].map(|part| (self.tuple_item)((self.list_item)(children, index), part));
                    let path =
                        [&path[..], if level == 0 { b"" } else { b"." }, system::bytes_of((self.utf8)(name))].concat();
                    if child == module {
                        found.get_or_insert(path);
                    } else if level < MOST_LEVELS && owned.len() / 2 + queue.len() < MOST_SEARCHED {
                        queue.push_back((child, path, level + 1));
                    }
                }
                (self.clear_error)();
            }
            owned.into_iter().for_each(|object| (self.release)(object));
            found
        }
    }
}
