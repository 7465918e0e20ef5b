//! The little that the library needs from libc, on 64-bit Linux.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, ptr, slice, thread};

type Handler = extern "C" fn();
type ThreadAttributes = [u64; 8];
type SignalSet = [u64; 16];
type ModuleVisitor = unsafe extern "C" fn(&ModuleInfo, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    pub safe fn atexit(handler: Handler) -> c_int;
    safe fn pthread_atfork(before: Option<Handler>, in_parent: Option<Handler>, in_child: Handler) -> c_int;
    safe fn pthread_sigmask(how: c_int, new: &SignalSet, old: &mut SignalSet) -> c_int;
    safe fn getrlimit(resource: c_int, soft_and_hard: &mut [u64; 2]) -> c_int;
    fn dl_iterate_phdr(visit: ModuleVisitor, modules: *mut c_void) -> c_int;
    safe fn pthread_self() -> usize;
    fn pthread_getattr_np(thread: usize, attributes: &mut ThreadAttributes) -> c_int;
    fn pthread_attr_getstack(attributes: &ThreadAttributes, start: &mut usize, size: &mut usize) -> c_int;
    fn pthread_attr_destroy(attributes: &mut ThreadAttributes) -> c_int;
    safe fn dlerror() -> *const c_char;
    fn syscall(number: i64, ...) -> i64;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

thread_local! {
    static THREAD_ID: Cell<u32> = const { Cell::new(0) };
}

pub fn thread_id() -> u32 {
    const SYS_GETTID: i64 = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
    if THREAD_ID.get() == 0 {
        // SAFETY: gettid takes no arguments.
        THREAD_ID.set(unsafe { syscall(SYS_GETTID) } as u32);
    }
    THREAD_ID.get()
}

/// The addresses that the calling thread's stack may take. Empty if they are unknown.
pub fn own_stack() -> Range<usize> {
    thread_local! {
        static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    }
    let (start, size) = STACK.get().unwrap_or_else(|| {
        let (mut attributes, mut start, mut size) = ([0; 8], 0, 0);
        // SAFETY: the attributes are read and destroyed only once they have been filled in.
        unsafe {
            if pthread_getattr_np(pthread_self(), &mut attributes) == 0 {
                pthread_attr_getstack(&attributes, &mut start, &mut size);
                pthread_attr_destroy(&mut attributes);
            }
        }
        STACK.set(Some((start, size)));
        (start, size)
    });
    start..start + size
}

pub fn on_fork_in_child(handler: Handler) {
    extern "C" fn forget_thread_id() {
        THREAD_ID.set(0);
    }
    pthread_atfork(None, None, forget_thread_id);
    pthread_atfork(None, None, handler);
}

/// Starts a thread that blocks every signal, so that none meant for the program lands on it.
pub fn spawn_deaf(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    const SIG_SETMASK: c_int = 2;
    let mut before = [0; 16];
    pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut before);
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(work);
    pthread_sigmask(SIG_SETMASK, &before, &mut [0; 16]);
    spawned.map(drop)
}

/// The size past which a write would kill the process.
pub fn largest_file() -> u64 {
    const RLIMIT_FSIZE: c_int = 1;
    let mut limits = [u64::MAX; 2];
    getrlimit(RLIMIT_FSIZE, &mut limits);
    limits[0]
}

