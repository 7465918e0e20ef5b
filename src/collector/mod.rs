//! The thread that turns a runner's timings into spans on the host's clock.
//!
//! The runner only ever puts a timing on a channel, which never waits. The collector looks at the GPU rarely,
//! because each look takes the driver's lock: a pass shorter than its period is not looked at until it is over.

mod clock;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde::{Deserialize, Serialize};

pub use self::clock::{Anchor, ClockMap, DeviceTime, Slip};
use crate::trace::{DeviceId, Interval, Nanos, ReadResult, ThreadId};

const ANCHOR_PERIOD: Nanos = Nanos::millis(100);
const BATCH: usize = 1 << 14;

/// The hardware's side of timing. Everything is read without waiting for the scenario's work.
pub trait Clocks: Send + 'static {
    type Event: Send;

    fn host_now(&self) -> Nanos;
    /// `None` until the event has happened.
    fn event_time(&mut self, device: DeviceId, event: &Self::Event) -> Option<DeviceTime>;
    /// Asks for what these slots hold by now. It has come when this returns only if the device is idle.
    fn fetch_kernel_times(&mut self, device: DeviceId, slots: Range<u32>, is_idle: bool);
    /// What a kernel read from the device's clock, on the events' clock. `None` until it has ended and been fetched.
    fn kernel_time(&mut self, device: DeviceId, slot: Slot) -> Option<(DeviceTime, DeviceTime)>;
    /// How far the kernels' clock is ahead of the events', as of the last anchor on an idle device.
    fn kernel_clock_lead(&self, device: DeviceId) -> Nanos;
    fn host_function_time(&mut self, slot: Slot) -> Option<Interval>;
    /// Reads both clocks at once. `None` if the device is too busy to do so closely; an idle one always can.
    fn anchor(&mut self, device: DeviceId, is_idle: bool) -> Option<Anchor>;
    fn recycle(&mut self, device: DeviceId, event: Self::Event);
}

/// A place where work writes its own start and end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot(pub u32);

/// One piece of GPU work: a step's own as node 0, or a node of the graph that it launches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkId {
    pub step: u32,
    pub node: u32,
}

/// What the runner knows as it goes.
pub enum Timing<Event> {
    Known(Record),
    Kernel { work: WorkId, device: DeviceId, slot: Slot, needs_fetch: bool },
    HostFunction { work: WorkId, slot: Slot },
    Between { work: WorkId, device: DeviceId, before: Moment<Event>, after: Moment<Event>, basis: Basis },
}

/// A time on either side of some work.
#[derive(Clone, Copy)]
pub enum Moment<Event> {
    Event(Event),
    /// The start of its call, or a return at which its stream was seen to be idle.
    Host(Nanos),
}

/// How a span's ends are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// From the work itself, or from a simulation.
    Exact,
    /// From events on either side of it.
    Events,
    /// A copy or memset that ends at an event. Its start is only a time before which it can't have begun.
    EndEvent,
    /// The same, ending with the return of its call.
    Return,
    /// From events on either side of its graph's launch. It stands for each node that doesn't time itself.
    WholeGraph,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkSpan {
    pub work: WorkId,
    pub time: Interval,
    pub basis: Basis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// What the system calls one of the plan's threads in this pass.
    Thread {
        thread: u32,
        system_id: ThreadId,
    },
    Step {
        step: u32,
        time: Interval,
    },
    Work(WorkSpan),
    Read {
        step: u32,
        result: ReadResult,
    },
}

/// What is known of a pass once it is over.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closing {
    pub clock_uncertainty: Nanos,
    /// By device. Kernels' spans were handed on before this was known, so their receiver corrects them.
    pub slips: Vec<Slip>,
    /// Timings that could not be read, as after a fault.
    pub lost: u64,
}

/// Work that has ended, waiting for an anchor after it so that its times are interpolated.
struct Ended {
    work: WorkId,
    device: DeviceId,
    start: Moment<DeviceTime>,
    end: Moment<DeviceTime>,
    basis: Basis,
}

struct State<C: Clocks> {
    clocks: C,
    timings: Receiver<Timing<C::Event>>,
    batches: Box<dyn FnMut(Vec<Record>) + Send>,
    maps: Vec<ClockMap>,
    anchored_at: Nanos,
    pending: Vec<Timing<C::Event>>,
    ended: Vec<Ended>,
    batch: Vec<Record>,
    in_pass: bool,
}

pub struct Collector<C: Clocks> {
    state: Arc<Mutex<State<C>>>,
    timings: Sender<Timing<C::Event>>,
    /// How often to look, or `None` between passes. Dropping it ends the thread.
    periods: Sender<Option<Duration>>,
}

