//! When a process was capturing a stream. A launch made then only adds a node to a graph, so no work of it is missing.
//! Any thread may make one: PyTorch captures a backward pass on a thread of its own.

use super::{Effect, Interval, Nanos};

#[derive(Debug, Clone, Default)]
pub struct Captures {
    begins: Vec<Nanos>,
    ends: Vec<Nanos>,
}

impl Captures {
    /// From the starts of the calls that begin and end captures, in any order.
    pub fn new(calls: impl IntoIterator<Item = (Nanos, Effect)>) -> Self {
        let mut captures = Self::default();
        for (start, effect) in calls {
            if effect == Effect::BeginCapture { &mut captures.begins } else { &mut captures.ends }.push(start);
        }
        captures.begins.sort_unstable();
        captures.ends.sort_unstable();
        captures
    }

    /// Those that both began and ended, in order.
    pub fn whole(&self) -> impl Iterator<Item = Interval> {
        let end =
            |&begin: &Nanos| Some(Interval::new(begin, *self.ends.get(self.ends.partition_point(|&end| end < begin))?));
        self.begins.iter().filter_map(end)
    }

    /// A capture that ends without having begun was open when the trace started.
    pub fn is_open_at(&self, time: Nanos) -> bool {
        let count_until = |starts: &[Nanos], time| starts.partition_point(|&start| start <= time);
        let open_at_start = count_until(&self.ends, self.begins.first().copied().unwrap_or(Nanos::MAX));
        open_at_start + count_until(&self.begins, time) > count_until(&self.ends, time)
    }
}
