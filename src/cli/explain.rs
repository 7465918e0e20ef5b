//! `cuwhy explain`.

use std::mem::ManuallyDrop;
use std::path::PathBuf;

use super::Outcome;
use super::console::Console;
use super::diff::percentage;
use super::input::InputOptions;
use super::load::load;
use crate::analysis::explain::{Cause, Explanation, Family};
use crate::report::explain::{Extras, write_json, write_text};
use crate::trace::percent;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A scenario file, a built-in scenario's name, or trace files and folders
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Leave nothing out, and list each step and what each blocked call waited for
    #[arg(long)]
    details: bool,
    /// Predict the run if kernels whose name contains KERNEL took FACTOR times as long
    #[arg(long, value_name = "KERNEL=FACTOR", value_parser = scale)]
    scale: Vec<(String, f64)>,
    /// Exit with 1 if the steady run has a finding of this cause, or one that would save more than SHARE, as in 5%
    #[arg(long, value_name = "CAUSE[=SHARE]", value_parser = forbidden, value_delimiter = ',')]
    fail_on: Vec<(Cause, Option<f64>)>,
    #[command(flatten)]
    options: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    // The process ends next, which frees gigabytes faster than dropping them would.
    let trace = ManuallyDrop::new(load(&arguments.options.input(arguments.inputs)?)?);
    let explanation = ManuallyDrop::new(Explanation::of(&trace));
    let scaled_wall = (!arguments.scale.is_empty()).then(|| explanation.wall_with_scaled(&trace, &arguments.scale));
    let scaled_wall = scaled_wall.transpose()?;
    if scaled_wall == Some(None) {
        Console::Stderr
            .print(|out| writeln!(out, "cuwhy: a replay doesn't reproduce this run, so --scale predicts nothing"))?;
    }
    let extras = Extras { scaled_wall: scaled_wall.flatten(), details: arguments.details };
    Console::Stdout.print(|mut out| match arguments.json {
        true => write_json(&trace, &explanation, &extras, &mut out),
        false => write_text(&trace, &explanation, &extras, Console::Stdout.page(), &mut out),
    })?;
    if let Some(failure) = trace.run.as_ref().and_then(|run| run.failure.as_ref()) {
        anyhow::bail!("{failure}");
    }
    // Otherwise a job that has lost its GPU, or its recording, would pass for ever.
    let has_work = !explanation.breakdown.ranks.is_empty();
    anyhow::ensure!(
        has_work || arguments.fail_on.is_empty(),
        "the trace has no GPU work, so --fail-on has nothing to judge"
    );
    let found: Vec<_> = arguments.fail_on.iter().filter(|&&(cause, share)| explanation.has(cause, share)).collect();
    for (cause, share) in &found {
        let over = share.map(|share| format!(" of over {}", percent(share))).unwrap_or_default();
        Console::Stderr.print(|out| writeln!(out, "cuwhy: --fail-on: the run has {}{over}", cause.key()))?;
    }
    Ok(if found.is_empty() { Outcome::Fine } else { Outcome::Failed })
}

fn forbidden(text: &str) -> Result<(Cause, Option<f64>), String> {
    let (key, share) = text.split_once('=').map_or((text, None), |(key, share)| (key, Some(share)));
    let cause = Cause::of_key(key.trim()).ok_or_else(|| {
        let keys: Vec<_> = Cause::all().filter(|cause| cause.family() != Family::Remainder).map(Cause::key).collect();
        format!("no such cause; there are {}", keys.join(", "))
    })?;
    // As in `saving_share`, a number below 1 is a fraction.
    let share = share.map(|text| {
        text.trim().parse().ok().filter(|share| (0.0..1.0).contains(share)).map_or_else(|| percentage(text), Ok)
    });
    Ok((cause, share.transpose()?))
}

fn scale(text: &str) -> Result<(String, f64), &'static str> {
    let (kernel, factor) = text.rsplit_once('=').ok_or("expected KERNEL=FACTOR, such as gemm=0.5")?;
    let factor = factor.trim().parse().ok().filter(|factor| (0.0..=1000.0).contains(factor));
    Ok((kernel.trim().to_owned(), factor.ok_or("FACTOR must be a number from 0 to 1000")?))
}
