//! The area, which limits the summary, and marks, which are areas kept.

use super::View;
use crate::trace::Interval;

#[derive(Debug, Default)]
pub struct Measures {
    pub area: Option<Interval>,
    /// The area's fixed end, while the other follows the cursor.
    pub anchor: Option<Interval>,
    /// Sorted.
    pub marks: Vec<Interval>,
}

impl View {
    /// The selection, or else the instant at the cursor.
    fn time_at_cursor(&self) -> Interval {
        self.pane().selected_time().unwrap_or(Interval::new(self.anchor(), self.anchor()))
    }

    pub(super) fn toggle_area(&mut self) {
        if self.measures.anchor.take().is_none() {
            self.cursor = Some(self.anchor());
            self.measures.anchor = Some(self.time_at_cursor());
            self.grow_area();
        }
    }

    pub(super) fn grow_area(&mut self) {
        if let Some(anchor) = self.measures.anchor {
            self.measures.area = Some(anchor.hull(self.time_at_cursor()));
        }
    }

    pub(super) fn toggle_mark(&mut self) {
        let time = self.measures.area.take().unwrap_or_else(|| self.time_at_cursor());
        self.measures.anchor = None;
        match self.measures.marks.binary_search(&time) {
            Ok(found) => drop(self.measures.marks.remove(found)),
            Err(place) => self.measures.marks.insert(place, time),
        }
    }

    /// A mark of no length stands for the time from it to the next mark.
    pub(super) fn next_mark(&mut self) {
        let marks = &self.measures.marks;
        let extended = |(place, &mark): (usize, &Interval)| match marks.get(place + 1) {
            _ if mark.start < mark.end => Some(mark),
            next => Some(Interval::new(mark.start, next?.start)),
        };
        let areas: Vec<Interval> = marks.iter().enumerate().filter_map(extended).collect();
        let Some(&area) = areas.iter().find(|&&area| Some(area) > self.measures.area).or(areas.first()) else {
            return self.tell("Mark a span, an area or two instants with m first.");
        };
        (self.measures.area, self.measures.anchor) = (Some(area), None);
        self.camera.bring_in(area);
    }
}
