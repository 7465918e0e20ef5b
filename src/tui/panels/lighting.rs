//! Which cells of a lane are lit or dimmed. A cell is lit for any of its spans, so that a small one can be found.

use crate::timeline::{Cell, LaneRef, Matches, Viewport};
use crate::trace::{Layer, SpanRef, Trace};
use crate::tui::state::{Pane, Tab, View};
use crate::tui::theme::Emphasis;

/// More linked spans than this in one lane are only coloured: a marker on each would hide their shares.
const MOST_PINPOINTS: usize = 8;

pub struct Lighting {
    /// One for each column.
    pub emphases: Vec<Emphasis>,
    /// Columns with a lit span too narrow to be seen as a bar.
    pub pinpoints: Vec<(usize, Emphasis)>,
}

impl Lighting {
    pub fn of(view: &View, index: usize, at: LaneRef, viewport: &Viewport, cells: &[Cell]) -> Self {
        let (pane, is_active) = (&view.panes[index], index == view.active);
        let mut lighting = Self { emphases: vec![Emphasis::Normal; cells.len()], pinpoints: Vec::new() };
        for matches in [pane.search.get(), pane.filter.get()].into_iter().flatten() {
            lighting.dim_all_but(matches, &pane.document.trace, at, viewport, cells);
        }
        if view.lights_critical_path {
            critical_columns(pane, at, viewport).into_iter().for_each(|columns| lighting.dim_unless(columns));
        }

        let in_sight = cells.first().map_or(0, |cell| cell.spans.start)..cells.last().map_or(0, |cell| cell.spans.end);
        let [from, to] =
            [in_sight.start, in_sight.end].map(|index| pane.lit.partition_point(|&span| span < at.span(index)));
        let finding = pane
            .explanation()
            .filter(|_| is_active && view.panel.tab == Tab::Findings)
            .and_then(|it| it.findings.get(view.panel.finding));
        let pair = view.pair().filter(|_| !is_active).map(|(_, pair)| pair);
        let first = pane.document.trace.id_of(at.span(in_sight.start));
        let found = finding.iter().flat_map(|finding| finding.spans.among(first, in_sight.len()));
        let linked =
            pane.lit[from..to].iter().copied().chain(found.map(|index| at.span(in_sight.start + index))).chain(pair);
        let mut light = |spans: Vec<SpanRef>, emphasis| {
            for &span in &spans {
                let time = pane.document.time(span);
                let columns = viewport.columns_of(time);
                if time.duration() >= viewport.cell {
                    // A neighbour that fills most of an end cell keeps its own colour.
                    let owns =
                        |column: &usize| cells[*column].main.is_some_and(|(main, _)| main == span.index as usize);
                    columns.filter(owns).for_each(|column| lighting.emphases[column] = emphasis);
                } else if spans.len() > MOST_PINPOINTS {
                    columns.for_each(|column| lighting.emphases[column] = emphasis);
                } else {
                    lighting.pinpoints.extend(columns.take(1).map(|column| (column, emphasis)));
                }
            }
        };
        let is_here = |span: &SpanRef| LaneRef::of(*span) == at && in_sight.contains(&(span.index as usize));
        light(linked.filter(is_here).collect(), Emphasis::Linked);
        light(pane.selected.into_iter().filter(is_here).collect(), Emphasis::Selected);
        lighting
    }

    /// A crowded cell stays lit if it has a match. A bar that hides one is dimmed, and gets a marker for it.
    fn dim_all_but(&mut self, matches: &Matches, trace: &Trace, at: LaneRef, viewport: &Viewport, cells: &[Cell]) {
        let (lane, main) = (at.get(trace), |column: usize| Some(cells.get(column)?.main?.0));
        let own_spans = cells.iter().enumerate().map(|(column, Cell { spans, .. })| {
            let is_a_neighbours = |span: usize, beside: usize| main(beside) == Some(span) && main(column) != Some(span);
            let start = spans.start + usize::from(is_a_neighbours(spans.start, column.wrapping_sub(1)));
            start..(spans.end - usize::from(is_a_neighbours(spans.end.wrapping_sub(1), column + 1))).max(start)
        });
        let mut kept = matches.among(trace, at, own_spans);
        for (column, is_kept) in kept.iter_mut().enumerate().filter(|(_, is_kept)| **is_kept) {
            if main(column)
                .is_some_and(|span| lane.duration(span) >= viewport.cell && !matches.has(lane.labels()[span]))
            {
                *is_kept = false;
                self.pinpoints.push((column, Emphasis::Linked));
            }
        }
        self.dim_unless(kept);
    }

    fn dim_unless(&mut self, kept: Vec<bool>) {
        self.emphases
            .iter_mut()
            .zip(kept)
            .filter(|(_, is_kept)| !is_kept)
            .for_each(|(emphasis, _)| *emphasis = Emphasis::Dimmed);
    }
}

/// Whether the critical path runs along the lane's thread or stream for a good part of each column.
fn critical_columns(pane: &Pane, at: LaneRef, viewport: &Viewport) -> Option<Vec<bool>> {
    const SAMPLES: i64 = 8;
    let stretches = &pane.explanation()?.critical_path.stretches;
    let key = |track| pane.document.trace.track(track).key;
    let own = key(at.track);
    let is_on_path = |instant| {
        let found = stretches.get(stretches.partition_point(|stretch| stretch.time.end <= instant));
        let track = found.filter(|stretch| stretch.time.start <= instant).and_then(|stretch| stretch.track);
        track.is_some_and(|track| (key(track).process, key(track).place) == (own.process, own.place))
    };
    let is_work = matches!(own.layer, Layer::Work | Layer::Operators);
    let is_lit = |column| {
        let samples =
            (0..SAMPLES).map(|sample| viewport.edge(column) + viewport.cell * (2 * sample + 1) / (2 * SAMPLES));
        is_work && samples.filter(|&instant| is_on_path(instant)).count() >= 3
    };
    Some((0..viewport.columns).map(is_lit).collect())
}