/// # Safety
/// `text` is null, which reads as empty, or a C string that outlives `'a`.
pub unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// A shared library, never unloaded.
#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    /// The program, with the libraries whose symbols are global.
    pub const PROGRAM: Self = Self(ptr::null_mut());

    pub fn open(path: &Path) -> Result<Self, String> {
        Self::open_with(path, 0)
    }

    /// Only if the program has loaded it.
    pub fn loaded(path: &Path) -> Option<Self> {
        const RTLD_NOLOAD: c_int = 4;
        Self::open_with(path, RTLD_NOLOAD).ok()
    }

    fn open_with(path: &Path, flags: c_int) -> Result<Self, String> {
        const RTLD_LAZY: c_int = 1;
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string, and dlerror's text lasts until this thread's next such call.
        unsafe {
            let handle = dlopen(path.as_ptr(), RTLD_LAZY | flags);
            if handle.is_null() { Err(String::from_utf8_lossy(bytes_of(dlerror())).into()) } else { Ok(Self(handle)) }
        }
    }

    /// # Safety
    /// `T` is a pointer, of the type that the symbol has.
    pub unsafe fn symbol<T: Copy>(self, name: &CStr) -> Option<T> {
        // SAFETY: the handle is open; the type is the caller's promise.
        unsafe {
            let address = dlsym(self.0, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

/// A file that the loader has mapped.
pub struct Module {
    /// Empty for the program itself.
    pub path: PathBuf,
    /// What the loader added to the file's addresses.
    pub bias: usize,
    pub addresses: Range<usize>,
    /// Empty if it was linked without one.
    pub build_id: Vec<u8>,
}

#[repr(C)]
struct ModuleInfo {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
    loads: u64,
    unloads: u64,
}

#[repr(C)]
struct Segment {
    kind: u32,
    _flags_and_offset: [u32; 3],
    address: usize,
    _physical_address_and_file_size: [usize; 2],
    size: usize,
    alignment: usize,
}

/// Unlike `dladdr`, this needs no lock that is held while a library's constructors run, and they may call CUDA.
pub fn modules() -> Vec<Module> {
    unsafe extern "C" fn add(info: &ModuleInfo, _size: usize, modules: *mut c_void) -> c_int {
        const PT_NOTE: u32 = 4;
        const PT_LOAD: u32 = 1;
        // SAFETY: the loader keeps both alive during the call.
        let (name, segments) =
            unsafe { (bytes_of(info.name), slice::from_raw_parts(info.segments, info.segment_count.into())) };
        let loaded = || segments.iter().filter(|segment| segment.kind == PT_LOAD);
        let start = loaded().map(|segment| segment.address).min().unwrap_or(0);
        let end = loaded().map(|segment| segment.address + segment.size).max().unwrap_or(0);
        let addresses = info.bias.wrapping_add(start)..info.bias.wrapping_add(end);
        let is_loaded = |notes: &Segment| {
            loaded().any(|it| it.address <= notes.address && notes.address + notes.size <= it.address + it.size)
        };
        let build_id = segments.iter().filter(|it| it.kind == PT_NOTE && is_loaded(it)).find_map(|notes| {
            let start = info.bias.wrapping_add(notes.address) as *const u8;
            // SAFETY: the notes lie in a segment that is loaded.
            build_id_in(unsafe { slice::from_raw_parts(start, notes.size) }, notes.alignment.max(4))
        });
        let (path, build_id) = (OsStr::from_bytes(name).into(), build_id.unwrap_or_default().to_vec());
        // SAFETY: it is the vector below.
        unsafe { &mut *modules.cast::<Vec<Module>>() }.push(Module { path, bias: info.bias, addresses, build_id });
        0
    }
    let mut modules: Vec<Module> = Vec::new();
    // SAFETY: the loader hands `add` this pointer, which is to the type that it takes.
    unsafe { dl_iterate_phdr(add, (&raw mut modules).cast()) };
    modules
}

pub fn build_id_in(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let word = |index: usize| Some(u32::from_ne_bytes(*notes.get(4 * index..)?.first_chunk()?) as usize);
        let (name_end, size, kind) = (12 + word(0)?, word(1)?, word(2)?);
        let start = name_end.next_multiple_of(alignment);
        if kind == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
            return notes.get(start..start + size);
        }
        notes = notes.get((start + size).next_multiple_of(alignment)..)?;
    }
}

/// How many times the loader has loaded a file, and how many times it has unloaded one.
pub fn loads_and_unloads() -> (u64, u64) {
    unsafe extern "C" fn read(info: &ModuleInfo, _size: usize, counts: *mut c_void) -> c_int {
        // SAFETY: it is the pair below.
        unsafe { counts.cast::<(u64, u64)>().write((info.loads, info.unloads)) };
        1
    }
    let mut counts = (0, 0);
    // SAFETY: the loader hands `read` this pointer.
    unsafe { dl_iterate_phdr(read, (&raw mut counts).cast()) };
    counts
}
