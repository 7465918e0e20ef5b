//! Comparisons, the gate and sweeps.

mod code;
mod command;
mod comparison;
mod job;
mod noise;
mod program;
mod slowdowns;
mod sweep;
mod training;
