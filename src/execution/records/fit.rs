//! Fits a clock to the margins by which launches precede their work, and syncs follow theirs.
//!
//! The right clock leaves no margin negative, and leaves small the margins of work that had nothing to wait for and of
//! syncs that had. A bad record breaks the first rule under any clock, so clocks are judged by a count of each, in which
//! one record is one vote.

use crate::execution::tolerances::{CLOCK_SLACK, LONG_CALL};
use crate::trace::{Interval, Nanos};

/// Crystals differ by a few parts in 100,000, and a time server may slew a clock by 50.
const STEEPEST_DRIFT: f64 = 2e-3;
/// The least time from a launch to its work, and from work's end to its sync's return, is about this.
const USUAL_MARGIN: Nanos = Nanos::micros(4);
/// Margins of each kind that a search looks at. Its result is judged on all.
const SEARCHED: usize = 192;
/// Drifts are tried between each two of this many launches, and as many syncs.
const ANCHORS: usize = 8;
/// A stretch with fewer margins than this gets no clock of its own.
const LEAST_FOR_A_STRETCH: usize = 32;
/// This many launches must agree before a clock that breaks no rule is taken to be ahead.
const ENOUGH_ALONE: i64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Launch,
    Sync,
}

/// By how much one of the two rules holds at a time on the GPU's clock. It is negative where the rule is broken.
#[derive(Debug, Clone, Copy)]
pub(super) struct Margin {
    pub side: Side,
    pub at: Nanos,
    pub by: Nanos,
    /// What it should be below. Zero where it may rightly be any size.
    pub expected: Nanos,
}

impl Margin {
    fn under(&self, line: Line) -> Nanos {
        if self.side == Side::Launch { self.by + line.at(self.at) } else { self.by - line.at(self.at) }
    }

    fn slack(&self) -> Nanos {
        if self.side == Side::Launch { Nanos::ZERO } else { CLOCK_SLACK }
    }

    pub fn is_broken(&self) -> bool {
        self.by + self.slack() < Nanos::ZERO
    }

    pub fn is_tight(&self) -> bool {
        !self.is_broken() && self.by < self.expected && self.expected > Nanos::ZERO
    }

    fn is_as_expected(&self) -> bool {
        self.is_tight() || (self.expected == Nanos::ZERO && !self.is_broken())
    }

    fn corrected(&self, line: Line) -> Self {
        Self { by: self.under(line), ..*self }
    }
}

/// What to add to a time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Line {
    origin: Nanos,
    shift: Nanos,
    drift: f64,
}

impl Line {
    fn at(self, time: Nanos) -> Nanos {
        self.shift + Nanos::rounded(self.drift * (time - self.origin).as_f64())
    }
}

/// What to add to a GPU's times: a line for each stretch, in order. Most clocks have one, but a clock can be reset.
#[derive(Debug)]
pub(super) struct Clock(Vec<(Interval, Line)>);

impl Clock {
    /// From margins in order of time. `None` if the clock is right as it is.
    pub fn of(margins: &[Margin]) -> Option<Self> {
        let mut clock = Self(Vec::new());
        clock.add_stretches(margins, Line::default());
        (clock.furthest() != Nanos::ZERO).then_some(clock)
    }

    fn add_stretches(&mut self, margins: &[Margin], around: Line) {
        let (Some(first), Some(last)) = (margins.first(), margins.last()) else { return };
        let line = fit(margins, around);
        if margins.len() < 2 * LEAST_FOR_A_STRETCH || Votes::of(margins, line).broken * 8 < margins.len() as i64 {
            return self.0.push((Interval::new(first.at, last.at), line));
        }
        let (early, late) = margins.split_at(margins.len() / 2);
        [early, late].into_iter().for_each(|half| self.add_stretches(half, line));
    }

