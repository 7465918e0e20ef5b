//! Files that are damaged, cut off, or not traces at all.

use cuwhy::analysis::summary::Totals;
use cuwhy::report::nvprof::{self, Listing, Style, View};
use cuwhy::report::{self, Page};
use cuwhy::trace::{Kind, Nanos};

use crate::capture::{self, Capture, PIPELINE, read, spans_of};

/// Small pages, so that the table of calls is three levels deep.
fn many_calls(count: u32) -> Vec<u8> {
    let capture = Capture::of_sql(&format!(
        "PRAGMA page_size = 512;
        CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
        INSERT INTO StringIds VALUES (1, 'cudaMalloc_v3020');
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME SELECT 100000 + 10 * i, 100005 + 10 * i, MAIN, i, 1 FROM n"
    ));
    std::fs::read(&capture.path).unwrap()
}

#[test]
fn a_cut_keeps_the_rows_before_it() {
    let whole = many_calls(10_000);
    for percent in [5, 15, 33, 50, 90] {
        let trace = Capture::of_bytes(&whole[..whole.len() * percent / 100]).trace();
        let kept = Totals::of(&trace).api_calls as usize;
        assert!(kept.abs_diff(100 * percent) < 150, "{kept} calls in {percent}%");
        assert!(
            spans_of(&trace, Kind::Call).iter().all(|&(name, start, end)| name == "cudaMalloc" && end - start == 5)
        );
        assert_eq!(trace.meta.warnings, ["the file is cut off; what came before is kept"]);
    }
}

#[test]
fn a_damaged_page_costs_only_its_rows_and_they_are_counted() {
    let mut bytes = many_calls(10_000);
    bytes[40 * 512..41 * 512].fill(0xFF);
    let trace = Capture::of_bytes(&bytes).trace();
    let lost = 10_000 - Totals::of(&trace).api_calls;
    assert!((1..30).contains(&lost));
    assert_eq!(trace.meta.warnings, [format!("skipped {lost} damaged events")]);
}

#[test]
fn rows_without_a_valid_time_are_counted_and_stretch_nothing() {
    let trace = Capture::nsight(
        "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL (start, end) VALUES (1000, 1010), (0, 0), (9, 3), (NULL, 5), ('x', 7),
            (-1700000000000000000, 20), (5, 9223372036854775807)",
    )
    .trace();
    assert_eq!(trace.wall(), Nanos(10));
    assert_eq!(trace.meta.warnings, ["skipped 6 spans with no valid time"]);
}

#[test]
fn a_kernel_without_a_valid_time_leaves_a_mark_between_its_neighbours() {
    let rows = "(1000, 1010, 1), (0, 0, 2), (5000, 5010, 3)";
    let trace =
        Capture::nsight(&format!("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL (start, end, correlationId) VALUES {rows}"))
            .trace();
    assert_eq!(spans_of(&trace, Kind::Unrecorded), [("work with no time in the file", 1010, 5000)]);
}

#[test]
fn names_that_are_stored_in_place_stay_apart() {
    let capture = Capture::nsight(
        "CREATE TABLE CUBLAS_EVENTS (start, end, globalTid, name);
        INSERT INTO CUBLAS_EVENTS VALUES (10, 20, MAIN, 'cublasSgemm'), (30, 40, MAIN, 'cublasSdot')",
    );
    assert_eq!(spans_of(&capture.trace(), Kind::Operator), [("cublasSgemm", 10, 20), ("cublasSdot", 30, 40)]);
}

#[test]
fn what_is_no_trace_is_refused_by_cause() {
    let endless =
        "CREATE VIEW StringIds AS WITH RECURSIVE n(id) AS (SELECT 1 UNION SELECT id + 1 FROM n) SELECT * FROM n";
    let cases = [
        (Capture::of_sql("CREATE TABLE notes (text)"), "not from Nsight Systems or nvprof"),
        (Capture::of_sql(endless), "not from Nsight Systems or nvprof"),
        (Capture::of_bytes(b"SQLite format 3\0"), "cut off"),
        (Capture::of_bytes(&many_calls(100)[..600]), "cut off"),
        (Capture::of_bytes(&[b"SQLite format 3\0", &[7; 5000][..]].concat()), "page size"),
    ];
    for (capture, cause) in cases {
        let message = read(&capture.path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// `CUWHY_MUTATIONS` asks for a longer search.
#[test]
fn mutated_files_never_panic_a_reader_or_a_view() {
    let rounds = std::env::var("CUWHY_MUTATIONS").map_or(90, |rounds| rounds.parse().unwrap());
    let originals =
        [std::fs::read(PIPELINE).unwrap(), std::fs::read(&capture::nvprof().path).unwrap(), many_calls(2000)];
    let mut opened = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = originals[seed as usize % originals.len()].clone();
        // Pages are mostly zeros, where a change would change nothing.
        let used: Vec<usize> = (100..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        for _ in 0..random.choice([1, 10, 200]).unwrap() {
            let at = used[random.usize(..used.len())];
            bytes[at] =
                random.choice([0, 0xFF, 6, bytes[at] ^ 1 << random.clone().u8(..8), random.clone().u8(..)]).unwrap();
        }
        if random.u8(..4) == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        let Ok(trace) = read(&Capture::of_bytes(&bytes).path) else { continue };
        opened += 1;
        let out = &mut std::io::sink();
        let listings = [Listing::Summary(View::Both), Listing::Trace(View::Both), Listing::Launches, Listing::Ranges];
        nvprof::write(&trace, &listings, Style { csv: random.bool(), ..Style::default() }, out).unwrap();
        report::text::write(&trace, Page::default(), out).unwrap();
        report::json::write(&trace, out).unwrap();
        report::svg::write(&trace, out).unwrap();
    }
    assert!(opened > rounds / 2, "only {opened} opened, so little was tested");
}
