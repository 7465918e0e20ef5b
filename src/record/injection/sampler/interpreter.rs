//! CPython's threads and their frames, read from outside while they run.
//!
//! One walk down a running thread's frames can be torn: it may join a caller's new line to the callee of its old one,
//! and nothing in memory shows that. So the frames are walked several times, and only the outer part on which all the
//! walks agree is kept. A call that ends meanwhile therefore counts as its caller's line.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use super::super::layout::{Address, Layout, Position};
use super::super::lock;
use super::super::system::Library;
use super::code::Code;
use super::log::{Log, NO_STACK};
use super::memory::{self, Snapshot};

/// At worst, a loop that flips between two calls tears a walk in one given way a quarter of the time.
const AGREEING_WALKS: usize = 10;
const MOST_FRAMES: usize = 2048;
const MOST_THREADS: usize = 1024;
/// Past this many, code objects are read again.
const MOST_CODES: usize = 1 << 14;

pub struct Interpreter {
    layout: &'static Layout,
    address: usize,
    code_type: usize,
    /// The addresses of the interpreter lock, and of the flag that is set during a collection.
    lock: Option<usize>,
    collecting: Option<usize>,
    /// Where glibc keeps a thread's id, from its `pthread_t`.
    thread_id_offset: Option<usize>,
    /// The state of the thread that began the collection. A finaliser may let other threads run before that ends.
    collector: Option<usize>,
    codes: HashMap<usize, Code>,
}

pub struct PythonThread {
    /// The address of its `PyThreadState`.
    state: usize,
    pthread: usize,
    snapshot: Snapshot,
}

impl PartialEq for PythonThread {
    fn eq(&self, other: &Self) -> bool {
        (self.state, self.pthread) == (other.state, other.pthread)
    }
}

#[derive(Clone, Copy)]
struct Frame {
    address: usize,
    code: usize,
    /// In bytes, from the code's first instruction.
    offset: i64,
    is_generator: bool,
}

impl Interpreter {
    /// Nothing of Python's is called after this.
    pub fn find(layout: &'static Layout) -> Option<Self> {
        let program = Library::PROGRAM;
        // SAFETY: the function's type is that of Python.h, and the other two are only addresses.
        let (main, runtime, code_type) = unsafe {
            let main = program.symbol::<extern "C" fn() -> usize>(c"PyInterpreterState_Main")?;
            (main(), program.symbol::<usize>(c"_PyRuntime")?, program.symbol(c"PyCode_Type")?)
        };
        (main != 0).then_some(Self {
            layout,
            address: main,
            code_type,
            lock: Self::resolve(&layout.sampling.lock, runtime, main),
            collecting: Self::resolve(&layout.sampling.collecting, runtime, main),
            thread_id_offset: thread_id_offset(),
            collector: None,
            codes: HashMap::new(),
        })
    }

    fn resolve(address: &Address, runtime: usize, interpreter: usize) -> Option<usize> {
        match *address {
            Address::InRuntime(offset) => Some(runtime + offset),
            Address::InInterpreter(offset) => Some(interpreter + offset),
            Address::PointedTo(offset) => memory::word(interpreter + offset),
            Address::Published(parts) => {
                parts.iter().try_fold(interpreter, |address, at| address.checked_add(memory::word(runtime + at)?))
            }
        }
    }

    /// By the system's id.
    pub fn threads(&self) -> BTreeMap<u32, PythonThread> {
        let (layout, mut snapshot, mut threads) = (&self.layout.sampling, Snapshot::default(), BTreeMap::new());
        let mut add = |state: usize| {
            (snapshot.word(state, layout.interpreter)? == self.address).then_some(())?;
            let pthread = snapshot.word(state, layout.pthread)?;
            // The newest come first. Until a thread has started, its state can have the id of the one that made it.
            if let Some(id @ 1..) = self.thread_id_offset.and_then(|offset| memory::int(pthread.checked_add(offset)?)) {
                threads.insert(id as u32, PythonThread { state, pthread, snapshot: Snapshot::default() });
            }
            snapshot.word(state, layout.next_thread).filter(|&next| next != 0)
        };
        let first = memory::word(self.address + layout.first_thread);
        first.and_then(|first| (0..MOST_THREADS).try_fold(first, |state, _| add(state)));
        threads
    }

    pub fn is_its_lock(&self, futex: usize) -> bool {
        self.lock.is_some_and(|lock| futex.wrapping_sub(lock) < self.layout.sampling.lock_size)
    }

    pub fn is_collecting(&mut self, thread: &PythonThread) -> bool {
        if self.collecting.and_then(memory::int) != Some(1) {
            self.collector = None;
            return false;
        }
        let layout = &self.layout.sampling;
        let held = self.lock.filter(|lock| memory::int(lock.wrapping_add(layout.is_locked)) == Some(1));
        let holds_lock = held.and_then(|lock| memory::word(lock + layout.lock_holder)) == Some(thread.state);
        holds_lock && *self.collector.get_or_insert(thread.state) == thread.state
    }

