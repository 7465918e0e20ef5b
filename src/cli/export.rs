//! `cuwhy export`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::Outcome;
use super::input::{InputOptions, is_input};
use crate::format::{Export, parquet};
use crate::report;
use crate::trace::printable;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A scenario, or trace files and folders; - is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The file to write: .cuwhy, .json, .json.gz, .csv or .svg; - is standard output. A folder for Parquet
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The format, whatever the file's name
    #[arg(long, value_parser = format_parser())]
    format: Option<Output>,
    #[command(flatten)]
    options: InputOptions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Output {
    File(Export),
    ParquetFolder,
}

fn format_parser() -> impl TypedValueParser<Value = Output> {
    let named =
        |name: String| Export::of_path(Path::new(&format!(".{name}"))).map_or(Output::ParquetFolder, Output::File);
    PossibleValuesParser::new(Export::ALL.map(Export::ending).into_iter().chain(["parquet"])).map(named)
}

pub fn run(Arguments { inputs, output, format, options }: Arguments) -> anyhow::Result<Outcome> {
    let name = printable(&output.to_string_lossy()).into_owned();
    let format = format.map_or_else(|| Export::of_path(&output).map(Output::File), Ok);
    let format = format.with_context(|| format!("`-o {name}` needs --format, or a name that tells the format"))?;
    if format == Output::ParquetFolder {
        ensure!(
            output != Path::new("-") && !output.is_file(),
            "Parquet is a folder of tables, and {name} isn't a folder"
        );
    } else if output == Path::new("-") {
        let is_binary = matches!(format, Output::File(Export::Native | Export::GzippedJson));
        ensure!(!is_binary || !io::stdout().is_terminal(), "that format is binary; redirect it, or name a file");
    } else {
        ensure!(!is_input(&output, &inputs)?, "{name} is an input, and would be replaced; name another file");
    }

    let mut input = options.input(inputs)?;
    input.reading.skip_arguments = matches!(format, Output::File(Export::Svg) | Output::ParquetFolder);
    let trace = super::load::load(&input)?;
    match format {
        Output::File(format) => report::export::save(format, &trace, &output)?,
        Output::ParquetFolder => parquet::write(&trace, &report::export::origins(&trace), &output)?,
    }
    let failure = trace.run.as_ref().and_then(|run| run.failure.as_ref());
    for warning in trace.meta.warnings.iter().chain(failure) {
        writeln!(io::stderr(), "warning: {}", printable(warning))?;
    }
    Ok(if failure.is_some() { Outcome::Failed } else { Outcome::Fine })
}
