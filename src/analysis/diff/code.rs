//! The time of each line and operator in a run, under names that agree between the sides.
//!
//! An edit moves the lines below it. Lines are therefore paired by what they do, and only then by their numbers.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::row::{Code, Subject};
use crate::analysis::sites::{ALL_TIME, Sites};
use crate::execution::Blocking;
use crate::trace::{Frame, NameId, Nanos, ProcessId, StackId, Trace};

/// Pairing two versions of a file takes the product of their lines. Past this many, numbers alone decide.
const MOST_LINES_PAIRED: usize = 2_000;

/// Empty for a trace with no stacks, frames or operators.
#[derive(Debug, Default)]
pub(super) struct CodeTimes {
    /// In order of process and start.
    pub pieces: Vec<Piece>,
    /// The line and the operator of each stack that has a piece.
    pub stacks: HashMap<StackId, (Option<Frame>, Option<String>)>,
    /// The operators, or else the kernels, that each line runs. Only the times on the GPU have it.
    deeds: BTreeMap<Frame, BTreeSet<String>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Piece {
    pub start: (ProcessId, Nanos),
    /// On the host, without waits for the GPU: a slower kernel is no fault of the sync after it.
    pub time: Nanos,
    pub stack: StackId,
}

impl CodeTimes {
    /// On the GPU, and on the host.
    pub fn of(trace: &Trace, blocking: &Blocking) -> [Self; 2] {
        let (sites, mut both) = (Sites::of(trace), <[Self; 2]>::default());
        if sites.tables().stacks.is_empty() {
            return both;
        }
        let mut deeds = BTreeSet::<(StackId, NameId)>::new();
        sites.visit(trace, blocking, ALL_TIME, |item| {
            let Some(stack) = item.stack else { return };
            let time = item.cost.gpu + item.cost.host - item.cost.blocked;
            both[usize::from(item.cost.operations == 0)].pieces.push(Piece {
                start: (item.process, item.time.start),
                time,
                stack,
            });
            deeds.extend(
                item.span.filter(|_| item.cost.operations > 0).map(|at| (stack, trace.label(&trace.span(at)).name)),
            );
        });
        let line_of = |stack| sites.place(stack).and_then(|place| place.own);
        for times in &mut both {
            times.pieces.sort_by_key(|piece| piece.start);
            for &Piece { stack, .. } in &times.pieces {
                let operator = || sites.operator(stack).map(|operator| operator.function.clone());
                times.stacks.entry(stack).or_insert_with(|| (line_of(stack), operator()));
            }
        }
        let [gpu, host] = &mut both;
        gpu.deeds = host.stacks.values().filter_map(|(line, _)| Some((line.clone()?, BTreeSet::new()))).collect();
        for (stack, name) in deeds {
            let deed = sites.operator(stack).map_or(trace.labels.name(name), |operator| &operator.function);
            line_of(stack).into_iter().for_each(|line| _ = gpu.deeds.entry(line).or_default().insert(deed.to_owned()));
        }
        both
    }
}

/// What each side calls its lines.
#[derive(Debug, Default)]
pub(super) struct LineNames(HashMap<Frame, String>);

type Line<'a> = (&'a Frame, &'a BTreeSet<String>);

impl LineNames {
    /// From one run of each side. Files go by their names, since two checkouts lie in different folders.
    pub fn of_sides(sides: [Option<&CodeTimes>; 2]) -> [Self; 2] {
        let mut files = BTreeMap::<&str, [Vec<Line>; 2]>::new();
        for (side, times) in sides.into_iter().enumerate() {
            for line in times.into_iter().flat_map(|times| &times.deeds) {
                files.entry(line.0.file_name()).or_default()[side].push(line);
            }
        }
        let mut names = <[Self; 2]>::default();
        for mut lines in files.into_values().filter(|lines| lines.iter().all(|it| it.len() <= MOST_LINES_PAIRED)) {
            lines.iter_mut().for_each(|lines| lines.sort_by_key(|(line, _)| line.position));
            let pairs = pair(&lines[0], &lines[1]);
            let has_moved = pairs.iter().any(|&[a, b]| lines[0][a].0.position != lines[1][b].0.position);
            for (side, letter) in ["A", "B"].into_iter().enumerate().filter(|_| has_moved) {
                let alone =
                    lines[side].iter().map(|&(line, _)| (line.clone(), format!("{} in {letter}", line.short_place())));
                names[side].0.extend(alone);
            }
            for [a, b] in pairs {
                let (a, b) = (lines[0][a].0, lines[1][b].0);
                let shared = match b.line().filter(|_| a.position != b.position) {
                    Some(moved) => format!("{} (line {moved} in B)", a.short_place()),
                    None => a.short_place(),
                };
                names[0].0.insert(a.clone(), shared.clone());
                names[1].0.insert(b.clone(), shared);
            }
        }
        names
    }

    pub fn subjects(&self, (line, operator): &(Option<Frame>, Option<String>), on_gpu: bool) -> [Option<Subject>; 2] {
        let line = line.as_ref().map(|line| self.0.get(line).cloned().unwrap_or_else(|| line.short_place()));
        [(Code::Line, line), (Code::Operator, operator.clone())]
            .map(|(code, name)| Some(Subject::Code { code, on_gpu, name: name? }))
    }
}

/// The pairs, in order, that best keep both what lines do and, failing that, their function and number.
fn pair(a: &[Line], b: &[Line]) -> Vec<[usize; 2]> {
    let likeness = |(one, one_does): Line, (other, other_does): Line| match one.function == other.function {
        true if one_does == other_does && !one_does.is_empty() => 8 + u32::from(one.position == other.position),
        true if !one_does.is_disjoint(other_does) => 4 + u32::from(one.position == other.position),
        true if one_does.is_empty() == other_does.is_empty() => 1 + u32::from(one.position == other.position),
        _ => 0,
    };
    // The best total for the lines from each pair of places on.
    let mut best = vec![vec![0; b.len() + 1]; a.len() + 1];
    for (i, j) in (0..a.len()).rev().flat_map(|i| (0..b.len()).rev().map(move |j| (i, j))) {
        best[i][j] = (best[i + 1][j + 1] + likeness(a[i], b[j])).max(best[i + 1][j]).max(best[i][j + 1]);
    }
    let (mut i, mut j, mut pairs) = (0, 0, Vec::new());
    while i < a.len() && j < b.len() {
        let gain = likeness(a[i], b[j]);
        if gain > 0 && best[i][j] == best[i + 1][j + 1] + gain {
            pairs.push([i, j]);
            (i, j) = (i + 1, j + 1);
        } else if best[i][j] == best[i + 1][j] {
            i += 1;
        } else {
            j += 1;
        }
    }
    // Lines that launch nothing say little, so they pair only if they moved as a neighbour that launches did.
    let moved = |&[i, j]: &[usize; 2]| Some(i64::from(b[j].0.line()?) - i64::from(a[i].0.line()?));
    let sure: BTreeSet<_> =
        pairs.iter().filter(|&&[i, j]| likeness(a[i], b[j]) >= 4).map(moved).chain([Some(0)]).collect();
    pairs.retain(|pair| sure.contains(&moved(pair)));
    pairs
}
