//! The Source tab of a program: each line with its GPU time, its blocked time, and the GPU's idle time that it caused.

use std::path::Path;

use ratatui::layout::Rect;

use super::canvas::{Canvas, Prose, first_shown, inset};
use super::table::{DrawnRows, Heading, Table};
use super::tree::{adding_up, time_or_blank};
use crate::report::counted;
use crate::trace::percent;
use crate::tui::paths::file_name;
use crate::tui::state::{Program, View};
use crate::tui::theme::Role;

/// From this share of the GPU's time on, the lines that are left would give a wrong idea of where time goes.
const WORTH_A_NOTE: f64 = 0.05;

pub fn draw(canvas: &mut Canvas, area: Rect, view: &View) -> DrawnRows {
    let Some(program) = view.program() else {
        let text = if view.has_no_costly_line() { "No line of yours has a cost here." } else { adding_up(view) };
        canvas.text(inset(area), text, Role::Faint);
        return Vec::new();
    };
    let mut prose = Prose::new(canvas, area);
    notes(&mut prose, view, &program);
    let above = Rect { height: prose.lines.len().min(usize::from(area.height.saturating_sub(2))) as u16, ..area };
    canvas.page(above, &prose.lines, 0);
    let area = Rect { y: above.bottom(), height: area.height - above.height, ..area };

    let (room, current, count) = (usize::from(area.height) - 1, program.current_row(), program.row_count());
    let (first, text) = (first_shown(current, count, room), program.text());
    let numbers: Vec<u32> = program.numbers_from(first).take(room).collect();
    let calls_others = |number: &u32| program.costs.get(number).is_some_and(|line| line.own != line.tally.cost);
    let cells = |number: &u32| {
        let line = program.costs.get(number);
        let cost = line.map(|line| line.tally.cost).unwrap_or_default();
        let (role, mark) = if calls_others(number) { (Role::Faint, '›') } else { (Role::Plain, ' ') };
        let code = match text {
            Some(lines) => canvas.span(&lines[*number as usize - 1], Role::Plain),
            None => canvas.span(line.map_or("", |line| &line.title), Role::Faint),
        };
        let times = [cost.gpu, cost.blocked, cost.idle].map(|time| canvas.span(time_or_blank(time), role));
        times.into_iter().chain([canvas.span(format!("{mark}{number}"), Role::Faint), code]).collect()
    };
    let scope = view.measures.area.map_or("whole run".to_owned(), |area| format!("in {}", area.duration()));
    let legend = if numbers.iter().any(calls_others) { "; › with callees" } else { "" };
    let name = format!("{}, {scope}{legend}", file_name(&program.line.file));
    let headings = [("GPU", 7, 1), ("Blocked", 7, 3), ("GPU idle", 7, 2), ("", 4, 0), (&name, 0, 0)]
        .map(|(title, least_width, dispensability)| Heading { title: title.to_owned(), least_width, dispensability });
    let rows = numbers.iter().map(cells).collect();
    canvas.scroll_hints(area, first, count.saturating_sub(first + room));
    Table { headings: headings.into(), rows, current: current as i64 - first as i64 }.draw(canvas, area, view)
}

fn notes(prose: &mut Prose, view: &View, program: &Program) {
    let (path, name) = (&*program.line.file, file_name(&program.line.file));
    let problem = match program.file {
        Err(problem) => Some(format!("{path} {problem}.")),
        Ok(file) if program.text().is_none() => Some(format!(
            "{name} has changed since the recording: it has {}, and line {} ran.",
            counted(file.lines.len() as u64, "line"),
            program.last_line()
        )),
        Ok(file) if file.is_newer => Some(format!("{name} was modified after the recording, so lines may have moved.")),
        Ok(_) if Path::new(path).is_relative() => Some(format!("The trace gives no full path. This is ./{path}.")),
        Ok(_) => None,
    };
    problem.iter().for_each(|problem| prose.paragraph(problem, Role::Warning));
    if program.line.is_function_start {
        prose.paragraph("This trace gives only each function's first line, not the line of a call.", Role::Faint);
    }
    if program.share_without_line >= WORTH_A_NOTE {
        let share = percent(program.share_without_line);
        prose.paragraph(&format!("{share} of the GPU's time has no line of yours, and isn't here."), Role::Warning);
    }
    if view.pane().selected_time().is_some() && view.pane().selected_line().is_none() {
        prose.paragraph("The selection has no line of yours.", Role::Faint);
    }
}
