//! Traces drawn by hand, in microseconds.

use cuwhy::analysis::explain::{Cause, Explanation, Finding};
use cuwhy::report::Page;
use cuwhy::report::explain::{Extras, write_text};
use cuwhy::trace::{
    Bytes, Correlation, DeviceId, Direction, Gap, Interval, Kind, Memory, Nanos, Place, Process, ProcessId, Shape,
    Span, SpanRef, StreamId, ThreadId, Trace, TraceBuilder, Transfer,
};

#[derive(Default)]
pub struct Sketch {
    pub builder: TraceBuilder,
    pub thread: u64,
    process: ProcessId,
    calls: u32,
}

impl Sketch {
    pub fn new() -> Self {
        let mut sketch = Self::default();
        sketch.next_process(None);
        sketch
    }

    pub fn next_process(&mut self, rank: Option<u32>) {
        self.process = self.builder.meta.add_process(Process { rank, ..Process::default() });
    }

    fn add(&mut self, place: Place, name: &str, kind: Kind, shape: Shape, [start, end]: [i64; 2]) {
        let span = Span::new(
            Interval::new(Nanos::micros(start), Nanos::micros(end)),
            self.builder.labels.add(name, kind, shape),
        );
        let correlation = Correlation::new(self.calls)
            .filter(|_| kind == Kind::Call || kind.is_gpu_operation() || name.contains("graph"));
        self.builder.add(self.process, place, Span { correlation, ..span });
    }

    pub fn host(&mut self, name: &str, kind: Kind, time: [i64; 2]) -> &mut Self {
        self.add(Place::Thread(ThreadId(self.thread)), name, kind, Shape::None, time);
        self
    }

    /// The work that is added next belongs to it.
    pub fn call(&mut self, name: &str, time: [i64; 2]) -> &mut Self {
        self.calls += 1;
        self.host(name, Kind::Call, time)
    }

    pub fn kernel(&mut self, name: &str, stream: u64, time: [i64; 2]) -> &mut Self {
        self.add(on(stream), name, Kind::Kernel, Shape::None, time);
        self
    }

    pub fn unrecorded(&mut self, name: &str, stream: u64, time: [i64; 2]) -> &mut Self {
        let shape = if name == Gap::WholeGraph.name() { Shape::Gap(Gap::WholeGraph) } else { Shape::None };
        self.add(on(stream), name, Kind::Unrecorded, shape, time);
        self
    }

    pub fn lost(&mut self, stream: u64, time: [i64; 2]) -> &mut Self {
        self.add(on(stream), "Records lost", Kind::Unrecorded, Shape::None, time);
        self.host("Records lost", Kind::Unrecorded, time)
    }

    pub fn launch(&mut self, at: i64, name: &str, stream: u64, time: [i64; 2]) -> &mut Self {
        self.call("cudaLaunchKernel", [at, at + 4]).kernel(name, stream, time)
    }

    pub fn copy(&mut self, [from, to]: [Memory; 2], bytes: Bytes, stream: u64, time: [i64; 2]) -> &mut Self {
        let direction = if from == Memory::Device { Direction::DeviceToHost } else { Direction::HostToDevice };
        self.add(
            on(stream),
            "copy",
            Kind::Copy,
            Shape::Copy(Transfer { direction, bytes: Some(bytes), from, to, batch: None }),
            time,
        );
        self
    }

    pub fn finish(self) -> Trace {
        self.builder.finish()
    }
}

fn on(number: u64) -> Place {
    Place::Stream(StreamId { device: DeviceId(0), number })
}

pub fn first_named(trace: &Trace, name: &str) -> SpanRef {
    trace.spans().find(|(_, span)| trace.name(span) == name).expect(name).0
}

pub fn finding(explanation: &Explanation, cause: Cause) -> Option<&Finding> {
    explanation.findings.iter().find(|finding| finding.cause == cause)
}

/// What `cuwhy explain --details` prints.
pub fn text_of(trace: &Trace) -> String {
    let (extras, mut text) = (Extras { details: true, ..Extras::default() }, Vec::new());
    write_text(trace, &Explanation::of(trace), &extras, Page::default(), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[track_caller]
pub fn assert_near(got: Nanos, wanted: Nanos, share: f64) {
    assert!((got.share_of(wanted) - 1.0).abs() <= share, "{got} is not within {share} of {wanted}");
}

/// What must hold of any explanation, whatever the trace.
#[track_caller]
pub fn assert_adds_up(explanation: &Explanation) {
    let path = &explanation.critical_path;
    assert_eq!(path.stretches.iter().map(|stretch| stretch.time.duration()).sum::<Nanos>(), explanation.wall);
    assert!(path.stretches.windows(2).all(|pair| pair[0].time.end <= pair[1].time.start));
    assert_eq!(path.by_cause.iter().map(|share| share.time).sum::<Nanos>(), explanation.wall);
    for rank in &explanation.breakdown.ranks {
        assert_eq!(rank.whole.total(), explanation.steady_wall());
    }
    let savings: Vec<_> = explanation.findings.iter().map(Finding::likely_saving).collect();
    assert!(explanation.findings.is_sorted_by_key(|finding| finding.one_off));
    // Host time gives way to a wait without which it would be hidden.
    let ranked = explanation
        .findings
        .iter()
        .filter(|finding| !finding.one_off && !matches!(finding.cause, Cause::HostCode | Cause::LaunchBound));
    assert!(ranked.filter_map(Finding::likely_share).is_sorted_by(|a, b| a + 1e-6 >= *b));
    assert!(savings.into_iter().flatten().all(|saving| (Nanos::ZERO..=explanation.wall).contains(&saving)));
}
