//! nvprof's tables, for any trace, and two more in their manner: launches and ranges.

mod launches;
mod names;
mod number;
mod summary;
mod table;
mod trace;

use std::io::{self, Write};

pub use number::Units;
pub use trace::{Rows, View, spans};

use crate::trace::{Certainty, Kind, Trace, printable};

const NO_KERNELS: &str = "No kernels were profiled.";
const NO_CALLS: &str = "No API activities were profiled.";

#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub csv: bool,
    pub units: Units,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Summary(View),
    Trace(View),
    Launches,
    Ranges,
}

/// Lines that are not part of a table start with `========`, as nvprof's do, so that old scripts skip them.
pub fn write(trace: &Trace, listings: &[Listing], style: Style, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "======== Source: {}", trace.meta.source)?;
    for warning in trace.meta.warnings.iter().map(String::as_str).chain(caveats(trace)) {
        // A comma would start a new cell, which could be a formula.
        let warning = if style.csv { warning.replace([',', ';', '"'], " ") } else { warning.to_owned() };
        writeln!(out, "======== Warning: {}", printable(&warning))?;
    }
    for (index, &listing) in listings.iter().enumerate() {
        let title = match listing {
            Listing::Summary(_) | Listing::Trace(_) => "Profiling",
            Listing::Launches => "Launch",
            Listing::Ranges => "NVTX",
        };
        writeln!(out, "{}======== {title} result:", if index == 0 { "" } else { "\n" })?;
        match listing {
            Listing::Summary(view) => summary::write(trace, view, style, out),
            Listing::Trace(view) => trace::write(trace, view, style, out),
            Listing::Launches => launches::write(trace, style, out),
            Listing::Ranges => summary::write_ranges(trace, style, out),
        }?;
    }
    Ok(())
}

fn caveats(trace: &Trace) -> impl Iterator<Item = &str> {
    let unrecorded = super::has_label(trace, |label| label.kind == Kind::Unrecorded);
    let bounds = super::has_label(trace, |label| label.certainty == Certainty::Bound);
    let inferred = super::has_label(trace, |label| label.certainty == Certainty::Inferred);
    let caveats = [
        (unrecorded, "the GPU also ran work that was not recorded or not selected"),
        (bounds, "the time of an operation marked (bound) may include waiting"),
        (inferred, "the start of an operation marked (inferred) was worked out and not measured"),
    ];
    caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat))
}
