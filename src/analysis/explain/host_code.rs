//! What a thread was doing at any time, going by its stacks and by the operators and ranges around it.
//!
//! Ranges can nest tens of thousands deep, as when a range is never popped. Looking through every level for
//! each call would be quadratic, so each thread's are flattened once into a lane of the one that matters at each time.

use std::sync::OnceLock;

use foldhash::HashMap;

use crate::analysis::sites::{Code, Sites};
use crate::execution::{Damage, Role, names_a_step};
use crate::trace::{Interval, LabelId, Lane, Layer, Nanos, Span, Trace, TrackId, in_start_order};

/// Operators deeper than this are no longer the user's.
const DEEPEST_OPERATOR: usize = 64;

/// A trace's stacks. They take long to work out, so an explanation keeps them.
#[derive(Debug, Clone)]
pub struct Stacks {
    pub sites: Sites,
    /// By the track of a thread's calls.
    code: Vec<OnceLock<Vec<Code>>>,
}

impl Stacks {
    /// `None` for a trace that has none.
    pub fn of(trace: &Trace) -> Option<Self> {
        let has_frames = trace.tracks().iter().any(|track| track.key.layer == Layer::PythonFrames);
        let code = trace.tracks().iter().map(|_| OnceLock::new());
        (has_frames || !trace.tables.stacks.is_empty()).then(|| Self { sites: Sites::of(trace), code: code.collect() })
    }

    /// The thread's code that has a name, in order of time.
    pub fn code_of(&self, trace: &Trace, thread: TrackId) -> &[Code] {
        self.code[thread.index()].get_or_init(|| {
            let mut code = self.sites.code_of(trace, thread);
            code.retain(|code| self.sites.has_place(code.stack));
            code
        })
    }
}

pub struct HostCode<'a> {
    pub trace: &'a Trace,
    pub damage: &'a Damage,
    pub stacks: Option<&'a Stacks>,
    /// The trace says nothing of where its calls come from.
    pub is_bare: bool,
    /// Only this time is asked about.
    window: Interval,
    /// By the track of a thread's calls.
    threads: Vec<OnceLock<Flattened>>,
}

#[derive(Debug, Default)]
pub struct Flattened {
    pub loaders: Lane,
    /// The outermost operator, where operators are ranges, as under `emit_nvtx`.
    pub operators: Lane,
    /// The innermost range that is neither an operator nor a step.
    pub ranges: Lane,
}

impl<'a> HostCode<'a> {
    pub fn new(trace: &'a Trace, damage: &'a Damage, stacks: Option<&'a Stacks>) -> Self {
        Self::during(trace, damage, stacks, Interval::new(Nanos(i64::MIN), Nanos::MAX))
    }

    /// For a question about one call, which mustn't cost as much as the whole trace.
    pub fn during(trace: &'a Trace, damage: &'a Damage, stacks: Option<&'a Stacks>, window: Interval) -> Self {
        let has_code = trace.tracks().iter().any(|track| matches!(track.key.layer, Layer::Ranges | Layer::Operators));
        let is_bare = !has_code && stacks.is_none() && trace.run.is_none();
        Self {
            trace,
            damage,
            stacks,
            is_bare,
            window,
            threads: trace.tracks().iter().map(|_| OnceLock::new()).collect(),
        }
    }

    pub fn of(&self, thread: TrackId) -> &Flattened {
        self.threads[thread.index()].get_or_init(|| {
            let is_operator = |name: &str| Role::PyTorchOperator.fits(name);
            Flattened {
                loaders: self.flatten(thread, Layer::Ranges, Keep::Outermost, |name| Role::DataLoader.fits(name)),
                operators: self.flatten(thread, Layer::Ranges, Keep::Outermost, is_operator),
                ranges: self
                    .flatten(thread, Layer::Ranges, Keep::Innermost, |name| !names_a_step(name) && !is_operator(name)),
            }
        })
    }

