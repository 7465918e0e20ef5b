//! Draws the state, a file for each panel.

mod bars;
mod canvas;
mod counters;
mod details;
mod diff;
mod findings;
mod flame;
mod footer;
mod gallery;
mod header;
mod help;
mod host;
mod lighting;
mod lines;
mod listing;
mod loading;
mod program;
mod ranks;
mod ruler;
mod source;
mod summary;
mod table;
mod tabs;
mod tree;
mod why;

use canvas::{Canvas, row};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::App;
use super::theme::Role;

pub(super) fn draw(app: &mut App, buffer: &mut Buffer) {
    let screen = buffer.area;
    let canvas = &mut Canvas { buffer, theme: app.theme };
    if screen.width < 30 || screen.height < 7 {
        canvas.text(screen, "Too small; q quits.", Role::Warning);
        return;
    }
    let body = Rect { y: screen.y + 1, height: screen.height - 2, ..screen };
    if let Some(view) = &mut app.view {
        view.lay_out(body);
    }
    match (app.help, &mut app.view, &app.experiment, &mut app.gallery) {
        (Some(scroll), ..) => app.help = Some(help::draw(canvas, body, scroll)),
        (_, Some(view), ..) => {
            ruler::draw(canvas, view);
            (0..view.panes.len()).for_each(|pane| lines::draw(canvas, view, pane));
            tabs::draw(canvas, view);
        }
        (_, _, Some(experiment), _) => loading::draw_progress(canvas, body, experiment),
        (.., Some(gallery)) => gallery::draw(canvas, body, gallery),
        _ => {}
    }
    if let Some(experiment) = app.experiment.as_ref().filter(|_| app.help.is_none()) {
        loading::draw_error(canvas, body, experiment);
    }
    header::draw(canvas, row(screen, 0), app);
    footer::draw(canvas, row(screen, usize::from(screen.height) - 1), app);
}
