//! What only NVML knows about a GPU: its link to the host, and how many processes use it.
//!
//! It is asked from cuwhy's process, so the recorded program loads nothing more, and on a thread of its own, because it
//! can take seconds to start. A machine without it loses these two facts alone.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use libloading::Library;

use super::wire;
use crate::trace::{GpuUuid, PcieLink};

const PERIOD: Duration = Duration::from_millis(250);
/// How long the end of a recording waits for a question that NVML has not answered yet.
const PATIENCE: Duration = Duration::from_secs(2);

/// How a GPU was at `time`, on the clock of the captures.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    pub gpu: GpuUuid,
    pub time: u64,
    pub link: Option<PcieLink>,
    pub processes: Option<u32>,
}

pub struct GpuWatch {
    watched: BTreeSet<GpuUuid>,
    wanted: Sender<GpuUuid>,
    sightings: Receiver<Sighting>,
}

impl GpuWatch {
    pub fn start() -> Self {
        let ((wanted, requests), (seen, sightings)) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let _ = thread::Builder::new().name("cuwhy-nvml".into()).spawn(move || watch(&requests, &seen));
        Self { watched: BTreeSet::new(), wanted, sightings }
    }

    pub fn add(&mut self, gpu: &GpuUuid) {
        if self.watched.insert(gpu.clone()) {
            let _ = self.wanted.send(gpu.clone());
        }
    }

    /// The first sighting of each GPU, and then those that differ from the one before.
    pub fn finish(self) -> Vec<Sighting> {
        drop(self.wanted);
        std::iter::from_fn(|| self.sightings.recv_timeout(PATIENCE).ok()).collect()
    }
}

fn watch(requests: &Receiver<GpuUuid>, seen: &Sender<Sighting>) -> Option<()> {
    let mut request = Ok(requests.recv().ok()?);
    let nvml = Nvml::start()?;
    let mut gpus: Vec<(Device, Sighting)> = Vec::new();
    while request != Err(RecvTimeoutError::Disconnected) {
        for (device, last) in &mut gpus {
            let processes = nvml.processes(*device);
            if std::mem::replace(&mut last.processes, processes) != processes {
                seen.send(Sighting { time: wire::now(), ..last.clone() }).ok()?;
            }
        }
        if let Some((device, gpu)) = request.ok().and_then(|gpu| Some((nvml.device(&gpu)?, gpu))) {
            let first = Sighting { gpu, time: wire::now(), link: nvml.link(device), processes: nvml.processes(device) };
            seen.send(first.clone()).ok()?;
            gpus.push((device, first));
        }
        request = requests.recv_timeout(PERIOD);
    }
    Some(())
}

/// An `nvmlDevice_t` that NVML gave.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Device(usize);

/// The library is never unloaded, since it may have threads of its own.
struct Nvml(&'static Library);

impl Nvml {
    const SUCCESS: u32 = 0;

    fn start() -> Option<Self> {
        // SAFETY: it is the driver's library, and the type is that of nvml.h.
        unsafe {
            let library = Box::leak(Box::new(Library::new("libnvidia-ml.so.1").ok()?));
            let start = library.get::<extern "C" fn() -> u32>("nvmlInit_v2").ok()?;
            (start() == Self::SUCCESS).then_some(Self(library))
        }
    }

    fn device(&self, gpu: &GpuUuid) -> Option<Device> {
        type Find = unsafe extern "C" fn(*const c_char, &mut Device) -> u32;
        let (name, mut device) = (CString::new(gpu.to_string()).ok()?, Device::default());
        // SAFETY: the type is that of nvml.h, and the name is a C string.
        let status = unsafe { self.0.get::<Find>("nvmlDeviceGetHandleByUUID").ok()?(name.as_ptr(), &mut device) };
        (status == Self::SUCCESS).then_some(device)
    }

    fn link(&self, device: Device) -> Option<PcieLink> {
        let number = |function: &str| {
            let mut number = 0;
            // SAFETY: each of the functions below fills in one unsigned int.
            let ask = unsafe { self.0.get::<extern "C" fn(Device, &mut u32) -> u32>(function) }.ok()?;
            (ask(device, &mut number) == Self::SUCCESS).then_some(number).filter(|&number| number > 0)
        };
        // On Grace, copies go over NVLink-C2C, and PCIe's figures say nothing about them.
        number("nvmlDeviceGetC2cModeInfoV").is_none().then_some(())?;
        // An idle GPU drops to a lower generation to save power, so the current one would mislead.
        let generation = number("nvmlDeviceGetMaxPcieLinkGeneration")?;
        Some(PcieLink { generation, lanes: number("nvmlDeviceGetCurrPcieLinkWidth")? })
    }

    fn processes(&self, device: Device) -> Option<u32> {
        /// Room for an `nvmlProcessInfo_t`, which has had 24 and 32 bytes.
        type ProcessInfo = [u64; 4];
        type List = unsafe extern "C" fn(Device, &mut u32, *mut ProcessInfo) -> u32;
        let mut processes = [ProcessInfo::default(); 512];
        let mut count = processes.len() as u32;
        // SAFETY: the type is that of nvml.h, and there is room for `count` entries.
        let status = unsafe {
            self.0.get::<List>("nvmlDeviceGetComputeRunningProcesses_v3").ok()?(
                device,
                &mut count,
                processes.as_mut_ptr(),
            )
        };
        (status == Self::SUCCESS).then_some(count)
    }
}
