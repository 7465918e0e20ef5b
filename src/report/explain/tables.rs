//! The parts of the text that say where the time went: the critical path, the GPU's time, steps and blocked calls.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::places::step_name;
use super::text::Writer;
use super::verdict::percent;
use super::{remedy, why};
use crate::analysis::explain::{Bound, Cause, Idle, Origin, Shares};
use crate::report::{counted, fit};
use crate::trace::{Nanos, Trace};

const PATH_ROWS: usize = 6;
const CALLS_SHOWN: usize = 20;
const SHARES_SHOWN: usize = 4;

impl Writer<'_> {
    /// The slowest so many of the steps that were slow.
    pub(super) fn slow_steps(&mut self, trace: &Trace, most: usize) -> io::Result<()> {
        let Some(times) = self.explanation.step_times.as_ref().filter(|times| times.slow_count > 0) else {
            return Ok(());
        };
        let count = counted(times.slow_count as u64, "step");
        self.heading(&format!("{count} of {} took far longer than the usual {}", times.count, times.median))?;
        times.slow.iter().take(most).try_for_each(|slow| {
            let name = step_name(trace, &slow.step);
            self.row(
                &format!("  {:>8}  ", slow.step.time.duration()),
                &format!("{name}: {}", slow.cause.in_a_sentence()),
            )
        })
    }

    pub(super) fn gpu_work(&mut self) -> io::Result<()> {
        let time = &self.explanation.gpu_time;
        let listed = |rows: Vec<(String, Nanos)>| {
            let notable = rows.into_iter().take(SHARES_SHOWN).filter(|&(_, own)| own > time.total / 100);
            notable
                .map(|(name, own)| format!("{name} {}", percent(own, time.total)).replace(' ', "\u{a0}"))
                .collect::<Vec<_>>()
        };
        let classes = listed(time.by_class.iter().map(|(class, time)| (class.to_string(), *time)).collect());
        let lines = listed(time.by_line.iter().map(|(place, time)| (place.to_string(), *time)).collect());
        if !classes.is_empty() {
            self.heading("The GPU's work")?;
        }
        let rows = [("  By class: ", classes), ("  By line:  ", lines)].into_iter().filter(|(_, all)| !all.is_empty());
        rows.into_iter().try_for_each(|(lead, all)| self.paragraph(lead, &all.join(" · ")))
    }

    pub(super) fn critical_path(&mut self) -> io::Result<()> {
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
            .filter(|_| matches!(self.explanation.bound(), Bound::Gpu | Bound::Host))
            .filter(|own| self.explanation.findings.first().is_some_and(|first| first.cause == own.cause));
        largest.map_or(Ok(()), |finding| self.paragraph("  ", &remedy(self.explanation, finding)))
    }

    pub(super) fn breakdown(&mut self, trace: &Trace, every_step: bool) -> io::Result<()> {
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
        let mark = if breakdown.slowest().is_some() { ", slowest" } else { "" };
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
            self.paragraph("  ", "Steps were found from the repeats in the program's launches.")?;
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

    pub(super) fn blocked_calls(&mut self, trace: &Trace) -> io::Result<()> {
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

type Column = (&'static str, fn(&Shares) -> Nanos);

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
