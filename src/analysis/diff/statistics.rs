//! The ratio of two means, with a 95% interval. docs/comparing.md gives the method in words.
//!
//! A job's time is the sum of its steps, so only the mean speaks for it: a median is blind to rare slow steps. Every
//! error here is a share of its side's mean, so the interval is the ratio times `exp(±margin)`.

use std::fmt;

use crate::trace::Nanos;

/// With three samples a side, one comparison in ten of a thing with itself has all of one side above the other.
pub const FEWEST_SAMPLES: usize = 4;
/// Times this close are the same.
pub const SAME_WITHIN: f64 = 0.02;
/// The least standard deviation between runs, as a share. Passes on an H100 repeat to 0.2%, and runs a little worse.
pub(super) const RUN_NOISE: f64 = 0.005;
/// The same for calls that don't block, which go at the pace of the host's cores and caches.
pub(super) const HOST_RUN_NOISE: f64 = 0.03;
/// A program whose samples are unsteady is taken to differ between runs by this share of their spread.
const RUN_NOISE_PER_SPREAD: f64 = 1.0 / 6.0;
/// A sample this many standard deviations above the median is a stray.
const STRAY_DEVIATIONS: f64 = 4.0;
/// At this correlation, four neighbouring samples count as one.
const MOST_CORRELATION: f64 = 0.6;
/// Student's t with fewer is so large that two runs a side would decide less than one does.
const FEWEST_DEGREES_BETWEEN_RUNS: usize = 4;
const NORMAL_95: f64 = 1.96;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Inconclusive,
    /// Only B has it.
    Added,
    /// Only A has it.
    Removed,
}

