//! What is printed once a recording is saved.
//!
//! It is made by a second cuwhy, from the saved files. However that one ends, the first still has the program's exit
//! status to pass on.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Context;

use super::save::Saved;
use super::say;
use crate::analysis::explain::Explanation;
use crate::cli::console::Console;
use crate::cli::memory;
use crate::cli::report::ReportOptions;
use crate::format::{self, ReadOptions};
use crate::record::Program;
use crate::report;
use crate::trace::Observer;

/// Nobody asked for the findings, so they must not hold up the exit by much more than a second.
const MOST_SPANS_TO_EXPLAIN: usize = 4_000_000;

/// Runs this command line again, with the hidden option that makes it only `print`.
pub fn print_apart(saved: &Saved, program: &mut Program) -> anyhow::Result<()> {
    let option = |file: &PathBuf| OsString::from_iter(["--summarise=".as_ref(), file.as_os_str()]);
    let mut arguments = std::env::args_os().skip(1);
    // By this path even if the program's file was replaced during a long job.
    let mut command = Command::new("/proc/self/exe");
    command.args(arguments.next()).args(saved.readable.iter().map(option)).args(arguments).stdin(Stdio::null());
    let child = command.spawn().context("can't start the summary")?;
    // If memory runs out, the kernel should end it rather than anything of the user's.
    let _ = std::fs::write(format!("/proc/{}/oom_score_adj", child.id()), "1000");
    let status = program.wait_for_other(child)?;
    // With an exit code, it has said why itself.
    if status.code().is_none() {
        say(format!("the summary was cut short ({status}); the recording is whole"));
    }
    Ok(())
}

pub fn print(title: String, files: &[PathBuf], options: &ReportOptions) -> anyhow::Result<()> {
    memory::advise("the recording is whole, and `cuwhy report` and `cuwhy explain` take --from and --to");
    let mut trace = format::read(files, ReadOptions::default(), &Observer::default())?;
    trace.meta.title = title;
    // The report comes first, so that it is there even if the findings need too much memory.
    let printed = options.print(&trace, Console::Stderr);
    if options.is_default() && trace.span_count() <= MOST_SPANS_TO_EXPLAIN {
        let explanation = Explanation::of(&trace);
        let mut text = b"\n".to_vec();
        report::explain::write_brief(&explanation, Console::Stderr.page(), &mut text)?;
        let _ = io::stderr().write_all(&text);
    } else if options.is_default() {
        say("a recording this large is explained only on request, by `cuwhy explain`".to_owned());
    }
    printed.map(drop)
}
