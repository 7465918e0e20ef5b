//! Holds the modules to the table in docs/architecture.md.

use std::collections::BTreeMap;
use std::path::Path;

use regex::Regex;

use crate::{ROOT, files_in};

/// Each source file's path below src/, and its code without comments or tests.
fn sources() -> impl Iterator<Item = (String, String)> {
    files_in("src", "rs").into_iter().map(|path| {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim().starts_with("//"));
        let name = path.strip_prefix(Path::new(ROOT).join("src")).unwrap().display().to_string();
        (name, code.collect::<Vec<_>>().join("\n"))
    })
}

#[test]
fn modules_use_only_what_the_architecture_allows() {
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)` \|.*\| ([^|]*) \|$").unwrap();
    let allowed: BTreeMap<_, _> =
        row.captures_iter(&page).map(|row| row.extract()).map(|(_, [name, uses])| (name, uses)).collect();
    let path = Regex::new(r"\bcrate::(\w+|\{)").unwrap();
    for (file, code) in sources().filter(|(file, _)| {
        !["lib.rs", "main.rs", "internals.rs"].contains(&file.as_str()) && !file.ends_with("tests.rs")
    }) {
        let module = file.split(['/', '.']).next().unwrap();
        for (_, [used]) in path.captures_iter(&code).map(|found| found.extract()) {
            let is_allowed =
                used == module || allowed[module] == "all" || allowed[module].split(", ").any(|name| name == used);
            assert!(is_allowed, "{file} uses {used}");
        }
    }
}

#[test]
fn cuda_the_terminal_and_unsafe_code_stay_in_their_places() {
    let places: [(&str, &[&str]); 4] = [
        (r"\bcudarc::", &["runner/cuda/worker/"]),
        (r"\b(crossterm|ratatui)::", &["tui/"]),
        (r"\bunsafe\b", &["runner/cuda/worker/", "record/", "cli/memory/allocator.rs", "tui/terminal/system.rs"]),
        (r"\bprocess::exit\(|\bprintln!", &[]),
    ];
    let places = places.map(|(pattern, folders)| (Regex::new(pattern).unwrap(), folders));
    for (file, code) in sources() {
        for (pattern, folders) in &places {
            assert!(
                !pattern.is_match(&code) || folders.iter().any(|folder| file.starts_with(folder)),
                "{file} has {pattern}"
            );
        }
    }
}
