use crate::{assert_expectations_hold, cuwhy, simulate};

/// The exit code and the text, unwrapped, of `cuwhy check` on steps that start on line 3.
fn check(steps: &[&str]) -> (i32, String) {
    let text = format!(
        r#"Scenario(streams: {{"a": NonBlocking, "b": NonBlocking}},
        buffers: {{"host": Pinned("1 MiB"), "work": Device("1 MiB"), "far": Buffer(memory: Device, size: "1 MiB", device: 1)}}, steps: [
        {}])"#,
        steps.join(",\n")
    );
    let output = cuwhy("check", text, &[]);
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), said.split_whitespace().collect::<Vec<_>>().join(" "))
}

const UPLOAD: &str = r#"MemcpyAsync(from: "host", to: "work", stream: "a")"#;
const OVERWRITE: &str = r#"HostWrite(buffer: "host", value: 1)"#;
const FILL: &str = r#"Launch(kernel: Fill(buffer: "work", value: 1), stream: "b")"#;
const RECORD: &str = r#"EventRecord(event: "done", stream: "a")"#;
const WAIT: &str = r#"StreamWaitEvent(event: "done", stream: "b")"#;
const SYNC: &str = r#"StreamSynchronize(stream: "a")"#;

#[track_caller]
fn assert_fixed_by(faulty: &[&str], names: &[&str], fixed: &[&str]) {
    let (code, said) = check(faulty);
    assert!(code == 1 && names.iter().all(|part| said.contains(part)), "{said}");
    let (code, said) = check(fixed);
    assert!(code == 0 && !said.contains("note"), "{said}");
}

#[test]
fn each_hazard_names_both_steps_and_a_fix_that_works() {
    assert_fixed_by(
        &[UPLOAD, OVERWRITE],
        &["HostWrite on line 4", "MemcpyAsync on line 3", SYNC],
        &[UPLOAD, SYNC, OVERWRITE],
    );
    assert_fixed_by(&[UPLOAD, FILL], &["Launch on line 4", "on line 3", RECORD, WAIT], &[UPLOAD, RECORD, WAIT, FILL]);
    assert_fixed_by(
        &[UPLOAD, WAIT, RECORD],
        &["StreamWaitEvent on line 4", "not recorded by then"],
        &[UPLOAD, RECORD, WAIT],
    );
    let free = r#"FreeAsync(buffer: "work", stream: "b")"#;
    assert_fixed_by(&[UPLOAD, free], &["FreeAsync on line 4", RECORD], &[UPLOAD, RECORD, WAIT, free]);
    let (far, access) = (r#"Saxpy(x: "far", y: "work")"#, "EnablePeerAccess(peer: 1)");
    assert_fixed_by(&[far], &["Saxpy on line 3", access], &[access, far]);
    let timer = |steps: &str| format!(r#"Range(name: "t", timed: true, steps: [{steps}])"#);
    assert_fixed_by(&[&timer(UPLOAD)], &["timed range \"t\"", SYNC], &[&timer(&format!("{UPLOAD}, {SYNC}"))]);
}

#[test]
fn a_race_with_a_thread_is_found_whichever_of_the_two_is_late() {
    let (thread, join) = (format!(r#"Thread(name: "t", steps: [{UPLOAD}])"#), r#"Join(thread: "t")"#);
    assert_fixed_by(&[&thread, SYNC, OVERWRITE, join], &[join], &[&thread, join, SYNC, OVERWRITE]);
}

#[test]
fn branches_of_a_graph_can_race() {
    let graph = |steps: &[&str]| {
        let rejoin = r#"EventRecord(event: "end", stream: "b"), StreamWaitEvent(event: "end", stream: "a")"#;
        format!(
            r#"Capture(graph: "g", stream: "a", steps: [{}, {rejoin}]), GraphLaunch(graph: "g")"#,
            steps.join(",\n")
        )
    };
    assert_fixed_by(
        &[&graph(&[RECORD, WAIT, UPLOAD, FILL])],
        &["Launch on line 6"],
        &[&graph(&[UPLOAD, RECORD, WAIT, FILL])],
    );
}

#[test]
fn a_sync_that_orders_nothing_is_only_a_note() {
    let (code, said) = check(&[UPLOAD, SYNC, "DeviceSynchronize"]);
    assert!(code == 0 && said.contains("test.ron:5: note: DeviceSynchronize on line 5 orders nothing"), "{said}");
    let (_, said) = check(&[&format!("Repeat(count: 2, steps: [{SYNC}, {UPLOAD}])")]);
    assert!(!said.contains("note"), "its second turn does order something: {said}");
}

#[test]
fn every_stream_that_races_with_a_step_is_named() {
    let half =
        |from, stream| format!(r#"MemcpyAsync(from: "work", to: "host + {from}", size: "4 B", stream: "{stream}")"#);
    let (_, said) = check(&[&half("0", "a"), &half("4 B", "b"), OVERWRITE]);
    assert!(said.contains("MemcpyAsync on line 3") && said.contains("MemcpyAsync on line 4"), "{said}");
}

#[test]
fn a_free_that_does_not_wait_for_the_work_is_a_hazard() {
    let pooled =
        [r#"MallocAsync(buffer: "new", size: "4 B", stream: "a")"#, r#"MemsetAsync(buffer: "new", stream: "a")"#]
            .join(", ");
    let across = r#"MemcpyPeerAsync(from: "work", to: "far", stream: "a")"#;
    for (work, free) in [(&*pooled, r#"Free(buffer: "new")"#), (across, r#"Free(buffer: "far")"#)] {
        assert_fixed_by(&[work, free], &["Free on line 4", SYNC], &[work, SYNC, free]);
    }
}

#[test]
fn a_later_step_in_its_stream_does_not_hide_a_named_steps_race() {
    let trace = simulate(&format!(
        r#"(streams: {{"a": NonBlocking}}, buffers: {{"host": Pinned("1 MiB"), "work": Device("1 MiB")}},
            steps: [Named("first", {UPLOAD}), {UPLOAD}, {OVERWRITE}], expect: [Hazard("first")])"#
    ));
    assert_expectations_hold(&trace);
}
