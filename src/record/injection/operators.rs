//! The PyTorch operators that each thread is in, and the site of the forward operator behind each backward one.
//!
//! A program runs some ten operators for each launch, so their callbacks only keep a stack of pointers and sizes.
//! Names are read when a launch needs them.

use std::cell::RefCell;
use std::fmt::Write;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::key::Key;
use super::python_stack::Object;
use super::pytorch::{API, Api, FORWARD_THREAD, Operator, SEQUENCE_NUMBER, VIRTUAL_TABLE};
use super::system::bytes_of;
use super::{own_cost, with_recorder};

const MOST_DEPTH: usize = 48;
const MOST_SIZES: usize = 512;
/// An operator that lies further than this above its callback's frame isn't on the stack.
const NEARBY_BYTES: usize = 1 << 16;
// Among the sizes, these end a tensor, stand for one of unknown shape, and stand for those that found no room.
const END: i64 = -1;
const UNKNOWN: i64 = -2;
const MORE: i64 = -3;
/// The engine's operator around a backward one, which also adds up the gradients that it returns.
const ENGINE_PREFIX: &[u8] = b"autograd::engine::evaluate_function: ";

#[derive(Clone, Copy)]
pub struct Open {
    operator: Operator,
    /// Its part of the stack's sizes.
    sizes: (usize, usize),
    pub backward: Option<Backward>,
}

#[derive(Clone, Copy)]
pub struct Backward {
    /// The stack of the forward operator.
    pub forward: Option<u32>,
    /// The innermost Python frame when it began.
    pub python: Object,
}

pub struct Stack {
    open: [Open; MOST_DEPTH],
    depth: usize,
    /// Operators that found no room. While there are any, the innermost is unknown.
    overflow: usize,
    sizes: [i64; MOST_SIZES],
}

thread_local! {
    static STACK: RefCell<Stack> = const {
        let open = [Open { operator: ptr::null(), sizes: (0, 0), backward: None }; MOST_DEPTH];
        RefCell::new(Stack { open, depth: 0, overflow: 0, sizes: [0; MOST_SIZES] })
    };
}

/// `None` in a signal handler that interrupted a callback.
pub fn with_stack<T>(work: impl FnOnce(&Stack) -> Option<T>) -> Option<T> {
    STACK.with(|stack| work(&*stack.try_borrow().ok()?))
}

impl Stack {
    /// Outermost first. None at all if they are in doubt, as after a coroutine has switched stacks inside an operator.
    pub fn open(&self) -> &[Open] {
        let open = &self.open[..self.depth];
        let is_there = |api: &Api, it: &Open| {
            // SAFETY: the address was on this thread's stack, and is still in use.
            is_above(it.operator, 1 << 23) && unsafe { VIRTUAL_TABLE.read(it.operator) } == api.virtual_table
        };
        let is_sound = self.overflow == 0 && API.get().is_some_and(|api| open.iter().all(|it| is_there(api, it)));
        if is_sound { open } else { &[] }
    }

    pub fn name(&self, open: &Open) -> &[u8] {
        // SAFETY: the operator hasn't ended.
        API.get().map_or(&[], |api| unsafe { bytes_of((api.name)(open.operator)) })
    }

    pub fn key(&self, open: &Open) -> Key {
        self.sizes(open).iter().fold(Key::EMPTY.with_text(self.name(open)), |key, &size| key.with(size as u64))
    }

    fn sizes(&self, open: &Open) -> &[i64] {
        &self.sizes[open.sizes.0..open.sizes.1]
    }

    /// As in `[16, 256], [256]`.
    pub fn shapes(&self, open: &Open) -> String {
        let mut text = String::new();
        for tensor in self.sizes(open).split_inclusive(|&size| size < 0) {
            text += if text.is_empty() { "" } else { ", " };
            match tensor {
                [sizes @ .., END] => _ = write!(text, "{sizes:?}"),
                [UNKNOWN] => text += "?",
                _ => text += "…",
            }
        }
        text
    }

    /// # Safety
    /// The operator's start callback is running.
    #[inline]
    unsafe fn push(&mut self, api: &Api, operator: Operator, backward: Option<Backward>) {
        if self.depth == MOST_DEPTH {
            self.overflow += 1;
            return;
        }
        let start = self.open[..self.depth].last().map_or(0, |outer| outer.sizes.1);
        // One operator with very many inputs must leave room for those inside it.
        let (mut end, limit) = (start, (start + MOST_SIZES / 8).min(MOST_SIZES));
        // SAFETY: the caller's promise.
        for shape in unsafe { api.shapes(operator) } {
            let (sizes, mark) = shape.map_or((&[][..], UNKNOWN), |sizes| (sizes, END));
            let fits = end + sizes.len() + 1 < limit;
            let (sizes, mark) = if fits { (sizes, mark) } else { (&[][..], MORE) };
            for (slot, size) in self.sizes[end..limit].iter_mut().zip(sizes.iter().copied().chain([mark])) {
                *slot = size;
                end += 1;
            }
            if !fits {
                break;
            }
        }
        if backward.is_some() && self.open().last().is_some_and(|outer| self.name(outer).starts_with(ENGINE_PREFIX)) {
            self.open[self.depth - 1].backward = backward;
            self.open[self.depth] = Open { operator, sizes: (start, end), backward: None };
        } else {
            self.open[self.depth] = Open { operator, sizes: (start, end), backward };
        }
        self.depth += 1;
    }

