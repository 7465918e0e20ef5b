//! The root of the injection library, which build.rs compiles apart from the crate.

// The shared modules also hold the half that only cuwhy itself uses.
#![allow(dead_code)]

mod injection;
#[path = "../model/settings.rs"]
mod model;
#[path = "../toolkit.rs"]
mod toolkit;
#[path = "../trace/api.rs"]
mod trace;
mod wire;
