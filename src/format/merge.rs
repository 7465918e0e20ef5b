//! Several traces as one, each keeping its own processes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;

use super::error::shown;
use super::form::Form;
use super::{Problem, ReadError, limits};
use crate::trace::{
    GpuUuid, Interval, Kept, Meta, Nanos, ProcessId, Source, Span, Trace, TraceBuilder, Track, TrackKey,
};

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
    let shifts = align(&parts, &mut builder.meta);
    builder.meta.kept = kept(&parts, &shifts);
    let mut ranks: Vec<_> =
        parts.iter().map(|(_, trace)| trace.meta.processes.first().and_then(|it| it.rank)).collect();
    ranks.dedup();
    let ranks_tell_apart = ranks.len() == parts.len() && !ranks.contains(&None);
    number_captures(&mut parts, &shifts);
    let mut tracks = Vec::new();
    for ((path, mut trace), shift) in parts.into_iter().zip(shifts) {
        let name = shown(path.file_name().map_or(&*path, |name| name.as_ref()));
        builder.meta.warnings.extend(trace.meta.warnings.iter().map(|warning| format!("{name}: {warning}")));
        if !ranks_tell_apart {
            trace.meta.processes.iter_mut().for_each(|process| process.name = format!("{} ({name})", process.name));
        }
        place_recorded_devices(&mut trace.meta);
        add(&mut builder, &mut tracks, &trace, shift);
    }
    Ok(builder.finish_with(tracks))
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
            "no time of day in {unaligned} of {} files: those are shown from 0, so don't compare times across files",
            parts.len()
        ));
    }
    let shift = |(_, trace): &(PathBuf, Trace)| {
        let lead = unix_time(trace).zip(meta.epoch).map_or(Nanos::ZERO, |(start, first)| start - first);
        lead - trace.extent().map_or(Nanos::ZERO, |extent| extent.start)
    };
    parts.iter().map(shift).collect()
}

/// Where some part is a selection, the time that any part covers.
fn kept(parts: &[(PathBuf, Trace)], shifts: &[Nanos]) -> Option<Kept> {
    let range = parts.iter().find_map(|(_, trace)| trace.meta.kept.as_ref())?.range.clone();
    let covered = parts.iter().zip(shifts).flat_map(|((_, trace), &shift)| {
        let own = trace.meta.kept.as_ref().map(|kept| kept.intervals.clone());
        let intervals = own.unwrap_or_else(|| trace.extent().into_iter().collect());
        let moved = move |time: Nanos| Nanos(time.0.saturating_add(shift.0).clamp(-limits::TIME.0, limits::TIME.0));
        intervals.into_iter().map(move |interval| Interval::new(moved(interval.start), moved(interval.end)))
    });
    Some(Kept::new(range, covered.collect()))
}

fn add(builder: &mut TraceBuilder, tracks: &mut Vec<Track>, trace: &Trace, shift: Nanos) {
    let earlier_processes = builder.meta.processes.len() as u32;
    let process = |id: ProcessId| ProcessId(id.0 + earlier_processes);
    builder.meta.processes.extend_from_slice(&trace.meta.processes);
    let earlier_arguments = builder.arguments.append(&trace.arguments);
    let labels: Vec<_> = (trace.labels.iter())
        .map(|(_, label)| Form::of(label, &trace.labels).intern(trace.labels.name(label.name), &mut builder.labels))
        .collect();
    for mut dependency in trace.dependencies.iter().copied() {
        dependency.call.process = process(dependency.call.process);
        builder.dependencies.push(dependency);
    }
    let moved = |span: Span| Span {
        label: labels[span.label.index()],
        arguments: span.arguments.map(|id| id.after(earlier_arguments)),
        ..span.shifted(shift)
    };
    tracks.par_extend(trace.tracks().par_iter().map(|track| {
        let lanes = track.lanes().iter().map(|lane| lane.iter().map(moved).collect()).collect();
        Track::from_lanes(TrackKey { process: process(track.key.process), ..track.key }, lanes)
    }));
}
