//! `cuwhy explain`.

use std::path::PathBuf;

use super::Outcome;
use super::console::Console;
use super::input::InputOptions;
use super::load::load;
use crate::analysis::explain::Explanation;
use crate::report::explain::{Extras, write_json, write_text};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A scenario file, a built-in scenario's name, or trace files and folders
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also list each step, and what each blocked call waited for
    #[arg(long)]
    details: bool,
    /// Predict the run if kernels whose name contains KERNEL took FACTOR times as long
    #[arg(long, value_name = "KERNEL=FACTOR", value_parser = scale)]
    scale: Vec<(String, f64)>,
    #[command(flatten)]
    options: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let trace = load(&arguments.options.input(arguments.inputs)?)?;
    let explanation = Explanation::of(&trace);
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
    match trace.run.as_ref().and_then(|run| run.failure.as_ref()) {
        Some(failure) => anyhow::bail!("{failure}"),
        None => Ok(Outcome::Fine),
    }
}

fn scale(text: &str) -> Result<(String, f64), &'static str> {
    let (kernel, factor) = text.rsplit_once('=').ok_or("expected KERNEL=FACTOR, such as gemm=0.5")?;
    let factor = factor.trim().parse().ok().filter(|factor| (0.0..=1000.0).contains(factor));
    Ok((kernel.trim().to_owned(), factor.ok_or("FACTOR must be a number from 0 to 1000")?))
}
