//! The steps of a program that marks none, from the sites, kernels, streams and times of its launches.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::joined::{HostCall, Joined, Part};
use super::loops;
use crate::model::CallIndex;
use crate::names::is_users;
use crate::trace::{Nanos, Position, Tables, Trace};

/// Each step costs memory in every view, and a loop with more has steps too short to matter one by one.
const MOST_STEPS: usize = 1 << 20;
/// A longer cycle of pauses is more likely a checkpoint than a step.
const MOST_TURNS_BETWEEN_PAUSES: usize = 16;
/// A turn with no more launches than this may be a single call of a library's, with its memset and its reduction.
const MOST_LAUNCHES_OF_OPERATOR: usize = 3;
/// A gap between launches is a pause if it is this long, and this many of the shorter gaps.
const PAUSE: (Nanos, i64) = (Nanos::micros(200), 8);
const MOST_STREAMS_IN_TURN: usize = 64;

/// What a site is without its operators' shapes, which change from step to step and are not always recorded.
#[derive(Debug, Clone, Copy, Default)]
pub struct SiteKey {
    hash: u64,
    has_users_line: bool,
}

impl SiteKey {
    /// By `SiteId`.
    pub fn of_all(tables: &Tables) -> Vec<Self> {
        let frames = tables.frames.iter().map(|frame| {
            let file = if frame.position == Position::Operator { "" } else { &frame.file };
            (FixedState::default().hash_one((&frame.function, file, frame.position)), is_users(frame))
        });
        let (frames, mut stacks) = (frames.collect::<Vec<_>>(), Vec::<Self>::with_capacity(tables.stacks.len()));
        for stack in &tables.stacks {
            let caller = stack.caller.and_then(|caller| stacks.get(caller.index())).copied().unwrap_or_default();
            let (frame, is_users) = frames[stack.frame.index()];
            let hash = FixedState::default().hash_one((caller.hash, frame));
            stacks.push(Self { hash, has_users_line: caller.has_users_line || is_users });
        }
        tables.sites.iter().map(|site| stacks[site.stack.index()]).collect()
    }
}

/// What tells one launch from another.
#[derive(Clone, Copy, PartialEq)]
enum By {
    Site,
    Both,
    Kernel,
}

/// The calls that gave a part's GPUs work.
pub struct Launches<'a> {
    trace: &'a Trace,
    joined: &'a Joined,
    sites: &'a [SiteKey],
    calls: Vec<CallIndex>,
    /// The GPU time of the launches before each.
    busy_before: OnceLock<Vec<f32>>,
}

impl<'a> Launches<'a> {
    /// A library's own threads launch work too, as JAX's do while they tune kernels, and not in the program's order.
    /// So where some launches have a line of the user's, those with a stack that has none are left out.
    pub fn of(trace: &'a Trace, joined: &'a Joined, sites: &'a [SiteKey], part: &Part) -> Self {
        let calls = part.calls().filter(|&call| !joined.call(call).operations.is_empty()).collect();
        let mut all = Self { trace, joined, sites, calls, busy_before: OnceLock::new() };
        let is_users = |call: CallIndex| all.site(joined.call(call)).map(|site| site.has_users_line);
        if sites.iter().any(|site| !site.has_users_line) && all.calls.iter().any(|&call| is_users(call) == Some(true)) {
            all.calls = all.calls.iter().copied().filter(|&call| is_users(call) != Some(false)).collect();
        }
        all
    }

    fn site(&self, call: &HostCall) -> Option<SiteKey> {
        self.sites.get(self.trace.labels.get(call.label).site?.index()).copied()
    }

    fn call(&self, launch: usize) -> &HostCall {
        self.joined.call(self.calls[launch])
    }

    /// Each step's first and last launch.
    pub fn steps(&self) -> Vec<[CallIndex; 2]> {
        // Sites don't change with the batch's shape, as kernels do. But one site can launch all of a step's kernels, and
        // code that is compiled anew in each step has new sites.
        let find = |by| loops::boundaries(&self.symbols(by), |launches| self.share(launches));
        let by_site = if self.sites.is_empty() { Vec::new() } else { find(By::Site) };
        let is_one_site = by_site.windows(2).all(|step| step[1] - step[0] == 1);
        let others =
            [By::Both, By::Kernel].into_iter().skip(usize::from(self.sites.is_empty())).filter(|_| is_one_site);
        let boundaries = others.map(find).find(|found| !found.is_empty()).unwrap_or(by_site);
        let (first, together) =
            self.round_of_streams(&boundaries).or_else(|| self.between_pauses(&boundaries)).unwrap_or((0, 1));
        let boundaries: Vec<usize> = boundaries.into_iter().skip(first).step_by(together).collect();
        let steps = boundaries.windows(2).filter(|step| step[0] < step[1] && boundaries.len() <= MOST_STEPS);
        steps.map(|step| [self.calls[step[0]], self.calls[step[1] - 1]]).collect()
    }

