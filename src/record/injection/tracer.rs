//! CUPTI, found, set up and switched on and off.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::activity::Translator;
use super::allocations::Allocations;
use super::buffers::{self, Buffers};
use super::calls::{Call, Calls};
use super::cupti::{Cupti, Subscriber};
use super::layout::nvidia::*;
use super::recorder::Recorder;
use super::sites::Sites;
use super::system::{self, Library};
use super::wire::{self, Failure, Record, Scope, Settings};
use super::{allocations, callbacks, graphs, lock, with_recorder};
use crate::toolkit::{self, Component};

/// What exists. These stay on throughout, since each is reported once, when it is made.
const RESOURCES: [u32; 3] = [CUPTI_ACTIVITY_KIND_DEVICE, CUPTI_ACTIVITY_KIND_CONTEXT, CUPTI_ACTIVITY_KIND_STREAM];
const CALLS: [u32; 2] = [CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME];
const TRANSFERS: [u32; 3] = [CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET];

type DriverVersion = extern "C" fn(&mut u32) -> u32;

pub struct Tracer {
    pub cupti: Cupti,
    pub calls: Calls,
    pub sites: Sites,
    pub allocations: Mutex<Allocations>,
    pub driver: u32,
    /// Of CUPTI's API, which says how far its structs have grown.
    pub version: u32,
    /// When the last heartbeat that came back was made. Another profiler can take CUPTI's buffers with no error, and
    /// then only this shows it.
    pub heard: AtomicU64,
    /// When recording was on, in order. Calls outside these times are left out.
    stretches: Mutex<Vec<Range<u64>>>,
    /// Calls are enabled one by one, which leaves the muted ones unhooked. That takes effect only in `cuInit`, and once
    /// they are switched off CUPTI 13 gives no more, so they stay traced until the recording is over for good.
    keeps_calls: AtomicBool,
    heartbeat: Option<DriverVersion>,
    subscriber: Subscriber,
    scope: Scope,
    /// Set at the first managed allocation: whether its paging can be reported.
    has_paging: OnceLock<bool>,
    buffers: Mutex<Buffers>,
    translator: Mutex<Translator>,
}

impl Tracer {
    pub fn connect(settings: &Settings) -> Result<Self, (Failure, String)> {
        let driver_library = Library::open(Path::new("libcuda.so.1")).ok();
        // SAFETY: the type is that of cuda.h.
        let heartbeat =
            driver_library.and_then(|library| unsafe { library.symbol::<DriverVersion>(c"cuDriverGetVersion") });
        let mut driver = 0;
        heartbeat.inspect(|driver_version| _ = driver_version(&mut driver));
        let (cupti, subscriber) = subscribe(driver)?;
        let mut version = 0;
        (cupti.get_version)(&mut version);
        Ok(Self {
            calls: Calls::new(&cupti, settings),
            sites: Sites::new(),
            driver,
            version,
            heard: AtomicU64::new(0),
            stretches: Mutex::default(),
            keeps_calls: AtomicBool::new(false),
            heartbeat,
            subscriber,
            scope: settings.scope,
            has_paging: OnceLock::new(),
            allocations: Mutex::default(),
            buffers: Mutex::new(Buffers::new(settings.scope)),
            translator: Mutex::default(),
            cupti,
        })
    }

    pub fn begin(&self, recording: bool) -> Result<(), String> {
        let cupti = &self.cupti;
        cupti.check((cupti.set_thread_id_type)(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM))?;
        cupti.check((cupti.register_clock)(wire::now))?;
        // These only save time, and early releases lack some.
        for attribute in
            [CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER]
        {
            (cupti.set_attribute)(attribute, &mut 1, &mut 1);
        }
        cupti.check((cupti.register_buffers)(lend_buffer, take_buffer))?;
        for (domain, id, _) in self.calls.iter().filter(|(.., call)| call.always_needs_callback()) {
            cupti.check((cupti.enable_callback)(1, self.subscriber, domain, id))?;
        }
        for id in graphs::CALLBACKS.into_iter().filter(|_| self.scope == Scope::Everything) {
            cupti.check((cupti.enable_callback)(1, self.subscriber, CUPTI_CB_DOMAIN_RESOURCE, id))?;
        }
        RESOURCES.iter().try_for_each(|&kind| cupti.check((cupti.enable)(kind)))?;
        if self.scope == Scope::Everything {
            // It stays on through pauses. A system that refuses it loses only the sizes.
            (cupti.enable)(CUPTI_ACTIVITY_KIND_MEMORY2);
        }
        self.keeps_calls.store(self.switch_calls(true, |call| !call.muted), Relaxed);
        if recording { self.start() } else { Ok(()) }
    }

