//! The stretches of a recording about which too little is known, so that none of them reads as idle.

use super::decoder::PROCESS;
use super::wire::{FLUSH_PERIOD, MOST_BACKLOG_BYTES, Stop};
use crate::trace::{Bytes, Interval, Kind, Nanos, Place, Shape, Span, TraceBuilder};

const PERIOD: Nanos = Nanos(FLUSH_PERIOD.as_nanos() as i64);

/// A stretch in which the recorder was on.
#[derive(Debug, Clone, Copy)]
struct Window {
    start: Nanos,
    stop: Option<(Nanos, Stop)>,
    /// Work that was launched before it may still have been running, until its first operation.
    late: bool,
    first_operation: Option<Nanos>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// The capture just ends.
    #[default]
    CutOff,
    StillRunning,
    Finished,
}

#[derive(Debug, Clone, Default)]
pub struct Gaps {
    windows: Vec<Window>,
    state: State,
    /// When the process was last known to be alive.
    latest: Nanos,
    complete_until: Nanos,
    dropped: Vec<Interval>,
    dropped_count: u64,
    /// A range that opened while recording is kept whole, however late it closes.
    last_range_end: Nanos,
}

impl Gaps {
    pub fn started(&mut self, time: Nanos, late: bool) {
        if self.windows.last().is_none_or(|last| last.stop.is_some_and(|(stop, _)| stop <= self.complete_until)) {
            self.complete_until = time;
        }
        self.windows.push(Window { start: time, stop: None, late, first_operation: None });
        self.latest = self.latest.max(time);
    }

    pub fn stopped(&mut self, time: Nanos, reason: Stop) {
        if let Some(window) = self.windows.last_mut() {
            window.stop = Some((time, reason));
        }
        self.latest = self.latest.max(time);
    }

    pub fn progress(&mut self, time: Nanos, complete_until: Nanos) {
        let first_start = self.windows.first().map_or(Nanos::ZERO, |window| window.start);
        (self.latest, self.complete_until) = (self.latest.max(time), complete_until.max(first_start));
    }

    pub fn alive(&mut self, time: Nanos) {
        if self.state != State::Finished {
            self.latest = self.latest.max(time);
        }
    }

    pub fn dropped(&mut self, count: u64, time: Interval) {
        self.dropped_count = self.dropped_count.saturating_add(count);
        match self.dropped.last_mut() {
            Some(last) if time.start <= last.end && last.start <= time.end => *last = last.hull(time),
            _ => self.dropped.push(time),
        }
    }

    #[inline]
    pub fn operation(&mut self, start: Nanos) {
        let after = self.windows.partition_point(|window| window.start <= start);
        if let Some(window) = self.windows[..after].last_mut() {
            window.first_operation = Some(window.first_operation.map_or(start, |first| first.min(start)));
        }
    }

    pub fn range_closed(&mut self, time: Nanos) {
        self.last_range_end = self.last_range_end.max(time);
    }

    pub fn finished(&mut self, time: Nanos) {
        (self.state, self.latest) = (State::Finished, self.latest.max(time));
    }

    pub fn still_running(&mut self) {
        if self.state != State::Finished {
            self.state = State::StillRunning;
        }
    }

    pub fn is_still_running(&self) -> bool {
        self.state == State::StillRunning
    }

    /// Where a range that opened at `start` and never closed is cut.
    pub fn end_after(&self, start: Nanos) -> Nanos {
        self.windows.last().and_then(|window| window.stop).map_or(self.latest, |(stop, _)| stop).max(start)
    }

    /// Adds the gaps to each place, and returns the warnings. `cause` says why the capture was cut off, if known.
    pub fn finish(&self, builder: &mut TraceBuilder, places: &[Place], cause: Option<String>) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut add = |name: &str, time: Interval, on_threads: bool| {
            if time.start < time.end {
                let span = Span::new(time, builder.labels.add(name, Kind::Unrecorded, Shape::None));
                let places = places.iter().filter(|place| on_threads || matches!(place, Place::Stream(_)));
                places.for_each(|&place| builder.add(PROCESS, place, span));
            }
        };
        let end = if self.state == State::CutOff { self.latest + PERIOD } else { self.latest };
        let mut backlogged = Nanos::ZERO;
        for (index, window) in self.windows.iter().enumerate() {
            if let Some(first) = window.first_operation.filter(|_| window.late) {
                add("Earlier work not recorded", Interval::new(window.start, first), false);
            }
            match (window.stop, self.windows.get(index + 1).map(|next| next.start)) {
                (Some((stop, Stop::Backlog)), next) => {
                    let time = Interval::new(stop, next.unwrap_or(end).max(stop));
                    add("Records lost", time, true);
                    backlogged += time.duration();
                }
                (Some((stop, _)), Some(next)) => add("Recording paused", Interval::new(stop, next), true),
                _ => {}
            }
        }
        if backlogged > Nanos::ZERO {
            warnings.push(format!(
                "{backlogged} is not recorded: recording paused while CUPTI held more than {} of the program's memory",
                Bytes(MOST_BACKLOG_BYTES as u64)
            ));
        }
        self.dropped.iter().for_each(|&time| add("Records lost", time, true));
        if self.dropped_count > 0 {
            warnings.push(format!(
                "records lost: {}; the work had not ended when the process did, or CUPTI had no room for it",
                self.dropped_count
            ));
        }

        let stop = self.windows.last().and_then(|window| window.stop);
        let unfinished = Interval::new(self.complete_until, stop.map_or(end, |(time, _)| time));
        let missing = unfinished.duration();
        match self.state {
            State::StillRunning => add("Not yet received", unfinished, true),
            State::CutOff if missing > Nanos::ZERO || cause.is_some() => {
                add("Records lost", unfinished, true);
                let cause = cause.as_deref().unwrap_or(
                    "the recording was cut off: the process crashed, was killed, skipped its exit handlers, ran out \
                     of disk or outlived the command",
                );
                warnings.push(format!("{cause}; about the last {} is incomplete", missing.max(Nanos::ZERO)));
            }
            // At a normal exit, the driver may be gone before the last heartbeat or two.
            State::Finished if missing > PERIOD * 3 => {
                add("Another profiler had CUPTI", unfinished, true);
                warnings.push(format!(
                    "another profiler in the program, such as torch.profiler, took CUPTI over, so the last {missing} \
                     is not recorded; switch that profiler off"
                ));
            }
            State::CutOff | State::Finished => {}
        }
        if let Some((time, Stop::Requested | Stop::DurationOver)) = stop {
            add("Recording stopped", Interval::new(time, self.last_range_end), true);
        }
        if let Some((time, Stop::SizeLimit)) = stop {
            add("Size limit reached", Interval::new(time, end), true);
            warnings.push(format!(
                "recording stopped at its size limit, so the last {} is not recorded; raise --size-limit, or choose \
                 a stretch with --delay and --duration",
                end - time
            ));
        }
        warnings
    }
}
