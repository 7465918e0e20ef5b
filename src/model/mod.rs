//! CUDA's ordering and blocking rules, written once.
//!
//! A [`Program`] is each host thread's calls, with what each costs. Issuing those calls to a [`Graph`] applies the
//! rules, and gives GPU operations with typed edges. The engine does so in simulated time; hazards and the analysis
//! of real traces do so in an order of their own. None of them interprets a call itself.

mod blocking;
mod engine;
mod graph;
mod profile;
mod program;
mod recorded;
mod settings;

pub use blocking::{Hold, Reason, Release};
pub use engine::{Schedule, simulate};
pub use graph::{Edge, Graph, Operation, OperationIndex, Role, Rule};
pub use profile::{HostCosts, Latencies, Profile, ProfileError, Rates};
pub(crate) use program::index_type;
pub use program::{
    Call, CallIndex, Copy, EventIndex, GraphIndex, GraphNode, Kernel, Program, Resource, Stream, StreamIndex,
    ThreadIndex, TimedCall, Work, WorkIndex, is_staged,
};
pub use settings::Settings;
