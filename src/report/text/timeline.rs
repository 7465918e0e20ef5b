//! The timeline in characters. A cell's height is the share of its time that is busy.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io;

use unicode_width::UnicodeWidthStr;

use super::{PART_INKS, Sheet};
use crate::analysis::overlap::Split;
use crate::report::picture::{self, Picture, Room, Strip};
use crate::report::{Ink, Page, cut, fit};
use crate::timeline::{self, Cell, Class, Queues};
use crate::trace::{Direction, Nanos, Trace};

/// Columns left of the first cell.
const MARGIN: usize = 16;

pub fn room(page: Page) -> Room {
    Room { columns: page.width - MARGIN, threads: 4, stream_rows: 16, depth: 1 }
}

/// What a cell shows, in the legend's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Working,
    Copying,
    /// Busy for so many eighths.
    Partly(usize),
    Blocked,
    Range,
    Queued,
    Inferred,
    Bound,
    Unrecorded,
    Idle,
}

impl Mark {
    fn of(cell: &Cell, width: Nanos) -> Self {
        let Some((_, class)) = cell.main else { return Self::Idle };
        let eighths = ((8.0 * cell.busy.share_of(width)).round() as usize).max(1);
        match class {
            Class::Inferred(_) if eighths > 4 => Self::Inferred,
            Class::Bound => Self::Bound,
            Class::Unrecorded => Self::Unrecorded,
            Class::Blocked if eighths > 4 => Self::Blocked,
            Class::Range if eighths > 4 => Self::Range,
            _ if eighths < 8 => Self::Partly(eighths),
            Class::CopyToDevice | Class::CopyToHost | Class::OtherCopy | Class::Memset => Self::Copying,
            _ => Self::Working,
        }
    }

    fn glyph(self) -> &'static str {
        match self {
            Self::Working => "█",
            Self::Copying => "▓",
            Self::Partly(eighths) => ["▁", "▂", "▃", "▄", "▅", "▆", "▇"][eighths - 1],
            Self::Blocked => "░",
            Self::Range => "─",
            Self::Queued => "·",
            Self::Inferred => "≈",
            Self::Bound => "~",
            Self::Unrecorded => "?",
            Self::Idle => " ",
        }
    }

    fn meaning(self) -> Option<&'static str> {
        Some(match self {
            Self::Working => "█ busy",
            Self::Copying => "▓ copy or memset",
            Self::Partly(_) => "▁▄▇ partly busy",
            Self::Blocked => "░ blocked",
            Self::Queued => "· queued",
            Self::Inferred => "≈ start inferred",
            Self::Bound => "~ ran somewhere in here",
            Self::Unrecorded => "? not recorded or left out",
            Self::Range | Self::Idle => return None,
        })
    }
}

fn ink(class: Class) -> Ink {
    match class {
        Class::Kernel | Class::Bound => Ink::Green,
        Class::CopyToDevice | Class::Inferred(Direction::HostToDevice) => Ink::Cyan,
        Class::CopyToHost | Class::Inferred(Direction::DeviceToHost) => Ink::Yellow,
        Class::OtherCopy | Class::Inferred(_) | Class::Memset | Class::Range => Ink::Magenta,
        Class::Blocked => Ink::Red,
        Class::Call | Class::HostWork | Class::Operator | Class::PythonFrame => Ink::Blue,
        Class::Note | Class::Unrecorded => Ink::Faint,
    }
}

pub(super) fn write(sheet: &mut Sheet, trace: &Trace, picture: &Picture, with_overlap: bool) -> io::Result<()> {
    sheet.section("Timeline", picture.part.as_deref())?;
    sheet.line(&[(Ink::Faint, &ruler(picture))])?;
    // Finding queued work joins every operation with its call, and only an idle cell needs it.
    let queues = OnceCell::new();
    let mut used = BTreeSet::new();
    for band in &picture.bands {
        sheet.line(&[(Ink::Plain, "  "), (Ink::Plain, &cut(&band.title, sheet.page.width - 2))])?;
        for strip in &band.strips {
            let marks = marks(trace, picture, strip, &queues);
            used.extend(marks.iter().map(|&mark| if let Mark::Partly(_) = mark { Mark::Partly(1) } else { mark }));
            let title = format!("    {} ", fit(&strip.title, MARGIN - 5));
            write_row(sheet, (Ink::Faint, &title), draw(trace, strip, &marks))?;
        }
    }
    if let Some(left_out) = &picture.left_out {
        sheet.paragraph((Ink::Plain, "  "), Ink::Faint, left_out)?;
    }
    let mut legends = vec![used.iter().filter_map(|mark| mark.meaning()).collect::<Vec<_>>()];
    if with_overlap {
        let glyphs: Vec<_> = picture.overlap.iter().map(overlap_glyph).collect();
        let mut legend = vec!["mostly:", "█ both", "h host only", "g GPU only", ". neither"];
        legend.extend(glyphs.iter().any(|(_, glyph)| *glyph == "?").then_some("? unproven"));
        legends.push(legend);
        let pieces = glyphs.into_iter().map(|(ink, glyph)| (ink, glyph.to_owned()));
        write_row(sheet, (Ink::Plain, &fit("  overlap", MARGIN)), pieces)?;
    }
    sheet.line(&[])?;
    for (name, legend) in ["rows", "overlap"].into_iter().zip(legends).filter(|(_, legend)| !legend.is_empty()) {
        let mut lines = vec![String::new()];
        for entry in legend {
            match lines.last_mut().filter(|line| line.width() + entry.width() <= sheet.page.width - MARGIN) {
                Some(line) => line.extend([entry, "  "]),
                None => lines.push(format!("{entry}  ")),
            }
        }
        for (index, line) in lines.iter().enumerate() {
            let name = format!("  {}", if index == 0 { name } else { "" });
            sheet.line(&[(Ink::Faint, &fit(&name, MARGIN)), (Ink::Faint, line)])?;
        }
    }
    Ok(())
}

