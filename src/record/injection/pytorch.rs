//! PyTorch's `RecordFunction` callbacks, reached without its headers.
//!
//! They are no stable interface. So before they are trusted, an operator is made up on the calling thread alone, and
//! must come back with its name, its sequence number and its inputs where `operators` will look for them.

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::{ptr, slice};

use super::layout::Field;
use super::system::{self, Library, bytes_of};
use super::wire::SiteDetail;
use super::{lock, operators};

const LIBRARY: &str = "libtorch_cpu.so";

/// An `at::RecordFunction`.
pub type Operator = *const u8;
/// It returns a `std::unique_ptr`, for which x86-64 passes a hidden first argument.
pub type Start = unsafe extern "C" fn(result: *mut usize, Operator) -> *mut usize;
pub type End = unsafe extern "C" fn(Operator, context: usize);

// Of `at::RecordFunction`.
pub const VIRTUAL_TABLE: Field<usize> = Field::at(0);
pub const SEQUENCE_NUMBER: Field<i64> = Field::at(200);
const INPUTS: Field<*const Value> = Field::at(208);
const INPUT_COUNT_AT: usize = 216;
/// This one can't be tested. If it moved, no backward operator would find a forward one.
pub const FORWARD_THREAD: Field<u64> = Field::at(304);

/// A `c10::IValue`.
#[repr(C)]
struct Value {
    payload: *const u8,
    tag: u32,
}

const TENSOR_TAG: u32 = 1;
/// A tensor keeps the number of its dimensions, then this many sizes and strides, or else a pointer to them.
const INLINE_DIMENSIONS: usize = 5;

/// Of `at::RecordScope`.
#[derive(Clone, Copy)]
enum Scope {
    Function = 0,
    Backward = 1,
}

/// An `at::RecordFunctionCallback`.
#[repr(C)]
struct Callback {
    start: Option<Start>,
    end: Option<End>,
    probability: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    needs_outputs_and_ids: [bool; 5],
}

impl Callback {
    fn new(scope: Scope, start: Option<Start>, end: Option<End>) -> Self {
        let scopes = std::array::from_fn(|index| index == scope as usize);
        Self { start, end, probability: 1.0, scopes, needs_inputs: false, needs_outputs_and_ids: [false; 5] }
    }
}

/// A `std::variant` that holds a `std::string_view`.
#[repr(C)]
struct Descriptor(usize, *const c_char, usize);

pub struct Api {
    pub name: unsafe extern "C" fn(Operator) -> *const c_char,
    pub next_sequence_number: extern "C" fn() -> i64,
    pub thread: extern "C" fn() -> u64,
    /// What every `RecordFunction` starts with.
    pub virtual_table: usize,
    tensors: Option<Tensors>,
    handles: [u64; 2],
    /// Of a callback that does nothing but have PyTorch gather each operator's inputs.
    inputs_handle: u64,
    enable: extern "C" fn(u64),
    disable: extern "C" fn(u64),
}

struct Tensors {
    /// Of a plain `c10::TensorImpl`. Subclasses, such as nested and sparse tensors, keep their sizes elsewhere.
    virtual_table: usize,
    dimensions_at: usize,
}

/// Set before any callback is switched on.
pub static API: OnceLock<Api> = OnceLock::new();
/// PyTorch's list of callbacks is destroyed when the process exits.
static EXITING: AtomicBool = AtomicBool::new(false);

/// The callbacks slow every operator, so they are on only while something is recorded or captured.
#[derive(Default)]
pub struct Wishes {
    pub recording: bool,
    /// Streams being captured. Their graphs may run in a later recording.
    pub captures: usize,
    /// No site has been new for a while, so inputs are no longer asked for.
    pub has_learned: bool,
}

#[derive(Default)]
pub struct PyTorch {
    wishes: Mutex<Wishes>,
    loads_seen: AtomicU64,
    found: AtomicBool,
}

