//! CUPTI's times for work that can't time itself. Unlike a pair of events, they include no waiting.

use foldhash::HashSet;

use crate::collector::{Basis, WorkId, WorkSpan};
use crate::model::{Call, CallIndex, PlannedProgram, Profile, Resource, Role, Work, simulate};
use crate::record::{Scope, TimedOperation};
use crate::runner::RunError;
use crate::runner::pass::{InnerWork, Pass};
use crate::runner::starts::must_be_measured;
use crate::scenario::{Op, Plan};
use crate::trace::{Memory, Nanos, Timing};

/// A start later than this after an operation's turn is a wait, and not the driver's own delay.
const LONGEST_LATENCY: Nanos = Nanos::micros(20);
/// CUPTI would add nearly this much to a short pass.
const LEAST_DOUBT: Nanos = Nanos::micros(50);

/// Whether the step's work needs no events under CUPTI. A copy between host buffers may never reach the device.
pub fn sees(op: &Op) -> bool {
    !matches!(op, Op::Copy { from, to, .. } if ![from.memory, to.memory].contains(&Memory::Device))
}

/// Tracing kernels slows each launch, so it is left out where all of them time themselves.
pub fn scope(plan: &Plan) -> Scope {
    let is_foreign_kernel = |op: &Op| matches!(op, Op::Launch { .. } | Op::Blas { .. }) && !op.can_time_itself();
    let mut nodes = plan.graphs.iter().flat_map(|graph| &graph.nodes);
    let needs_kernels = plan.actions.iter().any(|action| is_foreign_kernel(&action.op))
        || nodes.any(|node| !plan.action(node.action).op.can_time_itself());
    if needs_kernels { Scope::Operations } else { Scope::Transfers }
}

/// CUPTI is slow to start and its times come last. So it is used only for kernels that can't time themselves, for
/// transfers that an expectation asks about, or where events would leave a hundredth of the run in doubt. The
/// simulator says if they would.
pub fn suited_timing(plan: &Plan, program: &PlannedProgram, profile: &Profile) -> Timing {
    let needs_it = scope(plan) == Scope::Operations
        || must_be_measured(plan).into_iter().any(|step| is_left_to_cupti(plan, step))
        || events_leave_much_in_doubt(program, profile);
    if needs_it { Timing::Cupti } else { Timing::DeviceClock }
}

/// Events tell neither staging from copying, nor a wait for a multiprocessor from running.
fn events_leave_much_in_doubt(program: &PlannedProgram, profile: &Profile) -> bool {
    let schedule = simulate(program, profile);
    let doubts = schedule.graph.since(0).filter_map(|index| {
        let operation = schedule.graph.node(index);
        let Role::Work(work) = operation.role else { return None };
        let ends = schedule.graph.edges(index).iter().map(|edge| schedule.nodes[edge.from.index()].end);
        let turn = ends.fold(schedule.calls[operation.call.index()].start, Nanos::max);
        let time = schedule.nodes[index.index()];
        match program.work(work) {
            Work::Copy(copy) if copy.is_staged() => Some(copy.staging.max(time.end - turn)),
            Work::Kernel(_) => None,
            other if other.resource() == Some(Resource::Multiprocessors) => {
                Some(time.start - turn).filter(|&wait| wait > LONGEST_LATENCY)
            }
            _ => None,
        }
    });
    doubts.sum::<Nanos>() > LEAST_DOUBT.max(schedule.end() / 100)
}

fn is_left_to_cupti(plan: &Plan, step: CallIndex) -> bool {
    match &plan.step(step).op {
        Op::Order(Call::GraphLaunch { graph, .. }) => {
            plan.graphs[graph.index()].nodes.iter().any(|node| !plan.action(node.action).op.can_time_itself())
        }
        op => op.work_stream().is_some() && !op.can_time_itself() && sees(op),
    }
}

