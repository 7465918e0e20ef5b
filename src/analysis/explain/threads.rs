//! How a process's threads depend on each other. A scenario's trace says so; for any other it is a guess.

use foldhash::{HashMap, HashSet};

use super::gather::spans_in;
use super::part::{CallAt, HostCall, Order, Part};
use crate::trace::{Action, Kind, Label, Layer, Nanos, Place, SpanRef, Trace, TrackId};

/// A scenario's joins. They lie among the notes, since they are neither calls nor work.
pub fn joins(trace: &Trace, part: &Part) -> Vec<HostCall> {
    let tracks =
        trace.tracks_of(part.process).filter(|(_, track)| trace.run.is_some() && track.key.layer == Layer::Notes);
    let notes = tracks.flat_map(|(id, _)| spans_in(trace, id, part.window));
    let joins =
        notes.filter(|(_, span)| trace.label(span).kind == Kind::Sync && trace.name(span) == Label::JOIN_THREAD);
    joins.map(|(at, span)| HostCall::new(Some(at), span.label, span.time, Action::Other)).collect()
}

pub fn form_chains(trace: &Trace, part: &mut Part) {
    part.knows_threads = trace.run.is_some();
    if part.knows_threads { link_threads(trace, part) } else { guess_chains(part) }
}

/// Each thread is a chain, tied to the steps that start and join it.
fn link_threads(trace: &Trace, part: &mut Part) {
    // By chain: the thread, and its first and last call.
    let mut threads: Vec<(Place, CallAt, CallAt)> = Vec::new();
    // Each start and join, by its own name and the thread's.
    let mut steps = HashMap::<(&str, String), Vec<CallAt>>::default();
    for (at, call) in (0..).zip(&mut part.calls) {
        let Some(span) = call.span else { continue };
        let place = trace.track(span.track).key.place;
        let chain = threads.iter().position(|&(known, ..)| known == place).unwrap_or_else(|| {
            threads.push((place, at, at));
            threads.len() - 1
        });
        (call.chain, threads[chain].2) = (chain as u32, at);
        if let Some(step) = thread_step(trace, span) {
            steps.entry(step).or_default().push(at);
        }
    }
    part.chains = threads.len().max(1) as u32;
    for (chain, (place, first, last)) in (0..).zip(threads) {
        let Place::Thread(thread) = place else { continue };
        // A name may be used again once its thread has been joined, so the nearest step is the one.
        let name = trace.meta.process(part.process).thread_name(thread);
        let named = |step| {
            let all = steps.get(&(step, name.clone())).into_iter().flatten().copied();
            all.filter(|&at| part.call(at).chain != chain)
        };
        let start = named(Label::START_THREAD).rfind(|&at| part.call(at).time.start <= part.call(first).time.start);
        let join = named(Label::JOIN_THREAD).find(|&at| part.call(at).time.end >= part.call(last).time.end);
        for (at, order) in [(start, Order::Spawn(first)), (join, Order::Join(last))] {
            at.into_iter().for_each(|at| part.calls[at as usize].order = order);
        }
    }
}

fn thread_step(trace: &Trace, at: SpanRef) -> Option<(&str, String)> {
    let span = trace.span(at);
    let step = Some(trace.name(&span)).filter(|name| [Label::START_THREAD, Label::JOIN_THREAD].contains(name))?;
    Some((step, trace.arguments.get(span.arguments?).get("thread")?.as_str()?.to_owned()))
}

/// A profiler doesn't show one thread waking another. Threads that are hardly ever inside CUDA together are taken to be
/// handing over, so that time saved on one is saved for the next.
fn guess_chains(part: &mut Part) {
    /// Beyond this many at once, threads are plainly concurrent.
    const MOST_COMPARED: usize = 16;
    let mut counts = HashMap::<TrackId, u32>::default();
    let mut clashes = HashMap::<(TrackId, TrackId), u32>::default();
    let mut inside: Vec<(TrackId, Nanos)> = Vec::new();
    for call in &part.calls {
        let Some(thread) = call.span.map(|span| span.track) else { continue };
        *counts.entry(thread).or_default() += 1;
        inside.retain(|&(other, end)| other != thread && end > call.time.start);
        for &(other, _) in &inside {
            *clashes.entry((thread.min(other), thread.max(other))).or_default() += 1;
        }
        if inside.len() < MOST_COMPARED {
            inside.push((thread, call.time.end));
        }
    }
    let mut rivals = HashMap::<TrackId, Vec<TrackId>>::default();
    for ((a, b), _) in clashes.into_iter().filter(|((a, b), count)| count * 50 > counts[a].min(counts[b])) {
        rivals.entry(a).or_default().push(b);
        rivals.entry(b).or_default().push(a);
    }
    let mut threads: Vec<_> = counts.into_iter().collect();
    threads.sort_by_key(|&(thread, count)| (std::cmp::Reverse(count), thread));
    let mut chain_of = HashMap::<TrackId, u32>::default();
    for (thread, _) in threads {
        let rivals = rivals.get(&thread).into_iter().flatten();
        let taken: HashSet<u32> = rivals.filter_map(|rival| chain_of.get(rival).copied()).collect();
        chain_of.insert(thread, (0..).find(|chain| !taken.contains(chain)).unwrap_or(0));
    }
    part.chains = chain_of.values().max().map_or(1, |last| last + 1);
    if part.chains > 1 {
        part.calls.iter_mut().for_each(|call| call.chain = call.span.map_or(0, |span| chain_of[&span.track]));
    }
}
