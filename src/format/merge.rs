//! Several traces as one, each keeping its own processes, unless they are windows on the same one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;

use super::error::shown;
use super::form::Form;
use super::{Problem, ReadError, limits};
use crate::ranks::FileClocks;
use crate::trace::{
    CallId, Correlation, GpuUuid, Interval, Kept, Label, Lane, Meta, Moment, Nanos, Process, ProcessId, SiteId, Source,
    Span, Trace, TraceBuilder, Track, TrackKey,
};

const NO_TIME_OF_DAY: &str = "no time of day";

/// The parts come in the order of their ranks, then as they were named. A scenario's run is not carried over.
pub fn merge(mut parts: Vec<(PathBuf, Trace)>) -> Result<Trace, ReadError> {
    let is_simulated = |(_, trace): &&(PathBuf, Trace)| trace.meta.source == Source::Simulated;
    if let Some((path, _)) = parts.iter().find(is_simulated)
        && !parts.iter().all(|part| is_simulated(&part))
    {
        return Err(Problem::MixedSources.in_file(path));
    }
    parts.sort_by_key(|(_, trace)| trace.meta.processes.iter().find_map(|process| process.rank).unwrap_or(u32::MAX));
    let mut builder = TraceBuilder::new(shared_meta(&parts));
    let mut shifts = align(&parts, &mut builder.meta);
    align_ranks(&parts, &mut shifts, &mut builder.meta);
    builder.meta.kept = kept(&parts, &shifts);
    let mut ranks: Vec<_> =
        parts.iter().map(|(_, trace)| trace.meta.processes.first().and_then(|it| it.rank)).collect();
    ranks.dedup();
    let ranks_tell_apart = ranks.len() == parts.len() && !ranks.contains(&None);
    number_captures(&mut parts, &shifts);
    let (mut tracks, mut seen) = (BTreeMap::new(), Seen::new());
    for ((path, mut trace), shift) in parts.into_iter().zip(shifts) {
        let name = shown(path.file_name().map_or(&*path, |name| name.as_ref()));
        builder.meta.warnings.extend(trace.meta.warnings.iter().map(|warning| format!("{name}: {warning}")));
        place_recorded_devices(&mut trace.meta);
        let homes = place_processes(&mut builder.meta, &mut seen, &trace, shift, (!ranks_tell_apart).then_some(&name));
        add(&mut builder, &mut tracks, &trace, shift, &homes);
    }
    Ok(builder.finish_with(tracks.into_iter().map(|(key, files)| concatenate(key, files)).collect()))
}

