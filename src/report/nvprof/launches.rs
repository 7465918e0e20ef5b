//! The launch table: for each GPU operation, how long its call took, how long it was queued and how long it ran.

use std::io::{self, Write};

use super::names::{DEVICE_WIDTH, Names};
use super::table::{Cell, Column, Quantity, Table};
use super::{Style, View};
use crate::trace::{Nanos, Span, SpanRef, Trace};

struct Launch {
    at: SpanRef,
    call: Option<SpanRef>,
    start: Nanos,
}

/// From the call's return to the operation's start. An operation that starts sooner was never queued.
fn queued(call: Span, operation: Span) -> Nanos {
    (operation.time.start - call.time.end).max(Nanos::ZERO)
}

/// In order of call. An operation with no call on record stands at its own start.
pub fn write(trace: &Trace, style: Style, out: &mut dyn Write) -> io::Result<()> {
    let mut launches = Vec::new();
    let [mut longest_call, mut longest_wait, mut longest_run] = [Nanos::ZERO; 3];
    for at in super::spans(trace, View::Gpu) {
        let (operation, call) = (trace.span(at), trace.call_of(at));
        longest_run = longest_run.max(operation.time.duration());
        if let Some(call) = call.map(|call| trace.span(call)) {
            longest_call = longest_call.max(call.time.duration());
            longest_wait = longest_wait.max(queued(call, operation));
        }
        launches.push(Launch { at, call, start: trace.span(call.unwrap_or(at)).time.start });
    }
    launches.sort_by_key(|launch| launch.start);
    let (Some(first), Some(last)) = (launches.first(), launches.last()) else {
        return writeln!(out, "{}", super::NO_KERNELS);
    };
    let columns = [
        Column::time("Start", last.start - first.start),
        Column::time("Call time", longest_call),
        Column::time("Queued", longest_wait),
        Column::time("Run time", longest_run),
        Column::new("Device", DEVICE_WIDTH, Quantity::Plain),
        Column::new("Stream", 8, Quantity::Plain),
        Column::new("Call", 24, Quantity::Plain),
        Column::new("Name", 0, Quantity::Plain),
    ];
    let id_column = style.csv.then_some(Column::new("Correlation_ID", 0, Quantity::Plain));
    let (table, names) = (Table::new(style, columns.into_iter().chain(id_column)), Names::new(trace, style));
    table.write_header(out)?;
    table.write_rows(out, launches.iter(), |text, launch| {
        let operation = trace.span(launch.at);
        let [call_time, wait, call] = launch.call.map(|call| trace.span(call)).map_or([Cell::Empty; 3], |call| {
            [Cell::Time(call.time.duration()), Cell::Time(queued(call, operation)), Cell::Text(names.label(call.label))]
        });
        let [start, run] = [launch.start - first.start, operation.time.duration()].map(Cell::Time);
        let [device, _, stream] = names.place(launch.at.track);
        let name = Cell::Text(names.label(operation.label));
        let id = operation.correlation.map_or(Cell::Empty, |id| Cell::Count(id.get().into()));
        table.push_row(text, [start, call_time, wait, run, device, stream, call, name, id]);
    })
}
