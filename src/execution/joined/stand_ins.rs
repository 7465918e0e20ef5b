//! A call of no length for each operation whose launch wasn't recorded.

use super::operations::{Found, Work};
use super::{Builder, HostCall, Part};
use crate::execution::tolerances::BACK_TO_BACK;
use crate::trace::{Interval, Kind, Nanos};

impl Builder<'_> {
    /// Until the rows are sorted, a stand-in has its operation's span.
    pub(super) fn add_stand_ins(&mut self, part: &Part, found: &[Found]) {
        if !found.iter().any(|found| found.lacks_calls) {
            return;
        }
        let threads = self.records.trace.tracks_of(part.process).filter_map(|(track, _)| self.blocking.waits(track));
        let waits =
            threads.flat_map(|waits| waits.lane().touching(part.time).map(|position| waits.lane().time(position)));
        let mut waits: Vec<Interval> = waits.collect();
        waits.sort();
        for found in found.iter().filter(|found| found.lacks_calls) {
            let mut stream = Vec::new();
            self.visit(found, |work| {
                stream.push((work, work.call.map(|call| self.records.trace.time_and_label(call).0)))
            });
            stream.sort_by_key(|(work, _)| work.time.start);
            self.place_launches(&mut stream, &waits);
            for (work, launch) in stream.into_iter().filter(|(work, _)| work.call.is_none()) {
                self.slots.count_operation(work.span);
                let time = launch.unwrap_or_default();
                self.joined.calls.push(HostCall { time, span: Some(work.span), label: work.label, operations: 0..0 });
            }
        }
    }

    /// Fills in the launches that are missing among one stream's operations, which are in order.
    fn place_launches(&self, stream: &mut [(Work, Option<Interval>)], waits: &[Interval]) {
        let last_launch = stream.iter().filter_map(|(_, launch)| Some(launch.as_ref()?.start)).max();
        // As late as the rest of the trace allows.
        let mut latest = Nanos::MAX;
        for (work, launch) in stream.iter_mut().rev() {
            if let Some(launch) = launch {
                latest = launch.start;
                continue;
            }
            // What was lost after the stream's last launch may have been launched as soon as records went missing.
            let marked = match self.records.meanings[work.label].kind {
                Kind::Unrecorded => self.records.trace.time_and_label(work.span).0.start,
                _ => work.time.start,
            };
            latest = latest.min(work.time.start).min(last_launch.map_or(marked, |last| marked.max(last + Nanos(1))));
            let wait = waits[..waits.partition_point(|wait| wait.start < latest)].last();
            latest = wait.filter(|wait| wait.contains(latest)).map_or(latest, |wait| wait.start);
            *launch = Some(Interval::new(latest, latest));
        }
        // But work that started as soon as the one before ended was already queued behind it.
        for index in 1..stream.len() {
            if let [(before, Some(earlier)), (work, Some(launch))] = &mut stream[index - 1..=index]
                && work.call.is_none()
                && work.time.start - before.time.end <= BACK_TO_BACK
            {
                let time = launch.start.min(earlier.end);
                *launch = Interval::new(time, time);
            }
        }
    }
}
