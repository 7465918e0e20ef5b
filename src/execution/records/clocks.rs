//! How far each GPU's clock is from the host's, as that changes through the trace.
//!
//! Two things can't happen: work that starts before its launch, and a sync that returns before its work has ended. The
//! first shows a GPU clock that is behind, the second one that is ahead. Shifting by the worst case would let one bad
//! record move the whole trace, so a shift needs several records that agree on it, and few that it would contradict.

use foldhash::HashMap;

use super::Faults;
use crate::execution::meaning::Meanings;
use crate::execution::tolerances::{BACK_TO_BACK, CLOCK_SLACK, LONG_CALL, LONGEST_LATENCY};
use crate::trace::{
    CallId, DeviceId, Direction, Effect, Mode, Nanos, ProcessId, Relation, SpanId, SpanSet, StreamId, Trace,
};

/// Of each kind, from each lane.
const MOST_SAMPLES: usize = 2048;
/// The shift is judged anew for each stretch with this many launches, so that it follows a drift.
const LAUNCHES_A_STRETCH: usize = 32;
/// This many records that agree are believed even where nothing on the other side confirms them.
const ENOUGH_ALONE: usize = 3;

/// What to add to a GPU's times. It is linear between its points, and level beyond them.
#[derive(Debug)]
pub(super) struct Clock(Vec<(Nanos, Nanos)>);

impl Clock {
    pub fn shift_at(&self, time: Nanos) -> Nanos {
        let next = self.0.partition_point(|&(at, _)| at <= time);
        match (next.checked_sub(1).map(|last| self.0[last]), self.0.get(next)) {
            (Some((from, early)), Some(&(to, late))) => {
                early + Nanos::rounded((late - early).as_f64() * (time - from).share_of(to - from))
            }
            (Some((_, shift)), None) | (None, Some(&(_, shift))) => shift,
            (None, None) => Nanos::ZERO,
        }
    }

    pub fn furthest(&self) -> Nanos {
        self.0.iter().map(|&(_, shift)| shift).max_by_key(|shift| shift.0.abs()).unwrap_or_default()
    }
}

/// A time on the GPU's clock, and by how much one of the two rules holds there. It is negative where it is broken.
#[derive(Debug, Clone, Copy)]
struct Margin {
    at: Nanos,
    by: Nanos,
}

#[derive(Default)]
struct Samples {
    launches: Vec<Margin>,
    syncs: Vec<Margin>,
}

/// Only for the GPUs whose clocks are off.
pub(super) fn estimate(
    trace: &Trace,
    meanings: &Meanings,
    process: ProcessId,
    faults: &Faults,
) -> Vec<(DeviceId, Clock)> {
    let streams = trace.tracks_of(process).filter_map(|(id, track)| Some((id, track.key.operations_of()?)));
    let streams: Vec<_> = streams.collect();
    let has_one_device = streams.iter().all(|(_, stream)| stream.device == streams[0].1.device);
    let waits = waits(trace, meanings, process, faults, (streams.len() == 1, has_one_device));
    let awaited: SpanSet = waits.keys().copied().collect();
    let mut samples = std::collections::BTreeMap::<DeviceId, Samples>::new();
    for &(track, stream) in &streams {
        let samples = samples.entry(stream.device).or_default();
        for (lane, (first, spans)) in (0..).zip(trace.numbered_lanes(track)) {
            let (mut due, stride) = (0, spans.len() / MOST_SAMPLES);
            for (index, call) in trace.calls_of_lane(track, lane).iter().enumerate() {
                let Some(call) = *call else { continue };
                // Only work that found its stream idle can have started as soon as it was launched.
                let found_it_idle = || index == 0 || spans.starts()[index] - spans.time(index - 1).end > BACK_TO_BACK;
                if index >= due && found_it_idle() && faults.is_sound(first.plus(index)) {
                    let at = spans.starts()[index];
                    samples.launches.push(Margin { at, by: at - trace.time_and_label(call).0.start });
                    due = index + stride;
                }
                if awaited.contains(call) && faults.is_sound(first.plus(index)) {
                    let (wait, work) = (&waits[&call], spans.span(index));
                    if wait.covers(stream, meanings[work.label].way()) {
                        samples.syncs.push(Margin { at: work.time.end, by: wait.end - work.time.end });
                    }
                }
            }
        }
    }
    let clocks = samples.into_iter().map(|(device, samples)| (device, clock_of(samples)));
    clocks.filter(|(_, clock)| clock.furthest() != Nanos::ZERO).collect()
}

struct Wait {
    end: Nanos,
    scope: Scope,
}

enum Scope {
    Anything,
    Device(DeviceId),
    Stream(StreamId),
    /// A plain copy, which surely outlasts its own work only if that is a download.
    Download,
}

impl Wait {
    fn covers(&self, stream: StreamId, way: Option<Direction>) -> bool {
        match self.scope {
            Scope::Anything => true,
            Scope::Device(device) => stream.device == device,
            Scope::Stream(synced) => stream == synced,
            Scope::Download => way == Some(Direction::DeviceToHost),
        }
    }
}

