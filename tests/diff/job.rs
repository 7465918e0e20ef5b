//! Each place where a slowdown could hide from the samples, and the start-up that must not count as one.

use cuwhy::analysis::diff::{Comparison, Ruling};
use cuwhy::report::diff::headline;
use cuwhy::trace::{Nanos, Selection, Trace};

use crate::program::{Program, job};
use crate::training::{TRAINING, Training, compare, compare_selected, ruling_at_5_percent};

const MARKS: [Option<&str>; 2] = [Some("ProfilerStep#"), None];

/// Twenty steps of 2 ms, each of which starts with `extra`.
fn steps(program: &mut Program, mark: Option<&str>, extra: impl Fn(&mut Program, usize)) {
    for step in 0..20 {
        program.range(mark.map(|mark| format!("{mark}{step}")), |program| {
            extra(program, step);
            program.launch("norm", 0.1).launch("gemm", 1.9).sync();
        });
    }
}

fn plain_steps(program: &mut Program, mark: Option<&str>) {
    steps(program, mark, |_, _| {});
}

/// A is the program with the first value, and B with the second.
fn compare_at(values: [f64; 2], program: impl Fn(&mut Program, f64)) -> Comparison {
    let [a, b] = values.map(|value| job(1, |rank| program(rank, value)));
    compare(a, b)
}

#[track_caller]
fn assert_ruling(found: &Comparison, ruling: Ruling, words: &str) {
    assert_eq!(ruling_at_5_percent(found), ruling, "{}", headline(found));
    assert!(headline(found).contains(words), "{}", headline(found));
}

#[test]
fn a_main_kernel_outside_a_small_loop_is_judged_and_named() {
    for mark in MARKS {
        let before = |times| {
            compare_at(times, |program, time| {
                program.call("cuModuleLoadData", 5.0).timed("solve", time);
                plain_steps(program, mark);
            })
        };
        let after = |times| {
            compare_at(times, |program, time| {
                plain_steps(program, mark);
                program.launch("solve", time).sync().call("cudaFree", 1.0);
            })
        };
        for found in [before([500.0, 1500.0]), after([500.0, 1500.0])] {
            assert_ruling(&found, Ruling::Failed, "where kernel \"solve\" takes 1.50 s against 500 ms");
        }
        for found in [before([500.0, 505.0]), after([500.0, 505.0])] {
            assert_ruling(&found, Ruling::Passed, "the same");
        }
    }
}

#[test]
fn an_unmarked_loop_that_is_a_sliver_of_the_job_does_not_speak_for_it() {
    let found = compare_at([0.1, 0.5], |program, time| {
        steps(program, None, |program, _| _ = program.host(time));
        program.launch("solve", 4000.0).sync();
    });
    assert_eq!(ruling_at_5_percent(&found), Ruling::Passed);
}

#[test]
fn loading_and_initialisation_are_reported_and_not_judged() {
    let kinds: [fn(&mut Program, f64); 6] = [
        |program, time| _ = program.call("cuDevicePrimaryCtxRetain", time),
        |program, time| _ = program.host(time).call("cudaMalloc", 0.1),
        |program, time| _ = program.upload(time),
        |program, time| _ = program.launch("fill", 0.01).sync().call("cudaMalloc", time),
        |program, time| _ = program.launch("fill", 0.01).sync().host(time).call("cuModuleLoadData", 0.1),
        |program, time| {
            for candidate in ["gemm", "small_tiles", "large_tiles", "split_k"] {
                program.timed(candidate, time / 4.0);
            }
        },
    ];
    for (kind, mark) in kinds.iter().flat_map(|kind| MARKS.map(|mark| (kind, mark))) {
        let found = compare_at([10.0, 400.0], |program, time| {
            kind(program, time);
            plain_steps(program, mark);
        });
        assert_ruling(&found, Ruling::Passed, "Start-up, which is not judged, takes 400 ms against 10.");
    }
}

