use std::collections::BTreeSet;

use cuwhy::internals::scenario::gallery::ENTRIES;
use cuwhy::runner::Backend;
use cuwhy::trace::{Source, Verdict};

use crate::{assert_expectations_hold, input, load, messages};

#[test]
fn every_expectation_holds_in_the_simulator() {
    let shows_a_hazard = ["stale-read", "compare-pageable", "host-timer"];
    for entry in ENTRIES {
        let trace = load(&input(entry.name, Backend::Sim, &[]));
        assert_eq!((trace.meta.source, trace.meta.title.as_str()), (Source::Simulated, entry.name));
        assert_expectations_hold(&trace);
        let faults = messages(&trace, &[Verdict::Hazard, Verdict::Note]);
        assert_eq!(faults.len(), usize::from(shows_a_hazard.contains(&entry.name)), "{}: {faults:?}", entry.name);
        assert!(entry.about().question.contains('?') && !entry.about().answer.is_empty());
    }
}

#[test]
fn every_file_is_built_in() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    let files: BTreeSet<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(files, ENTRIES.iter().map(|entry| format!("{}.ron", entry.name)).collect());
}

#[test]
fn answers_about_two_gpus_are_labelled_unmeasured() {
    let label = |name| load(&input(name, Backend::Sim, &[])).meta.producer.unwrap_or_default();
    assert!(label("peer-copy").contains("NVIDIA's documentation, unmeasured"));
    assert_eq!(label("device-copy"), "");
}
