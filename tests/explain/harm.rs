//! Damages a trace as profilers do, and says what that changed in its explanation.

use cuwhy::analysis::explain::{Caveat, Explanation};
use cuwhy::trace::{Interval, Kind, Nanos, Place, Span, Trace, TraceBuilder, TrackKey};
use fastrand::Rng;

/// Of a trace's records.
const MOST_DAMAGED: f64 = 0.005;
/// How far a saving may move, as a share of the run.
const SAVING_TOLERANCE: f64 = 0.03;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    /// A call or an operation has the correlation id of another.
    RepeatedId,
    /// Any span lasts 2³² ns or µs too long.
    WrappedDuration,
    /// A kernel, copy or memset starts 0.1 to 10 ms before its launch.
    EarlyStart,
    /// By 0.1 to 50 ms.
    ClockAhead,
    ClockBehind,
    /// By 10 to 1,000 parts in a million, either way.
    ClockDrift,
}

impl Harm {
    const OF_RECORDS: [Self; 3] = [Self::RepeatedId, Self::WrappedDuration, Self::EarlyStart];
    const OF_CLOCKS: [Self; 3] = [Self::ClockAhead, Self::ClockBehind, Self::ClockDrift];

    /// Each harm alone, then mixtures, in turn.
    pub fn for_seed(seed: u64) -> Vec<Self> {
        match seed as usize % 8 {
            alone @ 0..3 => vec![Self::OF_RECORDS[alone]],
            alone @ 3..6 => vec![Self::OF_CLOCKS[alone - 3]],
            6 => Self::OF_RECORDS.to_vec(),
            _ => [&Self::OF_RECORDS[..], &[Self::OF_CLOCKS[seed as usize / 8 % 3]]].concat(),
        }
    }
}

pub struct Harmed {
    pub trace: Trace,
    /// What was done to each record, and to the clock.
    pub log: Vec<String>,
    /// Calls and operations whose times were damaged, and operations whose ids were.
    pub bad_records: usize,
}

/// As likely in each decade as in the next.
fn between(random: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.f64())
}

