//! NVTX ranges, marks and names, as nvtxTypes.h and nvtxExtTypes.h define a tool's side of them.
//!
//! CUPTI could take these, but only once the driver is up, and it keeps a copy of every range's name for good.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

use super::layout::nvidia::*;
use super::system::{self, bytes_of};
use super::wire::{self, Record};
use super::{lock, with_recorder};

const MOST_NAME_BYTES: usize = 4096;
/// A thread this deep never pops, so its outer ranges are forgotten and stay open.
const MOST_DEPTH: usize = 1 << 16;

/// A domain or a registered string: its text, kept for good.
type Handle = Option<&'static Vec<u8>>;
/// 0 for a range that isn't recorded.
type RangeId = u64;

/// The texts behind a process's handles. Each recorder has its own, since a forked child may inherit the lock held.
#[derive(Default)]
pub struct Registered(Mutex<BTreeSet<&'static Vec<u8>>>);

static NEXT_RANGE: AtomicU64 = AtomicU64::new(1);

/// The recorder's functions, each with the number of the slot that NVTX calls it through.
macro_rules! slots {
    ($($id:ident => $function:expr),* $(,)?) => { &[$(($id as usize, $function as *const ())),*] as &[_] };
}

/// Called by each copy of NVTX in the program, through `NVTX_INJECTION64_PATH`.
///
/// # Safety
/// The argument is NVTX's `nvtxGetExportTable`.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(export_table: extern "C" fn(u32) -> *const u8) -> c_int {
    type FunctionTable = extern "C" fn(module: u32, slots: &mut *const *mut *const (), count: &mut u32) -> c_int;
    let core = slots![
        NVTX_CBID_CORE_MarkEx => mark::<Attributes>,
        NVTX_CBID_CORE_MarkA => mark::<Narrow>,
        NVTX_CBID_CORE_MarkW => mark::<Wide>,
        NVTX_CBID_CORE_RangeStartEx => start::<Attributes>,
        NVTX_CBID_CORE_RangeStartA => start::<Narrow>,
        NVTX_CBID_CORE_RangeStartW => start::<Wide>,
        NVTX_CBID_CORE_RangeEnd => end,
        NVTX_CBID_CORE_RangePushEx => push::<Attributes>,
        NVTX_CBID_CORE_RangePushA => push::<Narrow>,
        NVTX_CBID_CORE_RangePushW => push::<Wide>,
        NVTX_CBID_CORE_RangePop => pop,
        NVTX_CBID_CORE_NameOsThreadA => name_thread::<Narrow>,
        NVTX_CBID_CORE_NameOsThreadW => name_thread::<Wide>,
    ];
    let driver = slots![
        NVTX_CBID_CUDA_NameCuStreamA => name_stream::<Narrow>,
        NVTX_CBID_CUDA_NameCuStreamW => name_stream::<Wide>,
    ];
    let runtime = slots![
        NVTX_CBID_CUDART_NameCudaStreamA => name_stream::<Narrow>,
        NVTX_CBID_CUDART_NameCudaStreamW => name_stream::<Wide>,
    ];
    let domains = slots![
        NVTX_CBID_CORE2_DomainMarkEx => mark_in::<Attributes>,
        NVTX_CBID_CORE2_DomainRangeStartEx => start_in::<Attributes>,
        NVTX_CBID_CORE2_DomainRangeEnd => end_in,
        NVTX_CBID_CORE2_DomainRangePushEx => push_in::<Attributes>,
        NVTX_CBID_CORE2_DomainRangePop => pop_in,
        NVTX_CBID_CORE2_DomainRegisterStringA => register_in::<Narrow>,
        NVTX_CBID_CORE2_DomainRegisterStringW => register_in::<Wide>,
        NVTX_CBID_CORE2_DomainCreateA => register::<Narrow>,
        NVTX_CBID_CORE2_DomainCreateW => register::<Wide>,
    ];
    let callbacks = export_table(NVTX_ETID_CALLBACKS);
    if callbacks.is_null() {
        return 0;
    }
    // SAFETY: that id gives this struct, and the type is the field's.
    let function_table =
        unsafe { NvtxExportTableCallbacks::GetModuleFunctionTable.cast::<FunctionTable>().read(callbacks) };
    let modules = [
        (NVTX_CB_MODULE_CORE, core),
        (NVTX_CB_MODULE_CUDA, driver),
        (NVTX_CB_MODULE_CUDART, runtime),
        (NVTX_CB_MODULE_CORE2, domains),
    ];
    for (module, functions) in modules {
        let (mut slots, mut count) = (ptr::null(), 0);
        if function_table(module, &mut slots, &mut count) != 0 {
            for &(id, function) in functions.iter().filter(|(id, _)| *id < count as usize) {
                // SAFETY: the table has `count` pointers to function pointers.
                unsafe { **slots.add(id) = function };
            }
        }
    }
    1
}

