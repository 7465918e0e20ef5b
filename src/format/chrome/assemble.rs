//! Turns a file's events into a trace: which times to believe, and what sync records say.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::batch::Events;
use super::collectives::Described;
use super::description::{Description, Field};
use super::document::Document;
use super::meaning::{Meaning, Site, settle};
use super::metadata::{Header, Metadata};
use super::pairs;
use super::placer::Placer;
use crate::format::unrecorded::Doubted;
use crate::format::upgrade;
use crate::format::{Damage, Problem, limits, stopped, unrecorded};
use crate::trace::{
    CallId, Correlation, Dependency, Effect, Kind, LabelId, Nanos, Place, ProcessId, Relation, Span, Tables, Trace,
    TraceBuilder, TrackKey, printable,
};

/// A time of 0 means "unknown" where every other span starts later than this.
const FAR_FROM_ZERO: Nanos = Nanos::seconds(3600);

const STOPPED_EARLY: &str = "the profiler stopped recording the GPU while the program went on, as PyTorch's does when \
                             its buffers are full; the rest is shown as unrecorded, so profile fewer steps";

pub fn assemble(document: Document) -> Result<Trace, Problem> {
    let Document { mut events, header, .. } = document;
    check_rows(&events)?;
    let header = Header(&header);
    let mut metadata = Metadata::take_from(&mut events);
    pairs::join(&mut events);
    let keys: Vec<_> = events.descriptions.iter().collect();
    let meaning = |key| Meaning::of(&Description::new(key), &metadata);
    let mut meanings: Vec<_> = keys.into_par_iter().with_min_len(4096).map(|key| meaning(key)).collect();
    settle(&mut meanings);

    let exported = metadata.exported.take();
    let (mut builder, is_own_export) = (TraceBuilder::default(), exported.is_some());
    let is_version_1 = exported.as_ref().is_some_and(|exported| exported.version.is_none());
    let (mut run, mut zero) = (None, Nanos::ZERO);
    match exported {
        Some(exported) => (builder.meta, run, zero) = (exported.meta, exported.run, exported.shift),
        None => {
            let earliest = drop_untimed(&mut events.spans, &meanings, &mut events.untimed, &mut events.damage);
            // Times count from the first span where the clock's own zero is known, and so not lost.
            let base = header.base_time().or((earliest > limits::EARLIEST_UNIX_TIME).then_some(Nanos::ZERO));
            let epoch = base.and_then(|base| base.0.checked_add(earliest.0));
            if let Some(epoch) = epoch.filter(|epoch| (0..=limits::TIME.0).contains(epoch) && earliest >= Nanos::ZERO) {
                (builder.meta.epoch, zero) = (Some(Nanos(epoch)), earliest);
            }
            builder.meta.producer = producer(&header, &metadata, &meanings);
            builder.meta.driver = header.driver();
        }
    }
    builder.arguments = events.arguments;
    let processes = builder.meta.processes.len() as u32;
    let moment = |moment| limits::possible_moment(moment, processes);
    if builder.tables.append(&metadata.tables, |call| (call.process.0 < processes).then_some(call), moment).is_none() {
        builder.tables = Tables::default();
        events.damage.damaged += 1;
    }

    let mut placer = Placer::new(&mut builder.meta, &meanings, &events.spans, &metadata, &header);
    let homes: Vec<_> = meanings.iter().map(|meaning| placer.home(meaning)).collect();
    events.points.add_to(&mut builder.tables, &mut placer, &metadata, zero);
    let labels: Vec<_> =
        meanings.iter().map(|meaning| meaning.form.intern(&meaning.name, &mut builder.labels)).collect();
    add_syncs(&mut builder, &meanings, &homes, &labels, &events.spans, zero);
    let target = |(meaning, home): (&Meaning<'_>, &Option<(ProcessId, Place)>)| {
        let (process, place) = home.filter(|_| meaning.site != Site::Caller)?;
        Some(builder.slot(TrackKey::new(process, place, meaning.form.kind)))
    };
    let slots: Vec<_> = meanings.iter().zip(&homes).map(target).collect();
    let describe = |(key, meaning): (&[u8], &Meaning<'_>)| {
        let is_imported_kernel = meaning.form.kind == Kind::Kernel && !is_own_export;
        is_imported_kernel.then(|| Described::of(&Description::new(key), header.rank())).flatten()
    };
    let described: Vec<_> = events.descriptions.iter().map(|key| &**key).zip(&meanings).map(describe).collect();
    if described.iter().any(Option::is_some) {
        builder.tables.collectives.extend(events.spans.iter().flatten().filter_map(|span| {
            let (described, (process, _)) = described[span.label.index()].zip(homes[span.label.index()])?;
            Some(described.made_by(CallId { process, correlation: span.correlation? }))
        }));
    }
    for span in events.spans.into_iter().flatten() {
        if let Some(slot) = slots[span.label.index()] {
            builder.push(slot, placed(span, labels[span.label.index()], zero));
        }
    }

    let operations = events.untimed.iter().filter(|span| meanings[span.label.index()].form.kind.is_gpu_operation());
    let untimed = operations.filter_map(|span| Some((homes[span.label.index()]?, span.correlation?)));
    let untimed: Vec<_> = untimed.collect();
    unrecorded::mark_untimed(&mut builder, &untimed);
    builder.meta.warnings.extend(metadata.unknown_tables.iter().map(|name| Tables::warning_of_unknown(name)));
    builder.meta.warnings.extend(events.damage.warning());
    builder.meta.warnings.extend(unknown_gpu_rows(&meanings));
    let is_whole_import = !events.damage.cut_off && !is_own_export;
    let stops = if is_whole_import { stopped::calls_stop(&builder) } else { BTreeMap::new() };
    if events.damage.cut_off || header.gpu_recording_stopped() && stops.is_empty() {
        unrecorded::mark_ends(&mut builder);
    }
    // In a whole file, a transfer with no work had nothing to do. An export of ours has its marks already.
    let doubted = match (events.damage.cut_off || events.damage.damaged > 0, is_own_export) {
        (true, _) => Doubted::AllWork,
        (false, false) => Doubted::Launches,
        (false, true) => Doubted::Nothing,
    };
    if !is_own_export {
        unrecorded::mark_holes_in_graphs(&mut builder);
    }
    let work_stops = unrecorded::mark_missing_work(&mut builder, doubted, &untimed) && is_whole_import;
    unrecorded::mark_after_stops(&mut builder, &stops);
    if header.gpu_recording_stopped() || work_stops || !stops.is_empty() {
        builder.meta.warnings.push(STOPPED_EARLY.to_owned());
    }
    if events.damage.cut_off {
        unrecorded::mark_work_of_lost_calls(&mut builder, !header.devices().is_empty());
    }
    let mut trace = builder.finish_within(limits::ROWS).ok_or(Problem::TooManyRows)?;
    let is_scenario = run.is_some();
    trace.run = run;
    Ok(if is_version_1 { upgrade::from_version_1(trace, is_scenario) } else { trace })
}

