//! The SQLite readers, and every headless view but `explain` and `diff`.

mod capture;
mod command;
mod damaged;
mod groups;
mod memory;
mod readers;
mod stacks;
mod views;
