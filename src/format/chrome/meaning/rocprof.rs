//! AMD's rocprof: the `results.json` of version 1, the JSON plugin of version 2, and what Perfetto's `traceconv`
//! makes of version 3's trace.

use super::{Site, api_of, bare, call, copy_named, first_number, operation_named};
use crate::format::chrome::description::{Description, Field, Id, Row};
use crate::format::chrome::metadata::Metadata;
use crate::format::form::Form;
use crate::trace::{Api, Bytes, DeviceId, Direction, Kind, Shape, StreamId};

/// A row's pid is a section of the timeline, such as "CPU HIP API". It is changed to the program's own.
pub fn meaning(description: &Description<'_>, row: &mut Row, name: &str, metadata: &Metadata) -> Option<(Form, Site)> {
    let section = metadata.process_names.get(&row.pid).filter(|_| metadata.has_rocprof_sections);
    let found = version_3(description, name)
        .or_else(|| version_2(description, row, name).filter(|_| section.is_some()))
        .or_else(|| version_1(description, row, name, section?))?;
    let own = |field, id: &Id| description.number(field).map_or_else(|| id.clone(), Id::Number);
    *row = Row { pid: own(Field::OwnPid, &row.pid), tid: own(Field::OwnTid, &row.tid) };
    Some(found)
}

fn version_1(description: &Description<'_>, row: &Row, name: &str, section: &str) -> Option<(Form, Site)> {
    let section = section.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ');
    let number = [Field::Stream, Field::Queue].into_iter().find_map(|field| description.number(field));
    let number = number.or(row.tid.last_number()).unwrap_or(0);
    let on = |device| Site::Stream(StreamId { device: DeviceId(device), number });
    Some(match section {
        _ if section.starts_with("CPU ") => host(name, Kind::Operator),
        _ if section.starts_with("Markers and Ranges") => bare(Kind::Range, Site::Thread),
        // With `--hsa-trace`, HIP's copies and kernels are listed a second time, as HSA saw them.
        _ if name == "async-copy" => (copy_named(name, None), Site::Repeat(None)),
        _ if section.starts_with("COPY") => {
            (transfer(name), description.number(Field::Device).map_or(Site::AnyGpu(number), on))
        }
        _ => {
            let device = first_number(section.strip_prefix("GPU")?)?;
            if is_barrier(name) {
                bare(Kind::Sync, on(device))
            } else if description.has(Field::HsaDispatch) {
                bare(Kind::Kernel, Site::Repeat(Some(DeviceId(device))))
            } else {
                (operation_named(name), on(device))
            }
        }
    })
}

/// It names no stream, so kernels are drawn on stream 0 and copies on stream 1.
fn version_2(description: &Description<'_>, row: &Row, name: &str) -> Option<(Form, Site)> {
    let tid = row.tid.last_number().unwrap_or(0) as u32;
    let on = |device| Site::Stream(StreamId { device: DeviceId(device), number: 0 });
    Some(match &*description.text(Field::Category) {
        "CPU" => host(name, if name.starts_with("hsa_") { Kind::Operator } else { Kind::Range }),
        "GPU" | "gpu" => bare(Kind::Kernel, on(tid.saturating_sub(1))),
        "COPY" => (transfer(name), Site::AnyGpu(1)),
        "HIPBLITKERNELS" if is_barrier(name) => bare(Kind::Sync, on(tid)),
        "HIPBLITKERNELS" => (operation_named(name), on(tid)),
        _ => return None,
    })
}

fn version_3(description: &Description<'_>, name: &str) -> Option<(Form, Site)> {
    let on = |agent| {
        let device = DeviceId(first_number(&description.text(agent)).unwrap_or(0));
        let number = [Field::Stream, Field::Queue].into_iter().find_map(|field| description.number(field));
        Site::Stream(StreamId { device, number: number.unwrap_or(0) })
    };
    Some(match &*description.text(Field::Category) {
        "kernel_dispatch" => bare(Kind::Kernel, on(Field::Device)),
        "memory_copy" => {
            let copy = copy_named(name, description.number(Field::Bytes).map(Bytes));
            let is_upload = matches!(copy.shape, Shape::Copy(copy) if copy.direction == Direction::HostToDevice);
            (copy, on(if is_upload { Field::ToAgent } else { Field::FromAgent }))
        }
        "hip_api" | "hsa_api" | "rccl_api" => host(name, Kind::Operator),
        "marker_api" => bare(Kind::Range, Site::Thread),
        _ => return None,
    })
}

/// Only HIP's functions are calls. HSA's run inside them.
fn host(name: &str, otherwise: Kind) -> (Form, Site) {
    if api_of(name) == Some(Api::Runtime) { call(Api::Runtime) } else { bare(otherwise, Site::Thread) }
}

fn transfer(name: &str) -> Form {
    Some(operation_named(name)).filter(|form| form.kind == Kind::Memset).unwrap_or_else(|| copy_named(name, None))
}

fn is_barrier(name: &str) -> bool {
    matches!(name, "Marker" | "InternalMarker" | "<barrier packet>")
}
