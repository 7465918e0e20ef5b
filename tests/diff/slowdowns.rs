//! The gate over seeded random jobs: none that is a tenth slower passes, and a noisy copy does.

use cuwhy::analysis::diff::Ruling;
use cuwhy::trace::{Selection, Trace};
use fastrand::Rng;

use crate::program::{job, off_by};
use crate::training::{compare, compare_selected, passed_and_failed, ruling_at_5_percent};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Kernel,
    HostInStep,
    BetweenSteps,
    KernelBeforeLoop,
    KernelAfterLoop,
    HostAfterLoop,
}

#[derive(Debug, Clone)]
struct Job {
    ranks: u32,
    mark: Option<&'static str>,
    selects_range: bool,
    syncs: bool,
    /// Each step's time on the GPU, in milliseconds.
    steps: Vec<f64>,
    between_steps: f64,
    /// A kernel's time before the loop, and another's after it.
    outside: f64,
}

#[derive(Debug)]
struct Slowdown {
    place: Place,
    /// `None` for all of them.
    rank: Option<u32>,
    /// By step. Outside the loop, their sum counts.
    extra: Vec<f64>,
}

impl Job {
    fn random(random: &mut Rng) -> Self {
        let mark = random.choice([Some("ProfilerStep#"), Some("step#"), None]).unwrap();
        let (usual, logs_every) = (1.0 + 9.0 * random.f64(), random.choice([7, usize::MAX]).unwrap());
        let steps = (1..=random.usize(20..=60)).map(|step| if step % logs_every == 0 { 2.0 * usual } else { usual });
        Self {
            ranks: random.choice([1, 1, 2, 4]).unwrap(),
            mark,
            // Ranges that don't run back to back are steps only if they are named.
            selects_range: mark == Some("step#"),
            syncs: random.u8(..4) > 0,
            steps: steps.collect(),
            between_steps: usual * random.choice([0.0, 0.02, 0.5]).unwrap(),
            outside: usual * random.choice([0.01, 0.01, 5.0]).unwrap(),
        }
    }

    fn run(&self, random: &mut Rng, noise: f64, slowdown: Option<&Slowdown>) -> Trace {
        job(self.ranks, |program| {
            let slowdown = slowdown.filter(|slowdown| slowdown.rank.is_none_or(|rank| rank == program.rank()));
            let extra = |place| slowdown.filter(|it| it.place == place).map_or(&[][..], |it| &it.extra);
            let in_all = |place| extra(place).iter().sum::<f64>();
            program.launch("fill", self.outside + in_all(Place::KernelBeforeLoop)).sync();
            for (step, time) in self.steps.iter().enumerate() {
                let (factor, extra) = (off_by(random, noise), |place| extra(place).get(step).unwrap_or(&0.0));
                program.range(self.mark.map(|mark| format!("{mark}{step}")), |program| {
                    program.host(0.01 + extra(Place::HostInStep)).launch("norm", 0.1 * factor);
                    program.launch("gemm", (time - 0.1) * factor + extra(Place::Kernel));
                    if self.syncs {
                        program.sync();
                    }
                });
                program.pause(self.between_steps * factor + extra(Place::BetweenSteps));
            }
            program.launch("reduce", self.outside + in_all(Place::KernelAfterLoop)).sync();
            program.host(0.01 + in_all(Place::HostAfterLoop));
        })
    }

    fn ruling(&self, a: Trace, b: Trace) -> Ruling {
        ruling_at_5_percent(&match self.selects_range {
            true => compare_selected(&[a], &[b], &Selection { range: Some("step".into()), ..Selection::default() }),
            false => compare(a, b),
        })
    }
}

impl Slowdown {
    fn random(random: &mut Rng, job: &Job, time: f64) -> Self {
        use Place::*;
        let count = job.steps.len();
        let slow = random.choice([1, 2, count / 10, count / 3, count / 2, count]).unwrap();
        let mut extra = [vec![time / slow as f64; slow], vec![0.0; count - slow]].concat();
        match random.u8(..3) {
            0 => random.shuffle(&mut extra),
            1 => extra.reverse(),
            _ => {}
        }
        let places = [Kernel, HostInStep, BetweenSteps, KernelBeforeLoop, KernelAfterLoop, HostAfterLoop];
        Self { place: random.choice(places).unwrap(), rank: random.bool().then(|| random.u32(..job.ranks)), extra }
    }
}

#[test]
fn no_job_that_is_a_tenth_slower_passes() {
    let (mut random, mut rulings) = (Rng::with_seed(13), Vec::new());
    while rulings.len() < 400 {
        let (job, noise) = (Job::random(&mut random), random.choice([0.0, 0.01, 0.03]).unwrap());
        let a = job.run(&mut random, noise, None);
        let time = a.wall().as_f64() / 1e6 * random.choice([0.11, 0.15, 0.3, 2.0]).unwrap();
        let slowdown = Slowdown::random(&mut random, &job, time);
        let b = job.run(&mut random, noise, Some(&slowdown));
        // Host time costs nothing while the GPU has work queued.
        if b.wall().share_of(a.wall()) > 1.1 {
            let ruling = job.ruling(a, b);
            assert_ne!(ruling, Ruling::Passed, "{job:?}\n{slowdown:?}");
            rulings.push(ruling);
        }
    }
    // A gate that never decides would get this far too.
    let [_, failed] = passed_and_failed("a tenth slower", &rulings);
    assert!(failed >= 300);
}

#[test]
fn a_copy_with_3_percent_noise_in_each_step_passes() {
    for baseline_noise in [0.0, 0.03] {
        let mut random = Rng::with_seed(14);
        let rulings = [(); 50].map(|()| {
            let job = Job::random(&mut random);
            job.ruling(job.run(&mut random, baseline_noise, None), job.run(&mut random, 0.03, None))
        });
        let [passed, failed] = passed_and_failed(&format!("a copy, baseline noise {baseline_noise}"), &rulings);
        assert!(passed >= 45 && failed <= 1);
    }
}
