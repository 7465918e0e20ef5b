//! A sweep as a table with bars, as CSV or as JSON.

use std::collections::BTreeSet;
use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::times;
use crate::analysis::diff::{Figures, Point, Standing, Sweep};
use crate::report::text::{Sheet, bar};
use crate::report::{Ink, Page, counted, fit, percent};
use crate::trace::{Nanos, Source, spreadsheet_text};

const WIDEST_VALUE: usize = 24;
const MARK_WIDTH: usize = " ≈ best".len();

pub fn write_text(sweep: &Sweep, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let mut sheet = Sheet { page, out };
    let Some((best_at, best)) = sweep.best() else { return Ok(()) };
    let mut heading = vec![sweep.title.clone(), best.source.to_string()];
    heading.extend(best.devices.iter().cloned());
    if best.source != Source::Simulated {
        heading.push(format!("median of {} a point", counted(best.passes.len() as u64, "pass")));
    }
    sheet.paragraph((Ink::Plain, ""), Ink::Strong, &heading.join(" · "))?;
    sheet.line(&[])?;

    let width_of = |(at, name): (usize, &String)| {
        sweep.points.iter().map(|point| point.values[at].width()).fold(name.width(), usize::max).min(WIDEST_VALUE) + 2
    };
    let widths: Vec<usize> = sweep.names.iter().enumerate().map(width_of).collect();
    let left = |values: &[String]| -> String {
        values.iter().zip(&widths).map(|(value, &width)| fit(value, width - 2) + "  ").collect()
    };
    let middle = |[wall, ratio, idle, blocked]: [&str; 4]| format!("{wall:>7}{ratio:>9}{idle:>10}{blocked:>9}  ");
    let heads = left(&sweep.names) + &middle(["wall", "to best", "GPU idle", "blocked"]);
    sheet.line(&[(Ink::Faint, &heads)])?;
    let bar_width = page.width.saturating_sub(heads.width() + MARK_WIDTH).clamp(8, 50);
    let ran = || sweep.points.iter().filter_map(|point| point.figures.as_ref().ok());
    let longest = ran().map(|figures| figures.wall).max().unwrap_or_default();
    let standings = sweep.standings();
    for (point, standing) in sweep.points.iter().zip(&standings) {
        let Ok(figures @ Figures { wall, gpu_idle, blocked, .. }) = &point.figures else {
            sheet.line(&[(Ink::Plain, &left(&point.values)), (Ink::Red, " failed")])?;
            continue;
        };
        let (ink, bar_ink, mark) = match standing {
            Standing::Best => (Ink::Strong, Ink::Green, " ◀ best"),
            Standing::Tied => (Ink::Plain, Ink::Green, " ≈ best"),
            Standing::Behind if figures.hazards > 0 => (Ink::Plain, Ink::Yellow, " hazard"),
            Standing::Behind => (Ink::Plain, Ink::Blue, ""),
        };
        let [idle, blocked] = [gpu_idle, blocked].map(|time| percent(time.share_of(*wall)));
        let cells = middle([&wall.to_string(), &times(wall.share_of(best.wall)), &idle, &blocked]);
        let bar = bar(wall.share_of(longest), bar_width);
        sheet.line(&[(ink, &left(&point.values)), (ink, &cells), (bar_ink, &bar), (ink, mark)])?;
    }

    sheet.line(&[])?;
    let mut summary =
        format!("Best: {} at {}, {}.", assignments(sweep, &sweep.points[best_at]), best.wall, best.source);
    if standings.contains(&Standing::Tied) {
        summary += " ≈ marks points within 2% of it, or within the noise.";
    }
    sheet.paragraph((Ink::Plain, ""), Ink::Plain, &summary)?;
    for point in &sweep.points {
        let faults = match &point.figures {
            Err(error) => vec![error.clone()],
            Ok(figures) => {
                let counts = [(figures.hazards, "hazard"), (figures.failed_expectations, "failed expectation")];
                let counts = counts.into_iter().filter(|&(count, _)| count > 0);
                counts.map(|(count, noun)| counted(count as u64, noun)).collect()
            }
        };
        if !faults.is_empty() {
            sheet.item(Ink::Yellow, "!", &format!("{}: {}", assignments(sweep, point), faults.join(", ")))?;
        }
    }
    Ok(())
}

