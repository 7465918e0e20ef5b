//! Stream capture: the steps inside become the nodes of a graph, by the rules in NVIDIA's programming guide.

use foldhash::{HashMap, HashSet};

use super::{Checked, Checker, MOST_GRAPHS};
use crate::model::{Call, EventIndex, GraphIndex, StreamIndex};
use crate::scenario::located::Text;
use crate::scenario::syntax::Steps;
use crate::scenario::{ActionIndex, CapturedGraph, Node, Op};
use crate::trace::{Memory, Mode, StreamKind};

pub struct Capture {
    graph: CapturedGraph,
    pub events: HashMap<String, EventIndex>,
    /// For each stream in the capture, the nodes that its next work must follow.
    frontiers: HashMap<StreamIndex, Vec<u32>>,
    recorded: HashMap<EventIndex, Vec<u32>>,
}

impl<'a> Checker<'a> {
    pub(super) fn capture(&mut self, name: &'a Text<'a>, origin: &'a Text<'a>, steps: &'a Steps<'a>) -> Checked<Op> {
        let position = self.values.step;
        let (name, stream) = (self.values.text(name)?.into_owned(), self.stream(Some(origin))?);
        if self.capture.is_some() || self.plan.graphs.len() == MOST_GRAPHS {
            return Err(self.values.step_error(format!("captures can't nest, and there may be at most {MOST_GRAPHS}")));
        }
        // Another thread's launch in a captured stream would join the graph, and its sync would break the capture.
        if self.threads.iter().skip(1).any(|thread| !thread.joined) {
            return Err(self
                .values
                .step_error("capture on the main thread, before other threads start or after their `Join`"));
        }
        self.require_capturable(stream)?;
        self.capture = Some(Capture {
            graph: CapturedGraph { name: name.clone(), stream, steps: Vec::new(), nodes: Vec::new() },
            events: HashMap::default(),
            frontiers: HashMap::from_iter([(stream, Vec::new())]),
            recorded: HashMap::default(),
        });
        self.forget_memos();
        self.unroll(steps)?;
        self.forget_memos();
        self.values.step = position;

        let Capture { graph, frontiers, .. } = self.capture.take().expect("set above");
        let followed: HashSet<_> = graph.nodes.iter().flat_map(|node| &node.after).chain(&frontiers[&stream]).collect();
        if let Some(loose) = (0..).zip(&graph.nodes).find(|(index, _)| !followed.contains(index)) {
            let problem = "this work must rejoin the capturing stream, through `EventRecord` and `StreamWaitEvent`";
            return Err(self.values.source.error(self.plan.action(loose.1.action).position, problem, None));
        }
        let index = GraphIndex(self.plan.graphs.len() as u32);
        self.plan.graphs.push(graph);
        self.graphs.insert(name, index);
        Ok(Op::Capture { graph: index })
    }

    fn require_capturable(&self, stream: StreamIndex) -> Checked<()> {
        if self.plan.streams[stream.index()].spec.kind == StreamKind::Legacy {
            return Err(self.values.step_error("the legacy stream can't be captured; name another `stream`"));
        }
        Ok(())
    }

    pub(super) fn add_to_capture(&mut self, action: ActionIndex) -> Checked<()> {
        let op = &self.plan.action(action).op;
        let stream = match *op {
            Op::Order(Call::EventRecord { stream, .. } | Call::StreamWaitEvent { stream, .. }) => Some(stream),
            Op::Copy { mode: Mode::Plain, .. } | Op::Memset { mode: Mode::Plain, .. } => None,
            Op::Copy { from, to, .. } if from.memory == Memory::Pageable || to.memory == Memory::Pageable => None,
            Op::Blas { ref routine, .. } if routine.returns_result() => None,
            _ => op.work_stream(),
        };
        let refuse = |problem| self.values.step_error(problem);
        let stream =
            stream.ok_or_else(|| refuse("a capture takes only work that never blocks, and event records and waits"))?;
        self.require_capturable(stream)?;
        let Capture { graph, frontiers, recorded, .. } = self.capture.as_mut().expect("inside a capture");
        graph.steps.push(action);
        if let Op::Order(Call::StreamWaitEvent { event, .. }) = op {
            let nodes =
                recorded.get(event).ok_or_else(|| refuse("this event is not recorded earlier in the capture"))?;
            let frontier = frontiers.entry(stream).or_default();
            frontier.extend(nodes);
            // A stream's last node follows its earlier ones.
            let stream_of = |node: &u32| self.plan.action(graph.nodes[*node as usize].action).op.work_stream();
            frontier.sort_unstable_by_key(|node| (stream_of(node), std::cmp::Reverse(*node)));
            frontier.dedup_by_key(|node| stream_of(node));
            return Ok(());
        }
        let outside = || refuse("this stream joins the capture only by waiting for an event recorded in it");
        let frontier = frontiers.get_mut(&stream).ok_or_else(outside)?;
        if let Op::Order(Call::EventRecord { event, .. }) = op {
            recorded.insert(*event, frontier.clone());
        } else {
            let after = std::mem::replace(frontier, vec![graph.nodes.len() as u32]);
            graph.nodes.push(Node { action, after });
        }
        Ok(())
    }

    pub(super) fn launch_graph(&mut self, field: &'a Text<'a>, stream: Option<&'a Text<'a>>) -> Checked<Op> {
        let name = self.values.text(field)?;
        let Some(&graph) = self.graphs.get(&*name) else {
            return Err(self.values.unknown(field, "graph", &name, self.graphs.keys().map(String::as_str)));
        };
        let nodes = self.plan.graphs[graph.index()].nodes.iter();
        let accesses: Vec<_> = nodes.flat_map(|node| self.plan.action(node.action).op.accesses()).collect();
        accesses.into_iter().try_for_each(|(region, _)| self.require_still_usable(field, region))?;
        Ok(Op::Order(Call::GraphLaunch { stream: self.stream(stream)?, graph }))
    }
}
