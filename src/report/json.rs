//! `report --json`: one object. Its keys are a contract, which docs/reports.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::analysis::summary::{self, NameTotal, Totals};
use crate::trace::{
    Certainty, Check, Interval, Kind, LabelId, NameId, Nanos, Place, ReadResult, Run, Source, Timing, Trace,
};

pub fn write(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let names = summary::by_name(trace, None, summary::holds_work);
    let (meta, doubts) = (&trace.meta, doubts(trace));
    let report = Report {
        title: &meta.title,
        source: meta.source,
        producer: meta.producer.as_deref(),
        device_names: meta.device_names(),
        driver: meta.driver.as_deref(),
        settings: &meta.settings,
        totals: Totals::of(trace),
        warnings: &meta.warnings,
        names: names.iter().map(|total| Name::new(trace, total, &doubts)).collect(),
        scenario: trace.run.as_ref().map(|run| Scenario::new(trace, run)),
    };
    super::print_json(&report, out)
}

#[derive(Serialize)]
struct Report<'a> {
    title: &'a str,
    source: Source,
    producer: Option<&'a str>,
    device_names: BTreeSet<&'a str>,
    driver: Option<&'a str>,
    settings: &'a BTreeMap<String, String>,
    #[serde(flatten)]
    totals: Totals,
    warnings: &'a [String],
    names: Vec<Name<'a>>,
    #[serde(flatten)]
    scenario: Option<Scenario<'a>>,
}

#[derive(Serialize)]
struct Name<'a> {
    name: &'a str,
    kind: &'static str,
    count: u64,
    total_ns: Nanos,
    min_ns: Nanos,
    max_ns: Nanos,
    certainty: &'static str,
}

impl<'a> Name<'a> {
    fn new(trace: &'a Trace, total: &NameTotal, doubts: &Doubts) -> Self {
        let certainty = doubts.get(&total.name).copied().unwrap_or_default().name();
        let kind = total.kind.key();
        let summary::Durations { count, total: total_ns, min: min_ns, max: max_ns } = total.durations;
        Self { name: trace.labels.name(total.name), kind, count, total_ns, min_ns, max_ns, certainty }
    }
}

/// The least certain of each name's labels, for names that have any but exact ones.
type Doubts = BTreeMap<NameId, Certainty>;

fn doubts(trace: &Trace) -> Doubts {
    let mut doubts = Doubts::new();
    for (_, label) in trace.labels.iter().filter(|(_, label)| label.certainty != Certainty::Exact) {
        let least = doubts.entry(label.name).or_default();
        *least = label.certainty.max(*least);
    }
    doubts
}

#[derive(Serialize)]
struct Scenario<'a> {
    scenario: &'a str,
    parameters: &'a BTreeMap<String, String>,
    timing: Timing,
    passes_ns: &'a [Nanos],
    shown_pass: usize,
    uninstrumented_passes_ns: &'a [Nanos],
    measuring_overhead: Option<f64>,
    clock_uncertainty_ns: Option<Nanos>,
    profile: Option<&'a str>,
    reads: Vec<Read>,
    checks: &'a [Check],
    failure: Option<&'a str>,
    steps: Steps<'a>,
}

impl<'a> Scenario<'a> {
    fn new(trace: &'a Trace, run: &'a Run) -> Self {
        let reads = run.reads.iter().map(|&(step, result)| Read { step: step.get(), line: run.line_of(step), result });
        Self {
            scenario: &run.path,
            parameters: &run.parameters,
            timing: run.timing,
            passes_ns: &run.pass_walls,
            shown_pass: run.shown_pass,
            uninstrumented_passes_ns: &run.uninstrumented_walls,
            measuring_overhead: run.measuring_overhead(),
            clock_uncertainty_ns: run.clock_uncertainty,
            profile: run.profile.as_deref(),
            reads: reads.collect(),
            checks: &run.checks,
            failure: run.failure.as_deref(),
            steps: Steps { trace, run },
        }
    }
}

#[derive(Serialize)]
struct Read {
    step: u32,
    line: Option<u32>,
    result: ReadResult,
}

/// Serialised one at a time, from a table of 40 bytes a step.
struct Steps<'a> {
    trace: &'a Trace,
    run: &'a Run,
}

/// The spans of one step. `host` means something only with `on_host`, and `gpu` only when `certainty` is set.
#[derive(Clone, Copy, Default)]
struct StepSpans {
    host: Interval,
    gpu: Interval,
    certainty: Option<Certainty>,
    on_host: bool,
    label: LabelId,
}

#[derive(Serialize)]
struct Step<'a> {
    line: u32,
    name: Option<&'a str>,
    host_start_ns: Option<Nanos>,
    host_ns: Nanos,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_start_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_end_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_bound: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_inferred: Option<bool>,
}

impl Steps<'_> {
    fn spans(&self) -> Vec<StepSpans> {
        let mut steps = vec![StepSpans::default(); self.run.step_lines.len()];
        for track in self.trace.tracks() {
            for span in track.lanes().iter().flat_map(|lane| lane.iter()) {
                let Some(step) = span.correlation.and_then(|id| steps.get_mut(id.get() as usize - 1)) else { continue };
                let label = self.trace.label(&span);
                match (track.key.place, label.kind) {
                    (Place::Thread(_), Kind::Call | Kind::HostWork | Kind::Sync) => {
                        (step.host, step.label, step.on_host) = (span.time, span.label, true);
                    }
                    (Place::Stream(_), Kind::Kernel | Kind::Copy | Kind::Memset | Kind::HostFunction) => {
                        step.gpu = step.certainty.map_or(span.time, |_| step.gpu.hull(span.time));
                        step.certainty = step.certainty.max(Some(label.certainty));
                    }
                    _ => {}
                }
            }
        }
        steps
    }
}

impl Serialize for Steps<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let labels = &self.trace.labels;
        serializer.collect_seq(self.spans().iter().zip(&self.run.step_lines).map(|(step, &line)| Step {
            line,
            name: step.on_host.then(|| labels.name(labels.get(step.label).name)),
            host_start_ns: step.on_host.then_some(step.host.start),
            host_ns: step.host.duration(),
            gpu_start_ns: step.certainty.map(|_| step.gpu.start),
            gpu_end_ns: step.certainty.map(|_| step.gpu.end),
            gpu_bound: step.certainty.map(|certainty| certainty == Certainty::Bound),
            gpu_inferred: step.certainty.map(|certainty| certainty == Certainty::Inferred),
        }))
    }
}
