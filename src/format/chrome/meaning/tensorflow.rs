//! TensorFlow's `timeline`, which makes a process of each device and stream.
//!
//! Only a process with "/stream" or "/memcpy" after its GPU holds the GPU's own times. One such as
//! "/job:localhost/replica:0/task:0/device:GPU:0" holds the host's time in launching that GPU's operators.

use super::{Site, bare, first_number, operation_named};
use crate::format::chrome::description::{Description, Field, Id, Row};
use crate::format::chrome::metadata::Metadata;
use crate::format::form::Form;
use crate::trace::{DeviceId, Kind, StreamId};

pub fn meaning(description: &Description<'_>, row: &mut Row, name: &str, metadata: &Metadata) -> Option<(Form, Site)> {
    if description.text(Field::Category) != "Op" {
        return None;
    }
    let process = metadata.process_names.get(&row.pid)?;
    let path = process[process.find('/')?..].trim_end_matches(" Compute");
    let lowered = path.to_lowercase();
    if let Some((_, rest)) = lowered.split_once("gpu:") {
        let device = DeviceId(first_number(rest).unwrap_or(0));
        let stream = rest.split_once("/stream").map(|(_, stream)| stream.trim_start_matches([':', '#']));
        let site = match stream.filter(|stream| !stream.starts_with("all")).and_then(first_number) {
            Some(number) => Some(Site::Stream(StreamId { device, number })),
            // "stream:all" lists every stream's kernels again, and "memcpy" their copies.
            None => (stream.is_some() || rest.contains("/memcpy")).then_some(Site::Repeat(Some(device))),
        };
        if let Some(site) = site {
            return Some((operation_named(name), site));
        }
    }
    // All the host's rows are of one program. A tid here is only a lane that keeps operators from overlapping.
    let device = path.rsplit('/').next().unwrap_or(path).trim_start_matches("device:");
    let lane = format!("{device} operators {}", row.tid.last_number().unwrap_or(0));
    *row = Row { pid: Id::Text("TensorFlow".to_owned()), tid: Id::Text(lane) };
    Some(bare(Kind::Operator, Site::Thread))
}
