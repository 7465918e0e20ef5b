//! `report --by`: GPU and host time in groups, as text, CSV or JSON.

use std::fmt;
use std::io::{self, Write};

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{Page, cut, grouped, wrap};
use crate::analysis::sites::{By, Group, KernelClass, Key, SourcePlace, groups};
use crate::trace::{Frame, Nanos, Position, Process, Source, Trace, percent, printable, spreadsheet_text};

/// Text leaves out the rest, and says so. CSV and JSON have every row.
const MOST_ROWS: usize = 40;

/// `train.py:13 › _run_epoch (transformers/trainer.py:1847)`. Safe to show.
impl fmt::Display for SourcePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = self.own.iter().map(Frame::short_place);
        let library = self.library.iter().map(|frame| frame.function_in(in_package(&frame.file)));
        f.pad(&printable(&own.chain(library).collect::<Vec<_>>().join(" › ")))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// The path from its package's folder on, where it lies in one.
fn in_package(path: &str) -> &str {
    match path.rsplit_once("-packages/") {
        Some((_, inside)) => inside,
        None if path.starts_with('/') => file_name(path),
        None => path,
    }
}

impl fmt::Display for KernelClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Communication => "communication",
            Self::CastOrLayout => "casts and layout",
            Self::Attention => "attention",
            Self::Convolution => "convolution",
            Self::MatrixMultiplication => "matrix multiplication",
            Self::Normalisation => "normalisation and softmax",
            Self::Optimiser => "optimiser",
            Self::Reduction => "reduction",
            Self::Indexing => "indexing and sorting",
            Self::Elementwise => "elementwise",
            Self::OtherKernel => "other kernels",
            Self::Copy => "copies",
            Self::Memset => "memsets",
        })
    }
}

pub(super) fn noun(by: By) -> &'static str {
    match by {
        By::Line => "line",
        By::Operator => "operator",
        By::Module => "module",
        By::Class => "class",
        By::Step => "step",
    }
}

/// Not yet safe to show.
pub(super) fn name(trace: &Trace, by: By, key: &Key) -> String {
    match key {
        Key::Place(place) => place.to_string(),
        Key::ScenarioLine(line) => format!("{}:{line}", file_name(trace.run.as_ref().map_or("", |run| &run.path))),
        Key::Operator(name) | Key::Module(name) => name.clone(),
        Key::Class(class) => class.to_string(),
        Key::Step(process, number) => match trace.meta.process(*process) {
            _ if trace.meta.processes.len() == 1 => format!("step {number}"),
            Process { rank: Some(rank), .. } => format!("rank {rank}, step {number}"),
            other => format!("pid {}, step {number}", other.pid.unwrap_or(process.0.into())),
        },
        Key::Unknown if by == By::Class => "(no GPU work)".to_owned(),
        Key::Unknown => format!("(no {})", noun(by)),
    }
}

#[derive(Serialize)]
struct Row<'a> {
    name: String,
    /// The whole path, for a line of the user's.
    file: Option<&'a str>,
    count: u64,
    gpu_ns: Nanos,
    host_ns: Nanos,
    blocked_ns: Nanos,
    idle_ns: Nanos,
}

fn rows<'a>(trace: &Trace, by: By, groups: &'a [Group]) -> Vec<Row<'a>> {
    let row = |Group { key, cost }: &'a Group| Row {
        name: name(trace, by, key),
        file: if let Key::Place(SourcePlace { own: Some(own), .. }) = key { Some(&own.file[..]) } else { None },
        count: cost.operations,
        gpu_ns: cost.gpu,
        host_ns: cost.host,
        blocked_ns: cost.blocked,
        idle_ns: cost.idle,
    };
    groups.iter().map(row).collect()
}

pub fn write_json(trace: &Trace, by: By, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Report<'a> {
        source: Source,
        by: &'static str,
        rows: Vec<Row<'a>>,
        warnings: &'a [String],
    }
    let (groups, meta) = (groups(trace, by), &trace.meta);
    super::print_json(
        &Report { source: meta.source, by: noun(by), rows: rows(trace, by, &groups), warnings: &meta.warnings },
        out,
    )
}

