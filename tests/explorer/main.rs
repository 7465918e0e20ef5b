//! The explorer, driven by keys and the mouse: in memory, and as a program on a real pty.

mod behaviour;
mod documentation;
mod experiment;
mod fixtures;
mod picture;
mod program;
mod pty;
mod ranks;
mod robustness;
mod screen;
mod sites;
mod snapshots;
mod terminal;