/// Too many threads are refused before each has cost a meaning, a name and a track.
fn check_rows(events: &Events) -> Result<(), Problem> {
    let mut rows = HashSet::default();
    for description in events.descriptions.iter().map(|key| Description::new(key)) {
        rows.insert([Field::Pid, Field::Tid].map(|field| description.raw(field)));
        if rows.len() > limits::ROWS {
            return Err(Problem::TooManyRows);
        }
    }
    Ok(())
}

fn placed(span: Span, label: LabelId, zero: Nanos) -> Span {
    Span { label, ..span.shifted(Nanos::ZERO - zero) }
}

fn producer(header: &Header<'_>, metadata: &Metadata, meanings: &[Meaning<'_>]) -> Option<String> {
    if header.is_pytorch() || meanings.iter().any(|meaning| meaning.name.starts_with("aten::")) {
        return Some("PyTorch".to_owned());
    }
    let is_xla = metadata.process_names.values().any(|name| name.contains("/host:"));
    meanings.iter().find_map(|meaning| meaning.producer).or(is_xla.then_some("XLA")).map(str::to_owned)
}

fn unknown_gpu_rows(meanings: &[Meaning<'_>]) -> Option<String> {
    let is_unknown = |it: &&Meaning<'_>| it.form.kind == Kind::Unrecorded && matches!(it.site, Site::Stream(_));
    let example = printable(&meanings.iter().find(is_unknown)?.name).chars().take(60).collect::<String>();
    Some(format!(
        "some rows are a GPU's, but cuwhy doesn't know what their spans mean (one is \"{example}\"): they are shown as \
         unproven, and are in no total of kernels, copies or busy time"
    ))
}

/// Drops spans whose start only stands for "unknown", and returns the earliest start of the rest.
fn drop_untimed(
    spans: &mut [Vec<Span>],
    meanings: &[Meaning<'_>],
    untimed: &mut Vec<Span>,
    damage: &mut Damage,
) -> Nanos {
    let shown: Vec<_> = meanings.iter().map(|meaning| meaning.site != Site::Nowhere).collect();
    let starts = |spans: &[Vec<Span>]| {
        let (mut earliest, mut earliest_positive, mut negative, mut count) = (Nanos::MAX, Nanos::MAX, 0, 0);
        for span in spans.iter().flatten().filter(|span| shown[span.label.index()]) {
            earliest = earliest.min(span.time.start);
            if span.time.start > Nanos::ZERO {
                earliest_positive = earliest_positive.min(span.time.start);
            }
            negative += usize::from(span.time.start < Nanos::ZERO);
            count += 1;
        }
        (if count == 0 { Nanos::ZERO } else { earliest }, earliest_positive, 2 * negative > count)
    };
    let (earliest, earliest_positive, mostly_negative) = starts(spans);
    if earliest > Nanos::ZERO || mostly_negative {
        return earliest;
    }
    let zero_is_unknown = earliest_positive > FAR_FROM_ZERO && earliest_positive < Nanos::MAX;
    let is_untimed = |span: &mut Span| match span.time.start.0 {
        ..0 => true,
        0 => {
            zero_is_unknown || span.time.end == Nanos::ZERO && meanings[span.label.index()].form.kind.is_gpu_operation()
        }
        _ => false,
    };
    let before = untimed.len();
    untimed.extend(spans.iter_mut().flat_map(|piece| piece.extract_if(.., is_untimed)));
    damage.untimed += (untimed.len() - before) as u64;
    starts(spans).0
}

/// Adds what sync records say about their calls, and those records that lie under their call.
fn add_syncs(
    builder: &mut TraceBuilder,
    meanings: &[Meaning<'_>],
    homes: &[Option<(ProcessId, Place)>],
    labels: &[LabelId],
    spans: &[Vec<Span>],
    zero: Nanos,
) {
    if !meanings.iter().any(|meaning| meaning.relation.is_some() || meaning.site == Site::Caller) {
        return;
    }
    let of_kind = |kind: Kind| {
        let found = spans.iter().flatten().filter(move |span| meanings[span.label.index()].form.kind == kind);
        found.filter_map(|span| Some((span, &meanings[span.label.index()], homes[span.label.index()]?)))
    };
    let call_id = |process, correlation: Option<Correlation>| Some(CallId { process, correlation: correlation? });
    let calls: HashMap<_, _> = of_kind(Kind::Call)
        .filter_map(|(span, meaning, (process, place))| Some((call_id(process, span.correlation)?, (meaning, place))))
        .collect();
    let mut relations = BTreeMap::new();
    for (span, meaning, (process, place)) in of_kind(Kind::Sync) {
        let id = call_id(process, span.correlation);
        let call = id.and_then(|id| calls.get(&id));
        if meaning.site == Site::Caller {
            let place = call.map_or(place, |&(_, place)| place);
            builder.add(process, place, placed(*span, labels[span.label.index()], zero));
        }
        let Some(relation) = meaning.relation else { continue };
        if let Relation::StreamWaits { record, recorded_in: Some(stream), .. }
        | Relation::SyncsEvent { record, recorded_in: Some(stream) } = relation
        {
            relations.extend(call_id(process, record).map(|record| (record, Relation::RecordsEvent { stream })));
        }
        // CUPTI reports a query as a sync too, but a query waits for nothing.
        if !call.is_some_and(|(call, _)| Effect::of(&call.name) == Effect::Query) {
            relations.extend(id.map(|id| (id, relation)));
        }
    }
    builder.tables.dependencies.extend(relations.into_iter().map(|(call, relation)| Dependency { call, relation }));
}
