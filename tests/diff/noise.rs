//! The gate's error rates on seeded noise.

use cuwhy::analysis::diff::{Comparison, Ruling};
use cuwhy::trace::Trace;

use crate::program::off_by;
use crate::training::{TRAINING, passed_and_failed, ruling_at_5_percent};

const TRIES: usize = 50;

/// Standard deviations, as shares.
#[derive(Debug, Clone, Copy)]
struct Noise {
    runs: usize,
    between_runs: f64,
    samples: usize,
    between_samples: f64,
    /// The chance that a sample is interrupted, and takes up to twice as long.
    strays: f64,
}

impl Noise {
    fn side(self, random: &mut fastrand::Rng, milliseconds: f64) -> Vec<Trace> {
        let run = |_| {
            let usual = milliseconds * off_by(random, self.between_runs);
            let sample = |_| {
                let stray = if random.f64() < self.strays { 1.0 + random.f64() } else { 1.0 };
                usual * stray * off_by(random, self.between_samples)
            };
            TRAINING.run(&(0..self.samples).map(sample).collect::<Vec<_>>())
        };
        (0..self.runs).map(run).collect()
    }

    /// How many tries passed, and how many failed.
    fn rulings(self, slowdown: f64) -> [usize; 2] {
        let mut random = fastrand::Rng::with_seed(7);
        let ruling = |_| {
            let sides = [4.0, 4.0 * slowdown].map(|milliseconds| self.side(&mut random, milliseconds));
            ruling_at_5_percent(&Comparison::of([&sides[0], &sides[1]]))
        };
        let rulings: Vec<Ruling> = (0..TRIES).map(ruling).collect();
        passed_and_failed(&format!("{self:?} at {slowdown}x"), &rulings)
    }

    /// It is never wrong, and it decides at least so many of the tries.
    fn assert_error_rates(self, decided: usize) {
        let ([passed, false_alarms], [missed, caught]) = (self.rulings(1.0), self.rulings(1.1));
        assert!(false_alarms == 0 && passed >= decided, "against itself, {passed} passed and {false_alarms} failed");
        assert!(caught >= decided && missed == 0, "10% slower, {missed} passed and {caught} failed");
    }
}

#[test]
fn five_passes_on_a_quiet_gpu() {
    Noise { runs: 1, between_runs: 0.005, samples: 5, between_samples: 0.002, strays: 0.02 }.assert_error_rates(45);
}

/// Interruptions count in the mean, and here they alone make two runs differ by 3%.
#[test]
fn thirty_steps_on_a_busy_machine() {
    Noise { runs: 1, between_runs: 0.005, samples: 30, between_samples: 0.015, strays: 0.05 }.assert_error_rates(35);
}

#[test]
fn more_steps_decide_more_on_a_busy_machine() {
    Noise { runs: 1, between_runs: 0.005, samples: 150, between_samples: 0.015, strays: 0.05 }.assert_error_rates(45);
}

#[test]
fn five_runs_a_side_that_differ_more_than_their_steps() {
    Noise { runs: 5, between_runs: 0.01, samples: 5, between_samples: 0.003, strays: 0.02 }.assert_error_rates(42);
}

#[test]
fn runs_that_differ_by_as_much_as_the_limit_raise_no_alarm() {
    let noise = Noise { runs: 3, between_runs: 0.05, samples: 5, between_samples: 0.002, strays: 0.0 };
    assert!(noise.rulings(1.0)[1] <= 1);
}
