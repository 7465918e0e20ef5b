//! A made-up GPU job. Each step uploads a pageable batch, launches work from inside nested operators, and syncs.

use cuwhy::trace::{
    Bytes, Correlation, DeviceId, Direction, Interval, Kind, LabelId, LaunchShape, Memory, Nanos, Place, Process,
    ProcessId, Shape, Span, StreamId, ThreadId, Trace, TraceBuilder, Transfer,
};

#[derive(Debug, Clone, Copy, Hash)]
pub struct Job {
    /// In all ranks together. The last step is finished, so there are a few more.
    pub spans: usize,
    pub ranks: u32,
    pub threads: u64,
    pub streams: u64,
    /// Operators around each launch.
    pub depth: usize,
    /// Of kernels, and as many of operators. They are used in turn.
    pub names: usize,
    /// In each step.
    pub launches: usize,
    /// Whether each step has a `ProfilerStep` range.
    pub marks_steps: bool,
    /// Operators beside the rest that all overlap each other, as the requests of a server do.
    pub overlapping: usize,
    pub seed: u64,
}

impl Job {
    /// Like a PyTorch training loop: most spans are operators.
    pub fn training(spans: usize) -> Self {
        let (ranks, threads, streams, depth, names, launches) = (1, 1, 1, 8, 60, 300);
        Self { spans, ranks, threads, streams, depth, names, launches, marks_steps: true, overlapping: 0, seed: 1 }
    }

    /// Only calls and their work, with rare syncs.
    pub fn storm(spans: usize) -> Self {
        Self { streams: 4, depth: 0, launches: 1000, marks_steps: false, ..Self::training(spans) }
    }

    pub fn trace(self) -> Trace {
        let mut builder = TraceBuilder::default();
        let names = Names::new(self, &mut builder);
        let mut random = fastrand::Rng::with_seed(self.seed);
        for rank in 0..self.ranks {
            let process = builder.meta.add_process(Process { rank: Some(rank), ..Process::default() });
            Rank { job: self, builder: &mut builder, process, added: 0, calls: 0 }.run(&names, &mut random);
        }
        builder.finish()
    }
}

struct Names {
    launch: LabelId,
    copy: LabelId,
    sync: LabelId,
    pageable_upload: LabelId,
    pinned_upload: LabelId,
    kernels: Vec<LabelId>,
    operators: Vec<LabelId>,
}

impl Names {
    fn new(job: Job, builder: &mut TraceBuilder) -> Self {
        let labels = &mut builder.labels;
        let [launch, copy, sync] = ["cudaLaunchKernel", "cudaMemcpyAsync", "cudaDeviceSynchronize"]
            .map(|name| labels.add(name, Kind::Call, Shape::None));
        let [pageable_upload, pinned_upload] = [Memory::Pageable, Memory::Pinned].map(|from| {
            let bytes = Some(Bytes::mib(1));
            let transfer =
                Transfer { direction: Direction::HostToDevice, bytes, from, to: Memory::Device, batch: None };
            labels.add(&transfer.name(), Kind::Copy, Shape::Copy(transfer))
        });
        let kernel = |number: usize| {
            let grid = [1_u32 << (number % 12), 1, 1];
            let shape = LaunchShape { grid, block: [128, 1, 1], registers: Some(32), ..LaunchShape::default() };
            let name = format!("void at::native::kernel_{number}<4, at::native::FillFunctor<float> >(int, float*)");
            labels.add(&name, Kind::Kernel, Shape::Kernel(shape))
        };
        let kernels = (0..job.names).map(kernel).collect();
        let operator = |number| labels.add(&format!("aten::operator_{number}"), Kind::Operator, Shape::None);
        let operators = (0..job.names).map(operator).collect();
        Self { launch, copy, sync, pageable_upload, pinned_upload, kernels, operators }
    }
}

struct Rank<'a> {
    job: Job,
    builder: &'a mut TraceBuilder,
    process: ProcessId,
    added: usize,
    calls: u32,
}

impl Rank<'_> {
    fn run(mut self, names: &Names, random: &mut fastrand::Rng) {
        let job = self.job;
        let thread = |number| Place::Thread(ThreadId(1 + number));
        let stream = |number| Place::Stream(StreamId { device: DeviceId(0), number: 7 + number });
        // Longer kernels on more streams keep them overlapping, and the host a little ahead.
        let spacing = 4_500 + 200 * job.depth as i64;
        let longest = 2 * spacing * job.streams.min(16) as i64;
        let (mut now, mut step, mut launched) = (1_000, 0, 0);
        while self.added + job.overlapping < job.spans / job.ranks as usize {
            let (step_start, id) = (now, self.next_call());
            self.add(thread(0), names.copy, id, now, now + 100_000);
            self.add(stream(0), names.pageable_upload, id, now + 30_000, now + 101_000);
            now += 101_000;
            let mut free = vec![now; job.streams as usize];
            for _ in 0..job.launches {
                let (id, caller, queue) =
                    (self.next_call(), thread(random.u64(..job.threads)), random.u64(..job.streams));
                let (call, work) = match random.u8(..50) {
                    0 => (names.copy, names.pinned_upload),
                    _ => (names.launch, names.kernels[launched % job.names]),
                };
                let start = now + 100 * job.depth as i64;
                let end = start + random.i64(2_000..6_000);
                for (level, margin) in (0..job.depth).zip((100..).step_by(100)) {
                    let operator = names.operators[(launched + level) % job.names];
                    self.add(caller, operator, None, start - margin, end + margin);
                }
                self.add(caller, call, id, start, end);
                let begins = free[queue as usize].max(end) + 1_000;
                free[queue as usize] = begins + random.i64(1_000..longest);
                self.add(stream(queue), work, id, begins, free[queue as usize]);
                (now, launched) = (end + 100 * job.depth as i64 + random.i64(100..1_000), launched + 1);
            }
            let (drained, id) = (free.into_iter().fold(now, i64::max) + 2_000, self.next_call());
            self.add(thread(0), names.sync, id, now, drained);
            (now, step) = (drained + random.i64(1_000..200_000), step + 1);
            if job.marks_steps {
                let mark = self.builder.labels.add(&format!("ProfilerStep#{step}"), Kind::Range, Shape::None);
                self.add(thread(0), mark, None, step_start, now);
            }
        }
        for _ in 0..job.overlapping {
            let (start, end) = (random.i64(1_000..now / 2), random.i64(now / 2..now));
            self.add(thread(job.threads), names.operators[0], None, start, end);
        }
    }

    fn next_call(&mut self) -> Option<Correlation> {
        self.calls += 1;
        Correlation::new(self.calls)
    }

    fn add(&mut self, place: Place, label: LabelId, correlation: Option<Correlation>, start: i64, end: i64) {
        let span = Span { correlation, ..Span::new(Interval::new(Nanos(start), Nanos(end)), label) };
        self.builder.add(self.process, place, span);
        self.added += 1;
    }
}
