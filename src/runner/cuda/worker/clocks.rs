//! The hardware's clocks, for the collector.
//!
//! Events are read against the latest anchor, which keeps their `f32` differences exact to well under a microsecond.
//! An anchor ties the events' clock to the host's by round trips. Kernels read `%globaltimer`, which is tied to the
//! events' clock by running kernels between events.

use std::ops::Range;

use crossbeam_channel::{Receiver, Sender};

use super::driver::{Context, Cuda, CudaError, Event, Stream, host_now};
use super::kernels::{self, Function};
use super::stamps::{DeviceStamps, Stamp};
use crate::collector::{Anchor, Clocks, DeviceTime, Slot};
use crate::trace::{Bytes, DeviceId, Interval, Nanos, StreamKind};

const ROUND_TRIPS: usize = 48;
/// During a pass, a round trip that takes this long is stuck behind the scenario's work.
const LONGEST_ROUND_TRIP: Nanos = Nanos::micros(200);
/// An anchor made during a pass is kept if it is within this of the idle device's uncertainty.
const LOOSENESS: Nanos = Nanos(150);
const TIE_KERNELS: u32 = 24;

/// The runner's side: where work writes its times, and the events to put around work that can't.
pub struct Instruments {
    pub host_stamps: &'static [Stamp],
    /// These two are by device.
    pub device_stamps: Vec<DeviceStamps>,
    spare_events: Vec<Receiver<Event>>,
}

impl Instruments {
    /// Call it after the scenario's streams exist, so that they get the hardware queues they would get without us.
    pub fn new(devices: &[(Context, Function)], slots: usize) -> Cuda<(Self, CudaClocks)> {
        let host_stamps = Stamp::pinned(slots)?;
        let mut instruments = Self { host_stamps, device_stamps: Vec::new(), spare_events: Vec::new() };
        let mut clocks = CudaClocks { host_stamps, devices: Vec::new() };
        for &(context, spin) in devices {
            context.make_current()?;
            let (recycled, spare) = crossbeam_channel::unbounded();
            let clock = DeviceClock::new(context, spin, recycled, slots)?;
            instruments.spare_events.push(spare);
            instruments.device_stamps.push(clock.stamps);
            clocks.devices.push(clock);
        }
        Ok((instruments, clocks))
    }

    pub fn clear(&self) -> Cuda<()> {
        self.host_stamps.iter().for_each(Stamp::clear);
        self.device_stamps.iter().try_for_each(DeviceStamps::clear)
    }

    /// Records a spare event. The device must be current.
    pub fn mark(&self, device: DeviceId, stream: Stream) -> Cuda<Event> {
        let event = self.spare_events[device.0 as usize].try_recv().or_else(|_| Event::new(true))?;
        event.record(stream).map(|()| event)
    }
}

struct DeviceClock {
    context: Context,
    stream: Stream,
    spin: Function,
    recycled: Sender<Event>,
    /// The latest anchor's event, and its time.
    base: (Event, DeviceTime),
    probes: Vec<Event>,
    stamps: DeviceStamps,
    tie_stamps: DeviceStamps,
    /// `%globaltimer` less the events' clock, and how far off that may be.
    tie: (i64, Nanos),
    /// A reading of the device's clock is behind by up to this.
    timer_step: Nanos,
    idle_uncertainty: Nanos,
    /// A probe that was left in a busy queue.
    stuck: Option<Event>,
}

/// The middle and half the width of what all these ranges allow.
fn agreed(ranges: impl Iterator<Item = (i64, i64)>) -> Option<(i64, Nanos)> {
    let (low, high) = ranges.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)))?;
    Some((low.midpoint(high), Nanos((high - low).abs() / 2)))
}

impl DeviceClock {
    fn new(context: Context, spin: Function, recycled: Sender<Event>, slots: usize) -> Cuda<Self> {
        let (stream, base) = (Stream::new(StreamKind::NonBlocking, 0)?, Event::new(true)?);
        let for_copies = Stream::new(StreamKind::NonBlocking, 0)?;
        base.record(stream).and_then(|()| base.synchronize())?;
        let clock = Self {
            context,
            stream,
            spin,
            recycled,
            base: (base, DeviceTime(0)),
            probes: (0..ROUND_TRIPS).map(|_| Event::new(true)).collect::<Cuda<_>>()?,
            stamps: DeviceStamps::new(context, for_copies, slots)?,
            tie_stamps: DeviceStamps::new(context, for_copies, TIE_KERNELS as usize)?,
            tie: (0, Nanos::ZERO),
            timer_step: Nanos::ZERO,
            idle_uncertainty: Nanos::ZERO,
            stuck: None,
        };
        Ok(Self { timer_step: clock.measure_timer_step()?, ..clock })
    }

    fn time_of(&self, event: Event) -> Option<DeviceTime> {
        Some(DeviceTime(self.base.1.0 + event.since(self.base.0)?))
    }

    /// Each event happens between the start of the call that records it and the query that finds it done.
    fn round_trips(&mut self, is_idle: bool) -> Cuda<Vec<Interval>> {
        let mut trips = Vec::with_capacity(ROUND_TRIPS);
        for &probe in &self.probes {
            let start = host_now();
            probe.record(self.stream)?;
            while !probe.has_happened()? {
                if !is_idle && host_now() - start > LONGEST_ROUND_TRIP {
                    self.stuck = Some(probe);
                    return Ok(trips);
                }
            }
            trips.push(Interval::new(start, host_now()));
        }
        Ok(trips)
    }