pub fn write_csv(trace: &Trace, by: By, out: &mut dyn Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record([noun(by), "count", "gpu_ns", "host_ns", "blocked_ns", "idle_ns", "source"])?;
    for row in rows(trace, by, &groups(trace, by)) {
        let times = [row.gpu_ns, row.host_ns, row.blocked_ns, row.idle_ns];
        csv.serialize((spreadsheet_text(&printable(&row.name)), row.count, times, trace.meta.source))?;
    }
    csv.flush()
}

pub fn write_text(trace: &Trace, by: By, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let groups = groups(trace, by);
    let (rows, total) = (rows(trace, by, &groups), groups.iter().map(|group| group.cost.gpu).sum::<Nanos>());
    let heading = format!("{} · {} · by {}", printable(&trace.meta.title), trace.meta.source, noun(by));
    writeln!(out, "{}\n", cut(&heading, page.width))?;
    let mut line = |[gpu, share, count, host, idle]: [String; 5], name: &str| {
        let figures = format!("{gpu:>8} {share:>4} {count:>7} {host:>8} {idle:>8}  ");
        let room = page.width.saturating_sub(figures.chars().count()).max(8);
        writeln!(out, "{figures}{}", if by == By::Module { cut_path(name, room) } else { cut(name, room) })
    };
    line(["GPU", "", "count", "host", "GPU idle"].map(str::to_owned), noun(by))?;
    // A row that costs only host time can matter as much as any.
    let weight = |row: &Row| row.gpu_ns.max(row.idle_ns).max(row.host_ns / 4);
    let mut weights: Vec<Nanos> = rows.iter().map(weight).collect();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let least = weights.get(MOST_ROWS - 1).copied().filter(|_| by != By::Step).unwrap_or_default();
    let shown: Vec<&Row> = rows.iter().filter(|row| weight(row) >= least).take(MOST_ROWS).collect();
    let time = |time: Nanos| if time == Nanos::ZERO { "-".to_owned() } else { time.to_string() };
    for row in &shown {
        let share = if row.count > 0 { percent(row.gpu_ns.share_of(total)) } else { String::new() };
        line([time(row.gpu_ns), share, grouped(row.count), time(row.host_ns), time(row.idle_ns)], &row.name)?;
    }
    let rest =
        (rows.len() > shown.len()).then(|| format!("{} more rows are in --csv and --json.", rows.len() - shown.len()));
    let notes =
        rest.into_iter().chain(note(trace, by, &groups).map(str::to_owned)).chain(trace.meta.warnings.iter().cloned());
    notes.into_iter().try_for_each(|note| writeln!(out, "\n{}", wrap(&printable(&note), page.width).join("\n")))
}

/// A module's path loses its outer modules first, since the inner ones tell rows apart.
fn cut_path(path: &str, width: usize) -> String {
    let tails = path.match_indices('.').map(|(dot, _)| format!("…{}", &path[dot + 1..]));
    let fitting = [path.to_owned()].into_iter().chain(tails).find(|tail| tail.width() <= width);
    cut(fitting.as_deref().unwrap_or(path), width)
}

fn note(trace: &Trace, by: By, groups: &[Group]) -> Option<&'static str> {
    let is_function = |group: &Group| {
        matches!(
            &group.key,
            Key::Place(SourcePlace { own: Some(Frame { position: Position::PythonFunction(_), .. }), .. })
        )
    };
    match by {
        By::Line if groups.iter().any(is_function) => Some(
            "This trace names functions, each by the line that it starts on. `cuwhy record` gives each call's own line.",
        ),
        _ if groups.iter().any(|group| group.key != Key::Unknown) || trace.span_count() == 0 => None,
        By::Line | By::Module => {
            Some("This trace has none. Use `cuwhy record`, or PyTorch's profiler with with_stack=True.")
        }
        By::Operator => Some("This trace has no operators. Use `cuwhy record`, or PyTorch's profiler."),
        By::Step => Some("No steps were found: nothing marks them, and the GPU's work doesn't repeat."),
        By::Class => None,
    }
}
