//! Traces of a training loop, with step times that a test chooses.

use cuwhy::analysis::diff::{Comparison, Gate, Ruling};
use cuwhy::trace::{Selection, Trace};

use crate::program::job_on;

#[derive(Debug, Clone, Copy)]
pub struct Training {
    /// The name of the range around each step, before its number.
    pub mark: Option<&'static str>,
    /// Each step runs a short kernel, and then this one for the rest of its time.
    pub kernel: &'static str,
    pub gpu: &'static str,
    /// Without a sync in each step, the host runs ahead.
    pub syncs: bool,
    pub ranks: u32,
}

pub const TRAINING: Training =
    Training { mark: Some("ProfilerStep#"), kernel: "gemm", gpu: "H100", syncs: true, ranks: 1 };

impl Training {
    /// The steps' times on the GPU, in milliseconds.
    pub fn run(self, steps: &[f64]) -> Trace {
        job_on(self.gpu, self.ranks, |program| {
            for (number, step) in steps.iter().enumerate() {
                program.range(self.mark.map(|mark| format!("{mark}{number}")), |program| {
                    program.launch("norm", 0.1).launch(self.kernel, step - 0.1);
                    if self.syncs {
                        program.sync();
                    }
                });
            }
        })
    }
}

pub fn compare(a: Trace, b: Trace) -> Comparison {
    Comparison::of([&[a], &[b]])
}

pub fn ruling_at_5_percent(comparison: &Comparison) -> Ruling {
    Gate { limit: 0.05, accepts_simulation: false }.decide(comparison).ruling
}

pub fn compare_selected(a: &[Trace], b: &[Trace], selection: &Selection) -> Comparison {
    let kept = [a, b].map(|side| side.iter().map(|trace| selection.apply(trace.clone()).unwrap()).collect::<Vec<_>>());
    Comparison::of_selection([&kept[0], &kept[1]], [a, b], selection)
}

/// Prints them too, since docs/comparing.md quotes some.
pub fn passed_and_failed(what: &str, rulings: &[Ruling]) -> [usize; 2] {
    let count = |wanted| rulings.iter().filter(|&&ruling| ruling == wanted).count();
    let [passed, failed] = [Ruling::Passed, Ruling::Failed].map(count);
    println!("{what}: of {}, {passed} passed and {failed} failed", rulings.len());
    [passed, failed]
}