    fn anchor(&mut self, is_idle: bool) -> Cuda<Option<Anchor>> {
        self.context.make_current()?;
        if !is_idle && !self.stuck.map_or(Ok(true), Event::has_happened)? {
            return Ok(None);
        }
        self.stuck = None;
        let trips = self.round_trips(is_idle)?;
        let Some(last) = trips.len().checked_sub(1) else { return Ok(None) };
        let event = self.probes[last];
        let at_last = trips.iter().zip(&self.probes).filter_map(|(trip, &probe)| {
            let later = event.since(probe)?;
            Some((trip.start.0 + later, trip.end.0 + later))
        });
        let Some(((host, uncertainty), device)) = agreed(at_last).zip(self.time_of(event)) else { return Ok(None) };
        self.probes[last] = std::mem::replace(&mut self.base, (event, device)).0;
        if is_idle {
            self.idle_uncertainty = uncertainty;
            self.tie = self.measure_tie()?;
        }
        let anchor = Anchor { device, host: Nanos(host), uncertainty: uncertainty + self.tie.1 + self.timer_step };
        Ok((uncertainty <= self.idle_uncertainty + LOOSENESS).then_some(anchor))
    }

    /// Runs kernels that spin for `time`, each between two probes. Gives what each read at its start and its end.
    fn spin_between_probes(&self, time: Nanos) -> Cuda<Vec<(i64, i64)>> {
        self.probes[0].record(self.stream)?;
        let slots = (0..TIE_KERNELS).map(Slot);
        for (slot, after) in slots.clone().zip(&self.probes[1..]) {
            let mut arguments = [time.0 as u64, self.tie_stamps.address(slot), 0];
            kernels::launch(self.spin, ([1; 3], [32, 1, 1], Bytes(0)), self.stream, &mut arguments)?;
            after.record(self.stream)?;
        }
        self.stream.synchronize()?;
        self.tie_stamps.fetch(0..TIE_KERNELS, true)?;
        slots.map(|slot| self.tie_stamps.read(slot).ok_or_else(unreadable_clock)).collect()
    }

    /// A kernel that spins for a nanosecond ends once the clock has moved, so it reads a whole step at least. That is
    /// about a microsecond on older GPUs.
    fn measure_timer_step(&self) -> Cuda<Nanos> {
        let lengths = self.spin_between_probes(Nanos(1))?.into_iter().map(|(start, end)| Nanos(end - start));
        lengths.min().ok_or_else(unreadable_clock)
    }

    /// A kernel's readings lie between the events on either side of it. Each spins long enough for the next to be
    /// queued behind it, so that no launch delay widens the gaps.
    fn measure_tie(&self) -> Cuda<(i64, Nanos)> {
        let readings = self.spin_between_probes(Nanos::micros(8))?;
        let offsets = readings.into_iter().zip(self.probes.windows(2)).filter_map(|((start, end), around)| {
            Some((end - self.time_of(around[1])?.0, start - self.time_of(around[0])?.0))
        });
        agreed(offsets).ok_or_else(unreadable_clock)
    }
}

fn unreadable_clock() -> CudaError {
    CudaError::other("the device's clock can't be read")
}

pub struct CudaClocks {
    host_stamps: &'static [Stamp],
    devices: Vec<DeviceClock>,
}

impl Clocks for CudaClocks {
    type Event = Event;

    fn host_now(&self) -> Nanos {
        host_now()
    }

    fn event_time(&mut self, device: DeviceId, event: &Event) -> Option<DeviceTime> {
        let clock = &self.devices[device.0 as usize];
        clock.context.make_current().ok()?;
        clock.time_of(*event)
    }

    /// An error here is one that the scenario's own calls meet too, and they report it.
    fn fetch_kernel_times(&mut self, device: DeviceId, slots: Range<u32>, is_idle: bool) {
        let _ = self.devices[device.0 as usize].stamps.fetch(slots, is_idle);
    }

    fn kernel_time(&mut self, device: DeviceId, slot: Slot) -> Option<(DeviceTime, DeviceTime)> {
        let DeviceClock { stamps, tie: (offset, _), .. } = self.devices[device.0 as usize];
        let (start, end) = stamps.read(slot).or_else(|| self.host_stamps[slot.0 as usize].read())?;
        Some((DeviceTime(start - offset), DeviceTime(end - offset)))
    }

    fn kernel_clock_lead(&self, device: DeviceId) -> Nanos {
        Nanos(self.devices[device.0 as usize].tie.0)
    }

    fn host_function_time(&mut self, slot: Slot) -> Option<Interval> {
        self.host_stamps[slot.0 as usize].read().map(|(start, end)| Interval::new(Nanos(start), Nanos(end)))
    }

    /// As for `fetch_kernel_times`, the scenario's calls report any error.
    fn anchor(&mut self, device: DeviceId, is_idle: bool) -> Option<Anchor> {
        self.devices[device.0 as usize].anchor(is_idle).ok()?
    }

    fn recycle(&mut self, device: DeviceId, event: Event) {
        let _ = self.devices[device.0 as usize].recycled.send(event);
    }
}
