//! Tells start-up and shut-down from the job's own work, in the time before and after a process's loop.
//!
//! Position alone is no evidence: a program's main kernel may run before a small loop. So time is start-up only where
//! the trace shows loading or initialisation, and all other time belongs to the job.

use foldhash::HashSet;

use crate::execution::Role as known;
use crate::trace::{
    Direction, Effect, Interval, Kept, Kind, Label, Layer, NameId, Nanos, Place, ProcessId, Shape, Span, Trace, Track,
};

/// A launch takes microseconds. One that takes this long while the GPU is idle is loading its kernel.
const SLOW_LAUNCH: Nanos = Nanos::micros(200);
/// A program that times its own phases has a few trials. An autotuner has one for each candidate.
const FEWEST_TRIALS: usize = 3;
/// A candidate may be far slower than the winner, but timed work that outlasts this many steps is the job's own.
const MOST_STEPS_A_TRIAL: i64 = 100;

/// The time before a loop, or after it. The three add up to it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Outside {
    /// GPU work, and host time that nothing explains.
    pub work: Nanos,
    /// Loading and initialisation.
    pub set_up: Nanos,
    /// Host time among the calls that set up or tear down: a model being built, or an interpreter's exit.
    pub beside_set_up: Nanos,
}

impl Outside {
    pub(super) fn combined(self, other: Self, combine: fn(Nanos, Nanos) -> Nanos) -> Self {
        Self {
            work: combine(self.work, other.work),
            set_up: combine(self.set_up, other.set_up),
            beside_set_up: combine(self.beside_set_up, other.beside_set_up),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Kernel,
    /// A kernel that runs until every rank has reached it.
    Collective,
    Upload,
    /// Whatever else holds a stream, or may have.
    OtherWork,
    Load,
    /// Allocating memory, or making a context, stream, handle or graph.
    SetUp,
    TearDown,
    Launch,
    EventRecord,
    EventSync,
    Nothing,
}

impl Role {
    fn of(trace: &Trace, label: &Label, effect: Effect) -> Self {
        let name = trace.labels.name(label.name);
        let says = |words: &[&str]| words.iter().any(|word| name.contains(word));
        match (label.kind, label.shape, effect) {
            (Kind::Kernel, ..) if known::Communication.fits(name) => Self::Collective,
            (Kind::Kernel, ..) => Self::Kernel,
            (Kind::Copy, Shape::Copy(copy), _) if copy.direction == Direction::HostToDevice => Self::Upload,
            (Kind::Copy | Kind::Memset | Kind::HostFunction | Kind::Unrecorded, ..) => Self::OtherWork,
            (Kind::Overhead, ..) if known::Loading.fits(name) || known::Compiling.fits(name) => Self::Load,
            (_, _, Effect::LoadModule) => Self::Load,
            (_, _, Effect::Allocate) => Self::SetUp,
            (_, _, Effect::Free) => Self::TearDown,
            (_, _, Effect::Launch) => Self::Launch,
            (_, _, Effect::EventRecord) => Self::EventRecord,
            (_, _, Effect::EventSync) => Self::EventSync,
            // Frameworks make and drop events in every step.
            (Kind::Call, ..) if says(&["Event"]) => Self::Nothing,
            (Kind::Call, ..) if says(&["Init", "Create", "Retain", "Instantiate", "SetDevice", "Properties"]) => {
                Self::SetUp
            }
            (Kind::Call, ..) if says(&["Destroy", "Unload", "Release", "Reset"]) => Self::TearDown,
            _ => Self::Nothing,
        }
    }

    fn is_gpu_work(self) -> bool {
        matches!(self, Self::Kernel | Self::Collective | Self::Upload | Self::OtherWork)
    }
}

/// What each span of a trace is evidence of.
pub(super) struct Evidence<'a> {
    trace: &'a Trace,
    /// By `LabelId`.
    roles: Vec<Role>,
    /// PyTorch files the driver's loads under no process that makes calls.
    unowned_notes: Vec<&'a Track>,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(trace: &'a Trace) -> Self {
        let labels = trace.labels.iter().zip(trace.labels.effects());
        let roles = labels.map(|((_, label), effect)| Role::of(trace, label, effect)).collect();
        let processes = trace.tracks().chunk_by(|a, b| a.key.process == b.key.process);
        let unowned = processes.filter(|tracks| tracks.iter().all(is_host_notes));
        Self { trace, roles, unowned_notes: unowned.flatten().collect() }
    }

