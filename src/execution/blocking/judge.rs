//! Decides, for each suspect among one process's calls, whether it blocked and why.

use foldhash::HashMap;

use super::suspects::{Suspect, meet};
use super::{Waits, Why};
use crate::execution::Evidence;
use crate::execution::meaning::{Meaning, Meanings};
use crate::execution::records::{LaneView, Records};
use crate::execution::tolerances::{CLOCK_SLACK, FEWEST_POLLS, FULL_QUEUE_SIGNS, IDLE_SYNC, LONG_CALL, LONGEST_WAKE};
use crate::model::{Reason, Release, Settings};
use crate::trace::{
    Awaits, CallId, Certainty, Effect, Interval, LabelId, Lane, Layer, Lock, Memory, Mode, Nanos, Place, ProcessId,
    Relation, Span, SpanId, StreamId, StreamKind, TrackId, TrackKey,
};

const BATCH: usize = 1 << 14;

/// When a wait ended, why there was one, and how sure that is.
type Verdict = (Nanos, Why, Evidence);

pub struct Judge<'a> {
    records: &'a Records<'a>,
    meanings: &'a Meanings,
    process: ProcessId,
    streams: Vec<(StreamId, LaneView<'a>)>,
    /// Copies and memsets that can hold their call, by that call.
    transfers: HashMap<SpanId, (Interval, LabelId)>,
    /// The long calls that hold the driver's lock, by start, where there is another thread for them to lock out.
    lock_holders: Vec<Interval>,
    /// Whether launches wait for their kernels, as under `CUDA_LAUNCH_BLOCKING`.
    blocking_launches: Option<Evidence>,
    has_notes_of_full_queues: bool,
}

impl<'a> Judge<'a> {
    pub fn new(records: &'a Records<'a>, process: ProcessId) -> Self {
        let meanings = &records.meanings;
        let (mut streams, mut threads) = (Vec::new(), Vec::new());
        for (id, track) in records.trace.tracks_of(process) {
            threads.extend(track.key.calls_of().and_then(|_| records.lanes(id).next()));
            let (Place::Stream(stream), Layer::Work | Layer::Notes) = (track.key.place, track.key.layer) else {
                continue;
            };
            let is_all_work = |lane: &LaneView| {
                track.key.layer == Layer::Work || lane.spans.labels().iter().all(|&label| meanings[label].is_work())
            };
            streams.extend(records.lanes(id).filter(is_all_work).map(|lane| (stream, lane)));
        }
        let mut judge = Self {
            records,
            meanings,
            process,
            transfers: transfers(meanings, &streams),
            streams,
            lock_holders: if threads.len() > 1 { lock_holders(meanings, &threads) } else { Vec::new() },
            blocking_launches: None,
            has_notes_of_full_queues: records.has_notes_of_full_queues,
        };
        judge.blocking_launches = match records.trace.meta.settings.get(Settings::LAUNCH_BLOCKING) {
            Some(value) => Settings::blocks_launches(value).then_some(Evidence::Stated),
            None => judge.launches_enclose_their_kernels().then_some(Evidence::Inferred),
        };
        judge
    }

    /// Few traces record `CUDA_LAUNCH_BLOCKING`, but under it even the longest kernels lie inside their launches.
    fn launches_enclose_their_kernels(&self) -> bool {
        const SAMPLES: usize = 16;
        let Some((_, lane)) = self.streams.iter().max_by_key(|(_, lane)| lane.spans.len()) else { return false };
        let (count, mut enclosed) = (lane.spans.len(), Vec::new());
        for first in (0..count).step_by(count.div_ceil(SAMPLES)) {
            let Some(longest) = lane.spans.longest(first..count.min(first + count.div_ceil(SAMPLES))) else { continue };
            let launch = lane.calls[longest].map(|call| self.records.trace.time_and_label(call));
            let launch = launch.filter(|&(_, label)| self.meanings[label].effect == Effect::Launch);
            match (launch, lane.spans.time(longest)) {
                (Some((launch, _)), kernel) if launch.end < kernel.end => return false,
                (Some((launch, _)), kernel) if launch.start <= kernel.start => enclosed.push(kernel.duration()),
                _ => {}
            }
        }
        enclosed.len() >= 3 && enclosed.iter().any(|&time| time >= IDLE_SYNC * 2)
    }

