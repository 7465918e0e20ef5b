//! Where everything goes. Drawing and the mouse read the same regions.

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::View;
use super::lists::PanelSize;
use crate::timeline::Viewport;

#[derive(Debug, Clone, Copy, Default)]
pub struct PaneRegions {
    /// Names the trace when there are two.
    pub caption: Rect,
    /// With the names of the lines at its left.
    pub lines: Rect,
    /// Screen rows for each line: 2 where there is room to space them out.
    pub pitch: u16,
}

#[derive(Debug, Clone, Default)]
pub struct Regions {
    pub overview: Rect,
    pub ruler: Rect,
    /// Has a row only while there is an area or a mark.
    pub measures: Rect,
    pub panes: Vec<PaneRegions>,
    pub tabs: Rect,
    pub panel: Rect,
    /// The columns left of the time axis.
    pub gutter: u16,
}

impl View {
    /// `body` lies between the header and the footer.
    pub fn lay_out(&mut self, body: Rect) {
        let lines = self.panes.iter().flat_map(|pane| &pane.document.groups);
        let series = self.panes.iter().flat_map(|pane| pane.document.series.iter().take(200));
        let widest = lines
            .flat_map(|group| group.rows.iter().take(200).map(|row| group.title.width() + row.title.width() + 6))
            .chain(series.map(|series| series.title.width() + 16))
            .max()
            .unwrap_or(0);
        let gutter = (widest.clamp(20, 34) as u16).min(body.width / 8 + 10).min(body.width / 3);
        self.camera.resize(usize::from(body.width - gutter).max(1));
        let whole = Viewport::fit(self.camera.bounds, self.camera.viewport.columns);
        self.panes[self.active].prepare_overview(whole);

        let mut rest = body;
        let mut take = |rows: u16| {
            let taken = Rect { height: rows.min(rest.height), ..rest };
            rest = Rect { y: taken.bottom(), height: rest.height - taken.height, ..rest };
            taken
        };
        let (overview, ruler) = (take(u16::from(body.height >= 12)), take(1));
        let measures = take(u16::from(self.measures.area.is_some() || !self.measures.marks.is_empty()));
        let free = body.height.saturating_sub(overview.height + ruler.height + 1);
        let least_panel = match self.panel.size {
            PanelSize::Hidden => 0,
            PanelSize::Normal if self.panes.len() > 1 => free / 4,
            PanelSize::Normal => (free * 3 / 8).min(14),
            PanelSize::Large => free * 3 / 4,
        };
        let captions = u16::from(self.panes.len() > 1);
        // Folding ignores the row of measures, so that starting an area doesn't fold anything.
        let share = usize::from(((free - least_panel) / self.panes.len() as u16).saturating_sub(captions));
        let room = share.saturating_sub(usize::from(measures.height));
        for pane in self.panes.iter_mut().filter(|pane| pane.compacted_for != Some(share)) {
            pane.compacted_for = Some(share);
            pane.outline.compact(&pane.document, pane.filter.get(), share);
        }
        let is_roomy = self.panes.iter().all(|pane| 2 * pane.outline.lines.len() <= room);
        let pitch = if is_roomy { 2 } else { 1 };
        let panes = self.panes.iter_mut().map(|pane| {
            if std::mem::replace(&mut pane.outline.room, room) != room {
                pane.outline.scroll_to_current();
            }
            PaneRegions {
                caption: take(captions),
                lines: take(pane.outline.lines.len().max(1).min(room) as u16 * pitch),
                pitch,
            }
        });
        let panes = panes.collect();
        let (tabs, panel) = (take(1), take(if self.panel.size == PanelSize::Hidden { 0 } else { u16::MAX }));
        self.regions = Regions { overview, ruler, measures, panes, tabs, panel, gutter };
    }
}
