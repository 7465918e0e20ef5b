//! Finds the loop in a sequence of launches.

use std::ops::Range;

/// Where the pattern that makes up most of the sequence occurs. Empty if there is none, or it is a single item.
pub fn repeats(items: &[u32]) -> Vec<Range<usize>> {
    let count = items.len();
    let mut best: Vec<Range<usize>> = Vec::new();
    let covered = |found: &[Range<usize>]| found.iter().map(Range::len).sum::<usize>();
    // Start-up, evaluation and logging break the pattern, so it is looked for from several places.
    for from in [count / 2, count / 3, count / 8, 0, count * 3 / 4] {
        let matches = prefix_matches(&items[from..]);
        let behind = |period: usize| (0..from).rev().take_while(|&at| items[at] == items[at + period]).count();
        let periods = (1..matches.len()).filter(|&period| matches[period] as usize >= period);
        let Some(period) = periods.min_by_key(|&period| std::cmp::Reverse(period + matches[period] as usize)) else {
            continue;
        };
        let run = from - behind(period)..from + period + matches[period] as usize;
        // A loop tends to be left at the end of a step, and its first step to differ from the rest.
        let first = if run.start > 0 { run.start + run.len() % period } else { 0 };
        let found = if period > 1 { occurrences(&items[first..first + period], items) } else { Vec::new() };
        if covered(&found) > covered(&best) + count / 20 {
            best = found;
        }
        if run.len() * 10 >= count * 9 {
            break;
        }
    }
    if covered(&best) * 2 < count { Vec::new() } else { best }
}

/// The Z-function: for each position, how many items from there equal those from the start.
fn prefix_matches(items: &[u32]) -> Vec<u32> {
    let mut matches = vec![0; items.len()];
    let mut known = 0..0;
    for at in 1..items.len() {
        let mut length = if at < known.end { (matches[at - known.start] as usize).min(known.end - at) } else { 0 };
        length += items[at + length..].iter().zip(&items[length..]).take_while(|(a, b)| a == b).count();
        matches[at] = length as u32;
        if at + length > known.end {
            known = at..at + length;
        }
    }
    matches
}

/// The pattern's occurrences that don't overlap, found as Knuth, Morris and Pratt do.
fn occurrences(pattern: &[u32], items: &[u32]) -> Vec<Range<usize>> {
    // For each length of a partial match, the longest shorter one that it ends with.
    let mut fallbacks = vec![0u32; pattern.len() + 1];
    let extend = |fallbacks: &[u32], mut matched: usize, item: u32| {
        while matched > 0 && pattern[matched] != item {
            matched = fallbacks[matched] as usize;
        }
        matched + usize::from(pattern[matched] == item)
    };
    for length in 2..pattern.len() {
        fallbacks[length] = extend(&fallbacks, fallbacks[length - 1] as usize, pattern[length - 1]) as u32;
    }
    let (mut found, mut matched) = (Vec::new(), 0);
    for (end, &item) in (1..).zip(items) {
        matched = extend(&fallbacks, matched, item);
        if matched == pattern.len() {
            found.push(end - matched..end);
            matched = 0;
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
    fn occurrences_agree_with_a_comparison_at_every_position() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut items = |most| (0..random.usize(1..most)).map(|_| random.u32(..2)).collect::<Vec<_>>();
            let (pattern, items) = (items(7), items(200));
            let mut wanted: Vec<Range<usize>> = Vec::new();
            for at in (0..items.len()).filter(|&at| items[at..].starts_with(&pattern)) {
                wanted.extend(wanted.last().is_none_or(|last| last.end <= at).then_some(at..at + pattern.len()));
            }
            assert_eq!(occurrences(&pattern, &items), wanted, "seed {seed}");
        }
    }

    #[test]
    fn one_kernel_over_and_over_or_no_pattern_gives_no_steps() {
        assert!(repeats(&[1; 100]).is_empty());
        assert!(repeats(&(0..100).collect::<Vec<_>>()).is_empty());
        assert!(repeats(&[]).is_empty());
    }
}
