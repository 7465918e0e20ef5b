//! The Tree tab: which time it counts, which rows are open, and moves among them.

use std::sync::Arc;

use foldhash::HashMap;

use super::lists::moved;
use super::{Focus, Tab, View};
use crate::trace::{Interval, Nanos, SpanRef};
use crate::tui::costs::{CallTree, Costs, Measure, Node, NodeKey, TreeShape};
use crate::tui::keys::{Action, Way};
use crate::tui::paths::Libraries;

/// Top-down, a row with this share of the whole starts open, so that the costly paths show at once.
const OPEN_FROM: f64 = 0.25;

/// It outlives the tree of any one window.
#[derive(Debug, Default)]
pub struct TreeChoices {
    shape: TreeShape,
    is_open: HashMap<NodeKey, bool>,
    current: NodeKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Area,
    Selection,
    InView,
}

pub struct TreeRow<'a> {
    pub node: &'a Node,
    pub depth: usize,
    pub is_open: bool,
}

pub struct TreeRows<'a> {
    pub tree: &'a CallTree,
    pub rows: Vec<TreeRow<'a>>,
    pub current: usize,
}

impl View {
    /// The time that the tree counts, on the trace's clock.
    pub fn tree_scope(&self) -> (Scope, Interval) {
        let pane = self.pane();
        match (self.measures.area, pane.selected_time()) {
            (Some(area), _) => (Scope::Area, pane.in_trace(area)),
            (_, Some(time)) => (Scope::Selection, pane.in_trace(time)),
            _ => (Scope::InView, pane.in_trace(self.camera.viewport.window())),
        }
    }

    pub(super) fn absorb_tree(&mut self) {
        let (window, shape) = (self.tree_scope().1, self.panel.tree.shape);
        let pane = &mut self.panes[self.active];
        let Some(sites) = pane.sites().filter(|_| self.panel.tab == Tab::Tree).cloned() else { return };
        pane.attribution.costs.ask(window, |_| {
            let (document, sites) = (Arc::clone(&pane.document), Arc::clone(&sites));
            self.background.spawn(move || Arc::new(Costs::of(&document, &sites, window)))
        });
        if let Some(costs) = pane.attribution.costs.get().cloned() {
            let grow = move || CallTree::of(&sites, &costs, shape);
            pane.attribution.tree.ask((window, shape), |_| self.background.spawn(grow));
        }
    }

    /// `None` while it is worked out.
    pub fn tree_rows(&self) -> Option<TreeRows<'_>> {
        let (attribution, choices) = (&self.pane().attribution, &self.panel.tree);
        let tree = attribution.costs.get().and(attribution.tree.get())?;
        let is_nothing = tree.shape.measure.of(tree.nodes[0].tally.cost) == Nanos::ZERO;
        let size = |node: &Node| if is_nothing { Measure::Host } else { tree.shape.measure }.of(node.tally.cost);
        let children = |node: &'_ Node, depth| node.children.iter().rev().map(|&it| (it, depth)).collect::<Vec<_>>();
        let (mut rows, mut ahead) = (Vec::new(), children(&tree.nodes[0], 0));
        while let Some((node, depth)) = ahead.pop() {
            let node = &tree.nodes[node];
            let is_costly = !tree.shape.is_bottom_up && size(node).share_of(size(&tree.nodes[0])) >= OPEN_FROM;
            let is_open = !node.children.is_empty() && choices.is_open.get(&node.key).copied().unwrap_or(is_costly);
            if is_open {
                ahead.extend(children(node, depth + 1));
            }
            rows.push(TreeRow { node, depth, is_open });
        }
        let current = rows.iter().position(|row| row.node.key == choices.current).unwrap_or(0);
        Some(TreeRows { tree, rows, current })
    }

    /// Gives the row's longest span, and leaves the selection alone: the tree is of the selection's time.
    pub(super) fn move_in_tree(&mut self, by: i64) -> Option<SpanRef> {
        let TreeRows { tree, rows, current } = self.tree_rows()?;
        let node = rows.get(moved(current, by, rows.len()))?.node;
        let (key, line, longest) = (node.key, tree.line(node).cloned(), node.tally.longest);
        self.panel.tree.current = key;
        let attribution = &mut self.pane_mut().attribution;
        attribution.line = line.or(attribution.line.take());
        longest.map(|(_, span)| span)
    }

    /// Opens or closes the current row. Asked to do what is done already, it goes to the first child or the parent.
    pub(super) fn fold_in_tree(&mut self, way: Option<Way>) {
        let Some(TreeRows { rows, current, .. }) = self.tree_rows() else { return };
        let Some(&TreeRow { node, depth, is_open }) = rows.get(current) else { return };
        let parent = rows[..current].iter().rposition(|row| row.depth < depth).unwrap_or(current);
        let key = node.key;
        match (way, is_open) {
            (Some(Way::Forward), true) => drop(self.move_in_tree(1)),
            (Some(Way::Back), false) => drop(self.move_in_tree(parent as i64 - current as i64)),
            _ => drop(self.panel.tree.is_open.insert(key, !is_open)),
        }
    }

    /// False for a key that means here what it means anywhere.
    pub(super) fn act_in_tree(&mut self, action: Action) -> bool {
        let (has_keys, shape) = (self.panel.focus == Focus::List, &mut self.panel.tree.shape);
        match action {
            Action::Tree => (shape.is_bottom_up, self.panel.focus) = (!shape.is_bottom_up, Focus::List),
            Action::Sort => (shape.measure, shape.is_reversed) = (shape.measure.next(), false),
            Action::ReverseSort => shape.is_reversed ^= true,
            Action::FoldGroup if has_keys => {
                let is_folded = shape.libraries == Libraries::Folded;
                shape.libraries = if is_folded { Libraries::Shown } else { Libraries::Folded };
            }
            Action::FoldTrack if has_keys => self.fold_in_tree(None),
            Action::Step(way) if has_keys => self.fold_in_tree(Some(way)),
            _ => return false,
        }
        true
    }

    pub(super) fn open_tree(&mut self) {
        match self.pane().document.has_stacks {
            true => self.open_tab(Tab::Tree),
            false => self.tell("This trace has no stacks or operators. `cuwhy record` gives them."),
        }
    }
}