#[test]
fn a_slow_first_step_is_start_up_only_as_far_as_it_shows_loading() {
    let first_step = |extra: fn(&mut Program, f64)| {
        compare_at([0.01, 400.0], |program, time| {
            steps(program, MARKS[0], |program, step| extra(program, if step == 0 { time } else { 0.01 }));
        })
    };
    let loading = first_step(|program, time| _ = program.host(time / 2.0).call("cuLibraryLoadData", time / 2.0));
    assert_ruling(&loading, Ruling::Passed, "Start-up");
    assert_ruling(&first_step(|program, time| _ = program.host(time)), Ruling::Failed, "before the steady steps");
    let kernel = first_step(|program, time| _ = program.call("cuModuleLoad", 0.01).launch("embed", time));
    assert_ruling(&kernel, Ruling::Failed, "kernel \"embed\"");
    let beside_allocation = first_step(|program, time| _ = program.host(time).call("cudaMalloc", 0.01));
    assert_eq!(ruling_at_5_percent(&beside_allocation), Ruling::Undecided);
}

#[test]
fn loading_that_goes_on_past_the_first_steps_is_judged() {
    let found = compare_at([0.01, 40.0], |program, time| {
        steps(program, MARKS[0], |program, step| _ = program.call("cuModuleLoad", if step < 9 { time } else { 0.01 }));
    });
    assert_ne!(ruling_at_5_percent(&found), Ruling::Passed);
}

#[test]
fn host_time_after_the_loop_is_judged_unless_it_is_an_ordinary_exit() {
    let ruling = |times, last_call| {
        ruling_at_5_percent(&compare_at(times, |program, time| {
            plain_steps(program, MARKS[0]);
            program.pause(time).call(last_call, 0.01);
        }))
    };
    assert_eq!(ruling([1.0, 30.0], "cudaGetLastError"), Ruling::Failed);
    assert_eq!(ruling([900.0, 1100.0], "cudaFree"), Ruling::Passed);
    assert_eq!(ruling([900.0, 1800.0], "cudaFree"), Ruling::Undecided);
    let saves = compare_at([1.0, 30.0], |program, time| {
        plain_steps(program, MARKS[0]);
        program.host(time).pause(900.0).call("cudaFree", 0.01);
    });
    assert_ruling(&saves, Ruling::Failed, "after the last step");
}

#[test]
fn a_range_says_what_it_left_out_and_that_is_judged() {
    let [a, b] = [0.2, 3.1].map(|time| {
        job(1, |program| {
            for _ in 0..11 {
                program.range(Some("step".into()), |program| _ = program.launch("gemm", 2.0).sync()).pause(time);
            }
        })
    });
    let selection = Selection { range: Some("step".into()), ..Selection::default() };
    let [stored_a, stored_b] = [&a, &b].map(|trace| selection.apply(trace.clone()).unwrap());
    assert_ruling(&compare(stored_a, stored_b), Ruling::Failed, "between the steps");
    let found = compare_selected(&[a], &[b], &selection);
    assert_ruling(&found, Ruling::Failed, "The time between the steps is 31.0 ms against 2.00 ms");
    let note = "--range leaves out 31.0 ms of B's run against 2.00 ms of A's (15.5×)";
    assert!(found.notes.iter().any(|found| found.to_string().starts_with(note)), "{:?}", found.notes);
}

#[test]
fn a_selected_range_is_judged_though_the_job_hardly_feels_it() {
    let [a, b] = [0.02, 0.04].map(|time| {
        let phase = |program: &mut Program| _ = program.launch("loss", time).sync();
        job(1, |program| steps(program, MARKS[0], |program, _| _ = program.range(Some("loss".into()), phase)))
    });
    let selection = Selection { range: Some("loss".into()), ..Selection::default() };
    assert_eq!(ruling_at_5_percent(&compare(a.clone(), b.clone())), Ruling::Passed);
    assert_eq!(ruling_at_5_percent(&compare_selected(&[a], &[b], &selection)), Ruling::Failed);
}

