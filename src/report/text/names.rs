//! Where the time went: the largest totals by name, on the GPU and on the host.

use std::io;

use foldhash::HashMap;

use super::Sheet;
use crate::analysis::summary::{Durations, NameTotal, by_name};
use crate::execution::Blocking;
use crate::report::{Ink, counted, cut, fit, grouped, percent};
use crate::trace::{
    Certainty, Direction, Kind, Label, LabelId, Layer, Memory, NameId, Nanos, Shape, Trace, short_name,
};

const MOST_ROWS: usize = 8;

/// Spans of one name. A bound or an inferred time is never added to an exact one.
struct Entry<'a> {
    label: &'a Label,
    durations: Durations,
    blocked: Nanos,
}

pub(super) fn write(
    sheet: &mut Sheet,
    trace: &Trace,
    labels: &[(LabelId, Durations)],
    blocking: &Blocking,
) -> io::Result<()> {
    let mut entries: HashMap<(NameId, Kind, Certainty), Entry> = HashMap::default();
    let key = |label: &Label| (label.name, label.kind, label.certainty);
    for &(id, durations) in labels {
        let label = trace.labels.get(id);
        let empty = Entry { label, durations: Durations::default(), blocked: Nanos::ZERO };
        entries.entry(key(label)).or_insert(empty).durations.merge(durations);
    }
    for blocked in blocking.iter() {
        let label = trace.labels.get(trace.time_and_label(blocked.call).1);
        entries
            .entry(key(label))
            .and_modify(|entry| entry.blocked = [entry.blocked, blocked.time.duration()].into_iter().sum());
    }
    let (mut gpu, mut host): (Vec<_>, Vec<_>) =
        entries.into_values().partition(|entry| entry.label.kind.is_gpu_operation());
    for entries in [&mut gpu, &mut host] {
        put_largest_first(trace, entries);
    }
    write_table(sheet, trace, ["On the GPU", "longest"], &gpu, |entry| Some(entry.durations.max))?;
    write_table(sheet, trace, ["Managed memory", "longest"], &managed(trace), |entry| Some(entry.durations.max))?;
    write_table(sheet, trace, ["On the host", "blocked"], &host, |entry| {
        Some(entry.blocked).filter(|&time| time > Nanos::ZERO)
    })
}

/// Migrations and page faults, which are in no total of the GPU's work.
fn managed(trace: &Trace) -> Vec<Entry<'_>> {
    let is_managed = |kind| matches!(kind, Kind::Migration | Kind::PageFault);
    if !trace.labels.iter().any(|(_, label)| is_managed(label.kind)) {
        return Vec::new();
    }
    let totals = by_name(trace, None, |track| track.key.layer == Layer::Notes).into_iter();
    let entry =
        |it: NameTotal| Entry { label: trace.labels.get(it.label), durations: it.durations, blocked: Nanos::ZERO };
    totals.filter(|total| is_managed(total.kind)).map(entry).collect()
}

/// Only those that can be shown are sorted.
fn put_largest_first(trace: &Trace, entries: &mut [Entry]) {
    let rest = |Entry { label, .. }: &Entry| (trace.labels.name(label.name), label.kind, label.certainty);
    let order = |a: &Entry, b: &Entry| b.durations.total.cmp(&a.durations.total).then_with(|| rest(a).cmp(&rest(b)));
    let shown =
        if entries.len() > MOST_ROWS + 1 { entries.select_nth_unstable_by(MOST_ROWS, order).0 } else { entries };
    shown.sort_by(order);
}

fn write_table(
    sheet: &mut Sheet,
    trace: &Trace,
    [title, last_title]: [&str; 2],
    entries: &[Entry],
    last: impl Fn(&Entry) -> Option<Nanos>,
) -> io::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let total_of = |entries: &[Entry]| entries.iter().map(|entry| entry.durations.total).sum::<Nanos>();
    let count_of = |entries: &[Entry]| entries.iter().map(|entry| entry.durations.count).sum::<u64>();
    let (whole, count_width) = (total_of(entries), grouped(count_of(entries)).len().max(5) + 2);
    let figures = |[time, share, count, mean, last]: [&str; 5]| {
        format!("{time:>9}{share:>6}{count:>count_width$}{mean:>9}{last:>9}")
    };
    let heads = figures(["time", "share", "count", "mean", last_title]);
    let name_width = sheet.page.width.saturating_sub(heads.len() + 2);
    sheet.line(&[])?;
    sheet.line(&[(Ink::Strong, &fit(title, name_width + 2)), (Ink::Faint, &heads)])?;
    // A last row that stood for one name would save nothing.
    let (shown, rest) = entries.split_at(if entries.len() <= MOST_ROWS + 1 { entries.len() } else { MOST_ROWS });
    let names: Vec<String> = shown.iter().map(|entry| name(trace, entry.label)).collect();
    for (entry, name) in shown.iter().zip(&names) {
        let Durations { total, count, .. } = entry.durations;
        let sign = entry.label.certainty.sign();
        let [time, mean, last] = [Some(total), Some(entry.durations.mean()), last(entry)]
            .map(|time| time.map(|time| format!("{sign}{time}")).unwrap_or_default());
        let figures = figures([&time, &percent(total.share_of(whole)), &grouped(count), &mean, &last]);
        sheet.line(&[
            (Ink::Plain, "  "),
            (Ink::Plain, &fit(&told_apart(name, &names, name_width), name_width)),
            (Ink::Plain, &figures),
        ])?;
    }
    if !rest.is_empty() {
        let time = total_of(rest);
        let figures = figures([&time.to_string(), &percent(time.share_of(whole)), &grouped(count_of(rest)), "", ""]);
        sheet.line(&[
            (Ink::Plain, "  "),
            (Ink::Faint, &fit(&counted(rest.len() as u64, "other"), name_width)),
            (Ink::Faint, &figures),
        ])?;
    }
    Ok(())
}

fn name(trace: &Trace, label: &Label) -> String {
    let name = trace.labels.name(label.name);
    match (label.kind, label.shape) {
        (Kind::Kernel, _) => short_name(name),
        // "Memcpy HtoD (Pageable -> Device)" says the same at twice the length.
        (_, Shape::Copy(copy))
            if copy.direction != Direction::Unknown && name.ends_with(')') && name.contains("->") =>
        {
            let host = [copy.from, copy.to].into_iter().find(|end| !matches!(end, Memory::Device | Memory::Unknown));
            let host = host.map(|memory| format!(", {memory:?}").to_lowercase()).unwrap_or_default();
            format!("Memcpy {}{host}", copy.direction.abbreviation())
        }
        _ => name.to_owned(),
    }
}

/// Libraries' kernels often differ only far into their names. Where cutting would make two alike, the middle goes.
pub(in crate::report) fn told_apart(name: &str, names: &[String], width: usize) -> String {
    let alike = names.iter().filter(|other| *other != name && cut(other, width) == cut(name, width));
    let shared = alike.map(|other| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count()).min();
    let Some(shared) = shared.map(|shared| name.floor_char_boundary(shared)) else { return name.to_owned() };
    let word = name[..shared].rfind('_').map(|mark| mark + 1).filter(|word| shared - word < width / 2);
    cut(name, width * 2 / 5) + &name[word.unwrap_or(shared)..]
}
