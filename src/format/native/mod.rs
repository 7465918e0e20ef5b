//! `.cuwhy`, our own format. docs/formats.md gives the layout, and the samples in tests/data pin it.
//!
//! What is small is JSON, so fields can be added and are found by name. What is large is postcard: the order of the
//! fields in this folder's structs and in the tables' rows *is* the format.

mod columns;
mod sections;
mod version_1;

use std::io::{self, Write};

use indexmap::IndexSet;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::columns::Columns;
use super::content::Content;
use super::form::{self, Form};
use super::{Problem, ReadOptions, Wanted, limits, upgrade};
use crate::trace::{Interval, Layer, Meta, Nanos, Run, Tables, Trace, TraceBuilder, Track, TrackKey, printable};

/// As in PNG, the first byte isn't text and the line ending shows a transfer that rewrote line endings.
pub(super) const MAGIC: &[u8] = b"\x89CUWHY\r\n";
pub(super) const VERSION: u32 = 2;
const COMPRESSION_LEVEL: i32 = 3;

/// One trace. A file holds the trace that is shown, then a scenario's other passes.
#[derive(Default)]
struct Pass<'a> {
    /// An `About`.
    about: &'a str,
    names: Vec<&'a str>,
    /// Indices into `names` and `About::forms`.
    labels: Vec<(u32, u32)>,
    /// As `Arguments::blocks` gives them, so that they are never unpacked to open a file.
    arguments: Vec<(u32, &'a [u8])>,
    /// The lanes of each of `About::tracks`.
    tracks: Vec<Vec<Columns<&'a [u8]>>>,
    tables: Tables,
    /// Sections from a later release.
    unknown: Vec<&'a str>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct About {
    meta: Meta,
    run: Option<Run>,
    forms: Vec<Form>,
    tracks: Vec<TrackKey>,
}

pub fn write(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let mut body = Vec::new();
    for pass in [trace].into_iter().chain(trace.run.iter().flat_map(|run| &run.other_passes)) {
        body = encode(pass, body)?;
    }
    let file = [MAGIC, &VERSION.to_le_bytes(), &zstd::bulk::compress(&body, COMPRESSION_LEVEL)?].concat();
    out.write_all(&file)?;
    out.write_all(&crc32fast::hash(&file).to_le_bytes())
}

fn encode(trace: &Trace, body: Vec<u8>) -> io::Result<Vec<u8>> {
    let mut forms = IndexSet::new();
    let mut form_index = |label| forms.insert_full(Form::of(label, &trace.labels)).0 as u32;
    let labels = trace.labels.iter().map(|(_, label)| (label.name.0, form_index(label))).collect();
    let about = serde_json::to_string(&About {
        meta: trace.meta.clone(),
        run: trace.run.clone(),
        forms: forms.into_iter().collect(),
        tracks: trace.tracks().iter().map(|track| track.key).collect(),
    })?;
    let arguments: Vec<_> = trace.arguments.blocks().collect();
    let tracks: Vec<Vec<_>> =
        trace.tracks().par_iter().map(|track| track.lanes().par_iter().map(Columns::encode).collect()).collect();
    let pass = Pass {
        about: &about,
        names: trace.labels.names().collect(),
        labels,
        arguments: arguments.iter().map(|(count, packed)| (*count, &packed[..])).collect(),
        tracks: tracks.iter().map(|lanes| lanes.iter().map(Columns::borrowed).collect()).collect(),
        ..Pass::default()
    };
    sections::put(&pass, &trace.tables, body).map_err(io::Error::other)
}

pub(super) fn read(mut content: Content, options: ReadOptions, wanted: Option<Wanted>) -> Result<Trace, Problem> {
    let mut file = Vec::new();
    content.copy_to(&mut file)?;
    let (version, body) = unpack(&file)?;
    drop(file);
    let (mut rest, mut passes, mut is_scenario) = (&body[..], Vec::new(), false);
    while !rest.is_empty() {
        let pass;
        (pass, rest) = if version == 1 { version_1::take(rest).ok_or(INCONSISTENT)? } else { sections::take(rest)? };
        let about: About = serde_json::from_str(pass.about).map_err(|_| INCONSISTENT)?;
        is_scenario |= about.run.is_some();
        // Version 1 has stacks, threads, buffers and shared memory only in its arguments.
        let skip_arguments = options.skip_arguments && version > 1;
        let pass = decode(about, pass, ReadOptions { skip_arguments }, wanted).ok_or(INCONSISTENT)?;
        passes.push(if version == 1 { upgrade::from_version_1(pass, is_scenario) } else { pass });
    }
    let mut passes = passes.into_iter();
    let mut trace = passes.next().ok_or(INCONSISTENT)?;
    if let Some(run) = &mut trace.run {
        run.other_passes = passes.collect();
    }
    Ok(trace)
}

