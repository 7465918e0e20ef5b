//! Compiles the recorder's injection library, which the binary embeds.
//!
//! `cargo install` installs no shared library, and `cargo package` drops a folder with a Cargo.toml of its own, so
//! the library is no crate: it is std-only source that rustc is run on directly.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

const ROOT: &str = "src/record/library.rs";
const MODULES: [&str; 5] =
    ["src/record/injection", "src/record/wire.rs", "src/model/settings.rs", "src/toolkit.rs", "src/trace/api.rs"];

fn main() {
    for source in MODULES.iter().chain([&ROOT]) {
        println!("cargo::rerun-if-changed={source}");
    }
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args([ROOT, "--edition=2024", "--crate-type=cdylib", "--crate-name=cuwhy_injection", "-Cstrip=symbols"]);
    // CUPTI and NVTX keep pointers into the library, so nobody's dlclose may unload it.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete");
    rustc.arg("--target").arg(from_cargo("TARGET"));
    rustc.arg("-o").arg(Path::new(&from_cargo("OUT_DIR")).join("injection.so"));
    if from_cargo("OPT_LEVEL") != "0" {
        rustc.arg("-Copt-level=3");
    }
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg("-C").arg([OsString::from("linker="), linker].into_iter().collect::<OsString>());
    }
    assert!(rustc.status().expect("rustc runs").success(), "the injection library did not compile");
}

fn from_cargo(variable: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| panic!("cargo sets {variable}"))
}
