//! Traces written as the programs that would make them. Times are in milliseconds.

use cuwhy::trace::{
    Correlation, DeviceId, DeviceInfo, Direction, Interval, Kind, Nanos, Place, Process, ProcessId, Shape, Span,
    StreamId, ThreadId, Trace, TraceBuilder, Transfer,
};

const CALL: Nanos = Nanos::micros(1);

/// One process, with one thread and one stream.
pub struct Program<'a> {
    builder: &'a mut TraceBuilder,
    process: ProcessId,
    now: Nanos,
    /// When the stream's work ends.
    free: Nanos,
    calls: u32,
}

pub fn job(ranks: u32, program: impl FnMut(&mut Program)) -> Trace {
    job_on("H100", ranks, program)
}

/// Runs the program once for each rank.
pub fn job_on(gpu: &str, ranks: u32, mut program: impl FnMut(&mut Program)) -> Trace {
    let mut builder = TraceBuilder::default();
    for rank in 0..ranks {
        let devices = [(DeviceId(0), DeviceInfo { name: gpu.into(), ..DeviceInfo::default() })].into();
        let process = builder.meta.add_process(Process { rank: Some(rank), devices, ..Process::default() });
        // Ranks' clocks needn't agree.
        let now = Nanos::micros(777) * i64::from(rank);
        program(&mut Program { builder: &mut builder, process, now, free: now, calls: 0 });
    }
    builder.finish()
}

fn millis(count: f64) -> Nanos {
    Nanos::rounded(count * 1e6)
}

impl Program<'_> {
    pub fn rank(&self) -> u32 {
        self.process.0
    }

    /// Time in which the trace shows nothing.
    pub fn pause(&mut self, time: f64) -> &mut Self {
        self.now += millis(time);
        self
    }

    pub fn host(&mut self, time: f64) -> &mut Self {
        self.on_thread("host code", Kind::Operator, millis(time))
    }

    pub fn call(&mut self, name: &str, time: f64) -> &mut Self {
        self.on_thread(name, Kind::Call, millis(time))
    }

    pub fn launch(&mut self, kernel: &str, time: f64) -> &mut Self {
        self.on_thread("cudaLaunchKernel", Kind::Call, CALL).on_stream(kernel, Kind::Kernel, Shape::None, time)
    }

    pub fn launch_unrecorded(&mut self, time: f64) -> &mut Self {
        self.on_thread("cudaLaunchKernel", Kind::Call, CALL).on_stream("lost", Kind::Unrecorded, Shape::None, time)
    }

    pub fn upload(&mut self, time: f64) -> &mut Self {
        let shape = Shape::Copy(Transfer { direction: Direction::HostToDevice, ..Transfer::default() });
        self.on_thread("cudaMemcpyAsync", Kind::Call, CALL).on_stream("Memcpy HtoD", Kind::Copy, shape, time).sync()
    }

    pub fn sync(&mut self) -> &mut Self {
        self.wait("cudaDeviceSynchronize")
    }

    /// Runs a kernel between two events, and waits for the second.
    pub fn timed(&mut self, kernel: &str, time: f64) -> &mut Self {
        self.call("cudaEventRecord", 0.001).launch(kernel, time).call("cudaEventRecord", 0.001);
        self.wait("cudaEventSynchronize")
    }

    pub fn range(&mut self, name: Option<String>, inside: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.now;
        inside(self);
        if let Some(name) = name {
            self.add(Place::Thread(ThreadId(1)), &name, Kind::Range, Shape::None, Interval::new(start, self.now));
        }
        self
    }

    fn wait(&mut self, call: &str) -> &mut Self {
        self.on_thread(call, Kind::Call, self.free.max(self.now) - self.now + CALL)
    }

    fn on_thread(&mut self, name: &str, kind: Kind, time: Nanos) -> &mut Self {
        (self.now, self.calls) = (self.now + time, self.calls + 1);
        self.add(Place::Thread(ThreadId(1)), name, kind, Shape::None, Interval::new(self.now - time, self.now))
    }

    fn on_stream(&mut self, name: &str, kind: Kind, shape: Shape, time: f64) -> &mut Self {
        let start = self.free.max(self.now);
        self.free = start + millis(time);
        self.add(Place::Stream(StreamId::default()), name, kind, shape, Interval::new(start, self.free))
    }

    fn add(&mut self, place: Place, name: &str, kind: Kind, shape: Shape, time: Interval) -> &mut Self {
        let correlation = Correlation::new(self.calls).filter(|_| !matches!(kind, Kind::Range | Kind::Operator));
        let span = Span::new(time, self.builder.labels.add(name, kind, shape));
        self.builder.add(self.process, place, Span { correlation, ..span });
        self
    }
}

/// A factor around 1, close to normal.
pub fn off_by(random: &mut fastrand::Rng, deviation: f64) -> f64 {
    1.0 + deviation * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)
}