impl Verdict {
    pub fn key(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
            Self::Inconclusive => "inconclusive",
            Self::Added => "added",
            Self::Removed => "removed",
        }
    }

    pub(super) fn of([low, high]: [f64; 2]) -> Self {
        if 1.0 - SAME_WITHIN <= low && high <= 1.0 + SAME_WITHIN {
            Self::Same
        } else if low > 1.0 {
            Self::Slower
        } else if high < 1.0 {
            Self::Faster
        } else {
            Self::Inconclusive
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.key())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    /// For A and B, the mean of the runs' means.
    pub times: [Nanos; 2],
    /// B over A, unless either is zero.
    pub ratio: Option<f64>,
    /// The ratio's 95% interval, where there are samples enough.
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

impl Change {
    pub fn delta(&self) -> Nanos {
        self.times[1] - self.times[0]
    }

    /// Each side is its runs, and each run its samples. An exact side has no noise.
    pub(super) fn of_walls(sides: [&[Vec<Nanos>]; 2], is_exact: [bool; 2]) -> Self {
        let series = sides.map(|runs| runs.iter().map(|run| Series::new(run, run.len())).collect());
        Self::of(&series, is_exact, RUN_NOISE)
    }

    pub(super) fn of(sides: &[Vec<Series>; 2], is_exact: [bool; 2], least_run_noise: f64) -> Self {
        let [a, b] = sides.each_ref().map(|runs| mean_of_runs(runs));
        let ratio = (a > 0.0 && b > 0.0).then(|| b / a);
        let has_enough = |side: usize| {
            is_exact[side] || sides[side].iter().map(|run| run.times.len()).sum::<usize>() >= FEWEST_SAMPLES
        };
        let interval = match ratio {
            Some(ratio) if is_exact == [true; 2] => Some([ratio; 2]),
            Some(ratio) if (0..2).all(has_enough) => Some(interval(ratio, sides, is_exact, least_run_noise)),
            _ => None,
        };
        let verdict = match interval {
            Some(interval) => Verdict::of(interval),
            None if a == 0.0 && b == 0.0 => Verdict::Same,
            None if is_exact != [true; 2] => Verdict::Inconclusive,
            None if a < b => Verdict::Slower,
            None => Verdict::Faster,
        };
        Self { times: [a, b].map(Nanos::rounded), ratio, interval, verdict }
    }
}

/// One run's samples of one quantity.
pub(super) struct Series {
    /// In the order that they were taken. The rest of the `count` samples are zero, so a rare kernel costs little.
    times: Vec<f64>,
    count: usize,
}

impl Series {
    pub(super) fn new(times: &[Nanos], count: usize) -> Self {
        Self { times: times.iter().map(|time| time.as_f64()).collect(), count }
    }

    fn mean(&self) -> f64 {
        self.times.iter().sum::<f64>() / self.count.max(1) as f64
    }

    /// The squared standard error of the mean.
    fn squared_error(&self) -> f64 {
        let (mean, zeros) = (self.mean(), (self.count - self.times.len()) as f64);
        let squares = self.times.iter().map(|time| (time - mean).powi(2)).sum::<f64>() + zeros * mean.powi(2);
        squares / (self.count.max(2) - 1) as f64 / (self.count.max(1) as f64 * independent_share(&self.times))
    }

    /// The median, and a standard deviation that strays don't move: a normal one is 1.48 median deviations.
    fn usual(&self) -> (f64, f64) {
        let middle = median(self.times.clone());
        (middle, 1.48 * median(self.times.iter().map(|time| (time - middle).abs()).collect()))
    }

    fn with_strays_capped(&self) -> Self {
        let (middle, deviation) = self.usual();
        let cap = middle + STRAY_DEVIATIONS * deviation;
        Self { times: self.times.iter().map(|time| time.min(cap)).collect(), count: self.count }
    }
}

/// One interrupted sample widens the plain interval so much that a stored baseline would leave every comparison
/// undecided. So a second is taken with strays capped, which reaches from the ratio with them to the ratio without:
/// a stray always counts against a conclusion, and never for it. Each end is the nearer of the two.
fn interval(ratio: f64, sides: &[Vec<Series>; 2], is_exact: [bool; 2], least_run_noise: f64) -> [f64; 2] {
    let capped = sides.each_ref().map(|runs| runs.iter().map(Series::with_strays_capped).collect::<Vec<_>>());
    let capped_ratio = mean_of_runs(&capped[1]).max(1.0) / mean_of_runs(&capped[0]).max(1.0);
    let [plain, narrow] = [sides, &capped].map(|sides| margin(sides, is_exact, least_run_noise).exp());
    [(ratio / plain).max(ratio.min(capped_ratio) / narrow), (ratio * plain).min(ratio.max(capped_ratio) * narrow)]
}

/// Half the interval's width: what the samples and the least noise between runs give, or what the runs show, if more.
fn margin(sides: &[Vec<Series>; 2], is_exact: [bool; 2], least_run_noise: f64) -> f64 {
    let noisy: Vec<&[Series]> = (0..2).filter(|&side| !is_exact[side]).map(|side| &sides[side][..]).collect();
    let assumed_variance = |runs: &&[Series]| {
        let spread = mean(runs.iter().map(|run| run.usual().1)) / mean_of_runs(runs).max(1.0);
        least_run_noise.max(spread * RUN_NOISE_PER_SPREAD).powi(2) / runs.len() as f64
    };
    let assumed = NORMAL_95 * noisy.iter().map(assumed_variance).sum::<f64>().sqrt();
    let of_samples = paired_margin(&noisy).unwrap_or(f64::INFINITY).min(unpaired_margin(&noisy));
    of_samples.hypot(assumed).max(margin_between_runs(&noisy))
}

fn unpaired_margin(sides: &[&[Series]]) -> f64 {
    let squared_error = |runs: &&[Series]| {
        mean(runs.iter().map(Series::squared_error)) / runs.len() as f64 / mean_of_runs(runs).max(1.0).powi(2)
    };
    let degrees = sides.iter().copied().flatten().map(|run| run.count.saturating_sub(1)).sum();
    student_95(degrees) * sides.iter().map(squared_error).sum::<f64>().sqrt()
}

/// Compares each step with the same step of the other side, so that what both do, such as logging in every tenth
/// step, is no noise. `None` unless all runs have as many samples.
fn paired_margin(sides: &[&[Series]]) -> Option<f64> {
    let &[a, b] = sides else { return None };
    let count = a[0].count;
    if count < FEWEST_SAMPLES || a.iter().chain(b).any(|run| run.count != count || run.times.len() != count) {
        return None;
    }
    let [a_mean, b_mean] = [a, b].map(|runs| mean_of_runs(runs).max(1.0));
    let step = |runs: &[Series], at: usize| mean(runs.iter().map(|run| run.times[at]));
    let times = (0..count).map(|at| step(b, at) / b_mean - step(a, at) / a_mean).collect();
    Some(student_95(count - 1) * Series { times, count }.squared_error().sqrt())
}

/// Zero with one run a side. A lone run is taken to be as noisy as the other side's runs.
fn margin_between_runs(sides: &[&[Series]]) -> f64 {
    let variance = |runs: &[Series]| {
        let mean = mean_of_runs(runs).max(1.0);
        let squares = runs.iter().map(|run| (run.mean() / mean - 1.0).powi(2)).sum::<f64>();
        (runs.len() > 1).then(|| squares / (runs.len() - 1) as f64)
    };
    let Some(seen) = sides.iter().find_map(|runs| variance(runs)) else { return 0.0 };
    let squared_error: f64 = sides.iter().map(|runs| variance(runs).unwrap_or(seen) / runs.len() as f64).sum();
    let degrees: usize = sides.iter().map(|runs| runs.len() - 1).sum();
    student_95(degrees.max(FEWEST_DEGREES_BETWEEN_RUNS)) * squared_error.sqrt()
}

/// Neighbouring samples that drift together, as with heat or a busy host, say less than their number suggests.
fn independent_share(times: &[f64]) -> f64 {
    if times.len() < 10 {
        return 1.0;
    }
    let middle = median(times.to_vec());
    let side = |time: f64| time.total_cmp(&middle) as i32;
    let agreement: i32 = times.windows(2).map(|pair| side(pair[0]) * side(pair[1])).sum();
    let correlation = (f64::from(agreement) / times.len() as f64).clamp(0.0, MOST_CORRELATION);
    (1.0 - correlation) / (1.0 + correlation)
}

/// The 97.5th percentile of Student's t, by its series in 1 / degrees (Abramowitz and Stegun, 26.7.5).
fn student_95(degrees: usize) -> f64 {
    let inverse = 1.0 / degrees.max(1) as f64;
    NORMAL_95 + inverse * (2.372 + inverse * (2.823 + inverse * (2.556 + inverse * 1.589)))
}

fn mean_of_runs(runs: &[Series]) -> f64 {
    mean(runs.iter().map(Series::mean))
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1);
    values.sum::<f64>() / count as f64
}

