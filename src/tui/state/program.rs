//! The Source tab of a program: one of the user's files, with the cost of each line.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::lists::moved;
use super::tree::TreeRows;
use super::{Focus, Tab, View};
use crate::analysis::sites::ALL_TIME;
use crate::trace::SpanRef;
use crate::tui::background::Latest;
use crate::tui::costs::{Costs, LineCost, LineCosts};
use crate::tui::keys::Way;
use crate::tui::paths::SourceLine;
use crate::tui::source_file::{SourceFile, Unusable, regular_file};

pub struct Program<'a> {
    pub line: &'a SourceLine,
    pub costs: &'a BTreeMap<u32, LineCost>,
    pub file: &'a Result<SourceFile, Unusable>,
    pub share_without_line: f64,
}

impl Program<'_> {
    /// The last line that the file must have, if it is the one that ran.
    pub fn last_line(&self) -> u32 {
        self.costs.keys().next_back().copied().unwrap_or(0).max(self.line.number)
    }

    /// Nothing for a file that is too short, since figures beside its lines would be beside the wrong ones.
    pub fn text(&self) -> Option<&[String]> {
        Some(&self.file.as_ref().ok()?.lines[..]).filter(|lines| lines.len() >= self.last_line() as usize)
    }

    /// Without the text, the rows are the lines that have a cost.
    pub fn row_count(&self) -> usize {
        self.text().map_or(self.costs.len(), <[String]>::len)
    }

    pub fn current_row(&self) -> usize {
        self.text().map_or_else(|| self.costs.range(..self.line.number).count(), |_| self.line.number as usize - 1)
    }

    /// The line numbers of the rows from this one on.
    pub fn numbers_from(&self, row: usize) -> Box<dyn Iterator<Item = u32> + '_> {
        match self.text() {
            Some(lines) => Box::new(row as u32 + 1..=lines.len() as u32),
            None => Box::new(self.costs.keys().copied().skip(row)),
        }
    }
}

impl View {
    pub fn shows_program(&self) -> bool {
        self.panel.tab == Tab::Source && self.pane().document.has_lines
    }

    pub(super) fn absorb_program(&mut self) {
        let Some(sites) = self.pane().sites().filter(|_| self.shows_program()).cloned() else { return };
        let pane = &mut self.panes[self.active];
        let (area, document) = (self.measures.area.map(|area| pane.in_trace(area)), Arc::clone(&pane.document));
        let (attribution, epoch) = (&mut pane.attribution, document.trace.meta.epoch);
        let add_up = move || LineCosts::of(&sites, &Costs::of(&document, &sites, area.unwrap_or(ALL_TIME)));
        attribution.lines.ask(area, |_| self.background.spawn(add_up));
        attribution.line = attribution.line.take().or_else(|| attribution.lines.get()?.ranked.first().cloned());
        if let Some(file) = attribution.line.as_ref().map(|line| Arc::clone(&line.file)) {
            let question = Arc::clone(&file);
            let read = move || SourceFile::read(Path::new(&*file), epoch);
            attribution.file.ask(question, |_| self.background.spawn(read));
        }
    }

    /// The file may have been saved since it was read.
    pub fn read_source_again(&mut self) {
        self.panes.iter_mut().for_each(|pane| pane.attribution.file = Latest::default());
    }

    /// Whether the lines are added up, and none of the user's has a cost.
    pub fn has_no_costly_line(&self) -> bool {
        let attribution = &self.pane().attribution;
        attribution.lines.get().is_some() && attribution.line.is_none()
    }

    /// `None` while it is worked out.
    pub fn program(&self) -> Option<Program<'_>> {
        static NO_COSTS: BTreeMap<u32, LineCost> = BTreeMap::new();
        let attribution = &self.pane().attribution;
        let line = attribution.line.as_ref()?;
        let LineCosts { files, share_without_line, .. } = attribution.lines.get()?;
        let costs = files.get(&line.file).unwrap_or(&NO_COSTS);
        Some(Program { line, costs, file: attribution.file.get()?, share_without_line: *share_without_line })
    }

    /// Gives the line's longest span.
    pub(super) fn move_in_program(&mut self, by: i64) -> Option<SpanRef> {
        let program = self.program()?;
        let number = program.numbers_from(moved(program.current_row(), by, program.row_count())).next()?;
        let longest = program.costs.get(&number).and_then(|cost| cost.tally.longest);
        self.pane_mut().attribution.line.as_mut()?.number = number;
        longest.map(|(_, span)| span)
    }

    /// From a line with a cost to the next cheaper or dearer one, in any file; from any other, to the dearest.
    pub(super) fn step_by_cost(&mut self, way: Way) {
        let attribution = &mut self.pane_mut().attribution;
        let Some((LineCosts { ranked, .. }, now)) = attribution.lines.get().zip(attribution.line.as_ref()) else {
            return;
        };
        let rank = ranked.iter().position(|line| (&line.file, line.number) == (&now.file, now.number));
        let (rank, count) = (rank.map_or(0, |rank| moved(rank, way.sign(), ranked.len())), ranked.len());
        if let Some(line) = ranked.get(rank).cloned() {
            attribution.line = Some(line);
            self.tell(format!("Costly line {} of {count}, the most first.", rank + 1));
        }
    }

    /// The line of the Source tab, of the tree's row or of the selection; or why there is none to edit.
    pub fn line_to_edit(&mut self) -> Result<SourceLine, String> {
        self.find_sites();
        let of_row = |TreeRows { tree, rows, current }| tree.line(rows.get(current)?.node).cloned();
        let line = match self.panel.tab {
            _ if self.is_live => return Err("Lines are worked out when the run ends.".to_owned()),
            _ if self.pane().sites().is_none() => return Err("The lines are still being worked out.".to_owned()),
            Tab::Source => self.pane().attribution.line.clone(),
            Tab::Tree if self.panel.focus == Focus::List => self.tree_rows().and_then(of_row),
            _ => self.pane().selected_line(),
        };
        let line = line.ok_or("Select something that has a line of yours, or open the Source tab.")?;
        regular_file(Path::new(&*line.file)).map_err(|problem| format!("{} {problem}.", line.file))?;
        Ok(line)
    }
}