/// Called for each extension of NVTX that the program uses. NVTX turns the slots that are left empty into no-ops.
///
/// The payload extension shares the core's ranges: NCCL pushes with the core and pops with a payload.
///
/// # Safety
/// `module` points to an `nvtxExtModuleInfo_t`.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const u8) -> c_int {
    use {nvtxExtModuleInfo_t as info, nvtxExtModuleSegment_t as segment};
    let payloads = slots![
        NVTX3EXT_CBID_nvtxMarkPayload => mark_with_payloads,
        NVTX3EXT_CBID_nvtxRangeStartPayload => start_with_payloads,
        NVTX3EXT_CBID_nvtxRangeEndPayload => end_with_payloads,
        NVTX3EXT_CBID_nvtxRangePushPayload => push_with_payloads,
        NVTX3EXT_CBID_nvtxRangePopPayload => pop_with_payloads,
    ];
    // SAFETY: the caller's promise. A segment has `slotCount` function pointers.
    unsafe {
        if u32::from(info::moduleId.read(module)) == NVTX_EXT_PAYLOAD_MODULEID && info::segmentsCount.read(module) > 0 {
            let first = info::segments.read(module);
            let slots = segment::functionSlots.cast::<*mut *const ()>().read(first);
            let count = segment::slotCount.read(first) as usize;
            payloads.iter().filter(|(id, _)| *id < count).for_each(|&(id, function)| *slots.add(id) = function);
        }
    }
    1
}

/// The ways NVTX passes a text. Values come only from the program's calls, and last as long as those.
trait Message {
    fn text(&self) -> Cow<'_, [u8]>;
}

#[repr(transparent)]
struct Narrow(*const c_char);
#[repr(transparent)]
struct Wide(*const u32);
#[repr(transparent)]
struct Attributes(*const u8);

impl Message for Narrow {
    fn text(&self) -> Cow<'_, [u8]> {
        // SAFETY: NVTX takes a C string.
        unsafe { bytes_of(self.0) }.into()
    }
}

impl Message for Wide {
    fn text(&self) -> Cow<'_, [u8]> {
        if self.0.is_null() {
            return Cow::default();
        }
        // SAFETY: NVTX takes a string of wchar_t that ends in 0.
        let units = unsafe { slice::from_raw_parts(self.0, (0..).take_while(|&at| *self.0.add(at) != 0).count()) };
        units.iter().filter_map(|&unit| char::from_u32(unit)).collect::<String>().into_bytes().into()
    }
}

impl Message for Attributes {
    fn text(&self) -> Cow<'_, [u8]> {
        use nvtxEventAttributes_t::{message_ascii as message, messageType};
        // SAFETY: NVTX takes null or this struct, which says which kind of message it holds.
        unsafe {
            match (!self.0.is_null()).then(|| messageType.read(self.0)) {
                Some(NVTX_MESSAGE_TYPE_ASCII) => bytes_of(message.cast().read(self.0)).into(),
                Some(NVTX_MESSAGE_TYPE_UNICODE) => Wide(message.cast().read(self.0)).text().into_owned().into(),
                Some(NVTX_MESSAGE_TYPE_REGISTERED) => {
                    message.cast::<Handle>().read(self.0).map(Cow::from).unwrap_or_default()
                }
                _ => Cow::default(),
            }
        }
    }
}

/// Payloads are laid out by schemas that the recorder doesn't read, so a range that has only those takes the name of
/// its domain.
impl Message for Handle {
    fn text(&self) -> Cow<'_, [u8]> {
        self.map_or(b"NVTX range".into(), Cow::from)
    }
}

thread_local! {
    /// This thread's open ranges, in a stack for each domain.
    static PUSHED: RefCell<Vec<(Handle, Vec<RangeId>)>> = const { RefCell::new(Vec::new()) };
}

