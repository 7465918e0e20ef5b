//! What each operation occupies in a replay, and how much an upload and a download slow each other.

use std::collections::BTreeMap;

use super::limits::Fills;
use crate::execution::joined::{Joined, Part};
use crate::execution::tolerances::{COPY_OVERLAP, KERNEL_OVERLAP, LARGE_COPY};
use crate::model::{Occupancy, Profile, WorkIndex};
use crate::trace::{DeviceId, Direction, Interval, Nanos};

/// Of one part.
#[derive(Debug, Clone, Default)]
pub struct Occupancies {
    first: u32,
    /// Empty where no device has two streams.
    by_operation: Vec<Occupancy>,
    duplex_times: BTreeMap<WorkIndex, Nanos>,
    pub duplex: f64,
}

impl Occupancies {
    #[inline]
    pub fn get(&self, work: WorkIndex) -> Occupancy {
        self.by_operation.get((work.0 - self.first) as usize).copied().unwrap_or(Occupancy::Nothing)
    }

    pub fn add_device(&mut self, joined: &Joined, part: &Part, device: DeviceId, fills: &mut Fills) {
        self.first = part.operations.start;
        self.by_operation.resize(part.operations.len(), Occupancy::Nothing);
        // The last copy each way, and the kernels that are running with their shares.
        let mut copies: [Option<(WorkIndex, Interval)>; 2] = [None; 2];
        let mut kernels: Vec<(Nanos, f32)> = Vec::new();
        for &work in joined.by_start(device) {
            let (operation, meaning) = (joined.operation(work), joined.meaning(work));
            let time = operation.time;
            // A graph's nodes keep their own order and times.
            let is_alone = joined.call(operation.call).operations.len() == 1;
            let occupancy = if let Some(way) = meaning.way() {
                let side = usize::from(way == Direction::DeviceToHost);
                if !is_alone || copies[side].is_some_and(|(_, before)| before.end > time.start + COPY_OVERLAP) {
                    continue;
                }
                copies[side] = Some((work, time));
                if let Some((other, both)) =
                    copies[1 - side].and_then(|(other, its)| Some((other, its.intersection(time)?)))
                {
                    [work, other]
                        .into_iter()
                        .for_each(|copy| *self.duplex_times.entry(copy).or_default() += both.duration());
                }
                Occupancy::CopyEngine
            } else {
                // A collective's duration is mostly waiting, and others run beside it.
                let fill = fills.of(operation.label);
                let Some(share) = fill.in_replays.filter(|_| !meaning.is_communication) else { continue };
                kernels.retain(|&(end, _)| end > time.start + KERNEL_OVERLAP);
                let own = fill.share.unwrap_or(0.0);
                if kernels.iter().map(|(_, share)| share).sum::<f32>() + own > 1.0 {
                    continue;
                }
                kernels.push((time.end, own));
                if is_alone { Occupancy::Multiprocessors(share) } else { Occupancy::Nothing }
            };
            self.by_operation[(work.0 - self.first) as usize] = occupancy;
        }
    }

    /// Copies that ran alone give each way's rate, and the others show how much of it is lost to a copy the other way.
    /// Where none show it, only a profile can. Returns how long each copy had another beside it.
    pub fn finish(&mut self, joined: &Joined, part: &Part, profile: Option<&Profile>) -> Vec<(WorkIndex, Nanos)> {
        let (mut lost, mut together) = (0.0, 0.0);
        for way in
            [Direction::HostToDevice, Direction::DeviceToHost].into_iter().filter(|_| !self.duplex_times.is_empty())
        {
            let is_large = |&work: &WorkIndex| {
                let meaning = joined.meaning(work);
                meaning.way() == Some(way) && !meaning.is_pageable() && meaning.bytes() >= LARGE_COPY
            };
            let copies = part.operations().filter(|&work| self.get(work) == Occupancy::CopyEngine).filter(is_large);
            let copies = copies.map(|work| {
                let beside = self.duplex_times.get(&work).copied().unwrap_or_default();
                [
                    joined.operation(work).time.duration().as_f64(),
                    joined.meaning(work).bytes().0 as f64,
                    beside.as_f64(),
                ]
            });
            let (alone, shared): (Vec<_>, Vec<_>) = copies.partition(|[time, _, beside]| *beside <= time / 20.0);
            let (time_alone, bytes_alone) =
                alone.iter().fold((0.0, 0.0), |sum, [time, bytes, _]| (sum.0 + time, sum.1 + bytes));
            for [time, bytes, beside] in shared.into_iter().filter(|_| bytes_alone > 0.0) {
                lost += time - bytes * time_alone / bytes_alone;
                together += beside;
            }
        }
        let otherwise = profile.map_or(1.0, |profile| profile.rates.duplex);
        self.duplex = if together > 0.0 { (1.0 - lost / together).clamp(0.5, 1.0) } else { otherwise };
        std::mem::take(&mut self.duplex_times).into_iter().collect()
    }
}
