//! Finds the span of another trace that does the same job.

use crate::trace::{
    Correlation, Direction, Kind, Label, Nanos, Place, ProcessId, Shape, SpanRef, Trace, without_serial,
};

/// A copy goes by its direction alone, since its name changes when its memory is pinned.
#[derive(PartialEq)]
enum Identity<'a> {
    Copy(Direction),
    Named(Kind, &'a str),
}

impl<'a> Identity<'a> {
    fn of(trace: &'a Trace, label: &Label) -> Self {
        match label.shape {
            Shape::Copy(copy) if copy.direction != Direction::Unknown => Self::Copy(copy.direction),
            _ => Self::Named(label.kind, without_serial(trace.labels.name(label.name))),
        }
    }
}

/// If `span` is the n-th of its name in its process, the n-th of that name in `other`.
///
/// GPU work is counted in the order of its launches, which stays the same when it moves to other streams.
pub fn counterpart(trace: &Trace, span: SpanRef, other: &Trace) -> Option<SpanRef> {
    let (key, identity) = (trace.track(span.track).key, Identity::of(trace, trace.label(&trace.span(span))));
    let is_on_gpu = matches!(key.place, Place::Stream(_));
    let own = order(trace, span, is_on_gpu);
    let number = alike(trace, key.process, is_on_gpu, &identity).filter(|place| *place < own).count();

    let rank = trace.meta.process(key.process).rank;
    let same_rank = other.meta.processes.iter().position(|process| rank.is_some() && process.rank == rank);
    let process = same_rank.map_or(key.process, |index| ProcessId(index as u32));
    let mut candidates: Vec<Order> = alike(other, process, is_on_gpu, &identity).collect();
    (number < candidates.len()).then(|| candidates.select_nth_unstable(number).1.2)
}

type Order = (Option<Correlation>, Nanos, SpanRef);

fn order(trace: &Trace, at: SpanRef, is_on_gpu: bool) -> Order {
    let span = trace.span(at);
    (span.correlation.filter(|_| is_on_gpu), span.time.start, at)
}

fn alike(trace: &Trace, process: ProcessId, is_on_gpu: bool, identity: &Identity) -> impl Iterator<Item = Order> {
    let is_alike: Vec<bool> = trace.labels.iter().map(|(_, label)| Identity::of(trace, label) == *identity).collect();
    let tracks = trace.tracks_with_ids().filter(move |(_, track)| {
        track.key.process == process && matches!(track.key.place, Place::Stream(_)) == is_on_gpu
    });
    let spans = tracks.flat_map(|(track, content)| {
        (0..).zip(content.lanes()).flat_map(move |(lane, spans)| {
            (0..).zip(spans.labels()).map(move |(index, label)| (SpanRef { track, lane, index }, label))
        })
    });
    spans.filter(move |(_, label)| is_alike[label.index()]).map(move |(at, _)| order(trace, at, is_on_gpu))
}
