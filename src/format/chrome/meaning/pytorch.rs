//! PyTorch's profiler, Kineto.

use super::{Site, api_of, bare, call, dimensions, direction_in, memory_in};
use crate::format::chrome::description::{Description, Field, Id, Row};
use crate::format::form::Form;
use crate::trace::{Api, Bytes, Correlation, DeviceId, Effect, Kind, LaunchShape, Relation, Shape, StreamId, Transfer};

/// Kineto's categories, old and new. ROCm builds use the same.
pub fn meaning(description: &Description<'_>, row: &Row, name: &str) -> Option<(Form, Site)> {
    let stream = || stream_of(description, row).unwrap_or(StreamId { device: device_of(description, row), number: 0 });
    let operation = |kind, shape| (Form::new(kind, shape), Site::Stream(stream()));
    let bytes = description.number(Field::Bytes).map(Bytes);
    Some(match &*description.text(Field::Category) {
        "kernel" | "Kernel" => operation(Kind::Kernel, launch(description).map_or(Shape::None, Shape::Kernel)),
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

fn launch(description: &Description<'_>) -> Option<LaunchShape> {
    Some(LaunchShape {
        grid: dimensions(&description.text(Field::Grid))?,
        block: dimensions(&description.text(Field::Block))?,
        registers: description.number(Field::Registers),
        total_shared: description.number(Field::SharedMemory).map(Bytes),
        ..LaunchShape::default()
    })
}

pub fn relation(description: &Description<'_>, row: &Row, name: &str) -> Option<Relation> {
    let device = device_of(description, row);
    let stream = stream_of(description, row);
    let record = description.number(Field::RecordCall).filter(|&id| id != u32::MAX).and_then(Correlation::new);
    let recorded_in = stream_number(description, Field::RecordedIn).map(|number| StreamId { device, number });
    let kind = description.text(Field::SyncKind);
    match Effect::of_wait_name(if kind.is_empty() { name } else { &kind }) {
        Some(effect) => Relation::of_wait(effect, Some(device), stream, record, recorded_in),
        None if description.text(Field::Category) == "cuda_event" => Some(Relation::RecordsEvent { stream: stream? }),
        None => None,
    }
}
