//! Measures a GPU and its host into a profile, by running the scenarios in assets/calibrate/.

use super::cuda::{Gpu, find_driver};
use super::pass::Pass;
use super::{Device, Options, PassKind, RunError};
use crate::model::{CallIndex, HostCosts, Latencies, Profile, Rates};
use crate::scenario::{Plan, SourceFile};
use crate::trace::{Bytes, Interval, Nanos, Observer, Timing};

const CALLS: &str = include_str!("../../assets/calibrate/calls.ron");
const COPIES: &str = include_str!("../../assets/calibrate/copies.ron");
const PASSES: usize = 15;
/// These repeat what those files say.
const PINNED: Bytes = Bytes::mib(32);
const ON_DEVICE: Bytes = Bytes::mib(256);
const LOCKED_MIB: i64 = 16;
const GRAPH_NODES: i64 = 20;
const CACHED: Bytes = Bytes::mib(8);
const UNCACHED: Bytes = Bytes::mib(256);

/// What can't be measured on one GPU without cuBLAS stays as in the H100's profile: see docs/simulator.md.
pub fn calibrate(options: &Options, observer: &Observer) -> Result<Profile, RunError> {
    find_driver()?;
    let mut card = None;
    let measured = measure(|plan| {
        let gpu = Gpu::start(plan, options, Timing::DeviceClock, observer)?;
        card = gpu.hardware.devices.first().cloned();
        timed_passes(plan, gpu, observer)
    })?;
    Ok(card.expect("a GPU ran the scenarios").with_speeds_of(&measured))
}

fn timed_passes(plan: &Plan, mut device: impl Device, observer: &Observer) -> Result<Vec<Pass>, RunError> {
    let kinds = std::iter::once(PassKind::WarmUp).chain([PassKind::Calibrating; PASSES]);
    let mut passes = Vec::new();
    for (done, kind) in (0..).zip(kinds) {
        observer.progress("measuring", done, Some(PASSES as u64 + 1));
        let pass = device.run_pass(kind, &mut |_| observer.check())?;
        if let Some(failure) = &pass.failure {
            return Err(RunError::Gpu(failure.describe(plan, &pass)));
        }
        passes.extend((kind != PassKind::WarmUp).then_some(pass));
    }
    Ok(passes)
}

fn measure(mut run: impl FnMut(&Plan) -> Result<Vec<Pass>, RunError>) -> Result<Profile, RunError> {
    let mut sample = |text, parameters: &[(String, String)]| {
        let plan = Plan::new(SourceFile::new("calibrate.ron", text), parameters)?;
        run(&plan).map(|passes| Samples { plan, passes })
    };
    let pageable = |size: Bytes| [("pageable".to_owned(), size.to_string())];
    let (calls, copies, large) =
        (sample(CALLS, &[])?, sample(COPIES, &pageable(CACHED))?, sample(COPIES, &pageable(UNCACHED))?);
    let known = Profile::h100();
    Ok(Profile {
        queue_depth: calls.steps_before_a_wait("queued").unwrap_or(known.queue_depth),
        rates: rates(&copies, &large, known),
        latencies: latencies(&calls, known),
        host: host_costs(&calls),
        ..known.clone()
    })
}

fn rates(copies: &Samples, large: &Samples, known: &Profile) -> Rates {
    let three_digits = |rate: f64| format!("{rate:.2e}").parse().unwrap_or(rate);
    let rate = |size: Bytes, time: Nanos| three_digits(size.0 as f64 / time.as_f64().max(1.0));
    let moving = |name| copies.on_host(name) - copies.on_host("nothing");
    let on_device = |name| rate(ON_DEVICE, copies.on_host(name) - copies.on_host("nothing on device"));
    let (upload, download) = (moving("upload"), moving("download"));
    // The shorter runs slowed from start to end, and the longer does the rest alone.
    let (shorter, rest) = (upload.min(download), upload.max(download) - upload.min(download));
    // A download's thread has nothing to stage until the first piece is there.
    let first_piece = download * known.staging_piece.0 as i64 / PINNED.0 as i64;
    Rates {
        upload: rate(PINNED, upload),
        download: rate(PINNED, download),
        duplex: three_digits(shorter.share_of(moving("both ways") - rest).clamp(0.1, 1.0)),
        on_device: on_device("on device"),
        memset: on_device("memset"),
        staging_in: rate(CACHED, copies.on_host("staging in")),
        staging_out: rate(CACHED, copies.on_host("staging out") - first_piece),
        uncached_staging_in: rate(UNCACHED, large.on_host("staging in")),
        uncached_staging_out: rate(UNCACHED, large.on_host("staging out")),
        ..known.rates
    }
}

