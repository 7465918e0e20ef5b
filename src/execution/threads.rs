//! Which calls follow each other on the host. A scenario's trace says so; for any other it is inferred.
//!
//! A thread here is a thread of the replayed program. Real threads that take turns, as PyTorch's forward and backward
//! threads do, are one: a profiler doesn't show one waking the other, and yet time saved on one is saved for the next.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Evidence;
use super::joined::{Joined, Part};
use super::sparse::Sparse;
use crate::model::{Call, CallIndex, ThreadIndex};
use crate::trace::{Effect, Kind, Nanos, Place, Relation, ThreadId, Trace, TrackId};

#[derive(Debug, Clone)]
pub struct Thread {
    pub part: usize,
    /// Its stretch of the calls in thread order.
    calls: Range<u32>,
    /// Whether any of its calls gave the GPU work.
    pub has_work: bool,
    /// The call that starts it, where the trace says.
    pub started_by: Option<CallIndex>,
}

#[derive(Debug, Clone)]
pub struct Threads {
    /// Whether the trace says where threads start and are joined. Then a run waits for all of them.
    pub evidence: Evidence,
    /// Part by part.
    threads: Vec<Thread>,
    /// The calls thread by thread, and each call's position there. Both are empty if each part has one thread.
    in_thread_order: Vec<CallIndex>,
    positions: Vec<u32>,
    /// The calls that start and join threads.
    links: Sparse<CallIndex, Call>,
    /// By part.
    ends: Vec<Ends>,
}

#[derive(Debug, Clone, Copy)]
struct Ends {
    closing: CallIndex,
    last_launch: CallIndex,
    last_host_work: Option<CallIndex>,
}

impl Threads {
    pub fn of(trace: &Trace, joined: &Joined) -> Self {
        let evidence = Evidence::stated_if(trace.run.is_some());
        let groupings: Vec<_> = joined.parts.par_iter().map(|part| group(trace, joined, part, evidence)).collect();
        let (in_thread_order, positions, links) = Default::default();
        let mut all = Self { evidence, threads: Vec::new(), in_thread_order, positions, links, ends: Vec::new() };
        if groupings.iter().any(|threads| !threads.is_empty()) {
            all.in_thread_order = vec![CallIndex(0); joined.calls.len()];
            all.positions = vec![0; joined.calls.len()];
        }
        for (index, threads) in groupings.into_iter().enumerate() {
            all.add_part(joined, index, threads);
        }
        if evidence == Evidence::Stated {
            all.link(trace, joined);
        }
        all.ends = (0..joined.parts.len()).map(|part| all.ends_of(joined, part)).collect();
        all
    }

    /// `thread_of` counts from 0 in the part, and is empty where there is one thread.
    fn add_part(&mut self, joined: &Joined, index: usize, thread_of: Vec<u32>) {
        let part = &joined.parts[index];
        let thread = |calls, has_work| Thread { part: index, calls, has_work, started_by: None };
        if thread_of.is_empty() {
            self.threads.push(thread(part.calls.clone(), true));
            for call in part.calls().take(self.positions.len()) {
                (self.in_thread_order[call.index()], self.positions[call.index()]) = (call, call.0);
            }
            return;
        }
        let mut counts = vec![0; thread_of.iter().max().map_or(0, |&last| last as usize + 1)];
        thread_of.iter().for_each(|&thread| counts[thread as usize] += 1);
        let (first, mut start) = (self.threads.len(), part.calls.start);
        for count in counts {
            self.threads.push(thread(start..start, self.evidence == Evidence::Stated));
            start += count;
        }
        for (call, own) in part.calls().zip(thread_of) {
            let thread = &mut self.threads[first + own as usize];
            (self.in_thread_order[thread.calls.end as usize], self.positions[call.index()]) = (call, thread.calls.end);
            thread.calls.end += 1;
            thread.has_work |= !joined.call(call).operations.is_empty();
        }
    }

