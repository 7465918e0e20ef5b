//! The steps of a loop: those that the program marked, or else the repeats in its sequence of GPU work.

use std::ops::Range;

use super::part::Part;
use crate::analysis::marks::Marks;
use crate::trace::{Interval, Nanos, ProcessId, Trace, printable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    pub process: ProcessId,
    /// Up to the end of its GPU work or its host time, whichever is later, from the same point of the step before.
    /// So steps don't overlap, however far the host runs ahead.
    pub time: Interval,
    /// From its first call to its last, or as it was marked.
    pub host: Interval,
    /// The program doesn't mark it; it was found from the kernels.
    pub is_detected: bool,
    /// One of the first steps, and over three times as long as the usual one.
    pub warm_up: bool,
}

/// The steps of one process, whose parts these are.
pub fn find_steps(trace: &Trace, parts: &[Part], marks: &Marks) -> Vec<Step> {
    let process = parts[0].process;
    let step = |name, time| Step { name, process, time, host: time, is_detected: false, warm_up: false };
    let mut steps: Vec<Step> = match trace.meta.kept.as_ref().filter(|kept| kept.intervals.len() > 1) {
        Some(kept) => {
            let name = |number| format!("{} {number}", printable(kept.range.as_deref().unwrap_or("stretch")));
            (1..).zip(&kept.intervals).map(|(number, &time)| step(name(number), time)).collect()
        }
        _ => {
            let part = &parts[0];
            let marked = marks.of(process);
            let is_detected = marked.is_empty();
            let call_at = |time| part.calls.partition_point(|call| call.time.start < time);
            let marked = marked.iter().map(|mark| {
                (printable(trace.name(mark)).into_owned(), mark.time, call_at(mark.time.start)..call_at(mark.time.end))
            });
            let on_host = if is_detected { detected_steps(trace, part) } else { marked.collect() };
            let mut previous_end = None;
            let steps = on_host.into_iter().map(|(name, host, calls)| {
                let launched = part.calls[calls].iter().flat_map(|call| part.operations_of(call));
                let start = previous_end.map_or(host.start, |end| if is_detected { end } else { host.start.max(end) });
                let end = launched.map(|work| work.time.end).fold(host.end.max(start), Nanos::max);
                previous_end = Some(end);
                Step { is_detected, host, ..step(name, Interval::new(start, end)) }
            });
            steps.collect()
        }
    };
    let usual = Nanos::median(steps.iter().map(|step| step.time.duration())).unwrap_or_default();
    steps.iter_mut().take_while(|step| step.time.duration() / 3 > usual).for_each(|step| step.warm_up = true);
    steps
}

/// From the first step that is no warm-up, or from the first launch, to the end of the last step or GPU work.
pub fn steady_stretch(part: &Part, steps: &[Step]) -> Interval {
    let work_end = part.operations.iter().map(|work| work.time.end).max().unwrap_or(part.window.end);
    let end = steps.last().map_or(work_end, |last| last.time.end.max(work_end)).min(part.window.end);
    let first_launch = part.call(part.operations[0].call).issue;
    let first_step = steps.iter().find(|step| !step.warm_up).filter(|_| steps.len() > 1).map(|step| step.time.start);
    let usual = Nanos::median(steps.iter().map(|step| step.time.duration())).unwrap_or_default();
    // Work before the first step that is brief, or keeps the GPU as busy as the steps do, is more of the run.
    let is_start_up = |&start: &Nanos| {
        let busy = |time: Interval| {
            let inside = part.operations.iter().filter_map(|work| work.time.intersection(time));
            inside.map(Interval::duration).sum::<Nanos>().share_of(time.duration())
        };
        let before = Interval::new(first_launch, start);
        start <= first_launch || (before.duration() / 3 > usual && busy(before) * 2.0 < busy(Interval::new(start, end)))
    };
    Interval::new(first_step.filter(is_start_up).unwrap_or(first_launch).min(end), end)
}