impl<C: Clocks> Collector<C> {
    /// `batches` is called on the collector's thread during a pass, and on the caller's at its end.
    pub fn spawn(clocks: C, devices: usize, batches: impl FnMut(Vec<Record>) + Send + 'static) -> Self {
        let (timings, received) = crossbeam_channel::unbounded();
        let (periods, orders) = crossbeam_channel::bounded(2);
        let state = Arc::new(Mutex::new(State {
            clocks,
            timings: received,
            batches: Box::new(batches),
            maps: vec![ClockMap::default(); devices],
            anchored_at: Nanos::ZERO,
            pending: Vec::new(),
            ended: Vec::new(),
            batch: Vec::new(),
            in_pass: false,
        }));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            let mut period = None;
            loop {
                match orders.recv_timeout(period.unwrap_or(Duration::MAX)) {
                    Ok(next) => period = next,
                    Err(RecvTimeoutError::Timeout) => lock(&shared).look(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self { state, timings, periods }
    }

    pub fn timings(&self) -> &Sender<Timing<C::Event>> {
        &self.timings
    }

    /// Call it with the devices idle. With no `period`, nothing is looked at until the pass ends.
    pub fn begin_pass(&self, period: Option<Duration>) {
        let _ = self.periods.send(period);
        let mut state = lock(&self.state);
        state.maps.fill(ClockMap::default());
        state.anchor(true);
        state.in_pass = true;
    }

    /// Call it with the devices idle, or dead. Every record has been handed on when it returns.
    pub fn end_pass(&self) -> Closing {
        let _ = self.periods.send(None);
        let mut state = lock(&self.state);
        state.in_pass = false;
        state.read_timings(true);
        let leads = |state: &State<C>| -> Vec<Nanos> {
            (0..state.maps.len() as u32).map(|device| state.clocks.kernel_clock_lead(DeviceId(device))).collect()
        };
        let before = leads(&state);
        state.anchor(true);
        state.map_ended(true);
        let gains = leads(&state).into_iter().zip(before).map(|(after, before)| after - before);
        let slips = state.maps.iter().zip(gains).map(|(map, gain)| Slip { over: map.extent(), gain }).collect();
        let clock_uncertainty = state.maps.iter().map(ClockMap::uncertainty).max().unwrap_or_default();
        Closing { clock_uncertainty, slips, lost: std::mem::take(&mut state.pending).len() as u64 }
    }
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().expect("the collector did not panic")
}

impl<C: Clocks> State<C> {
    fn look(&mut self) {
        if self.in_pass {
            self.read_timings(false);
            if self.clocks.host_now() - self.anchored_at >= ANCHOR_PERIOD {
                self.anchor(false);
            }
            self.map_ended(false);
        }
    }

    fn anchor(&mut self, is_idle: bool) {
        for (device, map) in (0..).zip(&mut self.maps) {
            map.extend(self.clocks.anchor(DeviceId(device), is_idle));
        }
        self.anchored_at = self.clocks.host_now();
    }

    fn read_timings(&mut self, is_idle: bool) {
        let mut timings = std::mem::take(&mut self.pending);
        timings.extend(self.timings.try_iter().take(self.timings.len()));
        for device in (0..self.maps.len() as u32).map(DeviceId) {
            let slots = timings.iter().filter_map(|timing| match *timing {
                Timing::Kernel { device: ran_on, slot: Slot(slot), needs_fetch: true, .. } if ran_on == device => {
                    Some(slot..slot + 1)
                }
                _ => None,
            });
            if let Some(slots) = slots.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) {
                self.clocks.fetch_kernel_times(device, slots, is_idle);
            }
        }
        for timing in timings {
            let unfinished = self.read(timing);
            self.pending.extend(unfinished);
        }
    }

    /// Gives the timing back if its work hasn't ended.
    fn read(&mut self, timing: Timing<C::Event>) -> Option<Timing<C::Event>> {
        match timing {
            Timing::Known(record) => self.emit(record),
            Timing::HostFunction { work, slot } => {
                let Some(time) = self.clocks.host_function_time(slot) else { return Some(timing) };
                self.emit(Record::Work(WorkSpan { work, time, basis: Basis::Exact }));
            }
            Timing::Kernel { work, device, slot, .. } => {
                let Some((start, end)) = self.clocks.kernel_time(device, slot) else { return Some(timing) };
                let (start, end) = (Moment::Event(start), Moment::Event(end));
                self.ended.push(Ended { work, device, start, end, basis: Basis::Exact });
            }
            Timing::Between { work, device, before, after, basis } => {
                let mut read = |moment: &Moment<C::Event>| match moment {
                    Moment::Event(event) => self.clocks.event_time(device, event).map(Moment::Event),
                    Moment::Host(time) => Some(Moment::Host(*time)),
                };
                let Some((end, start)) = read(&after).and_then(|end| Some((end, read(&before)?))) else {
                    return Some(Timing::Between { work, device, before, after, basis });
                };
                self.ended.push(Ended { work, device, start, end, basis });
                for moment in [before, after] {
                    if let Moment::Event(event) = moment {
                        self.clocks.recycle(device, event);
                    }
                }
            }
        }
        None
    }

    fn map_ended(&mut self, is_last_chance: bool) {
        for ended in std::mem::take(&mut self.ended) {
            let map = &self.maps[ended.device.0 as usize];
            let on_host = |moment| match moment {
                Moment::Event(time) => (is_last_chance || map.reaches(time)).then(|| map.to_host(time)),
                Moment::Host(time) => Some(time),
            };
            let Some((start, end)) = on_host(ended.start).zip(on_host(ended.end)) else {
                self.ended.push(ended);
                continue;
            };
            // Work shorter than the clock's uncertainty may seem to end before it starts. The host's time then stands.
            let time = match ended.start {
                Moment::Event(_) => Interval::new(start.min(end), end),
                Moment::Host(_) => Interval::new(start, end.max(start)),
            };
            self.emit(Record::Work(WorkSpan { work: ended.work, time, basis: ended.basis }));
        }
        self.flush();
    }

    fn emit(&mut self, record: Record) {
        self.batch.push(record);
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.batch.is_empty() {
            (self.batches)(std::mem::take(&mut self.batch));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, Ordering};

    use super::*;

    /// A device whose clock starts a second ahead and gains 25 ppm. An event is the host time at which it happens.
    struct Drifting {
        now: Arc<AtomicI64>,
        recycled: Sender<Nanos>,
    }

    fn on_device(Nanos(host): Nanos) -> DeviceTime {
        DeviceTime(1_000_000_000 + host + host / 40_000)
    }

    impl Clocks for Drifting {
        type Event = Nanos;

        fn host_now(&self) -> Nanos {
            Nanos(self.now.load(Ordering::SeqCst))
        }

        fn event_time(&mut self, _: DeviceId, event: &Nanos) -> Option<DeviceTime> {
            (*event <= self.host_now()).then(|| on_device(*event))
        }

        fn fetch_kernel_times(&mut self, _: DeviceId, _: Range<u32>, _: bool) {}

        fn kernel_time(&mut self, _: DeviceId, _: Slot) -> Option<(DeviceTime, DeviceTime)> {
            None
        }

        fn kernel_clock_lead(&self, _: DeviceId) -> Nanos {
            Nanos::ZERO
        }

        fn host_function_time(&mut self, _: Slot) -> Option<Interval> {
            None
        }

        fn anchor(&mut self, _: DeviceId, _: bool) -> Option<Anchor> {
            let host = self.host_now();
            Some(Anchor { device: on_device(host), host, uncertainty: Nanos::micros(3) })
        }

        fn recycle(&mut self, _: DeviceId, event: Nanos) {
            self.recycled.send(event).unwrap();
        }
    }

    #[test]
    fn spans_arrive_during_a_pass_free_of_drift_and_unread_ones_are_counted() {
        let now = Arc::new(AtomicI64::new(0));
        let ((recycled, pool), (batches, records)) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let clocks = Drifting { now: Arc::clone(&now), recycled };
        let collector = Collector::spawn(clocks, 1, move |batch| batches.send(batch).unwrap());
        collector.begin_pass(Some(Duration::from_millis(1)));
        let (work, device, basis) = (WorkId { step: 0, node: 0 }, DeviceId(0), Basis::Events);
        let time = Interval::new(Nanos::millis(400), Nanos::millis(800));
        let timings = collector.timings();
        let (before, after) = (Moment::Event(time.start), Moment::Event(time.end));
        timings.send(Timing::Between { work, device, before, after, basis }).unwrap();
        timings.send(Timing::Kernel { work, device, slot: Slot(0), needs_fetch: false }).unwrap();
        now.store(Nanos::seconds(1).0, Ordering::SeqCst);

        assert_eq!(records.recv().unwrap(), [Record::Work(WorkSpan { work, time, basis })]);
        assert_eq!(pool.try_iter().collect::<Vec<_>>(), [time.start, time.end]);
        let Closing { clock_uncertainty, lost, .. } = collector.end_pass();
        assert_eq!((clock_uncertainty, lost), (Nanos(3_100), 1));
    }
}
