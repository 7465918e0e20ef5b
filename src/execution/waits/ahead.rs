//! Issues the calls to the ordering rules in the order that they really came, to find the operation whose end each
//! operation and each blocking call waited for. No node is stored: each carries the little that later ones need.

use super::Last;
use crate::execution::Evidence;
use crate::execution::joined::Joined;
use crate::execution::ordering::Ordering;
use crate::execution::sparse::Sparse;
use crate::execution::streams::Streams;
use crate::execution::tolerances::LONG_CALL;
use crate::model::{
    self, CallIndex, Entry, GraphIndex, GraphNode, Nodes, Rule, Settings, Stream, Task, WorkIndex, Workload,
};
use crate::trace::Nanos;

pub struct Ahead {
    /// By operation.
    pub last: Vec<Option<Last>>,
    pub without_barrier: Sparse<WorkIndex, Nanos>,
    /// The last operation that a call had to wait for. `None` if that was still pending long after the call returned.
    pub holds: Sparse<CallIndex, Option<WorkIndex>>,
}

impl Ahead {
    pub fn of(joined: &Joined, streams: &Streams, ordering: &Ordering) -> Self {
        let workload = Untimed { joined, streams, ordering };
        let mut rules = model::Ordering::new(&workload);
        let mut reader = Reader {
            joined,
            count: 0,
            last: None,
            without_barrier: None,
            by_operation: Vec::with_capacity(joined.operations.len()),
            without_barriers: Vec::new(),
        };
        let mut holds = Vec::new();
        for call in (0..joined.calls.len() as u32).map(CallIndex) {
            let hold = rules.issue(&mut reader, &workload, ordering.call(joined, call));
            if let Some((last, end)) = hold.and_then(|hold| hold.node.source) {
                let is_possible = ordering.holds(call) || end <= joined.call(call).time.end + LONG_CALL;
                holds.push((call, is_possible.then_some(last.on)));
            }
        }
        Self {
            last: reader.by_operation,
            without_barrier: Sparse::new(reader.without_barriers),
            holds: Sparse::new(holds),
        }
    }
}

struct Untimed<'a> {
    joined: &'a Joined,
    streams: &'a Streams,
    ordering: &'a Ordering,
}

impl Workload for Untimed<'_> {
    fn streams(&self) -> &[Stream] {
        &self.streams.specs
    }

    fn settings(&self) -> Settings {
        Settings::default()
    }

    #[inline]
    fn task(&self, work: WorkIndex) -> Task {
        self.ordering.task(self.joined, work)
    }

    fn graph(&self, graph: GraphIndex) -> impl Iterator<Item = GraphNode> {
        self.ordering.graph(self.joined, graph)
    }
}

#[derive(Debug, Clone, Copy)]
struct Node {
    number: u32,
    /// The work whose end it comes down to, and when that was.
    source: Option<(Last, Nanos)>,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.number.partial_cmp(&other.number)
    }
}

struct Reader<'a> {
    joined: &'a Joined,
    count: u32,
    /// Of the edges into the next node: the source that ends last, and the last end that is no barrier's.
    last: Option<(Last, Nanos)>,
    without_barrier: Option<Nanos>,
    by_operation: Vec<Option<Last>>,
    without_barriers: Vec<(WorkIndex, Nanos)>,
}

impl Nodes for Reader<'_> {
    type Id = Node;

    #[inline]
    fn follow(&mut self, earlier: Node, rule: Rule) {
        let Some((mut source, end)) = earlier.source else { return };
        // If the edge passed through an event or a barrier, that rule is reported, not the stream order after it.
        match rule {
            Rule::StreamOrder => {}
            Rule::GraphOrder if source.rule != Rule::StreamOrder => {}
            Rule::Observed => (source.rule, source.evidence) = (Rule::Event, Evidence::Inferred),
            rule => source.rule = rule,
        }
        if source.rule != Rule::LegacyBarrier {
            self.without_barrier = self.without_barrier.max(Some(end));
        }
        self.last = self.last.filter(|&(_, latest)| latest >= end).or(Some((source, end)));
    }

    #[inline]
    fn add(&mut self, entry: Entry) -> Node {
        let (mut last, without_barrier) = (self.last.take(), self.without_barrier.take());
        if let (Some((source, _)), Entry::Work(stream, ..) | Entry::Marker(stream)) = (&mut last, entry)
            && source.rule == Rule::LegacyBarrier
        {
            let ends = [stream, self.joined.operation(source.on).stream];
            source.evidence =
                ends.into_iter().map(|end| Streams::evidence(self.joined, end)).fold(source.evidence, Evidence::and);
        }
        self.count += 1;
        let (Entry::Work(_, work, _) | Entry::GraphNode(_, work, _)) = entry else {
            return Node { number: self.count, source: last };
        };
        self.by_operation.push(last.map(|(source, _)| source));
        if let Some(end) =
            without_barrier.filter(|_| last.is_some_and(|(source, _)| source.rule == Rule::LegacyBarrier))
        {
            self.without_barriers.push((work, end));
        }
        Node { number: self.count, ..self.of_work(work).expect("work that was just added") }
    }

    #[inline]
    fn of_work(&self, work: WorkIndex) -> Option<Node> {
        let source = Last { on: work, rule: Rule::StreamOrder, evidence: Evidence::Stated };
        Some(Node { number: 0, source: Some((source, self.joined.operation(work).time.end)) })
    }
}
