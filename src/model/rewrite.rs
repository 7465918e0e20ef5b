//! A change to a program, which gives another program.
//!
//! A rewrite says what the user would change: a kind of memory, a stream, a call that goes. It never says what blocks
//! afterwards. The rules decide that when the new program runs.

use super::{
    Call, CallIndex, GraphIndex, GraphNode, Invocation, Program, Settings, Stream, Task, ThreadIndex, WorkIndex,
    Workload,
};
use crate::trace::Nanos;

pub trait Rewrite: Sync {
    fn call(&self, _call: CallIndex, _invocation: &mut Invocation) {}

    fn work(&self, _work: WorkIndex, _task: &mut Task) {}

    fn settings(&self, _settings: &mut Settings) {}

    /// Adds any streams that the new program has. It is called first.
    fn streams(&mut self, _streams: &mut Vec<Stream>) {}
}

impl Invocation {
    /// The call takes no longer than this, apart from any wait.
    pub fn make_brief(&mut self, longest: Nanos) {
        (self.own, self.after) = (self.own.min(longest), Nanos::ZERO);
    }

    /// The call is gone. The host code before it stays.
    pub fn remove(&mut self) {
        self.call = Call::Host;
        self.make_brief(Nanos::ZERO);
    }
}

/// A program with some rewrites applied, in order.
pub struct Rewritten<'a, P> {
    original: &'a P,
    rewrites: Vec<Box<dyn Rewrite + 'a>>,
    streams: Vec<Stream>,
    /// By thread: it stops before this call. Empty if all run to their ends.
    pub ends: Vec<CallIndex>,
}

impl<'a, P: Workload> Rewritten<'a, P> {
    pub fn new(original: &'a P, mut rewrites: Vec<Box<dyn Rewrite + 'a>>) -> Self {
        let mut streams = original.streams().to_vec();
        rewrites.iter_mut().for_each(|rewrite| rewrite.streams(&mut streams));
        Self { original, rewrites, streams, ends: Vec::new() }
    }
}

impl<P: Workload> Workload for Rewritten<'_, P> {
    fn streams(&self) -> &[Stream] {
        &self.streams
    }

    fn settings(&self) -> Settings {
        let mut settings = self.original.settings();
        self.rewrites.iter().for_each(|rewrite| rewrite.settings(&mut settings));
        settings
    }

    #[inline(always)]
    fn task(&self, work: WorkIndex) -> Task {
        let mut task = self.original.task(work);
        self.rewrites.iter().for_each(|rewrite| rewrite.work(work, &mut task));
        task
    }

    fn graph(&self, graph: GraphIndex) -> impl Iterator<Item = GraphNode> {
        self.original.graph(graph)
    }
}

impl<P: Program> Program for Rewritten<'_, P> {
    fn first_calls(&self) -> impl Iterator<Item = Option<CallIndex>> {
        let is_made = |thread: usize, first: &CallIndex| self.ends.get(thread).is_none_or(|end| first < end);
        self.original.first_calls().enumerate().map(move |(thread, first)| first.filter(|it| is_made(thread, it)))
    }

    fn spawned_threads(&self) -> impl Iterator<Item = ThreadIndex> {
        self.original.spawned_threads()
    }

    fn group_ends(&self) -> impl Iterator<Item = ThreadIndex> {
        self.original.group_ends()
    }

    #[inline]
    fn next_call(&self, thread: ThreadIndex, call: CallIndex) -> Option<CallIndex> {
        self.original.next_call(thread, call).filter(|next| self.ends.get(thread.index()).is_none_or(|end| next < end))
    }

    #[inline(always)]
    fn invocation(&self, thread: ThreadIndex, call: CallIndex) -> Invocation {
        let mut invocation = self.original.invocation(thread, call);
        self.rewrites.iter().for_each(|rewrite| rewrite.call(call, &mut invocation));
        invocation
    }
}