/// "streams=4, size=16 MiB".
pub fn assignments(sweep: &Sweep, point: &Point) -> String {
    let pairs = sweep.names.iter().zip(&point.values).map(|(name, value)| format!("{name}={value}"));
    pairs.collect::<Vec<_>>().join(", ")
}

/// What CSV and JSON say of every point. One that failed has only its error.
#[derive(Default, Serialize)]
struct Record<'a> {
    source: Option<Source>,
    wall_ns: Option<Nanos>,
    min_ns: Option<Nanos>,
    max_ns: Option<Nanos>,
    ratio_to_best: Option<f64>,
    gpu_idle_ns: Option<Nanos>,
    blocked_ns: Option<Nanos>,
    best: bool,
    tied_with_best: bool,
    hazards: Option<usize>,
    failed_expectations: Option<usize>,
    error: Option<&'a str>,
}

#[rustfmt::skip]
const RECORD_FIELDS: [&str; 12] = [
    "source", "wall_ns", "min_ns", "max_ns", "ratio_to_best", "gpu_idle_ns", "blocked_ns", "best", "tied_with_best",
    "hazards", "failed_expectations", "error",
];

fn records(sweep: &Sweep) -> impl Iterator<Item = (&Point, Record<'_>)> {
    let best = sweep.best().map(|(_, best)| best.wall).unwrap_or_default();
    sweep.points.iter().zip(sweep.standings()).map(move |(point, standing)| {
        let record = match &point.figures {
            Err(error) => Record { error: Some(error), ..Record::default() },
            Ok(figures) => Record {
                source: Some(figures.source),
                wall_ns: Some(figures.wall),
                min_ns: figures.passes.iter().copied().min(),
                max_ns: figures.passes.iter().copied().max(),
                ratio_to_best: Some(figures.wall.share_of(best)),
                gpu_idle_ns: Some(figures.gpu_idle),
                blocked_ns: Some(figures.blocked),
                best: standing == Standing::Best,
                tied_with_best: standing == Standing::Tied,
                hazards: Some(figures.hazards),
                failed_expectations: Some(figures.failed_expectations),
                error: None,
            },
        };
        (point, record)
    })
}

pub fn write_csv(sweep: &Sweep, out: &mut dyn Write) -> io::Result<()> {
    let mut table = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    let names = sweep.names.iter().map(String::as_str).chain(RECORD_FIELDS);
    table.write_record(names.map(|name| spreadsheet_text(name).into_owned()))?;
    for (point, record) in records(sweep) {
        // A negative number is no formula.
        let cell = |value: &String| match value.parse::<f64>() {
            Ok(number) if number.is_finite() => value.clone(),
            _ => spreadsheet_text(value).into_owned(),
        };
        let error = record.error.map(spreadsheet_text);
        table
            .serialize((Vec::from_iter(point.values.iter().map(cell)), Record { error: error.as_deref(), ..record }))?;
    }
    out.write_all(&table.into_inner().map_err(|error| error.into_error())?)
}

#[derive(Serialize)]
struct JsonSweep<'a> {
    title: &'a str,
    source: Option<Source>,
    device_names: Option<&'a BTreeSet<String>>,
    /// An index into `points`.
    best: Option<usize>,
    points: Vec<JsonPoint<'a>>,
}

#[derive(Serialize)]
struct JsonPoint<'a> {
    parameters: IndexMap<&'a String, &'a String>,
    #[serde(flatten)]
    record: Record<'a>,
    passes_ns: &'a [Nanos],
}

pub fn write_json(sweep: &Sweep, out: &mut dyn Write) -> io::Result<()> {
    let points = records(sweep).map(|(point, record)| JsonPoint {
        parameters: sweep.names.iter().zip(&point.values).collect(),
        record,
        passes_ns: point.figures.as_ref().map_or(&[], |figures| &figures.passes),
    });
    let (best, figures) = sweep.best().unzip();
    let report = JsonSweep {
        title: &sweep.title,
        source: figures.map(|figures| figures.source),
        device_names: figures.map(|figures| &figures.devices),
        best,
        points: points.collect(),
    };
    crate::report::print_json(&report, out)
}
