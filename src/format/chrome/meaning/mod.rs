//! What a description means. Each producer's dialect has a file.

mod onnx;
mod plain;
mod pytorch;
mod rocprof;
mod settle;
mod tensorflow;
mod xla;

use std::borrow::Cow;

pub use settle::settle;

use super::description::{Description, Field, Row};
use super::metadata::Metadata;
use crate::format::form::Form;
use crate::trace::{
    Api, Bytes, DeviceId, Direction, Kind, Memory, Place, ProcessId, Relation, Shape, StreamId, Transfer,
};

/// Where a span belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Site {
    Thread,
    Stream(StreamId),
    /// On the stream whose operations share its row, if there is one; else on this stream, or on its thread.
    Row(Option<StreamId>),
    /// GPU work that names only its stream. It goes on the first GPU that has other work.
    AnyGpu(u64),
    /// A second listing of a GPU's work, or of all GPUs' work. It counts only where the first is missing.
    Repeat(Option<DeviceId>),
    /// In a row that is plainly a GPU's, from a producer that we don't know. It may be work, waiting or a summary.
    UnknownGpuRow(StreamId),
    /// A sync of no one stream lies under the call that made it.
    Caller,
    /// The profiler's own time, of no known thread.
    Profiler,
    /// Our own export says exactly.
    Exported(ProcessId, Place),
    /// Left out, as the profiler's note of when it was on is.
    Nowhere,
}

#[derive(Debug)]
pub struct Meaning<'a> {
    pub row: Row,
    pub name: Cow<'a, str>,
    pub form: Form,
    pub site: Site,
    pub context: Option<u32>,
    pub relation: Option<Relation>,
    /// Where the dialect is one tool's alone.
    pub producer: Option<&'static str>,
}

impl<'a> Meaning<'a> {
    pub fn of(description: &Description<'a>, metadata: &Metadata) -> Self {
        let (mut row, name) = (description.row(), description.text(Field::Name));
        let by = |producer| move |(form, site)| (form, site, producer);
        let (form, site, producer) = (exported(description, &row, metadata).map(by(None)))
            .or_else(|| onnx::meaning(description, &row, &name).map(by(Some("ONNX Runtime"))))
            .or_else(|| pytorch::meaning(description, &row, &name).map(by(None)))
            .or_else(|| tensorflow::meaning(description, &mut row, &name, metadata).map(by(Some("TensorFlow"))))
            .or_else(|| rocprof::meaning(description, &mut row, &name, metadata).map(by(Some("rocprof"))))
            .or_else(|| xla::meaning(description, &row, &name, metadata).map(by(None)))
            .unwrap_or_else(|| by(None)(plain::meaning(description, &row, metadata)));
        let relation = (form.kind == Kind::Sync && !matches!(site, Site::Exported(..)))
            .then(|| pytorch::relation(description, &row, &name))
            .flatten();
        let name = if name.is_empty() && !matches!(site, Site::Exported(..)) { "(unnamed)".into() } else { name };
        Self { row, name, form, site, context: description.number(Field::Context), relation, producer }
    }
}

fn exported(description: &Description<'_>, row: &Row, metadata: &Metadata) -> Option<(Form, Site)> {
    let &(process, place) = metadata.exported_rows.get(row)?;
    let form: Form = serde_json::from_slice(description.raw(Field::Form)).ok()?;
    Some((form, Site::Exported(process, place)))
}

fn call(api: Api) -> (Form, Site) {
    (Form::new(Kind::Call, Shape::Call { api, driver_call: None }), Site::Thread)
}

fn bare(kind: Kind, site: Site) -> (Form, Site) {
    (Form::new(kind, Shape::None), site)
}

fn api_of(name: &str) -> Option<Api> {
    let has_prefix = |prefix| name.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(char::is_uppercase));
    let apis = [("cuda", Api::Runtime), ("hip", Api::Runtime), ("cu", Api::Driver)];
    apis.into_iter().find(|(prefix, _)| has_prefix(*prefix)).map(|(_, api)| api)
}

fn dimensions(text: &str) -> Option<[u32; 3]> {
    let mut sizes = text.trim_matches(['[', ']']).split(',').map(|size| size.trim().parse().ok());
    Some([sizes.next()??, sizes.next().unwrap_or(Some(1))?, sizes.next().unwrap_or(Some(1))?])
}

fn direction_in(name: &str) -> Direction {
    // A is a CUDA array, which lies on the device.
    let spellings: [(Direction, &[&str]); 5] = [
        (Direction::HostToDevice, &["HtoD", "H2D", "HostToDevice", "HtoA", "HOST_TO_DEVICE"]),
        (Direction::DeviceToHost, &["DtoH", "D2H", "DeviceToHost", "AtoH", "ArrayToHost", "DEVICE_TO_HOST"]),
        (
            Direction::DeviceToDevice,
            &["DtoD", "D2D", "DeviceToDevice", "AtoA", "AtoD", "DtoA", "ArrayToDevice", "DEVICE_TO_DEVICE"],
        ),
        (Direction::HostToHost, &["HtoH", "H2H", "HostToHost", "HOST_TO_HOST"]),
        (Direction::PeerToPeer, &["PtoP", "P2P"]),
    ];
    let found = spellings.into_iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
    found.map_or(Direction::Unknown, |(direction, _)| direction)
}

fn memory_in(text: &str) -> Memory {
    let text = text.to_ascii_lowercase();
    let words = [
        ("pageable", Memory::Pageable),
        ("pinned", Memory::Pinned),
        ("managed", Memory::Managed),
        ("array", Memory::Array),
        ("device", Memory::Device),
    ];
    words.into_iter().find(|(word, _)| text.contains(word)).map_or(Memory::Unknown, |(_, memory)| memory)
}

fn first_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

/// For producers that tell an operation's kind only by its name.
fn operation_named(name: &str) -> Form {
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let has_direction = direction_in(name) != Direction::Unknown;
    if starts_with(&["Memcpy", "MEMCPY", "hipMemcpy"]) || name.starts_with("Copy") && has_direction {
        copy_named(name, None)
    } else if starts_with(&["Memset", "MEMSET", "hipMemset", "FillBuffer"]) {
        Form::new(Kind::Memset, Shape::Memset { bytes: None, memory: Memory::Unknown })
    } else {
        Form::new(Kind::Kernel, Shape::None)
    }
}

fn copy_named(name: &str, bytes: Option<Bytes>) -> Form {
    let (from, to) = (Memory::Unknown, Memory::Unknown);
    Form::new(Kind::Copy, Shape::Copy(Transfer { direction: direction_in(name), bytes, from, to, batch: None }))
}
