//! Checking and simulating scenarios, at one and ten times the size. Peak memory is in the allocation columns.

mod workload;

use cuwhy::internals::model::Profile;
use cuwhy::internals::scenario::{Plan, SourceFile, hazards};
use cuwhy::runner::{self, Backend};
use cuwhy::trace::Observer;
use divan::Bencher;
use workload::scenario::{Crowd, looped, written_out};

#[global_allocator]
static ALLOCATOR: divan::AllocProfiler = divan::AllocProfiler::system();

fn main() {
    divan::main();
}

fn source(text: String) -> SourceFile {
    SourceFile::new("bench.ron", &text)
}

fn check(bencher: Bencher, source: SourceFile) {
    bencher.with_inputs(|| source.clone()).bench_values(|source| {
        let plan = Plan::new(source, &[]).unwrap();
        hazards(&plan, &plan.lower(Profile::h100()).unwrap(), false)
    });
}

#[divan::bench(args = [100_000, 1_000_000], sample_count = 3)]
fn check_a_loop(bencher: Bencher, steps: usize) {
    check(bencher, source(looped(steps)));
}

#[divan::bench(args = [100_000, 1_000_000], sample_count = 3)]
fn check_written_out(bencher: Bencher, steps: usize) {
    check(bencher, source(written_out(steps)));
}

/// Launches on 1,024 streams.
fn crowd(bencher: Bencher, launches: usize, shape: Crowd) {
    check(bencher, source(shape.scenario(launches)));
}

#[divan::bench(args = Crowd::ALL, sample_count = 3)]
fn check_64_000_launches(bencher: Bencher, shape: Crowd) {
    crowd(bencher, 64_000, shape);
}

#[divan::bench(args = Crowd::ALL, sample_count = 3)]
fn check_640_000_launches(bencher: Bencher, shape: Crowd) {
    crowd(bencher, 640_000, shape);
}

/// From the text to the trace, hazards included.
#[divan::bench(args = [1_000_000, 10_000_000], sample_count = 3)]
fn simulate(steps: usize) -> usize {
    let plan = Plan::new(source(looped(steps)), &[]).unwrap();
    let options = runner::Options { backend: Backend::Sim, ..runner::Options::default() };
    runner::run(&plan, &options, Observer::default()).unwrap().0.span_count()
}
