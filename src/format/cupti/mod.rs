//! CUPTI's numbers and names, for everything that reads its records: Nsight Systems, nvprof and our recorder.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::trace::{Api, Direction, Memory, StreamKind};

/// The function behind a callback id. Line n of each list is id n in CUPTI's `cupti_*_cbid.h`, which only grow.
pub fn callback_name(api: Api, id: u32) -> Option<&'static str> {
    let names = match api {
        Api::Runtime => include_str!("runtime_callbacks.txt"),
        Api::Driver => include_str!("driver_callbacks.txt"),
    };
    names.lines().nth(id.checked_sub(1)? as usize).filter(|name| !name.is_empty())
}

/// "13.0", from what `cuDriverGetVersion` gives. 0 is unknown.
pub fn driver_version(number: u32) -> Option<String> {
    (number > 0).then(|| format!("{}.{}", number / 1000, number % 1000 / 10))
}

/// A call's name as programs spell it: `cudaMemcpyAsync_ptsz_v7000` is `cudaMemcpyAsync`.
pub fn call_name(mut name: &str) -> &str {
    let is_version = |end: &str| end.len() > 1 && end.starts_with('v') && end[1..].bytes().all(|b| b.is_ascii_digit());
    while let Some((rest, end)) = name.rsplit_once('_')
        && (matches!(end, "ptsz" | "ptds") || is_version(end))
    {
        name = rest;
    }
    name
}

/// A C++ kernel's signature. Any other name is returned as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    let mut text = Bounded(String::new());
    // Without the prefix test, a kernel named "f" would read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name).ok()).flatten();
    match symbol.map(|symbol| symbol.structured_demangle(&mut text, &DemangleOptions::new())) {
        Some(Ok(())) => Cow::Owned(text.0),
        _ => Cow::Borrowed(name),
    }
}

/// Back-references let a short mangled name stand for a text of any length.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 1 << 16 { Err(fmt::Error) } else { Ok(()) }
    }
}

/// From `CUpti_ActivityMemcpyKind`. An array is on the device. 11 to 13 are Nsight's unified memory migrations.
pub fn direction(copy_kind: u32) -> Direction {
    match copy_kind {
        1 | 3 | 11 => Direction::HostToDevice,
        2 | 4 | 12 => Direction::DeviceToHost,
        5..=8 | 13 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        10 => Direction::PeerToPeer,
        _ => Direction::Unknown,
    }
}

/// From `CUpti_ActivityMemoryKind`.
pub fn memory(kind: u32) -> Memory {
    match kind {
        1 => Memory::Pageable,
        2 => Memory::Pinned,
        3 | 6 => Memory::Device,
        4 => Memory::Array,
        5 | 7 => Memory::Managed,
        _ => Memory::Unknown,
    }
}

/// From `CUpti_ActivityOverheadKind`.
pub fn overhead_name(kind: u32) -> &'static str {
    match (kind >> 16, kind & 0xFFFF) {
        (0, 1) => "Driver Compiler",
        (1, 0) => "CUPTI Buffer Flush",
        (2, 0) => "CUPTI Instrumentation",
        (3, 0) => "CUPTI Resource Management",
        (4, 0) => "Runtime Triggered Module Loading",
        (5, 0) => "Lazy Function Loading",
        (6, 0) => "Command Buffer Full",
        (7, 0) => "Activity Buffer Request",
        (8, 0) => "UVM Activity Init",
        _ => "Unknown Overhead",
    }
}

/// From `CUpti_ActivityStreamFlag`.
pub fn stream_kind(flag: u32) -> Option<StreamKind> {
    match flag & 0xFFFF {
        1 => Some(StreamKind::Blocking),
        2 => Some(StreamKind::NonBlocking),
        3 => Some(StreamKind::Legacy),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callback_ids_name_their_functions() {
        assert_eq!(callback_name(Api::Runtime, 211), Some("cudaLaunchKernel"));
        assert_eq!(callback_name(Api::Driver, 1), Some("cuInit"));
        assert_eq!([0, u32::MAX].map(|id| callback_name(Api::Runtime, id)), [None, None]);
    }

    #[test]
    fn only_version_and_stream_suffixes_are_cut() {
        let names = ["cudaMemcpyAsync_ptsz_v7000", "cuMemcpyHtoD_v2_ptds", "pthread_cond_wait", "a_v"];
        assert_eq!(names.map(call_name), ["cudaMemcpyAsync", "cuMemcpyHtoD", "pthread_cond_wait", "a_v"]);
    }

    #[test]
    fn only_mangled_names_are_demangled() {
        assert_eq!(["_Z5saxpyifPfS_", "f", "_Zx"].map(demangle), ["saxpy(int, float, float*, float*)", "f", "_Zx"]);
    }
}
