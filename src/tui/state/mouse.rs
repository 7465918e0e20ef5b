//! Clicks, drags and the wheel. Each does what some key does.

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use unicode_width::UnicodeWidthStr;

use super::outline::Outline;
use super::{Camera, Focus, Tab, View};
use crate::timeline::Viewport;
use crate::trace::Nanos;

#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Pointer {
    #[default]
    Up,
    /// Down on the lines at this instant: a click, or the start of an area.
    Selecting(Nanos),
    /// Last seen in this screen column.
    Panning(u16),
    InOverview,
}

impl View {
    fn time_at(&self, x: u16, viewport: &Viewport) -> Nanos {
        let column = usize::from(x.saturating_sub(self.regions.gutter)).min(viewport.columns.saturating_sub(1));
        viewport.edge(column) + viewport.cell / 2
    }

    pub fn point(&mut self, mouse: MouseEvent) {
        let (x, at) = (mouse.column, Position::new(mouse.column, mouse.row));
        let instant = self.time_at(x, &self.camera.viewport);
        let pane = self.regions.panes.iter().take(self.panes.len()).position(|pane| pane.lines.contains(at));
        let in_gutter = x < self.regions.gutter;
        let pan = (self.camera.viewport.columns as i64 / 16).max(1);
        match (mouse.kind, self.pointer) {
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, _) => {
                let sign = if mouse.kind == MouseEventKind::ScrollUp { -1 } else { 1 };
                match pane {
                    _ if at.y >= self.regions.tabs.y => self.move_in_list(sign),
                    Some(pane) if in_gutter => self.panes[pane].outline.scroll_by(2 * sign as isize),
                    _ if mouse.modifiers.contains(KeyModifiers::SHIFT) => self.camera.pan(sign * pan),
                    _ => self.camera.zoom(Camera::ZOOM_STEP.powf(-0.5 * sign as f64), instant),
                }
            }
            (MouseEventKind::ScrollLeft, _) => self.camera.pan(-pan),
            (MouseEventKind::ScrollRight, _) => self.camera.pan(pan),
            (MouseEventKind::Down(MouseButton::Left), _) => self.press(at, pane),
            (MouseEventKind::Down(_), _) => self.pointer = Pointer::Panning(x),
            (MouseEventKind::Drag(_), Pointer::Selecting(from)) if instant != from => {
                self.pane_mut().select(None);
                (self.cursor, self.measures.anchor) = (Some(instant), None);
                self.measures.area = Some(self.column_at(from).hull(self.column_at(instant)));
            }
            (MouseEventKind::Drag(_), Pointer::Panning(from)) => {
                self.camera.pan(i64::from(from) - i64::from(x));
                self.pointer = Pointer::Panning(x);
            }
            (MouseEventKind::Drag(_), Pointer::InOverview) => self.point_in_overview(x),
            (MouseEventKind::Up(_), _) => self.pointer = Pointer::Up,
            _ => {}
        }
    }

    fn point_in_overview(&mut self, x: u16) {
        self.pointer = Pointer::InOverview;
        self.camera.centre(self.time_at(x, &Viewport::fit(self.camera.bounds, self.camera.viewport.columns)));
    }

    fn press(&mut self, at: Position, pane: Option<usize>) {
        self.deferred = None;
        if let Some(pane) = pane {
            self.press_line(at, pane);
        } else if self.regions.overview.contains(at) {
            self.point_in_overview(at.x);
        } else if self.regions.ruler.contains(at) {
            self.pointer = Pointer::Panning(at.x);
        } else if self.regions.tabs.contains(at) {
            let clicked =
                self.panel.drawn_tabs.iter().find(|(columns, _)| columns.contains(&at.x)).map(|(_, tab)| *tab);
            clicked.into_iter().for_each(|tab| self.open_tab(tab));
        } else if let Some(&(_, by)) = self.panel.drawn_rows.iter().find(|(y, _)| *y == at.y) {
            self.panel.focus = Focus::List;
            if self.panel.tab == Tab::Ranks {
                self.panel.cell.point_at(at.x);
            }
            self.move_in_list(by);
            if self.panel.tab == Tab::Tree && by == 0 {
                self.fold_in_tree(None);
            }
        }
    }

    fn press_line(&mut self, at: Position, pane: usize) {
        let region = self.regions.panes[pane];
        let place = usize::from((at.y - region.lines.y) / region.pitch);
        let Some(&line) = self.panes[pane].outline.shown().get(place) else { return };
        self.activate(pane);
        self.panel.focus = Focus::Timeline;
        self.pane_mut().outline.current = line;
        if at.x < self.regions.gutter {
            let clicked = &self.pane().outline.lines[line];
            return match usize::from(at.x) <= clicked.heading.width().min(usize::from(self.regions.gutter) / 2) {
                true => self.pane_mut().edit_outline(Outline::toggle_group_fold),
                false if clicked.folds() => self.pane_mut().edit_outline(Outline::toggle_nearest_fold),
                false => self.point_at(self.anchor(), 1),
            };
        }
        let instant = self.time_at(at.x, &self.camera.viewport);
        self.pointer = Pointer::Selecting(instant);
        self.measures.area = self.measures.area.filter(|_| self.measures.anchor.is_some());
        self.point_at(instant, 1);
    }
}
