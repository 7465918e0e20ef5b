//! The GPU trace and the API trace: a row for each operation or call, in order of start.

use std::io::{self, Write};

use foldhash::HashMap;

use super::Style;
use super::names::{DEVICE_WIDTH, Names};
use super::table::{Cell, Column, Quantity, Table};
use crate::analysis::summary::by_label;
use crate::trace::{Bytes, Effect, Kind, LabelId, Nanos, Shape, SpanRef, Trace, Track};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Gpu,
    Api,
    Both,
}

impl View {
    fn shows(self, track: &Track) -> bool {
        (self != Self::Api && track.key.operations_of().is_some())
            || (self != Self::Gpu && track.key.calls_of().is_some())
    }
}

/// A view's spans in order of start. A scenario's host work is no call, and is left out.
pub fn spans(trace: &Trace, view: View) -> impl Iterator<Item = SpanRef> {
    let spans = trace.spans_by_start(move |track| view.shows(track));
    spans.filter(|&at| trace.label(&trace.span(at)).kind != Kind::HostWork)
}

/// Which groups of columns a table has, and the largest value of each column that has a unit.
#[derive(Default)]
struct Contents {
    kernels: bool,
    transfers: bool,
    start: Nanos,
    duration: Nanos,
    static_shared: u64,
    dynamic_shared: u64,
    size: u64,
    rate: u64,
}

impl Contents {
    fn of(trace: &Trace, view: View, origin: Nanos) -> Self {
        let lanes = trace.tracks().iter().filter(|track| view.shows(track)).flat_map(Track::lanes);
        let last_start = lanes.filter_map(|lane| lane.starts().last()).max();
        let mut contents = Self { start: last_start.map_or(Nanos::ZERO, |&start| start - origin), ..Self::default() };
        for (label, durations) in by_label(trace, None, |track| view.shows(track)) {
            let label = trace.labels.get(label);
            contents.duration = contents.duration.max(durations.max);
            contents.kernels |= label.kind == Kind::Kernel;
            contents.transfers |= matches!(label.kind, Kind::Copy | Kind::Memset);
            if let Shape::Kernel(launch) = label.shape {
                contents.static_shared = contents.static_shared.max(launch.static_shared.unwrap_or_default().0);
                contents.dynamic_shared = contents.dynamic_shared.max(launch.dynamic_shared.unwrap_or_default().0);
            } else if let Some(bytes) = bytes_of(label.shape) {
                contents.size = contents.size.max(bytes.0);
                let shortest = if durations.min > Nanos::ZERO { durations.min } else { durations.max };
                contents.rate = contents.rate.max(rate(bytes, shortest).unwrap_or(0));
            }
        }
        contents
    }
}

fn bytes_of(shape: Shape) -> Option<Bytes> {
    match shape {
        Shape::Copy(copy) => copy.bytes,
        Shape::Memset { bytes, .. } => bytes,
        _ => None,
    }
}

/// Cut to whole bytes a second, as nvprof's is.
fn rate(bytes: Bytes, duration: Nanos) -> Option<u64> {
    (u128::from(bytes.0) * 1_000_000_000).checked_div(duration.0.unsigned_abs().into())?.try_into().ok()
}

/// Columns of a view, whether it has them or not.
const COLUMNS: usize = 16;

/// Formats the rows of one view.
pub struct Rows<'a> {
    trace: &'a Trace,
    origin: Nanos,
    style: Style,
    table: Table,
    is_shown: [bool; COLUMNS],
    names: Names<'a>,
    /// The first kernel of each call.
    kernels: HashMap<SpanRef, LabelId>,
}

impl<'a> Rows<'a> {
    /// For a screen: every column of the view, with starts counted from `origin`. It reads no span.
    pub fn new(trace: &'a Trace, view: View, origin: Nanos) -> Self {
        let on_gpu = view != View::Api;
        let contents = Contents { kernels: on_gpu, transfers: on_gpu, ..Contents::default() };
        Self::with(trace, Style::default(), origin, &contents)
    }

    fn with(trace: &'a Trace, style: Style, origin: Nanos, contents: &Contents) -> Self {
        use Quantity::{Dimensions, Plain, Rate, Size};
        let &Contents { kernels, transfers, .. } = contents;
        let columns = [
            (true, Column::time("Start", contents.start)),
            (true, Column::time("Duration", contents.duration)),
            (kernels, Column::new("Grid Size", 19, Dimensions).in_csv("Grid")),
            (kernels, Column::new("Block Size", 14, Dimensions).in_csv("Block")),
            (kernels, Column::new("Regs*", 8, Plain).in_csv("Registers Per Thread")),
            (kernels, Column::new("SSMem*", 8, Size(contents.static_shared)).in_csv("Static SMem")),
            (kernels, Column::new("DSMem*", 8, Size(contents.dynamic_shared)).in_csv("Dynamic SMem")),
            (transfers, Column::new("Size", 8, Size(contents.size))),
            (transfers, Column::new("Throughput", 10, Rate(contents.rate))),
            (transfers, Column::new("SrcMemType", 10, Plain)),
            (transfers, Column::new("DstMemType", 10, Plain)),
            (kernels || transfers, Column::new("Device", DEVICE_WIDTH, Plain)),
            (kernels || transfers, Column::new("Context", 8, Plain)),
            (kernels || transfers, Column::new("Stream", 8, Plain)),
            (true, Column::new("Name", 0, Plain)),
            (style.csv, Column::new("Correlation_ID", 0, Plain)),
        ];
        let table = Table::new(style, columns.iter().filter(|(is_shown, _)| *is_shown).map(|&(_, column)| column));
        let is_shown = columns.map(|(is_shown, _)| is_shown);
        Self { trace, origin, style, table, is_shown, names: Names::new(trace, style), kernels: HashMap::default() }
    }