    /// Kernels count by name, since their grids may change from step to step.
    fn symbols(&self, by: By) -> Vec<u32> {
        let mut known = HashMap::default();
        let symbol = |&call: &CallIndex| {
            let call = self.joined.call(call);
            let (site, work) =
                (self.site(call).filter(|_| by != By::Kernel), &self.joined.operations[call.operations.start as usize]);
            let kernel = (by != By::Site || site.is_none()).then(|| self.trace.labels.get(work.label).name);
            let next = known.len() as u32;
            *known.entry((site.map(|site| site.hash), kernel)).or_insert(next)
        };
        self.calls.iter().map(symbol).collect()
    }

    /// By count, by GPU time or by the host's time, whichever makes it most: start-up can outdo the loop in any one.
    fn share(&self, launches: Range<usize>) -> f64 {
        let of_all = |before: &dyn Fn(usize) -> f64| {
            (before(launches.end) - before(launches.start)) / (before(self.calls.len()) - before(0)).max(1.0)
        };
        let by_count = of_all(&|launch| launch as f64);
        if by_count > 0.9 {
            return by_count;
        }
        let busy = self.busy_before.get_or_init(|| {
            let mut sum = 0.0;
            let sums = (0..self.calls.len()).map(|launch| {
                sum += self.busy(launch).as_f64();
                sum as f32
            });
            [0.0].into_iter().chain(sums).collect()
        });
        let by_time = of_all(&|launch| self.call(launch.min(self.calls.len() - 1)).time.start.as_f64());
        by_count.max(by_time).max(of_all(&|launch| busy[launch].into()))
    }

    fn busy(&self, launch: usize) -> Nanos {
        self.call(launch).operations().map(|work| self.joined.operation(work).time.duration()).sum()
    }

    /// The GPU time of the launches among these calls.
    pub fn busy_in(&self, calls: Range<u32>) -> Nanos {
        let [first, end] = [calls.start, calls.end].map(|limit| self.calls.partition_point(|call| call.0 < limit));
        (first..end).map(|launch| self.busy(launch)).sum()
    }

    /// Turns that go round several streams run side by side, and one round is a step. Gives the first turn of a whole
    /// round, and the number in each.
    fn round_of_streams(&self, boundaries: &[usize]) -> Option<(usize, usize)> {
        let turns = boundaries.split_last()?.1;
        let stream = |launch: usize| self.joined.operations[self.call(launch).operations.start as usize].stream;
        let last = stream(*turns.last()?);
        let round = 1 + turns.iter().rev().skip(1).take(MOST_STREAMS_IN_TURN).position(|&turn| stream(turn) == last)?;
        let goes_round = || turns.iter().zip(&turns[round..]).all(|(&turn, &later)| stream(turn) == stream(later));
        (round > 1 && turns.len() >= 3 * round && goes_round()).then_some((turns.len() % round, round))
    }

    /// An inner loop that is all of its step's GPU work shows only in the host's pause after every so many turns.
    fn between_pauses(&self, boundaries: &[usize]) -> Option<(usize, usize)> {
        let turns = boundaries.split_last()?.1;
        (boundaries[turns.len()] - boundaries[0] <= turns.len() * MOST_LAUNCHES_OF_OPERATOR).then_some(())?;
        let gaps = turns.windows(2).map(|pair| self.call(pair[1]).time.start - self.call(pair[1] - 1).time.end);
        let mut sample: Vec<Nanos> = gaps.clone().rev().take(255).collect();
        sample.sort_unstable();
        let pause = PAUSE.0.max(*sample.get(sample.len() / 4)? * PAUSE.1);
        let after_pauses: Vec<usize> = (1..).zip(gaps).filter(|&(_, gap)| gap > pause).map(|(turn, _)| turn).collect();
        let &[.., earlier, last] = &after_pauses[..after_pauses.len() * 3 / 4] else { return None };
        let (together, first) = (last - earlier, last % (last - earlier));
        let regular = after_pauses.iter().filter(|&turn| turn % together == first).count();
        let is_cycle = regular >= 4 && 5 * regular >= 4 * after_pauses.len().max(turns.len() / together);
        ((2..=MOST_TURNS_BETWEEN_PAUSES).contains(&together) && is_cycle).then_some((first, together))
    }
}
