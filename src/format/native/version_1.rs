//! The layout of version 1: a fixed list of parts, of which dependencies were the only table.

use serde::Deserialize;

use super::Pass;
use super::columns::Columns;
use crate::trace::{CallId, Correlation, Dependency, DeviceId, ProcessId, Relation, StreamId, Tables};

#[derive(Deserialize)]
struct Stored<'a> {
    about: &'a str,
    names: Vec<&'a str>,
    labels: Vec<(u32, u32)>,
    dependencies: Vec<StoredDependency>,
    arguments: Vec<(u32, &'a [u8])>,
    tracks: Vec<Vec<Columns<&'a [u8]>>>,
}

#[derive(Deserialize)]
struct StoredDependency {
    process: u32,
    call: u32,
    relation: u8,
    /// Device and number. A device sync has the number 0.
    stream: Option<(u32, u64)>,
    /// 0 where unknown.
    record: u32,
    recorded_in: Option<(u32, u64)>,
}

/// The first pass in `body`, and what follows it.
pub fn take(body: &[u8]) -> Option<(Pass<'_>, &[u8])> {
    let (Stored { about, names, labels, dependencies, arguments, tracks }, rest) =
        postcard::take_from_bytes(body).ok()?;
    let tables =
        Tables { dependencies: dependencies.iter().map(dependency).collect::<Option<_>>()?, ..Tables::default() };
    Some((Pass { about, names, labels, arguments, tracks, tables, unknown: Vec::new() }, rest))
}

fn dependency(stored: &StoredDependency) -> Option<Dependency> {
    let id = |(device, number)| StreamId { device: DeviceId(device), number };
    let (stream, recorded_in) = (stored.stream.map(id), stored.recorded_in.map(id));
    let record = Correlation::new(stored.record);
    let relation = match stored.relation {
        0 => Relation::RecordsEvent { stream: stream? },
        1 => Relation::StreamWaits { stream: stream?, record, recorded_in },
        2 => Relation::SyncsEvent { record, recorded_in },
        3 => Relation::SyncsStream { stream: stream? },
        4 => Relation::SyncsDevice { device: stream?.device },
        _ => return None,
    };
    let call = CallId { process: ProcessId(stored.process), correlation: Correlation::new(stored.call)? };
    Some(Dependency { call, relation })
}
