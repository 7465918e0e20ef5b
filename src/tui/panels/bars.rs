//! A lane's spans. A span that is wide enough is a bar with its ends placed to an eighth of a column. Where spans are
//! narrower than a column, the height of the glyph is their exact share of it. Nothing is ever drawn as nothing.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, eighths, keep, level, skip, sliver};
use super::lighting::Lighting;
use crate::timeline::{Cell, Class, LaneRef, Viewport};
use crate::trace::{Interval, Kind, Lane, Nanos};
use crate::tui::state::{Pane, View};
use crate::tui::theme::{Colors, Emphasis, Paint, Role};

/// So many names start with these that they go first when room is short.
const COMMON_PREFIXES: [&str; 3] = ["cuda", "aten::", "autograd::engine::evaluate_function: "];

/// What fills a bar, so that kinds differ without colour too.
pub fn pattern(class: Class) -> char {
    match class {
        Class::Kernel | Class::Call | Class::Operator | Class::PythonFrame | Class::Range => ' ',
        Class::CopyToDevice => '›',
        Class::CopyToHost => '‹',
        Class::OtherCopy => '=',
        Class::Memset => '0',
        Class::HostWork => '+',
        Class::Blocked => '░',
        Class::Inferred(_) => '≈',
        Class::Bound => '~',
        Class::Note => '╌',
        Class::Unrecorded => '?',
    }
}

struct Row<'a> {
    pane: &'a Pane,
    at: LaneRef,
    lane: &'a Lane,
    viewport: Viewport,
    cells: Vec<Cell>,
    emphases: Vec<Emphasis>,
    area: Rect,
}

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View, index: usize, at: LaneRef) {
    let pane = &view.panes[index];
    let viewport = pane.viewport(&view.camera.viewport);
    let cells = pane.document.cells(at, &viewport);
    let Lighting { emphases, pinpoints } = Lighting::of(view, index, at, &viewport, &cells);
    let row = Row { pane, at, lane: at.get(&pane.document.trace), viewport, cells, emphases, area };
    row.draw_queue(canvas);
    let with = |is_it: fn(usize) -> bool| row.cells.iter().filter(|cell| is_it(cell.spans.len())).count();
    let is_crowded = 3 * with(|spans| spans > 1) > with(|spans| spans == 1);
    let mut column = 0;
    for run in row.cells.chunk_by(|a, b| a.main == b.main) {
        let columns = column..column + run.len();
        column = columns.end;
        if let Some((span, class)) = run[0].main {
            row.draw_run(canvas, columns, span, class, is_crowded);
        }
    }
    for (column, emphasis) in pinpoints {
        let glyph = if emphasis == Emphasis::Selected { '◆' } else { '◇' };
        row.put(canvas, column, glyph, Style::reset().patch(canvas.theme.paint(Class::Kernel, 0, emphasis).label));
    }
}

