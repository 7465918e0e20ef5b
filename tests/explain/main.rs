//! `cuwhy explain`, against real captures, the simulator's own account, and traces drawn by hand.

mod agreement;
mod bad_records;
mod blocking;
mod captures;
mod damaged;
mod drawn;
mod gallery;
mod harm;
mod limits;
mod programs;
mod samples;
mod simulated;
mod sketch;
