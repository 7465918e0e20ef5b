//! The Ranks tab, and moving between ranks.

use cuwhy::trace::{Kind, Trace};
use insta::assert_snapshot;

use crate::fixtures::{HOST, Sketch, plain, stream};
use crate::screen::Screen;

/// Three ranks and six steps of 1 ms. In each, another rank comes to the all-reduce 500 µs after the others.
fn taking_turns() -> Trace {
    let mut sketch = Sketch::new("job");
    for rank in 0..3 {
        (rank > 0).then(|| sketch.next_rank());
        for step in 0..6 {
            let (at, id) = (1000 * step, 2 * step as u32 + 1);
            let launch = at + if step % 3 == rank { 600 } else { 100 };
            sketch.add(HOST, plain(&format!("ProfilerStep#{step}"), Kind::Range), 0, at, at + 1000);
            sketch.add(HOST, plain("cudaLaunchKernel", Kind::Call), id, launch, launch + 5);
            sketch.add(stream(7), plain("ncclDevKernel_AllReduce", Kind::Kernel), id, launch + 10, at + 990);
            sketch.add(HOST, plain("cudaStreamSynchronize", Kind::Call), id + 1, launch + 6, at + 995);
        }
    }
    sketch.finish()
}

#[test]
fn a_cell_selects_its_collective_from_which_the_cause_is_the_last_rank() {
    let mut screen = Screen::of(taking_turns());
    screen.resize(80, 24).click("Ranks").press("→").shows("rank 0, ProfilerStep#1: last by 0");
    assert_snapshot!(screen.text());
    screen.press("↓").shows("rank 1, ProfilerStep#1: last by 500 µs (50%)");
    screen.press("↑ Enter 1").shows("waited 500 µs for rank 1, the last of 3 ranks");
    screen.press("[").shows("came last, by 500 µs");
}
