//! When copies and memsets started, where only their ends were measured.
//!
//! An event before one would not tell. It goes to the engine that its stream last used, and there it can queue behind
//! other streams' copies and hold this one up. But every end is measured, so CUDA's rules give each one's turn: after
//! its call, the work that it must follow, and the copy ahead of it on its engine.

use super::pass::Pass;
use crate::collector::{Basis, WorkId, WorkSpan};
use crate::model::{Call, CallIndex, Graph, Profile, Program, Resource, Role, StreamIndex, Work};
use crate::scenario::{Op, Plan};
use crate::trace::{DeviceId, Interval, Nanos};

// Delays that are no part of an operation, as CUPTI saw them on an H100.
/// From the end of one operation to the start of the next on the same engine.
const NEXT_IN_LINE: Nanos = Nanos(2_500);
/// The same from another engine or stream: anything from 1 to 13 µs, as the device comes round to looking.
const HANDOVER: Nanos = Nanos(7_000);
/// From the start of a call that blocks to the start of its work, and from the work's end to the return.
const ENTRY: Nanos = Nanos(3_500);
const WAKE: Nanos = Nanos(2_000);
const SHORTEST: Nanos = Nanos(1_000);

/// A call that took longer than this may have submitted its work well before it returned.
pub const SLOW_CALL: Nanos = Nanos::micros(15);
/// A copy that seems to be faster than this share of an H100's time did not have the engine to itself in turn.
const FASTEST: f64 = 0.7;

/// Whether nothing but CUDA's ordering rules and the engines can hold a transfer back. Streams that share a hardware
/// queue wait for each other, a pool can add waits, and a stream is slow to resume after a host function.
pub fn turns_are_known(plan: &Plan) -> bool {
    let queues = plan.model_settings().hardware_queues.unwrap_or(Profile::h100().hardware_queues);
    let hides_waits = |op: &Op| matches!(op, Op::HostFunction { .. } | Op::Allocate { stream: Some(_), .. });
    // The clocks' own stream takes a queue too.
    plan.streams.len() < queues as usize
        && plan.devices.len() == 1
        && !plan.actions.iter().any(|action| hides_waits(&action.op))
}

/// The work that ends last, of all that some operation follows.
#[derive(Clone, Copy)]
struct Ahead {
    /// `Nanos::MAX` where it is not known.
    end: Nanos,
    place: (Option<StreamIndex>, Option<Resource>),
}

struct Transfer {
    span: usize,
    /// The engine on which it runs whole, with no other copy beside it.
    engine: Option<(DeviceId, Resource)>,
    shortest: Nanos,
    /// When it would start, were its call long over. `None` where that can't be told.
    ready: Option<Nanos>,
}

/// Moves the start of each span that is known by its end up to its turn, so that it still holds its operation.
/// Returns, by span, when the operation ran if nothing else held it up. `spans` are in the order of their work.
pub fn narrow(plan: &Plan, pass: &Pass, spans: &mut [WorkSpan]) -> Vec<Option<Interval>> {
    let mut likely = vec![None; spans.len()];
    let Ok(program) = plan.lower(Profile::h100()) else { return likely };
    let mut transfers = follow_dependencies(&program, pass, spans);
    follow_engines(&mut transfers, spans);
    for Transfer { span, ready, .. } in transfers {
        let call = pass.step(CallIndex(spans[span].work.step));
        likely[span] = ready.zip(call).and_then(|(ready, call)| likely_time(&spans[span], ready, call));
    }
    likely
}

