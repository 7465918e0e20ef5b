//! The sentences that lead a comparison: what happened to the wall time, and what accounts for it.

use crate::analysis::diff::{Code, Comparison, FEWEST_SAMPLES, Part, Row, SAME_WITHIN, Stretch, Subject, Verdict};
use crate::analysis::explain::Cause;
use crate::trace::{Kind, Nanos, Source, printable};

const LONGEST_NAME: usize = 64;

/// "2.10×", with a third decimal near 1, where it matters.
pub fn times(ratio: f64) -> String {
    match ratio {
        ..0.0005 => "<0.001×".to_owned(),
        0.9..1.1 | 0.0005..0.0995 => format!("{ratio:.3}×"),
        ..9.995 => format!("{ratio:.2}×"),
        ..99.95 => format!("{ratio:.1}×"),
        _ => format!("{ratio:.0}×"),
    }
}

/// What changed most, and why. Safe to show.
pub fn headline(comparison: &Comparison) -> String {
    let Comparison { wall, basis, sides, .. } = comparison;
    let [a, b] = wall.change.times;
    if comparison.is_identical {
        return format!("A and B hold the same timings: {a} per {basis}.");
    }
    let label = match sides.each_ref().map(|side| side.source == Source::Simulated) {
        [true, true] => ", simulated",
        [true, false] => ", with A simulated",
        [false, true] => ", with B simulated",
        [false, false] => "",
    };
    let figures = format!("{b} against {a} per {basis}{label}");
    if let Some(lead) = slower_outside(comparison) {
        let why = why(comparison).filter(|_| b.share_of(a) > 1.0 + SAME_WITHIN).map(|why| format!(" {why}."));
        return format!("{lead}. B takes {figures}.{}", why.unwrap_or_default());
    }
    let Some(ratio) = wall.change.ratio else { return format!("B took {figures}.") };
    let (lead, why) = match (wall.change.verdict, wall.change.interval) {
        (Verdict::Slower, _) => (format!("B is {} slower than A: {figures}.", factor(ratio)), why(comparison)),
        (Verdict::Faster, _) => (format!("B is {} faster than A: {figures}.", factor(1.0 / ratio)), why(comparison)),
        (Verdict::Same, _) => {
            (format!("B is the same as A, to within {}%: {figures}.", 100.0 * SAME_WITHIN), largest_sure(comparison))
        }
        (_, None) => (
            format!(
                "B took {} as long as A: {figures}. With under {FEWEST_SAMPLES} samples a side, that may be noise.",
                times(ratio)
            ),
            why(comparison).filter(|_| (ratio - 1.0).abs() > SAME_WITHIN),
        ),
        _ if is_down_to_strays(comparison, ratio) => (
            format!("B took {} as long as A: {figures}. A few slow samples make the difference.", times(ratio)),
            why(comparison),
        ),
        _ => (format!("The noise is too large to tell B from A: {figures}."), largest_sure(comparison)),
    };
    let more = why.into_iter().chain(line(comparison)).chain(slowest(comparison)).chain(start_up(comparison));
    more.fold(lead, |text, sentence| format!("{text} {sentence}."))
}

/// The line whose own sure change is most of the wall time's.
fn line(comparison: &Comparison) -> Option<String> {
    let wall = &comparison.wall.change;
    let is_sure = |verdict| !matches!(verdict, Verdict::Same | Verdict::Inconclusive);
    let mut lines = comparison.code.iter().filter(|row| matches!(row.subject, Subject::Code { code: Code::Line, .. }));
    let row = lines.next().filter(|row| is_sure(wall.verdict) && is_sure(row.change.verdict))?;
    (row.change.delta().share_of(wall.delta()) >= 0.5)
        .then(|| format!("Most of the change is at {}", printable(row.subject.key())))
}

/// Whether the means differ where the median samples don't.
fn is_down_to_strays(comparison: &Comparison, ratio: f64) -> bool {
    let median = |walls: &[Vec<Nanos>]| Nanos::median(walls.iter().flatten().copied()).unwrap_or_default();
    let [a, b] = comparison.sides.each_ref().map(|side| median(&side.walls));
    (ratio - 1.0).abs() > SAME_WITHIN.max(4.0 * (b.share_of(a) - 1.0).abs())
}