/// Neighbours of one colour share one escape sequence.
fn write_row(sheet: &mut Sheet, title: (Ink, &str), pieces: impl IntoIterator<Item = (Ink, String)>) -> io::Result<()> {
    let mut runs: Vec<(Ink, String)> = Vec::new();
    for (ink, text) in pieces {
        match runs.last_mut().filter(|run| run.0 == ink) {
            Some(run) => run.1 += &text,
            None => runs.push((ink, text)),
        }
    }
    sheet.line(&[title].into_iter().chain(runs.iter().map(|(ink, text)| (*ink, &text[..]))).collect::<Vec<_>>())
}

fn ruler(picture: &Picture) -> String {
    let mut ruler = String::new();
    for tick in timeline::ticks(&picture.viewport, picture.origin) {
        let has_room = tick.column + 1 + tick.label.width() <= picture.viewport.columns;
        ruler = format!("{ruler:<width$}╷{}", if has_room { &tick.label } else { "" }, width = MARGIN + tick.column);
    }
    ruler
}

fn marks(trace: &Trace, picture: &Picture, strip: &Strip, queues: &OnceCell<Queues>) -> Vec<Mark> {
    let viewport = &picture.viewport;
    let is_stream = trace.track(strip.lane.track).key.operations_of().is_some();
    let mark = |(column, cell): (usize, &Cell)| {
        let launched = || queues.get_or_init(|| Queues::new(trace)).launched(trace, strip.lane, cell.spans.end);
        match Mark::of(cell, viewport.cell) {
            Mark::Idle if is_stream && launched().is_some_and(|at| at < viewport.edge(column + 1)) => Mark::Queued,
            mark => mark,
        }
    };
    strip.cells.iter().enumerate().map(mark).collect()
}

/// Each run of cells that one span fills carries its name, if there is room.
fn draw(trace: &Trace, strip: &Strip, marks: &[Mark]) -> Vec<(Ink, String)> {
    const SHORTEST_NAMED: usize = 7;
    let cells: Vec<_> = strip.cells.iter().map(|cell| cell.main).zip(marks.iter().copied()).collect();
    let draw_run = |run: &[(Option<(usize, Class)>, Mark)]| {
        let (main, mark) = run[0];
        let glyphs = |count: usize| mark.glyph().repeat(count);
        match main {
            Some((index, class)) if run.len() >= SHORTEST_NAMED && !matches!(mark, Mark::Partly(_)) => {
                let label = trace.label(&strip.lane.get(trace).span(index));
                let name = picture::fitted_caption(trace, label, run.len() - 2);
                (ink(class), format!("{}{name}{}", glyphs(1), glyphs(run.len() - 1 - name.width())))
            }
            _ => (main.map_or(Ink::Faint, |(_, class)| ink(class)), glyphs(run.len())),
        }
    };
    cells.chunk_by(|left, right| left == right).map(draw_run).collect()
}

fn overlap_glyph(split: &Split) -> (Ink, &'static str) {
    let [both, host, gpu, neither] = PART_INKS;
    let glyphs = [(both, "█"), (host, "h"), (gpu, "g"), (neither, "."), (Ink::Faint, "?")];
    let present = glyphs.into_iter().zip(split.with_unproven_apart()).filter(|&(_, time)| time > Nanos::ZERO);
    present.max_by_key(|&(_, time)| time).map_or((Ink::Plain, " "), |(glyph, _)| glyph)
}
