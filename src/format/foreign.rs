//! Profiles that cuwhy doesn't read: how to know each, and what to do with it.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Foreign {
    #[error("it is a Perfetto protobuf trace; convert it with Perfetto's `traceconv json FILE trace.json`")]
    Perfetto,
    #[error(
        "it is an XPlane profile (.xplane.pb) from JAX or TensorFlow; open the .trace.json.gz beside it, or save what \
         xprof's `convert.raw_to_tool_data.xspace_to_tool_data([FILE], \"trace_viewer\", {{}})` returns first as JSON"
    )]
    XPlane,
    #[error(
        "it is a raw Nsight Systems capture (.qdstrm); make a .nsys-rep of it with `QdstrmImporter -i FILE`, from the \
         host folder of the Nsight Systems version that recorded it"
    )]
    Qdstrm,
    #[error(
        "it is an Nsight Compute report (.ncu-rep), which holds kernels' counters and no timeline; read it with \
         `ncu --import FILE`, or record a timeline with `cuwhy record` or `nsys profile`"
    )]
    NsightCompute,
    #[error(
        "it is a rocprofv3 database (rocpd); convert it with `rocpd convert -i FILE --output-format pftrace`, and the \
         result with Perfetto's `traceconv json IN.pftrace trace.json`"
    )]
    Rocpd,
    #[error(
        "it is rocprofv3's own JSON or CSV; run rocprofv3 with `--output-format pftrace`, and convert the result with \
         Perfetto's `traceconv json IN.pftrace trace.json`"
    )]
    Rocprofv3,
}

impl Foreign {
    /// By a file's first bytes.
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        let holds = |text: &str| memchr::memmem::find(&head[..head.len().min(128)], text.as_bytes()).is_some();
        let is_table = head.starts_with(b"\"Kind\",\"") || head.starts_with(b"\"Domain\",\"Function\"");
        if head.starts_with(b"NVR\0") {
            Some(Self::NsightCompute)
        } else if head.starts_with(b"U3w[END]") {
            Some(Self::Qdstrm)
        } else if holds("\"rocprofiler-sdk-tool\"") || is_table && holds("_Id\"") {
            Some(Self::Rocprofv3)
        } else {
            Self::of_protobuf(head)
        }
    }

    /// For a file that its bytes say nothing of. Protobuf has no signature, so they may not.
    pub(super) fn named(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        let endings = [
            (".pftrace", Self::Perfetto),
            (".perfetto-trace", Self::Perfetto),
            (".xplane.pb", Self::XPlane),
            (".qdstrm", Self::Qdstrm),
            (".ncu-rep", Self::NsightCompute),
        ];
        endings.into_iter().find(|(ending, _)| name.trim_end_matches(".gz").ends_with(ending)).map(|(_, format)| format)
    }

    /// Both are a list of messages in field 1: Perfetto's packets, or XLA's planes. That field's tag is a line feed,
    /// so either can seem to start like JSON.
    fn of_protobuf(head: &[u8]) -> Option<Self> {
        // A packet's clock snapshot, time, sequence, configuration, sync marker, compressed packets, track or UUID.
        const PACKET_TAGS: [u64; 8] =
            [tag(6, 2), tag(8, 0), tag(10, 0), tag(33, 2), tag(36, 2), tag(50, 2), tag(60, 2), tag(89, 2)];
        const PLANE_NAME: u64 = tag(2, 2);
        let is_text = head.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
        let messages = fields(head).take_while(|&(found, _)| found == tag(1, 2) && !is_text);
        messages.flat_map(|(_, message)| fields(message)).find_map(|(found, value)| {
            let is_plane =
                ["/host:", "/device:", "Task Environment"].iter().any(|name| value.starts_with(name.as_bytes()));
            match found {
                PLANE_NAME if is_plane => Some(Self::XPlane),
                _ => PACKET_TAGS.contains(&found).then_some(Self::Perfetto),
            }
        })
    }
}

const fn tag(field: u64, wire_type: u64) -> u64 {
    field << 3 | wire_type
}

/// Each field's tag, and its bytes as far as they are here, until something is no protobuf.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let tag = varint(&mut message)?;
        let length = match tag & 7 {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut message)? as usize,
            5 => 4,
            _ => return None,
        };
        Some((tag, message.split_off(..length.min(message.len()))?))
    })
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let (value, rest) = postcard::take_from_bytes(input).ok()?;
    *input = rest;
    Some(value)
}
