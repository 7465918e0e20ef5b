//! A process's recording: when it runs, and the thread that hands it over.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::{Duration, SystemTime};
use std::{env, fs, panic, ptr};

use super::capture::Capture;
use super::nvtx::Registered;
use super::sampler::Sampler;
use super::tracer::Tracer;
use super::wire::{self, FLUSH_PERIOD, Failure, Record, Scope, Settings, Stop, Wire};
use super::{lock, system};

/// How long the program's exit waits for the last records. It may exit from a signal handler, holding any lock.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

static CURRENT: AtomicPtr<Recorder> = AtomicPtr::new(ptr::null_mut());
/// Set once a thread has begun to make the recorder, and left set where there must be none.
static CLAIMED: AtomicBool = AtomicBool::new(false);
static BEING_MADE: AtomicBool = AtomicBool::new(false);
static CUDA_STARTED: AtomicBool = AtomicBool::new(false);
static FAULT: OnceLock<String> = OnceLock::new();

pub struct Recorder {
    pub capture: Capture,
    pub registered: Registered,
    pub sampler: Sampler,
    settings: Settings,
    tracer: OnceLock<Option<Tracer>>,
    recording: AtomicBool,
    /// Something has happened since the last record of progress.
    unreported: AtomicBool,
    window: Mutex<Window>,
    life: Mutex<Life>,
    life_changed: Condvar,
}

#[derive(Default)]
struct Window {
    /// The program's wish, through `cudaProfilerStart` and `cudaProfilerStop`.
    wanted: bool,
    first_start: Option<u64>,
    closed_for_good: Option<Stop>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    Exiting,
    Over,
}

