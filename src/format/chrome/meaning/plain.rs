//! Any other tracer.

use std::sync::LazyLock;

use regex::Regex;

use super::{Site, bare, first_number};
use crate::format::chrome::description::{Description, Field, Id, Row};
use crate::format::chrome::metadata::Metadata;
use crate::format::form::Form;
use crate::trace::{DeviceId, Kind, StreamId};

pub fn meaning(description: &Description<'_>, row: &Row, metadata: &Metadata) -> (Form, Site) {
    match (gpu_row(description, row, metadata), description.raw(Field::Phase)) {
        (Some(stream), _) => bare(Kind::Unrecorded, Site::UnknownGpuRow(stream)),
        (None, b"b" | b"S") => bare(Kind::Range, Site::Thread),
        (None, _) => bare(Kind::Operator, Site::Row(None)),
    }
}

/// "GPU", "GPU 0", "cuda:1 (A100)", "rank 2 GPU0" or "CUDA HW", but not a browser's "GPU Process". PyTorch before 1.8
/// timed whole operators with events, under "CUDA functions".
static DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    let numbered = r"\b(gpu|cuda|(cuda|hip|rocm) device)[ :#_\[-]*\d+\b";
    let named = r"^(gpu|cuda)(s| hw\b.*| (functions|kernels?|activit(y|ies)|device|ops))?$";
    Regex::new(&format!("(?i-u:{numbered})|(?i){named}")).expect("a valid pattern")
});

static STREAM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i-u)^((cuda|hip|gpu)[ _]?)?stream[ :#_]*\d").expect("a valid pattern"));

/// The stream that an event's row stands for, if its names or the event's category say that it is a GPU's.
fn gpu_row(description: &Description<'_>, row: &Row, metadata: &Metadata) -> Option<StreamId> {
    fn name<'a>(given: Option<&'a String>, id: &'a Id) -> &'a str {
        given.or(if let Id::Text(text) = id { Some(text) } else { None }).map_or("", String::as_str)
    }
    let process = name(metadata.process_names.get(&row.pid), &row.pid);
    let thread = name(metadata.thread_names.get(row), &row.tid);
    let device = [process, thread].into_iter().find_map(|name| DEVICE.find(name));
    let category = description.text(Field::Category).to_lowercase();
    let is_gpu_work = matches!(&*category, "gpu_op" | "gpu_kernel" | "cuda_kernel" | "hip_kernel" | "gpu_copy");
    (device.is_some() || STREAM.is_match(thread) || is_gpu_work).then(|| {
        let device = device.and_then(|name| first_number(name.as_str())).or(description.number(Field::Device));
        let number = description.number(Field::Stream).or(row.tid.last_number());
        StreamId { device: DeviceId(device.unwrap_or(0)), number: number.unwrap_or(0) }
    })
}
