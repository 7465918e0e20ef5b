//! A whole simulated run of a planned program, with every time kept.

use super::{DeviceSpec, Log, Machine, run};
use crate::model::{CallIndex, Graph, Hold, NodeIndex, PlannedProgram, Profile, StreamIndex, WorkIndex, Workload};
use crate::trace::{Interval, Nanos};

/// When everything happened, from time zero.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub graph: Graph,
    /// By `CallIndex`.
    pub calls: Vec<Interval>,
    /// By `NodeIndex`. Markers and joins take no time.
    pub nodes: Vec<Interval>,
    /// Calls that found what they wait for still pending, in the order they were issued. Queries are among them.
    pub holds: Vec<(CallIndex, Hold)>,
}

impl Schedule {
    /// When the last call or operation ends.
    pub fn end(&self) -> Nanos {
        self.calls.iter().chain(&self.nodes).map(|time| time.end).max().unwrap_or_default()
    }
}

pub fn simulate(program: &PlannedProgram, profile: &Profile) -> Schedule {
    let device = DeviceSpec {
        hardware_queues: profile.hardware_queues,
        queue_depth: profile.queue_depth,
        duplex: profile.rates.duplex,
        submit: profile.latencies.submit,
    };
    let machine = Machine { devices: vec![device; program.device_count()], profile: Some(profile), meeting_sizes: &[] };
    let schedule = Schedule {
        graph: Graph::new(program),
        calls: vec![Interval::default(); program.calls.len()],
        nodes: Vec::with_capacity(program.calls.len()),
        holds: Vec::new(),
    };
    let mut keeper = Keeper { program, schedule };
    run(program, &machine, &mut keeper);
    keeper.schedule
}

struct Keeper<'a> {
    program: &'a PlannedProgram,
    schedule: Schedule,
}

impl Log for Keeper<'_> {
    /// The same calls in the same order give the same nodes as the engine's.
    fn issued(&mut self, call: CallIndex) {
        let Schedule { graph, nodes, .. } = &mut self.schedule;
        graph.issue(self.program, call);
        nodes.resize(graph.nodes().len(), Interval::default());
    }

    fn held(&mut self, call: CallIndex, hold: Hold) {
        self.schedule.holds.push((call, hold));
    }

    fn returned(&mut self, call: CallIndex, time: Interval) {
        self.schedule.calls[call.index()] = time;
    }

    fn ended(&mut self, node: NodeIndex, _: Option<(StreamIndex, WorkIndex)>, time: Interval) {
        self.schedule.nodes[node.index()] = time;
    }
}