impl PyTorch {
    /// Hooks PyTorch if it has been loaded since the last look. Returns what this release can't give.
    pub fn look_for(&self) -> Option<SiteDetail> {
        let loads = (!self.found.load(Relaxed)).then(system::loads_and_unloads)?.0;
        (self.loads_seen.swap(loads, Relaxed) != loads).then_some(())?;
        let module = system::modules().into_iter().find(|module| module.path.ends_with(Path::new(LIBRARY)))?;
        (!self.found.swap(true, Relaxed)).then_some(())?;
        let Some(api) = Library::loaded(&module.path).and_then(Api::connect) else {
            return Some(SiteDetail::Operators);
        };
        extern "C" fn note_exit() {
            EXITING.store(true, Relaxed);
        }
        system::atexit(note_exit);
        let api = API.get_or_init(|| api);
        self.want(|_| {});
        api.tensors.is_none().then_some(SiteDetail::Shapes)
    }

    pub fn want(&self, change: impl FnOnce(&mut Wishes)) {
        let mut wishes = lock(&self.wishes);
        change(&mut wishes);
        if let Some(api) = API.get().filter(|_| !EXITING.load(Relaxed)) {
            let switch = |handle, on| (if on { api.enable } else { api.disable })(handle);
            let on = wishes.recording || wishes.captures > 0;
            switch(api.inputs_handle, on && !wishes.has_learned && api.tensors.is_some());
            api.handles.into_iter().for_each(|handle| switch(handle, on));
        }
    }

    pub fn is_capturing(&self) -> bool {
        lock(&self.wishes).captures > 0
    }
}

impl Api {
    fn connect(library: Library) -> Option<Self> {
        // SAFETY: a mangled name says its arguments' types, and the test checks what it doesn't say.
        unsafe {
            let name = library.symbol(c"_ZNK2at14RecordFunction4nameEv").filter(|_| cfg!(target_arch = "x86_64"))?;
            let virtual_table = test_operator(library, name)?;
            let add: extern "C" fn(Callback) -> u64 =
                library.symbol(c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?;
            let tensors = Tensors::find(library);
            let hook = |scope, start, end| add(Callback::new(scope, Some(start), Some(end)));
            Some(Self {
                name,
                next_sequence_number: library.symbol(c"_ZN2at15sequence_number4peekEv")?,
                thread: library.symbol(c"_ZN2at14RecordFunction15currentThreadIdEv")?,
                enable: library.symbol(c"_ZN2at16reenableCallbackEm")?,
                disable: library.symbol(c"_ZN2at15disableCallbackEm")?,
                virtual_table,
                tensors,
                handles: [
                    hook(Scope::Function, operators::on_start::<false>, operators::on_end::<false>),
                    hook(Scope::Backward, operators::on_start::<true>, operators::on_end::<true>),
                ],
                inputs_handle: add(Callback { needs_inputs: true, ..Callback::new(Scope::Function, None, None) }),
            })
        }
    }

    /// The sizes of each tensor among the inputs; `None` where they are unknown. Lists of tensors are left out.
    ///
    /// # Safety
    /// The operator's start callback is running, and the slices are used only within it.
    #[inline]
    pub unsafe fn shapes<'a>(&self, operator: Operator) -> impl Iterator<Item = Option<&'a [i64]>> {
        // SAFETY: the caller's promise, and the layouts have been tested.
        unsafe {
            let inputs = match Field::<usize>::at(INPUT_COUNT_AT).read(operator) {
                0 => &[],
                count => slice::from_raw_parts(INPUTS.read(operator), count),
            };
            let tensors = inputs.iter().filter(|input| input.tag == TENSOR_TAG);
            tensors.filter_map(|input| Some(self.tensors.as_ref()?.sizes(input.payload)))
        }
    }
}

impl Tensors {
    /// The undefined tensor has one dimension, of size 0 and stride 1, which shows where a tensor keeps those.
    fn find(library: Library) -> Option<Self> {
        const SEARCHED_WORDS: usize = 12;
        // SAFETY: a tensor is larger than this in every release.
        let (table, words) = unsafe {
            let undefined: *const [u64; SEARCHED_WORDS + 1 + INLINE_DIMENSIONS + 1] =
                library.symbol(c"_ZN3c1019UndefinedTensorImpl10_singletonE")?;
            (library.symbol::<usize>(c"_ZTVN3c1010TensorImplE")?, undefined.read())
        };
        let mut places = (0..SEARCHED_WORDS)
            .filter(|&at| [words[at], words[at + 1], words[at + 1 + INLINE_DIMENSIONS]] == [1, 0, 1]);
        let place = places.next().filter(|_| places.next().is_none())?;
        // An object points past the table's two words of type information.
        Some(Self { virtual_table: table + 16, dimensions_at: 8 * place })
    }