    /// Only a program that has managed memory is asked to bear this.
    pub fn watch_paging(&self, recording: bool) {
        self.has_paging.get_or_init(|| allocations::ask_for_paging(&self.cupti));
        self.switch_paging(recording);
    }

    fn switch_paging(&self, on: bool) {
        if self.has_paging.get() == Some(&true) {
            (if on { self.cupti.enable } else { self.cupti.disable })(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
        }
    }

    pub fn start(&self) -> Result<(), String> {
        let enable = |kind| self.cupti.check((self.cupti.enable)(kind));
        self.heard.store(wire::now(), Relaxed);
        lock(&self.stretches).push(wire::now()..u64::MAX);
        self.switch_sites(true)?;
        // Calls first, so that no operation lacks its call.
        if !self.keeps_calls.load(Relaxed) {
            CALLS.into_iter().try_for_each(enable)?;
        }
        self.switch_paging(true);
        self.other_kinds().try_for_each(enable)
    }

    pub fn stop(&self) {
        lock(&self.stretches).last_mut().into_iter().for_each(|last| last.end = last.end.min(wire::now()));
        self.other_kinds().for_each(|kind| _ = (self.cupti.disable)(kind));
        self.switch_paging(false);
        if !self.keeps_calls.load(Relaxed) {
            CALLS.into_iter().for_each(|kind| _ = (self.cupti.disable)(kind));
        }
        let _ = self.switch_sites(false);
    }

    /// After the last stop, the program goes on at its own speed.
    pub fn release_calls(&self) {
        if self.keeps_calls.swap(false, Relaxed) {
            self.switch_calls(false, |_| true);
        }
    }

    fn switch_sites(&self, on: bool) -> Result<(), String> {
        self.sites.pytorch.want(|wishes| wishes.recording = on);
        let calls = self.calls.iter().filter(|(.., call)| call.needs_callback() && !call.always_needs_callback());
        calls
            .map(|(domain, id, _)| (self.cupti.enable_callback)(on.into(), self.subscriber, domain, id))
            .try_for_each(|status| self.cupti.check(status))
    }

    /// Whether any of a call lies in a recorded stretch.
    pub fn was_recording(&self, start: u64, end: u64) -> bool {
        let stretches = lock(&self.stretches);
        // An end of 0 is unknown.
        let end = if end == 0 { u64::MAX } else { end };
        stretches.get(stretches.partition_point(|it| it.end < start)).is_some_and(|it| it.start <= end)
    }

    /// How many recorded stretches had begun before the pause that a time lies in. `None` if it lies in none.
    pub fn pause_at(&self, time: u64) -> Option<usize> {
        let stretches = lock(&self.stretches);
        let begun = stretches.partition_point(|stretch| stretch.start <= time);
        stretches[..begun].last().is_none_or(|last| last.end < time).then_some(begun)
    }

    fn other_kinds(&self) -> impl Iterator<Item = u32> {
        // The plain kernel kind would make kernels run one at a time.
        let more: &[u32] = match self.scope {
            Scope::Everything => &[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_OVERHEAD],
            Scope::Operations => &[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL],
            Scope::Transfers => &[],
        };
        TRANSFERS.iter().chain(more).copied()
    }

    /// Returns false in early releases, which can only trace every call or none.
    fn switch_calls(&self, on: bool, chosen: impl Fn(&Call) -> bool) -> bool {
        let Some((driver, runtime)) = self.cupti.enable_driver_call.zip(self.cupti.enable_runtime_call) else {
            return false;
        };
        for (domain, id, _) in self.calls.iter().filter(|(.., call)| chosen(call)) {
            (if domain == CUPTI_CB_DOMAIN_DRIVER_API { driver } else { runtime })(id, on);
        }
        true
    }

    pub fn is_backlogged(&self) -> bool {
        lock(&self.buffers).is_backlogged()
    }

    /// Has CUPTI hand over its finished records, or with `last` all of them. Returns the time until which the
    /// capture is complete.
    pub fn flush(&self, recorder: &Recorder, last: bool) -> u64 {
        if self.scope != Scope::Everything && !last {
            return 0;
        }
        let heartbeat = self.heartbeat.filter(|_| recorder.is_recording() && self.scope == Scope::Everything);
        heartbeat.inspect(|driver_version| _ = driver_version(&mut 0));
        (self.cupti.flush)(0);
        if last {
            (self.cupti.flush)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
        }
        let mut dropped = 0;
        // SAFETY: a null context stands for all of them.
        unsafe { (self.cupti.take_dropped)(std::ptr::null(), 0, &mut dropped) };
        let now = wire::now();
        let oldest = lock(&self.buffers).end_period().unwrap_or(now);
        if dropped > 0 {
            let start = now.saturating_sub(wire::FLUSH_PERIOD.as_nanos() as u64);
            recorder.capture.note(|batch| batch.push(Record::Dropped { count: dropped as u64, start, end: now }));
        }
        if heartbeat.is_some() { oldest.min(self.heard.load(Relaxed)) } else { oldest }
    }
}

/// Tries each CUPTI in turn, until one accepts this driver.
fn subscribe(driver: u32) -> Result<(Cupti, Subscriber), (Failure, String)> {
    let mut refusals = Vec::new();
    for path in candidates(driver, &mut refusals) {
        let mut subscriber = Subscriber::default();
        let subscribed =
            Cupti::open(&path).and_then(|cupti| match (cupti.subscribe)(&mut subscriber, callbacks::on_call, 0) {
                CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => Ok(None),
                status => cupti.check(status).map(|()| Some(cupti)),
            });
        match subscribed {
            Ok(Some(cupti)) => return Ok((cupti, subscriber)),
            Ok(None) => return Err((Failure::CuptiTaken, path.display().to_string())),
            Err(reason) => refusals.push(format!("{}: {reason}", path.display())),
        }
    }
    Err((if refusals.is_empty() { Failure::NoCupti } else { Failure::CuptiRefused }, refusals.join("; ")))
}

fn candidates(driver: u32, refusals: &mut Vec<String>) -> Vec<PathBuf> {
    let loaded: Vec<PathBuf> = system::modules().into_iter().map(|module| module.path).collect();
    // Two copies in one process would fight over the driver.
    let is_supported = |path: &&PathBuf| toolkit::major_of(path, "libcupti").is_some_and(|major| major >= 12);
    if let Some(own) = loaded.iter().find(is_supported) {
        return vec![own.clone()];
    }
    let places = Component::Cupti.places(std::env::args_os().next().as_deref(), &loaded);
    let all = places.into_iter().flat_map(|place| place.libraries);
    let (mut usable, too_new): (Vec<_>, _) = all.partition(|library| driver == 0 || library.major <= driver / 1000);
    refusals.extend(too_new.iter().map(|library| format!("{}: newer than the driver", library.path.display())));
    let runtime = loaded.iter().find_map(|path| toolkit::major_of(path, "libcudart"));
    usable.sort_by_key(|library| Some(library.major) != runtime);
    usable.into_iter().map(|library| library.path).collect()
}

extern "C" fn lend_buffer(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    let lent = with_recorder(|recorder| lock(&recorder.tracer()?.buffers).lend());
    (*buffer, *size) = lent.flatten().unwrap_or_else(buffers::lend_scrap);
    *most_records = 0;
}

/// # Safety
/// CUPTI has filled this much of the buffer with records, and is done with it.
unsafe extern "C" fn take_buffer(_context: usize, _stream: u32, buffer: *mut u8, _size: usize, filled: usize) {
    let taken = with_recorder(|recorder| {
        let tracer = recorder.tracer()?;
        // One translation at a time, and the buffer counts as lent until its records are in the file.
        let mut translator = lock(&tracer.translator);
        let loan = lock(&tracer.buffers).loan(buffer)?;
        assert!(filled <= loan.size, "CUPTI filled {filled} bytes of a buffer of {}", loan.size);
        // SAFETY: the caller's promise.
        unsafe {
            translator.translate(tracer, buffer, filled, loan.time);
            buffer.write_bytes(0, filled);
            recorder.capture.write(&mut translator.batch);
            lock(&tracer.buffers).take_back(buffer);
        }
        Some(())
    });
    if taken.flatten().is_none() {
        // SAFETY: the caller's promise.
        unsafe { buffers::free_if_scrap(buffer) };
    }
}
