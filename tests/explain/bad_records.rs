//! A bad record costs only itself, and a GPU clock that is off costs nothing.

use cuwhy::analysis::explain::{Caveat, Explanation};
use cuwhy::format::{self, ReadOptions};
use cuwhy::trace::{Interval, Nanos, Trace};
use cuwhy::{Input, Observer};

use crate::harm::{changes, counted, harm};
use crate::sketch::Sketch;

/// From PyTorch's profiler, Nsight Systems and JAX.
pub const REAL_TRACES: [&str; 10] = [
    "formats/train.json.gz",
    "formats/jax.trace.json.gz",
    "explain/torch_gen_tolist.cuwhy",
    "explain/torch_cache_habit.cuwhy",
    "explain/torch_prefetch_pageable.cuwhy",
    "explain/pipeline_device_sync.cuwhy",
    "explain/pipeline_free.cuwhy",
    "explain/pipeline_legacy.cuwhy",
    "explain/pipeline_pageable.cuwhy",
    "explain/pipeline_sync_copy.cuwhy",
];

pub fn open(name: &str) -> Trace {
    Input::new(format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))).load(Observer::default()).unwrap()
}

fn clock_shift(explanation: &Explanation) -> Option<Nanos> {
    explanation.caveats.iter().find_map(|caveat| if let Caveat::ClockShifted(by) = caveat { Some(*by) } else { None })
}

#[test]
fn damage_to_a_real_trace_changes_no_verdict_first_cause_or_saving_and_is_counted() {
    let (mut failures, mut bad_records, mut found) = (Vec::new(), 0, 0);
    for name in REAL_TRACES {
        let trace = open(name);
        let sound = Explanation::of(&trace);
        assert_eq!((counted(&sound), clock_shift(&sound)), (0, None), "{name}");
        for seed in 0..if trace.span_count() > 2000 { 8 } else { 24 } {
            let harmed = harm(&trace, seed);
            let damaged = Explanation::of(&harmed.trace);
            let mut changes = changes(&sound, &damaged);
            let count = counted(&damaged);
            (bad_records, found) = (bad_records + harmed.bad_records, found + count.min(harmed.bad_records));
            changes.extend((count > 2 * harmed.log.len()).then(|| format!("{count} records were called bad")));
            failures
                .extend((!changes.is_empty()).then(|| format!("{name}, {seed}: {changes:?} after {:?}", harmed.log)));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    // An operation that has no recorded launch can have any id unnoticed.
    assert!(bad_records > 100 && found * 20 >= bad_records * 19, "{found} of {bad_records} were counted");
}

/// Steps of 2 ms: a launch, and a sync if `syncs`. `error` gives the GPU clock's error in each step.
fn steps(syncs: bool, error: impl Fn(i64) -> i64) -> Explanation {
    let mut sketch = Sketch::new();
    for (at, error) in (0..200).map(|step| (100_000 + step * 2000, error(step))) {
        sketch.launch(at, "k", 7, [at + 6 + error, at + 1006 + error]);
        sketch.call(if syncs { "cudaDeviceSynchronize" } else { "cudaGetLastError" }, [at + 5, at + 1010]);
    }
    Explanation::of(&sketch.finish())
}

#[test]
fn a_clock_that_is_off_drifts_or_is_reset_is_followed_with_or_without_syncs() {
    type Error = fn(i64) -> i64;
    let errors: [(Error, i64); 5] = [
        (|_| 7000, -7000),
        (|_| -7000, 7000),
        (|step| step, -199),
        (|step| 300 - 2 * step, -300),
        (|step| if step < 100 { 0 } else { -700 }, 700),
    ];
    for (syncs, (error, shift)) in [true, false].into_iter().flat_map(|syncs| errors.map(|error| (syncs, error))) {
        let (sound, skewed) = (steps(syncs, |_| 0), steps(syncs, error));
        let near = Interval::new(Nanos::micros(shift - 10), Nanos::micros(shift + 10));
        assert!(clock_shift(&skewed).is_some_and(|found| near.contains(found)), "{shift}: {:?}", skewed.caveats);
        assert_eq!((changes(&sound, &skewed), counted(&skewed)), (Vec::new(), 0), "{shift}");
    }
}

#[test]
fn work_that_always_waits_as_long_does_not_move_the_clock() {
    let (mut behind_a_stream, mut behind_a_prefetch) = (Sketch::new(), Sketch::new());
    for at in (0..100).map(|step| step * 2000) {
        behind_a_stream.launch(at, "a", 7, [at + 3000, at + 3998]).launch(at + 10, "b", 8, [at + 4000, at + 4998]);
        behind_a_prefetch.launch(at, "k", 7, [at + 400, at + 460]).call("cudaStreamSynchronize", [at + 10, at + 1900]);
    }
    for sketch in [behind_a_stream, behind_a_prefetch] {
        assert_eq!(clock_shift(&Explanation::of(&sketch.finish())), None);
    }
}

#[test]
fn a_kernel_that_really_lasts_as_long_as_a_wrap_is_believed() {
    let (mut sketch, end) = (Sketch::new(), 4_295_000);
    sketch.launch(0, "k", 7, [6, end]).call("cudaDeviceSynchronize", [5, end + 4]);
    let explanation = Explanation::of(&sketch.finish());
    assert_eq!((counted(&explanation), explanation.wall), (0, Nanos::micros(end + 4)));
}

/// Its reader then marks the work of some launches as missing, which damage to a trace in memory doesn't show.
#[test]
fn repeated_ids_in_a_file_change_nothing() {
    let file = std::fs::File::open(format!("{}/tests/data/formats/train.json.gz", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    let explain = |pieces: &[String]| {
        Explanation::of(&format::read_bytes(pieces.join("\"correlation\":").into(), ReadOptions::default()).unwrap())
    };
    let pieces: Vec<String> = text.split("\"correlation\":").map(str::to_owned).collect();
    let id_length = |piece: &str| piece.find([',', '}']).unwrap();
    let sound = explain(&pieces);
    for seed in 0..6 {
        let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), pieces.clone());
        for _ in 0..45 {
            let (piece, other) = (&mut damaged[random.usize(1..pieces.len())], &pieces[random.usize(1..pieces.len())]);
            piece.replace_range(..id_length(piece), &other[..id_length(other)]);
        }
        let damaged = explain(&damaged);
        assert_eq!(changes(&sound, &damaged), [""; 0], "seed {seed}");
        assert!(counted(&damaged) > 20, "{seed}: {:?}", damaged.caveats);
    }
}
