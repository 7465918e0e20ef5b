//! The cost of each stack in a window, added up as a call tree and by line. All of it reads the whole trace, so it is
//! made in the background.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::AddAssign;
use std::sync::Arc;

use foldhash::HashMap;

use super::document::Document;
use super::paths::{Libraries, Name, PathId, Paths, SourceLine};
use crate::analysis::sites::{Cost, Sites};
use crate::trace::{Interval, Nanos, SpanRef, StackId};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub cost: Cost,
    /// The longest call or GPU operation.
    pub longest: Option<(Nanos, SpanRef)>,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.cost += other.cost;
        self.longest = self.longest.max(other.longest);
    }
}

#[derive(Debug)]
pub(super) struct Costs(Vec<(Option<StackId>, Tally)>);

impl Costs {
    pub fn of(document: &Document, sites: &Sites, window: Interval) -> Self {
        let mut tallies = HashMap::<_, Tally>::default();
        sites.visit(&document.trace, &document.blocking, window, |item| {
            let longest = item.span.map(|span| (item.time.duration(), span));
            *tallies.entry(item.stack).or_default() += Tally { cost: item.cost, longest };
        });
        let mut tallies = Vec::from_iter(tallies);
        tallies.sort_by_key(|&(stack, _)| stack);
        Self(tallies)
    }
}

/// What rows are sorted by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Measure {
    /// The GPU's time that some code answers for, busy or idle. It finds the cause whichever side bounds the run.
    #[default]
    GpuAndIdle,
    Gpu,
    Host,
    Blocked,
    Idle,
}

impl Measure {
    pub fn next(self) -> Self {
        [Self::Gpu, Self::Host, Self::Blocked, Self::Idle, Self::GpuAndIdle][self as usize]
    }

    pub fn of(self, cost: Cost) -> Nanos {
        [cost.gpu + cost.idle, cost.gpu, cost.host, cost.blocked, cost.idle][self as usize]
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct TreeShape {
    pub is_bottom_up: bool,
    pub libraries: Libraries,
    pub measure: Measure,
    pub is_reversed: bool,
}

/// Stands for the names that lead to a node, so it finds the node again in the tree of another window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct NodeKey(u64);

#[derive(Debug, Default)]
pub(super) struct Node {
    pub key: NodeKey,
    pub tally: Tally,
    pub children: Vec<usize>,
    /// One that ends in its name. `None` for what has no stack.
    path: Option<PathId>,
}

#[derive(Debug)]
pub(super) struct CallTree {
    /// The first is the root, which has the totals.
    pub nodes: Vec<Node>,
    pub shape: TreeShape,
    paths: Paths,
}

impl CallTree {
    pub fn of(sites: &Sites, costs: &Costs, shape: TreeShape) -> Self {
        let paths = Paths::of(sites.tables(), shape.libraries);
        let (mut nodes, mut known) = (vec![Node::default()], HashMap::default());
        for &(stack, tally) in &costs.0 {
            let mut steps: Vec<Option<PathId>> = paths.outwards(paths.of_stack(stack)).map(Some).collect();
            steps.resize(steps.len().max(1), None);
            if !shape.is_bottom_up {
                steps.reverse();
            }
            nodes[0].tally += tally;
            steps.into_iter().fold(0, |parent: usize, path| {
                let node = *known.entry((parent, path.map(|path| paths.name_index(path)))).or_insert_with(|| {
                    let names = (nodes[parent].key, shape.is_bottom_up, path.map(|path| paths.name(path)));
                    let key = NodeKey(BuildHasherDefault::<DefaultHasher>::default().hash_one(names));
                    let node = nodes.len();
                    nodes.push(Node { key, path, ..Node::default() });
                    nodes[parent].children.push(node);
                    node
                });
                nodes[node].tally += tally;
                node
            });
        }
        let sizes: Vec<_> =
            nodes.iter().map(|node| (shape.measure.of(node.tally.cost), node.tally.cost.host)).collect();
        for node in &mut nodes {
            node.children.sort_by_key(|&child| Reverse(sizes[child]));
            if shape.is_reversed {
                node.children.reverse();
            }
        }
        Self { nodes, shape, paths }
    }

    pub fn name(&self, node: &Node) -> Option<&Name> {
        Some(self.paths.name(node.path?))
    }

    /// The user's line that a node is, or that all of it lies under.
    pub fn line(&self, node: &Node) -> Option<&SourceLine> {
        if self.shape.is_bottom_up { self.name(node)?.line.as_ref() } else { self.paths.line(node.path?) }
    }
}

#[derive(Debug)]
pub(super) struct LineCost {
    pub line: SourceLine,
    /// Safe to show.
    pub title: String,
    /// Of all stacks that pass through the line.
    pub tally: Tally,
    /// Of those in which it is the user's innermost.
    pub own: Cost,
}

#[derive(Debug, Default)]
pub(super) struct LineCosts {
    pub files: BTreeMap<Arc<str>, BTreeMap<u32, LineCost>>,
    /// By their own cost, the highest first.
    pub ranked: Vec<SourceLine>,
    /// The share of the GPU's time that is on none of these lines.
    pub share_without_line: f64,
}

impl LineCosts {
    pub fn of(sites: &Sites, costs: &Costs) -> Self {
        let paths = Paths::of(sites.tables(), Libraries::Folded);
        let mut files = BTreeMap::<Arc<str>, BTreeMap<u32, LineCost>>::new();
        for &(stack, tally) in &costs.0 {
            let Some(path) = paths.of_stack(stack) else { continue };
            let names = paths.outwards(Some(path)).map(|path| paths.name(path));
            let mut lines: Vec<_> = names.filter_map(|name| Some((name.line.as_ref()?, &name.title))).collect();
            // Recursion passes through a line many times, and its cost counts once.
            lines.sort_by_key(|&(line, _)| line);
            lines.dedup_by_key(|&mut (line, _)| (&line.file, line.number));
            for (line, title) in lines {
                let new = || LineCost {
                    line: line.clone(),
                    title: title.clone(),
                    tally: Tally::default(),
                    own: Cost::default(),
                };
                let known = files.entry(Arc::clone(&line.file)).or_default().entry(line.number).or_insert_with(new);
                known.tally += tally;
                if paths.line(path) == Some(line) {
                    known.own += tally.cost;
                }
            }
        }
        let mut ranked: Vec<&LineCost> =
            files.values().flat_map(BTreeMap::values).filter(|line| line.own != Cost::default()).collect();
        ranked.sort_by_key(|line| Reverse((Measure::GpuAndIdle.of(line.own).max(line.own.blocked), line.own.host)));
        let gpu: Nanos = costs.0.iter().map(|(_, tally)| tally.cost.gpu).sum();
        let share_without_line = (gpu - ranked.iter().map(|line| line.own.gpu).sum()).share_of(gpu);
        Self { share_without_line, ranked: ranked.into_iter().map(|cost| cost.line.clone()).collect(), files }
    }
}