/// Gives each step the operations that its thread submitted during it. `operations` are in the order of their calls.
pub fn add_work(plan: &Plan, pass: &mut Pass, operations: &[TimedOperation]) -> Result<(), RunError> {
    let mut taken_whole = HashSet::default();
    for (step, call) in pass.steps().filter(|&(step, _)| is_left_to_cupti(plan, step)).collect::<Vec<_>>() {
        let thread = pass.system_threads.get(&plan.thread_of(step).0).copied();
        let called = |operation: &TimedOperation| operation.call.map(|(_, time)| time.start);
        let later = &operations[operations.partition_point(|operation| called(operation) < Some(call.start))..];
        let during = later.iter().take_while(|operation| called(operation) <= Some(call.end));
        let own: Vec<_> = during.filter(|operation| operation.call.map(|(caller, _)| caller) == thread).collect();
        let has_parts = matches!(plan.step(step).op, Op::Blas { .. } | Op::Order(Call::GraphLaunch { .. }));
        match own[..] {
            // A routine with nothing to do, such as adding zero times a vector, launches nothing.
            [] if matches!(plan.step(step).op, Op::Blas { .. }) => {}
            [] => {
                return Err(RunError::Cupti(format!("it saw nothing of {}", plan.describe(plan.step(step).position))));
            }
            [only] if !has_parts => {
                pass.work.push(WorkSpan {
                    work: WorkId { step: step.0, node: 0 },
                    time: only.time,
                    basis: Basis::Exact,
                });
            }
            _ => {
                taken_whole.insert(step.0);
                pass.inner_work.extend(own.into_iter().map(|operation| {
                    let TimedOperation { kind, name, shape, time, .. } = operation.clone();
                    InnerWork { step, kind, name, shape, time }
                }));
            }
        }
    }
    // Of a graph's nodes that timed themselves, CUPTI has given the kernels again.
    let is_host_function =
        |work: WorkId| matches!(plan.action(plan.work_of(CallIndex(work.step), work.node)).op, Op::HostFunction { .. });
    pass.work.retain(|span| !taken_whole.contains(&span.work.step) || is_host_function(span.work));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collector::Record;
    use crate::scenario::{SourceFile, gallery};
    use crate::trace::{Interval, Kind, Shape, ThreadId};

    fn plan(steps: &str) -> Plan {
        let declared = r#"buffers: {"host": Pinned("4 B"), "x": Device("4 B")}"#;
        Plan::new(SourceFile::new("test.ron", &format!("({declared}, steps: [{steps}])")), &[]).unwrap()
    }

    #[test]
    fn cupti_is_wanted_only_where_events_would_mislead() {
        let timing = |name| {
            let plan = Plan::new(gallery::find(name).unwrap().source(), &[]).unwrap();
            suited_timing(&plan, &plan.lower(Profile::h100()).unwrap(), Profile::h100())
        };
        assert_eq!(["pipeline-pageable", "cublas-dot"].map(timing), [Timing::Cupti; 2]);
        // Their expectations hold copies against kernels.
        assert_eq!(["pipeline-legacy", "device-copy"].map(timing), [Timing::Cupti; 2]);
        assert_eq!(["pipeline", "one-stream", "device-filling", "tiny-graph"].map(timing), [Timing::DeviceClock; 4]);
    }

    #[test]
    fn each_step_takes_the_operations_that_its_own_thread_submitted_during_it() {
        let plan = plan(r#"Memcpy(from: "host", to: "x"), Sdot(x: "x", y: "x"), Memset(buffer: "x")"#);
        let time = |start, end| Interval::new(Nanos(start), Nanos(end));
        let mut pass = Pass::default();
        pass.add(Record::Thread { thread: 0, system_id: ThreadId(77) });
        for step in 0..3 {
            let call = time(100 * i64::from(step), 100 * i64::from(step) + 90);
            pass.add(Record::Step { step, time: call });
        }
        let operation = |thread, called, name: &str| TimedOperation {
            kind: Kind::Kernel,
            name: name.into(),
            shape: Shape::None,
            time: time(called + 5, called + 9),
            call: Some((ThreadId(thread), time(called, called + 1))),
        };
        let seen = [
            operation(77, 10, "copy"),
            operation(77, 110, "dot"),
            operation(77, 120, "reduce"),
            operation(78, 210, "other"),
        ];
        let missing = add_work(&plan, &mut pass, &seen).unwrap_err();
        assert!(missing.to_string().contains("it saw nothing of Memset on line 1"));
        assert!(pass.work.iter().map(|span| (span.work.step, span.time)).eq([(0, time(15, 19))]));
        assert!(pass.inner_work.iter().map(|work| (work.step.0, &*work.name)).eq([(1, "dot"), (1, "reduce")]));
    }
}
