//! Notices a request for memory that is refused.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io;

use rustix::process::{Resource, getrlimit};

use super::{run_out, yield_if_run_out};

/// The system's allocator, except that a refusal ends the command with advice. It counts nothing.
pub struct Allocator;

#[inline]
fn granted(request: impl FnOnce() -> *mut u8) -> *mut u8 {
    // `record` may wait long for its program's status, and the other threads must not grow meanwhile.
    yield_if_run_out();
    let block = request();
    if block.is_null() { run_out() } else { block }
}

// SAFETY: every request goes to `System` unchanged, under the caller's own promises, and nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(|| unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(|| unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Whether the last system call that failed on this thread did so for lack of memory.
pub fn was_refused() -> bool {
    io::Error::last_os_error().kind() == io::ErrorKind::OutOfMemory
}

/// glibc sets 64 MiB of addresses aside for each thread's own heap. On many cores that alone would use up `ulimit -v`.
pub fn fit_address_limit() {
    const ADDRESSES_PER_HEAP: u64 = 1 << 30;
    #[cfg(target_env = "gnu")]
    if let Some(limit) = getrlimit(Resource::As).current {
        // SAFETY: it takes only numbers.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, (limit / ADDRESSES_PER_HEAP).clamp(1, 1024) as libc::c_int) };
    }
}

/// Each stage of an analysis frees tables of some megabytes, and the next asks for more. glibc would give each back to
/// the kernel, and then fault fresh pages in.
pub fn reuse_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: it takes only numbers.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
