//! Ordering faults, found from happens-before over byte ranges, with no GPU.
//!
//! Between threads, CUDA's order depends on timing. So each thread's body is tried at its earliest and at its latest:
//! both can really happen, so neither raises a false alarm, though an order in between may hide a fault.

mod clocks;
mod findings;
#[cfg(test)]
mod oracle;
mod shadow;
mod trail;
mod vector;

use foldhash::{HashMap, HashSet};

use self::clocks::Clocks;
use self::findings::{Fault, Findings};
use self::shadow::{Shadow, Touch, Watch};
use super::{Access, ActionIndex, Claim, Op, Plan, Region};
use crate::model::{Call, CallIndex, Graph, Hold, NodeIndex, PlannedProgram, Release, Role, Rule, ThreadIndex};
use crate::trace::{Check, DeviceId, Memory};

#[derive(Debug, Clone, Default)]
pub struct Hazards {
    /// One for each pair of lines, hazards first and then notes.
    pub checks: Vec<Check>,
    /// The executed steps that are part of a hazard.
    pub steps: HashSet<CallIndex>,
    /// From this step on, what buffers hold may be down to luck.
    pub first_spoiling_race: Option<CallIndex>,
}

/// `program` is the plan's own. `pageable_access` is whether the device lets kernels reach pageable memory.
pub fn hazards(plan: &Plan, program: &PlannedProgram, pageable_access: bool) -> Hazards {
    let mut findings = Findings::new(plan);
    let orders = if plan.threads.len() == 1 { &[Order::Earliest][..] } else { &[Order::Earliest, Order::Latest] };
    for &order in orders {
        walk(plan, program, pageable_access, order, &mut |step, fault| findings.add(step, fault));
    }
    findings.finish()
}

/// When a started thread's steps are taken to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Order {
    Earliest,
    Latest,
}

fn steps_in(order: Order, program: &PlannedProgram) -> Vec<CallIndex> {
    let body = |thread: ThreadIndex| program.threads[thread.index()].clone().map(CallIndex);
    let (mut steps, mut unjoined) = (Vec::with_capacity(program.calls.len()), Vec::new());
    for step in body(ThreadIndex(0)) {
        match (program.call(step), order) {
            (Call::Spawn { thread }, Order::Earliest) => steps.extend([step].into_iter().chain(body(thread))),
            (Call::Spawn { thread }, Order::Latest) => {
                unjoined.push(thread);
                steps.push(step);
            }
            (Call::Join { thread }, Order::Latest) => {
                unjoined.retain(|&other| other != thread);
                steps.extend(body(thread).chain([step]));
            }
            _ => steps.push(step),
        }
    }
    steps.extend(unjoined.into_iter().flat_map(body));
    steps
}

fn walk(
    plan: &Plan,
    program: &PlannedProgram,
    pageable_access: bool,
    order: Order,
    report: &mut dyn FnMut(CallIndex, Fault),
) {
    let steps = steps_in(order, program);
    let mut graph = Graph::new(program);
    let mut holds = Vec::new();
    for &step in &steps {
        let call = program.call(step);
        if let Call::StreamWaitEvent { event, .. } | Call::EventSynchronize { event } = call
            && graph.record_of(event).is_none()
        {
            report(step, Fault::NeverRecorded(event));
        }
        let is_query = matches!(call, Call::EventQuery { .. } | Call::StreamQuery { .. });
        holds.extend(graph.issue(program, step).filter(|_| !is_query).map(|hold| (step, hold)));
    }
    let mut timers: HashMap<u32, Vec<usize>> = HashMap::default();
    for (index, range) in plan.ranges.iter().enumerate().filter(|(_, range)| range.timed && !range.steps.is_empty()) {
        timers.entry(range.steps.end - 1).or_default().push(index);
    }
    let clocks = Clocks::new(plan, &graph, holds.iter().map(|(_, hold)| hold.node));
    let mut walker = Walker {
        plan,
        graph: &graph,
        pageable_access,
        clocks,
        shadow: Shadow::default(),
        watches: watches(plan),
        peers: Vec::new(),
        report,
    };
    let (mut holds, mut operations) = (holds.into_iter().peekable(), graph.since(0).peekable());
    for step in steps {
        let thread = plan.thread_of(step);
        let mut node = 0;
        while let Some(operation) = operations.next_if(|&next| graph.node(next).call == step) {
            walker.operation(step, thread, operation, node);
            node += u32::from(matches!(graph.node(operation).role, Role::Work(_)));
        }
        walker.call(step, thread, holds.next_if(|(held, _)| *held == step).map(|(_, hold)| hold));
        for &range in timers.get(&step.0).into_iter().flatten() {
            for work in walker.clocks.unfinished_since(thread, CallIndex(plan.ranges[range].steps.start)) {
                (walker.report)(work, Fault::TimerEndsEarly { range });
            }
        }
    }
}

fn watches(plan: &Plan) -> HashMap<CallIndex, Watch> {
    let (mut watches, mut made) = (HashMap::<CallIndex, Watch>::default(), HashMap::default());
    for expectation in &plan.expectations {
        let Claim::Hazard(name) = &expectation.claim else { continue };
        for step in plan.steps_named(name) {
            let (watch, new) = (watches.entry(step).or_default(), Watch(made.len() as u32 + 1));
            *watch = *made.entry((*watch, name)).or_insert(new);
        }
    }
    watches
}