    #[inline]
    fn pop(&mut self, operator: Operator) {
        match self.overflow.checked_sub(1) {
            Some(fewer) => self.overflow = fewer,
            None => {
                self.depth =
                    self.open[..self.depth].iter().rposition(|it| it.operator == operator).unwrap_or(self.depth)
            }
        }
    }
}

/// Whether it lies within this many bytes above the caller's frame. Operators on the heap stand for a Python `with`
/// block or for asynchronous work. They can end out of order or on another thread, so they are left out.
#[inline(always)]
fn is_above(operator: Operator, bytes: usize) -> bool {
    let here = 0u8;
    operator.addr().wrapping_sub((&raw const here).addr()) < bytes
}

/// # Safety
/// PyTorch calls it, as an operator starts.
pub unsafe extern "C" fn on_start<const BACKWARD: bool>(result: *mut usize, operator: Operator) -> *mut usize {
    // SAFETY: the caller's promise.
    unsafe {
        result.write(0);
        own_cost::count_operator();
        let Some(api) = API.get().filter(|_| is_above(operator, NEARBY_BYTES)) else { return result };
        let backward = BACKWARD.then(|| Backward {
            forward: Node { thread: FORWARD_THREAD.read(operator), number: SEQUENCE_NUMBER.read(operator) }.stack(),
            python: with_recorder(|recorder| Some(recorder.tracer()?.sites.python.as_ref()?.innermost()))
                .flatten()
                .unwrap_or(ptr::null()),
        });
        STACK.with(|stack| stack.try_borrow_mut().map(|mut stack| stack.push(api, operator, backward)).ok());
    }
    result
}

/// # Safety
/// PyTorch calls it, as an operator ends.
pub unsafe extern "C" fn on_end<const BACKWARD: bool>(operator: Operator, _context: usize) {
    let Some(api) = API.get().filter(|_| is_above(operator, NEARBY_BYTES)) else { return };
    // SAFETY: the caller's promise. It is -1 unless gradients are being recorded.
    if let first @ 0.. = unsafe { SEQUENCE_NUMBER.read(operator) }
        && !BACKWARD
    {
        note_nodes(api, first);
    }
    STACK.with(|stack| stack.try_borrow_mut().map(|mut stack| stack.pop(operator)).ok());
}

/// Gives the ending operator's site to the autograd nodes that were made within it, unless an inner one has.
fn note_nodes(api: &Api, first: i64) {
    const MOST_NODES: usize = 16;
    let numbers = first..(api.next_sequence_number)();
    if numbers.is_empty() {
        return;
    }
    let (thread, mut stack) = ((api.thread)(), None);
    for node in numbers.take(MOST_NODES).map(|number| Node { thread, number }).filter(|node| node.stack().is_none()) {
        stack = stack.or_else(|| with_recorder(|recorder| recorder.tracer()?.sites.here(recorder, false)).flatten());
        stack.inspect(|&stack| node.set_stack(stack));
    }
}

/// A node of the autograd graph. Each thread numbers those that it makes.
#[derive(Clone, Copy)]
struct Node {
    thread: u64,
    number: i64,
}

const SLOT_BITS: u32 = 18;
/// The newest nodes: each slot has a tag that tells its node from others of that slot, and the node's stack.
static NODES: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; 1 << SLOT_BITS];

impl Node {
    fn slot_and_tag(self) -> (&'static AtomicU64, u32) {
        let index = (self.number as u64).wrapping_add(self.thread.wrapping_mul(0x9e37_79b9)) % (1 << SLOT_BITS);
        (&NODES[index as usize], (self.thread << 20 ^ self.number as u64 >> SLOT_BITS) as u32)
    }

    fn stack(self) -> Option<u32> {
        let (slot, tag) = self.slot_and_tag();
        let both = slot.load(Relaxed);
        (self.number >= 0 && (both >> 32) as u32 == tag).then_some(both as u32).filter(|&stack| stack != 0)
    }

    fn set_stack(self, stack: u32) {
        let (slot, tag) = self.slot_and_tag();
        slot.store(u64::from(tag) << 32 | u64::from(stack), Relaxed);
    }
}
