//! A checked step: names are indices, quantities are numbers, and every range lies inside its buffer.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::BufferIndex;
use crate::model::{Call, GraphIndex, StreamIndex};
use crate::trace::{Bytes, DeviceId, Memory, Mode, Nanos};

#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    Launch {
        stream: StreamIndex,
        kernel: Kernel,
    },
    HostFunction {
        stream: StreamIndex,
        time: Nanos,
    },
    Copy {
        stream: StreamIndex,
        from: Region,
        to: Region,
        form: CopyForm,
        mode: Mode,
    },
    Memset {
        stream: StreamIndex,
        region: Region,
        value: u8,
        mode: Mode,
    },
    Blas {
        stream: StreamIndex,
        routine: Box<Blas>,
    },
    /// A call that the model describes in full: events, syncs, queries, graph launches, starting and joining threads.
    Order(Call),
    Capture {
        graph: GraphIndex,
    },
    /// With a stream, the stream-ordered form.
    Allocate {
        buffer: BufferIndex,
        stream: Option<StreamIndex>,
    },
    Free {
        buffer: BufferIndex,
        stream: Option<StreamIndex>,
    },
    Register {
        buffer: BufferIndex,
    },
    Unregister {
        buffer: BufferIndex,
    },
    SetDevice,
    EnablePeerAccess {
        peer: DeviceId,
    },
    HostWork {
        time: Nanos,
    },
    HostWrite {
        region: Region,
        value: f32,
    },
    HostRead {
        region: Region,
        value: f32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyForm {
    Linear,
    Peer,
    TwoD,
    ThreeD,
}

/// Part of a buffer: `depth` slices of `height` rows of `width` bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub buffer: BufferIndex,
    /// What the buffer is at this step: registered memory counts as pinned.
    pub memory: Memory,
    pub offset: u64,
    pub width: u64,
    pub height: u32,
    pub depth: u32,
    /// Bytes from one row to the next.
    pub pitch: u64,
    /// Rows from one slice to the next.
    pub slice_height: u32,
}

impl Region {
    /// Every buffer holds `f32`s.
    pub const ELEMENT: u64 = 4;

    pub fn linear(buffer: BufferIndex, memory: Memory, offset: u64, Bytes(width): Bytes) -> Self {
        Self { buffer, memory, offset, width, height: 1, depth: 1, pitch: width, slice_height: 1 }
    }

    pub fn bytes(&self) -> Bytes {
        Bytes(self.width * u64::from(self.height) * u64::from(self.depth))
    }

    pub fn elements(&self) -> u64 {
        self.bytes().0 / Self::ELEMENT
    }

    /// From its first byte to its last, gaps included.
    pub fn hull(&self) -> Range<u64> {
        let rows_before_last = u64::from(self.depth - 1) * u64::from(self.slice_height) + u64::from(self.height - 1);
        self.offset..self.offset + rows_before_last * self.pitch + self.width
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let mut theirs = other.pieces().peekable();
        self.buffer == other.buffer
            && self.pieces().any(|own| {
                while theirs.next_if(|piece| piece.end <= own.start).is_some() {}
                theirs.peek().is_some_and(|piece| piece.start < own.end)
            })
    }

    /// How many separate stretches of bytes it is.
    pub fn piece_count(&self) -> u64 {
        let gapless = self.pitch == self.width && self.slice_height == self.height;
        if gapless { 1 } else { u64::from(self.height) * u64::from(self.depth) }
    }

