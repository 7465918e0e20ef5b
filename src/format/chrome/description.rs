//! The part of an event that repeats: all that we use of it but its times and correlation id.
//!
//! A trace has a few hundred distinct descriptions and a million events. So the scanner only copies these fields'
//! text into a key, and each distinct key is decoded once, when the whole file has been seen.

use std::borrow::Cow;

use super::value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Field {
    Phase,
    Name,
    Category,
    Pid,
    Tid,
    AsyncId,
    /// What our own export says the span is.
    Form,
    Device,
    Stream,
    Context,
    Grid,
    Block,
    Registers,
    SharedMemory,
    Bytes,
    KernelDetails,
    CopyDetails,
    MemsetDetails,
    /// XLA's mark of a host event that launched something.
    XlaLaunch,
    /// ONNX Runtime's.
    OperatorName,
    GridX,
    GridY,
    GridZ,
    BlockX,
    BlockY,
    BlockZ,
    /// rocprof's.
    OwnPid,
    OwnTid,
    Queue,
    HsaDispatch,
    FromAgent,
    ToAgent,
    /// PyTorch's, for NCCL's kernels.
    CollectiveName,
    GroupName,
    GroupRanks,
    GroupSize,
    FromRank,
    ToRank,
    Elements,
    ElementType,
    SyncKind,
    RecordedIn,
    RecordCall,
}

const FIELD_COUNT: usize = Field::RecordCall as usize + 1;

impl Field {
    #[inline(always)]
    pub fn of_argument(key: &[u8]) -> Option<Self> {
        Some(match key {
            b"device" | b"dev-id" | b"agent" => Self::Device,
            b"stream" | b"stream-id" | b"stream_ID" => Self::Stream,
            b"context" => Self::Context,
            b"grid" => Self::Grid,
            b"block" => Self::Block,
            b"registers per thread" => Self::Registers,
            b"shared memory" => Self::SharedMemory,
            b"bytes" | b"copy_bytes" => Self::Bytes,
            b"kernel_details" => Self::KernelDetails,
            b"memcpy_details" => Self::CopyDetails,
            b"memset_details" => Self::MemsetDetails,
            b"op_name" => Self::OperatorName,
            b"grid_x" => Self::GridX,
            b"grid_y" => Self::GridY,
            b"grid_z" => Self::GridZ,
            b"block_x" => Self::BlockX,
            b"block_y" => Self::BlockY,
            b"block_z" => Self::BlockZ,
            b"pid" => Self::OwnPid,
            b"tid" => Self::OwnTid,
            b"queue" | b"queue-id" => Self::Queue,
            b"KernelName" => Self::HsaDispatch,
            b"src_agent" => Self::FromAgent,
            b"dst_agent" => Self::ToAgent,
            b"Collective name" => Self::CollectiveName,
            b"Process Group Name" => Self::GroupName,
            b"Process Group Ranks" => Self::GroupRanks,
            b"Group size" => Self::GroupSize,
            b"Src Rank" => Self::FromRank,
            b"Dst Rank" => Self::ToRank,
            b"In msg nelems" => Self::Elements,
            b"dtype" => Self::ElementType,
            b"cuda_sync_kind" => Self::SyncKind,
            b"wait_on_stream" => Self::RecordedIn,
            b"wait_on_cuda_event_record_corr_id" => Self::RecordCall,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn append(self, raw: &[u8], key: &mut Vec<u8>) {
        let [a, b, c, d] = (raw.len() as u32).to_le_bytes();
        key.extend_from_slice(&[self as u8, a, b, c, d]);
        key.extend_from_slice(raw);
    }
}

/// A pid or tid. `"7"` and `7` are the same.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id {
    Number(i64),
    Text(String),
}

impl Id {
    /// The number in `7`, `stream 7` or `GPU 7`.
    pub fn last_number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => u64::try_from(*number).ok(),
            Self::Text(text) => text.rsplit(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()),
        }
    }
}

/// A row of the file's own timeline.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row {
    pub pid: Id,
    pub tid: Id,
}

pub struct Description<'a>([&'a [u8]; FIELD_COUNT]);

impl<'a> Description<'a> {
    pub fn new(mut key: &'a [u8]) -> Self {
        let mut fields: [&[u8]; FIELD_COUNT] = [&[]; FIELD_COUNT];
        while let [field, a, b, c, d, ref rest @ ..] = *key {
            (fields[usize::from(field)], key) = rest.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
        }
        Self(fields)
    }

    /// Empty where the event has no such field.
    pub fn raw(&self, field: Field) -> &'a [u8] {
        self.0[field as usize]
    }

    pub fn has(&self, field: Field) -> bool {
        !self.raw(field).is_empty()
    }

    pub fn text(&self, field: Field) -> Cow<'a, str> {
        if self.raw(field) == b"null" { Cow::Borrowed("") } else { value::text(self.raw(field)) }
    }

    pub fn number<T: TryFrom<i64>>(&self, field: Field) -> Option<T> {
        value::integer(self.raw(field))?.try_into().ok()
    }

    pub fn row(&self) -> Row {
        let id = |field| match self.number(field) {
            None if self.has(field) => Id::Text(self.text(field).into_owned()),
            number => Id::Number(number.unwrap_or(0)),
        };
        Row { pid: id(Field::Pid), tid: id(Field::Tid) }
    }
}
