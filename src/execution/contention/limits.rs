//! How much of its GPU a kernel fills, from its launch shape and that GPU's own limits.
//!
//! Where a limit is unknown, kernels are taken to fill more of the GPU, never less: two kernels that are wrongly taken
//! to fit together would invent a saving.

use foldhash::HashMap;

use crate::model::{Profile, Share};
use crate::trace::{Bytes, DeviceInfo, Kind, LabelId, LaunchShape, Shape, Trace};

/// What every GPU that CUDA 12 supports has on a multiprocessor, at least.
const LEAST_REGISTERS: u32 = 65_536;
const LEAST_SHARED_MEMORY: Bytes = Bytes::kib(64);
const LEAST_THREADS: u32 = 1024;
/// And how many threads it takes for each block that a multiprocessor can hold, at most.
const THREADS_FOR_A_BLOCK: u32 = 96;
/// A data-centre GPU has more than this.
const FEW_MULTIPROCESSORS: u32 = 16;
/// A replay splits a kernel into no more waves than this.
const MOST_WAVES: u64 = 4;

/// Limits that the trace lacks, and that decided how much of the GPU some kernel was taken to fill.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct UnknownLimits {
    pub multiprocessors: bool,
    pub shared_memory: bool,
}

impl UnknownLimits {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            multiprocessors: self.multiprocessors || other.multiprocessors,
            shared_memory: self.shared_memory || other.shared_memory,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    multiprocessors: Option<u32>,
    shared_memory: Option<Bytes>,
    threads: u32,
    registers: u32,
    blocks: u32,
}

impl Limits {
    pub fn of(info: Option<&DeviceInfo>, profile: Option<&Profile>) -> Self {
        let stated = |limit: fn(&DeviceInfo) -> Option<u32>| info.and_then(limit).filter(|&limit| limit > 0);
        let threads =
            stated(|info| info.threads_per_multiprocessor).or(profile.map(|it| it.threads_per_multiprocessor));
        let threads = threads.unwrap_or(LEAST_THREADS);
        let blocks = stated(|info| info.blocks_per_multiprocessor).or(profile.map(|it| it.blocks_per_multiprocessor));
        Self {
            multiprocessors: stated(|info| info.multiprocessors).or(profile.map(|it| it.multiprocessors)),
            shared_memory: (info.and_then(|info| info.shared_per_multiprocessor).filter(|bytes| bytes.0 > 0))
                .or(profile.and_then(|profile| profile.shared_per_multiprocessor)),
            threads,
            registers: stated(|info| info.registers_per_multiprocessor).unwrap_or(LEAST_REGISTERS),
            blocks: blocks.unwrap_or(threads / THREADS_FOR_A_BLOCK),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Fill {
    /// The share of the device that its blocks take at once; `None` for a kernel whose shape is unknown.
    pub share: Option<f32>,
    /// `None` where it rounds to nothing.
    pub in_replays: Option<Share>,
    /// No limit that went into it had to be assumed.
    pub is_known: bool,
}

/// One device's fills, each worked out when it is first asked for.
pub struct Fills<'a> {
    trace: &'a Trace,
    limits: Limits,
    known: HashMap<LabelId, Fill>,
    pub unknown: UnknownLimits,
}

impl<'a> Fills<'a> {
    pub fn new(trace: &'a Trace, limits: Limits) -> Self {
        Self { trace, limits, known: HashMap::default(), unknown: UnknownLimits::default() }
    }

    #[inline]
    pub fn of(&mut self, id: LabelId) -> Fill {
        *self.known.entry(id).or_insert_with(|| {
            let label = self.trace.labels.get(id);
            match label.shape {
                Shape::Kernel(shape) if product(shape.grid) > 0 && product(shape.block) > 0 => {
                    let (fill, unknown) = fill_of(shape, self.limits);
                    self.unknown = self.unknown.or(unknown);
                    fill
                }
                _ => {
                    let is_known = label.kind != Kind::Kernel;
                    Fill { share: is_known.then_some(0.0), in_replays: None, is_known }
                }
            }
        })
    }
}

fn product(sides: [u32; 3]) -> u64 {
    sides.iter().fold(1, |all, &side| all.saturating_mul(side.into()))
}

fn fill_of(shape: LaunchShape, limits: Limits) -> (Fill, UnknownLimits) {
    let (blocks, threads) = (product(shape.grid), product(shape.block).min(1024).next_multiple_of(32));
    let shared = shape.shared().map_or(0, |bytes| bytes.0);
    let by_shared = limits.shared_memory.unwrap_or(LEAST_SHARED_MEMORY).0 / shared.max(1);
    let by_registers = u64::from(limits.registers) / (u64::from(shape.registers.unwrap_or(0)) * threads).max(1);
    let by_the_rest = by_registers.min(u64::from(limits.threads) / threads).min(limits.blocks.into());
    let multiprocessors = limits.multiprocessors.unwrap_or(FEW_MULTIPROCESSORS);
    let capacity = by_shared.min(by_the_rest).max(1) * u64::from(multiprocessors);
    let share = (blocks as f32 / capacity as f32).min(1.0);
    let (parts, waves) =
        ((share * f32::from(Share::WHOLE)).round() as u16, blocks.div_ceil(capacity).min(MOST_WAVES) as u8);
    let unknown = UnknownLimits {
        multiprocessors: limits.multiprocessors.is_none() && share >= 0.5,
        shared_memory: limits.shared_memory.is_none() && by_shared < by_the_rest && share >= 0.5,
    };
    let is_known = unknown == UnknownLimits::default();
    (Fill { share: Some(share), in_replays: (parts > 0).then_some(Share { parts, waves }), is_known }, unknown)
}
