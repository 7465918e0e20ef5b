//! A row of sampled code. Samples are estimates, so they are never solid bars: they are text on the terminal's own
//! background, between round brackets, with ends placed only to a whole column.

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, keep, skip};
use super::tree::style_of;
use crate::report::cut;
use crate::timeline::{Viewport, mains};
use crate::trace::{Interval, ThreadState, percent};
use crate::tui::flame::{Bar, Flame, FlameRow};
use crate::tui::paths::{PathId, Paths};
use crate::tui::state::View;
use crate::tui::theme::Role;

/// In columns. Narrower code is drawn only as its filling.
const NARROWEST_BAR: usize = 3;
/// A crowd of narrow bars is named from this many columns on, if one line has this share of it.
const NARROWEST_CROWD: usize = 12;
const LEAST_SHARE: f64 = 0.25;

/// A state's filling, its colour and its name.
pub fn look(state: ThreadState) -> (char, Role, &'static str) {
    match state {
        ThreadState::Unknown => ('.', Role::Faint, "state unknown"),
        ThreadState::Running => ('.', Role::Faint, "running"),
        ThreadState::Asleep => ('z', Role::Overview, "asleep"),
        ThreadState::WaitingForInterpreterLock => ('x', Role::Warning, "waiting for the interpreter lock"),
        ThreadState::CollectingGarbage => ('%', Role::Bad, "collecting garbage"),
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View, index: usize, (number, row): (usize, FlameRow)) {
    let (pane, theme) = (&view.panes[index], canvas.theme);
    let (flame, viewport) = (&pane.document.flames[number], pane.viewport(&view.camera.viewport));
    let (lane, window) = (flame.lane(row), viewport.window());
    let bars = mains(lane, &viewport);
    let state_of = |bar: Option<usize>| bar.map(|bar| flame.state(bar));
    let states: Vec<Option<ThreadState>> = match row {
        FlameRow::Depth(_) => bars.iter().map(|bar| bar.and(Some(ThreadState::Unknown))).collect(),
        FlameRow::State => bars.iter().copied().map(state_of).collect(),
        FlameRow::Folded => mains(flame.lane(FlameRow::State), &viewport).into_iter().map(state_of).collect(),
    };
    for (x, state) in (area.x..area.right()).zip(&states) {
        if let Some((glyph, role, _)) = state.map(look) {
            canvas.glyph(x, area.y, glyph, theme.text(role));
        }
    }
    if row == FlameRow::Folded {
        name_crowds(canvas, area, &pane.document.paths, flame, &viewport, &bars, &states);
    }
    let mut column = 0;
    for run in bars.chunk_by(|a, b| a == b) {
        let mut inner = column..column + run.len();
        column = inner.end;
        let Some(bar) = run[0].filter(|_| run.len() >= NARROWEST_BAR) else { continue };
        let name = flame.path(row, bar).map(|path| pane.document.paths.name(path));
        let style_in = |state| name.map_or(theme.text(look(state).1), |name| style_of(&theme, name.origin));
        let style = style_in(states[inner.start].unwrap_or(ThreadState::Unknown));
        if lane.time(bar).start >= window.start {
            canvas.glyph(area.x + inner.start as u16, area.y, '(', style);
            inner.start += 1;
        }
        if lane.time(bar).end <= window.end {
            inner.end -= 1;
            canvas.glyph(area.x + inner.end as u16, area.y, ')', style);
        }
        // The text lies within one state, and leaves some of it showing, so that it hides none.
        let (mut start, mut widest) = (inner.start, 0..0);
        for alike in states[inner.clone()].chunk_by(|a, b| a == b) {
            widest = if alike.len() > widest.len() { start..start + alike.len() } else { widest };
            start += alike.len();
        }
        let Some(state) = states[widest.start].filter(|_| widest.len() >= 5) else { continue };
        let is_plain = matches!(state, ThreadState::Unknown | ThreadState::Running);
        // A space parts the text from a state's filling, or "train.py:2%%" would read as a share.
        let room = widest.len() - usize::from(!is_plain) - usize::from(!is_plain || widest.end < inner.end);
        let texts = match name {
            None => vec![look(state).2.to_owned()],
            Some(name) if is_plain => vec![name.title.clone(), name.short_title(room)],
            Some(name) => {
                vec![format!("{}, {}", name.title, look(state).2), name.title.clone(), name.short_title(room)]
            }
        };
        let text = texts.iter().find(|text| text.width() <= room).unwrap_or(&texts[texts.len() - 1]);
        let rest = canvas.write(keep(skip(area, widest.start), room), text, style_in(state));
        if usize::from(rest.x - area.x) < widest.end {
            canvas.glyph(rest.x, area.y, ' ', style);
        }
    }
    if let Some(Bar { index, .. }) = pane.sampled.filter(|bar| (bar.flame, bar.row) == (number, row)) {
        let columns = viewport.columns_of(lane.time(index));
        let first = bars.iter().position(|&bar| bar == Some(index));
        let width = bars.iter().filter(|&&bar| bar == Some(index)).count();
        match first.filter(|_| width >= NARROWEST_BAR) {
            Some(first) => canvas.buffer.set_style(keep(skip(area, first), width), theme.shade().bold().not_dim()),
            None => drop(canvas.text(keep(skip(area, columns.start), columns.len()), "◆", Role::Strong)),
        }
    }
}

/// Zoomed out, a loop is all narrow bars. Each such stretch gets its commonest line, with the exact share.
fn name_crowds(
    canvas: &mut Canvas,
    area: Rect,
    paths: &Paths,
    flame: &Flame,
    viewport: &Viewport,
    bars: &[Option<usize>],
    states: &[Option<ThreadState>],
) {
    let is_narrow = bars.chunk_by(|a, b| a == b).flat_map(|run| vec![run.len() < NARROWEST_BAR; run.len()]);
    let looks: Vec<_> = is_narrow.zip(states).collect();
    let mut column = 0;
    for crowd in looks.chunk_by(|a, b| a == b) {
        let columns = column..column + crowd.len();
        column = columns.end;
        if !crowd[0].0 || crowd.len() < NARROWEST_CROWD {
            continue;
        }
        let mut seen: Vec<PathId> =
            bars[columns.clone()].iter().filter_map(|&bar| flame.path(FlameRow::Folded, bar?)).collect();
        seen.sort();
        seen.dedup();
        let time = Interval::new(viewport.edge(columns.start), viewport.edge(columns.end));
        let most = seen.into_iter().map(|path| (flame.share_of(path, time), path)).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((share, path)) = most.filter(|&(share, _)| share >= LEAST_SHARE) else { continue };
        let (name, share) = (paths.name(path), percent(share));
        // Three spaces, and a column of filling.
        let room = crowd.len() - share.len() - 4;
        let title = if name.title.width() <= room { name.title.clone() } else { cut(&name.short_title(room), room) };
        let text = format!(" {title} {share} ");
        let start = columns.start + (crowd.len() - text.width()) / 2;
        canvas.write(skip(area, start), &text, style_of(&canvas.theme, name.origin));
    }
}
