//! Holds a run against its scenario's expectations.
//!
//! These are tests of a driver and a machine, so the timings decide. What CUDA's rules predict is never enough.

use foldhash::{HashMap, HashSet};

use crate::execution::Blocking;
use crate::execution::tolerances::{CLOCK_SLACK, LONG_CALL};
use crate::model::CallIndex;
use crate::runner::correlation;
use crate::scenario::{Claim, Expectation, Hazards, Plan};
use crate::trace::{
    CallId, Certainty, Check, Correlation, Interval, Kind, Nanos, Place, ProcessId, ReadResult, Source, Span, SpanRef,
    Timing, Trace, Verdict,
};

/// An event before a copy can happen up to this long before the copy starts, while its engine takes over.
const EVENT_LEAD: Nanos = Nanos::micros(15);

/// Whether the claim is true, if the run tells, and why.
struct Judgement {
    is_true: Option<bool>,
    evidence: String,
}

fn judged(is_true: impl Into<Option<bool>>, evidence: impl Into<String>) -> Judgement {
    Judgement { is_true: is_true.into(), evidence: evidence.into() }
}

struct Judge<'a> {
    trace: &'a Trace,
    plan: &'a Plan,
    blocking: Blocking,
    /// The host's span of each named step, and those of its work.
    calls: HashMap<Correlation, SpanRef>,
    work: HashMap<Correlation, Vec<Span>>,
    /// Of all GPU work, sorted.
    work_ends: Vec<Nanos>,
    hazards: &'a Hazards,
}

pub fn add(trace: &mut Trace, plan: &Plan, hazards: &Hazards) {
    if plan.expectations.is_empty() {
        return;
    }
    let judge = Judge::new(trace, plan, hazards);
    let checks: Vec<Check> = plan.expectations.iter().map(|expectation| judge.check(expectation)).collect();
    if let Some(run) = &mut trace.run {
        run.checks.splice(..0, checks);
    }
}

impl<'a> Judge<'a> {
    fn new(trace: &'a Trace, plan: &'a Plan, hazards: &'a Hazards) -> Self {
        let named: HashSet<_> = plan.named.keys().flat_map(|name| plan.steps_named(name)).map(correlation).collect();
        let mut judge = Self {
            trace,
            plan,
            blocking: Blocking::of(trace),
            calls: HashMap::default(),
            work: HashMap::default(),
            work_ends: Vec::new(),
            hazards,
        };
        for (at, span) in trace.spans() {
            if let Place::Stream(_) = trace.track(at.track).key.place {
                judge.work_ends.push(span.time.end);
            }
            match (span.correlation.filter(|step| named.contains(step)), trace.track(at.track).key.place) {
                (Some(step), Place::Thread(_)) => drop(judge.calls.insert(step, at)),
                (Some(step), Place::Stream(_)) => judge.work.entry(step).or_default().push(span),
                (None, _) => {}
            }
        }
        judge.work_ends.sort_unstable();
        judge
    }

    fn check(&self, expectation: &Expectation) -> Check {
        let Judgement { is_true, evidence } = match &expectation.claim {
            Claim::Hazard(name) if self.plan.steps_named(name).any(|step| self.hazards.steps.contains(&step)) => {
                judged(true, "it is part of a hazard")
            }
            Claim::Hazard(_) => judged(false, "it is part of no hazard"),
            _ if self.trace.run.as_ref().is_some_and(|run| run.failure.is_some()) => {
                judged(None, "the run stopped early")
            }
            Claim::Blocks(name) => self.of_any(name, |step| self.blocks(step)),
            Claim::NonZero(name) | Claim::NotReady(name) => self.of_any(name, |step| self.read(step)),
            Claim::Overlap(first, second) => self.overlap(first, second),
        };
        let verdict = match is_true {
            Some(is_true) if is_true == expectation.holds => Verdict::Passed,
            Some(_) => Verdict::Failed,
            None => Verdict::Undecided,
        };
        Check {
            verdict,
            line: self.plan.source.line(expectation.position),
            message: format!("{}: {evidence}", expectation.text),
        }
    }

    /// One true step settles it; otherwise one doubtful step leaves it open.
    fn of_any(&self, name: &str, judge: impl Fn(Correlation) -> Option<Judgement>) -> Judgement {
        let all = self.plan.steps_named(name).filter_map(|step: CallIndex| judge(correlation(step)));
        let decisive = all.min_by_key(|judgement| match judgement.is_true {
            Some(true) => 0,
            None => 1,
            Some(false) => 2,
        });
        decisive.unwrap_or_else(|| judged(None, "it did not run"))
    }