/// Where the job is slower and the samples don't account for it, that is the news.
fn slower_outside(comparison: &Comparison) -> Option<String> {
    let (job, whole) = (&comparison.job, &comparison.job.whole.change);
    let ([a, b], ratio) = (whole.times, whole.ratio.filter(|ratio| *ratio > 1.0 + SAME_WITHIN)?);
    let in_samples = comparison.wall.change.ratio.unwrap_or(f64::INFINITY) - 1.0;
    if in_samples > (ratio - 1.0) / 2.0 {
        return None;
    }
    let lead = match whole.verdict {
        Verdict::Slower => format!("B's whole job is {} slower than A's: {b} against {a}", factor(ratio)),
        _ => format!("B's whole job took {} as long as A's: {b} against {a}", times(ratio)),
    };
    let places = [
        (Stretch::Before, "before the steady steps"),
        (Stretch::BetweenSteps, "between the steps"),
        (Stretch::After, "after the last step"),
    ];
    let is_most = |[a, b]: [Nanos; 2]| (b - a).share_of(whole.delta()) >= 0.5;
    let place = places.into_iter().find(|&(stretch, _)| is_most(job.times_in(stretch))).map(|(stretch, place)| {
        let [a, b] = job.times_in(stretch);
        format!(". The time {place} is {b} against {a}")
    });
    let kernel = job.outside_kernel.as_ref().filter(|(_, times)| is_most(*times));
    let kernel = kernel.map(|(kernel, [a, b])| format!(", where {} takes {b} against {a}", name(kernel)));
    Some(format!("{lead}{}{}", place.unwrap_or_default(), kernel.unwrap_or_default()))
}

/// The mean over the processes of the wall time per sample, which the other rows account for.
fn mean_wall(comparison: &Comparison, side: usize) -> Nanos {
    comparison.overlap.iter().map(|row| row.change.times[side]).sum()
}

fn slowest(comparison: &Comparison) -> Option<String> {
    let (process, mean) = (comparison.sides[1].slowest.as_ref()?, mean_wall(comparison, 1));
    let stands_out = comparison.wall.change.times[1].share_of(mean) > 1.0 + SAME_WITHIN;
    stands_out.then(|| format!("B's slowest is {}, and the mean of its processes is {mean}", printable(process)))
}

/// Start-up isn't judged, but where it makes most of the difference between two runs, the reader should know.
fn start_up(comparison: &Comparison) -> Option<String> {
    let ([a, b], whole) = (comparison.job.times_in(Stretch::StartUp), &comparison.job.whole.change);
    let matters = (b - a).share_of(a + whole.times[0]).abs() > 0.25 && (b - a).0.abs() > whole.delta().0.abs();
    matters.then(|| format!("Start-up, which is not judged, takes {b} against {a}"))
}

/// "9.9%" for a small change, and "2.10×" for a large one.
fn factor(ratio: f64) -> String {
    if ratio < 1.5 { format!("{:.1}%", 100.0 * (ratio - 1.0)) } else { times(ratio) }
}

/// Where the wall time can't be said to have changed, a row may still have.
fn largest_sure(comparison: &Comparison) -> Option<String> {
    let least = comparison.wall.change.times[0].as_f64() * SAME_WITHIN;
    let is_sure = |row: &&Row| !matches!(row.change.verdict, Verdict::Same | Verdict::Inconclusive);
    let mut rows = comparison.rows.iter().filter(|row| row.subject.kind() != Some(Kind::Range)).filter(is_sure);
    let row = rows.next().filter(|row| row.change.delta().as_f64().abs() > least)?;
    Some(format!("The largest change is that {}", describe(comparison, row)))
}

/// GPU work comes before waits: a slower kernel makes every sync after it longer, and the syncs aren't to blame.
fn why(comparison: &Comparison) -> Option<String> {
    let change = match comparison.sides[1].slowest {
        Some(_) => mean_wall(comparison, 1) - mean_wall(comparison, 0),
        None => comparison.wall.change.delta(),
    };
    let share = |row: &Row| row.change.delta().share_of(change);
    let largest =
        |rows: &[Row], keep: &dyn Fn(&Row) -> bool| rows.iter().find(|row| keep(row) && share(row) > 0.0).cloned();
    let sum = |keep: &dyn Fn(&Row) -> bool| comparison.rows.iter().filter(|row| keep(row)).map(share).sum::<f64>();
    let is_gpu_work = |row: &Row| row.subject.kind().is_some_and(Kind::is_gpu_operation);
    let is_host_work =
        |row: &Row| matches!(row.subject.kind(), Some(Kind::Call | Kind::HostWork)) && row.blocks == [false; 2];
    let part = |part| comparison.overlap.iter().find(|row| row.subject == Subject::Overlap(part));
    let idle: Nanos = [Part::HostOnly, Part::Neither].into_iter().filter_map(part).map(|row| row.change.delta()).sum();
    let is_habit = |row: &Row| !matches!(row.subject, Subject::Blocked(Cause::GpuBound | Cause::Unknown));
    let habit = largest(&comparison.blocked, &is_habit).filter(|row| share(row) >= 0.3);
    let new_habit = habit.as_ref().filter(|row| matches!(row.change.verdict, Verdict::Added | Verdict::Removed));

    if sum(&is_gpu_work) >= 0.5 {
        let work = describe(comparison, &largest(&comparison.rows, &is_gpu_work)?);
        let wait = new_habit.map(|habit| format!(", and {}", describe(comparison, habit))).unwrap_or_default();
        return Some(format!("On the GPU, {work}{wait}"));
    }
    let is_host_paced = idle.share_of(change) >= 0.5;
    if is_host_paced && habit.is_none() && sum(&is_host_work) >= 0.3 {
        return Some(format!("On the host, {}", describe(comparison, &largest(&comparison.rows, &is_host_work)?)));
    }
    let effect = match (is_host_paced, change > Nanos::ZERO) {
        (true, true) => format!("The GPU is idle for {idle} more"),
        (true, false) => format!("The GPU is idle for {} less", Nanos::ZERO - idle),
        (false, true) => "GPU work overlaps less".to_owned(),
        (false, false) => "GPU work overlaps more".to_owned(),
    };
    let wait = habit.map(|habit| {
        let call = largest(&comparison.rows, &|row| row.blocks.contains(&true));
        let call = call.map(|call| format!("{}, and ", describe(comparison, &call))).unwrap_or_default();
        format!("{call}{}", describe(comparison, &habit))
    });
    // The ranges that hold the whole sample change as it does, and say nothing.
    let is_part = |row: &Row| (0..2).all(|at| row.change.times[at].share_of(comparison.wall.change.times[at]) < 0.9);
    let is_telling = |row: &Row| row.subject.kind() == Some(Kind::Range) && is_part(row) && share(row) >= 0.5;
    let range = || largest(&comparison.rows, &is_telling).map(|range| describe(comparison, &range));
    let streams = || sharing(comparison).filter(|_| !is_host_paced);
    Some(match wait.or_else(streams).or_else(range) {
        Some(detail) => format!("{effect}: {detail}"),
        None if is_host_paced => format!("{effect}, which no CUDA call accounts for"),
        None => format!("{effect}; `cuwhy explain` says what holds it up"),
    })
}