    /// From a process's first span to its last, without what the profiler did for itself.
    pub(super) fn extent(&self, process: ProcessId) -> Option<Interval> {
        let tracks = self.trace.tracks_of(process).map(|(_, track)| track).filter(|track| !is_host_notes(track));
        tracks.flat_map(Track::lanes).filter_map(|lane| lane.extent()).reduce(Interval::hull)
    }

    /// `time` ends where the `steady` steps start. It holds any warm-up steps, from `first_step` on.
    pub(super) fn before(&self, process: ProcessId, time: Interval, first_step: Nanos, steady: &[Interval]) -> Outside {
        let spans = self.spans(process, time);
        let trials = self.autotuning(process, &spans, steady);
        let (mut work, mut set_up, mut loads) = (Vec::new(), trials.clone(), Vec::new());
        let (mut first_work, mut set_up_at_last_collective) = (first_step, 0);
        for &(role, Span { time, .. }) in &spans {
            match role {
                // Weights and data on their way to the GPU. A step's uploads are its own.
                Role::Upload if time.start < first_step => set_up.push(time),
                // It waits for the rank that is last to be ready, whose own work is judged there. Ranks run the same
                // code, so in a step they can only be waiting for a load if this one has just had one too.
                Role::Collective
                    if time.start < first_step || set_up.len() + loads.len() > set_up_at_last_collective =>
                {
                    set_up.push(time);
                    set_up_at_last_collective = set_up.len() + loads.len();
                }
                _ if role.is_gpu_work() && time.clipped(&trials).next().is_none() => work.push(time),
                Role::Load => loads.push(time),
                Role::SetUp | Role::TearDown => set_up.push(time),
                Role::Launch if time.duration() > SLOW_LAUNCH => set_up.push(time),
                _ => {}
            }
            if role == Role::Kernel {
                first_work = first_work.min(time.start);
            }
        }
        let work = Kept::new(None, work).intervals;
        // Code is imported or compiled and then loaded, so the idle time that leads up to a load belongs to it.
        set_up.extend(loads.into_iter().map(|load| {
            let earlier = work[..work.partition_point(|work| work.start <= load.start)].last();
            Interval::new(earlier.map_or(time.start, |work| work.end.min(load.start)), load.end)
        }));
        let until_last = |set_up: &[Interval], limit: Nanos| {
            let ends = set_up.iter().filter(|call| call.start < limit).map(|call| call.end);
            ends.max().map(|end| Interval::new(time.start, end))
        };
        set_up.extend(until_last(&set_up, first_work));
        let while_setting_up = Vec::from_iter(until_last(&set_up, time.end));

        let covered = |stretches: &[Interval]| Kept::new(None, [&work[..], stretches].concat()).wall();
        let [busy, with_set_up, with_beside] = [&[][..], &set_up, &while_setting_up].map(covered);
        Outside {
            work: time.duration() - (with_beside - busy),
            set_up: with_set_up - busy,
            beside_set_up: with_beside - with_set_up,
        }
    }

