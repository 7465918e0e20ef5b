//! A thread of our own that looks at what the program's threads are doing, about 1,000 times a second.
//!
//! The usual way is a timer's signal, whose handler reads its own thread's stack. But a signal makes sleeping system
//! calls fail with EINTR. So threads are watched from outside and never stopped: this thread sends no signal, takes no
//! lock that the program uses, and reads the program's memory only through the kernel, which refuses a bad address.

mod code;
mod interpreter;
mod log;
mod memory;
mod native;
mod os;
mod unwind;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use self::interpreter::{Interpreter, PythonThread};
use self::log::{Log, NO_STACK};
use self::native::{NativeStacks, Timer};
use self::os::{OsThread, Scheduling};
use super::capture::Capture;
use super::python_stack::Python;
use super::recorder::Recorder;
use super::wire::{self, FLUSH_PERIOD, Record, SAMPLE_PERIOD, ThreadState};
use super::{lock, system};

/// Many busy threads or very deep stacks lower the rate, so that sampling takes at most this part of one core.
const LARGEST_SHARE_OF_CORE: u64 = 8;
/// The interpreter's threads are listed once in this many rounds.
const ROUNDS_PER_LISTING: u64 = 8;

#[derive(Default)]
pub struct Sampler {
    /// Threads that have called CUDA.
    enrolled: Mutex<Vec<u32>>,
    log: Mutex<Log>,
    thread: OnceLock<Thread>,
    is_over: AtomicBool,
}

impl Sampler {
    pub fn start(recorder: &'static Recorder) {
        let sampler = &recorder.sampler;
        sampler.enrol(system::thread_id());
        // Symbols are looked up here: the loader's lock must never be held by a thread that a fork leaves behind.
        let interpreter = Python::find().and_then(|python| Interpreter::find(python.layout));
        let runs_python = Python::is_present();
        // Without its thread there are no samples, and the rest of the recording is as good.
        let _ = system::spawn_deaf("cuwhy-sampler", move || {
            if !memory::can_be_read() {
                recorder.capture.note(|batch| batch.push(Record::MemoryRefused));
            }
            sampler.run(recorder, Watcher::new(interpreter, runs_python));
        });
    }

    fn run(&self, recorder: &Recorder, mut watcher: Watcher) {
        self.thread.get_or_init(thread::current);
        let (own, mut spent) = (system::thread_id(), 0);
        while !self.is_over.load(Relaxed) {
            if !recorder.is_recording() {
                watcher.forget_threads(&self.log);
                thread::park_timeout(FLUSH_PERIOD);
                continue;
            }
            let began = wire::now();
            watcher.round(self);
            let before = std::mem::replace(&mut spent, os::processor_time(own).unwrap_or(0));
            let rest = spent.saturating_sub(before).min(SAMPLE_PERIOD * 4) * (LARGEST_SHARE_OF_CORE - 1);
            thread::sleep(Duration::from_nanos((began + SAMPLE_PERIOD).saturating_sub(wire::now()).max(rest)));
        }
    }

    /// Has a thread sampled, whether or not it runs Python.
    pub fn enrol(&self, thread: u32) {
        lock(&self.enrolled).push(thread);
    }

    /// For when recording starts again.
    pub fn wake(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    pub fn hand_over(&self, capture: &Capture) {
        let mut records = lock(&self.log).take();
        capture.write(&mut records);
    }

    pub fn stop(&self) {
        self.is_over.store(true, Relaxed);
    }
}

/// What only the sampler's own thread uses.
struct Watcher {
    interpreter: Option<Interpreter>,
    /// Only where no Python runs: the interpreter's C frames would say nothing of the program.
    native: Option<NativeStacks>,
    may_open_files: bool,
    has_exact_clocks: bool,
    threads: BTreeMap<u32, Watched>,
    rounds: u64,
}

struct Watched {
    os: OsThread,
    python: Option<PythonThread>,
    timer: Option<Timer>,
    /// Its processor time when it was last found standing still, and what it was doing. Until that time moves on, there
    /// is no need to look again.
    still: Option<(u64, u32, ThreadState)>,
}

impl Watcher {
    fn new(interpreter: Option<Interpreter>, runs_python: bool) -> Self {
        let may_open_files = os::leave_the_programs_files();
        Self {
            interpreter,
            native: (may_open_files && !runs_python).then(NativeStacks::new).flatten(),
            may_open_files,
            has_exact_clocks: os::has_exact_clocks(),
            threads: BTreeMap::new(),
            rounds: 0,
        }
    }