    pub fn corrected(&self, time: Interval) -> Interval {
        let line = self.0[self.0.partition_point(|(stretch, _)| stretch.start <= time.start).saturating_sub(1)].1;
        let start = time.start + line.at(time.start);
        Interval::new(start, (time.end + line.at(time.end)).max(start))
    }

    pub fn furthest(&self) -> Nanos {
        let shifts = self.0.iter().flat_map(|(stretch, line)| [line.at(stretch.start), line.at(stretch.end)]);
        shifts.max_by_key(|shift| shift.0.abs()).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Votes {
    count: i64,
    broken: i64,
    launches: Tally,
    syncs: Tally,
}

/// Of the margins that should be small.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    tight: i64,
    loose: i64,
}

impl Votes {
    fn of(margins: &[Margin], line: Line) -> Self {
        let mut votes = Self { count: margins.len() as i64, ..Self::default() };
        for margin in margins.iter().map(|margin| margin.corrected(line)) {
            votes.broken += i64::from(margin.is_broken());
            let tally = if margin.side == Side::Launch { &mut votes.launches } else { &mut votes.syncs };
            tally.tight += i64::from(margin.is_tight());
            tally.loose += i64::from(!margin.is_as_expected());
        }
        votes
    }

    fn total(self) -> i64 {
        self.launches.tight + self.syncs.tight - self.broken
    }

