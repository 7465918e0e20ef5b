//! CUDA's ordering and blocking rules, written once.
//!
//! A [`Program`] is each host thread's calls, with what each costs. [`Ordering`] turns those calls into nodes with typed
//! edges, and says what each call waits for. The engine issues them in simulated time; hazards and the analysis of real
//! traces issue them in an order of their own. None of them interprets a call itself.

mod blocking;
mod engine;
mod graph;
mod ordering;
mod planned;
mod profile;
mod program;
mod rewrite;
mod settings;
mod work;

pub use blocking::{Hold, Reason, Release};
pub use engine::{DeviceSpec, Log, Machine, Schedule, run, simulate};
pub use graph::{Graph, NodeIndex, Role};
pub use ordering::{Entry, Nodes, Ordering, Rule};
pub use planned::{PlannedProgram, TimedCall};
pub use profile::{HostCosts, Latencies, Profile, ProfileError, Rates};
pub use program::{
    Call, CallIndex, EventIndex, GraphIndex, GraphNode, Invocation, Program, Stream, StreamIndex, ThreadIndex,
    WorkIndex, Workload,
};
pub use rewrite::{Rewrite, Rewritten};
pub use settings::Settings;
pub use work::{Copy, Kernel, MeetingIndex, Occupancy, Resource, Share, Task, Work, is_staged};