    /// How long a call must last to be a suspect.
    fn shortest_wait(&self, effect: Effect) -> Nanos {
        let behaviour = effect.behaviour();
        let is_launch = matches!(effect, Effect::Launch | Effect::GraphLaunch);
        match behaviour.awaits {
            Awaits::Event | Awaits::Stream | Awaits::Device => Nanos(1),
            Awaits::OwnWork if !is_launch || self.blocking_launches.is_some() => Nanos(1),
            _ if behaviour.is_queued && self.has_notes_of_full_queues => Nanos(1),
            _ if behaviour.is_queued => FULL_QUEUE_SIGNS[0].0,
            _ if behaviour.lock == Lock::Needed && !self.lock_holders.is_empty() => LONG_CALL,
            _ => Nanos::MAX,
        }
    }

    pub fn thread(&self, track: TrackId) -> Waits {
        let notes = self.notes_of_full_queues(self.records.trace.track(track).key);
        let mut found = Vec::new();
        let mut judge_all = |suspects: &mut dyn Iterator<Item = Suspect>| {
            let mut batch: Vec<Suspect> = suspects.take(BATCH).collect();
            while !batch.is_empty() {
                self.streams.iter().for_each(|&(stream, operations)| meet(&mut batch, stream, operations));
                found.extend(batch.drain(..).filter_map(|suspect| {
                    let (end, why, evidence) = self.verdict(&suspect, &notes)?;
                    let span = Span::new(Interval::new(suspect.span.time.start, end), suspect.span.label);
                    Some((span, (suspect.id, why, evidence)))
                }));
                batch.extend(suspects.take(BATCH));
            }
        };
        for lane in self.records.lanes(track) {
            // Neighbouring calls mostly do the same, so the last answer is kept.
            let (mut shortest, mut has_queries) = ((Effect::Other, Nanos::MAX), false);
            let may_have_waited = |&index: &usize| {
                let effect = self.meanings[lane.spans.labels()[index]].effect;
                if effect != shortest.0 {
                    shortest = (effect, self.shortest_wait(effect));
                    has_queries |= effect == Effect::Query;
                }
                lane.spans.duration(index) >= shortest.1
            };
            judge_all(&mut (0..lane.spans.len()).filter(may_have_waited).map(|index| self.suspect(lane, index)));
            if has_queries {
                judge_all(&mut self.loops_of_queries(lane).into_iter());
            }
        }
        // A driver call inside a runtime call is the same wait.
        found.sort_by_key(|(span, _)| span.time.start);
        found.dedup_by(|(inner, _), (outer, _)| inner.time.start < outer.time.end);
        let lane = found.iter().map(|(span, _)| *span).collect();
        Waits { track, lane, calls: found.iter().map(|(_, call)| *call).collect() }
    }

    /// Each long run of queries, as one call. A thread that launches nothing, such as a watchdog, has none: its polling
    /// keeps nothing waiting.
    fn loops_of_queries(&self, lane: LaneView) -> Vec<Suspect> {
        let (mut loops, mut run, mut launches) = (Vec::new(), None::<(Suspect, u32)>, false);
        let calls = lane.spans.iter().enumerate().map(|(index, call)| (index, call, self.meanings[call.label].effect));
        for (index, call, effect) in calls.filter(|&(.., effect)| effect != Effect::Other) {
            launches |= effect.submits_work();
            let is_query = effect.behaviour().awaits == Awaits::WhenPolled;
            match &mut run {
                Some((queries, count)) if is_query && call.time.start < queries.span.time.end + LONG_CALL => {
                    (queries.span.time.end, *count) = (call.time.end, *count + 1);
                }
                _ => {
                    let next = is_query.then(|| (Suspect::new(lane.id(index), call, effect), 1));
                    loops.extend(std::mem::replace(&mut run, next).filter(|&(_, count)| count >= FEWEST_POLLS));
                }
            }
        }
        loops.extend(run.filter(|&(_, count)| count >= FEWEST_POLLS));
        loops.into_iter().filter(|_| launches).map(|(queries, _)| queries).collect()
    }

