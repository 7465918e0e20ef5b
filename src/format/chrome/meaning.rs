//! What a description means, in each producer's dialect.

use std::borrow::Cow;

use super::description::{Description, Field, Id, Row};
use super::metadata::Metadata;
use crate::format::form::Form;
use crate::trace::{
    Action, Api, Bytes, Correlation, DeviceId, Direction, Kind, LaunchShape, Memory, Place, ProcessId, Relation, Shape,
    StreamId, Transfer,
};

/// Where a span belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Site {
    Thread,
    Stream(StreamId),
    /// On the stream whose operations share its row, if there is one; else on this stream, or on its thread.
    Row(Option<StreamId>),
    /// A sync of no one stream lies under the call that made it.
    Caller,
    /// The profiler's own time, of no known thread.
    Profiler,
    /// Our own export says exactly.
    Exported(ProcessId, Place),
    /// The profiler's note of when it was on.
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
}

impl<'a> Meaning<'a> {
    pub fn of(description: &Description<'a>, metadata: &Metadata) -> Self {
        let (row, name) = (description.row(), description.text(Field::Name));
        let (form, site) = exported(description, &row, metadata)
            .or_else(|| pytorch(description, &row, &name))
            .or_else(|| xla(description, &row, &name, metadata))
            .unwrap_or_else(|| plain(description, &row));
        let relation = (form.kind == Kind::Sync && !matches!(site, Site::Exported(..)))
            .then(|| relation(description, &row, &name))
            .flatten();
        let name = if name.is_empty() && !matches!(site, Site::Exported(..)) { "(unnamed)".into() } else { name };
        Self { row, name, form, site, context: description.number(Field::Context), relation }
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

/// Kineto's categories, old and new. ROCm builds use the same.
fn pytorch(description: &Description<'_>, row: &Row, name: &str) -> Option<(Form, Site)> {
    let stream = || stream_of(description, row).unwrap_or(StreamId { device: device_of(description, row), number: 0 });
    let operation = |kind, shape| (Form::new(kind, shape), Site::Stream(stream()));
    let bytes = description.number(Field::Bytes).map(Bytes);
    Some(match &*description.text(Field::Category) {
        "kernel" | "Kernel" => operation(Kind::Kernel, pytorch_launch(description).map_or(Shape::None, Shape::Kernel)),
        "gpu_memcpy" | "Memcpy" => {
            let (from, to) = name.split_once("->").unwrap_or_default();
            let (from, to) = (memory_in(from.rsplit('(').next().unwrap_or(from)), memory_in(to));
            operation(Kind::Copy, Shape::Copy(Transfer { direction: direction_in(name), bytes, from, to, batch: None }))
        }
        "gpu_memset" | "Memset" => operation(Kind::Memset, Shape::Memset { bytes, memory: memory_in(name) }),
        // Some versions file Triton's driver launches under the runtime.
        "cuda_runtime" | "CudaRuntime" | "hip_runtime" | "xpu_runtime" | "mtia_runtime" | "privateuse1_runtime" => {
            call(api_of(name).unwrap_or(Api::Runtime))
        }
        "Runtime" if api_of(name).is_some() || matches!(name, "INVALID" | "<unknown>") => {
            call(api_of(name).unwrap_or(Api::Runtime))
        }
        "cuda_driver" | "xpu_driver" | "privateuse1_driver" => call(Api::Driver),
        "cuda_sync" | "cuda_event" => bare(Kind::Sync, stream_of(description, row).map_or(Site::Caller, Site::Stream)),
        "gpu_user_annotation" | "cuda_profiler_range" => bare(Kind::Range, Site::Row(Some(stream()))),
        "user_annotation" => bare(Kind::Range, Site::Thread),
        // Annotations once had no category of their own.
        "cpu_op" | "Operator" if name.starts_with("ProfilerStep#") => bare(Kind::Range, Site::Thread),
        "cpu_op" | "Operator" => bare(Kind::Operator, Site::Thread),
        "python_function" => bare(Kind::PythonFrame, Site::Thread),
        "overhead" => bare(Kind::Overhead, if row.pid == Id::Number(-1) { Site::Profiler } else { Site::Thread }),
        "Trace" if matches!(&row.pid, Id::Text(pid) if pid.ends_with("Spans") || pid.ends_with("Traces")) => {
            bare(Kind::Overhead, Site::Nowhere)
        }
        _ => return None,
    })
}

fn api_of(name: &str) -> Option<Api> {
    let has_prefix = |prefix| name.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(char::is_uppercase));
    let apis = [("cuda", Api::Runtime), ("hip", Api::Runtime), ("cu", Api::Driver)];
    apis.into_iter().find(|(prefix, _)| has_prefix(*prefix)).map(|(_, api)| api)
}

fn device_of(description: &Description<'_>, row: &Row) -> DeviceId {
    let from_row = || row.pid.last_number()?.try_into().ok();
    DeviceId(description.number(Field::Device).or_else(from_row).unwrap_or(0))
}

/// CUPTI's "no stream" is written as -1 or as the largest u32.
fn stream_number(description: &Description<'_>, field: Field) -> Option<u64> {
    description.number(field).filter(|&number| number != u64::from(u32::MAX))
}

fn stream_of(description: &Description<'_>, row: &Row) -> Option<StreamId> {
    let number = match description.number::<i64>(Field::Stream) {
        Some(_) => stream_number(description, Field::Stream),
        None => row.tid.last_number(),
    };
    Some(StreamId { device: device_of(description, row), number: number? })
}

fn pytorch_launch(description: &Description<'_>) -> Option<LaunchShape> {
    Some(LaunchShape {
        grid: dimensions(&description.text(Field::Grid))?,
        block: dimensions(&description.text(Field::Block))?,
        registers: description.number(Field::Registers),
        // Kineto gives only the sum of static and dynamic shared memory. It stays in the arguments.
        static_shared: None,
        dynamic_shared: None,
    })
}

fn dimensions(text: &str) -> Option<[u32; 3]> {
    let mut sizes = text.trim_matches(['[', ']']).split(',').map(|size| size.trim().parse().ok());
    Some([sizes.next()??, sizes.next().unwrap_or(Some(1))?, sizes.next().unwrap_or(Some(1))?])
}

fn direction_in(name: &str) -> Direction {
    // A is a CUDA array, which lies on the device.
    let spellings: [(Direction, &[&str]); 5] = [
        (Direction::HostToDevice, &["HtoD", "H2D", "HostToDevice", "HtoA"]),
        (Direction::DeviceToHost, &["DtoH", "D2H", "DeviceToHost", "AtoH"]),
        (Direction::DeviceToDevice, &["DtoD", "D2D", "DeviceToDevice", "AtoA", "AtoD", "DtoA"]),
        (Direction::HostToHost, &["HtoH", "H2H", "HostToHost"]),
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

fn relation(description: &Description<'_>, row: &Row, name: &str) -> Option<Relation> {
    let device = device_of(description, row);
    let stream = stream_of(description, row);
    let record = description.number(Field::RecordCall).filter(|&id| id != u32::MAX).and_then(Correlation::new);
    let recorded_in = stream_number(description, Field::RecordedIn).map(|number| StreamId { device, number });
    let kind = description.text(Field::SyncKind);
    match Action::of_wait_name(if kind.is_empty() { name } else { &kind }) {
        Some(action) => Relation::of_wait(action, Some(device), stream, record, recorded_in),
        None if description.text(Field::Category) == "cuda_event" => Some(Relation::RecordsEvent { stream: stream? }),
        None => None,
    }
}

/// JAX and TensorFlow write no categories: the names of rows say what is in them.
fn xla(description: &Description<'_>, row: &Row, name: &str, metadata: &Metadata) -> Option<(Form, Site)> {
    let process = metadata.process_names.get(&row.pid)?;
    if process.contains("/host:") {
        return Some(match api_of(name) {
            Some(api) => call(api),
            None if description.has(Field::XlaLaunch) => call(Api::Driver),
            None if name.starts_with('$') => bare(Kind::PythonFrame, Site::Thread),
            None => bare(Kind::Operator, Site::Thread),
        });
    }
    let (_, device) = process.split_once("/device:").filter(|(_, device)| !device.starts_with("CPU"))?;
    let device = DeviceId(first_number(device).unwrap_or(0));
    let stream_name = metadata.thread_names.get(row).and_then(|name| name.strip_prefix("Stream #"));
    let number = stream_name.and_then(first_number).or(row.tid.last_number()).unwrap_or(0);
    let site = Site::Stream(StreamId { device, number });
    let (kernel, copy) = (description.text(Field::KernelDetails), description.text(Field::CopyDetails));
    let memset = description.text(Field::MemsetDetails);
    let size = |details, key| detail(details, key)?.parse().ok().map(Bytes);
    let memory = |details, key| detail(details, key).map_or(Memory::Unknown, memory_in);
    let form = if stream_name.is_none() && kernel.is_empty() {
        // Rows such as "XLA Ops" and "Steps" are derived from the streams, and would count their work twice.
        Form::new(Kind::Range, Shape::None)
    } else if kernel.is_empty() && (!copy.is_empty() || name.starts_with("Memcpy")) {
        let (from, to) = (memory(&copy, "kind_src:"), memory(&copy, "kind_dst:"));
        let bytes = size(&copy, "size:").or(size(&copy, "num_bytes:"));
        Form::new(Kind::Copy, Shape::Copy(Transfer { direction: direction_in(name), bytes, from, to, batch: None }))
    } else if kernel.is_empty() && (!memset.is_empty() || name.starts_with("Memset")) {
        Form::new(Kind::Memset, Shape::Memset { bytes: size(&memset, "num_bytes:"), memory: memory(&memset, "kind:") })
    } else {
        let sizes = |key| detail(&kernel, key).and_then(dimensions);
        let launch = sizes("grid:").zip(sizes("block:")).map(|(grid, block)| LaunchShape {
            grid,
            block,
            registers: detail(&kernel, "regs:").and_then(first_number),
            static_shared: size(&kernel, "static_shared:"),
            dynamic_shared: size(&kernel, "dynamic_shared:"),
        });
        Form::new(Kind::Kernel, launch.map_or(Shape::None, Shape::Kernel))
    };
    Some((form, site))
}

/// A value from text such as `regs:32 grid:64,1,1`.
fn detail<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    details.split_whitespace().find_map(|pair| pair.strip_prefix(key))
}

fn first_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

fn plain(description: &Description<'_>, row: &Row) -> (Form, Site) {
    match (&row.pid, description.raw(Field::Phase)) {
        // PyTorch before 1.8 timed whole operators with events, on a row for each device.
        (Id::Text(pid), _) if pid == "CUDA functions" => {
            let device = DeviceId(row.tid.last_number().unwrap_or(0) as u32);
            bare(Kind::Range, Site::Stream(StreamId { device, number: 0 }))
        }
        (_, b"b" | b"S") => bare(Kind::Range, Site::Thread),
        _ => bare(Kind::Operator, Site::Row(None)),
    }
}