    /// What follows the last GPU work is shut-down if the process frees or destroys something in it. An operator or
    /// range that starts there and tears nothing down, such as saving a checkpoint, is still the job's own.
    pub(super) fn after(&self, process: ProcessId, time: Interval) -> Outside {
        let spans = self.spans(process, time);
        let work = spans.iter().filter(|(role, _)| role.is_gpu_work());
        let rest = Interval::new(work.map(|(_, span)| span.time.end).fold(time.start, Nanos::max), time.end);
        let tear_down = spans.iter().filter(|(role, span)| *role == Role::TearDown && span.time.end > rest.start);
        let tear_down = Kept::new(None, tear_down.map(|(_, span)| span.time).collect()).intervals;
        if tear_down.is_empty() {
            return Outside { work: time.duration(), ..Outside::default() };
        }
        let tracks = self.trace.tracks_of(process).map(|(_, track)| track);
        // A thread that makes no CUDA call may be waiting for the exit all along.
        let callers: HashSet<_> = tracks.clone().filter_map(|track| track.key.calls_of().map(Place::Thread)).collect();
        let tracks = tracks.filter(|track| track.key.layer < Layer::Work && callers.contains(&track.key.place));
        let own = tracks.flat_map(Track::lanes).flat_map(|lane| lane.touching(rest).map(|index| lane.time(index)));
        let own = own.filter(|span| span.start >= time.start && span.clipped(&tear_down).next().is_none());
        let beside_set_up =
            rest.duration() - Kept::new(None, own.filter_map(|span| span.intersection(rest)).collect()).wall();
        Outside { work: time.duration() - beside_set_up, set_up: Nanos::ZERO, beside_set_up }
    }

    /// Each kernel that runs in this time, and for how long.
    pub(super) fn kernels(&self, process: ProcessId, time: Interval) -> impl Iterator<Item = (NameId, Nanos)> {
        let kernels = self.spans(process, time).into_iter().filter(|(role, _)| *role == Role::Kernel);
        kernels.map(|(_, span)| (self.trace.label(&span).name, span.time.duration()))
    }

    /// An autotuner times each candidate between two events and waits for the second, and the loop then runs the
    /// winner. Gives those trials, sorted and apart.
    fn autotuning(&self, process: ProcessId, spans: &[(Role, Span)], steady: &[Interval]) -> Vec<Interval> {
        let Some(&step) = steady.get(steady.len() / 2) else { return Vec::new() };
        let (mut records, mut trials) = (Vec::new(), Vec::new());
        for (role, span) in spans {
            match (role, &records[..]) {
                (Role::EventRecord, _) => records.push(span.time.start),
                (Role::EventSync, &[.., start, _]) => {
                    trials.push(Interval::new(start, span.time.end));
                    records.clear();
                }
                _ => {}
            }
        }
        trials.retain(|trial| trial.duration() / MOST_STEPS_A_TRIAL < step.duration());
        if trials.len() < FEWEST_TRIALS {
            return Vec::new();
        }
        let trials = Kept::new(None, trials).intervals;
        let in_loop: HashSet<NameId> = self.kernels(process, step).map(|(name, _)| name).collect();
        let mut tried = spans.iter().filter(|(_, span)| span.time.clipped(&trials).next().is_some());
        let has_winner = tried.any(|(_, span)| in_loop.contains(&self.trace.label(span).name));
        if has_winner { trials } else { Vec::new() }
    }

    /// Those with a role, cut to this time, in order of start.
    fn spans(&self, process: ProcessId, time: Interval) -> Vec<(Role, Span)> {
        let own = self.trace.tracks_of(process).map(|(_, track)| track).filter(|track| track.key.layer >= Layer::Work);
        let lanes = own.chain(self.unowned_notes.iter().copied()).flat_map(Track::lanes);
        let spans = lanes.flat_map(|lane| lane.touching(time).map(|index| lane.span(index)));
        let spans = spans.filter_map(|span| {
            let role = Some(self.roles[span.label.index()]).filter(|&role| role != Role::Nothing)?;
            Some((role, Span { time: span.time.intersection(time)?, ..span }))
        });
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|(_, span)| span.time.start);
        spans
    }
}

fn is_host_notes(track: &Track) -> bool {
    matches!((track.key.place, track.key.layer), (Place::Thread(_), Layer::Notes))
}
