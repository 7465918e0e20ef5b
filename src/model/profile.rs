//! What a device and its host are like: sizes, rates and fixed costs. A profile is a RON file; times in it are
//! nanoseconds.

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{Copy, Work};
use crate::trace::{Bytes, DeviceId, Direction, Memory, Meta, Nanos};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub version: u32,
    pub name: String,
    pub memory: Bytes,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub blocks_per_multiprocessor: u32,
    /// Profiles from the first release lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_per_multiprocessor: Option<Bytes>,
    /// Shared memory that the system takes for each block, and the least that a multiprocessor sets aside.
    pub reserved_shared: Bytes,
    pub smallest_carve_out: Bytes,
    pub concurrent_kernels: u32,
    pub hardware_queues: u32,
    /// Entries that a hardware queue holds before a launch blocks.
    pub queue_depth: u32,
    /// Pageable copies go through pinned buffers of this size.
    pub staging_piece: Bytes,
    pub staging_buffers: u32,
    /// Whether a kernel may be given pageable memory.
    pub pageable_access: bool,
    pub rates: Rates,
    pub latencies: Latencies,
    pub host: HostCosts,
}

/// Bytes per nanosecond, which is GB/s, unless a field says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub upload: f64,
    pub download: f64,
    /// The share of its rate that each keeps while an upload and a download run together.
    pub duplex: f64,
    pub on_device: f64,
    pub peer: f64,
    pub memset: f64,
    /// The host's copy into and out of the staging buffers, while the pageable memory is in its cache.
    pub staging_in: f64,
    pub staging_out: f64,
    /// The same once the pageable memory in use outgrows `host_cache`.
    pub uncached_staging_in: f64,
    pub uncached_staging_out: f64,
    pub host_cache: Bytes,
    /// Single-precision operations per nanosecond in a large matrix product.
    pub flops: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Latencies {
    /// From the end of a call to the start of its work on an idle device.
    pub submit: Nanos,
    /// From a kernel's end to the start of the next in its stream.
    pub next_kernel: Nanos,
    /// From any other operation's end to the start of work that follows it.
    pub handover: Nanos,
    /// Between two nodes of a CUDA graph.
    pub graph_node: Nanos,
    /// From the end of work to the return of the call that waited for it.
    pub wake: Nanos,
    /// The least that a copy or memset lasts.
    pub smallest_copy: Nanos,
    /// From a host function's turn in its stream to its start.
    pub host_function: Nanos,
}

/// Calls' own time on the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostCosts {
    pub launch: Nanos,
    pub graph_launch: Nanos,
    /// Capturing one call, and its share of instantiating the graph.
    pub capture_per_node: Nanos,
    pub copy: Nanos,
    pub event_record: Nanos,
    /// An event wait, a query, or a sync with nothing to wait for.
    pub light_call: Nanos,
    pub malloc: Nanos,
    pub malloc_async: Nanos,
    pub free: Nanos,
    pub malloc_host_per_mib: Nanos,
    pub free_host_per_mib: Nanos,
    pub register_per_mib: Nanos,
}

#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}. `cuwhy calibrate` writes a profile")]
pub struct ProfileError {
    path: String,
    problem: String,
}

static H100: LazyLock<Profile> =
    LazyLock::new(|| Profile::parse(include_str!("../../assets/h100.ron")).expect("the built-in profile is valid"));

impl Profile {
    pub const VERSION: u32 = 1;
    pub const SLOWEST_RATE: f64 = 0.01;

