//! ONNX Runtime's profile. It files copies under "Kernel", as old PyTorch does kernels, and names no device.

use super::{Site, api_of, bare, call, copy_named, operation_named};
use crate::format::chrome::description::{Description, Field, Id, Row};
use crate::format::form::Form;
use crate::trace::{DeviceId, Kind, LaunchShape, Shape, StreamId};

pub fn meaning(description: &Description<'_>, row: &Row, name: &str) -> Option<(Form, Site)> {
    let is_ours = description.has(Field::OperatorName) || description.has(Field::GridX) || row.pid == Id::Number(-1);
    Some(match &*description.text(Field::Category) {
        "Kernel" if is_ours => {
            let stream = StreamId { device: DeviceId(0), number: description.number(Field::Stream).unwrap_or(0) };
            (operation(description, name), Site::Stream(stream))
        }
        "Api" if is_ours => call(api_of(name)?),
        "Node" if is_ours => bare(Kind::Operator, Site::Thread),
        "Session" => bare(Kind::Range, Site::Thread),
        _ => return None,
    })
}

fn operation(description: &Description<'_>, name: &str) -> Form {
    let sizes = |[x, y, z]: [Field; 3]| {
        let size = |field| description.number::<u32>(field).filter(|&size| size > 0);
        Some([size(x)?, size(y).unwrap_or(1), size(z).unwrap_or(1)])
    };
    let grid = sizes([Field::GridX, Field::GridY, Field::GridZ]);
    if let Some((grid, block)) = grid.zip(sizes([Field::BlockX, Field::BlockY, Field::BlockZ])) {
        let launch = LaunchShape { grid, block, ..LaunchShape::default() };
        return Form::new(Kind::Kernel, Shape::Kernel(launch));
    }
    let named = operation_named(name);
    // A copy has a grid of -1. One between GPUs has no name either.
    if named.kind == Kind::Kernel && description.number(Field::GridX) == Some(-1) {
        copy_named(name, None)
    } else {
        named
    }
}
