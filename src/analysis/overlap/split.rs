//! Time, split by what the host and the GPU were doing.

use std::iter::Sum;
use std::ops::{Add, Sub};

use crate::trace::Nanos;

/// The host's state, over all threads. The first that holds for any thread wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// In a call that didn't block, in host work or in an operator.
    Working,
    Blocked,
    /// No such span covers the time: see [`uncovered_name`](super::uncovered_name).
    Uncovered,
}

/// The GPU's state, over all streams. The first that holds for any stream wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gpu {
    Working,
    /// Only a bound or an unrecorded stretch covers the time. That proves neither work nor idleness.
    Unproven,
    Idle,
}

/// `both`, `host_only`, `gpu_only` and `neither` add up to `wall` exactly.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Split(pub(super) [[Nanos; 3]; 3]);

/// Parts of one window can't overflow, and `Nanos`'s saturating sum is slow enough to show in a frame.
fn total([first, second, third]: [Nanos; 3]) -> Nanos {
    first + second + third
}

impl Split {
    pub fn time(&self, host: Host, gpu: Gpu) -> Nanos {
        self.0[host as usize][gpu as usize]
    }

    pub fn host(&self, host: Host) -> Nanos {
        total(self.0[host as usize])
    }

    pub fn gpu(&self, gpu: Gpu) -> Nanos {
        total(self.0.map(|row| row[gpu as usize]))
    }

    pub fn wall(&self) -> Nanos {
        total(self.0.map(total))
    }

    /// Proven overlap.
    pub fn both(&self) -> Nanos {
        self.time(Host::Working, Gpu::Working)
    }

    /// Takes the host's working time beside unproven GPU time, which mustn't count as overlap.
    pub fn host_only(&self) -> Nanos {
        self.host(Host::Working) - self.both()
    }

    /// Takes the rest of the unproven GPU time, which mustn't count as idle.
    pub fn gpu_only(&self) -> Nanos {
        self.wall() - self.host(Host::Working) - self.neither()
    }

    pub fn neither(&self) -> Nanos {
        self.gpu(Gpu::Idle) - self.time(Host::Working, Gpu::Idle)
    }

    /// For drawing: both, host only, GPU only and neither with the unproven time taken out of them, and then that time.
    pub fn with_unproven_apart(&self) -> [Nanos; 5] {
        let (host_only, gpu_only) = (self.time(Host::Working, Gpu::Idle), self.gpu(Gpu::Working) - self.both());
        [self.both(), host_only, gpu_only, self.neither(), self.gpu(Gpu::Unproven)]
    }

    fn combine(self, other: Self, with: impl Fn(Nanos, Nanos) -> Nanos) -> Self {
        Self(std::array::from_fn(|host| std::array::from_fn(|gpu| with(self.0[host][gpu], other.0[host][gpu]))))
    }
}

impl Add for Split {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.combine(other, Nanos::add)
    }
}

impl Sub for Split {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.combine(other, Nanos::sub)
    }
}

impl Sum for Split {
    fn sum<I: Iterator<Item = Self>>(splits: I) -> Self {
        splits.fold(Self::default(), Self::add)
    }
}
