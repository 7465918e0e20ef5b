//! A program that is held as lists, as a scenario's is.

use std::ops::Range;

use super::{
    Call, CallIndex, GraphIndex, GraphNode, Invocation, Program, Settings, Stream, Task, ThreadIndex, Work, WorkIndex,
    Workload,
};
use crate::trace::Nanos;

#[derive(Debug, Clone, Default)]
pub struct PlannedProgram {
    pub streams: Vec<Stream>,
    /// Calls may share an entry.
    pub works: Vec<Work>,
    /// The nodes of each CUDA graph.
    pub graphs: Vec<Vec<GraphNode>>,
    pub calls: Vec<TimedCall>,
    /// Each thread's stretch of `calls`.
    pub threads: Vec<Range<u32>>,
    pub settings: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimedCall {
    pub call: Call,
    /// The call's own time on the host, spent before its work is submitted and before any wait.
    pub host: Nanos,
}

impl PlannedProgram {
    pub fn add_work(&mut self, work: Work) -> WorkIndex {
        self.works.push(work);
        WorkIndex(self.works.len() as u32 - 1)
    }

    pub fn call(&self, call: CallIndex) -> Call {
        self.calls[call.index()].call
    }

    pub fn work(&self, work: WorkIndex) -> &Work {
        &self.works[work.index()]
    }

    pub fn thread_of(&self, call: CallIndex) -> ThreadIndex {
        ThreadIndex(self.threads.partition_point(|calls| calls.end <= call.0) as u32)
    }
}

impl Workload for PlannedProgram {
    fn streams(&self) -> &[Stream] {
        &self.streams
    }

    fn settings(&self) -> Settings {
        self.settings
    }

    fn task(&self, work: WorkIndex) -> Task {
        Task::modelled(*self.work(work))
    }

    fn graph(&self, graph: GraphIndex) -> impl Iterator<Item = GraphNode> {
        self.graphs[graph.index()].iter().cloned()
    }
}

impl Program for PlannedProgram {
    fn first_calls(&self) -> impl Iterator<Item = Option<CallIndex>> {
        self.threads.iter().map(|calls| calls.clone().next().map(CallIndex))
    }

    fn spawned_threads(&self) -> impl Iterator<Item = ThreadIndex> {
        self.calls.iter().filter_map(|timed| if let Call::Spawn { thread } = timed.call { Some(thread) } else { None })
    }

    fn next_call(&self, thread: ThreadIndex, call: CallIndex) -> Option<CallIndex> {
        (call.0 + 1 < self.threads[thread.index()].end).then_some(CallIndex(call.0 + 1))
    }

    fn invocation(&self, _: ThreadIndex, call: CallIndex) -> Invocation {
        let TimedCall { call, host } = self.calls[call.index()];
        Invocation { call, before: Nanos::ZERO, own: host, after: Nanos::ZERO }
    }
}
