//! `diff --json`: one object with every row. Its keys are a contract, which docs/comparing.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::Serialize;

use super::Diff;
use crate::analysis::diff::{self, Basis, Ruling};
use crate::trace::{Kind, Nanos, Source};

pub fn write(Diff { comparison, decision, .. }: Diff, out: &mut dyn Write) -> io::Result<()> {
    let [a, b] = comparison.sides.each_ref().map(Side::new);
    let wall = Row::new(&comparison.wall);
    let report = Report {
        headline: super::headline(comparison),
        verdict: wall.verdict,
        ratio: wall.ratio,
        interval: wall.interval,
        gate: decision.map(|it| Gate { limit: it.limit, result: it.ruling, reason: it.reason.to_string() }),
        sample: comparison.basis.key(),
        range: if let Basis::Range(name) = &comparison.basis { Some(name) } else { None },
        a,
        b,
        wall,
        job: Job {
            whole: Row::new(&comparison.job.whole),
            period: comparison.job.period.as_ref().map(Row::new),
            stretches: comparison.job.stretches.iter().map(Row::new).collect(),
            steps: comparison.job.steps,
        },
        overlap: comparison.overlap.iter().map(Row::new).collect(),
        blocked: comparison.blocked.iter().map(Row::new).collect(),
        rows: comparison.rows.iter().map(Row::new).collect(),
        code: comparison.code.iter().map(Row::new).collect(),
        mismatch: comparison.mismatch.as_ref().map(ToString::to_string),
        notes: comparison.notes.iter().map(ToString::to_string).collect(),
    };
    crate::report::print_json(&report, out)
}

#[derive(Serialize)]
struct Gate {
    limit: f64,
    result: Ruling,
    reason: String,
}

#[derive(Serialize)]
struct Report<'a> {
    headline: String,
    verdict: &'static str,
    ratio: Option<f64>,
    interval: Option<[f64; 2]>,
    gate: Option<Gate>,
    sample: &'static str,
    range: Option<&'a str>,
    a: Side<'a>,
    b: Side<'a>,
    wall: Row<'a>,
    job: Job<'a>,
    overlap: Vec<Row<'a>>,
    blocked: Vec<Row<'a>>,
    rows: Vec<Row<'a>>,
    code: Vec<Row<'a>>,
    mismatch: Option<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Job<'a> {
    whole: Row<'a>,
    period: Option<Row<'a>>,
    stretches: Vec<Row<'a>>,
    steps: [f64; 2],
}

#[derive(Serialize)]
struct Side<'a> {
    title: &'a str,
    source: Source,
    device_names: &'a BTreeSet<String>,
    settings: &'a BTreeMap<String, String>,
    wall_ns: Nanos,
    samples: usize,
    warm_ups: usize,
    runs_ns: &'a [Vec<Nanos>],
}

impl<'a> Side<'a> {
    fn new(side: &'a diff::Side) -> Self {
        Self {
            title: &side.title,
            source: side.source,
            device_names: &side.devices,
            settings: &side.settings,
            wall_ns: side.whole,
            samples: side.sample_count(),
            warm_ups: side.warm_ups,
            runs_ns: &side.walls,
        }
    }
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<&'static str>,
    a_ns: Nanos,
    b_ns: Nanos,
    #[serde(skip_serializing_if = "Option::is_none")]
    a_count: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    b_count: Option<f64>,
    ratio: Option<f64>,
    interval: Option<[f64; 2]>,
    verdict: &'static str,
    is_mean: bool,
    is_bound: bool,
}

impl<'a> Row<'a> {
    fn new(row: &'a diff::Row) -> Self {
        let place = match row.subject {
            diff::Subject::Code { on_gpu, .. } => Some(if on_gpu { "gpu" } else { "host" }),
            _ => None,
        };
        Self {
            name: row.subject.key(),
            kind: row.subject.kind().map(Kind::key).or(place.map(|_| row.subject.kind_name())),
            on: place,
            a_ns: row.change.times[0],
            b_ns: row.change.times[1],
            a_count: row.counts.map(|[a, _]| a),
            b_count: row.counts.map(|[_, b]| b),
            ratio: row.change.ratio,
            interval: row.change.interval,
            verdict: row.verdict_name(),
            is_mean: true,
            is_bound: row.is_bound.contains(&true),
        }
    }
}