/// Each one's name, time on the host and calls.
fn detected_steps(trace: &Trace, part: &Part) -> Vec<(String, Interval, Range<usize>)> {
    let launches: Vec<usize> = (0..part.calls.len()).filter(|&at| !part.calls[at].operations.is_empty()).collect();
    // By name, since shapes may change from step to step.
    let name_of = |&at: &usize| trace.labels.get(part.operation(part.calls[at].operations.start).label).name.0;
    let steps = (1..).zip(repeats(&launches.iter().map(name_of).collect::<Vec<_>>())).map(|(number, repeat)| {
        let (first, last) = (launches[repeat.start], launches[repeat.end - 1]);
        (format!("step {number}"), part.calls[first].time.hull(part.calls[last].time), first..last + 1)
    });
    steps.collect()
}

/// Where the pattern that makes up most of the sequence occurs. Empty if there is none, or it is a single item.
fn repeats(items: &[u32]) -> Vec<Range<usize>> {
    let count = items.len();
    let mut best: Vec<Range<usize>> = Vec::new();
    let covered = |found: &[Range<usize>]| found.iter().map(Range::len).sum::<usize>();
    // Start-up, evaluation and logging break the pattern, so it is looked for from several places.
    for from in [count / 2, count / 3, count / 8, 0, count * 3 / 4] {
        let matches = prefix_matches(&items[from..]);
        let behind = |period: usize| (0..from).rev().take_while(|&at| items[at] == items[at + period]).count();
        let periods = (1..matches.len()).filter(|&period| matches[period] >= period);
        let Some(period) = periods.min_by_key(|&period| std::cmp::Reverse(period + matches[period])) else { continue };
        let run = from - behind(period)..from + period + matches[period];
        // A loop tends to be left at the end of a step, and its first step to differ from the rest.
        let first = if run.start > 0 { run.start + run.len() % period } else { 0 };
        let found = occurrences(&items[first..first + period], items);
        if period > 1 && covered(&found) > covered(&best) + count / 20 {
            best = found;
        }
        if run.len() * 10 >= count * 9 {
            break;
        }
    }
    if covered(&best) * 2 < count { Vec::new() } else { best }
}

/// The Z-function: for each position, how many items from there equal those from the start.
fn prefix_matches(items: &[u32]) -> Vec<usize> {
    let mut matches = vec![0; items.len()];
    let mut known = 0..0;
    for at in 1..items.len() {
        let mut length = if at < known.end { matches[at - known.start].min(known.end - at) } else { 0 };
        length += items[at + length..].iter().zip(&items[length..]).take_while(|(a, b)| a == b).count();
        matches[at] = length;
        if at + length > known.end {
            known = at..at + length;
        }
    }
    matches
}

fn occurrences(pattern: &[u32], items: &[u32]) -> Vec<Range<usize>> {
    let matches = prefix_matches(&[pattern, items].concat());
    let mut found: Vec<Range<usize>> = Vec::new();
    for (at, &length) in matches[pattern.len()..].iter().enumerate() {
        if length >= pattern.len() && found.last().is_none_or(|last| last.end <= at) {
            found.push(at..at + pattern.len());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outer_loop_is_found_past_start_up_inner_loops_and_logging() {
        let step = [&[1][..], &[2, 3].repeat(6), &[4], &[5, 6].repeat(6), &[7]].concat();
        let items = [&[9, 9, 8][..], &step.repeat(7), &[10], &step.repeat(5)].concat();
        let found = repeats(&items);
        assert_eq!(found.len(), 12);
        assert!(found.into_iter().all(|repeat| items[repeat] == step));
    }

    #[test]
    fn one_kernel_over_and_over_or_no_pattern_gives_no_steps() {
        assert!(repeats(&[1; 100]).is_empty());
        assert!(repeats(&(0..100).collect::<Vec<_>>()).is_empty());
        assert!(repeats(&[]).is_empty());
    }
}