    /// # Safety
    /// `tensor` is a `c10::TensorImpl` that outlives `'a`.
    #[inline]
    unsafe fn sizes<'a>(&self, tensor: *const u8) -> Option<&'a [i64]> {
        // SAFETY: the caller's promise.
        unsafe {
            (VIRTUAL_TABLE.read(tensor) == self.virtual_table).then_some(())?;
            let count = Field::<usize>::at(self.dimensions_at).read(tensor);
            let inline = tensor.add(self.dimensions_at + 8).cast::<i64>();
            let sizes = if count <= INLINE_DIMENSIONS { inline } else { inline.cast::<*const i64>().read() };
            // A tensor with symbolic sizes leaves these as they were at first.
            Some(slice::from_raw_parts(sizes, count)).filter(|&sizes| sizes != [0])
        }
    }
}

/// Returns the address of `RecordFunction`'s virtual table, if all is as expected.
///
/// # Safety
/// `name` is the library's `RecordFunction::name`.
unsafe fn test_operator(library: Library, name: unsafe extern "C" fn(Operator) -> *const c_char) -> Option<usize> {
    const NAME: &CStr = c"cuwhy";
    const NUMBER: i64 = 0x1234_5678_9abc;
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn start(result: *mut usize, operator: Operator) -> *mut usize {
        STARTED.store(operator.addr(), Relaxed);
        // SAFETY: it is the place for the result.
        unsafe { result.write(0) };
        result
    }
    // SAFETY: a mangled name says its arguments' types, and the room is several times what the operator takes.
    unsafe {
        let add: extern "C" fn(Callback) -> u64 =
            library.symbol(c"_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE")?;
        let remove: extern "C" fn(u64) = library.symbol(c"_ZN2at14removeCallbackEm")?;
        let make: unsafe extern "C" fn(*mut u8, u8) = library.symbol(c"_ZN2at14RecordFunctionC1ENS_11RecordScopeE")?;
        let destroy: unsafe extern "C" fn(*mut u8) = library.symbol(c"_ZN2at14RecordFunctionD1Ev")?;
        let count_inputs: unsafe extern "C" fn(Operator) -> usize =
            library.symbol(c"_ZNK2at14RecordFunction10num_inputsEv")?;
        let begin_with_view: Option<unsafe extern "C" fn(*mut u8, Descriptor, i64)> = library.symbol(
            c"_ZN2at14RecordFunction6beforeESt7variantIJSt17basic_string_viewIcSt11char_traitsIcEESt17reference_wrapperIKN3c1014FunctionSchemaEEEEl",
        );
        let begin_with_text: Option<unsafe extern "C" fn(*mut u8, *const c_char, i64)> =
            library.symbol(c"_ZN2at14RecordFunction6beforeEPKcl");

        let mut room = [0u128; 256];
        let operator = ptr::from_mut(&mut room).cast::<u8>();
        let handle = add(Callback::new(Scope::Function, Some(start), None));
        make(operator, Scope::Function as u8);
        match (begin_with_view, begin_with_text) {
            (Some(begin), _) => begin(operator, Descriptor(NAME.count_bytes(), NAME.as_ptr(), 0), NUMBER),
            (None, Some(begin)) => begin(operator, NAME.as_ptr(), NUMBER),
            (None, None) => {}
        }
        let mut passed = STARTED.load(Relaxed) == operator.addr()
            && bytes_of(name(operator)) == NAME.to_bytes()
            && SEQUENCE_NUMBER.read(operator) == NUMBER;
        if passed {
            let count = operator.add(INPUT_COUNT_AT).cast::<usize>();
            let before = count.replace(7);
            passed = count_inputs(operator) == 7;
            count.write(before);
        }
        let virtual_table = VIRTUAL_TABLE.read(operator);
        destroy(operator);
        remove(handle);
        passed.then_some(virtual_table)
    }
}
