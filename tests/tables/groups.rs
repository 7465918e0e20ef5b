//! `cuwhy report --by`.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

const GPT2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/formats/gpt2.json.gz");

fn report(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_cuwhy")).arg("report").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The count and the GPU time of each row that has any.
fn rows(arguments: &[&str]) -> BTreeMap<String, [i64; 2]> {
    let json: Value = serde_json::from_str(&report(&[arguments, &["--json"]].concat())).unwrap();
    let row = |row: &Value| {
        (row["name"].as_str().unwrap().to_owned(), ["count", "gpu_ns"].map(|key| row[key].as_i64().unwrap()))
    };
    json["rows"].as_array().unwrap().iter().map(row).filter(|(_, [count, _])| *count > 0).collect()
}

/// PyTorch gives an operator and its GPU work one "External id". cuwhy never reads that, and goes by nesting.
#[test]
fn operators_equal_a_plain_count_by_pytorchs_own_ids() {
    let mut text = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(std::fs::File::open(GPT2).unwrap()), &mut text).unwrap();
    let file: Value = serde_json::from_slice(&text).unwrap();
    let events = |categories: &'static [&str]| {
        file["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(move |event| categories.iter().any(|it| event["cat"] == *it))
    };
    let id = |event: &Value| event["args"]["External id"].as_u64();
    let operators: BTreeMap<_, _> =
        events(&["cpu_op"]).map(|event| (id(event), event["name"].as_str().unwrap())).collect();
    let mut counted = BTreeMap::<String, [i64; 2]>::new();
    for work in events(&["kernel", "gpu_memcpy", "gpu_memset"]) {
        let [count, time] =
            counted.entry(operators.get(&id(work)).unwrap_or(&"(no operator)").to_string()).or_default();
        (*count, *time) = (*count + 1, *time + (work["dur"].as_f64().unwrap() * 1000.0).round() as i64);
    }
    assert!(counted.len() > 20);
    assert_eq!(rows(&[GPT2, "--by", "operator"]), counted);
}

#[test]
fn every_grouping_counts_each_operation_once() {
    let totals = ["line", "operator", "module", "class", "step"]
        .map(|by| rows(&[GPT2, "--by", by]).into_values().fold([0, 0], |sum, row| [sum[0] + row[0], sum[1] + row[1]]));
    assert_eq!((totals[0][0], totals), (2780, [totals[0]; 5]));
}

#[test]
fn the_standard_library_is_no_line_of_the_users() {
    let text = report(&[GPT2, "--by", "line", "--csv"]);
    assert!(
        text.contains("main (amp.py:27)") && !text.contains("dataclasses.py") && !text.contains("<string>"),
        "{text}"
    );
}

#[test]
fn a_scenario_is_grouped_by_its_own_lines_and_says_that_it_is_simulated() {
    let arguments = ["pipeline", "--backend", "sim", "--by", "line"];
    assert_eq!(rows(&arguments)["pipeline.ron:16"], [8, 3_200_000]);
    assert!(report(&arguments).contains("simulated"));
}