struct Walker<'a> {
    plan: &'a Plan,
    graph: &'a Graph,
    pageable_access: bool,
    clocks: Clocks,
    shadow: Shadow,
    watches: HashMap<CallIndex, Watch>,
    peers: Vec<(DeviceId, DeviceId)>,
    report: &'a mut dyn FnMut(CallIndex, Fault),
}

/// A pageable upload's source is read by the calling thread, before the call returns.
fn is_read_in_call(op: &Op, region: &Region, access: Access) -> bool {
    matches!(op, Op::Copy { to, .. } if to.memory == Memory::Device)
        && (region.memory, access) == (Memory::Pageable, Access::Read)
}

impl Walker<'_> {
    fn watch(&self, step: CallIndex) -> Watch {
        self.watches.get(&step).copied().unwrap_or_default()
    }

    fn operation(&mut self, step: CallIndex, thread: ThreadIndex, operation: NodeIndex, node: u32) {
        let (plan, watch) = (self.plan, self.watch(step));
        let entry = self.graph.node(operation);
        let edges = self.graph.edges(operation);
        self.clocks.begin(thread);
        for edge in edges.iter().filter(|edge| edge.rule != Rule::Event) {
            self.clocks.follow(edge.from);
        }
        for edge in edges.iter().filter(|edge| edge.rule == Rule::Event) {
            let orders_something = self.clocks.follow(edge.from);
            (self.report)(step, Fault::Sync { orders_something });
        }
        match (entry.role, &plan.step(step).op) {
            (Role::Work(_), _) => {
                let action = plan.work_of(step, node);
                let stamp = self.clocks.tick(plan, step, action, thread);
                let op = &plan.action(action).op;
                let accesses = op.accesses().into_iter();
                for (region, access) in accesses.filter(|(region, access)| !is_read_in_call(op, region, *access)) {
                    self.touch(region, Touch { step, action, access, stamp, watch });
                }
                self.check_reach(step, action);
            }
            (_, &Op::Allocate { buffer, stream: Some(_) } | &Op::Free { buffer, stream: Some(_) }) => {
                let action = plan.steps[step.index()];
                let stamp = self.clocks.tick(plan, step, action, thread);
                self.touch(plan.whole(buffer), Touch { step, action, access: Access::Write, stamp, watch });
            }
            _ => {}
        }
        self.clocks.keep_for(operation);
    }

    /// What the thread itself does in the call, and what it learns by waiting.
    fn call(&mut self, step: CallIndex, thread: ThreadIndex, hold: Option<Hold>) {
        let (action, op) = (self.plan.steps[step.index()], &self.plan.step(step).op);
        let watch = self.watch(step);
        let orders_something = hold.is_some_and(|hold| match hold.release {
            Release::Ended => self.clocks.wait(thread, hold.node, true),
            Release::StagedInTurn => self.clocks.wait(thread, hold.node, false),
            Release::Staged => {
                self.clocks.release(hold.node);
                false
            }
        });
        match *op {
            Op::Order(Call::StreamSynchronize { .. } | Call::DeviceSynchronize { .. }) => {
                (self.report)(step, Fault::Sync { orders_something });
            }
            Op::Order(Call::EventSynchronize { .. }) if hold.is_some() => {
                (self.report)(step, Fault::Sync { orders_something });
            }
            Op::Order(Call::Spawn { thread: started }) => self.clocks.hand_over(thread, started),
            Op::Order(Call::Join { thread: joined }) => self.clocks.hand_over(joined, thread),
            // It has waited for one device at most, and for a pool's memory not at all.
            Op::Free { buffer, stream: None } | Op::Unregister { buffer } => {
                let stamp = self.clocks.tick_on_host(thread);
                self.touch(self.plan.whole(buffer), Touch { step, action, access: Access::Write, stamp, watch });
            }
            Op::EnablePeerAccess { peer } => self.peers.push((self.plan.action(action).device, peer)),
            Op::HostRead { .. } | Op::HostWrite { .. } | Op::Copy { .. } => {
                let (region, access) = op.accesses()[0];
                if !matches!(op, Op::Copy { .. }) || is_read_in_call(op, &region, access) {
                    let stamp = self.clocks.tick_on_host(thread);
                    self.touch(region, Touch { step, action, access, stamp, watch });
                }
            }
            _ => {}
        }
    }

    fn touch(&mut self, region: Region, touch: Touch) {
        for earlier in self.shadow.add(&region, touch, self.clocks.current()) {
            let on_host = [earlier, touch].map(|touch| self.clocks.is_on_host(touch.stamp));
            (self.report)(touch.step, Fault::Race { earlier, later: touch, buffer: region.buffer, on_host });
        }
    }

    fn check_reach(&mut self, step: CallIndex, action: ActionIndex) {
        let (plan, device) = (self.plan, self.plan.action(action).device);
        for (region, _) in plan.action(action).op.kernel_operands() {
            let (buffer, home) = (region.buffer, plan.buffer(region.buffer).device);
            if region.memory == Memory::Pageable && !self.pageable_access {
                (self.report)(step, Fault::PageableInKernel { action, buffer });
            } else if region.memory == Memory::Device
                && home != device
                && (plan.buffer(buffer).is_pooled || !self.peers.contains(&(device, home)))
            {
                (self.report)(step, Fault::NoPeerAccess { action, buffer });
            }
        }
    }
}
