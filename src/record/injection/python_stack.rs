//! The calling thread's Python frames, read without the interpreter lock.
//!
//! Frameworks release that lock around CUDA calls, often while holding locks of their own, so taking it here could
//! deadlock. It isn't needed: only a thread itself changes its frames, and they keep their code objects alive.
//! CPython's API for frames allocates, which does need the lock, so the fields are read directly. A release whose
//! layout isn't known gets native stacks.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::{iter, ptr, slice};

use super::key::Key;
use super::layout::cpython::RELEASES;
use super::layout::{Field, Layout, Position, StringLayout};
use super::system::{Library, bytes_of};

const MOST_FRAMES: usize = 256;
/// Every call of a `torch.nn.Module` passes through this function of this file, whose first argument is the module.
const MODULE_CALL: (&[u8], &[u8]) = (b"_wrapped_call_impl", b"torch/nn/modules/module.py");

pub type Object = *const u8;

/// # Safety
/// A `T` lies `offset` bytes into `object`.
unsafe fn field<T>(object: Object, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { Field::at(offset).read(object) }
}

/// From 3.14, the low bits of a frame's references say whether they are counted.
fn untagged(reference: Object) -> Object {
    reference.map_addr(|address| address & !3)
}

/// A frame of the calling thread. It is good until the thread returns to Python.
#[derive(Clone, Copy)]
pub struct Frame {
    frame: Object,
    code: Object,
    byte_offset: c_int,
}

pub struct Python {
    pub layout: &'static Layout,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> Object,
    line_of: unsafe extern "C" fn(code: Object, byte_offset: c_int) -> c_int,
    hash: unsafe extern "C" fn(Object) -> u64,
    code_type: usize,
    text_types: [usize; 2],
}

impl Python {
    /// Whether this process runs an interpreter, known or not.
    pub fn is_present() -> bool {
        // SAFETY: the pointer isn't used.
        unsafe { Library::PROGRAM.symbol::<Object>(c"Py_GetVersion").is_some() }
    }

    /// The interpreter that this process runs, if its layout is known.
    pub fn find() -> Option<Self> {
        let program = Library::PROGRAM;
        // SAFETY: the types are those of Python.h, and the version is a static string.
        unsafe {
            // Free-threaded and debug builds lay objects out differently, and only they have these.
            if [c"_Py_DecRefShared", c"_Py_NegativeRefcount"]
                .iter()
                .any(|name| program.symbol::<Object>(name).is_some())
            {
                return None;
            }
            let version = program.symbol::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?();
            let minor_version = str::from_utf8(bytes_of(version)).ok()?.strip_prefix("3.")?.split('.').next()?;
            Some(Self {
                layout: RELEASES.iter().find(|layout| minor_version.parse() == Ok(layout.minor_version))?,
                is_initialized: program.symbol(c"Py_IsInitialized")?,
                thread_state: program.symbol(c"PyGILState_GetThisThreadState")?,
                line_of: program.symbol(c"PyCode_Addr2Line")?,
                hash: program.symbol(c"PyObject_Hash")?,
                code_type: program.symbol(c"PyCode_Type")?,
                text_types: [program.symbol(c"PyUnicode_Type")?, program.symbol(c"PyBytes_Type")?],
            })
        }
    }

    /// Null if this thread is running no Python.
    pub fn innermost(&self) -> Object {
        // An interpreter that is shutting down frees other threads' frames.
        if (self.is_initialized)() == 0 {
            return ptr::null();
        }
        // SAFETY: the layout is this release's, and the state is this thread's.
        let follow = |object: Object, offset| if object.is_null() { object } else { unsafe { field(object, offset) } };
        self.layout.to_frame.iter().copied().fold((self.thread_state)(), follow)
    }

    /// From the innermost frame up to `outside`, which is left out, or to the end.
    pub fn frames(&self, outside: Object) -> impl Iterator<Item = Frame> {
        let inside = move |frame: Object| Some(frame).filter(|&frame| !frame.is_null() && frame != outside);
        // SAFETY: the frames are this thread's, which is here and not running them.
        unsafe {
            iter::successors(inside(self.innermost()), move |&frame| inside(field(frame, self.layout.previous)))
                .take(MOST_FRAMES)
                .filter_map(|frame| self.read(frame))
        }
    }

    /// # Safety
    /// `frame` is a live frame of this thread.
    unsafe fn read(&self, frame: Object) -> Option<Frame> {
        // SAFETY: the caller's promise, and the type of the code object is checked.
        unsafe {
            // A frame of any other owner marks where C code entered the interpreter, and its fields may be unset.
            if let Position::Pointer { owner, last_python_owner, .. } = self.layout.position
                && field::<u8>(frame, owner) > last_python_owner
            {
                return None;
            }
            let code = untagged(field(frame, self.layout.code));
            if code.is_null() || field::<usize>(code, self.layout.object_type) != self.code_type {
                return None;
            }
            Some(Frame { frame, code, byte_offset: self.byte_offset(frame, code)? })
        }
    }

