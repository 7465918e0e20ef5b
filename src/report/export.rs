//! Saving a trace with all that its format can show: the picture for SVG, and where each span came from for the rest.

use std::path::Path;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{groups, svg};
use crate::analysis::sites::{By, Key, Sites, line_alone};
use crate::format::{Export, Origin, Origins, WriteError};
use crate::trace::{Layer, StackId, Trace};

/// Writes the file whole or not at all. `-` is standard output.
pub fn save(format: Export, trace: &Trace, path: &Path) -> Result<(), WriteError> {
    let origins = if matches!(format, Export::Native | Export::Svg) { Origins::default() } else { origins(trace) };
    format.save_with(trace, &origins, path, svg::write)
}

/// The line, operator and module of each call and GPU operation, named as `report --by` names them.
pub fn origins(trace: &Trace) -> Origins {
    let sites = Sites::of(trace);
    if sites.tables().stacks.is_empty() && trace.run.is_none() {
        return Origins::default();
    }
    let describe = |stack: Option<StackId>, scenario_line: Option<u32>| {
        let place = || Some(Key::Place(line_alone(sites.place(stack?)?)));
        let line = scenario_line.map(Key::ScenarioLine).or_else(place);
        Origin {
            line: line.map(|key| groups::name(trace, By::Line, &key)).unwrap_or_default(),
            operator: stack.and_then(|stack| Some(sites.operator(stack)?.function.clone())).unwrap_or_default(),
            module: stack.and_then(|stack| sites.module_path(stack)).unwrap_or_default(),
        }
    };
    let (mut all, mut known) = (IndexSet::<_, RandomState>::default(), HashMap::default());
    let mut of_span = vec![None; trace.span_count()];
    let working = trace.tracks_with_ids().filter(|(_, track)| track.key.layer == Layer::Work);
    for (at, span) in working.flat_map(|(track, _)| trace.spans_of(track)) {
        let stack = sites.stack_of(trace, at);
        let scenario_line = trace.run.as_ref().zip(span.correlation).and_then(|(run, call)| run.line_of(call));
        let add = || all.insert_full(describe(stack, scenario_line)).0 as u32;
        of_span[trace.id_of(at).index()] = Some(*known.entry((stack, scenario_line)).or_insert_with(add));
    }
    Origins { all: all.into_iter().collect(), of_span }
}