const INCONSISTENT: Problem = Problem::Corrupt("its parts don't agree");
const BAD_CHECKSUM: Problem = Problem::Corrupt("it is cut off, or its checksum doesn't match");

/// The version, and the body.
fn unpack(file: &[u8]) -> Result<(u32, Vec<u8>), Problem> {
    let (version, rest) = file[MAGIC.len()..].split_first_chunk().ok_or(BAD_CHECKSUM)?;
    // Before the checksum, which a later version may work out differently.
    let found = u32::from_le_bytes(*version);
    if found > VERSION {
        return Err(Problem::NewerVersion { found, known: VERSION });
    }
    let (frame, checksum) = rest.split_last_chunk().ok_or(BAD_CHECKSUM)?;
    if crc32fast::hash(&file[..file.len() - checksum.len()]) != u32::from_le_bytes(*checksum) {
        return Err(BAD_CHECKSUM);
    }
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or(INCONSISTENT)?;
    let limit = limits::unpacked(file.len() as u64);
    if size > limit.0 {
        return Err(Problem::TooLarge(limit));
    }
    Ok((found, zstd::bulk::decompress(frame, size as usize).map_err(|_| INCONSISTENT)?))
}

/// `None` where an index or a time is out of range: a checksum only proves that the file is as its writer left it.
fn decode(about: About, pass: Pass<'_>, options: ReadOptions, wanted: Option<Wanted>) -> Option<Trace> {
    let About { meta, run, forms, tracks: keys } = about;
    let process_count = meta.processes.len() as u32;
    let keys_are_sound = keys.is_sorted_by(|a, b| a < b) && keys.iter().all(|key| key.process.0 < process_count);
    (form::is_sound(&meta, run.as_ref()) && keys_are_sound && keys.len() == pass.tracks.len()).then_some(())?;

    let mut builder = TraceBuilder::new(meta);
    pass.names.iter().for_each(|name| _ = builder.labels.intern_name(name));
    let label = |&(name, form): &(u32, u32)| {
        let form = forms.get(form as usize)?;
        form.site.is_none_or(|site| site.index() < pass.tables.sites.len()).then_some(())?;
        Some((form.intern(pass.names.get(name as usize)?, &mut builder.labels), Layer::of(form.kind)))
    };
    let labels: Vec<_> = pass.labels.iter().map(label).collect::<Option<_>>()?;
    builder.tables.append(
        &pass.tables,
        |call| (call.process.0 < process_count).then_some(call),
        |at| limits::possible_moment(at, process_count),
    )?;
    let unread = pass
        .unknown
        .iter()
        .map(|name| format!("its \"{}\" are from a newer cuwhy, and were left out", printable(name)));
    builder.meta.warnings.extend(unread);
    if !options.skip_arguments {
        pass.arguments.iter().for_each(|&(count, packed)| builder.arguments.push_block(count, packed.into()));
    }
    let window = wanted.and_then(|wanted| window_of(wanted, &pass));
    let track = |(key, lanes): (TrackKey, &Vec<Columns<&[u8]>>)| {
        let lane = |columns: &Columns<&[u8]>| columns.decode(key.layer, &labels, options, window);
        let lanes: Vec<_> = lanes.par_iter().map(lane).collect::<Option<_>>()?;
        (!lanes.is_empty()).then(|| Track::from_lanes(key, lanes))
    };
    let tracks = keys.into_par_iter().zip(&pass.tracks).map(track).collect::<Option<_>>()?;
    let mut trace = builder.finish_with(tracks);
    trace.run = run;
    Some(trace)
}

/// The time outside which the selection keeps nothing. A range's work is found through spans at any time.
fn window_of(Wanted { selection, needs_whole }: Wanted, pass: &Pass) -> Option<Interval> {
    selection.from.or(selection.to).filter(|_| selection.range.is_none())?;
    if pass.tracks.par_iter().flatten().any(|lane| lane.durations().any(needs_whole)) {
        return None;
    }
    let first = pass.tracks.iter().flatten().filter_map(Columns::start).min()?;
    let at = |time: Nanos| Nanos(first.0.saturating_add(time.0));
    let (start, end) = (selection.from.map_or(first, at), selection.to.map_or(Nanos::MAX, at));
    (start <= end).then(|| Interval::new(start, end))
}