    fn blocks(&self, step: Correlation) -> Option<Judgement> {
        let at = *self.calls.get(&step)?;
        let span = self.trace.span(at);
        let (call, took) = (span.time, span.time.duration());
        let last_end = self.last_end_of_work(call).filter(|_| self.trace.label(&span).kind == Kind::Call);
        let began = |own: &Span| self.trace.label(own).certainty != Certainty::Inferred && own.time.start < call.end;
        let own_work_began = self.work.get(&step).is_some_and(|work| work.iter().any(began));
        let by_rule = self.blocking.of_call(self.trace, at).is_some();
        Some(match last_end {
            _ if by_rule && (last_end.is_some() || (own_work_began && took >= LONG_CALL)) => {
                judged(true, format!("it held the host for {took}"))
            }
            // No rule says that this call waits. On a real machine that settles nothing, and nor does a coincidence.
            Some(_)
                if took >= LONG_CALL && self.trace.meta.source == Source::Measured && !self.is_usually_short(step) =>
            {
                judged(None, format!("it took {took}, and GPU work ended meanwhile"))
            }
            _ => judged(false, format!("it returned in {took}")),
        })
    }

    /// Tells a call that waits from one whose thread was interrupted.
    fn is_usually_short(&self, correlation: Correlation) -> bool {
        let others = self.trace.run.as_ref().map_or(&[][..], |run| &run.other_passes);
        let is_short = |pass: &&Trace| {
            let spans = pass.correlated(CallId { process: ProcessId(0), correlation }).map(|at| pass.span(at));
            spans.filter(|span| pass.label(span).kind == Kind::Call).all(|call| call.time.duration() < LONG_CALL)
        };
        2 * others.iter().filter(is_short).count() > others.len() + 1
    }

    fn last_end_of_work(&self, call: Interval) -> Option<Nanos> {
        let ended = &self.work_ends[..self.work_ends.partition_point(|&end| end <= call.end + CLOCK_SLACK)];
        ended.last().copied().filter(|&end| end > call.start)
    }

    fn read(&self, step: Correlation) -> Option<Judgement> {
        let reads = &self.trace.run.as_ref()?.reads;
        let (_, result) = reads[reads.binary_search_by_key(&step, |&(step, _)| step).ok()?];
        Some(match result {
            ReadResult::Differing(count) => judged(count > 0, format!("{count} elements differ")),
            ReadResult::BeforeData => judged(true, "simulated, the read comes before the data"),
            ReadResult::AfterData if self.hazards.first_spoiling_race.is_some_and(|race| correlation(race) < step) => {
                judged(None, "simulated, the read comes after the data, but an earlier race decides what that is")
            }
            ReadResult::AfterData => judged(false, "simulated, the read comes after the data"),
            ReadResult::NotReady => judged(true, "the work had not ended"),
            ReadResult::Ready => judged(false, "the work had ended"),
        })
    }

    /// A step's GPU work, or the step itself if it is work on the host.
    fn spans_of(&self, name: &str) -> Vec<Span> {
        let of_step = |step| {
            let on_host = self.calls.get(&step).map(|&at| self.trace.span(at));
            let on_host = on_host.filter(|span| self.trace.label(span).kind == Kind::HostWork);
            self.work.get(&step).into_iter().flatten().copied().chain(on_host)
        };
        self.plan.steps_named(name).map(correlation).flat_map(of_step).collect()
    }

    /// The part of a span in which its work is known to have run.
    fn surely(&self, span: Span) -> Option<Span> {
        let label = self.trace.label(&span);
        let by_events = matches!(label.kind, Kind::Copy | Kind::Memset)
            && self.trace.run.as_ref().is_some_and(|run| matches!(run.timing, Timing::DeviceClock | Timing::Events));
        let start = if by_events { (span.time.start + EVENT_LEAD).min(span.time.end) } else { span.time.start };
        (label.certainty == Certainty::Exact).then_some(Span { time: Interval { start, ..span.time }, ..span })
    }

    /// All the time in which it may have run. Of an inferred start, only that it followed its call is known.
    fn possibly(&self, span: Span) -> Option<Span> {
        let is_inferred = self.trace.label(&span).certainty == Certainty::Inferred;
        let call = span.correlation.and_then(|step| self.calls.get(&step)).filter(|_| is_inferred);
        let start = call.map_or(span.time.start, |&call| self.trace.span(call).time.start);
        Some(Span { time: Interval { start, ..span.time }, ..span })
    }