    pub fn headers(&self) -> Vec<&'static str> {
        self.table.titles().collect()
    }

    /// One text for each header, safe to show.
    pub fn cells(&self, span: SpanRef) -> Vec<String> {
        self.table.texts(self.row(span))
    }

    fn row(&self, at: SpanRef) -> impl Iterator<Item = Cell<'_>> {
        let span = self.trace.span(at);
        let (label, duration) = (self.trace.label(&span), span.time.duration());
        let size = |bytes: Option<Bytes>| bytes.map_or(Cell::Empty, |bytes| Cell::Bytes(bytes.0));
        let ([mut grid, mut block, mut registers, mut fixed, mut dynamic], [mut from, mut to]) =
            ([Cell::Empty; 5], [Cell::Empty; 2]);
        match label.shape {
            Shape::Kernel(launch) => {
                [grid, block] = [launch.grid, launch.block].map(Cell::Dimensions);
                registers = launch.registers.map_or(Cell::Empty, |count| Cell::Count(count.into()));
                [fixed, dynamic] = [launch.static_shared, launch.dynamic_shared].map(size);
            }
            Shape::Copy(copy) => [from, to] = [copy.from, copy.to].map(|memory| self.names.memory(memory)),
            Shape::Memset { memory, .. } => from = self.names.memory(memory),
            Shape::None | Shape::Gap(_) | Shape::Call { .. } => {}
        }
        let bytes = bytes_of(label.shape);
        let rate = bytes.and_then(|bytes| rate(bytes, duration)).map_or(Cell::Empty, Cell::Bytes);
        let [device, context, stream] = self.names.place(at.track);
        let own_name = self.names.label(span.label);
        let name = match span.correlation.filter(|_| !self.style.csv) {
            Some(id) if label.kind == Kind::Kernel => Cell::Tagged { call: None, name: own_name, id: id.get() },
            Some(id) if label.kind == Kind::Call && Effect::of(own_name.as_str()) == Effect::Launch => {
                let tagged =
                    |kernel| Cell::Tagged { call: Some(own_name), name: self.names.label(kernel), id: id.get() };
                self.kernels.get(&at).copied().map_or(Cell::Text(own_name), tagged)
            }
            _ => Cell::Text(own_name),
        };
        let id = span.correlation.map_or(Cell::Empty, |id| Cell::Count(id.get().into()));
        #[rustfmt::skip]
        let cells: [Cell; COLUMNS] = [
            Cell::Time(span.time.start - self.origin), Cell::Time(duration), grid, block, registers, fixed, dynamic,
            size(bytes), rate, from, to, device, context, stream, name, id,
        ];
        cells.into_iter().zip(self.is_shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell))
    }
}

fn kernels_by_call(trace: &Trace) -> HashMap<SpanRef, LabelId> {
    let streams = trace.tracks_with_ids().filter(|(_, track)| track.key.operations_of().is_some());
    let kernels =
        streams.flat_map(|(track, _)| trace.spans_of(track)).filter(|(_, it)| trace.label(it).kind == Kind::Kernel);
    kernels.filter_map(|(at, kernel)| Some((trace.call_of(at)?, kernel.label))).collect()
}

/// As in nvprof, starts count from the table's first row.
pub fn write(trace: &Trace, view: View, style: Style, out: &mut dyn Write) -> io::Result<()> {
    let mut spans = spans(trace, view).peekable();
    let Some(&first) = spans.peek() else {
        return writeln!(out, "{}", if view == View::Api { super::NO_CALLS } else { super::NO_KERNELS });
    };
    let origin = trace.span(first).time.start;
    let contents = Contents::of(trace, view, origin);
    let mut rows = Rows::with(trace, style, origin, &contents);
    if view != View::Gpu && !style.csv {
        rows.kernels = kernels_by_call(trace);
    }
    rows.table.write_header(out)?;
    rows.table.write_rows(out, spans, |text, &span| rows.table.push_row(text, rows.row(span)))?;
    if contents.kernels && !style.csv {
        writeln!(
            out,
            "\nRegs: registers for each thread. SSMem, DSMem: static and dynamic shared memory for each block."
        )?;
    }
    Ok(())
}