pub(super) fn mean_time(times: impl ExactSizeIterator<Item = Nanos>) -> Nanos {
    Nanos::rounded(mean(times.map(Nanos::as_f64)))
}

fn median(mut values: Vec<f64>) -> f64 {
    let count = values.len();
    let mut at = |rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
    if count == 0 { 0.0 } else { at((count - 1) / 2).midpoint(at(count / 2)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noisy(random: &mut fastrand::Rng, count: usize, noise: f64) -> Vec<Nanos> {
        let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        (0..count).map(|_| Nanos::rounded(1e6 * (1.0 + noise * normal()))).collect()
    }

    fn interval_of(a: &[Nanos], b: &[Nanos]) -> [f64; 2] {
        Change::of_walls([&[a.to_vec()], &[b.to_vec()]], [false; 2]).interval.unwrap()
    }

    #[test]
    fn students_t_agrees_with_its_table() {
        for (degrees, known) in [(3, 3.182), (4, 2.776), (10, 2.228), (30, 2.042), (1000, 1.962)] {
            assert!((student_95(degrees) - known).abs() < 0.005, "{degrees}");
        }
    }

    #[test]
    fn the_interval_holds_the_true_ratio_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(1);
        for counts in [[5, 5], [20, 20], [12, 50]] {
            let holds = (0..400).filter(|_| {
                let [a, b] = counts.map(|count| noisy(&mut random, count, 0.05));
                let [low, high] = interval_of(&a, &b);
                (low..=high).contains(&1.0)
            });
            assert!(holds.count() >= 372, "{counts:?}");
        }
    }

    #[test]
    fn a_stray_counts_against_a_conclusion_and_never_for_it() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut interrupted, steady) = (noisy(&mut random, 5, 0.001), noisy(&mut random, 5, 0.001));
        interrupted[3] = interrupted[3] * 3;
        let [low, high] = interval_of(&interrupted, &steady);
        assert!(low < 1.0 / 1.4 && (1.0..1.02).contains(&high), "{low} to {high}");
        let [low, high] = interval_of(&steady, &interrupted);
        assert!((0.98..1.0).contains(&low) && high > 1.4, "{low} to {high}");
    }

    #[test]
    fn what_both_sides_do_in_the_same_step_is_no_noise() {
        let mut random = fastrand::Rng::with_seed(4);
        let [a, b] = [(); 2].map(|()| {
            let steps = noisy(&mut random, 40, 0.01).into_iter().zip([1, 1, 1, 9].into_iter().cycle());
            steps.map(|(time, factor)| time * factor).collect::<Vec<_>>()
        });
        let [low, high] = interval_of(&a, &b);
        assert!(low > 0.97 && high < 1.03, "{low} to {high}");
    }

    #[test]
    fn drift_widens_the_interval() {
        let mut random = fastrand::Rng::with_seed(3);
        let (a, mut b) = (noisy(&mut random, 20, 0.002), noisy(&mut random, 30, 0.05));
        let width = |[low, high]: [f64; 2]| high - low;
        let steady = width(interval_of(&a, &b));
        b.sort();
        assert!(width(interval_of(&a, &b)) > 1.2 * steady);
    }

    #[test]
    fn too_few_samples_give_a_ratio_and_no_claim() {
        let found = Change::of_walls([&[vec![Nanos(100); 3]], &[vec![Nanos(300); 30]]], [false; 2]);
        assert_eq!((found.ratio, found.interval, found.verdict), (Some(3.0), None, Verdict::Inconclusive));
    }
}
