//! Where other people's structs keep their fields. The numbers are in the two generated files, and nowhere else.

pub mod cpython;
pub mod nvidia;

use std::marker::PhantomData;

/// A `T` at a fixed offset in a foreign struct.
#[derive(Debug, Clone, Copy)]
pub struct Field<T>(usize, PhantomData<fn() -> T>);

impl<T> Field<T> {
    pub const fn at(offset: usize) -> Self {
        Self(offset, PhantomData)
    }

    /// The same field as the type that it really has, where the generator knows only that it is a pointer.
    pub const fn cast<U>(self) -> Field<U> {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        Field::at(self.0)
    }

    /// # Safety
    /// `object` points to the struct that this is a field of.
    pub unsafe fn read(self, object: *const u8) -> T {
        // SAFETY: the caller's promise.
        unsafe { object.add(self.0).cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// `object` points to the struct that this is a field of, and nothing else is using it.
    pub unsafe fn write(self, object: *mut u8, value: T) {
        // SAFETY: the caller's promise.
        unsafe { object.add(self.0).cast::<T>().write_unaligned(value) }
    }
}

/// Offsets into the structs of one release of CPython.
pub struct Layout {
    pub minor_version: u32,
    /// The pointers to follow from the thread state to its innermost frame.
    pub to_frame: &'static [usize],
    // Of a frame.
    pub previous: usize,
    pub code: usize,
    pub first_local: usize,
    pub position: Position,
    /// Of any object.
    pub object_type: usize,
    /// Of a type.
    pub type_name: usize,
    /// Of a weak reference.
    pub referent: usize,
    // Of a code object.
    pub file_name: usize,
    pub function_name: usize,
    pub first_line: usize,
    pub line_table: usize,
    /// A number that no other code object of the interpreter has had, or 0.
    pub serial: Option<usize>,
    pub string: StringLayout,
    pub sampling: SamplingLayout,
}

/// How a frame says which instruction it is at. `unit` is in bytes.
pub enum Position {
    /// An int that counts units.
    Index { at: usize, unit: usize },
    /// A pointer into the instructions, which lie inside the code object.
    Pointer {
        at: usize,
        unit: usize,
        // Of the code object. `first_traceable` counts units.
        instructions: usize,
        first_traceable: usize,
        /// Of the frame. The two after it are values that it can have.
        owner: usize,
        generator: u8,
        last_python_owner: u8,
    },
}

/// What it takes to read other threads' frames with no help from the interpreter.
pub struct SamplingLayout {
    /// Of the interpreter.
    pub first_thread: usize,
    // Of a thread state.
    pub next_thread: usize,
    pub interpreter: usize,
    pub pthread: usize,
    /// Of a frame that has no owner: its generator, or null.
    pub generator: Option<usize>,
    // Of a `bytes`.
    pub bytes_length: usize,
    pub bytes_start: usize,
    /// The int that is 1 while garbage is collected.
    pub collecting: Address,
    /// The interpreter lock. The three after it are of that.
    pub lock: Address,
    pub lock_size: usize,
    pub lock_holder: usize,
    pub is_locked: usize,
}

/// Where something of the main interpreter's lies.
pub enum Address {
    InRuntime(usize),
    InInterpreter(usize),
    /// A pointer at this offset in the interpreter leads to it.
    PointedTo(usize),
    /// In the interpreter, at the sum of the offsets that the runtime publishes for debuggers at these two places.
    Published([usize; 2]),
}

impl StringLayout {
    /// Where a string with this state has its characters, and the bytes in each. `None` unless they lie inside it.
    pub fn characters(&self, state: u32) -> Option<(usize, usize)> {
        let width = ((state & self.width_bits) >> self.width_bits.trailing_zeros()) as usize;
        let start = if state & self.ascii_bit != 0 { self.ascii_characters } else { self.other_characters };
        (state & self.compact_bit != 0 && width > 0).then_some((start, width))
    }

    pub fn decode(characters: &[u8], width: usize) -> impl Iterator<Item = char> {
        let number = |unit: &[u8]| unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        characters.chunks(width).map(move |unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

pub struct StringLayout {
    pub length: usize,
    pub state: usize,
    // Masks of the state.
    pub width_bits: u32,
    pub compact_bit: u32,
    pub ascii_bit: u32,
    // Where the characters start.
    pub ascii_characters: usize,
    pub other_characters: usize,
}
