//! What operations on different streams compete for: multiprocessors, copy engines and hardware queues.
//!
//! A trace gives durations, not demands. So an operation occupies something in a replay only where that agrees with
//! what it was seen to run beside, and a late start is put down to whatever let go of the device just before it.

mod holders;
mod limits;
mod occupancy;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use self::holders::Finder;
pub use self::limits::UnknownLimits;
use self::limits::{Fills, Limits};
use self::occupancy::Occupancies;
use super::Wait;
use super::joined::Joined;
use super::ordering::Ordering;
use super::sparse::Sparse;
use super::waits::Waits;
use crate::model::{Occupancy, Profile, Settings, WorkIndex};
use crate::trace::{DeviceId, Nanos, Trace};

/// CUDA's default for `CUDA_DEVICE_MAX_CONNECTIONS`, on every GPU.
const USUAL_HARDWARE_QUEUES: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shared {
    Multiprocessors,
    CopyEngine,
    HardwareQueue,
    /// Loading a kernel's code needs the whole GPU to itself.
    Loading,
}

/// An operation that started later than the rules account for.
#[derive(Debug, Clone, Copy)]
pub struct Held {
    pub wait: Wait,
    pub in_replays: InReplays,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InReplays {
    /// It follows the other operation, as it was seen to.
    Follows,
    /// The two occupy the same thing, so the engine will keep it waiting.
    Competes,
    /// Nothing in the program would hold it, so it keeps its delay.
    KeepsDelay,
}

#[derive(Debug, Clone)]
pub struct Contention {
    /// By part.
    parts: Vec<Occupancies>,
    held: Sparse<WorkIndex, Held>,
    /// The work that held work follows.
    followed: FixedBitSet,
    /// For a copy, how long another ran the other way.
    duplex_times: Sparse<WorkIndex, Nanos>,
    pub unknown_limits: UnknownLimits,
}

impl Contention {
    pub fn of(trace: &Trace, profile: Option<&Profile>, joined: &Joined, ordering: &Ordering, waits: &Waits) -> Self {
        let queues = Settings::of(&trace.meta.settings).hardware_queues.unwrap_or(USUAL_HARDWARE_QUEUES);
        let parts = joined.parts.par_iter().map(|part| {
            let (mut occupancies, mut held) = (Occupancies::default(), Vec::new());
            let mut unknown = UnknownLimits::default();
            for device in part.devices.clone().map(DeviceId) {
                let streams = part.streams().filter(|&stream| joined.used_stream(stream).device == device).count();
                if streams <= 1 {
                    continue;
                }
                let info = trace.meta.process(part.process).devices.get(&joined.devices[device.0 as usize].id);
                let fills = || Fills::new(trace, Limits::of(info, profile));
                let finder =
                    Finder { joined, ordering, waits, loads: &part.loads, shares_queues: streams > queues as usize };
                let (mut own, mut others) = (fills(), fills());
                let (_, found) = rayon::join(
                    || occupancies.add_device(joined, part, device, &mut own),
                    || finder.on_device(device, &mut others),
                );
                held.extend(found);
                unknown = unknown.or(own.unknown);
            }
            if part.devices.len() > 1 {
                let finder = Finder { joined, ordering, waits, loads: &[], shares_queues: false };
                held.sort_by_key(|&(work, _)| work);
                held.extend(finder.across_devices(part, &held));
            }
            let duplex_times = occupancies.finish(joined, part, profile);
            let held: Vec<_> = (held.into_iter())
                .map(|(work, wait)| {
                    (work, Held { wait, in_replays: holders::in_replays(joined, waits, &occupancies, work, wait) })
                })
                .collect();
            (occupancies, held, duplex_times, unknown)
        });
        let (mut all, mut held, mut duplex_times) = (Vec::new(), Vec::new(), Vec::new());
        let mut unknown_limits = UnknownLimits::default();
        for (occupancies, mut own_held, mut own_times, unknown) in parts.collect::<Vec<_>>() {
            all.push(occupancies);
            if held.is_empty() {
                held = own_held
            } else {
                held.append(&mut own_held)
            }
            duplex_times.append(&mut own_times);
            unknown_limits = unknown_limits.or(unknown);
        }
        let followed =
            held.iter().filter(|(_, held)| held.in_replays == InReplays::Follows).map(|(_, held)| held.wait.on.index());
        Self {
            followed: followed.collect(),
            parts: all,
            held: Sparse::new(held),
            duplex_times: Sparse::new(duplex_times),
            unknown_limits,
        }
    }

    #[inline]
    pub fn held(&self, work: WorkIndex) -> Option<&Held> {
        self.held.get(work)
    }

    pub fn all_held(&self) -> impl Iterator<Item = WorkIndex> {
        self.held.rows().iter().map(|&(work, _)| work)
    }

    #[inline]
    pub fn is_followed(&self, work: WorkIndex) -> bool {
        self.followed.contains(work.index())
    }

    #[inline]
    pub fn occupancy(&self, part: usize, work: WorkIndex) -> Occupancy {
        self.parts[part].get(work)
    }

    /// The share of its rate that a copy keeps while another runs the other way.
    pub fn duplex(&self, part: usize) -> f64 {
        self.parts[part].duplex
    }

    /// How much sooner a copy would have ended with none going the other way.
    #[inline]
    pub fn lost_to_duplex(&self, part: usize, work: WorkIndex) -> Nanos {
        self.duplex_times
            .get(work)
            .map_or(Nanos::ZERO, |time| Nanos::rounded(time.as_f64() * (1.0 - self.duplex(part))))
    }
}
