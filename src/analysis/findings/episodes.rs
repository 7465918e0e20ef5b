//! Stretches of a host thread's time that a cause accounts for, such as a wait for the loader or a collection.
//!
//! Most such time lies between calls, where a program has nothing that a rewrite could name. So each cause finds its
//! episodes, and all share one fix: [`Excise`] takes that time out of the thread. Only the steady stretch has any.

use std::ops::Deref;

use foldhash::HashMap;

use super::{Case, Cause};
use crate::analysis::explain::{HostCode, code_during};
use crate::analysis::sites::{Code, Sites};
use crate::execution::{Evidence, Execution, Role, Sparse};
use crate::model::{CallIndex, Invocation, Rewrite, ThreadIndex};
use crate::trace::{FrameId, Interval, Kind, Nanos, SpanId, StackId, Trace, TrackId};

#[derive(Debug, Clone, Copy)]
pub struct Episode {
    pub time: Interval,
    pub source: Source,
    pub evidence: Evidence,
}

/// What to show for an episode, and which calls in it go with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The thread was in this stack, which the user's `line` led to. Calls stay: a sample's edges are only estimates.
    Code {
        line: Option<FrameId>,
        stack: StackId,
    },
    /// It was inside this stack's innermost frame. Calls from there go too, and so do those of helper threads.
    Inside(StackId),
    /// It was in this call, or in the work around it. Every call goes.
    Call(SpanId),
    /// A range says that it waited for a batch.
    LoaderRange,
    Unnamed,
}

impl Episode {
    pub fn stated(time: Interval, source: Source) -> Self {
        Self { time, source, evidence: Evidence::Stated }
    }
}

/// One thread of the program in its steady stretch, as a cause looks through it.
pub struct Host<'a> {
    pub trace: &'a Trace,
    execution: &'a Execution,
    pub host_code: &'a HostCode<'a>,
    pub part: usize,
    pub thread: ThreadIndex,
    pub time: Interval,
    /// The real threads that take turns as this one.
    pub tracks: Vec<TrackId>,
    /// Of the one among them that runs the user's code.
    code: &'a [Code],
}

impl Deref for Host<'_> {
    type Target = Execution;

    fn deref(&self) -> &Execution {
        self.execution
    }
}

impl<'a> Host<'a> {
    fn new(execution: &'a Execution, host_code: &'a HostCode<'a>, part: usize, thread: ThreadIndex) -> Self {
        let (trace, time) = (host_code.trace, execution.steady_host_time(part));
        let mut host = Self { trace, execution, host_code, part, thread, time, tracks: Vec::new(), code: &[] };
        let callers = trace.tracks_of(execution.parts[part].process).filter(|(_, it)| it.key.calls_of().is_some());
        let mut tracks: Vec<TrackId> = callers.map(|(id, _)| id).collect();
        if execution.threads.of_part(part).len() > 1 {
            let mut is_own = vec![false; trace.tracks().len()];
            let spans = host.steady_calls().filter_map(|call| execution.call(call).span);
            spans.for_each(|span| is_own[trace.locate(span).track.index()] = true);
            tracks.retain(|track| is_own[track.index()]);
        }
        // A library's own Python threads, such as the one that pins batches, have samples too.
        let codes = host_code.stacks.iter().flat_map(|stacks| {
            tracks.iter().map(|&track| {
                let code = stacks.code_of(trace, track);
                let mut own = code_during(code, time).filter(|(code, _)| !code.is_borrowed).peekable();
                let has_own = own.peek().is_some();
                let is_users = own.any(|(code, _)| stacks.sites.own_frame(code.stack).is_some());
                ((has_own, is_users, trace.track(track).span_count()), code)
            })
        });
        host.code = codes.max_by_key(|&(rank, _)| rank).map_or(&[], |(_, code)| code);
        Self { tracks, ..host }
    }

