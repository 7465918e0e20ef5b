//! A checked scenario with its loops unrolled: what each thread calls, in order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use super::{Expectation, Op, Position, Region, ScenarioError, SourceFile};
use crate::model::{self, CallIndex, Settings, StreamIndex, ThreadIndex};
use crate::trace::{Bytes, DeviceId, Memory, index_type};

index_type!(ActionIndex, BufferIndex);

#[derive(Debug, Clone)]
pub struct Plan {
    pub source: SourceFile,
    pub name: String,
    /// With the values in force.
    pub parameters: BTreeMap<String, String>,
    /// CUDA's settings, by environment variable.
    pub settings: BTreeMap<String, String>,
    /// For each device that is used, where it is first named.
    pub devices: Vec<Position>,
    pub streams: Vec<PlannedStream>,
    pub buffers: Vec<Buffer>,
    pub events: Vec<Event>,
    pub graphs: Vec<CapturedGraph>,
    pub user_code: Vec<UserCode>,
    /// The distinct things that steps do. The turns of a loop share an entry wherever they do the same.
    pub actions: Vec<Action>,
    /// Each executed step, by `CallIndex`: the main thread's, then each other thread's.
    pub steps: Vec<ActionIndex>,
    pub threads: Vec<Thread>,
    pub ranges: Vec<NamedRange>,
    /// The steps inside each `Named`.
    pub named: BTreeMap<String, Vec<Range<u32>>>,
    pub expectations: Vec<Expectation>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Action {
    pub op: Op,
    /// The device that must be current.
    pub device: DeviceId,
    /// Of the step's name.
    pub position: Position,
}

#[derive(Debug, Clone)]
pub struct PlannedStream {
    pub name: String,
    pub spec: model::Stream,
}

/// One allocation. A name that is freed and allocated again is two.
#[derive(Debug, Clone)]
pub struct Buffer {
    pub name: String,
    pub memory: Memory,
    pub size: Bytes,
    pub device: DeviceId,
    /// What a declared buffer's elements are before each pass. `None` for one that a step allocates.
    pub fill: Option<f32>,
    /// From `MallocAsync`.
    pub is_pooled: bool,
    pub position: Position,
}

#[derive(Debug, Clone)]
pub struct Event {
    pub name: String,
    /// Where it is recorded, if it ever is.
    pub device: Option<DeviceId>,
}

#[derive(Debug, Clone)]
pub struct CapturedGraph {
    pub name: String,
    pub stream: StreamIndex,
    /// The calls made during the capture.
    pub steps: Vec<ActionIndex>,
    /// Those of them that are work.
    pub nodes: Vec<Node>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub action: ActionIndex,
    /// Earlier nodes that must end first.
    pub after: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserCode {
    pub file: PathBuf,
    pub function: String,
    pub position: Position,
}

#[derive(Debug, Clone)]
pub struct Thread {
    pub name: String,
    pub steps: Range<u32>,
}

#[derive(Debug, Clone)]
pub struct NamedRange {
    pub name: String,
    /// Whether it stands for a host timer, which should cover its GPU work.
    pub timed: bool,
    pub steps: Range<u32>,
    pub position: Position,
}

impl Plan {
    /// Parses and checks a scenario, with these values for its parameters.
    pub fn new(source: SourceFile, parameters: &[(String, String)]) -> Result<Self, ScenarioError> {
        super::check::plan(&source, parameters).map(|plan| Self { source, ..plan })
    }

    /// Takes from this process's environment the settings that the scenario leaves open, as CUDA itself would.
    pub fn inherit_settings(&mut self) {
        for name in [Settings::LAUNCH_BLOCKING, Settings::MAX_CONNECTIONS, Settings::MODULE_LOADING] {
            if let Ok(value) = std::env::var(name) {
                self.settings.entry(name.to_owned()).or_insert(value);
            }
        }
    }

    pub fn action(&self, action: ActionIndex) -> &Action {
        &self.actions[action.index()]
    }

    pub fn step(&self, step: CallIndex) -> &Action {
        self.action(self.steps[step.index()])
    }

    pub fn buffer(&self, buffer: BufferIndex) -> &Buffer {
        &self.buffers[buffer.index()]
    }

    /// All of a buffer, as it was allocated.
    pub fn whole(&self, buffer: BufferIndex) -> Region {
        Region::linear(buffer, self.buffer(buffer).memory, 0, self.buffer(buffer).size)
    }

    pub fn thread_of(&self, step: CallIndex) -> ThreadIndex {
        ThreadIndex(self.threads.partition_point(|thread| thread.steps.end <= step.0) as u32)
    }

    /// What runs on the device for a step: its own work as node 0, or the nodes of the graph that it launches.
    pub fn work_of(&self, step: CallIndex, node: u32) -> ActionIndex {
        match self.step(step).op {
            Op::Order(model::Call::GraphLaunch { graph, .. }) => self.graphs[graph.index()].nodes[node as usize].action,
            _ => self.steps[step.index()],
        }
    }

    pub fn steps_named(&self, name: &str) -> impl Iterator<Item = CallIndex> {
        self.named.get(name).into_iter().flatten().cloned().flatten().map(CallIndex)
    }

    /// A step as a message names it: "MemcpyAsync on line 12".
    pub fn describe(&self, position: Position) -> String {
        format!("{} on line {}", self.source.excerpt(position), self.source.line(position))
    }

    /// Refuses a plan that needs more devices or memory than there is. `free` is by device.
    pub fn check_fits(&self, free: &[Bytes], free_on_host: Option<Bytes>) -> Result<(), ScenarioError> {
        if let Some(&position) = self.devices.get(free.len()) {
            let problem =
                format!("this scenario needs {} GPUs, and this machine has {}", self.devices.len(), free.len());
            let help = "`--backend sim` shows what NVIDIA's documentation says, unmeasured";
            return Err(self.source.error(position, problem, Some(help.into())));
        }
        let declared = self.buffers.iter().filter(|buffer| buffer.fill.is_some()).map(|buffer| (buffer, true));
        // Steps that allocate or free never share an action, so the actions are in program order.
        let by_steps = self.actions.iter().filter_map(|action| match action.op {
            Op::Allocate { buffer, .. } => Some((self.buffer(buffer), true)),
            Op::Free { buffer, .. } => Some((self.buffer(buffer), false)),
            _ => None,
        });
        let mut in_use: BTreeMap<Option<DeviceId>, u64> = BTreeMap::new();
        for (buffer, is_allocated) in declared.chain(by_steps) {
            let place = (buffer.memory == Memory::Device).then_some(buffer.device);
            let used = in_use.entry(place).or_default();
            *used = if is_allocated { used.saturating_add(buffer.size.0) } else { used.saturating_sub(buffer.size.0) };
            let room = place.map_or(free_on_host, |device| Some(free[device.0 as usize]));
            if let Some(room) = room.filter(|room| *used > room.0) {
                let place = place.map_or("the host".into(), |device| format!("GPU {}", device.0));
                let problem = format!("with \"{}\", {place} needs {} and has {room} free", buffer.name, Bytes(*used));
                return Err(self.source.error(buffer.position, problem, None));
            }
        }
        Ok(())
    }
}
