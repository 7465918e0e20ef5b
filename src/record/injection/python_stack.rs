//! The calling thread's Python frames, read without the interpreter lock.
//!
//! Frameworks release that lock around CUDA calls, often while holding locks of their own, so taking it here could
//! deadlock. It isn't needed: only a thread itself changes its frames, and they keep their code objects alive.
//! CPython's API for frames allocates, which does need the lock, so the fields are read directly. A release whose
//! layout isn't known gets native stacks.

use std::ffi::{c_char, c_int};
use std::io::Write;
use std::slice;

use super::layout::cpython::RELEASES;
use super::layout::{Field, Layout, Position};
use super::system::{Library, bytes_of};
use super::wire::FRAME_END;

const MOST_FRAMES: usize = 64;

type Object = *const u8;

/// # Safety
/// A `T` lies `offset` bytes into `object`.
unsafe fn field<T>(object: Object, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { Field::at(offset).read(object) }
}

pub struct Python {
    layout: &'static Layout,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> Object,
    line_of: unsafe extern "C" fn(code: Object, byte_offset: c_int) -> c_int,
    code_type: usize,
}

impl Python {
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
                code_type: program.symbol(c"PyCode_Type")?,
            })
        }
    }

    /// The frames of a `PythonStack` record, or `None` if this thread is running no Python.
    pub fn stack(&self) -> Option<Vec<u8>> {
        // An interpreter that is shutting down frees other threads' frames.
        if (self.is_initialized)() == 0 {
            return None;
        }
        let mut text = Vec::with_capacity(1024);
        // SAFETY: the layout is this release's, and the frames are this thread's, which is here and not running them.
        unsafe {
            let follow = |object: Object, offset| if object.is_null() { object } else { field(object, offset) };
            let mut frame = self.layout.to_frame.iter().copied().fold((self.thread_state)(), follow);
            for _ in 0..MOST_FRAMES {
                if frame.is_null() {
                    break;
                }
                self.describe(frame, &mut text);
                frame = field(frame, self.layout.previous);
            }
        }
        (!text.is_empty()).then_some(text)
    }

    /// # Safety
    /// `frame` is a live frame of this thread.
    unsafe fn describe(&self, frame: Object, text: &mut Vec<u8>) {
        /// From 3.14, the low bits of a frame's references say whether they are counted.
        const TAG_BITS: usize = 3;
        // SAFETY: the caller's promise, and the type of the code object is checked.
        unsafe {
            // A frame of any other owner marks where C code entered the interpreter, and its fields may be unset.
            if let Position::Pointer { owner, last_python_owner, .. } = self.layout.position
                && field::<u8>(frame, owner) > last_python_owner
            {
                return;
            }
            let code = field::<Object>(frame, self.layout.code).map_addr(|address| address & !TAG_BITS);
            if code.is_null() || field::<usize>(code, self.layout.object_type) != self.code_type {
                return;
            }
            let Some(offset) = self.byte_offset(frame, code) else { return };
            self.append_string(field(code, self.layout.file_name), text);
            let _ = write!(text, "({}): ", (self.line_of)(code, offset));
            self.append_string(field(code, self.layout.function_name), text);
            text.push(FRAME_END);
        }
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
    /// `string` is a live `str`.
    unsafe fn append_string(&self, string: Object, text: &mut Vec<u8>) {
        let layout = &self.layout.string;
        // SAFETY: the caller's promise. A compact string holds its characters inline, all of one width.
        unsafe {
            let (length, state) = (field::<usize>(string, layout.length), field::<u32>(string, layout.state));
            let width = ((state & layout.width_bits) >> layout.width_bits.trailing_zeros()) as usize;
            let (compact, ascii) = (state & layout.compact_bit != 0, state & layout.ascii_bit != 0);
            if compact && ascii {
                text.extend_from_slice(slice::from_raw_parts(string.add(layout.ascii_characters), length));
            } else if compact {
                for unit in slice::from_raw_parts(string.add(layout.other_characters), length * width).chunks(width) {
                    let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
                    let _ = write!(text, "{}", char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER));
                }
            }
        }
    }
}
