//! The calling thread's return addresses. cuwhy looks up their names, outside the program.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use super::system;
use super::wire::FRAME_END;

pub const MOST_FRAMES: usize = 48;

pub type Address = [u8; size_of::<usize>()];

// glibc's `backtrace` would load this unwinder at its first call, under the loader's lock.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut Vec<Address>) -> c_int, out: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// Innermost first. This takes microseconds, and `unwinder` is the fast way.
pub fn addresses() -> Vec<Address> {
    extern "C" fn add(frame: *mut c_void, addresses: &mut Vec<Address>) -> c_int {
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder's own frame, during its call.
        addresses.push(unsafe { _Unwind_GetIP(frame) }.to_ne_bytes());
        if addresses.len() < MOST_FRAMES { 0 } else { END_OF_STACK }
    }
    let mut addresses: Vec<Address> = Vec::with_capacity(MOST_FRAMES);
    // SAFETY: the unwinder hands `add` this pointer, which is to the type that it takes.
    unsafe { _Unwind_Backtrace(add, (&raw mut addresses).cast()) };
    addresses
}

/// The frames of a `NativeStack` record, without the library's own.
pub fn frames(addresses: &[Address]) -> Vec<u8> {
    let (modules, program) = (system::modules(), std::env::current_exe().unwrap_or_default());
    let own_code = frames as *const () as usize;
    let mut text = Vec::new();
    for address in addresses.iter().copied().map(usize::from_ne_bytes) {
        let module = modules.iter().find(|module| module.addresses.contains(&address));
        if let Some(module) = module.filter(|module| !module.addresses.contains(&own_code)) {
            let path = if module.path.as_os_str().is_empty() { &program } else { &module.path };
            let _ = write!(text, "{:x}:", address.wrapping_sub(module.bias));
            module.build_id.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
            text.push(b' ');
            text.extend_from_slice(path.as_os_str().as_bytes());
            text.push(FRAME_END);
        }
    }
    text
}