    pub fn h100() -> &'static Self {
        &H100
    }

    /// The built-in profile, if the trace's GPUs are all of its model. The PCIe and NVL cards are other models.
    pub fn built_in_for(meta: &Meta) -> Option<&'static Self> {
        let is_its_model =
            |name: &str| name.contains("H100") && !["PCIe", "NVL", "MIG"].iter().any(|it| name.contains(it));
        let mut devices = meta.processes.iter().flat_map(|process| process.devices.values()).peekable();
        (devices.peek().is_some() && devices.all(|device| is_its_model(&device.name))).then(Self::h100)
    }

    pub fn load(path: &Path) -> Result<Self, ProfileError> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&text))
            .map_err(|problem| ProfileError { path: path.display().to_string(), problem })
    }

    fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename = "Profile")]
        struct Versioned {
            version: u32,
        }
        let text = text.trim_start_matches('\u{feff}');
        let Versioned { version } = ron::from_str(text).map_err(|error| error.to_string())?;
        if version > Self::VERSION {
            return Err(format!("profile version {version} is from a newer cuwhy; this one reads {}", Self::VERSION));
        }
        let profile: Self = ron::from_str(text).map_err(|error| error.to_string())?;
        profile.check_ranges()?;
        Ok(profile)
    }

    /// The bounds are far from any real device. They keep the engine from dividing by zero or overflowing.
    fn check_ranges(&self) -> Result<(), String> {
        let (rates, late, host) = (&self.rates, &self.latencies, &self.host);
        let counts = [
            ("multiprocessors", self.multiprocessors, 1),
            ("threads_per_multiprocessor", self.threads_per_multiprocessor, 1024),
            ("blocks_per_multiprocessor", self.blocks_per_multiprocessor, 1),
            ("concurrent_kernels", self.concurrent_kernels, 1),
            ("hardware_queues", self.hardware_queues, 1),
            ("queue_depth", self.queue_depth, 1),
            ("staging_buffers", self.staging_buffers, 1),
        ];
        if let Some((name, _, least)) = counts.iter().find(|(_, count, least)| !(*least..=1 << 15).contains(count)) {
            return Err(format!("`{name}` must be from {least} to 32768"));
        }
        let Rates { upload, download, on_device, peer, memset, staging_in, staging_out, flops, .. } = *rates;
        let speeds = [upload, download, on_device, peer, memset, staging_in, staging_out, flops];
        let uncached = [rates.uncached_staging_in, rates.uncached_staging_out];
        if !speeds.iter().chain(&uncached).all(|rate| *rate >= Self::SLOWEST_RATE)
            || !(0.1..=1.0).contains(&rates.duplex)
        {
            return Err("each of `rates` must be at least 0.01, and `duplex` from 0.1 to 1".into());
        }
        let Latencies { submit, next_kernel, handover, graph_node, wake, smallest_copy, host_function } = *late;
        let times = [submit, next_kernel, handover, graph_node, wake, smallest_copy, host_function];
        let calls = [
            host.launch,
            host.graph_launch,
            host.copy,
            host.event_record,
            host.light_call,
            host.malloc,
            host.capture_per_node,
        ];
        let memory =
            [host.malloc_async, host.free, host.malloc_host_per_mib, host.free_host_per_mib, host.register_per_mib];
        if !times.iter().chain(&calls).chain(&memory).all(|time| (Nanos::ZERO..=Nanos::seconds(1)).contains(time)) {
            return Err("each of `latencies` and `host` must be from 0 to 1000000000 nanoseconds".into());
        }
        if !(Bytes::kib(64)..=Bytes::mib(1024)).contains(&self.staging_piece) {
            return Err("`staging_piece` must be from 64 KiB to 1 GiB, in bytes".into());
        }
        Ok(())
    }

    pub fn to_ron(&self) -> String {
        let style = ron::ser::PrettyConfig::new().struct_names(true);
        ron::ser::to_string_pretty(self, style).expect("a profile is plain data") + "\n"
    }

    /// The thread slots that a block takes: whole warps, and no fewer than the limit on blocks allows.
    pub fn slots_of_block(&self, threads: u32) -> u32 {
        let fewest = self.threads_per_multiprocessor.div_ceil(self.blocks_per_multiprocessor);
        threads.next_multiple_of(32).clamp(fewest, self.threads_per_multiprocessor)
    }

    /// The driver sets aside shared memory for as many such blocks as a multiprocessor could hold.
    pub fn carve_out(&self, threads: u32) -> Bytes {
        let blocks = u64::from(self.threads_per_multiprocessor / self.slots_of_block(threads));
        Bytes(self.reserved_shared.0.saturating_mul(blocks.next_power_of_two())).max(self.smallest_carve_out)
    }

    pub fn blocks_at_once(&self, threads: u32) -> u64 {
        u64::from(self.multiprocessors * (self.threads_per_multiprocessor / self.slots_of_block(threads)))
    }

    /// On an idle device.
    pub fn waves(&self, blocks: u64, threads: u32) -> u64 {
        blocks.div_ceil(self.blocks_at_once(threads)).max(1)
    }

    /// Prices a copy. `pageable_in_use` is how much pageable memory the program goes through, in all.
    pub fn copy(&self, from: Memory, to: Memory, peer: Option<DeviceId>, bytes: Bytes, pageable_in_use: Bytes) -> Copy {
        let mut copy = Copy { from, to, peer, bytes, transfer: Nanos::ZERO, staging: Nanos::ZERO };
        let rates = &self.rates;
        let (staging_in, staging_out) = if pageable_in_use > rates.host_cache {
            (rates.uncached_staging_in, rates.uncached_staging_out)
        } else {
            (rates.staging_in, rates.staging_out)
        };
        let (rate, staging_rate) = match copy.direction() {
            Direction::HostToDevice => (rates.upload, (from == Memory::Pageable).then_some(staging_in)),
            Direction::DeviceToHost => (rates.download, (to == Memory::Pageable).then_some(staging_out)),
            Direction::HostToHost => (staging_in, None),
            Direction::PeerToPeer => (rates.peer, None),
            Direction::DeviceToDevice | Direction::Unknown => (rates.on_device, None),
        };
        copy.transfer = self.time_to_move(bytes, rate);
        copy.staging = staging_rate.map_or(Nanos::ZERO, |rate| Nanos::rounded(bytes.0 as f64 / rate));
        copy
    }

    pub fn memset(&self, memory: Memory, bytes: Bytes) -> Work {
        let rate = if memory == Memory::Pinned { self.rates.download } else { self.rates.memset };
        Work::Memset { memory, bytes, time: self.time_to_move(bytes, rate) }
    }

    pub fn time_to_move(&self, bytes: Bytes, rate: f64) -> Nanos {
        self.latencies.smallest_copy + Nanos::rounded(bytes.0 as f64 / rate)
    }
}
