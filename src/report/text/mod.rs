//! The report that people read: what ran, how host and GPU overlapped, a timeline, and where the time went.

pub(super) mod names;
mod scenario;
mod timeline;

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::picture::{self, Picture};
use super::{Ink, Page, counted, cut, fit, percent, wrap};
use crate::analysis::overlap::{self, Gpu, Host, Split};
use crate::analysis::summary::{self, Totals};
use crate::execution::Blocking;
use crate::trace::{Nanos, Source, Trace};

pub fn write(trace: &Trace, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let draw = || {
        let blocking = Blocking::of(trace);
        (Picture::of(trace, &blocking, timeline::room(page)), blocking)
    };
    let count = || {
        let labels: Vec<_> = summary::by_label(trace, None, summary::holds_work).collect();
        (Totals::from_labels(trace, &labels), labels)
    };
    let ((picture, blocking), (totals, labels)) = rayon::join(draw, count);
    let mut sheet = Sheet { page, out };
    write_heading(&mut sheet, trace, &totals)?;
    if let Some(picture) = picture.filter(|picture| !picture.bands.is_empty()) {
        // With no call and no operation on record, nothing is known of the GPU, not even that it was idle.
        let shows_cuda = totals.api_calls > 0 || totals.streams > 0 || trace.run.is_some();
        if shows_cuda {
            write_overlap(&mut sheet, trace, &picture)?;
        }
        timeline::write(&mut sheet, trace, &picture, shows_cuda)?;
    }
    names::write(&mut sheet, trace, &labels, &blocking)?;
    if let Some(run) = &trace.run {
        scenario::write(&mut sheet, trace, run)?;
    }
    if !trace.meta.warnings.is_empty() {
        sheet.section("Warnings", None)?;
    }
    trace.meta.warnings.iter().try_for_each(|warning| sheet.item(Ink::Yellow, "!", warning))
}

/// A page being written.
pub(super) struct Sheet<'a> {
    pub page: Page,
    pub out: &'a mut dyn Write,
}

impl Sheet<'_> {
    /// The pieces must be printable already.
    pub fn line(&mut self, pieces: &[(Ink, &str)]) -> io::Result<()> {
        let last = pieces.iter().rposition(|(_, text)| !text.trim_end().is_empty());
        for (index, &(ink, text)) in pieces.iter().enumerate().take(last.map_or(0, |last| last + 1)) {
            write!(self.out, "{}", self.page.paint(ink, if Some(index) == last { text.trim_end() } else { text }))?;
        }
        writeln!(self.out)
    }

    pub fn section(&mut self, title: &str, note: Option<&str>) -> io::Result<()> {
        let note = note.map(|note| cut(&format!(" · {note}"), self.page.width - title.len())).unwrap_or_default();
        self.line(&[])?;
        self.line(&[(Ink::Strong, title), (Ink::Faint, &note)])
    }

    /// Wraps `text` after `lead`, and lines its later lines up under its first.
    pub fn paragraph(&mut self, lead: (Ink, &str), ink: Ink, text: &str) -> io::Result<()> {
        let indent = " ".repeat(lead.1.width());
        for (index, line) in wrap(text, self.page.width.saturating_sub(indent.len())).iter().enumerate() {
            self.line(&[if index == 0 { lead } else { (Ink::Plain, &indent) }, (ink, line)])?;
        }
        Ok(())
    }

    pub fn item(&mut self, ink: Ink, mark: &str, text: &str) -> io::Result<()> {
        self.paragraph((ink, &format!("  {mark} ")), Ink::Plain, text)
    }
}

fn write_heading(sheet: &mut Sheet, trace: &Trace, totals: &Totals) -> io::Result<()> {
    let meta = &trace.meta;
    let (source, wall) = (meta.source.to_string(), totals.wall.to_string());
    let title = cut(&meta.title, sheet.page.width - source.len() - wall.width() - 6);
    let ink = if meta.source == Source::Simulated { Ink::Yellow } else { Ink::Plain };
    let dot = (Ink::Faint, " · ");
    sheet.line(&[(Ink::Strong, &title), dot, (ink, &source), dot, (Ink::Strong, &wall)])?;
    let mut lines = vec![super::provenance(trace).join(" · "), contents(totals)];
    let parameters = trace.run.iter().flat_map(|run| &run.parameters);
    let settings: Vec<_> = parameters.chain(&meta.settings).map(|(name, value)| format!("{name}={value}")).collect();
    lines.push(settings.join(" · "));
    lines.extend(meta.kept.as_ref().map(|kept| match &kept.range {
        Some(name) => format!("Only the ranges named \"{name}\", and the GPU work that they launched"),
        None if kept.is_files => "Time between the files, which none of them covers, is left out".to_owned(),
        None => "Only part of the trace's time".to_owned(),
    }));
    lines
        .iter()
        .filter(|line| !line.is_empty())
        .try_for_each(|line| sheet.paragraph((Ink::Plain, ""), Ink::Faint, line))
}

