//! A discrete-event simulation of a program on a machine. It is deterministic: ties go to the earlier event.
//!
//! The ordering rules say what must wait for what. The engine adds what is shared: hardware queues, multiprocessors,
//! copy engines and staging buffers. `host` moves threads through their calls; `gpus` moves nodes to their ends. It
//! keeps only the nodes in flight, and tells a [`Log`] of the rest, so its memory doesn't grow with the program.

mod agenda;
mod gpus;
mod host;
mod in_flight;
mod link;
mod multiprocessors;
mod pool;
mod schedule;
mod staging;

use self::agenda::Event;
use self::gpus::Gpus;
use self::host::Host;
pub use self::schedule::{Schedule, simulate};
use super::{CallIndex, Hold, NodeIndex, Profile, Program, StreamIndex, ThreadIndex, WorkIndex};
use crate::trace::{Interval, Nanos};

/// What a program runs on.
#[derive(Debug, Clone)]
pub struct Machine<'a> {
    /// By `DeviceId`.
    pub devices: Vec<DeviceSpec>,
    /// For modelled work, and the usual latencies. Measured work brings its own.
    pub profile: Option<&'a Profile>,
    /// How many ranks take part in each collective.
    pub meeting_sizes: &'a [u32],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DeviceSpec {
    /// Unless the program's settings give another number.
    pub hardware_queues: u32,
    pub queue_depth: u32,
    /// The share of its rate that a copy keeps while another runs the other way.
    pub duplex: f64,
    /// From a call's submitting work to the earliest start of that work.
    pub submit: Nanos,
}

/// Hears what happens in a run. Times count from its start.
pub trait Log {
    /// The call has been given to the ordering rules.
    fn issued(&mut self, _call: CallIndex) {}

    /// The call found what it waits for still pending. Queries are told of too.
    fn held(&mut self, _call: CallIndex, _hold: Hold) {}

    fn returned(&mut self, _call: CallIndex, _time: Interval) {}

    /// Nodes are numbered in the order that the rules made them. Markers and joins have no work, and take no time.
    /// This may be heard ahead of time.
    fn ended(&mut self, _node: NodeIndex, _work: Option<(StreamIndex, WorkIndex)>, _time: Interval) {}

    fn finished(&mut self, _thread: ThreadIndex, _time: Nanos) {}
}

pub fn run(program: &impl Program, machine: &Machine, log: &mut impl Log) {
    let mut host = Host::new(program, Gpus::new(program, machine, log));
    let mut first = 0;
    for ThreadIndex(end) in program.group_ends() {
        host.start(std::mem::replace(&mut first, end)..end);
        run_group(&mut host);
        while host.gpus.give_up_waiting() {
            run_group(&mut host);
        }
    }
}

fn run_group(host: &mut Host<impl Program, impl Log>) {
    while let Some(event) = host.gpus.agenda.next() {
        match event {
            Event::CallIssues(thread) => host.issue_call(thread),
            Event::CallResumes(thread) => host.return_from_call(thread),
            Event::ThreadEnds(thread) => host.end_thread(thread),
            Event::Dispatch(node) => host.gpus.dispatch(node),
            Event::Ends(node) => host.gpus.end_node(node),
            Event::WaveEnds(wave) => host.gpus.end_wave(wave),
            Event::PartsEnd(node, parts) => host.gpus.end_parts(node, parts),
            Event::TransferEnds(device) => host.gpus.end_transfer(device),
            Event::PieceStaged(node) => host.gpus.end_host_piece(node),
        }
    }
}
