//! The explorer's frame time, memory and slowest key, at 200x50 and every zoom.
//!
//! `cargo bench --bench explorer` takes a million spans; `cargo bench --bench explorer -- 100000000` takes that many
//! and needs about 7 GiB while it builds them. A frame is a key, a draw, and the bytes for the terminal.

mod workload;

use std::error::Error;
use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use crossterm::event::Event;
use cuwhy::analysis::overlap;
use cuwhy::internals::execution::Blocking;
use cuwhy::internals::tui::keys::key_named;
use cuwhy::internals::tui::{App, Background, Document, Theme};
use cuwhy::trace::{
    Counter, CounterId, DeviceId, Frame, Moment, ProcessId, Reading, Sample, SiteInterner, ThreadId, ThreadState, Trace,
};
use ratatui::backend::CrosstermBackend;
use ratatui::layout::Rect;
use ratatui::{Terminal, TerminalOptions, Viewport};
use workload::Job;

/// A name, ranks, and streams in each.
const SHAPES: [(&str, u32, u64); 4] = [("8 streams", 1, 8), ("8 ranks", 8, 4), ("100 streams", 1, 100), SAMPLED];
/// A tenth of its "spans" are samples, and a tenth are readings.
const SAMPLED: (&str, u32, u64) = ("8 streams with samples and readings", 1, 8);
/// Makes glibc hand freed lists back, so that the resident size counts only what is in use. It would slow the frames,
/// so memory and time are measured in processes of their own.
const GIVE_MEMORY_BACK: (&str, &str) = ("MALLOC_MMAP_THRESHOLD_", "32768");

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let numbers: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let spans = numbers.first().copied().unwrap_or(1_000_000);
    match numbers.get(1) {
        Some(&shape) if std::env::var_os(GIVE_MEMORY_BACK.0).is_some() => measure_memory(spans, SHAPES[shape]),
        Some(&shape) => measure_time(spans, SHAPES[shape]),
        None => (0..SHAPES.len()).try_for_each(|shape| {
            let mut alone = Command::new(std::env::current_exe()?);
            alone.args([spans, shape].map(|number| number.to_string())).status()?;
            alone.envs([GIVE_MEMORY_BACK]).status()?;
            Ok(())
        }),
    }
}

fn trace(spans: usize, shape @ (_, ranks, streams): (&str, u32, u64)) -> Trace {
    let rows = if shape == SAMPLED { spans / 10 } else { 0 };
    let mut trace =
        Job { ranks, streams, depth: 1, names: 200, launches: 200, ..Job::training(spans - 2 * rows) }.trace();
    if rows > 0 {
        add_samples_and_readings(&mut trace, rows as i64);
    }
    trace
}

/// Stacks of 12 frames. Each frame changes half as often as the one inside it, and the innermost with each sample.
fn add_samples_and_readings(trace: &mut Trace, rows: i64) {
    let (extent, mut interner) = (trace.extent().unwrap_or_default(), SiteInterner::default());
    let (tables, length, mut random) = (&mut trace.tables, extent.duration() / rows, fastrand::Rng::with_seed(1));
    let stack_of = |number: u32| {
        let frame =
            |depth: u32| Frame::parse(&format!("/job/model.py({}): layer_{depth}", 2 * depth + (number >> depth & 1)));
        (0..12).rev().fold(None, |caller, depth| Some(interner.push(tables, caller, frame(depth))))
    };
    let stacks: Vec<_> = (0..1 << 12).map(stack_of).collect();
    let (device, named) = (DeviceId(0), Counter::Named("loss".to_owned()));
    tables.counters = vec![Counter::DeviceMemory(device), Counter::TensorMemory(device), named];
    for (row, &stack) in (0..rows).zip(stacks.iter().cycle()) {
        let start = Moment { process: ProcessId(0), time: extent.start + length * row };
        let state = if random.u8(..8) == 0 { ThreadState::Asleep } else { ThreadState::Running };
        tables.samples.push(Sample { start, length, thread: ThreadId(1), stack, state });
        tables.readings.push(Reading { at: start, counter: CounterId(row as u32 % 3), value: random.u32(..).into() });
    }
}

fn resident_bytes() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon")?;
    Ok(1024.0 * kib.trim_end_matches("kB").trim().parse::<f64>()?)
}

