//! How the analysis grows with the trace. Times per span should stay level.

mod workload;

use cuwhy::analysis::explain::Explanation;
use cuwhy::internals::execution::Blocking;
use cuwhy::internals::execution::Execution;
use cuwhy::trace::Trace;
use divan::Bencher;
use workload::Job;

const SPANS: [usize; 3] = [60_000, 600_000, 6_000_000];

fn main() {
    divan::main();
}

fn bench<T>(bencher: Bencher, spans: usize, analyse: impl Fn(&Trace) -> T) {
    let trace = Job { depth: 1, ..Job::training(spans) }.trace();
    bencher.counter(trace.span_count()).bench_local(|| analyse(&trace));
}

#[divan::bench(args = SPANS, sample_count = 5)]
fn blocked_calls(bencher: Bencher, spans: usize) {
    bench(bencher, spans, Blocking::of);
}

#[divan::bench(args = SPANS, sample_count = 3)]
fn lift(bencher: Bencher, spans: usize) {
    bench(bencher, spans, |trace| Execution::of(trace, None));
}

#[divan::bench(args = SPANS, sample_count = 3)]
fn explain(bencher: Bencher, spans: usize) {
    bench(bencher, spans, Explanation::of);
}