    /// The lanes in which the driver says that this thread's queue was full. PyTorch files such notes under no thread.
    fn notes_of_full_queues(&self, thread: TrackKey) -> Vec<&'a Lane> {
        let tracks = if self.has_notes_of_full_queues { self.records.trace.tracks() } else { &[] };
        let makes_calls = |key: TrackKey| {
            tracks.binary_search_by_key(&TrackKey { layer: Layer::Work, ..key }, |track| track.key).is_ok()
        };
        let is_own = |key: TrackKey| (key.process, key.place) == (thread.process, thread.place) || !makes_calls(key);
        let notes = tracks.iter().filter(|track| track.key.layer == Layer::Notes && is_own(track.key));
        let lanes = notes.flat_map(|track| track.lanes());
        lanes.filter(|lane| lane.labels().iter().any(|&label| self.meanings[label].notes_full_queue)).collect()
    }

    fn relation(&self, call: &Span) -> Option<&'a Relation> {
        self.records.trace.relation(CallId { process: self.process, correlation: call.correlation? })
    }

    fn suspect(&self, lane: LaneView, index: usize) -> Suspect {
        let span = lane.spans.span(index);
        let mut suspect = Suspect::new(lane.id(index), span, self.meanings[span.label].effect);
        // A short sync of an idle stream must not be blamed for another stream's work. A long one may have followed an
        // event or the legacy stream to it.
        if suspect.effect == Effect::StreamSync
            && span.time.duration() < IDLE_SYNC
            && let Some(&Relation::SyncsStream { stream }) = self.relation(&span)
        {
            let info = self.records.trace.meta.process(self.process).streams.get(&stream);
            suspect.stream = info.is_none_or(|info| info.kind != Some(StreamKind::Legacy)).then_some(stream);
        }
        suspect
    }

    fn verdict(&self, suspect: &Suspect, notes: &[&Lane]) -> Option<Verdict> {
        let Suspect { span: Span { time, .. }, effect, last_end, .. } = *suspect;
        let whole = |reason, evidence| Some((time.end, Why::Rule(reason), evidence));
        let sync = |reason, names_its_work: bool| match last_end {
            Some(_) => whole(reason, Evidence::stated_if(names_its_work || self.has_one_stream())),
            // What it waited for may not have been recorded.
            None => whole(reason, Evidence::Inferred).filter(|_| time.duration() >= LONGEST_WAKE),
        };
        let drained = last_end.map(|end| if time.end - end < LONG_CALL { time.end } else { end });
        match effect {
            Effect::EventSync => return sync(Reason::EventSync, self.relation(&suspect.span).is_some()),
            Effect::StreamSync => return sync(Reason::StreamSync, self.relation(&suspect.span).is_some()),
            Effect::DeviceSync => return sync(Reason::DeviceSync, true),
            Effect::Query => {
                return drained.filter(|&end| end == time.end).map(|end| (end, Why::Polling, Evidence::Inferred));
            }
            Effect::Free => return Some((drained?, Why::Rule(Reason::Free), Evidence::Stated)),
            Effect::LoadModule => return Some((drained?, Why::ModuleLoad, Evidence::Inferred)),
            Effect::Reduction if suspect.own_work_ended => return whole(Reason::ResultToHost, Evidence::Stated),
            _ if effect.behaviour().lock == Lock::Needed && last_end.is_some() && self.is_locked_out(time) => {
                return Some((drained?, Why::FreeLock, Evidence::Inferred));
            }
            Effect::Launch | Effect::GraphLaunch if self.blocking_launches.is_some() => {
                return whole(Reason::LaunchBlocking, self.blocking_launches?);
            }
            Effect::Copy(mode) | Effect::Memset(mode) => {
                if let Some((reason, evidence)) = self.held_by_transfer(suspect, mode) {
                    return whole(reason, evidence);
                }
            }
            _ => {}
        }
        let mut noted = notes.iter().flat_map(|lane| lane.touching(time).map(|index| lane.span(index)));
        let says_full = |note: Span| {
            self.meanings[note.label].notes_full_queue && time.contains(note.time.start + note.time.duration() / 2)
        };
        match effect.behaviour().is_queued {
            true if noted.any(says_full) => Some((time.end, Why::QueueFull, Evidence::Stated)),
            true if suspect.behind_full_queue && notes.is_empty() => {
                Some((time.end, Why::QueueFull, Evidence::Inferred))
            }
            _ => None,
        }
    }

    fn has_one_stream(&self) -> bool {
        self.streams.first().map(|(stream, _)| stream) == self.streams.last().map(|(stream, _)| stream)
    }

    /// Whether the call began well inside a free, and returned only once that had.
    fn is_locked_out(&self, call: Interval) -> bool {
        let started = self.lock_holders.partition_point(|free| free.start <= call.start + CLOCK_SLACK);
        call.duration() >= LONG_CALL
            && (self.lock_holders[..started].last())
                .is_some_and(|free| call.start + LONG_CALL <= free.end && free.end <= call.end + LONG_CALL)
    }

    fn held_by_transfer(&self, suspect: &Suspect, mode: Mode) -> Option<(Reason, Evidence)> {
        let &(transfer, label) = self.transfers.get(&suspect.id)?;
        let (call, work) = (suspect.span.time, &self.meanings[label]);
        let Some((release, reason)) = work.work.hold(mode, Settings::default()) else {
            let is_like_pageable = suspect.own_work_ended && call.duration() >= LONG_CALL && !suspect.behind_full_queue;
            return (work.host_memory == Some(Memory::Unknown) && is_like_pageable)
                .then_some((Reason::PageableCopy, Evidence::Inferred));
        };
        let was_under_way = transfer.start < call.end || suspect.last_end.is_some();
        let held = match release {
            // Where the GPU can reach pageable memory itself, as on Grace Hopper, the call returns at once after all.
            Release::Ended => {
                work.certainty == Certainty::Bound
                    || transfer.end <= call.end + call.duration().clamp(CLOCK_SLACK, LONG_CALL)
            }
            Release::StagedInTurn => was_under_way,
            // A short upload that is staged at once keeps the thread working, not waiting.
            Release::Staged => was_under_way && call.duration() >= LONG_CALL,
        };
        held.then_some((reason, Evidence::Stated))
    }
}

fn transfers(meanings: &Meanings, streams: &[(StreamId, LaneView)]) -> HashMap<SpanId, (Interval, LabelId)> {
    let can_hold = |work: &Meaning| work.work.hold(Mode::Plain, Settings::default()).is_some();
    let mut transfers = HashMap::default();
    for (_, lane) in streams {
        let found = lane.spans.labels().iter().enumerate().filter(|(_, label)| can_hold(&meanings[**label]));
        transfers.extend(found.filter_map(|(at, &label)| Some((lane.calls[at]?, (lane.spans.time(at), label)))));
    }
    transfers
}

fn lock_holders(meanings: &Meanings, threads: &[LaneView]) -> Vec<Interval> {
    let mut holders = Vec::new();
    for LaneView { spans: calls, .. } in threads {
        let holds_lock =
            |&index: &usize| meanings[calls.labels()[index]].effect.behaviour().lock == Lock::HeldWhileWaiting;
        holders.extend(
            (0..calls.len())
                .filter(holds_lock)
                .map(|index| calls.time(index))
                .filter(|call| call.duration() >= LONG_CALL),
        );
    }
    holders.sort_by_key(|call| call.start);
    holders
}
