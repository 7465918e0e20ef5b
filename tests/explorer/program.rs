//! A recorded Python program, with stacks, samples and readings written out. Its two steps take 100 ms each.

use std::path::{Path, PathBuf};

use cuwhy::trace::{
    Correlation, Counter, CounterId, DeviceId, Frame, Interval, Kind, Moment, Nanos, Place, Position, ProcessId,
    Reading, Sample, Shape, SiteInterner, Span, StackId, ThreadId, ThreadState, Trace, TraceBuilder,
};
use tempfile::TempDir;

use crate::fixtures::{HOST, Sketch, stream};

pub const SOURCE: &str = "\
def step(batches):
    images = next(batches)
    loss = model(images)
    return loss.item()

for _ in range(2):
    step(batches)
";

/// A folder with the program's file in it.
pub fn saved(text: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("train.py");
    std::fs::write(&file, text).unwrap();
    (folder, file)
}

struct Recording {
    builder: TraceBuilder,
    interner: SiteInterner,
}

fn at(millis: i64) -> Moment {
    Moment { process: ProcessId(0), time: Nanos::millis(millis) }
}

fn frame(function: &str, file: &str, position: Position) -> Frame {
    Frame { function: function.to_owned(), file: file.to_owned(), position }
}

impl Recording {
    fn stack(&mut self, caller: Option<StackId>, frames: &[Frame]) -> Option<StackId> {
        let push = |caller, frame: &Frame| Some(self.interner.push(&mut self.builder.tables, caller, frame.clone()));
        frames.iter().fold(caller, push)
    }

    fn span(&mut self, place: Place, name: &str, id: u32, stack: Option<StackId>, [start, end]: [i64; 2]) {
        let mut label =
            self.builder.labels.add(name, if place == HOST { Kind::Call } else { Kind::Kernel }, Shape::None);
        if let Some(stack) = stack {
            label = self.builder.labels.at_site(label, self.interner.site(&mut self.builder.tables, stack));
        }
        let span = Span::new(Interval::new(at(start).time, at(end).time), label);
        self.builder.add(ProcessId(0), place, Span { correlation: Correlation::new(id), ..span });
    }

    /// One for each millisecond.
    fn samples(&mut self, thread: u64, stack: Option<StackId>, state: ThreadState, [start, end]: [i64; 2]) {
        let (length, thread) = (Nanos::millis(1), ThreadId(thread));
        let samples = (start..end).map(|millis| Sample { start: at(millis), length, thread, stack, state });
        self.builder.tables.samples.extend(samples);
    }
}

/// Each step loads for 60 ms, of which the first collects garbage for 20 and the second sleeps for 20. Then it
/// launches a kernel of 30 ms and one of 8, and waits for them.
pub fn program(file: &Path) -> Trace {
    use ThreadState::*;
    let mut run = Recording { builder: Sketch::new("train.py").builder, interner: SiteInterner::default() };
    run.builder.meta.processes[0].thread_names.insert(ThreadId(2), "logger".to_owned());
    let own = |function, line| frame(function, file.to_str().unwrap(), Position::PythonLine(line));
    let library =
        |function, file: &str| frame(function, &format!("/env/site-packages/{file}"), Position::PythonLine(9));
    let outer = run.stack(None, &[own("<module>", 7)]);
    let loader = run.stack(outer, &[own("step", 2), library("__next__", "torch/dataloader.py")]);
    let native = frame("Resample", "/env/_imaging.so", Position::Offset(0x10));
    let resize = run.stack(loader, &[library("resize", "PIL/Image.py"), native]);
    let to_tensor = run.stack(loader, &[library("to_tensor", "torchvision/functional.py")]);
    let model = [own("step", 3), library("_call_impl", "torch/module.py"), frame("net", "Net", Position::Module)];
    let model = run.stack(outer, &model);
    let linear = [
        frame("fc", "Linear", Position::Module),
        library("forward", "torch/linear.py"),
        frame("aten::addmm", "[64, 512]", Position::Operator),
    ];
    let linear = run.stack(model, &linear);
    let relu = run.stack(model, &[frame("aten::relu", "", Position::Operator)]);
    let item = run.stack(outer, &[own("step", 4)]);
    let log = run.stack(None, &[library("write", "logs/writer.py")]);
    run.span(HOST, "cudaGetDevice", 0, None, [0, 0]);
    for (id, start, pause) in [(1, 0, CollectingGarbage), (4, 100, Asleep)] {
        let time = |from: i64, to: i64| [start + from, start + to];
        run.samples(1, resize, Running, time(0, 30));
        run.samples(1, to_tensor, Running, time(30, 40));
        run.samples(1, loader, pause, time(40, 60));
        run.samples(1, model, Running, time(60, 62));
        run.samples(1, item, Running, time(62, 100));
        run.samples(2, log, WaitingForInterpreterLock, time(0, 40));
        run.span(HOST, "cudaLaunchKernel", id, linear, time(60, 61));
        run.span(stream(7), "gemm", id, None, time(61, 91));
        run.span(HOST, "cudaLaunchKernel", id + 1, relu, time(61, 62));
        run.span(stream(7), "clamp", id + 1, None, time(91, 99));
        run.span(HOST, "cudaDeviceSynchronize", id + 2, item, time(62, 100));
    }
    let tables = &mut run.builder.tables;
    let named = |name: &str| Counter::Named(name.to_owned());
    tables.counters =
        vec![Counter::DeviceMemory(DeviceId(0)), Counter::TensorMemory(DeviceId(0)), named("loss"), named("queue")];
    let gib = f64::from(1 << 30);
    let readings = [
        (0, 20, 2.0 * gib),
        (0, 60, 6.0 * gib),
        (1, 20, gib),
        (1, 160, 5.0 * gib),
        (1, 160, gib),
        (2, 0, 2.5),
        (2, 100, -1.0),
        (3, 50, 7.0),
    ];
    tables.readings =
        readings.map(|(counter, millis, value)| Reading { at: at(millis), counter: CounterId(counter), value }).into();
    run.builder.finish()
}