struct Screen {
    app: App,
    terminal: Terminal<CrosstermBackend<io::BufWriter<io::Sink>>>,
    is_waiting: bool,
}

impl Screen {
    fn open(document: Document) -> io::Result<Self> {
        let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, 200, 50)) };
        let terminal = Terminal::with_options(CrosstermBackend::new(io::BufWriter::new(io::sink())), options)?;
        let mut screen =
            Self { app: App::new(Theme::default(), Background::threaded().0), terminal, is_waiting: false };
        screen.app.show(document, None);
        screen.settle();
        Ok(screen)
    }

    fn press(&mut self, key: &str) -> Duration {
        let (event, start) = (Event::Key(key_named(key).expect("a key")), Instant::now());
        self.app.handle(&event);
        let frame = self.terminal.draw(|frame| self.app.draw(frame.buffer_mut())).expect("a sink takes all");
        let took = start.elapsed();
        let text: String = frame.buffer.content.iter().map(|cell| cell.symbol()).collect();
        self.is_waiting = ["Working out", "Counting…", "counting…"].iter().any(|sign| text.contains(sign));
        took
    }

    /// Presses a harmless key until background work is done, and gives the slowest press.
    fn settle(&mut self) -> Duration {
        let mut slowest = self.press("M");
        while self.is_waiting {
            std::thread::sleep(Duration::from_millis(20));
            slowest = slowest.max(self.press("M"));
        }
        slowest
    }
}

fn measure_memory(spans: usize, shape @ (name, ..): (&str, u32, u64)) -> Outcome {
    let before = resident_bytes()?;
    let mut screen = Screen::open(Document::new(trace(spans, shape)))?;
    let opened = (resident_bytes()? - before) / spans as f64;
    screen.press("b");
    screen.settle();
    let asked = (resident_bytes()? - before) / spans as f64;
    writeln!(
        io::stdout(),
        "{spans} spans, {name}: {opened:.1} bytes a span; {asked:.1} once a selection has started any analysis"
    )?;
    Ok(())
}

fn measure_time(spans: usize, shape @ (name, ..): (&str, u32, u64)) -> Outcome {
    let trace = trace(spans, shape);
    let (blocking, splitting) = (Blocking::of(&trace), Instant::now());
    std::hint::black_box(overlap::whole(&trace, &blocking));
    let (splitting, indexing) = (splitting.elapsed(), Instant::now());
    let document = Document::new(trace);
    let (indexing, mut screen) = (indexing.elapsed(), Screen::open(document)?);

    // Each zoom is entered cold, and each pan moves to spans that no frame has read.
    let mut frames = Vec::new();
    // The second round has the last rows in view, which sum up all the streams.
    for first_keys in ["0", "0 j PgDn PgDn PgDn PgDn Esc"] {
        for key in first_keys.split(' ') {
            screen.press(key);
        }
        screen.settle();
        for _ in 0..45 {
            let mut times = ["w", "d", "d", "d", "a", "a", "a"].map(|key| screen.press(key));
            times.sort();
            frames.push(times);
        }
    }
    let (worst_zoom, slowest) = (frames.iter().map(|times| times[3]).max(), frames.iter().map(|times| times[6]).max());

    let mut slowest_key = (Duration::ZERO, "");
    for keys in [
        "0 / k e r n e l _ 1 7 Enter",
        "n n N 6",
        "j j o O v d d l v",
        "Esc Esc & H t o D Enter 4",
        "j PgDn 5 j b b x x",
        "Esc Esc Esc 0 t",
        "j j → ← t",
        "→ j w d 8",
        "j → → 1 k k k k L L",
    ] {
        slowest_key = keys.split(' ').map(|key| (screen.press(key), key)).fold(slowest_key, Ord::max);
        slowest_key = slowest_key.max((screen.settle(), "while counting"));
    }
    writeln!(
        io::stdout(),
        "{spans} spans, {name}: frame {:.2?} at the worst zoom (median of 7), {:.2?} at most; slowest key {:.1?} \
         ({}); indexed in {indexing:.2?}; the whole overlap split alone takes {splitting:.2?}",
        worst_zoom.unwrap_or_default(),
        slowest.unwrap_or_default(),
        slowest_key.0,
        slowest_key.1,
    )?;
    Ok(())
}