fn contents(totals: &Totals) -> String {
    let counts = [(totals.kernels, "kernel"), (totals.memcpys, "copy"), (totals.memsets, "memset")];
    let operations: Vec<_> = counts.iter().filter(|(count, _)| *count > 0).map(|&(n, noun)| counted(n, noun)).collect();
    let (streams, calls) = (counted(totals.streams as u64, "stream"), counted(totals.api_calls, "call"));
    match (operations.join(", "), totals.devices) {
        (_, 0) if totals.api_calls == 0 => {
            format!("No CUDA calls or GPU work among {}", counted(totals.spans as u64, "span"))
        }
        (_, 0) => format!("{calls}, and no GPU work on record"),
        (operations, 1) => format!("{operations} on {streams} · {calls}"),
        (operations, devices) => format!("{operations} on {streams} of {devices} GPUs · {calls}"),
    }
}

const PART_INKS: [Ink; 4] = [Ink::Green, Ink::Blue, Ink::Yellow, Ink::Faint];

fn write_overlap(sheet: &mut Sheet, trace: &Trace, picture: &Picture) -> io::Result<()> {
    let bar_width = sheet.page.width.saturating_sub(54).min(24);
    let whole = &picture.whole;
    // Where the timeline shows only the GPU's part, start-up would otherwise hide how that part went.
    let shown: Option<Split> =
        (picture.part.is_some() && trace.meta.kept.is_none()).then(|| picture.overlap.iter().copied().sum());
    let figures = |time: Nanos, split: &Split| format!("{time:>9} {:>5}", percent(time.share_of(split.wall())));
    let heads = shown.map(|_| format!("{:>width$}{:>20}", "whole trace", "in the timeline", width = 27 + bar_width));
    sheet.line(&[])?;
    sheet.line(&[(Ink::Strong, "Overlap"), (Ink::Faint, &heads.unwrap_or_default())])?;
    let mut row = |name: &str, ink: Ink, has_bar: bool, time: &dyn Fn(&Split) -> Nanos| {
        let bar = if has_bar { bar(time(whole).share_of(whole.wall()), bar_width) } else { String::new() };
        let lead = if has_bar { format!("  {name:<17}") } else { format!("    {}", fit(name, 15 + bar_width)) };
        let shown = shown.map(|shown| format!("{:>20}", figures(time(&shown), &shown))).unwrap_or_default();
        let text = if has_bar { Ink::Plain } else { Ink::Faint };
        sheet.line(&[(text, &lead), (ink, &bar), (text, &figures(time(whole), whole)), (text, &shown)])
    };
    let uncovered = format!("host {}", overlap::uncovered_name(trace));
    for (index, (name, _)) in picture::parts(whole).into_iter().enumerate() {
        row(name, PART_INKS[index], true, &|split| picture::parts(split)[index].1)?;
        let details: &[(&str, Host, Gpu)] = match index {
            0 => &[],
            1 => &[("GPU work unproven", Host::Working, Gpu::Unproven)],
            2 => &[
                ("host blocked", Host::Blocked, Gpu::Working),
                (&uncovered, Host::Uncovered, Gpu::Working),
                ("host blocked, GPU work unproven", Host::Blocked, Gpu::Unproven),
                (&format!("{uncovered}, GPU work unproven"), Host::Uncovered, Gpu::Unproven),
            ],
            _ => &[("host blocked", Host::Blocked, Gpu::Idle), (&uncovered, Host::Uncovered, Gpu::Idle)],
        };
        for &(name, host, gpu) in details {
            let matters = |split: &Split| split.time(host, gpu).share_of(split.wall()) >= 0.005;
            if matters(whole) || shown.as_ref().is_some_and(matters) {
                row(name, Ink::Plain, false, &|split| split.time(host, gpu))?;
            }
        }
    }
    if whole.gpu(Gpu::Unproven) > Nanos::ZERO {
        let time = whole.gpu(Gpu::Unproven);
        let note =
            format!("Unproven: for {time} the GPU has only bounds or unrecorded work, so it may have been waiting.");
        sheet.paragraph((Ink::Plain, "  "), Ink::Faint, &note)?;
    }
    Ok(())
}

/// Exactly `width` columns, filled from the left in eighths.
pub(super) fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (8 * width) as f64).round() as usize;
    let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{:<width$}", "█".repeat(eighths / 8) + tip)
}
