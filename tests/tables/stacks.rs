//! Nsight's samples and backtraces. The tables have the form that Nsight Systems 2026.1 writes.

use cuwhy::analysis::sites::{By, Key, groups};
use cuwhy::format::{ReadOptions, sqlite};
use cuwhy::trace::{Frame, Kind, Observer, ThreadState, Trace};

use crate::capture::{Capture, spans_of};

const PROGRAM: &str = "
    INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (5, 9, 0, 1, 7, 1, OWN, 2);
    INSERT INTO StringIds VALUES (10, '/opt/app'), (11, 'main'), (12, 'decode'), (13, 'augment'),
        (14, '[Broken backtraces]'), (15, '/usr/lib/x86_64-linux-gnu/libcuda.so.1'), (16, '0x7fd96fa48238'),
        (17, 'cudaLaunchKernel'), (18, 'train.py'), (19, '&lt;module&gt;'), (20, '/usr/lib/libc.so.6'), (21, 'memcpy');
    CREATE TABLE COMPOSITE_EVENTS (id, start, threadState, globalTid, cpuCycles);
    CREATE TABLE SAMPLING_CALLCHAINS (id, symbol, module, unresolved, stackDepth);";

/// As `report` reads it.
fn without_arguments(sql: &str) -> Trace {
    let capture = Capture::nsight(&format!("{PROGRAM} {sql}"));
    sqlite::read(&capture.path, ReadOptions { skip_arguments: true }, &Observer::default()).unwrap()
}

fn joined<'a>(frames: impl Iterator<Item = &'a Frame>) -> String {
    frames.map(|frame| &frame.function[..]).collect::<Vec<_>>().join(" < ")
}

/// Each sample's start and end in microseconds, and its functions.
fn samples(trace: &Trace) -> Vec<String> {
    let all = trace.tables.samples.iter().map(|it| (it.time(), joined(trace.tables.frames_from(it.stack))));
    all.map(|(time, stack)| format!("{}-{} {stack}", time.start.0 / 1000, time.end.0 / 1000)).collect()
}

#[test]
fn samples_with_callers_stand_for_those_nearest_and_none_covers_a_sleep() {
    let trace = without_arguments(
        "INSERT INTO COMPOSITE_EVENTS VALUES (1, 2e6, 1, MAIN, 1), (2, 4e6, 1, MAIN, 1), (3, 6.1e6, 1, MAIN, 1),
            (5, 62e6, 1, MAIN, 1), (4, 60e6, 1, MAIN, 1), (6, 30e6, 2, MAIN, 0), (7, 4e6, 1, 77 << 24, 1),
            (8, 'never', 1, MAIN, 1);
        INSERT INTO SAMPLING_CALLCHAINS VALUES (5, 11, 10, 0, 3), (1, 12, 10, 0, 0), (2, 12, 10, 0, 0), (2, 11, 10, 0, 1),
            (2, 14, 14, 0, 2), (3, 12, 10, 0, 0), (4, 13, 10, 0, 0), (5, 16, 15, 1, 0), (5, 16, 15, 1, 1),
            (5, 13, 10, 0, 2), (7, 21, 20, 0, 0)",
    );
    let expected = ["2000-8100 decode < main < [Broken backtraces]", "60000-64000 [libcuda.so.1] < augment < main"];
    assert_eq!(samples(&trace), expected);
    assert!(trace.tables.samples.iter().all(|sample| sample.state == ThreadState::Running));
    assert_eq!((trace.meta.processes.len(), trace.tables.frames.len()), (1, 5));
    assert_eq!(trace.meta.warnings, ["skipped 1 damaged event"]);
}

#[test]
fn without_backtraces_each_sample_keeps_its_own_function() {
    let trace = without_arguments(
        "INSERT INTO COMPOSITE_EVENTS VALUES (1, 1e6, 1, MAIN, 1), (2, 2e6, 1, MAIN, 1), (3, 3e6, 1, MAIN, 1);
        INSERT INTO SAMPLING_CALLCHAINS VALUES (1, 12, 10, 0, 0), (2, 13, 10, 0, 0)",
    );
    assert_eq!(samples(&trace), ["1000-2000 decode", "2000-3000 augment", "3000-4000 "]);
}

