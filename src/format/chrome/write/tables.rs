//! Samples, readings and links as events that viewers draw. Each is marked as a repeat of a table's row, so that a
//! reader takes only the table.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use serde_json::json;

use super::super::metadata::REPEAT;
use super::{Row, Writer};
use crate::trace::{
    Counter, FrameId, Gpus, Layer, Moment, Nanos, Place, ProcessId, Sample, SpanRef, StackId, Tables, ThreadId,
    ThreadState, TrackId, TrackKey,
};

/// A flame shows no more of a stack than this, and a link's operator is sought no deeper. Otherwise one deep stack
/// would make the file's size quadratic.
const DEEPEST: usize = 256;

/// One bar of a flame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Bar {
    Frame(FrameId),
    /// Inside the innermost frame, where the thread wasn't simply running.
    State(&'static str),
}

fn state_name(state: ThreadState) -> Option<&'static str> {
    match state {
        ThreadState::Unknown | ThreadState::Running => None,
        ThreadState::Asleep => Some("[asleep]"),
        ThreadState::WaitingForInterpreterLock => Some("[waiting for the interpreter lock]"),
        ThreadState::CollectingGarbage => Some("[collecting garbage]"),
    }
}

/// For each stack, the part of it that is shown: its outermost frames.
fn shown_stacks(tables: &Tables) -> Vec<StackId> {
    let mut shown: Vec<(StackId, usize)> = Vec::with_capacity(tables.stacks.len());
    for (id, stack) in (0..).map(StackId).zip(&tables.stacks) {
        shown.push(match stack.caller.and_then(|caller| shown.get(caller.index())) {
            Some(&(outer, DEEPEST)) => (outer, DEEPEST),
            caller => (id, caller.map_or(0, |&(_, depth)| depth) + 1),
        });
    }
    shown.into_iter().map(|(stack, _)| stack).collect()
}

/// One thread's bars with their starts and ends, each before those inside it. A bar goes on for as long as samples
/// that touch have it and all its callers.
fn flame(tables: &Tables, shown: &[StackId], samples: &[&Sample]) -> Vec<(Bar, Nanos, Nanos)> {
    let (mut bars, mut open, mut own) = (Vec::<(Bar, Nanos, Nanos)>::new(), Vec::<usize>::new(), Vec::new());
    let mut last_end = Nanos(i64::MIN);
    for sample in samples {
        let (start, end) =
            (sample.start.time.max(last_end), Nanos(sample.start.time.0.saturating_add(sample.length.0)));
        if end <= start {
            continue;
        }
        let caller = |&stack: &StackId| tables.stacks[stack.index()].caller.filter(|&caller| caller < stack);
        let stacks = std::iter::successors(sample.stack.map(|stack| shown[stack.index()]), caller);
        own.clear();
        own.extend(state_name(sample.state).map(Bar::State));
        own.extend(stacks.map(|stack| Bar::Frame(tables.stacks[stack.index()].frame)));
        own.reverse();
        let shared = open.iter().zip(&own).take_while(|&(&at, &bar)| start == last_end && bars[at].0 == bar).count();
        open.truncate(shared);
        open.iter().for_each(|&at| bars[at].2 = end);
        for &bar in &own[shared..] {
            open.push(bars.len());
            bars.push((bar, start, end));
        }
        last_end = end;
    }
    bars
}

impl Writer<'_> {
    /// The start of an event's text, up to its row.
    fn head(phase: char, category: &str, name: &str) -> String {
        format!(r#""ph":"{phase}","cat":"{category}","name":{},"cuwhy":{REPEAT}"#, json!(name))
    }

    fn finish_event(&mut self, rest: &str) -> io::Result<()> {
        self.line.extend_from_slice(rest.as_bytes());
        self.line.push(b'}');
        self.out.write_all(&self.line)
    }

    /// Each sampled thread gets a row of nested bars, above its measured ones.
    pub(super) fn samples(&mut self, gpus: &Gpus) -> io::Result<()> {
        let (trace, mut threads) = (self.trace, BTreeMap::<_, Vec<_>>::new());
        for sample in &trace.tables.samples {
            threads.entry((sample.start.process, sample.thread)).or_default().push(sample);
        }
        let shown = if threads.is_empty() { Vec::new() } else { shown_stacks(&trace.tables) };
        let mut heads = HashMap::default();
        for ((process, thread), samples) in threads {
            let row = self.sampled_row(gpus, process, thread)?;
            for (bar, start, end) in flame(&trace.tables, &shown, &samples) {
                let head = heads.entry(bar).or_insert_with(|| match bar {
                    Bar::Frame(frame) => Self::head('X', "sampled", &trace.tables.frames[frame.index()].to_string()),
                    Bar::State(name) => Self::head('X', "sampled", name),
                });
                self.begin_event(head.as_bytes(), row, start);
                self.micros(",\"dur\":", self.in_file(end) - self.in_file(start));
                self.finish_event(r#","args":{"timing":"estimated from samples"}"#)?;
            }
        }
        Ok(())
    }

    fn sampled_row(&mut self, gpus: &Gpus, process: ProcessId, thread: ThreadId) -> io::Result<Row> {
        let (trace, place) = (self.trace, Place::Thread(thread));
        let next = trace.tracks().partition_point(|track| (track.key.process, track.key.place) < (process, place));
        let pid = self.group(gpus, process, None)?;
        let order = 2 * self.first_rows.get(next).map_or(self.last_tid + 1, |row| row.tid) - 1;
        self.add_row(pid, &format!("{} sampled (estimates)", trace.meta.process(process).thread_name(thread)), order)
    }

    /// A GPU's memory goes with its streams, and any other counter with its process's threads.
    pub(super) fn readings(&mut self, gpus: &Gpus) -> io::Result<()> {
        let tables = &self.trace.tables;
        let form = |counter: &Counter| {
            let (name, series, device) = counter.described();
            (Self::head('C', "counter", name), series, device)
        };
        let forms: Vec<_> = tables.counters.iter().map(form).collect();
        for reading in tables.readings.iter().filter(|reading| reading.value.is_finite()) {
            let (head, series, device) = &forms[reading.counter.index()];
            let pid = self.group(gpus, reading.at.process, *device)?;
            self.begin_event(head.as_bytes(), Row { pid, tid: 0 }, reading.at.time);
            self.finish_event(&format!(r#","args":{{"{series}":{}}}"#, json!(reading.value)))?;
        }
        Ok(())
    }

    /// An arrow from each forward operator to its backward one.
    pub(super) fn links(&mut self) -> io::Result<()> {
        let heads = [Self::head('s', "fwdbwd", "fwdbwd"), Self::head('f', "fwdbwd", "fwdbwd") + r#","bp":"e""#];
        for link in &self.trace.tables.links {
            let forward = self.operator_at(link.forward, link.forward_thread);
            if let Some(ends) = forward.zip(self.operator_at(link.backward, link.backward_thread)) {
                self.arrow([&heads[0], &heads[1]], ends.into())?;
            }
        }
        Ok(())
    }

    fn operator_at(&self, Moment { process, time }: Moment, thread: ThreadId) -> Option<(SpanRef, Nanos)> {
        let (tracks, key) =
            (self.trace.tracks(), TrackKey { process, place: Place::Thread(thread), layer: Layer::Operators });
        let track = tracks.binary_search_by_key(&key, |track| track.key).ok()?;
        (0..).zip(tracks[track].lanes()).take(DEEPEST).find_map(|(lane, spans)| {
            let index = spans.starts().binary_search(&time).ok()? as u32;
            Some((SpanRef { track: TrackId(track as u32), lane, index }, time))
        })
    }
}