    fn forget_threads(&mut self, log: &Mutex<Log>) {
        std::mem::take(&mut self.threads).into_keys().for_each(|id| lock(log).lose_sight_of(id));
        self.rounds = 0;
    }

    fn round(&mut self, sampler: &Sampler) {
        if self.rounds.is_multiple_of(ROUNDS_PER_LISTING) {
            self.list_threads(sampler);
        }
        self.rounds += 1;
        let mut threads = std::mem::take(&mut self.threads);
        threads.retain(|&id, thread| {
            let is_alive = self.look_at(id, thread, &sampler.log).is_some();
            if !is_alive {
                lock(&sampler.log).lose_sight_of(id);
                lock(&sampler.enrolled).retain(|&other| other != id);
            }
            is_alive
        });
        self.threads = threads;
    }

    fn list_threads(&mut self, sampler: &Sampler) {
        let mut in_python = self.interpreter.as_ref().map(Interpreter::threads).unwrap_or_default();
        let enrolled = lock(&sampler.enrolled).clone();
        for &id in enrolled.iter().chain(in_python.keys()) {
            self.threads.entry(id).or_insert_with(|| Watched {
                os: OsThread::new(id, self.may_open_files),
                python: None,
                timer: self.native.as_ref().and_then(|native| native.timer_for(id)),
                still: None,
            });
        }
        for (id, thread) in &mut self.threads {
            // A listing can be cut short by a thread that ends, so one that is missing from it stays as it was.
            if let Some(listed) = in_python.remove(id).filter(|listed| thread.python.as_ref() != Some(listed)) {
                (thread.python, thread.still) = (Some(listed), None);
            }
        }
    }

    /// `None` if the thread has ended.
    fn look_at(&mut self, id: u32, thread: &mut Watched, log: &Mutex<Log>) -> Option<()> {
        let (time, spent) = (wire::now(), os::processor_time(id)?);
        if let Some((_, stack, state)) = thread.still.filter(|&(then, ..)| then == spent) {
            lock(log).saw(id, time, stack, state);
            return Some(());
        }
        let scheduling = thread.os.scheduling();
        let stack = match (&mut self.interpreter, &mut thread.python, &mut self.native, &scheduling) {
            (Some(interpreter), Some(python), ..) => interpreter.stack(python, log),
            (.., Some(native), Scheduling::Asleep { registers, .. }) => native.stack_of_sleeper(*registers, log),
            _ => NO_STACK,
        };
        let has_moved = os::processor_time(id)? != spent;
        let python = self.interpreter.as_mut().zip(thread.python.as_ref());
        let state = match (scheduling, python) {
            (Scheduling::Asleep { futex: Some(futex), .. }, Some((interpreter, _)))
                if !has_moved && interpreter.is_its_lock(futex) =>
            {
                ThreadState::WaitingForInterpreterLock
            }
            (Scheduling::Unknown, _) if !self.has_exact_clocks => ThreadState::Unknown,
            (Scheduling::Asleep { .. } | Scheduling::Unknown, _) if !has_moved => ThreadState::Asleep,
            (_, python) => match python.is_some_and(|(interpreter, python)| interpreter.is_collecting(python)) {
                true => ThreadState::CollectingGarbage,
                false => ThreadState::Running,
            },
        };
        thread.still = (self.has_exact_clocks && !has_moved).then_some((spent, stack, state));
        let Some(native) = &mut self.native else {
            lock(log).saw(id, time, stack, state);
            return Some(());
        };
        // While a native thread runs, its stacks are those that the kernel copied, each at its own time.
        let is_timed = thread.timer.as_mut().is_some_and(|timer| native.drain(timer, id, spent, log));
        match state {
            ThreadState::Running if is_timed => thread.still = None,
            ThreadState::Running => lock(log).saw(id, time, NO_STACK, state),
            _ => lock(log).saw(id, time, stack, state),
        }
        Some(())
    }
}
