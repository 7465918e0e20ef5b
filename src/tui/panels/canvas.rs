//! Writing on the screen without ever leaving it, and laying out text.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::report::{cut, wrap};
use crate::trace::printable;
use crate::tui::theme::{Role, Theme};

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
}

/// One row of an area; empty past its bottom.
pub fn row(area: Rect, index: usize) -> Rect {
    let index = index.min(usize::from(area.height)) as u16;
    Rect { y: area.y + index, height: (area.height - index).min(1), ..area }
}

/// An area without its first columns.
pub fn skip(area: Rect, columns: usize) -> Rect {
    let columns = columns.min(usize::from(area.width)) as u16;
    Rect { x: area.x + columns, width: area.width - columns, ..area }
}

/// An area's first columns.
pub fn keep(area: Rect, columns: usize) -> Rect {
    Rect { width: columns.min(usize::from(area.width)) as u16, ..area }
}

/// An area with a free column on each side.
pub fn inset(area: Rect) -> Rect {
    keep(skip(area, 1), usize::from(area.width.saturating_sub(2)))
}

/// A bar whose height is a share. Anything above nothing shows, and only the whole is full.
pub fn level(share: f64) -> char {
    const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    LEVELS[if share > 0.0 { eighths(share) } else { 0 }]
}

/// The same on a scale that leaves a gap under the row above, so that the two don't read as one.
pub fn low_level(share: f64) -> char {
    level(0.75 * share)
}

/// A bar whose width is a share, from the left.
pub fn sliver(eighths: usize) -> char {
    [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'][eighths]
}

/// At least 1, and 8 only within a hundredth of the whole.
pub fn eighths(share: f64) -> usize {
    if share >= 0.99 { 8 } else { ((share * 8.0).round() as usize).clamp(1, 7) }
}

/// A horizontal bar of `width` columns.
pub fn gauge(share: f64, width: usize) -> String {
    let filled = share.clamp(0.0, 1.0) * width as f64;
    (0..width)
        .map(|column| filled - column as f64)
        .map(|rest| if rest > 0.0 { sliver(eighths(rest)) } else { ' ' })
        .collect()
}

impl Canvas<'_> {
    pub fn span(&self, text: impl AsRef<str>, role: Role) -> Span<'static> {
        Span::styled(printable(text.as_ref()).into_owned(), self.theme.text(role))
    }

    pub fn glyph(&mut self, x: u16, y: u16, glyph: char, style: Style) {
        if let Some(cell) = self.buffer.cell_mut((x, y)) {
            cell.set_char(glyph).set_style(style);
        }
    }

    /// Writes from the left of an area's first row, and gives the rest of the row.
    pub fn write(&mut self, area: Rect, text: &str, style: Style) -> Rect {
        if area.is_empty() {
            return area;
        }
        let (end, _) = self.buffer.set_stringn(area.x, area.y, cut(text, area.width.into()), area.width.into(), style);
        skip(area, usize::from(end - area.x))
    }

    pub fn text(&mut self, area: Rect, text: &str, role: Role) -> Rect {
        self.write(area, text, self.theme.text(role))
    }

    pub fn line(&mut self, area: Rect, line: &Line) -> Rect {
        line.iter().fold(area, |rest, span| self.write(rest, &span.content, line.style.patch(span.style)))
    }

    /// Writes at the right of a row, and gives what is left of it.
    pub fn line_at_right(&mut self, area: Rect, line: &Line) -> Rect {
        let free = usize::from(area.width).saturating_sub(line.width());
        self.line(skip(area, free), line);
        keep(area, free)
    }

    pub fn fill(&mut self, area: Rect, glyph: char, style: Style) {
        for at in area.positions() {
            self.buffer[at].reset();
            self.glyph(at.x, at.y, glyph, style);
        }
    }

    /// Shows lines from `scroll` on, and gives the scroll that was possible.
    pub fn page(&mut self, area: Rect, lines: &[Line], scroll: usize) -> usize {
        let scroll = scroll.min(lines.len().saturating_sub(area.height.into()));
        for (index, line) in lines.iter().skip(scroll).take(area.height.into()).enumerate() {
            self.line(inset(row(area, index)), line);
        }
        let below = lines.len().saturating_sub(scroll + usize::from(area.height));
        self.scroll_hints(area, scroll, below);
        scroll
    }

    /// Arrows in an area's last column, for lines above and below it.
    pub fn scroll_hints(&mut self, area: Rect, above: usize, below: usize) {
        for (more, y, glyph) in [(above, area.y, '↑'), (below, area.bottom().saturating_sub(1), '↓')] {
            if more > 0 && !area.is_empty() {
                self.glyph(area.right() - 1, y, glyph, self.theme.text(Role::Key));
            }
        }
    }
}

/// The first row to show of a list, with the current one in the middle.
pub fn first_shown(current: usize, count: usize, room: usize) -> usize {
    current.saturating_sub(room.saturating_sub(1) / 2).min(count.saturating_sub(room))
}

/// Wrapped text for an area.
pub struct Prose {
    pub lines: Vec<Line<'static>>,
    pub width: usize,
    theme: Theme,
}

impl Prose {
    /// Long lines are hard to read, so a wide area is not filled.
    pub fn new(canvas: &Canvas, area: Rect) -> Self {
        Self { lines: Vec::new(), width: usize::from(inset(area).width).clamp(1, 130), theme: canvas.theme }
    }

    pub fn paragraph(&mut self, text: &str, role: Role) {
        self.hanging("", Role::Plain, text, role);
    }

    /// `lead` starts the first line, and its width indents the others.
    pub fn hanging(&mut self, lead: &str, lead_role: Role, text: &str, role: Role) {
        let lead = printable(lead);
        for (index, part) in wrap(text, self.width.saturating_sub(lead.width()).max(8)).into_iter().enumerate() {
            let lead = if index == 0 { lead.to_string() } else { " ".repeat(lead.width()) };
            let spans = [(lead, lead_role), (part, role)];
            self.lines.push(spans.map(|(text, role)| Span::styled(text, self.theme.text(role))).into_iter().collect());
        }
    }

    pub fn field(&mut self, name: &str, value: &str) {
        self.hanging(&format!("{name:<11} "), Role::Faint, value, Role::Plain);
    }
}

pub fn rate(bytes_a_second: f64) -> String {
    let power = (bytes_a_second.max(1.0).log10() as usize / 3).min(4);
    let value = bytes_a_second / 1000f64.powi(power as i32);
    format!("{value:.*} {}/s", usize::from(value < 9.95), ["B", "kB", "MB", "GB", "TB"][power])
}
