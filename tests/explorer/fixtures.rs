//! Traces with times written out, so that screens don't change with the simulator.

use cuwhy::trace::{
    Bytes, Certainty, Correlation, DeviceId, Direction, Interval, Kind, Label, LaunchShape, Memory, Nanos, Place,
    Process, ProcessId, Shape, Span, StreamId, ThreadId, Trace, TraceBuilder, Transfer,
};

pub const HOST: Place = Place::Thread(ThreadId(1));

pub fn stream(number: u64) -> Place {
    Place::Stream(StreamId { device: DeviceId(0), number })
}

pub struct Sketch {
    pub builder: TraceBuilder,
    process: ProcessId,
}

impl Sketch {
    pub fn new(title: &str) -> Self {
        let mut sketch = Self { builder: TraceBuilder::default(), process: ProcessId(0) };
        sketch.builder.meta.title = title.to_owned();
        sketch.next_rank();
        sketch
    }

    pub fn next_rank(&mut self) {
        let (rank, thread_names) =
            (Some(self.builder.meta.processes.len() as u32), [(ThreadId(1), "main".to_owned())].into());
        self.process = self.builder.meta.add_process(Process { rank, thread_names, ..Process::default() });
    }

    /// Times are in microseconds; an id of 0 is none.
    pub fn add(&mut self, place: Place, (name, kind, shape): (&str, Kind, Shape), id: u32, start: i64, end: i64) {
        let certainty = match name {
            "bounded" => Certainty::Bound,
            "worked out" => Certainty::Inferred,
            _ => Certainty::Exact,
        };
        let name = self.builder.labels.intern_name(name);
        let label = self.builder.labels.intern(Label { name, kind, shape, certainty, site: None });
        let span = Span::new(Interval::new(Nanos::micros(start), Nanos::micros(end)), label);
        self.builder.add(self.process, place, Span { correlation: Correlation::new(id), ..span });
    }

    pub fn finish(self) -> Trace {
        self.builder.finish()
    }
}

pub fn plain(name: &str, kind: Kind) -> (&str, Kind, Shape) {
    (name, kind, Shape::None)
}

pub fn copy(direction: Direction, from: Memory, to: Memory) -> (&'static str, Kind, Shape) {
    ("copy", Kind::Copy, Shape::Copy(Transfer { direction, bytes: Some(Bytes::mib(16)), from, to, batch: None }))
}

/// An upload, two kernels, and an `item()` that waits for them.
pub fn training_step(gemm_micros: i64) -> Trace {
    let mut sketch = Sketch::new("step.json");
    let shape = LaunchShape { grid: [264, 1, 1], block: [256, 1, 1], registers: Some(32), ..LaunchShape::default() };
    let (gemm_end, launch) = (700 + gemm_micros, plain("cudaLaunchKernel", Kind::Call));
    sketch.add(HOST, plain("ProfilerStep#1", Kind::Range), 0, 0, gemm_end + 1100);
    sketch.add(HOST, plain("aten::copy_", Kind::Operator), 0, 0, 100);
    sketch.add(HOST, plain("cudaMemcpyAsync", Kind::Call), 1, 20, 30);
    sketch.add(stream(7), copy(Direction::HostToDevice, Memory::Pinned, Memory::Device), 1, 40, 700);
    sketch.add(HOST, plain("aten::linear", Kind::Operator), 0, 120, 600);
    sketch.add(HOST, plain("aten::mm", Kind::Operator), 0, 150, 500);
    sketch.add(HOST, launch, 2, 300, 310);
    sketch.add(
        stream(7),
        ("void blas::gemm<float, 128>(float const*, float*)", Kind::Kernel, Shape::Kernel(shape)),
        2,
        700,
        gemm_end,
    );
    sketch.add(HOST, launch, 3, 620, 630);
    sketch.add(stream(9), plain("relu", Kind::Kernel), 3, 640, 645);
    sketch.add(HOST, plain("aten::item", Kind::Operator), 0, 780, gemm_end + 20);
    sketch.add(HOST, plain("cudaDeviceSynchronize", Kind::Call), 4, 800, gemm_end + 5);
    sketch.add(HOST, plain("cudaMemcpyAsync", Kind::Call), 5, gemm_end + 300, gemm_end + 310);
    sketch.add(
        stream(9),
        copy(Direction::DeviceToHost, Memory::Device, Memory::Pinned),
        5,
        gemm_end + 320,
        gemm_end + 1100,
    );
    sketch.finish()
}

/// One wide span of each kind of GPU work.
pub fn every_kind() -> Trace {
    let mut sketch = Sketch::new("kinds");
    let kinds = [
        plain("kernel", Kind::Kernel),
        copy(Direction::HostToDevice, Memory::Pinned, Memory::Device),
        copy(Direction::DeviceToHost, Memory::Device, Memory::Pinned),
        copy(Direction::DeviceToDevice, Memory::Device, Memory::Device),
        plain("memset", Kind::Memset),
        plain("bounded", Kind::Kernel),
        plain("graph", Kind::Unrecorded),
    ];
    (1..).zip(kinds).for_each(|(number, kind)| sketch.add(stream(number), kind, 0, 0, 1000));
    sketch.add(HOST, plain("prepare", Kind::HostWork), 0, 0, 1000);
    sketch.finish()
}

pub fn ranks(count: usize, streams: u64) -> Trace {
    let mut sketch = Sketch::new("ranks");
    for rank in 0..count {
        (rank > 0).then(|| sketch.next_rank());
        for number in 0..streams {
            let (id, start) = (number as u32 + 1, 10 * number as i64);
            sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, start, start + 5);
            sketch.add(stream(number), plain(&format!("work{number}"), Kind::Kernel), id, start + 20, start + 500);
        }
    }
    sketch.finish()
}

/// Names that a terminal would obey, wide letters, spans of no length, and times near the limits.
pub fn awkward() -> Trace {
    let mut sketch = Sketch::new("\x1b]0;title\x07 核函数");
    let far = 1_700_000_000_000_000;
    for (id, name) in (1..).zip(["\x1b[2J\x07", "核函数核函数核函数核函数", "", "e\u{301}\u{202e}", &"x".repeat(3000)])
    {
        let start = far + 1000 * i64::from(id);
        sketch.add(HOST, plain(name, Kind::Range), 0, far, start + 900);
        sketch.add(HOST, plain(name, Kind::Call), id, start, start);
        sketch.add(stream(u64::MAX), plain(name, Kind::Kernel), id, start - 5, start + 1500);
    }
    sketch.add(HOST, plain("long ago", Kind::Call), 0, 0, 0);
    sketch.finish()
}