    fn overlap(&self, first: &str, second: &str) -> Judgement {
        let sides = [self.spans_of(first), self.spans_of(second)];
        let longest = |part: fn(&Self, Span) -> Option<Span>| {
            longest_overlap(sides.each_ref().map(|side| side.iter().filter_map(move |&span| part(self, span))))
        };
        let proven = longest(Self::surely);
        // A kernel's first blocks take the places of the last one's as those leave, which is no overlap to speak of.
        let slack = self.trace.run.as_ref().and_then(|run| run.clock_uncertainty).unwrap_or_default();
        if proven > slack {
            judged(true, format!("they ran together for {proven}"))
        } else if longest(Self::possibly) > slack {
            judged(None, "they may have run together, but no exact times show it")
        } else {
            judged(false, "they never ran together")
        }
    }
}

/// The longest time that a span of one side shares with another span of the other.
fn longest_overlap(sides: [impl Iterator<Item = Span>; 2]) -> Nanos {
    let mut spans: Vec<_> = (0..).zip(sides).flat_map(|(side, spans)| spans.map(move |span| (span, side))).collect();
    spans.sort_by_key(|(span, _)| span.time);
    // Two for each side, since the one that ends last may be the span itself, named on both sides.
    let mut ending_last: [Vec<Span>; 2] = Default::default();
    let mut longest = Nanos::ZERO;
    for (span, side) in spans {
        let others = ending_last[1 - side].iter().filter(|&&other| other != span);
        longest = others.map(|other| other.time.end.min(span.time.end) - span.time.start).fold(longest, Nanos::max);
        let own: &mut Vec<Span> = &mut ending_last[side];
        own.push(span);
        own.sort_by_key(|span| std::cmp::Reverse(span.time.end));
        own.truncate(2);
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::SourceFile;
    use crate::trace::{Label, Process, Run, Shape, StreamId, ThreadId, TraceBuilder};

    /// The verdict on `NoOverlap` of two copies, both called at time zero. The first runs from 10 to 200 µs.
    fn no_overlap(timing: Timing, certainty: Certainty, second_start: i64) -> Verdict {
        let text = r#"(buffers: {"host": Pinned("4 B"), "x": Device("4 B")}, expect: [NoOverlap("up", "down")], steps: [
            Named("up", MemcpyAsync(from: "host", to: "x")), Named("down", MemcpyAsync(from: "x", to: "host")),
        ])"#;
        let plan = Plan::new(SourceFile::new("test.ron", text), &[]).unwrap();
        let mut builder = TraceBuilder::default();
        let process = builder.meta.add_process(Process::default());
        for (step, work, certainty) in [(0, (10, 200), Certainty::Exact), (1, (second_start, 400), certainty)] {
            let call = builder.labels.add("cudaMemcpyAsync", Kind::Call, Shape::None);
            let name = builder.labels.intern_name("copy");
            let copy = builder.labels.intern(Label { certainty, ..Label::new(name, Kind::Copy, Shape::None) });
            let stream = Place::Stream(StreamId { number: step.into(), ..StreamId::default() });
            for (place, label, (start, end)) in [(Place::Thread(ThreadId(0)), call, (0, 2)), (stream, copy, work)] {
                let span = Span::new(Interval::new(Nanos::micros(start), Nanos::micros(end)), label);
                builder.add(process, place, Span { correlation: Some(correlation(CallIndex(step))), ..span });
            }
        }
        let mut trace = builder.finish();
        trace.run = Some(Run { timing, clock_uncertainty: Some(Nanos::micros(4)), ..Run::default() });
        add(&mut trace, &plan, &Hazards::default());
        trace.run.unwrap().checks[0].verdict
    }

    #[test]
    fn copies_that_were_measured_to_overlap_fail_no_overlap() {
        let verdicts = |timing| [20, 190, 205].map(|start| no_overlap(timing, Certainty::Exact, start));
        assert_eq!(verdicts(Timing::Cupti), [Verdict::Failed, Verdict::Failed, Verdict::Passed]);
        assert_eq!(verdicts(Timing::DeviceClock), [Verdict::Failed, Verdict::Undecided, Verdict::Passed]);
    }

    #[test]
    fn an_inferred_start_proves_nothing_either_way() {
        let verdicts = [20, 205].map(|start| no_overlap(Timing::DeviceClock, Certainty::Inferred, start));
        assert_eq!(verdicts, [Verdict::Undecided; 2]);
    }
}
