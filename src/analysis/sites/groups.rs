//! GPU and host time grouped by line, operator, module, class of kernel or step.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::costs::Item;
use super::{ALL_TIME, Cost, Sites, SourcePlace};
use crate::execution::{Blocking, Execution, Role, Step};
use crate::model::Profile;
use crate::trace::{Kind, LabelId, ProcessId, StackId, Trace};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    /// The user's innermost line. Backward work counts under its forward line, and a graph's under the capturing one
    Line,
    /// PyTorch's innermost operator
    Operator,
    /// PyTorch's innermost module
    Module,
    /// What kernels do, going by their names: matrix multiplication, convolution and so on
    Class,
    /// Each turn of the program's loop
    Step,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KernelClass {
    Communication,
    CastOrLayout,
    Attention,
    Convolution,
    MatrixMultiplication,
    Normalisation,
    Optimiser,
    Reduction,
    Indexing,
    Elementwise,
    OtherKernel,
    Copy,
    Memset,
}

/// The first role that a kernel's name has decides, so the specific come before the general.
const CLASSES: [(Role, KernelClass); 10] = [
    (Role::Communication, KernelClass::Communication),
    (Role::CastOrLayout, KernelClass::CastOrLayout),
    (Role::Attention, KernelClass::Attention),
    (Role::Convolution, KernelClass::Convolution),
    (Role::MatrixMultiplication, KernelClass::MatrixMultiplication),
    (Role::Normalisation, KernelClass::Normalisation),
    (Role::Optimiser, KernelClass::Optimiser),
    (Role::Reduction, KernelClass::Reduction),
    (Role::Indexing, KernelClass::Indexing),
    (Role::Elementwise, KernelClass::Elementwise),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// If it has a line of the user's, it has nothing else: a line is one row, whatever it calls.
    Place(SourcePlace),
    ScenarioLine(u32),
    Operator(String),
    Module(String),
    Class(KernelClass),
    /// The process, and the step's number from 1.
    Step(ProcessId, usize),
    /// Everything that has no line, operator, module or step on record.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub key: Key,
    pub cost: Cost,
}

/// Steps are in order, and any other groups have the most GPU time first. Each operation counts in just one.
pub fn groups(trace: &Trace, by: By) -> Vec<Group> {
    let sites = Sites::of(trace);
    let totals = match by {
        By::Line if trace.run.is_some() => add_up(trace, &sites, |item| scenario_line(trace, item), Key::ScenarioLine),
        By::Line => by_stack(trace, &sites, |stack| sites.place(stack).map(line_alone).map(Key::Place)),
        By::Operator => by_stack(trace, &sites, |stack| Some(Key::Operator(sites.operator(stack)?.function.clone()))),
        By::Module => by_stack(trace, &sites, |stack| sites.module_path(stack).map(Key::Module)),
        By::Class => by_class(trace, &sites),
        By::Step => by_step(trace, &sites),
    };
    let mut groups: Vec<_> = totals.into_iter().map(|(key, cost)| Group { key, cost }).collect();
    if by != By::Step {
        groups.sort_by_key(|group| Reverse((group.cost.gpu, group.cost.host)));
    }
    groups
}

/// A line of the user's is one row, whatever it calls.
pub(crate) fn line_alone(place: SourcePlace) -> SourcePlace {
    if place.own.is_some() { SourcePlace { library: None, ..place } } else { place }
}

fn scenario_line(trace: &Trace, item: &Item) -> Option<u32> {
    trace.run.as_ref()?.line_of(trace.span(item.span?).correlation?)
}

/// Adds up by something cheap, and names only the totals.
fn add_up<Cheap: Eq + std::hash::Hash, Named: Into<Option<Key>>>(
    trace: &Trace,
    sites: &Sites,
    cheap: impl Fn(&Item) -> Option<Cheap>,
    name: impl Fn(Cheap) -> Named,
) -> BTreeMap<Key, Cost> {
    let mut costs = HashMap::<_, Cost>::default();
    sites.visit(trace, &Blocking::of(trace), ALL_TIME, |item| *costs.entry(cheap(&item)).or_default() += item.cost);
    let mut totals = BTreeMap::<_, Cost>::new();
    for (cheap, cost) in costs {
        *totals.entry(cheap.and_then(|it| name(it).into()).unwrap_or(Key::Unknown)).or_default() += cost;
    }
    totals
}

fn by_stack(trace: &Trace, sites: &Sites, name: impl Fn(StackId) -> Option<Key>) -> BTreeMap<Key, Cost> {
    add_up(trace, sites, |item| item.stack, name)
}

/// A call counts with the work that it launched.
fn by_class(trace: &Trace, sites: &Sites) -> BTreeMap<Key, Cost> {
    let streams = trace.tracks_with_ids().filter(|(_, track)| track.key.operations_of().is_some());
    let mut launched: Vec<Option<LabelId>> = vec![None; trace.span_count()];
    for (at, span) in streams.flat_map(|(track, _)| trace.spans_of(track)) {
        for own in trace.call_of(at).into_iter().chain([at]) {
            launched[trace.id_of(own).index()].get_or_insert(span.label);
        }
    }
    add_up(trace, sites, |item| launched[trace.id_of(item.span?).index()], |label| Key::Class(class_of(trace, label)))
}

pub(crate) fn class_of(trace: &Trace, label: LabelId) -> KernelClass {
    let label = trace.labels.get(label);
    let name = trace.labels.name(label.name);
    // A kernel's parameters can name types of any class.
    let function = name.replace("(anonymous namespace)", "");
    let function = function.split('(').next().unwrap_or(name);
    match label.kind {
        Kind::Copy => KernelClass::Copy,
        Kind::Memset => KernelClass::Memset,
        _ => CLASSES.iter().find(|(role, _)| role.fits(function)).map_or(KernelClass::OtherKernel, |&(_, class)| class),
    }
}

/// Work counts in the step in which it ran, as in `explain`'s shares.
fn by_step(trace: &Trace, sites: &Sites) -> BTreeMap<Key, Cost> {
    let steps = Execution::of(trace, Profile::built_in_for(&trace.meta)).steps;
    let step_of = |item: &Item| {
        let own: &[Step] = steps.of_process(item.process);
        let step = own[..own.partition_point(|step| step.time.start <= item.time.start)].last()?;
        step.time.contains(item.time.start).then_some((item.process, step.number))
    };
    add_up(trace, sites, step_of, |(process, number)| Key::Step(process, number))
}