    pub fn stack(&mut self, thread: &mut PythonThread, log: &Mutex<Log>) -> u32 {
        if self.codes.len() > MOST_CODES {
            self.codes.clear();
        }
        // Code is freed, and other code is put at its address. What was read of it before the walks, and is still so
        // after them, was so during them. So new code is read, and then the frames are walked again.
        for attempts_left in (0..3).rev() {
            let Some(frames) = self.agreed_frames(thread) else { continue };
            let known = self.count_known(&frames);
            if known == frames.len() || attempts_left == 0 {
                let mut log = lock(log);
                let texts = frames[..known].iter().map_while(|frame| {
                    let code = self.codes.get_mut(&frame.code)?;
                    let is_shown = frame.is_generator || code.has_begun(frame.offset);
                    if is_shown { code.frame_at(frame.offset, &mut log).map(Some) } else { Some(None) }
                });
                let texts: Vec<u32> = texts.flatten().collect();
                return log.stack(texts.into_iter(), false);
            }
            for frame in &frames[known..] {
                if self.codes.get(&frame.code).is_none_or(|code| Code::count_unchanged(&[code]) == 0) {
                    self.codes.remove(&frame.code);
                    self.codes.extend(Code::read(frame.code, self.layout, self.code_type).map(|it| (frame.code, it)));
                }
            }
        }
        NO_STACK
    }

    /// How many of the outer frames have code that is as it was read.
    fn count_known(&self, frames: &[Frame]) -> usize {
        let mut addresses = Vec::new();
        for frame in frames {
            if !addresses.contains(&frame.code) {
                addresses.push(frame.code);
            }
        }
        let codes: Vec<&Code> = addresses.iter().map_while(|address| self.codes.get(address)).collect();
        let unknown = addresses.get(Code::count_unchanged(&codes));
        frames.iter().take_while(|frame| Some(&frame.code) != unknown).count()
    }

    /// Outermost first. `None` if the walks don't agree even on that one.
    fn agreed_frames(&self, thread: &mut PythonThread) -> Option<Vec<Frame>> {
        let mut walks = (0..AGREEING_WALKS * 3).filter_map(|_| self.walk(thread));
        let mut agreed = walks.next()?;
        for _ in 1..AGREEING_WALKS {
            if agreed.is_empty() {
                return Some(agreed);
            }
            let walk = walks.next()?;
            let is_same = |(a, b): &(&Frame, &Frame)| (a.address, a.code) == (b.address, b.code);
            let same = agreed.iter().zip(&walk).take_while(is_same).count();
            let first_moved = agreed.iter().zip(&walk).take(same).position(|(a, b)| a.offset != b.offset);
            agreed.truncate(first_moved.map_or(same, |moved| moved + 1));
            agreed.first()?;
        }
        Some(agreed)
    }

    /// Outermost first. `None` if it is plainly torn.
    fn walk(&self, thread: &mut PythonThread) -> Option<Vec<Frame>> {
        /// From 3.14, the low bits of a frame's references say whether they are counted.
        const TAG_BITS: usize = 3;
        let (layout, snapshot, mut frames) = (self.layout, &mut thread.snapshot, Vec::with_capacity(128));
        snapshot.renew();
        // The state may have been freed, and given to another thread.
        if snapshot.word(thread.state, layout.sampling.pthread) != Some(thread.pthread) {
            return Some(frames);
        }
        let mut address = layout.to_frame.iter().try_fold(thread.state, |object, &at| snapshot.word(object, at))?;
        for _ in 0..MOST_FRAMES {
            if address == 0 {
                frames.reverse();
                // A generator forgets its caller as it yields.
                return (!frames.first().is_some_and(|outermost: &Frame| outermost.is_generator)).then_some(frames);
            }
            let code = snapshot.word(address, layout.code)? & !TAG_BITS;
            match layout.position {
                Position::Index { at, unit } => {
                    let offset = i64::from(i32::from_ne_bytes(snapshot.read(address, at)?)) * unit as i64;
                    let is_generator = snapshot.word(address, layout.sampling.generator?)? != 0;
                    frames.push(Frame { address, code, offset, is_generator });
                }
                Position::Pointer { at, instructions, owner, generator, last_python_owner, .. } => {
                    let [owner] = snapshot.read(address, owner)?;
                    let offset = snapshot.word(address, at)?.wrapping_sub(code).wrapping_sub(instructions) as i64;
                    if owner <= last_python_owner {
                        frames.push(Frame { address, code, offset, is_generator: owner == generator });
                    }
                }
            }
            address = snapshot.word(address, layout.previous)?;
        }
        None
    }
}

/// No header has it, and glibc's own ways to ask would crash on a thread that has ended. So it is found from this
/// thread's id, which lies a few hundred bytes in.
fn thread_id_offset() -> Option<usize> {
    unsafe extern "C" {
        safe fn pthread_self() -> usize;
    }
    let own = super::super::system::thread_id().to_ne_bytes();
    Some(memory::array::<1024>(pthread_self())?.chunks(own.len()).position(|field| field == own)? * own.len())
}
