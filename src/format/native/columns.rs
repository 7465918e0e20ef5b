//! A lane as columns of variable-length integers. Like values lie together, which is what makes them pack well.

use serde::{Deserialize, Serialize};

use crate::format::{ReadOptions, limits};
use crate::trace::{ArgumentsId, Correlation, Interval, LabelId, Lane, Layer, Nanos, Span};

/// Each column holds one signed integer for each span.
#[derive(Default, Serialize, Deserialize)]
pub struct Columns<Bytes> {
    count: u32,
    /// From the end of the span before, or from 0.
    gaps: Bytes,
    durations: Bytes,
    labels: Bytes,
    /// Each less the one before. No id is 0.
    correlations: Bytes,
    /// The same.
    arguments: Bytes,
}

impl Columns<Vec<u8>> {
    pub fn encode(lane: &Lane) -> Self {
        let mut columns = Self { count: lane.len() as u32, ..Self::default() };
        let put = |column: &mut Vec<u8>, value: i64| _ = postcard::to_io(&value, column).expect("writing to memory");
        let (mut end, mut correlation, mut arguments) = (Nanos::ZERO, 0, 0);
        let step = |last: &mut i64, id: Option<u32>| {
            let id = i64::from(id.unwrap_or(0));
            id - std::mem::replace(last, id)
        };
        for span in lane.iter() {
            put(&mut columns.gaps, (span.time.start - end).0);
            put(&mut columns.durations, span.time.duration().0);
            put(&mut columns.labels, span.label.0.into());
            put(&mut columns.correlations, step(&mut correlation, span.correlation.map(Correlation::get)));
            put(&mut columns.arguments, step(&mut arguments, span.arguments.map(ArgumentsId::get)));
            end = span.time.end;
        }
        columns
    }

    pub fn borrowed(&self) -> Columns<&[u8]> {
        let Self { count, gaps, durations, labels, correlations, arguments } = self;
        Columns { count: *count, gaps, durations, labels, correlations, arguments }
    }
}

impl Columns<&[u8]> {
    pub fn start(&self) -> Option<Nanos> {
        take(&mut { self.gaps }).map(Nanos)
    }

    pub fn durations(&self) -> impl Iterator<Item = Nanos> {
        let mut rest = self.durations;
        std::iter::from_fn(move || take(&mut rest).map(Nanos))
    }

    /// `known` gives each of the file's labels its id, and the layer that it belongs in.
    ///
    /// Outside a `window` only the first and the last span are kept, so that the trace's extent stays what it was.
    pub fn decode(
        &self,
        layer: Layer,
        known: &[(LabelId, Layer)],
        options: ReadOptions,
        window: Option<Interval>,
    ) -> Option<Lane> {
        let Self { count, mut gaps, mut durations, mut labels, mut correlations, mut arguments } = *self;
        (1..=gaps.len()).contains(&(count as usize)).then_some(())?;
        let mut lane = Lane::with_capacity(if window.is_some() { 0 } else { count as usize });
        let (mut end, mut correlation, mut entry) = (0i64, 0i64, 0i64);
        for index in 0..count {
            let start = end.checked_add(take(&mut gaps)?)?;
            let earliest = if index == 0 { -limits::TIME.0 } else { end };
            end = start.checked_add(take(&mut durations)?)?;
            let &(label, its_layer) = known.get(usize::try_from(take(&mut labels)?).ok()?)?;
            (earliest <= start && start <= end && end <= limits::TIME.0 && its_layer == layer).then_some(())?;
            correlation = correlation.checked_add(take(&mut correlations)?)?;
            if !options.skip_arguments {
                entry = entry.checked_add(take(&mut arguments)?)?;
            }
            let is_outside = window.is_some_and(|window| end < window.start.0 || window.end.0 < start);
            if is_outside && index != 0 && index != count - 1 {
                continue;
            }
            lane.push(Span {
                time: Interval::new(Nanos(start), Nanos(end)),
                label,
                correlation: Correlation::new(correlation.try_into().ok()?),
                arguments: ArgumentsId::new(entry.try_into().ok()?),
            });
        }
        Some(lane)
    }
}

#[inline(always)]
fn take(column: &mut &[u8]) -> Option<i64> {
    let value;
    (value, *column) = postcard::take_from_bytes(column).ok()?;
    Some(value)
}