/// Calls that surely waited for the last work that their own thread launched, by that launch.
fn waits(
    trace: &Trace,
    meanings: &Meanings,
    process: ProcessId,
    faults: &Faults,
    (has_one_stream, has_one_device): (bool, bool),
) -> HashMap<SpanId, Wait> {
    let mut waits = HashMap::default();
    let threads = trace.tracks_of(process).filter(|(_, track)| track.key.calls_of().is_some());
    for (first, calls) in threads.filter_map(|(track, _)| trace.numbered_lanes(track).next()) {
        let (mut launch, mut due) = (None, 0);
        for (index, label) in calls.labels().iter().enumerate() {
            let effect = meanings[*label].effect;
            if effect.submits_work() {
                launch = Some(index);
            }
            let waits_for_launch =
                matches!(effect, Effect::DeviceSync | Effect::StreamSync | Effect::Copy(Mode::Plain));
            let Some(launch) = launch.take_if(|_| waits_for_launch).filter(|_| index >= due) else { continue };
            let call = calls.span(index);
            let follows_a_copy = matches!(meanings[calls.labels()[launch]].effect, Effect::Copy(_))
                && call.time.start - calls.time(launch).end < LONGEST_LATENCY;
            let scope = match (
                effect,
                call.correlation.and_then(|correlation| trace.relation(CallId { process, correlation })),
            ) {
                (Effect::Copy(_), _) => Scope::Download,
                (_, Some(&Relation::SyncsDevice { device })) => Scope::Device(device),
                (_, Some(&Relation::SyncsStream { stream })) => Scope::Stream(stream),
                (Effect::DeviceSync, _) if has_one_device => Scope::Anything,
                (Effect::StreamSync, _) if has_one_stream || follows_a_copy => Scope::Anything,
                _ => continue,
            };
            if faults.is_sound(first.plus(index)) {
                waits.insert(first.plus(launch), Wait { end: call.time.end, scope });
                due = index + calls.len() / MOST_SAMPLES;
            }
        }
    }
    waits
}

fn clock_of(Samples { mut launches, mut syncs }: Samples) -> Clock {
    launches.sort_by_key(|margin| margin.at);
    syncs.sort_by_key(|margin| margin.at);
    let count = (launches.len() / LAUNCHES_A_STRETCH).max(1);
    let mut later_syncs = &syncs[..];
    let points = (0..count).filter_map(|stretch| {
        let (from, to) = (launches.len() * stretch / count, launches.len() * (stretch + 1) / count);
        let until = launches.get(to).map_or(Nanos::MAX, |next| next.at);
        let own_syncs = later_syncs.split_off(..later_syncs.partition_point(|sync| sync.at < until))?;
        let [own_launches, own_syncs] = [&launches[from..to], own_syncs].map(|margins| {
            let mut by: Vec<Nanos> = margins.iter().map(|margin| margin.by).collect();
            by.sort();
            by
        });
        Some((launches.get((from + to) / 2)?.at, shift_of(&own_launches, &own_syncs)?))
    });
    Clock(points.collect())
}

/// From sorted margins. `None` where they don't tell.
fn shift_of(launches: &[Nanos], syncs: &[Nanos]) -> Option<Nanos> {
    let count = |margins: &[Nanos], from: Nanos, to: Nanos| {
        margins.partition_point(|&by| by < to) - margins.partition_point(|&by| by < from)
    };
    let tight = |margins: &[Nanos], from: Nanos| count(margins, from, from + LONG_CALL);
    let tight_as_it_is = tight(launches, Nanos::ZERO) + tight(syncs, Nanos::ZERO);
    // How far the records on one side agree that the clock is off, if the other side allows it.
    let mend = |broken: &[Nanos], other: &[Nanos], slack: Nanos, may_stand_alone: bool| {
        let edges = broken.iter().take_while(|&&by| by + slack < Nanos::ZERO);
        let (agreeing, by) = edges.map(|&by| (tight(broken, by), Nanos::ZERO - by)).max()?;
        let (confirming, contradicting) = (tight(other, by - CLOCK_SLACK), count(other, Nanos::ZERO, by - CLOCK_SLACK));
        let is_backed = confirming > 0 || (may_stand_alone && agreeing >= ENOUGH_ALONE);
        let beats_no_shift = by <= LONG_CALL || agreeing + confirming > tight_as_it_is;
        (is_backed && beats_no_shift && contradicting * 8 < agreeing + confirming).then_some(by)
    };
    // Work that starts late proves nothing, so a clock that seems ahead must be confirmed by the launches.
    let ahead = || mend(syncs, launches, CLOCK_SLACK, false).map(|by| Nanos::ZERO - by);
    mend(launches, syncs, Nanos::ZERO, true).or_else(ahead).or((tight_as_it_is > 0).then_some(Nanos::ZERO))
}
