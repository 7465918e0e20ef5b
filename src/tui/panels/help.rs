//! The key table and the legend, in as many columns as fit.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::bars::pattern;
use super::canvas::{Canvas, keep, skip};
use super::counters::Overlap;
use super::flame::look;
use crate::timeline::Class;
use crate::trace::{Direction, ThreadState};
use crate::tui::keys::{Binding, SECTIONS};
use crate::tui::theme::{Emphasis, Role};

const COLUMN: usize = 62;

/// Gives the scroll that was possible.
pub fn draw(canvas: &mut Canvas, area: Rect, scroll: usize) -> usize {
    let mut blocks: Vec<Vec<Line>> = SECTIONS
        .iter()
        .map(|section| {
            [canvas.span(section.title, Role::Strong).into()]
                .into_iter()
                .chain(section.bindings.iter().map(|binding| key_line(canvas, binding)))
                .collect()
        })
        .collect();
    blocks.extend([mouse(canvas), legend(canvas)]);

    let count = (usize::from(area.width) / COLUMN).clamp(1, 3);
    let fair = blocks.iter().map(|block| block.len() + 1).sum::<usize>().div_ceil(count);
    let mut columns = vec![Vec::new()];
    for block in blocks {
        if columns.len() < count
            && columns.last().is_some_and(|column: &Vec<Line>| column.len() + block.len() / 2 > fair)
        {
            columns.push(Vec::new());
        }
        columns.last_mut().expect("there is one").extend([Line::default()].into_iter().chain(block));
    }
    let width = usize::from(area.width) / count;
    let pages = columns
        .iter()
        .enumerate()
        .map(|(index, lines)| canvas.page(keep(skip(area, index * width), width), lines, scroll));
    pages.max().unwrap_or(0)
}

fn entry(canvas: &Canvas, mut lead: Vec<Span<'static>>, does: &str) -> Line<'static> {
    let used: usize = lead.iter().map(Span::width).sum();
    lead.push(canvas.span(format!("{:pad$}{does}", "", pad = 18usize.saturating_sub(used).max(1)), Role::Plain));
    [Span::raw("  ")].into_iter().chain(lead).collect()
}

fn key_line(canvas: &Canvas, binding: &Binding) -> Line<'static> {
    let keys = binding.keys();
    let others: Vec<String> = keys[1..].iter().map(|keys| keys.join(" ")).collect();
    entry(
        canvas,
        vec![
            canvas.span(keys[0].join(" "), Role::Key),
            canvas.span(format!("  {}", others.join("  ")).trim_end(), Role::Faint),
        ],
        binding.does,
    )
}

fn mouse(canvas: &Canvas) -> Vec<Line<'static>> {
    let uses = [
        ("Click", "Select; on a row's name, fold"),
        ("Drag", "Measure an area; on the ruler, pan"),
        ("Wheel", "Zoom; on names or tabs, scroll"),
        ("Shift-drag", "Copy text, in most terminals"),
    ];
    let lines = uses.map(|(gesture, does)| entry(canvas, vec![canvas.span(gesture, Role::Key)], does));
    [canvas.span("Mouse", Role::Strong).into()].into_iter().chain(lines).collect()
}

fn legend(canvas: &Canvas) -> Vec<Line<'static>> {
    use Class::*;
    let theme = canvas.theme;
    let bar = |class, emphasis| {
        vec![Span::styled(pattern(class).to_string().repeat(8), theme.paint(class, 0, emphasis).pattern)]
    };
    let mark = |text: &'static str, emphasis| vec![Span::styled(text, theme.paint(Kernel, 0, emphasis).mark)];
    let mut lines = vec![canvas.span("Legend", Role::Strong).into()];
    for class in
        [Kernel, CopyToDevice, CopyToHost, OtherCopy, Memset, Call, Blocked, HostWork, Operator, Range, Unrecorded]
    {
        lines.push(entry(canvas, bar(class, Emphasis::Normal), class.name()));
    }
    lines.extend([
        entry(canvas, bar(Inferred(Direction::HostToDevice), Emphasis::Normal), "inferred: its start was not measured"),
        entry(canvas, bar(Bound, Emphasis::Normal), "bound: it ran somewhere in here"),
        entry(canvas, vec![canvas.span("········", Role::Faint)], "launched, but still queued"),
        entry(canvas, mark("▁▂▃▄▅▆▇█", Emphasis::Normal), "many spans: height is the busy share"),
        entry(canvas, mark("◆", Emphasis::Selected), "the selection, where it is narrow"),
        entry(canvas, mark("◇", Emphasis::Linked), "its call, GPU work or pair; a hit"),
        entry(canvas, vec![canvas.span("╱╱╱╱╱╱╱╱", Role::Rule)], "left out by --range"),
    ]);
    lines.push(entry(canvas, vec![canvas.span("(code..)", Role::Faint)], "sampled code: its times are estimates"));
    for state in [ThreadState::Asleep, ThreadState::WaitingForInterpreterLock, ThreadState::CollectingGarbage] {
        let (glyph, role, name) = look(state);
        lines.push(entry(canvas, vec![canvas.span(glyph.to_string().repeat(8), role)], name));
    }
    for state in Overlap::ALL {
        let (glyph, style) = state.look(&theme);
        lines.push(entry(
            canvas,
            vec![Span::styled(glyph.to_string().repeat(8), style)],
            &format!("overlap row: {}", state.meaning()),
        ));
    }
    lines
}
