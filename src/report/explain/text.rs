//! The explanation that people read: the verdict, what to fix, then as much of where the time went as fits a screen.

use std::io::{self, Write};
use std::sync::LazyLock;

use regex::Regex;
use unicode_width::UnicodeWidthStr;

use super::causes::{cost, holds_operations};
use super::verdict::{percent, time_of_share};
use super::{Extras, assumption, at_least, basis, headline, remedy, saving_in_words};
use crate::analysis::explain::{Bound, Cause, Explanation, Family, Finding};
use crate::execution::Evidence;
use crate::execution::tolerances::LEADING_SHARE;
use crate::report::{Ink, Page, counted, cut, wrap};
use crate::trace::{Check, Nanos, Trace, Verdict, printable};

/// With the prompt after it, the report fits 40 rows.
const MOST_LINES: usize = 39;
const ORIGINS_SHOWN: usize = 3;
const FAULTS_SHOWN: usize = 5;
const SLOW_STEPS_SHOWN: usize = 3;

/// The verdict and the top findings, for a command that has more to print.
pub fn write_brief(explanation: &Explanation, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(page, explanation, false);
    writer.strong(&headline(explanation))?;
    basis(explanation).iter().try_for_each(|basis| writer.paragraph("", basis))?;
    // A wait that costs little today is still what people look for.
    let listed =
        explanation.findings.iter().filter(|it| explanation.is_worthwhile(it) || (it.is_wait() && !it.one_off));
    (1..=3).zip(listed).try_for_each(|(number, finding)| writer.finding(number, finding))?;
    out.write_all(&writer.out)
}

/// Beside a loop's large costs, a small one gets only a mention.
fn is_numbered(explanation: &Explanation, finding: &Finding) -> bool {
    let is_large =
        |it: &Finding| explanation.is_worthwhile(it) && it.weight(explanation.steady_wall()) >= LEADING_SHARE;
    let is_dwarfed = explanation.per_step().is_some() && explanation.findings.first().is_some_and(is_large);
    explanation.is_worthwhile(finding) && (finding.one_off || is_large(finding) || !is_dwarfed)
}

/// How soon a part of the report gives way when room is short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Always,
    High,
    Low,
    OnlyInDetails,
}

pub fn write_text(
    trace: &Trace,
    explanation: &Explanation,
    extras: &Extras,
    page: Page,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut parts: Vec<(Need, Vec<u8>)> = Vec::new();
    let mut add = |need, write: &dyn Fn(&mut Writer) -> io::Result<()>| {
        let mut writer = Writer::new(page, explanation, extras.details);
        let is_wanted = need != Need::OnlyInDetails || extras.details;
        if is_wanted { write(&mut writer).map(|()| parts.push((need, writer.out))) } else { Ok(()) }
    };
    let need = |is_needed: bool, need| if is_needed { need } else { Need::OnlyInDetails };
    add(Need::Always, &|writer| writer.opening(trace, extras).and_then(|()| writer.faults(trace)))?;
    if !explanation.breakdown.ranks.is_empty() {
        let worthwhile = explanation.findings.iter().filter(|finding| is_numbered(explanation, finding));
        let (one_offs, fixes): (Vec<_>, Vec<_>) = worthwhile.partition(|finding| finding.one_off);
        for (number, &finding) in (1..).zip(fixes.iter().chain(&one_offs)) {
            let title = match number {
                1 if !finding.one_off => Some("What to fix (savings are simulated)"),
                _ => (number == fixes.len() + 1).then_some("Once, at start-up (savings are simulated)"),
            };
            let need = match (finding.one_off, number) {
                // A cost that is paid once matters little beside a loop.
                (true, _) => need(explanation.per_step().is_none(), Need::High),
                (_, 1) => Need::Always,
                (_, 2 | 3) => Need::High,
                _ => Need::Low,
            };
            add(need, &|writer| {
                title.iter().try_for_each(|it| writer.heading(it)).and_then(|()| writer.finding(number, finding))
            })?;
        }
        let (bound, has_loop) = (explanation.bound(), explanation.per_step().is_some());
        add(if fixes.is_empty() { Need::Always } else { Need::High }, &|writer| writer.all_fixes(&fixes))?;
        add(Need::High, &|writer| {
            writer.slow_steps(trace, if extras.details { usize::MAX } else { SLOW_STEPS_SHOWN })
        })?;
        add(Need::Low, &|writer| writer.also_seen())?;
        add(need(has_loop && matches!(bound, Bound::Gpu | Bound::Balanced), Need::High), &|writer| writer.gpu_work())?;
        let is_unaccounted = explanation.findings.first().is_none_or(|first| first.cause == Cause::HostBound);
        add(need(!has_loop || is_unaccounted, Need::High), &|writer| writer.critical_path())?;
        add(Need::High, &|writer| writer.collectives())?;
        let has_ranks = explanation.breakdown.ranks.len() > 1;
        add(if has_ranks { Need::High } else { need(!has_loop, Need::Low) }, &|writer| {
            writer.breakdown(trace, extras.details)
        })?;
    }
    add(Need::OnlyInDetails, &|writer| writer.blocked_calls(trace))?;
    add(Need::Always, &|writer| writer.caveats(trace))?;

    let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
    let mut by_need: Vec<&mut (Need, Vec<u8>)> = parts.iter_mut().collect();
    by_need.sort_by_key(|(need, _)| *need);
    // Two lines are kept for saying that something was left out.
    let (mut used, mut is_cut) = (2, false);
    for (need, text) in by_need {
        if *need != Need::Always && !extras.details && used + lines(text) > MOST_LINES {
            is_cut = true;
            text.clear();
        }
        used += lines(text);
    }
    parts.iter().try_for_each(|(_, text)| out.write_all(text))?;
    if is_cut { writeln!(out, "\n{}", page.paint(Ink::Faint, "--details has more.")) } else { Ok(()) }
}