    /// Those stretches, in rising order.
    pub fn pieces(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let Self { offset, pitch, height, slice_height, .. } = *self;
        let length = self.bytes().0 / self.piece_count();
        (0..self.piece_count()).map(move |row| {
            let (slice, row) = (row / u64::from(height), row % u64::from(height));
            let start = offset + (slice * u64::from(slice_height) + row) * pitch;
            start..start + length
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    /// It may read as well.
    Write,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Kernel {
    pub code: Code,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: Bytes,
    pub arguments: Vec<Argument>,
    pub time: KernelTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Code {
    /// A function of kernels/builtin.cu. It reads the device's clock.
    BuiltIn(&'static str),
    /// An index into `Plan::user_code`.
    User(u32),
}

/// What the simulator knows of a kernel's length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KernelTime {
    PerBlock(Nanos),
    Whole(Nanos),
    /// As long as it takes to go through its buffers.
    FromTraffic,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Argument {
    Pointer(Region, Access),
    /// Reads and writes, which costs twice the traffic.
    InPlace(Region),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Blas {
    Saxpy {
        a: f32,
        x: Region,
        y: Region,
    },
    /// With no `result`, it goes to a variable on the host.
    Sdot {
        x: Region,
        y: Region,
        result: Option<Region>,
    },
    Sgemm {
        a: Region,
        b: Region,
        c: Region,
        m: i32,
        n: i32,
        k: i32,
    },
}

impl Blas {
    pub fn returns_result(&self) -> bool {
        matches!(self, Self::Sdot { result, .. } if result.is_none_or(|result| result.memory != Memory::Device))
    }
}

impl Op {
    /// The stream that gets this step's work, if it has any of its own.
    pub fn work_stream(&self) -> Option<StreamIndex> {
        match *self {
            Self::Launch { stream, .. }
            | Self::HostFunction { stream, .. }
            | Self::Copy { stream, .. }
            | Self::Memset { stream, .. }
            | Self::Blas { stream, .. } => Some(stream),
            _ => None,
        }
    }

    /// Whether its work is cuwhy's own code, which can read a clock as it starts and ends.
    pub fn can_time_itself(&self) -> bool {
        matches!(self, Self::Launch { kernel: Kernel { code: Code::BuiltIn(_), .. }, .. } | Self::HostFunction { .. })
    }

    /// The stream that the step concerns, with or without work.
    pub fn stream(&self) -> Option<StreamIndex> {
        match *self {
            Self::Allocate { stream, .. } | Self::Free { stream, .. } => stream,
            Self::Order(call) => call.stream(),
            _ => self.work_stream(),
        }
    }

    /// The contents that the step, or its work, reads and writes.
    pub fn accesses(&self) -> SmallVec<[(Region, Access); 3]> {
        use Access::{Read, Write};
        match *self {
            Self::Launch { ref kernel, .. } => {
                let access = |argument: &Argument| match *argument {
                    Argument::Pointer(region, access) => Some((region, access)),
                    Argument::InPlace(region) => Some((region, Write)),
                    _ => None,
                };
                kernel.arguments.iter().filter_map(access).collect()
            }
            Self::Copy { from, to, .. } => smallvec![(from, Read), (to, Write)],
            Self::Memset { region, .. } | Self::HostWrite { region, .. } => smallvec![(region, Write)],
            Self::HostRead { region, .. } => smallvec![(region, Read)],
            Self::Blas { ref routine, .. } => match **routine {
                Blas::Saxpy { x, y, .. } => smallvec![(x, Read), (y, Write)],
                Blas::Sdot { x, y, result } => {
                    [(x, Read), (y, Read)].into_iter().chain(result.map(|result| (result, Write))).collect()
                }
                Blas::Sgemm { a, b, c, .. } => smallvec![(a, Read), (b, Read), (c, Write)],
            },
            _ => SmallVec::new(),
        }
    }

    /// The memory that a kernel of this step goes through pointers to reach.
    pub fn kernel_operands(&self) -> SmallVec<[(Region, Access); 3]> {
        let mut accesses = self.accesses();
        match self {
            Self::Blas { routine, .. } if routine.returns_result() => accesses.truncate(2),
            Self::Launch { .. } | Self::Blas { .. } => {}
            _ => accesses.clear(),
        }
        accesses
    }
}
