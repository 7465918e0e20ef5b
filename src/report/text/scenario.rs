//! What only a scenario run knows: its checks, what its reads found, and how far to trust its timings.

use std::io;

use indexmap::IndexMap;

use super::Sheet;
use crate::report::{Ink, counted, grouped, has_label};
use crate::trace::{Certainty, ReadResult, Run, Source, Trace, Verdict};

const MOST_READS: usize = 12;

pub(super) fn write(sheet: &mut Sheet, trace: &Trace, run: &Run) -> io::Result<()> {
    write_reads(sheet, run)?;
    write_checks(sheet, run)?;
    write_measuring(sheet, trace, run)
}

fn write_checks(sheet: &mut Sheet, run: &Run) -> io::Result<()> {
    if !run.checks.is_empty() {
        sheet.section("Checks", Some(&run.path))?;
    }
    run.checks.iter().try_for_each(|check| {
        let (ink, verdict) = match check.verdict {
            Verdict::Passed => (Ink::Green, "passed"),
            Verdict::Failed => (Ink::Red, "FAILED"),
            Verdict::Undecided => (Ink::Yellow, "undecided"),
            Verdict::Hazard => (Ink::Yellow, "hazard"),
            Verdict::Note => (Ink::Faint, "note"),
        };
        let place = if check.line == 0 { String::new() } else { format!("line {}: ", check.line) };
        sheet.item(ink, &format!("{verdict:<9}"), &format!("{place}{}", check.message))
    })
}

/// A step in a loop reads many times, so equal findings on one line are counted.
fn write_reads(sheet: &mut Sheet, run: &Run) -> io::Result<()> {
    let mut reads: IndexMap<_, (u64, u64)> = IndexMap::new();
    for &(step, result) in &run.reads {
        let (ink, finding, differing) = match result {
            ReadResult::Differing(0) => (Ink::Green, "every element had the value asked for", 0),
            ReadResult::Differing(count) => (Ink::Red, "differed from the value asked for", count),
            ReadResult::BeforeData => (Ink::Red, "read before the data had arrived", 0),
            ReadResult::AfterData => (Ink::Green, "read after the data had arrived", 0),
            ReadResult::Ready => (Ink::Plain, "ready", 0),
            ReadResult::NotReady => (Ink::Plain, "not ready", 0),
        };
        let (times, most) = reads.entry((run.line_of(step).unwrap_or(0), ink, finding)).or_default();
        (*times, *most) = (*times + 1, differing.max(*most));
    }
    if !reads.is_empty() {
        sheet.section("Reads", None)?;
    }
    for (&(line, ink, finding), &(times, most)) in reads.iter().take(MOST_READS) {
        let elements = match (most, times) {
            (0, _) => String::new(),
            (_, 1) => format!("{} ", counted(most, "element")),
            _ => format!("up to {} ", counted(most, "element")),
        };
        let times = if times > 1 { format!(" ({} times)", grouped(times)) } else { String::new() };
        sheet.item(ink, &format!("{:<9}", format!("line {line}")), &format!("{elements}{finding}{times}"))?;
    }
    if reads.len() > MOST_READS {
        sheet.paragraph((Ink::Plain, "  "), Ink::Faint, &format!("{} more in --json", reads.len() - MOST_READS))?;
    }
    Ok(())
}

fn write_measuring(sheet: &mut Sheet, trace: &Trace, run: &Run) -> io::Result<()> {
    if trace.meta.source == Source::Simulated {
        sheet.line(&[])?;
        let note = "Simulated: these times come from a model of the GPU. None was measured.";
        return sheet.paragraph((Ink::Plain, ""), Ink::Yellow, note);
    }
    let passes = run.pass_walls.iter().min().zip(run.pass_walls.iter().max());
    let passes = passes.map(|(least, most)| match run.pass_walls.len() {
        1 => "1 timed pass".to_owned(),
        count => format!("the median of {count} is shown; they took {least} to {most}"),
    });
    let overhead = run.measuring_overhead().map(|overhead| {
        format!("measuring changed the wall time by {:+.1}%, against passes with no GPU timing", 100.0 * overhead)
    });
    let clock = run.clock_uncertainty.map(|time| format!("GPU times are within {time} of the host's clock"));
    let timing = run.timing.description();
    let inferred = has_label(trace, |label| label.certainty == Certainty::Inferred).then(|| {
        "≈ marks work whose start was worked out; the overlap counts it, and `--timing cupti` measures it".to_owned()
    });
    sheet.section("Measuring", None)?;
    let facts = [
        ("passes", passes),
        ("overhead", overhead),
        ("clocks", clock),
        ("timing", timing.map(str::to_owned)),
        ("inferred", inferred),
        ("profile", run.profile.clone()),
    ];
    facts.iter().try_for_each(|(name, fact)| {
        fact.iter().try_for_each(|fact| sheet.item(Ink::Faint, &format!("{name:<9}"), fact))
    })
}
