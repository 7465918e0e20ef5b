//! How far each GPU's clock is from the host's, as that changes through the trace.
//!
//! Two things can't happen: work that starts before its launch, and a sync that returns before its work has ended. The
//! first shows a GPU clock that is behind, the second one that is ahead. This file samples both, and `fit` weighs them.

use foldhash::HashMap;

use super::Faults;
use super::fit::{Clock, Margin, Side};
use crate::execution::meaning::Meanings;
use crate::execution::tolerances::{BACK_TO_BACK, IDLE_SYNC, LONG_CALL, LONGEST_LATENCY, SUSPICIOUS_DELAY};
use crate::trace::{
    CallId, DeviceId, Direction, Effect, Interval, Lane, Mode, Nanos, ProcessId, Relation, SpanId, SpanSet, StreamId,
    Trace,
};

/// Of each kind, from each lane.
const MOST_SAMPLES: usize = 2048;
/// Of work that was queued, which shows a clock only if that is far behind.
const OTHER_SAMPLES: usize = 32;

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
    let mut devices = std::collections::BTreeMap::<DeviceId, (Vec<Margin>, Vec<&Lane>)>::new();
    for &(track, stream) in &streams {
        let (margins, lanes) = devices.entry(stream.device).or_default();
        for (lane, (first, spans)) in (0..).zip(trace.numbered_lanes(track)) {
            lanes.push(spans);
            let (mut due, stride, calls) = (0, spans.len() / MOST_SAMPLES, trace.calls_of_lane(track, lane));
            let mut other_due = 0;
            for (index, call) in calls.iter().enumerate() {
                let Some(call) = *call else { continue };
                // Only a launch's first work, where it found its stream idle, can have started at once.
                let found_it_idle = || {
                    index == 0
                        || (calls[index - 1] != Some(call)
                            && spans.starts()[index] - spans.time(index - 1).end > BACK_TO_BACK)
                };
                let is_prompt = index >= due && found_it_idle();
                if (is_prompt || index >= other_due) && faults.is_sound(first.plus(index)) && faults.is_sound(call) {
                    let (at, launch) = (spans.starts()[index], trace.time_and_label(call).0);
                    let expected = if is_prompt { launch.duration() + LONGEST_LATENCY } else { Nanos::ZERO };
                    margins.push(Margin { side: Side::Launch, at, by: at - launch.start, expected });
                    due = if is_prompt { index + stride } else { due };
                    other_due = index + (spans.len() / OTHER_SAMPLES).max(OTHER_SAMPLES);
                }
                let is_last = || calls.get(index + 1) != Some(&Some(call));
                if awaited.contains(call) && is_last() && faults.is_sound(first.plus(index)) {
                    let (wait, at) = (&waits[&call], spans.time(index).end);
                    let work = &meanings[spans.labels()[index]];
                    if wait.covers(stream, work.way()) {
                        // A download into pageable memory goes on in its thread after the GPU's part has ended.
                        let ends_with_it =
                            wait.time.duration() > IDLE_SYNC * 2 && (work.is_small() || !work.is_pageable());
                        let expected = if ends_with_it { LONG_CALL } else { Nanos::ZERO };
                        margins.push(Margin { side: Side::Sync, at, by: wait.time.end - at, expected });
                    }
                }
            }
        }
    }
    devices.into_iter().filter_map(|(device, (margins, lanes))| Some((device, clock_of(margins, &lanes)?))).collect()
}

/// `lanes` has all the work of the device.
fn clock_of(mut margins: Vec<Margin>, lanes: &[&Lane]) -> Option<Clock> {
    let tight = margins.iter().filter(|margin| margin.is_tight()).count();
    if 4 * tight >= 3 * margins.iter().filter(|margin| margin.expected > Nanos::ZERO).count()
        && !margins.iter().any(Margin::is_broken)
    {
        return None;
    }
    margins.sort_by_key(|margin| margin.at);
    let mut margins: Vec<Margin> = margins.iter().copied().step_by(margins.len().div_ceil(4 * MOST_SAMPLES)).collect();
    // Work that started just as other work ended may have been waiting for that.
    for margin in margins.iter_mut().filter(|margin| margin.side == Side::Launch) {
        let before = Interval::new(margin.at - SUSPICIOUS_DELAY, margin.at);
        let ends_then =
            |lane: &&Lane| lane.touching(before).any(|index| lane.time(index).end < margin.at + BACK_TO_BACK);
        if lanes.iter().any(ends_then) {
            margin.expected = Nanos::ZERO;
        }
    }
    Clock::of(&margins)
}

struct Wait {
    time: Interval,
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
    for (first, calls) in threads.flat_map(|(track, _)| trace.numbered_lanes(track)) {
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
                waits.insert(first.plus(launch), Wait { time: call.time, scope });
                due = index + calls.len() / MOST_SAMPLES;
            }
        }
    }
    waits
}
