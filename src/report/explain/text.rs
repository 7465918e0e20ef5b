//! The explanation that people read: the verdict, what to fix, then where the time went.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::causes::{cost, holds_operations};
use super::places::step_name;
use super::verdict::percent;
use super::{Extras, assumption, at_least, headline, remedy, saving_in_words, why};
use crate::analysis::explain::{Bound, Cause, Explanation, Family, Finding, Idle, Origin, Shares};
use crate::execution::Evidence;
use crate::report::{Ink, Page, cut, fit, wrap};
use crate::trace::{Check, Nanos, Trace, Verdict, printable};

const ORIGINS_SHOWN: usize = 3;
const PATH_ROWS: usize = 6;
const CALLS_SHOWN: usize = 20;
const FAULTS_SHOWN: usize = 5;

/// The verdict and the top findings, for a command that has more to print.
pub fn write_brief(explanation: &Explanation, page: Page, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(out, page, explanation);
    writer.strong(&headline(explanation))?;
    let worthwhile = explanation.findings.iter().filter(|finding| explanation.is_worthwhile(finding));
    let (one_offs, steady): (Vec<_>, Vec<_>) = worthwhile.partition(|finding| finding.one_off);
    // A wait that costs little today is still what people look for.
    let waits = explanation.findings.iter().filter(|finding| {
        finding.cause.family() == Family::Wait && !finding.one_off && !explanation.is_worthwhile(finding)
    });
    (1..=3)
        .zip(steady.into_iter().chain(waits).chain(one_offs))
        .try_for_each(|(number, finding)| writer.finding(number, finding))
}

pub fn write_text(
    trace: &Trace,
    explanation: &Explanation,
    extras: &Extras,
    page: Page,
    out: &mut dyn Write,
) -> io::Result<()> {
    let wall = explanation.wall;
    let mut writer = Writer::new(out, page, explanation);
    writer.strong(&headline(explanation))?;
    let range = trace.meta.kept.as_ref().and_then(|kept| kept.range.as_ref());
    let range = range.map(|name| format!(" in \"{}\"", printable(name))).unwrap_or_default();
    writer.paragraph("", &format!("{} · {} · {wall}{range}", printable(&trace.meta.title), trace.meta.source))?;
    if let Some((steady, extent)) = explanation.steady().zip(explanation.covered().first()) {
        let (before, after) = (steady.start - extent.start, extent.end - steady.end);
        let outside = [(before, "start-up"), (after, "shut-down")].into_iter().filter(|&(time, _)| time >= wall / 100);
        let outside: Vec<_> = outside.map(|(time, what)| format!("{time} of {what}")).collect();
        writer.paragraph(
            "",
            &format!("Shares are of the steady {}, without {}.", steady.duration(), outside.join(" and ")),
        )?;
    }
    if let Some(scaled) = extras.scaled_wall {
        writer.heading(&format!(
            "With the kernels scaled, a replay takes {scaled} ({} of the time).",
            percent(scaled, wall)
        ))?;
    }
    writer.faults(trace)?;
    if !explanation.breakdown.ranks.is_empty() {
        writer.findings()?;
        writer.critical_path()?;
        writer.breakdown(trace, extras.details)?;
    }
    if extras.details {
        writer.blocked_calls(trace)?;
    }
    let mut notes = explanation.caveats.iter().map(ToString::to_string).chain(trace.meta.warnings.clone()).peekable();
    if notes.peek().is_some() {
        writer.heading("Caveats")?;
    }
    notes.try_for_each(|note| writer.paragraph("  - ", &printable(&note)))
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    page: Page,
    explanation: &'a Explanation,
}
impl<'a> Writer<'a> {
    fn new(out: &'a mut dyn Write, page: Page, explanation: &'a Explanation) -> Self {
        Self { out, page: Page { width: page.width.clamp(60, 100), ..page }, explanation }
    }

    /// `lead` starts the first line, and its width indents the others.
    fn wrapped(&self, lead: &str, text: &str) -> String {
        let lines = wrap(text, self.page.width.saturating_sub(lead.width()));
        format!("{lead}{}", lines.join(&format!("\n{}", " ".repeat(lead.width()))))
    }

    fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.wrapped(lead, text))
    }

    fn strong(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.page.paint(Ink::Strong, &self.wrapped("", text)))
    }

    fn heading(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out)?;
        self.strong(text)
    }

    /// Figures, then as much of a name as fits.
    fn row(&mut self, figures: &str, name: &str) -> io::Result<()> {
        writeln!(self.out, "{figures}{}", cut(name, self.page.width.saturating_sub(figures.width())))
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

    fn findings(&mut self) -> io::Result<()> {
        let (explanation, wall) = (self.explanation, self.explanation.steady_wall());
        let (fixes, others): (Vec<_>, Vec<_>) =
            explanation.findings.iter().partition(|finding| explanation.is_worthwhile(finding));
        let mut numbers = 1..;
        for (one_off, title) in
            [(false, "What to fix (savings are simulated)"), (true, "Once, at start-up (savings are simulated)")]
        {
            let mut findings = fixes.iter().filter(|finding| finding.one_off == one_off).peekable();
            if findings.peek().is_some() {
                self.heading(title)?;
            }
            findings.zip(&mut numbers).try_for_each(|(finding, number)| self.finding(number, finding))?;
        }
        match explanation.saving_of_all {
            _ if !explanation.is_reproduced() => {
                self.heading("A replay doesn't reproduce this run, so no saving is predicted.")?
            }
            _ if fixes.is_empty() && explanation.saving_of_all.is_none_or(|all| all <= wall / 100) => {
                self.heading("No fix that can be replayed would save 1% of the time.")?;
            }
            Some(all) if fixes.len() != 1 || fixes[0].sure_saving().is_some_and(|only| all - only > wall / 100) => {
                let lead = if fixes.is_empty() { "No fix alone would save 1% of the time. " } else { "" };
                self.heading(&format!(
                    "{lead}All fixes together would save {}{all}, leaving {} of {}.",
                    at_least(explanation),
                    explanation.wall - all,
                    explanation.wall
                ))?;
            }
            _ => {}
        }
        let mut others = others
            .into_iter()
            .filter(|finding| {
                !finding.one_off && !matches!(finding.cause, Cause::LaunchBound | Cause::HostBound | Cause::GpuBound)
            })
            .peekable();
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
                _ if finding.likely_saving() == Some(Nanos::ZERO) => "Fixing only this would save nothing.".to_owned(),
                Some((time, _)) => format!("Fixing only this would save {time}."),
                None => remedy(finding),
            };
            self.paragraph("  - ", &format!("{}: {}{place}. {outcome}", title(finding), cost(finding)))
        })
    }

    fn finding(&mut self, number: usize, finding: &Finding) -> io::Result<()> {
        let (time, share) = saving_in_words(self.explanation, finding).unwrap_or_default();
        let text = format!("{}: save {time} ({share}). {}.", title(finding), cost(finding));
        self.paragraph(&format!("{number:>3}. "), &text)?;
        for origin in finding.origins.iter().take(ORIGINS_SHOWN) {
            self.row(&format!("     {:>8} {:>6}×  ", origin.time, origin.count), &origin.location.to_string())?;
        }
        if let Some(rest) = finding.origins.get(ORIGINS_SHOWN..).filter(|rest| !rest.is_empty()) {
            let (time, count) =
                (rest.iter().map(|it| it.time).sum::<Nanos>(), rest.iter().map(|it| it.count).sum::<usize>());
            self.row(&format!("     {time:>8} {count:>6}×  "), "elsewhere")?;
        }
        self.paragraph("     ", &remedy(finding))?;
        assumption(finding).iter().try_for_each(|assumes| self.paragraph("     ", &format!("Assumes {assumes}.")))
    }

    fn critical_path(&mut self) -> io::Result<()> {
        let path = self.explanation.steady_path.as_ref().unwrap_or(&self.explanation.critical_path);
        let wall = self.explanation.steady_wall();
        self.heading("Critical path")?;
        let causes = path.by_cause.iter().map(|share| (share.cause, share.time)).filter(|&(_, time)| time > wall / 200);
        let causes: Vec<_> =
            causes.map(|(cause, time)| format!("{cause} {}", percent(time, wall)).replace(' ', "\u{a0}")).collect();
        self.paragraph("  ", &causes.join(" · "))?;
        let mut rows: Vec<(&str, &Origin)> =
            path.on_gpu.iter().map(|it| ("GPU ", it)).chain(path.on_host.iter().map(|it| ("host", it))).collect();
        rows.sort_by_key(|(_, origin)| std::cmp::Reverse(origin.time));
        let mut rest = wall;
        for (side, origin) in rows.into_iter().take(PATH_ROWS).filter(|(_, origin)| origin.time > wall / 100) {
            rest -= origin.time;
            self.row(
                &format!("  {:>8} {:>4}  {side}  ", origin.time, percent(origin.time, wall)),
                &origin.location.to_string(),
            )?;
        }
        if rest > Nanos::ZERO {
            self.row(&format!("  {rest:>8} {:>4}        ", percent(rest, wall)), "the rest")?;
        }
        let own_work =
            self.explanation.findings.iter().filter(|it| matches!(it.cause, Cause::HostBound | Cause::GpuBound));
        let largest = own_work
            .max_by_key(|finding| finding.blocked)
            .filter(|_| matches!(self.explanation.bound(), Bound::Gpu | Bound::Host));
        largest.map_or(Ok(()), |finding| self.paragraph("  ", &remedy(finding)))
    }

    fn breakdown(&mut self, trace: &Trace, every_step: bool) -> io::Result<()> {
        let explanation = self.explanation;
        let breakdown = &explanation.breakdown;
        let any = |of: fn(&Shares) -> Nanos| breakdown.ranks.iter().any(|rank| of(&rank.whole) > Nanos::ZERO);
        let mut columns: Vec<Column> = vec![("compute", |it| it.compute), ("copy", |it| it.copy)];
        if any(|it| it.exposed_communication + it.overlapped_communication) {
            columns.extend::<[Column; 2]>([
                ("comm", |it| it.exposed_communication),
                ("(hidden)", |it| it.overlapped_communication),
            ]);
        }
        if any(|it| it.unrecorded) {
            columns.push(("untraced", |it| it.unrecorded));
        }
        columns.push(("idle", |it| it.idle.total()));
        let heads: String = columns.iter().map(|(name, _)| format!("  {name}")).collect();
        writeln!(self.out, "\n{:<24}{:>9}{heads}", "GPU time", "total")?;
        let focus = breakdown.slowest().unwrap_or(&breakdown.ranks[0]);
        // The steps and idle reasons that follow are the last row's.
        for rank in breakdown.ranks.iter().filter(|rank| !std::ptr::eq(*rank, focus)) {
            self.shares(&rank.name.to_string(), &rank.whole, &columns)?;
        }
        let mark = if breakdown.has_straggler() { ", slowest" } else { "" };
        self.shares(&format!("{}{mark}", focus.name), &focus.whole, &columns)?;
        let steps = explanation.steps_of(focus.process);
        let mut steady: Vec<usize> = (0..steps.len()).filter(|&index| !steps[index].warm_up).collect();
        steady.sort_by_key(|&index| steps[index].time.duration());
        if every_step || steps.len() <= 3 {
            steps
                .iter()
                .zip(&focus.steps)
                .try_for_each(|(step, shares)| self.shares(&step_name(trace, step), shares, &columns))?;
        } else if let [.., longest] = steady[..] {
            self.shares(
                &format!("median of {} steps", steady.len()),
                &focus.steps[steady[steady.len() / 2]],
                &columns,
            )?;
            self.shares("longest step", &focus.steps[longest], &columns)?;
        }
        let mut reasons = idle_reasons(&focus.whole.idle).to_vec();
        reasons.retain(|&(_, time)| time > focus.whole.total() / 200);
        reasons.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        let reasons: Vec<_> =
            reasons.iter().map(|(reason, time)| format!("{} {reason}", percent(*time, focus.whole.total()))).collect();
        if !reasons.is_empty() {
            let whose = if breakdown.ranks.len() > 1 { format!(" on {}", focus.name) } else { String::new() };
            self.paragraph(&format!("  Idle{whose}: "), &reasons.join(", "))?;
        }
        if steps.first().is_some_and(|step| step.is_detected()) {
            self.paragraph("  ", "Steps were found from the repeating sequence of GPU work.")?;
        }
        Ok(())
    }

    fn shares(&mut self, name: &str, shares: &Shares, columns: &[Column]) -> io::Result<()> {
        let cells: String = columns
            .iter()
            .map(|(head, of)| format!("  {:>1$}", percent(of(shares), shares.total()), head.len()))
            .collect();
        writeln!(self.out, "  {}{:>9}{cells}", fit(name, 22), shares.total())
    }

    fn blocked_calls(&mut self, trace: &Trace) -> io::Result<()> {
        let explanation = self.explanation;
        let mut calls: Vec<_> = explanation.blocked_calls(trace).collect();
        calls.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        match calls.len() {
            0 => self.heading("No call blocked.")?,
            1..=CALLS_SHOWN => self.heading("Blocked calls")?,
            count => self.heading(&format!("The {CALLS_SHOWN} longest of {count} blocked calls (--json has all)"))?,
        }
        calls.truncate(CALLS_SHOWN);
        calls.sort_by_key(|&(call, _)| trace.span(call).time.start);
        let origin = trace.extent().map_or(Nanos::ZERO, |extent| extent.start);
        for (call, _) in calls {
            let mut lead = format!("  {:>8}  ", trace.span(call).time.start - origin);
            for line in why(trace, explanation, call).iter().take(2) {
                self.paragraph(&lead, line)?;
                lead = " ".repeat(lead.width());
            }
        }
        Ok(())
    }
}

/// A hazard's message names its own lines.
pub fn check_in_words(check: &Check) -> String {
    let message = printable(&check.message);
    if check.verdict == Verdict::Hazard { message.into_owned() } else { format!("{message} (line {})", check.line) }
}

type Column = (&'static str, fn(&Shares) -> Nanos);

fn title(finding: &Finding) -> String {
    let likely = if finding.evidence == Evidence::Inferred { " (likely)" } else { "" };
    let once = if finding.one_off && finding.cause != Cause::ModuleLoad { " at start-up" } else { "" };
    format!("{}{once}{likely}", finding.cause)
}

fn idle_reasons(idle: &Idle) -> [(&'static str, Nanos); 6] {
    [
        ("waiting for the host", idle.host),
        ("waiting for the host after a sync", idle.after_sync),
        ("start latency", idle.latency),
        ("waiting for another GPU", idle.other_device),
        ("unknown", idle.unknown),
        ("before and after all work", idle.no_work),
    ]
}