pub fn harm(trace: &Trace, seed: u64) -> Harmed {
    let (mut random, harms) = (Rng::with_seed(seed), Harm::for_seed(seed));
    let places: Vec<_> = trace.spans().map(|(at, _)| at).collect();
    let mut spans: Vec<(TrackKey, Span)> = trace.spans().map(|(at, span)| (trace.track(at.track).key, span)).collect();
    let kind = |index: usize| trace.label(&trace.span(places[index])).kind;
    let (of_records, of_clocks): (Vec<_>, Vec<_>) = harms.into_iter().partition(|it| Harm::OF_RECORDS.contains(it));
    let most = if of_records.is_empty() { 0 } else { (spans.len() as f64 * MOST_DAMAGED) as usize };
    let (mut log, mut bad_records) = (Vec::new(), 0);

    let is_work = |index: usize| kind(index) == Kind::Call || kind(index).is_gpu_operation();
    let has_id = |&index: &usize| is_work(index) && spans[index].1.correlation.is_some();
    let with_ids: Vec<usize> = (0..spans.len()).filter(has_id).collect();
    let mut untouched: Vec<usize> = (0..spans.len()).filter(|&index| kind(index) != Kind::Unrecorded).collect();
    random.shuffle(&mut untouched);
    for _ in 0..random.usize(most.min(1)..=most) {
        // Calls far outnumber operations, and other spans outnumber both, so each group is chosen as often.
        let (harm, group) = (of_records[random.usize(..of_records.len())], random.u8(..6));
        let fits = |&index: &usize| match harm {
            Harm::EarlyStart => trace.call_of(places[index]).is_some() && kind(index).is_gpu_operation(),
            Harm::WrappedDuration if group < 2 => !is_work(index),
            _ => with_ids.binary_search(&index).is_ok() && (kind(index) == Kind::Call) == (group % 2 == 0),
        };
        let Some(index) = untouched.iter().position(fits).map(|found| untouched.swap_remove(found)) else { continue };
        let (key, old) = spans[index];
        spans[index].1 = match harm {
            Harm::RepeatedId => {
                let other = trace.span(places[with_ids[random.usize(..with_ids.len())]]);
                Span { correlation: other.correlation, ..old }
            }
            Harm::WrappedDuration => {
                let wrap = if random.u8(..4) == 0 { Nanos::micros(1 << 32) } else { Nanos(1 << 32) };
                Span { time: Interval::new(old.time.start, old.time.end + wrap), ..old }
            }
            _ => {
                let launch = trace.span(trace.call_of(places[index]).unwrap()).time.start;
                old.shifted(launch - Nanos::rounded(between(&mut random, 1e5, 1e7)) - old.time.start)
            }
        };
        let new = spans[index].1;
        bad_records +=
            usize::from(is_work(index) && new.time != old.time || kind(index).is_gpu_operation() && new != old);
        let state = |span: Span| (span.time.start.0, span.time.duration().0, span.correlation.map(|id| id.get()));
        log.push(format!(
            "{harm:?}: {:.30} in {:?}, {:?} to {:?}",
            trace.name(&old),
            key.place,
            state(old),
            state(new)
        ));
    }

    for harm in of_clocks {
        let (offset, rate) = match harm {
            Harm::ClockAhead => (between(&mut random, 1e5, 5e7), 0.0),
            Harm::ClockBehind => (-between(&mut random, 1e5, 5e7), 0.0),
            _ => (0.0, between(&mut random, 1e-5, 1e-3) * if random.bool() { 1.0 } else { -1.0 }),
        };
        let first = trace.extent().unwrap_or_default().start;
        let skewed = |time: Nanos| time + Nanos::rounded(offset + rate * (time - first).as_f64());
        for (index, (_, span)) in spans.iter_mut().enumerate().filter(|(_, it)| matches!(it.0.place, Place::Stream(_)))
        {
            let duration = trace.span(places[index]).time.duration();
            let more = skewed(span.time.start + duration) - span.time.start - duration;
            span.time = Interval::new(skewed(span.time.start), span.time.end + more);
        }
        log.push(format!("{harm:?}: {offset:.0} ns, and {rate:.6} more for each"));
    }

    let mut builder = TraceBuilder::new(trace.meta.clone());
    (builder.labels, builder.tables) = (trace.labels.clone(), trace.tables.clone());
    spans.into_iter().for_each(|(key, span)| builder.add(key.process, key.place, Span { arguments: None, ..span }));
    Harmed { trace: builder.finish(), log, bad_records }
}

pub fn counted(explanation: &Explanation) -> usize {
    let count = |caveat: &Caveat| match *caveat {
        Caveat::BadRecords { ids, durations, starts } => ids + durations + starts,
        _ => 0,
    };
    explanation.caveats.iter().map(count).sum()
}

/// Empty if the verdict and the first cause are the same, and every saving nearly so.
pub fn changes(sound: &Explanation, damaged: &Explanation) -> Vec<String> {
    let mut changes = Vec::new();
    let both = [sound, damaged];
    let [before, after] = both.map(|it| (it.bound(), it.findings.first().map(|finding| finding.cause)));
    changes.extend((before != after).then(|| format!("{before:?} became {after:?}")));
    let mut compare = |name: String, [before, after]: [f64; 2]| {
        changes
            .extend(((before - after).abs() > SAVING_TOLERANCE).then(|| format!("{name}: {before:.3} to {after:.3}")));
    };
    compare("all fixes".into(), both.map(|it| it.saving_of_all.unwrap_or_default().share_of(it.wall)));
    for finding in sound.findings.iter().chain(&damaged.findings) {
        let share = |of: &Explanation| {
            let same = of.findings.iter().find(|it| (it.cause, it.one_off) == (finding.cause, finding.one_off));
            same.and_then(|it| it.likely_share()).unwrap_or(0.0)
        };
        compare(format!("{:?}", (finding.cause, finding.one_off)), both.map(share));
    }
    changes.dedup();
    changes
}
