//! When copies and memsets started, where only their ends were measured.
//!
//! An event before one goes to the engine that its stream last used. There it can queue behind other streams' copies
//! and hold this one up, so it is left out. But every end is measured, so CUDA's rules give each one's turn: after its
//! call, the work that it must follow, and the copy ahead of it on its engine. Such a start is inferred. It can't test
//! the rules that gave it, so work that an expectation asks about is measured.

use foldhash::HashSet;

use super::pass::Pass;
use crate::collector::{Basis, WorkId, WorkSpan};
use crate::model::{Call, CallIndex, Graph, Latencies, PlannedProgram, Profile, Resource, Role, Work, Workload};
use crate::scenario::{Claim, Op, Plan};
use crate::trace::{Bytes, DeviceId, Interval, Nanos};

/// The least that an inferred span lasts, so that it can be seen.
const SHORTEST: Nanos = Nanos(1_000);
/// A call that took longer than this may have submitted its work well before it returned.
pub const SLOW_CALL: Nanos = Nanos::micros(15);
/// Two copies that took turns shared their time by their sizes. The second began before its turn if it seems to have
/// had less than this part of its share, less the slack.
const LEAST_SHARE: f64 = 0.7;
const SLACK: Nanos = Nanos::micros(10);

/// How long a device takes to get round to a transfer. The default is none, for a device that has no profile.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Delays {
    /// From a call, or from the end of the operation ahead on the same engine, to the start.
    next_in_line: Nanos,
    after_kernel: Nanos,
    after_other_engine: Nanos,
    /// A download's commands, its end event too, reach the device the way that an upload's bytes do, and queue there.
    beside_upload: Nanos,
    /// From the start of a call that blocks to the start of its work, and from the work's end to the return.
    entry: Nanos,
    wake: Nanos,
}

impl Delays {
    /// The multiples are fitted to CUPTI's times; docs/timing.md says how well.
    pub fn of(profile: &Profile) -> Self {
        let Latencies { submit, handover, smallest_copy, wake, .. } = profile.latencies;
        Self {
            next_in_line: submit,
            after_kernel: handover * 2,
            after_other_engine: handover * 2 + smallest_copy,
            beside_upload: handover * 2,
            entry: profile.host.launch,
            wake,
        }
    }
}

/// What starts are worked out from.
#[derive(Debug)]
pub struct Premises {
    /// Only its order and its sizes count, never its times.
    pub program: PlannedProgram,
    pub delays: Delays,
}

/// The steps whose work an expectation holds against other work, so that its start must be measured.
pub fn must_be_measured(plan: &Plan) -> HashSet<CallIndex> {
    let names = plan.expectations.iter().filter_map(|expectation| match &expectation.claim {
        Claim::Overlap(first, second) => Some([first, second]),
        _ => None,
    });
    names.flatten().flat_map(|name| plan.steps_named(name)).collect()
}

/// Whether nothing but CUDA's ordering rules and the engines can hold a transfer back. Streams that share a hardware
/// queue wait for each other, a pool can add waits, and a stream is slow to resume after a host function.
pub fn turns_are_known(plan: &Plan, profile: &Profile) -> bool {
    let queues = plan.model_settings().hardware_queues.unwrap_or(profile.hardware_queues);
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
    resource: Option<Resource>,
}

struct Transfer {
    span: usize,
    /// The engine on which it runs whole, with no other copy beside it.
    engine: Option<(DeviceId, Resource)>,
    bytes: Bytes,
    /// When it would start, were its call long over. `None` where that can't be told.
    ready: Option<Nanos>,
}

/// Moves the start of each span that is known by its end up to its turn, so that it still holds its operation.
/// Returns, by span, when the operation ran if nothing else held it up. `spans` are in the order of their work.
pub fn narrow(premises: &Premises, pass: &Pass, spans: &mut [WorkSpan]) -> Vec<Option<Interval>> {
    let mut likely = vec![None; spans.len()];
    if !spans.iter().any(is_known_by_end) {
        return likely;
    }
    let mut transfers = follow_dependencies(premises, pass, spans);
    transfers.sort_by_key(|transfer| (transfer.engine, spans[transfer.span].time.end));
    follow_engines(&mut transfers, spans, &premises.delays);
    let is_uploading = |device: DeviceId, at: Nanos| {
        let engine = Some((device, Resource::UploadEngine));
        let next = transfers.partition_point(|other| (other.engine, spans[other.span].time.end) <= (engine, at));
        transfers.get(next).is_some_and(|other| other.engine == engine && spans[other.span].time.start < at)
    };
    for &Transfer { span, engine, ready, .. } in &transfers {
        let Some((ready, call)) = ready.zip(pass.step(CallIndex(spans[span].work.step))) else { continue };
        let lag = |at| match engine {
            Some((device, Resource::DownloadEngine)) if is_uploading(device, at) => premises.delays.beside_upload,
            _ => Nanos::ZERO,
        };
        likely[span] = likely_time(&spans[span], ready, call, pass.is_profiled, &premises.delays, lag);
    }
    likely
}

