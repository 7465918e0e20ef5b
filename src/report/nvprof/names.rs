//! What nvprof calls a span and the place where it ran. Each text is made once, when it is first needed.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::Style;
use super::table::{Cell, Text};
use crate::trace::{Certainty, Direction, Gpus, Kind, Label, LabelId, Memory, Place, Shape, Trace, TrackId};

/// A copy or memset goes by its kind, and anything else by its own name.
pub fn name<'a>(trace: &'a Trace, label: &Label) -> Cow<'a, str> {
    let name: Cow<str> = match (label.kind, label.shape) {
        (_, Shape::Copy(copy)) if copy.direction != Direction::Unknown => {
            let mut direction = copy.direction.abbreviation().to_owned();
            for (end, memory) in [(0..1, copy.from), (3..4, copy.to)] {
                if memory == Memory::Array {
                    direction.replace_range(end, "A");
                }
            }
            format!("[CUDA memcpy {direction}]").into()
        }
        (Kind::Memset, _) => "[CUDA memset]".into(),
        _ => trace.labels.name(label.name).into(),
    };
    if label.certainty == Certainty::Exact { name } else { format!("{name} ({})", label.certainty.name()).into() }
}

pub struct Names<'a> {
    trace: &'a Trace,
    style: Style,
    gpus: Gpus,
    labels: Vec<OnceLock<Text>>,
    streams: Vec<OnceLock<Option<[Option<Text>; 3]>>>,
    memories: [(Memory, Text); 5],
}

impl<'a> Names<'a> {
    pub fn new(trace: &'a Trace, style: Style) -> Self {
        let memories = [Memory::Pageable, Memory::Pinned, Memory::Device, Memory::Array, Memory::Managed];
        Self {
            trace,
            style,
            gpus: Gpus::of(trace),
            labels: vec![OnceLock::new(); trace.labels.iter().len()],
            streams: vec![OnceLock::new(); trace.tracks().len()],
            memories: memories.map(|memory| (memory, Text::new(&format!("{memory:?}"), style))),
        }
    }

    pub fn label(&self, id: LabelId) -> &Text {
        self.labels[id.index()].get_or_init(|| Text::new(&name(self.trace, self.trace.labels.get(id)), self.style))
    }

    pub fn memory(&self, memory: Memory) -> Cell<'_> {
        self.memories.iter().find(|(known, _)| *known == memory).map_or(Cell::Empty, |(_, text)| Cell::Text(text))
    }

    /// The device, context and stream of a track.
    pub fn place(&self, track: TrackId) -> [Cell<'_>; 3] {
        match self.streams[track.index()].get_or_init(|| self.describe(track)) {
            Some(texts) => texts.each_ref().map(|text| text.as_ref().map_or(Cell::Empty, Cell::Text)),
            None => [Cell::Empty; 3],
        }
    }

    fn describe(&self, track: TrackId) -> Option<[Option<Text>; 3]> {
        let key = self.trace.track(track).key;
        let Place::Stream(stream) = key.place else { return None };
        let process = self.trace.meta.process(key.process);
        let model = process.devices.get(&stream.device).map(|device| &device.name[..]).filter(|name| !name.is_empty());
        let mut device = format!("{} ({})", model.unwrap_or("GPU"), self.gpus.get(key.process, stream.device).0);
        if !self.style.csv {
            device = device.chars().take(DEVICE_WIDTH).collect();
        }
        let info = process.streams.get(&stream);
        let context = info.and_then(|info| info.context).map(|context| context.to_string());
        let stream = info.and_then(|info| info.name.clone()).unwrap_or_else(|| stream.number.to_string());
        Some([Some(device), context, Some(stream)].map(|text| text.map(|text| Text::new(&text, self.style))))
    }
}

pub const DEVICE_WIDTH: usize = 15;
