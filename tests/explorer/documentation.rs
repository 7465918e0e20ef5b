//! docs/explorer.md has the key table as it is.

use cuwhy::internals::tui::keys::{Binding, SECTIONS};

#[test]
fn the_manual_has_the_key_table() {
    let row = |binding: &Binding| {
        let quoted = |keys: &Vec<&str>| keys.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(" ");
        format!("| {} | {} |\n", binding.keys().iter().map(quoted).collect::<Vec<_>>().join(" or "), binding.does)
    };
    let tables = SECTIONS.map(|section| {
        format!("| {} | |\n|---|---|\n{}", section.title, section.bindings.iter().map(row).collect::<String>())
    });
    let expected = format!("## Keys\n\n{}\n## ", tables.join("\n"));
    assert!(include_str!("../../docs/explorer.md").contains(&expected), "docs/explorer.md should have:\n{expected}");
}