/// How the sides differ in the streams that they use.
fn sharing(comparison: &Comparison) -> Option<String> {
    let [a, b] = &comparison.sides;
    let barrier = "has work on the legacy default stream, which is a barrier to blocking streams";
    match (a.has_barriers, b.has_barriers) {
        (false, true) => Some(format!("only B {barrier}")),
        (true, false) => Some(format!("only A {barrier}")),
        _ => (a.streams != b.streams).then(|| format!("the streams in use go from {} to {}", a.streams, b.streams)),
    }
}

/// Whether one row could do the other's job: two kernels, two waits, or two copies in one direction.
fn could_replace(row: &Row, other: &Row) -> bool {
    match (&row.subject, &other.subject) {
        (Subject::Spans(Kind::Kernel, _), Subject::Spans(Kind::Kernel, _)) => true,
        (Subject::Spans(Kind::Call, _), Subject::Spans(Kind::Call, _)) => {
            row.blocks.contains(&true) && other.blocks.contains(&true)
        }
        (Subject::Spans(Kind::Copy, one), Subject::Spans(Kind::Copy, other)) => {
            one.split('(').next() == other.split('(').next()
        }
        _ => false,
    }
}

fn describe(comparison: &Comparison, row: &Row) -> String {
    let ([a, b], counts) = (row.change.times, row.counts.unwrap_or_default());
    if let Subject::Blocked(cause) = row.subject {
        let cause = cause.to_string().to_lowercase();
        return match row.change.verdict {
            Verdict::Added => format!("the host is now blocked for {b} by {cause}"),
            Verdict::Removed => format!("the host is no longer blocked for {a} by {cause}"),
            _ => format!("the host is blocked by {cause} for {b} against {a}"),
        };
    }
    let (subject, [a_count, b_count]) = (name(&row.subject), counts.map(|count| (count * 10.0).round() / 10.0));
    // A kernel that takes another's place isn't all extra time.
    let other = |verdict, time: Nanos| {
        let mut others = comparison.rows.iter().filter(|other| could_replace(row, other));
        let other = others.find(|other| other.change.verdict == verdict)?;
        let other_time = other.change.times[0].max(other.change.times[1]);
        (other_time > time / 20).then(|| (name(&other.subject), other_time))
    };
    match row.change.verdict {
        Verdict::Added => match other(Verdict::Removed, b) {
            Some((old, time)) => format!("{subject} takes {b} in place of {time} for {old}"),
            None => format!("{subject} is new and takes {b}"),
        },
        Verdict::Removed => match other(Verdict::Added, a) {
            Some((new, time)) => format!("{new} takes {time} in place of {a} for {subject}"),
            None => format!("{subject} is gone, which took {a}"),
        },
        _ if (b_count / a_count - 1.0).abs() > 0.05 => {
            format!("{subject} takes {b} against {a}, with a count of {b_count} against {a_count}")
        }
        _ => format!("{subject} takes {b} against {a}"),
    }
}

fn name(subject: &Subject) -> String {
    let mut title = subject.title();
    if title.len() > LONGEST_NAME {
        title.replace_range(title.floor_char_boundary(LONGEST_NAME).., "…");
    }
    match subject.kind() {
        Some(Kind::Call | Kind::Copy | Kind::Memset) => title,
        _ => format!("{} \"{title}\"", subject.kind_name()),
    }
}
