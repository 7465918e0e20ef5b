//! One pass as a device reports it: times by step, with no names yet.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::collector::{Basis, Closing, Record, WorkSpan};
use crate::model::{Call, CallIndex};
use crate::scenario::{Op, Plan};
use crate::trace::{Correlation, Interval, Kind, Nanos, ReadResult, Shape, ThreadId};

#[derive(Debug, Clone, Default)]
pub struct Pass {
    /// By step. One that didn't run is `NOT_RUN`.
    steps: Vec<Interval>,
    pub work: Vec<WorkSpan>,
    pub inner_work: Vec<InnerWork>,
    pub system_threads: HashMap<u32, ThreadId>,
    pub reads: Vec<(CallIndex, ReadResult)>,
    /// From the first step to an idle device, by the host's clock alone.
    pub host_wall: Nanos,
    pub clock_uncertainty: Option<Nanos>,
    /// GPU timings that could not be read.
    pub lost: u64,
    pub failure: Option<Failure>,
    /// Whether another tool's profiler, or `cuwhy record`, did work of its own inside the calls.
    pub is_profiled: bool,
}

/// One of the operations that CUPTI saw come of a library call or a graph launch.
#[derive(Debug, Clone)]
pub struct InnerWork {
    pub step: CallIndex,
    pub kind: Kind,
    pub name: String,
    pub shape: Shape,
    pub time: Interval,
}

const NOT_RUN: Interval = Interval::new(Nanos::MAX, Nanos::MAX);

pub fn correlation(step: CallIndex) -> Correlation {
    Correlation::new(step.0 + 1).expect("it counts from 1")
}

impl Pass {
    pub fn of_steps(steps: Vec<Interval>) -> Self {
        Self { steps, ..Self::default() }
    }

    pub fn add(&mut self, record: Record) {
        match record {
            Record::Step { step, time } => {
                self.steps.resize(self.steps.len().max(step as usize + 1), NOT_RUN);
                self.steps[step as usize] = time;
            }
            Record::Thread { thread, system_id } => drop(self.system_threads.insert(thread, system_id)),
            Record::Work(span) => self.work.push(span),
            Record::Read { step, result } => self.reads.push((CallIndex(step), result)),
        }
    }

    pub fn close(&mut self, plan: &Plan, closing: &Closing) {
        (self.clock_uncertainty, self.lost) = (Some(closing.clock_uncertainty), closing.lost);
        for span in self.work.iter_mut().filter(|span| span.basis == Basis::Exact) {
            let action = plan.action(plan.work_of(CallIndex(span.work.step), span.work.node));
            if let Op::Launch { .. } = action.op {
                span.time = closing.slips[action.device.0 as usize].undo(span.time);
            }
        }
    }

    pub fn has_begun(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn step(&self, step: CallIndex) -> Option<Interval> {
        self.steps.get(step.index()).copied().filter(|&time| time != NOT_RUN)
    }

    /// Those that ran, thread after thread.
    pub fn steps(&self) -> impl Iterator<Item = (CallIndex, Interval)> {
        (0..).map(CallIndex).zip(self.steps.iter().copied()).filter(|&(_, time)| time != NOT_RUN)
    }

    pub fn extent(&self) -> Interval {
        let times = self.steps().map(|(_, time)| time).chain(self.work.iter().map(|span| span.time));
        times.chain(self.inner_work.iter().map(|work| work.time)).reduce(Interval::hull).unwrap_or_default()
    }

    pub fn wall(&self) -> Nanos {
        self.extent().duration()
    }

    pub fn take_reads(&mut self) -> Vec<(Correlation, ReadResult)> {
        self.reads.sort_by_key(|&(step, _)| step);
        self.reads.drain(..).map(|(step, result)| (correlation(step), result)).collect()
    }

    /// Steps that submitted work of which nothing has been heard.
    pub fn unfinished<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = (CallIndex, Interval)> {
        let heard_of: HashSet<u32> = self.work.iter().map(|span| span.work.step).collect();
        self.steps().filter(move |&(step, _)| {
            let op = &plan.step(step).op;
            (op.work_stream().is_some() || matches!(op, Op::Order(Call::GraphLaunch { .. })))
                && !heard_of.contains(&step.0)
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The step that met the error; `None` after the last, or when the process died.
    pub step: Option<u32>,
    pub message: String,
    /// Whether a kernel raised it. CUDA reports such an error from whichever call comes next.
    pub is_fault: bool,
}

impl Failure {
    pub fn describe(&self, plan: &Plan, pass: &Pass) -> String {
        let position = |step| plan.step(step).position;
        let may_fault = |step: &CallIndex| !matches!(plan.step(*step).op, Op::Copy { .. } | Op::Memset { .. });
        let mut suspects: Vec<_> =
            pass.unfinished(plan).map(|(step, _)| step).filter(may_fault).map(position).take(1000).collect();
        suspects.sort();
        suspects.dedup();
        let met_at = self.step.map(|step| position(CallIndex(step)));
        match (suspects.first().filter(|_| self.is_fault), met_at) {
            (Some(&first), _) => {
                let mut help = met_at.map_or("it was reported after the last step".into(), |at| {
                    format!("it was reported by {}", plan.describe(at))
                });
                if let Some(&other) = suspects.get(1) {
                    help += &format!("; later kernels had not ended either, from {}", plan.describe(other));
                }
                let problem = format!("{}. This is the first kernel that did not end", self.message);
                plan.source.error(first, problem, Some(help)).to_string()
            }
            (None, Some(at)) => plan.source.error(at, &self.message, None).to_string(),
            (None, None) => self.message.clone(),
        }
    }
}
