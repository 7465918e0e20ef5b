//! The rows that sum others up: overlap, queue depth, copy throughput and a folded GPU. Also memory and counters.

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::bars::pattern;
use super::canvas::{Canvas, low_level, rate, skip};
use crate::analysis::overlap::{Host, Split};
use crate::timeline::{Class, LaneRef, Viewport};
use crate::trace::{Nanos, ProcessId, percent};
use crate::tui::counter::Counter;
use crate::tui::document::Document;
use crate::tui::series::Series;
use crate::tui::state::Content;
use crate::tui::theme::{Colors, Emphasis, Role, Theme};

/// Heights are shares of the highest in sight. Gives what that is.
pub fn draw(
    canvas: &mut Canvas,
    area: Rect,
    document: &Document,
    content: &Content,
    viewport: &Viewport,
) -> Option<String> {
    let theme = canvas.theme;
    let highest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let (values, top, scale, style) = match content {
        Content::Queue(lanes) => {
            let depths = Counter::Queued.means(document, lanes, viewport);
            let top = (highest(&depths) - 1e-6).ceil().max(1.0);
            (depths, top, Some(format!("0–{top}")), theme.text(Role::Rule))
        }
        Content::Copies(lanes) => {
            let rates = Counter::Copying.means(document, lanes, viewport);
            let top = highest(&rates);
            (rates, top, (top > 0.0).then(|| format!("0–{}", rate(top))), theme.text(Role::Rule))
        }
        Content::Running { work, .. } => {
            let running = Counter::Running.means(document, work, viewport);
            let top = (highest(&running) - 1e-6).ceil().max(1.0);
            (running, top, None, theme.paint(Class::Kernel, 0, Emphasis::Normal).mark)
        }
        _ => return None,
    };
    (area.x..area.right()).zip(values).for_each(|(x, value)| canvas.glyph(x, area.y, low_level(value / top), style));
    if let Content::Running { work, notes } = content {
        if document.has_bounds {
            draw_doubt(canvas, area, document, work, Class::Bound, viewport);
        }
        draw_doubt(canvas, area, document, notes, Class::Unrecorded, viewport);
    }
    scale
}

/// Each column has its peak. Gives the scale, which starts at 0 unless a value in sight is below that.
pub fn draw_series(canvas: &mut Canvas, area: Rect, series: &Series, viewport: &Viewport) -> Option<String> {
    let peaks = series.levels.peaks(viewport);
    let known = || peaks.iter().flatten().copied();
    let (bottom, top) = (known().fold(0.0, f64::min), known().reduce(f64::max)?.max(0.0));
    let style = canvas.theme.text(Role::Overview);
    for (x, peak) in (area.x..area.right()).zip(&peaks) {
        // A value that is known is never drawn as nothing, even 0.
        let share = peak.map_or(0.0, |peak| ((peak - bottom) / (top - bottom)).max(1e-9));
        canvas.glyph(x, area.y, low_level(share), style);
    }
    Some(match bottom < 0.0 {
        true => format!("{} to {}", series.in_words(bottom), series.in_words(top)),
        false => format!("0–{}", series.in_words(top)),
    })
}

/// A height would claim a count where a bound or unrecorded work leaves it open.
fn draw_doubt(
    canvas: &mut Canvas,
    area: Rect,
    document: &Document,
    lanes: &[LaneRef],
    class: Class,
    viewport: &Viewport,
) {
    let style = canvas.theme.paint(class, 0, Emphasis::Normal).mark;
    for cells in lanes.iter().map(|&lane| document.cells(lane, viewport)) {
        let doubted = (area.x..).zip(cells).filter(|(_, cell)| cell.main.is_some_and(|(_, main)| main == class));
        doubted.for_each(|(x, _)| canvas.glyph(x, area.y, pattern(class), style));
    }
}

/// The four ways, and the time that bounds or missing records leave open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    Both,
    HostOnly,
    GpuOnly,
    Neither,
    Unproven,
}

impl Overlap {
    pub const ALL: [Self; 5] = [Self::Both, Self::HostOnly, Self::GpuOnly, Self::Neither, Self::Unproven];

    pub fn name(self) -> &'static str {
        ["both", "host only", "GPU only", "neither", "unproven"][self as usize]
    }

    pub fn meaning(self) -> &'static str {
        [
            "host and GPU both work",
            "only the host works",
            "only the GPU works",
            "neither is seen to work",
            "the GPU may be working",
        ][self as usize]
    }

    /// The host's rows are above the GPU's, so it has the upper half.
    pub fn look(self, theme: &Theme) -> (char, Style) {
        let [host, gpu] = [Class::HostWork, Class::Kernel].map(|class| theme.paint(class, 0, Emphasis::Normal).mark);
        let (glyphs, style) = match self {
            Self::Both if theme.colors != Colors::None && !theme.is_ascii => (['▀'; 2], Style { bg: gpu.fg, ..host }),
            Self::Both => (['█', '#'], theme.text(Role::Good)),
            Self::HostOnly => (['▀', 'h'], host),
            Self::GpuOnly => (['▄', 'g'], gpu),
            Self::Neither => (['─', '-'], theme.text(Role::Rule)),
            Self::Unproven => (['?', '?'], theme.text(Role::Faint)),
        };
        (glyphs[usize::from(theme.is_ascii)], style)
    }

    fn time_in(self, split: &Split) -> Nanos {
        split.with_unproven_apart()[self as usize]
    }

    /// The state that takes most of a column.
    fn of(split: &Split) -> Option<Self> {
        Self::ALL
            .into_iter()
            .filter(|state| state.time_in(split) > Nanos::ZERO)
            .max_by_key(|state| state.time_in(split))
    }
}

pub fn draw_overlap(canvas: &mut Canvas, area: Rect, document: &Document, process: ProcessId, viewport: &Viewport) {
    let splits = document.splits_in(process, viewport);
    let state = |(column, split): (usize, &Split)| {
        Overlap::of(split).filter(|_| document.covered(viewport.time_of(column)).next().is_some())
    };
    let states: Vec<Option<Overlap>> = splits.iter().enumerate().map(state).collect();
    let mut column = 0;
    for run in states.chunk_by(|a, b| a == b) {
        let columns = column..column + run.len();
        column = columns.end;
        let Some(state) = run[0] else { continue };
        let (glyph, style) = state.look(&canvas.theme);
        columns.clone().for_each(|column| canvas.glyph(area.x + column as u16, area.y, glyph, style));
        // A name would claim the whole stretch for a state that may only be the commonest in it.
        let total: Split = splits[columns.clone()].iter().copied().sum();
        let share = state.time_in(&total).share_of(total.wall());
        let name = match state {
            Overlap::Neither if total.host(Host::Uncovered) * 2 > total.wall() => document.uncovered_name,
            _ => state.name(),
        };
        let label = if share >= 0.9 { format!(" {name} ") } else { format!(" {name} {} ", percent(share)) };
        if let Some(spare @ 4..) = columns.len().checked_sub(label.width()) {
            canvas.write(
                skip(area, columns.start + spare / 2),
                &label,
                Style::reset().patch(canvas.theme.text(Role::Faint)),
            );
        }
    }
}