impl Recorder {
    pub fn get() -> Option<&'static Self> {
        if CURRENT.load(Acquire).is_null() {
            Self::make_once();
        }
        Self::current().filter(|_| FAULT.get().is_none())
    }

    fn current() -> Option<&'static Self> {
        // SAFETY: it is null or leaked.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// A `Once` can't be reset in a forked child, and would hang there if the fork came while it ran.
    fn make_once() {
        while BEING_MADE.swap(true, Acquire) {
            std::thread::yield_now();
        }
        if !CLAIMED.swap(true, Relaxed) {
            let made = panic::catch_unwind(Self::make).ok().flatten();
            CURRENT.store(made.map_or(ptr::null_mut(), |made| ptr::from_ref(made).cast_mut()), Release);
        }
        BEING_MADE.store(false, Release);
    }

    fn make() -> Option<&'static Self> {
        let folder = PathBuf::from(env::var_os(wire::FOLDER_VARIABLE)?);
        let settings = Settings::take(&mut &fs::read(folder.join(wire::SETTINGS_FILE)).ok()?[..]).ok()?;
        let recorder = &*Box::leak(Box::new(Self {
            capture: Capture::create(&folder, settings.size_limit).ok()?,
            registered: Registered::default(),
            sampler: Sampler::default(),
            tracer: OnceLock::new(),
            recording: AtomicBool::new(false),
            unreported: AtomicBool::new(false),
            window: Mutex::new(Window { wanted: !settings.on_request, ..Window::default() }),
            life: Mutex::new(Life::Running),
            life_changed: Condvar::new(),
            settings,
        }));
        recorder.introduce();
        recorder.update(&mut lock(&recorder.window));
        system::spawn_deaf("cuwhy-recorder", || recorder.serve()).ok()?;
        Some(recorder)
    }

    fn introduce(&self) {
        let read = |file| fs::read(file).unwrap_or_default();
        self.capture.write_one(Record::Process {
            pid: std::process::id(),
            program: read("/proc/self/comm").trim_ascii_end(),
            host: read("/proc/sys/kernel/hostname").trim_ascii_end(),
            time: wire::now(),
            unix_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        });
    }

    /// Starts CUPTI. Called from `cuInit`.
    pub fn attach(&'static self) {
        if CUDA_STARTED.swap(true, Relaxed) {
            return;
        }
        // Read now, since a Python program sets them after it starts.
        for name in &self.settings.variables {
            if let Some(value) = env::var_os(name) {
                let variable = Record::Variable { name: name.as_bytes(), value: value.as_encoded_bytes() };
                self.capture.note(|batch| batch.push(variable));
            }
        }
        let connected = Tracer::connect(&self.settings).and_then(|connected| {
            let window = lock(&self.window);
            let tracer = self.tracer.get_or_init(|| Some(connected)).as_ref().expect("only cuInit attaches");
            tracer.begin(self.is_recording()).map_err(|detail| (Failure::CuptiRefused, detail))?;
            drop(window);
            self.look_for_frameworks();
            if self.settings.scope == Scope::Everything {
                Sampler::start(self);
            }
            Ok(Record::Attached { driver: tracer.driver })
        });
        match connected {
            Ok(attached) => self.capture.write_one(attached),
            Err((failure, detail)) => self.fail(failure, &detail),
        }
        // Handlers run last in, first out, and this one must come before CUPTI's own.
        system::atexit(finish_at_exit);
    }

    fn fail(&self, failure: Failure, detail: &str) {
        self.recording.store(false, Relaxed);
        self.capture.write_one(Record::Failed { failure, detail: detail.as_bytes() });
        self.set_life(Life::Over);
        if let Some(tracer) = self.tracer.get_or_init(|| None) {
            tracer.stop();
            tracer.release_calls();
        }
    }

    /// A program may import PyTorch at any time.
    fn look_for_frameworks(&self) {
        if let Some(tracer) = self.tracer().filter(|_| self.settings.scope == Scope::Everything) {
            tracer.sites.look_for_frameworks(self);
        }
    }

    pub fn tracer(&self) -> Option<&Tracer> {
        self.tracer.get()?.as_ref()
    }

    pub fn is_recording(&self) -> bool {
        self.recording.load(Relaxed)
    }

    /// Names given outside the recorded stretches still apply inside them.
    pub fn note_name(&self, record: Record) {
        if !self.capture.is_full() {
            self.capture.note(|batch| batch.push(record));
        }
    }

    pub fn request(&self, wanted: bool) {
        let mut window = lock(&self.window);
        window.wanted = wanted;
        self.update(&mut window);
    }

    /// Starts or stops recording, as the time, the program, the capture's size and CUPTI's backlog say.
    fn update(&self, window: &mut Window) {
        let now = wire::now();
        if self.capture.is_full() || self.capture.is_broken() {
            window.closed_for_good.get_or_insert(Stop::SizeLimit);
        } else if self.deadline(window).is_some_and(|deadline| now >= deadline) {
            window.closed_for_good.get_or_insert(Stop::DurationOver);
        }
        let is_open = window.wanted && now >= self.settings.not_before && window.closed_for_good.is_none();
        let due = is_open && !self.tracer().is_some_and(Tracer::is_backlogged);
        if due == self.is_recording() || *lock(&self.life) == Life::Over {
            return;
        }
        self.recording.store(due, Relaxed);
        let change = if due {
            if let Some(Err(detail)) = self.tracer().map(Tracer::start) {
                return self.fail(Failure::CuptiRefused, &detail);
            }
            window.first_start.get_or_insert(now);
            self.sampler.wake();
            Record::Started { time: wire::now(), late: self.tracer().is_some() }
        } else {
            self.tracer().inspect(|tracer| tracer.stop());
            let reason = if is_open { Stop::Backlog } else { window.closed_for_good.unwrap_or(Stop::Requested) };
            Record::Stopped { time: now, reason }
        };
        self.capture.note(|batch| batch.push(change));
        self.unreported.store(true, Relaxed);
    }

    /// Without `on_request`, every process has the same deadline, whenever it came to use CUDA.
    fn deadline(&self, window: &Window) -> Option<u64> {
        let Settings { on_request, not_before, duration, .. } = self.settings;
        let start = if on_request { window.first_start? } else { not_before };
        (duration > 0).then(|| start.saturating_add(duration))
    }

    fn serve(&self) {
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| while FAULT.get().is_none() && self.tick() {}));
        self.sampler.stop();
        match FAULT.get() {
            Some(fault) => self.fail(Failure::Fault, fault),
            None => self.set_life(Life::Over),
        }
    }

    /// Waits, then hands over what there is. Returns whether there may be more.
    fn tick(&self) -> bool {
        let changes = [Some(self.settings.not_before), self.deadline(&lock(&self.window))];
        let until_changes = changes.into_iter().filter_map(|change| change?.checked_sub(wire::now()));
        let life = self.wait_while(Life::Running, until_changes.map(Duration::from_nanos).fold(FLUSH_PERIOD, Ord::min));
        if life == Life::Over {
            return false;
        }
        let exiting = life == Life::Exiting;
        let closed_for_good = {
            let mut window = lock(&self.window);
            self.update(&mut window);
            window.closed_for_good
        };
        if closed_for_good.is_some() {
            self.tracer().inspect(|tracer| tracer.release_calls());
        } else if !exiting {
            self.look_for_frameworks();
        }
        let time = wire::now();
        let complete_until = self.tracer().map_or(time, |tracer| tracer.flush(self, exiting));
        let settled = complete_until >= time && !self.is_recording();
        self.sampler.hand_over(&self.capture);
        // A paused recording must not grow.
        if self.unreported.swap(!settled, Relaxed) || !settled {
            self.capture.note(|batch| batch.push(Record::Progress { time, complete_until }));
        }
        // After the size limit, the time of the exit still tells how much was missed.
        let finished = exiting || (settled && closed_for_good == Some(Stop::DurationOver) && self.tracer().is_some());
        if finished {
            self.capture.note(|batch| batch.push(Record::Finished { time }));
        }
        self.capture.write(&mut Default::default());
        !finished
    }

    fn wait_while(&self, state: Life, patience: Duration) -> Life {
        let waited = self.life_changed.wait_timeout_while(lock(&self.life), patience, |life| *life == state);
        waited.map_or(Life::Over, |(life, _)| *life)
    }

    fn set_life(&self, next: Life) {
        let mut life = lock(&self.life);
        if *life != Life::Over {
            *life = next;
        }
        self.life_changed.notify_all();
    }
}

pub extern "C" fn install_hooks() {
    panic::set_hook(Box::new(|fault| drop(FAULT.set(fault.to_string()))));
    system::on_fork_in_child(forget_in_child);
    system::atexit(finish_at_exit);
}

/// The recorder's thread does the last flush, so that the exit can give up on it.
extern "C" fn finish_at_exit() {
    if let Some(recorder) = Recorder::current() {
        recorder.set_life(Life::Exiting);
        recorder.wait_while(Life::Exiting, EXIT_PATIENCE);
    }
}

/// The child has no recorder thread, and may have inherited any lock held; a flush there would hang. It can use CUDA
/// only if its parent hadn't, and only then does it get a recorder of its own.
extern "C" fn forget_in_child() {
    CLAIMED.store(CUDA_STARTED.load(Relaxed), Relaxed);
    CURRENT.store(ptr::null_mut(), Release);
    BEING_MADE.store(false, Release);
}
