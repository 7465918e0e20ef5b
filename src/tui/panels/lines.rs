//! One timeline: each line's name at the left, and its spans or its counter beside that.

use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, inset, keep, row, skip};
use super::{bars, counters, flame, header};
use crate::report::cut;
use crate::trace::Layer;
use crate::tui::state::{Content, Focus, Line, PaneRegions, Second, View};
use crate::tui::theme::Role;

pub fn draw(canvas: &mut Canvas, view: &View, index: usize) {
    let (pane, PaneRegions { caption, lines: area, pitch }) = (&view.panes[index], view.regions.panes[index]);
    draw_caption(canvas, caption, view, index);
    let (outline, gutter) = (&pane.outline, usize::from(view.regions.gutter));
    if outline.lines.is_empty() {
        canvas.text(
            skip(area, gutter),
            if view.is_live { "No spans yet." } else { "This trace has no spans." },
            Role::Faint,
        );
    }
    let viewport = pane.viewport(&view.camera.viewport);
    let mut above: Option<&Line> = None;
    for (place, shown) in outline.shown().into_iter().enumerate() {
        let (line, whole) = (&outline.lines[shown], row(area, place * usize::from(pitch)));
        if whole.is_empty() {
            break;
        }
        let axis = skip(whole, gutter);
        let scale = match &line.content {
            Content::Spans(lane) => {
                bars::draw(canvas, axis, view, index, *lane);
                None
            }
            Content::Overlap(process) => {
                counters::draw_overlap(canvas, axis, &pane.document, *process, &viewport);
                None
            }
            &Content::Sampled(number, row) => {
                flame::draw(canvas, axis, view, index, (number, row));
                None
            }
            Content::Series(series) => counters::draw_series(canvas, axis, &pane.document.series[*series], &viewport),
            Content::Counters(names) => {
                canvas.text(axis, names, Role::Faint);
                None
            }
            counter => counters::draw(canvas, axis, &pane.document, counter, &viewport),
        };
        let is_current = index == view.active && shown == outline.current && view.cursor.is_some();
        let has_heading = above.is_none_or(|above| !above.shares_heading_with(line));
        let name = Name { line, has_heading, scale, is_current, has_keys: view.panel.focus == Focus::Timeline };
        name.draw(canvas, keep(whole, gutter));
        above = Some(line);
    }
    draw_backdrop(canvas, skip(area, gutter), view, index);
    let (above, below) = outline.out_of_sight();
    canvas.scroll_hints(keep(area, gutter), above, below);
}

fn draw_caption(canvas: &mut Canvas, area: Rect, view: &View, index: usize) {
    let role = match (&view.second, index) {
        (None, _) => return,
        (Some(Second::Other), _) => ["A", "B"][index].to_owned(),
        (Some(Second::RunBefore), _) => ["B, this run", "A, the run before"][index].to_owned(),
        (Some(Second::Predicted(_)), 0) => "As it ran".to_owned(),
        (Some(Second::Predicted(fix)), _) => format!("Predicted {fix}"),
    };
    canvas.fill(area, ' ', canvas.theme.shade());
    let rest =
        canvas.text(inset(area), &format!("{role}  "), if index == view.active { Role::Key } else { Role::Strong });
    let document = &view.panes[index].document;
    // A prediction has no operators, so its overlap would look like a loss beside one that counts them.
    let has_operators = view.panes[0].document.trace.tracks().iter().any(|track| track.key.layer == Layer::Operators);
    let lacks_work = index == 1 && matches!(view.second, Some(Second::Predicted(_))) && has_operators;
    let figures = if lacks_work { header::blocked(canvas, document) } else { header::figures(canvas, document) };
    header::describe(canvas, rest, document, &figures);
}

struct Name<'a> {
    line: &'a Line,
    has_heading: bool,
    /// What a counter's full height stands for.
    scale: Option<String>,
    is_current: bool,
    has_keys: bool,
}