fn python_marks(payload: impl Fn(&str, u32) -> String) -> String {
    let marks = [(10, "Running", 4), (11, "Running", 4), (12, "Blocking Wait", 6)];
    let rows = marks.map(|(ms, state, line)| format!("({ms}e6, NULL, 34, NULL, MAIN, 1, {})", payload(state, line)));
    format!(
        "CREATE TABLE NVTX_PAYLOAD_SCHEMAS AS SELECT 'Python Periodic Sampling' AS name;
        CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid, domainId, jsonText);
        INSERT INTO NVTX_EVENTS VALUES {}, (1, NULL, 75, 'Python Periodic Sampling', MAIN, 1, NULL),
            (7, NULL, 34, 'own mark', MAIN, 0, NULL), (8, NULL, 34, 'other process', 10 << 24, 1, NULL);
        INSERT INTO COMPOSITE_EVENTS VALUES (1, 9e6, 1, MAIN, 1), (2, 11e6, 1, MAIN, 1), (3, 13e6, 1, MAIN, 1);
        INSERT INTO SAMPLING_CALLCHAINS VALUES (1, 11, 10, 0, 0), (2, 11, 10, 0, 0), (3, 11, 10, 0, 0)",
        rows.join(", ")
    )
}

#[test]
fn python_samples_take_the_place_of_native_ones_and_are_no_marks() {
    let trace = without_arguments(&python_marks(|state, line| {
        let frames = format!(r#"[{{"Function":12,"File":18,"Line":{line}}},{{"Function":19,"File":18,"Line":9}}]"#);
        format!(r#"'{{"Python Periodic Sampling":{{"Thread state":"{state}","Frames count":2,"Frames":{frames}}}}}'"#)
    }));
    let python = ["10000-12000 decode < <module>", "12000-13000 decode < <module>"];
    assert_eq!(samples(&trace), ["9000-10000 main", python[0], python[1], "13000-15000 main"]);
    let later = trace.tables.samples[2];
    assert_eq!(trace.tables.frames_from(later.stack).next().unwrap().to_string(), "train.py(6): decode");
    assert_eq!((later.state, trace.meta.warnings.len()), (ThreadState::Unknown, 0));
    assert_eq!(spans_of(&trace, Kind::Range), [("own mark", 7, 7), ("other process", 8, 8)]);
}

#[test]
fn an_export_without_pythons_stacks_says_how_to_get_them() {
    let trace = without_arguments(&python_marks(|_, _| "NULL".to_owned()));
    assert_eq!(samples(&trace), ["9000-15000 main"]);
    assert!(matches!(&trace.meta.warnings[..], [warning] if warning.contains("--include-json true")));
}

#[test]
fn a_calls_backtrace_is_its_site_from_the_call_outwards() {
    let trace = without_arguments(
        "ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD callchainId;
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 3, MAIN, 1, 1, 1), (10, 12, MAIN, 2, 4, 2), (13, 14, MAIN, 3, 4, 9);
        CREATE TABLE CUDA_CALLCHAINS (id, symbol, module, unresolved, stackDepth);
        INSERT INTO CUDA_CALLCHAINS VALUES (1, 16, 15, 1, 0), (1, 17, 10, 0, 1), (1, 13, 10, 0, 2), (1, 11, 10, 0, 3),
            (2, 21, 20, 0, 0), (2, 11, 10, 0, 1)",
    );
    let calls = trace.spans().map(|(_, span)| trace.label(&span)).filter(|label| label.kind == Kind::Call);
    let sites: Vec<_> = calls.map(|label| label.site.map(|site| joined(trace.tables.frames_of(site)))).collect();
    assert_eq!(sites, [Some("augment < main".to_owned()), Some("memcpy < main".to_owned()), None]);
    let own = |key: Key| if let Key::Place(place) = key { Some(place.own?.function) } else { None };
    let rows = groups(&trace, By::Line).into_iter().filter_map(|group| Some((own(group.key)?, group.cost.gpu.0)));
    assert_eq!(rows.collect::<Vec<_>>(), [("augment".to_owned(), 4), ("main".to_owned(), 0)]);
}
