//! Vector clocks, with one counter for each line along which things happen in turn: a thread, a stream, or one
//! stream's part of a captured graph. An operation's clock is kept only until its last use.

use foldhash::{HashMap, HashSet};

use super::vector::VectorClock;
use crate::model::{Call, CallIndex, Graph, GraphIndex, NodeIndex, StreamIndex, ThreadIndex};
use crate::scenario::{ActionIndex, Op, Plan};

/// The `count`-th thing along a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub line: u32,
    pub count: u32,
}

#[derive(Debug, Clone, Default)]
struct Kept {
    clock: VectorClock,
    /// The operation's own, if it is work.
    stamp: Option<Stamp>,
}

pub struct Clocks {
    /// What each thread knows to have ended.
    threads: Vec<VectorClock>,
    /// Of the operation or host access at hand.
    current: Kept,
    kept: Vec<Kept>,
    free: Vec<u32>,
    /// By operation: its place in `kept`, and how many edges and holds are yet to read it.
    places: Vec<u32>,
    uses: Vec<u32>,
    graph_lines: HashMap<(GraphIndex, StreamIndex), u32>,
    /// By thread: the work that it submitted, in order, and the step of each. Only timed ranges need it.
    launched: Vec<Vec<(Stamp, CallIndex)>>,
    has_timers: bool,
}

impl Clocks {
    pub fn new(plan: &Plan, graph: &Graph, held_on: impl Iterator<Item = NodeIndex>) -> Self {
        let mut uses = vec![0; graph.nodes().len()];
        let followed = graph.since(0).flat_map(|operation| graph.edges(operation)).map(|edge| edge.from);
        followed.chain(held_on).for_each(|operation| uses[operation.index()] += 1);
        let mut lines = plan.threads.len() + plan.streams.len();
        let mut graph_lines = HashMap::default();
        for (index, captured) in (0..).zip(&plan.graphs) {
            for stream in captured.nodes.iter().filter_map(|node| plan.action(node.action).op.work_stream()) {
                graph_lines.entry((GraphIndex(index), stream)).or_insert_with(|| {
                    lines += 1;
                    lines as u32 - 1
                });
            }
        }
        Self {
            threads: vec![VectorClock::zero(lines); plan.threads.len()],
            current: Kept::default(),
            kept: Vec::new(),
            free: Vec::new(),
            places: vec![0; uses.len()],
            uses,
            graph_lines,
            launched: vec![Vec::new(); plan.threads.len()],
            has_timers: plan.ranges.iter().any(|range| range.timed),
        }
    }

    /// Starts on something that the thread does or submits now.
    pub fn begin(&mut self, thread: ThreadIndex) {
        self.current.clock.clone_from(&self.threads[thread.index()]);
        self.current.stamp = None;
    }

    /// Returns whether the edge orders anything that wasn't already.
    pub fn follow(&mut self, earlier: NodeIndex) -> bool {
        let learned = self.current.clock.merge(&self.kept[self.places[earlier.index()] as usize].clock);
        self.release(earlier);
        learned
    }

    /// Counts the operation at hand, which does `action` for `step`.
    pub fn tick(&mut self, plan: &Plan, step: CallIndex, action: ActionIndex, thread: ThreadIndex) -> Stamp {
        let stream = plan.action(action).op.stream().expect("work is in a stream");
        let line = match plan.step(step).op {
            Op::Order(Call::GraphLaunch { graph, .. }) => self.graph_lines[&(graph, stream)],
            _ => self.threads.len() as u32 + stream.0,
        };
        let stamp = self.count_on(line);
        if self.has_timers {
            self.launched[thread.index()].push((stamp, step));
        }
        stamp
    }

    pub fn tick_on_host(&mut self, thread: ThreadIndex) -> Stamp {
        self.begin(thread);
        let stamp = self.count_on(thread.0);
        self.threads[thread.index()].set(stamp.line, stamp.count);
        stamp
    }

    fn count_on(&mut self, line: u32) -> Stamp {
        let count = self.current.clock.get(line) + 1;
        self.current.clock.set(line, count);
        *self.current.stamp.insert(Stamp { line, count })
    }

    pub fn keep_for(&mut self, operation: NodeIndex) {
        if self.uses[operation.index()] > 0 {
            let place = self.free.pop().unwrap_or_else(|| {
                self.kept.push(Kept::default());
                self.kept.len() as u32 - 1
            });
            self.places[operation.index()] = place;
            std::mem::swap(&mut self.kept[place as usize], &mut self.current);
        }
    }

    pub fn release(&mut self, operation: NodeIndex) {
        self.uses[operation.index()] -= 1;
        if self.uses[operation.index()] == 0 {
            self.free.push(self.places[operation.index()]);
        }
    }

    /// The thread waits for what comes before an operation, and with `itself`, for that too.
    /// Returns whether it learned anything.
    pub fn wait(&mut self, thread: ThreadIndex, operation: NodeIndex, itself: bool) -> bool {
        let (known, kept) = (&mut self.threads[thread.index()], &self.kept[self.places[operation.index()] as usize]);
        let learned = known.merge(&kept.clock);
        if let Some(Stamp { line, count }) = kept.stamp.filter(|_| !itself) {
            known.set(line, count - 1);
        }
        self.release(operation);
        learned
    }

    pub fn hand_over(&mut self, from: ThreadIndex, to: ThreadIndex) {
        self.begin(from);
        self.threads[to.index()].merge(&self.current.clock);
    }

    /// By line: how much happened before the thing at hand.
    pub fn current(&self) -> &VectorClock {
        &self.current.clock
    }

    pub fn is_on_host(&self, stamp: Stamp) -> bool {
        (stamp.line as usize) < self.threads.len()
    }

    /// On each line, the last step from `first` on whose work the thread doesn't know to have ended.
    pub fn unfinished_since(&self, thread: ThreadIndex, first: CallIndex) -> Vec<CallIndex> {
        let (known, mut lines) = (&self.threads[thread.index()], HashSet::default());
        let since = self.launched[thread.index()].iter().rev().take_while(|&&(_, step)| step >= first);
        let unfinished = since.filter(|(stamp, _)| stamp.count > known.get(stamp.line) && lines.insert(stamp.line));
        unfinished.map(|&(_, step)| step).collect()
    }
}
