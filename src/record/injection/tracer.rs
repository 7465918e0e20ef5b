//! CUPTI, found, set up and switched on and off.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::activity::Translator;
use super::buffers::Buffers;
use super::calls::{Call, Calls};
use super::cupti::{self, Cupti, kind};
use super::python_stack::Python;
use super::recorder::Recorder;
use super::system::{self, Library};
use super::wire::{self, Failure, Record, Scope, Settings};
use super::{callbacks, lock, with_recorder};
use crate::toolkit::{self, Component};

/// What exists. These stay on throughout, since each is reported once, when it is made.
const RESOURCES: [u32; 3] = [kind::DEVICE, kind::CONTEXT, kind::STREAM];
const CALLS: [u32; 2] = [kind::DRIVER, kind::RUNTIME];
const TRANSFERS: [u32; 3] = [kind::MEMCPY, kind::PEER_MEMCPY, kind::MEMSET];

type DriverVersion = extern "C" fn(&mut u32) -> u32;

pub struct Tracer {
    pub cupti: Cupti,
    pub calls: Calls,
    pub python: Option<Python>,
    pub driver: u32,
    /// When the last heartbeat that came back was made. Another profiler can take CUPTI's buffers with no error, and
    /// then only this shows it.
    pub heard: AtomicU64,
    /// Calls that begin after this are left out.
    pub stopped: AtomicU64,
    heartbeat: Option<DriverVersion>,
    subscriber: usize,
    scope: Scope,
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
        Ok(Self {
            calls: Calls::new(&cupti, settings),
            python: Python::find(),
            driver,
            heard: AtomicU64::new(0),
            stopped: AtomicU64::new(0),
            heartbeat,
            subscriber,
            scope: settings.scope,
            buffers: Mutex::new(Buffers::new(settings.scope)),
            translator: Mutex::default(),
            cupti,
        })
    }

    pub fn begin(&self, recording: bool) -> Result<(), String> {
        const SYSTEM_THREAD_IDS: u32 = 1;
        const BUFFERS_COME_ZEROED: u32 = 5;
        const BUFFER_PER_THREAD: u32 = 9;
        let cupti = &self.cupti;
        cupti.check((cupti.set_thread_id_type)(SYSTEM_THREAD_IDS))?;
        cupti.check((cupti.register_clock)(wire::now))?;
        // These only save time, and early releases lack some.
        for attribute in [BUFFERS_COME_ZEROED, BUFFER_PER_THREAD] {
            (cupti.set_attribute)(attribute, &mut 1, &mut 1);
        }
        cupti.check((cupti.register_buffers)(lend_buffer, take_buffer))?;
        for (domain, id, _) in self.calls.iter().filter(|(.., call)| call.needs_callback()) {
            cupti.check((cupti.enable_callback)(1, self.subscriber, domain, id))?;
        }
        RESOURCES.iter().try_for_each(|&kind| cupti.check((cupti.enable)(kind)))?;
        if recording { self.enable(true) } else { Ok(()) }
    }

    pub fn start(&self) -> Result<(), String> {
        self.enable(false)
    }

    /// Calls that are enabled one by one leave the muted ones unhooked, but that only takes effect `in_init`.
    fn enable(&self, in_init: bool) -> Result<(), String> {
        let enable = |kind| self.cupti.check((self.cupti.enable)(kind));
        self.heard.store(wire::now(), Relaxed);
        self.stopped.store(u64::MAX, Relaxed);
        // Calls first, so that no operation lacks its call.
        let has_calls = if in_init { self.switch_calls(true, |call| !call.muted) } else { self.keeps_calls() };
        if !has_calls {
            CALLS.into_iter().try_for_each(enable)?;
            self.switch_calls(false, |call| call.muted);
        }
        self.other_kinds().try_for_each(enable)
    }

    pub fn stop(&self) {
        self.stopped.store(wire::now(), Relaxed);
        self.other_kinds().for_each(|kind| _ = (self.cupti.disable)(kind));
        if !self.keeps_calls() {
            self.switch_calls(false, |_| true);
            CALLS.into_iter().for_each(|kind| _ = (self.cupti.disable)(kind));
        }
    }

    /// A narrow scope's few calls stay traced through a pause. Once they are switched off, CUPTI 13 gives no more.
    fn keeps_calls(&self) -> bool {
        self.scope != Scope::Everything
    }

    fn other_kinds(&self) -> impl Iterator<Item = u32> {
        let more: &[u32] = match self.scope {
            Scope::Everything => &[kind::CONCURRENT_KERNEL, kind::OVERHEAD],
            Scope::Operations => &[kind::CONCURRENT_KERNEL],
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
            (if domain == cupti::DRIVER_API { driver } else { runtime })(id, on);
        }
        true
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
            (self.cupti.flush)(1);
        }
        let mut dropped = 0;
        (self.cupti.take_dropped)(0, 0, &mut dropped);
        let now = wire::now();
        let mut buffers = lock(&self.buffers);
        let refused_since = buffers.refused_since.take();
        let oldest = buffers.end_period().unwrap_or(now);
        drop(buffers);
        if dropped > 0 {
            let start = refused_since.unwrap_or(now - wire::FLUSH_PERIOD.as_nanos() as u64);
            recorder.capture.note(|batch| batch.push(Record::Dropped { count: dropped as u64, start, end: now }));
        }
        if heartbeat.is_some() { oldest.min(self.heard.load(Relaxed)) } else { oldest }
    }
}

/// Tries each CUPTI in turn, until one accepts this driver.
fn subscribe(driver: u32) -> Result<(Cupti, usize), (Failure, String)> {
    let mut refusals = Vec::new();
    for path in candidates(driver, &mut refusals) {
        let mut subscriber = 0;
        let subscribed =
            Cupti::open(&path).and_then(|cupti| match (cupti.subscribe)(&mut subscriber, callbacks::on_call, 0) {
                cupti::MULTIPLE_SUBSCRIBERS => Ok(None),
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
    (*buffer, *size) = lent.flatten().unwrap_or((std::ptr::null_mut(), 0));
    *most_records = 0;
}

extern "C" fn take_buffer(_context: usize, _stream: u32, buffer: *mut u8, _size: usize, filled: usize) {
    with_recorder(|recorder| {
        let tracer = recorder.tracer()?;
        // One translation at a time, and the buffer counts as lent until its records are in the file.
        let mut translator = lock(&tracer.translator);
        let lent_at = lock(&tracer.buffers).lent_at(buffer)?;
        // SAFETY: CUPTI has filled this much of a buffer of ours, and is done with it.
        unsafe {
            translator.translate(tracer, buffer, filled, lent_at);
            buffer.write_bytes(0, filled);
        }
        recorder.capture.write(&mut translator.batch);
        lock(&tracer.buffers).take_back(buffer);
        Some(())
    });
}