    fn flatten(&self, thread: TrackId, layer: Layer, keep: Keep, counts: impl Fn(&str) -> bool) -> Lane {
        let Some(track) = self.trace.layer_of(thread, layer) else { return Lane::default() };
        let lanes: Vec<_> = self.trace.numbered_lanes(track).collect();
        let mut known = HashMap::<LabelId, bool>::default();
        let spans = in_start_order(lanes.iter().map(|(_, lane)| (*lane, lane.touching(self.window)))).filter(
            |&(lane, index)| {
                let label = lanes[lane].1.labels()[index];
                *known.entry(label).or_insert_with(|| counts(self.trace.labels.name(self.trace.labels.get(label).name)))
                    && !self.damage.spans.contains(lanes[lane].0.plus(index))
            },
        );
        let (mut flat, mut open, mut now) = (Lane::default(), Vec::<Span>::new(), Nanos(i64::MIN));
        for next in spans.map(|(lane, index)| Some(lanes[lane].1.span(index))).chain([None]) {
            let until = next.map_or(Nanos::MAX, |next| next.time.start);
            if keep == Keep::Outermost && open.last().is_some_and(|outer| outer.time.end > until) {
                continue;
            }
            while let Some(&current) = open.last() {
                let time = Interval::new(now.max(current.time.start), current.time.end.min(until));
                if time.start < time.end {
                    flat.push(Span::new(time, current.label));
                    now = time.end;
                }
                if current.time.end > until {
                    break;
                }
                open.pop();
            }
            open.extend(next);
        }
        flat
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Keep {
    Innermost,
    Outermost,
}

/// Each piece of code that `time` overlaps, with that part of it.
pub fn code_during(code: &[Code], time: Interval) -> impl Iterator<Item = (&Code, Interval)> {
    let later = code[code.partition_point(|code| code.time.end <= time.start)..].iter();
    let inside = later.take_while(move |code| code.time.start < time.end);
    inside.filter_map(move |code| Some((code, code.time.intersection(time)?)))
}

/// The lane's span at the middle of `time`. The middle, since the clocks of calls and operators may differ a little.
pub fn around(lane: &Lane, time: Interval) -> Option<(usize, Span)> {
    let middle = time.start + time.duration() / 2;
    let index = lane.starts().partition_point(|&start| start <= middle).checked_sub(1)?;
    Some((index, lane.span(index))).filter(|(_, span)| span.time.end >= middle)
}

/// The operators around a thread's call, outermost first. `None` if the thread has no operators at all.
pub fn operators_around(
    trace: &Trace,
    damage: &Damage,
    thread: TrackId,
    time: Interval,
) -> Option<impl Iterator<Item = Span>> {
    let lanes = trace.numbered_lanes(trace.layer_of(thread, Layer::Operators)?).take(DEEPEST_OPERATOR);
    let operators =
        lanes.map_while(move |(first, lane)| around(lane, time).map(|(index, span)| (first.plus(index), span)));
    Some(operators.filter(|(id, _)| !damage.spans.contains(*id)).map(|(_, span)| span))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::sites::is_users;
    use crate::trace::{Frame, Kind, Place, ProcessId, Shape, ThreadId, TraceBuilder};

    #[test]
    fn the_users_own_frame_is_told_from_a_librarys() {
        let is_own = |text| is_users(&Frame::parse(text));
        assert!(is_own("/home/me/train.py(41): step") && !is_own("torch/nn/modules/linear.py(124): forward"));
        assert!(
            is_own("void solve<std::vector<int> >(int) [app+0x2]")
                && !is_own("int* thrust::copy<int*>(int*) [app+0x10]")
        );
        assert!(!is_own("<built-in method item of Tensor object>"));
    }

    #[test]
    fn a_flattened_lane_has_the_range_that_began_last_at_each_instant() {
        for seed in 0..100 {
            let (mut random, mut builder) = (fastrand::Rng::with_seed(seed), TraceBuilder::default());
            let mut starts: Vec<i64> = (0..100).collect();
            random.shuffle(&mut starts);
            for &start in &starts[..30] {
                let label = builder.labels.add(&start.to_string(), Kind::Range, Shape::None);
                let time = Interval::new(Nanos(start), Nanos(start + random.i64(0..25)));
                builder.add(ProcessId(0), Place::Thread(ThreadId(0)), Span::new(time, label));
            }
            let (trace, damage) = (builder.finish(), Damage::default());
            let host_code = HostCode::new(&trace, &damage, None);
            let flat = &host_code.of(TrackId(0)).ranges;
            for instant in (0..130).map(Nanos) {
                let open = trace.spans().map(|(_, span)| span).filter(|span| span.time.contains(instant));
                let wanted = open.max_by_key(|span| span.time.start).map(|span| span.label);
                assert_eq!(
                    flat.iter().find(|span| span.time.contains(instant)).map(|span| span.label),
                    wanted,
                    "seed {seed}"
                );
            }
        }
    }
}