fn with_stack<T>(domain: Handle, work: impl FnOnce(&mut Vec<RangeId>) -> T) -> Option<T> {
    let in_domain = |stacks: &RefCell<Vec<(Handle, Vec<RangeId>)>>| {
        let mut stacks = stacks.try_borrow_mut().ok()?;
        let index = stacks.iter().position(|(other, _)| *other == domain).unwrap_or_else(|| {
            stacks.push((domain, Vec::new()));
            stacks.len() - 1
        });
        Some(work(&mut stacks[index].1))
    };
    PUSHED.try_with(in_domain).ok().flatten()
}

fn open(message: &impl Message, time: u64) -> RangeId {
    let opened = with_recorder(|recorder| {
        recorder.is_recording().then(|| {
            let (range, text) = (NEXT_RANGE.fetch_add(1, Relaxed), message.text());
            recorder.capture.note(|batch| {
                let name = batch.name(&text[..text.len().min(MOST_NAME_BYTES)]);
                batch.push(Record::RangeOpened { range, time, thread: system::thread_id(), name });
            });
            range
        })
    });
    opened.flatten().unwrap_or(0)
}

fn close(range: RangeId, time: u64) {
    // Programs end ranges that they never started, with an id such as -1.
    if (1..NEXT_RANGE.load(Relaxed)).contains(&range) {
        with_recorder(|recorder| recorder.capture.note(|batch| batch.push(Record::RangeClosed { range, time })));
    }
}

extern "C" fn mark<M: Message>(message: M) {
    let time = wire::now();
    close(open(&message, time), time);
}

extern "C" fn mark_in<M: Message>(_domain: Handle, message: M) {
    mark(message);
}

extern "C" fn start<M: Message>(message: M) -> RangeId {
    open(&message, wire::now())
}

extern "C" fn start_in<M: Message>(_domain: Handle, message: M) -> RangeId {
    start(message)
}

extern "C" fn end(range: RangeId) {
    close(range, wire::now());
}

extern "C" fn end_in(_domain: Handle, range: RangeId) {
    end(range);
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    push_in(None, message)
}

/// Returns the depth of the range, as `pop_in` does.
extern "C" fn push_in<M: Message>(domain: Handle, message: M) -> c_int {
    let pushed = with_stack(domain, |stack| {
        if stack.len() == MOST_DEPTH {
            stack.drain(..MOST_DEPTH / 2);
        }
        stack.push(start(message));
        stack.len() as c_int - 1
    });
    pushed.unwrap_or(-1)
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    with_stack(domain, |stack| stack.pop().map(|range| end(range)).map(|()| stack.len() as c_int))
        .flatten()
        .unwrap_or(-1)
}

extern "C" fn mark_with_payloads(domain: Handle, _payloads: *const u8, _count: usize) {
    mark(domain);
}

extern "C" fn start_with_payloads(domain: Handle, _payloads: *const u8, _count: usize) -> RangeId {
    start(domain)
}

extern "C" fn end_with_payloads(_domain: Handle, range: RangeId, _payloads: *const u8, _count: usize) {
    end(range);
}

extern "C" fn push_with_payloads(domain: Handle, _payloads: *const u8, _count: usize) -> c_int {
    push_in(domain, domain)
}

extern "C" fn pop_with_payloads(domain: Handle, _payloads: *const u8, _count: usize) -> c_int {
    pop_in(domain)
}

extern "C" fn register<M: Message>(message: M) -> Handle {
    with_recorder(|recorder| {
        let (text, mut registered) = (message.text().into_owned(), lock(&recorder.registered.0));
        let kept = registered.get(&text).copied().unwrap_or_else(|| Box::leak(Box::new(text)));
        registered.insert(kept);
        kept
    })
}

extern "C" fn register_in<M: Message>(_domain: Handle, message: M) -> Handle {
    register(message)
}

extern "C" fn name_thread<M: Message>(thread: u32, name: M) {
    with_recorder(|recorder| recorder.note_name(Record::ThreadName { thread, name: &name.text(), chosen: true }));
}

extern "C" fn name_stream<M: Message>(stream: *const u8, name: M) {
    with_recorder(|recorder| {
        // SAFETY: the program names a stream that it has.
        if let Some(stream) = unsafe { recorder.tracer()?.cupti.stream_id(ptr::null(), stream, false) } {
            recorder.note_name(Record::StreamName { stream, name: &name.text() });
        }
        Some(())
    });
}