    fn link(&mut self, trace: &Trace, joined: &Joined) {
        let mut by_id = HashMap::<(usize, ThreadId), ThreadIndex>::default();
        for thread in self.all() {
            let span = self.first_call(thread).and_then(|call| joined.call(call).span);
            if let Some(Place::Thread(id)) = span.map(|span| trace.track(trace.locate(span).track).key.place) {
                by_id.insert((self.thread(thread).part, id), thread);
            }
        }
        let mut links = Vec::new();
        for &(call, relation) in joined.relations.rows() {
            let (Relation::StartsThread { thread } | Relation::JoinsThread { thread }) = relation else { continue };
            let Some(&thread) = by_id.get(&(joined.part_of(call), thread)).filter(|&&it| it != self.of_call(call))
            else {
                continue;
            };
            // Only in these orders can a replay never wait in a circle.
            match relation {
                Relation::StartsThread { .. } if self.thread(thread).started_by.is_none() => {
                    let first = self.first_call(thread).map(|first| joined.call(first).time.start);
                    if Some(joined.call(call).time.start) <= first {
                        self.threads[thread.index()].started_by = Some(call);
                        links.push((call, Call::Spawn { thread }));
                    }
                }
                Relation::JoinsThread { .. }
                    if joined.call(call).time.end >= joined.call(self.last_call(thread)).time.end =>
                {
                    links.push((call, Call::Join { thread }));
                }
                _ => {}
            }
        }
        self.links = Sparse::new(links);
    }

