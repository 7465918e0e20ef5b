//! Decides the sites that depend on what else the file holds.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Meaning, Site};
use crate::trace::{DeviceId, Kind, StreamId};

/// Afterwards no site is `Row`, `AnyGpu`, `Repeat` or `UnknownGpuRow`.
pub fn settle(meanings: &mut [Meaning<'_>]) {
    settle_operations(meanings);
    settle_rows(meanings);
}

fn operation_stream(meaning: &Meaning<'_>) -> Option<StreamId> {
    match meaning.site {
        Site::Stream(stream) if meaning.form.kind.is_gpu_operation() => Some(stream),
        _ => None,
    }
}

fn settle_operations(meanings: &mut [Meaning<'_>]) {
    let (mut listed, mut devices) = (BTreeSet::new(), BTreeSet::new());
    for meaning in &*meanings {
        let kind = meaning.form.kind;
        match (meaning.site, operation_stream(meaning)) {
            (_, Some(StreamId { device, .. })) => {
                listed.extend([(kind, Some(device)), (kind, None)]);
                devices.insert(device);
            }
            (Site::AnyGpu(_), _) => _ = listed.insert((kind, None)),
            (Site::Repeat(device), _) => devices.extend(device),
            _ => {}
        }
    }
    let first = devices.first().copied().unwrap_or(DeviceId(0));
    for meaning in meanings {
        meaning.site = match meaning.site {
            Site::AnyGpu(number) => Site::Stream(StreamId { device: first, number }),
            Site::Repeat(device) if listed.contains(&(meaning.form.kind, device)) => Site::Nowhere,
            Site::Repeat(device) => Site::Stream(StreamId { device: device.unwrap_or(first), number: 0 }),
            site => site,
        };
    }
}

/// Whatever shares a row with GPU operations and isn't one is a range on their stream.
fn settle_rows(meanings: &mut [Meaning<'_>]) {
    let stream_row = |meaning: &Meaning<'_>| operation_stream(meaning).map(|stream| (meaning.row.clone(), stream));
    let streams: HashMap<_, _> = meanings.iter().filter_map(stream_row).collect();
    for meaning in meanings.iter_mut().filter(|it| matches!(it.site, Site::Row(_) | Site::UnknownGpuRow(_))) {
        (meaning.site, meaning.form.kind) = match (streams.get(&meaning.row).copied(), meaning.site) {
            (Some(stream), _) | (None, Site::Row(Some(stream))) => (Site::Stream(stream), Kind::Range),
            (None, Site::UnknownGpuRow(stream)) => (Site::Stream(stream), Kind::Unrecorded),
            (None, _) => (Site::Thread, meaning.form.kind),
        };
    }
}
