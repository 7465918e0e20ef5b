//! The form in which each call submitted its work, going by how it behaved, and the order among one call's operations.

use super::{Request, Rows, submission};
use crate::execution::Evidence;
use crate::execution::blocking::Why;
use crate::execution::joined::{HostCall, Joined, Part};
use crate::execution::tolerances::LONG_CALL;
use crate::model::{CallIndex, Occupancy, Reason, Settings, Task};
use crate::trace::Mode;

/// A graph is taken to have no more branches than this side by side.
const MOST_BRANCHES: usize = 32;

pub fn of(joined: &Joined, part: &Part) -> Rows {
    let mut rows = Rows::default();
    for index in part.calls() {
        let call = joined.call(index);
        if call.operations.len() > 1 {
            infer_graph(joined, call, &mut rows);
        }
        if !call.operations.is_empty() && (joined.effect(index).mode().is_some() || joined.blocked.has(index)) {
            add_form(joined, index, &mut rows);
        }
    }
    rows
}

fn add_form(joined: &Joined, index: CallIndex, rows: &mut Rows) {
    let (call, why) = (joined.call(index), joined.why(index));
    let stated = joined.effect(index).mode().unwrap_or(Mode::Async);
    let rules_hold = joined.sole_work(index).is_some_and(|meaning| {
        Task { occupancy: Occupancy::Nothing, ..Task::modelled(meaning.work) }
            .hold(stated, Settings::default())
            .is_some()
    });
    let was_held = matches!(why, Some(Why::Rule(Reason::LaunchBlocking | Reason::ResultToHost | Reason::PageableCopy)));
    let last = joined.operation(joined.last_operation(index).expect("a call with work")).time;
    // A pageable upload returns with its last pieces in flight.
    let outlasts_its_work = last.end <= call.time.end + LONG_CALL || (last.start <= call.time.end && why.is_some());
    let holds = (rules_hold || was_held) && outlasts_its_work;
    let mode = match (holds, rules_hold) {
        (true, false) => Mode::ReturnsResult,
        (false, true) => {
            rows.direct.extend(call.sole_operation());
            Mode::Async
        }
        _ => stated,
    };
    if holds || mode != Mode::Async {
        rows.requests
            .push((index, Request { holds, ..Request::new(submission(joined, index, mode), Evidence::Stated) }));
    }
}

/// A graph's edges aren't recorded: each node is taken to follow the last one that ended before it started.
fn infer_graph(joined: &Joined, call: &HostCall, rows: &mut Rows) {
    let nodes = &joined.operations[call.operations.start as usize..call.operations.end as usize];
    let mut latest_end = nodes[0].time.end;
    for ((position, node), work) in nodes.iter().enumerate().zip(call.operations()).skip(1) {
        let is_in_line = latest_end == nodes[position - 1].time.end && latest_end <= node.time.start;
        if !is_in_line {
            let ended = (position.saturating_sub(MOST_BRANCHES)..position)
                .filter(|&other| nodes[other].time.end <= node.time.start);
            rows.graph_edges.push((work, ended.max_by_key(|&other| nodes[other].time.end).map(|other| other as u32)));
        }
        latest_end = latest_end.max(node.time.end);
    }
}