impl Name<'_> {
    fn draw(&self, canvas: &mut Canvas, gutter: Rect) {
        let (line, area) = (self.line, inset(gutter));
        let heading = if self.has_heading { &*line.heading } else { "" };
        let suffix = match (&self.scale, line.hidden) {
            (_, 1..) => format!(" +{}", line.hidden),
            (Some(scale), _) => format!(" {scale}"),
            (None, _) => String::new(),
        };
        let width = usize::from(area.width);
        let room =
            width.saturating_sub(suffix.width() + heading.width().min(width / 3) + usize::from(!heading.is_empty()));
        let title = match &*line.title {
            "" if self.is_current => "·".to_owned(),
            _ if line.heads_a_process() && heading.width() + line.title.width() + suffix.width() >= width => {
                String::new()
            }
            title if heading.width() + title.width() + suffix.width() >= width => shortened(&abbreviated(title), room),
            title => title.to_owned(),
        };
        let role = if matches!(line.content, Content::Spans(_)) { Role::Plain } else { Role::Faint };
        let left = canvas.line_at_right(area, &vec![canvas.span(title, role), canvas.span(suffix, Role::Faint)].into());
        let heading = shortened(heading, usize::from(left.width).saturating_sub(1));
        canvas.text(left, &heading, if line.heads_a_process() { Role::Key } else { Role::Strong });
        if line.is_pinned {
            canvas.text(gutter, "•", Role::Key);
        }
        if self.is_current {
            canvas.buffer.set_style(area, if self.has_keys { canvas.theme.focus() } else { canvas.theme.shade() });
        }
    }
}

fn abbreviated(title: &str) -> String {
    let short = match title.strip_prefix("stream ") {
        _ if title == "operators" => "ops",
        // "7 ranges" would read as a count.
        Some(rest) if rest.contains(' ') && rest.starts_with(|c: char| c.is_ascii_digit()) => {
            return format!("#{rest}");
        }
        Some(rest) if rest.contains(' ') || rest.len() > 4 => rest,
        _ => title,
    };
    short.to_owned()
}

/// Names in a group mostly differ at their ends, as "stream 17" and "stream 18" do, so those are kept.
fn shortened(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    if let Some((_, given)) = name.strip_prefix("thread ").and_then(|rest| rest.strip_suffix(')')?.split_once(" (")) {
        return shortened(given, width);
    }
    if let Some(number) = name.strip_prefix("thread ") {
        return shortened(number, width);
    }
    let tail: String = name.chars().skip(name.chars().count().saturating_sub(width / 2)).collect();
    cut(&format!("{}{tail}", cut(name, width.saturating_sub(tail.width()))), width)
}

/// What shows through where nothing is drawn: left-out time, the cursor and the area.
fn draw_backdrop(canvas: &mut Canvas, axis: Rect, view: &View, index: usize) {
    let (pane, viewport, theme) = (&view.panes[index], &view.camera.viewport, canvas.theme);
    let area = view.measures.area.map(|area| viewport.columns_of(area)).unwrap_or_default();
    let cursor = view
        .cursor
        .filter(|_| view.pane().selected_time().is_none() && area.is_empty())
        .and_then(|cursor| viewport.column_of(cursor));
    for (column, x) in (axis.x..axis.right()).enumerate() {
        let glyph = match pane.document.is_left_out(pane.in_trace(viewport.time_of(column))) {
            _ if cursor == Some(column) => Some('│'),
            is_left_out => is_left_out.then_some('╱'),
        };
        if glyph.is_none() && !area.contains(&column) {
            continue;
        }
        for y in axis.y..axis.bottom() {
            let cell = &mut canvas.buffer[(x, y)];
            if cell.bg != Color::Reset || cell.modifier.contains(Modifier::REVERSED) {
                continue;
            }
            if let Some(glyph) = glyph.filter(|_| cell.symbol() == " ") {
                cell.set_char(glyph).set_style(theme.text(Role::Rule));
            }
            if area.contains(&column) {
                cell.set_style(theme.shade());
            }
        }
    }
}
