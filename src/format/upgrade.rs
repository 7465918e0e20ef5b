//! Brings a version 1 trace, stored as `.cuwhy` or as exported JSON, up to today's tables.
//!
//! Version 1 kept stacks, buffers, threads and PyTorch's shared memory in spans' arguments, and knew two kinds of gap by
//! their names. This is the only code that reads facts back out of those. The arguments stay as they were.

use foldhash::HashMap;

use crate::trace::{
    Access, ArgumentsId, Buffer, BufferId, Bytes, CallId, Dependency, Frame, Gap, Kind, Label, LabelId, Lane,
    LaunchShape, Layer, Relation, Shape, SiteInterner, Span, Trace, TraceBuilder, Track, TrackKey, Use,
};

/// Only the pass that is shown says that it is a scenario's, so the caller tells.
pub fn from_version_1(mut trace: Trace, is_scenario: bool) -> Trace {
    let mut upgrade = Upgrade {
        builder: TraceBuilder::new(std::mem::take(&mut trace.meta)),
        is_scenario,
        sites: SiteInterner::default(),
        labels: HashMap::default(),
        buffers: HashMap::default(),
    };
    let builder = &mut upgrade.builder;
    builder.labels = std::mem::take(&mut trace.labels);
    (builder.arguments, builder.tables) = (std::mem::take(&mut trace.arguments), std::mem::take(&mut trace.tables));
    let run = trace.run.take();
    let tracks = trace.into_tracks().into_iter().map(|track| upgrade.track(track)).collect();
    let mut trace = upgrade.builder.finish_with(tracks);
    trace.run = run;
    trace
}

struct Upgrade {
    builder: TraceBuilder,
    is_scenario: bool,
    sites: SiteInterner,
    labels: HashMap<(LabelId, ArgumentsId), LabelId>,
    buffers: HashMap<String, BufferId>,
}

impl Upgrade {
    fn track(&mut self, track: Track) -> Track {
        let key = track.key;
        if self.is_scenario {
            track.lanes().iter().flat_map(Lane::iter).for_each(|span| _ = self.add_rows_of_step(key, &span));
        }
        if key.layer >= Layer::Work { track.relabelled(|span| self.label(&span).unwrap_or(span.label)) } else { track }
    }

    fn label(&mut self, span: &Span) -> Option<LabelId> {
        let label = *self.builder.labels.get(span.label);
        if label.kind == Kind::Unrecorded {
            let gap = [Gap::WholeGraph, Gap::LeftOut]
                .into_iter()
                .find(|gap| gap.name() == self.builder.labels.name(label.name))?;
            return Some(self.builder.labels.intern(Label { shape: Shape::Gap(gap), ..label }));
        }
        let id = span.arguments.filter(|_| !self.is_scenario)?;
        if let Shape::Kernel(launch) = label.shape {
            let total_shared = launch
                .shared()
                .is_none()
                .then(|| self.builder.arguments.get(id).get("shared memory")?.as_u64().map(Bytes))?;
            return Some(
                self.builder
                    .labels
                    .intern(Label { shape: Shape::Kernel(LaunchShape { total_shared, ..launch }), ..label }),
            );
        }
        (label.kind == Kind::Call).then_some(())?;
        if let Some(&known) = self.labels.get(&(span.label, id)) {
            return Some(known);
        }
        self.builder.arguments.text(id).filter(|text| text.contains(r#""stack""#))?;
        let arguments = self.builder.arguments.get(id);
        let frames = arguments.get("stack")?.as_array()?.iter().filter_map(|frame| frame.as_str().map(Frame::parse));
        let site = self.sites.intern(&mut self.builder.tables, frames)?;
        Some(*self.labels.entry((span.label, id)).or_insert(self.builder.labels.at_site(span.label, site)))
    }

    fn add_rows_of_step(&mut self, key: TrackKey, span: &Span) -> Option<()> {
        let (label, call) =
            (self.builder.labels.get(span.label), CallId { process: key.process, correlation: span.correlation? });
        let argument = |name| Some(self.builder.arguments.get(span.arguments?).get(name)?.as_str()?.to_owned());
        // A name may be used again once its thread has been joined, so each thread is started once and joined once.
        let thread = |relation: fn(_) -> Relation| {
            let (name, known) = (argument("thread")?, &self.builder.tables.dependencies);
            let named = self.builder.meta.process(key.process).thread_names.iter().filter(|(_, own)| **own == name);
            named.map(|(&thread, _)| relation(thread)).find(|&new| known.iter().rev().all(|old| old.relation != new))
        };
        let (relation, access) = match (label.kind, label.shape, self.builder.labels.name(label.name)) {
            (Kind::HostWork, _, "start thread") => (thread(|thread| Relation::StartsThread { thread }), None),
            (Kind::Sync, _, "join thread") => (thread(|thread| Relation::JoinsThread { thread }), None),
            (Kind::HostWork, _, "host read") => (None, Some((argument("buffer")?, Use::Read))),
            (Kind::HostWork, _, "host write") => (None, Some((argument("buffer")?, Use::Write))),
            (Kind::Copy, Shape::Copy(copy), _) => {
                let used = Use::by_copy(copy.direction)?;
                (None, Some((argument(if used == Use::Read { "from" } else { "to" })?, used)))
            }
            _ => return None,
        };
        let tables = &mut self.builder.tables;
        tables.dependencies.extend(relation.map(|relation| Dependency { call, relation }));
        let (name, used) = access?;
        let buffer = *self.buffers.entry(name).or_insert_with_key(|name| {
            tables.buffers.push(Buffer { name: name.clone() });
            BufferId(tables.buffers.len() as u32 - 1)
        });
        tables.accesses.push(Access { call, buffer, used });
        Some(())
    }
}