/// Parts that overlap in time get different capture numbers. One that starts after the others have ended, such as a
/// later window of the same program, takes their numbers again.
fn number_captures(parts: &mut [(PathBuf, Trace)], shifts: &[Nanos]) {
    let timed = parts.iter_mut().zip(shifts).filter_map(|((_, trace), &shift)| {
        let extent = trace.extent()?;
        Some((Interval::new(extent.start + shift, extent.end + shift), &mut trace.meta.processes))
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by_key(|(time, _)| *time);
    let mut last_ends: Vec<Nanos> = Vec::new();
    for (time, processes) in timed {
        let mut numbers = BTreeMap::new();
        for process in processes {
            process.capture = *numbers.entry(process.capture).or_insert_with(|| {
                let free = last_ends.iter().position(|&end| end < time.start).unwrap_or(last_ends.len());
                last_ends.resize(last_ends.len().max(free + 1), time.end);
                last_ends[free] = time.end;
                free as u32
            });
        }
    }
}

/// A recording holds its `CUDA_VISIBLE_DEVICES`, which says which of the machine's GPUs each device is. Slurm and
/// container runtimes hide the other GPUs and then set it to "0" for every task, so that value says nothing.
fn place_recorded_devices(meta: &mut Meta) {
    let visible = meta.settings.get("CUDA_VISIBLE_DEVICES").map(|list| list.trim());
    let [process] = &mut meta.processes[..] else { return };
    if meta.source != Source::Measured || process.host.is_none() || visible == Some("0") {
        return;
    }
    for (device, info) in &mut process.devices {
        let entry = visible.and_then(|list| list.split(',').nth(device.0 as usize));
        info.uuid = info.uuid.take().or(entry.and_then(GpuUuid::parse));
        info.machine_index =
            if visible.is_some() { entry.and_then(|it| it.trim().parse().ok()) } else { Some(device.0) };
    }
}

/// What all the parts agree on.
fn shared_meta(parts: &[(PathBuf, Trace)]) -> Meta {
    fn agreed<T: PartialEq + Default>(parts: &[(PathBuf, Trace)], field: impl Fn(&Meta) -> T) -> T {
        let mut values = parts.iter().map(|(_, trace)| field(&trace.meta));
        values.next().filter(|first| values.all(|value| value == *first)).unwrap_or_default()
    }
    Meta {
        source: agreed(parts, |meta| meta.source),
        producer: agreed(parts, |meta| meta.producer.clone()),
        driver: agreed(parts, |meta| meta.driver.clone()),
        settings: agreed(parts, |meta| meta.settings.clone()),
        ..Meta::default()
    }
}

/// What to add to each part's times. Parts that tell the time of day keep their distance; the rest start at 0.
fn align(parts: &[(PathBuf, Trace)], meta: &mut Meta) -> Vec<Nanos> {
    let unix_time = |trace: &Trace| {
        let (epoch, extent) = (trace.meta.epoch?, trace.extent()?);
        Some(epoch + extent.start).filter(|&start| start >= Nanos::ZERO && epoch + extent.end <= limits::TIME)
    };
    meta.epoch = parts.iter().filter_map(|(_, trace)| unix_time(trace)).min();
    let unaligned = parts.iter().filter(|(_, trace)| trace.extent().is_some() && unix_time(trace).is_none()).count();
    if unaligned > 0 {
        meta.warnings.push(format!(
            "{NO_TIME_OF_DAY} in {unaligned} of {} files: those are shown from 0, so don't compare times across files",
            parts.len()
        ));
    }
    let shift = |(_, trace): &(PathBuf, Trace)| {
        let lead = unix_time(trace).zip(meta.epoch).map_or(Nanos::ZERO, |(start, first)| start - first);
        lead - trace.extent().map_or(Nanos::ZERO, |extent| extent.start)
    };
    parts.iter().map(shift).collect()
}

/// Hosts' clocks can differ by seconds. Where collectives show that, each rank is moved onto a common clock. Its drift
/// stays, since taking that out would change durations.
fn align_ranks(parts: &[(PathBuf, Trace)], shifts: &mut [Nanos], meta: &mut Meta) {
    let files: Vec<_> = parts.iter().map(|(_, trace)| trace).zip(shifts.iter().copied()).collect();
    let Some(FileClocks { ahead, error }) = FileClocks::of(&files) else { return };
    let starts =
        files.iter().zip(&ahead).filter_map(|((trace, shift), ahead)| Some(trace.extent()?.start + *shift - *ahead));
    let first = starts.min().unwrap_or_default();
    shifts.iter_mut().zip(&ahead).for_each(|(shift, &ahead)| *shift -= ahead + first);
    meta.epoch = meta.epoch.map(|epoch| epoch + first).filter(|epoch| *epoch >= Nanos::ZERO);
    let (most, least) = (ahead.iter().max(), ahead.iter().min());
    let apart = most.zip(least).map_or(Nanos::ZERO, |(&most, &least)| most - least);
    meta.warnings.retain(|warning| !warning.starts_with(NO_TIME_OF_DAY));
    meta.warnings.push(format!(
        "the ranks' clocks were up to {apart} apart, and were aligned by the ends of their collectives, to about {error}"
    ));
}

/// The time that any part covers, where some part is a selection or the parts leave time between them.
fn kept(parts: &[(PathBuf, Trace)], shifts: &[Nanos]) -> Option<Kept> {
    let selection = parts.iter().find_map(|(_, trace)| trace.meta.kept.as_ref().filter(|kept| !kept.is_files));
    let covered = parts.iter().zip(shifts).flat_map(|((_, trace), &shift)| {
        let own = trace.meta.kept.as_ref().map(|kept| kept.intervals.clone());
        let intervals = own.unwrap_or_else(|| trace.extent().into_iter().collect());
        let moved = move |time: Nanos| Nanos(time.0.saturating_add(shift.0).clamp(-limits::TIME.0, limits::TIME.0));
        intervals.into_iter().map(move |interval| Interval::new(moved(interval.start), moved(interval.end)))
    });
    let kept = Kept::new(selection.and_then(|kept| kept.range.clone()), covered.collect());
    (selection.is_some() || kept.intervals.len() > 1).then_some(Kept { is_files: selection.is_none(), ..kept })
}

/// The processes that have a pid, by that, their host and their rank: each one's id, the stretches that its files cover,
/// and the highest correlation id that they use.
type Seen = BTreeMap<(u64, Option<String>, Option<u32>), Vec<(ProcessId, Vec<Interval>, Vec<(u32, u32)>)>>;

/// Where one file's process goes.
#[derive(Clone, Copy)]
struct Home {
    process: ProcessId,
    /// What is added to its correlation ids, so that they repeat none of another file's.
    later_ids: u32,
}

impl Home {
    fn id(self, id: Correlation) -> Correlation {
        Correlation(id.0.saturating_add(self.later_ids))
    }
}

/// A process that another file shows at another time is the same process. `file` is added to the name of a new one.
fn place_processes(meta: &mut Meta, seen: &mut Seen, trace: &Trace, shift: Nanos, file: Option<&str>) -> Vec<Home> {
    let time = trace
        .extent()
        .filter(|_| trace.meta.epoch.is_some())
        .map(|time| Interval::new(time.start + shift, time.end + shift));
    let homes = (0..).map(ProcessId).zip(&trace.meta.processes).map(|(id, process)| {
        let named = Process {
            name: file.map_or(process.name.clone(), |file| format!("{} ({file})", process.name)),
            ..process.clone()
        };
        let Some((pid, time)) = process.pid.zip(time) else {
            return Home { process: meta.add_process(named), later_ids: 0 };
        };
        let lanes = trace.tracks_of(id).flat_map(|(_, track)| track.lanes());
        let ids = lanes.flat_map(|lane| lane.correlations()).flatten().map(|id| id.get());
        let (lowest, highest) = ids.fold((u32::MAX, 0), |(lowest, highest), id| (id.min(lowest), id.max(highest)));
        let alike = seen.entry((pid, process.host.clone(), process.rank)).or_default();
        let is_apart = |times: &[Interval]| times.iter().all(|other| other.end < time.start || time.end < other.start);
        let Some((known, times, used)) = alike.iter_mut().find(|(_, times, _)| is_apart(times)) else {
            alike.push((meta.add_process(named), vec![time], vec![(lowest, highest)]));
            return Home { process: alike[alike.len() - 1].0, later_ids: 0 };
        };
        let repeats = used.iter().any(|&(from, to)| from <= highest && lowest <= to);
        let later_ids = used.iter().map(|&(_, to)| to).max().filter(|_| repeats).unwrap_or(0);
        times.push(time);
        used.push((lowest.saturating_add(later_ids), highest.saturating_add(later_ids)));
        let own = meta.process_mut(*known);
        own.name.clone_from(&process.name);
        own.thread_names.extend(process.thread_names.clone());
        own.devices.extend(process.devices.clone());
        own.streams.extend(process.streams.clone());
        Home { process: *known, later_ids }
    });
    homes.collect()
}

/// `tracks` has, for each track, the lanes that each file gives it.
fn add(
    builder: &mut TraceBuilder,
    tracks: &mut BTreeMap<TrackKey, Vec<Vec<Lane>>>,
    trace: &Trace,
    shift: Nanos,
    homes: &[Home],
) {
    let (earlier_arguments, earlier_sites) =
        (builder.arguments.append(&trace.arguments), builder.tables.sites.len() as u32);
    let label = |(_, label): (_, &Label)| {
        let site = label
            .site
            .filter(|site| site.index() < trace.tables.sites.len())
            .map(|site| SiteId(site.0 + earlier_sites));
        Form { site, ..Form::of(label, &trace.labels) }.intern(trace.labels.name(label.name), &mut builder.labels)
    };
    let labels: Vec<_> = trace.labels.iter().map(label).collect();
    let call = |CallId { process, correlation }| {
        let home = homes.get(process.0 as usize)?;
        Some(CallId { process: home.process, correlation: home.id(correlation) })
    };
    let moment =
        |Moment { process, time }| Some(Moment { process: homes.get(process.0 as usize)?.process, time: time + shift });
    builder.tables.append(&trace.tables, call, moment).expect("a trace's tables agree");
    let moved = trace.tracks().par_iter().map(|track| {
        let home = homes[track.key.process.0 as usize];
        let moved = |span: Span| Span {
            label: labels[span.label.index()],
            correlation: span.correlation.map(|id| home.id(id)),
            arguments: span.arguments.map(|id| id.after(earlier_arguments)),
            ..span.shifted(shift)
        };
        let lanes = track.lanes().iter().map(|lane| lane.iter().map(moved).collect()).collect();
        (TrackKey { process: home.process, ..track.key }, lanes)
    });
    moved.collect::<Vec<_>>().into_iter().for_each(|(key, lanes)| tracks.entry(key).or_default().push(lanes));
}

/// The files don't overlap in time.
fn concatenate(key: TrackKey, mut files: Vec<Vec<Lane>>) -> Track {
    files.sort_by_key(|lanes| lanes[0].extent());
    let mut all = files.remove(0);
    for lanes in files {
        all.resize_with(all.len().max(lanes.len()), Lane::default);
        all.iter_mut().zip(lanes).for_each(|(earlier, lane)| lane.iter().for_each(|span| earlier.push(span)));
    }
    Track::from_lanes(key, all)
}
