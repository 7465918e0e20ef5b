//! Native stacks, on x86-64. A sleeping thread's stack stands still, so it is read where it lies. A running thread's is
//! copied by the kernel at a tick of a `perf_event_open` timer, where the system allows one. That sends no signal.

use std::ffi::c_void;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::super::lock;
use super::super::wire::{SAMPLE_PERIOD, ThreadState};
use super::log::Log;
use super::memory::{self, Piece};
use super::os::syscall;
use super::unwind::{Registers, Unwinder};

/// How much of a stack is copied. Frames beyond it are left out.
const STACK_BYTES: usize = 16 << 10;
const PAGE: usize = 4096;
const RING_BYTES: usize = 128 << 10;

unsafe extern "C" {
    fn mmap(at: usize, length: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *mut c_void;
    fn munmap(at: *mut c_void, length: usize) -> i32;
}

pub struct NativeStacks {
    unwinder: Unwinder,
    may_use_timers: bool,
}

impl NativeStacks {
    pub fn new() -> Option<Self> {
        // A filter of system calls may punish `perf_event_open` by killing the process, as systemd's does.
        let status = fs::read_to_string("/proc/thread-self/status").ok()?;
        let is_filtered =
            status.lines().filter_map(|line| line.strip_prefix("Seccomp:")).any(|mode| mode.trim() != "0");
        cfg!(target_arch = "x86_64").then(|| Self { unwinder: Unwinder::default(), may_use_timers: !is_filtered })
    }

    pub fn timer_for(&self, thread: u32) -> Option<Timer> {
        self.may_use_timers.then(|| Timer::start(thread, true).or_else(|| Timer::start(thread, false)))?
    }

    pub fn stack_of_sleeper(&mut self, registers: Registers, log: &Mutex<Log>) -> u32 {
        let mut stack = vec![0; STACK_BYTES];
        let copied = memory::gather(&[Piece { address: registers.stack, length: STACK_BYTES }], &mut stack);
        self.stack(registers, &stack[..copied], log)
    }

    fn stack(&mut self, registers: Registers, stack: &[u8], log: &Mutex<Log>) -> u32 {
        let frames = self.unwinder.frames(registers, stack, log);
        lock(log).stack(frames.into_iter().rev(), true)
    }

    /// Logs the stacks that the timer has taken. Returns whether they account for the thread's time up to `spent`.
    /// They don't while it runs in the kernel, which an ordinary user's timer passes over.
    pub fn drain(&mut self, timer: &mut Timer, thread: u32, spent: u64, log: &Mutex<Log>) -> bool {
        const SAMPLE: u32 = 9;
        let records = timer.take_records();
        let mut rest = &records[..];
        while let Some(&[kind @ .., _, _, low, high]) = rest.first_chunk::<8>()
            && let Some(record) = rest.split_off(..usize::from(u16::from_ne_bytes([low, high])).max(8))
        {
            let words = record.as_chunks().0;
            let word = |bytes: &[u8; 8]| usize::from_ne_bytes(*bytes);
            if let (SAMPLE, [_header, time, _abi, frame, stack, instruction, _size, copy @ .., copied]) =
                (u32::from_ne_bytes(kind), words)
            {
                let registers =
                    Registers { instruction: word(instruction), stack: word(stack), frame: Some(word(frame)) };
                let stack = self.stack(registers, copy.as_flattened().get(..word(copied)).unwrap_or_default(), log);
                lock(log).saw(thread, word(time) as u64, stack, ThreadState::Running);
                timer.spent_at_last_stack = spent;
            }
        }
        spent.saturating_sub(timer.spent_at_last_stack) < 2 * SAMPLE_PERIOD
    }
}

/// It ticks once for each period that its thread runs.
pub struct Timer {
    _event: OwnedFd,
    /// A page of control fields, then the records.
    ring: *mut c_void,
    spent_at_last_stack: u64,
}

/// `perf_event_attr` in linux/perf_event.h, as far as it is needed. The kernel keeps old sizes working.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    event: u64,
    period: u64,
    fields: u64,
    _read_format: u64,
    flags: u64,
    _wakeups_breakpoints_and_branches: [u64; 4],
    registers: u64,
    stack_bytes: u32,
    clock: i32,
}

impl Timer {
    fn start(thread: u32, in_kernel_too: bool) -> Option<Self> {
        const SYS_PERF_EVENT_OPEN: i64 = 298;
        const SOFTWARE: u32 = 1;
        const TASK_CLOCK: u64 = 1;
        const TIME_REGISTERS_AND_STACK: u64 = 1 << 2 | 1 << 12 | 1 << 13;
        const EXCLUDE_KERNEL: u64 = 1 << 5;
        const USE_CLOCK: u64 = 1 << 25;
        const RBP_RSP_AND_RIP: u64 = 0b111 << 6;
        const CLOCK_MONOTONIC: i32 = 1;
        const READ_AND_WRITE: i32 = 3;
        const MAP_SHARED: i32 = 1;
        let attributes = Attributes {
            kind: SOFTWARE,
            size: size_of::<Attributes>() as u32,
            event: TASK_CLOCK,
            period: SAMPLE_PERIOD,
            fields: TIME_REGISTERS_AND_STACK,
            flags: USE_CLOCK | if in_kernel_too { 0 } else { EXCLUDE_KERNEL },
            registers: RBP_RSP_AND_RIP,
            stack_bytes: STACK_BYTES as u32,
            clock: CLOCK_MONOTONIC,
            ..Attributes::default()
        };
        let (any_processor, no_group) = (-1i64, -1i64);
        // SAFETY: the attributes are as long as they say, and the descriptor and the mapping are new.
        unsafe {
            let event = syscall(SYS_PERF_EVENT_OPEN, &attributes, u64::from(thread), any_processor, no_group, 0u64);
            let event = (event >= 0).then(|| OwnedFd::from_raw_fd(event as i32))?;
            let ring = mmap(0, PAGE + RING_BYTES, READ_AND_WRITE, MAP_SHARED, event.as_raw_fd(), 0);
            (ring as isize != -1).then(|| Self { _event: event, ring, spent_at_last_stack: 0 })
        }
    }

    fn take_records(&mut self) -> Vec<u8> {
        const HEAD_AND_TAIL: usize = 1024;
        let mut records = Vec::new();
        // SAFETY: the control page has these two, and the kernel leaves the bytes between them alone.
        unsafe {
            let [head, tail] = &*self.ring.byte_add(HEAD_AND_TAIL).cast::<[AtomicU64; 2]>();
            let (end, mut next) = (head.load(Ordering::Acquire) as usize, tail.load(Ordering::Relaxed) as usize);
            while next < end {
                let length = (end - next).min(RING_BYTES - next % RING_BYTES);
                records
                    .extend(std::slice::from_raw_parts(self.ring.cast::<u8>().add(PAGE + next % RING_BYTES), length));
                next += length;
            }
            tail.store(end as u64, Ordering::Release);
        }
        records
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the mapping is this timer's alone.
        unsafe { munmap(self.ring, PAGE + RING_BYTES) };
    }
}