fn follow_dependencies(program: &Program, pass: &Pass, spans: &mut [WorkSpan]) -> Vec<Transfer> {
    let mut steps: Vec<_> = pass.steps().collect();
    steps.sort_by_key(|&(_, time)| time.start);
    let (mut graph, mut transfers) = (Graph::new(program), Vec::new());
    let mut last_by_operation: Vec<Option<Ahead>> = Vec::new();
    for (step, _) in steps {
        let (issued, mut node) = (graph.operations().len(), 0);
        graph.issue(program, step);
        for index in graph.since(issued) {
            let all_ahead = graph.edges(index).iter().filter_map(|edge| last_by_operation[edge.from.index()]);
            let (ahead, operation) = (all_ahead.max_by_key(|ahead| ahead.end), graph.operation(index));
            let Role::Work(work) = operation.role else {
                last_by_operation.push(ahead);
                continue;
            };
            let span = spans.binary_search_by_key(&WorkId { step: step.0, node }, |span| span.work).ok();
            let place = (operation.stream, program.work(work).resource());
            last_by_operation.push(Some(Ahead { end: span.map_or(Nanos::MAX, |span| spans[span].time.end), place }));
            node += 1;
            if let Some(span) = span.filter(|&span| matches!(spans[span].basis, Basis::EndEvent | Basis::Return)) {
                let ready = follow(ahead, place, &mut spans[span].time);
                transfers.push(Transfer::new(program, program.call(step), span, ready));
            }
        }
    }
    transfers
}

/// An operation that ended before the work ahead of it did not keep the rules, so nothing is concluded from them.
fn follow(ahead: Option<Ahead>, place: (Option<StreamIndex>, Option<Resource>), time: &mut Interval) -> Option<Nanos> {
    let after_start = time.start + NEXT_IN_LINE;
    let Some(ahead) = ahead else { return Some(after_start) };
    (ahead.end <= time.end).then(|| {
        time.start = time.start.max(ahead.end);
        after_start.max(ahead.end + if ahead.place == place { NEXT_IN_LINE } else { HANDOVER })
    })
}

impl Transfer {
    fn new(program: &Program, call: Call, span: usize, ready: Option<Nanos>) -> Self {
        let Call::Submit { stream, work, .. } = call else { unreachable!("{call:?} is no transfer") };
        let (time, may_interleave) = match *program.work(work) {
            Work::Copy(copy) => (copy.transfer, copy.is_staged() || copy.peer.is_some()),
            Work::Memset { time, .. } => (time, false),
            other => unreachable!("{other:?} is no transfer"),
        };
        let engine = program.work(work).resource().filter(|&used| used != Resource::Multiprocessors && !may_interleave);
        Self {
            span,
            engine: engine.map(|engine| (program.stream(stream).device, engine)),
            shortest: Nanos::rounded(time.as_f64() * FASTEST) - HANDOVER,
            ready,
        }
    }
}

/// An engine runs one copy at a time, so their ends give their order.
fn follow_engines(transfers: &mut [Transfer], spans: &mut [WorkSpan]) {
    transfers.sort_by_key(|transfer| (transfer.engine, spans[transfer.span].time.end));
    for queue in transfers.chunk_by_mut(|a, b| a.engine.is_some() && a.engine == b.engine) {
        for next in 1..queue.len() {
            let free = spans[queue[next - 1].span].time.end;
            let time = &mut spans[queue[next].span].time;
            if free > time.start && time.end - free < queue[next].shortest {
                (queue[next - 1].ready, queue[next].ready) = (None, None);
            } else {
                time.start = time.start.max(free);
                queue[next].ready = queue[next].ready.map(|ready| ready.max(free + NEXT_IN_LINE));
            }
        }
    }
}

fn likely_time(span: &WorkSpan, ready: Nanos, call: Interval) -> Option<Interval> {
    let (submitted, end) = match span.basis {
        Basis::Return => (call.start + ENTRY, (span.time.end - WAKE).max(span.time.start)),
        _ if call.end - ready > SLOW_CALL => return None,
        // The call ends with the event's record, which takes about as long as work does to reach the device.
        _ => (call.end, span.time.end),
    };
    Some(Interval::new(ready.max(submitted).min(end - SHORTEST).max(span.time.start), end))
}
