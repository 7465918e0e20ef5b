//! `cuwhy report` as a process.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::capture::{Capture, PIPELINE};

fn report() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuwhy"));
    command.arg("report");
    command
}

fn failure(output: Output) -> String {
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_text_report_of_a_real_capture() {
    insta::assert_snapshot!(String::from_utf8(report().arg(PIPELINE).output().unwrap().stdout).unwrap());
}

#[test]
fn a_log_file_takes_the_report_but_never_replaces_the_input() {
    let capture = Capture::of_bytes(&std::fs::read(PIPELINE).unwrap());
    let log = capture.path.with_extension("csv");
    let logged_to = |log| report().arg(&capture.path).args(["--csv", "--log-file"]).arg(log).output().unwrap();
    assert!(failure(logged_to(&capture.path)).contains("which is an input"));
    assert_eq!(logged_to(&log).stdout, b"");
    assert!(std::fs::read_to_string(log).unwrap().contains("\"GPU activities\""));
}

#[test]
fn an_nsys_report_is_converted_by_the_nsys_on_the_path() {
    let capture = Capture::of_bytes(b"NVIDIA Tegra Profiler Report \0\0\0\0");
    let folder = capture.path.parent().unwrap();
    let run = || report().arg(&capture.path).arg("--json").env("PATH", folder).output().unwrap();
    assert!(failure(run()).contains(&format!("run `nsys export --type sqlite {}`", capture.path.display())));

    let nsys = folder.join("nsys");
    std::fs::write(&nsys, "#!/bin/sh\necho 'Report was made by a newer version' >&2; exit 1").unwrap();
    std::fs::set_permissions(&nsys, PermissionsExt::from_mode(0o755)).unwrap();
    assert!(failure(run()).contains("Report was made by a newer version"));

    std::fs::write(&nsys, format!("#!/bin/sh\n/bin/cp '{PIPELINE}' \"$5\"")).unwrap();
    assert!(String::from_utf8(run().stdout).unwrap().contains("\"kernels\":48"));
}

#[test]
fn a_database_through_a_pipe_reads_the_same_and_a_rocpd_one_is_named() {
    let piped = |path: &Path| report().args(["-", "--json"]).stdin(File::open(path).unwrap()).output().unwrap();
    assert!(String::from_utf8(piped(Path::new(PIPELINE)).stdout).unwrap().contains("\"kernels\":48"));
    let edited = Capture::nsight(
        "CREATE TABLE notes (id PRIMARY KEY) WITHOUT ROWID; COMMIT; PRAGMA journal_mode = WAL; BEGIN;
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (5, 9, 1, 2, 20, 9, OWN, 2)",
    );
    assert!(String::from_utf8(piped(&edited.path).stdout).unwrap().contains("\"kernels\":1,"));
    let rocpd = Capture::of_sql("CREATE TABLE rocpd_kernel_dispatch_0a1b (id)");
    assert!(failure(piped(&rocpd.path)).contains("rocpd convert -i"));
}

#[test]
fn being_killed_leaves_no_copy_of_a_piped_capture() {
    for start in [&b"SQLite format 3\0"[..], b"NVIDIA Tegra Profiler Report "] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = report();
        command.arg("-").env("TMPDIR", folder.path()).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // More than a pipe holds, so the copy has begun when this returns.
        child.stdin.as_ref().unwrap().write_all(&[start, &[1; 4 << 20]].concat()).unwrap();
        child.kill().unwrap();
        child.wait_with_output().unwrap();
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    }
}
