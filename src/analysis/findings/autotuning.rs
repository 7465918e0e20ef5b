//! A library timed kernels to choose among them, after the warm-up. With the fix, only the chosen ones run.
//!
//! Triton's tuner shows in a stack. cuDNN's has no frames, but it shows in its calls: from one site, it waits for an
//! event and reads the elapsed time, again and again.

use super::{Case, Cause, Detail, Diagnosis, Episode, Finding, Host, IsTaken, Source};
use crate::execution::Role;
use crate::model::CallIndex;
use crate::trace::{Effect, Frame, Interval, StackId};

/// A program that times its own phases has a few trials. A tuner has one for each candidate.
const FEWEST_TRIALS: usize = 3;

pub struct Autotuning;

impl Diagnosis for Autotuning {
    fn episodes(&self, host: &Host, _: IsTaken) -> Vec<Episode> {
        let mut found = host.inside(Role::Autotuner, |_, entry, _| Source::Inside(entry));
        let readings = host.calls_named(|name| name.contains("EventElapsedTime").then_some(()));
        let waits = host.steady_calls().take_while(|_| !readings.is_empty());
        let waits = waits.filter(|&call| host.effect(call) == Effect::EventSync);
        let mut searched_until = None;
        for wait in waits {
            let Some(site) = host.stack_of(wait).filter(|_| Some(wait) > searched_until) else { continue };
            let (time, trials, last) = calls_from(host, wait, site);
            searched_until = Some(last);
            let [from, to] = [time.start, time.end].map(|edge| readings.partition_point(|(it, ..)| it.start < edge));
            if trials.min(to - from + 1) >= FEWEST_TRIALS && is_in_library(host, site) {
                found.extend(host.call(wait).span.map(|span| Episode::stated(time, Source::Call(span))));
            }
        }
        found
    }

    fn describe(&self, case: &Case, finding: &mut Finding) {
        let is_tritons = case.episodes().of_cause(Cause::Autotuning).all(|it| matches!(it.source, Source::Inside(_)));
        finding.detail = Detail::Tuner { is_tritons };
    }
}

fn is_in_library(host: &Host, site: StackId) -> bool {
    host.sites().is_some_and(|sites| {
        let library = sites.place(site).and_then(|place| place.library);
        sites.operator(site).is_some() || library.as_ref().is_some_and(Frame::is_native)
    })
}

/// Of the run of calls from one site around its first wait: the time without the winner's launches, the number of
/// waits, and the last of them.
fn calls_from(host: &Host, first_wait: CallIndex, site: StackId) -> (Interval, usize, CallIndex) {
    let is_own = |&call: &CallIndex| host.stack_of(call).is_none_or(|stack| stack == site);
    let onwards = |from| std::iter::successors(Some(from), |&call| host.threads.next(call)).take_while(is_own);
    let waits = onwards(first_wait).filter(|&call| host.effect(call) == Effect::EventSync);
    let (trials, last) = waits.fold((0, first_wait), |(count, _), wait| (count + 1, wait));
    let tidying = onwards(last).take_while(|&call| host.call(call).operations.is_empty()).last().unwrap_or(last);
    let backwards = std::iter::successors(Some(first_wait), |&call| host.threads.previous(call));
    let first = backwards.take_while(is_own).last().unwrap_or(first_wait);

    // Listing the candidates comes before the first call, and only samples show how long it took.
    let mut start = host.call(first).time.start;
    let since = host.threads.previous(first).map_or(start, |before| host.call(before).time.end.min(start));
    let place = |stack| host.sites().and_then(|sites| sites.place(stack));
    let mut listing = host.code_in(Interval::new(since, start)).filter(|(code, _)| place(code.stack) == place(site));
    start = listing.next().map_or(start, |(_, time)| time.start);
    (Interval::new(start, host.call(tidying).time.end), trials, last)
}