    /// Frames with one key have the same `place`. The address of the code would not do: generated code is freed all
    /// the time, and the next takes its address, as do its names.
    pub fn key(&self, Frame { code, byte_offset, .. }: Frame) -> Key {
        let (layout, key) = (self.layout, Key::EMPTY.with(byte_offset as u64));
        // SAFETY: the frame keeps its code alive, and the code its texts.
        unsafe {
            if let Some(serial @ 1..) = layout.serial.map(|at| field::<u32>(code, at)) {
                return key.with(serial.into()).with(code.addr() as u64);
            }
            // A `str` or `bytes` keeps its hash. Working it out needs no lock: any thread would store the same number.
            let hash = |text: Object| match self.text_types.contains(&field(text, layout.object_type)) {
                true => (self.hash)(text),
                false => text.addr() as u64,
            };
            let texts = [layout.file_name, layout.function_name, layout.line_table].map(|at| hash(field(code, at)));
            texts.into_iter().fold(key.with(field::<u32>(code, layout.first_line).into()), Key::with)
        }
    }

    /// The function, the file and the line.
    pub fn place(&self, Frame { code, byte_offset, .. }: Frame) -> (Cow<'_, [u8]>, Cow<'_, [u8]>, u32) {
        // SAFETY: the frame keeps its code alive, and the code its names.
        unsafe {
            let [function, file] =
                [self.layout.function_name, self.layout.file_name].map(|at| self.text(field(code, at)));
            (function, file, (self.line_of)(code, byte_offset).max(0) as u32)
        }
    }

    /// The PyTorch module that this frame calls, if it is such a frame.
    pub fn module(&self, Frame { frame, code, .. }: Frame) -> Option<Object> {
        // SAFETY: the frame keeps its code alive, and that function has an argument.
        unsafe {
            let name = field::<Object>(code, self.layout.function_name);
            let calls_module = field::<usize>(name, self.layout.string.length) == MODULE_CALL.0.len()
                && self.text(name) == MODULE_CALL.0
                && self.text(field(code, self.layout.file_name)).ends_with(MODULE_CALL.1);
            calls_module.then(|| untagged(field(frame, self.layout.first_local))).filter(|module| !module.is_null())
        }
    }

    /// # Safety
    /// `object` outlives `'a`.
    pub unsafe fn class_name<'a>(&self, object: Object) -> &'a [u8] {
        // SAFETY: the caller's promise; an object keeps its type alive.
        unsafe { bytes_of(field(field(object, self.layout.object_type), self.layout.type_name)) }
    }

    /// What a weak reference refers to, or Python's `None` once that is gone.
    ///
    /// # Safety
    /// The reference is alive.
    pub unsafe fn referent(&self, reference: Object) -> Object {
        // SAFETY: the caller's promise.
        unsafe { field(reference, self.layout.referent) }
    }

    /// How far a frame is into its code. `None` if it is short of the first traceable instruction, which is CPython's
    /// own rule for leaving a frame out. From 3.13 it puts such a frame, named `__init__`, under a class's real one.
    ///
    /// # Safety
    /// `frame` is a live frame of this thread, and `code` its code object.
    unsafe fn byte_offset(&self, frame: Object, code: Object) -> Option<c_int> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.layout.position {
                Position::Index { at, unit } => Some(field::<c_int>(frame, at) * unit as c_int),
                Position::Pointer { at, unit, instructions, first_traceable, owner, generator, .. } => {
                    let offset = field::<usize>(frame, at).wrapping_sub(code.addr() + instructions) as c_int;
                    let has_begun = offset >= field::<c_int>(code, first_traceable) * unit as c_int;
                    (has_begun || field::<u8>(frame, owner) == generator).then_some(offset)
                }
            }
        }
    }

    /// # Safety
    /// `string` is a `str` that outlives `'a`.
    pub unsafe fn text<'a>(&self, string: Object) -> Cow<'a, [u8]> {
        let layout = &self.layout.string;
        // SAFETY: the caller's promise. A compact string holds its characters inline, all of one width.
        unsafe {
            let (length, state) = (field::<usize>(string, layout.length), field::<u32>(string, layout.state));
            let Some((start, width)) = layout.characters(state) else { return Cow::default() };
            let characters = slice::from_raw_parts(string.add(start), length * width);
            match state & layout.ascii_bit {
                0 => StringLayout::decode(characters, width).collect::<String>().into_bytes().into(),
                _ => characters.into(),
            }
        }
    }
}