#[test]
fn a_window_hides_nothing_and_the_steps_that_it_cuts_are_no_samples() {
    let selection = Selection { from: Some(Nanos::millis(3)), to: Some(Nanos::millis(19)), range: None };
    let run = |late: f64| [TRAINING.run(&[[2.0; 10], [late; 10]].concat())];
    let unchanged = compare_selected(&run(2.0), &run(2.01), &selection);
    assert_eq!(unchanged.sides[0].walls, [vec![Nanos::micros(2002); 7]]);
    assert_eq!(ruling_at_5_percent(&unchanged), Ruling::Passed);
    assert_ruling(&compare_selected(&run(2.0), &run(4.0), &selection), Ruling::Failed, "whole job");
}

#[test]
fn more_steps_never_pass_for_being_shorter() {
    let ruling = |b: &[f64]| ruling_at_5_percent(&compare(TRAINING.run(&[4.0; 10]), TRAINING.run(b)));
    assert_eq!(ruling(&[2.4; 20]), Ruling::Undecided);
    assert_eq!(ruling(&[4.0; 20]), Ruling::Undecided);
    assert_eq!(ruling(&[2.0; 20]), Ruling::Passed);
    assert_eq!(ruling(&[4.0; 6]), Ruling::Passed);
    assert_eq!(ruling(&[5.0; 6]), Ruling::Failed);
}

#[test]
fn fewer_steps_do_not_pay_for_more_work_after_them() {
    let b = job(1, |program| {
        plain_steps(program, MARKS[0]);
        program.launch("evaluate", 30.0).sync();
    });
    assert_eq!(ruling_at_5_percent(&compare(TRAINING.run(&[2.0; 40]), b)), Ruling::Failed);
}

#[test]
fn a_job_is_as_slow_as_its_slowest_rank() {
    for mark in MARKS {
        let run = |time: f64| {
            job(8, |program| {
                let time = if program.rank() == 5 { time } else { 0.1 };
                steps(program, mark, |program, _| _ = program.launch("embed", time));
            })
        };
        assert_ruling(&compare(run(0.1), run(0.5)), Ruling::Failed, "B's slowest is rank 5");
    }
}

#[test]
fn waiting_for_a_rank_to_load_is_start_up_and_waiting_for_its_work_is_not() {
    let ruling = |delay: fn(&mut Program, f64)| {
        let [a, b] = [10.0, 400.0].map(|time| {
            job(2, |program| {
                match program.rank() {
                    0 => program.launch("ncclDevKernel_Broadcast", time + 1.0),
                    _ => {
                        delay(program, time);
                        program.launch("ncclDevKernel_Broadcast", 1.0)
                    }
                };
                plain_steps(program.sync(), MARKS[0]);
            })
        });
        ruling_at_5_percent(&compare(a, b))
    };
    assert_eq!(ruling(|program, time| _ = program.call("cuModuleLoad", time)), Ruling::Passed);
    assert_eq!(ruling(|program, time| _ = program.launch("solve", time)), Ruling::Failed);
}

#[test]
fn ranks_that_take_turns_at_being_late_slow_the_job_by_all_their_turns() {
    for slow_steps in [3, 20] {
        let [a, b] = [0.0, 4.5 / slow_steps as f64].map(|delay| {
            job(4, |program| {
                steps(program, MARKS[0], |program, step| {
                    let delay = if step < slow_steps { delay } else { 0.0 };
                    let own = if step % 4 == program.rank() as usize { delay } else { 0.0 };
                    program.host(0.01 + own).launch("ncclDevKernel_AllReduce", 0.01 + delay - own);
                });
            })
        });
        assert_eq!(ruling_at_5_percent(&compare(a, b)), Ruling::Failed, "{slow_steps}");
    }
    let [a, b] = [0.01, 1.6].map(|time| {
        job(2, |program| {
            let [before, after] = if program.rank() == 0 { [time, 0.01] } else { [0.01, time] };
            plain_steps(program.launch("index", before).sync(), MARKS[0]);
            program.launch("evaluate", after).sync();
        })
    });
    assert_eq!(ruling_at_5_percent(&compare(a, b)), Ruling::Failed);
}