    /// By more than chance or one bad record could make it.
    fn beats(self, other: Self) -> bool {
        let Self { count, broken, launches, syncs } = self;
        let mends_most = other.broken - broken > ENOUGH_ALONE.max(count / 2);
        let mends = mends_most || (broken < other.broken && launches.tight + syncs.tight > 1);
        // Work that wasn't recorded also makes launches late, but less evenly, and it makes syncs late too.
        let is_far_tighter = launches.tight >= ENOUGH_ALONE.max(other.launches.tight * 3 / 2).max(launches.loose * 2)
            && (syncs.tight > 0 || syncs.loose < 2);
        // Records that the other clock has nothing to say for may be bad ones.
        let excused = if other.launches.tight + other.syncs.tight < 2 { launches.tight / 8 } else { 0 };
        self.total() > other.total() + 1 && (mends || (is_far_tighter && broken <= other.broken + excused))
    }
}

/// The simplest of three that no other beats: `standing`, that with another shift, and a line with another drift too.
fn fit(margins: &[Margin], standing: Line) -> Line {
    let thinned = |side: Side, is_expected: bool, most: usize| {
        let alike = margins.iter().filter(move |it| it.side == side && (it.expected > Nanos::ZERO) == is_expected);
        alike.clone().step_by(alike.count().div_ceil(most).max(1)).copied()
    };
    let sides = [Side::Launch, Side::Sync].into_iter();
    let searched = sides.clone().flat_map(|side| thinned(side, true, SEARCHED).chain(thinned(side, false, SEARCHED)));
    let searched: Vec<Margin> = searched.collect();
    let with_drift = |drift| best_shift(&searched, Line { origin: margins[0].at, shift: Nanos::ZERO, drift });
    let better = |standing: Line, rival: Line| {
        if Votes::of(margins, rival).beats(Votes::of(margins, standing)) { rival } else { standing }
    };
    let level = better(standing, centred(margins, with_drift(standing.drift).1));
    if margins.iter().all(|margin| margin.corrected(level).is_as_expected()) {
        return level;
    }

    let needed = |it: Margin| (it.at, if it.side == Side::Launch { Nanos::ZERO - it.by } else { it.by });
    let anchors: Vec<_> = sides.flat_map(|side| thinned(side, true, ANCHORS)).map(needed).collect();
    let pairs =
        anchors.iter().flat_map(|early| anchors.iter().filter(|late| late.0 > early.0).map(move |late| (early, late)));
    let drifts = pairs.map(|(early, late)| (late.1 - early.1).as_f64() / (late.0 - early.0).as_f64());
    let best = drifts.filter(|drift| drift.abs() <= STEEPEST_DRIFT).map(with_drift).max_by_key(|&(votes, _)| votes);
    let Some(drifting) = best.map(|(_, line)| centred(margins, along_the_edges(margins, line))) else { return level };
    // Once the clock is known to be off, a drift needs less proof.
    let fits_better = || Votes::of(margins, drifting).total() > Votes::of(margins, level).total() * 21 / 20 + 1;
    if level != standing && fits_better() { drifting } else { better(level, drifting) }
}

/// The line moved up or down to where it gets most votes, and how many more those are than far below.
fn best_shift(margins: &[Margin], line: Line) -> (i64, Line) {
    let mut changes = Vec::with_capacity(2 * margins.len());
    for margin in margins {
        let (by, tight) = (margin.under(line), i64::from(margin.expected > Nanos::ZERO));
        changes.extend(match margin.side {
            Side::Launch => [(Nanos::ZERO - by, 1 + tight), (margin.expected - by, -tight)],
            Side::Sync => [(by - margin.expected + Nanos(1), tight), (by + CLOCK_SLACK + Nanos(1), -1 - tight)],
        });
    }
    changes.sort_unstable();
    let totals = changes.iter().scan(0, |votes, &(shift, change)| {
        *votes += change;
        Some((*votes, shift))
    });
    let (votes, shift) = totals.max_by_key(|&(votes, shift)| (votes, -shift.0.abs())).unwrap_or_default();
    (votes, Line { shift: line.shift + shift, ..line })
}

/// The margins that bear on where exactly a line that is nearly right should lie.
fn near(margins: &[Margin], side: Side, line: Line) -> impl Iterator<Item = &Margin> {
    let is_near =
        move |it: &&Margin| (Nanos::ZERO - LONG_CALL..it.expected.max(USUAL_MARGIN)).contains(&it.under(line));
    margins.iter().filter(move |it| it.side == side).filter(is_near)
}

/// Turns a line until the smallest margins run along it from end to end.
fn along_the_edges(margins: &[Margin], line: Line) -> Line {
    let sides = [Side::Launch, Side::Sync].map(|side| near(margins, side, line).collect::<Vec<_>>());
    // The time by which the margins exceed the smallest of their side. It is convex in the drift.
    let excess = |drift: f64| {
        let of_side = |side: &Vec<&Margin>| {
            let under = side.iter().map(|margin| margin.under(Line { drift, ..line }));
            let least = under.clone().min().unwrap_or_default();
            under.map(|by| by - least).sum::<Nanos>()
        };
        sides.iter().map(of_side).sum::<Nanos>()
    };
    let times = sides.iter().flatten().map(|margin| Interval::new(margin.at, margin.at));
    let Some(time) = times.reduce(Interval::hull).filter(|time| time.start < time.end) else { return line };
    let play = LONG_CALL.share_of(time.duration());
    let (mut low, mut high) = ((line.drift - play).max(-STEEPEST_DRIFT), (line.drift + play).min(STEEPEST_DRIFT));
    for _ in 0..16 {
        let third = (high - low) / 3.0;
        if excess(low + third) < excess(high - third) { high -= third } else { low += third }
    }
    let middle = time.start + time.duration() / 2;
    Line { origin: middle, shift: line.at(middle), drift: low }
}

/// Moves a line to leave the smallest margins their usual size. Syncs go first, as they vary less.
fn centred(margins: &[Margin], line: Line) -> Line {
    let [launch, sync] =
        [Side::Launch, Side::Sync].map(|side| near(margins, side, line).map(|it| it.under(line)).min());
    let usual = launch.zip(sync).map_or(USUAL_MARGIN, |(launch, sync)| USUAL_MARGIN.min((launch + sync) / 2));
    let moves = [launch.map(|launch| usual - launch), sync.map(|sync| sync - usual)].into_iter().flatten();
    let lines = moves.map(|more| Line { shift: line.shift + more, ..line });
    lines.max_by_key(|&line| Votes::of(margins, line).total()).unwrap_or(line)
}
