//! What each call asked of CUDA's ordering rules, as a call of the model.
//!
//! What the source states is kept unless the timings contradict it, and what it leaves out is inferred from them. A copy
//! counts as blocking only if its call really blocked, so that a replay stops the host just where it stopped.

mod stated;
mod submissions;
mod targets;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use super::Evidence;
use super::joined::Joined;
use super::sparse::Sparse;
use super::threads::Threads;
use crate::model::{Call, CallIndex, GraphIndex, GraphNode, Occupancy, Task, WorkIndex};
use crate::trace::{Effect, Mode, Trace};

/// A call that is neither a plain asynchronous submission nor host time.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub call: Call,
    pub evidence: Evidence,
    /// Submitting its work keeps the host until about the end of that work.
    pub holds: bool,
    /// It waited for the lock that a `Call::Free` held.
    pub is_locked_out: bool,
}

impl Request {
    fn new(call: Call, evidence: Evidence) -> Self {
        Self { call, evidence, holds: false, is_locked_out: false }
    }
}

/// One part's share of the tables.
#[derive(Default)]
struct Rows {
    requests: Vec<(CallIndex, Request)>,
    follows: Vec<(WorkIndex, WorkIndex)>,
    unknown_waits: Vec<CallIndex>,
    graph_edges: Vec<(WorkIndex, Option<u32>)>,
    direct: Vec<WorkIndex>,
}

#[derive(Debug, Clone)]
pub struct Ordering {
    requests: Sparse<CallIndex, Request>,
    /// Work on another stream that an operation likely follows through an event.
    follows: Sparse<WorkIndex, WorkIndex>,
    /// The work that those edges and `Call::Await` name.
    followed: FixedBitSet,
    /// The stream waits whose event the source doesn't identify, in order.
    unknown_waits: Vec<CallIndex>,
    /// Among one call's operations, the one that a node follows, where that isn't simply the one before it.
    graph_edges: Sparse<WorkIndex, Option<u32>>,
    /// Copies whose calls returned at once, although their memory would have them wait.
    direct: Sparse<WorkIndex, ()>,
}

impl Ordering {
    pub fn of(trace: &Trace, joined: &Joined, threads: &Threads) -> Self {
        let records =
            |part: &super::Part| part.calls().filter(|&call| joined.effect(call) == Effect::EventRecord).count() as u32;
        let counts = joined
            .parts
            .iter()
            .map(|part| if joined.relations.within(&part.calls).is_empty() { 0 } else { records(part) });
        let first_events: Vec<u32> =
            counts.scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
        let parts = first_events.into_par_iter().enumerate().map(|(part, first_event)| {
            let requests =
                || targets::resolve(joined, threads, part, stated::requests(trace, joined, threads, part, first_event));
            let (mut rows, submitted) = rayon::join(requests, || submissions::of(joined, &joined.parts[part]));
            rows.requests.extend(submitted.requests);
            rows.requests.sort_by_key(|&(call, _)| call);
            targets::find_lock_outs(joined, &joined.parts[part], &mut rows.requests);
            Rows { graph_edges: submitted.graph_edges, direct: submitted.direct, ..rows }
        });
        let mut all = Rows::default();
        for mut rows in parts.collect::<Vec<_>>() {
            all.requests.append(&mut rows.requests);
            all.follows.append(&mut rows.follows);
            all.unknown_waits.append(&mut rows.unknown_waits);
            all.graph_edges.append(&mut rows.graph_edges);
            all.direct.append(&mut rows.direct);
        }
        let awaited = all
            .requests
            .iter()
            .filter_map(|(_, it)| if let Call::Await { work } = it.call { Some(work) } else { None });
        Self {
            followed: all.follows.iter().map(|&(_, work)| work).chain(awaited).map(WorkIndex::index).collect(),
            requests: Sparse::new(all.requests),
            follows: Sparse::new(all.follows),
            unknown_waits: all.unknown_waits,
            graph_edges: Sparse::new(all.graph_edges),
            direct: all.direct.into_iter().map(|work| (work, ())).collect(),
        }
    }

    #[inline]
    pub fn request(&self, call: CallIndex) -> Option<&Request> {
        self.requests.get(call)
    }

    #[inline(always)]
    pub fn call(&self, joined: &Joined, call: CallIndex) -> Call {
        self.request(call).map_or_else(|| submission(joined, call, Mode::Async), |request| request.call)
    }

    #[inline]
    pub fn holds(&self, call: CallIndex) -> bool {
        self.request(call).is_some_and(|request| request.holds)
    }

    /// How sure it is what the call waits for.
    #[inline]
    pub fn evidence(&self, call: CallIndex) -> Evidence {
        self.request(call).map_or(Evidence::Stated, |request| request.evidence)
    }

    pub fn infers_events(&self) -> bool {
        !self.follows.rows().is_empty()
    }

    /// Whether a stream was made to wait for an unidentified event after one call, and before the other.
    pub fn has_unknown_wait_between(&self, earlier: CallIndex, later: CallIndex) -> bool {
        let next = self.unknown_waits.partition_point(|&wait| wait <= earlier);
        self.unknown_waits.get(next).is_some_and(|&wait| wait <= later)
    }

    /// What the rules need to know of an operation. It has no times yet, and occupies nothing.
    #[inline(always)]
    pub fn task(&self, joined: &Joined, work: WorkIndex) -> Task {
        let stated = joined.meaning(work).work;
        Task {
            occupancy: Occupancy::Nothing,
            follows: [self.follows.get(work).copied(), None],
            is_followed: self.followed.contains(work.index()),
            ..Task::modelled(if self.direct.has(work) { stated.direct() } else { stated })
        }
    }

    /// The operations of a call that has several. Its graph has the call's index.
    pub fn graph(&self, joined: &Joined, graph: GraphIndex) -> impl Iterator<Item = GraphNode> {
        (0u32..).zip(joined.call(CallIndex(graph.0)).operations()).map(|(position, work)| {
            let after = self.graph_edges.get(work).copied().unwrap_or(position.checked_sub(1));
            GraphNode { work, after: after.into_iter().collect() }
        })
    }
}

/// The call as the submission of its operations; `Call::Host` if it has none.
#[inline]
fn submission(joined: &Joined, index: CallIndex, mode: Mode) -> Call {
    let call = joined.call(index);
    let Some(work) = call.first_operation() else { return Call::Host };
    let stream = joined.operation(work).stream;
    match call.operations.len() {
        1 => Call::Submit { stream, work, mode },
        _ => Call::SubmitSeveral { stream, graph: GraphIndex(index.0), mode },
    }
}
