//! A comparison as text, Markdown or JSON, and a sweep as text, CSV or JSON.

mod headline;
mod json;
mod markdown;
mod notes;
pub mod sweep;
mod text;

pub use self::headline::headline;
use self::headline::times;
pub use self::json::write as write_json;
pub use self::markdown::write as write_markdown;
pub use self::text::write as write_text;
use super::{counted, grouped};
use crate::analysis::diff::{Code, Comparison, Decision, Row, Ruling, Subject, Verdict};
use crate::trace::{Kind, Nanos};

/// Rows of a section that are shown unless all are asked for, and as many again that were added or removed.
const MOST_ROWS: usize = 8;
const LETTERS: [&str; 2] = ["A", "B"];
const BOUND_NOTE: &str = "≤ marks a bound, which may include waiting.";

#[derive(Debug, Clone, Copy)]
pub struct Diff<'a> {
    pub comparison: &'a Comparison,
    pub decision: Option<&'a Decision>,
    /// List every row, where only the largest changes would be.
    pub all_rows: bool,
}

struct Section<'a> {
    title: &'static str,
    rows: Vec<&'a Row>,
    /// What was left out, in words.
    rest: Option<String>,
}

impl<'a> Diff<'a> {
    /// The tables that a gate judges, each with its title. The job comes first, so that all that follows is per sample.
    fn leading_tables(self) -> impl Iterator<Item = (String, Vec<&'a Row>)> {
        let comparison = self.comparison;
        let tables = [
            ("Per run".to_owned(), comparison.job_rows()),
            (format!("Mean per {}", comparison.basis), comparison.wall_rows()),
        ];
        tables.into_iter().filter(|(_, rows)| !rows.is_empty())
    }

    /// Every section that has a row, after the leading tables.
    fn sections(self) -> Vec<Section<'a>> {
        let Comparison { overlap, blocked, rows, code, .. } = self.comparison;
        let of_kinds = |kinds: &[Kind]| {
            rows.iter().filter(|row| row.subject.kind().is_some_and(|kind| kinds.contains(&kind))).collect()
        };
        let of_code = |wanted| {
            code.iter().filter(|row| matches!(row.subject, Subject::Code { code, .. } if code == wanted)).collect()
        };
        let sections: [(_, Vec<&Row>); 8] = [
            ("Overlap", overlap.iter().collect()),
            ("Host blocked by", blocked.iter().collect()),
            ("Lines", of_code(Code::Line)),
            ("Operators", of_code(Code::Operator)),
            ("Kernels", of_kinds(&[Kind::Kernel])),
            ("Copies and memsets", of_kinds(&[Kind::Copy, Kind::Memset])),
            ("On the host", of_kinds(&[Kind::Call, Kind::HostWork, Kind::HostFunction])),
            ("Ranges", of_kinds(&[Kind::Range])),
        ];
        let sections = sections.into_iter().filter(|(_, rows)| !rows.is_empty());
        sections.map(|(title, rows)| self.section(title, rows)).collect()
    }

    fn section(self, title: &'static str, mut rows: Vec<&'a Row>) -> Section<'a> {
        let most = if self.all_rows || rows.len() <= MOST_ROWS + 1 { rows.len() } else { MOST_ROWS };
        let mut rest = rows.split_off(most);
        let is_one_sided = |row: &mut &Row| matches!(row.change.verdict, Verdict::Added | Verdict::Removed);
        rows.extend(rest.extract_if(.., is_one_sided).take(MOST_ROWS));
        let rest = (!rest.is_empty()).then(|| {
            let verdicts = [Verdict::Slower, Verdict::Faster, Verdict::Added, Verdict::Removed].map(|verdict| {
                let count = rest.iter().filter(|row| row.change.verdict == verdict).count();
                if count == 0 { String::new() } else { format!(", {count} {verdict}") }
            });
            format!("{} with less change{}; --all lists them", counted(rest.len() as u64, "other"), verdicts.concat())
        });
        Section { title, rows, rest }
    }

    /// What a side is, after its title.
    fn about(self, side: usize) -> String {
        let (own, other) = (&self.comparison.sides[side], &self.comparison.sides[1 - side]);
        let mut parts = vec![own.source.to_string()];
        parts.extend(own.devices.iter().cloned());
        let differing = own.settings.iter().filter(|(name, value)| other.settings.get(*name) != Some(value));
        parts.extend(differing.map(|(name, value)| format!("{name}={value}")));
        let (samples, runs) = (counted(own.sample_count() as u64, "sample"), counted(own.walls.len() as u64, "run"));
        parts.push(match own.warm_ups {
            0 => format!("{samples} in {runs}"),
            warm_ups => format!("{samples} in {runs}, after {}", counted(warm_ups as u64, "warm-up")),
        });
        parts.join(" · ")
    }

    /// The comparison's notes, and a key to the marks in these sections.
    fn notes(self, sections: &[Section]) -> Vec<String> {
        let any = |is_such: fn(&Row) -> bool| sections.iter().flat_map(|section| &section.rows).any(|row| is_such(row));
        let bound = any(|row| row.is_bound.contains(&true)).then(|| BOUND_NOTE.to_owned());
        self.comparison.notes.iter().map(ToString::to_string).chain(bound).collect()
    }
}