    pub fn sites(&self) -> Option<&'a Sites> {
        self.host_code.stacks.map(|stacks| &stacks.sites)
    }

    pub fn steady_calls(&self) -> impl Iterator<Item = CallIndex> + Clone + use<'a> {
        let (steady, calls) = (self.execution.steady_calls(self.part), self.execution.threads.calls(self.thread));
        calls.skip_while(move |call| call.0 < steady.start).take_while(move |call| call.0 < steady.end)
    }

    pub fn code(&self) -> impl Iterator<Item = (&'a Code, Interval)> + use<'a> {
        self.code_in(self.time)
    }

    pub fn code_in(&self, time: Interval) -> impl Iterator<Item = (&'a Code, Interval)> + use<'a> {
        code_during(self.code, time)
    }

    /// Each time in which the thread was inside a frame with this role. `source` is given the stack as far as that
    /// frame, and the whole stack.
    pub fn inside(&self, role: Role, source: impl Fn(&Sites, StackId, StackId) -> Source) -> Vec<Episode> {
        let Some(sites) = self.sites().filter(|_| !self.code.is_empty()) else { return Vec::new() };
        let entries = sites.as_far_as(|_, frame| role.fits_frame(frame));
        let inside = self.code().filter_map(|(code, time)| Some((entries[code.stack.index()]?, code.stack, time)));
        inside.map(|(entry, stack, time)| Episode::stated(time, source(sites, entry, stack))).collect()
    }

    /// The calls whose name means something, in order. An execution keeps only the calls that order work.
    pub fn calls_named<T: Copy>(&self, meaning: impl Fn(&str) -> Option<T>) -> Vec<(Interval, SpanId, T)> {
        let (labels, mut known) = (&self.trace.labels, HashMap::default());
        let meanings = labels.iter().map(|(_, label)| match label.kind {
            Kind::Call => *known.entry(label.name).or_insert_with(|| meaning(labels.name(label.name))),
            _ => None,
        });
        let (meanings, mut found) = (meanings.collect::<Vec<_>>(), Vec::new());
        let tracks = self.tracks.iter().filter(|_| meanings.iter().any(Option::is_some));
        for (first, lane) in tracks.flat_map(|&track| self.trace.numbered_lanes(track)) {
            let meant = |index: usize| {
                meanings[lane.labels()[index].index()].map(|it| (lane.time(index), first.plus(index), it))
            };
            found.extend(lane.touching(self.time).filter_map(meant));
        }
        found.sort_by_key(|&(time, ..)| time.start);
        found
    }

    pub fn stack_of(&self, call: CallIndex) -> Option<StackId> {
        self.sites()?.stack_of(self.trace, self.trace.locate(self.call(call).span?))
    }
}

fn own_time(code: &[Code], time: Interval) -> Nanos {
    code_during(code, time).filter(|(code, _)| !code.is_borrowed).map(|(_, part)| part.duration()).sum()
}

#[derive(Debug, Clone, Default)]
pub struct Episodes {
    /// By thread. Sorted and apart.
    own: Vec<Vec<(Cause, Episode)>>,
    /// By thread: the one whose episodes it has. A library's helper thread works when the user's thread tells it to, so
    /// time that is saved there is saved for it too.
    leaders: Vec<ThreadIndex>,
    /// The calls that go with an episode.
    pub taken: Sparse<CallIndex, Cause>,
}

impl Episodes {
    pub fn of(execution: &Execution, host_code: &HostCode) -> Self {
        let mut all = Self::default();
        let mut taken = Vec::new();
        for part in 0..execution.parts.len() {
            let hosts = execution.threads.of_part(part).map(|thread| Host::new(execution, host_code, part, thread));
            let (hosts, in_code) = (hosts.collect::<Vec<_>>(), |host: &&Host| own_time(host.code, host.time));
            let main = hosts.iter().max_by_key(in_code).filter(|main| in_code(main) > Nanos::ZERO);
            for host in &hosts {
                let leader = main.filter(|_| in_code(&host) == Nanos::ZERO).map_or(host.thread, |main| main.thread);
                all.own.push(if leader == host.thread { of_host(host) } else { Vec::new() });
                all.leaders.push(leader);
            }
            hosts.iter().for_each(|host| taken.extend(all.taken_from(host)));
        }
        Self { taken: Sparse::new(taken), ..all }
    }

    fn taken_from(&self, host: &Host) -> Vec<(CallIndex, Cause)> {
        let takes_calls = |source| matches!(source, Source::Call(_) | Source::Inside(_));
        if !self.of_thread(host.thread).iter().any(|(_, episode)| takes_calls(episode.source)) {
            return Vec::new();
        }
        let taken = host.steady_calls().filter_map(|call| {
            let start = host.call(call).time.start;
            let (cause, episode) = self.during(host.thread, Interval::new(start, start + Nanos(1))).first()?;
            let goes = match (episode.source, host.sites()) {
                (Source::Inside(entry), Some(sites)) => {
                    let stack = host.stack_of(call).filter(|&stack| sites.own_frame(stack).is_some());
                    let inside = sites.frames(entry).next();
                    stack.is_none_or(|stack| sites.frames(stack).any(|frame| Some(frame) == inside))
                }
                (source, _) => takes_calls(source),
            };
            goes.then_some((call, *cause))
        });
        taken.collect()
    }

    #[inline]
    fn of_thread(&self, thread: ThreadIndex) -> &[(Cause, Episode)] {
        &self.own[self.leaders[thread.index()].index()]
    }

    /// It is no helper of another thread's.
    pub fn leads(&self, thread: ThreadIndex) -> bool {
        self.leaders[thread.index()] == thread
    }

    /// Those that reach into this time.
    #[inline]
    pub fn during(&self, thread: ThreadIndex, time: Interval) -> &[(Cause, Episode)] {
        reaching(self.of_thread(thread), time)
    }

    pub fn of_cause(&self, cause: Cause) -> impl Iterator<Item = &Episode> {
        self.own.iter().flatten().filter(move |(own, _)| *own == cause).map(|(_, episode)| episode)
    }

    /// How much of this time the chosen causes have.
    #[inline]
    pub fn time_in(&self, thread: ThreadIndex, time: Interval, is_chosen: impl Fn(Cause) -> bool) -> Nanos {
        let chosen = self.during(thread, time).iter().filter(|(cause, _)| is_chosen(*cause));
        chosen.filter_map(|(_, episode)| episode.time.intersection(time)).map(Interval::duration).sum()
    }
}

#[inline]
fn reaching(episodes: &[(Cause, Episode)], time: Interval) -> &[(Cause, Episode)] {
    let later = &episodes[episodes.partition_point(|(_, it)| it.time.end <= time.start)..];
    &later[..later.iter().take_while(|(_, it)| it.time.start < time.end).count()]
}

/// Each cause gets what the earlier ones have left.
fn of_host(host: &Host) -> Vec<(Cause, Episode)> {
    let mut all: Vec<(Cause, Episode)> = Vec::new();
    for cause in Cause::all() {
        let mut found = cause.diagnosis().episodes(host, &|time| !reaching(&all, time).is_empty());
        found.sort_by_key(|episode| episode.time.start);
        let (mut free, mut from) = (Vec::new(), Nanos(i64::MIN));
        for episode in found {
            from = from.max(episode.time.start);
            let others = reaching(&all, episode.time).iter().map(|(_, other)| other.time);
            for other in others.chain([Interval::new(episode.time.end, episode.time.end)]) {
                free.extend(
                    (from < other.start)
                        .then(|| (cause, Episode { time: Interval::new(from, other.start), ..episode })),
                );
                from = from.max(other.end);
            }
        }
        all.append(&mut free);
        all.sort_by_key(|(_, episode)| episode.time.start);
    }
    all
}

/// Takes one cause's episodes out of their threads, with the calls that go with them.
pub struct Excise<'a> {
    case: Case<'a>,
    cause: Cause,
    /// From the time before a call, its own time, and that after its wait.
    cuts: Sparse<CallIndex, [Nanos; 3]>,
}

