//! An explanation of a gallery scenario must agree with that scenario's own answer.

use cuwhy::analysis::explain::{Bound, Cause, Explanation};
use cuwhy::input::Input;
use cuwhy::runner::Backend;
use cuwhy::trace::{Kind, Observer, Trace};

use crate::sketch::{assert_adds_up, assert_near, first_named, text_of};

fn simulated(name: &str) -> Trace {
    let mut input = Input::new(name);
    input.running.backend = Backend::Sim;
    input.load(Observer::default()).unwrap()
}

#[test]
fn each_gets_the_verdict_and_the_first_fix_that_its_answer_gives() {
    for (name, bound, fix) in [
        ("allocate-in-loop", Bound::Waits, Some(Cause::Allocation)),
        ("copy-in-line", Bound::Waits, Some(Cause::SerialCopy)),
        ("cublas-dot", Bound::Waits, Some(Cause::ImplicitSync)),
        ("cublas-dot-on-device", Bound::Balanced, None),
        ("device-filling", Bound::Gpu, None),
        ("free-in-thread", Bound::Gpu, None),
        ("free-locks-driver", Bound::Waits, Some(Cause::ImplicitSync)),
        ("free-stalls", Bound::Waits, Some(Cause::ImplicitSync)),
        ("full-queue", Bound::Gpu, None),
        ("host-function", Bound::Waits, Some(Cause::HostFunction)),
        ("launch-blocking", Bound::Waits, Some(Cause::ImplicitSync)),
        ("legacy-barrier", Bound::Waits, Some(Cause::DefaultStream)),
        ("many-streams", Bound::Gpu, None),
        ("pipeline", Bound::Gpu, None),
        ("strided-pageable", Bound::Waits, Some(Cause::PageableCopy)),
        ("strided-pinned", Bound::Gpu, None),
        ("tiny-graph", Bound::Gpu, None),
        ("tiny-launches", Bound::Host, Some(Cause::LaunchBound)),
    ] {
        let explanation = Explanation::of(&simulated(name));
        let first = explanation.findings.iter().find(|finding| explanation.is_worthwhile(finding));
        assert_eq!((explanation.bound(), first.map(|finding| finding.cause)), (bound, fix), "{name}");
        assert_adds_up(&explanation);
    }
}

#[test]
fn more_hardware_queues_are_replayed_for_streams_that_share_one() {
    let explanation = Explanation::of(&simulated("hardware-queues"));
    let top = &explanation.findings[0];
    assert_eq!(top.cause, Cause::SharedHardwareQueue);
    assert_near(explanation.wall - top.saving.unwrap(), simulated("more-hardware-queues").wall(), 0.03);
}

#[test]
fn a_hazard_is_told_and_a_remedy_leaves_none() {
    assert!(text_of(&simulated("stale-read")).contains("Hazards\n  - HostRead on line "));
    let pageable = text_of(&simulated("pageable-download"));
    assert!(!pageable.contains("Hazards") && pageable.contains("as Pinned. Then sync"), "{pageable}");
}

#[test]
fn a_kernel_that_waits_for_room_is_not_said_to_wait_in_its_launch() {
    assert!(text_of(&simulated("device-filling")).contains("launched by"));
}

#[test]
fn no_fix_lets_the_host_read_before_its_copy_has_ended() {
    for name in ["stencil", "pageable-download"] {
        let trace = simulated(name);
        let predicted = Explanation::of(&trace).predict(&trace, None).unwrap();
        let copy = predicted.spans().find(|(_, span)| predicted.label(span).kind == Kind::Copy).unwrap().1;
        assert!(predicted.span(first_named(&predicted, "host read")).time.start >= copy.time.end, "{name}");
    }
}