impl Row<'_> {
    fn put(&self, canvas: &mut Canvas, column: usize, glyph: char, style: Style) {
        canvas.glyph(self.area.x + column as u16, self.area.y, glyph, style);
    }

    /// Dots where the stream is idle although its next operation was launched; bolder for the selection's own wait.
    fn draw_queue(&self, canvas: &mut Canvas) {
        let document = &self.pane.document;
        if !document.queues.has_waits(self.at) {
            return;
        }
        let launched = |index| document.queues.launched(&document.trace, self.at, index);
        let own = self.pane.selected.iter().chain(self.pane.linked.first()).find(|&&span| LaneRef::of(span) == self.at);
        let own_wait =
            own.and_then(|span| Some(Interval::new(launched(span.index as usize)?, document.time(*span).start)));
        for (column, cell) in self.cells.iter().enumerate().filter(|(_, cell)| cell.main.is_none()) {
            let time = self.viewport.time_of(column);
            if own_wait.is_some_and(|wait| wait.intersection(time).is_some()) {
                self.put(canvas, column, '•', canvas.theme.text(Role::Warning));
            } else if launched(cell.spans.end).is_some_and(|launch| launch < time.end) {
                self.put(canvas, column, '·', canvas.theme.text(Role::Faint));
            }
        }
    }

    /// Neighbours alternate in shade, unless they are so narrow that it would only be noise.
    fn paint(&self, canvas: &Canvas, span: usize, class: Class, emphasis: Emphasis) -> Paint {
        let variant = if self.lane.duration(span) >= self.viewport.cell * 3 { span as u32 } else { 0 };
        canvas.theme.paint(class, variant, emphasis)
    }

    /// Columns that one span stands for.
    fn draw_run(&self, canvas: &mut Canvas, columns: Range<usize>, span: usize, class: Class, is_crowded: bool) {
        let time = self.lane.time(span);
        let is_wide = time.duration() >= self.viewport.cell;
        let mut solid = columns.end..columns.end;
        let mut last_paint = None;
        for column in columns {
            let (cell, emphasis, window) = (&self.cells[column], self.emphases[column], self.viewport.time_of(column));
            let paint = match last_paint {
                Some((was, paint)) if was == emphasis => paint,
                _ => last_paint.insert((emphasis, self.paint(canvas, span, class, emphasis))).1,
            };
            let share = cell.busy.share_of(self.viewport.cell);
            let is_alone = cell.spans.len() == 1;
            let is_full = share >= if is_wide && !is_alone { 0.8 } else { 0.93 };
            let (glyph, style) = if is_full && is_wide {
                self.shared_edge(canvas, column, span, class, paint).unwrap_or_else(|| {
                    solid = solid.start.min(column)..column + 1;
                    (pattern(class), paint.pattern)
                })
            } else if class == Class::Note || (is_full && class.is_hollow()) {
                (pattern(class), paint.mark)
            } else if is_alone && is_wide && time.start > window.start && !canvas.theme.is_ascii {
                // There are no glyphs that grow from the right, but reversing one from the left makes one.
                (sliver(8 - eighths(share)), paint.block.reversed())
            } else if is_alone && (is_wide || !is_crowded) {
                (sliver(eighths(share)), paint.block)
            } else {
                (level(share.max(f64::MIN_POSITIVE)), paint.block)
            };
            self.put(canvas, column, glyph, style);
        }
        if !solid.is_empty() {
            self.finish_bar(canvas, solid, span, class);
        }
    }

    /// In a bar's end cell, the spans of other classes: the one that stands for them, its class, and their time.
    fn strangers(&self, column: usize, span: usize, class: Class) -> Option<(usize, Class, Nanos)> {
        const MOST_READ: usize = 32;
        let (cell, window) = (&self.cells[column], self.viewport.time_of(column));
        let side = if cell.spans.start < span { cell.spans.start..span } else { span + 1..cell.spans.end };
        let class_of = |other: usize| Class::of(self.pane.document.trace.labels.get(self.lane.labels()[other]));
        let inside = |other: usize| self.lane.time(other).intersection(window).unwrap_or_default().duration();
        if side.is_empty() {
            None
        } else if class == Class::Blocked {
            let nearest = span.clamp(side.start, side.end - 1);
            (cell.blocked < cell.busy).then(|| (nearest, class_of(nearest), cell.busy - cell.blocked))
        } else if cell.blocked > Nanos::ZERO {
            Some((self.lane.longest(side)?, Class::Blocked, cell.blocked))
        } else if side.len() > MOST_READ {
            let longest = self.lane.longest(side).filter(|&longest| class_of(longest) != class)?;
            Some((longest, class_of(longest), cell.busy - inside(span)))
        } else {
            let others = side.filter(|&other| class_of(other) != class);
            let most = others.clone().max_by_key(|&other| inside(other))?;
            Some((most, class_of(most), others.map(inside).sum()))
        }
    }

    /// A bar's end cell that also holds another class shows both by their shares, however small the other's is.
    fn shared_edge(
        &self,
        canvas: &Canvas,
        column: usize,
        span: usize,
        class: Class,
        paint: Paint,
    ) -> Option<(char, Style)> {
        let (other, other_class, time) = self.strangers(column, span, class)?;
        let beside = if other < span { column.wrapping_sub(1) } else { column + 1 };
        let is_main_beside =
            self.cells.get(beside).is_some_and(|cell| cell.main.is_some_and(|(main, _)| main == other));
        let emphasis = if is_main_beside { self.emphases[beside] } else { self.emphases[column].min(Emphasis::Normal) };
        let (ours, theirs) = (paint.block, self.paint(canvas, other, other_class, emphasis).block);
        let width = eighths(time.share_of(self.viewport.cell)).min(7);
        Some(match canvas.theme.colors {
            Colors::None => ('▏', paint.pattern),
            _ if other < span => (sliver(width), Style { bg: ours.fg, ..theirs }),
            _ => (sliver(8 - width), Style { bg: theirs.fg, ..ours }),
        })
    }

    /// Parts a bar from the one before it, and writes on it.
    fn finish_bar(&self, canvas: &mut Canvas, columns: Range<usize>, span: usize, class: Class) {
        let emphasis = self.emphases[columns.start + columns.len() / 2];
        let paint = self.paint(canvas, span, class, emphasis);
        let before = columns.start.checked_sub(1).and_then(|before| self.cells[before].main);
        let looks_alike = |(other, its_class): (usize, Class)| {
            other != span && (its_class == class || canvas.theme.colors == Colors::None)
        };
        let follows_another = before.is_some_and(looks_alike) || self.cells[columns.start].spans.start < span;
        let is_bracketed = emphasis == Emphasis::Selected && canvas.theme.colors == Colors::None;
        if is_bracketed {
            self.put(canvas, columns.end - 1, ']', paint.label);
            self.put(canvas, columns.start, '[', paint.label);
        } else if follows_another && (columns.len() > 1 || pattern(class) == ' ') {
            self.put(canvas, columns.start, '▏', paint.pattern);
        }
        let kept_for_pattern = if class.is_hollow() { 2 } else { 0 };
        let lead = usize::from(follows_another || is_bracketed);
        let room = columns.len().saturating_sub(lead + usize::from(is_bracketed) + kept_for_pattern);
        if room >= 4 {
            canvas.write(
                keep(skip(self.area, columns.start + lead), room),
                &self.label(span, class, room, lead == 0),
                paint.label,
            );
        }
    }

    /// The most that fits. A name loses whole words before it loses letters.
    fn label(&self, span: usize, class: Class, room: usize, wants_margin: bool) -> String {
        let id = self.lane.labels()[span];
        let (name, label) = (self.pane.document.caption(id), self.pane.document.trace.labels.get(id));
        if name.width() > room {
            let shorter = name.rmatch_indices(", ").chain(name.rmatch_indices(" (")).map(|(end, _)| &name[..end]);
            let direction = name.split(' ').take(usize::from(label.kind == Kind::Copy));
            let bare = COMMON_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
            return shorter.chain(direction).find(|short| short.width() <= room).or(bare).unwrap_or(name).to_owned();
        }
        let duration = self.lane.duration(span);
        let full = match class {
            Class::Blocked => format!("{name}: blocked {duration}"),
            _ => format!("{name}  {}{duration}", label.certainty.sign()),
        };
        let text = if full.width() + 2 <= room { &full } else { name };
        let spare = room - text.width();
        format!("{}{text}{}", if wants_margin && spare > 1 { " " } else { "" }, if spare > 0 { " " } else { "" })
    }
}
