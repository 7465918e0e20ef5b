//! How far one rank's clock is from another's, from instants that both saw: the ends of their collectives.

use crate::trace::Nanos;

/// Quartz clocks differ in rate by less than this.
const MOST_DRIFT: f64 = 200e-6;
/// Fewer ends say too little about drift.
const FEWEST_FOR_DRIFT: usize = 8;
/// The ends of one collective are this far apart even on one clock.
const END_SCATTER: Nanos = Nanos::micros(10);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Clock {
    /// How far ahead it is at `at`, and how much more for each nanosecond after that.
    pub ahead: Nanos,
    at: Nanos,
    drift: f64,
    /// The median distance of the ends from that line.
    pub error: Nanos,
}

impl Clock {
    /// `ends` has each instant on this clock and on the common one, in order, and isn't empty. A difference that the
    /// scatter could explain is taken as none.
    pub fn fitted(ends: &[(Nanos, Nanos)]) -> Self {
        let middle = |ends: &[(Nanos, Nanos)]| {
            (median(ends.iter().map(|&(own, _)| own)), median(ends.iter().map(|&(own, common)| own - common)))
        };
        let mut clock = Self { at: middle(ends).0, ..Self::default() };
        if ends.len() >= FEWEST_FOR_DRIFT {
            let (early, late) = (middle(&ends[..ends.len() / 2]), middle(&ends[ends.len() / 2..]));
            clock.drift = (late.1 - early.1).share_of(late.0 - early.0).clamp(-MOST_DRIFT, MOST_DRIFT);
        }
        clock.ahead = median(ends.iter().map(|&(own, common)| clock.to_common(own) - common));
        clock.error = median(ends.iter().map(|&(own, common)| distance(clock.to_common(own), common)));
        let scatter = END_SCATTER.max(clock.error * 3);
        let is_near = |&(own, _): &(Nanos, Nanos)| distance(clock.to_common(own), own) <= scatter;
        if is_near(&ends[0]) && is_near(&ends[ends.len() - 1]) { Self::default() } else { clock }
    }

    #[inline]
    pub fn to_common(self, own: Nanos) -> Nanos {
        own - self.ahead - Nanos::rounded((own - self.at).as_f64() * self.drift)
    }
}

pub fn median(times: impl Iterator<Item = Nanos>) -> Nanos {
    Nanos::median(times).unwrap_or_default()
}

pub fn distance(a: Nanos, b: Nanos) -> Nanos {
    a.max(b) - a.min(b)
}
