//! One line of a comparison.

use super::samples::Samples;
use super::statistics::{Change, HOST_RUN_NOISE, RUN_NOISE, Series, Verdict};
use crate::analysis::explain::Cause;
use crate::analysis::overlap::Split;
use crate::trace::{Kind, Nanos, printable, short_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Both,
    HostOnly,
    GpuOnly,
    Neither,
}

impl Part {
    pub(super) fn of(split: &Split) -> [(Self, Nanos); 4] {
        [
            (Self::Both, split.both()),
            (Self::HostOnly, split.host_only()),
            (Self::GpuOnly, split.gpu_only()),
            (Self::Neither, split.neither()),
        ]
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Both => ("both", "Both working"),
            Self::HostOnly => ("host_only", "Host only"),
            Self::GpuOnly => ("gpu_only", "GPU only"),
            Self::Neither => ("neither", "Neither"),
        }
    }
}

/// A part of a run's time. Together they make the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stretch {
    StartUp,
    /// What is no start-up before the first steady step, with the warm-up steps' own work.
    Before,
    InSteps,
    BetweenSteps,
    After,
    ShutDown,
}

impl Stretch {
    pub(super) const ALL: [Self; 6] =
        [Self::StartUp, Self::Before, Self::InSteps, Self::BetweenSteps, Self::After, Self::ShutDown];

    pub fn is_judged(self) -> bool {
        !matches!(self, Self::StartUp | Self::ShutDown)
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::StartUp => ("start_up", "Start-up"),
            Self::Before => ("before", "Warm-up and earlier work"),
            Self::InSteps => ("in_steps", "In the steps"),
            Self::BetweenSteps => ("between_steps", "Between the steps"),
            Self::After => ("after", "After the last step"),
            Self::ShutDown => ("shut_down", "Shut-down"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Wall,
    /// A step and the time until the next one.
    Period,
    /// A whole run, without its start-up and shut-down.
    Job,
    Stretch(Stretch),
    Overlap(Part),
    Blocked(Cause),
    /// Every span of one kind and name.
    Spans(Kind, String),
    /// The GPU work that a line or an operator launched, or its own time on the host without waits for the GPU.
    Code {
        code: Code,
        on_gpu: bool,
        name: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Code {
    Line,
    Operator,
}

impl Subject {
    /// Its name in JSON: for spans, the whole name as the source wrote it.
    pub fn key(&self) -> &str {
        match self {
            Self::Wall => "wall",
            Self::Period => "period",
            Self::Job => "job",
            Self::Stretch(stretch) => stretch.names().0,
            Self::Overlap(part) => part.names().0,
            Self::Blocked(cause) => cause.key(),
            Self::Spans(_, name) | Self::Code { name, .. } => name,
        }
    }

    /// Short, and safe to show.
    pub fn title(&self) -> String {
        match self {
            Self::Wall => "Wall time".to_owned(),
            Self::Period => "With the time until the next".to_owned(),
            Self::Job => "The whole job".to_owned(),
            Self::Stretch(stretch) => stretch.names().1.to_owned(),
            Self::Overlap(part) => part.names().1.to_owned(),
            Self::Blocked(cause) => cause.to_string(),
            Self::Spans(Kind::Kernel, name) => printable(&short_name(name)).into_owned(),
            Self::Spans(_, name) => printable(name).into_owned(),
            Self::Code { on_gpu, name, .. } => format!("{}, {}", printable(name), if *on_gpu { "GPU" } else { "host" }),
        }
    }

    pub fn kind(&self) -> Option<Kind> {
        if let Self::Spans(kind, _) = self { Some(*kind) } else { None }
    }

    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Wall | Self::Period => "wall",
            Self::Job | Self::Stretch(_) => "job",
            Self::Overlap(_) => "overlap",
            Self::Blocked(_) => "blocked",
            Self::Spans(Kind::Call, _) => "call",
            Self::Spans(Kind::Copy, _) => "copy",
            Self::Spans(Kind::HostWork, _) => "host work",
            Self::Spans(Kind::HostFunction, _) => "callback",
            Self::Spans(kind, _) => kind.key(),
            Self::Code { code: Code::Line, .. } => "line",
            Self::Code { code: Code::Operator, .. } => "operator",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub subject: Subject,
    pub change: Change,
    /// Spans or blocked calls in a sample, on average.
    pub counts: Option<[f64; 2]>,
    /// Whether any of these calls blocked.
    pub blocks: [bool; 2],
    /// Whether a time is only a bound, which may include waiting. Such a row claims nothing.
    pub is_bound: [bool; 2],
}

impl Row {
    pub(super) fn plain(subject: Subject, change: Change) -> Self {
        Self { subject, change, counts: None, blocks: [false; 2], is_bound: [false; 2] }
    }

    pub(super) fn new(subject: &Subject, sides: &[Vec<Samples>; 2], is_exact: [bool; 2]) -> Self {
        let columns = |side: usize| sides[side].iter().filter_map(|run| run.columns.get(subject));
        let blocks = [0, 1].map(|side| columns(side).any(|column| column.blocks));
        let is_bound = [0, 1].map(|side| columns(side).any(|column| column.is_bound));
        let series = sides.each_ref().map(|runs| {
            let series = |run: &Samples| {
                Series::new(run.columns.get(subject).map_or(&[][..], |column| &column.times), run.count)
            };
            runs.iter().map(series).collect::<Vec<_>>()
        });
        let is_host_code = matches!(subject, Subject::Code { on_gpu: false, .. });
        let is_host_paced = is_host_code || (subject.kind() == Some(Kind::Call) && blocks == [false; 2]);
        let mut change = Change::of(&series, is_exact, if is_host_paced { HOST_RUN_NOISE } else { RUN_NOISE });
        if is_bound.contains(&true) && change.interval.is_some() && change.delta() != Nanos::ZERO {
            (change.interval, change.verdict) = (None, Verdict::Inconclusive);
        }
        if let Subject::Overlap(_) = subject {
            return Self::plain(subject.clone(), change);
        }
        let counts = [0, 1].map(|side| {
            let samples: usize = sides[side].iter().map(|run| run.count).sum();
            // `sum` of nothing is minus zero, which would print as such.
            columns(side).fold(0.0, |spans, column| spans + column.spans) / samples as f64
        });
        match counts {
            [0.0, _] => change.verdict = Verdict::Added,
            [_, 0.0] => change.verdict = Verdict::Removed,
            _ => {}
        }
        Self { subject: subject.clone(), change, counts: (!is_host_code).then_some(counts), blocks, is_bound }
    }

    /// The verdict in a word. More overlap is not "slower".
    pub fn verdict_name(&self) -> &'static str {
        match (&self.subject, self.change.verdict) {
            (Subject::Overlap(_) | Subject::Blocked(_), Verdict::Slower) => "more",
            (Subject::Overlap(_) | Subject::Blocked(_), Verdict::Faster) => "less",
            // A stretch is timed once in a run, so only their sum has a verdict.
            (Subject::Stretch(stretch), _) if stretch.is_judged() => "judged",
            (Subject::Stretch(_), _) => "not judged",
            (_, verdict) => verdict.key(),
        }
    }
}