fn gate_lead(decision: &Decision) -> String {
    let limit = (decision.limit * 1e6).round() / 1e4;
    match decision.ruling {
        Ruling::Passed => format!("The {limit}% gate passed:"),
        Ruling::Failed => format!("The {limit}% gate failed:"),
        Ruling::Undecided => format!("The {limit}% gate can't decide:"),
    }
}

/// A row's figures as people read them. One that doesn't apply is empty.
pub struct Cells {
    pub count: String,
    pub times: [String; 2],
    pub delta: String,
    pub ratio: String,
    pub interval: String,
}

impl Cells {
    pub fn of(row: &Row) -> Self {
        let change = &row.change;
        let time = |side: usize| match (side, change.verdict) {
            (0, Verdict::Added) | (1, Verdict::Removed) => "-".to_owned(),
            _ if row.is_bound[side] => format!("≤{}", change.times[side]),
            _ => change.times[side].to_string(),
        };
        let count = match row.counts.map(|counts| counts.map(count)) {
            Some([a, b]) if a != b => format!("{a} → {b}"),
            counts => counts.map(|[count, _]| count).unwrap_or_default(),
        };
        let interval = change.interval.filter(|[low, high]| low < high).map(|ends| ends.map(times));
        Self {
            count,
            times: [time(0), time(1)],
            delta: format!("{}{}", if change.delta() > Nanos::ZERO { "+" } else { "" }, change.delta()),
            ratio: change.ratio.map(times).unwrap_or_default(),
            interval: interval.map(|[low, high]| format!("{}–{high}", low.trim_end_matches('×'))).unwrap_or_default(),
        }
    }
}

/// An average count: "8", "1,024", "0.25".
fn count(average: f64) -> String {
    match average {
        _ if average >= 100.0 || (average - average.round()).abs() < 1e-9 => grouped(average.round() as u64),
        1.0.. => format!("{average:.1}"),
        0.005.. => format!("{average:.2}"),
        _ => "<0.01".to_owned(),
    }
}

/// Kernels whose short names are alike get their whole names, and so can be told apart.
fn titles(rows: &[&Row]) -> Vec<String> {
    let titles: Vec<String> = rows.iter().map(|row| row.subject.title()).collect();
    let mut uses = foldhash::HashMap::<&str, usize>::default();
    titles.iter().for_each(|title| *uses.entry(title).or_default() += 1);
    let title = |(row, title): (&&Row, &String)| match &row.subject {
        Subject::Spans(Kind::Kernel, name) if uses[title.as_str()] > 1 => format!("{title}: {name}"),
        _ => title.clone(),
    };
    rows.iter().zip(&titles).map(title).collect()
}