fn latencies(calls: &Samples, known: &Profile) -> Latencies {
    let gap =
        |earlier: Vec<Interval>, later: Vec<Interval>| typical(earlier.iter().zip(later).map(|(a, b)| b.start - a.end));
    let between = |earlier, later| gap(calls.work(earlier), calls.work(later));
    let nodes = calls.work("graph");
    let wakes = calls.work("before wake").into_iter().zip(calls.calls("wake")).map(|(work, sync)| sync.end - work.end);
    Latencies {
        submit: gap(calls.calls("launch when idle"), calls.work("launch when idle")),
        next_kernel: between("launch when idle", "next kernel"),
        handover: (between("before copy", "after copy") - known.latencies.smallest_copy).max(Nanos::ZERO) / 2,
        graph_node: gap(nodes.clone(), nodes[1..].to_vec()),
        wake: typical(wakes),
        host_function: between("before host function", "host function"),
        smallest_copy: known.latencies.smallest_copy,
    }
}

fn host_costs(calls: &Samples) -> HostCosts {
    HostCosts {
        launch: calls.on_host("launch when idle"),
        graph_launch: calls.on_host("graph"),
        capture_per_node: (calls.on_host("capture") - calls.on_host("graph")).max(Nanos::ZERO) / GRAPH_NODES,
        copy: calls.on_host("copy"),
        event_record: calls.on_host("event record"),
        light_call: calls.on_host("light call"),
        malloc: calls.on_host("malloc"),
        malloc_async: calls.on_host("malloc async"),
        free: calls.on_host("free"),
        malloc_host_per_mib: calls.on_host("malloc host") / LOCKED_MIB,
        free_host_per_mib: calls.on_host("free host") / LOCKED_MIB,
        register_per_mib: calls.on_host("register") / LOCKED_MIB,
    }
}

/// A latency shorter than the clocks' uncertainty can read as negative.
fn typical(times: impl Iterator<Item = Nanos>) -> Nanos {
    Nanos::median(times).unwrap_or_default().max(Nanos::ZERO)
}

struct Samples {
    plan: Plan,
    passes: Vec<Pass>,
}

impl Samples {
    /// Each time that the name was run, from its first step's start to its last one's end.
    fn calls(&self, name: &str) -> Vec<Interval> {
        let of_pass = |pass: &Pass| {
            let whole = |steps: &std::ops::Range<u32>| {
                Some(pass.step(CallIndex(steps.start))?.hull(pass.step(CallIndex(steps.end - 1))?))
            };
            self.plan.named[name].iter().filter_map(whole).collect::<Vec<_>>()
        };
        self.passes.iter().flat_map(of_pass).collect()
    }

    fn on_host(&self, name: &str) -> Nanos {
        typical(self.calls(name).into_iter().map(Interval::duration))
    }

    fn work(&self, name: &str) -> Vec<Interval> {
        let of_pass = |pass: &Pass| {
            let is_named = |step: u32| self.plan.named[name].iter().any(|steps| steps.contains(&step));
            let mut spans: Vec<_> = pass.work.iter().filter(|span| is_named(span.work.step)).collect();
            spans.sort_by_key(|span| span.work);
            spans.into_iter().map(|span| span.time).collect::<Vec<_>>()
        };
        self.passes.iter().flat_map(of_pass).collect()
    }

    fn steps_before_a_wait(&self, name: &str) -> Option<u32> {
        let of_pass = |pass: &Pass| {
            let waited = |step| pass.step(step).is_some_and(|call| call.duration() > Nanos::millis(5));
            self.plan.steps_named(name).position(waited)
        };
        self.passes.iter().filter_map(of_pass).max().map(|count| count as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::sim::Simulator;

    #[test]
    fn calibrating_the_simulator_finds_its_profile() {
        let mut slow = Profile::h100().clone();
        slow.rates =
            Rates { upload: 24.0, download: 12.0, duplex: 0.7, staging_in: 6.0, staging_out: 5.0, ..slow.rates };
        (slow.queue_depth, slow.host.launch, slow.latencies.wake) = (700, Nanos(5000), Nanos(4000));
        let found = measure(|plan| {
            Ok(vec![Simulator::new(plan, plan.lower(&slow)?, &slow)?.run_pass(PassKind::Timed, &mut |_| Ok(()))?])
        })
        .unwrap();
        assert_eq!((found.queue_depth, found.latencies), (slow.queue_depth, slow.latencies));
        assert_eq!(found.host, slow.host);
        let each = |rates: Rates| {
            [
                rates.upload,
                rates.download,
                rates.duplex,
                rates.on_device,
                rates.memset,
                rates.staging_in,
                rates.staging_out,
            ]
        };
        for (found, true_rate) in each(found.rates).into_iter().zip(each(slow.rates)) {
            assert!((found / true_rate - 1.0).abs() < 0.03, "{found} for {true_rate}");
        }
    }
}
