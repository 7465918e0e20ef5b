//! Managed memory moved on demand, a page at a time, while a kernel or the host waited. How long either would take with
//! the memory in place isn't known, so there is no saving.

use super::{Diagnosis, Episode, Host, IsTaken, Slowed, Source};
use crate::execution::{Evidence, Execution, Role};
use crate::trace::tables::of_process;
use crate::trace::{Counter, Direction, Interval, Kind, Layer, Nanos, ProcessId, Shape, Trace};

/// A fault takes some tens of microseconds. Faults closer together than this are one stretch of paging.
const LONGEST_PAUSE: Nanos = Nanos::millis(2);

pub struct PageFaults;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Host,
    Gpu,
}

/// When one side was paging. Sorted and apart.
fn paging(trace: &Trace, process: ProcessId, side: Side) -> Vec<Interval> {
    let counted = of_process(&trace.tables.readings, process).iter().filter(|reading| {
        match trace.tables.counters[reading.counter.index()] {
            Counter::HostFaults => side == Side::Host,
            Counter::GpuFaults(_) => side == Side::Gpu,
            _ => false,
        }
    });
    let mut times: Vec<Interval> = counted.map(|reading| Interval::new(reading.at.time, reading.at.time)).collect();
    let sides = trace.labels.iter().map(|(_, label)| match (label.kind, label.shape, trace.labels.name(label.name)) {
        (Kind::PageFault, _, name) => Some(if name.starts_with("CPU") { Side::Host } else { Side::Gpu }),
        (Kind::Migration, Shape::Copy(copy), name) if Role::OnDemand.fits(name) => {
            Some(if copy.direction == Direction::DeviceToHost { Side::Host } else { Side::Gpu })
        }
        _ => None,
    });
    let sides: Vec<Option<Side>> = sides.collect();
    let notes =
        trace.tracks_of(process).filter(|(_, track)| track.key.layer == Layer::Notes && sides.contains(&Some(side)));
    let spans = notes.flat_map(|(_, track)| track.lanes()).flat_map(|lane| lane.iter());
    times.extend(spans.filter(|span| sides[span.label.index()] == Some(side)).map(|span| span.time));
    times.sort_by_key(|time| time.start);
    times.dedup_by(|later, earlier| {
        let is_near = later.start - earlier.end < LONGEST_PAUSE;
        *earlier = if is_near { earlier.hull(*later) } else { *earlier };
        is_near
    });
    times
}

impl Diagnosis for PageFaults {
    fn episodes(&self, host: &Host, _: IsTaken) -> Vec<Episode> {
        let paging = paging(host.trace, host.parts[host.part].process, Side::Host);
        let steady: Vec<Interval> = host.time.clipped(&paging).collect();
        let code = host.code().flat_map(|(code, time)| {
            time.clipped(&steady).map(|time| Episode::stated(time, Source::Code { line: None, stack: code.stack }))
        });
        let seen: Vec<Episode> = code.collect();
        if seen.is_empty() { steady.iter().map(|&time| Episode::stated(time, Source::Unnamed)).collect() } else { seen }
    }

    fn slowed(&self, trace: &Trace, execution: &Execution, part: usize) -> Vec<Slowed> {
        let paging = paging(trace, execution.parts[part].process, Side::Gpu);
        let operations = execution.steady_operations(part).take_while(|_| !paging.is_empty());
        let kernels = operations.filter(|&work| execution.meaning(work).kind == Kind::Kernel).map(|work| {
            let time = execution.operation(work).time.clipped(&paging).map(Interval::duration).sum();
            Slowed { work, time, evidence: Evidence::Stated }
        });
        kernels.filter(|slowed| slowed.time > Nanos::ZERO).collect()
    }
}
