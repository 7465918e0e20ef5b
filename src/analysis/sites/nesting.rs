//! Each thread's Python frames, modules and operators, turned from nested spans into the stack at each instant.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::execution::Role;
use crate::trace::{
    Frame, FrameId, Interval, Kind, Label, LabelId, Layer, Nanos, Place, Position, ProcessId, SiteInterner, StackId,
    Tables, Trace,
};

/// No more of a stack's operators or modules than this are looked through.
pub const DEEPEST: usize = 64;
/// How PyTorch's profiler names the frame of a module's call.
const MODULE_PREFIX: &str = "nn.Module: ";

#[derive(Debug, Clone, Default)]
pub struct Nesting(BTreeMap<(ProcessId, Place), Thread>);

#[derive(Debug, Clone, Default)]
struct Thread {
    /// From each time on, the thread has this stack.
    changes: Vec<(Nanos, Option<StackId>)>,
    /// The spans that it is in, outermost first: the end of each, and its stack.
    open: Vec<(Nanos, StackId)>,
}

impl Thread {
    fn close_until(&mut self, now: Nanos) {
        while let Some((end, _)) = self.open.pop_if(|&mut (end, _)| end <= now) {
            self.change(end);
        }
    }

    /// A span that outlasts the one around it keeps that open too, so times never run backwards.
    fn change(&mut self, time: Nanos) {
        let time = self.changes.last().map_or(time, |&(last, _)| time.max(last));
        self.changes.pop_if(|&mut (last, _)| last == time);
        self.changes.push((time, self.open.last().map(|&(_, stack)| stack)));
    }

    fn at(&self, time: Nanos) -> Option<StackId> {
        self.changes[..self.changes.partition_point(|&(start, _)| start <= time)].last()?.1
    }
}

/// What a span adds to a stack, if anything. Ranges count only where they stand for operators, as under `emit_nvtx`.
fn frame_of(trace: &Trace, label: &Label) -> Option<Frame> {
    let name = trace.labels.name(label.name);
    let named = |name: &str, position| Frame { function: name.to_owned(), file: String::new(), position };
    match (label.kind, name.strip_prefix(MODULE_PREFIX)) {
        (Kind::PythonFrame, Some(module)) => Some(named(module, Position::Module)),
        (Kind::PythonFrame, None) => Some(Frame::of_python_span(name)),
        (Kind::Operator, _) => Some(named(name, Position::Operator)),
        // `emit_nvtx` adds ", seq = 3, op_id = 7" and the like.
        (Kind::Range, _) if Role::PyTorchOperator.fits(name) || name.contains(", op_id = ") => {
            Some(named(name.split(", ").next().unwrap_or(name), Position::Operator))
        }
        _ => None,
    }
}

impl Nesting {
    pub fn of(trace: &Trace, tables: &mut Tables, interner: &mut SiteInterner) -> Self {
        let mut frames = HashMap::<LabelId, Option<FrameId>>::default();
        let mut nesting = Self::default();
        for process in trace.processes_with_spans() {
            let mut spans = Vec::new();
            for (id, track) in trace.tracks_of(process).filter(|(_, it)| it.key.calls_of().is_none()) {
                let (Place::Thread(thread), layer) = (track.key.place, track.key.layer) else { continue };
                for (_, span) in trace.spans_of(id).filter(|(_, span)| span.time.start < span.time.end) {
                    let add = || frame_of(trace, trace.label(&span)).map(|frame| interner.frame(tables, frame));
                    let frame = *frames.entry(span.label).or_insert_with(add);
                    spans.extend(frame.map(|frame| (span.time, layer != Layer::PythonFrames, thread, frame)));
                }
            }
            // All threads together, so that a forward operator's stack is known when its backward one begins.
            spans.sort_by_key(|&(time, is_operator, ..)| (time.start, Reverse(time.end), is_operator));
            let links = trace.tables.links.iter().filter(|link| link.backward.process == process);
            let mut links: HashMap<_, _> =
                links.map(|link| ((link.backward_thread, link.backward.time), link)).collect();
            // The engine's span around a backward operator starts a little sooner, and also sums the gradients.
            let mut latest = HashMap::default();
            for &(inner, _, thread, frame) in if links.is_empty() { &[][..] } else { &spans } {
                let Some((outer, frame)) = latest.insert(thread, (inner, frame)) else { continue };
                if let Some(&link) = links.get(&(thread, inner.start))
                    && outer.encloses(inner)
                    && Role::BackwardStep.fits(&tables.frames[frame.index()].function)
                {
                    links.remove(&(thread, inner.start));
                    links.insert((thread, outer.start), link);
                }
            }
            for (time, is_operator, thread, frame) in spans {
                let link = is_operator.then(|| links.remove(&(thread, time.start))).flatten();
                let forward =
                    link.and_then(|link| nesting.at(process, Place::Thread(link.forward_thread), link.forward.time));
                let thread = nesting.0.entry((process, Place::Thread(thread))).or_default();
                thread.close_until(time.start);
                let caller = match forward {
                    Some(forward) => Some(interner.push(tables, Some(forward), Frame::BACKWARD)),
                    None => thread.open.last().map(|&(_, stack)| stack),
                };
                thread.open.push((time.end, interner.stack(tables, caller, frame)));
                thread.change(time.start);
            }
        }
        nesting.0.values_mut().for_each(|thread| thread.close_until(Nanos::MAX));
        nesting
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, process: ProcessId, thread: Place, time: Nanos) -> Option<StackId> {
        self.0.get(&(process, thread))?.at(time)
    }

    /// A thread's stretches that have a stack, in order.
    pub fn stretches(&self, process: ProcessId, thread: Place) -> impl Iterator<Item = (Interval, StackId)> {
        let changes = self.0.get(&(process, thread)).map_or(&[][..], |thread| &thread.changes);
        changes.windows(2).filter_map(|pair| Some((Interval::new(pair[0].0, pair[1].0), pair[0].1?)))
    }
}
