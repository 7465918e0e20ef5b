//! Times and sizes, as people read and type them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An instant on a trace's clock, or a duration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanos(pub i64);

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn micros(count: i64) -> Self {
        Self(count * 1_000)
    }

    pub const fn millis(count: i64) -> Self {
        Self(count * 1_000_000)
    }

    pub const fn seconds(count: i64) -> Self {
        Self(count * 1_000_000_000)
    }

    pub fn rounded(nanos: f64) -> Self {
        Self(nanos.round() as i64)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// The later of the two in the middle, where their number is even.
    pub fn median(times: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut times = Vec::from_iter(times);
        let middle = times.len() / 2;
        (!times.is_empty()).then(|| *times.select_nth_unstable(middle).1)
    }

    /// This duration as a fraction of `whole`; 0 when `whole` is empty.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole.0 == 0 { 0.0 } else { self.as_f64() / whole.as_f64() }
    }
}

impl Add for Nanos {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Nanos {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Nanos {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Mul<i64> for Nanos {
    type Output = Self;
    fn mul(self, factor: i64) -> Self {
        Self(self.0 * factor)
    }
}

impl Div<i64> for Nanos {
    type Output = Self;
    fn div(self, divisor: i64) -> Self {
        Self(self.0 / divisor)
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        Self(times.fold(0, |total, time| total.saturating_add(time.0)))
    }
}

/// Three significant digits, such as "4.31 ms".
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0.unsigned_abs() {
            0..1_000 => return f.pad(&format!("{} ns", self.0)),
            1_000..999_500 => (self.as_f64() / 1e3, "µs"),
            999_500..999_500_000 => (self.as_f64() / 1e6, "ms"),
            _ => (self.as_f64() / 1e9, "s"),
        };
        f.pad(&format!("{value:.*} {unit}", decimals_for_three_digits(value)))
    }
}

fn decimals_for_three_digits(value: f64) -> usize {
    usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995)
}

/// From `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Interval {
    pub start: Nanos,
    pub end: Nanos,
}

impl Interval {
    pub const fn new(start: Nanos, end: Nanos) -> Self {
        Self { start, end }
    }

    pub fn duration(self) -> Nanos {
        self.end - self.start
    }

    pub fn contains(self, instant: Nanos) -> bool {
        self.start <= instant && instant < self.end
    }

    pub fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The time common to both, if it is longer than an instant.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let common = Self::new(self.start.max(other.start), self.end.min(other.end));
        (common.start < common.end).then_some(common)
    }

    /// The parts of it inside sorted stretches that are apart.
    pub fn clipped(self, stretches: &[Self]) -> impl Iterator<Item = Self> {
        let reaching = stretches[stretches.partition_point(|stretch| stretch.end <= self.start)..].iter();
        reaching
            .take_while(move |stretch| stretch.start < self.end)
            .filter_map(move |stretch| stretch.intersection(self))
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

/// Powers of 1024, exact where the size is whole: "16 MiB", "1.50 GiB".
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        let value = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let decimals = if value.fract() == 0.0 { 0 } else { decimals_for_three_digits(value) };
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a {quantity}: {problem}")]
pub struct UnitError {
    text: String,
    quantity: &'static str,
    problem: String,
}

/// The spellings of one unit, the usual one first, and its size in the smallest.
type Unit = (&'static [&'static str], u64);

const TIME_UNITS: [Unit; 5] = [
    (&["ns", "nsec", "nanosecond", "nanoseconds"], 1),
    // The micro sign and the Greek letter look alike, and keyboards give either.
    (&["us", "\u{b5}s", "\u{3bc}s", "usec", "microsecond", "microseconds"], 1_000),
    (&["ms", "msec", "millisecond", "milliseconds"], 1_000_000),
    (&["s", "sec", "secs", "second", "seconds"], 1_000_000_000),
    (&["min", "minute", "minutes"], 60_000_000_000),
];

const SIZE_UNITS: [Unit; 9] = [
    (&["B", "byte", "bytes"], 1),
    (&["KiB", "Ki"], 1 << 10),
    (&["MiB", "Mi"], 1 << 20),
    (&["GiB", "Gi"], 1 << 30),
    (&["TiB", "Ti"], 1 << 40),
    (&["kB"], 1_000),
    (&["MB"], 1_000_000),
    (&["GB"], 1_000_000_000),
    (&["TB"], 1_000_000_000_000),
];

/// A number and a unit, in any letter case, with or without a space. Only 0 needs no unit.
fn parse_quantity(text: &str, quantity: &'static str, units: &[Unit]) -> Result<i64, UnitError> {
    let error = |problem: String| UnitError { text: text.to_owned(), quantity, problem };
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = text.trim()[number.len()..].to_lowercase();
    let value = match number.trim().replace('_', "").parse::<f64>() {
        Ok(value) if value >= 0.0 => value,
        Ok(_) => return Err(error("it is negative".into())),
        Err(_) if number.contains(',') => return Err(error("write decimals with a point, and no commas".into())),
        Err(_) => return Err(error(format!("write a number and a unit, such as \"16 {}\"", units[2].0[0]))),
    };
    let scale = match units.iter().find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(&unit))) {
        Some(&(_, scale)) => scale,
        None if unit.is_empty() && value == 0.0 => 1,
        None => {
            let known: Vec<_> = units.iter().map(|(names, _)| names[0]).collect();
            return Err(error(format!("its unit must be one of {}", known.join(", "))));
        }
    };
    let amount = (value * scale as f64).round();
    if amount < (1u64 << 62) as f64 { Ok(amount as i64) } else { Err(error("it is too large".into())) }
}

impl FromStr for Nanos {
    type Err = UnitError;
    fn from_str(text: &str) -> Result<Self, UnitError> {
        parse_quantity(text, "time", &TIME_UNITS).map(Self)
    }
}

/// "MB" is a power of 1000 and "MiB" a power of 1024.
impl FromStr for Bytes {
    type Err = UnitError;
    fn from_str(text: &str) -> Result<Self, UnitError> {
        parse_quantity(text, "size", &SIZE_UNITS).map(|bytes| Self(bytes as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_show_three_digits_without_rounding_into_a_fourth() {
        let shown = [999, 1_000, 9_996, 999_499, 999_500, -4_310_000, 70_000_000_000].map(|ns| Nanos(ns).to_string());
        assert_eq!(shown, ["999 ns", "1.00 µs", "10.0 µs", "999 µs", "1.00 ms", "-4.31 ms", "70.0 s"]);
    }

    #[test]
    fn quantities_read_as_people_type_them() {
        for text in ["400 \u{b5}s", "400\u{3bc}s", "400us", " 400 US ", "0.4ms", "4e5 ns", "400_000\u{a0}ns"] {
            assert_eq!(text.parse(), Ok(Nanos::micros(400)), "{text}");
        }
        assert_eq!(
            ["16MB", "16 mib", "0"].map(|text| text.parse().ok()),
            [16_000_000, 16 << 20, 0].map(|n| Some(Bytes(n)))
        );
        for text in ["", "400", "-1 ms", "1,5 ms", "5 MB", "1e99 s", "NaN s", "ms"] {
            assert!(text.parse::<Nanos>().is_err(), "{text}");
        }
    }

    #[test]
    fn whole_sizes_show_no_decimals() {
        let shown = [0, 1023, 16 << 20, 3 << 29].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "16 MiB", "1.50 GiB"]);
    }
}
