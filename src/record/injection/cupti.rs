//! CUPTI's functions, as cupti_activity.h and cupti_callbacks.h declare them from 12.0 on.

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::ptr;

use super::layout::nvidia::{CU_STREAM_PER_THREAD, CUPTI_SUCCESS};
use super::system::{Library, bytes_of};

pub type Status = u32;

/// Only `cuptiSubscribe` makes one that isn't null.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Subscriber(usize);

pub type Callback = unsafe extern "C" fn(user: usize, domain: u32, id: u32, data: *const u8);
pub type BufferRequested = extern "C" fn(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize);
pub type BufferCompleted =
    unsafe extern "C" fn(context: usize, stream: u32, buffer: *mut u8, size: usize, filled: usize);

macro_rules! functions {
    (required { $($name:ident = $symbol:literal: $type:ty,)* } later { $($late:ident = $late_symbol:literal: $late_type:ty,)* }) => {
        pub struct Cupti {
            $(pub $name: $type,)*
            $(pub $late: Option<$late_type>,)*
        }

        impl Cupti {
            pub fn open(path: &Path) -> Result<Self, String> {
                let library = Library::open(path)?;
                let missing = |symbol: &CStr| format!("it has no {}", symbol.to_string_lossy());
                // SAFETY: the types are those of CUPTI's headers.
                unsafe {
                    Ok(Self {
                        $($name: library.symbol($symbol).ok_or_else(|| missing($symbol))?,)*
                        $($late: library.symbol($late_symbol),)*
                    })
                }
            }
        }
    };
}

functions! {
    required {
        get_result_string = c"cuptiGetResultString": extern "C" fn(Status, &mut *const c_char) -> Status,
        get_callback_name = c"cuptiGetCallbackName": extern "C" fn(u32, u32, &mut *const c_char) -> Status,
        get_version = c"cuptiGetVersion": extern "C" fn(&mut u32) -> Status,
        get_context_id = c"cuptiGetContextId": unsafe extern "C" fn(*const u8, &mut u32) -> Status,
        get_stream_id = c"cuptiGetStreamIdEx": unsafe extern "C" fn(*const u8, *const u8, bool, &mut u32) -> Status,
        get_node_id = c"cuptiGetGraphNodeId": unsafe extern "C" fn(*const u8, &mut u64) -> Status,
        subscribe = c"cuptiSubscribe": extern "C" fn(&mut Subscriber, Callback, usize) -> Status,
        enable_callback = c"cuptiEnableCallback": extern "C" fn(u32, Subscriber, u32, u32) -> Status,
        set_thread_id_type = c"cuptiSetThreadIdType": extern "C" fn(u32) -> Status,
        set_attribute = c"cuptiActivitySetAttribute": extern "C" fn(u32, &mut usize, &mut u8) -> Status,
        register_clock = c"cuptiActivityRegisterTimestampCallback": extern "C" fn(extern "C" fn() -> u64) -> Status,
        register_buffers = c"cuptiActivityRegisterCallbacks": extern "C" fn(BufferRequested, BufferCompleted) -> Status,
        enable = c"cuptiActivityEnable": extern "C" fn(u32) -> Status,
        disable = c"cuptiActivityDisable": extern "C" fn(u32) -> Status,
        flush = c"cuptiActivityFlushAll": extern "C" fn(forced: u32) -> Status,
        next_record = c"cuptiActivityGetNextRecord": unsafe extern "C" fn(*const u8, usize, &mut *const u8) -> Status,
        take_dropped = c"cuptiActivityGetNumDroppedRecords": unsafe extern "C" fn(*const u8, u32, &mut usize) -> Status,
    }
    later {
        get_graph_id = c"cuptiGetGraphExecId": unsafe extern "C" fn(*const u8, &mut u32) -> Status,
        configure_paging = c"cuptiActivityConfigureUnifiedMemoryCounter": unsafe extern "C" fn(*const [u32; 4], u32) -> Status,
        enable_driver_call = c"cuptiActivityEnableDriverApi": extern "C" fn(u32, bool) -> Status,
        enable_runtime_call = c"cuptiActivityEnableRuntimeApi": extern "C" fn(u32, bool) -> Status,
    }
}

impl Cupti {
    pub fn check(&self, status: Status) -> Result<(), String> {
        if status == CUPTI_SUCCESS {
            return Ok(());
        }
        let mut name = ptr::null();
        (self.get_result_string)(status, &mut name);
        // SAFETY: CUPTI gives a static string, or leaves it null.
        Err(format!("{} ({status})", String::from_utf8_lossy(unsafe { bytes_of(name) })))
    }

    /// Empty if there is no such call.
    pub fn call_name(&self, domain: u32, id: u32) -> &'static str {
        let mut name = ptr::null();
        (self.get_callback_name)(domain, id, &mut name);
        // SAFETY: CUPTI gives a static string, or leaves it null.
        str::from_utf8(unsafe { bytes_of(name) }).unwrap_or_default()
    }

    /// # Safety
    /// The handle is the program's, and alive.
    pub unsafe fn context_id(&self, context: *const u8) -> Option<u32> {
        let mut id = 0;
        // SAFETY: the caller's promise.
        (unsafe { (self.get_context_id)(context, &mut id) } == CUPTI_SUCCESS).then_some(id)
    }

    /// # Safety
    /// The handles are the program's, and alive. The calling thread's `current` context may be null.
    pub unsafe fn stream_id(&self, current: *const u8, stream: *const u8, per_thread: bool) -> Option<u32> {
        // The handles of the default streams mean something only in a context. Any other stream may be another GPU's,
        // and CUPTI refuses one that isn't in the context that it is given.
        let context = if stream.addr() <= CU_STREAM_PER_THREAD as usize { current } else { ptr::null() };
        let mut id = 0;
        // SAFETY: the caller's promise.
        (unsafe { (self.get_stream_id)(context, stream, per_thread, &mut id) } == CUPTI_SUCCESS).then_some(id)
    }
}