    fn ends_of(&self, joined: &Joined, index: usize) -> Ends {
        let part = &joined.parts[index];
        let lasts = self.of_part(index).filter(|&thread| self.thread(thread).has_work).flat_map(|thread| {
            // Real threads that were taken as one can overlap, so the last to start need not be the last to end.
            std::iter::successors(Some(self.last_call(thread)), move |&call| self.previous(call)).take(16)
        });
        let is_host_work = |&call: &CallIndex| {
            joined.effect(call) == Effect::Other && !matches!(self.links.get(call), Some(Call::Join { .. }))
        };
        Ends {
            closing: lasts.max_by_key(|&call| (joined.call(call).time.end, call)).expect("a part has work"),
            last_launch: joined.operations[part.operations.end as usize - 1].call,
            last_host_work: part.calls().rev().take_while(|_| self.evidence == Evidence::Stated).find(is_host_work),
        }
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = ThreadIndex> + use<> {
        (0..self.threads.len() as u32).map(ThreadIndex)
    }

    pub fn of_part(&self, part: usize) -> impl ExactSizeIterator<Item = ThreadIndex> + Clone + use<> {
        let before = |limit| self.threads.partition_point(|thread| thread.part < limit) as u32;
        (before(part)..before(part + 1)).map(ThreadIndex)
    }

    #[inline]
    pub fn thread(&self, thread: ThreadIndex) -> &Thread {
        &self.threads[thread.index()]
    }

    #[inline]
    fn position(&self, call: CallIndex) -> u32 {
        self.positions.get(call.index()).copied().unwrap_or(call.0)
    }

    #[inline]
    fn call_at(&self, position: u32) -> CallIndex {
        self.in_thread_order.get(position as usize).copied().unwrap_or(CallIndex(position))
    }

    #[inline]
    pub fn of_call(&self, call: CallIndex) -> ThreadIndex {
        let position = self.position(call);
        ThreadIndex(self.threads.partition_point(|thread| thread.calls.end <= position) as u32)
    }

    pub fn calls(&self, thread: ThreadIndex) -> impl DoubleEndedIterator<Item = CallIndex> + Clone {
        self.thread(thread).calls.clone().map(|position| self.call_at(position))
    }

    pub fn first_call(&self, thread: ThreadIndex) -> Option<CallIndex> {
        self.calls(thread).next()
    }

    pub fn last_call(&self, thread: ThreadIndex) -> CallIndex {
        self.call_at(self.thread(thread).calls.end - 1)
    }

    #[inline]
    pub fn next_on(&self, thread: ThreadIndex, call: CallIndex) -> Option<CallIndex> {
        let next = self.position(call) + 1;
        (next < self.thread(thread).calls.end).then(|| self.call_at(next))
    }

    #[inline]
    pub fn previous_on(&self, thread: ThreadIndex, call: CallIndex) -> Option<CallIndex> {
        let position = self.position(call);
        (position > self.thread(thread).calls.start).then(|| self.call_at(position - 1))
    }

    pub fn next(&self, call: CallIndex) -> Option<CallIndex> {
        self.next_on(self.of_call(call), call)
    }

    #[inline]
    pub fn previous(&self, call: CallIndex) -> Option<CallIndex> {
        self.previous_on(self.of_call(call), call)
    }

    /// The start or the join that the call is.
    pub fn link_of(&self, call: CallIndex) -> Option<Call> {
        self.links.get(call).copied()
    }

    /// The last call on any of the part's threads that have GPU work. What the host does after that follows it.
    pub fn closing_call(&self, part: usize) -> CallIndex {
        self.ends[part].closing
    }

    pub fn last_launch(&self, part: usize) -> CallIndex {
        self.ends[part].last_launch
    }

    /// Only scenarios say when the host works.
    pub fn last_host_work(&self, part: usize) -> Option<CallIndex> {
        self.ends[part].last_host_work
    }
}

/// Each call's thread in the part, counting from 0. Empty where there is one.
fn group(trace: &Trace, joined: &Joined, part: &Part, evidence: Evidence) -> Vec<u32> {
    let tracks: Vec<_> = trace.tracks_of(part.process).collect();
    let on_host = tracks.iter().filter(|(_, track)| matches!(track.key.place, Place::Thread(_)));
    if on_host.filter(|(_, track)| evidence == Evidence::Stated || track.key.calls_of().is_some()).count() <= 1 {
        return Vec::new();
    }
    // A real thread is numbered by its first track, since a scenario's joins lie on another than its calls.
    let mut real = HashMap::<TrackId, u32>::default();
    for (number, tracks) in (0..).zip(tracks.chunk_by(|a, b| a.1.key.place == b.1.key.place)) {
        real.extend(tracks.iter().map(|&(id, _)| (id, number)));
    }
    let real_of = |call: CallIndex| {
        let span = joined.call(call).span.filter(|_| joined.meanings[joined.call(call).label].kind != Kind::Overhead);
        span.and_then(|span| real.get(&trace.locate(span).track)).map_or(NO_THREAD, |&thread| thread)
    };
    let mut thread_of: Vec<u32> = part.calls().map(real_of).collect();
    let mut counts = vec![0u32; tracks.len()];
    thread_of.iter().filter(|&&thread| thread != NO_THREAD).for_each(|&thread| counts[thread as usize] += 1);
    let numbers = match evidence {
        Evidence::Stated => {
            counts.iter().scan(0, |next, &count| Some(std::mem::replace(next, *next + u32::from(count > 0)))).collect()
        }
        Evidence::Inferred => join_turn_takers(joined, part, &thread_of, &counts),
    };
    thread_of.iter_mut().for_each(|thread| *thread = numbers.get(*thread as usize).copied().unwrap_or(0));
    if thread_of.iter().all(|&thread| thread == 0) { Vec::new() } else { thread_of }
}

/// Of a stand-in. It goes with the first thread.
const NO_THREAD: u32 = u32::MAX;

/// For each real thread, the thread that it is part of. Threads that are hardly ever inside CUDA together take turns.
fn join_turn_takers(joined: &Joined, part: &Part, thread_of: &[u32], counts: &[u32]) -> Vec<u32> {
    /// Beyond this many at once, threads are plainly concurrent.
    const MOST_COMPARED: usize = 16;
    /// Two threads are concurrent if more than one call in this many overlaps a call of the other.
    const CHANCE_OVERLAPS: u32 = 50;
    let mut clashes = HashMap::<(u32, u32), u32>::default();
    let mut inside: Vec<(u32, Nanos)> = Vec::new();
    for (call, &thread) in part.calls().zip(thread_of).filter(|&(_, &thread)| thread != NO_THREAD) {
        let time = joined.call(call).time;
        inside.retain(|&(other, end)| other != thread && end > time.start);
        for &(other, _) in &inside {
            *clashes.entry((thread.min(other), thread.max(other))).or_default() += 1;
        }
        if inside.len() < MOST_COMPARED {
            inside.push((thread, time.end));
        }
    }
    let mut rivals = vec![Vec::new(); counts.len()];
    for ((a, b), count) in clashes {
        if count > counts[a as usize].min(counts[b as usize]) / CHANCE_OVERLAPS {
            rivals[a as usize].push(b);
            rivals[b as usize].push(a);
        }
    }
    let mut busiest_first: Vec<usize> = (0..counts.len()).filter(|&thread| counts[thread] > 0).collect();
    busiest_first.sort_by_key(|&thread| std::cmp::Reverse(counts[thread]));
    let mut numbers = vec![None; counts.len()];
    for thread in busiest_first {
        let taken: HashSet<u32> = rivals[thread].iter().filter_map(|&rival| numbers[rival as usize]).collect();
        numbers[thread] = (0..).find(|number| !taken.contains(number));
    }
    numbers.into_iter().map(|number| number.unwrap_or(0)).collect()
}