#[test]
fn a_rank_that_got_through_few_steps_still_counts() {
    let run = |slow_steps: usize| {
        job(4, |program| {
            let count = if program.rank() == 2 { slow_steps } else { 20 };
            for step in 0..count {
                let work = |program: &mut Program| _ = program.launch("gemm", 40.0 / count as f64).sync();
                program.range(Some(format!("ProfilerStep#{step}")), work);
            }
        })
    };
    assert_ruling(&compare(run(20), run(5)), Ruling::Failed, "rank 2");
}

#[test]
fn missing_extra_or_other_ranks_decide_nothing() {
    let run = |ranks| Training { ranks, ..TRAINING }.run(&[2.0; 8]);
    let mut others = run(4);
    others.meta.processes[3].rank = Some(7);
    for (b, why) in [(run(3), "4 against 3"), (run(5), "4 against 5"), (others, "rank 3")] {
        let found = compare(run(4), b);
        assert!(found.mismatch.as_ref().unwrap().to_string().contains(why), "{:?}", found.mismatch);
        assert_eq!(ruling_at_5_percent(&found), Ruling::Undecided);
    }
}

#[test]
fn processes_that_follow_each_other_add_up() {
    let run = |time: f64| {
        let mut trace = job(2, |program| match program.rank() {
            0 => plain_steps(program, MARKS[0]),
            _ => _ = program.pause(100.0).launch("solve", time).sync(),
        });
        trace.meta.processes.iter_mut().for_each(|process| process.rank = None);
        trace
    };
    assert_eq!(ruling_at_5_percent(&compare(run(10.0), run(30.0))), Ruling::Failed);
}

#[test]
fn without_steps_a_long_start_up_does_not_water_down_the_work() {
    let side = |start_up: f64, work: f64| -> Vec<Trace> {
        let run = |run| {
            let work = work + 0.01 * f64::from(run);
            job(1, |program| _ = program.call("cuInit", start_up).launch("solve", work).sync())
        };
        (0..4).map(run).collect()
    };
    let ruling = |b: Vec<Trace>| ruling_at_5_percent(&Comparison::of([&side(1000.0, 50.0), &b]));
    assert_eq!([ruling(side(1000.0, 60.0)), ruling(side(1500.0, 50.0))], [Ruling::Failed, Ruling::Passed]);
}

#[test]
fn one_slow_file_among_several_is_not_outvoted() {
    let side = |times: [f64; 3]| times.map(|time| TRAINING.run(&[time; 8]));
    let found = Comparison::of([&side([2.0, 2.01, 2.02]), &side([2.0, 3.0, 2.02])]);
    assert_eq!(ruling_at_5_percent(&found), Ruling::Undecided);
}

#[test]
fn a_trace_that_may_have_lost_its_end_does_not_pass() {
    let mut cut_off = TRAINING.run(&[2.0; 12]);
    cut_off.meta.warnings.push("the file is cut off".into());
    let lost_work = job(1, |program| {
        plain_steps(program, MARKS[0]);
        program.launch_unrecorded(0.01);
    });
    for b in [cut_off, lost_work] {
        assert_eq!(ruling_at_5_percent(&compare(TRAINING.run(&[2.0; 20]), b.clone())), Ruling::Undecided);
        assert_eq!(ruling_at_5_percent(&compare(b.clone(), b)), Ruling::Passed);
    }
}

#[test]
fn unrecorded_work_before_the_loop_is_not_taken_for_loading() {
    let found = compare_at([1.0, 100.0], |program, time| {
        program.launch_unrecorded(time).sync().call("cuModuleLoad", 1.0);
        plain_steps(program, MARKS[0]);
    });
    assert_eq!(ruling_at_5_percent(&found), Ruling::Failed);
}