pub(super) struct Writer<'a> {
    pub out: Vec<u8>,
    page: Page,
    pub explanation: &'a Explanation,
    /// Nothing is left out for want of room.
    details: bool,
}

impl<'a> Writer<'a> {
    fn new(page: Page, explanation: &'a Explanation, details: bool) -> Self {
        Self { out: Vec::new(), page: Page { width: page.width.clamp(60, 100), ..page }, explanation, details }
    }

    /// `lead` starts the first line, and its width indents the others.
    fn wrapped(&self, lead: &str, text: &str) -> String {
        let lines = wrap(text, self.page.width.saturating_sub(lead.width()));
        format!("{lead}{}", lines.join(&format!("\n{}", " ".repeat(lead.width()))))
    }

    pub fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.wrapped(lead, text))
    }

    fn strong(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.page.paint(Ink::Strong, &self.wrapped("", text)))
    }

    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out)?;
        self.strong(text)
    }

    /// Figures, then as much of a name as fits.
    pub fn row(&mut self, figures: &str, name: &str) -> io::Result<()> {
        // A library's folders say less than the file and the line after them.
        static FOLDERS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\((?:[\w.-]+/)+").expect("a valid pattern"));
        let room = self.page.width.saturating_sub(figures.width());
        let name = if name.width() > room { FOLDERS.replace(name, "(") } else { name.into() };
        writeln!(self.out, "{figures}{}", cut(&name, room))
    }

    /// A scenario that is wrong should hear so before it hears how to be faster.
    fn faults(&mut self, trace: &Trace) -> io::Result<()> {
        let checks = trace.run.iter().flat_map(|run| &run.checks);
        for (verdict, title) in [(Verdict::Hazard, "Hazards"), (Verdict::Failed, "Failed expectations")] {
            let mut found = checks.clone().filter(|check| check.verdict == verdict).peekable();
            if found.peek().is_some() {
                self.heading(title)?;
            }
            for check in found.by_ref().take(FAULTS_SHOWN) {
                self.paragraph("  - ", &check_in_words(check))?;
            }
            if let rest @ 1.. = found.count() {
                self.paragraph("  - ", &format!("{rest} more, which `cuwhy report` lists"))?;
            }
        }
        Ok(())
    }

    fn opening(&mut self, trace: &Trace, extras: &Extras) -> io::Result<()> {
        let (explanation, wall) = (self.explanation, self.explanation.wall);
        self.strong(&headline(explanation))?;
        let range = trace.meta.kept.as_ref().and_then(|kept| kept.range.as_ref());
        let range = range.map(|name| format!(" in \"{}\"", printable(name))).unwrap_or_default();
        let mut about = format!("{} · {} · {wall}{range}", printable(&trace.meta.title), trace.meta.source);
        if let Some((steady, extent)) = explanation.steady().zip(explanation.covered().first()) {
            let outside = [(steady.start - extent.start, "start-up"), (extent.end - steady.end, "shut-down")];
            about.extend(
                outside
                    .iter()
                    .filter(|&&(time, _)| time >= wall / 100)
                    .map(|(time, what)| format!(" · {time} of {what}")),
            );
        }
        [about].into_iter().chain(basis(explanation)).try_for_each(|line| self.paragraph("", &line))?;
        extras.scaled_wall.iter().try_for_each(|&scaled| {
            self.heading(&format!(
                "With the kernels scaled, a replay takes {scaled} ({} of the time).",
                percent(scaled, wall)
            ))
        })
    }

    fn all_fixes(&mut self, fixes: &[&Finding]) -> io::Result<()> {
        let explanation = self.explanation;
        let whole = if explanation.per_step().is_some() { "a step" } else { "the time" };
        let best = fixes.iter().filter_map(|finding| finding.share.or(finding.share_limits.map(|[least, _]| least)));
        match explanation.share_of_all.filter(|&all| all > 0.01 + best.fold(0.0, f64::max)) {
            _ if !explanation.is_reproduced() => {
                self.heading("A replay doesn't reproduce this run, so no saving is predicted.")
            }
            None if fixes.is_empty() => self.heading(&format!("Nothing that cuwhy can find would save 1% of {whole}.")),
            None => Ok(()),
            Some(all) => {
                let lead =
                    if fixes.is_empty() { format!("No fix alone would save 1% of {whole}. ") } else { String::new() };
                let left = Nanos::rounded(explanation.unit().as_f64() * (1.0 - all));
                let saving = format!("{}{}", at_least(explanation), time_of_share(explanation, all));
                self.heading(&format!(
                    "{lead}All fixes together would save {saving}, leaving {left} of {}.",
                    explanation.unit()
                ))
            }
        }
    }

    /// The steady findings that aren't worth fixing. Beside a loop, one that doesn't recur isn't worth a line either.
    fn also_seen(&mut self) -> io::Result<()> {
        let (explanation, details) = (self.explanation, self.details);
        let recurs = |finding: &Finding| {
            details || explanation.per_step().is_none_or(|steps| finding.count * 4 >= steps.count.max(8))
        };
        let is_listed = |it: &&Finding| {
            !it.one_off
                && !is_numbered(explanation, it)
                && (it.cause != Cause::LaunchBound || explanation.is_worthwhile(it))
                && it.cause.family() != Family::Work
        };
        let mut others = explanation.findings.iter().filter(is_listed).filter(|it| recurs(it)).peekable();
        if others.peek().is_some() {
            self.heading("Also seen")?;
        }
        others.try_for_each(|finding| {
            let place = finding.origins.first().map(|top| {
                let most = if top.time > finding.blocked / 2 { "mostly " } else { "partly " };
                let most = if finding.origins.len() == 1 { "" } else { most };
                let verb = if holds_operations(finding.cause) { "launched by" } else { "in" };
                format!(", {most}{verb} {}", top.location)
            });
            let place = place.unwrap_or_default();
            let outcome = match saving_in_words(explanation, finding) {
                _ if finding.likely_share() == Some(0.0) => "Fixing only this would save nothing.".to_owned(),
                Some((time, _)) => format!("Fixing only this would save {time}."),
                None => remedy(explanation, finding),
            };
            self.paragraph("  - ", &format!("{}: {}{place}. {outcome}", title(finding), cost(finding)))
        })
    }

    fn finding(&mut self, number: usize, finding: &Finding) -> io::Result<()> {
        let explanation = self.explanation;
        let outcome = match saving_in_words(explanation, finding) {
            Some((time, share)) => format!("save {time} ({share})"),
            None => format!("{} of the critical path", percent(finding.on_path, explanation.steady_wall())),
        };
        // In a loop, each origin is given by its share, since its total says little.
        let is_brief = explanation.per_step().is_some() && !finding.one_off && !self.details;
        let cost = if is_brief { String::new() } else { format!(" In all, {}.", cost(finding)) };
        self.paragraph(&format!("{number:>3}. "), &format!("{}: {outcome}.{cost}", title(finding)))?;
        let (shown, rest) = finding.origins.split_at(finding.origins.len().min(ORIGINS_SHOWN));
        let shown = shown.iter().filter(|origin| !is_brief || origin.time * 100 >= finding.blocked);
        let shown = shown.map(|origin| (origin.time, origin.times().unwrap_or(0), origin.location.to_string()));
        let (time, count) = rest
            .iter()
            .fold((Nanos::ZERO, 0), |sum, origin| (sum.0 + origin.time, sum.1 + origin.times().unwrap_or(0)));
        let rest = (!rest.is_empty() && !is_brief).then(|| (time, count, counted(rest.len() as u64, "other place")));
        for (time, count, name) in shown.chain(rest) {
            match is_brief {
                true if finding.blocked == Nanos::ZERO => self.row("           ", &name)?,
                true => self.row(&format!("     {:>4}  ", percent(time, finding.blocked)), &name)?,
                false if count == 0 => self.row(&format!("     {time:>8}{:10}", ""), &name)?,
                false => self.row(&format!("     {time:>8} {count:>6}×  "), &name)?,
            }
        }
        let assumes = assumption(finding).map(|assumes| format!(" Assumes {assumes}.")).unwrap_or_default();
        self.paragraph("     ", &(remedy(explanation, finding) + &assumes))
    }

    fn caveats(&mut self, trace: &Trace) -> io::Result<()> {
        let caveats = self.explanation.caveats.iter().map(ToString::to_string);
        let mut notes = caveats.chain(trace.meta.warnings.clone()).peekable();
        if notes.peek().is_some() {
            self.heading("Caveats")?;
        }
        notes.try_for_each(|note| self.paragraph("  - ", &printable(&note)))
    }
}

/// A hazard's message names its own lines.
pub fn check_in_words(check: &Check) -> String {
    let message = printable(&check.message);
    if check.verdict == Verdict::Hazard { message.into_owned() } else { format!("{message} (line {})", check.line) }
}

fn title(finding: &Finding) -> String {
    let likely = if finding.evidence == Evidence::Inferred { " (likely)" } else { "" };
    let once = if finding.one_off && finding.cause != Cause::ModuleLoad { " at start-up" } else { "" };
    format!("{}{once}{likely}", finding.cause)
}