fn is_known_by_end(span: &WorkSpan) -> bool {
    matches!(span.basis, Basis::EndEvent | Basis::Return)
}

fn follow_dependencies(Premises { program, delays }: &Premises, pass: &Pass, spans: &mut [WorkSpan]) -> Vec<Transfer> {
    let mut steps: Vec<_> = pass.steps().collect();
    steps.sort_by_key(|&(_, time)| time.start);
    let (mut graph, mut transfers) = (Graph::new(program), Vec::new());
    let mut last_by_operation: Vec<Option<Ahead>> = Vec::new();
    for (step, _) in steps {
        let (issued, mut node) = (graph.nodes().len(), 0);
        graph.issue(program, step);
        for operation in graph.since(issued) {
            let all_ahead = graph.edges(operation).iter().filter_map(|edge| last_by_operation[edge.from.index()]);
            let ahead = all_ahead.max_by_key(|ahead| ahead.end);
            let Role::Work(work) = graph.node(operation).role else {
                last_by_operation.push(ahead);
                continue;
            };
            let span = spans.binary_search_by_key(&WorkId { step: step.0, node }, |span| span.work).ok();
            let resource = program.work(work).resource();
            last_by_operation.push(Some(Ahead { end: span.map_or(Nanos::MAX, |span| spans[span].time.end), resource }));
            node += 1;
            if let Some(span) = span.filter(|&span| is_known_by_end(&spans[span])) {
                let ready = follow(ahead, resource, &mut spans[span].time, delays);
                transfers.push(Transfer::new(program, program.call(step), span, ready));
            }
        }
    }
    transfers
}

/// An operation that ended before the work ahead of it did not keep the rules, so nothing is concluded from them.
fn follow(ahead: Option<Ahead>, resource: Option<Resource>, time: &mut Interval, delays: &Delays) -> Option<Nanos> {
    let Some(ahead) = ahead.filter(|ahead| ahead.end > time.start) else {
        return Some(time.start + delays.next_in_line);
    };
    let delay = match ahead.resource {
        same if same == resource => delays.next_in_line,
        Some(Resource::Multiprocessors) => delays.after_kernel,
        _ => delays.after_other_engine,
    };
    (ahead.end <= time.end).then(|| {
        time.start = ahead.end;
        ahead.end + delay
    })
}

impl Transfer {
    fn new(program: &PlannedProgram, call: Call, span: usize, ready: Option<Nanos>) -> Self {
        let Call::Submit { stream, work, .. } = call else { unreachable!("{call:?} is no transfer") };
        let (bytes, may_interleave) = match *program.work(work) {
            Work::Copy(copy) => (copy.bytes, copy.is_staged() || copy.peer.is_some()),
            Work::Memset { bytes, .. } => (bytes, false),
            other => unreachable!("{other:?} is no transfer"),
        };
        let engine = program.work(work).resource().filter(|&used| used != Resource::Multiprocessors && !may_interleave);
        Self { span, engine: engine.map(|engine| (program.stream(stream).device, engine)), bytes, ready }
    }
}

/// An engine runs one copy at a time, so their ends give their order. `transfers` are by engine, then by end.
fn follow_engines(transfers: &mut [Transfer], spans: &mut [WorkSpan], delays: &Delays) {
    for queue in transfers.chunk_by_mut(|a, b| a.engine.is_some() && a.engine == b.engine) {
        for next in 1..queue.len() {
            let Interval { start: taken, end: free } = spans[queue[next - 1].span].time;
            let time = &mut spans[queue[next].span].time;
            if free <= time.start {
                continue;
            }
            let [first, second] = [next - 1, next].map(|place| queue[place].bytes.0 as f64);
            let share = (time.end - taken).as_f64() * second / (first + second).max(1.0);
            if time.end - free < Nanos::rounded(share * LEAST_SHARE) - SLACK {
                (queue[next - 1].ready, queue[next].ready) = (None, None);
            } else {
                time.start = free;
                queue[next].ready = queue[next].ready.map(|ready| ready.max(free + delays.next_in_line));
            }
        }
    }
}

/// `lag` is how late the engine is to get a command at a given time.
fn likely_time(
    span: &WorkSpan,
    ready: Nanos,
    call: Interval,
    is_profiled: bool,
    delays: &Delays,
    lag: impl Fn(Nanos) -> Nanos,
) -> Option<Interval> {
    let (submitted, end) = match span.basis {
        // A profiler spends up to tens of microseconds on the way in and out.
        Basis::Return if is_profiled => return None,
        Basis::Return => (call.start + delays.entry, span.time.end - delays.wake),
        _ if call.end - ready > SLOW_CALL => return None,
        // The call ends with the event's record, which takes about as long as work does to reach the device.
        _ => (call.end, span.time.end),
    };
    let start = ready.max(submitted);
    let end = (end - lag(end - delays.beside_upload)).max(span.time.start + SHORTEST).min(span.time.end);
    Some(Interval::new((start + lag(start)).min(end - SHORTEST).max(span.time.start), end))
}
