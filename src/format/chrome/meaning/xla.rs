//! XLA's profiler, which JAX and TensorFlow 2 use.

use super::{Site, api_of, bare, call, dimensions, direction_in, first_number, memory_in};
use crate::format::chrome::description::{Description, Field, Row};
use crate::format::chrome::metadata::Metadata;
use crate::format::form::Form;
use crate::trace::{Api, Bytes, DeviceId, Kind, LaunchShape, Memory, Shape, StreamId, Transfer};

/// It writes no categories: the names of rows say what is in them.
pub fn meaning(description: &Description<'_>, row: &Row, name: &str, metadata: &Metadata) -> Option<(Form, Site)> {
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
            total_shared: None,
        });
        Form::new(Kind::Kernel, launch.map_or(Shape::None, Shape::Kernel))
    };
    Some((form, site))
}

/// A value from text such as `regs:32 grid:64,1,1`.
fn detail<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    details.split_whitespace().find_map(|pair| pair.strip_prefix(key))
}
