//! The SQLite readers, and every headless view but `explain` and `diff`.

mod capture;
mod command;
mod damaged;
mod groups;
mod readers;
mod views;
