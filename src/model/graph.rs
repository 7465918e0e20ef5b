//! Every node and edge that the ordering rules build for a planned program, kept for later questions.
//!
//! Edges only point back, so a node's index is a topological order.

use super::{CallIndex, Entry, EventIndex, Hold, Nodes, Ordering, PlannedProgram, Rule, StreamIndex, WorkIndex};
use crate::trace::index_type;

index_type!(NodeIndex);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Work(WorkIndex),
    /// See [`Entry::Marker`].
    Marker,
    /// See [`Entry::Join`].
    Join,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    pub call: CallIndex,
    /// `None` for a join.
    pub stream: Option<StreamIndex>,
    pub role: Role,
    edges_end: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub from: NodeIndex,
    pub rule: Rule,
}

#[derive(Debug, Clone)]
pub struct Graph {
    ordering: Ordering<NodeIndex>,
    lists: Lists,
}

#[derive(Debug, Clone)]
struct Lists {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    /// The call that is being issued.
    call: CallIndex,
}

impl Nodes for Lists {
    type Id = NodeIndex;

    fn follow(&mut self, from: NodeIndex, rule: Rule) {
        self.edges.push(Edge { from, rule });
    }

    fn add(&mut self, entry: Entry) -> NodeIndex {
        let (stream, role) = match entry {
            Entry::Work(stream, work, _) | Entry::GraphNode(stream, work, _) => (Some(stream), Role::Work(work)),
            Entry::Marker(stream) => (Some(stream), Role::Marker),
            Entry::Join => (None, Role::Join),
        };
        self.nodes.push(Node { call: self.call, stream, role, edges_end: self.edges.len() as u32 });
        NodeIndex(self.nodes.len() as u32 - 1)
    }

    /// A plan has no measured work.
    fn of_work(&self, _: WorkIndex) -> Option<NodeIndex> {
        None
    }
}

impl Graph {
    pub fn new(program: &PlannedProgram) -> Self {
        let count = program.calls.len();
        let lists = Lists { nodes: Vec::with_capacity(count), edges: Vec::with_capacity(count), call: CallIndex(0) };
        Self { ordering: Ordering::new(program), lists }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.lists.nodes
    }

    pub fn node(&self, node: NodeIndex) -> &Node {
        &self.lists.nodes[node.index()]
    }

    /// What must end before this node starts.
    pub fn edges(&self, node: NodeIndex) -> &[Edge] {
        let start = node.index().checked_sub(1).map_or(0, |before| self.lists.nodes[before].edges_end);
        &self.lists.edges[start as usize..self.node(node).edges_end as usize]
    }

    /// The nodes added since there were `count`: those of the calls issued since.
    pub fn since(&self, count: usize) -> impl Iterator<Item = NodeIndex> + use<> {
        (count as u32..self.lists.nodes.len() as u32).map(NodeIndex)
    }

    /// The event's latest record.
    pub fn record_of(&self, event: EventIndex) -> Option<NodeIndex> {
        self.ordering.record_of(event)
    }

    /// See [`Ordering::issue`].
    pub fn issue(&mut self, program: &PlannedProgram, call: CallIndex) -> Option<Hold> {
        self.lists.call = call;
        self.ordering.issue(&mut self.lists, program, program.call(call))
    }
}