impl<'a> Excise<'a> {
    /// `None` for a cause with no episodes.
    pub fn of(case: Case<'a>, cause: Cause) -> Option<Self> {
        let episodes = case.episodes();
        episodes.of_cause(cause).next()?;
        let cuts = case.threads.all().flat_map(|thread| {
            case.threads.calls(thread).filter_map(move |call| {
                let time = case.call(call).time;
                let since =
                    case.threads.previous_on(thread, call).map_or(case.zero(), |before| case.call(before).time.end);
                episodes.during(thread, Interval::new(since.min(time.start), time.end)).first()?;
                let sides = [(since, time.start), (time.start, case.issue(call)), (case.resume(call), time.end)];
                let cut = |(from, to): (Nanos, Nanos)| {
                    episodes.time_in(thread, Interval::new(from.min(to), to), |it| it == cause)
                };
                Some((call, sides.map(cut)))
            })
        });
        Some(Self { case, cause, cuts: cuts.collect() })
    }
}

impl Rewrite for Excise<'_> {
    fn call(&self, call: CallIndex, invocation: &mut Invocation) {
        if let Some(&cuts) = self.cuts.get(call) {
            for (time, cut) in
                [&mut invocation.before, &mut invocation.own, &mut invocation.after].into_iter().zip(cuts)
            {
                *time -= cut.min((*time).max(Nanos::ZERO));
            }
        }
        if self.case.episodes().taken.get(call) == Some(&self.cause) {
            invocation.remove();
        }
    }
}
